"""The section on a mixture: how it was chosen, what its clusters are, and how firm they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

from ...inference.isolation import default_settings
from ...ppl_models.data import Batch
from ...ppl_models.errors import FitError
from ..bootstrap import bootstrap, full_covariances, parameters
from ..estimators.mixture import GaussianMixture
from . import findings
from .association import Association, associate
from .blocks import Block, Gallery, Panel, Table
from .plots import COLOURS, GREY, MARKERS, new_plot, plain
from .subject import Subject

SURE = 0.8  # a row whose likeliest component has less than this is uncertain
MOST_STRUCTURES, MOST_PROFILED, MOST_UNCERTAIN = 6, 30, 10
REFITS, MOST_REFITTED = 30, 300_000  # rows × columns × components


def clusters(subject: Subject) -> Iterator[Block]:
    for name, model in subject.models.items():
        if isinstance(model, GaussianMixture):
            yield from _sizes(subject, name, model)
            yield from _pictures(subject, name, model)
            if model.n_components_ > 1:
                yield from _profiles(subject, name, model)
                yield from _uncertain(subject, name, model)


def _sizes(subject: Subject, name: str, model: GaussianMixture) -> Iterator[Block]:
    rows, k = subject.scored, model.n_components_
    found = model.predict(rows)
    table = pd.DataFrame({"weight": model.weights_[:k]}).rename_axis("component")
    table["rows"] = found.value_counts().reindex(table.index, fill_value=0)
    caption = (
        f"The weight of each component of {name}, and how many rows it is the likeliest for, "
        f"out of {subject.describe(rows)}."
    )
    train, refits = subject.train, None
    if train is not None and k > 1 and train.size * k <= MOST_REFITTED:
        try:
            refits = bootstrap(model, train, REFITS, random_state=subject.seed)
        except FitError:
            yield from findings.about_collapse(name)
    if refits is not None:
        table["stability"] = refits.stability
        yield Table(f"intervals_{name}", refits.intervals)
        caption += f" Stability is its mean overlap with its match in {REFITS} bootstrap refits."
    elif k > 1:
        caption += " Their stability was not measured here; see statenc.bootstrap."
    related = None
    if subject.labels is not None:
        related = associate(found.to_numpy(), subject.labels[rows.index], subject.seed)
    if related and not related.measured:
        table = pd.concat([table, related.counts.reindex(table.index, fill_value=0)], axis=1)
        caption += f" The other columns count those rows by '{related.labels.name}'."
    tried = model.selection_.n_components
    yield from findings.about_clusters(name, k, at_limit=tried.min() < k == tried.max())
    if related and k > 1:
        yield from findings.about_label(name, related)
    if refits is not None:
        yield from findings.about_stability(name, refits.stability)
    yield Table(f"clusters_{name}", table, caption)
    yield from _agreement(name, k, related)


def _agreement(name: str, k: int, related: Association | None) -> Iterator[Block]:
    scores: dict[str, float] = {"components": k}
    caption = ""
    if related:
        what = "quartiles" if related.measured else "share of each value"
        about = f"The {what} of '{related.labels.name}' in each component, and in all the rows."
        yield Table(f"label_{name}", related.by_component(), about)
        scores |= {"cramers_v": related.cramers_v, "p_value": related.p_value}
        caption = (
            "Cramér's V is 0 by chance and 1 for a perfect relation. The p-value is from "
            "shuffling the label, and takes the rows as independent."
        )
    if related and not related.measured:
        pair = related.labels, related.components
        scores |= {"purity": related.purity, "commonest_share": related.commonest_share}
        scores["adjusted_rand"] = adjusted_rand_score(*pair)
        scores["adjusted_mutual_information"] = adjusted_mutual_info_score(*pair)
        caption += (
            " Purity is the share of rows with their component's commonest label, and is never "
            "below commonest_share. The adjusted scores are 1 if the components are the labels, "
            "and can be near 0 even where the rates differ widely."
        )
    agreement = pd.DataFrame(scores, pd.Index([name], name="model"))
    yield Table(f"agreement_{name}", agreement, caption, in_summary=True)


def _pictures(subject: Subject, name: str, model: GaussianMixture) -> Iterator[Block]:
    if len(model.selection_) > 1 and "criterion_value" in model.selection_:
        yield Gallery(
            [Panel.of(plot_selection(model), f"The criterion for each candidate of {name}.")],
            "The leading covariance structures, by number of components. Lower is better, and the "
            "ring marks the choice. Rejected candidates are left out.",
        )
    if model.continuous_columns_ and subject.schema.image_shape is None:
        yield Gallery(
            [Panel.of(plot_ellipses(model, subject.plotted), f"The components of {name}.")],
            "Held-out rows by their likeliest component, in the columns that part the components "
            "most. An ellipse holds 90% of its component.",
        )


def _profiles(subject: Subject, name: str, model: GaussianMixture) -> Iterator[Block]:
    if subject.schema.image_shape:
        return
    k = model.n_components_
    each = torch.eye(k, len(model.get_feature_names_out()))
    scaled = model._per_row(lambda chunk: model._decode(chunk.values), Batch(each))
    typical = subject.schema.decode(scaled)
    coded = np.array([feature.levels > 0 for feature in subject.schema.features])
    spread = np.minimum(scaled.std(0).numpy(), np.where(coded, 0.5, np.inf))  # codes have no scale
    telling = np.argsort(-spread, kind="stable")[:MOST_PROFILED]
    profile = typical[[subject.schema.fitted[j] for j in telling]].map(_short).T
    caption = (
        "Each component's mean or commonest category, in the table's own units. The columns that "
        "differ most come first."
    )
    yield Table(f"profiles_{name}", profile.rename_axis("column").add_prefix("component "), caption)
    yield Table(f"parameters_{name}", parameters(model, np.arange(k)).to_frame("estimate"))


def _uncertain(subject: Subject, name: str, model: GaussianMixture) -> Iterator[Block]:
    shares = model.predict_proba(subject.scored).to_numpy()
    order = np.argsort(-shares, axis=1)[:, :2]
    top = np.take_along_axis(shares, order, 1)
    columns = {"component": order[:, 0], "probability": top[:, 0]}
    table = pd.DataFrame(columns | {"second": order[:, 1], "its_probability": top[:, 1]})
    table = table.set_axis(subject.scored.index).rename_axis("row").sort_values("probability")
    unsure = table[table.probability < SURE]
    yield f"{len(unsure):,} of {len(table):,} rows have no component as likely as {SURE:.0%}."
    if len(unsure):
        yield Table(f"uncertain_{name}", unsure[:MOST_UNCERTAIN], "The most uncertain rows.")


def _short(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M}"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def plot_selection(mixture: GaussianMixture) -> Figure:
    """The criterion by covariance structure and number of components."""
    criterion, table = mixture.criterion, mixture.selection_.query("status != 'rejected'")
    values = table.criterion_value
    table = table.assign(behind=values - values[table.status == "chosen"].iloc[0])
    figure, axes = new_plot(
        "The choice of a mixture", "components", f"{criterion} above the choice", 3.3
    )
    leaders = table.groupby("covariance_type").behind.min().nsmallest(MOST_STRUCTURES)
    for place, structure in enumerate(leaders.index):
        line = table[table.covariance_type == structure].sort_values("n_components")
        style: Any = {"color": COLOURS[place], "marker": MARKERS[place % len(MARKERS)]}
        axes.plot(line.n_components, line.behind, markersize=3, label=structure, **style)
    axes.plot(mixture.n_components_, 0, "o", color="black", fillstyle="none", markersize=10)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    return figure


@default_settings()
def plot_ellipses(mixture: GaussianMixture, X: Any) -> Figure:
    """Rows and components in the two continuous columns that part the components most."""
    schema, means, covariances = mixture.schema_, mixture.means_, full_covariances(mixture)
    weights = mixture.weights_[: len(means)]
    between = weights @ np.square(means - weights @ means / weights.sum())
    pair = np.argsort(-between / (weights @ covariances.diagonal(0, 1, 2)), kind="stable")[:2]
    names, batch = [mixture.continuous_columns_[j] for j in pair], mixture.to_batch(X)
    own = (schema.centres + schema.scales * batch.values).masked_fill(~batch.observed, np.nan)
    points = own[:, [schema.fitted.index(name) for name in names]].numpy()
    units = {c.name: {"positive": " (log)", "date": " (s)"}.get(c.type, "") for c in schema.columns}
    x, y = [*(f"{name}{units[name]}" for name in names), "row"][:2]
    figure, axes = new_plot("Components", x, y, 3.4)
    points = np.column_stack([points, np.arange(len(points))])[:, :2]
    labels, turn = np.asarray(mixture.predict(X)), np.linspace(0, 2 * np.pi, 100)
    circle = np.sqrt(-2 * np.log(0.1)) * np.array([np.cos(turn), np.sin(turn)])
    axes.plot(*points[labels < 0].T, "x", color=GREY, markersize=3)
    for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        colour, marker = COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]
        axes.plot(*points[labels == k].T, marker, color=colour, markersize=2.5, alpha=0.6)
        if len(pair) == 1:
            axes.axvline(mean[0], color=colour, linewidth=1)
            continue
        outline = mean[pair, None] + np.linalg.cholesky(covariance[np.ix_(pair, pair)]) @ circle
        axes.plot(*outline, color=colour, linewidth=1)
        axes.annotate(plain(k), mean[pair], fontsize=9, fontweight="bold", ha="center", va="center")
    return figure
