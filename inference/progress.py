"""Long loops say how far they are, and stop when their time is up. By default neither shows."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")
Watcher = Callable[[Iterable[Any], str, int | None], Iterable[Any]]


@dataclass
class Interrupt:
    heard: bool = False  # by this process
    obeyed: bool = False  # by its loops, whose time is then up


_interrupt: ContextVar[Interrupt | None] = ContextVar("interrupt", default=None)
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The caller's time limit has passed."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the estimator was fitted with the best that had been reached."""


def seconds_left() -> float:
    return -math.inf if interrupt().obeyed else _deadline.get() - time.monotonic()


def check_time() -> None:
    if _deadline.get() < time.monotonic():
        raise OutOfTime


def interrupt() -> Interrupt:
    return _interrupt.get() or Interrupt()


@contextmanager
def winding_down(alone: bool) -> Iterator[Interrupt]:
    """A first Ctrl-C only ends the loops' time; the caller must raise it. A second is as ever.

    Ranks that are not `alone` obey once they have told each other, and ignore their own clocks.
    """
    state = Interrupt()

    def hear(*_: Any) -> None:
        state.heard, state.obeyed = True, state.obeyed or alone
        signal.signal(signal.SIGINT, signal.default_int_handler)

    ours = threading.current_thread() is threading.main_thread()
    ours = ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    tokens = _interrupt.set(state), _deadline.set(_deadline.get() if alone else math.inf)
    try:
        if ours:
            signal.signal(signal.SIGINT, hear)
        yield state
    finally:
        _interrupt.reset(tokens[0])
        _deadline.reset(tokens[1])
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """An inner limit cannot extend an outer one."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    watcher = _watcher.get()
    return items if watcher is None else watcher(items, label, total)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
