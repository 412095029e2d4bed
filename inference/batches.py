"""Sources of minibatches. Each pass over one is an epoch."""

import math
from collections.abc import Iterator

import torch

from ..ppl_models.data import Batch

ROWS_GATHERED = 4096


class Shuffled:
    """The rows in a new order each epoch. The last batch is topped up, so all have one shape."""

    def __init__(self, rows: Batch, size: int) -> None:
        self.size = min(size, rows.n_rows)
        self.rows = rows if rows.weights is None else rows._replace(weights=_relative(rows.weights))

    def __len__(self) -> int:
        return math.ceil(self.rows.n_rows / self.size)

    def __iter__(self) -> Iterator[Batch]:
        order = torch.randperm(self.rows.n_rows)
        order = torch.cat([order, order[: -len(order) % self.size]])
        for block in order.split(self.size * max(1, ROWS_GATHERED // self.size)):
            yield from self.rows.take(block).chunks(self.size)


def _relative(weights: torch.Tensor) -> torch.Tensor:
    return weights / weights.mean()


def hold_out(rows: Batch, share: float, most: int) -> tuple[Batch, Batch | None]:
    """Split off a random `share` of the rows, but no more than `most`."""
    held = min(round(share * rows.n_rows), most, rows.n_rows - 1)
    if held < 1:
        return rows, None
    order = torch.randperm(rows.n_rows)
    return rows.take(order[held:]), rows.take(order[:held])
