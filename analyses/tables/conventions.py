"""One way to read each column of text in a file that is too long to be seen at once.

The usual rules are applied to a few telling cells of each column, taken from the whole file. Each
block is then read together with those cells, so that the rules decide as they did before.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...ppl_models.errors import InputError
from .columns import Name
from .files.options import Options
from .text.spelling import as_series, blanked, plain_numbers, plain_text, typed_columns

_DISTINCT = 200  # first cells, which show a unit or a currency
_SHAPES = 5000  # a column of more is text
_NINES = bytes.maketrans(b"012345678", b"9" * 9)
_DAY_AND_MONTH = re.compile(r"[09]9?[-/.]99?[-/.]99")


class Telling:
    """A column's first cells, its first distinct ones, and one of each shape, such as -9,999.9."""

    def __init__(self, first: int, marks: list[str]) -> None:
        self.first, self.marks = first, marks
        self.opening: list[pa.Array] = []
        self.rest: list[pa.Array] = []
        self.seen: dict[str, set[str]] = {key: set() for key in ("cell", "mark", "shape", "day")}

    @property
    def cells(self) -> pa.Array:
        return pa.concat_arrays(self.opening + self.rest)

    def add(self, cells: pa.Array) -> None:
        if (room := self.first - sum(map(len, self.opening))) > 0:
            self.opening.append(pa.concat_arrays([cells[:room]]))  # a slice would hold its block
        self._keep("cell", cells, cells, _DISTINCT)
        if self.marks:  # −999 may be a blank, and cannot stand for other cells of its shape
            marked = pc.is_in(cells, pa.array(self.marks, cells.type))
            self._keep("mark", cells.filter(marked), cells.filter(marked), len(self.marks))
            cells = cells.filter(pc.invert(marked))
        self._keep("shape", cells, _shapes(cells), _SHAPES)
        if any(map(_DAY_AND_MONTH.match, self.seen["shape"])):
            self._keep("day", cells, pc.utf8_slice_codeunits(cells, 0, 5), _SHAPES)

    def _keep(self, kind: str, cells: pa.Array, keys: pa.Array, most: int) -> None:
        """Keep the first cell with each new key."""
        seen = self.seen[kind]
        if len(seen) < most:
            new = [key for key in pc.unique(keys)[:most].to_pylist() if key not in seen]
            if new:
                seen.update(new)
                self.rest.append(cells.take(pc.index_in(pa.array(new, keys.type), keys)))


class Conventions:
    def __init__(
        self, telling: Mapping[Name, pa.Array], options: Options, usual: str, file: str
    ) -> None:
        self.telling, self.options, self.usual, self.file = telling, options, usual, file
        self.markers = options.markers(telling)
        typed, self.attrs = self._typed(telling)
        self.read = {name: pd.Series(cells) for name, cells in typed.items()}
        self.plain: dict[Name, bool] = {}  # columns that need no rule, and whether they have blanks
        self.text: set[Name] = set()
        self.marked: dict[Name, pa.Array] = {}  # columns that may show others the decimal mark
        for name, cells in telling.items():
            bare, read = self._blanked(name, cells), self.read[name]
            if plain_numbers(bare, options.decimal) is not None:
                self.plain[name] = bare.null_count > 0
                dotted = pc.match_substring(bare, ".").true_count
                self.marked |= (
                    {name: cells} if dotted and not self.marked.keys() & self.plain else {}
                )
            elif read.dtype.kind == "O" and read.equals(plain_text(as_series(bare, name))):
                self.text.add(name)
            else:
                self.marked[name] = cells

    def frame(self, columns: Mapping[Name, pa.Array]) -> pd.DataFrame:
        ruled = {
            name: pa.concat_arrays([self.telling[name], cells])
            for name, cells in columns.items()
            if name not in self.plain and name not in self.text
        }
        typed = self._typed(self.marked | ruled)[0] if ruled else {}
        frame = pd.DataFrame({n: self._column(n, cells, typed) for n, cells in columns.items()})
        frame.attrs = self.attrs
        return frame

    def _column(self, name: Name, cells: pa.Array, typed: Mapping[Name, Any]) -> Any:
        known = self.read[name]
        if name in self.text:
            return plain_text(as_series(self._blanked(name, cells), name)).astype(known.dtype)
        if name in self.plain:
            cells = self._blanked(name, cells) if self.plain[name] else cells
            try:
                return cells.cast(pa.from_numpy_dtype(known.dtype)).to_numpy(zero_copy_only=False)
            except pa.ArrowInvalid as error:
                raise self._conflict(name, str(error)) from error
        both = pd.Series(typed[name])
        if not both.iloc[: len(known)].equals(known):
            raise self._conflict(name, f"in the rows from {cells[0].as_py()!r} on")
        return both.iloc[len(known) :].reset_index(drop=True)

    def _typed(self, columns: Mapping[Name, pa.Array]) -> tuple[dict[Name, Any], dict[str, str]]:
        given = self.options
        return typed_columns(columns, self.markers, given.decimal, self.usual, given.dayfirst)

    def _blanked(self, name: Name, cells: pa.Array) -> pa.Array:
        return blanked(cells, self.markers.get(name, []))

    def _conflict(self, name: Name, where: str) -> InputError:
        return InputError(
            f"Column {name!r} changes its spelling partway through {self.file} ({where}); spell it "
            "one way, or settle it with the option decimal, dayfirst or na_values."
        )


def _shapes(cells: pa.Array) -> pa.Array:
    """Each digit as 9, but for a leading 0. A regular expression would take ten times as long."""
    _, offsets, data = cells.buffers()
    if not data:
        return cells
    shapes = np.frombuffer(bytearray(data).translate(_NINES), np.uint8)
    edges = np.frombuffer(offsets, np.int64)[cells.offset :][: len(cells) + 1]
    starts = edges[:-1][np.diff(edges) > 0]
    shapes[starts[np.frombuffer(data, np.uint8)[starts] == ord("0")]] = ord("0")
    buffers = [None, offsets, pa.py_buffer(shapes)]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
