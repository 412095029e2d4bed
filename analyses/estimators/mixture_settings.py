"""Reads the settings that say which mixtures to try, and where to start."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...ppl_models.data import Batch
from ...ppl_models.errors import InputError, whole


def count(setting: Any, name: str) -> int | None:
    """A whole number, or None for "auto"."""
    return None if isinstance(setting, str) and setting == "auto" else whole(setting, name)


def several(setting: Any, name: str) -> list[Any]:
    """The values of a setting that may hold one or many."""
    values = list(setting) if isinstance(setting, list | tuple | range | np.ndarray) else [setting]
    if not values:
        raise InputError(f"{name} must hold at least one value, not {setting!r}.")
    return values


def label_shares(labels: Any, batch: Batch) -> Tensor:
    """Responsibilities (K, rows) for the sorted labels. A row with a blank label is in none."""
    if np.shape(labels) != (batch.n_rows,):
        raise InputError(
            f"labels_init must hold one label for each of the {batch.n_rows} rows that are fitted, "
            f"not shape {np.shape(labels)}. Leave out the labels of rows that weigh 0."
        )
    codes, levels = pd.factorize(pd.Series(labels), sort=True)
    if not len(levels):
        raise InputError("labels_init is all blank; label at least one row of each component.")
    return torch.from_numpy(codes == np.arange(len(levels))[:, None]).to(batch.values)
