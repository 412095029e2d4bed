"""All the rows of a large table, counted in one pass, so that a sample can be typed for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...inference.ranks import Team
from .columns import Column, Name
from .files import limits
from .files.frames import image_shape
from .images import image_columns
from .number_types import Tally
from .rules import Survey
from .sketches import Numbers, Words
from .text.cells import is_nested
from .text.series import to_floats, to_seconds

if TYPE_CHECKING:
    from .files.source import Source


class Counts:
    """What the blocks of one run of rows hold."""

    def __init__(self, source: "Source") -> None:
        self.blanks = np.zeros(len(source.columns))
        self.nested: set[Name] = set()
        self.numbers: dict[tuple[Name, bool], Numbers] = {}  # by name, and whether read as dates
        self.words: dict[Name, Words] = {}
        self.pixels: dict[str, tuple[float, pd.DataFrame]] = {}  # the rows that decide their type
        self.most = min(2**14, max(64, source.rows_in(limits.SAMPLE_BYTES)))

    def add(self, block: pd.DataFrame) -> None:
        self.blanks += block.isna().to_numpy().sum(0)
        if shape := image_shape(block):
            self._add_images(block, prod(shape))
            return
        for name, cells in block.items():
            if cells.dtype.kind in "iufmM":
                dated = cells.dtype.kind == "M"
                numbers = self.numbers.setdefault((name, dated), Numbers(self.most))
                numbers.add(to_seconds(cells) if dated else to_floats(cells))
            elif is_nested(cells):
                self.nested.add(name)
            else:
                self.words.setdefault(name, Words()).add(cells)

    def joined(self, later: "Counts") -> "Counts":
        self.blanks += later.blanks
        self.nested |= later.nested
        for key, numbers in later.numbers.items():
            self.numbers[key] = self.numbers.get(key, Numbers(self.most)).joined(numbers)
        for name, words in later.words.items():
            self.words[name] = self.words.get(name, Words()).joined(words)
        for what, rival in later.pixels.items():
            self.pixels[what] = max(self.pixels.get(what, rival), rival, key=itemgetter(0))
        return self

    def _add_images(self, block: pd.DataFrame, size: int) -> None:
        pixels = block[list(range(size))].to_numpy()
        if pixels.dtype.kind not in "biuf":
            return
        low, high = np.fmin.reduce(pixels, 1).astype(float), np.fmax.reduce(pixels, 1).astype(float)
        least, most = np.fmin.reduce(low), np.fmax.reduce(high)
        # Of any three values, one lies between a block's extremes or is not one of the table's.
        merits = {"least": -low, "most": high, "grey": ((least < pixels) & (pixels < most)).any(1)}
        merits |= {"high least": np.where(low == least, low, np.nan)}
        merits |= {"low most": np.where(high == most, -high, np.nan)}
        if pixels.dtype.kind == "f":
            merits["fraction"] = (np.floor(pixels) < pixels).any(1)
        for what, merit in merits.items():
            row = int(np.argmax(np.where(np.isnan(merit), -np.inf, merit)))
            if merit[row] > self.pixels.get(what, (-np.inf,))[0]:
                self.pixels[what] = float(merit[row]), block.iloc[[row]].copy()


@dataclass(frozen=True)
class Census:
    """`Schema.infer` takes one in place of the weights of a sample's rows."""

    source: "Source"
    team: Team
    counts: Counts  # of all the rows

    def columns(self, sample: pd.DataFrame, types: Mapping[Name, str], scale: bool) -> list[Column]:
        shape = image_shape(sample)
        if shape is None:
            return _Counted(sample, types, self).columns(scale)
        rows = pd.concat([sample, *(row for _, row in self.counts.pixels.values())])
        found = zip(image_columns(rows, shape, types, scale, None), self.counts.blanks, strict=True)
        return [c if c.aside else replace(c, blanks=round(blanks)) for c, blanks in found]

    def words_of(self, name: Name) -> Words:
        """A column of numbers is read again, as only the user can have made it categories."""
        if name not in (words := self.counts.words):
            words[name] = self._read(name, Words(), lambda cells: cells)
        return words[name]

    def numbers_of(self, column: Column) -> Numbers:
        """A column of text is read again, now that it is known to spell numbers or dates."""
        if (key := (column.name, column.type == "date")) not in (numbers := self.counts.numbers):
            numbers[key] = self._read(column.name, Numbers(self.counts.most), column.to_numbers)
        return numbers[key]

    def _read(self, name: Name, sketch: Any, convert: Callable[[pd.Series], Any]) -> Any:
        def own() -> Any:
            for block in self.source.select([name]).blocks(self.team.rank, self.team.size):
                sketch.add(convert(block[name]))
            return sketch

        return reduce(type(sketch).joined, self.team.each(own))


class _Counted(Survey):
    """Only linear relations and repeated rows are judged from the sample itself."""

    def __init__(self, sample: pd.DataFrame, types: Mapping[Name, str], census: Census) -> None:
        super().__init__(sample, types, None)
        self.census, self.counts, self.rows = census, census.counts, float(census.source.n_rows)

    def _blanks(self, cells: pd.Series) -> int:
        return round(self.counts.blanks[self.frame.columns.get_loc(cells.name)])

    def _nested(self, cells: pd.Series) -> bool:
        return cells.name in self.counts.nested

    def _tally(self, column: Column, numbers: np.ndarray) -> Tally:
        if (words := self.counts.words.get(column.name)) and words.exact:
            spellings = pd.Series(words.spellings, name=column.name)
            return Tally.of(column.to_numbers(spellings), words.counts)
        return self.census.numbers_of(column).tally(numbers)

    def _spelled(self, cells: pd.Series) -> tuple[Any, np.ndarray]:
        words = self.census.words_of(cells.name)
        return words.spellings, words.counts * (
            1 if words.exact else words.rows / words.counts.sum()
        )

    def _distinct(self, name: Name, listed: int) -> int:
        words = self.counts.words[name]
        return listed if words.exact else words.distinct.count

    def _distinct_rows(self) -> float:
        return super()._distinct_rows() * self.rows / len(self.frame)
