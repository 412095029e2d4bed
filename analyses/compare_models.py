"""Which model gives new rows the most probability?"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..inference.ais import anneal
from ..inference.isolation import default_settings, isolated
from ..inference.progress import OutOfTime, seconds_left, track
from ..ppl_models.errors import InputError
from ..ppl_models.sizes import matrix_columns
from .estimators.answers import Answers
from .estimators.density import DensityEstimator
from .estimators.training_data import without_outliers
from .families import BASELINE, FAMILIES, new_estimator
from .ranking import ModelComparison, rank
from .settings import seed_from
from .split import choose_columns, find_types, likely_group
from .tables.files.frames import as_frame, is_unnamed
from .tables.files.samples import in_memory
from .tables.schema import Schema

Models = Sequence[str] | Mapping[str, Any]
PART_ROWS = 50
HIDDEN_CELLS = 100_000  # the most that the ranking by hidden cells looks at, in one fold
SLACK_ROWS, SLACK_TEMPERATURES = 30, 200


@default_settings()
def compare_models(
    models: Models,
    test: Any,
    *,
    group: Any = None,
    time: Any = None,
    column_types: Mapping[Any, str] | None = None,
    random_state: Any = 0,
) -> ModelComparison:
    """Rank models by log p(x) on rows that none of them has seen, and by error on hidden cells.

    Fitted models, given by name, are scored on `test`. Unfitted ones, or names of families, are
    joined by a baseline of independent columns and fitted here, to a split of that table.

    group  a column whose rows stay together on one side of the split
    time   a column by which the latest rows are held out
    """
    estimators, seed = named_estimators(models), seed_from(random_state)
    frame = as_frame(in_memory(test, seed))
    fitted = [hasattr(model, "schema_") for model in estimators.values()]
    if any(fitted) and not all(fitted):
        raise InputError("Some of these models are fitted and some are not; give one kind.")
    if all(fitted):
        if time is not None or column_types:
            raise InputError("time and column_types are for models that have yet to be fitted.")
        orders = {m.schema_.names for m in estimators.values() if m.schema_.named}
        if is_unnamed(frame.columns) and len(orders) > 1:
            raise InputError(
                "These models order their columns differently, so an array would mean different "
                "rows to each; give a DataFrame with column names."
            )
        plain = frame.reset_index(drop=True)
        found = ranking_of([(estimators, plain)], choose_columns(plain, group=group).group)
        return replace(found, rows=found.rows.set_axis(frame.index))
    frame = frame.reset_index(drop=True)
    if group is None and time is None:
        group = likely_group(frame, column_types or {})
    chosen = choose_columns(frame, group=group, time=time)
    split, estimators = chosen.split(seed), with_baseline(estimators)
    folds = [
        (chosen.frame[split.folds != k], chosen.frame[split.folds == k])
        for k in range(split.n_folds)
    ]
    fits = [
        (fit_alike(estimators, train, column_types, seed), held)
        for train, held in track(folds, "Folds")
    ]
    return ranking_of(fits, pd.Series(split.groups))


def named_estimators(models: Models) -> dict[str, Any]:
    if not models:
        raise InputError(f"There is no model to fit; choose from {', '.join(FAMILIES)}.")
    names = [models] if isinstance(models, str) else models
    if not isinstance(models, Mapping) and all(isinstance(name, str) for name in names):
        return {name: new_estimator(name) for name in names}
    if not isinstance(models, Mapping) or not all(isinstance(m, Answers) for m in models.values()):
        raise InputError("Give statenc models by name, as in {'vae': vae, 'gmm': gmm}.")
    for name, model in models.items():
        typed = isinstance(model.column_types, Mapping) and model.column_types
        if (typed or not getattr(model, "scale", True)) and not hasattr(model, "schema_"):
            raise InputError(
                "Models that are fitted here share one typing, which would override the "
                f"{'column_types' if typed else 'scale=False'} of {name!r}; give column_types to "
                "this call instead, or fit the models first."
            )
    return {str(name): m if hasattr(m, "schema_") else clone(m) for name, m in models.items()}


def with_baseline(estimators: Mapping[str, Any]) -> dict[str, Any]:
    return {**estimators, BASELINE: estimators.get(BASELINE) or new_estimator(BASELINE)}


def shared_schema(estimators: Mapping[str, Any], train: pd.DataFrame, types: Any) -> Schema:
    """One typing for all. A likelihood that one of them names has its say in it."""
    found = find_types(train, types)
    for model in estimators.values():
        if getattr(model, "likelihood", "auto") != "auto":
            return clone(model).set_params(column_types=found)._infer_schema(train, None)
    return Schema.infer(train, found)


def fit_alike(
    estimators: Mapping[str, Any], train: pd.DataFrame, types: Any, seed: int
) -> dict[str, Any]:
    """Fit copies of the estimators, with one typing from the training rows."""
    shared = {"column_types": shared_schema(estimators, train, types), "random_state": seed}
    return {
        name: clone(model).set_params(**shared).fit(train) for name, model in estimators.items()
    }


def ranking_of(
    fits: Sequence[tuple[Mapping[str, Any], pd.DataFrame]], groups: pd.Series | None
) -> ModelComparison:
    """Pool the held-out rows of some folds. Those after the first may lack the autoencoders."""
    models = fits[0][0]
    densities = {name: m for name, m in models.items() if isinstance(m, DensityEstimator)}
    if not densities and len(models) < 2:
        raise InputError(
            "No model here gives log p(x), as autoencoders do not; "
            "add a VAE, a FactorModel or a GaussianMixture."
        )
    _check_comparable(models)
    # One mistyped cell would outweigh all the others, and make every model tie.
    fits = [(f, without_outliers(next(iter(f.values())).schema_, held)) for f, held in fits]
    first = fits[0][1]
    scores, errors = list[pd.DataFrame](), list[pd.DataFrame]()
    for fold, held in fits:
        stride = 1 + held.size // HIDDEN_CELLS
        for part in track(_parts(held), "Scoring"):
            with suppress(OutOfTime):
                found = {name: np.asarray(fold[name].score_samples(part)) for name in densities}
                if len(fold) == len(models):
                    some = part[::stride]
                    missed = {name: fold[name]._hidden_errors(some) for name in fold}
                    errors.append(pd.DataFrame(missed, some.index))
                scores.append(pd.DataFrame(found, part.index))
    if not scores:
        raise OutOfTime
    rows, hidden = pd.concat(scores), pd.concat(errors)
    if len(scores) > 1:
        rows = rows.sort_index()
    sizes = {name: _size(model) for name, model in densities.items()}
    bounds = {name: (lambda m=m: _slack(m, first)) for name, m in densities.items() if not m.exact}
    return rank(rows, hidden, sizes, bounds, groups, len(fits))


def _parts(held: pd.DataFrame) -> list[pd.DataFrame]:
    """Under a time limit, even samples of the rows. Those that are scored in time then count."""
    count = 1 if seconds_left() == np.inf else max(1, len(held) // PART_ROWS)
    return [held.iloc[start::count] for start in range(count)]


def _size(model: Any) -> int:
    return getattr(model, "n_parameters_", None) or sum(
        p.numel() for p in model.model_.parameters()
    )


def _slack(vae: Any, held: pd.DataFrame) -> float:
    """How much higher a VAE's true score may be: what annealing adds, and its error."""
    batch = vae.to_batch(held[:: 1 + len(held) // SLACK_ROWS]).to(vae.device)
    try:
        with isolated(vae.seed_):
            annealed = anneal(vae.model_, batch, temperatures=SLACK_TEMPERATURES).log_evidence
        gain = pd.Series(annealed.cpu() - vae._per_row(vae._log_evidence, batch))
    except OutOfTime:
        return np.inf
    return float(max(0, gain.mean()) + 2 * np.nan_to_num(gain.sem(), nan=np.inf))


def _check_comparable(models: Mapping[str, Any]) -> None:
    """Scores over different columns, or of a density and a probability, have different units."""
    first, *others = models
    for one, two in ((first, other)[::way] for other in others for way in (1, -1)):
        for reason in _differences(models[one].schema_, models[two].schema_):
            raise InputError(reason.replace("{one}", one, 1).replace("{two}", two, 1))


def _differences(one: Schema, two: Schema) -> Iterator[str]:
    theirs = dict(zip(two.fitted, two.features, strict=True))
    for column, feature in zip(one.fitted, one.features, strict=True):
        if column not in theirs:
            yield (
                f"{{one}} was fitted to the column {column!r} and {{two}} was not, so their "
                "scores cannot be compared; fit both to the same columns."
            )
        elif feature.discrete and not theirs[column].discrete:
            yield (
                f"{{one}} treats {column!r} as discrete and {{two}} as continuous, so their "
                "scores cannot be compared; give both the same column_types."
            )
    if matrix_columns(one.features) and not matrix_columns(two.features):
        yield "{one} scores counts given each row's size and {two} does not; type them alike."
