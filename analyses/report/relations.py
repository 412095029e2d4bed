"""Predictive checks on whole rows: correlations, and a classifier of real against simulated."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from . import findings
from .blocks import Block, Gallery, Panel, Table
from .plots import BLUE, GREY, new_plot
from .subject import Subject

MOST_COLUMNS, MOST_PAIRS, FEWEST_ROWS = 100, 10, 20


def relations(subject: Subject) -> Iterator[Block]:
    leader = subject.leader
    if leader not in subject.trees or len(subject.checked) < FEWEST_ROWS:
        return
    tree = subject.trees[leader]
    pairs = correlations(tree, subject.error)
    if len(pairs):
        yield from findings.about_correlations(leader, pairs)
        yield Gallery(
            [Panel.of(plot_correlations(tree), "Real against simulated correlations.")],
            f"Each dot is a pair of ordered columns, among at most {MOST_COLUMNS}. Where {leader} "
            "has their relation right, the dot lies near the line.",
        )
        yield Table("correlations", pairs)
        caption = (
            "The rank correlations that are furthest off. A right model stays under by_chance."
        )
        yield Table("worst_correlations", pairs[:MOST_PAIRS], caption)
    test = classifier_test(tree, subject.seed)
    yield from findings.about_classifier(leader, test)
    caption = (
        "How well a random forest tells real rows from simulated ones, on rows that each tree has "
        "not seen. An area under the ROC curve of 0.5 means that it cannot."
    )
    yield Table("classifier", test.to_frame(leader).T.rename_axis("model"), caption, True)


def _tables(tree: xr.DataTree) -> tuple[pd.DataFrame, np.ndarray, list[bool]]:
    """Real rows, simulated tables with the same blanks, and which columns have an order."""
    observed, drawn = (
        tree["observed_data"].to_dataset(),
        tree["posterior_predictive"].to_dataset().variables,
    )
    real = {name: observed.variables[name] for name in observed.data_vars}
    first = next(iter(real.values()))
    if first.ndim == 2:
        frame = pd.DataFrame(first.to_numpy()).add_prefix("pixel ")
        tables, ordered = drawn["image"].to_numpy()[0], [True] * frame.shape[1]
    else:
        frame = pd.DataFrame({v.attrs.get("column", n): v.to_numpy() for n, v in real.items()})
        tables = np.stack([drawn[str(name)].to_numpy()[0] for name in real], -1)
        ordered = [np.size(v.attrs.get("levels", [])) <= 2 for v in real.values()]
    return frame, np.where(frame.isna(), np.nan, tables), ordered


def correlations(tree: xr.DataTree, error: float = 1.0) -> pd.DataFrame:
    """Spearman's correlation of each pair in real and in simulated rows, the worst first."""
    frame, tables, ordered = _tables(tree)
    # Where nearly all rows agree, one row decides a correlation.
    unusual = [cells.count() - cells.value_counts().max() for _, cells in frame.items()]
    varied = np.flatnonzero(ordered & (np.array(unusual) >= FEWEST_ROWS / 2))
    chosen = varied[:: 1 + (len(varied) - 1) // MOST_COLUMNS] if len(varied) else varied
    upper = np.triu_indices(len(chosen), 1)
    real, *simulated = (
        pd.DataFrame(table[:, chosen]).rank().corr().to_numpy()[upper]
        for table in [frame.to_numpy(), *tables]
    )
    drawn, names = pd.DataFrame(simulated), frame.columns[chosen]
    # Twenty tables measure the spread roughly, so it is kept from falling below the textbook's.
    spread = np.fmax(drawn.std(), (1 - drawn.mean() ** 2) / len(frame) ** 0.5)
    limit = norm.isf(findings.RARE / 2 / max(1, len(real))) * error * spread
    table = pd.DataFrame({"real": real, "simulated": drawn.mean(), "by_chance": limit})
    table.insert(2, "difference", table.real - table.simulated)
    table.index = pd.MultiIndex.from_arrays([names[j] for j in upper], names=["column", "other"])
    return table.dropna().sort_values("difference", key=np.abs, ascending=False)


def classifier_test(tree: xr.DataTree, seed: int = 0) -> pd.Series:
    frame, tables, _ = _tables(tree)
    rows, real = np.vstack([frame, tables[0]]), np.repeat([1, 0], len(frame))
    rows = pd.DataFrame(rows).rank(method="dense").to_numpy()  # the forest works in float32
    forest = RandomForestClassifier(100, min_samples_leaf=3, oob_score=True, random_state=seed)
    auc = roc_auc_score(real, forest.fit(rows, real).oob_decision_function_[:, 1])
    # Out-of-bag votes share their trees, which about doubles the variance of Wilcoxon's statistic.
    by_chance = 0.5 + norm.isf(findings.RARE) * (3 * len(frame)) ** -0.5
    return pd.Series({"auc": auc, "by_chance": by_chance})


def plot_correlations(tree: xr.DataTree) -> Figure:
    """Real against simulated rank correlations, from a tree of `to_arviz`."""
    pairs = correlations(tree)
    figure, axes = new_plot("Rank correlations", "in simulated rows", "in real rows", 3.2)
    axes.plot([-1, 1], [-1, 1], color=GREY, linewidth=0.8)
    size = 16 if len(pairs) < 200 else 3
    axes.scatter(pairs.simulated, pairs.real, s=size, color=BLUE, alpha=0.7, linewidths=0)
    return figure
