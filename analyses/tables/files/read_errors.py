"""What a damaged file raises, in any format, as one sentence."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from lzma import LZMAError

import pyarrow as pa

from ....ppl_models.errors import InputError

_DAMAGE = (EOFError, LookupError, LZMAError, MemoryError, OSError, RuntimeError, SyntaxError)


@contextmanager
def reading(path: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, ValueError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"Cannot read {path} ({cause}); check the file, or export it again."
        ) from error
