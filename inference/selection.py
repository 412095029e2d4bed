"""Chooses a mixture's number of components and covariance structure by BIC.

Every candidate gets a short race of starts, on a subsample if the table is large. Only the leaders
go on to all rows, and to convergence.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, log

from ..ppl_models.covariances import STRUCTURES
from ..ppl_models.data import Batch
from ..ppl_models.mixture import Mixture
from .em import Run, race
from .progress import track
from .starts import Known, clustered, given, subsample

COUNTS = range(1, 11)
PATIENCE = 3  # counts in a row that bring no improvement, before larger ones are given up
FINALISTS = 3
ROUGH_PASSES, ROUGH_TOL = 40, 1e-4
TRIAL_PASSES = 4  # on all rows of a large table, before one finalist goes on alone
WIDEST = 2**20  # K·d² beyond which a sweep leaves out the correlated structures
BUDGET = 8e9  # the `_work` that one fit may take, unless the caller limits its passes


@dataclass(frozen=True)
class Trial:
    """One candidate, and how it fared."""

    covariance: str
    model: Mixture | None = None  # None if it was never run
    k: int = 1
    n_parameters: int = 0
    run: Run | None = None
    rows: int = 0  # how many distinct rows it was fitted to
    log_likelihood: float = -inf  # nats per scaled row; from a subsample, a forecast for all rows
    bic: float = inf  # of the scaled rows; lower is better
    flaw: str = ""


@dataclass(frozen=True)
class Sweep:
    """Candidates for the distinct rows of a table, and how to fit one."""

    batch: Batch
    covariances: Sequence[str]
    counts: Sequence[int]
    build: Callable[[str, int], Mixture]
    known: Known | None  # the one start, if the caller has it
    n_init: int | None  # None for as many as the size of the table allows
    max_iter: int | None  # the same
    tol: float

    def run(self, sampled: bool = True) -> list[Trial]:
        """Every trial, the chosen one first and the rejected ones last."""
        sample = (
            subsample(self.batch, self._sample_size)
            if sampled and self.known is None
            else self.batch
        )
        names = track(self.covariances, "Mixtures", len(self.covariances))
        trials = _ranked([trial for name in names for trial in self._climb(name, sample)])
        while not trials[0].flaw:
            leaders, rest = trials[:FINALISTS], trials[FINALISTS:]
            limit = None if sample is self.batch or self._alone else TRIAL_PASSES
            best, *others = _ranked([self._refine(trial, limit) for trial in leaders])
            if not (best := self._refine(best)).flaw:
                return [best, *_ranked(others + rest)]
            trials = _ranked([best, *others, *rest])
        return trials if sample is self.batch else self.run(sampled=False)

    @property
    def _alone(self) -> bool:
        return len(self.covariances) == len(self.counts) == 1

    @property
    def _sample_size(self) -> int:
        k, d = max(self.counts), self.batch.values.shape[1]
        size = 10_000 if self._alone else 4000 if d <= 256 else 1500
        return max(size, 10 * min(STRUCTURES[name].rows_in_all(k, d) for name in self.covariances))

    def _climb(self, name: str, sample: Batch) -> Iterator[Trial]:
        """Try ever more components of one structure, while that may still pay."""
        best, stalled = inf, 0
        for k in self.counts:
            if k == 1 and name == "tied" and "full" in self.covariances:
                continue  # they are the same model
            model = self.build(name, k)
            trial = Trial(name, None, k, model.n_parameters, flaw=self._obstacle(model))
            if trial.flaw:
                yield trial
                return
            passes = self._passes(model, sample)
            passes = passes if self._alone else min(passes, ROUGH_PASSES)
            tol = self.tol if self._alone and sample is self.batch else max(self.tol, ROUGH_TOL)
            run = race(model, self._starts(model, sample), [sample], passes, tol)
            yield (trial := self._scored(replace(trial, model=model), run, sample))
            best, stalled = min(best, trial.bic), 0 if trial.bic < best else stalled + 1
            if stalled == PATIENCE:
                return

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

    def _refine(self, trial: Trial, limit: int | None = None) -> Trial:
        """Carry a trial on, over all rows."""
        if trial.flaw or trial.model is None or trial.run is None:
            return trial
        run = trial.run if trial.rows == self.batch.n_rows else Run(trial.run.parameters)
        passes = self._passes(trial.model, self.batch)
        run = race(trial.model, [run], [self.batch], min(passes, limit or passes), self.tol)
        return self._scored(trial, run, self.batch)

    def _starts(self, model: Mixture, batch: Batch) -> list[Run]:
        if self.known is not None:
            return [given(model, batch, self.known)]
        affordable = int(BUDGET / (200 if self._alone else 8000) / _work(model, batch))
        return clustered(model, batch, self.n_init or min(max(affordable, 6), 32))

    def _passes(self, model: Mixture, batch: Batch) -> int:
        return self.max_iter or min(max(int(BUDGET / _work(model, batch)), 30), 1000)

    def _scored(self, trial: Trial, run: Run, sample: Batch) -> Trial:
        trial = replace(trial, run=run, rows=sample.n_rows, flaw=run.flaw)
        if run.flaw:
            return replace(trial, log_likelihood=-inf, bic=inf)
        # A fit flatters its own rows by half a nat for each parameter, which tells more on fewer.
        flattery = trial.n_parameters / 2 * (1 / sample.n_rows - 1 / self.batch.n_rows)
        score, n = run.log_likelihood - flattery, float(self.batch.counts.sum())
        return replace(trial, log_likelihood=score, bic=bic(n * score, trial.n_parameters, n))


def bic(log_likelihood: float, n_parameters: int, n: float) -> float:
    """−2 log L + p ln n; lower is better."""
    return -2 * log_likelihood + n_parameters * log(n)


def _work(model: Mixture, batch: Batch) -> float:
    """The arithmetic of one pass, in units of about a nanosecond.

    It is counted rather than timed, so that one seed gives one result on any machine.
    """
    each: float = 8 + model.decoder.width
    gaussians = model.decoder.gaussians
    if gaussians is not None and not gaussians.structure.diagonal:
        each += gaussians.d**2 / 16
        if batch.mask is not None:
            blanks = (~batch.mask[:1000]).sum(1).double()
            each += float((each * (blanks > 0) + 6 * blanks.square()).mean())
    return model.decoder.k * batch.n_rows * each


def _ranked(trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial.bic)
