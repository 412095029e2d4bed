"""Recognises optima that owe their height to a few rows that happen to line up."""

import torch
from torch import Tensor

from ..ppl_models.gaussians import Gaussians
from ..ppl_models.matrices import inverted

THIN = 30.0  # times the pooled precision, averaged over directions
APART = 4.0  # standard deviations beyond a component's typical radius, √d


@torch.no_grad()
def spurious(gaussians: Gaussians, counts: Tensor, support: Tensor, strict: bool) -> Tensor:
    """For each start, whether a component is a handful of rows, thin, and inside another.

    If `strict`, it need not be thin: a criterion undercharges parameters that so few rows
    determine, so such a component is no evidence for one more group. Only ratios of variances
    enter, so units do not.
    """
    shares = counts / counts.sum(-1, keepdim=True)
    rows = support.maximum(shares * support.sum(-1, keepdim=True))
    few = rows < 2 * gaussians.structure.rows_each(gaussians.d) + 2
    if not few.any():
        return torch.zeros_like(few[:, 0])
    mean, covariance = gaussians.mean, gaussians.covariance
    covariance = covariance.expand(*few.shape, *covariance.shape[2:])
    gaps = mean[:, None] - mean[:, :, None]  # (starts, host, guest, d)
    if gaussians.structure.diagonal:
        precision = 1 / covariance
        distances = (gaps.square() * precision[:, :, None]).sum(-1)
    else:
        precision, _ = inverted(covariance)
        distances = (gaps @ precision * gaps).sum(-1)
    pooled = shares[:, None] @ covariance.flatten(2)
    thin = (precision.flatten(2) * pooled).sum(-1) > THIN * gaussians.d
    inside = ((distances < (gaussians.d**0.5 + APART) ** 2) & ~few[..., None]).any(1)
    return (few & (thin | strict) & inside).any(-1)
