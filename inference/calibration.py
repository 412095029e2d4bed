"""Where the true latent of a simulated row falls among a guide's draws, and what z is used for."""

from typing import Any, NamedTuple

import torch
from pyro import poutine
from torch import Tensor

from ..ppl_models.data import Batch
from ..ppl_models.story import Model, Posterior
from .log_weights import pieces

DRAWS = 199
ACTIVE = 0.01  # the variance of a dimension's posterior mean over rows, as a share of the prior's


class Simulated(NamedTuple):
    z: Tensor
    x: Tensor


@torch.no_grad()
def simulate(model: Model, n: int) -> Simulated:
    sites = poutine.trace(model).get_trace(n=n).nodes
    return Simulated(sites["z"]["value"], sites["x"]["value"])


@torch.no_grad()
def ranks(model: Model, guide: Posterior, simulated: Simulated) -> Tensor:
    """The share of draws below the truth, in each latent dimension and lastly in log p(x | z).

    All are uniform for the true posterior. The prior is too in z, and fails only in the last.
    """
    decoder: Any = model.decoder
    parts = []
    for rows in pieces(model, Batch(simulated.x), DRAWS):
        x = simulated.x[rows]
        z = torch.cat([simulated.z[rows][None], guide.for_rows(rows).posterior(x).sample((DRAWS,))])
        values = torch.cat([decoder.codes(z), decoder(z, None).log_prob(x)[..., None]], -1)
        below = (values[1:] < values[0]).sum(0) + (values[1:] == values[0]).sum(0) / 2
        parts.append((below + 0.5) / (DRAWS + 1))
    return torch.cat(parts)


@torch.no_grad()
def latent_use(model: Model, guide: Posterior, batch: Batch) -> tuple[Tensor, Tensor]:
    """For each latent dimension, its activity and its mean KL from the prior in nats.

    Both come from the marginals' means and variances, so the KL is exact for Gaussian ones.
    """
    decoder: Any = model.decoder
    prior = decoder.codes(model.prior().sample((20_000,)))
    moments = []
    for rows in pieces(model, batch, 1000):
        z = guide.for_rows(rows).posterior(*batch.take(rows)[:2]).sample((1000,))
        standard = (decoder.codes(z) - prior.mean(0)) / prior.std(0)
        moments.append(torch.stack(torch.var_mean(standard, 0)))
    variance, mean = torch.cat(moments, 1)
    return mean.var(0, correction=0), (mean.square() + variance - 1 - variance.log()).mean(0) / 2
