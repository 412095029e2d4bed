"""The typing of numbers. They are continuous unless there is a clear reason."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from ...ppl_models.errors import InputError
from .columns import Column, Name
from .gross import fences, is_code
from .steps import EPS, decimal_places, recording_grid

ENOUGH_ROWS = 20  # to tell a flag from a measurement that happened to take two values
MANY_COLUMNS = 20
FEW_VALUES, PILE = 12, 3  # a scale has so few values, or so many rows at its very end
_LARGEST = 1e300

# What each type asks of its cells, in words and as a test.
DOMAINS = {
    "count": ("whole numbers from 0", lambda x: (x >= 0) & (x == np.round(x))),
    "positive": ("numbers above 0", lambda x: x > 0),
    "proportion": ("numbers from 0 to 1", lambda x: np.abs(x - 0.5) <= 0.5 + 1e-6),
}


@dataclass(frozen=True)
class Tally:
    """A column's distinct numbers in order, and the weight of the rows that hold each."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray, weights: np.ndarray | None) -> "Tally":
        seen = ~np.isnan(numbers)
        if weights is None:
            values, counts = np.unique(numbers[seen], return_counts=True)
            return cls(values, counts.astype(float))
        values, rows = np.unique(numbers[seen], return_inverse=True)
        return cls(values, np.bincount(rows, weights[seen]))

    @property
    def rows(self) -> float:
        return float(self.counts.sum())

    @property
    def exceptions(self) -> float:
        """The rows that differ from the commonest value."""
        return self.rows - float(self.counts.max())

    @property
    def whole(self) -> bool:
        return bool((self.values == self.values.round()).all())

    @property
    def distinct(self) -> int:
        return len(self.values)

    @property
    def decimals(self) -> int | None:
        return decimal_places(self.values)

    def within(self, low: float, high: float) -> "Tally":
        kept = (low <= self.values) & (self.values <= high)
        return Tally(self.values[kept], self.counts[kept])

    def grid(self) -> tuple[float, float]:
        return recording_grid(self.values, self.counts)

    def moments(self, logged: bool) -> tuple[float, float]:
        """The mean and standard deviation, of the numbers or of their logarithms."""
        values = np.log(self.values) if logged else self.values
        span = values[-1] - values[0] or 1.0
        unit = (values - values[0]) / span  # so that neither offsets nor extreme units cost digits
        mean = self.counts @ unit / self.rows
        sd = span * np.sqrt(self.counts @ np.square(unit - mean) / self.rows)
        return float(values[0] + span * mean), float(sd)


def check_cells(name: Name, kind: str, numbers: np.ndarray) -> None:
    """Refuse infinities, and numbers that a column of this type cannot hold."""
    if (huge := np.abs(numbers) > _LARGEST).any():
        raise InputError(
            f"Column {name!r} holds {numbers[huge][0]:g}, and an infinite or nearly infinite "
            "value cannot be fitted; replace it with a number or a blank."
        )
    if kind in DOMAINS:
        words, allows = DOMAINS[kind]
        if (outside := ~allows(numbers) & ~np.isnan(numbers)).any():
            raise InputError(
                f"Column {name!r} holds {numbers[outside][0]:g}, but its type {kind!r} needs "
                f"{words}; mend the cell, or fit with the type 'continuous'."
            )


def default_types(tallies: dict[Name, Tally]) -> dict[Name, str]:
    """The type of each number column that the user left open, judged among its neighbours."""
    if _is_count_matrix(tallies.values()):
        return dict.fromkeys(tallies, "count")
    graded = sum(len(tally.values) > 2 for tally in tallies.values())
    measurements = graded >= max(MANY_COLUMNS, 0.75 * len(tallies))

    def is_flag(tally: Tally) -> bool:
        if 2 < len(tally.values) <= FEW_VALUES and np.abs(tally.values).max() <= _LARGEST:
            tally = tally.within(*fences(tally.values, tally.counts))
        # Among many measurements, two values with one of them rare is a dim pixel, not a flag.
        rare = tally.exceptions < min(ENOUGH_ROWS, 0.1 * tally.rows)
        return len(tally.values) == 2 and tally.rows >= ENOUGH_ROWS and not (measurements and rare)

    return {name: "binary" if is_flag(t) else "continuous" for name, t in tallies.items()}


