"""Predictive checks: real rows against tables simulated from the prior."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import from_dict
from arviz_plots import PlotCollection, plot_ppc_dist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.stats import binom

from ...ppl_models.errors import choose
from . import findings
from .blocks import Block, Gallery, Panel, Table
from .plots import SKY, new_plot, plain
from .subject import SIMULATED_TABLES, Subject

MOST_PANELS = 6
MOST_TICKS = 12
OUTERMOST = 0.002


@dataclass(frozen=True)
class Margin:
    """One quantity, over the rows in which it was observed."""

    real: np.ndarray  # (rows,)
    simulated: np.ndarray  # (tables, rows)
    levels: tuple[str, ...] = ()  # the names of the codes, for a category

    @property
    def tails(self) -> float:
        """The chance of so many real rows beyond the simulated rows' outermost 0.2%."""
        low, high = np.quantile(self.simulated, [OUTERMOST / 2, 1 - OUTERMOST / 2])
        beyond = ((self.real < low) | (self.real > high)).sum()
        # The model's own error and that of the quantiles may well double the share.
        return 1.0 if self.levels else float(binom.sf(beyond - 1, len(self.real), 2 * OUTERMOST))

    @property
    def valley(self) -> float:
        """The chance of so few real rows where a middle tenth of the simulated ones lie."""
        cuts = np.quantile(self.simulated, np.linspace(0.2, 0.8, 13))
        low, high = cuts[:-2, None], cuts[2:, None]
        shares = ((low <= self.simulated.ravel()) & (self.simulated.ravel() <= high)).mean(1)
        counts = ((low <= self.real) & (self.real <= high)).sum(1)
        # A valley has its missing rows on both sides; on one side only, they are merely shifted.
        below, expected = (self.real < low).mean(1), (self.simulated.ravel() < low).mean(1)
        between = (expected < below) & (below + counts / len(self.real) < expected + shares)
        deep = between & (counts < shares * len(self.real) / 2)
        chances = binom.cdf(counts, len(self.real), shares)[deep]
        return 1.0 if self.levels else float(min(1, len(counts) * chances.min(initial=1)))

    @property
    def distance(self) -> float:
        """The largest difference in a level's share, or in the share of rows below a value."""
        if not self.levels:
            return ecdf_distance(self.real, self.simulated)
        real, simulated = (
            np.bincount(codes.astype(int).ravel(), minlength=len(self.levels)) / codes.size
            for codes in (self.real, self.simulated)
        )
        return float(np.abs(real - simulated).max())


def ecdf_distance(real: np.ndarray, simulated: np.ndarray) -> float:
    """Kolmogorov's distance. Values that differ only by single-precision rounding count as ties."""
    real, simulated = np.sort(real, None).astype(float), np.sort(simulated, None).astype(float)
    nudge = 1e-5 * (real.std() or simulated.std() or 1.0)
    cuts = np.concatenate([real - nudge, real + nudge])
    shares = [values.searchsorted(cuts) / len(values) for values in (real, simulated)]
    return float(np.abs(shares[0] - shares[1]).max())


def margins(tree: xr.DataTree) -> dict[str, Margin]:
    """The columns in a tree from `to_arviz`; for images, a few statistics of each image."""
    found, dims = {}, set(tree["observed_data"].dims)
    simulated = tree["posterior_predictive"].to_dataset().variables
    for name, real in tree["observed_data"].to_dataset().variables.items():
        if name in dims:
            continue
        drawn = simulated[name].to_numpy().reshape(-1, *real.shape)
        if real.ndim == 2:
            return _image_margins(real.to_numpy(), drawn)
        if (seen := real.notnull().to_numpy()).any():
            levels = tuple(map(str, np.atleast_1d(real.attrs.get("levels", []))))
            margin = Margin(real.to_numpy()[seen], drawn[:, seen], levels)
            found[real.attrs.get("column", str(name))] = margin
    return found


def plot_predictive(tree: xr.DataTree, column: Any) -> Figure:
    """ArviZ's check of one column of a tree from `to_arviz`, or of one statistic of its images."""
    return _plot_margin(choose(margins(tree), str(column), "column"), str(column))


