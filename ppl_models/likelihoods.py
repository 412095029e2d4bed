"""p(x_j | z) for a block of like columns, given the decoder's outputs for that block."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch import distributions as dist
from torch.nn.functional import pad, softplus

from .adapters import support_of
from .data import Feature
from .distributions import Counts, Normal, TruncatedExponential
from .sizes import with_mean_times

SMOOTHING = 0.5  # rows added to each level at the start, so that none has probability 0


class Likelihood(nn.Module):
    """A subclass sets `kinds` and writes `forward`, from outputs to one distribution per cell."""

    kinds: ClassVar[tuple[str, ...]]  # the kinds of column that it can model
    per_column = 1  # decoder outputs
    sized = False  # whether its columns form a count matrix, whose rows have sizes
    floor: Tensor

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__()
        self.columns, self.levels = len(features), features[0].levels
        # Narrower than half the recording step, a density only gains by spiking on the grid.
        self.register_buffer("floor", torch.tensor([f.step / 2 for f in features]))

    def forward(self, h: Tensor) -> dist.Distribution:
        raise NotImplementedError

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        """The outputs that fit each column alone. `counts` weighs each cell, 0 if blank."""
        return x.new_zeros(self.columns * self.per_column)

    def takes_size(self) -> bool:
        """Whether its values are counts with no upper limit, which a row's size can multiply."""
        if type(self).at_size is not Likelihood.at_size:
            return True
        cells = self(torch.zeros(2, self.columns * self.per_column))
        support = support_of(cells, unstated=dist.constraints.nonnegative_integer)
        return isinstance(support, type(dist.constraints.nonnegative_integer))

    def at_size(self, h: Tensor, size: Tensor) -> dist.Distribution:
        """`forward`, with each mean multiplied by its row's `size`, of shape (rows, 1).

        Of a law that is not known here, the first outputs are taken as the logarithms of the means.
        """
        if (cells := with_mean_times(self(h), size)) is not None:
            return cells
        first = torch.arange(h.shape[-1], device=h.device) < self.columns
        return self(h + first * size.log())

    @torch.enable_grad()
    def start_at(self, x: Tensor, counts: Tensor, size: Tensor) -> Tensor:
        """`start`, for rows of these sizes: bisect on the outputs that move the means most."""
        h = self.start(x / size, counts)
        if type(self).start is not Likelihood.start:
            return h

        def slope(signs: Tensor) -> Tensor:
            log_means = self(h.requires_grad_()[None]).mean[0].log()
            return torch.autograd.grad(log_means @ signs, h)[0].nan_to_num()

        wanted = count_moments(x, counts, size)[0]
        strength = slope(torch.ones_like(wanted)).abs()
        for step in 8 * 0.5 ** torch.arange(12):
            short = (wanted - self(h[None]).mean[0].detach()).sign()
            h = h.detach() + step * slope(short).sign() * (strength > 0.9 * strength.max())
        return h

    def inputs(self, x: Tensor) -> Tensor:
        """The cells as an encoder sees them: (rows, columns, inputs per column)."""
        return (x.log1p() if self.sized else x)[..., None]

    def typical(self, cells: dist.Distribution) -> Tensor:
        return cells.mean

    def pooled(self, cells: Any, shares: Tensor) -> Tensor:
        """The typical cell of a mixture of `cells`, with `shares` of (draws, rows, columns)."""
        if isinstance(cells, dist.Categorical):
            return (shares[..., None] * cells.probs).sum(0).argmax(-1)
        mean = (shares * cells.mean).sum(0)
        return mean.round() if self.levels else mean


def column_means(x: Tensor, counts: Tensor) -> Tensor:
    return (x * counts).sum(0) / counts.sum(0).clamp_min(1e-12)


def column_variances(x: Tensor, counts: Tensor) -> Tensor:
    return column_means((x - column_means(x, counts)).square(), counts)


