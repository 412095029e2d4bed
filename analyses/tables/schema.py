"""A table's typing: learnt from the training rows, and then applied to any rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...ppl_models.data import Batch, Feature
from ...ppl_models.errors import InputError, choose
from .align import by_name, by_position, check_image_shape, select, some
from .census import Census
from .codec import Codec
from .columns import TYPES, UNSEEN, Column, Name
from .files.frames import as_frame, image_shape, is_unnamed, plain_name, with_labels
from .images import image_columns
from .rules import Survey
from .text import notes
from .text.cells import NA
from .text.dates import Century
from .text.durations import counts_minutes, format_clocks
from .text.notes import DECIMAL, GUESSED, markers_of, without_markers


@dataclass(frozen=True, repr=False)
class Schema:
    """The type and scale of each column, and the columns that are set aside."""

    columns: tuple[Column, ...]
    n_rows: float  # of training, counting weights
    image_shape: tuple[int, ...] | None = None
    # If the columns had a MultiIndex: the names of its levels, and then each column's label.
    header: tuple[tuple[Name | None, ...], ...] = field(default=(), compare=False)

    @classmethod
    def infer(
        cls,
        frame: pd.DataFrame,
        types: Mapping[Any, str] | None = None,
        scale: bool = True,
        weights: Any = None,
    ) -> Self:
        """Type the columns of training rows. `types` overrides the choice, by column name.

        If the rows are a sample, `weights` is the `Census` of the table that they stand for.
        """
        frame = as_frame(frame)
        types = _checked_types(types, frame)
        shape = image_shape(frame)
        if isinstance(weights, Census):
            n_rows, columns = float(weights.source.n_rows), weights.columns(frame, types, scale)
        else:
            if weights is not None:
                weights = np.asarray(weights, dtype=float)
                frame, weights = frame[weights > 0], weights[weights > 0]
            n_rows = float(len(frame) if weights is None else weights.sum())
            if shape:
                columns = image_columns(frame, shape, types, scale, weights)
            else:
                columns = Survey(frame, types, weights).columns(scale)
        if all(column.aside for column in columns):
            if len(frame) == 1:
                raise InputError("Nothing varies in a table of 1 sample; give more rows.")
            reasons = some([f"{column.name!r} ({column.aside})" for column in columns])
            raise InputError(f"No column can be fitted: {reasons}; add one whose values vary.")
        return cls(_with_marks(columns, frame), n_rows, shape)

    @cached_property
    def names(self) -> tuple[Name, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def named(self) -> bool:
        """Whether the training table had column names of its own."""
        return self.image_shape is None and self.names != tuple(range(len(self.names)))

    @cached_property
    def fitted(self) -> tuple[Name, ...]:
        return tuple(column.name for column in self._codec.columns)

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return tuple(column.feature for column in self._codec.columns)

    @cached_property
    def width(self) -> int:
        """The fitted columns, with a category counted once for each level past its first."""
        return sum(max(1, feature.levels - 1) for feature in self.features)

    @property
    def centres(self) -> Tensor:
        """Own units are centre + scale · value: seconds for dates, logarithms for 'positive'."""
        return torch.from_numpy(np.where(self._codec.discrete, 0.0, self._codec.centres))

    @property
    def scales(self) -> Tensor:
        return torch.from_numpy(np.where(self._codec.discrete, 1.0, self._codec.scales))

    def align(self, frame: pd.DataFrame, model: str = "the model") -> pd.DataFrame:
        """The frame under the training names, and read as the training table was.

        That is with its marks of a blank, its century, and its `NA` where that was a code.
        """
        frame = self._renamed(self._reread(as_frame(frame), model), model)
        return without_markers(frame, {n: m for n, m in self._markers.items() if n in frame})

    def _reread(self, frame: pd.DataFrame, model: str) -> pd.DataFrame:
        """Undo what the reader had to guess from a later file alone."""
        keys = notes.NA_BLANKS, notes.CENTURIES, notes.CLOCKS
        blanked, centuries, clocks = (notes.noted(frame, key) for key in keys)
        if not (blanked or centuries or clocks):
            return frame
        columns, frame = {column.name: column for column in self.columns}, frame.copy(deep=False)
        frame.attrs = {k: v for k, v in frame.attrs.items() if k != notes.NA_BLANKS}  # only once
        for own, name in zip(frame.columns, self._renamed(frame, model).columns, strict=True):
            if (column := columns.get(name)) is None:
                continue
            if own in blanked and column.na_is_code:
                frame[own] = frame[own].astype(object).where(frame[own].notna(), NA)
            if own in centuries and column.century and frame[own].dtype.kind == "M":
                frame[own] = Century(*column.century).place(frame[own])
            if own in clocks and counts_minutes(column.clock) and "{second" not in clocks[own]:
                raise InputError(
                    f"In the training table, 59:30 in column {name!r} was minutes and seconds, "
                    "but in this file it could be hours and minutes; write it as 0:59:30."
                )
        return frame

    def _renamed(self, frame: pd.DataFrame, model: str) -> pd.DataFrame:
        """Where either side has no names, position decides."""
        if self.image_shape:
            check_image_shape(frame, self.image_shape)
        if frame.attrs.get(DECIMAL) == GUESSED and any(c.mark == "," for c in self.columns):
            raise InputError(
                "The training table had decimal commas, and a number such as 1.234 in this one "
                "could have decimals or thousands; set the option decimal to '.' or ','."
            )
        if frame.columns.equals(self._names):
            return frame
        if is_unnamed(frame.columns) or not (self.named or frame.columns.isin(self.fitted).any()):
            restored = [column.name for column in self._restored]
            layouts = (restored,) if self.image_shape else (self.names, restored)
            return by_position(frame, layouts, model)
        return by_name(frame, [column.name for column in self._restored])

    def encode(self, frame: pd.DataFrame) -> Batch:
        """The rows as a model takes them, in float64. Unseen categories are masked like blanks."""
        values, mask = self._codec.encode(self._fitted_part(frame))
        return Batch(torch.from_numpy(values), None if mask is None else torch.from_numpy(mask))

    def log_jacobian(self, frame: pd.DataFrame) -> np.ndarray:
        """What to add to each encoded row's log-density to have it in the table's own units.

        An unseen category costs log 1/(n + 2), its probability by Laplace's rule of succession.
        """
        return self._codec.log_jacobian(self._fitted_part(frame), -np.log(self.n_rows + 2))

    def decode(
        self, values: Tensor | np.ndarray, rounded: bool = False, known: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Encoded rows as a table. `rounded` writes numbers as the training rows were written.

        Linear relations are kept with the cells of `known`, an aligned table of the same rows.
        """
        values = torch.as_tensor(values).detach().to("cpu", torch.float64).numpy()
        related = {n for c in self.columns for term, _ in c.terms for n in (term, c.name)}
        numbers = {
            column.name: column.to_numbers(known[column.name])
            for column in self.columns
            if known is not None and column.name in related and column.name in known
        }
        frame = self._codec.decode(values, rounded, self._restored, numbers)
        if self.image_shape:
            frame.attrs["image_shape"] = self.image_shape
        return frame

    def with_header_of(self, X: Any) -> Self:
        """The same typing, which remembers a MultiIndex on the columns of the training rows."""
        if not (isinstance(X, pd.DataFrame) and isinstance(X.columns, pd.MultiIndex)):
            return self
        levels = tuple(name and plain_name(name) for name in X.columns.names)
        labels = (tuple(map(plain_name, label)) for label in X.columns)
        return replace(self, header=(levels, *labels))

    def labelled(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Decoded rows under the training table's MultiIndex, if it had one."""
        if not self.header:
            return frame
        return with_labels(frame, pd.MultiIndex.from_tuples(self.header[1:], names=self.header[0]))

    def with_clocks(self, frame: pd.DataFrame, only_text: bool = False) -> pd.DataFrame:
        """The frame with its durations and times as the training table had them typed.

        With `only_text`, those that were fitted as values stay values.
        """
        frame = frame.copy(deep=False)
        for column in self.columns:
            wanted = column.clock and (column.text or not only_text) and column.name in frame
            if wanted and frame[column.name].dtype.kind == "m":
                seconds = frame[column.name].dt.total_seconds().to_numpy()
                frame[column.name] = format_clocks(seconds, column.clock)
        return frame

    def bounded(self, values: Tensor) -> Tensor:
        """Encoded rows, with each cell brought within its column's bounds."""
        low, high = torch.from_numpy(self._codec.scaled([c.bounds for c in self._codec.columns]))
        margin = 1e-12  # so that rounding on the way back cannot cross a bound
        return values.double().clamp(low + margin, high - margin)

    def beyond_fences(self, rows: Batch) -> Tensor:
        """Which cells of encoded rows lie far beyond all the ordinary training cells."""
        low, high = self._fences.to(rows.values)
        beyond = (rows.values < low) | (rows.values > high)
        return beyond if rows.mask is None else beyond & rows.mask

    @cached_property
    def gross(self) -> np.ndarray:
        """How many gross training cells each fitted column had."""
        return np.array([column.gross for column in self._codec.columns])

    def blanked(self, frame: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
        """The aligned frame, without these cells of its fitted columns."""
        frame = self.align(frame).copy()
        for j in np.flatnonzero(cells.any(0)):
            frame[self.fitted[j]] = frame[self.fitted[j]].mask(cells[:, j])
        return frame

    def to_array(self, frame: pd.DataFrame) -> np.ndarray:
        """The rows as an array; images get their shape back."""
        if self.image_shape is None:
            return np.require(frame.to_numpy(), requirements="W")
        pixels = np.require(self._fitted_part(frame).to_numpy(), requirements="W")
        return pixels.reshape(len(frame), *self.image_shape)

    def violations(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Which cells break a constant or a dependence, or hold an unseen category."""
        frame = self.align(frame)
        numbers = self._codec.numbers(self._fitted_part(frame))
        place = {name: j for j, name in enumerate(self.fitted)}
        unseen = self._codec.unseen(numbers)
        broken = {}
        for column in self._restored:
            if not column.aside:
                if column.levels:
                    broken[column.name] = unseen[:, place[column.name]]
            elif column.aside != "empty" and column.name in frame:
                found = column.to_numbers(frame[column.name])
                expected = column.centre + sum(k * numbers[:, place[n]] for n, k in column.terms)
                far = np.abs(found - expected) > column.slack
                broken[column.name] = found == UNSEEN if column.coded else far
        return pd.DataFrame(broken, frame.index, dtype=bool)

    def describe(self) -> pd.DataFrame:
        """One row per column of the training table. `set_aside` is empty for a fitted one."""
        rows = [
            (c.type, c.blanks, "" if self.image_shape else some(c.levels, 12), c.aside, c.note)
            for c in self.columns
        ]
        index = pd.Index(self.names, name="column")
        return pd.DataFrame(rows, index, ["type", "blanks", "levels", "set_aside", "note"])

    def to_json(self) -> dict[str, Any]:
        columns = [
            {f.name: _nested(list, v) for f in fields(c) if (v := getattr(c, f.name)) != f.default}
            for c in self.columns
        ]
        shape = _nested(list, self.image_shape)
        header = {"header": _nested(list, self.header)} if self.header else {}
        return {"columns": columns, "n_rows": self.n_rows, "image_shape": shape} | header

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        try:
            columns = [
                Column(**{k: _nested(tuple, v) for k, v in c.items()}) for c in saved["columns"]
            ]
            shape, header = _nested(tuple, [saved["image_shape"], saved.get("header", ())])
            return cls(tuple(columns), float(saved["n_rows"]), shape, header)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError("The saved column types are damaged; fit the model again.") from error

    def __repr__(self) -> str:
        return f"Schema({len(self.fitted)} of {len(self.names)} columns fitted)"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, f.name) for f in fields(self))  # without the caches

    @cached_property
    def _codec(self) -> Codec:
        fitted = [column for column in self.columns if not column.aside]
        if self.image_shape:
            fitted.sort(key=lambda pixel: pixel.name)
        return Codec(fitted, images=self.image_shape is not None)

    @cached_property
    def _fences(self) -> Tensor:
        return torch.from_numpy(self._codec.scaled([c.fences for c in self._codec.columns]))

    @cached_property
    def _markers(self) -> dict[Name, list[str]]:
        return {c.name: list(c.na_values) for c in self._restored if c.na_values}

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.names)

    @cached_property
    def _restored(self) -> list[Column]:
        if self.image_shape:
            return self._codec.columns
        return [column for column in self.columns if column.type != "ignore"]

    def _fitted_part(self, frame: pd.DataFrame) -> pd.DataFrame:
        return select(self.align(frame), self._codec.names)


def _with_marks(columns: list[Column], frame: pd.DataFrame) -> tuple[Column, ...]:
    """Keep what the reader found of each column's spelling, which later rows may not show."""
    usual, markers = "," if frame.attrs.get(DECIMAL) == "," else "", markers_of(frame)
    centuries = notes.noted(frame, notes.CENTURIES)

    def marked(column: Column, dtype: Any) -> Column:
        if column.name in markers:
            column = replace(column, na_values=tuple(markers[column.name]))
        if column.name in centuries and column.type == "date":
            column = replace(column, century=tuple(centuries[column.name]))
        if column.type == "ignore" or column.coded or column.timed or dtype.kind == "O":
            return column
        return replace(column, mark=usual) if usual else column

    return tuple(map(marked, columns, frame.dtypes))


def _checked_types(types: Any, frame: pd.DataFrame) -> Mapping[Name, str]:
    if types is not None and not isinstance(types, Mapping):
        raise InputError(
            f"Column types must map names to types, as in {{'age': 'count'}}, not {types!r}."
        )
    plain = {plain_name(name): kind for name, kind in (types or {}).items()}
    for name, kind in plain.items():
        choose(TYPES, kind, "column type")
        if name not in frame.columns:
            raise InputError(
                f"There is no column {name!r} to type; choose from {some(frame.columns)}."
            )
    return plain


def _nested(container: type, value: Any) -> Any:
    """Tuples as JSON's lists, or back."""
    if isinstance(value, list | tuple):
        return container(_nested(container, item) for item in value)
    return value
