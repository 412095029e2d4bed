"""Answers for a count matrix. A decoder speaks of rows of size 1; these bring in each row's own."""

import torch
from torch import Tensor

from ...inference.noise import row_seeds
from ...ppl_models.data import Batch
from ...ppl_models.decoders import Decoder
from ...ppl_models.sizes import Sizes, drawing_at
from .answers import Answers


class SizedAnswers(Answers):
    """It changes nothing on a table that holds no count matrix."""

    @property
    def _sizes(self) -> Sizes | None:
        return next((m for m in self.model_.decoder.modules() if isinstance(m, Sizes)), None)

    def _at_own_size(self, cells: Tensor, batch: Batch) -> Tensor:
        if (sizes := self._sizes) is None:
            return cells
        rows = batch.to(sizes.means.device, cells.dtype)
        return sizes.scale(cells.to(rows.values), sizes(rows.values, rows.mask)).to(cells)

    def _reconstruct(self, batch: Batch) -> Tensor:
        return self._at_own_size(super()._reconstruct(batch), batch)

    def _best_cells(self, batch: Batch) -> Tensor:
        return self._at_own_size(super()._best_cells(batch), batch)

    def _drawn_cells(self, batch: Batch, draws: int) -> Tensor:
        if (sizes := self._sizes) is None:
            return super()._drawn_cells(batch, draws)
        counted = batch.observed[:, sizes.columns].any(1, keepdim=True)
        size = sizes(batch.values, batch.mask).where(counted, sizes.draw([batch.n_rows]))
        # A network draws (rows, draws) at once, and a mixture (components, rows).
        with drawing_at(size[:, None] if isinstance(self.model_.decoder, Decoder) else size):
            return super()._drawn_cells(batch, draws)

    def _own_completions(self, batch: Batch, draws: int) -> Tensor:
        if self._sizes is None or isinstance(self.model_.decoder, Decoder):
            return super()._own_completions(batch, draws)
        # A mixture draws each row's counts at its own size, so rows can share no draws.
        rows = zip(batch.chunks(1), row_seeds(batch, self.seed_), strict=True)
        return torch.cat([self._completions(row, draws, seed) for row, seed in rows]).to(
            batch.values
        )

    def _cell_surprise(self, batch: Batch) -> Tensor:
        if self._sizes is None or not isinstance(self.model_.decoder, Decoder):
            return super()._cell_surprise(batch)
        return Answers._cell_surprise(self, batch)  # leaving a count out would change the size
