"""Result folders that are replaced whole, and only when nothing of the user's is in them."""

import ctypes
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from ...ppl_models.errors import InputError
from .drafts import draft_folder

MANIFEST = "statenc-manifest.json"
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # Linux's
# What the file browsers of macOS and Windows leave in a folder that they show.
LITTER = re.compile(r"(?i)\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")


class WriteError(InputError):
    """A result could not be written, so the folder that it belongs to must not be kept."""

    reason = ""


@contextmanager
def writing(path: str | PathLike[str]) -> Iterator[None]:
    """Name `path` in any failure to write, also that of a file within its draft."""
    try:
        yield
    except (OSError, WriteError) as error:
        reason = error.reason if isinstance(error, WriteError) else error.strerror or str(error)
        failure = WriteError(
            f"Cannot write {path} ({reason}); make room on the disk, or choose another path."
        )
        failure.reason = reason
        raise failure from error


@contextmanager
def replacing(path: str | PathLike[str], kind: str) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block ends without an error."""
    check_target(path, kind)
    target = _resolved(path)
    with writing(path), draft_folder(target) as draft:
        yield draft
        sums = {name: _digest(draft / name) for name in _contents(draft)}
        manifest = json.dumps({"kind": kind, "sha256": sums}, indent=1)
        (draft / MANIFEST).write_text(manifest, "utf-8")
        for name in [*sums, MANIFEST, "."]:
            flush(draft / name)
        check_target(path, kind)  # a long run gives the user time to add a file
        _swap(draft, target)
        flush(target.parent)


def check_target(path: str | PathLike[str], kind: str) -> None:
    """Refuse a path that `replacing` would refuse, before any work is done for it."""
    target, way_out = _resolved(path), "choose another folder"
    check_parent(path, way_out)
    try:
        if not target.exists():
            return
        if not target.is_dir():
            raise InputError(f"{path} is a file; {way_out}.")
        if Path.cwd().is_relative_to(target):
            raise InputError(
                f"{path} holds the working directory and cannot be replaced; {way_out}."
            )
        if is_empty(target):
            return
        found, sums = _manifest(target)
        if found != kind:
            raise InputError(f"{path} is not empty and is not a statenc {kind} folder; {way_out}.")
        for name in _contents(target):
            if name not in sums or sums[name] != _digest(target / name):
                change = "changed" if name in sums else "added"
                raise InputError(
                    f"Replacing {path} would lose {name}, which was {change} after statenc wrote "
                    f"the folder; move it out, or {way_out}."
                )
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}); {way_out}.") from error


def is_empty(folder: Path) -> bool:
    """Whether a folder holds nothing that anyone would miss. One that is absent holds nothing."""
    return all(_is_litter(entry) for entry in folder.glob("*"))


def check_parent(path: str | PathLike[str], way_out: str) -> None:
    """Refuse a path at which nothing can be made."""
    target = _resolved(path)
    parent = next(folder for folder in target.parents or [target] if os.access(folder, os.F_OK))
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}, as {parent} is not a writable folder; {way_out}.")


def flush(path: Path) -> None:
    """Wait until a file or a folder is on the disk, so that a power cut cannot undo it."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def verify(path: str | PathLike[str], kind: str) -> None:
    """Refuse a folder unless everything that was written to it is there and unchanged."""
    folder = _resolved(path)
    try:
        if folder.is_file():
            raise InputError(f"{path} is a file, not a {kind} folder; give the {kind} first.")
        if not folder.is_dir():
            raise InputError(f"There is no {kind} folder at {path}; check the path.")
        found, sums = _manifest(folder)
        if found is None:
            raise InputError(
                f"{path} is not a statenc {kind} folder, or its {MANIFEST} is missing or damaged; "
                "check the path, or write it again."
            )
        if found != kind:
            inner = [name.removesuffix(f"/{MANIFEST}") for name in sums if name.endswith(MANIFEST)]
            inner.sort(key=lambda name: not name.endswith("/recommended"))
            way_out = f"try {Path(path, inner[0])}" if inner else "check the path"
            raise InputError(f"{path} is a statenc {found} folder, not a {kind} folder; {way_out}.")
        present = set(_contents(folder))
        for name, digest in sums.items():
            if name not in present or _digest(folder / name) != digest:
                fault = "has changed" if name in present else "is missing"
                raise InputError(
                    f"The {kind} in {path} is damaged: {name} {fault}; write it again."
                )
    except OSError as error:
        raise InputError(
            f"Cannot read {path} ({error.strerror}); check its permissions."
        ) from error


def _resolved(path: str | PathLike[str]) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))


def _manifest(folder: Path) -> tuple[str | None, dict[str, str]]:
    """The kind of the folder and the digest of each entry; no kind if we did not write it."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return str(manifest["kind"]), {str(k): v for k, v in dict(manifest["sha256"]).items()}
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return None, {}


def _contents(folder: Path) -> list[str]:
    """Everything in the folder but its own manifest. Links are listed and not followed."""
    entries = (entry for entry in folder.rglob("*") if not _is_litter(entry))
    names = (entry.relative_to(folder).as_posix() for entry in entries)
    return sorted(name for name in names if name != MANIFEST)


def _is_litter(entry: Path) -> bool:
    return bool(LITTER.fullmatch(entry.name)) and entry.is_file()


def _digest(entry: Path) -> str:
    if not entry.is_file():
        return "folder" if entry.is_dir() and not entry.is_symlink() else "link"
    with entry.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _swap(draft: Path, target: Path) -> None:
    if not target.exists():
        draft.rename(target)
        return
    shutil.copymode(target, draft)
    if _exchange(draft, target):
        return
    # Network file systems and other kernels need two steps. A kill between them leaves this name.
    previous = target.with_name(f"{target.name}-previous{draft.name}")
    try:
        target.rename(previous)
        draft.rename(target)
    finally:
        if previous.exists() and draft.exists():
            previous.rename(target)
        elif previous.exists():
            previous.rename(draft)  # and so goes with the draft


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, which `os` has no call for. Says whether that was possible."""
    rename = sys.platform == "linux" and getattr(ctypes.CDLL(None), "renameat2", None)
    if not rename:
        return False
    return not rename(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE)
