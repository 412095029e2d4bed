"""Annealed importance sampling with Hamiltonian moves, and bidirectional Monte Carlo.

Chains move from the prior to the posterior through p(z) p(x | z)^β. A few pilot chains for each
row tune the moves and are not counted, so that tuning cannot bias the weights.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..ppl_models.adapters import support_of
from ..ppl_models.data import Batch
from ..ppl_models.story import Model
from .isolation import threads_for
from .log_weights import log_mean_exp, pieces
from .progress import check_time, track
from .references import Reference, resample
from .replay import Replay

TEMPERATURES, CHAINS, PILOTS, LEAPFROGS = 800, 8, 2, 2
ACCEPTANCE = 0.7
DISCRETE_DRAWS = 1024


class State(NamedTuple):
    """Each has shape (chains, rows, ...). Log-densities end in an axis of length one."""

    z: Tensor
    prior: Tensor
    likelihood: Tensor
    prior_slope: Tensor
    likelihood_slope: Tensor

    def log_density(self, beta: float) -> Tensor:
        return torch.add(self.prior, self.likelihood, alpha=beta)

    def slope(self, beta: float) -> Tensor:
        return torch.add(self.prior_slope, self.likelihood_slope, alpha=beta)


class Annealer:
    def __init__(self, model: Model, batch: Batch, temperatures: int) -> None:
        self.model, self.batch = model, batch
        self.betas = (torch.linspace(0, 1, temperatures + 1, dtype=torch.float64) ** 3).tolist()
        self.replay = Replay(self._densities, [model])
        self.strides: list[Tensor] = []  # for each temperature, row and latent dimension

    @torch.enable_grad()
    def _densities(self, z: Tensor) -> tuple[Tensor, ...]:
        z = z.detach().requires_grad_()
        prior = self.model.prior().log_prob(z)
        likelihood = self.model.decoder(z, self.batch.mask).log_prob(self.batch.values)
        slopes = [torch.autograd.grad(term.sum(), z)[0] for term in (prior, likelihood)]
        return prior.detach()[..., None], likelihood.detach()[..., None], *slopes

    def at(self, z: Tensor) -> State:
        return State(z, *self.replay(z))

    def move(self, state: State, beta: float, stride: Tensor) -> tuple[State, Tensor]:
        """One Hamiltonian step, and the chance that it had of being accepted."""
        stride = stride * (0.5 + torch.rand_like(state.prior))  # a fixed length can go full circle
        first = torch.randn_like(state.z)
        end, momentum = state, first + stride * state.slope(beta) / 2
        for leap in range(LEAPFROGS):
            end = self.at(end.z + stride * momentum)
            momentum = momentum + stride * end.slope(beta) / (1 + (leap == LEAPFROGS - 1))
        kinetic = (momentum.square() - first.square()).sum(-1, keepdim=True) / 2
        gain = end.log_density(beta) - state.log_density(beta) - kinetic
        chance = gain.clamp(max=0).exp().nan_to_num(0)
        accepted = torch.rand_like(chance) < chance
        return State(
            *(new.where(accepted, old) for new, old in zip(end, state, strict=True))
        ), chance

    def forward(self, chains: int) -> tuple[Tensor, Tensor]:
        """The last points and their log weights, whose exponentials have mean p(x)."""
        state = self.at(self.model.prior().sample((PILOTS + chains, self.batch.n_rows)))
        log_weights = torch.zeros_like(state.prior, dtype=torch.float64)
        # The mean squared slope is the curvature, which sets each dimension's natural scale.
        curvature = state.prior_slope[:PILOTS].square().mean((0, 1)).expand_as(state.z[0])
        size = torch.full_like(state.prior[0], 0.5)
        for before, beta in self._steps("Annealing"):
            log_weights += (beta - before) * state.likelihood
            curvature = curvature.lerp(state.slope(beta)[:PILOTS].square().mean(0), 0.1)
            self.strides.append(size * (curvature + 1e-6).rsqrt())
            state, chance = self.move(state, beta, self.strides[-1])
            size = size * (0.2 * (chance[:PILOTS].mean(0) - ACCEPTANCE)).exp()
        return state.z[PILOTS:], log_weights[PILOTS:, :, 0]

    def backward(self, z: Tensor, chains: int) -> Tensor:
        """From true posterior draws, retrace `forward`. The weights have mean 1 / p(x)."""
        state = self.at(z.repeat(PILOTS + chains, 1, 1))  # the shape that has been recorded
        log_weights = torch.zeros_like(state.prior, dtype=torch.float64)
        for before, beta in self._steps("Annealing back", reverse=True):
            state, _ = self.move(state, beta, self.strides.pop())
            log_weights -= (beta - before) * state.likelihood
        return log_weights[..., 0]

    def _steps(self, label: str, reverse: bool = False) -> Iterator[tuple[float, float]]:
        steps = list(zip(self.betas, self.betas[1:], strict=False))
        for step in track(steps[::-1] if reverse else steps, label):
            check_time()
            yield step


@torch.no_grad()
def anneal(
    model: Model,
    batch: Batch,
    draws: int = 1,
    temperatures: int = TEMPERATURES,
    chains: int = CHAINS,
) -> Reference:
    """A stochastic lower bound on each row's log p(x). Many `draws` need as many chains."""
    discrete = support_of(model.prior()).is_discrete
    parts, chains = [], max(DISCRETE_DRAWS if discrete else chains, draws)
    for chunk in map(batch.take, pieces(model, batch, PILOTS + chains)):
        with threads_for(chains * chunk.n_rows, model):
            if discrete:  # with no slope to move along, weigh the prior's draws as they are
                z = model.prior().sample((chains, chunk.n_rows))
                log_weights = model.decoder(z, chunk.mask).log_prob(chunk.values).double()
            else:
                z, log_weights = Annealer(model, chunk, temperatures).forward(chains)
        error = log_weights.softmax(0).std(0) * math.sqrt(chains)
        parts.append(Reference(log_mean_exp(log_weights), error, resample(z, log_weights, draws)))
    return Reference.join(parts)


@torch.no_grad()
def bidirectional(
    model: Model, z: Tensor, x: Tensor, temperatures: int = TEMPERATURES, chains: int = CHAINS
) -> tuple[Tensor, Tensor]:
    """Stochastic lower and upper bounds on log p(x), for rows `x` simulated from latents `z`."""
    lower, upper = [], []
    for rows in pieces(model, Batch(x), PILOTS + chains):
        annealer = Annealer(model, Batch(x[rows]), temperatures)
        with threads_for(chains * len(x[rows]), model):
            lower.append(log_mean_exp(annealer.forward(chains)[1]))
            upper.append(-log_mean_exp(annealer.backward(z[rows], chains)))
    return torch.cat(lower), torch.cat(upper)
