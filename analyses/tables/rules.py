"""Which type each column of a table gets, and which columns are set aside."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...ppl_models.errors import InputError
from .columns import Column, Name
from .dependence import dependent_columns
from .files.limits import MAX_CATEGORIES
from .identities import FEW_LEVELS, IDS, identity_in_numbers, identity_in_text
from .number_types import ENOUGH_ROWS, Tally, default_types, number_column
from .text import cells as text
from .text import notes
from .text.durations import DAY, format_clocks, resolution
from .text.levels import Levels, levels_of
from .text.series import to_floats
from .text.spelling import Spelling

_LONGEST = 1e12  # seconds
_CODED = ("binary", "categorical", "ordinal")
# The headers of row numbers. An id with few values is one too, if no value repeats.
_COUNTER = re.compile(
    r"(?i:unnamed: \d+|index|idx|row([ _.]?(names?|num|number|no))?|no\.?|nr|#|obs|case|serial"
    r"|(.*[ _.-])?id|id[ _.-].*|subject|patient|participant|respondent)|.*[a-z]I[dD]|"
)

_TIMESTAMP = re.compile(r"(?i)time|stamp|date|epoch|nano|(?<![a-z])(t|ts|ns|at)(?![a-z])")


class Survey:
    """The training rows of a table, on their way to becoming `columns()`."""

    def __init__(
        self, frame: pd.DataFrame, types: Mapping[Name, str], weights: np.ndarray | None
    ) -> None:
        self.frame, self.types, self.weights = frame, types, weights
        self.rows = len(frame) if weights is None else float(weights.sum())
        self.clocks = notes.noted(frame, notes.CLOCKS)
        self.numbers: dict[Name, np.ndarray] = {}
        self.tallies: dict[Name, Tally] = {}

    def columns(self, scale: bool) -> list[Column]:
        columns = {name: self._column(name, cells) for name, cells in self.frame.items()}
        left_open = {
            name: tally
            for name, tally in self.tallies.items()
            if name not in self.types and not columns[name].timed
        }
        kinds = default_types(left_open)
        for name, tally in self.tallies.items():
            typed = replace(columns[name], type=kinds.get(name, columns[name].type))
            columns[name] = _within_the_clock(number_column(typed, tally, scale), tally)
        # Columns that are nearly always zero can be proportional by accident.
        free = [
            column
            for name, column in columns.items()
            if column.type in ("continuous", "date")
            and not (column.aside or name in self.types)
            and self.tallies[name].exceptions >= ENOUGH_ROWS
        ]
        for column in dependent_columns(free, [self.numbers[column.name] for column in free]):
            columns[column.name] = column
        return list(columns.values())

    @cached_property
    def _records(self) -> float:
        """How many things the rows describe: repeats of one measured row count once."""
        numbers = self.frame.select_dtypes("number")
        if not any(cells.nunique() > FEW_LEVELS for _, cells in numbers.items()):
            return self.rows
        return self._distinct_rows()

    # A survey of a sample replaces the next six with what it knows of all the rows.

    def _distinct_rows(self) -> float:
        hashable = [name for name, cells in self.frame.items() if not self._nested(cells)]
        return len(pd.util.hash_pandas_object(self.frame[hashable], index=False).unique())

    def _blanks(self, cells: pd.Series) -> int:
        blank = cells.isna().to_numpy()
        return round(float(blank.sum() if self.weights is None else self.weights @ blank))

    def _nested(self, cells: pd.Series) -> bool:
        return text.is_nested(cells)

    def _tally(self, column: Column, numbers: np.ndarray) -> Tally:
        return Tally.of(numbers, self.weights)

    def _spelled(self, cells: pd.Series) -> tuple[Any, np.ndarray]:
        return text.spelled(cells, self.weights)

    def _distinct(self, name: Name, listed: int) -> int:
        return listed

    def _column(self, name: Name, cells: pd.Series) -> Column:
        asked = self.types.get(name)
        if asked == "ignore" or self._nested(cells):
            reason = "ignored" if asked == "ignore" else "nested values"
            return Column(name, "ignore", blanks=self._blanks(cells), aside=reason)
        kind = asked or _stated_type(cells.dtype)
        column = Column(name, kind, clock=self.clocks.get(name, ""))
        if not asked and kind not in ("continuous", "date"):
            spellings, counts = self._values(cells)
            if identity := identity_in_text(name, spellings):
                blanks = round(self.rows - counts.sum())
                return Column(name, "ignore", blanks=blanks, aside="identifier", note=identity)
        if kind not in _CODED and not _stated_type(cells.dtype):
            column = self._from_text(column, cells)
        if column.aside:
            return column
        return (self._category if column.type in _CODED else self._number)(column, cells)

    def _values(self, cells: pd.Series) -> tuple[pd.Index, np.ndarray]:
        """The distinct cells that are not blank, and their counts."""
        spellings, counts = self._spelled(cells)
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return spellings, counts
        return text.without_blank_na(cells.name, spellings, counts)

    def _from_text(self, column: Column, cells: pd.Series) -> Column:
        """The column with its spelling, and with the type that this shows if it has none yet."""
        spellings, counts = self._values(cells)
        distinct = pd.Series(spellings, name=column.name)
        spelling = Spelling.of(distinct, counts=counts)
        if spelling.long and not column.type and _are_ids(column.name, to_floats(distinct)):
            blanks = round(self.rows - counts.sum())
            return replace(column, type="ignore", blanks=blanks, aside="identifier", note=IDS)
        if spelling.dates:
            century = tuple(spelling.dates.century or ())
            column = replace(column, dayfirst=spelling.dates.dayfirst, century=century)
            return replace(column, type=column.type or "date")
        if spelling.clock:
            column = replace(column, clock=spelling.clock, text=True)
        elif spelling.kind == "number" or spelling.stray or spelling.long or column.type:
            mark = Spelling.of(distinct, expected=True) if column.type else spelling
            column = replace(column, mark=mark.decimal)
        else:
            return replace(column, type="categorical")
        return replace(column, type=column.type or "continuous")

    def _number(self, column: Column, cells: pd.Series) -> Column:
        name = column.name
        dtype = "timedelta64[us]" if column.text else _number_dtype(cells, column.type)
        column = replace(column, dtype=dtype)
        numbers = column.to_numbers(cells)
        tally = self._tally(column, numbers)
        column = replace(column, blanks=round(self.rows - tally.rows))
        if len(tally.values) == 0:
            return replace(column, aside="empty")
        if cells.dtype.kind in "iu" and name not in self.types and _are_ids(name, tally.values):
            return replace(column, type="ignore", aside="identifier", note=IDS)
        if isinstance(name, str) and name not in self.types and not column.timed:
            identity = identity_in_numbers(name, tally)
            counter = _COUNTER.fullmatch(name) and tally.whole
            if identity or (counter and tally.distinct > max(2, 0.9 * self._records)):
                return replace(column, type="ignore", aside="identifier", note=identity)
        self.numbers[name], self.tallies[name] = numbers, tally
        return column

    def _category(self, column: Column, cells: pd.Series) -> Column:
        name, kind, (spellings, counts) = column.name, column.type, self._values(cells)
        declared = isinstance(cells.dtype, pd.CategoricalDtype)
        column = replace(column, blanks=round(self.rows - counts.sum()))
        if column.clock and spellings.dtype.kind == "m":
            spellings = pd.Index(format_clocks(spellings.total_seconds().to_numpy(), column.clock))
        if not counts.any():
            return replace(column, type="continuous", aside="empty")
        left_open = name not in self.types and kind != "ordinal"
        if left_open and (reason := self._not_categories(name, pd.Series(spellings), counts)):
            return replace(column, type="ignore", aside=reason)

        levels = seen = levels_of(zip(map(_plain, spellings.tolist()), counts, strict=True))
        if declared:  # keep the user's order, and the unseen rungs of an ordered scale
            held, rungs = Levels(seen), map(_plain, cells.cat.categories)
            codes = [(held.code(rung), rung) for rung in rungs]
            kept = [(code, rung) for code, rung in codes if code is not None or cells.cat.ordered]
            levels = tuple(dict.fromkeys(rung if c is None else seen[c] for c, rung in kept))
        if (count := self._distinct(name, len(levels))) > (
            2 if kind == "binary" else MAX_CATEGORIES
        ):
            most = (
                "a binary column has 2" if kind == "binary" else f"the limit is {MAX_CATEGORIES:,}"
            )
            raise InputError(
                f"Column {name!r} has {count:,} categories, "
                f"but {most}; merge some, or give it another type such as 'ignore'."
            )
        column = replace(column, dtype=_category_dtype(cells), levels=levels)
        if len(seen) == 1:
            return replace(column, type="categorical", levels=seen, aside="constant")
        if len(levels) == 2 and (left_open or kind == "binary"):
            if type(levels[0]) is float:
                low, high = sorted(levels)
                column = replace(column, centre=low, scale=high - low, levels=(low, high))
            return replace(column, type="binary")
        return column

    def _not_categories(self, name: Name, spellings: pd.Series, counts: np.ndarray) -> str:
        """Why text cannot be fitted as categories, if it cannot."""
        words = text.trimmed(spellings).str.lower()
        distinct = self._distinct(name, words.nunique())
        if distinct <= FEW_LEVELS:
            return "identifier" if 2 < distinct == counts.sum() == self.rows else ""
        if words.str.count(r"\s+").mean() >= 5:
            return "free text"
        records = min(counts.sum(), self._records)
        if distinct <= records / 2:
            return ""
        return "identifier" if distinct > 0.9 * records else "free text"


def _are_ids(name: Name, distinct: np.ndarray) -> bool:
    """Whole numbers that floats round are labels, unless they are times or the top of a range."""
    sizes = np.abs(distinct[~np.isnan(distinct)])
    long = sizes.max() >= 2**53 and np.median(sizes) >= 1e15
    return bool(long) and not _TIMESTAMP.search(str(name))


def _within_the_clock(column: Column, tally: Tally) -> Column:
    """Made-up durations are not negative, and times do not pass midnight, unless real ones do."""
    fitted = column.clock and column.timed and column.type == "continuous" and not column.aside
    if not fitted or tally.values[0] < 0:
        return column
    low, high = column.bounds or (0.0, _LONGEST)
    if tally.values[-1] < DAY:
        step = max(column.step, resolution(column.clock) / 1e6)
        high = min(high, max(tally.values[-1], DAY - step))
    return replace(column, bounds=(low, float(high)))


def _stated_type(dtype: Any) -> str:
    """Whether a dtype stands for numbers, dates or categories; text does not say."""
    if isinstance(dtype, pd.CategoricalDtype):
        return "ordinal" if dtype.ordered else "categorical"
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return "date"
    if dtype.kind in "biufm":
        return "categorical" if dtype.kind == "b" else "continuous"
    return ""


def _plain(value: Any) -> Any:
    """A category as JSON can hold it."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    return " ".join(str(value).split())


def _number_dtype(cells: pd.Series, kind: str) -> str:
    dtype = str(cells.dtype)
    if kind == "date":
        zone = getattr(cells.dtype, "tz", None)
        named = hasattr(zone, "key") or getattr(zone, "zone", None)  # by zoneinfo, or by pytz
        known = dtype.startswith("datetime64") and (zone is None or named)
        return dtype if known else "datetime64[us, UTC]" if zone else "datetime64[us]"
    if cells.dtype.kind == "m":
        return dtype if dtype.startswith("timedelta") else "timedelta64[us]"
    if re.fullmatch(r"(?i)(u?int|float)\d+", dtype):
        return dtype
    return "int64" if cells.dtype.kind in "iu" else "float64"


def _category_dtype(cells: pd.Series) -> str:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "ordered" if cells.dtype.ordered else "category"
    if cells.dtype.kind in "iuf":
        return _number_dtype(cells, "categorical")
    if str(cells.dtype) in ("bool", "str", "string"):
        return str(cells.dtype)
    return {"b": "boolean", "U": "string"}.get(cells.dtype.kind, "object")
