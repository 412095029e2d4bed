"""The guides of autoencoders."""

from collections.abc import Callable

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from .encoders import Encoder, NewEncoder
from .guides import Guide
from .story import rows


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
