"""Where the table lies in a grid of text: below titles, above notes, between empty columns."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....ppl_models.errors import InputError
from ..columns import Name
from ..text.cells import BLANKS, NOT_NUMBERS, unescaped

SAMPLE_ROWS = 200
_FIGURE = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_NOTE = re.compile(r"[#*`©]|[^:]*:(\s|$)")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt):?")
_BRACKETED = re.compile(r"[(\[]\D.*[)\]]")
_UNIT = re.compile(
    rf"{_BRACKETED.pattern}|\D*[%‰°µμ/^²³$€£¥]\D*\d?|[numcdhkMG]?(m|g|s|[lL]|Pa|Hz|Wh?|V|J|mol)[23]?"
    r"|(?i:pp[mb]|bar|deg ?[cf]?|min|h|(hour|day|year|yr|lb)s?|ft|mph|rpm|kcal|usd|eur|gbp)"
)


@dataclass(frozen=True)
class Header:
    titles: list[str]  # one for each column of the grid; all are empty if the table has no names
    named: bool
    first: int  # the first row of data

    @classmethod
    def of(
        cls, grid: list[pa.Array], filled: np.ndarray, header: int | str | None, file: str
    ) -> Self:
        if not filled.any():
            raise InputError(f"{file} is empty; give a file with rows of data.")
        used = np.flatnonzero(filled.any(1))
        if isinstance(header, str | None):
            sample = np.array([c.take(used[:SAMPLE_ROWS]).to_pylist() for c in grid], object).T
            top = _first_row(sample)
            start, named = used[top], header is not None and _holds_names(sample[top:], file)
        else:
            start, named = header, True
        rows = without_notes(used[used >= start + named], filled, grid[0])
        if named and len(rows) > 1 and _holds_units([c.take(rows[:21]).to_pylist() for c in grid]):
            rows = rows[1:]
        if len(rows) == 0:
            raise InputError(
                f"{file} has no rows of data below its header; check the file or the option header."
            )
        titles = [unescaped(cells[start].as_py()) if named else "" for cells in grid]
        return cls(titles, named, int(rows[0]))

    def places(
        self, counts: np.ndarray, firsts: np.ndarray, rows: int, file: str
    ) -> dict[Name, int]:
        """Where each column lies, given how many `rows` fill each place and which does so first."""
        kept = [j for j, title in enumerate(self.titles) if title or counts[j]]
        if not self.named:
            return dict(enumerate(kept))
        if not self.titles[kept[-1]] and counts[kept[-1]] < rows:
            raise InputError(
                f"Row {firsts[kept[-1]] + 1} of {file} has more cells than there are column names; "
                "quote cells that hold the separator, or set the option sep or header."
            )
        names = _distinct([self.titles[j] or f"Unnamed: {j}" for j in kept])
        return dict(zip(names, kept, strict=True))


def cut_table(grid: list[pa.Array], header: int | str | None, file: str) -> dict[Name, pa.Array]:
    """The cells of each column by name, without outer spaces."""
    grid, filled = trimmed(grid)
    found, used = Header.of(grid, filled, header, file), np.flatnonzero(filled.any(1))
    rows = without_notes(used[used >= found.first], filled, grid[0])
    places = found.places(filled[rows].sum(0), rows[filled[rows].argmax(0)], len(rows), file)
    return {name: grid[j].take(rows) for name, j in places.items()}


def trimmed(grid: list[pa.Array]) -> tuple[list[pa.Array], np.ndarray]:
    """The cells without outer spaces, and which of them then hold anything."""
    grid = [pc.utf8_trim_whitespace(cells) for cells in grid]
    return grid, np.array([pc.binary_length(cells).to_numpy() > 0 for cells in grid]).T


def without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop a last row that calls itself a total, and adds up the rows above it."""
    last, above = frame.iloc[-1], frame.iloc[:-1]
    return above if len(above) > 1 and says_total(last) and adds_up(last, [above]) else frame


