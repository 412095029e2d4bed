"""Estimators that give each row a probability, and the diagnostics that follow from it."""

from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...inference.conditionals import best_cells, cell_gains, drawn_cells
from ...inference.log_weights import Readings, measure
from ...inference.psis import FEWEST_DRAWS
from ...ppl_models.data import Batch
from ...ppl_models.decoders import Decoder
from ...ppl_models.errors import InputError, whole
from ..tables.frames import as_frame
from .answers import Answers
from .base import like
from .streaming import by_blocks

COMPLETIONS = 16
SUSPECTS = 8  # of a row's cells are left out in earnest, where that takes many draws
MOST_LEFT_OUT = 100  # columns; among more, one cell hardly moves its row's posterior


class DensityEstimator(Answers):
    """Log-densities are in nats and in the data's own units; higher is better."""

    exact: ClassVar[bool] = True  # whether `score_samples` is log p(x) itself, or a lower bound

    def _log_evidence(self, batch: Batch) -> Tensor:
        """log p(x) of each scaled row."""
        raise NotImplementedError

    def _rough_evidence(self, batch: Batch) -> Tensor:
        """The same, where many are to be averaged."""
        return self._log_evidence(batch)

    def _elbo(self, batch: Batch) -> Tensor:
        return self._log_evidence(batch)  # the Bayes encoder leaves no gap

    def _best_cells(self, batch: Batch) -> Tensor:
        return best_cells(self.model_, self._guide_for(batch), batch, self.seed_)

    def _drawn_cells(self, batch: Batch, draws: int) -> Tensor:
        return drawn_cells(self.model_, self._guide_for(batch), batch, draws)

    def _cell_surprise(self, batch: Batch) -> Tensor:
        if batch.values.shape[1] > MOST_LEFT_OUT and isinstance(self.model_.decoder, Decoder):
            return super()._cell_surprise(batch)
        observed, actual = batch.observed, self._log_evidence(batch)
        columns = torch.arange(observed.shape[1], device=observed.device)
        gains, turns = torch.zeros_like(observed).to(actual), columns.expand_as(observed)
        if not self.exact and len(columns) > SUSPECTS:
            rough = cell_gains(self.model_, self._guide_for(batch), batch, self.seed_)
            gains = rough.to(actual).nan_to_num(torch.inf)
            turns = gains.topk(SUSPECTS).indices
        rows = torch.arange(batch.n_rows, device=observed.device)
        for group in turns.T.split(max(1, self._chunk_rows // batch.n_rows)):
            copies, cell = batch.take(rows.repeat(len(group))), columns == group.reshape(-1, 1)
            guess = self._best_cells(Batch(copies.values * ~cell, copies.observed & ~cell))
            mended = Batch(guess.where(cell & copies.observed, copies.values), copies.mask)
            gains[rows, group] = self._log_evidence(mended).view(group.shape) - actual
        return gains.relu()

    def _surprise(self, frame: pd.DataFrame, evidence: Any) -> np.ndarray:
        """A row with blanks gets the mean over its completions, which are rows like any other."""
        batch = self.to_batch(frame)
        scores = np.asarray(self.score_samples(frame) if evidence is None else evidence)
        scores = self._remoteness(batch.values) - scores
        partial = (~batch.observed.all(1)).nonzero()[:, 0]
        for rows in partial.split(self._chunk_rows) if len(partial) else []:
            cells = self._completions(batch.take(rows), COMPLETIONS, self.seed_).flatten(0, 1)
            found = self._per_row(self._rough_evidence, Batch(cells)).numpy()
            found = found + self.schema_.log_jacobian(self.schema_.decode(cells))
            scores[rows.numpy()] = (
                (self._remoteness(cells) - found).reshape(-1, COMPLETIONS).mean(1)
            )
        return scores

    def _remoteness(self, cells: Tensor) -> np.ndarray:
        """Σ z² over the standardised numbers, beyond its usual value.

        A density alone is lenient with a row that is extreme in a direction that the data follow.
        """
        standard = self.schema_.image_shape is None and getattr(self, "scale", True)
        numbers = [standard and feature.kind == "continuous" for feature in self.schema_.features]
        return (cells[:, numbers].double().square() - 1).sum(1).relu().numpy()

    @by_blocks
    def score_samples(self, X: Any) -> Any:
        """log p(x) for each row, with blank cells marginalised."""
        return self._in_own_units(self._log_evidence, X, "log_evidence")

    @by_blocks
    def elbo(self, X: Any) -> Any:
        """The evidence lower bound of each row."""
        return self._in_own_units(self._elbo, X, "elbo")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(np.average(self.score_samples(X), weights=sample_weight))

    def cross_entropy(self, X: Any) -> float:
        """The cross-entropy from the empirical distribution to the model, in nats per row."""
        return -self.score(X)

    def empirical_kl(self, X: Any) -> float:
        """KL(empirical ‖ model), for complete rows of discrete columns."""
        batch = self.to_batch(X)
        if not all(feature.discrete for feature in self.schema_.features):
            raise InputError("KL(empirical ‖ model) is infinite on numbers; use cross_entropy.")
        if not batch.observed.all():
            raise InputError("KL(empirical ‖ model) needs rows without blanks.")
        shares = batch.values.unique(dim=0, return_counts=True)[1].double() / batch.n_rows
        return self.cross_entropy(X) - float(torch.special.entr(shares).sum())

    @by_blocks
    def diagnose(self, X: Any, draws: int = 1000) -> pd.DataFrame:
        """For each row, the ELBO in its three readings and how well the guide covers p(z | x).

        `elbo` = `log_evidence` − `gap` = `reconstruction` − `rate` = `energy` + `entropy`.
        `ess` is the effective number of the draws, and `khat` is Pareto k̂ of their weights.
        """
        whole(draws, "draws", FEWEST_DRAWS)

        def readings(chunk: Batch) -> Tensor:
            exact = self._log_evidence(chunk) if self.exact else None
            found = measure(self.model_, self._guide_for(chunk), chunk, draws, self.seed_, exact)
            return torch.stack(list(asdict(found).values()), 1)

        frame = as_frame(X)
        values = self._per_row(readings, self.to_batch(frame)).double().numpy()
        table = pd.DataFrame(values, frame.index, list(Readings.__dataclass_fields__))
        shifted = ["elbo", "log_evidence", "reconstruction", "energy"]
        table[shifted] += self.schema_.log_jacobian(frame)[:, None]
        return table

    def _in_own_units(self, log_density: Any, X: Any, name: str) -> Any:
        frame = as_frame(X)
        scaled = self._per_row(log_density, self._unread(frame)).numpy()
        return like(X, scaled + self.schema_.log_jacobian(frame), name)
