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
from ..inference.isolation import default_settings, isolated
from ..inference.progress import check_time, track
from ..ppl_models.data import Batch
from ..ppl_models.errors import FitError, InputError, number, whole
from .estimators.mixture import GaussianMixture
from .estimators.training_data import training_rows
from .estimators.weights import are_frequencies, row_weights
from .settings import seed_from
from .tables.files.frames import as_frame

FRESH_STARTS, MOST_PASSES, TOLERANCE = 3, 300, 1e-5


@dataclass(frozen=True)
class Bootstrap:
    intervals: pd.DataFrame  # estimate, low and high; by parameter, component and column
    stability: pd.Series  # by component: the mean Jaccard overlap with its match in a refit
    covariances: np.ndarray  # (refits, K, d, d), in the data's own units
    rejected: int  # refits that collapsed, and are left out


@default_settings()
def bootstrap(
    mixture: GaussianMixture,
    X: Any,
    refits: int = 200,
    level: float = 0.95,
    random_state: Any = 0,
    *,
    sample_weight: Any = None,
) -> Bootstrap:
    """Refit the chosen structure and count to resamples of the training rows `X`.

    Each refit tries fresh starts beside the fit itself, so a rival optimum shows as instability.
    `sample_weight` is that of the fit.
    """
    if not isinstance(mixture, GaussianMixture):
        raise InputError(f"bootstrap takes a GaussianMixture, not a {type(mixture).__name__}.")
    check_is_fitted(mixture)
    tail = (1 - number(level, "level", below=1, positive=True)) / 2
    frame, k = as_frame(X), mixture.n_components_
    weights = row_weights(sample_weight, len(frame), mixture.weight_type)
    counted = weights is not None and are_frequencies(np.array(sample_weight), mixture.weight_type)
    batch = training_rows(mixture.schema_, frame, weights).batch.to(mixture.device)
    mass = batch.counts.numpy(force=True)
    shares = mixture._per_row(mixture._codes, batch).numpy()
    values, overlaps, covariances = [], [], []
    with isolated(seed_from(random_state)), mixture._sharing(batch.values.numel()):
        for _ in track(range(whole(refits, "refits", 2)), "Bootstrap"):
            check_time()
            if (refit := _refit(mixture, _resample(batch, counted))) is None:
                continue
            found = refit._per_row(refit._codes, batch).numpy()
            order = linear_sum_assignment(mass * shares[:, :k].T @ found[:, :k], maximize=True)[1]
            before, after = shares.argmax(1)[:, None] == range(k), found.argmax(1)[:, None] == order
            overlaps.append(mass @ (before & after) / (mass @ (before | after)).clip(1e-12))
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


def _resample(batch: Batch, counted: bool) -> Batch:
    """Draw rows with replacement. If the weights have `counted` rows, each of those is drawn."""
    if counted:
        random = np.random.default_rng(int(torch.randint(2**31, ())))
        counts = batch.counts.numpy(force=True)
        drawn = torch.from_numpy(random.multinomial(round(counts.sum()), counts / counts.sum()))
        weights = drawn.to(batch.values)
    else:
        drawn = torch.randint(batch.n_rows, (batch.n_rows,)).bincount(minlength=batch.n_rows)
        weights = drawn.to(batch.values) * batch.counts
    return batch._replace(weights=weights).take(weights > 0)


def _refit(mixture: GaussianMixture, rows: Batch) -> GaussianMixture | None:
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
