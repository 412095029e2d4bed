"""The steps of a long run: each is shown and timed, and one that fails does not stop the rest."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..inference.progress import OutOfTime, seconds_left, time_limit, track
from ..ppl_models.errors import InputError
from .tables.folders import WriteError

logger = logging.getLogger("statenc")


@dataclass
class Journal:
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)  # for lack of time

    @contextmanager
    def step(self, name: str, share: float = 1.0) -> Iterator[None]:
        """A step may take that `share` of the time that is left, if there is a limit."""
        start = time.perf_counter()
        for _ in track([name], name):
            try:
                with time_limit(share * seconds_left()):
                    yield
            except OutOfTime:
                self.skipped.append(name)
            except WriteError:  # a folder with a part missing must not replace a whole one
                raise
            except Exception as error:
                logger.debug("%s failed", name, exc_info=True)
                self.errors[name] = error
        self.seconds[name] = round(time.perf_counter() - start, 2)

    @property
    def failures(self) -> dict[str, str]:
        """Why each failed step failed, in one line."""
        return {name: _reason(error) for name, error in self.errors.items()}


def _reason(error: Exception) -> str:
    message = " ".join(str(error).split())
    return message if isinstance(error, InputError) else f"{type(error).__name__}: {message[:300]}"
