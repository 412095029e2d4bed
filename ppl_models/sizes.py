"""The size factor of a count matrix: how deeply each row was counted, whatever it is made of."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from .data import Feature

FEWEST_COLUMNS = 20  # with fewer, a row's total is a finding and not a nuisance
QUANTILES = 256
KNOWN: ContextVar[Tensor | None] = ContextVar("sizes", default=None)


def matrix_columns(features: Sequence[Feature]) -> list[int]:
    """The count columns, if they are enough to form a count matrix."""
    columns = [j for j, feature in enumerate(features) if feature.kind == "count"]
    return columns if len(columns) >= FEWEST_COLUMNS else []


def with_mean_times(cells: Any, size: Tensor) -> Distribution | None:
    """A count law with its mean multiplied and its dispersion kept; None for an unknown law."""
    # A subclass may have another density, so only the libraries' own classes are rebuilt.
    if type(cells).__module__.partition(".")[0] not in ("torch", "pyro"):
        return None
    match cells:
        case torch.distributions.Poisson():
            return dist.Poisson(cells.rate * size)
        case torch.distributions.NegativeBinomial():
            return dist.NegativeBinomial(cells.total_count, logits=cells.logits + size.log())
        case torch.distributions.Geometric():
            return dist.Geometric(logits=cells.logits - size.log())
        case dist.GammaPoisson():
            return dist.GammaPoisson(cells.concentration, cells.rate / size)
        case dist.ZeroInflatedDistribution() if counts := with_mean_times(cells.base_dist, size):
            return dist.ZeroInflatedDistribution(counts, gate_logits=cells.gate_logits)
    return None


@contextmanager
def drawing_at(size: Tensor) -> Iterator[None]:
    """Within this block, decoders draw rows of this size."""
    token = KNOWN.set(size)
    try:
        yield
    finally:
        KNOWN.reset(token)


class Sizes(nn.Module):
    """s = Σ_j x_j / Σ_j m_j over a row's observed counts, where m holds the training means.

    Both sums are taken as at least 1, so a row of zeros has a size and a blank row has size 1.
    """

    columns: Tensor
    means: Tensor
    quantiles: Tensor  # of the training rows' sizes

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer("means", torch.ones(len(columns)))
        self.register_buffer("quantiles", torch.ones(QUANTILES))

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """The size of each row, as (..., 1). The rows may hold the count columns alone."""
        x, expected = self._counts(x), self.means
        if mask is not None:
            seen = self._counts(mask)
            x, expected = x * seen, expected * seen
        return x.sum(-1, keepdim=True).clamp_min(1) / expected.sum(-1, keepdim=True).clamp_min(1)

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        """Fit to these rows and return their sizes. `counts` weighs each cell, 0 if blank."""
        x, counts = self._counts(x), self._counts(counts)
        self.means.copy_((x * counts).sum(0) / counts.sum(0).clamp_min(1e-12))
        size = self(x, counts > 0)
        rising, order = size[:, 0].sort()
        below = counts.amax(1)[order].cumsum(0)
        levels = (torch.arange(QUANTILES).to(below) + 0.5) / QUANTILES
        self.quantiles.copy_(rising[torch.searchsorted(below, levels * below[-1])])
        return size

    def draw(self, shape: Sequence[int]) -> Tensor:
        """Sizes for new rows, as (*shape, 1): the known ones, or else like the training rows'."""
        if (known := KNOWN.get()) is not None:
            return known.expand(*shape, 1)
        return self.quantiles[torch.randint(QUANTILES, (*shape, 1), device=self.quantiles.device)]

    def scale(self, cells: Tensor, size: Tensor) -> Tensor:
        """Whole rows, with their counts multiplied by `size`."""
        return cells.index_copy(-1, self.columns, self._counts(cells) * size)

    def normalise(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Whole rows, with their counts brought to size 1."""
        return self.scale(x, 1 / self(x, mask))

    def _counts(self, cells: Tensor) -> Tensor:
        whole = cells.shape[-1] == len(self.columns)
        return cells if whole else cells.index_select(-1, self.columns)
