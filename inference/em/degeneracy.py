"""Recognises components that have collapsed, or rest on a few rows that happen to line up."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...ppl_models.gaussians import Gaussians
from ...ppl_models.matrices import inverted
from ...ppl_models.mixture import Mixture
from .policy import APART, THIN
from .steps import Statistics

SINGULAR = "a component collapsed, leaving its covariance singular"


def rejections(model: Mixture, statistics: Statistics, strict: bool) -> Iterator[str]:
    """For each start, why it is no fit to keep, or "" if it is one."""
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
            yield SINGULAR
        elif rows < needed - 0.5:
            yield f"a component rests on {rows:.0f} of the distinct rows, and needs {needed}"
        elif sliver:
            yield "a component is spurious: a handful of rows inside another"
        else:
            yield ""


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
