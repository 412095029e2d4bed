"""Draws from the posterior of a model's global latents: by a fitted guide, or by NUTS."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyro
import torch
from pyro.infer import MCMC, NUTS, autoguide
from torch import Tensor
from torch.distributions import biject_to

from .isolation import isolated, threads
from .log_weights import sample_sites
from .programs import Target, Values
from .progress import track
from .replay import Replay
from .svi import Phase, Recipe, train

AUTOGUIDES: dict[str, Any] = {
    "map": autoguide.AutoDelta,
    "laplace": autoguide.AutoLaplaceApproximation,
    "mean-field": autoguide.AutoNormal,
    "low-rank": autoguide.AutoLowRankMultivariateNormal,
    "full-rank": autoguide.AutoMultivariateNormal,
    "flow": partial(autoguide.AutoIAFNormal, num_transforms=2),
}
LEARNING_RATE, NETWORK_RATE = 0.1, 0.01


@dataclass(frozen=True)
class Draws:
    values: Values  # each of shape (chains, draws, ...)
    log_weights: Tensor | None = None  # (draws,), unless they come from NUTS or a point mass
    diverging: Tensor | None = None  # (chains, draws), from NUTS
    converged: bool = True


def new_guide(target: Target, name: str, start: Values | None = None) -> Any:
    if name == "flow" and sum(target.sites[site]["value"].numel() for site in target.latents) == 1:
        spline = partial(pyro.distributions.transforms.spline, bound=20.0)
        return autoguide.AutoNormalizingFlow(target.continuous, spline)
    median = autoguide.init_to_median(num_samples=1001)
    place = autoguide.init_to_value(values=start) if start else median
    return AUTOGUIDES[name](target.continuous, **{} if name == "flow" else {"init_loc_fn": place})


def fit_guide(target: Target, guide: Any, steps: int, rate: float | None = None) -> bool:
    """Raise the ELBO of a guide whose parameters are in the store. Says whether it levelled off."""
    trace = pyro.poutine.trace(guide, param_only=True).get_trace()
    parameters = list({site["value"].unconstrained(): 0 for site in trace.nodes.values()})
    if not parameters:
        return True
    networks = any(isinstance(m, torch.nn.Linear) for m in getattr(guide, "modules", list)())
    recipe = Recipe(steps, rate or (NETWORK_RATE if networks else LEARNING_RATE))
    with threads(_work(target)):
        run = train(
            lambda done: -target.log_weight(guide)[0],
            [Phase(parameters)],
            [()],
            recipe,
            owners=[target.source],
        )
    # One draw for each step makes the curve noisy, so a trend must stand out from that noise.
    late = torch.tensor([check.train for check in run.checks[len(run.checks) // 2 :]])
    early, last = late.tensor_split(2)
    return len(late) < 4 or bool(last.mean() - early.mean() < 1 + 3 * last.std())


def draw_from(target: Target, guide: Any, draws: int) -> Draws:
    if isinstance(guide, autoguide.AutoLaplaceApproximation):
        guide = _laplace(target, guide)
    sites = sample_sites(pyro.poutine.trace(guide).get_trace())
    point = all(isinstance(site["fn"], pyro.distributions.Delta) for site in sites)

    @torch.no_grad()
    def one() -> tuple[Tensor, ...]:
        log_weight, values = target.log_weight(guide)
        return log_weight, *values.values()

    replay = Replay(one, [target.source])
    with threads(_work(target)):
        found = [replay() for _ in track(range(1 if point else draws), "Drawing")]
    log_weights, *values = (torch.stack(part).detach().clone() for part in zip(*found, strict=True))
    named = {name: value[None] for name, value in zip(target.latents, values, strict=True)}
    return Draws(named, None if point else log_weights.double())


def _laplace(target: Target, guide: Any) -> Callable[[], None]:
    """The Gaussian at the mode. Pyro's own takes the Hessian at one draw of any labels."""
    space, mode = _Unconstrained(target), guide.loc.detach()
    hessian = torch.autograd.functional.hessian(space.potential, mode)
    root = torch.linalg.cholesky(torch.linalg.inv(hessian.double())).to(mode)

    def gaussian() -> None:
        normal = pyro.distributions.MultivariateNormal(mode, scale_tril=root)
        for name, free in space.unpack(pyro.sample("_free", normal)).items():
            value = space.maps[name](free)
            stretch = space.maps[name].log_abs_det_jacobian(free, value).sum()
            pyro.sample(name, pyro.distributions.Delta(value, -stretch, value.ndim))

    return gaussian


