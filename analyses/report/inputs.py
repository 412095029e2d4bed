"""The sections on what went in: the data, and how to repeat the run."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import pandas as pd

from ..estimators.factor import FactorModel
from ..families import BASELINE
from ..ranking import ModelComparison, listed
from . import findings
from .blocks import Block, Code, Finding, Table
from .subject import SIMULATED_TABLES, Subject

LIBRARIES = ("statenc", "torch", "pyro-ppl", "numpy", "pandas", "arviz-plots")


def data(subject: Subject) -> Iterator[Block]:
    schema, facts = subject.schema, data_facts(subject)
    columns = _columns(subject)
    if subject.taken.note:
        yield Finding(subject.taken.note)
    yield from findings.about_data(facts, schema.image_shape)
    yield from findings.about_blanks(schema)
    yield from findings.about_outliers(schema, schema.align(subject.test), subject.ordinary)
    yield (
        f"Types, scales and parameters were learnt from {facts['training_rows']:,} training rows. "
        f"Scores and checks use the {facts['held_out_rows']:,} held-out rows, "
        "and are fair as long as those rows had no part in the fit."
    )
    if subject.split:
        for name in (n for n, why in subject.left_out.items() if why == "used to split"):
            yield Finding(f"'{name}' decided which rows were held out, and was not fitted.")
        one = "one fold of " * (subject.split.n_folds > 1 and not subject.other_folds)
        yield f"The rows were parted by {one}{subject.split.how}, with copies of a row on one side."
    if subject.fitted_elsewhere:
        yield Finding(
            "A model came already fitted. If it has seen these rows, its scores flatter it.",
            warning=True,
        )
    if schema.image_shape:
        pixel = schema.features[0].kind
        yield f"Every pixel is fitted. All share one scale and the type '{pixel}'."
        yield Table("columns", columns)
    else:
        telling = columns.loc[:, ~columns.eq("").all()]
        caption = "Each column's type and its blanks among the training rows."
        if "set_aside" in telling:
            caption += " Columns that are not fitted come first, with the reason."
        yield Table("columns", telling, caption)
    if facts["blank_training_cells"] or schema.encode(subject.scored).mask is not None:
        yield (
            "Blank cells are marginalised, not filled in. That assumes they are missing at random: "
            "whether a cell is blank may depend on the rest of its row, but not on its own value."
        )
    factors = any(isinstance(model, FactorModel) for model in subject.models.values())
    if factors and any(feature.discrete for feature in schema.features):
        yield (
            "In the factor model the discrete columns are independent of z, "
            "so it can learn nothing of how they relate to the other columns."
        )
    if subject.labels is not None:
        name = subject.labels.name
        seen = "The model was fitted to it too" if name in schema.fitted else "No model saw it"
        yield f"The label '{name}' colours plots and scores clusters. {seen}."


def data_facts(subject: Subject) -> dict[str, Any]:
    schema = subject.schema
    return {
        "table_rows": subject.taken.n_rows,
        "used_rows": len(subject.taken.frame),
        "training_rows": round(schema.n_rows),
        "held_out_rows": len(subject.test),
        "scored_rows": len(subject.scored),
        "diagnosed_rows": len(subject.diagnosed),
        "checked_rows": len(subject.checked),
        "plotted_rows": len(subject.plotted),
        "simulated_tables": SIMULATED_TABLES,
        "fitted_columns": len(schema.fitted),
        "set_aside": {column.name: column.aside for column in schema.columns if column.aside},
        "blank_training_cells": sum(c.blanks for c in schema.columns if not c.aside),
        "image_shape": schema.image_shape,
        "label": None if subject.labels is None else subject.labels.name,
    }


def next_steps(subject: Subject) -> Iterator[Block]:
    if skipped := subject.journal.skipped:
        yield Finding(f"To keep the budget, {len(skipped)} steps were skipped.", warning=True)
        yield f"Skipped: {'; '.join(skipped)}."
    if "Scoring the models" in skipped:
        yield Finding("No time was left to rank the models; raise the budget.", warning=True)
    if subject.train is None or not subject.ranking:
        return
    leader, refitted = (
        subject.leader,
        not any(step.startswith("Refit") for step in [*skipped, *subject.journal.errors]),
    )
    rows = "the whole sample" if subject.taken.note else "all rows"
    folder = f"models/recommended, refitted to {rows}" if refitted else f"models/{leader}"
    if leader == BASELINE:
        yield Finding(_no_better_than_baseline(subject.ranking))
    else:
        why = ", the simplest of the best-scoring models" * int(
            subject.ranking.table.tied.sum() > 1
        )
        yield Finding(f"Use {leader}{why}. It is saved as {folder}.")
    if subject.taken.note:
        yield "To fit a model to every row of the table, use statenc fit."
    yield "These commands encode rows, fill their blanks, score them and draw new ones:"
    model = folder.partition(",")[0]
    yield Code(
        f"statenc encode {model} DATA\nstatenc impute {model} DATA\n"
        f"statenc score models/{leader} DATA\nstatenc sample {model} -n 1000"
    )
    yield f"models/{leader} has not seen the held-out rows, so it can give tail probabilities."


def _no_better_than_baseline(ranking: ModelComparison) -> str:
    rivals = ranking.table.index.drop(BASELINE)
    if rivals.empty:
        return "No model but the baseline gives log p(x); judge the others by the hidden cells."
    return (
        f"No model beats independent columns clearly on {len(ranking.rows):,} held-out rows. "
        f"The columns may still be related weakly, or in ways that {listed(rivals)} cannot fit."
    )


def reproduce(subject: Subject) -> Iterator[Block]:
    facts = run_facts(subject)
    yield Code(subject.command)
    used = ", ".join(f"{name} {number}" for name, number in facts["versions"].items())
    yield f"The seed was {subject.seed}, and the versions were {used}."
    whose = "sample" if subject.taken.note else "table"
    yield f"The {whose}'s names and cells, as read, have this SHA-256:"
    yield Code(subject.data_sha256)
    yield (
        "The numbers on this page are also in tables/ and summary.json. posterior.nc holds the "
        f"checked rows, with latents and simulated tables from {subject.leader}, for ArviZ."
    )


def run_facts(subject: Subject) -> dict[str, Any]:
    return {
        "command": subject.command,
        "seed": subject.seed,
        "data_sha256": subject.data_sha256,
        "versions": versions(),
    }


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def _columns(subject: Subject) -> pd.DataFrame:
    """The schema's columns and those that it never saw, with the unfitted ones first."""
    described = subject.schema.describe()
    table = described.reindex(pd.Index([*subject.left_out, *described.index], name="column"))
    table["set_aside"] = [*subject.left_out.values(), *described.set_aside]
    text = table.columns.drop("blanks")
    table[text] = table[text].fillna("")
    table["blanks"] = table.blanks.astype("Int64")
    return table.sort_values("set_aside", key=lambda reasons: reasons == "", kind="stable")