def count_moments(x: Tensor, counts: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean at size 1, and its mean variance beyond a Poisson's about size · mean."""
    mean = ((x * counts).sum(0) + SMOOTHING) / ((size * counts).sum(0) + SMOOTHING)
    return mean, column_means((x - size * mean).square() - size * mean, counts)


class FixedGaussian(Likelihood):
    """x ~ N(h, σ²) with σ given. At σ = 1, −log p is half the squared error plus a constant."""

    kinds = ("continuous", "proportion")
    unit: Tensor

    def __init__(self, features: Sequence[Feature], sd: float = 1.0) -> None:
        super().__init__(features)
        self.fixed = sd
        self.register_buffer("unit", torch.ones(()))  # keeps outputs near 1 on unscaled data

    def sd(self) -> Tensor:
        return torch.full_like(self.floor, self.fixed)

    def forward(self, h: Tensor) -> dist.Distribution:
        return Normal(self.unit * h, self.sd())

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        self.unit.copy_(column_variances(x, counts).max().sqrt().clamp_min(1e-12))
        means = column_means(x, counts) / self.unit
        return pad(means, (0, self.columns * (self.per_column - 1)))


class Gaussian(FixedGaussian):
    """x ~ N(h, σ²), with one learned σ for each column."""

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__(features)
        self.log_sd = nn.Parameter(torch.zeros(self.columns))

    def sd(self, shift: Tensor | None = None) -> Tensor:
        return self.floor + (self.log_sd if shift is None else self.log_sd + shift).exp()

    def set_sd(self, sd: Tensor) -> None:
        self.floor.clamp_(max=sd * (1 - 1e-12))
        self.log_sd.data.copy_((sd - self.floor).log())

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        spread = column_variances(x, counts).sqrt()
        self.floor.clamp_(min=1e-3 * spread + 1e-12)  # what single precision can still resolve
        self.log_sd.data.copy_((spread / 2).maximum(self.floor).log())
        return super().start(x, counts)


class PredictedGaussian(Gaussian):
    """x ~ N(μ(z), σ(z)²): the decoder predicts each cell's scale too."""

    per_column = 2

    def forward(self, h: Tensor) -> dist.Distribution:
        loc, shift = h.chunk(2, -1)
        return Normal(self.unit * loc, self.sd(shift.clamp(max=10)))


class StudentT(Gaussian):
    """x ~ h + σ t(ν), with σ and ν > 2 learned for each column: for heavy tails."""

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__(features)
        self.log_df = nn.Parameter(torch.ones(self.columns))

    def forward(self, h: Tensor) -> dist.Distribution:
        return dist.StudentT(2 + self.log_df.exp(), self.unit * h, self.sd())


class ContinuousBernoulli(Likelihood):
    """p(x) ∝ exp(η x) on [0, 1], for values that pile up at the two ends."""

    kinds = ("proportion",)

    def forward(self, h: Tensor) -> dist.Distribution:
        # The peak density is about |η|, held below that of the narrowest Gaussian allowed.
        limit = 1 / (math.sqrt(2 * math.pi) * self.floor.clamp_min(1e-3))
        return TruncatedExponential((h * (1 + h.abs())).clamp(-limit, limit))

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        mean = column_means(x, counts).clamp(0.01, 0.99)
        rate = 1 / (1 - mean) - 1 / mean
        return rate.sign() * ((0.25 + rate.abs()).sqrt() - 0.5)


class Bernoulli(Likelihood):
    """P(x = 1) = sigmoid(h)."""

    kinds = ("binary",)

    def forward(self, h: Tensor) -> dist.Distribution:
        return dist.Bernoulli(logits=h)

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        return (((x * counts).sum(0) + SMOOTHING) / (counts.sum(0) + 2 * SMOOTHING)).logit()

    def typical(self, cells: dist.Distribution) -> Tensor:
        return cells.mean.round()


class Categorical(Likelihood):
    """P(x = l) = softmax(h)_l."""

    kinds: ClassVar[tuple[str, ...]] = ("categorical", "ordinal", "binary")

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__(features)
        self.per_column = self.levels

    def forward(self, h: Tensor) -> dist.Distribution:
        return dist.Categorical(logits=h.unflatten(-1, (self.columns, self.levels)))

    def shares(self, x: Tensor, counts: Tensor) -> Tensor:
        totals = x.new_full((self.levels, self.columns), SMOOTHING).scatter_add(0, x.long(), counts)
        return (totals / totals.sum(0)).T

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        return self.shares(x, counts).log().flatten()

    def inputs(self, x: Tensor) -> Tensor:
        return (x[..., None] == torch.arange(self.levels, device=x.device)).to(x.dtype)

    def typical(self, cells: dist.Distribution) -> Tensor:
        return cells.mode


class Ordinal(Categorical):
    """P(x ≤ l) = sigmoid(c_l − h), with rising cut points c learned for each column."""

    kinds = ("ordinal",)

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__(features)
        self.per_column = 1
        self.log_gaps = nn.Parameter(torch.zeros(self.columns, self.levels - 2))

    def forward(self, h: Tensor) -> dist.Distribution:
        gaps = self.log_gaps.exp()
        below = pad(gaps.cumsum(-1), (1, 0)) - h[..., None]
        # sigmoid(b) − sigmoid(a) = sigmoid(b) sigmoid(−a) (1 − exp(a − b)), without cancellation
        logits = pad((-torch.expm1(-gaps)).log(), (1, 1))
        logits = logits - pad(softplus(-below), (0, 1)) - pad(softplus(below), (1, 0))
        return dist.Categorical(logits=logits)

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        cuts = self.shares(x, counts).cumsum(-1)[:, :-1].logit()
        self.log_gaps.data.copy_(cuts.diff().log())
        return -cuts[:, 0]


class Poisson(Likelihood):
    """x ~ Poisson(exp(h))."""

    kinds = ("count",)

    def forward(self, h: Tensor) -> dist.Distribution:
        return dist.Poisson(h.clamp(-30, 30).exp())

    def start(self, x: Tensor, counts: Tensor) -> Tensor:
        return self.start_at(x, counts, x.new_ones(()))

    def start_at(self, x: Tensor, counts: Tensor, size: Tensor) -> Tensor:
        return count_moments(x, counts, size)[0].log()

    def at_size(self, h: Tensor, size: Tensor) -> dist.Distribution:
        return self(h + size.log())

    def inputs(self, x: Tensor) -> Tensor:
        return x.log1p()[..., None]


class NegativeBinomial(Poisson):
    """Mean μ = exp(h) and variance μ + μ²/r, with r learned for each column."""

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__(features)
        self.log_r = nn.Parameter(torch.zeros(self.columns))

    def forward(self, h: Tensor) -> dist.Distribution:
        log_r = self.log_r.clamp(max=7)  # beyond it, as good as Poisson and lost in rounding
        return Counts(log_r.exp(), h - log_r)

    def start_at(self, x: Tensor, counts: Tensor, size: Tensor) -> Tensor:
        mean, excess = count_moments(x, counts, size)
        squares = column_means((size * mean).square(), counts)
        self.log_r.data.copy_(-(excess / squares).nan_to_num().clamp_min(0.01).log())
        return mean.log()


LIKELIHOODS: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "gaussian-fixed": FixedGaussian,
    "gaussian-predicted": PredictedGaussian,
    "student-t": StudentT,
    "continuous-bernoulli": ContinuousBernoulli,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "ordinal": Ordinal,
    "poisson": Poisson,
    "negative-binomial": NegativeBinomial,
}
USUAL: dict[str, type[Likelihood]] = {
    "continuous": Gaussian,
    "proportion": ContinuousBernoulli,
    "binary": Bernoulli,
    "categorical": Categorical,
    "ordinal": Ordinal,
    "count": NegativeBinomial,
}


def is_built_in(likelihood: Likelihood) -> bool:
    """Whether the decoder's outputs are read by code of this module."""
    return type(likelihood).forward.__module__ == __name__
