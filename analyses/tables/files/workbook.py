"""One sheet of a workbook as CSV text, so that the rules for text apply to it."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZipFile

from ....ppl_models.errors import InputError, choose
from . import limits

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

EXCEL = (".xlsx", ".xlsm")


def sheet_as_csv(file: Path, sheet: str | int | None, decimal: str) -> bytes:
    """Formulas give the values that were saved with them. An empty row is an empty line."""
    limits.check_archive(file)
    with _sheets(file, formulas=False) as pages:
        if sheet is None:
            sheet = _only_sheet(pages, file.name)
        elif str(sheet) not in pages or isinstance(sheet, int):
            sheet = {str(place): title for place, title in enumerate(pages)}.get(str(sheet), sheet)
        rows, width = [], 0
        for row in choose(pages, str(sheet), "sheet").values:
            rows.append([_spelled(cell, decimal) for cell in row])
            width = max(width, len(row))
            limits.check_bytes(8 * width * len(rows), file.name)
    _check_formulas(file, str(sheet))
    text = io.StringIO()
    csv.writer(text).writerows(row + [""] * (width - len(row)) if any(row) else [] for row in rows)
    return text.getvalue().encode()


@contextmanager
def _sheets(file: Path, formulas: bool) -> Iterator[dict[str, "Worksheet"]]:
    from openpyxl import load_workbook

    with (
        file.open("rb") as stream,
        warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles
        closing(load_workbook(stream, read_only=True, data_only=not formulas)) as book,
    ):
        for page in book.worksheets:
            page.reset_dimensions()  # the recorded size is often wrong
        yield {page.title: page for page in book.worksheets}


def _only_sheet(pages: dict[str, "Worksheet"], file: str) -> str:
    shown = {title: page for title, page in pages.items() if page.sheet_state == "visible"}
    used = [title for title, page in shown.items() if any(map(any, page.values))]
    if len(used) > 1:
        raise InputError(f"{file} has sheets {', '.join(used)}; choose one with the option sheet.")
    return (used or list(pages))[0]


def _spelled(cell: object, decimal: str) -> str:
    if isinstance(cell, float):  # a fourth decimal keeps 1.234 from passing for thousands
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell)).replace(".", decimal)
    return "" if cell is None else str(cell)


def _check_formulas(file: Path, sheet: str) -> None:
    """Programs save a formula with no value, or with 0 and a request to calculate on opening."""
    if not _holds(file, "xl/worksheets/", rb"<(\w+:)?f[ >]"):
        return
    with _sheets(file, formulas=True) as written, _sheets(file, formulas=False) as saved:
        pairs = (
            pair
            for both in zip(written[sheet].rows, saved[sheet].rows, strict=True)
            for pair in zip(*both, strict=True)
        )
        results = [result for cell, result in pairs if cell.data_type == "f"]
    # A formula whose result is empty text has no value either, but has the type of text.
    unsaved = [cell for cell in results if cell.value is None and cell.data_type == "n"]
    zeros = all(cell.value == 0 for cell in results)
    if zeros and _holds(file, "xl/workbook.xml", rb'fullCalcOnLoad="(1|true)"'):
        unsaved = results
    if unsaved:
        raise InputError(
            f"Cell {unsaved[0].coordinate} of sheet {sheet} in {file.name} holds a formula with no "
            "saved value; open the workbook in a spreadsheet, recalculate it and save it."
        )


def _holds(file: Path, folder: str, pattern: bytes) -> bool:
    """Search the workbook's XML, which is far quicker than loading it."""
    with ZipFile(file) as archive:
        parts = (name for name in archive.namelist() if name.startswith(folder))
        return any(re.search(pattern, archive.read(name)) for name in parts)
