"""Which columns are fitted, which one is the label, and which rows are held out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from ..ppl_models.errors import InputError
from .tables.frames import image_shape

TEST_SHARE = 0.2
MOST_TEST_ROWS = 10_000
FEWEST_ROWS = 10


@dataclass(frozen=True)
class Chosen:
    frame: pd.DataFrame  # the columns that a model may see
    labels: pd.Series | None
    left_out: dict[Any, str]  # every other column, and why


def choose_columns(
    frame: pd.DataFrame, label: Any = None, columns: Any = None, exclude: Any = None
) -> Chosen:
    """Keep `columns` (all by default), less `exclude` and the label."""
    wanted = set(frame.columns if columns is None else find_columns(frame, columns))
    left_out = {name: "not asked for" for name in frame.columns if name not in wanted}
    left_out |= dict.fromkeys(find_columns(frame, exclude), "excluded")
    labels = find_labels(frame, label)
    if labels is not None and np.ndim(label) == 0:
        left_out[labels.name] = "the label"
    if len(left_out) == frame.shape[1]:
        raise InputError("No column is left to fit; exclude fewer, or choose more.")
    return Chosen(frame.drop(columns=list(left_out)), labels, left_out)


def find_labels(frame: pd.DataFrame, label: Any) -> pd.Series | None:
    """A label is a column's name or one value for each row. Images may bring their own."""
    if label is None:
        return frame["label"] if image_shape(frame) and "label" in frame else None
    if np.ndim(label) == 0:
        return frame[find_columns(frame, label)[0]]
    if np.shape(label) != (len(frame),):
        raise InputError(
            f"label has shape {np.shape(label)}, but there are {len(frame)} rows; "
            "give one value for each row, or the name of a column."
        )
    return pd.Series(np.asarray(label), frame.index, name=getattr(label, "name", None) or "label")


def find_columns(frame: pd.DataFrame, names: Any) -> list[Any]:
    """The frame's own names for one name or several. "3" finds the column numbered 3."""
    if names is None:
        return []
    several = isinstance(names, Iterable) and not isinstance(names, str)
    known = {str(name): name for name in frame.columns}
    asked = [str(name) for name in (names if several else [names])]
    for name in asked:
        if name not in known:
            near = get_close_matches(name, known, n=5) or list(known)[:8]
            raise InputError(f"There is no column {name!r}; try {', '.join(map(repr, near))}.")
    return [known[name] for name in asked]


def find_types(frame: pd.DataFrame, types: Mapping[Any, str] | None) -> dict[Any, str]:
    """Overrides of column types, under the frame's own names."""
    return {find_columns(frame, name)[0]: kind for name, kind in (types or {}).items()}


def held_out(frame: pd.DataFrame, seed: int) -> np.ndarray:
    """Mark about a fifth of the rows for testing. Copies of a row stay on one side."""
    if len(frame) < FEWEST_ROWS:
        raise InputError(
            f"An analysis holds rows out, so it needs at least {FEWEST_ROWS}, "
            f"and the table has {len(frame)}; give more rows, or fit one model."
        )
    groups = copies(frame)
    sizes = np.bincount(groups)
    wanted = min(round(TEST_SHARE * len(frame)), MOST_TEST_ROWS)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[sizes[order] <= wanted]  # a larger group would take the whole test set
    if not len(order):
        raise InputError("The table is a few rows repeated, so none can be held out; give more.")
    return np.isin(groups, order[sizes[order].cumsum() - sizes[order] < wanted])


def copies(frame: pd.DataFrame) -> np.ndarray:
    """Number the rows so that copies share a number, even under different identifiers.

    Where the columns are so coarse that a row is expected to have a twin by chance, equal rows
    are not copies, and holding them out together would hide whole cells of the table.
    """
    hashes, chance = np.zeros(len(frame), np.uint64), 1.0
    for _, cells in frame.items():
        codes = pd.factorize(cells.astype(str) if cells.dtype == object else cells)[0] + 1
        counts = np.bincount(codes)
        if counts.max() > 1 or cells.dtype.kind == "f":
            hashes = pd.util.hash_array(hashes + codes.astype(np.uint64))
            chance *= np.square(counts / len(frame)).sum()
    return np.arange(len(frame)) if chance * len(frame) > 1 else pd.factorize(hashes)[0]
