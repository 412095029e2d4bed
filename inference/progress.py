"""Long loops say how far they are, and stop when their time is up. By default neither shows."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
Watcher = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The caller's time limit has passed."""


def seconds_left() -> float:
    return _deadline.get() - time.monotonic()


def check_time() -> None:
    if seconds_left() < 0:
        raise OutOfTime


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
