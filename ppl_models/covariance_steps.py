"""Steps that lower Σ_k π_k (log |Σ_k| + tr Σ_k⁻¹ S_k), the covariances' share of EM's loss.

Spreads S are matrices (..., K, d, d) or, along given axes, variances (..., K, d). The shares π are
(..., K). A collapsed start passes through as NaN, without stopping those stacked beside it.
"""

import torch
from torch import Tensor

from .matrices import inverted

TINY = 1e-150  # stands for 0 under a logarithm
PRECISION = 1e-13
MOST_TRIES = 20


def pooled(spread: Tensor, weights: Tensor) -> Tensor:
    """Σ_k w_k S_k, with an axis of length 1 for the components."""
    spare = (1,) * (spread.dim() - weights.dim())
    return (weights.reshape(weights.shape + spare) * spread).sum(weights.dim() - 1, keepdim=True)


def eigen(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues in rising order, and their axes as columns."""
    return torch.linalg.eigh(matrices.nan_to_num(0, 0, 0))


def along(axes: Tensor, matrices: Tensor) -> Tensor:
    """diag(Dᵀ S D): the variance along each axis."""
    return (matrices @ axes * axes).sum(-2).clamp(min=TINY)


def composed(axes: Tensor, variances: Tensor) -> Tensor:
    """D diag(v) Dᵀ."""
    return axes * variances[..., None, :] @ axes.mT


def breaks(covariance: Tensor, floor: Tensor) -> Tensor:
    """Whether each matrix fails to lie above diag(floor)."""
    return torch.linalg.cholesky_ex(covariance - floor.diag()).info > 0


def relative(covariance: Tensor, floor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """L with L Lᵀ = Σ, and the eigenvalues and axes of L⁻¹ diag(floor) L⁻ᵀ."""
    root, failed = torch.linalg.cholesky_ex(covariance)
    half = torch.linalg.solve_triangular(root, floor.sqrt().diag(), upper=False)
    return root, *eigen((half @ half.mT).where(failed[..., None, None] == 0, 0))


def lifted(spread: Tensor, floor: Tensor) -> Tensor:
    """The Σ ⪰ F = diag(floor) that minimises log |Σ| + tr(Σ⁻¹ S); S itself if it is allowed.

    Where S + F is the identity, F has eigenvalues b and S has 1 − b, and Σ takes the larger of
    each pair. That basis exists even if S is singular or F holds zeros.
    """
    low = breaks(spread, floor)
    if not (low.any() and floor.any()):
        return spread
    root, b, axes = relative(spread[low] + floor.diag(), floor)
    return spread.index_put((low,), composed(root @ axes, (2 * b - 1).relu()), accumulate=True)


def proportional_variances(spread: Tensor, shares: Tensor, floor: Tensor, volume: Tensor) -> Tensor:
    """v_kj = λ_k a_j ≥ floor: the best a given the volumes λ, and then the best λ given a."""
    least = (floor / volume[..., None]).amax(-2, keepdim=True)
    shape = pooled(spread, shares / volume).maximum(least)
    volume = (spread / shape).mean(-1).maximum((floor / shape).amax(-1))
    return volume[..., None] * shape


def proportional_matrices(spread: Tensor, shares: Tensor, floor: Tensor, volume: Tensor) -> Tensor:
    """Σ_k = λ_k C ⪰ diag(floor): the best C given the volumes λ, and then the best λ given C."""
    shape = lifted(pooled(spread, shares * volume.amin(-1, keepdim=True) / volume), floor)
    root, ratios, _ = relative(shape, floor)
    whitener = torch.linalg.solve_triangular(root, torch.eye(len(floor)).to(root), upper=False)
    volume = along(whitener.mT, spread).mean(-1).maximum(ratios[..., -1])
    return volume[..., None, None] * shape


def equal_volume_variances(spread: Tensor, shares: Tensor, floor: Tensor) -> Tensor:
    """The best v ≥ floor whose log-determinant L = Σ_j log v_kj is the same for every k.

    It is v_kj = max(s_kj / μ_k, floor), where L fixes each μ_k and Σ_k π_k μ_k = 1 fixes L. The
    logarithm of that sum is convex in L, so Newton's method climbs to its root from the floorless
    answer.
    """
    d = spread.shape[-1]
    s, f = spread.clamp(min=TINY).log(), floor.clamp(min=TINY).log()
    least, log_shares = f.sum(-1, keepdim=True), shares.log()[..., None]
    # The p variances furthest above the floor are the free ones; the right p gives the largest μ.
    reach = least + (s - f).sort(descending=True).values.cumsum(-1)
    free = torch.arange(1, d + 1).to(s)
    log_det = d * (log_shares + s.mean(-1, keepdim=True)).logsumexp(-2, keepdim=True)
    log_det = log_det.maximum(least.expand_as(log_shares).amax(-2, keepdim=True))
    for _ in range(MOST_TRIES):
        log_mu, place = ((reach - log_det) / free).max(-1, keepdim=True)
        terms = log_shares + log_mu
        excess = terms.logsumexp(-2, keepdim=True).relu()
        if not (excess > 10 * PRECISION).any():
            break
        log_det = log_det + excess / (terms.softmax(-2) / free[place]).sum(-2, keepdim=True)
    return (s - log_mu).maximum(f).exp()


def equal_volume_matrices(spread: Tensor, shares: Tensor, floor: Tensor) -> Tensor:
    """The best Σ_k ⪰ diag(floor) of one determinant, found in the basis that `lifted` uses."""
    root, b, axes = relative(spread + floor.diag(), floor)
    size = root.diagonal(0, -2, -1).log().mean(-1, keepdim=True).mul(2).exp()
    variances = equal_volume_variances(size * (1 - b), shares, size * b)
    return composed(root @ axes, variances / size)


def common_axes(covariance: Tensor) -> Tensor:
    """The axes that these matrices share, or a compromise if they share none."""
    # Irrational weights keep mirrored components from adding up to a sphere, which has no axes.
    weights = torch.arange(2, covariance.shape[-3] + 2).to(covariance).log()
    return eigen(pooled(covariance, weights / covariance.diagonal(0, -2, -1).sum(-1)))[1]


def turned(axes: Tensor, spread: Tensor, shares: Tensor, variances: Tensor) -> Tensor:
    """Common axes that suit these variances better.

    Turning axes i and j by θ changes the loss by a cos 2θ + b sin 2θ, plus a constant. Every pair
    takes its best turn at once, and the turns are halved until the loss does not rise.
    """
    weights = shares[..., None] / variances
    seen = axes.mT @ spread @ axes
    own = seen.diagonal(0, -2, -1)
    contrast = weights[..., None] - weights[..., None, :]
    a = (contrast * (own[..., None] - own[..., None, :])).sum(-3, keepdim=True) / 2
    b = (contrast * seen).sum(-3, keepdim=True)
    angles = torch.atan2(-b, PRECISION - a).triu(1) / 2
    half, identity = (angles.mT - angles) / 2, torch.eye(axes.shape[-1]).to(axes)
    allowed = (weights * own).sum((-2, -1)) * (1 + PRECISION)
    for _ in range(MOST_TRIES):
        # Cayley's rotation (I − H)⁻¹ (I + H), with a positive definite matrix to invert.
        turn = 2 * inverted(identity - half @ half)[0] @ (identity + half) - identity
        worse = ((weights * along(turn, seen)).sum((-2, -1)) > allowed)[..., None, None, None]
        if not worse.any():
            break
        half = half.where(~worse, half / 2)
    return axes.where(worse, axes @ turn)


def shortfall(axes: Tensor, variances: Tensor, floor: Tensor) -> Tensor:
    """The least ρ_k with ρ_k D_k diag(v_k) D_kᵀ ⪰ diag(floor), as (..., K, 1)."""
    return eigen(composed(axes.mT / variances.sqrt()[..., None], floor))[0][..., -1:]


def loss(axes: Tensor, variances: Tensor, spread: Tensor, shares: Tensor) -> Tensor:
    """The loss of Σ_k = D_k diag(v_k) D_kᵀ, for each start."""
    return (shares * (variances.log() + along(axes, spread) / variances).sum(-1)).sum(-1)
