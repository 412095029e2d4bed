"""Writing a model's values into the blanks of the user's own table."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from .columns import Column
from .schema import Schema
from .text.levels import category_key


def fill_blanks(
    schema: Schema, frame: pd.DataFrame, values: Tensor, drawn: bool, retype: bool = False
) -> pd.DataFrame:
    """Fill from encoded rows. Best values are rounded only in columns of whole numbers.

    With `retype`, every column takes its dtype from the training table.
    """
    aligned = schema.align(frame)
    rounded = schema.decode(values, rounded=True, known=aligned)
    exact = rounded if drawn else schema.decode(schema.bounded(values), known=aligned)
    filled = frame.copy()
    for column in schema.columns:
        if column.name not in rounded or column.name not in aligned:
            continue
        cells = aligned[column.name]
        blank = cells.isna().to_numpy() | np.isnan(column.to_numbers(cells))
        if blank.any() or retype:
            source = rounded if column.decimals == 0 else exact
            new = source[column.name].set_axis(frame.index)
            if column.mark == "," and cells.dtype.kind == "O" and not retype:
                new = new.map(lambda x: np.format_float_positional(x, trim="0").replace(".", ","))
            place = aligned.columns.get_loc(column.name)
            dtype = new.dtype if retype else cells.dtype
            filled.isetitem(place, _merged(column, cells, new, blank, dtype))
    return filled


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
    rank = {category_key(level): place for place, level in enumerate(scale)}
    for level in extra:
        own = rank.get(category_key(level), len(rank))
        higher = (j for j, other in enumerate(levels) if rank.get(category_key(other), -1) > own)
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
                cells, new = aligned[term.name], pd.Series(numbers, frame.index)
                frame = frame.copy()
                frame.isetitem(
                    aligned.columns.get_loc(term.name),
                    _merged(term, cells, new, blank, cells.dtype),
                )
                aligned = schema.align(frame)
    return frame
