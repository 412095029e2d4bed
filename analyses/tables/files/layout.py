"""Where the table lies in a grid of text: below titles, above notes, between empty columns."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....ppl_models.errors import InputError
from ..columns import Name
from ..text.cells import BLANKS, NOT_NUMBERS, unescaped
from .options import Options

SAMPLE_ROWS = 200
_FIGURE = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_NOTE = re.compile(r"[#*`©]|[^:]*:(\s|$)")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt):?")
_VALUE = re.compile(r"\W*\d[\d\WTZeE]*([AP]M)?")  # a number, a date or a time
_IMPORT_ID = re.compile(r"""\{["']ImportId["']""")
_RESPONDENT = re.compile(r"(?i)respondent.?id")
_RESPONSE = ("Response", "Open-Ended Response")
_BRACKETED = re.compile(r"[(\[]\D.*[)\]]")
_UNIT = re.compile(
    rf"{_BRACKETED.pattern}|\D*[%‰°µμ/^²³$€£¥]\D*\d?|[numcdhkMG]?(m|g|s|[lL]|Pa|Hz|Wh?|V|J|mol)[23]?"
    r"|(?i:pp[mb]|bar|deg ?[cf]?|min|h|(hour|day|year|yr|lb)s?|ft|mph|rpm|kcal|usd|eur|gbp)"
)


@dataclass(frozen=True)
class Header:
    titles: list[str]  # one for each column of the grid; all are empty if the table has no names
    rows: tuple[int, ...]  # those that hold the names, then any of questions or units
    first: int  # the first row of data

    @classmethod
    def of(cls, grid: list[pa.Array], options: Options, file: str) -> Self:
        """From the first rows of a file, trimmed."""
        used = np.flatnonzero(filled_cells(grid).any(1))
        if not len(used):
            raise InputError(f"{file} is empty; give a file with rows of data.")
        cells = np.array([column.to_pylist() for column in grid], object).T
        named = sorted(options.header_rows)
        if named and named[-1] >= used[-1]:
            raise no_rows(file)
        if not named:
            top = _first_row(cells[used])
            if options.header is not None:
                named = used[_rows_of_names(cells[used], top, file)].tolist()
            if not named:
                return cls([""] * len(grid), (), int(used[top]))
        elif not options.lists_header:
            below = used[used > named[0]]
            if _has_two_levels(cells[[*named, *below]]):
                named.append(below[0])
        below = used[used > named[-1]]
        skipped = _rows_of_labels(cells[named[0]], cells[below], options, file)
        rows = tuple(map(int, [*named, *below[:skipped]]))
        return cls(_titles(cells[named]), rows, rows[-1] + 1)

    def places(self, used: np.ndarray) -> dict[Name, int]:
        """Where each column lies, given which places hold any data."""
        kept = [j for j, title in enumerate(self.titles) if title or used[j]]
        if not self.rows:
            return dict(enumerate(kept))
        names = _distinct([self.titles[j] or f"Unnamed: {j}" for j in kept])
        return dict(zip(names, kept, strict=True))


def no_rows(file: str) -> InputError:
    return InputError(
        f"{file} has no rows of data below its header; check the file or the option header."
    )


def filled_cells(grid: list[pa.Array]) -> np.ndarray:
    """Which cells hold anything, by row and column."""
    return np.array([pc.binary_length(cells).to_numpy() > 0 for cells in grid]).T


def rows_above_notes(first: list[str], wide: np.ndarray, lines: np.ndarray) -> int:
    """How many of a file's last filled rows are not closing notes, such as 'Source: ...'.

    `first` is their first cells, `wide` whether they fill any other, and `lines` where they lie.
    A row that holds only an identifier is told from a note by looking like those above it.
    """
    if not wide.any():
        return len(first)
    end = int(np.flatnonzero(wide)[-1]) + 1
    known, shapes = set(first[:end]), set(map(_shape, first[:end])) - {"A", "a"}
    alike = [cell in known or is_figure(cell) or _shape(cell) in shapes for cell in first]
    for row in range(end, len(first)):
        apart = lines[row] > lines[row - 1] + 1
        if not alike[row] and (apart or _NOTE.match(first[row])):
            return row
    return len(first)


def says_total(row: Iterable[str]) -> bool:
    return any(map(_TOTAL.fullmatch, row))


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


def _rows_of_names(sample: np.ndarray, top: int, file: str) -> list[int]:
    """The table proper starts at `top`. A header of two levels may start just above it."""
    for row in range(max(0, top - 2), top + 1):
        if _has_two_levels(sample[row:]):
            return [row, row + 1]
    return [top] if _holds_names(sample[top:], file) else []


def _has_two_levels(sample: np.ndarray) -> bool:
    """Whether questions head the first row and their parts the second, as SurveyMonkey writes."""
    if len(sample) < 3:
        return False
    upper, lower, body = sample[0], sample[1], sample[2:]
    if not upper[0] or lower[0] or any(map(is_figure, upper)):
        return False
    responses = np.flatnonzero((upper != "") & np.isin(lower, _RESPONSE))
    if any(lower[j] not in body[:, j] for j in responses):
        return True
    parts = np.flatnonzero((upper == "") & (lower != ""))
    if len(parts) and _RESPONDENT.fullmatch(upper[0]):
        return True
    single = ((upper != "") & (lower == ""))[1:].any()
    return bool(single) and any(_is_word(lower[j]) and _holds_values(body[:, j]) for j in parts)


def _titles(levels: np.ndarray) -> list[str]:
    """A name for each column. An upper title also heads the untitled columns to its right."""
    titles, held = [], [""] * len(levels)
    for column in levels.T:
        if given := [level for level, cell in enumerate(column) if cell]:
            held[given[0] :] = column[given[0] :]
        upper, *lower = map(unescaped, held if given else column)
        titles.append(" ".join(filter(None, [upper, *(c for c in lower if c not in _RESPONSE)])))
    return titles


def _rows_of_labels(names: np.ndarray, below: np.ndarray, options: Options, file: str) -> int:
    """How many rows under the names hold questions, Qualtrics' import ids or units."""
    for count, row in enumerate(below[:2], 1):
        if 2 * sum(bool(_IMPORT_ID.match(cell)) for cell in row) > sum(row != ""):
            return count
    if len(below) < 2 or options.lists_header:
        return 0
    if _holds_units(below[:21].T.tolist()):
        return 1
    top, body = below[0], below[1:]
    words = [j for j, cell in enumerate(top) if _is_word(cell) and cell not in options.marks]
    if len(body) < 3 or any(map(_VALUE.fullmatch, top)) or any(top[j] in body[:, j] for j in words):
        return 0
    misplaced = {top[j] for j in words if _holds_values(body[:, j])}
    questions = sum("?" in top[j] and "?" not in "".join(body[:, j]) for j in words)
    echoes = sum(len(top[j]) > 2 and _letters(top[j]) == _letters(names[j]) for j in words)
    if questions + echoes >= (1 if misplaced else 2):
        return 1
    if len(misplaced) > 1 and options.header == "infer":
        raise InputError(
            f"In {file}, the row under the names has words such as {min(misplaced)!r} above "
            "numbers, so it could be a second header row or data; set the option header to the "
            "numbers of both rows (from 0, as in 0,1), or to that of the first if it is data."
        )
    return 0


def _is_word(cell: str) -> bool:
    return not (cell in BLANKS or re.fullmatch(NOT_NUMBERS, cell) or _VALUE.fullmatch(cell))


def _holds_values(cells: np.ndarray) -> bool:
    """Whether a column is mostly numbers or dates."""
    given = [cell for cell in cells[:20] if cell not in BLANKS]
    return 2 * sum(bool(_VALUE.fullmatch(cell)) for cell in given) > len(given)


def _letters(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def _shape(cell: str) -> str:
    """Each word as 9 if it holds a digit, and otherwise as A or a: '#A-17' is '#A-9'."""

    def kind(word: re.Match[str]) -> str:
        return "9" if re.search(r"\d", word[0]) else "A" if word[0][0].isupper() else "a"

    return re.sub(r"[^\W_]+", kind, cell)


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
