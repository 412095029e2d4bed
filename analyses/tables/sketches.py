"""What typing needs to know of one column, gathered block by block in bounded memory.

The sketches of two runs of rows can be joined, which uses up both.
"""

from dataclasses import astuple, dataclass
from math import hypot, sqrt
from typing import Any

import numpy as np
import pandas as pd

from .files.limits import MAX_CATEGORIES
from .gross import MOST_VALUES, TAIL_VALUES
from .number_types import Tally
from .text.cells import spelled

MOST_SPELLINGS = 4 * MAX_CATEGORIES
_END = MOST_VALUES + TAIL_VALUES + 1
_HASHES = 2**14  # give the number of distinct values to within about 1%


class Distinct:
    """How many distinct values there are, judged by how closely their smallest hashes lie."""

    def __init__(self) -> None:
        self.hashes = np.empty(0, np.uint64)

    def add(self, values: Any) -> None:
        self.keep(pd.util.hash_array(np.asarray(values), categorize=False))

    def keep(self, hashes: np.ndarray) -> None:
        if len(self.hashes) == _HASHES:
            hashes = hashes[hashes < self.hashes[-1]]
        self.hashes = np.union1d(self.hashes, hashes)[:_HASHES]

    @property
    def count(self) -> int:
        if len(self.hashes) < _HASHES:
            return len(self.hashes)
        return round((_HASHES - 1) * 2.0**64 / float(self.hashes[-1]))


class Words:
    """A column's spellings and their counts: all of them, or else the first ones."""

    def __init__(self) -> None:
        self.spellings: Any = None
        self.counts = np.empty(0)
        self.rows = 0.0  # that are not blank
        self.exact, self.distinct = True, Distinct()

    def add(self, cells: pd.Series) -> None:
        spellings, counts = spelled(cells, None)
        self.rows += counts.sum()
        self.distinct.add(spellings.astype(str))
        self._list(spellings, counts)

    def joined(self, later: "Words") -> "Words":
        self.rows += later.rows
        self.distinct.keep(later.distinct.hashes)
        self._list(later.spellings, later.counts)
        self.exact &= later.exact
        return self

    def _list(self, spellings: pd.Index, counts: np.ndarray) -> None:
        if not self.exact:
            return
        if len(self.counts):
            places, spellings = pd.factorize(self.spellings.append(spellings))
            counts = np.bincount(places, np.concatenate([self.counts, counts]))
        self.spellings, self.counts = spellings[:MOST_SPELLINGS], counts[:MOST_SPELLINGS]
        self.exact = len(counts) <= MOST_SPELLINGS


@dataclass(frozen=True)
class Moments:
    rows: float = 0.0
    mean: float = 0.0
    sd: float = 0.0

    def joined(self, rows: float, mean: float, sd: float) -> "Moments":
        """Without squares, which extreme units would overflow."""
        new, gap = rows / (self.rows + rows), mean - self.mean
        sd = hypot(sqrt(1 - new) * self.sd, sqrt(new) * sd, sqrt(new * (1 - new)) * gap)
        return Moments(self.rows + rows, self.mean + new * gap, sd)


