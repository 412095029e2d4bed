"""A plain Pyro guide function, made into a part."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import pyro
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

    def __init__(self, function: Callable[..., Any], example: Tensor, latent: int) -> None:
        super().__init__()
        self.latent = latent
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
        layers = self._owner.modules()
        self.running = nn.ModuleList(m for m in layers if getattr(m, "track_running_stats", False))
        self.register_load_state_dict_pre_hook(_use_batch_statistics_if_none_were_saved)

    @property
    def _owner(self) -> nn.Module:
        """The module that the function is, or is a method of; else an empty one."""
        owner = getattr(self.function[0], "__self__", self.function[0])
        return owner if isinstance(owner, nn.Module) else nn.Module()

    def train(self, mode: bool = True) -> Self:
        self._owner.train(mode)  # or dropout and batch normalisation would act on later answers
        return super().train(mode)

    def posterior(self, x: Tensor, mask: Tensor | None = None) -> Distribution:
        params = dict(zip(self.names, self.values, strict=False))
        with pyro.get_param_store().scope({"params": params, "constraints": self.constraints}):
            posterior = self._site(x, mask)
        for value in self.values:  # Pyro's weak reference would stop them from being pickled
            vars(value).pop("unconstrained", None)
        return self.adapted(posterior)

    def _site(self, x: Tensor, mask: Tensor | None) -> Distribution:
        with poutine.block():
            named = {"mask": mask} if self.takes_mask else {}
            # Only the site's distribution is wanted, so no random number is spent on its value.
            undrawn = poutine.condition(self.function[0], {"z": x.new_ones(len(x), self.latent)})
            trace = poutine.trace(undrawn).get_trace(x, **named)
        sites = {
            name: site["fn"]
            for name, site in trace.nodes.items()
            if site["type"] == "sample" and not site_is_subsample(site)
        }
        if list(sites) != ["z"]:
            raise InputError(f"A guide must sample one site, 'z', and yours samples {list(sites)}.")
        return sites["z"]


def _use_batch_statistics_if_none_were_saved(
    guide: PyroGuide, weights: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    if not any(name.startswith(f"{prefix}running.") for name in weights):
        for layer in guide.running:
            layer.running_mean = layer.running_var = None  # type: ignore[assignment]
        guide.running = nn.ModuleList()
