"""The section on the held-out rows that the recommended model finds strangest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from . import findings
from .blocks import Block, Gallery, Panel, Table
from .plots import plot_images
from .subject import Subject

ROWS, CELLS = 8, 3
WORTH_NAMING = 0.25  # of the score of the row's strangest cell


def strangest(subject: Subject) -> Iterator[Block]:
    model, schema = subject.models[subject.leader], subject.schema
    scores = model.anomaly_score(subject.checked).rename_axis("row")
    yield Table("anomaly_scores", scores.to_frame())
    worst = scores.nlargest(ROWS)
    rows = schema.align(subject.checked).loc[worst.index]
    about = f"Of {subject.describe(subject.checked)}, those that {subject.leader} finds strangest."
    if schema.image_shape:
        figure = plot_images(schema.to_array(rows)[None], title="Strangest first")
        yield Gallery([Panel.of(figure, "The strangest images.")], about)
        return
    blame = model.explain(rows).fillna(0)
    yield Table("strange_cells", blame.rename_axis("row"))

    def cells(row: Any) -> str:
        top = blame.loc[row].nlargest(CELLS)
        named = top.index[top >= WORTH_NAMING * top.iloc[0]]
        return ", ".join(f"{column} = {_short(rows.at[row, column])}" for column in named)

    table = worst.to_frame().assign(
        above_median=worst - scores.median(), cells=list(map(cells, worst.index))
    )
    yield from findings.about_strangest(table)
    caption = (
        f"{about} Scores are in nats, and the cells are those most at odds with the rest of their "
        "row. Some rows are always the strangest; that alone does not make them wrong."
    )
    yield Table("strangest", table, caption, in_summary=True)


def _short(value: Any) -> str:
    if pd.isna(value):
        return "blank"
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)[:40]
