"""Encoded rows in a nameless temporary file, which a fit can read often and in any order."""

import math
import tempfile
import zlib
from typing import Any, Self

import numpy as np
import torch

from ...ppl_models.data import Batch
from ...ppl_models.errors import InputError

CELLS_PER_PART = 2**21


class Spool:
    """Each block is shuffled as it is written, and part j is the j-th slice of every block.

    A part is therefore a random sample of the rows, however the table was sorted. Parts are read
    and not mapped, since mapped pages would count as the process's own memory.
    """

    def __init__(self, rows: int, columns: int, dtype: torch.dtype, seed: int) -> None:
        """About `rows` rows are to come."""
        self.columns, self.dtype, self.blanks, self.digest = columns, dtype, False, 0
        self._parts = max(1, min(rows, math.ceil(rows * columns / CELLS_PER_PART)))
        self._random = np.random.default_rng(seed)
        self._blocks = np.zeros((0, 3), dtype=np.int64)  # first row, rows, and phase of the slices
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._file.raw.close()  # without a flush, which a full disk would refuse again

    def append(self, block: Batch) -> None:
        values = block.values.to(self.dtype)
        if block.mask is not None:
            values, self.blanks = values.masked_fill(~block.mask, torch.nan), True
        cells = values.numpy().take(self._random.permutation(len(values)), axis=0)
        try:
            self._file.write(cells.data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot keep the encoded rows in {tempfile.gettempdir()} ({error.strerror}); set "
                f"TMPDIR to a folder with room for {self.dtype.itemsize} bytes a cell."
            ) from error
        self.digest = zlib.crc32(cells.data, self.digest)
        entry = self._blocks[:, 1].sum(), len(cells), self._random.integers(self._parts)
        self._blocks = np.vstack([self._blocks, np.array(entry)])

    @property
    def sizes(self) -> list[int]:
        return np.diff([self._starts(part).sum() for part in range(self._parts + 1)]).tolist()

    def read(self, part: int, masked: bool) -> Batch:
        starts, width = self._starts(part), self.columns * self.dtype.itemsize
        rows = self._starts(part + 1) - starts
        values = torch.empty(rows.sum(), self.columns, dtype=self.dtype)
        for start, piece in zip(starts, np.split(values.numpy(), rows.cumsum()), strict=False):
            self._file.seek(start * width)
            self._file.readinto(piece.data)
        if not masked:
            return Batch(values)
        seen = ~values.isnan()
        return Batch(values.nan_to_num_(0, torch.inf, -torch.inf), seen)

    def _starts(self, part: int) -> np.ndarray:
        first, rows, phase = self._blocks.T
        return first + (part * rows + phase) // self._parts
