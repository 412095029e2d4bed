"""A table that stays on disk, and is read a block of rows at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import pandas as pd

from ....inference.progress import track
from ....inference.ranks import Team
from ....ppl_models.errors import InputError
from ..align import some
from ..columns import Name
from ..text.notes import marked_blank
from . import limits
from .delimited import Delimited
from .frames import as_frame
from .options import Options
from .read_errors import reading

_PROBE_ROWS = 100  # show how much room a row of text takes


class Reader(Protocol):
    """A format that can give any range of its rows, always with the same types."""

    @property
    def n_rows(self) -> int: ...

    @property
    def names(self) -> list[Name]: ...

    def frames(
        self, start: int, stop: int, names: Sequence[Name], size: int
    ) -> Iterator[pd.DataFrame]:
        """These rows and columns in order, in pieces of about `size` rows or fewer."""


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """A table as blocks of bounded size, indexed by row number. Each loop reads it afresh."""

    name: str  # the path as it was given, if there is one
    reader: Reader
    columns: list[Name]
    markers: dict[Name, list[str]]
    widened: dict[Name, Any]  # whole numbers and truth values that a marker blanks in some row
    text: Delimited | None = None  # how the table lies in its file, if that is text or a workbook

    @classmethod
    def of(
        cls, name: str, reader: Reader, options: Options, text: Delimited | None = None
    ) -> "Source":
        if not (reader.n_rows and reader.names):
            raise InputError(f"{name} is empty; give a file with rows of data.")
        markers = options.markers(reader.names)
        widened: dict[Name, Any] = {}
        source = cls(name, reader, reader.names, {}, {}, text)
        if narrow := [n for n in markers if source.head[n].dtype.kind in "biu"]:
            for block in replace(source, markers=markers).select(narrow):
                widened |= block.dtypes[block.isna().any()].to_dict()
        return replace(source, markers=markers, widened=widened)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return self.blocks()

    def __repr__(self) -> str:
        return f"Source({self.name}: {self.n_rows:,} rows, {len(self.columns):,} columns)"

    @property
    def n_rows(self) -> int:
        return self.reader.n_rows

    @property
    def n_blocks(self) -> int:
        return -(-self.n_rows // self.rows_in(limits.BLOCK_BYTES))

    @property
    def small(self) -> bool:
        """Whether the whole table fits in memory with ease."""
        return self.n_rows <= self.rows_in(limits.SMALL_BYTES) or self._held

    @cached_property
    def head(self) -> pd.DataFrame:
        """The first block."""
        return next(self.blocks())

    def rows_in(self, size: int) -> int:
        """How many rows take `size` bytes."""
        return max(1, size // self._row_bytes)

    def blocks(self, part: int = 0, parts: int = 1) -> Iterator[pd.DataFrame]:
        """The blocks of one of `parts` equal runs of rows."""
        start, stop = (self.n_rows * edge // parts for edge in (part, part + 1))
        return self._blocks(start, stop, self.rows_in(limits.BLOCK_BYTES))

    def share(self, team: Team, task: str) -> Iterable[pd.DataFrame]:
        """The blocks of this rank's run of rows, with a progress bar."""
        return track(self.blocks(team.rank, team.size), task, -(-self.n_blocks // team.size))

    def select(self, columns: Iterable[Name]) -> "Source":
        """The same rows with only these columns, in this order."""
        names, known = list(columns), set(self.columns)
        for name in names:
            if name not in known:
                raise InputError(f"There is no column {name!r}; choose from {some(self.columns)}.")
        if not names or len(set(names)) < len(names):
            raise InputError(f"Select at least one column and each once, not [{some(names)}].")
        return replace(self, columns=names)

    def read(self) -> pd.DataFrame:
        """The whole table, in memory."""
        size = self.n_rows * self._row_bytes * (not self._held)
        limits.check_bytes(size, self.name, way_out="loop over its blocks")
        [table] = self._blocks(0, self.n_rows, self.n_rows)
        return table

    @property
    def _held(self) -> bool:
        return isinstance(self.reader, Held)

    @cached_property
    def _row_bytes(self) -> int:
        probe = next(self._blocks(0, min(self.n_rows, _PROBE_ROWS), _PROBE_ROWS))
        text = probe.loc[:, [dtype.kind == "O" for dtype in probe.dtypes]]
        spelled = text.memory_usage(index=False, deep=True).sum() if text.shape[1] else 0
        return 8 * len(self.columns) + int(spelled) // len(probe)

    def _blocks(self, start: int, stop: int, size: int) -> Iterator[pd.DataFrame]:
        markers = {name: self.markers[name] for name in self.columns if name in self.markers}
        with reading(self.name):
            for block in _evened(self.reader.frames(start, stop, self.columns, size), size):
                index = pd.RangeIndex(start, start := start + len(block))
                block = marked_blank(as_frame(block), markers).set_axis(index)
                for name in block.columns.intersection(list(self.widened)):
                    block[name] = block[name].astype(self.widened[name])
                yield block
        if start != stop:
            raise InputError(f"{self.name} changed while it was being read; run this again.")


@dataclass(frozen=True)
class Held:
    """A table that is in memory already."""

    table: pd.DataFrame

    @property
    def n_rows(self) -> int:
        return len(self.table)

    @property
    def names(self) -> list[Name]:
        return list(self.table.columns)

    def frames(
        self, start: int, stop: int, names: Sequence[Name], size: int
    ) -> Iterator[pd.DataFrame]:
        yield self.table.iloc[start:stop][list(names)]


def _evened(frames: Iterable[pd.DataFrame], size: int) -> Iterator[pd.DataFrame]:
    """The same rows, `size` at a time, so that blocks do not depend on how a file was written."""
    held, count = [], 0
    for frame in frames:
        while len(frame):
            piece, frame = frame.iloc[: size - count], frame.iloc[size - count :]
            held.append(piece)
            if (count := count + len(piece)) == size:
                block, held, count = pd.concat(held, ignore_index=True), [], 0
                yield block
    if held:
        yield pd.concat(held, ignore_index=True)
