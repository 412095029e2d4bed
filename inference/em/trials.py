"""The candidates of a choice among mixtures."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any

from torch import Tensor

from .loop import Run
from .search import Search

FINALISTS = 3


@dataclass(frozen=True)
class Trial:
    """One candidate, and how it fared."""

    covariance: str
    search: Search | None = None  # None if it was never run, and once the search is over
    k: int = 1
    n_parameters: int = 0
    run: Run | None = None
    rows: int = 0  # how many distinct rows it was fitted to
    log_likelihood: float = -inf  # nats per scaled row; from a subsample, a forecast for all rows
    bic: float = inf  # of the scaled rows; lower is better
    score: float = inf  # the criterion, likewise
    rejection: str = ""
    carried: bool = False  # whether it has gone on from the search to all rows

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Trial":
        return replace(cls(**state), run=state["run"] and Run.restored(state["run"]))

    def state(self) -> dict[str, Any]:
        return vars(replace(self, search=None)) | {"run": self.run and vars(self.run)}

    @cached_property
    def shares(self) -> Tensor:
        assert self.search is not None and self.run is not None
        return self.search.shares(self.run)


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial.score)
