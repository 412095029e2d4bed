"""Tables as Parquet, or as text that is safe to open in a spreadsheet, a block at a time."""

import bz2
import gzip
import io
import lzma
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias, TypeGuard
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from ....ppl_models.errors import InputError
from ..drafts import draft_folder
from ..folders import check_parent, writing
from .formulas import escaped
from .frames import from_arrow

if TYPE_CHECKING:
    from xarray import DataTree

PARQUET = (".parquet", ".pq")
_TEXT = ("", ".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

Target = str | PathLike[str] | TextIO
Block: TypeAlias = pd.DataFrame | pa.Table


def write_csv(frame: pd.DataFrame | pd.Series, target: Target, index: bool = False) -> None:
    write_blocks([pd.DataFrame(frame)], target, index)


def write_blocks(blocks: Iterable[Block], target: Target, index: bool = False) -> None:
    """Write one table to a text stream, or to a file that appears whole or not at all."""
    if is_parquet_target(target):
        with _new_file(target) as draft:
            _write_parquet(blocks, draft, index)
        return
    frames = (from_arrow(block) if isinstance(block, pa.Table) else block for block in blocks)
    form = {"sep": separator_of(target) or ",", "index": index, "lineterminator": "\n"}
    pieces = (_defused(frame, index).to_csv(header=not j, **form) for j, frame in enumerate(frames))
    write_text(pieces, target)


def write_text(pieces: Iterable[str], target: Target, encoding: str = "utf-8") -> None:
    """Write text with its line ends as they are. A stream is switched to the encoding."""
    with ExitStack() as stack:
        if isinstance(target, str | PathLike):
            draft = stack.enter_context(_new_file(target))
            target = stack.enter_context(_text_file(draft))
        if isinstance(target, io.TextIOWrapper):
            target.reconfigure(encoding=encoding, newline="")
        target.writelines(pieces)


def is_parquet_target(target: Target) -> TypeGuard[str | PathLike[str]]:
    return isinstance(target, str | PathLike) and Path(target).suffix.lower() in PARQUET


def separator_of(target: Target) -> str | None:
    """The separator that the name of a file asks for, if it asks for one."""
    named = isinstance(target, str | PathLike) and _inner_suffix(Path(target)) in (".tsv", ".tab")
    return "\t" if named else None


def write_netcdf(tree: "DataTree", file: Path) -> None:
    """HDF5 crashes the process when a write fails, so it writes to memory and Python to disk."""
    content = io.BytesIO()
    tree.to_netcdf(content, engine="h5netcdf")
    with writing(file):
        file.write_bytes(content.getbuffer())


def check_file(target: str | PathLike[str]) -> Path:
    """Refuse a path that `write_blocks` would refuse, before any work is done for it."""
    if not is_parquet_target(target) and _inner_suffix(Path(target)) not in _TEXT:
        raise InputError(
            f"Cannot write {''.join(Path(target).suffixes[-2:])} files; "
            "end the name in .csv, .tsv, .csv.gz or .parquet."
        )
    path = Path(os.path.realpath(Path(target).expanduser()))
    if os.path.lexists(path):
        raise InputError(f"{target} already exists; choose another name, or remove it first.")
    check_parent(target, "choose another path")
    return path


def _inner_suffix(file: Path) -> str:
    """The suffix that is left once the file is decompressed."""
    compressed = file.suffix.lower() in (*_OPENERS, ".zip")
    return Path(file.stem if compressed else file).suffix.lower()


@contextmanager
def _new_file(target: str | PathLike[str]) -> Iterator[Path]:
    """Yield a draft that becomes `target` if the block ends without an error."""
    with writing(target), draft_folder(check_file(target)) as folder:
        yield (draft := folder / Path(target).name)
        with draft.open("rb+") as stream:
            os.fsync(stream.fileno())
        draft.replace(check_file(target))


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


def _write_parquet(blocks: Iterable[Block], file: Path, index: bool) -> None:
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


def _as_arrow(block: Block, index: bool, earlier: pa.Schema | None) -> pa.Table:
    """The block, in types that hold the earlier rows too."""
    try:
        if isinstance(block, pd.DataFrame):
            block = pa.Table.from_pandas(block.rename(columns=str), preserve_index=index)
        schemas = [block.schema] if earlier is None else [earlier, block.schema]
        return block.cast(pa.unify_schemas(schemas, promote_options="permissive"))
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
    # A lone carriage return is not quoted by every Python, and would start a new row.
    return escaped(text).str.replace(r"\r\n?", "\n", regex=True).array
