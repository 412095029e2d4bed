"""Stage 3 of choosing a mixture: only a fit to all rows can win.

The best finalist is challenged by the other finalists, then by other covariance structures, by
merges and by splits, until none of them beats it. Every rank runs this, in step with the others.
"""

from dataclasses import replace
from math import inf

import torch
from torch import Tensor

from ...ppl_models.covariances import STRUCTURES
from ...ppl_models.mixture import Mixture
from ..progress import interrupt, seconds_left
from . import policy
from .candidates import Candidate, Problem, ranked
from .loop import load_parameters
from .search import Restarts
from .steps import mean_evidence
from .structures import nearest


class Confirmation:
    def __init__(self, problem: Problem, candidates: list[Candidate]) -> None:
        self.problem, self.best = problem, candidates[0]
        self._table = {candidate.key: candidate for candidate in candidates}
        self._won = False  # whether `best` has been fitted to all rows
        self._splits, self._spent = 0, 0.0  # rounds of splitting, and their work

    def confirm(self) -> list[Candidate]:
        """Every candidate, with the winner first. It is a rejected one only if all are."""
        self._choose_finalist()
        if not self._won:  # all were rejected, or Ctrl-C left only forecasts
            return ranked(self._table.values())
        # A held-out score does not depend on the fit, so no rival could change the order.
        while self.problem.criterion != "held-out":
            self._try_structures()
            if not (self._merge() or self._split()):
                break
        return [self.best, *ranked(self._others())]

    def _choose_finalist(self) -> None:
        """The finalists run on all rows, and those behind them only if all are rejected there."""
        for place, candidate in enumerate(ranked(self._table.values())):
            if candidate.rejection or (self._won and place >= policy.FINALISTS):
                break
            if not interrupt().obeyed and not (self._won and seconds_left() < 0):
                del self._table[candidate.key]  # its result takes its place, even a rejection
                self._challenge(candidate)

    def _challenge(self, rival: Candidate) -> bool:
        """Run a rival on all rows for as long as it may win, and say whether it has."""
        problem, target = self.problem, self.best.score if self._won else inf
        model = problem.build(*rival.key)
        made = rival.fit.passes if rival.rows == problem.data.n_rows else 0
        step = policy.TRIAL_PASSES
        while True:
            # Once a rival is ahead it runs to its end, without stops that would slow SQUAREM.
            ahead = not self._won or (made > 0 and rival.score < target)
            rival = problem.continued(rival, 0 if ahead else made + step)
            history, made = rival.fit.history, rival.fit.passes
            if ahead or rival.fit.has_ended(problem.passes(model), problem.tol):
                break
            recent = history[-1] - history[-1 - min(step, made) // 2]
            hope = rival.score - policy.HOPE * 2 * problem.data.weight * recent
            if hope >= target or seconds_left() < 0:
                break
            step *= 2
        self._note(rival)
        if won := rival.score < target:
            self.best, self._won = rival, True
        return won

    def _try_structures(self) -> None:
        """On many rows, BIC tells apart structures that a sample cannot.

        A fit of a structure that contains the others bounds what each of them can lose, at no
        further pass. Only those that come near the best are run.
        """
        problem, k = self.problem, self.best.k
        if (name := self._container()) is None or seconds_left() < 0:
            return
        container = self.best
        if name != container.covariance:
            container = problem.continued(self._recast(container, name))
            self._note(container)
            self.best = ranked([self.best, container])[0]
        if container.rejection:
            return
        contained = [n for n in problem.covariances_for(k) if _contains(name, n)]
        rivals = [self._recast(container, n) for n in contained if n != self.best.covariance]
        # Rows that change component win back some of the loss: more, the slower EM converged.
        regained = 1 - 1 / (1 + container.fit.passes / policy.SLOW)

        def hope(rival: Candidate) -> float:
            loss = 2 * problem.data.weight * (container.log_likelihood - rival.log_likelihood)
            return rival.score - regained * loss

        for place, rival in enumerate(sorted(rivals, key=hope)):
            promise = hope(rival) if place < policy.FINALISTS else rival.score
            if promise < self.best.score and seconds_left() > 0:
                self._challenge(rival)
            else:
                self._note(rival)

    def _container(self) -> str | None:
        """The richest structure that contains the best one, and that the rows can carry."""
        problem = self.problem
        for name in ("full", "diag"):
            listed = name in problem.covariances and len(problem.covariances) > 1
            if listed and (name == self.best.covariance or _contains(name, self.best.covariance)):
                model = problem.build(name, self.best.k)
                carried = policy.ROWS_PER_PARAMETER * model.n_parameters <= problem.data.n_rows
                fits = name == self.best.covariance or (carried and not problem.obstacle(model))
                if fits and model.decoder.gaussians is not None:
                    return name
        return None

    def _recast(self, candidate: Candidate, name: str) -> Candidate:
        """The mixture of another structure that is nearest to a fit, scored by its bound."""
        model = self.problem.build(name, candidate.k)
        run, distance = nearest(self._model(candidate), model)
        rival = Candidate(name, candidate.k, model.n_parameters, run)
        return self.problem.rescored(rival, candidate, candidate.log_likelihood - distance)

    def _merge(self) -> bool:
        """Merge one pair of components after another while that pays. Says whether it did."""
        before = self.best.k
        while self._try_count(self.best.k - 1):
            pass
        return self.best.k < before

    def _split(self) -> bool:
        """Split ever more components at a time while that pays. Says whether it did.

        Rows that are no mixture of Gaussians reward splits without end, so there is a budget.
        """
        before, step = self.best.k, 1
        while self._splits < policy.SURE_SPLITS or self._spent < policy.SPLITTING_BUDGET:
            self._splits += 1
            k = min(self.best.k + min(step, self.best.k), max(self.problem.allowed_counts))
            if k > self.best.k and self._try_count(k):
                self._spent += self.best.fit.passes * self.problem.pass_work(self._model(self.best))
                step *= 2
            elif step == 1:
                break
            else:
                step = 1
        return self.best.k > before

    def _try_count(self, k: int) -> bool:
        """Challenge the best with `k` components, unless a sample already shows that to be vain."""
        if k not in self.problem.allowed_counts or seconds_left() < 0:
            return False
        rival = Candidate.restored(self.problem.data.job.once(lambda: self._proposal(k).state()))
        return rival.score < self.best.score + policy.CLOSE and self._challenge(rival)

    def _proposal(self, k: int) -> Candidate:
        """The best mixture of `k` components that merges or splits reach on a sample."""
        problem, best = self.problem, self.best
        name = best.covariance if k > 1 else problem.twin(best.covariance)
        model, rows = problem.build(name, k), problem.sample(policy.PROPOSAL_ROWS)
        rival, batch = Candidate(name, k, model.n_parameters), rows.batch
        if problem.obstacle(model):
            return rival
        search = Restarts(model, rows, problem.is_strict(batch))
        run = search.race(self._partitions(search), problem.effort(policy.PROPOSAL))[0]
        if run.rejection or problem.is_whole(batch):
            return problem.judged(rival, model, run, batch)
        # The score is hopeful: the sample flatters the rival, and ICL's charge is left out.
        gain = run.log_likelihood - mean_evidence(self._model(best), batch)
        rival = replace(rival, run=run)
        return problem.rescored(rival, replace(best, score=best.bic), best.log_likelihood + gain)

    def _partitions(self, search: Restarts) -> Tensor:
        """The best fit's partition of the search's rows, merged or split to the search's count."""
        problem, best, rows, k = self.problem, self.best, search.rows, search.k
        present = Restarts(problem.build(*best.key), rows)
        budget = max(
            policy.PROPOSAL_BUDGET, policy.PROPOSAL_PASSES * problem.pass_work(search.model)
        )
        n = search.affordable(budget, policy.MOST_PROPOSALS)
        if k < best.k:
            return rows.moves.shrunk(present.shares(best.fit), min(n, best.k * k // 2))
        _, halves = present.halves(best.fit, problem.build(best.covariance, 2 * best.k))
        rejoined = rows.partitions.joined(halves[None], k)
        return torch.cat([rejoined, present.grown(best.fit, n)]) if k == best.k + 1 else rejoined

    def _model(self, candidate: Candidate) -> Mixture:
        load_parameters(model := self.problem.build(*candidate.key), candidate.fit)
        return model

    def _note(self, candidate: Candidate) -> None:
        """Enter a result. A fit to all rows replaces any forecast or bound, and any worse fit."""
        known, everything = self._table.get(candidate.key), self.problem.data.n_rows
        if known is None or known.rows != everything or candidate.score < known.score:
            self._table[candidate.key] = candidate

    def _others(self) -> list[Candidate]:
        """The losers. Forecasts are corrected by the error that their rows make for the winner."""
        problem, others = self.problem, [c for c in self._table.values() if c.key != self.best.key]
        forecast = [0 < c.rows < problem.data.n_rows and not c.rejection for c in others]
        if not any(forecast):
            return others
        error = mean_evidence(self._model(self.best), problem.check_rows) - self.best.log_likelihood
        return [
            problem.rescored(c, c, c.log_likelihood - error) if corrected else c
            for c, corrected in zip(others, forecast, strict=True)
        ]


def _contains(container: str, name: str) -> bool:
    return name != container and (container == "full" or STRUCTURES[name].diagonal)
