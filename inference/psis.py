"""What importance weights say about their proposal. Draws are on the first axis."""

import math

import torch
from torch import Tensor

from ..ppl_models.errors import whole

FEWEST_DRAWS = 25  # a tail of five
RELIABLE = 0.7  # above this k̂, importance sampling needs impractically many draws


def effective_sample_size(log_weights: Tensor) -> Tensor:
    """(Σ w)² / Σ w²."""
    return 1 / log_weights.softmax(0).square().sum(0)


def pareto_khat(log_weights: Tensor) -> Tensor:
    """The shape k̂ of a generalised Pareto fit to each column's largest weights.

    Constant weights, from an exact guide, give −∞. A tail that a few draws hold alone gives +∞,
    and a NaN among the weights gives NaN.
    """
    draws = whole(len(log_weights), "The number of draws for Pareto k̂", FEWEST_DRAWS)
    size = math.ceil(min(draws / 5, 3 * math.sqrt(draws)))
    top = log_weights.T.topk(size + 1).values.double()
    tail = (top - top[:, :1]).exp()
    excess = (tail[:, :-1] - tail[:, -1:]).flip(1)
    khat = torch.cat([_shape(part) for part in excess.split(256)])  # a cache's worth at a time
    rounding = 1e-3 + 16 * torch.finfo(log_weights.dtype).eps * top[:, 0].abs()
    khat = khat.nan_to_num(math.inf, math.inf)
    khat = khat.masked_fill(top[:, 0] - log_weights.amin(0) < rounding, -math.inf)
    return khat.masked_fill(log_weights.isnan().any(0), math.nan)


def _shape(excess: Tensor) -> Tensor:
    """Zhang and Stephens' (2009) estimate from rows of sorted excesses, shrunk towards 0.5."""
    size = excess.shape[1]
    points = 30 + math.isqrt(size)
    grid = 1 - (points / (torch.arange(points).to(excess) + 0.5)).sqrt()
    quartile = excess[:, math.floor(size / 4 + 0.5) - 1, None]
    theta = 1 / excess[:, -1:] + grid / (3 * quartile)
    k = (theta[..., None] * -excess[:, None]).add_(1).log_().mean(-1)
    profile = size * ((-theta / k).log() - k - 1)
    best = (profile.softmax(1) * theta).sum(1, keepdim=True)
    return ((-best * excess).log1p().sum(1) + 5) / (size + 10)
