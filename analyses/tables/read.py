"""A file as a DataFrame."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from lzma import LZMAError
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ...ppl_models.errors import InputError, whole
from .arrays import read_npy, read_npz
from .frames import as_frame
from .grids import excel_grid, text_grid
from .layout import cut_table, without_totals
from .limits import check_bytes, check_columns
from .spellings import typed_columns, without_markers

_EXCEL = (".xlsx", ".xlsm")
_UNREAD = (".xls", ".ods", ".json", ".jsonl", ".pkl", ".pickle", ".pt", ".h5", ".h5ad", ".mat")
_DAMAGE = (EOFError, LookupError, LZMAError, MemoryError, OSError, RuntimeError, SyntaxError)


def read_table(
    path: str | PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | str | None = "infer",
    na_values: Any = None,
    dayfirst: bool | None = None,
    sheet: str | int | None = None,
    key: str | None = None,
) -> pd.DataFrame:
    """Read CSV or TSV (compressed too), Excel, Parquet, npy or npz.

    The options are for what a file leaves ambiguous; an error says when one is needed.

    sep        the character between cells; a space stands for any run of spaces
    decimal    "." or ","
    encoding   needed for other encodings than UTF-8, UTF-16 and Windows-1252
    header     the row of column names, counting every row from 0, or None if there is none
    na_values  further marks of a blank: one, a list, or a dict of them by column
    dayfirst   whether 01/02/2024 is in February
    sheet      of a workbook, by name or by position from 0
    key        the array to take from an npz file
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    skip = 0 if header in ("infer", None) else whole(header, "header", least=0)
    file = _existing(path)
    suffix = file.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            frame = _read_parquet(file)
        elif suffix in (".npy", ".npz"):
            frame = read_npy(file) if suffix == ".npy" else read_npz(file, key)
        else:
            if suffix in _EXCEL:
                grid, usual = excel_grid(file, sheet, decimal or "."), "."
            else:
                grid, sep = text_grid(file, sep, encoding, skip)
                usual = "," if sep == ";" else "." if sep == "," else ""
            cells = cut_table(grid, header, file.name)
            markers = _markers(na_values, cells)
            frame = without_totals(typed_columns(cells, markers, decimal, usual, dayfirst))
    except InputError:
        raise
    except (*_DAMAGE, ValueError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"Cannot read {path} ({cause}); check the file, or export it again."
        ) from error
    return without_markers(as_frame(frame), _markers(na_values, frame))


def _existing(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(f"read_table takes the path of a file, not a {type(path).__name__}.")
    file = Path(path).expanduser()
    try:
        size = file.stat().st_size
    except (OSError, ValueError) as error:
        raise InputError(f"There is no file {path}; check the path.") from error
    if file.is_dir():
        raise InputError(f"{path} is a folder; give the path of a file.")
    if size == 0 and file.is_file():
        raise InputError(f"{path} is empty; give a file with rows of data.")
    if file.suffix.lower() in _UNREAD:
        raise InputError(
            f"Cannot read {file.suffix} files; save {path} as CSV, xlsx, Parquet or npz."
        )
    return file


def _read_parquet(file: Path) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    with file.open("rb") as stream:
        parquet = ParquetFile(stream)
        about = parquet.metadata
        check_columns(about.num_columns)
        stored = sum(about.row_group(g).total_byte_size for g in range(about.num_row_groups))
        check_bytes(max(stored, 8 * about.num_rows * about.num_columns), file.name)
        frame = parquet.read().to_pandas()
    return frame.reset_index(drop=not any(frame.index.names))


def _markers(na_values: Any, names: Any) -> dict[Any, list[str]]:
    """The user's marks of a blank, as text, for each column."""
    if na_values is None:
        return {}
    if not isinstance(na_values, Mapping):
        return dict.fromkeys(names, _listed(na_values))
    for name in na_values:
        if name not in names:
            raise InputError(
                f"na_values names {name!r}, which is not a column; check the spelling."
            )
    return {name: _listed(marks) for name, marks in na_values.items()}


def _listed(marks: Any) -> list[str]:
    several = isinstance(marks, Iterable) and not isinstance(marks, str)
    return [str(mark).strip() for mark in (marks if several else [marks])]
