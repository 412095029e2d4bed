"""Distributions that torch and Pyro lack, or have in a form that does not serve here."""

import math
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.nn.functional import one_hot, softplus


class Normal(dist.Normal):
    """The same density in half the passes over memory: a shared scale is never broadcast."""

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        super().__init__(loc, scale)
        self.shared_scale = scale

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Normal":
        return Normal(self.loc.expand(batch_shape), self.shared_scale)

    def log_prob(self, x: Tensor) -> Tensor:
        score = (x - self.loc) * self.shared_scale.reciprocal()
        log_peak = -0.5 * math.log(2 * math.pi) - self.shared_scale.log()
        return torch.add(log_peak, score * score, alpha=-0.5)


class FullNormal(dist.MultivariateNormal):
    """z = μ + L ε. A draw brings its density along.

    Solving for ε again magnifies rounding exponentially in the dimension. For an unusual row, whose
    L is far from diagonal, that overflows single precision.
    """

    drawn: tuple[Tensor, Tensor] | None = None  # z and ε

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = self.loc.new_empty(self.shape(sample_shape)).normal_()
        shift = torch.einsum("...ij,...j->...i", self._unbroadcasted_scale_tril, noise)
        self.drawn = self.loc + shift, noise
        return self.drawn[0]

    def log_prob(self, z: Tensor) -> Tensor:
        if self.drawn is None or z is not self.drawn[0]:
            return super().log_prob(z)
        log_diagonal = self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log()
        return (-0.5 * (self.drawn[1].square() + math.log(2 * math.pi)) - log_diagonal).sum(-1)


class Counts(dist.NegativeBinomial):
    """The negative binomial, with its costly gamma terms taken once and not for every draw of z."""

    def __init__(self, r: Tensor, logits: Tensor) -> None:
        super().__init__(r, logits=logits)
        self.r = r

    def log_prob(self, x: Tensor) -> Tensor:
        ways = (x + self.r).lgamma() - self.r.lgamma() - (x + 1).lgamma()
        return ways + x * self.logits - (x + self.r) * softplus(self.logits)


class TruncatedExponential(TorchDistribution):
    """p(x) ∝ exp(η x) on [0, 1]: the continuous Bernoulli, accurate for steep rates too."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.unit_interval

    def __init__(self, rate: Tensor) -> None:
        self.rate, self.steepness = rate, rate.abs().clamp_min(1e-3)
        super().__init__(rate.shape, validate_args=False)

    def log_prob(self, x: Tensor) -> Tensor:
        peak = self.steepness / -torch.expm1(-self.steepness)
        return peak.log() + self.rate * x - self.rate.relu()

    def _from_peak(self, distance: Tensor) -> Tensor:
        return torch.where(self.rate > 0, 1 - distance, distance)

    @property
    def mean(self) -> Tensor:
        return self._from_peak(1 / self.steepness - 1 / self.steepness.expm1())

    def sample(self, sample_shape: Any = ()) -> Tensor:
        share = self.rate.new_empty(self.shape(sample_shape)).uniform_()
        distance = -torch.log1p(share * torch.expm1(-self.steepness)) / self.steepness
        return self._from_peak(distance).detach()


class Flowed(TorchDistribution):
    """z = loc + scale · T(ε) with ε ~ N(0, I), where T is a zuko transform.

    A draw brings its density along, so that scoring it needs no inverse.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, loc: Tensor, scale: Tensor, transform: Any) -> None:
        self.loc, self.scale, self.transform = loc, scale, transform
        self.drawn: tuple[Tensor, Tensor] | None = None
        super().__init__(loc.shape[:-1], loc.shape[-1:], validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Flowed":
        return Flowed(self.loc.expand(*batch_shape, -1), self.scale, self.transform)

    def _log_density(self, noise: Tensor, log_det: Tensor) -> Tensor:
        standard = torch.distributions.Normal(0.0, 1.0).log_prob(noise)
        return (standard - self.scale.log()).sum(-1) - log_det

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        noise = self.loc.new_empty(self.shape(sample_shape)).normal_()
        shaped, log_det = self.transform.call_and_ladj(noise)
        self.drawn = self.loc + self.scale * shaped, self._log_density(noise, log_det)
        return self.drawn[0]

    def log_prob(self, z: Tensor) -> Tensor:
        if self.drawn is not None and z is self.drawn[0]:
            return self.drawn[1]
        noise, log_det = self.transform.inv.call_and_ladj((z - self.loc) / self.scale)
        return self._log_density(noise, -log_det)

    @property
    def mean(self) -> Tensor:
        """By quasi-Monte Carlo on fixed, mirrored points, so a row always gets the same code."""
        points = torch.quasirandom.SobolEngine(self.loc.shape[-1], scramble=True, seed=0).draw(32)
        noise = torch.special.ndtri(torch.cat([points, 1 - points]).clamp(1e-6, 1 - 1e-6))
        shaped = (self.transform(point.expand_as(self.loc)) for point in noise.to(self.loc))
        return self.loc + self.scale * sum(shaped) / len(noise)


class NormalMixture(TorchDistribution):
    """Σ_k π_k N(μ_k, diag σ_k²). Its label cannot be reparameterised; see `Stratified`."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, logits: Tensor, loc: Tensor, scale: Tensor) -> None:
        self.logits, self.loc, self.scale = logits.log_softmax(-1), loc, scale
        super().__init__(loc.shape[:-2], loc.shape[-1:], validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "NormalMixture":
        return type(self)(self.logits, self.loc.expand(*batch_shape, -1, -1), self.scale)

    def log_prob(self, z: Tensor) -> Tensor:
        each = Normal(self.loc, self.scale).log_prob(z[..., None, :]).sum(-1)
        return (self.logits + each).logsumexp(-1)

    def _from_component(self, chosen: Tensor) -> Tensor:
        loc, scale = ((chosen[..., None] * part).sum(-2) for part in (self.loc, self.scale))
        return loc + scale * torch.empty_like(loc).normal_()

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        uniform = self.loc.new_empty(self.shape(sample_shape)[:-1] + self.logits.shape[-1:])
        race = self.logits - (-uniform.uniform_().log()).log()  # Gumbel's trick
        return self._from_component(one_hot(race.argmax(-1), race.shape[-1]))

    @property
    def mean(self) -> Tensor:
        return (self.logits.exp()[..., None] * self.loc).sum(-2)


class Stratified(NormalMixture):
    """For a batch of (draws, rows): the components take turns, and `shares` weighs the draws.

    That sums over the label, so every parameter gets a reparameterised gradient.
    """

    has_rsample = True

    @property
    def _turns(self) -> Tensor:
        k = self.logits.shape[-1]
        return torch.eye(k).to(self.loc).repeat(self.batch_shape[0] // k, 1)

    @property
    def shares(self) -> Tensor:
        return self._turns @ self.logits.exp().T * (self.logits.shape[-1] / self.batch_shape[0])

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._from_component(self._turns[:, None])
