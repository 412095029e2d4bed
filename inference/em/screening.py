"""Stages 1 and 2 of choosing a mixture. Both see only a sample, if the table is large.

Screening fits many candidates roughly. Counts rise together for all structures, which pass their
partitions to each other and drop out when they fall behind. Polishing looks for better optima of
the best few.
"""

from dataclasses import replace
from functools import cached_property
from math import inf

import torch
from torch import Tensor

from ..progress import seconds_left, time_limit, track
from . import policy
from .candidates import Candidate, Problem, ranked
from .criteria import Folds
from .loop import Run, race
from .search import Restarts, SearchRows
from .starts import subsample


class Screening:
    def __init__(self, problem: Problem, rows: SearchRows) -> None:
        self.problem, self.rows = problem, rows
        self.whole = problem.is_whole(rows.batch)
        self._tried: dict[tuple[str, int], Candidate] = {}
        self._searches: dict[tuple[str, int], tuple[Restarts, list[Run]]] = {}

    def screen(self) -> list[Candidate]:
        """Every candidate that was tried, best first."""
        with time_limit(policy.SCREENING_TIME * seconds_left()):
            self._climb()
            self._catch_up()
        return self._ranked()

    def polish(self, candidates: list[Candidate]) -> list[Candidate]:
        """The same candidates, with the first few improved by moves and on more rows."""
        finalists, rest = candidates[: policy.FINALISTS], candidates[policy.FINALISTS :]
        return ranked([*map(self._on_larger_sample, map(self._improved, finalists)), *rest])

    def _climb(self) -> None:
        """Try ever more components, while that may pay."""
        counts, live = self.problem.allowed_counts, list(self.problem.covariances)
        for k in track(counts, "Mixtures", len(counts)):
            for name in live:
                if name in self.problem.covariances_for(k) and not self._late:
                    self._try(name, k, leading=name == live[0])
            live.sort(key=lambda name: min(self._scores(name), default=inf))
            if self.problem.counts is None and not self._late:
                live = self._survivors(live, k)
            if self._late or not live:
                break

    def _catch_up(self) -> None:
        """Give the structures that dropped out one more try, at the best count."""
        k, limit = self._ranked()[0].k, self.rows.spent + policy.CATCH_UP_BUDGET
        for name in self.problem.covariances_for(k):
            if (name, k) not in self._tried and self.rows.spent < limit and not self._late:
                self._try(name, k, leading=False)

    def _survivors(self, live: list[str], k: int) -> list[str]:
        """The structures, best first, that may yet win with more than `k` components."""
        best, spent = self._ranked()[0], self.rows.spent
        if k >= policy.USUAL_COMPONENTS and (best.k < k - 1 or spent > policy.WIDENING_BUDGET):
            return []
        limits = [most for share, most in policy.NARROWING if spent > share * policy.BUDGET]
        if k - best.k >= policy.STALLED_COUNTS:
            live = [] if limits else live[:1]  # while it is cheap, the leader looks past a plateau
        hopeful = [name for name in live if self._may_win(name, k, best)]
        return hopeful[: min(limits, default=None)]

    def _may_win(self, name: str, k: int, best: Candidate) -> bool:
        """Whether a few more gains like its last would bring a structure close to the best."""
        if (name, k) in self._tried and (name, k) not in self._searches:
            return False
        scores = self._scores(name)
        if len(scores) < 2 or name == best.covariance:
            return True
        gain = max(min(scores[:-1]) - scores[-1], 0)
        return min(scores[-2:]) - policy.STALLED_COUNTS * gain < best.score + policy.CLOSE

    def _try(self, name: str, k: int, leading: bool) -> None:
        problem, batch = self.problem, self.rows.batch
        model = problem.build(name, k)
        candidate = Candidate(name, k, model.n_parameters, rejection=problem.obstacle(model))
        if not candidate.rejection:
            search = Restarts(model, self.rows, problem.is_strict(batch))
            effort = self._effort if problem.lone else problem.effort(policy.SCREENING)
            runs = search.race(self._starts(search, name, leading), effort)
            self._searches[name, k] = search, runs if problem.lone else runs[:1]
            candidate = self._cross_validated(problem.judged(candidate, model, runs[0], batch))
        self._tried[name, k] = candidate

    def _starts(self, search: Restarts, name: str, leading: bool) -> Tensor:
        """The best partitions of other structures, splits of a smaller fit, and fresh ones."""
        k, n_init = search.k, self.problem.n_init
        if self._cheap(k):
            gathered = self.rows.partitions.gathered(k, policy.GATHERED_STARTS)
            return torch.cat([gathered, search.fresh(policy.GATHERED_STARTS)])
        if self.problem.lone or k == 1:
            limits = policy.STARTS_BUDGET, policy.MOST_STARTS, policy.FEWEST_STARTS
            return search.fresh(n_init or search.affordable(*limits))
        n = search.affordable(*(policy.LEADER_STARTS if leading else policy.FOLLOWER_STARTS))
        sound = [candidate for candidate in self._ranked() if not candidate.rejection]
        others = [candidate for candidate in sound if candidate.k == k][: (n + 2) // 3]
        found = [self._searches[other.key][0].shares(other.fit)[None] for other in others]
        smaller = [candidate for candidate in sound if candidate.k == k - 1]
        if smaller:
            parent = next((own for own in smaller if own.covariance == name), smaller[0])
            found.append(self._searches[parent.key][0].grown(parent.fit, n // 2))
        if fresh := n_init or max(n - sum(map(len, found)), 0 if smaller else 3):
            found.append(search.fresh(fresh))
        return torch.cat(found)

    def _improved(self, candidate: Candidate) -> Candidate:
        """Look for a better optimum, unless the user has counted the starts and one is sound."""
        if candidate.key not in self._searches or (self.problem.n_init and not candidate.rejection):
            return candidate
        search, runs = self._searches[candidate.key]
        if self._cheap(candidate.k) and not candidate.rejection:
            wider = self.problem.build(candidate.covariance, 2 * candidate.k)
            run = search.improved_cheaply(runs, wider, self._effort)
        else:
            run = search.improved(runs, self._effort)
        better = self.problem.judged(candidate, search.model, run, self.rows.batch)
        better = self._cross_validated(better) if candidate.rejection else better
        return better if better.score <= candidate.score else candidate

    def _on_larger_sample(self, candidate: Candidate) -> Candidate:
        """Shed the sample's noise on more rows, where passes cost a fraction of those on all."""
        problem, held = self.problem, self.problem.data.sample
        size = min(int(policy.LARGER_SAMPLE * problem.data.n_rows), held.n_rows)
        if candidate.rejection or size < policy.WORTH_ENLARGING * self.rows.batch.n_rows:
            return candidate
        model, rows = problem.build(*candidate.key), subsample(held, size)
        noise = candidate.n_parameters / 2 / size  # nats per row that its own optimum is off by
        start, passes = Run(candidate.fit.parameters), problem.passes(model, size)
        run = race(model, [start], [rows], passes, policy.NOISE_SHARE * noise, leap=True)
        if run.rejection:
            return candidate
        return replace(candidate, run=run)  # its forecast stays comparable with the others'

    def _cross_validated(self, candidate: Candidate) -> Candidate:
        if self.problem.criterion != "held-out" or candidate.rejection:
            return candidate
        mean, rejection = self._folds.score(self.problem.build(*candidate.key), self.problem.n_init)
        return replace(candidate, score=-2 * self.problem.data.weight * mean, rejection=rejection)

    def _cheap(self, k: int) -> bool:
        """Whether a lone candidate is on a sample, where a few good starts are enough."""
        lone = self.problem.lone and not self.problem.n_init
        return lone and not self.whole and 1 < k <= policy.MOST_COMPONENTS

    def _scores(self, name: str) -> list[float]:
        """A structure's criterion at each count that it has been tried with."""
        first = self.problem.twin(name), 1
        return [c.score for c in self._tried.values() if c.covariance == name or c.key == first]

    def _ranked(self) -> list[Candidate]:
        return ranked(self._tried.values())

    @property
    def _effort(self) -> policy.Effort:
        if not self.problem.lone:
            return self.problem.effort(policy.FINALIST)
        return self.problem.effort(policy.LONE if self.whole else policy.LONE_ON_A_SAMPLE)

    @property
    def _late(self) -> bool:
        return seconds_left() < 0 and any(not c.rejection for c in self._tried.values())

    @cached_property
    def _folds(self) -> Folds:
        return Folds(self.rows.batch, self.problem.build(self.problem.covariances[0], 1))
