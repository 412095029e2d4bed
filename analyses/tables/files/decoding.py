"""A file's bytes, unpacked, and its text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from math import inf
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import webencodings

from ....ppl_models.errors import InputError
from . import limits

_OPENERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_PACKED = (*_OPENERS, ".zip")
_UTF32 = {codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"}
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, *_UTF32)
_READ_BYTES = 2**16
_USUAL_ENCODINGS = (
    "cp1252 (Western Europe and the Americas), cp1250 (Central Europe), cp1251 (Cyrillic), "
    "shift_jis (Japanese), gb18030 (Chinese), cp949 (Korean) or utf-16-le"
)


class Text:
    """Text that can be read many times, a piece at a time."""

    def __init__(
        self,
        name: str,
        held: Path | bytes,
        encoding: str | None = None,
        limit: float = inf,
    ) -> None:
        """`name` says how the bytes are packed. They may unpack to `limit` bytes."""
        self.name, self.held, self.limit = name, held, limit
        self.given = "utf-8" if encoding is None else encoding
        self.encoding = ""  # the codec that was used, less any mark; known once reading starts
        self.bom = False

    @classmethod
    def of(cls, file: Path, encoding: str | None, limit: float) -> "Text":
        """A pipe cannot be read twice, so its bytes are kept."""
        if file.is_file():
            return cls(file.name, file, encoding, limit)
        with file.open("rb") as stream:
            data = b"".join(_limited(stream, limits.MAX_TEXT_BYTES, file.name, "save it as a file"))
        return cls(file.name, data, encoding, limit)

    @property
    def suffix(self) -> str:
        """That of the unpacked file."""
        path = Path(self.name.lower())
        if path.suffix == ".zip":
            with self._opened() as member:
                return Path(member.name).suffix.lower()
        return Path(path.stem).suffix if path.suffix in _PACKED else path.suffix

    def __iter__(self) -> Iterator[str]:
        try:
            "x".encode(self.given)  # some of Python's codecs, such as base64, are not for text
        except (LookupError, TypeError, ValueError) as error:
            raise self._not_text() from error
        with self._opened() as stream:
            data = _limited(stream, self.limit, self.name, limits.STREAM)
            first = next(data, b"")
            try:
                pieces, self.encoding = _decode(first, data, codecs.lookup(self.given))
                self.bom = first.startswith(_MARKS)
                start = next(pieces, "")
                if start[:4096].count("\0") > 8:
                    raise self._not_text()
                yield from chain([start], pieces)
            except UnicodeError as error:
                raise self._not_text() from error

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        suffix, held = Path(self.name).suffix.lower(), self.held
        with held.open("rb") if isinstance(held, Path) else io.BytesIO(held) as stream:
            if suffix != ".zip":
                yield _OPENERS[suffix](stream) if suffix in _OPENERS else stream
                return
            with zipfile.ZipFile(stream) as archive:
                names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/", n)]
                if len(names) != 1:
                    raise InputError(
                        f"{self.name} holds {len(names)} files; unpack it and give one."
                    )
                yield archive.open(names[0])

    def _not_text(self) -> InputError:
        return InputError(
            f"{self.name} is not text in {self.given}; if it is text, set the option encoding. "
            f"The usual values are {_USUAL_ENCODINGS}."
        )


def _decode(
    first: bytes, rest: Iterator[bytes], codec: codecs.CodecInfo
) -> tuple[Iterator[str], str]:
    """The text without its byte-order mark, which overrules `codec`, and the codec's name."""
    if codec.name.startswith("utf-32") and first[:4] in _UTF32:
        # The library knows no UTF-32, and would take this mark for that of UTF-16.
        first, codec = first[4:], codecs.lookup(_UTF32[first[:4]])
    given = webencodings.Encoding(codec.name, codec)
    pieces, used = webencodings.iter_decode(chain([first], rest), given, errors="strict")
    return pieces, used.codec_info.name.removesuffix("-sig")


def _limited(stream: IO[bytes], limit: float, name: str, way_out: str) -> Iterator[bytes]:
    size = 0
    for data in iter(partial(stream.read, _READ_BYTES), b""):
        size += len(data)
        limits.check_bytes(size, name, limit, way_out)
        yield data
