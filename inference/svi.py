"""Stochastic variational inference: one loop for every model, guide and schedule."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..ppl_models.errors import FitError
from .batches import Shuffled
from .isolation import same_noise, seed_all
from .jobs import Job
from .optimiser import FlatAdam
from .progress import seconds_left, track
from .replay import Replay

Loss = Callable[..., Tensor]  # of the share of training done, then a batch's tensors
Scores = Callable[[], tuple[float, float, float]]  # those of a `Check`
CHECKS = 40  # at most; how often a run is looked at
LAP = 8  # steps between the points at which a run can be stopped and resumed
FEWEST_TO_RECORD = 25  # steps; a recording costs about as much
MOST_SETBACKS, SLOWDOWN = 4, 3  # how often a diverging run goes back, and what divides its rate
COLLAPSE = 100  # nats per row; the least fall below the first check that counts as diverging


class Phase(NamedTuple):
    """Some parameters, and how many steps they take before the next phase has its turn."""

    parameters: Sequence[Tensor]
    steps: int = 1


def joint(model: Sequence[Tensor], guide: Sequence[Tensor]) -> list[Phase]:
    return [Phase([*model, *guide])]


def variational_em(model: Sequence[Tensor], guide: Sequence[Tensor]) -> list[Phase]:
    """E-steps move the encoder, then M-steps move the prior and the decoder."""
    return [Phase(guide, 5), Phase(model, 5)]


SCHEDULES = {"joint": joint, "em": variational_em}


@dataclass(frozen=True)
class Recipe:
    """The rate warms up, then falls linearly to zero at the last step."""

    steps: int
    learning_rate: float = 3e-3
    patience: int = 8  # checks without a better criterion before stopping
    grace: float = 0.0  # the share of the steps before any state may be kept
    paces: Mapping[Tensor, float] = field(default_factory=dict)  # multiples of the rate
    separable: bool = False  # whether the loss sums problems that must not affect each other

    def rate(self, step: int, done: float) -> float:
        return self.learning_rate * min(1, (step + 1) / min(100, self.steps / 10)) * (1 - done)


class Check(NamedTuple):
    """Scores are per row, and higher is better."""

    step: int
    train: float
    validation: float = math.nan
    criterion: float = math.nan  # the objective on the validation rows, which picks the state


@dataclass
class Run:
    checks: list[Check] = field(default_factory=list)
    best: int = 0  # the check whose state was kept
    setbacks: int = 0  # how often the run diverged and went back
    converged: bool = False
    eager_because: str | None = None  # why the step was not replayed


def train(
    loss: Loss,
    phases: Sequence[Phase],
    batches: Shuffled | Sequence[Sequence[Tensor | None]],
    recipe: Recipe,
    scores: Scores | None = None,
    owners: Sequence[Any] = (),
) -> Run:
    """Minimise `loss`, and leave the parameters at their best criterion, or their last.

    Without `scores`, the training score is minus the loss since the last check.
    `owners` are the modules and functions behind the loss. Ranks that share the batches add
    their gradients, so each takes the same step. A run that diverges goes back to the state that
    it last kept, and on at a lower rate.
    """
    optimisers = [FlatAdam(phase.parameters, recipe.paces, recipe.separable) for phase in phases]
    replays = [
        Replay(_with_gradient(loss, o, keep=not scores), owners, recipe.steps // len(phases))
        for o in optimisers
    ]
    if recipe.steps < FEWEST_TO_RECORD:
        for replay in replays:
            replay.eager_because = "The run is too short to pay for a recording."
    between = max(16, min(75, recipe.steps // 8), math.ceil(recipe.steps / CHECKS))
    done = optimisers[0].values.new_zeros(())
    buffers = [b for owner in owners if isinstance(owner, torch.nn.Module) for b in owner.buffers()]
    learned = [optimiser.values for optimiser in optimisers] + buffers
    job = batches.data.job if isinstance(batches, Shuffled) else Job()
    team, taken, run, kept = job.team, 0, Run(), list[Tensor]()

    def state() -> list[Any]:
        moments = [optimiser.state() for optimiser in optimisers]
        return [taken, moments, buffers, run.checks, run.best, run.setbacks, kept]

    taken, moments, reached, checks, run.best, run.setbacks, kept = job.begin(state)
    run.checks = [Check(*check) for check in checks]
    for optimiser, saved in zip(optimisers, moments, strict=True):
        optimiser.restore(saved)
    _assign(buffers, reached)
    kept = kept or [tensor.clone() for tensor in learned]
    turns = islice(cycle(i for i, p in enumerate(phases) for _ in range(p.steps)), taken, None)
    rows, weight = (
        (batches.after(taken), batches.share)
        if isinstance(batches, Shuffled)
        else (cycle(batches), 1.0)
    )
    allowed, share = max(seconds_left(), 1e-9), 0.0

    for check in track(range(taken // between, math.ceil(recipe.steps / between)), "Training"):
        losses: list[Tensor] = []
        skipped, begun = 0, taken
        while taken < min((check + 1) * between, recipe.steps) and share < 1:
            # Under a time limit, the clock may run the schedule faster than the steps do.
            clock = 1 - seconds_left() / allowed if allowed < math.inf else 0
            if taken % LAP == 0:
                clock = 1 if job.pause(state) else clock
                job.reseed(taken, team.rank)
            share, turn = min(max(taken / recipe.steps, clock), 1), next(turns)
            try:
                found = replays[turn](done.fill_(share), *next(rows))
            except torch.linalg.LinAlgError:  # a covariance is singular in single precision
                gradient = optimisers[turn].values * math.nan
                found = (gradient,) if scores else (gradient, done * math.nan)
            if team.size > 1:
                team.add(found := tuple(weight * tensor for tensor in found))
            rate = recipe.rate(taken, share) / SLOWDOWN**run.setbacks
            skipped += not optimisers[turn].step(found[0], rate)
            losses += found[1:]
            taken += 1
        with ExitStack() as stack:
            for optimiser in optimisers:
                stack.enter_context(optimiser.averaged())
            scored = team.first(partial(_look, scores)) if scores else [_mean_score(losses)]
            latest, values = Check(taken, *scored), [tensor.clone() for tensor in learned]
        if losses and not recipe.separable:  # a loss can be NaN where its gradient is finite
            skipped = max(skipped, int((~torch.stack(losses).isfinite()).sum()))
        finite = all(optimiser.values.isfinite().all() for optimiser in optimisers)
        broken = 2 * skipped > taken - begun or not finite
        may_retry = run.setbacks < MOST_SETBACKS
        if broken and not (may_retry and (run.checks or (share < 1 and taken < recipe.steps))):
            raise FitError(
                f"The loss stopped being finite by step {taken}; "
                "lower the learning rate, or look for extreme values in the data."
            )
        if broken or (may_retry and scores and run.checks and _collapsed(latest, run.checks[0])):
            run.setbacks += 1
            _assign(learned, kept)
            for optimiser in optimisers:
                optimiser.restart()
        else:
            run.checks.append(latest)
            best = run.checks[run.best]
            provisional = len(run.checks) == 1 or best.step < recipe.grace * recipe.steps
            if provisional or not latest.criterion <= best.criterion:
                run.best, kept = len(run.checks) - 1, values
        if len(run.checks) - 1 - run.best >= recipe.patience or share >= 1:
            break

    taken = recipe.steps + between  # none are left for a resumed run, even after an early stop
    job.finish(state)
    _assign(learned, job.once(lambda: kept))  # rank 0's, since running statistics differ by rank
    for optimiser in optimisers:
        optimiser.release()
    curve = [c.train if math.isnan(c.criterion) else c.criterion for c in run.checks]
    run.converged = _has_levelled(curve) and share < 1
    run.eager_because = next((r.eager_because for r in replays if r.eager_because), None)
    return run


def _assign(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


def _with_gradient(
    loss: Loss, optimiser: FlatAdam, keep: bool
) -> Callable[..., tuple[Tensor, ...]]:
    """The gradient, and with `keep` the loss. Without it, a replay skips all that only it needs."""

    @torch.enable_grad()
    def step(*inputs: Tensor | None) -> tuple[Tensor, ...]:
        value = loss(*inputs)
        return (optimiser.gradient(value), value.detach())[: 1 + keep]

    return step


def _look(scores: Scores) -> tuple[float, float, float]:
    with same_noise(), torch.no_grad():
        seed_all(0)  # the same draws at every check
        try:
            return scores()
        except torch.linalg.LinAlgError:
            return -math.inf, -math.inf, -math.inf


def _mean_score(losses: Sequence[Tensor]) -> float:
    """Minus the mean loss of the steps that were not skipped."""
    if not losses:
        return 0.0
    stacked = torch.stack(list(losses))
    return -float(stacked[stacked.isfinite()].mean())


def _collapsed(latest: Check, first: Check) -> bool:
    """Whether the run is far worse than at its first check, and not merely overfitting."""
    fall = max(COLLAPSE, abs(first.train))
    return latest.train < first.train - fall and not latest.criterion > first.criterion - fall


def _has_levelled(scores: Sequence[float]) -> bool:
    """Whether the last quarter of the run brought under 2% of its whole gain, or under 0.05."""
    earlier = scores[: len(scores) * 3 // 4]
    return bool(earlier) and max(scores) - max(earlier) < max(0.05, (max(scores) - scores[0]) / 50)
