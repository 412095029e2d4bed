"""All the rows of a large table, counted in one pass, so that a sample can be typed for them."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from . import limits
from .cells import is_nested
from .columns import Column, Name
from .frames import image_shape
from .images import image_columns
from .number_types import Tally
from .rules import Survey, as_numbers
from .sketches import Numbers, Words

if TYPE_CHECKING:
    from .sources import Source


class Census:
    """`Schema.infer` takes one in place of the weights of a sample's rows."""

    def __init__(self, source: "Source") -> None:
        self.source = source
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
                numbers.add(as_numbers(cells, dated))
            elif is_nested(cells):
                self.nested.add(name)
            else:
                self.words.setdefault(name, Words()).add(cells)

    def columns(self, sample: pd.DataFrame, types: Mapping[Name, str], scale: bool) -> list[Column]:
        shape = image_shape(sample)
        if shape is None:
            return _Counted(sample, types, self).columns(scale)
        rows = pd.concat([sample, *(row for _, row in self.pixels.values())])
        columns = zip(image_columns(rows, shape, types, scale, None), self.blanks, strict=True)
        return [c if c.aside else replace(c, blanks=round(blanks)) for c, blanks in columns]

    def words_of(self, name: Name) -> Words:
        """A column of numbers is read again, as only the user can have made it categories."""
        if name not in self.words:
            self.words[name] = Words()
            for block in self.source.select([name]):
                self.words[name].add(block[name])
        return self.words[name]

    def numbers_of(self, name: Name, dated: bool) -> Numbers:
        """A column of text is read again, now that it is known to spell numbers or dates."""
        if (name, dated) not in self.numbers:
            self.numbers[name, dated] = Numbers(self.most)
            for block in self.source.select([name]):
                self.numbers[name, dated].add(as_numbers(block[name], dated))
        return self.numbers[name, dated]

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


class _Counted(Survey):
    """Only linear relations and repeated rows are judged from the sample itself."""

    def __init__(self, sample: pd.DataFrame, types: Mapping[Name, str], census: Census) -> None:
        super().__init__(sample, types, None)
        self.census, self.rows = census, float(census.source.n_rows)

    def _blanks(self, cells: pd.Series) -> int:
        return round(self.census.blanks[self.frame.columns.get_loc(cells.name)])

    def _nested(self, cells: pd.Series) -> bool:
        return cells.name in self.census.nested

    def _tally(self, cells: pd.Series, numbers: np.ndarray, dated: bool) -> Tally:
        if cells.name in self.census.words and (words := self.census.words[cells.name]).exact:
            spellings = pd.Series(words.spellings, name=cells.name)
            return Tally.of(as_numbers(spellings, dated), words.counts)
        return self.census.numbers_of(cells.name, dated).tally(numbers)

    def _spelled(self, cells: pd.Series) -> tuple[Any, np.ndarray]:
        words = self.census.words_of(cells.name)
        return words.spellings, words.counts * (
            1 if words.exact else words.rows / words.counts.sum()
        )

    def _distinct(self, name: Name, listed: int) -> int:
        words = self.census.words[name]
        return listed if words.exact else words.distinct.count

    def _distinct_rows(self) -> float:
        return super()._distinct_rows() * self.rows / len(self.frame)
