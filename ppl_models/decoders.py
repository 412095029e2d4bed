"""p(x | z) for a whole row: a network, and one likelihood for each block of like columns."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor, nn

from .data import Batch, Feature
from .likelihoods import Likelihood, Poisson
from .sizes import Sizes, matrix_columns
from .story import Link

Likelihoods = Mapping[str, Callable[[Sequence[Feature]], Likelihood]]  # by kind of column


class Blocks(nn.Module):
    """The columns, grouped by kind and number of levels, each group with its likelihood."""

    order: Tensor

    def __init__(self, features: Sequence[Feature], likelihoods: Likelihoods) -> None:
        super().__init__()
        groups = defaultdict(list)
        for column, feature in enumerate(features):
            groups[feature.kind, feature.levels].append(column)
        parts = [likelihoods[kind]([features[j] for j in js]) for (kind, _), js in groups.items()]
        self.parts: Any = nn.ModuleList(parts)
        self.columns = [part.columns for part in parts]
        self.outputs = [part.columns * part.per_column for part in parts]
        order = torch.tensor([column for group in groups.values() for column in group])
        self.register_buffer("order", order, persistent=False)
        matrix = matrix_columns(features)
        for (kind, _), part in zip(groups, parts, strict=True):
            part.sized = bool(matrix) and kind == "count" and part.takes_size()
        self.sizes = Sizes(matrix) if any(part.sized for part in parts) else None
        self.register_load_state_dict_pre_hook(_drop_sizes_if_trained_without_them)

    def normalise(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Whole rows, with any count matrix brought to size 1."""
        return x if self.sizes is None else self.sizes.normalise(x, mask)

    def split(self, cells: Tensor) -> Sequence[Tensor]:
        if len(self.parts) == 1:
            return [cells]
        return cells.index_select(-1, self.order).split(self.columns, -1)

    def join(self, pieces: Sequence[Tensor]) -> Tensor:
        if len(self.parts) == 1:
            return pieces[0]
        return torch.cat(list(pieces), -1).index_select(-1, self.order.argsort())

    def each(self, *pieces: Sequence[Any]) -> Iterator[Any]:
        return zip(self.parts, *pieces, strict=True)

    @torch.no_grad()
    def start(self, batch: Batch) -> Tensor:
        """Fit each column alone, and return the decoder outputs that do so."""
        counts = batch.counts[:, None] * batch.observed
        size = None if self.sizes is None else self.sizes.start(batch.values, counts)
        blocks = self.each(self.split(batch.values), self.split(counts))
        return torch.cat(
            [part.start_at(x, n, size) if part.sized else part.start(x, n) for part, x, n in blocks]
        )


def _drop_sizes_if_trained_without_them(
    blocks: Blocks, weights: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """A saved model with a user's count likelihood may have no size factor."""
    own = [part for part in blocks.parts if part.sized and not isinstance(part, Poisson)]
    if own and f"{prefix}sizes.means" not in weights:
        own[0].sized, blocks.sizes = False, None


class Cells(TorchDistribution):
    """Cells that are independent given z. A blank cell adds nothing to the log-density.

    A count matrix is scored at each row's own size, drawn at a drawn size, and typical at size 1.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(
        self, blocks: Blocks, outputs: Tensor, mask: Tensor | None, size: Tensor | None = None
    ) -> None:
        self.blocks, self.outputs, self.observed, self.size = blocks, outputs, mask, size
        super().__init__(outputs.shape[:-1], blocks.order.shape, validate_args=False)

    @cached_property
    def parts(self) -> list[Any]:
        blocks, outputs, size = self.blocks, self.outputs, self.size
        pieces = [outputs] if len(blocks.parts) == 1 else outputs.split(blocks.outputs, -1)
        return [
            part.at_size(h, size) if part.sized and size is not None else part(h)
            for part, h in blocks.each(pieces)
        ]

    def like(self, x: Tensor) -> "Cells":
        """The cells of rows that have the sizes of `x`, unless they already have sizes."""
        if self.blocks.sizes is None or self.size is not None:
            return self
        return Cells(self.blocks, self.outputs, self.observed, self.blocks.sizes(x, self.observed))

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Cells":
        if tuple(batch_shape) == self.batch_shape:
            return self
        return Cells(self.blocks, self.outputs.expand(*batch_shape, -1), self.observed, self.size)

    def _block_log_probs(self, x: Tensor) -> list[Tensor]:
        parts = self.like(x).parts
        scores = [p.log_prob(v) for p, v in zip(parts, self.blocks.split(x), strict=True)]
        if self.observed is None:
            return scores
        masks = self.blocks.split(self.observed)
        return [score * mask for score, mask in zip(scores, masks, strict=True)]

    def log_prob(self, x: Tensor) -> Tensor:
        first, *others = (score.sum(-1) for score in self._block_log_probs(x))
        return sum(others, first)

    def cell_log_prob(self, x: Tensor) -> Tensor:
        return self.blocks.join(self._block_log_probs(x))

    def surprise(self, x: Tensor) -> Tensor:
        """The nats by which each cell of `x` is less likely than the typical one."""
        return (self.cell_log_prob(self.typical) - self.cell_log_prob(x)).relu()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        if self.blocks.sizes is not None and self.size is None:
            shape = (*sample_shape, *self.batch_shape)
            outputs, size = self.outputs.expand(*shape, -1), self.blocks.sizes.draw(shape)
            return Cells(self.blocks, outputs, self.observed, size).sample()
        return self.blocks.join([part.sample(sample_shape).to(self.outputs) for part in self.parts])

    @property
    def typical(self) -> Tensor:
        pieces = (part.typical(cells) for part, cells in self.blocks.each(self.parts))
        return self.blocks.join([piece.to(self.outputs) for piece in pieces])

    def pooled(self, shares: Tensor) -> Tensor:
        """`typical` of the mixture of the draws on the first axis.

        Their `shares` end in an axis for the columns, or in one of length 1.
        """
        each = self.blocks.split(shares) if shares.shape[-1] > 1 else [shares] * len(self.parts)
        pieces = (part.pooled(*pair) for part, *pair in self.blocks.each(self.parts, each))
        return self.blocks.join([piece.to(self.outputs) for piece in pieces])


class Decoder(nn.Module):
    """p(x | z) = ∏_j p(x_j | network(code)). The code is z, or its image under a `link`."""

    def __init__(self, network: nn.Module, blocks: Blocks, link: Link | None = None) -> None:
        super().__init__()
        self.network, self.blocks, self.link = network, blocks, link

    def start(self, batch: Batch) -> None:
        """Begin near the fit of each column alone, by the bias of the network's last layer."""
        outputs = self.blocks.start(batch)
        bias = getattr(getattr(self.network, "head", self.network), "bias", None)
        if bias is not None and bias.shape == outputs.shape:
            bias.data.copy_(outputs)

    def forward(self, z: Tensor, mask: Tensor | None = None) -> Cells:
        return self.at_codes(self.codes(z), mask)

    def codes(self, z: Tensor) -> Tensor:
        """Latents as users see them: in the support of their own prior."""
        return z if self.link is None else self.link()(z)

    def at_codes(self, codes: Tensor, mask: Tensor | None = None) -> Cells:
        outputs = self.network(codes.reshape(-1, codes.shape[-1]))  # a network sees a plain matrix
        return Cells(self.blocks, outputs.reshape(*codes.shape[:-1], -1), mask)
