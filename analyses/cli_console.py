"""What the command line shows: results on standard output, and all else on standard error."""

import codecs
import io
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from ..inference.progress import watching
from ..ppl_models.errors import InputError

WORTH_A_LINE = 2.0  # seconds
SPELLED = {"β": "beta", "\N{COMBINING CIRCUMFLEX ACCENT}": "-hat", "−": "-", "×": "x", "‖": "||"}


def spell_out_symbols() -> None:
    """Let messages through a stream that lacks some characters, as a pipe on Windows does."""

    def spelled(error: Any) -> tuple[str, int]:
        lacking = error.object[error.start : error.end]
        return "".join(SPELLED.get(sign, ascii(sign)[1:-1]) for sign in lacking), error.end

    codecs.register_error("statenc.spelled", spelled)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="statenc.spelled")


@contextmanager
def progress_bars() -> Iterator[None]:
    """A bar for each running loop. A log file gets a line for each long step instead."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=console, transient=True, redirect_stdout=False)

    def watcher(items: Iterable[Any], label: str, total: int | None) -> Iterator[Any]:
        depth, start = len(bars.tasks), time.perf_counter()
        size = total or getattr(items, "__len__", int)()
        task = bars.add_task("  " * depth + label, total=size if size > 1 else None)
        try:
            for item in items:
                yield item
                bars.advance(task)
        finally:
            bars.remove_task(task)
        if not depth and (seconds := time.perf_counter() - start) >= WORTH_A_LINE:
            console.out(f"{label}: {seconds:.0f} s", highlight=False)

    with watching(watcher):
        if console.is_terminal:
            with bars:
                yield
        else:
            yield


@contextmanager
def output(out: Path | None) -> Iterator[Path | TextIO]:
    """Where a table goes: to the file, or else to standard output."""
    with _standard_output():
        yield out or sys.stdout


def say(text: object) -> None:
    with _standard_output():
        print(text)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


@contextmanager
def _standard_output() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        # Python flushes again as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # the reader has all that it wants
            raise InputError(f"Cannot write the output ({error.strerror}); use --out.") from error
