"""Estimators that give each row a probability, and the diagnostics that follow from it."""

from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...inference.conditionals import (
    PARTICLES,
    best_cells,
    cell_gains,
    drawn_cells,
    estimated_evidence,
    own_completions,
)
from ...inference.log_weights import Readings, measure
from ...inference.psis import FEWEST_DRAWS
from ...ppl_models.data import Batch
from ...ppl_models.decoders import Decoder
from ...ppl_models.errors import InputError, whole
from ..tables.files.frames import as_frame
from .anomalies import blame, without
from .answers import MOST_LEFT_OUT, Answers
from .base import like
from .streaming import by_blocks

COMPLETIONS, COMPLETION_DRAWS = 16, 200  # of a row with blanks, and of z for each of those
SUSPECTS = 8  # of a row's cells are left out in earnest, where that takes many draws


class DensityEstimator(Answers):
    """Log-densities are in nats and in the data's own units; higher is better."""

    exact: ClassVar[bool] = True  # whether `score_samples` is log p(x) itself, or a lower bound

    def _log_evidence(self, batch: Batch) -> Tensor:
        """log p(x) of each scaled row."""
        raise NotImplementedError

    def _evidence_for(self, owners: Batch, rows: Batch, draws: int = PARTICLES) -> Tensor:
        """The same, for rows that were made from their `owners`."""
        if self.exact:
            return self._log_evidence(rows)
        guide = self._guide_for(rows)
        return estimated_evidence(self.model_, guide, rows, owners, draws, self.seed_)

    def _elbo(self, batch: Batch) -> Tensor:
        return self._log_evidence(batch)  # the Bayes encoder leaves no gap

    def _best_cells(self, batch: Batch) -> Tensor:
        return best_cells(self.model_, self._guide_for(batch), batch, self.seed_)

    def _drawn_cells(self, batch: Batch, draws: int) -> Tensor:
        return drawn_cells(self.model_, self._guide_for(batch), batch, draws)

    def _own_completions(self, batch: Batch, draws: int) -> Tensor:
        return own_completions(self.model_, self._guide_for(batch), batch, draws, self.seed_)

    def _cell_surprise(self, batch: Batch) -> Tensor:
        if batch.values.shape[1] > MOST_LEFT_OUT and isinstance(self.model_.decoder, Decoder):
            return super()._cell_surprise(batch)
        return blame(batch, self._single_gains, self._joint_gain)

    def _single_gains(self, batch: Batch) -> Tensor:
        observed, actual = batch.observed, self._evidence_for(batch, batch)
        columns = torch.arange(observed.shape[1], device=observed.device)
        gains, turns = torch.zeros_like(observed).to(actual), columns.expand_as(observed)
        if not self.exact and len(columns) > SUSPECTS:
            rough = cell_gains(self.model_, self._guide_for(batch), batch, self.seed_)
            gains = rough.to(actual).nan_to_num(torch.inf)
            turns = gains.topk(SUSPECTS).indices
        rows = torch.arange(batch.n_rows, device=observed.device)
        for group in turns.T.split(max(1, self._chunk_rows // batch.n_rows)):
            copies, cell = batch.take(rows.repeat(len(group))), columns == group.reshape(-1, 1)
            gains[rows, group] = self._mended_evidence(copies, cell).view(group.shape) - actual
        return gains.relu()

    def _joint_gain(self, batch: Batch, cells: Tensor) -> Tensor:
        return self._mended_evidence(batch, cells) - self._evidence_for(batch, batch)

    def _mended_evidence(self, batch: Batch, cells: Tensor) -> Tensor:
        """log p(x), with the expected values in these cells."""
        guess = self._best_cells(without(batch, cells))
        mended = Batch(guess.where(cells & batch.observed, batch.values), batch.mask)
        return self._evidence_for(batch, mended)

    def _cell_blame(self, batch: Batch) -> Tensor:
        return self._cell_surprise(batch)

    def _surprise(self, frame: pd.DataFrame, evidence: Any) -> np.ndarray:
        """−log p(x), which for a row with blanks is the mean over its completions."""
        batch = self.to_batch(frame)
        scores = np.asarray(self.score_samples(frame) if evidence is None else evidence)
        scores = self._remoteness(batch.values) - scores
        if (partial := ~batch.observed.all(1)).any():
            size = max(1, self._chunk_rows // COMPLETIONS)
            found = self._per_row(self._completed_surprise, batch.take(partial), size)
            scores[partial.numpy()] = found.numpy()
        return scores

    def _completed_surprise(self, batch: Batch) -> Tensor:
        cells = self._own_completions(batch, COMPLETIONS).flatten(0, 1)
        owners = batch.take(torch.arange(batch.n_rows).repeat_interleave(COMPLETIONS))
        evidence = self._evidence_for(owners, Batch(cells), COMPLETION_DRAWS).numpy(force=True)
        evidence = evidence + self.schema_.log_jacobian(self.schema_.decode(cells))
        scores = self._remoteness(cells.cpu()) - evidence
        return torch.from_numpy(scores.reshape(-1, COMPLETIONS).mean(1)).to(cells.device)

    def _remoteness(self, cells: Tensor) -> np.ndarray:
        """The excess of Σ z² over its usual value, if the calibrated scores hold that term."""
        if self.calibration_ is None or not self.remoteness_calibrated_:
            return np.zeros(len(cells))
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
