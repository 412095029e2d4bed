"""Which type each column of a table gets, and which columns are set aside."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...ppl_models.errors import InputError
from . import cells as text
from .columns import Column, Name
from .dates import looks_like_dates, to_seconds
from .dependence import dependent_columns
from .figures import Figures, to_floats
from .limits import MAX_CATEGORIES
from .number_types import ENOUGH_ROWS, Tally, default_types, number_column

FEW_LEVELS = 20  # so few are categories even if most occur once
_COUNTER = re.compile(
    r"(?i:unnamed: \d+|index|idx|row([ _.]?(names?|num|number|no))?|no\.?|nr|#|obs|case|serial"
    r"|(.*[ _.-])?id|id[ _.-].*)|.*[a-z]I[dD]|"
)


class Survey:
    """The training rows of a table, on their way to becoming `columns()`."""

    def __init__(
        self, frame: pd.DataFrame, types: Mapping[Name, str], weights: np.ndarray | None
    ) -> None:
        self.frame, self.types, self.weights = frame, types, weights
        self.rows = len(frame) if weights is None else float(weights.sum())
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
            columns[name] = number_column(typed, tally, scale)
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
        hashable = [name for name, cells in self.frame.items() if not _is_nested(cells)]
        return len(pd.util.hash_pandas_object(self.frame[hashable], index=False).unique())

    def _weigh(self, rows: Any) -> int:
        return round(float(np.sum(rows) if self.weights is None else self.weights @ rows))

    def _column(self, name: Name, cells: pd.Series) -> Column:
        asked = self.types.get(name)
        ignored = Column(name, "ignore", blanks=self._weigh(cells.isna().to_numpy()))
        if asked == "ignore":
            return replace(ignored, aside="ignored")
        if _is_nested(cells):
            return replace(ignored, aside="nested values")
        kind = asked or _apparent_type(cells, self.weights)
        coded = kind in ("binary", "categorical", "ordinal")
        return (self._category if coded else self._number)(name, cells, kind)

    def _number(self, name: Name, cells: pd.Series, kind: str) -> Column:
        numbers = to_seconds(cells) if kind == "date" else to_floats(cells)
        tally = Tally.of(numbers, self.weights)
        column = Column(
            name, kind, _number_dtype(cells, kind), blanks=round(self.rows - tally.rows)
        )
        if len(tally.values) == 0:
            return replace(column, aside="empty")
        counter = isinstance(name, str) and _COUNTER.fullmatch(name) and name not in self.types
        if counter and tally.whole and len(tally.values) > max(2, 0.9 * self._records):
            return replace(column, type="ignore", aside="identifier")
        self.numbers[name], self.tallies[name] = numbers, tally
        return column

    def _category(self, name: Name, cells: pd.Series, kind: str) -> Column:
        rows, spellings = pd.factorize(cells)
        counts = np.bincount(rows + 1, self.weights, len(spellings) + 1)[1:]
        declared = isinstance(cells.dtype, pd.CategoricalDtype)
        if not declared and cells.dtype.kind == "O":
            counts = counts * text.as_text(pd.Series(spellings)).notna().to_numpy()
        column = Column(name, kind, blanks=round(self.rows - counts.sum()))
        if not counts.any():
            return replace(column, type="continuous", aside="empty")
        spellings, counts = spellings[counts > 0], counts[counts > 0]
        left_open = name not in self.types and kind != "ordinal"
        if left_open and (reason := self._not_categories(pd.Series(spellings), counts)):
            return replace(column, type="ignore", aside=reason)

        levels = seen = _levels(spellings.tolist(), counts)
        if declared:  # keep the user's order, and the unseen rungs of an ordered scale
            rungs = {text.category_key(c): _plain(c) for c in cells.cat.categories}
            held = {text.category_key(level): level for level in seen}
            levels = tuple(
                held.get(k, c) for k, c in rungs.items() if k in held or cells.cat.ordered
            )
        if len(levels) > (2 if kind == "binary" else MAX_CATEGORIES):
            most = (
                "a binary column has 2" if kind == "binary" else f"the limit is {MAX_CATEGORIES:,}"
            )
            raise InputError(
                f"Column {name!r} has {len(levels):,} categories, but {most}; "
                "merge some, or give it another type such as 'ignore'."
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

    def _not_categories(self, spellings: pd.Series, counts: np.ndarray) -> str:
        """Why text cannot be fitted as categories, if it cannot."""
        words = text.as_text(spellings).str.lower()
        distinct = words.nunique()
        if distinct <= FEW_LEVELS:
            return "identifier" if 2 < distinct == counts.sum() == self.rows else ""
        if words.str.count(r"\s+").mean() >= 5:
            return "free text"
        records = min(counts.sum(), self._records)
        if distinct <= records / 2:
            return ""
        return "identifier" if distinct > 0.9 * records else "free text"


def _apparent_type(cells: pd.Series, weights: np.ndarray | None) -> str:
    """Whether the cells are numbers, dates or categories."""
    dtype = cells.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "ordinal" if dtype.ordered else "categorical"
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return "date"
    if dtype.kind in "biufm":
        return "categorical" if dtype.kind == "b" else "continuous"
    words = text.as_text(cells)
    if Figures(words, weights).numeric:
        return "continuous"
    return "date" if looks_like_dates(words) else "categorical"


def _is_nested(cells: pd.Series) -> bool:
    if cells.dtype != object:
        return getattr(getattr(cells.dtype, "pyarrow_dtype", None), "num_fields", 0) > 0
    kinds = set(map(type, cells))
    blobs = bytes in kinds and any(type(cell) is bytes and not cell.isascii() for cell in cells)
    return blobs or any(issubclass(kind, dict | list | set | np.ndarray) for kind in kinds)


def _levels(spellings: list[Any], counts: np.ndarray) -> tuple[Any, ...]:
    """Each category in its commonest spelling: numbers by size, then text by the alphabet."""
    variants: dict[str, Counter[Any]] = defaultdict(Counter)
    for spelling, count in zip(spellings, counts, strict=True):
        variants[text.category_key(spelling)][_plain(spelling)] += count
    keys = sorted(variants, key=lambda k: (float(k) if re.fullmatch(text.NUMBER, k) else np.inf, k))
    return tuple(min(variants[k].items(), key=lambda v: (-v[1], str(v[0])))[0] for k in keys)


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
        known = dtype.startswith("datetime64") and (zone is None or hasattr(zone, "key"))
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
