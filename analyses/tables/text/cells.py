"""What a cell of text means: a blank, a number or a category."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

BLANKS = frozenset(["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"])
# These can be real categories ("None", "Na", "-"), so they are blanks only among numbers or dates.
NOT_NUMBERS = (
    r"(?i)[-–—.*?_ ]*|n[/.]?a\.?|-?nan|nat|null|none|nil|missing|\\n|<na>"
    r"|#(n/a|na|div/0!|value!|ref!|num!|null!|name\?)"
)
NUMBER = r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
PADDED_CODE = r"(?:0\d+|\+[1-9]\d{10,14})"  # the postcode 08123, or the telephone +12025550143

_TRUTH = {"false": "0", "true": "1"}


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def as_text(cells: pd.Series) -> pd.Series:
    """The cells as text without outer spaces; blanks are NA."""
    text = cells.astype("string[pyarrow]").str.strip()
    return text.mask(text.isin(BLANKS))


def spelled(cells: pd.Series, weights: np.ndarray | None) -> tuple[pd.Index, np.ndarray]:
    """The distinct cells that are not blank, and the weight of the rows that hold each."""
    rows, spellings = pd.factorize(cells)
    counts = np.bincount(rows + 1, weights, len(spellings) + 1)[1:]
    if not isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.kind == "O":
        counts = counts * as_text(pd.Series(spellings)).notna().to_numpy()
    return spellings[counts > 0], counts[counts > 0]


def is_nested(cells: pd.Series) -> bool:
    if cells.dtype != object:
        return getattr(getattr(cells.dtype, "pyarrow_dtype", None), "num_fields", 0) > 0
    kinds = set(map(type, cells))
    blobs = bytes in kinds and any(type(cell) is bytes and not cell.isascii() for cell in cells)
    return blobs or any(issubclass(kind, dict | list | set | np.ndarray) for kind in kinds)


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    return np.asarray(text.str.fullmatch(f"(?:{pattern})").fillna(False), dtype=bool)


def filled(text: pd.Series) -> pd.Series:
    """The cells that are not a usual way to say "no value" in a column of numbers or dates."""
    return text[text.notna().to_numpy() & ~matches(text, NOT_NUMBERS)]


def mostly(fits: np.ndarray, counts: np.ndarray) -> bool:
    """Whether distinct values, seen `counts` times, are of one kind but for a few strays."""
    nearly_all_cells = counts[fits].sum() >= 0.8 * counts.sum()
    return bool(fits.any() and (nearly_all_cells or fits.sum() >= 5 * (~fits).sum()))


def category_key(value: Any) -> str:
    """One spelling for all the ways to write a category: ' Male' and 'MALE.', or 1 and '1.0'."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())
    text = re.sub(r"(?<=[^\W\d_]{2})\.$", "", text)
    return _TRUTH.get(text) or re.sub(r"^(-?\d+)\.0+$|^([\d-]{10}) 00:00:00$", r"\1\2", text)
