"""The report's plots. Each returns a figure that pyplot does not know of."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...inference.psis import RELIABLE
from ..estimators.autoencoders import Autoencoder
from ..estimators.base import Estimator
from ..ranking import CLEAR

# Okabe and Ito's colours and three of Tol's, made for colour-blind readers. Shapes differ too.
COLOURS: tuple[str, ...] = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#000000",
)
COLOURS += ("#882255", "#999933", "#332288")
MARKERS = "os^Dv"
BLUE, ORANGE, SKY, GREY = COLOURS[0], COLOURS[1], COLOURS[4], "#999999"
MOST_GROUPS = 12
WIDTH = 3.8  # inches, so that text stays legible on a phone


def new_plot(title: Any, x: Any, y: Any, height: float = 2.9) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height), layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(plain(title), loc="left", fontsize=10, fontweight="bold")
    axes.set_xlabel(plain(x, 48), fontsize=9)
    axes.set_ylabel(plain(y, 48), fontsize=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plain(text: Any, most: int = 36) -> str:
    """A user's text on one short line, with no dollar sign left to start mathtext."""
    line = " ".join(str(text).split())
    return (line if len(line) <= most else line[: most - 1] + "…").replace("$", r"\$")


def is_measurement(labels: pd.Series) -> bool:
    """Whether a label is a number with too many values to stand for groups."""
    if labels.dtype.kind not in "iuf":
        return False
    whole = not (labels % 1 > 0).any()  # whole numbers are often the codes of classes
    return bool(labels.nunique() > (4 * MOST_GROUPS if whole else MOST_GROUPS))


def plot_ranking(table: pd.DataFrame) -> Figure:
    """How far each model in `compare_models(...).table` is behind the best."""
    height = 1.0 + 0.35 * len(table)
    figure, axes = new_plot(
        "Held-out log p(x)", "difference from the best (nats per row)", "", height
    )
    axes.axvline(0, color=GREY, linewidth=0.8)
    for place, row in enumerate(table.itertuples()):
        marker = ">" if row.lower_bound else "o"
        axes.errorbar(row.difference, place, xerr=CLEAR * row.difference_se, fmt=marker, color=BLUE)
    axes.set_yticks(range(len(table)), [plain(name, 16) for name in table.index])
    axes.set_ylim(len(table) - 0.5, -0.5)
    return figure


def plot_training(model: Estimator, title: str | None = None) -> Figure:
    """The objective during the fit, on the training rows and on any validation rows."""
    history, by_gradients = model.history_, "validation" in model.history_
    objective = "ELBO" if by_gradients else "log p(x)"
    y = (
        "−loss per row (scaled units)"
        if isinstance(model, Autoencoder)
        else f"{objective} (nats per row)"
    )
    x = "gradient step" if by_gradients else "EM step"
    figure, axes = new_plot(title or type(model).__name__, x, y, 2.6)
    curves = history.filter(["train", "validation"]).dropna(axis=1, how="all")
    marker = "." if len(history) < 15 else None
    for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
        axes.plot(history.step, curve, color=colour, marker=marker, label=name)
    if "validation" in curves:
        kept = history[history.kept]
        axes.plot(kept.step, kept.validation, "o", color="black", markersize=4)
        axes.legend(frameon=False, fontsize=8)
    settled = curves[history.step >= 0.05 * history.step.max()].to_numpy()
    if by_gradients and np.isfinite(settled).all() and (margin := 0.15 * np.ptp(settled)):
        axes.set_ylim(settled.min() - margin, curves.max().max() + margin)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.ticklabel_format(axis="y", useOffset=False)
    return figure


