"""A long CSV file, read a range of rows at a time. Opening it takes one pass, to settle how."""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from ....inference.progress import track
from ....ppl_models.errors import InputError
from ..columns import Name
from ..conventions import Conventions, Telling
from . import limits
from .grids import ENCODINGS, HEAD, Dialect, is_binary, not_text, opened
from .layout import Header, adds_up, says_total, trimmed, without_notes
from .options import Options

_EXPANSION = 4  # a cell takes at least 2 bytes as text, and 8 as a number
_FIRST_ROWS = 1000  # enough for every rule that looks at the top of a file


def is_long(file: Path) -> bool:
    """Whether the text may be too much to hold. A pipe cannot be read twice, so it must not be."""
    if not file.is_file():
        return False
    left = limits.SMALL_BYTES // _EXPANSION
    with opened(file) as stream:
        while left >= 0 and (data := stream.read(2**20)):
            left -= len(data)
    return left < 0


class Delimited:
    def __init__(self, file: Path, options: Options) -> None:
        self.file, self.options = file, options
        self.size = limits.BLOCK_BYTES // _EXPANSION
        for self.encoding in _encodings(file, options.encoding):
            try:
                self._settle()
                return
            except UnicodeError:
                continue
        raise not_text(file.name, options.encoding)

    def frames(
        self, start: int, stop: int, names: Sequence[Name], size: int
    ) -> Iterator[pd.DataFrame]:
        for (text, last), (above, row, count) in zip(self._chunks(), self.spans, strict=False):
            if row >= stop:
                return
            if row + count > start and count:
                grid, _, rows = self._rows(text, above, last)
                rows = rows[max(0, start - row) : stop - row]
                yield self.conventions.frame({n: _taken(grid[self.places[n]], rows) for n in names})

    def _settle(self) -> None:
        options, name, head = self.options, self.file.name, self._head()
        self.dialect = Dialect.of(head, options.sep, options.skip, name)
        self.row = _row_pattern(self.dialect.sep)
        top = re.match(
            f"(?:{self.row}){{,{options.skip + _FIRST_ROWS}}}+", head := self.dialect.mended(head)
        )
        top_grid = self.dialect.split(top[0] if top and top[0] else head, name)
        self.header = Header.of(*trimmed(top_grid), options.header, name)

        width = self.dialect.width
        first = min(_FIRST_ROWS, max(20, 2**21 // width))
        telling = [Telling(first, options.marks) for _ in range(width)]
        counts, firsts = np.zeros(width, int), np.zeros(width, int)
        self.spans: list[tuple[int, int, int]] = []  # lines above, rows above and rows, by chunk
        above, self.n_rows, closing = 0, 0, []
        for text, last in track(self._chunks(), f"Surveying {name}"):
            grid, filled, rows = self._rows(text, above, last)
            self.spans.append((above, self.n_rows, len(rows)))
            if len(rows):
                firsts = np.where(counts, firsts, above + rows[filled[rows].argmax(0)])
                counts += filled[rows].sum(0)
                for column, cells in zip(telling, grid, strict=True):
                    column.add(_taken(cells, rows))
                closing = [cells[rows[-1]].as_py() for cells in grid]
            above, self.n_rows = above + len(filled), self.n_rows + len(rows)

        self.places = self.header.places(counts, firsts, self.n_rows, name)
        self.names = list(self.places)
        cells = {column: telling[j] for column, j in self.places.items()}
        self.conventions = Conventions(cells, options, self.dialect.usual_mark, name)
        if self.n_rows > 2 and says_total(closing):
            [total] = self.frames(self.n_rows - 1, self.n_rows, self.names, 1)
            self.n_rows -= adds_up(total.iloc[0], self.frames(0, self.n_rows - 1, self.names, 0))

    def _rows(
        self, text: str, above: int, last: bool
    ) -> tuple[list[pa.Array], np.ndarray, np.ndarray]:
        """A chunk's cells, which of them are filled, and which of its lines are rows of data."""
        grid, filled = trimmed(self._split(text, above, last))
        rows = np.flatnonzero(filled.any(1))
        rows = rows[above + rows >= self.header.first]
        return grid, filled, without_notes(rows, filled, grid[0]) if last else rows

    def _split(self, text: str, above: int, last: bool) -> list[pa.Array]:
        """Arrow is far quicker than pandas, but takes no short rows, and misreads some quotes."""
        sep, width = self.dialect.sep, self.dialect.width
        quoted = '"' in text
        spaced = quoted and ' "' in text and re.search(f'(?<![^{re.escape(sep)}\\r\\n]) +"', text)
        left_open = last and self._end_of_rows(text + "\n") <= len(text)
        if not (sep == " " or spaced or left_open):
            types = dict.fromkeys((f"f{j}" for j in range(width)), pa.large_string())
            try:
                table = csv.read_csv(
                    pa.py_buffer(text.encode()),
                    csv.ReadOptions(autogenerate_column_names=True),
                    csv.ParseOptions(
                        delimiter=sep, newlines_in_values=quoted, ignore_empty_lines=False
                    ),
                    csv.ConvertOptions(column_types=types, check_utf8=False),
                )
            except pa.ArrowInvalid:
                table = None
            if table is not None and table.num_columns <= width:
                empty = pa.repeat(pa.scalar("", pa.large_string()), len(table))
                grid = [cells.combine_chunks() for cells in table.columns]
                return grid + [empty] * (width - len(grid))
        # pandas treats a first row differently if it is too long, so give it an empty one.
        return [cells[1:] for cells in self.dialect.split("\n" + text, self.file.name, above - 1)]

    def _chunks(self) -> Iterator[tuple[str, bool]]:
        """Whole rows, and whether they are the last. Those are many, to hold all closing notes."""
        ready, held, rest, pieces = "", "", "", self._pieces()
        for piece in chain([self.dialect.mended(next(pieces))], pieces):
            text = rest + piece
            end = self._end_of_rows(text)
            if not end and len(text) > 4 * HEAD:
                raise InputError(
                    f"In {self.file.name}, the row that starts {text[:40]!r} never ends; "
                    "close its quote."
                )
            rest = text[end:]
            if end:
                if ready:
                    yield ready, False
                ready, held = held, text[:end]
        yield ready + held + rest, True

    def _end_of_rows(self, text: str) -> int:
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1  # a last \r may be half a \r\n
        if '"' not in text:
            return end
        rows = re.compile(f'(?:[^"\\r\\n]*+\\n|{self.row})*+').match(text, 0, end)
        return rows.end() if rows else 0

    def _head(self) -> str:
        text, lines = "", self.options.skip + _FIRST_ROWS
        for piece in self._pieces():
            text += piece
            if len(text) >= HEAD or max(text.count("\n"), text.count("\r")) > lines:
                return text
        return text + "\n"

    def _pieces(self) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        with opened(self.file) as stream:
            text = decoder.decode(stream.read(max(4096, self.size))).removeprefix("\ufeff")
            if is_binary(text):
                raise not_text(self.file.name, self.options.encoding)
            yield text.replace("\0", "")
            while data := stream.read(self.size):
                yield decoder.decode(data).replace("\0", "")
            yield decoder.decode(b"", final=True)


def _encodings(file: Path, given: str | None) -> list[str]:
    from bs4.dammit import EncodingDetector

    if given:
        try:
            "x".encode(given)
        except LookupError as error:
            raise not_text(file.name, given) from error
        return [given]
    with opened(file) as stream:
        marked = EncodingDetector.strip_byte_order_mark(stream.read(4))[1]
    return [marked] if marked else ENCODINGS


def _row_pattern(sep: str) -> str:
    """One row and its line break. A quote counts only at the start of a cell, as for pandas."""
    part = r" \t" if sep == " " else re.escape(sep)
    cell = rf' *+(?:"(?:[^"]++|"")*+"|(?!"))[^{part}\r\n]*+'
    return rf"{cell}(?:[{part}]{cell})*+(?:\r\n?|\n)"


def _taken(cells: pa.Array, rows: np.ndarray) -> pa.Array:
    adjacent = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return cells[rows[0] : rows[-1] + 1] if adjacent else cells.take(rows)
