"""What a row's weight means: a number of identical rows, or only its share of the whole."""

import math
import warnings
from typing import Any

import numpy as np

from ...ppl_models.data import Batch
from ...ppl_models.errors import InputError, choose

WEIGHT_TYPES = dict.fromkeys(("auto", "frequency", "relative"))
LEAST_SURVEY_WEIGHT = 5  # a table of counts has rare rows; a respondent stands for many people


def row_weights(sample_weight: Any, n: int, weight_type: str) -> np.ndarray | None:
    """How many rows each of `n` rows counts as. Relative weights are scaled to a mean of 1."""
    choose(WEIGHT_TYPES, weight_type, "weight_type")
    if sample_weight is None:
        return None
    try:
        weights = np.array(sample_weight, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError("sample_weight must hold a number for each row.") from error
    if weights.shape != (n,):
        raise InputError(f"sample_weight has shape {weights.shape}, but there are {n} rows.")
    if not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
        raise InputError("Each sample weight must be finite and not negative, and not all zero.")
    if are_frequencies(weights, weight_type):
        return weights
    return weights / weights[weights > 0].mean()


def are_frequencies(weights: np.ndarray, weight_type: str) -> bool:
    """Whether the weights count rows. By default, whole numbers do."""
    if weight_type == "auto":
        return bool(np.allclose(weights, weights.round(), rtol=1e-9, atol=0))
    return weight_type == "frequency"


def warn_of_survey_weights(rows: Batch) -> None:
    """Whole numbers are taken as counts of rows, which overstates the evidence of a survey."""
    weights = rows.counts.numpy()
    if np.quantile(weights, 0.05) >= LEAST_SURVEY_WEIGHT and not _is_cross_tabulation(rows):
        warnings.warn(
            f"sample_weight holds whole numbers, so these {rows.n_rows:,} rows count as "
            f"{weights.sum():,.0f}. If they are survey weights, set weight_type='relative'. "
            "If they do count rows, set weight_type='frequency'.",
            stacklevel=2,
        )


def _is_cross_tabulation(rows: Batch) -> bool:
    """Whether no row repeats, and the rows are at least half of all combinations of values."""
    cells = rows.values.masked_fill(~rows.observed, math.inf)
    combinations = math.prod(len(column.unique()) for column in cells.T)
    return combinations <= 2 * rows.n_rows and len(cells.unique(dim=0)) == rows.n_rows
