"""Sizes past which a table is refused at once, rather than after it has filled the memory."""

from pathlib import Path
from zipfile import ZipFile

from ...ppl_models.errors import InputError

MAX_COLUMNS = 200_000
MAX_CATEGORIES = 10_000  # in one column
MAX_BYTES = 4 * 2**30  # of a decompressed file, or of a sparse matrix made dense
MAX_TEXT_BYTES = 2**30  # of decompressed text, which takes many times its size to parse


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"The table has {count:,} columns, past the limit of {MAX_COLUMNS:,}; "
            "select columns first, or transpose it if its rows are the variables."
        )


def check_bytes(size: int, what: str, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise InputError(
            f"{what} unpacks to more than the limit of {limit / 2**30:g} GiB; "
            "use fewer rows or columns."
        )


def check_archive(file: Path) -> None:
    """Check a zip file by its stated sizes; Python stops unpacking a member at that size."""
    with ZipFile(file) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()), file.name)
