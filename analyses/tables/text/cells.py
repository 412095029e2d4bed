"""Which cells of text are blanks, and the patterns that all kinds of cell share."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

Name = str | int  # of a column

BLANKS = frozenset(["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"])
# These can be real categories ("None", "Na", "-"), so they are blanks only among numbers or dates.
NOT_NUMBERS = (
    r"(?i)[-–—.*?_ ]*|n[/.]?a\.?|-?nan|nat|null|none|nil|missing|\\n|<na>"
    r"|#(n/a|na|div/0!|value!|ref!|num!|null!|name\?)"
)
NUMBER = r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
PADDED_CODE = r"(?:0\d+|\+[1-9]\d{10,14})"  # the postcode 08123, or the telephone +12025550143

# A spreadsheet runs text that starts like this, unless an apostrophe comes first. Text that
# already has such an apostrophe gets another, so that reading can always take one off.
FORMULA = r"(?s)'*(\s*[-=+@]|[\t\r]).*"

NA = "NA"  # a blank, except among codes like it
_CODE = "[A-Z]{2}|EMEA|APAC|APJ|LATAM|MENA|ANZ"  # the longer ones are the regions beside NA
_SHORT_WORDS = frozenset(["NO", "SI", "JA", "OK", "KO", "NG", "ON", "HI", "LO", "UP", "AM", "PM"])
_CATCH_ALL = r"(?i)others?|unknown|rest( of .*)?|row|global"
_PLACE_HEADER = r"(?i)country|continent|(?<![a-z])(region|iso|nation(ality)?)(?![a-z])"


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def trimmed(cells: pd.Series) -> pd.Series:
    return cells.astype("string[pyarrow]").str.strip()


def as_text(cells: pd.Series) -> pd.Series:
    """The cells as text without outer spaces; blanks are NA."""
    text = trimmed(cells)
    return text.mask(text.isin(BLANKS))


def spelled(cells: pd.Series, weights: np.ndarray | None) -> tuple[pd.Index, np.ndarray]:
    """The distinct cells that are not blank, and the weight of the rows that hold each.

    `NA` is among them, as it takes the whole column to tell: see `without_blank_na`.
    """
    rows, spellings = pd.factorize(cells)
    counts = np.bincount(rows + 1, weights, len(spellings) + 1)[1:]
    if not isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.kind == "O":
        counts = counts * ~trimmed(pd.Series(spellings)).isin(BLANKS - {NA}).to_numpy(bool)
    return spellings[counts > 0], counts[counts > 0]


def without_blank_na(
    name: object, spellings: pd.Index, counts: np.ndarray
) -> tuple[pd.Index, np.ndarray]:
    """A whole column's distinct cells and their counts, with `NA` only if it is a code."""
    text = trimmed(pd.Series(spellings))
    na = (text == NA).to_numpy(bool)
    if not na.any() or is_na_a_code(name, set(filled(text))):
        return spellings, counts
    return spellings[~na], counts[~na]


def is_nested(cells: pd.Series) -> bool:
    if cells.dtype != object:
        return getattr(getattr(cells.dtype, "pyarrow_dtype", None), "num_fields", 0) > 0
    kinds = set(map(type, cells))
    blobs = bytes in kinds and any(type(cell) is bytes and not cell.isascii() for cell in cells)
    return blobs or any(issubclass(kind, dict | list | set | np.ndarray) for kind in kinds)


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    return np.asarray(text.str.fullmatch(f"(?:{pattern})").fillna(False), dtype=bool)


def fitting(cells: Collection[str], pattern: str) -> np.ndarray:
    """`matches`, for a few cells that Python holds."""
    fits = re.compile(pattern, re.ASCII).fullmatch
    return np.array([fits(cell) is not None for cell in cells], dtype=bool)


def filled(text: pd.Series) -> pd.Series:
    """The cells that are not a usual way to say "no value" in a column of numbers or dates."""
    return text[text.notna().to_numpy() & ~matches(text, NOT_NUMBERS)]


def mostly(fits: np.ndarray, counts: np.ndarray) -> bool:
    """Whether distinct values, seen `counts` times, are of one kind but for a few strays."""
    nearly_all_cells = counts[fits].sum() >= 0.8 * counts.sum()
    return bool(fits.any() and (nearly_all_cells or fits.sum() >= 5 * (~fits).sum()))


def unescaped(cell: str) -> str:
    """A cell without the apostrophe that was put before it to guard a formula."""
    return cell[1:] if cell.startswith("'") and re.fullmatch(FORMULA, cell) else cell


def is_na_a_code(name: object, others: Collection[str]) -> bool | None:
    """Whether `NA` is Namibia or North America, given the column's other distinct cells.

    None if nothing says that it is, but it could be in a longer table.
    """
    others = [cell for cell in others if not re.fullmatch(_CATCH_ALL, cell)]
    codes = {cell for cell in others if re.fullmatch(_CODE, cell)}
    if others and 2 * len(codes) <= len(others):
        return False
    bases = all(re.fullmatch("[ACGT]{2}|[AB]{2}", code) for code in codes)
    genotypes = bases and any(code[0] == code[1] for code in codes)
    if re.search(_PLACE_HEADER, str(name)) or not (genotypes or codes <= _SHORT_WORDS):
        return True
    return None


def commonest(counted: Iterable[tuple[str, float]]) -> str:
    """The text with the most rows, or the first of several; empty if there is none."""
    totals: dict[str, float] = defaultdict(float)
    for text, rows in counted:
        totals[text] += rows
    return max(totals, key=totals.__getitem__, default="")
