"""The mixtures that a fit may choose among, and how one of them is scored."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any

from torch import Tensor

from ...ppl_models.covariances import STRUCTURES
from ...ppl_models.data import Batch
from ...ppl_models.mixture import Mixture
from ..datasets import Dataset
from ..isolation import same_noise, seed_all
from . import policy
from .criteria import bic, overlap
from .loop import Run, load_parameters, race
from .search import SearchRows, blanks_by_row
from .starts import subsample
from .steps import evidence, mean_evidence, responsibilities


@dataclass(frozen=True)
class Candidate:
    """One structure and count, and how it has fared. Scores are for all rows, in scaled units."""

    covariance: str
    k: int
    n_parameters: int
    run: Run | None = None
    rows: int = 0  # distinct rows that it was fitted to; if not all, the scores are forecasts
    log_likelihood: float = -inf  # nats per row
    bic: float = inf  # lower is better
    score: float = inf  # the criterion, likewise
    rejection: str = ""

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Candidate":
        return replace(cls(**state), run=state["run"] and Run.restored(state["run"]))

    def state(self) -> dict[str, Any]:
        return vars(self) | {"run": self.run and vars(self.run)}

    @property
    def key(self) -> tuple[str, int]:
        return self.covariance, self.k

    @property
    def fit(self) -> Run:
        assert self.run is not None, "This candidate was never started."
        return self.run


def ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Best first, and the rejected last."""
    return sorted(candidates, key=lambda candidate: candidate.score)


