"""The EM loop. Several starts run as one batch, and race."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import torch
from torch import Tensor

from ...ppl_models.data import Batch
from ...ppl_models.mixture import Mixture
from ..datasets import job_of
from ..progress import seconds_left
from .degeneracy import rejections
from .policy import FIRST_HEAT
from .squarem import Squarem
from .steps import expect, maximise


@dataclass(frozen=True)
class Run:
    """Where one start has got to. It holds all that is needed to go on."""

    parameters: dict[str, Tensor]
    history: tuple[float, ...] = ()  # nats per scaled row, at the start and after each pass
    rejection: str = ""  # why the fit is rejected, if it is

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Run":
        return cls(state["parameters"], tuple(state["history"]), state["rejection"])

    @property
    def passes(self) -> int:
        return max(len(self.history) - 1, 0)

    @property
    def log_likelihood(self) -> float:
        return self.history[-1] if self.history else -inf

    def has_ended(self, passes: int, tol: float) -> bool:
        return bool(self.rejection) or self.passes >= passes or self.converged(tol)

    def converged(self, tol: float) -> bool:
        """Whether all gains still to come, extrapolated as a geometric series, are below `tol`.

        So must be those of the last four passes, because just after a leap the gains shrink
        quickly even where a long, slow climb remains.
        """
        if len(self.history) < 3 or tol == 0:
            return False
        first, second, third = self.history[-3:]
        before, gain = second - first, third - second
        if abs(gain) <= 1e-6 * tol:  # a fixed point
            return True
        recent = third - self.history[-5:][0]
        return recent < tol and (gain < 0 or gain * before < tol * (before - gain))


def run_em(
    model: Mixture,
    runs: list[Run],
    source: Iterable[Batch],
    until: int,
    tol: float,
    leap: bool = False,
    strict: bool = False,
) -> list[Run]:
    """Run starts as one batch, each until it converges, fails or has made `until` passes.

    With `leap`, EM is accelerated. A pass that is spent on a leap repeats the score before it.
    `strict` is the rule that `spurious` applies.
    """
    job, active = job_of(source), list(range(len(runs)))
    stack(model, runs)
    # The first pass scores the parameters that the runs stopped at: their last entry again.
    histories = [run.history[:-1] for run in runs]
    leaps = Squarem(model, min(run.passes for run in runs))

    def state() -> list[Any]:
        now = [parameter.data for parameter in model.parameters()]
        return [list(map(vars, runs)), active, histories, now, leaps.path, leaps.reach, leaps.wait]

    reached, active, scored, now, leaps.path, leaps.reach, leaps.wait = job.begin(state)
    runs, histories = list(map(Run.restored, reached)), list(map(tuple, scored))
    for parameter, value in zip(model.parameters(), now, strict=True):
        parameter.data = value
    while active:
        statistics = expect(model, source)
        late = job.pause(state)
        scores = (statistics.log_likelihood / statistics.counts.sum(-1)).tolist()
        going, gained = [], []
        reasons = rejections(model, statistics, strict)
        for place, (i, rejection) in enumerate(zip(active, reasons, strict=True)):
            gained.append(not rejection and scores[place] >= max(histories[i][-1:], default=-inf))
            if leaps.airborne or (leaps.landing and not gained[-1]):
                histories[i] += histories[i][-1:]
                going.append(place)
                continue
            histories[i] += (scores[place],)
            run = replace(runs[i], history=histories[i], rejection=rejection)
            spent = run.passes >= until or (late and run.passes > 0)
            if rejection or spent or (leaps.steady and run.converged(tol)):
                runs[i] = replace(run, parameters=snapshot(model, place))
            else:
                going.append(place)
        if going:
            maximise(model, statistics)
            if leap:
                leaps.follow(gained, room=max(len(histories[i]) for i in active) + 2 <= until)
        if len(going) < len(active):
            leaps.keep(going)
            for parameter in model.parameters():
                parameter.data = parameter.data[going]
        active = [active[place] for place in going]
    job.finish(state)
    return runs


def race(
    model: Mixture,
    runs: list[Run],
    source: Iterable[Batch],
    max_iter: int,
    tol: float,
    leap: bool = False,
    strict: bool = False,
) -> Run:
    """The best of several starts. If all are rejected, one of them says why."""
    return standings(model, runs, source, max_iter, tol, leap, strict)[0]


def standings(
    model: Mixture,
    runs: list[Run],
    source: Iterable[Batch],
    max_iter: int,
    tol: float,
    leap: bool = False,
    strict: bool = False,
) -> list[Run]:
    """The starts after a race, best first. Heats double in length, and each drops the worse half.

    A dropped start comes back if those ahead of it are rejected.
    """
    width, until = len(runs), FIRST_HEAT
    while True:
        runs = sorted(runs, key=lambda run: (bool(run.rejection), -run.log_likelihood))
        until = max_iter if width == 1 else min(until, max_iter)
        due = [run for run in runs[:width] if not (run.has_ended(until, tol) or _late(run))]
        if due:
            waiting = [run for run in runs if not any(run is other for other in due)]
            runs = run_em(model, due, source, until, tol, leap, strict) + waiting
        elif width == 1:
            return runs
        width, until = (width + 1) // 2, 2 * until


def _late(run: Run) -> bool:
    """Past a time limit, a run that has made a pass goes no further."""
    return run.passes > 0 and seconds_left() < 0


def stack(model: Mixture, runs: list[Run]) -> None:
    """Give every parameter a leading axis with one entry for each run."""
    for name, parameter in model.named_parameters():
        parameter.data = torch.stack([run.parameters[name] for run in runs])


def snapshot(model: Mixture, place: int) -> dict[str, Tensor]:
    """The parameters of one of the stacked starts."""
    return {name: parameter.data[place].clone() for name, parameter in model.named_parameters()}


def load_parameters(model: Mixture, run: Run, heaviest_first: bool = False) -> None:
    """Make the model an ordinary one again, with this run's parameters."""
    order = run.parameters["prior.logits"].argsort(descending=True, stable=True)
    for name, parameter in model.named_parameters():
        value = run.parameters[name]
        parameter.data = value[order] if heaviest_first and len(value) > 1 else value.clone()
