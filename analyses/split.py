"""Which columns are fitted, which one is the label, and which rows are held out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..ppl_models.errors import InputError
from .tables.files.frames import image_shape, plain_name
from .tables.identities import FEW_LEVELS, NAMES, identity_of
from .tables.text.series import to_seconds

TEST_SHARE = 0.2
MOST_TEST_ROWS = 10_000
FEWEST_ROWS = 10
SMALL, FOLDS = 1000, 4  # a table of fewer rows is cross-validated


@dataclass(frozen=True)
class Chosen:
    frame: pd.DataFrame  # the columns that a model may see
    labels: pd.Series | None
    left_out: dict[Any, str]  # every other column, and why
    group: pd.Series | None
    time: pd.Series | None

    def split(self, seed: int) -> "Split":
        return split_rows(self.frame, seed, self.group, self.time)


def choose_columns(
    frame: pd.DataFrame,
    label: Any = None,
    columns: Any = None,
    exclude: Any = None,
    group: Any = None,
    time: Any = None,
) -> Chosen:
    """Keep `columns` (all by default), less `exclude`, the label, the group and the time."""
    wanted = set(frame.columns if columns is None else find_columns(frame, columns))
    left_out = {name: "not asked for" for name in frame.columns if name not in wanted}
    left_out |= dict.fromkeys(find_columns(frame, exclude), "excluded")
    labels = find_labels(frame, label)
    if labels is not None and np.ndim(label) == 0:
        left_out[labels.name] = "the label"
    splitting = [None if n is None else frame[find_columns(frame, n)[0]] for n in (group, time)]
    left_out |= {cells.name: "used to split" for cells in splitting if cells is not None}
    if len(left_out) == frame.shape[1]:
        raise InputError("No column is left to fit; exclude fewer, or choose more.")
    return Chosen(frame.drop(columns=list(left_out)), labels, left_out, *splitting)


def likely_group(frame: pd.DataFrame, spoken_for: Iterable[Any]) -> Any:
    """An identifier that repeats, as a patient's does over visits. Its rows are not independent."""
    taken, found = {str(plain_name(name)) for name in spoken_for}, {}
    for name, cells in frame.items():
        if str(name) not in taken and (identity := identity_of(cells)) and not cells.hasnans:
            sizes = cells.value_counts()
            if FEW_LEVELS < (sizes > 0).sum() < 0.9 * len(frame) > 5 * sizes.max():
                found[name] = identity
    return min(found, key=lambda name: found[name] == NAMES, default=None)  # people share names


def find_labels(frame: pd.DataFrame, label: Any) -> pd.Series | None:
    """A label is a column's name or one value for each row. Images may bring their own."""
    if label is None:
        return frame["label"] if image_shape(frame) and "label" in frame else None
    if np.ndim(label := name_or_values(frame, label)) == 0:
        return _without_identities(frame[find_columns(frame, label)[0]])
    if np.shape(label) != (len(frame),):
        raise InputError(
            f"label has shape {np.shape(label)}, but there are {len(frame)} rows; "
            "give one value for each row, or the name of a column."
        )
    return pd.Series(np.asarray(label), frame.index, name=getattr(label, "name", None) or "label")


def _without_identities(labels: pd.Series) -> pd.Series:
    """A label's values are printed in the report, so people are numbered instead."""
    if not identity_of(labels):
        return labels
    numbers = pd.Series(pd.factorize(labels)[0] + 1, labels.index, name=labels.name)
    return numbers.map("no. {}".format).where(labels.notna())


def find_columns(frame: pd.DataFrame, names: Any) -> list[Any]:
    """The frame's own names for one name or several. "3" finds the column numbered 3."""
    if names is None:
        return []
    names = name_or_values(frame, names)
    several = isinstance(names, Iterable) and not isinstance(names, str)
    known = {str(name): name for name in frame.columns}
    asked = [str(plain_name(name)) for name in (names if several else [names])]
    for name in asked:
        if name not in known:
            near = get_close_matches(name, known, n=5) or list(known)[:8]
            raise InputError(f"There is no column {name!r}; try {', '.join(map(repr, near))}.")
    return [known[name] for name in asked]


