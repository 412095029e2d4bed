"""What every estimator does with a table. A family adds `_build`, `_fit` and its own members."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy, deepcopy
from inspect import isfunction
from itertools import chain
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ...inference.datasets import Dataset
from ...inference.isolation import default_settings, isolated
from ...inference.progress import Interrupted
from ...ppl_models.data import Batch
from ...ppl_models.errors import InputError
from ..checkpoints import Checkpoint
from ..tables.files.frames import as_frame, is_columnar
from ..tables.schema import Schema
from .fitting import surroundings
from .streaming import answer_in_kind, by_blocks

if TYPE_CHECKING:
    from xarray import DataTree

ColumnTypes = Mapping[Any, str] | Schema | None  # overrides by column, or a finished typing
CELLS_PER_CHUNK = 2**20
DAY = 86_400  # seconds


class Unread(NamedTuple):
    """Rows that are encoded a chunk at a time, so that the table is never held twice."""

    frame: pd.DataFrame
    schema: Schema

    @property
    def n_rows(self) -> int:
        return len(self.frame)

    def chunks(self, size: int) -> Iterator[Batch]:
        starts = range(0, self.n_rows, size)
        return (self.schema.encode(self.frame.iloc[start : start + size]) for start in starts)


class Guarded:
    """The public methods and properties of our subclasses run under `default_settings`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("statenc."):  # a user's own methods keep their settings
            return
        guard = default_settings()
        public = {name: member for name, member in vars(cls).items() if name[0] != "_"}
        for name, member in public.items():
            if isfunction(member):
                setattr(cls, name, guard(member))
            elif isinstance(member, property) and member.fget:
                setattr(cls, name, member.getter(guard(member.fget)))


