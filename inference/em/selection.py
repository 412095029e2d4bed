"""Chooses a mixture's number of components and covariance structure, in three stages.

1. Screen many candidates roughly, on a sample if the table is large (screening.py).
2. Polish the best few, by moves to other optima (screening.py).
3. Confirm the count and the structure on all rows, against merges and splits (confirmation.py).

policy.py holds every constant.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...ppl_models.covariances import STRUCTURES
from ...ppl_models.mixture import Mixture
from . import policy
from .candidates import Candidate, Problem, ranked
from .confirmation import Confirmation
from .degeneracy import SINGULAR
from .loop import Run
from .screening import Screening


def select(problem: Problem) -> list[Candidate]:
    """Every candidate that was tried: the chosen one first, and the rejected ones last."""
    for narrowed, size in _plans(problem):
        # Rank 0 alone searches the sample, and a checkpoint keeps what it found.
        states = problem.data.job.once(lambda: _screened_and_polished(narrowed, size))  # noqa: B023
        candidates = Confirmation(problem, list(map(Candidate.restored, states))).confirm()
        if not candidates[0].rejection:
            break
    return candidates


def from_start(problem: Problem, start: Callable[[Mixture], Run], leap: bool) -> list[Candidate]:
    """The same when the start is known, so that there is nothing to search for."""
    (k,), candidates = problem.allowed_counts, []
    for name in problem.covariances_for(k):
        model = problem.build(name, k)
        candidate = Candidate(name, k, model.n_parameters, rejection=problem.obstacle(model))
        if not candidate.rejection:
            run = Run.restored(problem.data.job.once(lambda: vars(start(model))))  # noqa: B023
            candidate = problem.continued(replace(candidate, run=run), leap=leap)
        candidates.append(candidate)
    return ranked(candidates)


def continuation(problem: Problem, start: Callable[[Mixture], Run]) -> list[Candidate]:
    """A lone candidate that was chosen earlier. A component with too few rows only ends its EM."""
    [candidate] = from_start(problem, start, leap=True)
    if candidate.run is None or candidate.rejection in ("", SINGULAR):
        return [candidate]
    model, run = problem.build(*candidate.key), replace(candidate.run, rejection="")
    return [problem.judged(candidate, model, run, problem.data.sample)]


def _screened_and_polished(problem: Problem, size: int) -> list[dict[str, Any]]:
    screening = Screening(problem, problem.sample(size))
    return [candidate.state() for candidate in screening.polish(screening.screen())]


def _plans(problem: Problem) -> list[tuple[Problem, int]]:
    """What to screen, and on how many rows. A plan is needed only if all before it have failed."""
    held, size = problem.data.sample.n_rows, _sample_size(problem)
    plans = [(problem, size), (problem, held)] if size < held else [(problem, held)]
    full = replace(problem, covariances=["full"])
    if problem.one_count and len(problem.covariances) > 1 and "full" in problem.covariances:
        # If a sample can carry full covariances, stage 3 derives the other structures from them.
        model, size = problem.build("full", problem.allowed_counts[0]), _sample_size(full)
        carried = model.n_parameters <= size < problem.data.n_rows and not problem.obstacle(model)
        if carried and model.decoder.gaussians is not None and problem.criterion == "bic":
            plans.insert(0, (full, size))
    return plans


def _sample_size(problem: Problem) -> int:
    held, d = problem.data.sample.values.shape
    k = max(problem.counts or [policy.USUAL_COMPONENTS])
    narrow = d <= policy.WIDE_COLUMNS or problem.lone
    needed = min(STRUCTURES[name].rows_in_all(k, d) for name in problem.covariances)
    size = policy.SAMPLE_ROWS if narrow else policy.WIDE_SAMPLE_ROWS
    size = max(size, policy.SAMPLE_MARGIN * needed)
    return held if held <= size * (policy.LONE_ROWS if problem.lone else 1) else size
