"""Writing a model's values into the blanks of the user's own table."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from .columns import Column, Name
from .schema import Schema
from .text.levels import Levels
from .text.spelling import Spelling


def fill_blanks(
    schema: Schema,
    frame: pd.DataFrame,
    values: Tensor,
    drawn: bool,
    retype: bool = False,
    for_text: bool = False,
) -> pd.DataFrame:
    """Fill from encoded rows. Best values are rounded only in columns of whole numbers.

    With `retype`, every column takes its dtype from the training table. Text has few decimals, so
    `for_text` also rounds a known sum and its terms, in such a way that it still holds.
    """
    aligned = schema.align(frame)
    summed = {name for c in schema.columns for term, _ in c.terms for name in (term, c.name)}
    rounded = schema.decode(values, rounded=True, known=aligned)
    exact = rounded if drawn else schema.decode(schema.bounded(values), known=aligned)
    filled = frame.copy()
    for column in schema.columns:
        if column.name not in rounded or column.name not in aligned:
            continue
        blank = column.blanks_in(aligned[column.name])
        place = aligned.columns.get_loc(column.name)
        if column.na_is_code:  # which the reader may have taken for a blank
            own, codes = frame.iloc[:, place], aligned[column.name]
            if codes.count() > own.count():
                filled.isetitem(place, codes)
        if blank.any() or retype:
            coarse = column.decimals == 0 or (for_text and column.name in summed)
            new = (rounded if coarse else exact)[column.name].set_axis(frame.index)
            if retype:
                cells = _merged(column, aligned[column.name], new, blank, new.dtype)
            else:
                cells = _with_values(column, filled.iloc[:, place], new, blank)
            filled.isetitem(place, cells)
    return filled


def filled_cells(
    schema: Schema, frame: pd.DataFrame, filled: pd.DataFrame
) -> dict[Name, pd.Series]:
    """By column, the values that took the place of blanks, indexed by their rows' positions."""
    aligned, found = schema.align(frame), {}
    for column in schema.columns:
        if column.type != "ignore" and column.name in aligned:
            blank = column.blanks_in(aligned[column.name])
            if not blank.any():
                continue
            name = frame.columns[aligned.columns.get_loc(column.name)]
            values = filled[name].reset_index(drop=True)[blank]
            if len(values := values[~column.blanks_in(values)]):
                found[name] = values
    return found


def _with_values(column: Column, cells: pd.Series, new: pd.Series, blank: np.ndarray) -> pd.Series:
    """The user's cells, with new ones in the blanks."""
    filled = blank & new.notna().to_numpy()
    if not filled.any():
        return cells
    if cells.dtype.kind in "OUM":
        new = _like(column, cells[cells.notna()], cells[~blank], new.where(filled))
    return _merged(column, cells, new, filled, cells.dtype)


def _like(column: Column, present: pd.Series, observed: pd.Series, new: pd.Series) -> pd.Series:
    """Decoded values as the kind of object that the column holds, or as text in its spelling."""
    if present.dtype.kind == new.dtype.kind == "M":
        moments = pd.to_datetime(new, utc=True)  # without a zone, a date counts as UTC
        return moments.dt.tz_convert(present.dt.tz).dt.as_unit(present.dt.unit)
    held = pd.api.types.infer_dtype(present.astype(object))
    if column.coded:  # levels such as bytes were fitted by their text
        own = {str(cell): cell for cell in observed.unique()} if held != "string" else {}
        return new.astype(object).map(lambda level: own.get(level, level)) if own else new
    if held == "string":
        spelling = Spelling.of(observed, column.mark, not column.timed, column.dayfirst)
        return pd.Series(spelling.format(new), new.index, object)
    if held == "decimal" and new.dtype.kind in "iuf":
        decimals = max((-cell.as_tuple().exponent for cell in observed), default=0)
        return new.astype(object).map(lambda x: round(Decimal(x), decimals), na_action="ignore")
    if held == "date" and new.dtype.kind == "M":
        return new.dt.round("D").dt.date
    if held == "time" and new.dtype.kind == "m":
        return (pd.Timestamp(0) + new).dt.time
    return new


def _merged(
    column: Column, cells: pd.Series, new: pd.Series, blank: np.ndarray, dtype: object
) -> pd.Series:
    if blank.all() and str(dtype) in ("float64", "object"):  # an empty column has no type yet
        return new
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = _with_levels(dtype, new[blank].dropna().unique().tolist(), column)
    if cells.dtype.kind == new.dtype.kind == "f":
        return cells.mask(blank, new.to_numpy(float, na_value=np.nan).astype(cells.dtype.type))
    merged = cells.astype(object).mask(blank, new.astype(object).to_numpy())
    try:
        typed = merged.astype(dtype)
    except (TypeError, ValueError):
        return merged.infer_objects()
    changed = pd.api.types.is_integer_dtype(dtype) and (typed != merged).any()
    return merged.infer_objects() if changed else typed


def _with_levels(dtype: pd.CategoricalDtype, new: list[Any], column: Column) -> pd.CategoricalDtype:
    """The dtype with room for `new` cells. An ordered one gets each absent level in its place."""
    extra = pd.Index(new).difference(dtype.categories)
    if not dtype.ordered or extra.empty:
        return pd.CategoricalDtype(dtype.categories.append(extra), dtype.ordered)
    levels = list(dtype.categories)
    scale = column.levels or sorted(x for x in [*levels, *extra] if not isinstance(x, str))
    rank = Levels(scale).code
    for level in extra:
        own = rank(level, len(scale))
        higher = (j for j, other in enumerate(levels) if rank(other, -1) > own)
        levels.insert(next(higher, len(levels)), level)
    return pd.CategoricalDtype(levels, ordered=True)


def solve_dependences(schema: Schema, frame: pd.DataFrame) -> pd.DataFrame:
    """Where one term of a known sum is blank and the sum is not, that term is known too."""
    aligned, by_name = schema.align(frame), {column.name: column for column in schema.columns}
    for total in (c for c in schema.columns if c.terms and c.name in aligned):
        terms = [by_name[name] for name, _ in total.terms]
        if any(term.name not in aligned or term.timed for term in terms):
            continue
        slopes = np.array([slope for _, slope in total.terms])
        parts = np.array([term.to_numbers(aligned[term.name]) for term in terms]).T
        left = total.to_numbers(aligned[total.name]) - total.centre - np.nansum(parts * slopes, 1)
        solvable = np.isnan(parts) & ((np.isnan(parts).sum(1) == 1) & ~np.isnan(left))[:, None]
        for term, slope, blank in zip(terms, slopes, solvable.T, strict=True):
            if blank.any():
                numbers = (
                    left / slope if term.decimals is None else (left / slope).round(term.decimals)
                )
                place, new = aligned.columns.get_loc(term.name), pd.Series(numbers, frame.index)
                frame = frame.copy()
                frame.isetitem(place, _with_values(term, frame.iloc[:, place], new, blank))
                aligned = schema.align(frame)
    return frame
