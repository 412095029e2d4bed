"""Estimates of log p(x) that lean on no guide: exact, or by quadrature."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..ppl_models.data import Batch
from ..ppl_models.story import Model, Posterior
from .log_weights import exact_evidence, pieces
from .progress import check_time, track

FIRST_CELLS, REACH = 4096, 8.0  # the first grid spans this many prior standard deviations each way
SPLIT_CELLS, LEVELS = 512, 5


class Reference(NamedTuple):
    """For each row, log p(x) in scaled units and some draws from the true posterior."""

    log_evidence: Tensor
    error: Tensor  # Monte Carlo standard error, or the last change of a quadrature
    z: Tensor  # (rows, draws, latent)

    @staticmethod
    def join(parts: Sequence["Reference"]) -> "Reference":
        return Reference(*map(torch.cat, zip(*parts, strict=True)))


def resample(z: Tensor, log_weights: Tensor, draws: int) -> Tensor:
    """Equally weighted (rows, draws, ...) from weighted points of shape (points, rows, ...)."""
    odds = log_weights.T.softmax(1).nan_to_num(1.0)
    chosen = torch.multinomial(odds, draws, replacement=True)
    return z.transpose(0, 1).take_along_dim(chosen[..., None], 1)


@torch.no_grad()
def exact(model: Model, bayes: Posterior, batch: Batch, draws: int = 1) -> Reference:
    parts = []
    for chunk in map(batch.take, pieces(model, batch, draws)):
        evidence = exact_evidence(model, bayes, chunk).double()
        z = bayes.posterior(chunk.values, chunk.mask).sample((draws,)).transpose(0, 1)
        parts.append(Reference(evidence, torch.zeros_like(evidence), z))
    return Reference.join(parts)


@torch.no_grad()
def quadrature(model: Model, batch: Batch, draws: int = 1) -> Reference:
    """The midpoint rule in one or two dimensions, halving each row's heaviest cells by turns."""
    prior = model.prior().sample((4096,))
    latent = prior.shape[1]
    side = round(FIRST_CELLS ** (1 / 2) * (8 if latent == 1 else 1))
    width = 2 * REACH * prior.std(0) / side
    grid = prior.mean(0) + width * _lattice(side, latent).to(prior)
    chunks = list(map(batch.take, pieces(model, batch, 1024)))
    return Reference.join(
        [_integrate(model, c, grid, width, draws) for c in track(chunks, "Summing")]
    )


def _lattice(side: int, latent: int) -> Tensor:
    """The centres of a block of unit cells, around the origin."""
    axis = torch.arange(side) - (side - 1) / 2
    return torch.cartesian_prod(*[axis] * latent).reshape(-1, latent)


def _integrate(model: Model, batch: Batch, grid: Tensor, width: Tensor, draws: int) -> Reference:
    def log_mass(z: Tensor, width: Tensor) -> Tensor:
        check_time()
        joint = [
            model.prior().log_prob(part) + model.decoder(part, batch.mask).log_prob(batch.values)
            for part in z.split(1024)
        ]
        return torch.cat(joint).double().nan_to_num(-math.inf) + width.log().sum()

    corners = _lattice(2, grid.shape[1]).to(grid)[:, None, None]
    z, mass = grid[:, None].expand(-1, batch.n_rows, -1), log_mass(grid[:, None], width)
    points, masses = list[Tensor](), list[Tensor]()
    for _ in range(LEVELS):
        heaviest = mass.topk(min(SPLIT_CELLS, len(mass) // 2), 0).indices
        coarse = torch.cat([*masses, mass]).logsumexp(0)
        points.append(z + width * (torch.rand_like(z) - 0.5))
        masses.append(mass.scatter(0, heaviest, -math.inf))
        width = width / 2
        z = (z.take_along_dim(heaviest[..., None], 0) + width * corners).flatten(0, 1)
        mass = log_mass(z, width)
    z, mass = torch.cat([*points, z]), torch.cat([*masses, mass])
    evidence = mass.logsumexp(0)
    return Reference(evidence, (evidence - coarse).abs(), resample(z, mass, draws))
