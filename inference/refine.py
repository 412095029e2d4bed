"""q*: the best member of a guide's family for each row, found from the encoder's answer."""

from typing import Any

import torch
from torch import Tensor

from ..ppl_models.data import Batch
from ..ppl_models.errors import FitError
from ..ppl_models.guides import Guide, PerRow
from ..ppl_models.story import Model
from .isolation import isolated, threads_for
from .log_weights import pieces, row_elbo
from .noise import SharedNoise, starts_from_plain_noise
from .objectives import Elbo
from .svi import Phase, Recipe, train

STEPS, DRAWS, LEARNING_RATE = 300, 8, 0.08
JUDGING_DRAWS = 256


def refine(model: Model, guide: Guide, batch: Batch, seed: int, steps: int = STEPS) -> PerRow:
    """Raise each row's own ELBO. Measure the result on fresh draws, from another seed."""
    batch = batch._replace(weights=None)
    parts = [
        _refine(model, guide, batch.take(rows), seed, steps) for rows in pieces(model, batch, DRAWS)
    ]
    return PerRow(guide, torch.cat(parts))


def refine_separately(model: Model, guide: Guide, batch: Batch, seed: int) -> Tensor:
    """The numbers of `refine`, where each row's must not depend on the other rows."""
    first = batch.take(slice(2))
    if starts_from_plain_noise(guide.posterior(first.values, first.mask), first):
        return refine(model, guide, batch, seed).h
    return torch.cat([refine(model, guide, row, seed).h for row in batch.chunks(1)])


def _refine(model: Model, guide: Guide, batch: Batch, seed: int, steps: int) -> Tensor:
    with torch.no_grad():
        start = guide.encoder(batch.values, batch.mask)
    h, recipe = start.clone().requires_grad_(), Recipe(steps, LEARNING_RATE, separable=True)
    elbo = Elbo(max(2, DRAWS // guide.strata))

    def loss(done: Tensor, *rows: Any) -> Tensor:
        with SharedNoise(batch.n_rows):
            return elbo.differentiable_loss(model, PerRow(guide, h), *rows)

    with isolated(seed), threads_for(DRAWS * batch.n_rows, model):
        try:
            train(loss, [Phase([h])], [batch], recipe, owners=[model, guide])
        except FitError:
            return start
        # Where the encoder was right already, the optimiser's own noise can only have done harm.
        before, after = (
            row_elbo(model, PerRow(guide, found), batch, JUDGING_DRAWS, seed + 1)
            for found in (start, h)
        )
    return torch.where((after > before)[:, None], h.detach(), start)
