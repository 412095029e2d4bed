"""p(z) over a continuous latent."""

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from .distributions import Normal


class Prior(nn.Module):
    """A subclass writes `forward`, which returns a distribution over `latent` numbers."""

    origin: Tensor  # zeros on the model's device

    def __init__(self, latent: int) -> None:
        super().__init__()
        self.register_buffer("origin", torch.zeros(latent), persistent=False)


class StandardNormal(Prior):
    """p(z) = N(0, I)."""

    variance = 1.0

    def forward(self) -> dist.Distribution:
        return Normal(self.origin, self.origin + self.variance**0.5).to_event(1)


class VeryWide(StandardNormal):
    """p(z) = N(0, S·I) with S very large: it asks almost nothing of an autoencoder's codes."""

    variance = 1e6


PRIORS: dict[str, type[Prior]] = {"normal": StandardNormal}
