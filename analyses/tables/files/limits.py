"""Sizes past which a table is streamed, or refused before it has filled the memory."""

from pathlib import Path
from zipfile import ZipFile

from ....ppl_models.errors import InputError

MAX_COLUMNS = 200_000
MAX_CATEGORIES = 10_000  # in one column
MAX_BYTES = 4 * 2**30  # of a decompressed file, or of a sparse matrix made dense
MAX_TEXT_BYTES = 2**30  # of decompressed text, which takes many times its size to parse
STREAM = "stream it with statenc.open_table"

# These count 8 bytes for each cell. Read them as `limits.NAME`, so that a change takes effect.
SMALL_BYTES = 2**28  # a table up to this size is held in memory
BLOCK_BYTES = 2**24  # of a larger one, this much at a time
SAMPLE_BYTES = 2**25  # of the rows that stand for it
SAMPLE_ROWS = 200_000


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"The table has {count:,} columns, past the limit of {MAX_COLUMNS:,}; "
            "select columns first, or transpose it if its rows are the variables."
        )


def check_bytes(
    size: float, what: str, limit: float = MAX_BYTES, way_out: str = "use fewer rows or columns"
) -> None:
    if size > limit:
        raise InputError(
            f"{what} unpacks to more than the limit of {limit / 2**30:g} GiB; {way_out}."
        )


def check_archive(file: Path) -> None:
    """Check a zip file's stated size; Python stops unpacking a member at that size."""
    with ZipFile(file) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()), file.name)
