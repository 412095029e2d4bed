"""A path as a DataFrame, or as a source of blocks."""

from dataclasses import replace
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ....ppl_models.errors import InputError
from ..text.notes import marked_blank
from . import formats, limits
from .arrays import read_npy, read_npz
from .decoding import Text
from .delimited import EXPANSION, Delimited
from .frames import as_frame
from .mapped import Mapped
from .options import HeaderOption, Options
from .parquet import Parquet, is_parquet
from .read_errors import reading
from .source import Held, Source
from .workbook import EXCEL, sheet_as_csv


def read_table(
    path: str | PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: HeaderOption = "infer",
    na_values: Any = None,
    dayfirst: bool | None = None,
    sheet: str | int | None = None,
    key: str | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, JSON Lines, Excel, Parquet (a folder too), Feather, Stata, npy or npz.

    The options are for what a file leaves ambiguous; an error says when one is needed.

    sep        the character between cells; a space stands for any run of spaces
    decimal    "." or ","
    encoding   such as "cp1252", for text that is not UTF-8 and has no byte-order mark
    header     the row of column names, counting every row from 0; a list of rows; or None
    na_values  further marks of a blank: one, a list, or a dict of them by column
    dayfirst   whether 01/02/2024 is in February
    sheet      of a workbook, by name or by position from 0
    key        the array to take from an npz file
    """
    options = Options(sep, decimal, encoding, header, na_values, dayfirst, sheet, key)
    with reading(file := existing(path)):
        return _whole(_opened(file, options, limits.MAX_TEXT_BYTES), options)


def open_table(path: str | PathLike[str], **options: Any) -> Source:
    """Open a table of any size, with the options of `read_table`.

    Parquet files and folders, long CSV files and npy stay on disk. Other formats are read whole.
    """
    file, given = existing(path), Options(**options)
    with reading(file):
        if file.suffix.lower() == ".npy" and file.is_file():
            return Source.of(str(path), Mapped(file), given)
        found = _opened(file, given, inf)
        if isinstance(found, Parquet):
            return Source.of(str(path), found, given)
        text = found if isinstance(found, Delimited) else None
        if text and text.length * EXPANSION > limits.SMALL_BYTES:
            return Source.of(str(path), text, given, text)
        return Source.of(str(path), Held(_whole(found, given)), Options(), text)


def as_source(X: Any) -> Source | None:
    """A source for whatever stands for rows on disk, and None for anything else."""
    if isinstance(X, str | PathLike):
        return open_table(X)
    if isinstance(X, np.memmap) and X.ndim:
        return Source.of("The array", Mapped(X), Options())
    return X if isinstance(X, Source) else None


def _opened(file: Path, options: Options, limit: float) -> Parquet | Delimited | pd.DataFrame:
    """A reader for a format that has one, or else the table. Text may unpack to `limit` bytes."""
    suffix = file.suffix.lower()
    if is_parquet(file):
        return Parquet(file, options)
    if suffix in (".npy", ".npz"):
        return read_npy(file) if suffix == ".npy" else read_npz(file, options.key)
    if suffix in formats.FEATHER:
        return formats.read_feather(file, options)
    if suffix in formats.STATA:
        return formats.read_stata(file, options)
    if suffix in EXCEL:
        sheet = Text(file.name, sheet_as_csv(file, options.sheet, options.decimal or "."))
        return Delimited(sheet, replace(options, sep=","), workbook=True)
    text = Text.of(file, options.encoding, limit)
    if text.suffix in formats.JSON_LINES:
        return formats.read_json_lines(text, options)
    formats.check_format(text)
    return Delimited(text, options)


def _whole(found: Parquet | Delimited | pd.DataFrame, options: Options) -> pd.DataFrame:
    frame = found if isinstance(found, pd.DataFrame) else found.read()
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
    return file
