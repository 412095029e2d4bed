"""The parts of a mixture's noise component. They are fixed from the training rows, not by EM."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .components import Part, Reading


class Box(Part):
    """p(x) = Π_j 1 / (high_j − low_j), over the training rows' range in each column.

    As in mclust, the density keeps that value outside the box, so a row beyond it is still noise.
    """

    discrete = False
    low: Tensor
    width: Tensor

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__(columns)
        self.register_buffer("low", torch.zeros(len(columns)))
        self.register_buffer("width", torch.ones(len(columns)))

    @property
    def n_parameters(self) -> int:
        return 1  # the volume

    def start(self, x: Tensor, counts: Tensor) -> None:
        low, high = x.where(counts > 0, torch.inf).amin(0), x.where(counts > 0, -torch.inf).amax(0)
        self.low.copy_(low.nan_to_num(0, 0, 0))
        self.width.copy_((high - low).where(high > low, 1))

    def read(self, x: Tensor, mask: Tensor | None) -> Reading:
        seen = torch.ones_like(x) if mask is None else mask.to(x.dtype)
        return Reading(-self.width.log()[None] @ seen.T, lambda r: [])

    def maximise(self, counts: Tensor, *statistics: Tensor) -> None:
        """The range does not depend on the weights."""

    def expected(self, shares: Tensor) -> Tensor:
        return shares * (self.low + self.width / 2)

    def sample(self, z: Tensor) -> Tensor:
        unit = torch.rand(*z.shape, len(self.columns), dtype=self.low.dtype, device=z.device)
        return self.low + self.width * unit

    def footprint(self, blanks: int) -> int:
        return len(self.columns)


def frozen(part: Part) -> Part:
    """The part with its parameters made buffers, which neither starts nor optimisers touch."""
    for name, parameter in list(part.named_parameters()):
        delattr(part, name)
        part.register_buffer(name, parameter.data)
    return part
