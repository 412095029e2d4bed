"""Tables as Parquet, or as CSV that is safe to open in a spreadsheet, a block of rows at a time."""

import bz2
import gzip
import io
import lzma
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TextIO
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from ....ppl_models.errors import InputError
from ..folders import check_parent, writing
from ..text.cells import NUMBER, matches

if TYPE_CHECKING:
    from xarray import DataTree

# A spreadsheet runs text that starts like this, unless an apostrophe comes first. Text that
# already has such an apostrophe gets another, so that reading can always take one off.
FORMULA = r"(?s)'*(\s*[-=+@]|[\t\r]).*"
PARQUET = (".parquet", ".pq")
_OTHER_FORMATS = (".xlsx", ".xlsm", ".xls", ".npy", ".npz", ".zst", ".tar")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

Target = str | PathLike[str] | TextIO


def write_csv(frame: pd.DataFrame | pd.Series, target: Target, index: bool = False) -> None:
    write_blocks([pd.DataFrame(frame)], target, index)


def write_blocks(blocks: Iterable[pd.DataFrame], target: Target, index: bool = False) -> None:
    """Write one table to a text stream, or to a file that appears whole or not at all."""
    if not isinstance(target, str | PathLike):
        _write_text(blocks, target, index)
        return
    path = check_file(target)
    with writing(target):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".statenc-", dir=path.parent) as folder:
            draft = Path(folder, Path(target).name)
            if draft.suffix.lower() in PARQUET:
                _write_parquet(blocks, draft, index)
            else:
                with _text_file(draft) as text:
                    _write_text(blocks, text, index)
            with draft.open("rb+") as stream:
                os.fsync(stream.fileno())
            draft.replace(check_file(target))


def write_netcdf(tree: "DataTree", file: Path) -> None:
    """HDF5 crashes the process when a write fails, so it writes to memory and Python to disk."""
    content = io.BytesIO()
    tree.to_netcdf(content, engine="h5netcdf")
    with writing(file):
        file.write_bytes(content.getbuffer())


def check_file(target: str | PathLike[str]) -> Path:
    """Refuse a path that `write_blocks` would refuse, before any work is done for it."""
    if (suffix := Path(target).suffix.lower()) in _OTHER_FORMATS:
        raise InputError(f"Cannot write {suffix} files; end the name in .csv, .csv.gz or .parquet.")
    path = Path(os.path.realpath(Path(target).expanduser()))
    if os.path.lexists(path):
        raise InputError(f"{target} already exists; choose another name, or remove it first.")
    check_parent(target, "choose another path")
    return path


def unescaped(cell: str) -> str:
    """A cell without the apostrophe that `write_csv` put before it."""
    return cell[1:] if cell.startswith("'") and re.fullmatch(FORMULA, cell) else cell


@contextmanager
def _text_file(file: Path) -> Iterator[TextIO]:
    """Compressed as the name says."""
    with ExitStack() as stack:
        if (suffix := file.suffix.lower()) == ".zip":
            archive = stack.enter_context(ZipFile(file, "w", ZIP_DEFLATED))
            stream = archive.open(file.stem, "w", force_zip64=True)
        else:
            stream = _OPENERS.get(suffix, open)(file, "wb")
        yield stack.enter_context(io.TextIOWrapper(stream, "utf-8", newline=""))


def _write_text(blocks: Iterable[pd.DataFrame], stream: TextIO, index: bool) -> None:
    for place, block in enumerate(blocks):
        _defused(block, index).to_csv(stream, index=index, header=not place, lineterminator="\n")


def _write_parquet(blocks: Iterable[pd.DataFrame], file: Path, index: bool) -> None:
    """A block may need wider types than those before it, which are then written again."""
    with ExitStack() as stack:
        writer = None
        for block in blocks:
            table = _as_arrow(block, index, None if writer is None else writer.schema)
            if writer is None or table.schema != writer.schema:
                stack.close()
                earlier = None if writer is None else file.replace(file.with_suffix(".earlier"))
                sink = stack.enter_context(file.open("wb"))
                writer = stack.enter_context(ParquetWriter(sink, table.schema))
                if earlier:
                    with earlier.open("rb") as stream:
                        for group in range((written := ParquetFile(stream)).num_row_groups):
                            writer.write_table(written.read_row_group(group).cast(table.schema))
            writer.write_table(table)


def _as_arrow(block: pd.DataFrame, index: bool, earlier: pa.Schema | None) -> pa.Table:
    """The block, in types that hold the earlier rows too."""
    try:
        table = pa.Table.from_pandas(block.rename(columns=str), preserve_index=index)
        schemas = [table.schema] if earlier is None else [earlier, table.schema]
        return table.cast(pa.unify_schemas(schemas, promote_options="permissive"))
    except (ValueError, pa.ArrowException) as error:
        raise InputError(
            f"Parquet cannot hold this table ({error.args[-1]}); end the name in .csv."
        ) from error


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
