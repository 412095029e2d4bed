"""Which cells are to blame for a strange row."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...ppl_models.data import Batch

WRONG = 12.0  # nats, or about 5 standard deviations: a cell that gains so much is no accident
LEFT_OVER = (
    0.05  # of a pair's gain; less than this in any other cell, and the pair explains the row
)
PAIRED = 5  # of a row's strangest cells are tried in pairs


def without(batch: Batch, cells: Tensor) -> Batch:
    shown = batch.observed & ~cells
    return Batch(batch.values.where(shown, 0), shown)


def blame(
    batch: Batch,
    single_gains: Callable[[Batch], Tensor],
    joint_gain: Callable[[Batch, Tensor], Tensor],
) -> Tensor:
    """What each row gains by mending each of its cells, given the others.

    Two wrong cells, as when they are swapped, make the right ones look as bad. So where mending
    one cell is not enough and mending two is, the others are judged without those two.
    """
    gains = single_gains(batch)
    if gains.shape[1] < 3:
        return gains
    top, suspects = gains.topk(min(PAIRED, gains.shape[1]))
    if not len(rows := (top[:, 1] > WRONG).nonzero()[:, 0]):
        return gains
    strange, own = batch.take(rows), gains[rows]
    pairs = suspects[rows][:, torch.combinations(torch.arange(top.shape[1]))].unbind(1)
    cells = torch.stack([torch.zeros_like(strange.observed).scatter(1, p, True) for p in pairs])
    joint, best = torch.stack([joint_gain(strange, pair) for pair in cells]).max(0)
    pair = cells[best, torch.arange(len(rows))]
    rest = single_gains(without(strange, pair)).masked_fill(pair, 0)
    enough = rest.amax(1) < (LEFT_OVER * joint).clamp(min=WRONG)
    both_wrong = (joint > top[rows, 0] + WRONG) & enough
    # A cell of the pair gains most either before or after its partner is mended.
    after_partner = joint[:, None] - ((own * pair).sum(1, keepdim=True) - own)
    gains[rows] = own.maximum(after_partner).where(pair, rest).where(both_wrong[:, None], own)
    return gains