class Numbers:
    """A column's whole tally while it has at most `most` values, and then only its two ends.

    The ends are long enough to hold any gross values, which therefore stay out of the sums.
    """

    def __init__(self, most: int) -> None:
        self.most, self.end = most, min(most // 2, _END)
        self.kept = Tally(np.empty(0), np.empty(0))
        # The rest describes the values between the ends.
        self.plain, self.logged = Moments(), Moments()
        self.origin = 0.0  # of the plain moments, so that an offset costs no digits
        self.decimals: int | None = 0
        self.distinct = Distinct()  # of whole numbers, which may be identifiers

    @property
    def exact(self) -> bool:
        return not self.plain.rows

    def add(self, numbers: np.ndarray) -> None:
        self._add(Tally.of(numbers, None))

    def joined(self, other: "Numbers") -> "Numbers":
        if self.exact and not other.exact:
            return other.joined(self)
        if not other.exact:
            rows, mean, sd = astuple(other.plain)
            self.plain = self.plain.joined(rows, mean + (other.origin - self.origin), sd)
            if other.logged.rows:
                self.logged = self.logged.joined(*astuple(other.logged))
            self.decimals = _finer(self.decimals, other.decimals)
            self.distinct.keep(other.distinct.hashes)
        self._add(other.kept)
        return self

    def _add(self, block: Tally) -> None:
        if len(block.values) == 0:
            return
        self.kept = both = _merged(self.kept, block)
        if len(both.values) <= (self.most if self.exact else 2 * self.end):
            return
        ends, between = np.r_[: self.end, -self.end : 0], slice(self.end, -self.end)
        self.kept = Tally(both.values[ends], both.counts[ends])
        middle = Tally(both.values[between], both.counts[between])
        if self.exact:
            self.origin = float(middle.values[0])
        self.plain = self.joined_moments(middle, logged=False)
        if middle.values[0] > 0:
            self.logged = self.joined_moments(middle, logged=True)
        if self.decimals is not None:
            self.decimals = _finer(self.decimals, middle.decimals)
        if self.decimals == 0:
            self.distinct.add(middle.values)

    def joined_moments(self, more: Tally, logged: bool) -> Moments:
        """Of the values between the ends and some `more`."""
        if logged:
            return self.logged.joined(more.rows, *more.moments(True))
        shifted = Tally(more.values - self.origin, more.counts)
        return self.plain.joined(more.rows, *shifted.moments(False))

    def tally(self, sampled: np.ndarray) -> Tally:
        """The column's tally. A sample of its cells stands in for the values that were not kept."""
        if self.exact:
            return self.kept
        sample, ends = Tally.of(sampled, None), self.kept
        low, high = ends.values[self.end - 1 : self.end + 1]
        middle = sample.within(np.nextafter(low, high), np.nextafter(high, low))
        if not len(middle.values):
            middle = Tally(np.array([(low + high) / 2]), np.ones(1))
        both = _merged(ends, Tally(middle.values, middle.counts * self.plain.rows / middle.rows))
        return Sketch(both.values, both.counts, self, ends, sample)


@dataclass(frozen=True)
class Sketch(Tally):
    """A tally whose ends, moments and decimals are exact, and whose middle is a sample."""

    numbers: Numbers
    ends: Tally
    sample: Tally

    @property
    def whole(self) -> bool:
        return self.decimals == 0

    @property
    def distinct(self) -> int:
        return self.numbers.distinct.count + self.ends.distinct

    @property
    def decimals(self) -> int | None:
        return _finer(self.numbers.decimals, self.ends.decimals)

    def within(self, low: float, high: float) -> Tally:
        kept, ends, sample = (Tally.within(t, low, high) for t in (self, self.ends, self.sample))
        return Sketch(kept.values, kept.counts, self.numbers, ends, sample)

    def grid(self) -> tuple[float, float]:
        if len(self.sample.values) < 2 or self.sample.decimals != self.decimals:
            return 0.0, float(self.values[0])  # some cell is finer than the sample shows
        return self.sample.grid()

    def moments(self, logged: bool) -> tuple[float, float]:
        found = self.numbers.joined_moments(self.ends, logged)
        return found.mean + (0.0 if logged else self.numbers.origin), found.sd


def _merged(a: Tally, b: Tally) -> Tally:
    values = np.concatenate([a.values, b.values])
    order = values.argsort(kind="stable")  # which merges two sorted runs in linear time
    values, counts = values[order], np.concatenate([a.counts, b.counts])[order]
    firsts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    return Tally(values[firsts], np.add.reduceat(counts, firsts))


def _finer(a: int | None, b: int | None) -> int | None:
    return None if a is None or b is None else max(a, b)
