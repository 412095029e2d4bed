"""Whatever holds rows in Python, as a DataFrame."""

import sys
from math import prod
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from scipy.sparse import issparse

from ....ppl_models.errors import InputError
from .limits import check_bytes, check_columns


def as_frame(X: Any) -> pd.DataFrame:
    """The rows of `X`, sharing its memory where possible.

    An array's columns are named 0, 1, ... Images get one such column per pixel, and their shape
    goes in `attrs["image_shape"]`.
    """
    if is_columnar(X):
        X = from_arrow(as_arrow(X))
    elif hasattr(X, "to_pandas"):  # as xarray's objects have
        X = X.to_pandas()
    if isinstance(X, pd.Series):
        X = X.to_frame()
    frame = X if isinstance(X, pd.DataFrame) else _from_array(_as_array(X))
    for count, what in zip(frame.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise InputError(
                f"The table is empty: found 0 {what}(s) (shape={frame.shape}) "
                "while a minimum of 1 is required."
            )
    check_columns(frame.shape[1])
    if any(dtype.kind == "c" for dtype in dtypes_of(frame)):
        raise InputError("Complex data not supported; give real and imaginary parts as columns.")
    return with_plain_names(frame)


def is_columnar(X: Any) -> bool:
    """Whether `X` is a table or a column of polars or Arrow. polars is never imported here."""
    arrow = isinstance(X, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray)
    return arrow or type(X).__module__.startswith("polars.")


def as_arrow(X: Any) -> pa.Table:
    """A table or a column of polars or Arrow, as an Arrow table."""
    if isinstance(X, pa.Array | pa.ChunkedArray):
        return pa.table([X], ["0"])
    if isinstance(X, pa.Table | pa.RecordBatch):
        return pa.table(X)
    return (X.to_frame() if hasattr(X, "to_frame") else X).lazy().collect().to_arrow()


def in_kind(X: Any, table: pa.Table) -> Any:
    """An Arrow table in the library that `X` is from."""
    if isinstance(X, pa.RecordBatch):
        return table.combine_chunks().to_batches()[0]
    if isinstance(X, pa.Table | pa.Array | pa.ChunkedArray):
        return table
    return sys.modules["polars"].from_arrow(table)


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """Whole numbers and truth values keep their type beside blanks."""
    frame, fields = table.to_pandas(), table.drop_columns(index_fields(table.schema))
    for place, cells in enumerate(fields.columns):
        if cells.null_count and (pa.types.is_integer(cells.type) or cells.type == pa.bool_()):
            nullable = pd.array(np.zeros(0, cells.type.to_pandas_dtype())).dtype
            frame.isetitem(place, nullable.__from_arrow__(cells))
    return frame


def index_fields(schema: pa.Schema) -> list[str]:
    """The fields in which pandas stored a DataFrame's index."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in index if name in schema.names]


def with_index_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its index as its first columns, if that has a name of its own."""
    named = any(name and name not in frame for name in frame.index.names)
    return frame.reset_index(drop=not named)


def with_labels(table: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    """The table under the user's own labels, such as a MultiIndex, and not their plain names."""
    if labels.inferred_type in ("string", "integer") and not labels.hasnans:
        return table
    names = pd.Index([plain_name(label) for label in labels])
    places = names.get_indexer(table.columns)
    return table if (places < 0).any() else table.set_axis(labels[places], axis=1)


def image_shape(frame: pd.DataFrame) -> tuple[int, ...] | None:
    """The shape of each row as an image, while the frame still holds all of its pixels."""
    shape = frame.attrs.get("image_shape")
    if shape is None or not pd.RangeIndex(prod(shape)).isin(frame.columns).all():
        return None
    return tuple(int(side) for side in shape)


def dtypes_of(frame: pd.DataFrame) -> set[Any]:
    return set(frame.dtypes.tolist())


def is_unnamed(columns: pd.Index) -> bool:
    """Whether the columns are merely numbered, as an array's are."""
    return bool(columns.equals(pd.RangeIndex(len(columns))))


def _as_array(X: Any) -> np.ndarray:
    if isinstance(X, str | PathLike):
        raise InputError(f"{str(X)!r} is a path, not a table; open it with statenc.read_table.")
    if hasattr(X, "n_blocks"):  # a `Source`, whose module builds on this one
        raise InputError(f"This needs rows in memory, not a {X!r}; give its head or read().")
    if issparse(X):
        check_bytes(8 * prod(X.shape), f"A sparse matrix of shape {X.shape}")
        return np.asarray(X.toarray())
    if isinstance(X, torch.Tensor):
        if X.layout != torch.strided:
            check_bytes(8 * X.numel(), f"A sparse tensor of shape {tuple(X.shape)}")
        return (X.float() if X.dtype == torch.bfloat16 else X).to_dense().numpy(force=True)
    if isinstance(X, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(X), np.nan, X.data)
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise InputError("The rows differ in length; fill the short ones with NaN.") from error
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_array(array: np.ndarray) -> pd.DataFrame:
    if array.dtype.names and array.ndim == 1:
        return pd.DataFrame(array)
    if array.ndim < 2:
        raise InputError(
            f"Expected a 2D array of rows and columns, got shape {array.shape}. Reshape your data "
            "with reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row."
        )
    if array.ndim > 4:
        raise InputError(
            f"An array of shape {array.shape} is neither a table nor images; "
            "reshape it to (rows, columns), (rows, h, w) or (rows, h, w, channels)."
        )
    frame = pd.DataFrame(array.reshape(len(array), prod(array.shape[1:])), copy=False)
    if array.ndim > 2:
        frame.attrs["image_shape"] = array.shape[1:]
    return frame


def with_plain_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Names are distinct, and text or whole numbers, so that a saved model can hold them."""
    if frame.columns.inferred_type not in ("string", "integer") or frame.columns.hasnans:
        names = [plain_name(name) for name in frame.columns]
        if list(map(type, names)) != list(map(type, frame.columns)):
            frame = frame.set_axis(names, axis=1)
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()].tolist()[0]
        raise InputError(f"Two columns are named {twice!r}; rename or drop one.")
    return frame


def plain_name(name: Any) -> str | int:
    """The label ("mass", "mean") of a MultiIndex has the name "mass mean"."""
    if isinstance(name, Integral):
        return int(name)
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
