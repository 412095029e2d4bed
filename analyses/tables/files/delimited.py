"""Delimited text of any size. One pass settles how it is read, and later passes read its rows."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....inference.progress import track
from ....ppl_models.errors import InputError
from ..columns import Name
from ..text.evidence import Evidence
from ..text.spelling import Spelling, decide, table_attrs
from . import limits
from .decoding import Text
from .dialect import Dialect
from .layout import SAMPLE_ROWS, Header, filled_cells, no_rows, rows_above_notes, says_total
from .options import Options

EXPANSION = 4  # a cell takes at least 2 bytes as text, and 8 as a number
_WIDE = 500  # columns; past this, chunks grow so that the work done for each column is spread


class Records(NamedTuple):
    texts: list[str]  # as they were typed, with their line ends
    rows: np.ndarray  # of the table; -1 for titles, header, empty lines, totals and notes


@dataclass(frozen=True)
class Span:
    """Where a chunk lies in its file."""

    above: int  # records before it
    length: int  # its records
    start: int  # rows before it
    skipped: np.ndarray  # its records that lie above the data, or are empty lines

    @property
    def kept(self) -> np.ndarray:
        return np.delete(np.arange(self.length), self.skipped)

    @property
    def stop(self) -> int:
        return self.start + self.length - len(self.skipped)


@dataclass(frozen=True)
class Lines:
    """Records that hold something."""

    cells: list[pa.Array]  # by column
    filled: np.ndarray  # by record and column
    records: np.ndarray  # their numbers in the file
    rows: np.ndarray  # and in the table

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> "Lines":
        cells = [column[part] for column in self.cells]
        return Lines(cells, self.filled[part], self.records[part], self.rows[part])

    def __add__(self, other: "Lines") -> "Lines":
        return Lines(
            [pa.concat_arrays(pair) for pair in zip(self.cells, other.cells, strict=True)],
            np.concatenate([self.filled, other.filled]),
            np.concatenate([self.records, other.records]),
            np.concatenate([self.rows, other.rows]),
        )


class Survey:
    """What the rows of data show, whatever chunks they come in."""

    def __init__(self, marks: list[list[str]]) -> None:
        self.evidence = [Evidence(column) for column in marks]
        self.counts = np.zeros(len(marks), int)  # of filled cells, by column
        self.firsts = np.zeros(len(marks), int)  # the record that holds the first of them
        self.n_filled = 0  # rows that hold something
        self.n_rows = 0  # with the blank rows among them

    def add(self, lines: Lines) -> None:
        if not len(lines):
            return
        self.firsts = np.where(self.counts, self.firsts, lines.records[lines.filled.argmax(0)])
        self.counts += lines.filled.sum(0)
        self.n_filled, self.n_rows = self.n_filled + len(lines), int(lines.rows[-1]) + 1
        for evidence, cells in zip(self.evidence, lines.cells, strict=True):
            evidence.add(cells)

    def close(self) -> None:
        """Blank rows come last, so that their place in the evidence does not depend on chunks."""
        if self.n_rows > self.n_filled:
            for evidence in self.evidence:
                evidence.add(pa.array([""], pa.large_string()))


class Delimited:
    """The table in a text file: where it lies, and how each of its columns is spelled."""

    def __init__(self, text: Text, options: Options, workbook: bool = False) -> None:
        self.text, self.options, self.workbook = text, options, workbook
        self.dialect = Dialect.of(text, options.sep, options.skip, text.name)
        self.sep, self.encoding, self.bom = self.dialect.sep, text.encoding, text.bom
        top = self._split("".join(self.dialect.top(text, options.skip)), 0)
        self.header = Header.of(top, options, text.name)
        growth = min(max(1, self.dialect.width / _WIDE), 16)
        self.chunk_size = ceil(growth * limits.BLOCK_BYTES / EXPANSION)

        # Without a header, the columns' numbers depend on which are empty, and so may their marks.
        marks = self._marks(self.header.places(np.ones(self.dialect.width)))
        self._settle(marks)
        meant = self._marks(self.places)
        if any(meant[j] != marks[j] for j in self.places.values()):
            self._settle(meant)

    @property
    def names(self) -> list[Name]:
        return list(self.places)

    def read(self) -> pd.DataFrame:
        return pd.concat(self.frames(0, self.n_rows, self.names, 0), ignore_index=True)

    def frames(
        self, start: int, stop: int, names: Sequence[Name], size: int
    ) -> Iterator[pd.DataFrame]:
        """One frame for each chunk that holds any of these rows."""
        attrs = table_attrs(self.spellings)
        for chunk, span in self._chunks():
            kept = span.kept[max(0, start - span.start) : stop - span.start]
            if len(kept):
                grid = self.dialect.split(chunk, span.above)
                if len(grid[0]) != span.length:
                    raise self._changed()
                cells = (pc.utf8_trim_whitespace(_taken(grid[self.places[n]], kept)) for n in names)
                frame = pd.DataFrame(
                    {n: self.spellings[n].parse(c) for n, c in zip(names, cells, strict=True)}
                )
                frame.attrs = attrs
                yield frame
            if span.stop >= stop:
                return

    def records(self) -> Iterator[Records]:
        """The whole file as it was typed, a chunk at a time."""
        for chunk, span in self._chunks():
            texts, rows = self.dialect.records(chunk), np.full(span.length, -1)
            if len(texts) != span.length:
                raise self._changed()
            rows[span.kept] = np.arange(span.start, span.stop)
            yield Records(texts, np.where(rows < self.n_rows, rows, -1))

    def _settle(self, marks: list[list[str]]) -> None:
        """Read every row, to find where the table ends and how its columns are spelled."""
        survey, closing = Survey(marks), None
        for lines in self._lines():  # the last rows are held back, as they may be notes
            if closing:
                survey.add(closing[:-SAMPLE_ROWS])
            closing = closing[-SAMPLE_ROWS:] + lines if closing else lines
        if not closing:
            raise no_rows(self.text.name)
        end = closing[-SAMPLE_ROWS:]
        wide = np.asarray(end.filled[:, 1:].any(1))
        above = rows_above_notes(end.cells[0].to_pylist(), wide, end.records)
        closing = closing[: len(closing) - len(end) + above]

        last = closing[-1:]
        enough = survey.n_filled + len(closing) > 2
        if enough and says_total(cells[0].as_py() for cells in last.cells):
            survey.add(closing[:-1])
            self._conclude(survey)
            if self._adds_up(last, survey):
                return
            closing = last
        survey.add(closing)
        self._conclude(survey)

    def _lines(self) -> Iterator[Lines]:
        """The filled records below the header, a chunk at a time. Notes where each chunk lies."""
        self.spans: list[Span] = []
        self.length = 0  # characters
        above = start = 0
        chunks = self.dialect.chunks(self.text, self.chunk_size)
        for chunk in track(chunks, f"Surveying {self.text.name}"):
            grid = self._split(chunk, above)
            filled = filled_cells(grid)
            used = np.asarray(filled.any(1))
            skipped = above + np.arange(len(used)) < self.header.first
            if self.dialect.width > 1 and not used.all():  # in one column, an empty line is a cell
                texts = self.dialect.records(chunk)
                for blank in np.flatnonzero(~used):
                    skipped[blank] |= self.dialect.is_empty_line(texts[blank])
            self.spans.append(span := Span(above, len(used), start, np.flatnonzero(skipped)))
            rows = start + np.cumsum(~skipped) - 1
            if len(kept := np.flatnonzero(used & ~skipped)):
                cells = [_taken(column, kept) for column in grid]
                yield Lines(cells, filled[kept], above + kept, rows[kept])
            above, start, self.length = above + span.length, span.stop, self.length + len(chunk)

    def _conclude(self, survey: Survey) -> None:
        survey.close()
        self.n_rows, self.places = survey.n_rows, self.header.places(survey.counts)
        last = max(self.places.values())
        unnamed = self.header.rows and not self.header.titles[last]
        if unnamed and survey.counts[last] < survey.n_filled:
            raise InputError(
                f"Row {survey.firsts[last] + 1} of {self.text.name} has more cells than there are "
                "column names; quote cells that hold the separator, or set the option sep or "
                "header."
            )
        self.spellings = self._decide({n: survey.evidence[j] for n, j in self.places.items()})

    def _decide(self, evidence: dict[Name, Evidence]) -> dict[Name, Spelling]:
        options = self.options
        return decide(evidence, options.decimal, options.dayfirst, self.dialect.usual_mark)

    def _adds_up(self, last: Lines, survey: Survey) -> bool:
        """Whether a row holds the sum of any column above it."""
        places = {n: j for n, j in self.places.items() if self.spellings[n].kind == "number"}
        evidence = {name: deepcopy(survey.evidence[j]) for name, j in places.items()}
        for name, j in places.items():  # a total may be spelled as no other cell is: 1,250
            evidence[name].add(last.cells[j])
        totals = {
            name: spelling.parse(last.cells[places[name]])
            for name, spelling in self._decide(evidence).items()
            if spelling.kind == "number"
        }
        if not totals:
            return False
        blocks = self.frames(0, self.n_rows, list(totals), 0)
        sums = sum(block.astype(float).sum().to_numpy() for block in blocks)
        return bool(np.isclose(pd.DataFrame(totals).astype(float), sums, rtol=1e-3, atol=0).any())

    def _marks(self, places: dict[Name, int]) -> list[list[str]]:
        """The user's marks of a blank, by place."""
        markers = self.options.markers(places)
        by_place = {j: markers.get(name, []) for name, j in places.items()}
        return [by_place.get(j, []) for j in range(self.dialect.width)]

    def _split(self, chunk: str, above: int) -> list[pa.Array]:
        return [pc.utf8_trim_whitespace(cells) for cells in self.dialect.split(chunk, above)]

    def _chunks(self) -> Iterator[tuple[str, Span]]:
        chunks = self.dialect.chunks(self.text, self.chunk_size)
        for span in self.spans:
            if (chunk := next(chunks, None)) is None:
                raise self._changed()
            yield chunk, span

    def _changed(self) -> InputError:
        return InputError(f"{self.text.name} changed while it was being read; run this again.")


def _taken(cells: pa.Array, rows: np.ndarray) -> pa.Array:
    adjacent = rows[-1] - rows[0] == len(rows) - 1
    return cells[rows[0] : rows[-1] + 1] if adjacent else cells.take(rows)