def predictive(subject: Subject) -> Iterator[Block]:
    leader = subject.leader
    if leader not in subject.trees:
        return
    found = {name: margins(tree) for name, tree in subject.trees.items()}
    what = "statistic" if subject.schema.image_shape else "column"
    table = pd.DataFrame({n: {c: m.distance for c, m in each.items()} for n, each in found.items()})
    own, kolmogorov = (
        found[leader].values(),
        math.sqrt(math.log(2 * len(table) / findings.RARE) / 2),
    )
    table["by_chance"] = [min(1.0, kolmogorov * subject.error / len(m.real) ** 0.5) for m in own]
    table["tails_p"], table["valley_p"] = [m.tails for m in own], [m.valley for m in own]
    table = table.sort_values(leader, ascending=False, kind="stable").rename_axis(what)
    yield from findings.about_checks(leader, table, what)
    yield (
        f"Each model simulated {SIMULATED_TABLES} tables, to set against "
        f"{subject.describe(subject.checked)}. No real row was encoded for them, since "
        f"reconstructions would flatter a model. These checks take one {what} at a time."
    )
    yield Gallery(
        [
            Panel.of(_plot_margin(found[leader][name], name), f"Real and simulated {name}.")
            for name in table.index[:MOST_PANELS]
        ],
        f"The {what}s that {leader} fits worst, worst first. Where the model fits, the black "
        "line of the real rows runs among the blue lines of the simulated tables.",
    )
    caption = (
        "Distance between real and simulated rows, from 0 to 1: the largest difference in the "
        "share of rows below a value, or in a category. A right model stays under by_chance. "
        f"The last two are the chances, under {leader}, of such heavy tails and so deep a valley."
    )
    yield Table("checks", table, caption)


def _image_margins(real: np.ndarray, drawn: np.ndarray) -> dict[str, Margin]:
    seen = ~np.isnan(real)
    rows = seen.sum(1) > 1
    real, drawn = real[rows], np.where(seen, drawn, np.nan)[:, rows]

    def statistics(pixels: np.ndarray) -> dict[str, np.ndarray]:
        steps = np.abs(np.diff(pixels))
        return {
            "mean of the pixels": np.nanmean(pixels, -1),
            "spread of the pixels": np.nanstd(pixels, -1),
            "mean step between pixels": np.nansum(steps, -1) / np.isfinite(steps).sum(-1).clip(1),
        }

    simulated = statistics(drawn)
    return {name: Margin(values, simulated[name]) for name, values in statistics(real).items()}


def _plot_margin(margin: Margin, name: str) -> Figure:
    levels = margin.levels
    y = "share of rows" if levels else "share of rows at or below"
    figure, axes = new_plot(
        name, "category" if levels else "value, in the data's own units", y, 2.7
    )
    groups = {"observed_data": margin.real, "posterior_predictive": margin.simulated[None]}
    tree = from_dict({group: {"x": values} for group, values in groups.items()})
    # Given its axes, ArviZ draws there and does not ask pyplot for a figure.
    canvas = xr.Dataset({"figure": np.array(figure, object), "plot": np.array(axes, object)})
    drawn = tree["posterior_predictive"].to_dataset().stack(sample=["chain", "draw"])
    collection = PlotCollection(
        drawn, xr.DataTree(canvas), aes={"overlay_ppc": ["sample"]}, backend="matplotlib"
    )
    bins = {"bins": len(levels), "range": (-0.5, len(levels) - 0.5)} if levels else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # its advice on other plots for categories
        plot_ppc_dist(
            tree,
            kind="hist" if levels else "ecdf",
            num_samples=len(margin.simulated),
            plot_collection=collection,
            visuals={
                "predictive_dist": {"color": SKY},
                "observed_dist": {"color": "black"},
                "title": False,
                "remove_axis": False,
            },
            stats={"predictive_dist": dict(bins), "observed_dist": dict(bins)},
        )
    if levels:
        codes = range(0, len(levels), -(-len(levels) // MOST_TICKS))
        names = [plain(levels[code], 14) for code in codes]
        slant: Any = {"rotation": 35, "ha": "right"} if len("".join(names)) > 30 else {}
        axes.set_xticks(codes, names, **slant)
        axes.set_ylim(bottom=0)
    else:
        axes.plot(margin.real.max(), 1, ".", color="black")  # all there is of a constant's curve
        axes.set_ylim(-0.03, 1.03)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    keys = [Line2D([], [], color=colour) for colour in (SKY, "black")]
    axes.legend(keys, ["simulated", "real"], frameon=False, fontsize=8)
    return figure
