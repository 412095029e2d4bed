"""Tables as CSV that is safe to open in a spreadsheet."""

import os
import re
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import pandas as pd

from ...ppl_models.errors import InputError
from .cells import NUMBER, matches

# A spreadsheet runs text that starts like this, unless an apostrophe comes first. Text that
# already has such an apostrophe gets another, so that reading can always take one off.
FORMULA = r"(?s)'*(\s*[-=+@]|[\t\r]).*"
_OTHER_FORMATS = (".xlsx", ".xlsm", ".xls", ".parquet", ".pq", ".npy", ".npz", ".zst")


def write_csv(
    frame: pd.DataFrame | pd.Series,
    target: str | PathLike[str] | TextIO,
    index: bool = False,
    overwrite: bool = False,
) -> None:
    """Write to a text stream, or to a file that appears whole or not at all."""
    table = _defused(pd.DataFrame(frame), index)
    if not isinstance(target, str | PathLike):
        _write(table, target, index)
        return
    path = check_file(target, overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".statenc-", dir=path.parent) as folder:
            draft = Path(folder, Path(target).name)  # pandas compresses as the name says
            _write(table, draft, index)
            with draft.open("rb+") as stream:
                os.fsync(stream.fileno())
            draft.replace(check_file(target, overwrite))
    except OSError as error:
        raise InputError(
            f"Cannot write {target} ({error.strerror}); choose another path."
        ) from error


def check_file(target: str | PathLike[str], overwrite: bool = False) -> Path:
    """Refuse a path that `write_csv` would refuse, before any work is done for it."""
    if (suffix := Path(target).suffix.lower()) in _OTHER_FORMATS:
        raise InputError(f"Cannot write {suffix} files; end the name in .csv or .csv.gz.")
    path = Path(os.path.realpath(Path(target).expanduser()))
    if os.path.lexists(path) and not (overwrite and path.is_file()):
        raise InputError(f"{target} already exists; choose another name, or remove it first.")
    return path


def unescaped(cell: str) -> str:
    """A cell without the apostrophe that `write_csv` put before it."""
    return cell[1:] if cell.startswith("'") and re.fullmatch(FORMULA, cell) else cell


def _write(table: pd.DataFrame, target: Path | TextIO, index: bool) -> None:
    table.to_csv(target, index=index, lineterminator="\n")


def _defused(frame: pd.DataFrame, index: bool) -> pd.DataFrame:
    table = frame.copy(deep=False)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OSU":
            table.isetitem(place, _as_safe_text(frame.iloc[:, place]))
    table.columns = _safe_labels(frame.columns)
    if index:
        table.index = _safe_labels(frame.index)
    return table


def _safe_labels(labels: pd.Index) -> pd.Index:
    levels = [labels.get_level_values(level) for level in range(labels.nlevels)]
    safe = [_as_safe_text(level) if level.dtype.kind in "OSU" else level for level in levels]
    names = [name if name is None else _as_safe_text([name])[0] for name in labels.names]
    return (
        pd.MultiIndex.from_arrays(safe, names=names)
        if safe[1:]
        else pd.Index(safe[0], name=names[0])
    )


def _as_safe_text(cells: Any) -> Any:
    text = pd.Series(cells).astype("string[pyarrow]")
    risky = matches(text, FORMULA) & ~matches(text, NUMBER)
    # A lone carriage return is not quoted by every Python, and would start a new row.
    return text.mask(risky, "'" + text).str.replace(r"\r\n?", "\n", regex=True).array
