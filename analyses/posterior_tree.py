"""A Pyro model's posterior as an ArviZ `DataTree`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pyro
import torch
from arviz_base import from_dict
from pyro.infer import MCMC
from xarray import DataTree

from ..inference.isolation import default_modes, isolated
from ..inference.posteriors import Draws, draw_from
from ..inference.programs import Target, Values
from ..ppl_models.errors import whole
from .datatree import variable_names
from .settings import seed_from


@default_modes()
def to_arviz(
    model: Any,
    fit: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    draws: int = 1000,
    random_state: Any = 0,
) -> DataTree:
    """The posterior, predictive, pointwise log-likelihood and observed data of a Pyro model.

    `fit` is a guide that has been fitted, with its parameters in Pyro's store, or an `MCMC` run.
    R-hat says nothing of a guide's draws, which are independent however poor the guide is.
    """
    store = pyro.get_param_store()
    state = store.get_state()
    with isolated(seed_from(random_state)), store.scope(state):
        target = Target(model, args, kwargs or {})
        if isinstance(fit, MCMC):
            values = fit.get_samples(group_by_chain=True)
            found = Draws({name: values[name] for name in target.latents}, None, _divergences(fit))
        else:
            guide = partial(fit, *args, **kwargs or {})
            target.check_guide(guide)
            found = draw_from(target, guide, whole(draws, "draws"))
        return tree_of(target, found)


def _divergences(run: MCMC) -> torch.Tensor | None:
    if not (chains := run.diagnostics().get("divergences")):
        return None
    steps = torch.arange(run.num_samples)
    return torch.stack([torch.isin(steps, torch.tensor(found)) for found in chains.values()])


@torch.no_grad()
def tree_of(target: Target, draws: Draws, predictive: bool = True) -> DataTree:
    shape = next(iter(draws.values.values())).shape[:2]
    flat = {name: value.flatten(0, 1) for name, value in draws.values.items()}
    data = [name for name in target.observed if _has_draws(target.sites[name])]
    simulated, scores = [], []
    for place in range(shape.numel()):
        values = {name: value[place] for name, value in flat.items()}
        scores.append(target.pointwise(values))
        if not predictive:
            continue
        sites = target.trace(values, summed=False).nodes
        drawn = {name: _replicate(sites[name]) for name in data}
        simulated.append(drawn | {name: sites[name]["value"] for name in target.derived})

    def stacked(parts: list[Values], names: Any) -> Values:
        return {n: torch.stack([part[n] for part in parts]).unflatten(0, shape) for n in names}

    groups = {
        "posterior": draws.values | stacked(simulated, target.derived * predictive),
        "posterior_predictive": stacked(simulated, data * predictive),
        "log_likelihood": stacked(scores, [name for name in scores[0] if name in data]),
        "observed_data": {name: torch.atleast_1d(target.sites[name]["value"]) for name in data},
        "sample_stats": {} if draws.diverging is None else {"diverging": draws.diverging},
    }
    safe = dict(zip(target.sites, variable_names(target.sites), strict=True))
    tree = DataTree()
    for group, values in groups.items():
        if values:
            lead = 0 if group == "observed_data" else 2
            dims = {
                safe[n]: _dims(target.sites[n], v.shape[lead:], safe, group)
                for n, v in values.items()
                if n in safe
            }
            arrays = {safe.get(name, name): value.cpu().numpy() for name, value in values.items()}
            tree[group] = from_dict({group: arrays}, dims=dims)[group]
    return tree


def _has_draws(site: dict[str, Any]) -> bool:
    return not isinstance(site["fn"], pyro.distributions.Unit)  # as `pyro.factor` makes


def _replicate(site: dict[str, Any]) -> torch.Tensor:
    batch = site["value"].shape[: site["value"].ndim - len(site["fn"].event_shape)]
    return site["fn"].expand(torch.broadcast_shapes(batch, site["fn"].batch_shape)).sample()


def _dims(
    site: dict[str, Any], shape: Sequence[int], safe: dict[str, str], group: str
) -> list[str]:
    """A dimension takes the name of its plate, if it has one."""
    events = (
        0
        if group == "log_likelihood" or site["infer"].get("_deterministic")
        else len(site["fn"].event_shape)
    )
    plates = {f.dim: f for f in site["cond_indep_stack"] if f.vectorized}
    names = []
    for axis, size in enumerate(shape):
        plate: Any = plates.get(axis - len(shape) + events)
        named = plate is not None and plate.size == size
        names.append(
            variable_names([plate.name])[0] if named else f"{safe[site['name']]}_dim_{axis}"
        )
    return names
