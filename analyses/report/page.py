"""Sections as one HTML file that needs nothing else."""

import math
from importlib.resources import files
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined

from .blocks import Section

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 30, 16, 160  # of a table on the page


def render(summary: dict[str, Any], sections: list[Section]) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "grid": _grid}
    template, style = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css")
    )
    return environment.from_string(template).render(summary, sections=sections, style=style)


def _grid(frame: pd.DataFrame) -> dict[str, Any]:
    """As much of a table as the page shows, as text."""
    shown = frame.iloc[:MOST_ROWS, :MOST_COLUMNS]
    columns = [cells for _, cells in shown.items()]
    return {
        "corner": " / ".join(str(name) for name in shown.index.names if name is not None),
        "names": [_text(name) for name in shown.columns],
        "numeric": [cells.dtype.kind in "iuf" for cells in columns],
        "rows": list(zip(map(_text, shown.index), *map(_texts, columns), strict=True)),
        "cut": shown.shape != frame.shape,
    }


def _texts(cells: pd.Series) -> list[str]:
    """A column's numbers share their decimals, so that they line up."""
    if cells.dtype.kind in "iu":
        return [_text(cell) if pd.isna(cell) else f"{cell:,}" for cell in cells]
    if cells.dtype.kind != "f":
        return [_text(cell) for cell in cells]
    largest = cells[np.isfinite(cells)].abs().max()
    spec = (
        ".3g"
        if largest >= 1e9 or 1e-9 < largest < 0.05
        else "z,.3f"
        if not largest >= 10
        else "z,.2f"
    )
    return [_text(cell, "z,.0f" if 1e4 <= largest < 1e9 else spec) for cell in cells]


def _text(value: Any, spec: str = "g") -> str:
    if isinstance(value, tuple):
        return " / ".join(map(_text, value))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value) is True:
        return "–"
    if isinstance(value, Real) and not isinstance(value, Integral):
        number = format(value, spec)
        return (number.replace("inf", "∞") if math.isinf(value) else number).replace("-", "−")
    text = str(value)
    return text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - 1] + "…"
