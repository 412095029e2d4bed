"""Settles a mixture's covariance structure on all rows, where a sample is too coarse to tell.

On many rows BIC charges little for a parameter: less than a sample's noise. But a fit with full
covariances bounds what every other structure can lose, at no further pass.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ...ppl_models.gaussians import Gaussians
from ...ppl_models.matrices import inverted, log_det
from ...ppl_models.mixture import Mixture
from .criteria import bic
from .loop import Run, load_parameters
from .trials import FINALISTS, Trial, ranked

STEPS = 5  # of an iterative M-step
SLOW = 5  # passes; set on simulated mixtures, where twice this missed some winners


def restructured(
    trials: list[Trial],
    covariances: Sequence[str],
    build: Callable[[str, int], Mixture],
    refine: Callable[[Trial], Trial],
    n: float,
) -> list[Trial]:
    """Challenge the first trial, which has converged on rows of weight `n`, at its own count."""

    def recast(trial: Trial, names: list[str]) -> Iterator[Trial]:
        assert trial.run is not None
        load_parameters(fit := build(trial.covariance, k := trial.k), trial.run)
        for name in names:
            run, distance = nearest(fit, model := build(name, k))
            level, size = trial.log_likelihood - distance, model.n_parameters
            score = bic(n * level, size, n)
            yield Trial(name, None, k, size, run, log_likelihood=level, bic=score, score=score)

    best = trials[0]
    full = best if best.covariance == "full" else refine(next(recast(best, ["full"])))
    if full.rejection or not full.carried or full.run is None:
        return trials
    # Rows that change component win back some of the loss: more, the slower EM was to converge.
    slack = 1 + full.run.passes / SLOW

    def hope(rival: Trial) -> float:
        return rival.bic - 2 * n * (full.log_likelihood - rival.log_likelihood) * (1 - 1 / slack)

    names = [name for name in covariances if name not in ("full", best.covariance)]
    rivals, best = sorted(recast(full, names), key=hope), ranked([best, full])[0]
    for place, rival in enumerate(rivals[:FINALISTS]):
        if hope(rival) < best.score:
            rivals[place] = rival = refine(rival)
            best = ranked([best, rival])[0] if rival.carried else best
    latest = {(trial.covariance, trial.k): trial for trial in (*trials, full, *rivals)}
    return [best, *ranked(trial for trial in latest.values() if trial is not best)]


@torch.no_grad()
def nearest(fit: Mixture, model: Mixture) -> tuple[Run, float]:
    """The start of an untrained `model` that is nearest to `fit`, and how far off it is.

    The distance is Σ_k π_k KL(fit_k ‖ model_k), in nats per row. If `fit` is an optimum with full
    covariances, this is the model's own M-step, and the likelihood falls by no more than that.
    """
    old, new = fit.decoder.gaussians, model.decoder.gaussians
    assert old is not None and new is not None
    own = (".log_scale", ".shear")
    model.load_state_dict({k: v for k, v in fit.named_parameters() if not k.endswith(own)}, False)
    weights, matrices = fit.prior().probs[: fit.decoder.k], _matrices(old)
    spread = matrices.diagonal(0, -2, -1) if new.structure.diagonal else matrices
    new.assign(spread, weights / weights.sum(), STEPS)
    precisions, log_dets = inverted(_matrices(new))
    traces = (precisions * matrices).sum((-2, -1))
    distance = weights @ (traces - new.d + log_dets - log_det(matrices)) / 2
    start = Run({name: parameter.data for name, parameter in model.named_parameters()})
    return start, float(distance.nan_to_num(torch.inf))


def _matrices(gaussians: Gaussians) -> Tensor:
    """One covariance matrix for each component."""
    (k, d), covariance = gaussians.mean.shape, gaussians.covariance
    if gaussians.structure.diagonal:
        covariance = covariance.expand(k, d).diag_embed()
    return covariance.expand(k, d, d)
