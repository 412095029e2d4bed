"""What typing needs to know of one column, gathered block by block in bounded memory.

The sketches of two runs of rows can be joined, which uses up both.
"""

from dataclasses import astuple, dataclass
from math import hypot, sqrt
from typing import Any

import numpy as np
import pandas as pd

from .cells import spelled
from .limits import MAX_CATEGORIES
from .number_types import Tally

MOST_SPELLINGS = 4 * MAX_CATEGORIES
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
    """A column's whole tally while it has at most `most` values, and then only its two ends."""

    def __init__(self, most: int) -> None:
        self.most, self.exact = most, True
        self.kept = Tally(np.empty(0), np.empty(0))
        self.plain, self.logged = Moments(), Moments()
        self.origin = 0.0  # of the plain moments, so that an offset costs no digits
        self.decimals: int | None = 0
        self.distinct = Distinct()  # of whole numbers, which may be identifiers

    def add(self, numbers: np.ndarray) -> None:
        self._add(Tally.of(numbers, None))

    def joined(self, other: "Numbers") -> "Numbers":
        if self.exact or other.exact:
            listed, rest = (other, self) if other.exact else (self, other)
            rest._add(listed.kept)
            return rest
        self.kept = _ends(_merged(self.kept, other.kept))
        rows, mean, sd = astuple(other.plain)
        self.plain = self.plain.joined(rows, mean + (other.origin - self.origin), sd)
        if self.kept.values[0] > 0:
            self.logged = self.logged.joined(*astuple(other.logged))
        self.decimals = _finer(self.decimals, other.decimals)
        self.distinct.keep(other.distinct.hashes)
        return self

    def _add(self, block: Tally) -> None:
        if len(block.values) == 0:
            return
        if self.exact:
            block = self.kept = _merged(self.kept, block)
            if len(block.values) <= self.most:
                return
            self.exact, self.kept, self.origin = False, _ends(block), float(block.values[0])
        else:
            self.kept = _ends(_merged(self.kept, _ends(block)))
        with np.errstate(all="ignore"):  # an infinity is refused later, if it is to be fitted
            shifted = Tally(block.values - self.origin, block.counts)
            self.plain = self.plain.joined(block.rows, *shifted.moments(False))
            if self.kept.values[0] > 0:
                self.logged = self.logged.joined(block.rows, *block.moments(True))
            if self.decimals is not None:
                self.decimals = _finer(self.decimals, block.decimals)
        if self.decimals == 0:
            self.distinct.add(block.values)

    def tally(self, sampled: np.ndarray) -> Tally:
        """The column's tally. A sample of its cells stands in for the values that were not kept."""
        if self.exact:
            return self.kept
        sample, ends = Tally.of(sampled, None), self.kept
        inner = (ends.values[1] < sample.values) & (sample.values < ends.values[2])
        middle = Tally(sample.values[inner], sample.counts[inner])
        if not inner.any():
            middle = Tally(ends.values[1:3].mean(keepdims=True), np.ones(1))
        middle = Tally(middle.values, middle.counts * (self.plain.rows - ends.rows) / middle.rows)
        both = _merged(ends, middle)
        return Sketch(both.values, both.counts, self, sample)


@dataclass(frozen=True)
class Sketch(Tally):
    """A tally whose ends, moments and decimals are exact, and whose middle is a sample."""

    numbers: Numbers
    sample: Tally

    @property
    def whole(self) -> bool:
        return self.numbers.decimals == 0

    @property
    def distinct(self) -> int:
        return self.numbers.distinct.count

    @property
    def decimals(self) -> int | None:
        return self.numbers.decimals

    def grid(self) -> tuple[float, float]:
        if len(self.sample.values) < 2 or self.sample.decimals != self.decimals:
            return 0.0, float(self.values[0])  # some cell is finer than the sample shows
        return self.sample.grid()

    def moments(self, logged: bool) -> tuple[float, float]:
        found = self.numbers.logged if logged else self.numbers.plain
        return found.mean + (0.0 if logged else self.numbers.origin), found.sd


def _merged(a: Tally, b: Tally) -> Tally:
    values = np.concatenate([a.values, b.values])
    order = values.argsort(kind="stable")  # which merges two sorted runs in linear time
    values, counts = values[order], np.concatenate([a.counts, b.counts])[order]
    firsts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    return Tally(values[firsts], np.add.reduceat(counts, firsts))


def _finer(a: int | None, b: int | None) -> int | None:
    return None if a is None or b is None else max(a, b)


def _ends(tally: Tally) -> Tally:
    places = [0, 1, -2, -1] if len(tally.values) > 4 else slice(None)
    return Tally(tally.values[places], tally.counts[places])
