"""Columns of text from a file as numbers, dates, truth values or text."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...ppl_models.errors import InputError
from .cells import BLANKS, NUMBER, PADDED_CODE, filled, matches, mostly
from .columns import Name
from .dates import looks_like_dates, parse_dates
from .write import unescaped

# Numbers with each decimal mark; the other mark, a space or an apostrophe may group thousands.
STYLES = {
    ".": rf"{NUMBER}|[-+]?[1-9]\d{{0,2}}([, '’]\d{{3}})+(\.\d*)?",
    ",": NUMBER.replace(r"\.", ",") + r"|[-+]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?",
}
_GROUPING = {".": "[, '’]", ",": "[. '’]"}
_UNIT = r"(?<=\d) [^\d\s.,]{1,6}$"
_FEW_VALUES = 10  # "36 months" and "60 months" are categories


def typed_columns(
    columns: Mapping[Name, pa.Array],
    markers: Mapping[Name, list[str]],
    decimal: str | None,
    usual: str,
    dayfirst: bool | None,
) -> pd.DataFrame:
    """`usual` is the decimal mark that goes with the file's format, if one does."""
    typed: dict[Name, Any] = {}
    figures: dict[Name, _Figures] = {}
    shown = set()  # the decimal marks that some column leaves no doubt about
    blanks = pa.array(BLANKS, pa.large_string())
    for name, cells in columns.items():
        blank = pc.is_in(cells, pa.array([*BLANKS, *markers[name]]) if name in markers else blanks)
        cells = pc.if_else(blank, None, cells)
        typed[name] = numbers = _plain_numbers(cells, decimal)
        if numbers is None:
            text = pd.Series(pd.arrays.ArrowStringArray(cells), name=name)
            if (found := _Figures(text)).marks:
                figures[name] = found
                shown |= found.marks if len(found.marks) == 1 else set()
            else:
                typed[name] = _words(text, dayfirst)
        elif numbers.dtype.kind == "f" and "." not in shown and _any(cells, r"\."):
            shown.add(".")
    for name, found in figures.items():
        typed[name] = found.numbers(decimal or found.mark(shown, usual))
    return pd.DataFrame(typed)


def without_markers(frame: pd.DataFrame, markers: Mapping[Name, list[str]]) -> pd.DataFrame:
    """Blank the cells that equal a marker. Numbers match by value, so −200 matches −200.0."""
    blanked = {}
    for name, marks in markers.items():
        cells, spelled = frame[name], [mark.replace(",", ".") for mark in marks]
        if cells.dtype.kind in "iuf":
            values = np.array([float(mark) for mark in spelled if re.fullmatch(NUMBER, mark)])
            hit = cells.isin(values.astype("float32") if cells.dtype == "float32" else values)
        else:
            hit = cells.astype(str).isin(marks)
        if hit.any():
            blanked[name] = cells.mask(hit)
    if not blanked:
        return frame
    result = pd.DataFrame({name: blanked.get(name, cells) for name, cells in frame.items()})
    result.attrs = frame.attrs
    return result


class _Figures:
    """A column that may hold numbers in a local style. `marks` are the decimal marks that fit."""

    def __init__(self, text: pd.Series) -> None:
        self.text = text
        counts = text.value_counts()
        spellings = filled(counts.index.to_series())
        self.bare = _bare(spellings)
        self.fits = {mark: matches(self.bare, style) for mark, style in STYLES.items()}
        either = self.fits["."] | self.fits[","]
        numeric = mostly(either, counts[spellings].to_numpy(int))
        best = max(fits.sum() for fits in self.fits.values())
        self.marks = {mark for mark, fits in self.fits.items() if fits.sum() == best}
        if not numeric or matches(spellings, PADDED_CODE).any():
            self.marks = set()

    def mark(self, shown: set[str], usual: str) -> str:
        """The decimal mark, by this column's own cells or else by the rest of the file."""
        doubtful = self.bare[(self.fits["."] | self.fits[","]) & matches(self.bare, ".*[.,].*")]
        if len(self.marks) == 1 or doubtful.empty:
            return max(self.marks)
        if len(shown) == 1:
            return max(shown)
        if usual == "." or (usual != "," and "," not in shown and "," not in doubtful.iloc[0]):
            return "."
        raise InputError(
            f"In column {self.text.name!r}, {doubtful.iloc[0]!r} could have decimals or thousands; "
            "set the option decimal to '.' or ','."
        )

    def numbers(self, mark: str) -> Any:
        """Numbers; or, if a cell is unreadable, text in which `Schema` will find and name it."""
        plain = self.bare.str.replace(_GROUPING[mark], "", regex=True).str.replace(",", ".")
        spelled = plain.where(self.fits[mark], self.bare.index.to_series())
        cells = spelled.reindex(self.text).reset_index(drop=True)
        if not self.fits[mark].all():
            return _as_str(cells)
        return _cast(pa.array(cells.str.removeprefix("+")))


def _bare(spellings: pd.Series) -> pd.Series:
    """Numbers without typography, currency, a shared unit or an accountant's way with minus."""
    text = (
        spellings.str.normalize("NFKC")
        .astype("string[pyarrow]")
        .str.replace("[−–]", "-", regex=True)
    )
    unit = re.search(_UNIT, text.iloc[0]) if len(text) > _FEW_VALUES else None
    if unit and mostly(matches(text, f".*{re.escape(unit[0])}"), np.ones(len(text))):
        text = text.str.removesuffix(unit[0])
    for sign in "%$€£¥₹":
        if text.str.contains(sign, regex=False).any():
            text = text.str.replace(f"^([-(]?)[{sign}] ?| ?[{sign}]$", r"\1", regex=True)
            break  # amounts in a second currency stay unreadable
    return text.str.replace(r"^\(([\d., ]+)\)$", r"-\1", regex=True).str.replace(
        r"^([\d., ]+)-$", r"-\1", regex=True
    )


def _plain_numbers(cells: pa.Array, decimal: str | None) -> np.ndarray | None:
    """The quick way, for a column that can only be numbers as programs write them."""
    try:
        numbers = _cast(cells)
    except pa.ArrowInvalid:
        return None
    if _any(cells, f"^{PADDED_CODE}$|^0[xX]"):
        return None
    if numbers.dtype.kind == "f" and decimal != "." and _any(cells, r"\."):
        grouped = pc.match_substring_regex(cells[:1000], f"^(?:{STYLES[',']})$")
        if decimal == "," or pc.all(grouped, min_count=0).as_py():
            return None
    return numbers


def _cast(cells: pa.Array) -> np.ndarray:
    with suppress(pa.ArrowInvalid):
        if not cells.null_count:
            return np.asarray(cells.cast(pa.int64()))
    return np.asarray(cells.cast(pa.float64()))


def _any(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _words(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    if looks_like_dates(text):
        return parse_dates(text, dayfirst)
    lower = text.str.lower()
    if lower.dropna().isin(["true", "false"]).all():
        return (lower == "true").astype("boolean" if text.hasnans else bool)
    escaped = matches(text, "'(?s:.*)")
    return _as_str(text.mask(escaped, text[escaped].map(unescaped)) if escaped.any() else text)


def _as_str(text: pd.Series) -> pd.Series:
    """Text in the dtype that this version of pandas gives it by default."""
    return pd.Series(text.to_numpy(object, na_value=np.nan))
