"""An array on disk, read a range of rows at a time."""

import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..columns import Name
from .arrays import as_rows
from .frames import as_frame


class Mapped:
    """An npy file, or the user's own memory map."""

    def __init__(self, held: Path | np.memmap) -> None:
        self.held = held
        self.n_rows = len(self._array())
        self.names: list[Name] = self._frame(0, 1).columns.tolist()

    def frames(
        self, start: int, stop: int, names: Sequence[Name], size: int
    ) -> Iterator[pd.DataFrame]:
        for first in range(start, stop, size):
            frame = self._frame(first, min(first + size, stop))
            yield frame if list(names) == self.names else frame[list(names)]

    def _array(self) -> Any:
        if isinstance(self.held, Path):
            return np.atleast_1d(np.lib.format.open_memmap(self.held, mode="r"))
        return self.held

    def _frame(self, start: int, stop: int) -> pd.DataFrame:
        array = self._array()
        rows = np.array(array[start:stop])
        _release(array)
        return as_rows(rows) if isinstance(self.held, Path) else as_frame(rows)


def _release(array: Any) -> None:
    """Pages that were read count as resident. A copy-on-write map would lose its edits."""
    base = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap) and array.mode != "c" and hasattr(base, "madvise"):
        base.madvise(mmap.MADV_DONTNEED)
