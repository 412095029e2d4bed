"""Estimators that give each row a probability, and the diagnostics that follow from it."""

from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...inference.log_weights import Readings, measure
from ...ppl_models.data import Batch
from ...ppl_models.errors import InputError, whole
from ..tables.frames import as_frame
from .base import Estimator, like


class DensityEstimator(Estimator):
    """Log-densities are in nats and in the data's own units; higher is better."""

    exact: ClassVar[bool] = True  # whether `score_samples` is log p(x) itself, or a lower bound

    def _log_evidence(self, batch: Batch) -> Tensor:
        """log p(x) of each scaled row."""
        raise NotImplementedError

    def _elbo(self, batch: Batch) -> Tensor:
        return self._log_evidence(batch)  # the Bayes encoder leaves no gap

    def score_samples(self, X: Any) -> Any:
        """log p(x) for each row, with blank cells marginalised."""
        return self._in_own_units(self._log_evidence, X, "log_evidence")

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

    def diagnose(self, X: Any, draws: int = 1000) -> pd.DataFrame:
        """For each row, the ELBO in its three readings and how well the guide covers p(z | x).

        `elbo` = `log_evidence` − `gap` = `reconstruction` − `rate` = `energy` + `entropy`.
        `ess` is the effective number of the draws, and `khat` is Pareto k̂ of their weights.
        """
        whole(draws, "draws", least=2)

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
        scaled = self._per_row(log_density, self.to_batch(frame)).numpy()
        return like(X, scaled + self.schema_.log_jacobian(frame), name)