def says_total(row: Iterable[Any]) -> bool:
    return any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in row)


def adds_up(last: pd.Series, above: Iterable[pd.DataFrame]) -> bool:
    sums: Any = sum(block.select_dtypes("number").astype(float).sum() for block in above)
    return bool(np.isclose(last[sums.index].astype(float), sums, rtol=1e-3, atol=0).any())


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number, in any style."""
    return _FIGURE.fullmatch(cell) is not None


def _first_row(sample: np.ndarray) -> int:
    """The first row of the table proper. Titles and export details fill fewer of its columns."""
    filled = sample != ""
    usual = filled.mean(0) >= min(0.5, filled.mean(0).max())
    complete = filled[:, usual][:, 1:].all(1)  # a column of row names may have no title
    remark = np.array([row[0].startswith("# ") for row in sample]) & ~complete
    first = int(np.argmax((complete | (filled[:, usual].mean(1) > 0.5)) & ~remark))
    for row in range(first, min(first + 20, len(sample))):
        if complete[row]:
            recurs = (sample[row + 1 :] == sample[row])[:, filled[row]].any()
            return first if recurs or any(map(is_figure, sample[row])) else row
    return first


def _holds_names(sample: np.ndarray, file: str) -> bool:
    """Whether the first row names the columns. It does unless it has numbers where the rest do."""
    top = sample[0]
    figures = np.vectorize(is_figure, otypes=[bool])(sample[:21])
    numeric = 2 * figures[1:].sum(0) > (sample[1:21] != "").sum(0)
    words = ~figures[0] & np.array([cell not in BLANKS for cell in top])
    numbers = top[figures[0]].tolist()
    counting = numbers == [str(j) for j in range(len(numbers))]  # as pandas heads an array
    if (words & numeric).any() or not (figures[0] & numeric).any() or (counting and numbers[1:]):
        return True
    if any(top[j] in sample[1:, j] for j in np.flatnonzero(words)):
        return False
    an_axis = len(numbers) > 2 and _rising(numbers) and not _rising(sample[1, figures[0]].tolist())
    if an_axis == words.any():  # both, as in "country, 2001, 2002, 2003", or neither
        return an_axis
    raise InputError(
        f"The first row of {file} could be column names or data; "
        "set the option header to its number (from 0), or to None if it is data."
    )


def _holds_units(columns: list[list[str]]) -> bool:
    """Whether the first row has units above columns of numbers, and nothing that could be data."""
    words = []
    for top, *below in columns:
        if top in BLANKS or re.fullmatch(NOT_NUMBERS, top):
            continue
        numeric = 2 * sum(map(is_figure, below)) > sum(cell not in BLANKS for cell in below)
        if top in below or re.match(r"\W*\d", top) or not (numeric or _BRACKETED.fullmatch(top)):
            return False
        words += [top] * numeric
    return bool(words) and 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) >= len(words)


def _rising(figures: list[str]) -> bool:
    return all(a < b for a, b in pairwise(pd.to_numeric(figures, errors="coerce")))


def without_notes(rows: np.ndarray, filled: np.ndarray, first: pa.Array) -> np.ndarray:
    """The rows, less closing lines such as 'Source: ...' that fill only the first column."""
    wide = np.flatnonzero(filled[rows, 1:].any(1))
    if len(wide) == 0 or wide[-1] == len(rows) - 1:
        return rows
    end = wide[-1] + 1
    text = first[rows[end]].as_py()
    apart = rows[end] > rows[end - 1] + 1 and not is_figure(text)
    return rows[:end] if apart or _NOTE.match(text) else rows


def _distinct(names: list[str]) -> list[str]:
    """Repeats get a suffix, as in pandas: x, x.1, x.2."""
    taken, seen, result = set(names), Counter[str](), []
    for name in names:
        unique = name
        while seen[name] and unique in taken:
            unique = f"{name}.{seen[name]}"
            seen[name] += unique in taken
        seen[name] += 1
        taken.add(unique)
        result.append(unique)
    return result
