"""One pass over a table of any size, for its typing and a sample of its rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ...inference.ranks import Team
from . import dependence
from .census import Census, Counts
from .files import limits
from .files.samples import uniform_sample
from .files.source import Source
from .schema import Schema

_WITNESSES = 20  # rows kept against each linear relation that the sample wrongly suggests


@dataclass(frozen=True)
class Scan:
    schema: Schema  # of all the rows
    sample: pd.DataFrame  # uniform, in the table's order, indexed by row number
    n_rows: int


def scan(source: Source, infer: Callable[[pd.DataFrame, Any], Schema], team: Team) -> Scan:
    """Type a table by `infer(frame, weights)`, which must hand its weights to `Schema.infer`.

    Each rank reads its own run of rows, and all get the same result. A table is read again only
    if its sample shows a linear relation, to check it in every row.
    """
    width = len(source.columns)
    size = min(limits.SAMPLE_ROWS, source.rows_in(limits.SAMPLE_BYTES))
    if width <= dependence.MAX_COLUMNS:
        size = max(size, (dependence.ROWS_PER_COLUMN + 1) * width + 10)
    if source.n_rows <= size:
        table = source.read()
        return Scan(infer(table, None), table, len(table))
    counts, pieces = zip(*team.each(lambda: _counted(source, size, team)), strict=True)
    census = Census(source, team, reduce(Counts.joined, counts))
    rows = sample = pd.concat(chain(*pieces))
    schema, checked = infer(rows, census), set[tuple[Any, ...]]()
    while (relations := _relations(schema)) - checked:
        checked |= relations
        witnesses = pd.concat(team.each(partial(_against_relations, schema, source, team)))
        if witnesses.empty:
            break
        rows = pd.concat([rows, witnesses])
        schema = infer(rows, census)
    return Scan(schema, sample, source.n_rows)


def _counted(source: Source, size: int, team: Team) -> tuple[Counts, list[pd.DataFrame]]:
    """The counts of this rank's rows, and those of them that are in the sample."""
    counts = Counts(source)

    def blocks() -> Iterator[pd.DataFrame]:
        for block in source.share(team, "Reading"):
            counts.add(block)
            yield block

    return counts, uniform_sample(source, size, 0, blocks())


def _relations(schema: Schema) -> set[tuple[Any, ...]]:
    return {(c.name, *(name for name, _ in c.terms)) for c in schema.columns if c.terms}


def _against_relations(schema: Schema, source: Source, team: Team) -> pd.DataFrame:
    """The rows that break each relation most. Those with no blanks come first, as they count."""
    by_name = {column.name: column for column in schema.columns}
    found = source.head.iloc[:0]
    for block in source.share(team, "Checking linear relations"):
        rows, worst = pd.concat([found, block]), []
        for total in (column for column in schema.columns if column.terms):
            expected = sum(k * by_name[name].to_numbers(rows[name]) for name, k in total.terms)
            miss = np.abs(total.to_numbers(rows[total.name]) - total.centre - expected)
            broken = np.flatnonzero(miss > total.slack / dependence.LENIENCE)
            blanks = rows.take(broken).isna().to_numpy().sum(1)
            worst += broken[np.lexsort([-miss[broken], blanks])[:_WITNESSES]].tolist()
        found = rows.take(sorted(set(worst)))
    return found
