"""The section on a comparison of guides, and its plots."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.stats import gaussian_kde

from ..compare_guides import FITTED, MEANS, GuideComparison
from ..estimators.vae import VAE
from ..ranking import CLEAR
from .blocks import Block, Finding, Gallery, Panel, Table
from .plots import BLUE, COLOURS, GREY, ORANGE, new_plot, plain, plot_khat
from .subject import Subject

LINES = ("-", "--", "-.", ":")


def guides(subject: Subject) -> Iterator[Block]:
    if (found := subject.guides) is None:
        return
    table = _with_fitted(found)
    matters = isinstance(subject.models[subject.leader], VAE)
    yield Finding(
        ("" if matters else "On the VAE, in case you use it. ") + found.verdict,
        warning=matters and found.verdict.kinds[0] != "good-enough",
    )
    yield (
        "The whole model was trained afresh with each guide, so this compares models, not guides: "
        "each has its own log p(x)."
        if found.compares_models
        else "Each guide was fitted afresh to the same frozen model, for the same steps. "
        f"They share one log p(x) (by {found.estimators.used.idxmax()}), so a higher ELBO means "
        f"a smaller gap. '{FITTED}' is the guide that the model came with."
    )
    caption = (
        f"Nats per row, on {len(found.rows) // len(found.table):,} held-out rows. gap_se is mostly "
        "the variation between rows, and gap_mc_se the Monte Carlo error alone. Differences are "
        "from the best, with paired standard errors."
    )
    gaps = [*MEANS, "gap_se", "gap_mc_se", "difference", "difference_se"]
    yield Table("guides", found.table, in_summary=True)
    yield Table("guide_gaps", table[gaps], caption)
    yield Gallery(
        [Panel.of(plot_gaps(found), "Each guide's gap, split in two.")],
        "Shorter is better. The approximation gap is what the family cannot express; the "
        "amortization gap is what the encoder leaves. Lines span two standard errors each way.",
    )
    caption = (
        "The importance weights; how often central intervals hold the true z of simulated rows; "
        "and the cost, in seconds to fit and milliseconds to measure a row."
    )
    yield Table("guide_checks", table.filter(regex="khat|ess|coverage|seconds"), caption)
    yield Table("guides_by_row", found.rows)
    yield Table("guide_ranks", found.ranks)
    khats = found.rows.dropna(subset="elbo").khat.groupby("guide", sort=False)
    yield Gallery(
        [Panel.of(plot_khat(khat, str(n)), f"Histogram of k̂ for {n}.") for n, khat in khats],
        "Right of the line, a guide's tails are too light for importance sampling.",
    )
    yield Gallery(
        [
            Panel.of(plot_calibration(found, of), f"Calibration of each guide's ranks in {of}.")
            for of in ("z", "log_likelihood")
        ],
        "Rows are simulated, and the true value is ranked among a guide's draws. A calibrated "
        "guide stays in the grey band. The prior would pass in z, but not in log p(x|z).",
    )
    rows = found.posteriors.index.unique("row")
    yield Gallery(
        [Panel.of(plot_posterior(found, row), f"The posteriors of row {row}.") for row in rows],
        "Rows whose gap is typical, large and largest. Grey is the true posterior, in the most "
        "used dimensions; each outline holds 90% of a guide's draws.",
    )
    yield from _about_the_model(found)


def _about_the_model(found: GuideComparison) -> Iterator[Block]:
    if found.bounds is not None:
        yield (
            f"On {len(found.bounds)} simulated rows, annealing forwards and backwards leaves "
            f"{max(0, (found.bounds.upper - found.bounds.lower).mean()):.2f} nats "
            "per row between its bounds on log p(x). "
            "For real rows that is only an indication of its error."
        )
        yield Table("evidence_bounds", found.bounds.rename_axis("simulated_row"))
    yield Table("evidence_estimators", found.estimators, in_summary=True)
    caption = (
        f"{found.latents.active.sum()} of {len(found.latents)} dimensions are active: their "
        "posterior mean varies between rows. kl is in nats per row."
    )
    yield Table("latents", found.latents.sort_values("kl", ascending=False), caption, True)
    if len(found.repeats) > 1:
        yield Table("guide_repeats", found.repeats, "The ELBO and the verdict from each seed.")


def _with_fitted(found: GuideComparison) -> pd.DataFrame:
    return pd.concat([found.fitted.to_frame().T, found.table]).rename_axis("guide")


def plot_gaps(comparison: GuideComparison) -> Figure:
    """Each guide's gap as a bar, split into approximation and amortization."""
    table = _with_fitted(comparison).dropna(subset="gap")
    figure, axes = new_plot("Inference gaps", "nats per row", "", 1.4 + 0.35 * len(table))
    places, first = np.arange(len(table)), table.approximation_gap
    axes.barh(places, table.gap.where(first.isna()), color=GREY)
    axes.barh(places, first, color=BLUE, label="approximation")
    axes.barh(places, table.amortization_gap, left=first, color=ORANGE, label="amortization")
    axes.errorbar(table.gap, places, xerr=CLEAR * table.gap_se, fmt="none", color="black")
    axes.set_yticks(places, [plain(name, 18) for name in table.index])
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    return figure


