"""A file as a DataFrame."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ....ppl_models.errors import InputError
from ..text.spelling import marked_blank, typed_columns
from .arrays import read_npy, read_npz
from .frames import as_frame
from .grids import excel_grid, text_grid
from .layout import cut_table, without_totals
from .options import Options
from .parquet import Parquet, is_parquet
from .read_errors import reading

EXCEL = (".xlsx", ".xlsm")
_UNREAD = (".xls", ".ods", ".json", ".jsonl", ".pkl", ".pickle", ".pt", ".h5", ".h5ad", ".mat")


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
    """Read CSV or TSV (compressed too), Excel, Parquet (a folder too), npy or npz.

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
    options = Options(sep, decimal, encoding, header, na_values, dayfirst, sheet, key)
    return read_file(existing(path), options)


def read_file(file: Path, options: Options) -> pd.DataFrame:
    suffix = file.suffix.lower()
    with reading(file):
        if is_parquet(file):
            frame = Parquet(file, options).read()
        elif suffix in (".npy", ".npz"):
            frame = read_npy(file) if suffix == ".npy" else read_npz(file, options.key)
        else:
            if suffix in EXCEL:
                grid, usual = excel_grid(file, options.sheet, options.decimal or "."), "."
            else:
                grid, dialect = text_grid(file, options.sep, options.encoding, options.skip)
                usual = dialect.usual_mark
            cells = cut_table(grid, options.header, file.name)
            markers = options.markers(cells)
            typed, attrs = typed_columns(cells, markers, options.decimal, usual, options.dayfirst)
            frame = without_totals(pd.DataFrame(typed))
            frame.attrs = attrs
    return marked_blank(as_frame(frame), options.markers(frame))


def existing(path: str | PathLike[str]) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(f"Give the path of a file, not a {type(path).__name__}.")
    file = Path(path).expanduser()
    try:
        size = file.stat().st_size
    except (OSError, ValueError) as error:
        raise InputError(f"There is no file {path}; check the path.") from error
    if size == 0 and file.is_file():
        raise InputError(f"{path} is empty; give a file with rows of data.")
    if file.suffix.lower() in _UNREAD:
        raise InputError(
            f"Cannot read {file.suffix} files; save {path} as CSV, xlsx, Parquet or npz."
        )
    return file
