"""The rows as a fit sees them: without the few outliers that would decide it for all the others."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from ...ppl_models.data import Batch
from ..tables.gross import few
from ..tables.schema import Schema
from ..tables.strays import stray_rows, worth_searching

DROPPED_SHARE = 0.01  # so few rows with outliers go whole, since blanks slow every pass


class TrainingRows(NamedTuple):
    batch: Batch
    log_jacobian: float  # the weighted sum over the rows
    schema: Schema  # with a note on any stray rows


def training_rows(
    schema: Schema,
    frame: pd.DataFrame,
    weights: np.ndarray | None = None,
    whole: bool = True,
    keep_rows: bool = False,
) -> TrainingRows:
    """Encode rows, less their outliers. Stray rows show only in a `whole` table, not in a block."""
    batch = schema.encode(frame)._replace(
        weights=None if weights is None else torch.from_numpy(weights)
    )
    cells, strays = _outliers(schema, batch, whole)
    if cells.any():
        spoiled = cells.any(1)
        if spoiled.mean() <= DROPPED_SHARE and not keep_rows:
            frame, batch = frame[~spoiled], batch.take(torch.from_numpy(~spoiled))
        else:
            frame = schema.blanked(frame, cells)
            batch = schema.encode(frame)._replace(weights=batch.weights)
    log_jacobian = float(schema.log_jacobian(frame) @ batch.counts.numpy())
    return TrainingRows(batch, log_jacobian, _noting(schema, strays))


def without_outliers(schema: Schema, frame: pd.DataFrame) -> pd.DataFrame:
    """The same rows with their outliers blank, so that none of those decides a mean score."""
    cells, _ = _outliers(schema, schema.encode(frame), whole=True)
    return schema.blanked(frame, cells) if cells.any() else frame


def _outliers(schema: Schema, batch: Batch, whole: bool) -> tuple[np.ndarray, list[int]]:
    """The gross cells and the numbers of stray rows; and for each of those, the column to blame."""
    cells = schema.beyond_fences(batch).numpy()
    if cells.any():  # many cells beyond a fence mean that these rows differ from the typed ones
        cells &= cells.sum(0) <= np.maximum(schema.gross, max(1, few(batch.n_rows)))
    numbers = np.flatnonzero([not feature.discrete for feature in schema.features])
    if schema.image_shape or not whole or not worth_searching(batch.n_rows, len(numbers)):
        return cells, []
    values = np.where(batch.observed.numpy() & ~cells, batch.values.numpy(), np.nan)
    strays = stray_rows(values[:, numbers], batch.counts.numpy())
    cells[np.ix_(np.fromiter(strays, int), numbers)] = True
    return cells, numbers[list(strays.values())].tolist()


def _noting(schema: Schema, blamed: list[int]) -> Schema:
    if not blamed:
        return schema
    columns = {column.name: column for column in schema.columns}
    for name, count in Counter(schema.fitted[j] for j in blamed).items():
        note = f"rows grossly at odds with this cell are scored but not fitted ({count})"
        if note not in (old := columns[name].note):
            columns[name] = replace(columns[name], note=f"{old}; {note}" if old else note)
    return replace(schema, columns=tuple(columns.values()))
