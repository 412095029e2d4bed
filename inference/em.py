"""Expectation-maximisation for mixtures.

The E-step enumerates the model's label and sums statistics over the rows. The M-step needs only
those sums, so the rows can come in any number of batches, and from any number of ranks.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from math import inf
from typing import Any, NamedTuple

import torch
from pyro import poutine
from pyro.infer import config_enumerate
from torch import Tensor

from ..ppl_models.components import Reading
from ..ppl_models.data import Batch
from ..ppl_models.mixture import Mixture, Piece
from .acceleration import Leaps
from .datasets import add_ranks, job_of
from .isolation import side_by_side
from .progress import seconds_left
from .spurious import spurious

NEGLIGIBLE = -400.0  # log-responsibilities stop here, short of the slow denormal numbers
FIRST_HEAT = 8  # passes before the first starts are dropped


class Labels(NamedTuple):
    """The enumerated posterior of one piece of a batch."""

    rows: Tensor | slice  # where the piece lies in its batch
    log_evidence: Tensor  # log p(x), as (..., rows)
    responsibilities: Tensor  # p(z = k | x), as (..., K, rows)
    readings: list[Reading]


@dataclass(frozen=True)
class Statistics:
    """Sums over rows. Those of two batches, or of two processes, add."""

    log_likelihood: Tensor  # nats; higher is better
    counts: Tensor  # the weight of each component's rows
    support: Tensor  # the number of each component's rows, whatever they weigh
    parts: list[list[Tensor]]

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.log_likelihood + other.log_likelihood,
            self.counts + other.counts,
            self.support + other.support,
            [list(map(torch.add, *pair)) for pair in zip(self.parts, other.parts, strict=True)],
        )


@dataclass(frozen=True)
class Run:
    """Where one start has got to. It holds all that is needed to go on."""

    parameters: dict[str, Tensor]
    history: tuple[float, ...] = ()  # nats per scaled row, at the start and after each pass
    flaw: str = ""  # why the fit is rejected, if it is

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Run":
        return cls(state["parameters"], tuple(state["history"]), state["flaw"])

    @property
    def passes(self) -> int:
        return max(len(self.history) - 1, 0)

    @property
    def log_likelihood(self) -> float:
        return self.history[-1] if self.history else -inf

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


def enumerate_labels(model: Mixture, batch: Batch, use: Callable[[Labels], Any]) -> Iterator[Any]:
    """What `use` makes of p(z | x) and p(x), piece by piece. The model runs with every label."""
    program = poutine.trace(poutine.enum(config_enumerate(model), first_available_dim=-2))
    sites = program.get_trace(batch.values, batch.mask).nodes
    z, x = sites["z"], sites["x"]
    log_prior = z["fn"].log_prob(z["value"])

    def normalise(read: Callable[[], Piece]) -> Any:
        piece = read()
        log_joint = piece.log_prob.add_(log_prior[..., :1])
        peak = log_joint.amax(-2, keepdim=True)
        shares = log_joint.sub_(peak).clamp_(min=NEGLIGIBLE).exp_()
        total = shares.sum(-2, keepdim=True)
        log_evidence = (peak + total.log()).squeeze(-2)
        return use(Labels(piece.rows, log_evidence, shares.mul_(1 / total), piece.readings))

    return side_by_side(normalise, x["fn"].read(x["value"]))


@torch.no_grad()
def responsibilities(model: Mixture, batch: Batch) -> Tensor:
    """p(z = k | x), as (labels, rows)."""
    shares = batch.values.new_empty(model.decoder.labels, batch.n_rows)
    return _gathered(model, batch, shares, lambda labels: labels.responsibilities)


@torch.no_grad()
def evidence(model: Mixture, batch: Batch) -> Tensor:
    """log p(x) of each row."""
    scores = batch.values.new_empty(batch.n_rows)
    return _gathered(model, batch, scores, lambda labels: labels.log_evidence)


def _gathered(
    model: Mixture, batch: Batch, out: Tensor, pick: Callable[[Labels], Tensor]
) -> Tensor:
    def write(labels: Labels) -> None:
        out[..., labels.rows] = pick(labels)

    list(enumerate_labels(model, batch, write))
    return out


@torch.no_grad()
def expect(model: Mixture, source: Iterable[Batch]) -> Statistics:
    """The E-step: one pass over the rows."""
    total = None
    for batch in source:
        for found in enumerate_labels(model, batch, partial(_sums, batch.weights)):
            total = found if total is None else total + found
    assert total is not None, "EM needs at least one row"
    add_ranks(source, [total.log_likelihood, total.counts, total.support, *chain(*total.parts)])
    return total


def _sums(weights: Tensor | None, labels: Labels) -> Statistics:
    rows, log_evidence, r, readings = labels
    counts = support = r.sum(-1)
    if weights is not None:
        log_evidence, r = log_evidence * weights[rows], r.mul_(weights[rows])
        counts = r.sum(-1)
    parts = [reading.statistics(r) for reading in readings]
    return Statistics(log_evidence.sum(-1), counts, support, parts)


@torch.no_grad()
def maximise(model: Mixture, statistics: Statistics) -> None:
    """The M-step: each part takes its closed-form update."""
    model.prior.maximise(statistics.counts)
    for part, sums in zip(model.decoder.parts, statistics.parts, strict=True):
        part.maximise(statistics.counts[..., : model.decoder.k], *sums)


def advance(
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
    leaps = Leaps(model, min(run.passes for run in runs))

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
        flaws = _flaws(model, statistics, strict)
        for place, (i, flaw) in enumerate(zip(active, flaws, strict=True)):
            gained.append(not flaw and scores[place] >= max(histories[i][-1:], default=-inf))
            if leaps.airborne or (leaps.landing and not gained[-1]):
                histories[i] += histories[i][-1:]
                going.append(place)
                continue
            histories[i] += (scores[place],)
            run = replace(runs[i], history=histories[i], flaw=flaw)
            spent = run.passes >= until or (late and run.passes > 0)
            if flaw or spent or (leaps.steady and run.converged(tol)):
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
    """The best of several starts. Heats double in length, and each drops the worse half.

    A dropped start comes back if those ahead of it are rejected. If all are, one says why.
    """
    width, until = len(runs), FIRST_HEAT
    while True:
        runs = sorted(runs, key=lambda run: (bool(run.flaw), -run.log_likelihood))
        until = max_iter if width == 1 else min(until, max_iter)
        due = [r for r in runs[:width] if not (r.flaw or r.passes >= until or r.converged(tol))]
        due = [run for run in due if not _late(run)]
        if due:
            waiting = [run for run in runs if not any(run is other for other in due)]
            runs = advance(model, due, source, until, tol, leap, strict) + waiting
        elif width == 1:
            return runs[0]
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


def settle(model: Mixture, run: Run, heaviest_first: bool = False) -> None:
    """Make the model an ordinary one again, with this run's parameters."""
    order = run.parameters["prior.logits"].argsort(descending=True, stable=True)
    for name, parameter in model.named_parameters():
        value = run.parameters[name]
        parameter.data = value[order] if heaviest_first and len(value) > 1 else value.clone()


def _flaws(model: Mixture, statistics: Statistics, strict: bool) -> Iterator[str]:
    gaussians = model.decoder.gaussians
    if gaussians is None:
        yield from [""] * len(statistics.support)
        return
    needed = gaussians.structure.rows_each(gaussians.d)
    broken = gaussians.singular() | ~statistics.log_likelihood.isfinite()
    k = model.decoder.k  # the noise may rest on any number of rows
    counts, support = statistics.counts[..., :k], statistics.support[..., :k]
    chance = spurious(gaussians, counts, support, strict)
    checks = broken.tolist(), support.amin(-1).tolist(), chance.tolist()
    for singular, rows, sliver in zip(*checks, strict=True):
        if singular:
            yield "a component collapsed, leaving its covariance singular"
        elif rows < needed - 0.5:
            yield f"a component rests on {rows:.0f} of the distinct rows, and needs {needed}"
        elif sliver:
            yield "a component is spurious: a handful of rows inside another"
        else:
            yield ""
