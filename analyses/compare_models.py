"""Which model gives new rows the most probability?"""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..inference.progress import track
from ..ppl_models.errors import InputError
from .estimators.base import Estimator
from .estimators.density import DensityEstimator
from .tables.frames import as_frame

CLEAR = 2.0  # a difference of more standard errors than this is not a tie


@dataclass(frozen=True, repr=False)
class ModelComparison:
    """Held-out log p(x), in nats per row and in the data's own units; higher is better."""

    table: pd.DataFrame  # by model, best first; each `difference` is from the best
    rows: pd.DataFrame  # log p(x) by row and model
    left_out: tuple[str, ...] = ()  # autoencoders, which give no bound on log p(x)

    @property
    def verdict(self) -> str:
        best, rest = self.table.index[0], self.table.iloc[1:]
        behind = (rest.difference < -CLEAR * rest.difference_se) | np.isneginf(rest.difference)
        if rest.empty:
            score = self.table.log_evidence.iloc[0]
            bound = "at least " if self.table.lower_bound.iloc[0] else ""
            said = f"{best} gives the held-out rows a log p(x) of {bound}{score:.2f} nats per row."
        elif behind.all():
            lead, error = -rest.difference.iloc[0], rest.difference_se.iloc[0]
            said = (
                f"{best} predicts the held-out rows best, {lead:.2f} nats per row "
                f"(standard error {error:.2f}) ahead of {rest.index[0]}."
            )
        else:
            said = (
                f"{best} scores highest, but these rows cannot tell it from "
                f"{listed(rest.index[~behind])}: the lead is within {CLEAR:g} standard errors."
            )
        if rest.lower_bound.any():
            bounded = listed(rest.index[rest.lower_bound])
            said += f" The score of {bounded} is a lower bound, so its true place may be higher."
        if self.left_out:
            said += f" Autoencoders give no log p(x), which leaves out {listed(self.left_out)}."
        return said

    def __repr__(self) -> str:
        return f"{self.table.round(3)}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        return f"{self.table.round(3).to_html()}<p>{escape(self.verdict)}</p>"


def compare_models(models: Mapping[str, Estimator], test: Any) -> ModelComparison:
    """Rank fitted models by log p(x) on rows that none of them has seen.

    All models score the same rows, so the standard error of a difference is a paired one.
    """
    if not isinstance(models, Mapping) or not all(
        isinstance(m, Estimator) for m in models.values()
    ):
        raise InputError("Give fitted statenc models by name, as in {'vae': vae, 'gmm': gmm}.")
    ranked = {name: m for name, m in models.items() if isinstance(m, DensityEstimator)}
    if not ranked:
        raise InputError(
            "No model here gives log p(x), as autoencoders do not; "
            "add a VAE, a FactorModel or a GaussianMixture."
        )
    _check_comparable(ranked)
    frame = as_frame(test)
    names = track(ranked, "Scoring", len(ranked))
    rows = pd.DataFrame({name: np.asarray(ranked[name].score_samples(frame)) for name in names})
    means = rows.mean(skipna=False).sort_values(ascending=False, kind="stable")
    rows = rows[means.index].set_axis(frame.index)
    with np.errstate(invalid="ignore"):  # a row that a model rules out has no standard error
        behind = rows.sub(rows.iloc[:, 0].to_numpy(), axis=0)
        table = pd.DataFrame(
            {
                "log_evidence": means,
                "difference": means - means.iloc[0],
                "difference_se": behind.sem(skipna=False),
                "difference_median": behind.median(),
                "lower_bound": [not ranked[name].exact for name in means.index],
            }
        )
    left_out = tuple(name for name in models if name not in ranked)
    return ModelComparison(table.rename_axis("model"), rows, left_out)


def _check_comparable(models: Mapping[str, DensityEstimator]) -> None:
    """Densities over different columns, or a density and a probability, have different units."""
    discrete = {}
    for name, model in models.items():
        check_is_fitted(model)
        flags = (feature.discrete for feature in model.schema_.features)
        discrete[name] = dict(zip(model.schema_.fitted, flags, strict=True))
    first, *others = discrete
    for other in others:
        for one, two in ((first, other), (other, first)):
            for column, is_discrete in discrete[one].items():
                if column not in discrete[two]:
                    raise InputError(
                        f"{one} was fitted to the column {column!r} and {two} was not, so their "
                        "scores cannot be compared; fit both to the same columns."
                    )
                if is_discrete and not discrete[two][column]:
                    raise InputError(
                        f"{one} treats {column!r} as discrete and {two} as continuous, so their "
                        "scores cannot be compared; give both the same column_types."
                    )


def listed(names: Any) -> str:
    *first, last = map(str, names)
    return f"{', '.join(first)} and {last}" if first else last
