"""How delimited text parts into records, and records into cells. Arrow parses the cells."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby, islice
from typing import Self

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ....ppl_models.errors import InputError
from .layout import SAMPLE_ROWS, is_figure
from .limits import check_columns

SEPARATORS = ",;\t|"
HEAD = 2**24  # characters that may be searched for the first rows
_INVISIBLE = "\0\ufeff"  # left by padding, and by joining files that have byte-order marks
_HINT = re.compile(r'\ufeff?"?sep=(.)"?(?=[\r\n])')  # Excel's opening line
_QUOTED = r'"(?:[^"]++|"")*+"'


@dataclass(frozen=True)
class Dialect:
    """A record is one row as it was typed: a line, or several if quotes hold line breaks."""

    name: str  # of the file
    sep: str  # a space stands for any run of spaces and tabs
    usual: int = 1  # cells in most of the first records
    width: int = 1  # cells in the longest of them
    row_names: bool = False  # whether the header lacks a first cell

    @classmethod
    def of(cls, text: Iterable[str], sep: str | None, skip: int, name: str) -> Self:
        """As seen at the start of the text, below the first `skip` lines."""
        start = _first_lines(text, skip + SAMPLE_ROWS)
        if hint := _HINT.match(start):
            sep, start = sep or hint[1], start[hint.end() :]
        lines = start.split("\n")
        sep = {"\\t": "\t", "tab": "\t", "\\s+": " "}.get(sep or "", sep)
        sep = sep or _separator("\n".join(lines[skip:]))
        if not (isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'):
            raise InputError(f"sep must be one character, such as ',' or ';', not {sep!r}.")
        return cls(name, sep)._measured(text, skip)

    @property
    def usual_mark(self) -> str:
        """The decimal mark that goes with the separator, if one does."""
        return {";": ",", ",": "."}.get(self.sep, "")

    def chunks(self, text: Iterable[str], size: int) -> Iterator[str]:
        """The text in runs of whole records, of about `size` characters."""
        held: list[str] = []
        length, wanted = 0, size
        for piece in (part[i : i + size] for part in text for i in range(0, len(part), size)):
            held.append(piece)
            length += len(piece)
            if length >= wanted:
                joined = "".join(held)
                if end := self._end_of_records(joined):
                    yield joined[:end]
                elif length > 4 * HEAD:
                    raise self._open_quote(joined)
                held, length = [joined[end:]], length - end
                wanted = max(size, 2 * length)
        if last := "".join(held):
            if (end := self._end_of_records(last + "\n")) < len(last):
                if end:
                    yield last[:end]
                raise self._open_quote(last[end:])
            yield last

    def records(self, chunk: str) -> list[str]:
        """The records of a chunk, with their line ends."""
        if '"' not in chunk:
            return list(io.StringIO(chunk, newline=""))
        return re.findall(rf"(?!\Z){self._record}(?:\r\n?|\n|\Z)", chunk)

    def top(self, text: Iterable[str], skip: int) -> list[str]:
        """The first records: enough for every rule that looks at the top of a file."""
        found, length, wanted = [], 0, SAMPLE_ROWS
        for record in chain.from_iterable(map(self.records, self.chunks(text, 2**16))):
            found.append(record)
            length += len(record)
            wanted -= len(found) > skip and bool(record.strip(f'{self.sep}" \t\r\n'))
            if not wanted or length > HEAD:
                break
        return found

    def cells(self, record: str) -> list[tuple[int, int]]:
        """Where each cell of a record starts and ends, with its quotes and padding."""
        spans, cell = [], re.compile(self._cell)
        start = 0
        while found := cell.match(record, start):
            spans.append(found.span())
            start = found.end() + 1
            if found.end() == len(record) or record[found.end()] in "\r\n":
                break
        if self.sep == " ":
            return [(start, end) for start, end in spans if start < end]
        return spans

    def typed_cells(self, body: str) -> list[str]:
        """The cells of a record without its line end, with their quotes and padding."""
        if self.sep == " ":
            return [body[start:end] for start, end in self.cells(body)]
        if '"' not in body:
            return body.split(self.sep)
        return self._ended_cell.findall(body + self.sep)

    @cached_property
    def _ended_cell(self) -> re.Pattern[str]:
        return re.compile(f"({self._cell}){re.escape(self.sep)}")

    def is_empty_line(self, record: str) -> bool:
        """Whether a record has no cells at all, not even blank ones as `,,,` has."""
        return not _visible(record).strip() and (self.sep == " " or self.sep not in record)

    def split(self, chunk: str, above: int) -> list[pa.Array]:
        """An array of cells for each column. The chunk has `above` records before it."""
        if not above:
            chunk = ('""' + self.sep) * self.row_names + _without_hint(chunk)
        table, uneven = self._parse(self._plain(chunk), self.usual)
        empty = pa.repeat(pa.scalar("", pa.large_string()), len(table))
        columns = _arrays(table) + [empty] * (self.width - self.usual)
        if not uneven:
            return columns
        # Arrow sets aside the rows of another length, so they are evened and put back in place.
        evened, _ = self._parse("".join(self._evened(row, above) for row in uneven), self.width)
        odd = np.zeros(len(table) + len(uneven), bool)
        odd[[row.number - 1 for row in uneven]] = True
        order = np.where(odd, len(table) + odd.cumsum(), (~odd).cumsum()) - 1
        pairs = zip(columns, _arrays(evened), strict=True)
        return [pa.concat_arrays(pair).take(order) for pair in pairs]

    def _measured(self, text: Iterable[str], skip: int) -> Self:
        """With the widths of the first records."""
        top = self._plain(_without_hint("".join(self.top(text, skip))))
        table, uneven = self._parse(top, 1)
        counts = np.ones(len(table) + len(uneven), int)
        counts[[row.number - 1 for row in uneven]] = [row.actual_columns for row in uneven]
        check_columns(int(counts.max()) - 1)
        usual = int(np.bincount(counts[counts > 1], minlength=2)[1:].argmax()) + 1
        even = replace(self, usual=usual, width=int(counts.max()))
        if counts[1:].size and counts[0] >= 2 and (counts[1:] == counts[0] + 1).all():
            first, *others = (cells.to_pylist()[1:] for cells in even.split(top, 1))
            # As R writes: each row starts with its own name, for which the header has no cell.
            distinct, numbers = len(set(first)) == len(first), (c[0] for c in [first, *others])
            if distinct and any(others[-1]) and any(is_figure(cell.strip()) for cell in numbers):
                return replace(even, row_names=True)
        return even

    def _parse(self, text: str, width: int) -> tuple[pa.Table, list[csv.InvalidRow]]:
        """The rows of `width` cells, as text, and the others."""
        uneven: list[csv.InvalidRow] = []

        def set_aside(row: csv.InvalidRow) -> str:
            uneven.append(row)
            return "skip"

        data, names = text.encode(), [str(j) for j in range(width)]
        table = csv.read_csv(
            pa.py_buffer(data),
            # Rows are numbered only on one thread.
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.sep,
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
        return table, uneven

    def _plain(self, chunk: str) -> str:
        """The same records as Arrow expects them: ended, and not padded before a quote."""
        chunk = _visible(chunk if chunk.endswith(("\r", "\n")) else chunk + "\n")
        cell_start = rf"(?<![^{self._parting}\r\n])"
        if self.sep == " ":
            parts = re.split(f"{cell_start}({_QUOTED})", chunk) if '"' in chunk else [chunk]
            parts[::2] = _single_spaced("\0".join(parts[::2])).split("\0")
            return "".join(parts)
        if ' "' in chunk and re.search(f'{cell_start} +"', chunk):
            return "".join(re.split(f"{cell_start} *({_QUOTED})", chunk))
        return chunk

    def _evened(self, row: csv.InvalidRow, above: int) -> str:
        missing = self.width - row.actual_columns
        if missing >= 0:
            return row.text + self.sep * missing + "\n"
        if row.text.endswith(self.sep * -missing):
            return row.text[:missing] + "\n"
        raise InputError(
            f"{self.name} does not split evenly at {self.sep!r} (expected {self.width} cells in "
            f"line {above + row.number}, saw {row.actual_columns}); "
            "mend that line, or set the option sep."
        )

    def _end_of_records(self, text: str) -> int:
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1  # a last \r may be half a \r\n
        if '"' not in text:
            return end
        whole = re.compile(rf'(?:[^"\r\n]*+\r?\n|{self._record}(?:\r\n?|\n))*+').match(text, 0, end)
        return whole.end() if whole else 0

    def _open_quote(self, rest: str) -> InputError:
        line = rest[:60].splitlines()[0]
        return InputError(
            f"In {self.name}, the row that starts {line!r} has an open quote, or never ends; "
            "mend that line, or set the option sep."
        )

    @cached_property
    def _parting(self) -> str:
        return r" \t" if self.sep == " " else re.escape(self.sep)

    @cached_property
    def _cell(self) -> str:
        """A quote counts only at the start of a cell."""
        padding = _INVISIBLE + " " * (self.sep != " ")
        return rf'[{padding}]*+(?:{_QUOTED}|(?!"))[^{self._parting}\r\n]*+'

    @cached_property
    def _record(self) -> str:
        return f"{self._cell}(?:[{self._parting}]{self._cell})*+"


def _arrays(table: pa.Table) -> list[pa.Array]:
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]


def _visible(text: str) -> str:
    for character in _INVISIBLE:
        text = text.replace(character, "")
    return text


def _without_hint(text: str) -> str:
    """Its line stays, so that rows keep their numbers."""
    return text[hint.end() :] if (hint := _HINT.match(text)) else text


def _single_spaced(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")


def _first_lines(text: Iterable[str], count: int) -> str:
    start, breaks = "", 0
    for piece in text:
        start += piece
        breaks += max(piece.count("\n"), piece.count("\r"))
        if breaks > count or len(start) >= HEAD:
            break
    return _visible("".join(islice(io.StringIO(start[:HEAD], newline=None), count)))


def _separator(text: str) -> str:
    rows = [row for row in re.sub(r'"[^"]*"', "x", text).split("\n") if row.strip()]
    if not rows:
        return ","
    if "," not in rows[0] and all(re.fullmatch(r"[-+]?[\d.]+(,\d+)?", row) for row in rows[1:]):
        return ";" if any("," in row for row in rows) else ","  # a single column of numbers
    if all(re.search(r"[;\t|]", row) for row in rows if "," in row):
        rows = [re.sub(r"(?<=\d),(?=\d)", ".", row) for row in rows]  # decimal commas
    frequent = [sep for sep in SEPARATORS if 2 * sum(sep in row for row in rows) >= len(rows)]
    if frequent[1:]:
        return max(frequent, key=lambda sep: _merit(rows, sep))
    if frequent:
        return frequent[0]
    header, *body = (row.split() for row in rows if not row.startswith("#") or row is rows[-1])
    even = len(header) > 1 and len({len(words) for words in body}) == 1
    if even and any(sum(map(is_figure, words)) > 1 for words in body):
        return " "
    return max(SEPARATORS, key=rows[0].count)


def _merit(rows: list[str], sep: str) -> tuple[int, int, int, bool]:
    """A separator parts every row, and none into too many cells. Then it bares the most numbers.

    Titles and notes lie outside the table, so only its longest unbroken run of rows counts.
    """
    counts = [row.count(sep) for row in rows]
    [(usual, _)] = Counter(counts).most_common(1)
    numbers = sum(is_figure(cell.strip()) for row in rows[-20:] for cell in row.split(sep))
    runs = groupby(0 < count <= usual for count in counts)
    return max(sum(run) for _, run in runs), numbers, usual, sep == "\t"
