"""The linear Gaussian model, whose posterior and evidence are known exactly."""

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from .decoders import Decoder
from .likelihoods import FixedGaussian, Gaussian
from .matrices import inverted
from .networks import MLP
from .priors import StandardNormal
from .story import Model, Posterior


class Loadings(nn.Linear):
    """W z + b, where the outputs that are not `linked` stay independent of z."""

    linked: Tensor

    def __init__(self, latent: int, linked: Tensor) -> None:
        super().__init__(latent, len(linked))
        self.register_buffer("linked", linked, persistent=False)

    def forward(self, z: Tensor) -> Tensor:
        return nn.functional.linear(z, self.weight * self.linked[:, None], self.bias)


def linear_posterior(
    loadings: Tensor, noise: Tensor, residual: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The mean and covariance of z ~ N(0, I), having seen residual ~ N(W z, diag noise)."""
    pull = loadings / noise[:, None]
    if mask is None:
        information = loadings.T @ pull
    else:
        residual = residual * mask
        information = torch.einsum(
            "nd,dij->nij", mask.to(pull), pull[..., None] * loadings[:, None]
        )
    covariance, _ = inverted(information + torch.eye(loadings.shape[1]).to(pull))
    mean = ((residual @ pull)[:, None] @ covariance)[:, 0]
    return mean, (covariance + covariance.mT) / 2


class LinearBayes(Posterior):
    """q(z | x) = p(z | x), for a standard normal prior and a decoder N(W z + b, diag ψ).

    Columns of any other likelihood must not depend on z.
    """

    def __init__(self, latent: int, decoder: Decoder) -> None:
        super().__init__()
        self.latent, self.decoder = latent, decoder

    def moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """b, W and ψ, read off the decoder at the origin and the unit vectors."""
        like = next(self.decoder.parameters())
        cells = self.decoder(torch.eye(self.latent + 1).to(like)[:, 1:])
        noise = [
            part.variance[0]
            if isinstance(part, torch.distributions.Normal)
            else like.new_ones(size)
            for part, size in zip(cells.parts, cells.blocks.columns, strict=True)
        ]
        typical = cells.typical
        return typical[0], (typical[1:] - typical[0]).T, cells.blocks.join(noise)

    def posterior(self, x: Tensor, mask: Tensor | None = None) -> dist.Distribution:
        offset, loadings, noise = self.moments()
        mean, covariance = linear_posterior(loadings, noise, x - offset, mask)
        return dist.MultivariateNormal(mean, scale_tril=torch.linalg.cholesky(covariance))


def bayes_encoder(model: Model) -> LinearBayes | None:
    """The exact posterior of a VAE, if it is linear and Gaussian throughout."""
    prior, decoder = model.prior, model.decoder
    if type(prior) is not StandardNormal or not isinstance(decoder, Decoder):
        return None
    linear = type(decoder.network) is MLP and not len(decoder.network.body)
    gaussian = all(type(part) in (FixedGaussian, Gaussian) for part in decoder.blocks.parts)
    return LinearBayes(len(prior.origin), decoder) if linear and gaussian else None
