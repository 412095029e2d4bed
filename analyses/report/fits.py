"""The sections on the fits: their scores, their training, and the quality of their guides."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...inference.psis import RELIABLE
from ..estimators.autoencoders import Autoencoder
from ..estimators.base import Estimator
from ..families import BASELINE
from . import findings
from .blocks import Block, Gallery, Panel, Table
from .plots import plot_khat, plot_ranking, plot_training
from .subject import Subject

DRAWS, EXACT_DRAWS = 1000, 100  # a Bayes encoder needs draws only to split its ELBO into terms
READINGS = ["elbo", "log_evidence", "gap", "reconstruction", "rate", "energy", "entropy"]


def scores(subject: Subject) -> Iterator[Block]:
    if not (ranking := subject.ranking) or ranking.table.empty:
        return
    rows = subject.describe(subject.scored[: len(ranking.rows)])
    if ranking.folds > 1:
        rows = f"{len(ranking.rows):,} rows, each held out in one of {ranking.folds} folds"
    yield from findings.about_scores(ranking)
    yield (
        f"A model's score is the mean of log p(x) over {rows}, in nats "
        "and in the data's own units. Higher is better; minus the score is the cross-entropy."
    )
    caption = (
        "Each difference is from the best model: its mean, paired standard error and median. "
        "A lower bound comes from importance sampling; the other scores are exact. "
        "Its slack is how much higher the truth may be."
    )
    yield Table("scores", ranking.table, caption, in_summary=True)
    yield Table("scores_by_row", ranking.rows.rename_axis("row"))
    if len(ranking.table) > 1:
        yield Gallery(
            [Panel.of(plot_ranking(ranking.table), "Each model's distance behind the best.")],
            "Further right is better. A bar spans two standard errors each way, and one that "
            "reaches zero is a tie. An arrowhead marks a lower bound.",
        )
        if any(feature.kind == "proportion" for feature in subject.schema.features):
            yield (
                "Where many values lie exactly at an end of their range, as background pixels do, "
                "a density gains most by being sharp there. Read this order with the checks below."
            )


def hidden_cells(subject: Subject) -> Iterator[Block]:
    if (ranking := subject.ranking) and len(ranking.hidden) > 1:
        caption = (
            "A fifth of each held-out row's cells were hidden, and each "
            "model guessed them. Lower is "
            "better. A number counts its squared error in scaled units, and a wrong category 1."
        )
        yield Table("hidden_cells", ranking.hidden, caption, in_summary=True)


def autoencoders(subject: Subject) -> Iterator[Block]:
    rows = subject.scored
    errors = {
        name: (model.n_components_, model.reconstruction_error(rows).mean())
        for name, model in subject.models.items()
        if isinstance(model, Autoencoder)
    }
    if not errors:
        return
    if baseline := subject.models.get(BASELINE):
        errors[BASELINE] = 0, baseline.reconstruction_error(rows).mean()
    names = ["components", "reconstruction_error"]
    table = pd.DataFrame(errors.values(), pd.Index(errors, name="model"), names)
    yield (
        "An autoencoder's guide is a point mass, which gives no bound on log p(x). "
        f"It is judged by hidden cells, and by reconstruction on {subject.describe(rows)}."
    )
    caption = (
        "Mean error per cell; lower is better. A number counts its squared error, and a wrong "
        "category counts 1. It is in the data's own units, so the widest column leads it."
    )
    if baseline:
        caption += f" '{BASELINE}' guesses each column's mean or commonest category."
    yield Table("autoencoders", table, caption, in_summary=True)


def training(subject: Subject) -> Iterator[Block]:
    models = subject.models
    table = pd.DataFrame(map(_about, models.values()), pd.Index(models, name="model"))
    yield from findings.about_training(table)
    caption = "What was fitted. Passes are over the training rows."
    yield Table("models", table, caption, in_summary=True)
    histories = pd.concat({name: m.history_ for name, m in models.items()}, names=["model"])
    yield Table("training", histories.droplevel(1))
    for name, model in models.items():
        if (selection := getattr(model, "selection_", None)) is not None:
            yield Table(f"selection_{name}", selection.rename_axis("candidate"))
    curves = {name: model for name, model in models.items() if np.ptp(model.history_.train) > 1e-9}
    if curves:
        yield Gallery(
            [Panel.of(plot_training(m, n), f"Training curve of {n}.") for n, m in curves.items()],
            "Each curve should rise and level off; a fit of one step has none. Validation rows are "
            "taken from the training rows, and the black dot marks the state that was kept. "
            "The first steps may lie below the axis.",
        )


def readings(subject: Subject) -> Iterator[Block]:
    models = {name: m for name, m in subject.densities.items() if m.n_components_}
    if not models:
        return
    draws = {name: EXACT_DRAWS if m.exact else DRAWS for name, m in models.items()}
    found = {n: m.diagnose(subject.diagnosed, draws[n]) for n, m in models.items()}
    rows = pd.concat(found, names=["model", "row"])
    means = rows.groupby("model", sort=False)[READINGS].mean()
    yield (
        "The ELBO is one number with three readings: log_evidence − gap, reconstruction − rate, "
        "and energy + entropy. The gap is KL(q(z|x) ‖ p(z|x)), what the guide loses against the "
        "Bayes encoder. The rate is KL(q(z|x) ‖ p(z)), what the code says about its row."
    )
    caption = f"Nats per row, over {subject.describe(subject.diagnosed)}."
    yield Table("elbo", means, caption, in_summary=True)
    yield Table("elbo_by_row", rows)
    if exact := [name for name, model in models.items() if model.exact]:
        yield (
            f"The guide of {' and of '.join(exact)} is the Bayes encoder. "
            "It leaves no gap and its weights are constant, so there is no k̂ to estimate."
        )
    if inexact := {name: part for name, part in found.items() if name not in exact}:
        weights = [_about_weights(part) | {"draws": draws[n]} for n, part in inexact.items()]
        table = pd.DataFrame(weights, pd.Index(inexact, name="model"))
        yield from findings.about_readings(table)
        caption = (
            "The importance weights: how many of the draws count (ess, the mean effective sample "
            f"size), Pareto k̂, and the share of rows whose k̂ is above {RELIABLE} (unreliable)."
        )
        yield Table("weights", table, caption, in_summary=True)
        yield Gallery(
            [
                Panel.of(plot_khat(p.khat, n), f"Histogram of k̂ for {n}.")
                for n, p in inexact.items()
            ],
            "Right of the line, the guide's tails are too light for importance sampling. "
            "One row's k̂ is noisy, so judge the bulk. Values off the axis count at its ends.",
        )


def _about(model: Estimator) -> dict[str, object]:
    structure = getattr(model, "noise", "") and f"{model.get_params()['noise']} noise"
    if covariance := getattr(model, "covariance_type_", None):
        structure = f"{covariance} covariance"
    elif (hidden := getattr(model, "hidden_", None)) is not None:
        structure = f"hidden layers {', '.join(map(str, hidden))}" if hidden else "linear"
    return {
        "estimator": type(model).__name__,
        "components": model.n_components_,
        "structure": structure,
        "passes": model.n_iter_,
        "converged": bool(model.converged_),
    }


def _about_weights(rows: pd.DataFrame) -> dict[str, float]:
    unreliable = 1 - (rows.khat <= RELIABLE).mean()  # a NaN is unreliable too
    return {"ess": rows.ess.mean(), "khat_median": rows.khat.median(), "unreliable": unreliable}
