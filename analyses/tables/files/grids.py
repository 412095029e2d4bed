"""Delimited text and workbooks as a grid: one array of text per column, titles and all."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Self

import pandas as pd
import pyarrow as pa

from ....ppl_models.errors import InputError, choose
from ..folders import writing
from .layout import SAMPLE_ROWS, is_figure
from .limits import MAX_TEXT_BYTES, STREAM, archive_bytes, check_archive, check_bytes, check_columns

SEPARATORS = ",;\t|"
HEAD = 2**24  # characters that may be searched for the first rows
ENCODINGS = ["utf-8", "windows-1252"]  # tried in this order, unless there is a byte-order mark
_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}


@dataclass(frozen=True)
class Dialect:
    """How a file's text parts into cells."""

    sep: str
    width: int
    hint: int  # the length of Excel's opening "sep=;", whose line stays as a row
    row_names: bool  # whether the header lacks a first cell

    @classmethod
    def of(cls, text: str, sep: str | None, skip: int, name: str) -> Self:
        """As seen at the start of the text, below the first `skip` lines."""
        hint = 0
        if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
            sep, hint = sep or declared[1], declared.end()
        lines = list(islice(io.StringIO(text[hint:HEAD], newline=None), skip + SAMPLE_ROWS))
        if not any(map(str.strip, lines)):
            raise InputError(f"{name} is empty; give a file with rows of data.")
        sep = {"\\t": "\t", "tab": "\t", "\\s+": " "}.get(sep or "", sep) or _separator(
            lines[skip:]
        )
        if not (isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n'):
            raise InputError(f"sep must be one character, such as ',' or ';', not {sep!r}.")
        width = 1 + max(len(line.split()) if sep == " " else line.count(sep) for line in lines)
        check_columns(width - 1)
        return cls(sep, width, hint, _has_row_names(lines, sep))

    @property
    def usual_mark(self) -> str:
        """The decimal mark that goes with the separator, if one does."""
        return {";": ",", ",": "."}.get(self.sep, "")

    def mended(self, start: str) -> str:
        """The start of the text, with a cell for each column in its first row."""
        return ('""' + self.sep) * self.row_names + start[self.hint :]

    def split(self, text: str, name: str, above: int = 0) -> list[pa.Array]:
        """The cells of whole rows, which have `above` rows before them in the file."""
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                grid = pd.read_csv(
                    io.BytesIO(text.encode()),
                    sep=r"\s+" if self.sep == " " else self.sep,
                    names=range(self.width),
                    index_col=False,
                    dtype=object,
                    na_filter=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            cause = str(error).split("error: ")[-1].strip()
            cause = re.sub(r"((?:line|row) )(\d+)", lambda m: f"{m[1]}{int(m[2]) + above}", cause)
            raise InputError(
                f"{name} does not split evenly at {self.sep!r} "
                f"({cause.replace('EOF inside string', 'an open quote')}); "
                "mend that line, or set the option sep."
            ) from error
        return [pa.array(cells, pa.large_string()) for cells in grid.to_numpy().T]


def text_grid(
    file: Path, sep: str | None, encoding: str | None, skip: int
) -> tuple[list[pa.Array], Dialect]:
    text = _decoded(_unpacked(file), encoding, file.name)
    dialect = Dialect.of(text, sep, skip, file.name)
    return dialect.split(dialect.mended(text), file.name), dialect


def excel_grid(file: Path, sheet: str | int | None, decimal: str) -> list[pa.Array]:
    """The cells of one sheet; formulas give the values that were saved with them."""
    from openpyxl import load_workbook

    check_archive(file)
    with (
        file.open("rb") as stream,
        warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles
        closing(load_workbook(stream, read_only=True, data_only=True)) as book,
    ):
        pages = {page.title: page for page in book.worksheets}
        for page in pages.values():
            page.reset_dimensions()  # the recorded size is often wrong
        if sheet is None:
            sheet = _only_sheet(pages, file.name)
        elif str(sheet) not in pages or isinstance(sheet, int):
            sheet = {str(place): title for place, title in enumerate(pages)}.get(str(sheet), sheet)
        page = choose(pages, str(sheet), "sheet")
        rows, width = [], 0
        for row in page.values:
            rows.append([_spelled(cell, decimal) for cell in row])
            width = max(width, len(row))
            check_bytes(8 * width * len(rows), file.name)
    return [pa.array(cells, pa.large_string()) for cells in zip_longest(*rows, fillvalue="")]


def _only_sheet(pages: dict[str, Any], file: str) -> str:
    shown = {title: page for title, page in pages.items() if page.sheet_state == "visible"}
    used = [title for title, page in shown.items() if any(map(any, page.values))]
    if len(used) > 1:
        raise InputError(f"{file} has sheets {', '.join(used)}; choose one with the option sheet.")
    return (used or list(pages))[0]


def _spelled(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):  # a fourth decimal keeps 1.234 from passing for thousands
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell)).replace(".", decimal)
    return "" if cell is None else str(cell)


