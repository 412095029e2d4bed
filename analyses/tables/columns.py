"""What is known about one column, and how its cells become numbers and come back."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ...ppl_models.data import Feature
from .text.cells import BLANKS, NA, is_na_a_code, trimmed
from .text.cells import Name as Name
from .text.dates import Century
from .text.durations import parse_clocks
from .text.levels import Levels
from .text.series import duration_seconds, from_seconds, to_floats, to_seconds

UNSEEN = -1.0  # the code of a category that the training rows did not hold

# Each type that a user can give a column, and the kind of feature that a model then sees.
TYPES = {
    "continuous": "continuous",
    "binary": "binary",
    "categorical": "categorical",
    "ordinal": "ordinal",
    "count": "count",
    "positive": "continuous",
    "proportion": "proportion",
    "date": "continuous",
    "ignore": "",
}


@dataclass(frozen=True)
class Column:
    """One column of the training table.

    Its cells become numbers (codes, seconds, logarithms or themselves), and a model sees
    (number − centre) / scale. A constant or dependent number is centre + Σ coefficient · term.
    """

    name: Name
    type: str
    dtype: str = field(default="float64", compare=False)  # to restore; "ordered" is a category
    centre: float = 0.0
    scale: float = 1.0
    step: float = 0.0  # the numbers lie on the grid origin + k · step, if it is not 0
    origin: float = 0.0
    decimals: int | None = None  # that the cells were written with; 0 for whole numbers
    mark: str = field(default="", compare=False)  # the decimal mark that their text showed, if any
    dayfirst: bool | None = field(default=None, compare=False)  # as their text showed, if it did
    century: tuple[Any, ...] = field(default=(), compare=False)  # of two-digit years: a `Century`
    clock: str = field(default="", compare=False)  # the template of durations or times
    text: bool = field(default=False, compare=False)  # whether those were given as text
    na_values: tuple[str, ...] = field(default=(), compare=False)  # the user's marks of a blank
    bounds: tuple[float, ...] = ()  # the range that simulated numbers are clipped to, if any
    fences: tuple[float, ...] = field(default=(), compare=False)  # a number beyond them is gross
    gross: int = 0  # training cells that were beyond them, and so had no say in this record
    levels: tuple[Any, ...] = ()
    blanks: int = 0
    aside: str = ""  # why the column is not fitted
    terms: tuple[tuple[Name, float], ...] = ()
    slack: float = 0.0  # how far rounding may move a constant or dependent number
    note: str = ""

    @property
    def feature(self) -> Feature:
        return Feature(TYPES[self.type], len(self.levels), self.step / self.scale)

    @property
    def coded(self) -> bool:
        """Whether cells are looked up among the levels. Two numbers are just mapped to 0 and 1."""
        return bool(self.levels) and not (self.type == "binary" and type(self.levels[0]) is float)

    @property
    def timed(self) -> bool:
        return self.dtype.startswith(("datetime", "timedelta"))

    @property
    def na_is_code(self) -> bool:
        """Whether `NA` is a value here, even if no training row had it."""
        if not self.coded or NA in self.na_values:
            return False
        return NA in self.levels or bool(is_na_a_code(self.name, list(map(str, self.levels))))

    def blanks_in(self, cells: pd.Series) -> np.ndarray:
        """Which cells are to be filled. A code `NA` is not, even where the model cannot use it."""
        blank = cells.isna().to_numpy() | np.isnan(self.to_numbers(cells))
        if blank.any() and self.na_is_code:
            blank &= ~trimmed(cells).isin([NA]).to_numpy(bool)
        return np.asarray(blank)

    def without_gross(self, numbers: np.ndarray) -> np.ndarray:
        """The training numbers, with NaN for the gross ones."""
        if not self.gross:
            return numbers
        return np.where((numbers < self.fences[0]) | (numbers > self.fences[1]), np.nan, numbers)

    def to_numbers(self, cells: pd.Series) -> np.ndarray:
        """The cells as floats, with NaN for blanks; not yet logged or scaled."""
        if self.type == "date":
            century = Century(*self.century) if self.century else None
            return to_seconds(cells, self.dayfirst, century)
        if self.timed:
            return duration_seconds(cells, self.clock)
        if not self.coded:
            return to_floats(cells, self.mark)
        levels = Levels(self._levels_as(cells))
        rows, spellings = pd.factorize(cells)
        codes = [
            levels.code(value, np.nan if str(value).strip() in BLANKS else UNSEEN)
            for value in spellings.tolist()
        ]
        return np.array([*codes, np.nan])[rows]

    def _levels_as(self, cells: pd.Series) -> list[Any]:
        """The levels as the reader gives them, where it took a later file's text for values."""
        if cells.dtype.kind == "f":  # the ticked boxes 2,5
            return [re.sub(r"^(\d+),(\d+)$", r"\1.\2", str(level)) for level in self.levels]
        if cells.dtype.kind != "m":
            return list(self.levels)
        seconds = parse_clocks(pd.Series(self.levels).astype(str), self.clock)
        pairs = zip(self.levels, seconds, strict=True)
        return [level if np.isnan(s) else pd.Timedelta(seconds=s) for level, s in pairs]

    def to_cells(self, numbers: np.ndarray, rounded: bool) -> Any:
        """The inverse of `to_numbers`, for one column or a block of columns of one dtype."""
        if self.coded:
            codes = np.nan_to_num(numbers.round().clip(0, len(self.levels) - 1), nan=-1).astype(int)
            cells = pd.Categorical.from_codes(codes, self.levels, ordered=self.dtype == "ordered")
            if self.dtype in ("category", "ordered"):
                return cells
            return pd.Series(cells).astype(object if (codes < 0).any() else self.dtype)
        if self.timed:
            return from_seconds(numbers, self.dtype)
        dtype = pd.api.types.pandas_dtype(self.dtype)
        if dtype.kind != "f":
            exact = rounded or self.type == "binary" or self.aside == "constant"
            if not exact or not np.isfinite(numbers).all():
                return numbers
            if dtype.kind in "iu":
                reach = np.iinfo(self.dtype.lower())
                numbers = numbers.round().clip(reach.min, np.nextafter(float(reach.max + 1), 0))
                numbers = numbers.astype(reach.dtype)
        return numbers.astype(dtype) if isinstance(dtype, np.dtype) else pd.array(numbers, dtype)
