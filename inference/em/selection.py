"""Chooses a mixture's number of components and covariance structure.

Counts rise together for all structures, which pass their partitions to each other and drop out
when they fall behind. That happens on a subsample if the table is large. Only the leaders are
improved by moves, and go on to all rows and to convergence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import Any

import torch
from torch import Tensor

from ...ppl_models.covariances import STRUCTURES
from ...ppl_models.data import Batch
from ...ppl_models.mixture import Mixture
from ..datasets import Dataset
from ..progress import interrupt, seconds_left, time_limit, track
from .criteria import Folds, bic, overlap
from .loop import Run, load_parameters, race
from .restructuring import restructured
from .search import ROUGH_PASSES, ROUGH_TOL, Rows, Search, work
from .starts import subsample
from .steps import responsibilities
from .trials import FINALISTS, Trial, ranked

USUAL, MOST = 10, 30  # components: the range widens from one to the other while the best is last
HANDFUL = 5  # the range stops at one component for this many rows
PATIENCE = 3  # counts in a row that bring no improvement, before all but the leader give up
CLOSE = 10.0  # a gap in the criterion that a better optimum may well close
TRIAL_PASSES = 4  # on all rows of a large table, before one finalist goes on alone
ROWS_EACH = 10  # for a parameter, before full covariances may challenge the sample's choice
WIDEST = 2**20  # K·d² beyond which a sweep leaves out the correlated structures
BUDGET = 4e9  # the work that a stage of the search may take


@dataclass
class Sweep:
    """Candidates for the distinct rows of a table, and how to fit one."""

    data: Dataset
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
        if self._whole or self.criterion != "bic" or not self._nested:
            return self._raced()
        # If the sample can carry full covariances, no other structure needs a search of its own.
        lone = replace(self, covariances=["full"])
        ample = lone._probing and self._room(min(self.counts or [1]), lone._sample.batch.n_rows)
        if not ample or (trials := lone._raced())[0].rejection:
            trials = self._raced()
            if trials[0].rejection or not self._room(trials[0].k, self.data.n_rows // ROWS_EACH):
                return trials
        names = [name for name in self.covariances if trials[0].k > 1 or name == self._twin(name)]
        return restructured(trials, names, self.build, self._refine, self.data.weight)

    def _raced(self) -> list[Trial]:
        whole = self._whole
        # From the caller's start there is nothing to search for, and every trial sees all rows.
        found = self._searched() if self.start else self.data.job.once(self._searched)
        trials = list(map(Trial.restored, found))
        forecasts = {(trial.covariance, trial.k): trial.log_likelihood for trial in trials}
        while not trials[0].rejection:
            leaders, rest = trials[:FINALISTS], trials[FINALISTS:]
            limit = None if whole or self._alone else TRIAL_PASSES
            leaders = ranked([self._refine(trial, limit) for trial in leaders])
            # After Ctrl-C, some may have only their forecast.
            best, *others = sorted(
                leaders, key=lambda trial: bool(trial.rejection) or not trial.carried
            )
            trials = ranked([best := self._refine(best), *others, *rest])
            if not best.rejection and (trials[0] is best or not whole or interrupt().obeyed):
                luck = 0 if whole else forecasts[best.covariance, best.k] - best.log_likelihood
                return [best, *ranked(self._less(trial, luck) for trial in others + rest)]
        return trials if self._sample is self._held else replace(self, sampled=False)._raced()

    def _searched(self) -> list[dict[str, Any]]:
        with time_limit(0.6 * seconds_left()):
            self._climb()
        trials = self._ranked()
        trials = ranked([*map(self._improve, trials[:FINALISTS]), *trials[FINALISTS:]])
        trials[:FINALISTS] = map(self._steadied, trials[:FINALISTS])
        return [trial.state() for trial in trials]

    @property
    def batch(self) -> Batch:
        return self.data.sample

    @property
    def _whole(self) -> bool:
        """Whether the search sees every row."""
        return bool(self.start) or (self.data.whole and self._sample is self._held)

    @property
    def _strict(self) -> bool:
        """A handful of a subsample's rows stands for many more."""
        return self._whole and (self.counts is None or len(self.counts) > 1)

    @property
    def _late(self) -> bool:
        return seconds_left() < 0 and any(not trial.rejection for trial in self._tried.values())

    @property
    def _alone(self) -> bool:
        return self.counts is not None and len(self.covariances) == len(self.counts) == 1

    @property
    def _nested(self) -> bool:
        """Whether full covariances are a candidate, and hold others within them."""
        if len(self.covariances) == 1 or "full" not in self.covariances:
            return False
        return self.build(self.covariances[0], 1).decoder.gaussians is not None

    @property
    def _probing(self) -> bool:
        """On a subsample only the lie of the optima counts; their last digits are its noise."""
        return self._alone and not self._whole

    @cached_property
    def _held(self) -> Rows:
        """The rows that are in memory."""
        return Rows(self.batch, self.build(self.covariances[0], 1))

    @cached_property
    def _sample(self) -> Rows:
        k, d = max(self.counts or [USUAL]), self.batch.values.shape[1]
        size = 4000 if d <= 256 or self._alone else 1500
        size = max(size, 10 * min(STRUCTURES[name].rows_in_all(k, d) for name in self.covariances))
        if self.start or not self.sampled or self.batch.n_rows <= size * (1 + 1.5 * self._alone):
            return self._held
        return Rows(subsample(self.batch, size), self.build(self.covariances[0], 1))

    @cached_property
    def _folds(self) -> Folds:
        return Folds(self._sample.batch, self.build(self.covariances[0], 1))

    def _climb(self) -> None:
        """Try ever more components while that may pay, then every structure at the best count."""
        rows = max(self.data.n_rows, int(self.data.weight))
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
        trial = Trial(name, None, k, model.n_parameters, rejection=self._obstacle(model))
        if not trial.rejection:
            trial = replace(trial, search=(search := Search(model, self._sample, self._strict)))
            if (start := self.start) is not None:
                run = Run.restored(self.data.job.once(lambda: vars(start(model))))
                trial = self._carried(trial, model, run)
            else:
                run = search.best(self._starts(search, name, leading), *self._effort(model))
                trial = self._scored(trial, model, run)
        self._tried[name, k] = trial

    def _twin(self, name: str) -> str:
        """The structure that stands for all those that are this one when there is one component."""
        kinds = {n: (STRUCTURES[n].round, STRUCTURES[n].diagonal) for n in self.covariances}
        same = [other for other in kinds if kinds[other] == kinds[name]]
        return "full" if "full" in same else same[0]

    def _starts(self, search: Search, name: str, leading: bool) -> Tensor:
        """The best partitions of other structures, splits of a smaller fit, and fresh ones."""
        k, sound = search.k, [trial for trial in self._ranked() if not trial.rejection]
        if self._probing and 1 < k <= MOST and not self.n_init:
            return torch.cat([self._sample.partitions.gathered(k, 3), search.fresh(3)])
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

    def _room(self, k: int, parameters: int) -> bool:
        """Whether `k` full covariances can be tried within so many parameters."""
        model = self.build("full", k)
        return model.n_parameters <= parameters and not self._obstacle(model) and not self._late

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
        if self.n_init and not trial.rejection:
            return trial
        if self.start or trial.search is None or trial.run is None:
            return trial
        budget, patience = (BUDGET, 3) if self._alone else (BUDGET / 10, 1)
        effort, run, misfit = self._effort(trial.search.model), trial.run, True
        if self._probing and 1 < trial.k <= MOST and not trial.rejection:
            run, misfit = trial.search.recut(
                run, self.build(trial.covariance, 2 * trial.k), *effort
            )
        # Rows that are not K Gaussians can be cut up in many ways that are nearly as good.
        probes = self._probing * (patience if misfit else 1)
        run = trial.search.improved(run, budget, patience, *effort, probes)
        better = self._scored(trial, trial.search.model, run)
        return better if better.score <= trial.score else trial

    def _steadied(self, trial: Trial) -> Trial:
        """Shed the sample's noise on a larger one, where passes cost a fraction of those on all."""
        size = min(self.data.n_rows // 6, self.batch.n_rows)
        if trial.rejection or trial.run is None or size < 3 * self._sample.batch.n_rows:
            return trial
        model, rows = self.build(trial.covariance, trial.k), subsample(self.batch, size)
        passes = self._passes(model, self._held, size / self.batch.n_rows)
        noise = trial.n_parameters / 2 / size  # what this sample's own optimum costs, in nats
        run = race(model, [Run(trial.run.parameters)], [rows], passes, noise / 30, leap=True)
        return trial if run.rejection else replace(trial, run=run)

    def _refine(self, trial: Trial, limit: int | None = None) -> Trial:
        """Carry a trial on, over all rows."""
        if trial.rejection or trial.run is None or interrupt().obeyed:
            return trial
        run = trial.run if self._whole or trial.carried else Run(trial.run.parameters)
        return self._carried(trial, self.build(trial.covariance, trial.k), run, limit)

    def _carried(self, trial: Trial, model: Mixture, run: Run, limit: int | None = None) -> Trial:
        passes = self._passes(model, self._held, self.data.n_rows / self.batch.n_rows)
        passes = min(passes, limit or passes)
        plain = self.tol == 0 or bool(self.start and self.max_iter)
        run = race(model, [run], self.data, passes, self.tol, not plain, self._strict)
        return self._scored(replace(trial, carried=True), model, run)

    def _effort(self, model: Mixture) -> tuple[int, float]:
        """The passes and the tolerance of a race among starts."""
        passes = self._passes(model, self._sample)
        if self._alone and not self._probing:
            return min(passes, 4 * ROUGH_PASSES), self.tol and max(self.tol, ROUGH_TOL / 10)
        return min(passes, ROUGH_PASSES), max(self.tol, 10 * ROUGH_TOL)

    def _passes(self, model: Mixture, rows: Rows, times: float = 1) -> int:
        """How many passes the budget allows over `times` as many rows as these."""
        budget = BUDGET * (2 if self._alone else 1 / 3 if self._whole else 1) / times
        return self.max_iter or min(max(int(budget / sum(work(model, rows))), 30), 1000)

    def _scored(self, trial: Trial, model: Mixture, run: Run) -> Trial:
        rows, n = self.data.n_rows if trial.carried else self._sample.batch.n_rows, self.data.weight
        trial = replace(trial, run=run, rows=rows, rejection=run.rejection)
        if run.rejection:
            return replace(trial, log_likelihood=-inf, bic=inf, score=inf)
        # A fit flatters its own rows by half a nat for each parameter, which tells more on fewer.
        flattery = trial.n_parameters / 2 * (1 / rows - 1 / self.data.n_rows)
        fit = run.log_likelihood - flattery
        trial = replace(trial, log_likelihood=fit, bic=bic(n * fit, trial.n_parameters, n))
        return self._judged(trial, model, n)

    def _less(self, trial: Trial, luck: float) -> Trial:
        """A forecast without the luck of the sample, which all share and the winner has shown."""
        if trial.carried:
            return trial
        rise, level = 2 * self.data.weight * luck, trial.log_likelihood - luck
        score = trial.score + rise * (self.criterion != "held-out")
        return replace(trial, log_likelihood=level, bic=trial.bic + rise, score=score)

    def _judged(self, trial: Trial, model: Mixture, n: float) -> Trial:
        """Apply the criterion. Held-out scores belong to the candidate, so one serves each fit."""
        assert trial.run is not None
        if self.criterion == "bic":
            return replace(trial, score=trial.bic)
        if self.criterion == "icl":
            load_parameters(model, trial.run)
            data = self.data if trial.carried else Dataset.of(self._sample.batch)
            (total,) = data.total(
                lambda part: [overlap(responsibilities(model, part), part.counts)]
            )
            return replace(trial, score=trial.bic + 2 * n * float(total) / data.weight)
        if trial.score < inf or trial.search is None:
            return trial
        starts = self.n_init or trial.search.affordable(BUDGET / 200, 2, 9)
        score, rejection = self._folds.score(self.build(trial.covariance, trial.k), starts)
        return replace(trial, score=-2 * n * score, rejection=rejection)

    def _scores(self, name: str) -> list[float]:
        """A structure's criterion at each count that it has been tried with."""
        first = self._twin(name), 1
        return [t.score for key, t in self._tried.items() if key[0] == name or key == first]

    def _ranked(self) -> list[Trial]:
        return ranked(list(self._tried.values()))
