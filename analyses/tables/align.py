"""Finding the training table's columns in later data."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...ppl_models.errors import InputError
from .columns import Name


def by_position(frame: pd.DataFrame, layouts: Sequence[Sequence[Name]], model: str) -> pd.DataFrame:
    """Name the columns after the first layout that has as many."""
    for names in layouts:
        if len(names) == frame.shape[1]:
            return frame.set_axis(pd.Index(names), axis=1)
    raise InputError(
        f"X has {frame.shape[1]} features, but {model} is expecting {len(layouts[0])} "
        "features as input; give the columns that it was fitted to."
    )


def by_name(frame: pd.DataFrame, names: Sequence[Name]) -> pd.DataFrame:
    """Respell headers that differ from a wanted name only in letter case, spaces or underscores."""
    missing = [name for name in names if name not in frame.columns]
    if not missing:
        return frame
    wanted = pd.Series(missing, [_loosely(name) for name in missing], dtype=object)
    strangers = frame.columns[~frame.columns.isin(names)]
    offered = pd.Series(strangers, [_loosely(name) for name in strangers], dtype=object)
    wanted, offered = (s[~s.index.duplicated(keep=False)] for s in (wanted, offered))
    return frame.rename(columns={offered[k]: wanted[k] for k in wanted.index if k in offered})


def select(frame: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """These columns in this order, sharing the frame's memory if they lie side by side."""
    if frame.columns.equals(names):
        return frame
    places = frame.columns.get_indexer(names)
    if (places < 0).any():
        missing = some([repr(name) for name in names[places < 0].tolist()])
        raise InputError(
            f"The table lacks columns that the model needs: {missing}; add them, blank if unknown."
        )
    adjacent = (np.diff(places) == 1).all()
    return frame.iloc[:, slice(places[0], places[-1] + 1) if adjacent else places]


def check_image_shape(frame: pd.DataFrame, expected: tuple[int, ...]) -> None:
    shape = frame.attrs.get("image_shape", expected)
    if [side for side in shape if side > 1] != [side for side in expected if side > 1]:
        raise InputError(
            f"These images have shape {shape}, but the model takes {expected}; resize them."
        )


def some(items: Any, most: int = 8) -> str:
    """A list for a message, cut short if it is long."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def _loosely(name: Name) -> str:
    return re.sub(r"[\s_]+", "", str(name)).casefold()
