"""Orthogonal rotations of factor loadings. They leave W Wᵀ, and so the likelihood, unchanged."""

import torch
from torch import Tensor

ORTHOMAX = {"varimax": 1.0, "quartimax": 0.0}  # γ
MOST_STEPS = 5000


def orthomax(loadings: Tensor, gamma: float) -> Tensor:
    """The rotation R that maximises Σ L⁴ − γ Σ_k (Σ_j L_jk²)² / columns, where L = W R.

    Its factors come in the order of Σ_j L_jk², largest first.
    """
    rotation = torch.eye(loadings.shape[1]).to(loadings)
    rotated = loadings
    for _ in range(MOST_STEPS):
        squares = rotated.square()
        slope = loadings.T @ (rotated * (squares - gamma * squares.mean(0)))
        # A full step can swing between two rotations for ever; this pull to the last one damps it.
        left, _, right = torch.linalg.svd(slope + slope.norm() / 4 * rotation)
        rotation, previous = left @ right, rotated
        rotated = loadings @ rotation
        if (rotated - previous).norm() <= 1e-10 * loadings.norm():
            break
    return rotation[:, rotated.square().sum(0).argsort(descending=True, stable=True)]