class _Unconstrained:
    """The latents as one vector of real numbers, in the order that autoguides use."""

    def __init__(self, target: Target) -> None:
        self.target = target
        sites = {name: target.sites[name] for name in target.latents}
        self.maps = {name: biject_to(site["fn"].support) for name, site in sites.items()}
        self.example = self.flatten({name: site["value"] for name, site in sites.items()})
        self.shapes = [self.maps[name].inv(site["value"]).shape for name, site in sites.items()]

    def flatten(self, values: Values) -> Tensor:
        return torch.cat(
            [to.inv(values[name]).detach().flatten() for name, to in self.maps.items()]
        )

    def unpack(self, vector: Tensor) -> Values:
        parts = vector.split([shape.numel() for shape in self.shapes], -1)
        shaped = (p.reshape(vector.shape[:-1] + s) for p, s in zip(parts, self.shapes, strict=True))
        return dict(zip(self.maps, shaped, strict=True))

    def potential(self, vector: Tensor) -> Tensor:
        free = self.unpack(vector)
        values = {name: to(free[name]) for name, to in self.maps.items()}
        stretch = sum(
            to.log_abs_det_jacobian(free[n], values[n]).sum() for n, to in self.maps.items()
        )
        return -self.target.log_joint(values) - stretch


def nuts(
    target: Target, seed: int, chains: int = 4, draws: int = 500, start: Values | None = None
) -> Draws:
    """Pyro's NUTS, on a recording of the model. Each chain warms up for as long as it draws."""
    space = _Unconstrained(target)
    potential = _recorded(space.potential, target.source)
    found, diverging = [], torch.zeros(chains, draws, dtype=torch.bool)
    for chain in track(range(chains), "NUTS"):
        with isolated(seed + chain), threads(_work(target)):
            jitter = 4 * torch.rand_like(space.example) - 2
            first = jitter if start is None else space.flatten(start) + jitter / 50
            dense = len(first) <= math.sqrt(4 * draws)
            kernel = NUTS(potential_fn=potential, full_mass=dense, target_accept_prob=0.9)
            run = MCMC(kernel, draws, draws, {"u": first}, disable_progbar=True)
            run.run()
            found.append(run.get_samples()["u"].detach())
            diverging[chain, run.diagnostics()["divergences"]["chain 0"]] = True
    free = space.unpack(torch.stack(found))
    return Draws({name: to(free[name]) for name, to in space.maps.items()}, diverging=diverging)


def _recorded(potential: Callable[[Tensor], Tensor], owner: Any) -> Callable[[Values], Tensor]:
    @torch.enable_grad()
    def with_slope(vector: Tensor) -> tuple[Tensor, ...]:
        vector = vector.detach().requires_grad_()
        value = potential(vector)
        return value.detach(), *torch.autograd.grad(value, vector)

    replay = Replay(with_slope, [owner])

    def tangent(point: Values) -> Tensor:
        """A plane with the potential's value and slope, which is all that NUTS asks of it."""
        vector = point["u"]
        value, slope = (part.clone() for part in replay(vector.detach()))
        return value + slope @ (vector - vector.detach())

    return tangent


def _work(target: Target) -> int:
    return 20 * sum(site["value"].numel() for site in target.sites.values())
