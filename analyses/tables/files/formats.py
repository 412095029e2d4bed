"""Formats other than CSV: those that one pandas call reads, and those that are refused by name."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from ....ppl_models.errors import InputError
from ..text.spelling import as_cells, parsed_text, table_attrs
from .decoding import Text
from .frames import as_frame
from .options import Options

JSON_LINES = (".jsonl", ".ndjson")
FEATHER = (".feather", ".arrow", ".ipc")
STATA = (".dta",)
_SUFFIXES = {
    "JSON Lines": " ".join(JSON_LINES),
    "Feather": " ".join(FEATHER),
    "Stata": " ".join(STATA),
    "Excel": ".xlsx .xlsm",
    "Parquet": ".parquet .pq",
    "NumPy": ".npy .npz",
    "SPSS": ".sav .zsav .por",
    "SAS": ".sas7bdat .sas7bcat .sd2 .xpt .xport",
    "R data": ".rds .rda .rdata .fst .qs",
    "HDF5": ".h5 .hdf .hdf5 .he5 .h5ad .loom",
    "NetCDF": ".nc .nc4 .cdf",
    "MATLAB": ".mat",
    "Matrix Market": ".mtx",
    "Weka": ".arff",
    "LIBSVM": ".libsvm .svm",
    "JMP or Minitab": ".jmp .mtw .mwx",
    "FITS": ".fits",
    "pickle": ".pkl .pickle .joblib .pt .pth",
    "tensor": ".safetensors .tfrecord .onnx",
    "ORC": ".orc",
    "Avro": ".avro",
    "MessagePack or BSON": ".msgpack .bson",
    "SQLite": ".sqlite .sqlite3 .db .db3 .gpkg",
    "database": ".duckdb .mdb .accdb .dbf .sql .shp",
    "older or binary Excel": ".xls .xlsb .xlt .xltx",
    "OpenDocument": ".ods .fods .odt",
    "Apple Numbers": ".numbers",
    "JSON": ".json .geojson .ipynb",
    "XML": ".xml .kml",
    "YAML or TOML": ".yaml .yml .toml",
    "HTML": ".html .htm .xhtml .mht",
    "PDF": ".pdf",
    "document": ".doc .docx .rtf .ppt .pptx .md .tex",
    "image": ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .heic .svg .dcm .nii",
    "sound or video": ".wav .mp3 .flac .ogg .mp4 .mov .avi",
    "archive": ".tar .tgz .7z .rar .lz4",
}
FORMATS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_UNPACKED_ONLY = ("Feather", "Stata", "Excel", "Parquet", "NumPy")
# Text in another format, under a name that does not say so.
_OPENINGS = {
    "JSON": r'(\[\s*)?\{\s*"[^"]*"\s*:',
    "XML": r"<\?xml\s",
    "HTML": r"(?i:<!doctype html|<html[\s>]|<table[\s>])",
    "PDF": r"%PDF-",
}


def check_format(text: Text) -> None:
    """Refuse a file that is known not to be delimited text."""
    suffix, way_out = text.suffix, "save it as CSV, xlsx or Parquet"
    if FORMATS.get(suffix) in _UNPACKED_ONLY:
        raise InputError(f"{text.name} holds a packed {FORMATS[suffix]} file; unpack it first.")
    if suffix in FORMATS:
        raise InputError(
            f"Cannot read {suffix} files ({FORMATS[suffix]}) such as {text.name}; {way_out}."
        )
    start = next(iter(text)).lstrip()
    for name, opening in _OPENINGS.items():
        if re.match(opening, start):
            lines = ", or end its name in .jsonl if each line is a row" * (name == "JSON")
            raise InputError(f"{text.name} holds {name}, not CSV; {way_out}{lines}.")


def read_json_lines(text: Text, options: Options) -> pd.DataFrame:
    # As a series of records: pandas' own frame would round long whole numbers beside a null.
    lines = io.StringIO("".join(text), newline=None)
    records = pd.read_json(lines, lines=True, typ="series", precise_float=True, dtype=False)
    frame = pd.DataFrame(records.tolist(), dtype=object)
    for name, cells in frame.items():
        if pd.api.types.infer_dtype(cells) == "integer":
            frame[name] = cells.dropna().infer_objects().convert_dtypes().reindex(frame.index)
    return _as_read(frame.infer_objects(), options)


def read_feather(file: Path, options: Options) -> pd.DataFrame:
    with file.open("rb") as stream:
        return _as_read(pd.read_feather(stream, dtype_backend="numpy_nullable"), options)


def read_stata(file: Path, options: Options) -> pd.DataFrame:
    """Value labels become categories. Stata does not say whether they have an order."""
    with file.open("rb") as stream:
        return _as_read(pd.read_stata(stream, order_categoricals=False), options)


def _as_read(frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    """With the types that Parquet gives: text that spells dates or formatted numbers is read."""
    named = any(name and name not in frame for name in frame.index.names)
    frame = as_frame(frame.reset_index(drop=not named))
    columns = {name: _without_masks(cells) for name, cells in frame.items()}
    text = {n: as_cells(c) for n, c in columns.items() if pd.api.types.infer_dtype(c) == "string"}
    blocks = {name: iter([cells]) for name, cells in text.items()}
    spellings = parsed_text(blocks, options.markers(frame), options.decimal, options.dayfirst)
    columns |= {name: spelling.parse(text[name]) for name, spelling in spellings.items()}
    frame = pd.DataFrame(columns)
    frame.attrs = table_attrs(spellings)
    return frame


def _without_masks(cells: pd.Series) -> pd.Series:
    """pandas' usual dtype for a nullable one, unless floats would round its whole numbers."""
    if pd.api.types.infer_dtype(cells) == "string":
        return pd.Series(cells.to_numpy(object, na_value=np.nan))
    if isinstance(cells.dtype, np.dtype) or cells.dtype.kind not in "biuf":
        return cells
    if cells.dtype.kind == "f" or not cells.hasnans:
        return cells.astype(cells.dtype.numpy_dtype)
    if cells.dtype.kind == "b" or (cells.abs() > 2**53).any():
        return cells
    return cells.astype(float)
