"""Sizes past which a table is refused at once, rather than after it has filled the memory."""

from ...ppl_models.errors import InputError

MAX_COLUMNS = 200_000
MAX_CATEGORIES = 10_000  # in one column
MAX_BYTES = 4 * 2**30  # of a decompressed file, or of a sparse matrix made dense


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"The table has {count:,} columns, past the limit of {MAX_COLUMNS:,}; "
            "select columns first, or transpose it if its rows are the variables."
        )


def check_bytes(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} unpacks to more than the limit of {MAX_BYTES / 2**30:g} GiB; "
            "use fewer rows or columns."
        )
