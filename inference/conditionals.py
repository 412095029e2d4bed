"""p(blank cells | observed cells): its best values and its draws, for every family."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from ..ppl_models.data import Batch
from ..ppl_models.decoders import Cells
from ..ppl_models.mixture import Mixture
from ..ppl_models.story import Model, Posterior
from .em import responsibilities
from .log_weights import pieces
from .noise import RowNoise
from .references import resample

FROM_GUIDE, FROM_PRIOR = 384, 128


def _particles(
    model: Model, guide: Posterior, batch: Batch, seed: int | None
) -> Iterator[tuple[Tensor, Cells, Tensor]]:
    """Draws of z, their decodings and their log weights, for a few rows at a time.

    Some come from the prior, which keeps the weights bounded when most of a row is blank and the
    encoder is out of its depth. With a `seed`, a row's draws follow from its content.
    """
    prior: Any = model.prior()
    for rows in pieces(batch, FROM_GUIDE + FROM_PRIOR):
        x, mask, _ = chunk = batch.take(rows)
        q = guide.for_rows(rows).posterior(x, mask)
        with nullcontext() if seed is None else RowNoise(chunk, seed):
            z = torch.cat([q.sample((FROM_GUIDE,)), prior.sample((FROM_PRIOR, len(x)))])
        log_prior, cells = prior.log_prob(z), model.decoder(z, mask)
        log_q = q.log_prob(z).nan_to_num(-math.inf)
        proposal = (log_q + math.log(FROM_GUIDE)).logaddexp(log_prior + math.log(FROM_PRIOR))
        yield z, cells, cells.log_prob(x) + log_prior - proposal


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
    return torch.cat([cells.pooled(weights.softmax(0)) for _, cells, weights in particles])


def drawn_cells(model: Model, guide: Posterior, batch: Batch, draws: int) -> Tensor:
    """Completed rows, as (rows, draws, columns)."""
    if isinstance(model, Mixture):
        labels = torch.multinomial(responsibilities(model, batch).T, draws, replacement=True)
        rows = torch.arange(batch.n_rows)
        filled = (model.decoder.complete(batch.values, batch.observed, True) for _ in range(draws))
        return torch.stack([each[k, rows] for each, k in zip(filled, labels.T, strict=True)], 1)
    z = torch.cat(
        [resample(z, weights, draws) for z, _, weights in _particles(model, guide, batch, None)]
    )
    return batch.values[:, None].where(batch.observed[:, None], model.decoder(z, None).sample())