def number_column(column: Column, tally: Tally, scale: bool) -> Column:
    """Fill in a typed column's centre, scale and grid, or set it aside if it is constant."""
    check_cells(column.name, column.type, tally.values)
    if column.type != "proportion":
        column, tally = _fenced(column, tally)
    low, high = float(tally.values[0]), float(tally.values[-1])
    if high - low <= 4 * EPS * abs(high):
        slack = 1e-12 * abs(high) if column.timed else 1e-7 * abs(high) * (not tally.whole)
        return replace(column, aside="constant", centre=low, slack=slack)
    if column.type == "binary":
        return replace(column, centre=low, scale=high - low, levels=(low, high))
    if column.type == "count":
        return replace(column, decimals=0)

    (step, origin), decimals = tally.grid(), tally.decimals
    if decimals is not None and abs(round(step, decimals) - step) < 0.01 * step:
        step = round(step, decimals)
    note = column.note or _sentinel(tally)
    column = replace(column, step=step, origin=origin, decimals=decimals, note=note)
    if column.type == "proportion":
        return replace(column, bounds=(0.0, 1.0))
    if column.type == "continuous" and tally.rows >= ENOUGH_ROWS:
        column = replace(column, bounds=_bounds(tally, decimals))
    if column.type == "positive":  # the grid of the logarithms is finest at the top
        least = 0.0 if decimals is None else 10.0**-decimals
        column = replace(column, step=step / high, bounds=(least, _LARGEST))
    if not scale:
        return column
    centre, sd = tally.moments(column.type == "positive")
    return replace(column, centre=centre, scale=max(sd, column.step / 2))


def _fenced(column: Column, tally: Tally) -> tuple[Column, Tally]:
    """The column with its fences, and the tally of the numbers between them."""
    low, high = fences(tally.values, tally.counts)
    if column.type == "positive":  # its logarithms are fitted, so a tiny number is far out too
        low = max(low, math.exp(fences(np.log(tally.values), tally.counts)[0]))
    if (low, high) != (-math.inf, math.inf):
        column = replace(column, fences=(max(low, -_LARGEST), min(high, _LARGEST)))
    beyond = (tally.values < low) | (tally.values > high)
    if not beyond.any():
        return column, tally
    count = math.ceil(tally.counts[beyond].sum())
    named = "" if column.timed else f", such as {tally.values[beyond][-1]:.12g}"
    note = f"cells far from all the others are scored but not fitted ({count:,}{named})"
    return replace(column, gross=count, note=note), tally.within(low, high)


def _bounds(tally: Tally, decimals: int | None) -> tuple[float, ...]:
    """Where made-up numbers must stop: at the ends of a scale, and short of 0 for an amount.

    Numbers between 0 and 1 are taken to be shares, which stop at 1.
    """
    low, high = float(tally.values[0]), float(tally.values[-1])
    closed = (tally.counts[[0, -1]] >= PILE) | (len(tally.values) <= FEW_VALUES)
    if not closed[0]:
        low = -_LARGEST if low < 0 else low / 2
        if decimals is not None and low > 0:
            low = round(math.ceil(round(low * 10**decimals, 6)) / 10**decimals, decimals)
    if not closed[1]:
        high = 1.0 if low >= 0 and 0.5 < high <= 1 else _LARGEST
    bounds = low, high
    return () if bounds == (-_LARGEST, _LARGEST) else bounds


def _is_count_matrix(tallies: Collection[Tally]) -> bool:
    """Many columns of whole numbers, largely zeros, that do not pile up at a common ceiling."""
    graded = [tally for tally in tallies if len(tally.values) > 2]
    if len(graded) < MANY_COLUMNS or not all(t.values[0] >= 0 and t.whole for t in tallies):
        return False
    cells = sum(tally.rows for tally in graded)
    zeros = sum(tally.counts[0] for tally in graded if tally.values[0] == 0)
    ceiling = np.quantile([tally.values[-1] for tally in graded], 0.9, method="lower")
    piles = [tally.counts[-1] for tally in graded if tally.values[-1] == ceiling]
    capped = len(piles) >= len(graded) / 3 and sum(piles) >= 0.03 * (cells - zeros)
    return zeros >= 0.4 * cells and not capped


def _sentinel(tally: Tally) -> str:
    """A note on an extreme such as −999 that stands apart from the other values."""
    values = tally.values
    if len(values) < 4:
        return ""
    for end, neighbour, far in ((0, 1, -1), (-1, -2, 0)):
        spelled = f"{values[end]:.12g}"
        gap, rest = abs(values[end] - values[neighbour]), abs(values[neighbour] - values[far])
        apart = gap > rest * (max(0.05, 3 / len(values)) if tally.counts[end] > 1 else 1)
        if apart and is_code(values[end]):
            return (
                f"{spelled} (in {tally.counts[end] / tally.rows:.1%} of the cells) may mark a "
                "blank; it is fitted as a number unless it is listed in na_values (--na)"
            )
    return ""