@dataclass(frozen=True)
class Problem:
    """The distinct rows of a table, and the user's settings."""

    data: Dataset
    covariances: Sequence[str]
    counts: Sequence[int] | None  # None for as many as pay
    build: Callable[[str, int], Mixture]  # an untrained model
    n_init: int | None  # None for as many as the size of the table allows
    max_iter: int | None  # the same
    tol: float
    criterion: str = "bic"

    @property
    def one_count(self) -> bool:
        return self.counts is not None and len(self.counts) == 1

    @property
    def lone(self) -> bool:
        """Whether there is just one candidate."""
        return self.one_count and len(self.covariances) == 1

    @property
    def allowed_counts(self) -> Sequence[int]:
        supported = max(self.data.n_rows, int(self.data.weight)) // policy.ROWS_PER_COMPONENT
        most = min(policy.MOST_COMPONENTS, self.data.sample.n_rows, max(supported, 1))
        return self.counts or range(1, most + 1)

    def covariances_for(self, k: int) -> list[str]:
        """The structures that differ from each other with `k` components."""
        return [name for name in self.covariances if k > 1 or name == self.twin(name)]

    def twin(self, name: str) -> str:
        """The structure that stands for all those that are this one when there is one component."""
        kinds = {n: (STRUCTURES[n].round, STRUCTURES[n].diagonal) for n in self.covariances}
        same = [other for other in kinds if kinds[other] == kinds[name]]
        return "full" if "full" in same else same[0]

    def obstacle(self, model: Mixture) -> str:
        """Why a candidate is not worth starting, if it is not."""
        k, rows, gaussians = model.decoder.k, self.data.sample.n_rows, model.decoder.gaussians
        needed = k if gaussians is None else gaussians.structure.rows_in_all(k, gaussians.d)
        if rows < needed:
            return f"it needs at least {needed} distinct rows, and there are {rows}"
        if gaussians is None or gaussians.structure.diagonal or len(self.covariances) == 1:
            return ""
        slow = k * gaussians.d**2 > policy.WIDEST
        return f"it is slow on {gaussians.d} columns, so it is fitted only by name" if slow else ""

    def sample(self, size: int) -> SearchRows:
        """So many random rows that stand for all, or all if there are no more."""
        return SearchRows(subsample(self.data.sample, size), self.build(self.covariances[0], 1))

    def is_whole(self, rows: Batch) -> bool:
        return self.data.whole and rows.n_rows == self.data.n_rows

    def is_strict(self, rows: Batch | None = None) -> bool:
        """Whether a handful of these rows, or of all, is too few to be evidence for a component."""
        return not self.one_count and (rows is None or self.is_whole(rows))

    def effort(self, effort: policy.Effort) -> policy.Effort:
        """A race's passes and tolerance, within the user's limits."""
        tol = 0 if self.tol == 0 and self.lone else max(self.tol, effort.tol)
        return effort._replace(passes=min(effort.passes, self.max_iter or effort.passes), tol=tol)

    def pass_work(self, model: Mixture, n_rows: int | None = None) -> float:
        """The work of one pass over so many rows, or over all."""
        return sum(policy.pass_work(model, n_rows or self.data.n_rows, self._blanks))

    def passes(self, model: Mixture, n_rows: int | None = None) -> int:
        """The most passes that a candidate may make over so many rows, or over all."""
        affordable = int(policy.FINISHING_BUDGET / self.pass_work(model, n_rows))
        return self.max_iter or min(max(affordable, policy.FEWEST_PASSES), policy.MOST_PASSES)

    def continued(self, candidate: Candidate, until: int = 0, leap: bool = True) -> Candidate:
        """Run EM on all rows, `until` it has made so many passes there, or else to its end."""
        model, run = self.build(*candidate.key), candidate.fit
        run = run if candidate.rows == self.data.n_rows else Run(run.parameters)
        passes, leap = self.passes(model), leap and self.tol > 0
        passes = min(until or passes, passes)
        run = race(model, [run], self.data, passes, self.tol, leap, self.is_strict())
        candidate = replace(candidate, run=run, rows=self.data.n_rows, rejection=run.rejection)
        return self._scored(candidate, model, run.log_likelihood, self.data)

    def judged(self, candidate: Candidate, model: Mixture, run: Run, rows: Batch) -> Candidate:
        """Score a fit to some rows.

        A fit flatters its own sample, by more than a large table's BIC charges for a parameter.
        So the forecast for all rows comes from other rows.
        """
        candidate = replace(candidate, run=run, rows=rows.n_rows, rejection=run.rejection)
        if self.is_whole(rows) or self.lone or run.rejection:
            return self._scored(candidate, model, run.log_likelihood, Dataset.of(rows))
        load_parameters(model, run)
        # A fit to all rows would make room for outliers that the sample lacks.
        forecast = mean_evidence(model, self.check_rows, float(evidence(model, rows).min()))
        return self._scored(candidate, model, forecast, Dataset.of(self.check_rows))

    def rescored(self, candidate: Candidate, like: Candidate, log_likelihood: float) -> Candidate:
        """A candidate at this log-likelihood, with what the criterion adds to BIC from `like`."""
        n = self.data.weight
        value = bic(n * log_likelihood, candidate.n_parameters, n)
        score = like.score if self.criterion == "held-out" else value + (like.score - like.bic)
        return replace(candidate, log_likelihood=log_likelihood, bic=value, score=score)

    def _scored(
        self, candidate: Candidate, model: Mixture, log_likelihood: float, rows: Dataset
    ) -> Candidate:
        """Apply the criterion. A held-out score belongs to the candidate, and not to one fit."""
        if candidate.rejection:
            return replace(candidate, log_likelihood=-inf, bic=inf, score=inf)
        n = self.data.weight
        score = value = bic(n * log_likelihood, candidate.n_parameters, n)
        if self.criterion == "held-out" and candidate.score < inf:
            score = candidate.score
        elif self.criterion == "icl":
            load_parameters(model, candidate.fit)
            (total,) = rows.total(lambda b: [overlap(responsibilities(model, b), b.counts)])
            score += 2 * n * float(total) / rows.weight
        return replace(candidate, log_likelihood=log_likelihood, bic=value, score=score)

    @cached_property
    def check_rows(self) -> Batch:
        """The rows that forecasts come from."""
        with same_noise():
            seed_all(0)  # the same rows on every rank, and in a resumed fit
            return subsample(self.data.sample, policy.CHECK_ROWS)

    @cached_property
    def _blanks(self) -> Tensor | None:
        return blanks_by_row(self.data.sample.take(slice(policy.CHECK_ROWS)))  # they are shuffled
