"""Amortized guides: an encoder gives each row the parameters of one family of distributions."""

import pyro.distributions as dist
import torch
import zuko
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from .distributions import Flowed, FullNormal, Normal, NormalMixture
from .encoders import NewEncoder
from .story import Posterior


def positive(h: Tensor) -> Tensor:
    return softplus(h) + 1e-6


class Guide(Posterior):
    """q(z | x) = family(encoder(x)). A subclass writes `size` and `family`."""

    def __init__(self, latent: int, new_encoder: NewEncoder) -> None:
        super().__init__()
        self.latent = latent
        self.encoder = new_encoder(self.size())

    def size(self) -> int:
        """How many numbers describe one row's posterior."""
        raise NotImplementedError

    def family(self, h: Tensor) -> dist.Distribution:
        """The distribution over z that the numbers `h`, of shape (rows, size), describe."""
        raise NotImplementedError

    def describe(self, sd: Tensor) -> Tensor | None:
        """The numbers for N(0, diag sd²), if the first `latent` of them are the mean."""
        return None

    def posterior(self, x: Tensor, mask: Tensor | None = None) -> dist.Distribution:
        return self.adapted(self.family(self.encoder(x, mask)))


class MeanField(Guide):
    """q(z | x) = N(μ(x), diag σ(x)²)."""

    def size(self) -> int:
        return 2 * self.latent

    def describe(self, sd: Tensor) -> Tensor:
        return pad(sd.expm1().log(), (self.latent, self.size() - 2 * self.latent))

    def family(self, h: Tensor) -> dist.Distribution:
        loc, scale = h.chunk(2, -1)
        return Normal(loc, positive(scale)).to_event(1)


class LowRank(MeanField):
    """q(z | x) = N(μ(x), diag σ(x)² + U(x) U(x)ᵀ), where U has a few columns."""

    def __init__(self, latent: int, new_encoder: NewEncoder) -> None:
        self.rank = max(1, min(4, latent // 2))
        super().__init__(latent, new_encoder)
        # U and −U are the same guide, so U = 0 is a saddle to start away from.
        self.offset = nn.Parameter(
            torch.randn(latent, self.rank).sign() / (latent * self.rank) ** 0.5
        )

    def size(self) -> int:
        return self.latent * (2 + self.rank)

    def family(self, h: Tensor) -> dist.Distribution:
        d = self.latent
        loc, scale, factor = h.split([d, d, d * self.rank], -1)
        sd = positive(scale)
        factor = sd[..., None] * (self.offset + factor.unflatten(-1, (d, self.rank)))
        return dist.LowRankMultivariateNormal(loc, factor, sd.square())


class FullRank(MeanField):
    """q(z | x) = N(μ(x), L(x) L(x)ᵀ), with L lower triangular."""

    def size(self) -> int:
        return self.latent * (self.latent + 3) // 2

    def family(self, h: Tensor) -> dist.Distribution:
        d = self.latent
        loc, scale, below = h.split([d, d, d * (d - 1) // 2], -1)
        row, column = torch.tril_indices(d, d, -1, device=h.device)
        shear = torch.eye(d).to(h).flatten().repeat(len(h), 1)
        # Small at the start: a random triangular matrix is very badly conditioned.
        shear = shear.index_add(1, row * d + column, below, alpha=d**-0.5).view(-1, d, d)
        return FullNormal(loc, scale_tril=positive(scale)[..., None] * shear)


class MixtureOfGaussians(Guide):
    """q(z | x) = Σ_k π_k(x) N(μ_k(x), diag σ_k(x)²): it can hold several modes."""

    strata = 4

    def __init__(self, latent: int, new_encoder: NewEncoder) -> None:
        super().__init__(latent, new_encoder)
        spread = torch.randn(self.strata // 2, latent)  # components that start alike stay alike
        self.offset = nn.Parameter(torch.cat([spread, -spread]) / spread.square().mean().sqrt())

    def size(self) -> int:
        return self.strata * (2 * self.latent + 1)

    def family(self, h: Tensor) -> dist.Distribution:
        parts = h.unflatten(-1, (self.strata, -1))
        logits, loc, scale = parts.split([1, self.latent, self.latent], -1)
        # Slow weights and narrow starts let each component find a mode before any is dropped.
        return NormalMixture(logits[..., 0] / 10, loc + self.offset, positive(scale - 1))


class Flow(MeanField):
    """q(z | x): z = μ(x) + σ(x) T(ε; c(x)), with T an inverse autoregressive flow."""

    context = 16

    def __init__(self, latent: int, new_encoder: NewEncoder) -> None:
        super().__init__(latent, new_encoder)
        # In one dimension an affine flow is still a Gaussian.
        kind = zuko.flows.NSF if latent == 1 else zuko.flows.MAF
        hidden = [max(32, 2 * latent)]
        passes = {"passes": min(latent, 4)} if latent > 1 else {}  # what an inverse costs
        self.flow = kind(
            latent, self.context, transforms=3, hidden_features=hidden, activation=nn.ELU, **passes
        ).transform
        for layer in self.flow.transforms:  # start as the mean-field guide
            for parameter in layer.hyper[-1].parameters():
                parameter.data.zero_()

    def size(self) -> int:
        return 2 * self.latent + self.context

    def family(self, h: Tensor) -> dist.Distribution:
        loc, scale, context = h.split([self.latent, self.latent, self.context], -1)
        return Flowed(loc, positive(scale), self.flow(context))


GUIDES: dict[str, type[Guide]] = {
    "mean-field": MeanField,
    "low-rank": LowRank,
    "full-rank": FullRank,
    "mixture": MixtureOfGaussians,
    "flow": Flow,
}


class PerRow(Posterior):
    """A guide's family with its own numbers `h` for each of some rows, in place of an encoder."""

    def __init__(self, guide: Guide, h: Tensor) -> None:
        super().__init__()
        self.guide, self.h, self.strata = guide, h, guide.strata

    def posterior(self, x: Tensor, mask: Tensor | None = None) -> dist.Distribution:
        return self.guide.adapted(self.guide.family(self.h))

    def for_rows(self, chosen: Tensor | slice) -> "PerRow":
        return PerRow(self.guide, self.h[chosen])
