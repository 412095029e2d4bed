"""Minibatches, and the rows that are held out from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, count

import torch
from torch import Tensor

from ..ppl_models.data import Batch
from .datasets import Dataset
from .jobs import mixed

ROWS_GATHERED = 4096


class Shuffled:
    """An endless run of batches of one shape. Each epoch has the parts, and the rows within each,
    in a new order. Ranks split every batch of `size` rows in proportion to the rows they have.
    """

    def __init__(self, data: Dataset, size: int) -> None:
        self.data, self.seed = data, mixed(int(torch.randint(2**31, ())), data.job.team.rank)
        size, own = min(size, data.n_rows), sum(data.sizes)
        self.per_epoch = math.ceil(data.n_rows / size)
        self.size, self.share = max(1, -(-size * own // data.n_rows)), own / data.n_rows

    def __iter__(self) -> Iterator[Batch]:
        return self.after(0)

    def after(self, steps: int) -> Iterator[Batch]:
        """The batches that follow the first `steps`."""
        left: list[Batch] = []
        for block in self._blocks(steps * self.size):
            rows = joined([*left, block])
            full = rows.n_rows - rows.n_rows % self.size
            yield from rows.take(slice(full)).chunks(self.size)
            left = [rows.take(slice(full, None))] if full < rows.n_rows else []

    def _blocks(self, skipped: int) -> Iterator[Batch]:
        data = self.data
        while not self.share:
            yield from data
        first, skipped = divmod(skipped, sum(data.sizes))
        for epoch in count(first):
            several = len(data.sizes) > 1
            for part in _order(len(data.sizes), self.seed, epoch).tolist() if several else [0]:
                if skipped < data.sizes[part]:
                    rows = data.read(part)
                    if rows.weights is not None:
                        rows = rows._replace(weights=rows.weights * (data.n_rows / data.weight))
                    order = _order(rows.n_rows, self.seed, epoch, part)[skipped:]
                    yield from map(
                        rows.take,
                        order.split(max(self.size, ROWS_GATHERED // self.size * self.size)),
                    )
                skipped = max(skipped - data.sizes[part], 0)


def hold_out(data: Dataset, share: float, most: int) -> tuple[Dataset, Batch | None]:
    """Split off a random `share` of the rows, but no more than `most`. Every rank gets them all."""
    wanted = min(round(share * data.n_rows), most, data.n_rows - 1)
    if wanted < 1:
        return data, None
    if data.whole:
        order = torch.randperm(data.n_rows)
        return Dataset.of(data.sample.take(order[wanted:]), data.job), data.sample.take(
            order[:wanted]
        )

    # Parts are random samples, so the first few can give all of this rank's quota.
    quota, seed = math.ceil(wanted * sum(data.sizes) / data.n_rows), int(torch.randint(2**31, ()))
    before = accumulate(data.sizes, initial=0)
    cuts = [min(max(quota - n, 0), size) for n, size in zip(before, data.sizes, strict=False)]

    def rows(part: int, held: bool = False) -> Batch:
        found, cut = data.read(part), cuts[part]
        if not cut:
            return found
        order = _order(found.n_rows, seed, part)
        return found.take(order[:cut] if held else order[cut:])

    own = [rows(part, held=True).to("cpu") for part, cut in enumerate(cuts) if cut]
    held = joined([piece for pieces in data.job.team.each(lambda: own) for piece in pieces])
    left, sizes = data.n_rows - held.n_rows, [n - c for n, c in zip(data.sizes, cuts, strict=True)]
    rest = replace(data, n_rows=left, weight=left, sizes=sizes, read=rows)
    return rest, held.to(data.sample.values.device)


def joined(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    values, mask, weights = (
        None if p[0] is None else torch.cat(p) for p in zip(*batches, strict=True)
    )
    assert values is not None
    return Batch(values, mask, weights)


def _order(n: int, *seeds: int) -> Tensor:
    """A shuffle that can be made again, without all those before it."""
    return torch.randperm(n, generator=torch.Generator().manual_seed(mixed(*seeds)))
