"""The whole job: a table in, and a folder of fitted models with their report out."""

import math
import re
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..inference.isolation import default_settings
from ..inference.progress import check_time, seconds_left, time_limit
from ..ppl_models.errors import InputError, number
from .compare_guides import GuideComparison, compare_guides
from .compare_models import Models, fit_alike, named_estimators, shared_schema, with_baseline
from .estimators.density import DensityEstimator
from .estimators.mixture import GaussianMixture
from .estimators.vae import VAE
from .families import BASELINE, FAMILIES
from .journal import Journal
from .ranking import ModelComparison
from .report.build import Report, write_report
from .report.subject import Subject, digest
from .settings import device_from, seed_from
from .split import choose_columns, find_columns, likely_group, name_or_values
from .tables.files.open import as_source
from .tables.files.samples import Sample
from .tables.files.write import write_csv
from .tables.folders import check_target, replacing

RECOMMENDED = "recommended"
# Under a budget, each stage may take this share of the time that is left when it starts.
FITTING, FOLDS, GUIDES, REFITTING = 0.45, 0.25, 0.45, 0.3
RESERVE = 2.0  # seconds, for the step that is running and for writing the folder


@dataclass(frozen=True, repr=False)
class Analysis(Report):
    """What `analyze` wrote, with the fitted objects behind it."""

    models: dict[str, Any]  # as they were measured
    recommended: Any  # the recommended one, refitted to all rows; None if there was no time
    ranking: ModelComparison | None
    guides: GuideComparison | None
    held_out: np.ndarray  # for each row of the table, whether `models` were tested on it


@default_settings()
def analyze(
    table: Any,
    out: str | PathLike[str],
    label: Any = None,
    columns: Any = None,
    exclude: Any = None,
    random_state: Any = 0,
    *,
    group: Any = None,
    time: Any = None,
    budget: float | None = None,
    column_types: Mapping[Any, str] | None = None,
    models: Models = tuple(FAMILIES),
    guides: Mapping[str, Any] | bool = True,
    device: str = "cpu",
    title: str | None = None,
    command: str | None = None,
) -> Analysis:
    """Fit each family to most rows of a table or a file, and report on the rest.

    A file that is too large to hold is analysed from a random sample of its rows.

    label         a column, or one value for each row; it colours plots and is never fitted
    columns       the columns to fit, if not all; `exclude` names those to leave out
    group, time   a column whose rows stay together; one by which the latest rows are held out
    budget        seconds; fits are cut short and steps are skipped to keep within it
    column_types  overrides of the inferred types, by column
    models        names of families, or estimators by name; a fitted one is used as it is
    guides        whether to compare guides, or arguments for a comparison that must succeed
    title         what the report calls the data; `command` is how it says to repeat the run
    """
    seconds = math.inf if budget is None else number(budget, "budget", positive=True)
    with time_limit(0.95 * seconds - RESERVE):
        check_target(out, "analysis")
        device_from(device)
        seed, estimators = seed_from(random_state), _estimators(models, device)
        opened = as_source(table)
        source = None if opened is None or isinstance(table, np.memmap) else opened.name
        sample = Sample.of(table if opened is None else opened, seed)
        frame, label = sample.frame, name_or_values(sample.frame, label)
        if group is None and time is None:
            named = [label] if np.ndim(label) == 0 else []
            group = likely_group(
                frame, [*named, *find_columns(frame, columns), *(column_types or {})]
            )
        chosen = choose_columns(frame, sample.labels(label), columns, exclude, group, time)
        rows, split, journal = chosen.frame, chosen.split(seed), Journal()
        train, test = rows[split.folds != 0], rows[split.folds == 0]
        given = any(hasattr(model, "schema_") for model in estimators.values())
        fitted = _fit(estimators, train, test, column_types, seed, journal)

        asked = {"label": label, "columns": columns, "exclude": exclude, "random_state": seed}
        asked |= {"group": group, "time": time, "budget": budget, "column_types": column_types}
        subject = Subject(
            title=title or (Path(source).name if source else "a table"),
            command=command or _call(source if opened is not table else None, out, asked, models),
            data_sha256=digest(frame),
            models=fitted,
            test=test,
            train=None if given else train,
            split=split,
            labels=None if chosen.labels is None else chosen.labels[test.index],
            left_out=chosen.left_out,
            taken=sample,
            seed=seed,
            journal=journal,
            fitted_elsewhere=given,
        )
        ranked = {n: estimators[n] for n, m in fitted.items() if isinstance(m, DensityEstimator)}
        if not given and len(ranked) > 1 and not isinstance(guides, Mapping):
            with journal.step("Cross-validating", FOLDS):
                folds = []
                for k in range(1, split.n_folds):
                    fold = fit_alike(ranked, rows[split.folds != k], column_types, seed)
                    check_time()  # a fit that was cut short would be ranked unfairly
                    folds.append((fold, rows[split.folds == k]))
                subject.other_folds = folds
        recommended = None
        if subject.ranking and not given:
            with journal.step(f"Refitting {subject.leader} to all rows", REFITTING):
                refit = _refit(fitted[subject.leader], estimators, rows, column_types)
                check_time()  # cut short, it would be worse than the one that was measured
                recommended = refit
        subject.guides = _guides(subject, train, guides)

        with replacing(out, "analysis") as folder:
            for name, model in fitted.items() if not given else []:
                with journal.step(f"Calibrating {name}", 0.1):
                    model.calibrate(subject.scored)
            for name, model in (fitted | {RECOMMENDED: recommended}).items():
                if model is not None:
                    with journal.step(f"Saving {name}"):
                        model.save(folder / "models" / name)
            sides = {"side": np.where(split.folds == 0, "test", "train"), "fold": split.folds}
            write_csv(
                pd.DataFrame(sides, frame.index.rename("row")),
                folder / "tables" / "split.csv",
                True,
            )
            summary = write_report(subject, folder)
    held_out = np.zeros(sample.n_rows, dtype=bool)
    held_out[test.index] = True
    found = fitted, recommended, subject.ranking, subject.guides, held_out
    return Analysis(Path(out), summary, *found)


