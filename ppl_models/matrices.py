"""Stacks of positive definite matrices, through their Cholesky factors.

torch's LU, behind `inv`, `solve` and `logdet`, fails on a stack of matrices of more than about 150
rows once `set_num_threads` has been called. A singular matrix passes through here without an error.
"""

import torch
from torch import Tensor


def inverted(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses, and the log-determinants of the matrices themselves."""
    root = torch.linalg.cholesky_ex(matrices).L
    half = torch.linalg.solve_triangular(root, torch.eye(root.shape[-1]).to(root), upper=False)
    return half.mT @ half, _log_det(root)


def log_det(matrices: Tensor) -> Tensor:
    return _log_det(torch.linalg.cholesky_ex(matrices).L)


def _log_det(root: Tensor) -> Tensor:
    return 2 * root.diagonal(0, -2, -1).log().sum(-1)
