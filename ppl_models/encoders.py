"""From a row with typed cells and blanks to the numbers that describe its posterior."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from .data import Batch
from .decoders import Blocks


class Inputs(nn.Module):
    """Rows as a network takes them: centred, categories one-hot, and a blank at the centre.

    With `flags`, one more input for each column says whether its cell is blank.
    """

    centre: Tensor

    def __init__(self, blocks: Blocks, flags: bool) -> None:
        super().__init__()
        self.blocks, self.flags = deepcopy(blocks).requires_grad_(False), flags
        cells = self._cells(torch.zeros(1, len(blocks.order)))
        self.register_buffer("centre", torch.zeros(cells.shape[1]))
        self.size = cells.shape[1] + flags * len(blocks.order)
        widths = [part.inputs(torch.zeros(1, part.columns)).shape[-1] for part in blocks.parts]
        repeats = torch.tensor(widths).repeat_interleave(torch.tensor(blocks.columns))
        self.register_buffer("source", blocks.order.repeat_interleave(repeats), persistent=False)

    def _cells(self, x: Tensor) -> Tensor:
        pieces = [part.inputs(v).flatten(1) for part, v in self.blocks.each(self.blocks.split(x))]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)

    def start(self, batch: Batch) -> None:
        self.blocks.start(batch)
        counts = batch.counts[:, None] * batch.observed[:, self.source]
        self.centre.copy_((self._cells(batch.values) * counts).sum(0) / (counts.sum(0) + 1e-12))

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        cells = self._cells(x) - self.centre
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
