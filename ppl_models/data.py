"""What a model sees of a table: a description of each column, and batches of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class Feature:
    """One fitted column.

    kind         cells
    continuous   scaled numbers
    proportion   numbers in [0, 1]
    binary       codes 0 and 1
    categorical  codes from 0 to levels − 1
    ordinal      the same, in order
    count        whole numbers from 0, unscaled
    """

    kind: str = "continuous"
    levels: int = 0  # of a binary, categorical or ordinal column
    step: float = 0.0  # the grid that numbers were recorded on, in scaled units

    @property
    def discrete(self) -> bool:
        """Whether a cell has a probability rather than a density."""
        return self.kind not in ("continuous", "proportion")


class Batch(NamedTuple):
    """Rows, as the arguments of every model and guide: `model(*batch)`."""

    values: Tensor  # (rows, features); a blank cell holds 0
    mask: Tensor | None = None  # True where a cell is observed; None if all are
    weights: Tensor | None = None  # how many times each row counts; None if once

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def observed(self) -> Tensor:
        """The mask, spelled out."""
        return torch.ones_like(self.values, dtype=torch.bool) if self.mask is None else self.mask

    @property
    def counts(self) -> Tensor:
        """The weights, spelled out."""
        return self.values.new_ones(self.n_rows) if self.weights is None else self.weights

    def take(self, rows: Tensor | slice) -> "Batch":
        listed = isinstance(rows, Tensor) and rows.dtype == torch.long and rows.ndim == 1

        def pick(part: Any) -> Any:  # `index_select` is several times as fast as indexing
            return part.index_select(0, rows.to(part.device)) if listed else part[rows]  # type: ignore[union-attr]

        return Batch._make(part if part is None else pick(part) for part in self)

    def chunks(self, size: int) -> Iterator["Batch"]:
        return (self.take(slice(start, start + size)) for start in range(0, self.n_rows, size))

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "Batch":
        return Batch(
            self.values.to(device, dtype),
            None if self.mask is None else self.mask.to(device),
            None if self.weights is None else self.weights.to(device, dtype),
        )
