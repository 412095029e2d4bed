"""Linear Gaussian data in closed form, and two-dimensional models by quadrature."""

import numpy as np
import torch


def linear_rows(n, columns=6, latent=2, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    loadings = np.random.default_rng(99).normal(size=(latent, columns))
    return rng.normal(size=(n, latent)) @ loadings + noise * rng.normal(size=(n, columns))


def curved_rows(n, noise=0.2, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n))
    clean = np.stack([a, np.sin(2 * a) + b, b, a * b, np.tanh(a - b)], 1)
    return clean + noise * rng.normal(size=clean.shape)


@torch.no_grad()
def grid_log_joint(model, x, points=301, reach=6.0):
    """The grid, log p(x, z) of shape (points², rows) on it, and the log of a cell's area."""
    axis = torch.linspace(-reach, reach, points)
    z = torch.cartesian_prod(axis, axis)[:, None]
    joint = model.prior().log_prob(z) + model.decoder(z, None).log_prob(x)
    return z, joint.double(), 2 * np.log(2 * reach / (points - 1))


def quadrature_evidence(model, x):
    _, joint, log_area = grid_log_joint(model, x)
    return (joint.logsumexp(0) + log_area).numpy()