def plot_calibration(comparison: GuideComparison, of: str = "z") -> Figure:
    """How far the ranks of the truth are from uniform, in "z" or in "log_likelihood"."""
    title = "Calibration in " + ("z" if of == "z" else "log p(x|z)")
    figure, axes = new_plot(title, "rank of the truth", "share below, less the expected", 3.2)
    used = comparison.latents.query("active").index
    columns = list(used if len(used) else comparison.latents.index) if of == "z" else [of]
    grid, guides = np.linspace(0, 1, 51), comparison.ranks.groupby("guide", sort=False)
    for place, (_, ranks) in enumerate(guides):
        below = (ranks[columns].to_numpy().reshape(-1, 1) <= grid).mean(0)
        axes.plot(grid, below - grid, **_style(place))
    band = 3 * np.sqrt(grid * (1 - grid) / guides.size().iloc[0])  # about 95% for the whole curve
    axes.fill_between(grid, -band, band, color=GREY, alpha=0.25, linewidth=0)
    _legend(figure, list(comparison.ranks.index.unique("guide")))
    return figure


def plot_posterior(comparison: GuideComparison, row: Any) -> Figure:
    """Each guide over the true posterior, for one of the rows of `comparison.posteriors`."""
    names = list(comparison.latents.kl.nlargest(2).index)
    chosen = comparison.posteriors.xs(row, level="row")[names]
    draws = {name: z.to_numpy().T for name, z in chosen.groupby("source", sort=False)}
    truth = draws.pop("true")
    figure, axes = new_plot(f"Row {row}", names[0], [*names, "density"][1], 3.4)
    low, high = np.quantile(np.hstack([truth, *draws.values()]), [0.002, 0.998], axis=1)
    grid = np.linspace(low - 0.15 * (high - low), high + 0.15 * (high - low), 48).T
    if len(names) == 1:
        axes.hist(truth[0], bins=grid[0], density=True, color=GREY, alpha=0.5)
    else:
        axes.scatter(truth[0], truth[1], s=5, color=GREY, alpha=0.5, linewidths=0)
    for place, z in enumerate(draws.values()):
        density, style = gaussian_kde(z, 0.25), _style(place)
        if len(names) == 1:
            axes.plot(grid[0], density(grid[0]), **style)
            continue
        x, y = np.meshgrid(*grid)
        heights = density([x.ravel(), y.ravel()]).reshape(x.shape)
        plural: Any = {f"{key}s": [value] for key, value in style.items()}
        axes.contour(x, y, heights, [np.quantile(density(z), 0.1)], **plural)
    _legend(figure, list(draws))
    return figure


def _style(place: int) -> dict[str, Any]:
    colour, line = COLOURS[place % len(COLOURS)], LINES[place % len(LINES)]
    return {"color": colour, "linestyle": line, "linewidth": 1.2}


def _legend(figure: Figure, names: list[Any]) -> None:
    lines = [Line2D([], [], **_style(place)) for place in range(len(names))]
    labels = [plain(name, 18) for name in names]
    figure.legend(lines, labels, loc="outside lower center", ncols=2, frameon=False, fontsize=8)
