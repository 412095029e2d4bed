"""The blank cells of Gaussian rows, given the rest.

With precision Λ, the blanks m of a centred row are N(−Λ_mm⁻¹ Λ_mo x_o, Λ_mm⁻¹). That takes one
small inverse for each row, where the covariance's observed block would take a large one.
"""

import torch
from torch import Tensor

from .matrices import inverted

LARGEST_SWEPT = 16  # below this size, a LAPACK call for each matrix costs more than its arithmetic


class Blanks:
    """p(x_m | x_o) under each of the precisions (..., K, d, d). Rows lie on the last axis.

    Every row of the mask (rows, d) must have the same number of blanks, in any columns.
    """

    def __init__(self, precision: Tensor, mask: Tensor) -> None:
        rows, self.d = mask.shape
        self.seen = mask.T
        self.precision = precision
        self.columns = (~mask).nonzero()[:, 1].view(rows, -1).T.contiguous()  # (m, rows)
        self.pairs = self.columns[:, None] * self.d + self.columns  # (m, m, rows), in a flat Λ
        blocks = _take(precision.flatten(-2), self.pairs.flatten()).unflatten(-1, self.pairs.shape)
        self.covariance, self.log_det_precision = _invert(blocks)

    def fill(self, centred: Tensor) -> Tensor:
        """Centred rows (..., K, d, rows), with each blank at its conditional mean."""
        centred = centred * self.seen
        columns = self.columns.expand(*centred.shape[:-2], -1, -1)
        pull = (self.precision @ centred).gather(-2, columns)
        return centred.scatter(-2, columns, -(self.covariance * pull[..., None, :, :]).sum(-2))

    def spread(self, r: Tensor) -> Tensor:
        """Σ_i r_ik Cov(x_i | its seen cells, k): the scatter that filling leaves out."""
        terms = (self.covariance * r[..., None, None, :]).flatten(-3)
        total = terms.new_zeros(*r.shape[:-1], self.d**2)
        total.scatter_add_(-1, self.pairs.flatten().expand_as(terms), terms)
        return total.unflatten(-1, (self.d, self.d))


def _take(table: Tensor, index: Tensor) -> Tensor:
    return table.gather(-1, index.expand(*table.shape[:-1], -1))


def _invert(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses and log-determinants of positive definite matrices, as (..., m, m, rows)."""
    m = blocks.shape[-2]
    if m > LARGEST_SWEPT or blocks.requires_grad:
        inverses, log_dets = inverted(blocks.movedim(-1, -3))
        return inverses.movedim(-3, -1), log_dets
    pivots = torch.empty_like(blocks[..., 0, :])
    for j in range(m):  # Gauss-Jordan elimination, in place and for all rows at once
        column = blocks[..., j, :].clone()
        pivots[..., j, :] = column[..., j, :]
        blocks[..., j, :] = 0
        blocks[..., j, j, :] = 1
        row = blocks[..., j, None, :, :] / pivots[..., j, None, None, :]
        blocks.addcmul_(column[..., None, :], row, value=-1)
        blocks[..., j, None, :, :] = row
    return blocks, pivots.log().sum(-2)
