"""How sure is a mixture of its parameters and its clusters?"""

from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from ..inference.em.loop import Run, load_parameters, race
from ..inference.em.starts import clustered, subsample
from ..inference.isolation import isolated
from ..inference.progress import check_time, track
from ..ppl_models.data import Batch
from ..ppl_models.errors import FitError, InputError, number, whole
from .estimators.mixture import GaussianMixture
from .settings import seed_from

FRESH_STARTS, MOST_PASSES, TOLERANCE = 3, 300, 1e-5


@dataclass(frozen=True)
class Bootstrap:
    intervals: pd.DataFrame  # estimate, low and high; by parameter, component and column
    stability: pd.Series  # by component: the mean Jaccard overlap with its match in a refit
    covariances: np.ndarray  # (refits, K, d, d), in the data's own units
    rejected: int  # refits that collapsed, and are left out


def bootstrap(
    mixture: GaussianMixture, X: Any, refits: int = 200, level: float = 0.95, random_state: Any = 0
) -> Bootstrap:
    """Refit the chosen structure and count to resamples of the training rows `X`.

    Each refit tries fresh starts beside the fit itself, so a rival optimum shows as instability.
    """
    if not isinstance(mixture, GaussianMixture):
        raise InputError(f"bootstrap takes a GaussianMixture, not a {type(mixture).__name__}.")
    check_is_fitted(mixture)
    tail = (1 - number(level, "level", below=1, positive=True)) / 2
    batch, k = mixture.to_batch(X).to(mixture.device), mixture.n_components_
    shares = mixture._per_row(mixture._codes, batch).numpy()
    values, overlaps, covariances = [], [], []
    with isolated(seed_from(random_state)), mixture._sharing(batch.values.numel()):
        for _ in track(range(whole(refits, "refits", 2)), "Bootstrap"):
            check_time()
            if (refit := _refit(mixture, batch)) is None:
                continue
            found = refit._per_row(refit._codes, batch).numpy()
            order = linear_sum_assignment(shares[:, :k].T @ found[:, :k], maximize=True)[1]
            before, after = shares.argmax(1)[:, None] == range(k), found.argmax(1)[:, None] == order
            overlaps.append((before & after).sum(0) / (before | after).sum(0).clip(1))
            values.append(parameters(refit, order))
            covariances.append(full_covariances(refit)[order])
    if len(values) < 2:
        raise FitError("Nearly every resample collapses; use fewer components.")
    low, high = np.quantile(values, [tail, 1 - tail], axis=0)
    return Bootstrap(
        parameters(mixture, np.arange(k)).to_frame("estimate").assign(low=low, high=high),
        pd.Series(np.mean(overlaps, 0), name="stability").rename_axis("component"),
        np.array(covariances),
        refits - len(values),
    )


def _refit(mixture: GaussianMixture, batch: Batch) -> GaussianMixture | None:
    counts = torch.randint(batch.n_rows, (batch.n_rows,)).bincount(minlength=batch.n_rows)
    rows = batch._replace(weights=counts.to(batch.values)).take(counts > 0)
    refit = copy(mixture)
    refit.model_ = model = deepcopy(mixture.model_)
    own = Run({name: value.data for name, value in mixture.model_.named_parameters()})
    fresh = clustered(model, subsample(rows, 2000), FRESH_STARTS)
    best = race(model, [own, *fresh], [rows], MOST_PASSES, TOLERANCE)
    if best.rejection:
        return None
    load_parameters(model, best)
    return refit


def full_covariances(mixture: GaussianMixture) -> np.ndarray:
    """(K, d, d) in the data's own units, whatever the structure."""
    k, d = mixture.means_.shape
    if (gaussians := mixture.model_.decoder.gaussians) is None:
        return np.empty((k, 0, 0))
    scaled = gaussians.covariance.detach().cpu()
    scaled = scaled.expand(-1, d).diag_embed() if scaled.ndim == 2 else scaled
    scales = mixture.schema_.scales[gaussians.columns.cpu()]
    return (scaled * scales.outer(scales)).expand(k, d, d).numpy()


def parameters(mixture: GaussianMixture, order: np.ndarray) -> pd.Series:
    """Each component's weight, and its columns' means, standard deviations and level shares."""
    columns = mixture.continuous_columns_
    sds = np.sqrt(full_covariances(mixture).diagonal(0, 1, 2))
    tables = {
        "weight": pd.DataFrame({"": mixture.weights_[: len(order)]}),
        "mean": pd.DataFrame(mixture.means_, columns=columns),
        "sd": pd.DataFrame(sds, columns=columns),
    }
    if levels := [t.add_prefix(f"{n} = ") for n, t in mixture.level_probabilities_.items()]:
        tables["share"] = pd.concat(levels, axis=1)
    keys = [(p, k, c) for p, t in tables.items() for k in range(len(order)) for c in t.columns]
    values = np.concatenate([table.to_numpy()[order].ravel() for table in tables.values()])
    names = ["parameter", "component", "column"]
    return pd.Series(values, pd.MultiIndex.from_tuples(keys, names=names))