def _estimators(models: Models, device: str) -> dict[str, Any]:
    estimators = named_estimators(models)
    for name in estimators:
        if not re.fullmatch(r"\w[\w-]*", name) or name == RECOMMENDED:
            raise InputError(f"{name!r} cannot name a model's folder; use other letters or digits.")
    if any(hasattr(model, "schema_") for model in estimators.values()):
        return estimators
    return {n: model.set_params(device=device) for n, model in with_baseline(estimators).items()}


def _fit(
    estimators: Mapping[str, Any], train: Any, test: Any, types: Any, seed: int, journal: Journal
) -> dict[str, Any]:
    """Fit what is not yet fitted, with one typing. A model that fails is left out."""
    fitted = {name: model for name, model in estimators.items() if hasattr(model, "schema_")}
    schemas = [model.schema_ for model in fitted.values()]
    schema = schemas[0] if schemas else shared_schema(estimators, train, types)
    schema.encode(test)  # a bad cell among the held-out rows is refused before any fit
    waiting = [name for name in estimators if name not in fitted]
    with time_limit(FITTING * seconds_left()):
        for place, name in enumerate(waiting):
            with journal.step(f"Fitting {name}", 1 / max(1, len(waiting) - place - 1)):
                model = clone(estimators[name]).set_params(column_types=schema, random_state=seed)
                fitted[name] = model.fit(train)
    if not fitted.keys() - {BASELINE} and (journal.errors or not fitted):
        raise next(
            iter(journal.errors.values()), InputError("No model fits in this budget; raise it.")
        )
    return fitted


def _refit(measured: Any, estimators: Mapping[str, Any], rows: pd.DataFrame, types: Any) -> Any:
    """The model that the report describes, fitted to all rows with as many components."""
    model = copy(measured).set_params(column_types=shared_schema(estimators, rows, types))
    if isinstance(model, GaussianMixture):
        return model.refit(rows)
    return clone(model).set_params(n_components=measured.n_components_).fit(rows)


def _guides(
    subject: Subject, train: Any, asked: Mapping[str, Any] | bool
) -> GuideComparison | None:
    demanded, step = isinstance(asked, Mapping), "Comparing guides"
    for model in subject.models.values():
        if demanded or (asked and isinstance(model, VAE)):
            with subject.journal.step(step, GUIDES):
                settings: Any = asked if demanded else {}
                return compare_guides(model, train, subject.diagnosed, **settings)
            if demanded and step in subject.journal.errors:
                raise subject.journal.errors[step]
            break
    return None


def _call(source: str | None, out: Any, asked: dict[str, Any], models: Any) -> str:
    """The Python call that repeats a run. Objects in memory appear as variables."""
    words = [repr(source) if source else "table", f"out={str(out)!r}"]
    for key, value in asked.items():
        if value is not None:
            words.append(
                "label=labels" if key == "label" and np.ndim(value) else f"{key}={value!r}"
            )
    if models != tuple(FAMILIES):
        words.append(f"models={models!r}")
    return f"statenc.analyze({', '.join(words)})"
