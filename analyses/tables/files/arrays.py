"""NumPy's files. Nothing in them is ever unpickled."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from ....ppl_models.errors import InputError, choose
from .frames import as_frame
from .limits import STREAM, check_archive, check_bytes

_SPLITS = ("train", "val", "test")


def read_npy(file: Path) -> pd.DataFrame:
    check_bytes(file.stat().st_size, file.name, way_out=STREAM)
    with file.open("rb") as stream:
        return as_rows(np.lib.format.read_array(stream, allow_pickle=False))


def read_npz(file: Path, key: str | None) -> pd.DataFrame:
    """Stack the parts of one data set, and keep their labels as the column `label`."""
    check_archive(file)
    with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        if {"format", "shape", "data"} <= set(archive):
            return as_frame(sparse.load_npz(file))
        arrays = _arrays(archive)
        if key is not None:
            choose(archive, key, "array")
            arrays[key] = np.asarray(archive[key])
    vectors = {name: a.ravel() for name, a in arrays.items() if a.shape[1:] in ((), (1,))}
    parts = [key] if key is not None else _parts(arrays, vectors, file.name)
    frame = as_rows(np.concatenate([arrays[name] for name in parts]))
    labels = [] if parts[0] in vectors else [_labels(p, len(arrays[p]), vectors) for p in parts]
    if labels and all(labels) and len(set(labels)) == len(parts):
        frame["label"] = np.concatenate([vectors[name] for name in labels])
    return frame


def _arrays(archive: np.lib.npyio.NpzFile) -> dict[str, np.ndarray]:
    """The members that could hold rows: neither single values nor Python objects."""
    arrays = {}
    for name in archive:
        try:
            arrays[name] = np.asarray(archive[name])
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    return {name: array for name, array in arrays.items() if array.ndim}


def _parts(arrays: dict[str, np.ndarray], vectors: dict[str, np.ndarray], file: str) -> list[str]:
    if not arrays:
        raise InputError(
            f"{file} holds no array that can be read without unpickling; save numbers."
        )
    images = [name for name, array in arrays.items() if array.ndim > 2]
    parts = images or [name for name in arrays if name not in vectors] or list(vectors)
    alike = len({arrays[name].shape[1:] for name in parts}) == 1
    if len(parts) > 1 and not (alike and (images or all(map(_split, parts)))):
        held = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{file} holds several arrays ({held}); choose one with the option key.")
    return sorted(parts, key=_split)


def _split(name: str) -> int:
    """1 for a training set, 2 for validation, 3 for a test set, and otherwise 0."""
    found = re.search("|".join(_SPLITS), name.lower())
    return _SPLITS.index(found[0]) + 1 if found else 0


def _labels(part: str, rows: int, vectors: dict[str, np.ndarray]) -> str:
    """The name of the vector that goes with `part`: one of its length, with the closest name."""

    def closeness(name: str) -> tuple[bool, bool, bool]:
        is_label = re.match(r"(?i)y|.*(label|target|class)", name) is not None
        return _split(name) == _split(part), is_label, name[-1:] == part[-1:]

    return max(
        (n for n, vector in vectors.items() if len(vector) == rows), key=closeness, default=""
    )


def as_rows(array: np.ndarray) -> pd.DataFrame:
    return as_frame(array.reshape(-1, 1) if array.ndim < 2 and not array.dtype.names else array)
