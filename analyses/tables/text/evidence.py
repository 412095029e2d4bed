"""What a column of text shows of its spelling, gathered block by block in bounded memory.

Everything here is the first of its kind or a count, so it is the same for blocks of any size.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import BLANKS

MOST_CELLS = 256  # distinct ones, which is room for every country
MOST_SHAPES = 5000  # a column of more is text
_NINES = bytes.maketrans(b"012345678", b"9" * 9)
_LONG = r"[-+]?[0-9]{16,}"  # a float may round these
_DAY_FIRST_OR_SECOND = r"^(?P<both>\d\d?[-/. ](?:\d\d?|[A-Za-z]+))[-/. ](?P<year>\d\d)"


class Evidence:
    """A column's first distinct cells, and how many cells have each shape, such as -9,999.9."""

    def __init__(self, marks: Iterable[str] = ()) -> None:
        self.marks = tuple(marks)  # the user's marks of a blank
        self.marked = False  # whether any cell is one of them
        self.cells: Counter[str] = Counter()
        self.complete = True  # whether those are all the distinct cells, with their counts
        self.shapes: Counter[str] = Counter()
        self.examples: dict[str, str] = {}  # the first cell of each shape
        self.dates: dict[str, dict[str, str]] = {"both": {}, "year": {}}  # first cells, by field
        self.largest = 0.0  # of the long whole numbers

    def add(self, cells: pa.Array, counts: np.ndarray | None = None) -> None:
        """Take in trimmed cells, which each stand for one row or for `counts` of them."""
        cells = cells.fill_null("") if cells.null_count else cells
        if self.marks:
            kept = pc.invert(pc.is_in(cells, pa.array(self.marks, cells.type)))
            self.marked |= kept.false_count > 0
            cells, counts = cells.filter(kept), None if counts is None else counts[np.asarray(kept)]
        if len(cells) == 0 or self.varied:
            return
        # Most columns of numbers show all the distinct cells that are wanted at once.
        for rows in (slice(4 * MOST_CELLS), slice(4 * MOST_CELLS, None)):
            if self.complete:
                self._add_cells(cells[rows], None if counts is None else counts[rows])
        self._add_shapes(cells, counts)

    @property
    def varied(self) -> bool:
        return len(self.shapes) > MOST_SHAPES

    @property
    def blanks(self) -> set[str]:
        """The usual marks of a blank that the column holds. They are their own shapes."""
        return set(BLANKS.intersection(self.shapes))

    def sample(self) -> dict[str, float]:
        """Cells that stand for the column, blanks aside, and the rows that each stands for."""
        if self.complete:
            return {cell: rows for cell, rows in self.cells.items() if cell not in BLANKS}
        dates = [cell for firsts in self.dates.values() for key, cell in firsts.items() if key]
        cells = list(dict.fromkeys([*self.cells, *self.examples.values(), *dates]))
        shapes = _shapes(pa.array(cells, pa.large_string())).to_pylist()
        alike = Counter(shapes)
        pairs = zip(cells, shapes, strict=True)
        return {cell: self.shapes[s] / alike[s] for cell, s in pairs if cell not in BLANKS}

    def _add_cells(self, cells: pa.Array, counts: np.ndarray | None) -> None:
        self.cells.update(_counted(cells.dictionary_encode(), counts, MOST_CELLS + 1))
        if len(self.cells) > MOST_CELLS:
            self.cells, self.complete = Counter(dict(islice(self.cells.items(), MOST_CELLS))), False

    def _add_shapes(self, cells: pa.Array, counts: np.ndarray | None) -> None:
        shapes = _shapes(cells).dictionary_encode()
        found = _counted(shapes, counts, MOST_SHAPES + 1)
        self.shapes.update(found)
        if found.keys() - self.examples.keys():
            _keep_firsts(self.examples, shapes, cells)
        if any(re.fullmatch(_LONG, shape) for shape in found):
            long = cells.filter(pc.match_substring_regex(cells, f"^{_LONG}$"))
            self.largest = max(self.largest, pc.max(pc.abs(long.cast(pa.float64()))).as_py())
        if any(re.match(_DAY_FIRST_OR_SECOND, shape) for shape in found):
            distinct = cells.unique()
            fields = pc.extract_regex(distinct, _DAY_FIRST_OR_SECOND).flatten()
            for firsts, keys in zip(self.dates.values(), fields, strict=True):
                _keep_firsts(firsts, keys.fill_null("").dictionary_encode(), distinct)


def _counted(coded: pa.DictionaryArray, counts: np.ndarray | None, most: int) -> dict[str, int]:
    """The first distinct cells, and the rows that hold each."""
    rows = np.bincount(np.asarray(coded.indices), counts)[:most]
    return dict(zip(coded.dictionary[:most].to_pylist(), rows.tolist(), strict=True))


def _keep_firsts(firsts: dict[str, str], keys: pa.DictionaryArray, cells: pa.Array) -> None:
    """Add the first cell with each new key. Codes are given out in the order of first sight."""
    distinct = keys.dictionary[: MOST_SHAPES + 1].to_pylist()
    rows = np.maximum.accumulate(np.asarray(keys.indices)).searchsorted(np.arange(len(distinct)))
    for key, cell in zip(distinct, cells.take(rows).to_pylist(), strict=True):
        if len(firsts) <= MOST_SHAPES:
            firsts.setdefault(key, cell)


def _shapes(cells: pa.Array) -> pa.Array:
    """Each digit as 9, but for a leading 0. A regular expression would take ten times as long."""
    _, offsets, data = cells.buffers()
    if not data:
        return cells
    edges = np.frombuffer(offsets, np.int64)[cells.offset :][: len(cells) + 1]
    text, edges = data[int(edges[0]) : int(edges[-1])], edges - edges[0]
    shapes = np.frombuffer(bytearray(text).translate(_NINES), np.uint8)
    starts = edges[:-1][np.diff(edges) > 0]
    shapes[starts[np.frombuffer(text, np.uint8)[starts] == ord("0")]] = ord("0")
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(shapes)]
    return pa.Array.from_buffers(cells.type, len(cells), buffers)
