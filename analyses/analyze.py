"""The whole job: a table in, and a folder of fitted models with their report out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..ppl_models.errors import InputError
from .compare_guides import GuideComparison, compare_guides
from .compare_models import ModelComparison
from .estimators.base import Estimator, device_from, seed_from
from .estimators.vae import VAE
from .families import FAMILIES, new_estimator
from .journal import Journal
from .report.build import Report, write_report
from .report.subject import Subject, digest
from .split import choose_columns, find_types, held_out
from .tables.folders import check_target, replacing
from .tables.frames import as_frame
from .tables.read import read_table
from .tables.schema import Schema
from .tables.write import write_csv


@dataclass(frozen=True, repr=False)
class Analysis(Report):
    """What `analyze` wrote, with the fitted objects behind it."""

    models: dict[str, Estimator]
    ranking: ModelComparison | None
    guides: GuideComparison | None
    held_out: np.ndarray  # for each row of the table, whether it was kept for testing


def analyze(
    table: Any,
    out: str | PathLike[str],
    label: Any = None,
    columns: Any = None,
    exclude: Any = None,
    random_state: Any = 0,
    *,
    column_types: Mapping[Any, str] | None = None,
    models: Sequence[str] | Mapping[str, Estimator] = tuple(FAMILIES),
    guides: Mapping[str, Any] | None = None,
    device: str = "cpu",
    title: str | None = None,
    command: str | None = None,
) -> Analysis:
    """Fit each family to most rows of a table or a file, and report on the rest.

    label         a column, or one value for each row; it colours plots and is never fitted
    columns       the columns to fit, if not all; `exclude` names those to leave out
    column_types  overrides of the inferred types, by column
    models        names of families, or estimators by name; a fitted one is used as it is
    guides        arguments for `compare_guides` on the VAE, which must then succeed
    title         what the report calls the data; `command` is how it says to repeat the run
    """
    check_target(out, "analysis")
    device_from(device)
    seed, estimators = seed_from(random_state), _estimators(models)
    source = str(table) if isinstance(table, str | PathLike) else None
    frame = (read_table(source) if source else as_frame(table)).reset_index(drop=True)
    chosen = choose_columns(frame, label, columns, exclude)
    is_test = held_out(chosen.frame, seed)
    train, test = chosen.frame[~is_test], chosen.frame[is_test]
    given = [model.schema_ for model in estimators.values() if hasattr(model, "schema_")]
    schema = given[0] if given else Schema.infer(train, find_types(train, column_types))
    schema.encode(test)  # a bad cell among the held-out rows is refused before any fit

    journal, fitted = Journal(), dict[str, Any]()
    for name, estimator in estimators.items():
        with journal.step(f"Fitting {name}"):
            if not hasattr(estimator, "schema_"):
                estimator.set_params(column_types=schema, random_state=seed, device=device)
                estimator.fit(train)
            fitted[name] = estimator
    if not fitted:
        raise next(iter(journal.errors.values()))

    asked = {"label": label, "columns": columns, "exclude": exclude, "column_types": column_types}
    subject = Subject(
        title=title or (Path(source).name if source else "a table"),
        command=command or _call(source, out, asked | {"random_state": seed}, models),
        data_sha256=digest(frame),
        models=fitted,
        test=test,
        train=None if given else train,
        labels=None if chosen.labels is None else chosen.labels[is_test],
        left_out=chosen.left_out,
        seed=seed,
        journal=journal,
        fitted_elsewhere=bool(given),
    )
    if vae := next((m for m in fitted.values() if guides or isinstance(m, VAE)), None):
        with journal.step("Comparing guides"):
            found = compare_guides(vae, train, subject.diagnosed, **(guides or {}))
            subject = replace(subject, guides=found)
        if guides and subject.guides is None:
            raise journal.errors["Comparing guides"]

    with replacing(out, "analysis") as folder:
        for name, model in fitted.items():
            with journal.step(f"Saving {name}"):
                (model if given else model.calibrate(subject.scored)).save(folder / "models" / name)
        sides = pd.Series(np.where(is_test, "test", "train"), name="side").rename_axis("row")
        write_csv(sides, folder / "tables" / "split.csv", index=True)
        summary = write_report(subject, folder)
    return Analysis(Path(out), summary, fitted, subject.ranking, subject.guides, is_test)


def _estimators(models: Sequence[str] | Mapping[str, Estimator]) -> dict[str, Estimator]:
    if not models:
        raise InputError(f"There is no model to fit; choose from {', '.join(FAMILIES)}.")
    if not isinstance(models, Mapping):
        names = [models] if isinstance(models, str) else models
        return {name: new_estimator(name) for name in names}
    for name in models:
        if not re.fullmatch(r"\w[\w-]*", str(name)):
            raise InputError(f"{name!r} cannot name a model's folder; use letters, digits and -.")
    return {str(name): m if hasattr(m, "schema_") else clone(m) for name, m in models.items()}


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