def plot_khat(khat: Any, title: str = "") -> Figure:
    """The spread of Pareto k̂ over rows. Values beyond the axis are counted at its ends."""
    figure, axes = new_plot(title, "Pareto k̂ (no unit)", "rows", 2.4)
    values = np.asarray(khat, dtype=float)
    low, high = -0.5, min(10.0, np.ceil(values[np.isfinite(values)].max(initial=2.0)))
    shown = np.nan_to_num(values, nan=high).clip(low, high)
    axes.hist(shown, bins=25, range=(low, high), color=BLUE, rwidth=0.9)
    axes.axvline(RELIABLE, color=ORANGE, linestyle="--")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def plot_latent(
    codes: Any, labels: Any = None, title: str = "", values: Any = None, graded: bool = False
) -> Figure:
    """Codes from `transform` as points. More than two dimensions are projected on a plane.

    It is the plane that covaries most with the rows' scaled `values`, or else the plane in which
    the codes spread most. That one is arbitrary when a prior makes them spread equally.
    `graded` shades numbers as measurements, however few their values.
    """
    codes = np.asarray(codes, dtype=float)
    points, x, y = _plane(codes, codes if values is None else np.asarray(values, dtype=float))
    figure, axes = new_plot(title, x, y, height=3.1 if labels is None else 3.6)
    style: dict[str, Any] = {"s": 16 if len(points) < 500 else 6, "alpha": 0.75, "linewidths": 0}
    if labels is None:
        axes.scatter(*points.T, color=BLUE, **style)
    elif is_measurement(labels := pd.Series(labels)) or graded:
        shades = labels.to_numpy(float, na_value=np.nan)
        dots = axes.scatter(points[:, 0], points[:, 1], c=shades, cmap="viridis", **style)
        bar = figure.colorbar(dots)
        bar.set_label(plain(labels.name or "label"), fontsize=9)
        bar.ax.tick_params(labelsize=8)
    else:
        _scatter_groups(figure, axes, points, labels, style)
    return figure


def plot_images(
    grid: Any,
    names: Sequence[str] = (),
    limits: tuple[float, float] | None = None,
    title: str = "",
) -> Figure:
    """Images of shape (rows, columns, h, w[, channels]), with a name for each row."""
    grid = np.asarray(grid, dtype=float)
    if grid.ndim == 5 and grid.shape[2] <= 4 < grid.shape[4]:  # channels first
        grid = np.moveaxis(grid, 2, 4)
    if grid.ndim == 5:
        grid = grid[..., :3] if grid.shape[4] in (3, 4) else grid.mean(4)
    low, high = limits or (np.nanmin(grid), np.nanmax(grid))
    shades = np.nan_to_num((grid - low) / (high - low or 1), nan=0.5).clip(0, 1)
    gaps = [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)][: grid.ndim]
    framed = np.pad(shades, gaps, constant_values=1)
    rows, columns, h, w = framed.shape[:4]
    sheet = framed.swapaxes(1, 2).reshape(rows * h, columns * w, *framed.shape[4:])
    height = (WIDTH - 1.0 * bool(names)) * np.clip(rows * h / (columns * w), 0.15, 2)
    figure, axes = new_plot(title, "", "", height + (0.35 if title else 0.1))
    figure.set_layout_engine("compressed")
    axes.imshow(sheet, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_xticks([])
    axes.set_yticks(h * (np.arange(len(names)) + 0.5), [plain(name, 14) for name in names])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _plane(codes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, str, str]:
    """The codes as points in a plane, and the names of its axes."""
    rows, dimensions = codes.shape
    if dimensions == 1:
        return np.column_stack([codes, np.arange(rows)]), "z1", "row, in the table's order"
    if dimensions == 2:
        return codes, "z1", "z2"
    centred = codes - codes.mean(0)
    covariance = centred.T @ values
    axes = np.linalg.eigh(covariance @ covariance.T).eigenvectors[:, :-3:-1]
    return centred @ axes, f"direction 1 in z ({dimensions} dimensions)", "direction 2"


def _scatter_groups(
    figure: Figure, axes: Axes, points: np.ndarray, labels: pd.Series, style: dict[str, Any]
) -> None:
    """The commonest groups get a colour and a shape; the rest and the blanks are grey."""
    codes, groups = pd.factorize(labels, sort=labels.dtype != object)
    sizes = np.bincount(codes[codes >= 0], minlength=len(groups))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
    names = [plain(groups[code], 14) for code in shown]
    for place, code in enumerate(shown):
        colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)]
        x, y = points[codes == code].T
        axes.scatter(x, y, color=colour, marker=marker, **style)
    if (rest := ~np.isin(codes, shown)).any():
        axes.scatter(*points[rest].T, color=GREY, zorder=0, **style)
        names.append("other or blank")
    figure.legend(
        list(axes.collections),
        names,
        loc="outside lower center",
        ncols=min(6, max(2, 44 // (max(map(len, names)) + 4))),
        frameon=False,
        fontsize=8,
        markerscale=(30 / style["s"]) ** 0.5,
        handletextpad=0.1,
        columnspacing=0.8,
    )
