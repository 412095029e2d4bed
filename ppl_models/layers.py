"""A linear layer whose large products go to oneDNN.

torch gives single-precision products to MKL, which leaves AVX-512 unused on AMD processors.
"""

from typing import Any

import torch
from torch import Tensor, nn

WIDE_CPU = torch.backends.mkldnn.is_available() and "512" in torch.backends.cpu.get_cpu_capability()
LARGE = 2**22  # multiplications; below it, oneDNN's set-up costs more than it saves


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (slope,), wanted = ctx.saved_tensors, slopes, ctx.needs_input_grad
        return (
            _product(slope, weight.t()) if wanted[0] else None,
            _product(slope.t(), x.t()) if wanted[1] else None,
            slope.sum(0) if wanted[2] else None,
        )


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        suits = WIDE_CPU and x.is_cpu and x.dtype == torch.float32 and x.ndim == 2
        if suits and x.numel() * self.out_features >= LARGE:
            return _Affine.apply(x, self.weight, self.bias)
        return super().forward(x)
