"""Amortized guides: an encoder gives each row the parameters of one family of distributions."""

from collections.abc import Callable

import pyro
import pyro.distributions as dist
import torch
import zuko
from torch import Tensor
from torch.nn.functional import pad, softplus

from .distributions import Flowed, Normal
from .encoders import Encoder, NewEncoder
from .story import Posterior, rows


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
        return self.family(self.encoder(x, mask))


class MeanField(Guide):
    """q(z | x) = N(μ(x), diag σ(x)²)."""

    def size(self) -> int:
        return 2 * self.latent

    def describe(self, sd: Tensor) -> Tensor:
        return pad(sd.expm1().log(), (self.latent, self.size() - 2 * self.latent))

    def family(self, h: Tensor) -> dist.Distribution:
        loc, scale = h.chunk(2, -1)
        return Normal(loc, positive(scale)).to_event(1)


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
        return dist.MultivariateNormal(loc, scale_tril=positive(scale)[..., None] * shear)


class Flow(MeanField):
    """q(z | x): z = μ(x) + σ(x) T(ε; c(x)), with T an inverse autoregressive flow."""

    context = 16

    def __init__(self, latent: int, new_encoder: NewEncoder) -> None:
        super().__init__(latent, new_encoder)
        # In one dimension an affine flow is still a Gaussian.
        kind = zuko.flows.NSF if latent == 1 else zuko.flows.MAF
        hidden = [max(32, 2 * latent)]
        self.flow = kind(
            latent, self.context, transforms=3, hidden_features=hidden, activation=torch.nn.ELU
        ).transform
        for layer in self.flow.transforms:  # start as the mean-field guide
            for parameter in layer.hyper[-1].parameters():
                parameter.data.zero_()

    def size(self) -> int:
        return 2 * self.latent + self.context

    def family(self, h: Tensor) -> dist.Distribution:
        loc, scale, context = h.split([self.latent, self.latent, self.context], -1)
        return Flowed(loc, positive(scale), self.flow(context))


GUIDES: dict[str, type[Guide]] = {"mean-field": MeanField, "full-rank": FullRank, "flow": Flow}


class PointMass(Guide):
    """q(z | x) = δ(f(x)): the encoder of a plain autoencoder."""

    def size(self) -> int:
        return self.latent

    def describe(self, sd: Tensor) -> Tensor:
        return torch.zeros_like(sd)

    def family(self, h: Tensor) -> dist.Distribution:
        return dist.Delta(h, event_dim=1)


Corruption = Callable[[Encoder, Tensor, Tensor | None, float], Tensor]  # to the network's inputs


def add_noise(encoder: Encoder, x: Tensor, mask: Tensor | None, level: float) -> Tensor:
    inputs = encoder.inputs(x, mask)
    return inputs + level * torch.randn_like(inputs)


def hide_cells(encoder: Encoder, x: Tensor, mask: Tensor | None, level: float) -> Tensor:
    kept = torch.rand_like(x) >= level
    return encoder.inputs(x, kept if mask is None else kept & mask)


CORRUPTIONS: dict[str, Corruption] = {"gaussian": add_noise, "masking": hide_cells}


class Denoising(PointMass):
    """q(z | x) = δ(f(x̃)) for a corrupted x̃. `posterior` encodes the clean row."""

    def __init__(
        self, latent: int, new_encoder: NewEncoder, corruption: Corruption, level: float
    ) -> None:
        super().__init__(latent, new_encoder)
        self.corruption, self.level = corruption, level

    def forward(
        self, x: Tensor, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        # Noise drawn by `pyro.sample` would add its density to the loss.
        h = self.encoder.network(self.corruption(self.encoder, x, mask, self.level))
        with rows(self, len(x), weights):
            return pyro.sample("z", self.family(h))
