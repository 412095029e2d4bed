"""One pass over a table of any size, for its typing and a sample of its rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...inference.progress import track
from . import dependence, limits
from .census import Census
from .samples import uniform_sample
from .schema import Schema
from .sources import Source

_WITNESSES = 20  # rows kept against each linear relation that the sample wrongly suggests


@dataclass(frozen=True)
class Scan:
    schema: Schema  # of all the rows
    sample: pd.DataFrame  # uniform, in the table's order, indexed by row number
    n_rows: int


def scan(source: Source, infer: Callable[[pd.DataFrame, Any], Schema]) -> Scan:
    """Type a table by `infer(frame, weights)`, which must hand its weights to `Schema.infer`.

    A table is read again only if its sample shows a linear relation, to check it in every row.
    """
    width = len(source.columns)
    size = min(limits.SAMPLE_ROWS, source.rows_in(limits.SAMPLE_BYTES))
    if width <= dependence.MAX_COLUMNS:
        size = max(size, (dependence.ROWS_PER_COLUMN + 1) * width + 10)
    if source.n_rows <= size:
        table = source.read()
        return Scan(infer(table, None), table, len(table))
    census = Census(source)
    rows = sample = uniform_sample(source, size, 0, census.add)
    schema, checked = infer(rows, census), set[tuple[Any, ...]]()
    while (relations := _relations(schema)) - checked:
        checked |= relations
        if (witnesses := _against_relations(schema, source)).empty:
            break
        rows = pd.concat([rows, witnesses])
        schema = infer(rows, census)
    return Scan(schema, sample, source.n_rows)


def _relations(schema: Schema) -> set[tuple[Any, ...]]:
    return {(c.name, *(name for name, _ in c.terms)) for c in schema.columns if c.terms}


def _against_relations(schema: Schema, source: Source) -> pd.DataFrame:
    """The rows that break each relation most. Those with no blanks come first, as they count."""
    by_name = {column.name: column for column in schema.columns}
    found = source.head.iloc[:0]
    for block in track(source, "Checking linear relations", source.n_blocks):
        rows, worst = pd.concat([found, block]), []
        for total in (column for column in schema.columns if column.terms):
            expected = sum(k * by_name[name].to_numbers(rows[name]) for name, k in total.terms)
            miss = np.abs(total.to_numbers(rows[total.name]) - total.centre - expected)
            broken = np.flatnonzero(miss > total.slack / dependence.LENIENCE)
            blanks = rows.take(broken).isna().to_numpy().sum(1)
            worst += broken[np.lexsort([-miss[broken], blanks])[:_WITNESSES]].tolist()
        found = rows.take(sorted(set(worst)))
    return found
