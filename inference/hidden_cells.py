"""Hide some cells from a model, to see how well it guesses them."""

import torch
from torch import Tensor

from ..ppl_models.data import Batch
from .noise import RowNoise

STREAMS = 1024  # at a time, since each holds 2.5 kB


def hide(batch: Batch, share: float = 0.2) -> Batch:
    """Blank a `share` of each row's observed cells, and at least one.

    The choice follows from the row's content, so all models of a table are asked the same.
    """
    order = torch.cat([_uniform(rows) for rows in batch.chunks(STREAMS)])
    rank = order.masked_fill(~batch.observed, 2).argsort(1).argsort(1)
    count = (share * batch.observed.sum(1, keepdim=True)).round().clamp_min(1)
    shown = batch.observed & (rank >= count)
    return Batch(batch.values * shown, shown, batch.weights)


def with_random_blanks(batch: Batch, share: float) -> Batch:
    """Give a `share` of the rows more blanks, up to 60% of their cells, to train an encoder on.

    Marginalising cells at random leaves a valid likelihood, so the model learns the same thing.
    """
    rate = (torch.rand_like(batch.values[:, :1]) - (1 - share)) * (0.6 / share)
    shown = torch.rand_like(batch.values) >= rate
    return batch._replace(mask=shown if batch.mask is None else shown & batch.mask)


def _uniform(batch: Batch) -> Tensor:
    with RowNoise(batch, seed=0):
        return torch.empty(1, *batch.values.shape).uniform_()[0]
