"""From a row with typed cells and blanks to the numbers that describe its posterior."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .data import Batch
from .decoders import Blocks
from .likelihoods import column_means, column_variances


class Inputs(nn.Module):
    """Rows as a network takes them: centred, categories one-hot, and a blank at the centre.

    A count matrix is brought to size 1. With `flags`, one more input for each column says whether
    its cell is blank.
    """

    order: Tensor
    source: Tensor  # the column behind each input
    centre: Tensor
    gain: Tensor

    def __init__(self, blocks: Blocks, flags: bool) -> None:
        super().__init__()
        self.views = [part.inputs for part in blocks.parts]
        self.normalise = blocks.normalise
        self.columns, self.flags = blocks.columns, flags
        widths = [part.inputs(torch.zeros(1, part.columns)).shape[-1] for part in blocks.parts]
        repeats = torch.tensor(widths).repeat_interleave(torch.tensor(blocks.columns))
        self.register_buffer("order", blocks.order.cpu(), persistent=False)
        self.register_buffer("source", self.order.repeat_interleave(repeats), persistent=False)
        self.register_buffer("centre", torch.zeros(len(self.source)))
        self.register_buffer("gain", torch.ones(()))
        self.size = len(self.source) + flags * len(self.order)

    def _cells(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = self.normalise(x, mask)
        if len(self.views) == 1:
            return self.views[0](x).flatten(1)
        blocks = zip(self.views, x.index_select(1, self.order).split(self.columns, 1), strict=True)
        return torch.cat([view(block).flatten(1) for view, block in blocks], 1)

    def start(self, batch: Batch) -> None:
        cells = self._cells(batch.values, batch.mask)
        counts = batch.counts[:, None] * batch.observed[:, self.source]
        self.centre.copy_(column_means(cells, counts))
        self.gain.copy_(column_variances(cells, counts).max().clamp_min(1e-24).rsqrt())

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        cells = (self._cells(x, mask) - self.centre) * self.gain
        if mask is not None:
            cells = cells * mask.index_select(1, self.source)
        if not self.flags:
            return cells
        return torch.cat([cells, torch.zeros_like(x) if mask is None else (~mask).to(x)], 1)


class Encoder(nn.Module):
    """`network(inputs(x))`."""

    def __init__(self, inputs: Inputs, network: nn.Module) -> None:
        super().__init__()
        self.inputs, self.network = inputs, network

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.network(self.inputs(x, mask))


NewEncoder = Callable[[int], Encoder]  # given the number of outputs
