"""The steps of a long run: each is shown and timed, and one that fails does not stop the rest."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..inference.progress import track
from ..ppl_models.errors import InputError

logger = logging.getLogger("statenc")


@dataclass
class Journal:
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        for _ in track([name], name):
            try:
                yield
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
