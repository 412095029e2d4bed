"""A mixture's parameters, between scaled tensors and scikit-learn's arrays in the data's units."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...inference.em.starts import Known
from ...ppl_models.covariances import STRUCTURES, Structure
from ...ppl_models.errors import InputError
from ...ppl_models.matrices import inverted
from ...ppl_models.mixture import Mixture
from ..tables.schema import Schema


class Units:
    """own value = centre + scale · scaled value, over the continuous columns."""

    def __init__(self, schema: Schema) -> None:
        self.columns = [j for j, feature in enumerate(schema.features) if not feature.discrete]
        self.centres, self.scales = schema.centres[self.columns], schema.scales[self.columns]

    def means(self, model: Mixture) -> np.ndarray:
        if (gaussians := model.decoder.gaussians) is None:
            return np.empty((model.decoder.k, 0))
        return (self.centres + self.scales * gaussians.mean.detach().cpu()).numpy()

    def covariances(self, model: Mixture) -> np.ndarray:
        if (gaussians := model.decoder.gaussians) is None:
            return np.empty((model.decoder.k, 0, 0))
        structure = gaussians.structure
        own = (gaussians.covariance.detach().cpu() * self._squares(structure)).numpy()
        if structure.code == "VII" and torch.equal(gaussians.units.cpu(), self.scales):
            return own[:, 0]
        if structure.code == "EEE":
            return own[0]
        return own.repeat(model.decoder.k, 0) if structure.shared else own

    def start(
        self,
        counts: list[int],
        names: list[str],
        weights: Any,
        means: Any,
        covariances: Any,
        precisions: Any,
    ) -> Known:
        """Check the values that a user gave to start from, and scale them."""
        k, d = counts[0], len(self.columns)
        if weights is not None:
            weights = _array(weights, "weights_init", (k,))
            if (weights <= 0).any() or abs(weights.sum() - 1) > 1e-6:
                raise InputError("weights_init must be positive and add up to 1.")
        if means is not None:
            means = (_array(means, "means_init", (k, d)) - self.centres) / self.scales
        if covariances is None and precisions is None:
            return Known(weights, means, None)
        if covariances is not None and precisions is not None:
            raise InputError("Give covariances_init or precisions_init, not both.")
        name = "precisions_init" if covariances is None else "covariances_init"
        if len(names) > 1 or len(counts) > 1:
            raise InputError(f"{name} needs an explicit n_components and covariance_type.")
        structure = STRUCTURES[names[0]]
        spread = self._spread(
            precisions if covariances is None else covariances, name, structure, k
        )
        if covariances is None:
            spread = 1 / spread if structure.diagonal else inverted(spread)[0]
        return Known(weights, means, spread / self._squares(structure))

    def _spread(self, values: Any, name: str, structure: Structure, k: int) -> Tensor:
        """Covariances or precisions with an axis of components, from scikit-learn's shapes."""
        d = len(self.columns)
        each = () if structure.code == "VII" else (d,) if structure.diagonal else (d, d)
        spread = _array(values, name, each if structure.code == "EEE" else (k, *each))
        spread = spread.reshape(-1, *(each or (1,)))
        if structure.diagonal:
            valid = bool((spread > 0).all())
        else:
            valid = not torch.linalg.cholesky_ex(spread).info.any()
            sizes = spread.diagonal(0, 1, 2).sqrt()
            skew = (spread - spread.mT) / sizes[:, None] / sizes[..., None]
            valid = valid and bool((skew.abs() < 1e-6).all())
        if not valid:
            raise InputError(f"{name} must be symmetric and positive definite.")
        return spread

    def _squares(self, structure: Structure) -> Tensor:
        return self.scales.square() if structure.diagonal else self.scales.outer(self.scales)


def _array(values: Any, name: str, shape: tuple[int, ...]) -> Tensor:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers, of shape {shape}.") from error
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers.")
    return torch.from_numpy(array)
