"""A user's Pyro model with global latents: its sites, and its density with labels summed out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer import config_enumerate
from pyro.infer.mcmc.util import TraceEinsumEvaluator
from torch import Tensor

from ..ppl_models.errors import InputError
from .log_weights import sample_sites

Values = dict[str, Tensor]  # by site


def checked_trace(program: Callable[[], Any], role: str) -> poutine.Trace:
    """Run a program once with Pyro's checks on, and name the site at which it fails."""
    tracer = poutine.trace(program)
    try:
        with pyro.validation_enabled():
            trace = tracer.get_trace()
            trace.compute_log_prob()
    except Exception as error:
        reached = [site["name"] for site in sample_sites(tracer.trace)]
        message = " ".join(str(error).partition("Trace Shapes")[0].split())
        place = f" after the site {reached[-1]!r}" if reached and "at site" not in message else ""
        raise InputError(f"The {role} failed{place}: {type(error).__name__}: {message}") from error
    return trace


class Target:
    """log p(x, θ) for a model with its arguments bound."""

    def __init__(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.source, self.program = model, partial(model, *args, **kwargs)
        trace = checked_trace(self.program, "model")
        self.sites = {site["name"]: site for site in sample_sites(trace)}
        free = {name: s for name, s in self.sites.items() if not s["is_observed"]}
        self.discrete = [name for name, site in free.items() if site["fn"].support.is_discrete]
        self.latents = [name for name in free if name not in self.discrete]
        given = [name for name in self.sites if name not in free]
        self.derived = [name for name in given if self.sites[name]["infer"].get("_deterministic")]
        self.observed = [name for name in given if name not in self.derived]
        frames = [frame for site in self.sites.values() for frame in site["cond_indep_stack"]]
        self.nesting = max((-frame.dim for frame in frames if frame.vectorized), default=0)
        self._refuse(trace, frames)

    def _refuse(self, trace: poutine.Trace, frames: list[Any]) -> None:
        if not self.latents:
            raise InputError("The model has no continuous latent site to approximate.")
        for name in trace.param_nodes:
            raise InputError(
                f"Fitting the parameter {name!r} would change the model; give it a prior."
            )
        for frame in (frame for frame in frames if frame.full_size not in (None, frame.size)):
            raise InputError(f"The plate {frame.name!r} subsamples; give the model all its rows.")
        for name in self.discrete:
            if not self.sites[name]["fn"].has_enumerate_support:
                raise InputError(f"The discrete site {name!r} has too many values to sum over.")

    @property
    def continuous(self) -> Callable[[], Any]:
        """The model as a guide should see it."""
        return poutine.block(self.program, hide=self.discrete)

    @property
    def summed(self) -> Callable[[], Any]:
        if not self.discrete:
            return self.program
        return poutine.enum(config_enumerate(self.program), first_available_dim=-1 - self.nesting)

    def trace(self, values: Values, summed: bool = True) -> poutine.Trace:
        program = poutine.condition(self.summed if summed else self.program, values)
        return poutine.trace(program).get_trace()

    def log_joint(self, values: Values) -> Tensor:
        trace = poutine.util.prune_subsample_sites(self.trace(values))
        return TraceEinsumEvaluator(trace, bool(self.discrete), self.nesting).log_prob(trace)

    def log_weight(self, guide: Callable[[], Any]) -> tuple[Tensor, Values]:
        """One draw from the guide, and log p(x, θ) − log q(θ): a one-draw `Trace_ELBO`."""
        proposed = poutine.trace(guide).get_trace()
        values = {name: proposed.nodes[name]["value"] for name in self.latents}
        return self.log_joint(values) - proposed.log_prob_sum(), values

    def check_guide(self, guide: Callable[[], Any]) -> None:
        sites = {s["name"]: s for s in sample_sites(checked_trace(guide, "guide"))}
        for name, site in sites.items():
            if name not in self.latents and not site["infer"].get("is_auxiliary"):
                raise InputError(
                    f"The guide samples {name!r}, which is no continuous latent of the model."
                )
            if not site["fn"].has_rsample:
                raise InputError(f"The guide's site {name!r} cannot be reparameterised.")
        for name in self.latents:
            if name not in sites:
                raise InputError(f"The guide does not sample the model's site {name!r}.")
            ours, theirs = (tuple(each[name]["value"].shape) for each in (sites, self.sites))
            if ours != theirs:
                raise InputError(
                    f"The site {name!r} has shape {ours} in the guide, but {theirs} in the model."
                )

    def pointwise(self, values: Values) -> Values:
        """Each observation's log-likelihood. Labels in the same plates are summed out."""
        trace = self.trace(values)
        trace.compute_log_prob()
        found = {name: trace.nodes[name]["log_prob"] for name in self.observed}
        if not self.discrete:
            return found
        plates = {self.sites[name]["cond_indep_stack"] for name in self.observed + self.discrete}
        if len(plates) > 1:
            return {}  # a label that several rows share leaves them no likelihood of their own
        total: Any = sum(
            (trace.nodes[name]["log_prob"] for name in self.discrete), sum(found.values())
        )
        labels = list(range(total.ndim - self.nesting))
        return {self.observed[0]: torch.logsumexp(total, labels)}
