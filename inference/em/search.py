"""The search for one mixture's best optimum on some rows, and what that search costs.

Work is counted rather than timed, in units of about a nanosecond, so that one seed gives one
result on any machine.
"""

from functools import cached_property

import torch
from torch import Tensor

from ...ppl_models.data import Batch
from ...ppl_models.mixture import Mixture
from ..progress import seconds_left
from .loop import FIRST_HEAT, Run, load_parameters, race
from .partitions import Partitions
from .starts import labelled, points
from .steps import responsibilities

ROUGH_PASSES, ROUGH_TOL = 32, 1e-4
PROBES, HALVES_PASSES = 8, 10  # neighbours in a probe; passes before halves are merged
OVERHEAD = 8e5  # the work of handling one piece of rows, however small


class Rows:
    """Rows that mixtures are tried on, and the work that has been spent on them."""

    def __init__(self, batch: Batch, model: Mixture) -> None:
        self.batch, self.spent = batch, 0.0
        self._model = model

    @cached_property
    def partitions(self) -> Partitions:
        return Partitions(points(self._model, self.batch), self.batch.counts)

    @cached_property
    def blanks(self) -> Tensor:
        """The number of blanks in each row."""
        return (~self.batch.observed).sum(1).double()


class Search:
    """Fits of one model, which must come untrained, to some rows."""

    def __init__(self, model: Mixture, rows: Rows, strict: bool = False) -> None:
        self.model, self.rows, self.k, self.strict = model, rows, model.decoder.k, strict
        self._origin = Run({name: value.data.clone() for name, value in model.named_parameters()})

    def best(self, shares: Tensor, passes: int, tol: float) -> Run:
        """The winner of a race from these partitions."""
        load_parameters(self.model, self._origin)
        runs = labelled(self.model, self.rows.batch, shares)
        run = race(self.model, runs, [self.rows.batch], passes, tol, tol > 0, self.strict)
        each, fixed = work(self.model, self.rows)
        self.rows.spent += 2 * FIRST_HEAT * (len(runs) - 1) * each + run.passes * (each + fixed)
        return run

    def fresh(self, n: int) -> Tensor:
        """At most `n` partitions that owe nothing to any fit."""
        if self.k == 1:
            return torch.ones_like(self.rows.batch.counts)[None, None]
        return self.rows.partitions.varied(self.k, n)

    def improved(
        self, run: Run, budget: float, patience: int, passes: int, tol: float, probes: int = 0
    ) -> Run:
        """Race a fit's neighbours and move to a better one, until `patience` rounds find none.

        While there is no sound fit, fresh starts take the place of neighbours. With `probes`, one
        of so many small rounds must first show that there are better optima to be found.
        """
        limit, stalled = self.rows.spent + budget, 0
        most = self.affordable(budget / 2 / patience, 0, 32)
        noise = self.model.n_parameters**0.5 / self.rows.batch.n_rows  # of the sample, in nats
        least = max(tol, noise) if probes else ROUGH_TOL
        while self.k > 1 and stalled < (probes or patience) and self.rows.spent < limit:
            if seconds_left() < 0 or not (most or run.rejection):
                break
            n = min(most, PROBES) if probes else most
            if run.rejection:
                shares = self.fresh(max(n, 9))
            else:
                deals = 0 if probes else n // 2
                shares = self.rows.partitions.moved(self.shares(run), n - deals, deals)
            rival = self.best(shares, passes, tol)
            gain = rival.log_likelihood - run.log_likelihood
            better = not rival.rejection and (bool(run.rejection) or gain > least)
            run, stalled, probes = (rival, 0, 0) if better else (run, stalled + 1, probes)
        return run

    def recut(self, run: Run, wider: Mixture, passes: int, tol: float) -> tuple[Run, bool]:
        """Halve every component of a fit, let the halves settle in `wider`, and merge them again.

        One such move finds the split and the merge that random ones would take dozens to hit.
        It also tells whether the halves gain more than chance, as they do if the model misfits.
        """
        search, partitions = Search(wider, self.rows), self.rows.partitions
        halves = search.best(partitions.halved(self.shares(run)), HALVES_PASSES, 0)
        if not (cells := search.shares(halves)).isfinite().all():
            return run, True
        rival = self.best(partitions.joined(cells[None], self.k), passes, tol)
        best = run if rival.rejection or rival.log_likelihood < run.log_likelihood else rival
        gain = (halves.log_likelihood - best.log_likelihood) * self.rows.batch.n_rows
        return best, bool(halves.rejection) or gain > 2 * self.model.n_parameters

    def affordable(self, budget: float, least: int, most: int) -> int:
        """How many starts can race for this much work."""
        each, _ = work(self.model, self.rows)
        return min(max(int(budget / (2 * FIRST_HEAT * each)), least), most)

    def shares(self, run: Run) -> Tensor:
        load_parameters(self.model, run)
        return responsibilities(self.model, self.rows.batch)[: self.k]


def work(model: Mixture, rows: Rows) -> tuple[float, float]:
    """The work of one pass: for each start, and for the pass itself."""
    gaussians, k = model.decoder.gaussians, model.decoder.k
    cells = 0 if gaussians is None else gaussians.d
    row, update, pieces = 12 + 3 * cells + (model.decoder.width - cells) / 2, 0.0, 1
    if gaussians is not None and not gaussians.structure.diagonal:
        row, update = row + cells**2 / 8, 150 * cells**2 + cells**3
        if rows.batch.mask is not None:
            row += float((row * (rows.blanks > 0) + 10 * rows.blanks.square()).mean())
            pieces = len(rows.blanks.unique())
    reading = 15 * rows.batch.values.numel()
    return k * (rows.batch.n_rows * row + update), OVERHEAD * (1 + pieces) + reading