class Estimator(Guarded, TransformerMixin, BaseEstimator):
    """A Pyro model and guide, fitted to the typed and scaled columns of a table."""

    _dtype: ClassVar[torch.dtype] = torch.float64
    # What `save` keeps besides the schema and the weights: JSON values and DataFrames.
    _saved: ClassVar[tuple[str, ...]] = ("n_components_", "n_iter_", "converged_", "history_")
    _in_stages: ClassVar[bool] = True  # whether the fit can be streamed, shared and resumed

    column_types: ColumnTypes
    weight_type: str
    random_state: Any
    device: str
    seed_: int
    schema_: Schema
    offset_: float  # the training rows' mean log-Jacobian, from scaled units to their own
    model_: Any  # a `Model`
    guide_: Any  # a `Posterior`
    n_components_: int
    n_iter_: int
    converged_: bool
    history_: pd.DataFrame

    def _build(self) -> None:
        """Set an untrained `model_` and `guide_` from the settings, `schema_` and `_saved`."""
        raise NotImplementedError

    def _fit(self, data: Dataset) -> None:
        """Set `model_`, `guide_` and everything in `_saved`."""
        raise NotImplementedError

    def _infer_schema(self, frame: pd.DataFrame, weights: np.ndarray | None) -> Schema:
        if isinstance(self.column_types, Schema):
            return self.column_types
        return Schema.infer(frame, self.column_types, getattr(self, "scale", True), weights)

    def _guide_for(self, batch: Batch) -> Any:
        return self.guide_

    def _codes(self, batch: Batch) -> Tensor:
        return self._guide_for(batch).posterior(batch.values, batch.mask).mean

    def _as_codes(self, z: Tensor) -> Tensor:
        """Draws of the model's site z, as users see them."""
        return z

    def _decode(self, codes: Tensor) -> Tensor:
        return self.model_.decoder(codes, None).typical

    def _reconstruct(self, batch: Batch) -> Tensor:
        return self._decode(self._codes(batch))

    def _simulate(self, n: int) -> Tensor:
        return self.model_(n=n)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: str | PathLike[str] | Checkpoint | None = None,
        resume: bool = False,
        distributed: bool = False,
    ) -> Self:
        """Fit to the rows of `X`. `y` is ignored.

        Whole-number weights count rows, and others are relative, unless `weight_type` says which.
        `X` may be a path or a memory map, which is streamed if it is large. A long fit writes a
        `checkpoint` as it goes, and `resume` continues from it. With `distributed`, the ranks
        that `torchrun` started share the work, and all must make this call.
        Ctrl-C leaves the estimator fitted with the best so far, and is then raised.
        """
        fitted = copy(self)  # a fit that fails leaves the previous one whole
        fitted.__dict__.pop("calibration_", None)
        with surroundings(fitted, checkpoint, resume, distributed) as fitting:
            interrupted = fitting.run(X, sample_weight)
            self.__dict__ = fitted.__dict__
            if interrupted:
                raise Interrupted
        return self

    @by_blocks
    def transform(self, X: Any) -> Any:
        """Encode: the mean of q(z | x) for each row."""
        codes = self._per_row(self._codes, self._unread(X))
        return like(X, codes.numpy(), self.get_feature_names_out())

    def inverse_transform(self, X: Any) -> Any:
        """Decode: the typical row for each code, in the table's own columns and units."""
        check_is_fitted(self)
        codes = torch.tensor(np.asarray(as_frame(X) if is_columnar(X) else X, dtype=float))
        width = len(self.get_feature_names_out())
        if codes.ndim != 2 or codes.shape[1] != width or not codes.isfinite().all():
            raise InputError(
                f"Codes must be finite, in {width} columns; these have shape {tuple(codes.shape)}."
            )
        cells = self._per_row(lambda chunk: self._decode(chunk.values), Batch(codes))
        cells = self.schema_.bounded(cells)
        if is_columnar(X):
            return answer_in_kind(X, self.schema_.decode(cells))
        if not isinstance(X, pd.DataFrame):
            return self.schema_.to_array(self.schema_.decode(cells))
        return self.schema_.labelled(self.schema_.decode(cells)).set_axis(X.index)

    @by_blocks
    def reconstruction_error(self, X: Any) -> Any:
        """Each row's mean error over its observed cells, after encoding and decoding.

        A number counts its squared error in the data's own units, a date in days, and a wrong
        category counts 1.
        """
        batch = self.to_batch(X)
        cells = self._per_row(self._reconstruct, batch)
        timed = {column.name for column in self.schema_.columns if column.timed}
        units = torch.tensor([DAY if name in timed else 1 for name in self.schema_.fitted])
        errors = self._cell_errors(cells, batch) * (self.schema_.scales / units).square()
        return like(X, (errors.sum(1) / batch.observed.sum(1)).numpy(), "reconstruction_error")

    def to_batch(self, X: Any) -> Batch:
        """The rows of `X` as `model_` and `guide_` take them: `svi.step(*to_batch(X))`."""
        rows = self._unread(X)
        return rows.schema.encode(rows.frame).to("cpu", self._dtype)

    def _unread(self, X: Any) -> Unread:
        check_is_fitted(self)
        return Unread(self.schema_.align(X, type(self).__name__), self.schema_)

    def to_arviz(self, X: Any, draws: int = 100) -> "DataTree":
        """The rows of `X`, draws of their latents, and rows simulated from the prior."""
        from ..datatree import estimator_tree

        return estimator_tree(self, X, draws)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a folder of JSON and safetensors that `statenc.load` opens."""
        from ..store import save

        check_is_fitted(self)
        save(self, path)

    @classmethod
    def load(cls, path: str | PathLike[str], device: str = "cpu") -> Self:
        """Open a saved model of this class."""
        from ..store import load

        if not isinstance(estimator := load(path, device), cls):
            raise InputError(f"{path} holds a {type(estimator).__name__}, not a {cls.__name__}.")
        return estimator

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"z{j + 1}" for j in range(self.n_components_)], dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.schema_.named:
            raise AttributeError("The model was fitted to an array, which has no column names.")
        return np.array(self.schema_.names, dtype=object)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if torch.is_inference_mode_enabled():  # its tensors could never take part in a gradient
            with default_settings():
                state = deepcopy(state)
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = [str(self._dtype).removeprefix("torch.")]
        return tags

    @property
    def _chunk_rows(self) -> int:
        return max(1, CELLS_PER_CHUNK // max(64, self.schema_.width))

    def _per_row(
        self, compute: Callable[[Batch], Tensor], batch: Batch | Unread, size: int = 0
    ) -> Tensor:
        """Apply `compute` on the model's device, to a bounded number of rows at a time."""

        def answer(chunk: Batch) -> Tensor:
            if self._dtype == torch.float64:
                return compute(chunk)
            # A row's place in a matrix moves its last bit, which shows in float32; fix the places.
            order = chunk.values.sum(1).argsort(stable=True)
            return compute(chunk.take(order))[order.argsort()]

        size = size or self._chunk_rows
        with isolated(self.seed_), torch.no_grad():
            answers = (answer(c.to(self.device, self._dtype)).cpu() for c in batch.chunks(size))
            first = next(answers).numpy()
            # NumPy asks for huge pages, which are several times quicker to fill than torch's.
            whole = torch.from_numpy(np.empty_like(first, shape=(batch.n_rows, *first.shape[1:])))
            for place, part in zip(whole.split(size), chain([first], answers), strict=True):
                place.copy_(torch.as_tensor(part))
        return whole

    def _cell_errors(self, guess: Tensor, truth: Batch) -> Tensor:
        """Squared error in scaled units, 1 for a wrong category, and 0 for a blank."""
        coded = torch.tensor([feature.levels > 0 for feature in self.schema_.features])
        difference = (guess - truth.values).double()
        return torch.where(coded, difference != 0, difference.square()) * truth.observed


def like(X: Any, values: np.ndarray, names: Any) -> Any:
    """A DataFrame in gives a DataFrame or Series out, with its index."""
    if not isinstance(X, pd.DataFrame | pd.Series):
        return values
    if values.ndim == 1:
        return pd.Series(values, X.index, name=names)
    return pd.DataFrame(values, X.index, names)
