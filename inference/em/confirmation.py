"""Stage 3 of choosing a mixture: only a fit to all rows can win.

The best finalist is challenged by the other finalists, then by other covariance structures, by
merges and by splits, until none of them beats it. Every rank runs this, in step with the others.
"""

from dataclasses import replace
from math import inf
from typing import Any

from ...ppl_models.covariances import STRUCTURES
from ..progress import interrupt, seconds_left
from . import policy
from .candidates import Candidate, Problem, ranked
from .loop import load_parameters
from .search import Restarts
from .steps import evidence
from .structures import nearest


class Confirmation:
    def __init__(self, problem: Problem, candidates: list[Candidate]) -> None:
        self.problem, self.best = problem, candidates[0]
        self._table = {candidate.key: candidate for candidate in candidates}
        self._won = False  # whether `best` has been fitted to all rows
        self._splits, self._spent = 0, 0.0

    def confirm(self) -> list[Candidate]:
        """Every candidate, with the winner first. It is a rejected one only if all are."""
        self._choose_finalist()
        if not self._won:  # all were rejected, or Ctrl-C left only forecasts
            return ranked(self._table.values())
        # A held-out score does not depend on the fit, so no rival could change the order.
        while self.problem.criterion != "held-out":
            self._try_structures()
            merged = self._change_count(-1)
            if not (merged or self._change_count(+1)):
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
        self._spent += made * problem.pass_work(model)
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
            if place < policy.FINALISTS and hope(rival) < self.best.score and seconds_left() > 0:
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
        fit, model = self.problem.build(*candidate.key), self.problem.build(name, candidate.k)
        load_parameters(fit, candidate.fit)
        run, distance = nearest(fit, model)
        rival = Candidate(name, candidate.k, model.n_parameters, run)
        return self.problem.rescored(rival, candidate, candidate.log_likelihood - distance)

    def _change_count(self, change: int) -> bool:
        """Merge or split components one at a time while that pays. Says whether it ever did."""
        before = self.best
        while self._may_try(k := self.best.k + change):
            self._splits += change > 0
            self._spent += policy.PROPOSAL_STARTS[0]
            rival = Candidate.restored(self.problem.data.job.once(lambda: self._proposal(k)))
            if rival.score > self.best.score + policy.CLOSE or not self._challenge(rival):
                break
        return self.best is not before

    def _may_try(self, k: int) -> bool:
        """Rows that are no mixture of Gaussians reward splits without end, so those are limited."""
        tired = self._splits >= policy.SURE_SPLITS and self._spent > policy.BUDGET
        if k not in self.problem.allowed_counts or seconds_left() < 0:
            return False
        return k < self.best.k or not tired

    def _proposal(self, k: int) -> dict[str, Any]:
        """The best merge or split that a sample shows. Its score, from that sample, is hopeful."""
        problem, best = self.problem, self.best
        name = best.covariance if k > 1 else problem.twin(best.covariance)
        model, rows = problem.build(name, k), problem.sample(policy.PROPOSAL_ROWS)
        rival, batch = Candidate(name, k, model.n_parameters), rows.batch
        if problem.obstacle(model):
            return rival.state()
        search = Restarts(model, rows, problem.is_strict(batch))
        present = Restarts(problem.build(*best.key), rows)
        n = search.affordable(*policy.PROPOSAL_STARTS, policy.FEWEST_PROPOSALS)
        if k > best.k:
            partitions = present.grown(best.fit, n)
        else:
            partitions = rows.moves.shrunk(present.shares(best.fit), min(n, k * best.k // 2 + 1))
        run = search.race(partitions, problem.effort(policy.PROPOSAL))[0]
        if run.rejection:
            return rival.state()
        if problem.is_whole(batch):
            return problem.judged(rival, model, run, batch).state()
        level = float(evidence(present.model, batch) @ batch.counts / batch.counts.sum())
        level = best.log_likelihood + run.log_likelihood - level
        # ICL's charge for overlap is unknown, so hope that there is none.
        return problem.rescored(
            replace(rival, run=run), replace(best, score=best.bic), level
        ).state()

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
        load_parameters(model := problem.build(*self.best.key), self.best.fit)
        error = problem.on_check_rows(model) - self.best.log_likelihood
        return [
            problem.rescored(c, c, c.log_likelihood - error) if corrected else c
            for c, corrected in zip(others, forecast, strict=True)
        ]


def _contains(container: str, name: str) -> bool:
    return name != container and (container == "full" or STRUCTURES[name].diagonal)
