"""Chooses a mixture's number of components and covariance structure.

Counts rise together for all structures, which pass their partitions to each other and drop out
when they fall behind. That happens on a subsample if the table is large. Only the leaders are
improved by moves, and go on to all rows and to convergence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf

import torch
from torch import Tensor

from ..ppl_models.covariances import STRUCTURES
from ..ppl_models.data import Batch
from ..ppl_models.mixture import Mixture
from .criteria import Folds, bic, overlap
from .em import Run, race, responsibilities, settle
from .progress import seconds_left, time_limit, track
from .search import ROUGH_PASSES, ROUGH_TOL, Rows, Search, work
from .starts import subsample

USUAL, MOST = 10, 30  # components: the range widens from one to the other while the best is last
HANDFUL = 5  # the range stops at one component for this many rows
PATIENCE = 3  # counts in a row that bring no improvement, before all but the leader give up
CLOSE = 10.0  # a gap in the criterion that a better optimum may well close
FINALISTS = 3
TRIAL_PASSES = 4  # on all rows of a large table, before one finalist goes on alone
WIDEST = 2**20  # K·d² beyond which a sweep leaves out the correlated structures
BUDGET = 4e9  # the work that a stage of the search may take


@dataclass(frozen=True)
class Trial:
    """One candidate, and how it fared."""

    covariance: str
    search: Search | None = None  # None if it was never run
    k: int = 1
    n_parameters: int = 0
    run: Run | None = None
    rows: int = 0  # how many distinct rows it was fitted to
    log_likelihood: float = -inf  # nats per scaled row; from a subsample, a forecast for all rows
    bic: float = inf  # of the scaled rows; lower is better
    score: float = inf  # the criterion, likewise
    flaw: str = ""

    @cached_property
    def shares(self) -> Tensor:
        assert self.search is not None and self.run is not None
        return self.search.shares(self.run)


@dataclass
class Sweep:
    """Candidates for the distinct rows of a table, and how to fit one."""

    batch: Batch
    covariances: Sequence[str]
    counts: Sequence[int] | None  # None for as many as pay
    build: Callable[[str, int], Mixture]
    start: Callable[[Mixture], Run] | None  # the one start, if the caller has it
    n_init: int | None  # None for as many as the size of the table allows
    max_iter: int | None  # the same
    tol: float
    criterion: str = "bic"
    sampled: bool = True
    _tried: dict[tuple[str, int], Trial] = field(default_factory=dict, init=False)

    def run(self) -> list[Trial]:
        """Every trial, the chosen one first and the rejected ones last."""
        with time_limit(0.6 * seconds_left()):
            self._climb()
        trials, whole = self._ranked(), self._sample.batch is self.batch
        trials = _ranked([*map(self._improve, trials[:FINALISTS]), *trials[FINALISTS:]])
        while not trials[0].flaw:
            leaders, rest = trials[:FINALISTS], trials[FINALISTS:]
            limit = None if whole or self._alone else TRIAL_PASSES
            best, *others = _ranked([self._refine(trial, limit) for trial in leaders])
            trials = _ranked([best := self._refine(best), *others, *rest])
            if not best.flaw and (trials[0] is best or not whole):
                return [best, *_ranked(others + rest)]
        return trials if whole else replace(self, sampled=False).run()

    @property
    def _late(self) -> bool:
        return seconds_left() < 0 and any(not trial.flaw for trial in self._tried.values())

    @property
    def _alone(self) -> bool:
        return self.counts is not None and len(self.covariances) == len(self.counts) == 1

    @cached_property
    def _all(self) -> Rows:
        return Rows(self.batch, self.build(self.covariances[0], 1))

    @cached_property
    def _sample(self) -> Rows:
        k, d = max(self.counts or [USUAL]), self.batch.values.shape[1]
        size = 10_000 if self._alone else 4000 if d <= 256 else 1500
        size = max(size, 10 * min(STRUCTURES[name].rows_in_all(k, d) for name in self.covariances))
        if self.start or not self.sampled or self.batch.n_rows <= size:
            return self._all
        return Rows(subsample(self.batch, size), self.build(self.covariances[0], 1))

    @cached_property
    def _folds(self) -> Folds:
        return Folds(self._sample.batch, self.build(self.covariances[0], 1))

    def _climb(self) -> None:
        """Try ever more components while that may pay, then every structure at the best count."""
        rows = max(self.batch.n_rows, int(self.batch.counts.sum()))
        counts = self.counts or range(1, min(MOST, self.batch.n_rows, rows // HANDFUL or 1) + 1)
        live = list(self.covariances)
        for k in track(counts, "Mixtures", len(counts)):
            for place, name in enumerate(live):
                if not self._late:
                    self._try(name, k, leading=place == 0)
            live.sort(key=lambda name: min(self._scores(name), default=inf))
            if self._late or (self.counts is None and not (live := self._survivors(live, k))):
                break
        best, limit = self._ranked()[0], self._sample.spent + BUDGET / 3
        for name in self.covariances:
            if (name, best.k) not in self._tried and self._sample.spent < limit and not self._late:
                self._try(name, best.k, leading=False)

    def _survivors(self, live: list[str], k: int) -> list[str]:
        """The structures, best first, that may yet win with more than `k` components."""
        best, spent = self._ranked()[0], self._sample.spent / BUDGET
        if k >= USUAL and (best.k < k - 1 or spent > 1.5):
            return []
        if k - best.k >= PATIENCE:  # while it is cheap, the leader looks beyond a plateau
            live = live[: int(spent < 0.5)]

        def hopeful(name: str) -> bool:
            if (trial := self._tried.get((name, k))) and trial.search is None:
                return False
            if len(scores := self._scores(name)) < 2 or name == best.covariance:
                return True
            gain = max(min(scores[:-1]) - scores[-1], 0)
            return min(scores[-2:]) - PATIENCE * gain < best.score + CLOSE

        kept = [name for name in live if hopeful(name)]
        return kept[: 1 if spent > 1 else 3 if spent > 0.5 else None]

    def _try(self, name: str, k: int, leading: bool) -> None:
        if k == 1 and name != self._twin(name):
            return
        model = self.build(name, k)
        trial = Trial(name, None, k, model.n_parameters, flaw=self._obstacle(model))
        if not trial.flaw:
            choosing = self.counts is None or len(self.counts) > 1
            # A handful of a subsample's rows stands for many more.
            search = Search(model, self._sample, strict=choosing and self._sample is self._all)
            if self.start is not None:
                run = self.start(model)
                run = self._race(search, run, self._sample, self._passes(model, self._sample))
            else:
                run = search.best(self._starts(search, name, leading), *self._effort(model))
            trial = self._scored(replace(trial, search=search), run, self._sample)
        self._tried[name, k] = trial

    def _twin(self, name: str) -> str:
        """The structure that stands for all those that are this one when there is one component."""
        kinds = {n: (STRUCTURES[n].round, STRUCTURES[n].diagonal) for n in self.covariances}
        same = [other for other in kinds if kinds[other] == kinds[name]]
        return "full" if "full" in same else same[0]

    def _starts(self, search: Search, name: str, leading: bool) -> Tensor:
        """The best partitions of other structures, splits of a smaller fit, and fresh ones."""
        k, sound = search.k, [trial for trial in self._ranked() if not trial.flaw]
        if self._alone or k == 1:
            return search.fresh(self.n_init or search.affordable(BUDGET / 4, 6, 48))
        n = search.affordable(BUDGET / (40 if leading else 200), 2, 24 if leading else 8)
        found = [trial.shares[None] for trial in sound if trial.k == k][: (n + 2) // 3]
        smaller = [trial for trial in sound if trial.k == k - 1]
        if parents := [trial for trial in smaller if trial.covariance == name] or smaller:
            found.append(self._sample.partitions.grown(parents[0].shares, n // 2))
        if fresh := self.n_init or max(n - sum(map(len, found)), 0 if parents else 3):
            found.append(search.fresh(fresh))
        return torch.cat(found)

    def _obstacle(self, model: Mixture) -> str:
        """Why a candidate is not worth starting, if it is not."""
        k, rows, gaussians = model.decoder.k, self.batch.n_rows, model.decoder.gaussians
        needed = k if gaussians is None else gaussians.structure.rows_in_all(k, gaussians.d)
        if rows < needed:
            return f"it needs at least {needed} distinct rows, and there are {rows}"
        if gaussians is None or gaussians.structure.diagonal or len(self.covariances) == 1:
            return ""
        slow = k * gaussians.d**2 > WIDEST
        return f"it is slow on {gaussians.d} columns, so it is fitted only by name" if slow else ""

    def _improve(self, trial: Trial) -> Trial:
        """Look for a better optimum near a trial's, unless the caller has counted the starts."""
        if self.n_init and not trial.flaw:
            return trial
        if self.start or trial.search is None or trial.run is None:
            return trial
        budget, patience = (BUDGET, 3) if self._alone else (BUDGET / 10, 1)
        run = trial.search.improved(trial.run, budget, patience, *self._effort(trial.search.model))
        better = self._scored(trial, run, self._sample)
        return better if better.score <= trial.score else trial

    def _refine(self, trial: Trial, limit: int | None = None) -> Trial:
        """Carry a trial on, over all rows."""
        if trial.flaw or trial.search is None or trial.run is None:
            return trial
        run = trial.run if trial.rows == self.batch.n_rows else Run(trial.run.parameters)
        passes = self._passes(trial.search.model, self._all)
        run = self._race(trial.search, run, self._all, min(passes, limit or passes))
        return self._scored(trial, run, self._all)

    def _race(self, search: Search, run: Run, rows: Rows, passes: int) -> Run:
        plain = self.tol == 0 or bool(self.start and self.max_iter)
        return race(search.model, [run], [rows.batch], passes, self.tol, not plain, search.strict)

    def _effort(self, model: Mixture) -> tuple[int, float]:
        """The passes and the tolerance of a race among starts."""
        passes = self._passes(model, self._sample)
        if self._alone:
            return min(passes, 4 * ROUGH_PASSES), self.tol and max(self.tol, ROUGH_TOL / 10)
        return min(passes, ROUGH_PASSES), max(self.tol, 10 * ROUGH_TOL)

    def _passes(self, model: Mixture, rows: Rows) -> int:
        budget = BUDGET * (2 if self._alone else 1 / 3 if self._sample is self._all else 1)
        return self.max_iter or min(max(int(budget / sum(work(model, rows))), 30), 1000)

    def _scored(self, trial: Trial, run: Run, rows: Rows) -> Trial:
        assert trial.search is not None
        batch, n = rows.batch, float(self.batch.counts.sum())
        trial = replace(trial, run=run, rows=batch.n_rows, flaw=run.flaw)
        if run.flaw:
            return replace(trial, log_likelihood=-inf, bic=inf, score=inf)
        # A fit flatters its own rows by half a nat for each parameter, which tells more on fewer.
        flattery = trial.n_parameters / 2 * (1 / batch.n_rows - 1 / self.batch.n_rows)
        fit = run.log_likelihood - flattery
        trial = replace(trial, log_likelihood=fit, bic=bic(n * fit, trial.n_parameters, n))
        return self._judged(trial, batch, n)

    def _judged(self, trial: Trial, batch: Batch, n: float) -> Trial:
        """Apply the criterion. Held-out scores belong to the candidate, so one serves each fit."""
        assert trial.search is not None and trial.run is not None
        if self.criterion == "bic":
            return replace(trial, score=trial.bic)
        if self.criterion == "icl":
            settle(trial.search.model, trial.run)
            shares = responsibilities(trial.search.model, batch)
            return replace(trial, score=trial.bic + 2 * n * overlap(shares, batch.counts))
        if trial.score < inf:
            return trial
        starts = self.n_init or trial.search.affordable(BUDGET / 200, 2, 9)
        score, flaw = self._folds.score(self.build(trial.covariance, trial.k), starts)
        return replace(trial, score=-2 * n * score, flaw=flaw)

    def _scores(self, name: str) -> list[float]:
        """A structure's criterion at each count that it has been tried with."""
        first = self._twin(name), 1
        return [t.score for key, t in self._tried.items() if key[0] == name or key == first]

    def _ranked(self) -> list[Trial]:
        return _ranked(list(self._tried.values()))


def _ranked(trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial.score)
