"""From a mixture of one covariance structure to the nearest of another."""

import torch
from torch import Tensor

from ...ppl_models.gaussians import Gaussians
from ...ppl_models.matrices import inverted, log_det
from ...ppl_models.mixture import Mixture
from .loop import Run
from .policy import M_STEPS


@torch.no_grad()
def nearest(fit: Mixture, model: Mixture) -> tuple[Run, float]:
    """The start of an untrained `model` that is nearest to `fit`, and how far off it is.

    The distance is Σ_k π_k KL(fit_k ‖ model_k), in nats per row. If `fit` is an optimum of a
    structure that contains the model's, this is the model's own M-step, and the likelihood falls
    by no more than that.
    """
    old, new = fit.decoder.gaussians, model.decoder.gaussians
    assert old is not None and new is not None
    own = (".log_scale", ".shear")
    model.load_state_dict({k: v for k, v in fit.named_parameters() if not k.endswith(own)}, False)
    weights, matrices = fit.prior().probs[: fit.decoder.k], _matrices(old)
    spread = matrices.diagonal(0, -2, -1) if new.structure.diagonal else matrices
    new.assign(spread, weights / weights.sum(), M_STEPS)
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
