"""Random draws that belong to a row, whichever rows stand beside it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..ppl_models.data import Batch


def row_seeds(batch: Batch, seed: int) -> list[int]:
    """A hash of each row's cells and blanks."""
    cells = (batch.values.float() + 0.0).masked_fill(~batch.observed, torch.inf)  # −0 becomes 0
    bits = cells.cpu().contiguous().numpy().view(np.uint32).astype(np.uint64)
    keys = np.random.default_rng(seed).integers(2**64, size=bits.shape[1] + 1, dtype=np.uint64)
    return ((bits @ keys[1:] + keys[0]) >> np.uint64(32)).tolist()


class RowNoise(TorchFunctionMode):
    """Fills normal and uniform noise of shape (draws, rows, ...) from each row's own stream.

    Every reparameterised Gaussian and flow starts from such noise, so this serves any guide.
    """

    def __init__(self, batch: Batch, seed: int) -> None:
        super().__init__()
        self.streams = [torch.Generator().manual_seed(key) for key in row_seeds(batch, seed)]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        fills = func in (Tensor.normal_, Tensor.uniform_) and len(args) == 1 and not kwargs
        if not fills or args[0].shape[1:2] != (len(self.streams),):
            return func(*args, **(kwargs or {}))
        by_row = args[0].transpose(0, 1)
        noise = torch.empty(by_row.shape)
        for row, stream in zip(noise, self.streams, strict=True):
            func(row, generator=stream)
        by_row.copy_(noise)
        return args[0]
