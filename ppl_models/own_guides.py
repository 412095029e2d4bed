"""A plain Pyro guide function, made into a part."""

import inspect
from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn
from torch.distributions import Distribution

from .errors import InputError
from .story import Posterior


class PyroGuide(Posterior):
    """q(z | x) is what `function(x)` or `function(x, mask)` samples at its site "z".

    Its `pyro.param`s live here and not in the global store, so two fits cannot meet.
    """

    def __init__(self, function: Callable[..., Any], example: Tensor) -> None:
        super().__init__()
        self.function = [function]  # hidden from torch, as its parameters are found below
        signature = inspect.signature(getattr(function, "forward", function))
        self.takes_mask = "mask" in signature.parameters
        with pyro.get_param_store().scope() as found:
            self._site(example, None)
        own = function.named_parameters() if isinstance(function, nn.Module) else []
        known = {id(value) for value in found["params"].values()}
        values = found["params"] | {name: value for name, value in own if id(value) not in known}
        self.names, self.constraints = list(found["params"]), found["constraints"]
        self.values = nn.ParameterList(values.values())

    def posterior(self, x: Tensor, mask: Tensor | None = None) -> Distribution:
        params = dict(zip(self.names, self.values, strict=False))
        with pyro.get_param_store().scope({"params": params, "constraints": self.constraints}):
            posterior = self._site(x, mask)
        for value in self.values:  # Pyro's weak reference would stop them from being pickled
            vars(value).pop("unconstrained", None)
        return posterior

    def _site(self, x: Tensor, mask: Tensor | None) -> Distribution:
        with poutine.block():
            named = {"mask": mask} if self.takes_mask else {}
            trace = poutine.trace(self.function[0]).get_trace(x, **named)
        sites = {
            name: site["fn"]
            for name, site in trace.nodes.items()
            if site["type"] == "sample" and not site_is_subsample(site)
        }
        if list(sites) != ["z"]:
            raise InputError(f"A guide must sample one site, 'z', and yours samples {list(sites)}.")
        return sites["z"]


@torch.no_grad()
def check_guide(guide: Posterior, example: Tensor, latent: int) -> None:
    """Refuse a guide that is no density over the model's z."""
    try:
        q = guide.posterior(example)
    except InputError:
        raise
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The guide fails on rows of shape {tuple(example.shape)}: {error}"
        ) from error
    if isinstance(q, pyro.distributions.Delta):
        raise InputError("A point-mass guide gives no bound on log p(x); use an Autoencoder.")
    if (q.batch_shape, q.event_shape) != ((len(example),), (latent,)):
        raise InputError(
            f"For {len(example)} rows the guide has batch shape {tuple(q.batch_shape)} and event "
            f"shape {tuple(q.event_shape)}, but the model needs ({len(example)},) and ({latent},); "
            "check its size, and `.to_event(1)`."
        )
