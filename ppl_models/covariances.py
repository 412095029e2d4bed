"""Covariance structures of a mixture, and the floor that keeps its likelihood bounded."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Structure:
    """Σ_k = λ_k D_k A_k D_kᵀ, with volume λ, diagonal shape A (|A| = 1) and orientation D.

    Each factor is Equal across components, Variable, or the Identity, as in mclust's codes.
    """

    volume: str
    shape: str
    orientation: str

    @property
    def code(self) -> str:
        return self.volume + self.shape + self.orientation

    @property
    def shared(self) -> bool:
        """Whether one covariance serves every component."""
        return "V" not in self.code

    @property
    def round(self) -> bool:
        return self.shape == "I"

    @property
    def diagonal(self) -> bool:
        return self.orientation == "I"

    def n_parameters(self, k: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": k}
        sizes = (1, d - 1, d * (d - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.code, sizes, strict=True))

    def rows_each(self, d: int) -> int:
        """The fewest distinct rows that determine what a component does not share."""
        return 1 if self.shared else d + 1 if self.orientation == "V" else 2

    def rows_in_all(self, k: int, d: int) -> int:
        """The fewest distinct rows that determine all `k` means and covariances."""
        return max(k * self.rows_each(d), k + (1 if self.diagonal else d))

    def estimate(self, spread: Tensor, shares: Tensor, floor: Tensor) -> Tensor:
        """The likeliest covariances of this structure with Σ_k ⪰ diag(floor).

        `spread` holds each component's own covariance, (..., K, d, d), or for a diagonal
        structure its variances, (..., K, d). What is tied comes back as an axis of length 1.
        """
        if self.shared:
            axis = shares.dim() - 1
            shares = shares.reshape(shares.shape + (1,) * (spread.dim() - shares.dim()))
            spread = (shares * spread).sum(axis, keepdim=True)
        if self.round:
            spread, floor = spread.mean(-1, keepdim=True), floor.max()
        return spread.maximum(floor) if self.diagonal else lifted(spread, floor)


STRUCTURES = {
    "spherical": Structure("V", "I", "I"),
    "diag": Structure("V", "V", "I"),
    "tied": Structure("E", "E", "E"),
    "full": Structure("V", "V", "V"),
}
SPELLINGS = STRUCTURES | {structure.code: structure for structure in STRUCTURES.values()}


def lifted(spread: Tensor, floor: Tensor) -> Tensor:
    """The Σ ⪰ F = diag(floor) that minimises log |Σ| + tr(Σ⁻¹ S); S itself if it is allowed.

    Where S + F is the identity, F has eigenvalues b and S has 1 − b, and Σ takes the larger of
    each pair. That basis exists even if S is singular or F holds zeros.
    """
    low = torch.linalg.cholesky_ex(spread - floor.diag()).info > 0
    if not (low.any() and floor.any()):
        return spread
    root, failed = torch.linalg.cholesky_ex(spread[low] + floor.diag())
    half = torch.linalg.solve_triangular(root, floor.sqrt().diag(), upper=False)
    b, axes = torch.linalg.eigh((half @ half.mT).where(failed[:, None, None] == 0, 0))
    lift = root @ axes * (2 * b - 1).relu().sqrt()[:, None, :]
    return spread.index_put((low,), lift @ lift.mT, accumulate=True)
