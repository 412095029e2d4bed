"""Rows in memory that stand for a table of any size."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ....inference.ranks import Team
from ....ppl_models.errors import InputError
from . import limits
from .frames import as_frame
from .open import as_source
from .source import Source


@dataclass(frozen=True)
class Sample:
    frame: pd.DataFrame  # indexed by position in the table
    n_rows: int  # of the table
    note: str = ""  # what a reader of the results must be told, if anything

    @classmethod
    def of(cls, X: Any, seed: int) -> "Sample":
        """Every row, unless they lie on disk and are too many; then a uniform sample.

        A file's empty rows are left out.
        """
        source = as_source(X)
        if source is None:
            frame = as_frame(X)
            return cls(frame.reset_index(drop=True), len(frame))
        if source.small:
            return cls(without_empty_rows(source.read()), source.n_rows)
        size = min(limits.SAMPLE_ROWS, source.rows_in(limits.SMALL_BYTES), source.n_rows)
        blocks = source.share(Team(), "Reading")
        frame = without_empty_rows(pd.concat(uniform_sample(source, size, seed, blocks)))
        note = (
            f"The table is large, so these results are from a random {size:,} "
            f"of its {source.n_rows:,} rows."
        )
        return cls(frame, source.n_rows, note if size < source.n_rows else "")

    def labels(self, label: Any) -> Any:
        """Of a label that is one value for each row of the table, those of the sample."""
        if len(self.frame) == self.n_rows or np.ndim(label) == 0:
            return label
        if np.shape(label) != (self.n_rows,):
            raise InputError(
                f"label has shape {np.shape(label)}, but there are {self.n_rows} rows; "
                "give one value for each row, or the name of a column."
            )
        return pd.Series(label).iloc[self.frame.index]


def without_empty_rows(table: pd.DataFrame) -> pd.DataFrame:
    """The table as if its file had no rows of blank cells, which say nothing to a fit."""
    if not table.iloc[:, 0].hasnans:
        return table
    kept = table.dropna(how="all")
    if len(kept) in (0, len(table)):
        return table
    # Those rows alone turned a column of whole numbers into floats.
    floats = kept.select_dtypes("float64")
    whole = ((floats % 1 == 0) & (floats.abs() < 2**53)).all()
    return kept.astype(dict.fromkeys(whole.index[whole], "int64"))


def in_memory(X: Any, seed: int) -> Any:
    """Rows on disk as a DataFrame, with a warning if it is a sample. Others stay as they are."""
    if (source := as_source(X)) is None:
        return X
    if (sample := Sample.of(source, seed)).note:
        warnings.warn(sample.note, stacklevel=3)
    return sample.frame


def uniform_sample(
    source: Source, size: int, seed: int, blocks: Iterable[pd.DataFrame]
) -> list[pd.DataFrame]:
    """What each of these blocks holds of `size` rows, drawn at random from the whole table."""
    rows = np.sort(np.random.default_rng(seed).choice(source.n_rows, size, False, shuffle=False))
    taken = []
    for block in blocks:
        first, last = rows.searchsorted([block.index.start, block.index.stop])
        taken.append(block.take(rows[first:last] - block.index.start))
    return taken
