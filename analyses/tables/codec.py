"""The arithmetic between a table's fitted columns and a model's values, on whole blocks at once."""

from contextlib import nullcontext

import numpy as np
import pandas as pd

from ...inference.isolation import sharing_out, side_by_side
from ...ppl_models.errors import InputError
from .columns import UNSEEN, Column, Name
from .files.frames import dtypes_of
from .number_types import check_cells
from .text.cells import is_numeric

Numbers = dict[Name, np.ndarray]  # by column
CELLS_PER_CHUNK = 2**16  # so that each chunk is worked on in the cache


class Codec:
    """The fitted columns, with their settings side by side in arrays."""

    def __init__(self, columns: list[Column], images: bool) -> None:
        self.columns, self.images = columns, images
        self.names = pd.Index([column.name for column in columns])
        self.centres = np.array([column.centre for column in columns], dtype=float)
        self.scales = np.array([column.scale for column in columns], dtype=float)
        self.discrete = np.array([column.feature.discrete for column in columns])
        self.coded = np.array([column.coded for column in columns])
        self.types = types = np.array([column.type for column in columns])
        self.flags = (types == "binary") & ~self.coded
        self.logged, self.shares, self.counts = (
            types == t for t in ("positive", "proportion", "count")
        )
        self.plain = not self.coded.any() and not (types == "date").any()
        self.log_scales = np.where(self.discrete, 0.0, np.log(self.scales))

    def scaled(self, limits: list[tuple[float, ...]]) -> np.ndarray:
        """Each column's lower and upper limit as model values, (2, columns); infinite if none."""
        numbers = np.array([pair or (-np.inf, np.inf) for pair in limits]).T
        with np.errstate(divide="ignore", over="ignore"):
            numbers[:, self.logged] = np.log(numbers[:, self.logged].clip(0))
            return (numbers - self.centres) / self.scales

    def numbers(self, frame: pd.DataFrame) -> np.ndarray:
        """The cells of the fitted columns as numbers; a plain array comes back uncopied."""
        dtypes = dtypes_of(frame)
        if self.plain and all(isinstance(d, np.dtype) and is_numeric(d) for d in dtypes):
            return np.asarray(frame.to_numpy(None if len(dtypes) == 1 else float))
        pairs = zip(self.columns, frame.items(), strict=True)
        return np.array([column.to_numbers(cells) for column, (_, cells) in pairs]).T

    def unseen(self, numbers: np.ndarray) -> np.ndarray:
        """Which cells hold a category that the training rows did not."""
        unseen = np.zeros(numbers.shape, dtype=bool)
        unseen[:, self.coded] = numbers[:, self.coded] == UNSEEN
        codes = (numbers[:, self.flags] - self.centres[self.flags]) / self.scales[self.flags]
        unseen[:, self.flags] = np.abs(np.abs(codes - 0.5) - 0.5) > 1e-6
        return unseen

    def encode(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
        """Scaled values with 0 for blanks, and the mask of observed cells if any is not."""
        numbers = self.numbers(frame)
        values, mask = np.empty(numbers.shape), None
        size = max(64, CELLS_PER_CHUNK // len(self.columns))
        chunks = [slice(start, start + size) for start in range(0, len(values), size)]
        with sharing_out("cpu") if len(chunks) > 8 else nullcontext():
            blanks = side_by_side(lambda rows: self._encode(numbers[rows], values[rows]), chunks)
            for rows, blank in zip(chunks, blanks, strict=True):
                if blank is not None and blank.any():
                    mask = np.ones(values.shape, dtype=bool) if mask is None else mask
                    mask[rows] = ~blank
                    values[rows][blank] = 0.0
        return values, mask

    def log_jacobian(self, frame: pd.DataFrame, unseen_cost: float) -> np.ndarray:
        numbers = self.numbers(frame)
        total = np.full(len(numbers), -self.log_scales.sum())
        if numbers.dtype.kind == "f" and np.isnan(numbers.min()):
            total = -(~np.isnan(numbers) @ self.log_scales)
        if self.logged.any():
            self._check(numbers, self.logged)
            total -= np.nansum(np.log(numbers[:, self.logged], dtype=float), axis=1)
        if (self.coded | self.flags).any() and not self.images:
            total += unseen_cost * self.unseen(numbers).sum(1)
        return total

    def decode(
        self, values: np.ndarray, rounded: bool, restored: list[Column], known: Numbers
    ) -> pd.DataFrame:
        """A table of the `restored` columns: the fitted ones, and those that follow from them.

        A relation holds among the made-up numbers and the `known` ones, which are NaN elsewhere.
        """
        numbers = values * self.scales + self.centres
        if self.images:
            pixel = self.columns[0]
            cells = pixel.to_cells(_recorded(pixel, numbers, rounded), rounded)
            return pd.DataFrame(cells, columns=self.names, copy=False)
        numbers[:, self.logged] = np.exp(numbers[:, self.logged].clip(-700, 690))
        found = {
            c.name: _recorded(c, x, rounded) for c, x in zip(self.columns, numbers.T, strict=True)
        }
        by_name = {column.name: column for column in self.columns}
        for name in known.keys() & found.keys():
            found[name] = np.where(np.isnan(known[name]), found[name], known[name])
        for column in restored:
            if column.terms:
                _keep_total(column, by_name, found, known, rounded)
        for column in restored:
            if column.aside:
                total = np.full(len(values), np.nan if column.aside == "empty" else column.centre)
                if column.terms:
                    total, within = _total(column, found)
                    total = np.where(np.abs(total - within) <= column.slack, within, total)
                exact = rounded and column.decimals is not None
                found[column.name] = total.round(column.decimals or 0) + 0.0 if exact else total
        return pd.DataFrame({c.name: c.to_cells(found[c.name], rounded) for c in restored})

    def _encode(self, numbers: np.ndarray, out: np.ndarray) -> np.ndarray | None:
        """Write one chunk of scaled values, and return which cells to mask, if any."""
        out[:] = numbers
        blank = None
        if numbers.dtype.kind == "f" and not max(out.max(), -out.min()) <= 1e300:
            self._check(out, (np.abs(out) > 1e300).any(0))
            blank = np.isnan(out)
        if self.logged.any():
            self._check(out, self.logged & (out <= 0).any(0))
            out[:, self.logged] = np.log(out[:, self.logged])
        if self.counts.any():
            self._check(out, self.counts & ((out < 0) | (out > np.floor(out))).any(0))
        out -= self.centres
        out /= self.scales
        if self.shares.any() and not (out.min() >= 0 and out.max() <= 1):
            self._refuse(numbers, self.shares & (np.abs(out - 0.5) > 0.5 + 1e-6))
            np.clip(out, 0, 1, out=out, where=self.shares)
        if (self.coded | self.flags).any() and (self.coded.any() or (out * (1 - out)).any()):
            unseen = self.unseen(numbers)
            if self.images:
                self._refuse(numbers, unseen)
            out[:, self.flags] = np.abs(out[:, self.flags].round())
            blank = unseen if blank is None else blank | unseen
        return blank

    def _check(self, numbers: np.ndarray, suspects: np.ndarray) -> None:
        for j in np.flatnonzero(suspects):
            check_cells(self.columns[j].name, self.columns[j].type, numbers[:, j])

    def _refuse(self, numbers: np.ndarray, wrong: np.ndarray) -> None:
        """Name the first number that lies outside the range of a proportion or a pixel."""
        if not self.images:
            self._check(numbers, np.asarray(wrong.any(0)))
        elif wrong.any():
            pixel = self.columns[0]
            low, high = pixel.centre, pixel.centre + pixel.scale
            known = f"{low:g} or {high:g}" if pixel.levels else f"between {low:g} and {high:g}"
            raise InputError(
                f"A pixel holds {numbers[wrong][0]:g}, but those of the training images were "
                f"{known}; prepare these images in the same way."
            )


def _total(column: Column, found: Numbers) -> tuple[np.ndarray, np.ndarray]:
    """What a dependent column's terms add up to, and the nearest numbers within its bounds."""
    total = np.asarray(column.centre + sum(slope * found[name] for name, slope in column.terms))
    return total, _bounded(column, total)


def _keep_total(
    column: Column, by_name: dict[Name, Column], found: Numbers, known: Numbers, rounded: bool
) -> None:
    """Move the made-up terms in `found` until their total is the known one, or within bounds."""
    total, wanted = _total(column, found)
    unknown = np.full(len(total), np.nan)
    given = known.get(column.name, unknown)
    wanted = np.where(np.isnan(given), wanted, given)
    free = np.array([np.isnan(known.get(name, unknown)) for name, _ in column.terms])
    # First each term takes an equal part. Then any takes what bounds and rounding have left over.
    for parts in (free[::-1].cumsum(0)[::-1].clip(1), np.ones(len(free))):
        for (name, slope), movable, part in zip(column.terms, free, parts, strict=True):
            moving, term = movable & (np.abs(wanted - total) > column.slack), by_name[name]
            if moving.any():
                moved = _recorded(term, found[name] + (wanted - total) / part / slope, rounded)
                found[name] = np.where(moving, _bounded(term, moved), found[name])
                total, _ = _total(column, found)


def _recorded(column: Column, numbers: np.ndarray, rounded: bool) -> np.ndarray:
    """The nearest numbers that the column can hold; if `rounded`, that it could have recorded."""
    if column.type == "binary" and not column.coded:
        low, high = column.levels
        return np.where(np.isnan(numbers), np.nan, np.where(numbers > (low + high) / 2, high, low))
    if not rounded:
        return numbers
    if column.step and column.type != "positive":
        numbers = column.origin + ((numbers - column.origin) / column.step).round() * column.step
    if column.decimals is not None:
        numbers = numbers.round(column.decimals) + 0.0  # adding 0 turns −0 into 0
    return _bounded(column, numbers)


def _bounded(column: Column, numbers: np.ndarray) -> np.ndarray:
    return numbers.clip(min(column.bounds), max(column.bounds)) if column.bounds else numbers
