"""All the training rows, wherever they lie: in memory, on disk, or with other ranks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..ppl_models.data import Batch
from .jobs import Job
from .progress import track


@dataclass(frozen=True)
class Dataset:
    """Iterating gives this rank's rows, in parts that are each a random sample of its own.

    A rank that has no rows works on one of the sample's, and its sums count for nothing.
    """

    sample: Batch  # in memory, and the same on every rank
    whole: bool  # whether the sample is all the rows
    n_rows: int  # of all ranks, like the next two
    weight: float
    blanks: bool
    sizes: Sequence[int]  # of this rank's parts
    read: Callable[[int], Batch]  # one of them
    job: Job
    chunk: int = 2**62  # the most rows that iterating gives at a time

    @classmethod
    def of(cls, rows: Batch, job: Job | None = None) -> "Dataset":
        """Rows that every rank holds."""
        job = job or Job()
        start, end = ((job.team.rank + i) * rows.n_rows // job.team.size for i in (0, 1))
        own = rows.take(slice(start, end))
        totals = rows.n_rows, float(rows.counts.sum(dtype=torch.float64)), rows.mask is not None
        return cls(rows, True, *totals, [own.n_rows], lambda _: own, job)

    def __iter__(self) -> Iterator[Batch]:
        if not any(self.sizes):
            yield self.sample.take(slice(1))
        sizes = self.sizes if self.whole else track(self.sizes, "A pass over the rows")
        for part, size in enumerate(sizes):
            yield from self.read(part).chunks(self.chunk) if size else ()

    def select(self, columns: Tensor | list[int]) -> "Dataset":
        """The same rows, in these columns only."""

        def narrow(rows: Batch) -> Batch:
            mask = None if rows.mask is None else rows.mask[:, columns]
            return Batch(rows.values[:, columns], mask, rows.weights)

        if self.whole:
            return Dataset.of(narrow(self.sample), self.job)
        return replace(self, sample=narrow(self.sample), read=lambda j: narrow(self.read(j)))

    def total(self, sums: Callable[[Batch], Sequence[Tensor]]) -> list[Tensor]:
        """One pass: add up what `sums` makes of each part, on every rank."""
        found: list[Tensor] = []
        for part in self:
            found = list(map(torch.add, found, sums(part)) if found else sums(part))
        add_ranks(self, found)
        return found


def job_of(source: Iterable[Batch]) -> Job:
    return source.job if isinstance(source, Dataset) else Job()


def add_ranks(source: Iterable[Batch], sums: Sequence[Tensor]) -> None:
    """Turn sums over this rank's rows into sums over all rows, in place."""
    if isinstance(source, Dataset):
        for tensor in [] if any(source.sizes) else sums:
            tensor.zero_()
        source.job.team.add(sums)
