"""Drafts of results, which are not left behind when the program is told to stop."""

import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def draft_folder(target: Path) -> Iterator[Path]:
    """A hidden, empty folder beside `target`, for as long as the block lasts."""
    with drafting(target.with_name(f".statenc-{secrets.token_hex(6)}")) as draft:
        draft.mkdir(parents=True)
        yield draft


@contextmanager
def drafting(draft: Path) -> Iterator[Path]:
    """Remove whatever is at `draft` when the block ends, even if SIGTERM ends it.

    The signal then ends the process, as it would have. A program's own handler is left in place.
    """
    stopped = False

    def stop(number: int, _: object) -> None:
        nonlocal stopped
        stopped = True
        signal.signal(number, signal.SIG_IGN)  # a second one must not cut the removal short
        raise SystemExit(128 + number)

    ours = threading.current_thread() is threading.main_thread()
    ours = ours and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    try:
        try:
            if ours:
                signal.signal(signal.SIGTERM, stop)
            yield draft
        finally:
            _remove(draft)
    finally:
        if stopped:  # perhaps in the middle of the removal
            _remove(draft)
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if stopped:
            signal.raise_signal(signal.SIGTERM)


def _remove(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.unlink()
