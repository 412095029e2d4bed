"""The two sums over centred rows c = x − μ_k that a pass of EM spends its time in."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

WORTH_LOOPS = 50_000  # cells × components; on fewer, torch is done before the loops have loaded


class Products:
    """By matrix products, from the centred rows as (..., K, d, rows)."""

    def __init__(self, centred: Tensor) -> None:
        self.centred = centred

    def squares(self, lower: Tensor) -> Tensor:
        """‖L_k c_ki‖² for lower triangular L_k, as (..., K, rows)."""
        return (lower @ self.centred).square().sum(-2)

    def moments(self, r: Tensor) -> tuple[Tensor, Tensor]:
        """Σ_i r_ki c_ki and Σ_i r_ki c_ki c_kiᵀ."""
        weighted = self.centred * r[..., None, :]
        return weighted.sum(-1), weighted @ self.centred.mT


class Loops:
    """The same sums from the rows themselves, on a CPU and without gradients."""

    def __init__(self, x: Tensor, mean: Tensor) -> None:
        from . import kernels  # takes 0.4 s

        self.kernels, self.shape, self.d = kernels, mean.shape[:-1], x.shape[1]
        # torch transposes wide rows twice as quickly as NumPy, and narrow ones far more slowly.
        self.x = x.T.contiguous().numpy() if self.d >= 32 else np.ascontiguousarray(x.numpy().T)
        self.means, self.spare = _flat(mean, 1), -self.d % 4

    def squares(self, lower: Tensor) -> Tensor:
        lower = pad(lower, (0, self.spare) * 2).expand(*self.shape, -1, -1)
        out = np.empty((len(self.means), self.x.shape[1]))
        self.kernels.squares(self.x, self.means, _flat(lower, 2), out)
        return torch.from_numpy(out.reshape(*self.shape, -1))

    def moments(self, r: Tensor) -> tuple[Tensor, Tensor]:
        first, width = np.zeros_like(self.means), self.d + self.spare
        second = np.zeros((len(first), width, width))
        self.kernels.moments(self.x, self.means, _flat(r, 1), first, second)
        full = torch.from_numpy(second.reshape(*self.shape, width, width))[..., : self.d, : self.d]
        return torch.from_numpy(first.reshape(*self.shape, -1)), full


def products(x: Tensor, mean: Tensor) -> Products | Loops:
    plain = x.is_cpu and x.dtype == torch.float64 and not torch.is_grad_enabled()
    if plain and len(x) * mean.numel() >= WORTH_LOOPS:
        return Loops(x.detach(), mean)
    return Products(x.T.contiguous() - mean[..., None])


def _flat(tensor: Tensor, axes: int) -> np.ndarray:
    """One leading axis for starts and components together."""
    return np.ascontiguousarray(tensor.detach().numpy().reshape(-1, *tensor.shape[-axes:]))
