"""Stray rows: a few whose numbers are grossly at odds with each other, as when two are swapped.

A fit bends towards such a row until it looks ordinary. So each row is measured by its Mahalanobis
distance from a Gaussian of the *other* rows, and the test of `gross.py` is put to the distances.
"""

import math

import numpy as np

from .dependence import ROWS_PER_COLUMN
from .gross import FEWEST_ROWS, GROUP_ROWS, tail_index

MOST_ROWS, MOST_COLUMNS = 50_000, 64  # a row's pull on a fit falls with both
GAP = 4.0  # in units of the distances' tail index
LEAST_RATIO = 1.5  # of a stray row's distance to any other's
SLIGHT_PULL = 0.1  # the share of the variance in one direction that a row may hold unexamined
_NULL = 1e-9  # a variance that only rounding explains
_CHUNK = 2048  # rows with blanks, each of which takes a small matrix


def worth_searching(rows: int, columns: int) -> bool:
    return FEWEST_ROWS < rows <= MOST_ROWS and 0 < columns <= MOST_COLUMNS


def stray_rows(numbers: np.ndarray, weights: np.ndarray) -> dict[int, int]:
    """Each stray row, and the column most at odds with its others. Blanks are NaN."""
    columns = _usable_columns(numbers, weights)
    if not len(columns):
        return {}
    numbers = numbers[:, columns]
    complete, rows = ~np.isnan(numbers).any(1), weights.sum()
    suspects: list[int] = []
    found: dict[int, int] = {}
    # Stray rows can hide each other, so the farthest are taken out one after another.
    while True:
        fitted = weights * complete
        fitted[suspects] = 0
        try:
            distances, blame = _distances(numbers, fitted)
        except np.linalg.LinAlgError:  # the other rows alone would have no density
            return found
        order = np.argsort(-distances)
        others = order[~np.isin(order, suspects)]
        others = others[distances[others] > 0]
        if len(others) < FEWEST_ROWS:
            return found
        if suspects:
            index = tail_index(distances[others], weights[others], rows)
            if distances[suspects].min() > distances[others[0]] * max(
                LEAST_RATIO, math.exp(GAP * index)
            ):
                found = {row: int(columns[blame[row].argmax()]) for row in suspects}
        else:
            first, ordinary = distances[others[[0, GROUP_ROWS]]]
            if first**2 < SLIGHT_PULL * rows and first < LEAST_RATIO * ordinary:
                return found
        suspects.append(int(others[0]))
        if weights[suspects].sum() >= GROUP_ROWS:
            return found


def _usable_columns(numbers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As many columns as leave enough complete rows, of those that mostly vary."""
    seen = ~np.isnan(numbers)
    probe = numbers[:: 1 + len(numbers) // 1000]
    # Where most cells are equal, each of the others would seem to stray.
    quartiles = np.sort(probe, 0)[
        (np.outer([0.25, 0.75], (~np.isnan(probe)).sum(0))).astype(int), np.arange(probe.shape[1])
    ]
    columns = np.flatnonzero(quartiles[0] < quartiles[1])
    columns = columns[np.argsort(-seen[:, columns].sum(0), kind="stable")]
    complete = np.logical_and.accumulate(seen[:, columns], 1).sum(0)
    return columns[complete >= ROWS_PER_COLUMN * np.arange(1, len(columns) + 1) + FEWEST_ROWS]


def _distances(numbers: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distance as if it had no weight in `fitted`, and its cells' conditional z²."""
    blank, total = np.isnan(numbers), fitted.sum()
    centred = np.where(blank, 0, numbers - fitted @ np.nan_to_num(numbers) / total)
    spreads = np.sqrt(fitted @ np.square(centred) / total)
    centred /= np.where(spreads > 0, spreads, np.inf)
    variances, axes = np.linalg.eigh(centred.T @ (fitted[:, None] * centred) / total)
    if not variances[0] > _NULL:
        raise np.linalg.LinAlgError
    precision = axes / variances @ axes.T
    _fill(centred, blank, precision)
    pull = centred @ precision
    squares = (pull * centred).sum(1).clip(0)
    leverage = (fitted * (1 + squares) / total).clip(max=1 - _NULL)
    return np.sqrt(squares / (1 - leverage)), np.square(pull) / precision.diagonal()


def _fill(centred: np.ndarray, blank: np.ndarray, precision: np.ndarray) -> None:
    """Put each blank at its conditional mean, where it adds nothing to the distance."""
    counts = blank.sum(1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.split(alike, range(_CHUNK, len(alike), _CHUNK)):
            columns = blank[rows].nonzero()[1].reshape(-1, count)
            pull = np.take_along_axis(centred[rows] @ precision, columns, 1)
            blocks = precision[columns[:, :, None], columns[:, None]]
            centred[rows[:, None], columns] = -np.linalg.solve(blocks, pull[..., None])[..., 0]