@contextmanager
def opened(file: Path) -> Iterator[IO[bytes]]:
    suffix = file.suffix.lower()
    with file.open("rb") as stream:
        if suffix != ".zip":
            yield _OPENERS[suffix](stream) if suffix in _OPENERS else stream
            return
        with zipfile.ZipFile(stream) as archive:
            names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/", n)]
            if len(names) != 1:
                raise InputError(f"{file.name} holds {len(names)} files; unpack it and give one.")
            yield archive.open(names[0])


def _unpacked(file: Path) -> bytes:
    check_bytes(file.stat().st_size, file.name, MAX_TEXT_BYTES, STREAM)
    if file.suffix.lower() == ".zip":
        check_bytes(archive_bytes(file), file.name, MAX_TEXT_BYTES, STREAM)
    data = io.BytesIO()
    with opened(file) as stream:
        while data.write(stream.read(2**22)):
            check_bytes(data.tell(), file.name, MAX_TEXT_BYTES, STREAM)
    return data.getvalue()


def _decoded(data: bytes, encoding: str | None, name: str) -> str:
    from bs4 import UnicodeDammit

    try:
        text = (
            data.decode(encoding)
            if encoding
            else UnicodeDammit(data, user_encodings=ENCODINGS).unicode_markup
        )
    except (LookupError, UnicodeError):
        text = None
    if text is None or is_binary(text):
        raise not_text(name, encoding)
    return text.removeprefix("\ufeff").replace("\0", "")


def is_binary(text: str) -> bool:
    return text[:4096].count("\0") > 8


def not_text(name: str, encoding: str | None) -> InputError:
    tried = encoding or "UTF-8, UTF-16 or Windows-1252"
    return InputError(f"{name} is not text in {tried}; if it is text, set the option encoding.")


def _separator(lines: list[str]) -> str:
    """The separator. Only a file in which several are frequent needs sniffing."""
    rows = [row for row in re.sub(r'"[^"]*"', "x", "".join(lines)).split("\n") if row.strip()]
    if not rows:
        return ","
    if "," not in rows[0] and all(re.fullmatch(r"[-+]?[\d.]+(,\d+)?", row) for row in rows[1:]):
        return ";" if any("," in row for row in rows) else ","  # a single column of numbers
    if all(re.search(r"[;\t|]", row) for row in rows if "," in row):
        rows = [re.sub(r"(?<=\d),(?=\d)", ".", row) for row in rows]  # decimal commas
    frequent = [sep for sep in SEPARATORS if 2 * sum(sep in row for row in rows) >= len(rows)]
    if frequent:
        return _sniffed(lines) if frequent[1:] else frequent[0]
    header, *body = (row.split() for row in rows if not row.startswith("#") or row is rows[-1])
    even = len(header) > 1 and len({len(words) for words in body}) == 1
    if even and any(sum(map(is_figure, words)) > 1 for words in body):
        return " "
    return max(SEPARATORS, key=rows[0].count)


def _sniffed(lines: list[str]) -> str:
    """DuckDB's choice. It sees a copy, so it cannot take the user's path for a URL or a glob."""
    import duckdb

    offline: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with TemporaryDirectory() as folder, duckdb.connect(config=offline) as connection:
        sample = Path(folder, "sample.csv")
        with writing(sample):
            sample.write_bytes("".join(lines).encode())
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = true)"
        try:
            return str(connection.execute(query, [str(sample)]).fetchall()[0][0])
        except duckdb.Error as error:
            raise InputError(
                "More than one character could part the cells; set the option sep."
            ) from error


def _has_row_names(lines: list[str], sep: str) -> bool:
    """Whether each row starts with its own name, for which the header has no cell, as R writes."""
    try:
        header, *rows = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    except csv.Error:
        return False
    if len(header) < 2 or {len(row) for row in rows} != {len(header) + 1}:
        return False
    distinct = len({row[0] for row in rows}) == len(rows)
    return distinct and any(row[-1] for row in rows) and any(map(is_figure, rows[0]))