def name_or_values(frame: pd.DataFrame, given: Any) -> Any:
    """A tuple that is a label of a MultiIndex stands for that one column."""
    return plain_name(given) if isinstance(given, tuple) and plain_name(given) in frame else given


def find_types(frame: pd.DataFrame, types: Mapping[Any, str] | None) -> dict[Any, str]:
    """Overrides of column types, under the frame's own names."""
    return {find_columns(frame, name)[0]: kind for name, kind in (types or {}).items()}


class Split(NamedTuple):
    folds: np.ndarray  # the fold that tests each row, from 0; −1 if it only ever trains
    groups: np.ndarray  # rows that share a number are not independent
    how: str

    @property
    def n_folds(self) -> int:
        return int(self.folds.max()) + 1


def split_rows(frame: pd.DataFrame, seed: int, group: Any = None, time: Any = None) -> Split:
    """Deal rows into folds, with copies and each `group` on one side. Both are a value per row.

    With `time`, the latest fifth is held out. Else a small table is cross-validated, and a large
    one has a fifth held out at random.
    """
    if len(frame) < FEWEST_ROWS:
        raise InputError(
            f"An analysis holds rows out, so it needs at least {FEWEST_ROWS}, "
            f"and the table has {len(frame)}; give more rows, or fit one model."
        )
    groups = copies(frame) if group is None else _joined(copies(frame), group)
    sizes, wanted = np.bincount(groups), min(round(TEST_SHARE * len(frame)), MOST_TEST_ROWS)
    order = np.random.default_rng(seed).permutation(len(sizes))
    folds = np.full(len(sizes), -1)
    if time is not None:
        moments = _moments(time)
        # A group that began before the cut stays in training whole.
        began = pd.Series(moments).groupby(groups).min().to_numpy()
        folds[began >= np.sort(moments)[-wanted]] = 0
        if group is not None and not (folds == 0).any():
            raise InputError(
                f"Every group of {group.name!r} begins before the latest fifth of {time.name!r}, "
                "so none can be held out whole; split by the group or by the time, not both."
            )
        how = f"the latest by '{time.name}'"
    elif len(frame) < SMALL and len(sizes) >= FOLDS:
        for largest in order[np.argsort(-sizes[order], kind="stable")]:
            folds[largest] = np.bincount(folds + 1, sizes, FOLDS + 1)[1:].argmin()
        folds, how = FOLDS - 1 - folds, f"{FOLDS}-fold cross-validation"
    else:
        order = order[
            sizes[order] <= max(wanted, sizes.min())
        ]  # a larger one would be the whole set
        folds[order[sizes[order].cumsum() - sizes[order] < wanted]] = 0
        how = "a random split"
    if not 1 < (folds[groups] == 0).sum() < len(frame) - 1:
        raise InputError("Too few rows, groups or times differ for some to be held out; give more.")
    return Split(folds[groups], groups, how + ("" if group is None else f" of '{group.name}'"))


def _joined(copies: np.ndarray, group: pd.Series) -> np.ndarray:
    """Number the sets of rows that a chain of copies and groups connects."""
    if group.isna().any():
        raise InputError(f"The group column {group.name!r} has blanks; fill them in.")
    n, codes = len(copies), pd.factorize(group)[0]
    links = coo_array((np.ones(n), (copies, n + codes)), shape=(2 * n, 2 * n))
    return pd.factorize(connected_components(links, directed=False)[1][copies])[0]


def _moments(time: pd.Series) -> np.ndarray:
    moments = (
        time.to_numpy(float, na_value=np.nan) if time.dtype.kind in "iuf" else to_seconds(time)
    )
    if np.isnan(moments).any():
        raise InputError(f"The time column {time.name!r} needs a date or a number in every row.")
    return moments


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
