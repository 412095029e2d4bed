"""A table's own cells, written again with its blanks filled or with answers beside them."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from ..columns import Name
from .arrow_cells import with_cells
from .copy_through import Copy, Edit
from .delimited import Delimited
from .frames import with_index_columns
from .parquet import Parquet
from .source import Source
from .write import Block, Target, is_parquet_target, separator_of, write_blocks, write_text

NewCells = Mapping[Name, pd.Series]  # by column, indexed by the positions of their rows


class Filled(NamedTuple):
    """A block with its blanks filled, and the cells that this took."""

    table: pd.DataFrame
    cells: NewCells


def write_filled(
    source: Source | None, draws: Sequence[Iterable[Filled]], numbered: bool, target: Target
) -> None:
    """Write each draw's blocks. If they are `numbered`, a first column says which draw it is."""
    if source is None or source.text is None or is_parquet_target(target):
        tables = [_tables(source, blocks, is_parquet_target(target)) for blocks in draws]
        write_draws(tables, numbered, target)
        return
    text, whole = source.text, source.columns == source.reader.names
    columns = None if whole else {name: str(name) for name in source.columns}
    before = [_draw_name(source.columns)] if numbered else []
    copy = Copy(text, separator_of(target), columns, before)
    passes = [_fills(text, blocks, [str(j)] * numbered) for j, blocks in enumerate(draws, 1)]
    write_text(copy.pieces(passes, source.n_rows), target, text.encoding)


def write_draws(draws: Sequence[Iterable[Block]], numbered: bool, target: Target) -> None:
    """Write the blocks of one draw after another, as a table of its own."""
    blocks = ((number, table) for number, tables in enumerate(draws, 1) for table in tables)
    write_blocks((_with_number(table, j) if numbered else table for j, table in blocks), target)


def write_beside(
    source: Source,
    kept: Sequence[Name],
    blocks: Iterable[tuple[pd.DataFrame, pd.DataFrame]],
    target: Target,
) -> None:
    """Write the `kept` columns of each block of rows, and after them the answers for those rows."""
    first, others = next(blocks := iter(blocks)), blocks
    added, blocks = [str(name) for name in first[1].columns], chain([first], others)
    names = {name: f"{name} (kept)" if str(name) in added else str(name) for name in kept}
    if (text := source.text) and not is_parquet_target(target):
        copy = Copy(text, separator_of(target), names, after=added)
        edits = (Edit(after=row) for _, found in blocks for row in _as_cells(found, text, copy.sep))
        write_text(copy.pieces([edits], source.n_rows), target, text.encoding)
        return
    stored = source.reader.stored(list(names)) if isinstance(source.reader, Parquet) else None

    def joined(rows: pd.DataFrame, found: pd.DataFrame) -> Block:
        if stored is None:
            return pd.concat([rows[list(names)].rename(columns=names), found], axis=1)
        own = stored(rows[list(names)]).columns
        return pa.table([*own, *(pa.array(found[n]) for n in found)], [*names.values(), *added])

    write_blocks((joined(*block) for block in blocks), target)


def _fills(text: Delimited, blocks: Iterable[Filled], before: list[str]) -> Iterator[Edit]:
    """One edit for each row, with its new cells in their columns' spelling."""
    unchanged = Edit({}, before)
    for table, cells in blocks:
        by_row: dict[int, dict[int, str]] = {}
        for name, values in cells.items():
            spelled, place = text.spellings[name].format(values), text.places[name]
            for row, cell in zip(values.index.tolist(), spelled, strict=True):
                by_row.setdefault(row, {})[place] = cell
        for row in range(len(table)):
            yield Edit(by_row[row], before) if row in by_row else unchanged


def _as_cells(numbers: pd.DataFrame, text: Delimited, sep: str) -> Iterator[list[str]]:
    """Rows of numbers with the file's own decimal mark."""
    marks = {s.decimal for s in text.spellings.values() if s.kind == "number"} - {""}
    mark = max(marks) if marks else text.dialect.usual_mark or "."
    lines = numbers.to_csv(
        None, sep="\t", decimal=mark, header=False, index=False, quoting=csv.QUOTE_NONE, na_rep="NA"
    )
    for line in lines.splitlines():
        cells = line.replace("NA", "").split("\t")[: numbers.shape[1]]
        yield [f'"{cell}"' if sep in cell else cell for cell in cells] if sep == mark else cells


def _tables(source: Source | None, blocks: Iterable[Filled], typed: bool) -> Iterator[Block]:
    """A Parquet file's cells are taken as it stores them, and not as they were read."""
    if source is None or not isinstance(reader := source.reader, Parquet):
        yield from (with_index_columns(table) for table, _ in blocks)
        return
    stored = reader.stored(source.columns, as_file=typed and source.columns == reader.names)
    for table, cells in blocks:
        new = {reader.field_of(name): values for name, values in cells.items()}
        for name in cells.keys() & reader.spellings.keys():
            spelled = reader.spellings[name].format(cells[name])
            new[reader.field_of(name)] = pd.Series(spelled, cells[name].index)
        yield with_cells(stored(table), new)


def _with_number(table: Block, number: int) -> Block:
    if isinstance(table, pa.Table):
        numbers = pa.repeat(number, len(table))
        return table.add_column(0, _draw_name(table.column_names), numbers)
    table.insert(0, _draw_name(table.columns), number)
    return table


def _draw_name(names: Iterable[Name]) -> str:
    return "draw (imputed)" if "draw" in names else "draw"
