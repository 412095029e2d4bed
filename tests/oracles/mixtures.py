"""Mixtures worked out row by row with SciPy, and tables to try them on."""

import numpy as np
import torch
from scipy import special, stats

from statenc.ppl_models.components import Poissons, Tables
from statenc.ppl_models.covariances import STRUCTURES
from statenc.ppl_models.data import Batch, Feature
from statenc.ppl_models.mixture import Mixture

NUMBER = Feature()
MIXED = (
    NUMBER,
    Feature("categorical", 3),
    NUMBER,
    Feature("binary", 2),
    Feature("count"),
    Feature("proportion"),
    Feature("ordinal", 3),
    NUMBER,
)


def random_mixture(features=MIXED, k=3, covariance="full", seed=0, spread=0.5):
    model = Mixture(features, k, STRUCTURES[covariance])
    rng = np.random.default_rng(seed)
    for parameter in model.parameters():
        parameter.data = torch.from_numpy(rng.normal(0, spread, parameter.shape))
    return model


def simulate(model, n, blank=0.0, weighted=False, seed=0):
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        values = model.decoder(model.prior().sample((n,))).sample()
    mask = torch.from_numpy(rng.random(values.shape) >= blank)
    weights = torch.from_numpy(rng.uniform(0.2, 3, n)) if weighted else None
    return Batch(values * mask, mask if blank else None, weights)


def moments(model):
    """Means (K, d) and covariance matrices (K, d, d), whatever the structure."""
    gaussians = model.decoder.gaussians
    spread = gaussians.covariance.detach()
    matrices = spread.diag_embed() if gaussians.structure.diagonal else spread
    return gaussians.mean.numpy(force=True), matrices.expand(model.decoder.k, -1, -1).numpy()


def log_joint(model, batch):
    """log p(x, z = k), as (rows, K), from each row's observed cells alone."""
    values, observed = batch.values.numpy(), batch.observed.numpy()
    table = np.tile(special.log_softmax(model.prior.logits.detach()), (len(values), 1))
    for part in model.decoder.parts:
        for i, k in np.ndindex(table.shape):
            seen = observed[i, part.columns.numpy()]
            x = values[i, part.columns.numpy()][seen]
            if isinstance(part, Tables):
                table[i, k] += np.log(part.probs.numpy(force=True)[k, seen, x.astype(int)]).sum()
            elif isinstance(part, Poissons):
                rates = np.exp(part.log_rate.numpy(force=True)[k, seen])
                table[i, k] += stats.poisson(rates).logpmf(x).sum()
            elif seen.any():
                mean, covariance = (moment[k] for moment in moments(model))
                table[i, k] += stats.multivariate_normal.logpdf(
                    x, mean[seen], covariance[seen][:, seen]
                )
    return table


def conditional(mean, covariance, x, seen):
    """The mean and covariance of a whole Gaussian row, given its seen cells."""
    slope = covariance[:, seen] @ np.linalg.inv(covariance[seen][:, seen])
    return mean + slope @ (x - mean)[seen], covariance - slope @ covariance[seen]


def gaussian_update(model, batch):
    """The weights, means and unconstrained covariances after one pass of textbook EM."""
    r = special.softmax(log_joint(model, batch), 1) * batch.counts.numpy()[:, None]
    columns = model.decoder.gaussians.columns
    rows = list(
        zip(batch.values[:, columns].numpy(), batch.observed[:, columns].numpy(), strict=True)
    )
    means, covariances = [], []
    for mean, covariance, share in zip(*moments(model), (r / r.sum(0)).T, strict=True):
        filled, unseen = zip(*(conditional(mean, covariance, *row) for row in rows), strict=True)
        means.append(share @ filled)
        scatter = np.cov(np.transpose(filled), aweights=share, bias=True)
        covariances.append(scatter + np.tensordot(share, unseen, 1))
    return r.sum(0) / r.sum(), np.array(means), np.array(covariances)
