"""The two matrix products that a pass of EM spends its time in. Rows lie on the last axis."""

import torch
from torch import Tensor

NEGLIGIBLE = 1e-20  # of a component's largest weight: below float64's rounding of its sums


def whiten(x: Tensor, whitener: Tensor, mean: Tensor) -> Tensor:
    """W_k (x − μ_k) for every k, as (..., K, d, rows), by one batched matrix product."""
    affine = torch.cat([whitener.expand(*mean.shape, -1), -whitener @ mean[..., None]], -1)
    padded = torch.cat([x.T, x.new_ones(1, len(x))])
    # Threads then split this by component, as they split what follows, and keep their caches.
    return affine @ padded.expand(*mean.shape[:-1], -1, -1)


def moments(y: Tensor, r: Tensor) -> tuple[Tensor, Tensor]:
    """Σ_i r_ki y_ki and Σ_i r_ki y_ki y_kiᵀ."""
    if y.shape[-2] >= 12:  # on fewer columns, looking for rows to skip costs more than it saves
        y, r = _packed(y, r)
    weighted = y * r[..., None, :]
    return weighted.sum(-1), weighted @ y.mT


def _packed(y: Tensor, r: Tensor) -> tuple[Tensor, Tensor]:
    """Only the rows that count for each component, padded to one length with rows of weight 0."""
    counts = r > NEGLIGIBLE * r.amax(-1, keepdim=True)
    places = counts.cumsum(-1)
    longest = int(places[..., -1].max())
    if 2 * longest > r.shape[-1]:
        return y, r
    places *= counts  # the skipped rows all land in place 0, which is then cut off
    shape = (*r.shape[:-1], longest + 1)
    rows = torch.arange(r.shape[-1], device=r.device).expand_as(places)
    rows = places.new_zeros(shape).scatter_(-1, places, rows)[..., None, 1:]
    r = r.new_zeros(shape).scatter_(-1, places, r)[..., 1:]
    return y.gather(-1, rows.expand(*y.shape[:-1], -1)), r
