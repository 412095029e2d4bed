"""The parts of a mixture's components. Each models some columns and brings its own M-step.

Parameters have shape (K, ...). EM runs several starts at once by stacking them on a leading axis.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, NegativeBinomial
from torch.nn.functional import logsigmoid

from .likelihoods import column_means, count_moments
from .sizes import Sizes

SMOOTHING = 1e-4  # no level's probability falls below this share of a uniform table's
LOWEST_RATE = 1e-6
LEAST_DISPERSION = 1e-4  # as good as Poisson


class Reading(NamedTuple):
    """What the components make of some rows. Both steps of EM share the work behind it."""

    log_prob: Tensor  # log p(x | z = k), as (..., K, rows)
    statistics: Callable[[Tensor], list[Tensor]]  # sums over rows, given weights of that shape


class Part(nn.Module):
    """p(x_columns | z = k) for every k. Given the label, parts are independent of each other."""

    columns: Tensor
    discrete = True

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns), persistent=False)

    @property
    def n_parameters(self) -> int:
        raise NotImplementedError

    def start(self, x: Tensor, counts: Tensor) -> None:
        """Fix what EM leaves alone. `counts` weighs each training cell, 0 if blank."""

    def read(self, x: Tensor, mask: Tensor | None) -> Reading:
        """Score rows of this part's columns, with their blank cells marginalised."""
        raise NotImplementedError

    def maximise(self, counts: Tensor, *statistics: Tensor) -> None:
        """The M-step, from each component's total weight and the sums that `read` made."""
        raise NotImplementedError

    def expected(self, shares: Tensor) -> Tensor:
        """Each cell's mean or level probabilities, for rows with these shares of the components."""
        raise NotImplementedError

    def typical(self, expected: Tensor) -> Tensor:
        """Each cell's mean or likeliest level, from what is `expected` of it."""
        return expected

    def sample(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def condition(self, guess: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        """Turn each component's mean or draw, (K, rows, columns), into one given the seen cells."""
        return x.where(mask, guess)

    def footprint(self, blanks: int) -> int:
        """How many numbers `read` holds for a row with this many blanks."""
        raise NotImplementedError


class Tables(Part):
    """p(x_j = l | z = k) = θ_kjl, for columns that have the same number of levels."""

    def __init__(self, columns: Sequence[int], k: int, levels: int) -> None:
        super().__init__(columns)
        self.levels = levels
        self.logits = nn.Parameter(torch.zeros(k, len(columns), levels))

    @property
    def n_parameters(self) -> int:
        return self.logits.shape[-3] * len(self.columns) * (self.levels - 1)

    @property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    def read(self, x: Tensor, mask: Tensor | None) -> Reading:
        hot = x[..., None] == torch.arange(self.levels, device=x.device)
        hot = (hot if mask is None else hot & mask[..., None]).flatten(1).to(x.dtype)
        return Reading(self.logits.log_softmax(-1).flatten(-2) @ hot.T, lambda r: [r @ hot])

    def maximise(self, counts: Tensor, *statistics: Tensor) -> None:
        # A floor, unlike pseudo-counts, keeps the likelihood itself from ever falling. The levels
        # above it share what is left in proportion, and they are always the most frequent ones.
        seen = statistics[0].view_as(self.logits) + torch.finfo(counts.dtype).tiny
        floor = SMOOTHING / self.levels
        left = 1 - floor * torch.arange(self.levels).flip(0).to(seen)
        total = (seen.sort(descending=True).values.cumsum(-1) / left).amax(-1, keepdim=True)
        self.logits.copy_((seen / total).clamp(min=floor).log())

    def expected(self, shares: Tensor) -> Tensor:
        return torch.tensordot(shares, self.probs, 1)

    def typical(self, expected: Tensor) -> Tensor:
        return expected.argmax(-1).to(expected.dtype)

    def sample(self, z: Tensor) -> Tensor:
        return Categorical(logits=self.logits[z]).sample().to(self.logits.dtype)

    def footprint(self, blanks: int) -> int:
        return self.logits.shape[:-2].numel() + len(self.columns) * self.levels


class Poissons(Part):
    """p(x_j | z = k) = Poisson(λ_kj)."""

    def __init__(self, columns: Sequence[int], k: int) -> None:
        super().__init__(columns)
        self.log_rate = nn.Parameter(torch.zeros(k, len(columns)))

    @property
    def n_parameters(self) -> int:
        return self.log_rate.shape[-2:].numel()

    def read(self, x: Tensor, mask: Tensor | None) -> Reading:
        seen = torch.ones_like(x) if mask is None else mask.to(x.dtype)
        x = x * seen
        log_prob = self.log_rate @ x.T - self.log_rate.exp() @ seen.T - (x + 1).lgamma().sum(1)
        return Reading(log_prob, lambda r: [r @ x, r @ seen])

    def maximise(self, counts: Tensor, *statistics: Tensor) -> None:
        total, seen = statistics
        self.log_rate.copy_((total / seen).nan_to_num().clamp(min=LOWEST_RATE).log())

    def expected(self, shares: Tensor) -> Tensor:
        return shares @ self.log_rate.exp()

    def sample(self, z: Tensor) -> Tensor:
        return torch.poisson(self.log_rate.exp()[z])

    def footprint(self, blanks: int) -> int:
        return self.log_rate.shape[:-1].numel() + len(self.columns)


class CountMatrix(Poissons):
    """p(x_j | z = k) is negative binomial, with mean s λ_kj and shape s r_j in a row of size s.

    Its variance is s λ (1 + λ/r). Because the shape grows with s, the M-step is still the
    Poisson's, λ = Σ x / Σ s. The shapes are fixed beforehand, by moments.
    """

    shape: Tensor  # r

    def __init__(self, columns: Sequence[int], k: int) -> None:
        super().__init__(columns, k)
        self.sizes = Sizes(columns)
        self.register_buffer("shape", torch.ones(len(columns)))

    @property
    def n_parameters(self) -> int:
        return super().n_parameters + len(self.columns)

    @property
    def logits(self) -> Tensor:
        return self.log_rate - self.shape.log()

    def start(self, x: Tensor, counts: Tensor) -> None:
        size = self.sizes.start(x, counts)
        mean, excess = count_moments(x, counts, size)
        dispersion = excess / column_means(size * mean.square(), counts)
        self.shape.copy_(1 / dispersion.nan_to_num().clamp_min(LEAST_DISPERSION))

    def read(self, x: Tensor, mask: Tensor | None) -> Reading:
        size, logits = self.sizes(x, mask), self.logits
        x, exposure = (x, size.expand_as(x)) if mask is None else (x * mask, size * mask)
        # The binomial coefficient is 1 at a zero, as most cells are.
        rows, columns = x.nonzero(as_tuple=True)
        n, shape = x[rows, columns], size[rows, 0] * self.shape[columns]
        ways = (n + shape).lgamma() - shape.lgamma() - (n + 1).lgamma()
        log_prob = logsigmoid(logits) @ x.T + (self.shape * logsigmoid(-logits)) @ exposure.T
        log_prob = log_prob + x.new_zeros(len(x)).index_add(0, rows, ways)
        return Reading(log_prob, lambda r: [r @ x, r @ exposure])

    def sample(self, z: Tensor) -> Tensor:
        shape = self.sizes.draw(z.shape) * self.shape
        return NegativeBinomial(shape, logits=self.logits[z]).sample()
