"""Columns of text from a file as numbers, dates, truth values or text."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..columns import Name
from ..files.formulas import unescaped
from .cells import BLANKS, NUMBER, PADDED_CODE, matches
from .dates import looks_like_dates, parse_dates
from .numbers import STYLES, Figures

# A table's `attrs[DECIMAL]` is "," if its text had decimal commas, and GUESSED if nothing but
# custom said that 1.234 has decimals. A model that was fitted to the first refuses the second.
DECIMAL, GUESSED = "decimal", "guessed"
MARKERS = "na_values"  # of each column, as JSON: pandas copies `attrs` deeply at every step


def typed_columns(
    columns: Mapping[Name, pa.Array],
    markers: Mapping[Name, list[str]],
    decimal: str | None,
    usual: str,
    dayfirst: bool | None,
) -> tuple[dict[Name, Any], dict[str, str]]:
    """The columns and their table's `attrs`. `usual` is the format's own decimal mark, if any."""
    typed: dict[Name, Any] = {}
    figures: dict[Name, Figures] = {}
    shown = set()  # the decimal marks that some column leaves no doubt about
    for name, cells in columns.items():
        cells = blanked(cells, markers.get(name, []))
        typed[name] = numbers = plain_numbers(cells, decimal)
        if numbers is None:
            text = as_series(cells, name)
            if (found := Figures(text)).numeric:
                figures[name] = found
                shown |= found.marks if len(found.marks) == 1 else set()
            else:
                typed[name] = _words(text, dayfirst)
        elif numbers.dtype.kind == "f" and "." not in shown and _any(cells, r"\."):
            shown.add(".")
    attrs = {}
    for name, found in figures.items():
        mark = decimal or found.mark(shown, usual)
        plain = found.plain(mark)
        # With strays it stays text, so that the user can still leave it out; `Schema` names them.
        numbers = None if found.strays(mark) else _cast(pa.array(plain))
        typed[name] = _as_str(plain) if numbers is None else numbers
        if mark == ",":
            attrs[DECIMAL] = mark
        elif not (decimal or shown or found.doubtful.empty):
            attrs[DECIMAL] = GUESSED
    return typed, attrs


def blanked(cells: pa.Array, marks: list[str]) -> pa.Array:
    blank = pc.is_in(cells, pa.array([*BLANKS, *marks], pa.large_string()))
    # On a slice, older versions of Arrow's if_else garble the text, so it is given a copy.
    return pc.if_else(blank, None, pa.concat_arrays([cells])) if blank.true_count else cells


def as_series(cells: pa.Array, name: Name) -> pd.Series:
    return pd.Series(pd.arrays.ArrowStringArray(cells), name=name)


def without_markers(frame: pd.DataFrame, markers: Mapping[Name, list[str]]) -> pd.DataFrame:
    """Blank the cells that equal a marker. Numbers match by value, so −200 matches −200.0."""
    changed = {}
    for name, marks in markers.items():
        cells, spelled = frame[name], [mark.replace(",", ".") for mark in marks]
        if cells.dtype.kind in "iuf":
            values = np.array([float(mark) for mark in spelled if re.fullmatch(NUMBER, mark)])
            hit = cells.isin(values.astype("float32") if cells.dtype == "float32" else values)
        else:
            hit = cells.astype(str).isin(marks)
        if hit.any():
            changed[name] = cells.mask(hit)
    if not changed:
        return frame
    result = pd.DataFrame({name: changed.get(name, cells) for name, cells in frame.items()})
    result.attrs = frame.attrs
    return result


def marked_blank(frame: pd.DataFrame, markers: Mapping[Name, list[str]]) -> pd.DataFrame:
    """Blank the markers in a table just read, and note them for the models fitted to it."""
    frame = without_markers(frame, markers)
    if markers:
        frame.attrs[MARKERS] = json.dumps({str(name): marks for name, marks in markers.items()})
    return frame


def markers_of(frame: pd.DataFrame) -> dict[Name, list[str]]:
    """The marks that a table was read with. One that has come back into it is a value."""
    noted = json.loads(frame.attrs.get(MARKERS, "{}"))
    markers = {name: noted[str(name)] for name in frame.columns if str(name) in noted}
    blanked = without_markers(frame, markers)
    return {n: marks for n, marks in markers.items() if blanked[n].count() == frame[n].count()}


def plain_numbers(cells: pa.Array, decimal: str | None) -> np.ndarray | None:
    """The quick way, for a column that can only be numbers as programs write them."""
    try:
        numbers = _cast(cells)
    except pa.ArrowInvalid:
        return None
    if numbers is None or _any(cells, f"^{PADDED_CODE}$|^0[xX]"):
        return None
    if numbers.dtype.kind == "f" and decimal != "." and _any(cells, r"\."):
        grouped = pc.match_substring_regex(cells[:1000], f"^(?:{STYLES[',']})$")
        if decimal == "," or pc.all(grouped, min_count=0).as_py():
            return None
    return numbers


def _cast(cells: pa.Array) -> np.ndarray | None:
    """None if a float would round a whole number, which may be a long identifier."""
    with suppress(pa.ArrowInvalid):
        if not cells.null_count:
            return np.asarray(cells.cast(pa.int64()))
    numbers = np.asarray(cells.cast(pa.float64()))
    rounded = (np.abs(numbers) >= 2**53).any() and _any(cells, r"^-?\d{16,}$")
    return None if rounded else numbers


def _any(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _words(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    if looks_like_dates(text):
        return parse_dates(text, dayfirst)
    lower = text.str.lower()
    if lower.dropna().isin(["true", "false"]).all():
        return (lower == "true").astype("boolean" if text.hasnans else bool)
    return plain_text(text)


def plain_text(text: pd.Series) -> pd.Series:
    escaped = matches(text, "'(?s:.*)")
    return _as_str(text.mask(escaped, text[escaped].map(unescaped)) if escaped.any() else text)


def _as_str(text: pd.Series) -> pd.Series:
    """Text in the dtype that this version of pandas gives it by default."""
    return pd.Series(text.to_numpy(object, na_value=np.nan))
