"""A Parquet file, or a folder of them, as one table that can be read a range of rows at a time."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from ....ppl_models.errors import InputError
from ..align import some
from ..columns import Name
from ..text.notes import without_notes
from ..text.spelling import Spelling, parsed_text, table_attrs
from . import limits
from .frames import index_fields, with_index_columns, with_plain_names
from .options import Options
from .read_errors import reading
from .write import PARQUET

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BUFFER = 2**16  # for each column; with no buffer, Arrow reads a whole row group at once
# Formats in which a log says which of the Parquet files, and which of their rows, still count.
_VERSIONED = {
    "a Delta": "_delta_log",
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/[v0-9]*.metadata.json*",
}


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET or path.is_dir()


@dataclass(frozen=True)
class Part:
    """What one file's footer says."""

    file: Path
    groups: list[int]  # the rows of each row group
    stored: int  # bytes, uncompressed
    schema: pa.Schema
    gappy: set[str]  # fields that hold blanks
    unknown: set[str]  # fields that may

    @classmethod
    def of(cls, file: Path) -> "Part":
        with _opened(file) as parquet:
            about, schema = parquet.metadata, parquet.schema_arrow
        limits.check_columns(about.num_columns)
        groups = [about.row_group(g) for g in range(about.num_row_groups)]
        # Only these change their pandas type when they hold a blank.
        fickle = {f.name for f in schema if not pa.types.is_floating(f.type)}
        gappy, unknown = set(), set()
        for j in range(about.num_columns):
            if (name := about.schema.column(j).path) in fickle:
                for counts in (group.column(j).statistics for group in groups if group.num_rows):
                    if counts is None or not counts.has_null_count:
                        unknown.add(name)
                    elif counts.null_count:
                        gappy.add(name)
        stored = sum(group.total_byte_size for group in groups)
        return cls(file, [group.num_rows for group in groups], stored, schema, gappy, unknown)

    def batches(
        self, fields: list[str], size: int, start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The rows from `start` to `stop`, each batch with the number of its first."""
        edges = np.cumsum([0, *self.groups])
        stop = int(edges[-1]) if stop is None else stop
        groups = np.flatnonzero((edges[1:] > start) & (edges[:-1] < stop)).tolist()
        if not groups:
            return
        row = int(edges[groups[0]])
        with _opened(self.file) as parquet:
            for batch in parquet.iter_batches(size, groups, fields):
                first, row = row, row + len(batch)
                if row > start:
                    yield max(first, start), batch[max(0, start - first) : stop - first]
                if row >= stop:
                    return


class Parquet:
    """Folders named key=value give their files a column of that value.

    Text that spells dates or formatted numbers is read as in a CSV file, one way for all blocks.
    """

    def __init__(self, path: Path, options: Options) -> None:
        self.name, self.options = path.name, options
        self.parts = [Part.of(file) for file in (_files(path) if path.is_dir() else [path])]
        self.schema = _shared_schema(self.parts)
        self.n_rows = sum(sum(part.groups) for part in self.parts)
        self.keys = _keys([part.file.relative_to(path) for part in self.parts], self.schema)
        self.index = (self.schema.pandas_metadata or {}).get("index_columns", [])
        self.empty = self._frame(self.schema.empty_table(), 0, 0)
        self.names: list[Name] = self.empty.columns.tolist()
        fields = [name for name in self.schema.names if name not in self.index]
        last = len(self.names) - self.keys.shape[1]
        self.fields = dict(zip(self.names[last - len(fields) : last], fields, strict=True))

    def read(self) -> pd.DataFrame:
        size = max(sum(part.stored for part in self.parts), 8 * self.n_rows * len(self.names))
        limits.check_bytes(size, self.name, way_out=limits.STREAM)
        frames = list(self.frames(0, self.n_rows, self.names, max(1, self.n_rows)))
        return pd.concat(frames or [self.empty], ignore_index=True)

    def frames(
        self, start: int, stop: int, names: Sequence[Name], size: int
    ) -> Iterator[pd.DataFrame]:
        wanted = {self.fields.get(name) for name in names}
        asked = [f for f in self.schema if f.name in wanted or f.name in self.index]
        schema = pa.schema(asked or [self.schema[0]], self.schema.metadata)
        dtypes = {name: self._dtypes[name] for name in names if name in self._dtypes}
        for place, part in enumerate(self.parts):
            for row, batch in part.batches(schema.names, size, start, stop):
                table = pa.table(batch).select(schema.names).cast(schema)
                frame = self._frame(table, place, row)[list(names)]
                for name, dtype in dtypes.items():
                    if isinstance(dtype, pd.ArrowDtype):
                        frame[name] = pd.array(table[self.fields.get(name, name)], dtype)
                    frame[name] = _as_type(frame[name], dtype)
                yield self._respelled(frame)
            start, stop = start - sum(part.groups), stop - sum(part.groups)

    def field_of(self, name: Name) -> str:
        return self.fields.get(name, str(name))

    def stored(
        self, names: Sequence[Name], as_file: bool = False
    ) -> Callable[[pd.DataFrame], pa.Table]:
        """A function that is given each block in turn, and returns these columns as stored.

        `as_file` keeps the order of the fields, an index with no name, and pandas' metadata.
        """
        fields = [self.field_of(name) for name in names]
        schema = pa.schema([f for f in self.schema if as_file or f.name in fields])
        batches = (batch for part in self.parts for _, batch in part.batches(schema.names, 2**12))
        held = schema.empty_table()

        def rows_of(block: pd.DataFrame) -> pa.Table:
            nonlocal held
            parts, count = [held], len(held)
            while schema.names and count < len(block):
                parts.append(pa.table(next(batches)).select(schema.names).cast(schema))
                count += len(parts[-1])
            held = pa.concat_tables(parts)
            table, held = held[: len(block)], held[len(block) :]
            columns = dict(zip(schema, table.columns, strict=True))
            for name, field in zip(names, fields, strict=True):
                if field not in schema.names:  # a folder's key, or a range that pandas noted
                    cells = pa.array(block[name], from_pandas=True)
                    columns[pa.field(field, cells.type)] = cells
            table = pa.table(list(columns.values()), schema=pa.schema(list(columns)))
            return (
                table.replace_schema_metadata(self._metadata) if as_file else table.select(fields)
            )

        return rows_of

    @cached_property
    def _metadata(self) -> dict[bytes, bytes | str]:
        """The file's own, less what would not hold once rows or columns are added."""
        metadata = dict(self.schema.metadata or {})
        if pandas := self.schema.pandas_metadata:
            changed = {"index_columns": index_fields(self.schema), "column_indexes": []}
            metadata[b"pandas"] = json.dumps(pandas | changed)
        return metadata

    def _frame(self, table: pa.Table, place: int, row: int) -> pd.DataFrame:
        frame = table.to_pandas()
        if any(isinstance(span, dict) and span["name"] for span in self.index):  # a range
            [span] = self.parts[place].schema.pandas_metadata["index_columns"]
            numbers = span["start"] + span["step"] * np.arange(row, row + len(frame))
            frame.index = pd.Index(numbers, name=span["name"])
        frame = with_plain_names(with_index_columns(frame))
        for key, values in self.keys.items():
            frame[key] = values.array.take(np.full(len(frame), place))
        return frame

    @cached_property
    def _dtypes(self) -> dict[Name, Any]:
        """The types that depend on all the rows: on whether any is blank, or on the categories."""
        found: dict[Name, Any] = {}
        for name, dtype in self.empty.dtypes.items():
            if (field := self.fields.get(name, name)) not in self.schema.names:
                continue
            if isinstance(dtype, pd.CategoricalDtype):
                levels: dict[Any, None] = {}
                for cells in self._column(field, self.parts):
                    own = cells.cast(self.schema.field(field).type).dictionary
                    levels |= dict.fromkeys(own.to_pylist())
                found[name] = pd.CategoricalDtype(list(levels), dtype.ordered)
            elif isinstance(dtype, np.dtype) and dtype.kind in "biu":
                unknown = [part for part in self.parts if field in part.unknown]
                if any(field in part.gappy for part in self.parts) or any(
                    cells.null_count for cells in self._column(field, unknown)
                ):
                    found[name] = object if dtype.kind == "b" else float
                    if dtype.itemsize == 8 and self._is_long(field):
                        found[name] = pd.ArrowDtype(self.schema.field(field).type)
        return found

    def _is_long(self, field: Any) -> bool:
        """Whether floats would round its whole numbers, as they would long identifiers."""
        ends = (pc.min_max(cells).as_py().values() for cells in self._column(field, self.parts))
        return any(abs(end or 0) > 2**53 for pair in ends for end in pair)

    def _respelled(self, frame: pd.DataFrame) -> pd.DataFrame:
        for name in frame.columns.intersection(list(self.spellings)):
            cells = _trimmed(pa.array(frame[name], from_pandas=True))
            frame[name] = self.spellings[name].parse(cells)
        frame.attrs = without_notes(frame.attrs) | table_attrs(self.spellings)
        return frame

    @cached_property
    def spellings(self) -> dict[Name, Spelling]:
        """Of the columns of text that are read as numbers, dates or durations."""

        def blocks(field: Any) -> Iterator[pa.Array]:
            return map(_trimmed, self._column(field, self.parts))

        text, given = {f.name for f in self.schema if f.type in _TEXT}, self.options
        fields = {name: self.fields.get(name, name) for name in self.names}
        columns = {name: blocks(field) for name, field in fields.items() if field in text}
        return parsed_text(columns, given.markers(self.names), given.decimal, given.dayfirst)

    def _column(self, field: Any, parts: list[Part]) -> Iterator[pa.Array]:
        return (batch[field] for part in parts for _, batch in part.batches([field], 2**18))


@contextmanager
def _opened(file: Path) -> Iterator[ParquetFile]:
    # An open file, so that Arrow cannot take the user's path for a URL.
    with reading(file), pa.OSFile(str(file)) as stream:
        # In nanoseconds, Spark's timestamps would overflow after the year 2262.
        yield ParquetFile(
            stream, buffer_size=_BUFFER, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )


def _trimmed(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Text as a CSV file's grid holds it."""
    text = pa.chunked_array([cells]).cast(pa.large_string()).fill_null("")
    return pc.utf8_trim_whitespace(text).combine_chunks()


def _as_type(cells: pd.Series, dtype: Any) -> pd.Series:
    if isinstance(dtype, pd.CategoricalDtype):  # astype overlooks a change of order
        return cells.cat.set_categories(dtype.categories)
    return cells.astype(dtype)


def _files(folder: Path) -> list[Path]:
    """The data files, with part-2 before part-10."""
    for parent in folder.resolve().parents:
        _refuse_versioned(parent)
    files = list(_walk(folder, set()))
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files; give the path of a file.")
    return sorted(files, key=lambda f: (re.sub(r"\d+", lambda m: m[0].zfill(20), str(f)), f))


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Unlike `rglob`, this follows links and does not pass over what it cannot open."""
    _refuse_versioned(folder)
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if re.match(r"\.|_[^=]*$", path.name):
            continue
        if path.is_dir():
            yield from [] if path.resolve() in seen else _walk(path, seen)
        elif path.suffix.lower() in PARQUET or _starts_as_parquet(path):
            yield path


def _refuse_versioned(folder: Path) -> None:
    for kind, log in _VERSIONED.items():
        if any(folder.glob(log)):
            raise InputError(
                f"{folder} is {kind} table, whose files may hold deleted rows; "
                "export it as Parquet to another folder."
            )


def _starts_as_parquet(file: Path) -> bool:
    """Hive and Athena write files with no suffix."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _shared_schema(parts: list[Part]) -> pa.Schema:
    first = parts[0]
    for part in parts[1:]:
        odd = set(first.schema.names) ^ set(part.schema.names)
        if odd := {name for name in odd if not name.startswith("__index_level_")}:
            raise InputError(
                f"{first.file} and {part.file} differ in the columns {some(sorted(odd))}; "
                "give a folder that holds one table."
            )
    schema = pa.unify_schemas([part.schema for part in parts], promote_options="permissive")
    fields = [f for f in schema if not f.name.startswith("__index_level_") or len(parts) == 1]
    return pa.schema(fields, schema.metadata)


def _keys(files: list[Path], schema: pa.Schema) -> pd.DataFrame:
    """One row for each file, with the values that its folders name."""
    from pyarrow.dataset import HivePartitioning, get_partition_keys

    folders = [name for file in files for name in file.parts[:-1] if "=" in name]
    keys = dict.fromkeys(name.partition("=")[0] for name in folders)
    fields = pa.schema([(key, pa.string()) for key in keys if key not in schema.names])
    paths = [HivePartitioning(fields).parse(file.as_posix()) for file in files] if fields else []
    table = pa.Table.from_pylist(list(map(get_partition_keys, paths)), fields).to_pandas()
    for key, values in table.items():
        if values.dropna().str.fullmatch(r"-?(0|[1-9]\d{0,17})").all():
            table[key] = pd.to_numeric(values)
    return table
