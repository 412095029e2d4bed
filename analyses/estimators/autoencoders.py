"""Autoencoders: a point-mass guide under a very wide prior. They give no bound on log p(x)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...inference.datasets import Dataset
from ...inference.progress import interrupt
from ...ppl_models.data import Batch
from ...ppl_models.encoders import NewEncoder
from ...ppl_models.errors import choose, number
from ...ppl_models.likelihoods import USUAL, FixedGaussian
from ...ppl_models.point_masses import CORRUPTIONS, Denoising, PointMass
from ...ppl_models.priors import VeryWide
from ...ppl_models.story import Posterior
from .base import ColumnTypes
from .networks import NetworkEstimator


class Autoencoder(NetworkEstimator):
    """Minimises ½‖x − g(f(x))‖² + ‖f(x)‖² / 2S over the scaled rows, with S = 10⁶.

    `sample` decodes draws from one Gaussian fitted to the codes, since the prior says nothing.
    """

    _saved = (*NetworkEstimator._saved, "code_mean_", "code_covariance_")
    _usual = USUAL | dict.fromkeys(FixedGaussian.kinds, FixedGaussian)
    _auto_latent = "bottleneck"

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        likelihood: Any = "auto",
        hidden: Sequence[int] | str = "auto",
        network: Any = "auto",
        activation: Any = "silu",
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        validation_fraction: float | str = "auto",
        blank_fraction: float | str = "auto",
        augment: Callable[[Tensor], Tensor] | None = None,
        scale: bool = True,
        column_types: ColumnTypes = None,
        weight_type: str = "auto",
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self.n_components, self.likelihood = n_components, likelihood
        self.hidden, self.network, self.activation = hidden, network, activation
        self.max_epochs, self.batch_size = max_epochs, batch_size
        self.learning_rate = learning_rate
        self.validation_fraction, self.blank_fraction = validation_fraction, blank_fraction
        self.augment, self.scale, self.column_types = augment, scale, column_types
        self.weight_type, self.random_state, self.device = weight_type, random_state, device

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the mean error on cells hidden from the encoder, in scaled units."""
        errors = np.ma.masked_invalid(self._hidden_errors(X))
        return -float(np.ma.average(errors, weights=sample_weight))

    def _new_prior(self) -> nn.Module:
        return VeryWide(self.n_components_)

    def _new_guide(self, new_encoder: NewEncoder) -> Posterior:
        return PointMass(self.n_components_, new_encoder)

    def _fit(self, data: Dataset) -> None:
        super()._fit(data)

        def sums(rows: Batch) -> list[Tensor]:
            weights = rows.counts.double()
            codes = self._per_row(self._codes, rows).to(weights)
            return [weights.sum(), weights @ codes, codes.T @ (weights[:, None] * codes)]

        # After Ctrl-C nobody waits for another pass.
        n, first, second = (Dataset.of(data.sample) if interrupt().obeyed else data).total(sums)
        self.code_mean_ = (mean := first / n).tolist()
        self.code_covariance_ = (second / n - mean.outer(mean)).tolist()

    def _history_offset(self) -> float:
        return 0.0  # the objective is no log-density of the data

    def _simulate(self, n: int) -> Tensor:
        variances, axes = torch.linalg.eigh(torch.tensor(self.code_covariance_))
        spread = (torch.randn(n, self.n_components_) * variances.relu().sqrt()) @ axes.T
        return self._decode((torch.tensor(self.code_mean_) + spread).to(self.device))


class DenoisingAutoencoder(Autoencoder):
    """An autoencoder that is shown a corrupted row and scored on the clean one.

    `corruption="masking"` hides a share `level` of the cells. `"gaussian"` adds noise whose
    standard deviation is `level` times that of the widest scaled column.
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        corruption: str = "masking",
        level: float = 0.2,
        likelihood: Any = "auto",
        hidden: Sequence[int] | str = "auto",
        network: Any = "auto",
        activation: Any = "silu",
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        validation_fraction: float | str = "auto",
        blank_fraction: float | str = "auto",
        augment: Callable[[Tensor], Tensor] | None = None,
        scale: bool = True,
        column_types: ColumnTypes = None,
        weight_type: str = "auto",
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(
            n_components,
            likelihood=likelihood,
            hidden=hidden,
            network=network,
            activation=activation,
            max_epochs=max_epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            validation_fraction=validation_fraction,
            blank_fraction=blank_fraction,
            augment=augment,
            scale=scale,
            column_types=column_types,
            weight_type=weight_type,
            random_state=random_state,
            device=device,
        )
        self.corruption, self.level = corruption, level

    def _wants_flags(self, data: Dataset) -> bool:
        masks_a_table = self.corruption == "masking" and self.schema_.image_shape is None
        return masks_a_table or super()._wants_flags(data)

    def _new_guide(self, new_encoder: NewEncoder) -> Posterior:
        corruption = choose(CORRUPTIONS, self.corruption, "corruption")
        level = number(self.level, "level", below=1 if self.corruption == "masking" else np.inf)
        return Denoising(self.n_components_, new_encoder, corruption, level)
