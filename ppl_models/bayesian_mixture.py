"""A mixture whose parameters are latent too, with priors for standardised columns."""

from copy import deepcopy

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from .mixture import Mixture

CONCENTRATION = 2.0  # above 1, so that the posterior does not pile up on empty components
# The mean and standard deviation of each kind of parameter's normal prior.
PRIORS = {
    "mean": (0.0, 2.0),
    "log_scale": (-0.7, 1.0),  # of a column, given the columns before it
    "shear": (0.0, 1.0),  # minus its regression on those columns
    "logits": (0.0, 2.0),
    "log_rate": (0.0, 4.0),
}


class BayesianMixture:
    """θ ~ prior, and then the mixture's own story with θ in place of its parameters."""

    def __init__(self, mixture: Mixture) -> None:
        self.mixture = mixture
        self.parameters = dict(mixture.decoder.named_parameters("decoder"))
        self.sites = {name: "_".join(name.split(".")[:1:-1]) for name in self.parameters}

    def __call__(
        self, x: Tensor, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        shares = torch.full_like(self.mixture.prior.logits, CONCENTRATION)
        values = {"weights": pyro.sample("weights", dist.Dirichlet(shares))}
        for name, site in self.sites.items():
            like, (loc, scale) = self._free(name), PRIORS[name.rpartition(".")[2]]
            if like.numel():
                prior = dist.Normal(torch.full_like(like, loc), scale).to_event(like.ndim)
                values[site] = pyro.sample(site, prior)
        # The density is read after this call has returned, so θ goes into a copy and stays there.
        state = self.state(values)
        swaps = {id(value): state[name] for name, value in self.mixture.named_parameters()}
        swaps |= {id(buffer): buffer for buffer in self.mixture.buffers()}
        return deepcopy(self.mixture, swaps)(x, mask, weights)

    def _free(self, name: str) -> Tensor:
        value = self.parameters[name].detach()
        return value[:, *_below(value)] if name.endswith("shear") else value

    def values(self) -> dict[str, Tensor]:
        """The mixture's present parameters, by site."""
        found = {site: self._free(name) for name, site in self.sites.items()}
        found = {site: value for site, value in found.items() if value.numel()}
        return {"weights": self.mixture.prior().probs.detach(), **found}

    def state(self, values: dict[str, Tensor]) -> dict[str, Tensor]:
        """The reverse: values by site, as the mixture's parameters."""
        state = {"prior.logits": values["weights"].log()}
        for name, site in self.sites.items():
            state[name] = torch.zeros_like(self.parameters[name])
            if site in values and name.endswith("shear"):
                state[name][:, *_below(state[name])] = values[site]
            elif site in values:
                state[name] = values[site]
        return state


def _below(matrices: Tensor) -> Tensor:
    return torch.tril_indices(matrices.shape[-1], matrices.shape[-1], -1, device=matrices.device)
