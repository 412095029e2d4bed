"""p(blank cells | observed cells): its best values and its draws, for every family."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ppl_models.data import Batch
from ..ppl_models.decoders import Cells
from ..ppl_models.mixture import Mixture
from ..ppl_models.story import Model, Posterior
from .em.steps import responsibilities
from .log_weights import pieces
from .noise import RowNoise
from .references import resample

FROM_GUIDE, FROM_PRIOR = 384, 128


class Particles(NamedTuple):
    x: Tensor
    z: Tensor  # (draws, rows, latent)
    cells: Cells
    log_weights: Tensor


def _particles(
    model: Model, guide: Posterior, batch: Batch, seed: int | None
) -> Iterator[Particles]:
    """Draws of z, their decodings and their log weights, for a few rows at a time.

    Some come from the prior, which keeps the weights bounded when most of a row is blank and the
    encoder is out of its depth. With a `seed`, a row's draws follow from its content.
    """
    prior: Any = model.prior()
    for rows in pieces(model, batch, FROM_GUIDE + FROM_PRIOR):
        x, mask, _ = chunk = batch.take(rows)
        q = guide.for_rows(rows).posterior(x, mask)
        with nullcontext() if seed is None else RowNoise(chunk, seed):
            z = torch.cat([q.sample((FROM_GUIDE,)), prior.sample((FROM_PRIOR, len(x)))])
        log_prior, cells = prior.log_prob(z), model.decoder(z, mask)
        log_q = q.log_prob(z).nan_to_num(-math.inf)
        proposal = (log_q + math.log(FROM_GUIDE)).logaddexp(log_prior + math.log(FROM_PRIOR))
        yield Particles(x, z, cells, cells.log_prob(x) + log_prior - proposal)


def best_cells(model: Model, guide: Posterior, batch: Batch, seed: int) -> Tensor:
    """Each blank's conditional mean, or its likeliest category."""
    if isinstance(model, Mixture):
        shares = responsibilities(model, batch)
        means = torch.einsum(
            "kn,knd->nd", shares, model.decoder.complete(*batch[:1], batch.observed)
        )
        gaussians = model.decoder.gaussians
        best = model.decoder.typical(shares.T)
        if gaussians is not None:
            best[:, gaussians.columns] = means[:, gaussians.columns]
        return best
    particles = _particles(model, guide, batch, seed)
    return torch.cat([p.cells.pooled(p.log_weights.softmax(0)[..., None]) for p in particles])


def cell_gains(model: Model, guide: Posterior, batch: Batch, seed: int) -> Tensor:
    """log p(best value | the other cells) − log p(cell | the other cells), for all cells at once.

    One set of draws is reweighted to leave out each cell. That is rough for a cell that has
    pulled the posterior far away, though it still stands out.
    """
    gains = []
    for x, _, cells, log_weights in _particles(model, guide, batch, seed):
        actual = cells.cell_log_prob(x)
        rest = (log_weights[..., None] - actual).log_softmax(0)
        best = cells.cell_log_prob(cells.pooled(rest.exp()))
        gains.append((rest + best).logsumexp(0) - (rest + actual).logsumexp(0))
    return torch.cat(gains)


def drawn_cells(model: Model, guide: Posterior, batch: Batch, draws: int) -> Tensor:
    """Completed rows, as (rows, draws, columns)."""
    if isinstance(model, Mixture):
        labels = torch.multinomial(responsibilities(model, batch).T, draws, replacement=True)
        rows = torch.arange(batch.n_rows)
        filled = (model.decoder.complete(batch.values, batch.observed, True) for _ in range(draws))
        return torch.stack([each[k, rows] for each, k in zip(filled, labels.T, strict=True)], 1)
    z = torch.cat(
        [resample(p.z, p.log_weights, draws) for p in _particles(model, guide, batch, None)]
    )
    return batch.values[:, None].where(batch.observed[:, None], model.decoder(z, None).sample())
