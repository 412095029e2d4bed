"""Errors that a user can mend. The command line shows them as one sentence."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

Part = TypeVar("Part")


class InputError(ValueError):
    """The data or a setting cannot be used. The message names the value and the way out."""


class FitError(InputError):
    """A fit ran but reached nothing usable."""


def choose(table: Mapping[str, Part], name: Any, what: str) -> Part:
    """Look a name up in its table."""
    if not isinstance(name, str) or name not in table:
        raise InputError(f"Unknown {what} {name!r}; choose from {', '.join(table)}.")
    return table[name]


def whole(value: Any, name: str, least: int = 1) -> int:
    """Check a setting that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def number(value: Any, name: str, below: float = math.inf, positive: bool = False) -> float:
    """Check a setting that cannot be negative."""
    if not isinstance(value, Real) or not 0 <= float(value) < below or (positive and not value):
        limits = ("above 0" if positive else "from 0") + f" and below {below}" * (below < math.inf)
        raise InputError(f"{name} must be a number {limits}, not {value!r}.")
    return float(value)
