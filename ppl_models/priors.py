"""p(z) over a continuous latent."""

from functools import partial
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Transform

from .adapters import Unconstrained, copied, for_pyro, unconstrained
from .covariances import STRUCTURES
from .data import Feature
from .distributions import Normal
from .errors import InputError
from .mixture import Mixture
from .story import Link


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


class Marginal(dist.TorchDistribution):
    """A mixture's distribution over rows, with the label summed out."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.real_vector

    def __init__(self, mixture: Mixture) -> None:
        self.labels, self.components = mixture.prior(), mixture.decoder
        super().__init__(torch.Size(), torch.Size([self.components.width]), validate_args=False)

    def log_joint(self, z: Tensor) -> Tensor:
        """log p(label, z), with the labels on the last axis."""
        table = self.components.log_prob(z.reshape(-1, z.shape[-1]))
        return (table.T + self.labels.logits).reshape(*z.shape[:-1], -1)

    def log_prob(self, z: Tensor) -> Tensor:
        return self.log_joint(z).logsumexp(-1)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.components.sample(self.labels.sample(sample_shape))


class LearnedMixture(Prior):
    """p(z) = Σ_k π_k N(μ_k, diag σ_k²), learned with the decoder: a VAE that clusters."""

    def __init__(self, latent: int, clusters: int = 10) -> None:
        super().__init__(latent)
        self.mixture = Mixture([Feature()] * latent, clusters, STRUCTURES["diag"]).float()

    def forward(self) -> Marginal:
        return Marginal(self.mixture)


class Given(Prior):
    """A distribution that the user has written down, or a function that returns one."""

    def __init__(self, latent: int, prior: Any) -> None:
        super().__init__(latent)
        self.given, self.device = copied(prior), self.origin.device

    def forward(self) -> Distribution:
        if not isinstance(self.given, Distribution):
            return self.given() if callable(self.given) else self.given
        if self.device != self.origin.device:  # `Module.to` does not reach into a distribution
            self.given, self.device = copied(self.given, self.origin.device), self.origin.device
        return self.given


def own_prior(prior: Any, latent: int) -> nn.Module:
    """A user's class, distribution, flow or function, as a prior on unconstrained numbers."""
    made = prior(latent) if isinstance(prior, type) else Given(latent, prior)
    law = for_pyro(made(), "prior")
    if law.event_shape != (latent,) or law.batch_shape.numel() != 1:
        raise InputError(
            f"The prior has batch shape {tuple(law.batch_shape)} and event shape "
            f"{tuple(law.event_shape)}, but n_components needs () and ({latent},); "
            "check its size, and `.to_event(1)`."
        )
    made.register_forward_hook(_adapt)
    return made


def _adapt(prior: nn.Module, inputs: Any, written: Distribution) -> Distribution:
    return unconstrained(for_pyro(written, "prior"))


def link_of(prior: nn.Module) -> Link | None:
    """It is read afresh at each use, since a prior may learn its bounds."""
    return partial(_bijection, prior) if isinstance(prior(), Unconstrained) else None


def _bijection(prior: nn.Module) -> Transform:
    return prior().bijection


PRIORS: dict[str, type[Prior]] = {"normal": StandardNormal, "mixture": LearnedMixture}
