"""What a table's `attrs` say of how its text was read, for the models that are given it.

All but the decimal mark are JSON by column name, as pandas copies `attrs` deeply at every step.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .cells import NUMBER, Name

# A table's `attrs[DECIMAL]` is "," if its text had decimal commas, and GUESSED if nothing but
# custom said that 1.234 has decimals. A model that was fitted to the first refuses the second.
DECIMAL, GUESSED = "decimal", "guessed"
MARKERS = "na_values"  # the user's marks of a blank
CENTURIES = "centuries"  # of two-digit years
CLOCKS = "clocks"  # the templates of durations and times
NA_BLANKS = "na_blanks"  # columns whose blanks were all typed NA, which a model may know as a code


def noted(frame: pd.DataFrame, key: str) -> dict[Name, Any]:
    if key not in frame.attrs:
        return {}
    notes = json.loads(frame.attrs[key])
    return {name: notes[str(name)] for name in frame.columns if str(name) in notes}


def without_notes(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Parquet keeps a table's `attrs`, but these spoke of text that it no longer holds."""
    return {k: v for k, v in attrs.items() if k not in (DECIMAL, CENTURIES, NA_BLANKS)}


def note(by_column: Mapping[Name, Any]) -> str:
    return json.dumps({str(name): value for name, value in by_column.items()})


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
        frame.attrs[MARKERS] = note(markers)
    return frame


def markers_of(frame: pd.DataFrame) -> dict[Name, list[str]]:
    """The marks that a table was read with. One that has come back into it is a value."""
    markers = noted(frame, MARKERS)
    blanked = without_markers(frame, markers)
    return {n: marks for n, marks in markers.items() if blanked[n].count() == frame[n].count()}
