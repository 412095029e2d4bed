"""The search for the best optimum of one structure and count, on rows that are in memory."""

from functools import cached_property
from math import isfinite

import torch
from torch import Tensor

from ...ppl_models.data import Batch
from ...ppl_models.mixture import Mixture
from ..progress import seconds_left
from . import policy
from .loop import Run, load_parameters, stack, standings
from .moves import Moves
from .partitions import Partitions
from .policy import Effort
from .starts import labelled, points
from .steps import evidence, responsibilities


class SearchRows:
    """Rows that mixtures are tried on, and the work that has been spent on them."""

    def __init__(self, batch: Batch, model: Mixture) -> None:
        self.batch, self.spent = batch, 0.0
        self._model = model

    @cached_property
    def partitions(self) -> Partitions:
        return Partitions(points(self._model, self.batch), self.batch.counts)

    @cached_property
    def moves(self) -> Moves:
        return Moves(self.partitions)

    @cached_property
    def blanks(self) -> Tensor | None:
        return blanks_by_row(self.batch)


def blanks_by_row(batch: Batch) -> Tensor | None:
    return None if batch.mask is None else (~batch.mask).sum(1).double()


class Restarts:
    """Fits of one model, which must come untrained, from many starts."""

    def __init__(self, model: Mixture, rows: SearchRows, strict: bool = False) -> None:
        self.model, self.rows, self.k, self.strict = model, rows, model.decoder.k, strict
        self._untrained = Run({name: p.data.clone() for name, p in model.named_parameters()})
        self._each, self._fixed = policy.pass_work(model, rows.batch.n_rows, rows.blanks)

    def race(self, partitions: Tensor, effort: Effort) -> list[Run]:
        """The fits from these partitions, best first."""
        load_parameters(self.model, self._untrained)
        batch, leap = self.rows.batch, effort.tol > 0
        runs = labelled(self.model, batch, partitions)
        runs = standings(self.model, runs, [batch], effort.passes, effort.tol, leap, self.strict)
        dropped = 2 * policy.FIRST_HEAT * (len(runs) - 1) * self._each
        self.rows.spent += dropped + runs[0].passes * (self._each + self._fixed)
        return runs

    def affordable(self, budget: float, most: int, fewest: int = 2) -> int:
        """How many starts can race for this much work."""
        return min(max(int(budget / (2 * policy.FIRST_HEAT * self._each)), fewest), most)

    def fresh(self, n: int) -> Tensor:
        """At most `n` partitions that owe nothing to any fit."""
        if self.k == 1:
            return torch.ones_like(self.rows.batch.counts)[None, None]
        return self.rows.partitions.varied(self.k, n)

    def shares(self, run: Run) -> Tensor:
        """A fit's partition of the rows, (K, rows)."""
        load_parameters(self.model, run)
        return responsibilities(self.model, self.rows.batch)[: self.k]

    def grown(self, run: Run, n: int) -> Tensor:
        """`n` partitions with one more component than a fit."""
        return self.rows.moves.grown(self.shares(run), n, self._seeds(run, n), self._smallest)

    def halves(self, run: Run, wider: Mixture) -> tuple[Run, Tensor]:
        """A fit with every component cut in two and briefly refitted, and its partition.

        `wider` is an untrained model with twice the components.
        """
        search, cut = Restarts(wider, self.rows), self.rows.moves.halved(self.shares(run))
        [halves] = search.race(cut, Effort(0, 0, policy.HALVES_PASSES, 0))
        cells = search.shares(halves)
        return halves, cells if cells.isfinite().all() else cut[0]

    def improved(self, runs: list[Run], effort: Effort) -> Run:
        """The best of these fits, and of what rounds of moves from them reach.

        Moves start from a population of unlike optima. Where few are known the landscape is
        simple, and the search ends sooner.
        """
        best = min(runs, key=_standing)
        n = self.affordable(effort.budget / policy.ROUNDS, policy.MOST_MOVES, policy.FEWEST_MOVES)
        if self.k == 1 or (not best.rejection and self.affordable(effort.budget, n, 0) < n):
            return best
        limit, stalled = self.rows.spent + effort.budget, 0
        while self.rows.spent < limit and seconds_left() > 0:
            runs, population = self._unlike(runs)
            patience = min(effort.patience, len(runs) + policy.SPARE_ROUNDS)
            if stalled >= (effort.patience if best.rejection else patience):
                break
            partitions = [self.fresh(n)] if best.rejection else []
            if runs:
                seeds = self._seeds(runs[0], n)
                partitions.append(self.rows.moves.offspring(population, n, seeds, self._smallest))
            runs += self.race(torch.cat(partitions), effort)
            rival = min(runs, key=_standing)
            stalled = 0 if _gain(rival, best) > policy.LEAST_GAIN else stalled + 1
            best = rival
        return best

    def improved_cheaply(self, runs: list[Run], wider: Mixture, effort: Effort) -> Run:
        """`improved`, but only once a few moves have shown that there are better optima to find.

        That suits the sample of a large table, where gains within its noise are worth nothing.
        If several starts agree, and halving the components gains next to nothing, none is made.
        """
        run, n_rows = runs[0], self.rows.batch.n_rows
        noise = max(effort.tol, self.model.n_parameters**0.5 / n_rows)
        halves, cells = self.halves(run, wider)

        def misfits(run: Run) -> bool:
            gain = (halves.log_likelihood - run.log_likelihood) * n_rows
            return bool(halves.rejection) or gain > policy.CHANCE_GAIN * self.model.n_parameters

        agreeing = sum(_gain(run, other) < effort.tol for other in runs)
        if agreeing >= policy.AGREEING_STARTS and not misfits(run):
            return run
        # Merging the halves finds a split and merge that random moves would take dozens to hit.
        rejoined = self.race(self.rows.partitions.joined(cells[None], self.k), effort)[0]
        run = min(rejoined, run, key=_standing)
        n = self.affordable(effort.budget / policy.ROUNDS, policy.PROBE_MOVES, 0)
        for _ in range(policy.MISFIT_PROBES if misfits(run) else 1):
            if not n or seconds_left() < 0:
                break
            moves, parents = self.rows.moves, self.shares(run).expand(n, -1, -1)
            rivals = self.race(moves.split(moves.merged(parents)), effort)
            if _gain(rivals[0], run) > noise:
                patience = effort.patience if misfits(rivals[0]) else 1
                return self.improved([*rivals, run], effort._replace(patience=patience))
        return run

    def _unlike(self, runs: list[Run]) -> tuple[list[Run], Tensor]:
        """The best fits that divide the rows in different ways, and their partitions."""
        sound = [run for run in runs if not run.rejection]
        runs = sound or [run for run in runs if isfinite(run.log_likelihood)]
        if not (runs := sorted(runs, key=_standing)[: 3 * policy.POPULATION]):
            return [], torch.empty(0)
        stack(self.model, runs)
        shares = responsibilities(self.model, self.rows.batch)[:, : self.k].nan_to_num()
        alike, kept = (_overlaps(shares) > policy.ALIKE).tolist(), list[int]()
        for place in range(len(runs)):
            if len(kept) < policy.POPULATION and not any(alike[place][other] for other in kept):
                kept.append(place)
        return [runs[place] for place in kept], shares[kept]

    def _seeds(self, run: Run, n: int) -> Tensor:
        """`n` rows to grow new groups around. Every other one is among a fit's worst explained."""
        load_parameters(self.model, run)
        order = evidence(self.model, self.rows.batch).argsort()
        reach = torch.tensor([policy.STRANGEST, 1.0]).repeat(n)[:n]
        return order[(torch.rand(n) * reach * len(order)).long().clamp(max=len(order) - 1)]

    @property
    def _smallest(self) -> int:
        """The rows that a new group needs, with one to spare."""
        gaussians = self.model.decoder.gaussians
        return 1 + (1 if gaussians is None else gaussians.structure.rows_each(gaussians.d))


def _standing(run: Run) -> tuple[bool, float]:
    """Lower is better. Of rejected fits, those that lasted longest lie nearest to a sound one."""
    return bool(run.rejection), -(run.passes if run.rejection else run.log_likelihood)


def _gain(rival: Run, run: Run) -> float:
    """Nats per row by which a rival is better. Any sound fit is better than a rejected one."""
    if rival.rejection or run.rejection:
        return -torch.inf if rival.rejection else torch.inf
    return rival.log_likelihood - run.log_likelihood


def _overlaps(partitions: Tensor) -> Tensor:
    """For each pair of partitions, the mean Jaccard overlap of a component with its best match."""
    (n, k, _), components = partitions.shape, partitions.flatten(0, 1)
    shared = components @ components.T
    own = shared.diagonal()
    matches = (shared / (own[:, None] + own - shared)).view(n, k, n, k).amax(3).mean(1)
    return matches.minimum(matches.T)
