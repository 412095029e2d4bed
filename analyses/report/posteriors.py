"""The report on a comparison of posteriors, with ArviZ's forest, pair and rank plots."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import arviz_plots
import matplotlib.pyplot as plt
import numpy as np
from arviz_base import from_dict
from matplotlib.figure import Figure
from xarray import DataTree

from ..compare_posteriors import PosteriorComparison, flat
from ..journal import Journal
from ..tables.files.write import write_netcdf
from ..tables.folders import check_target, replacing
from .blocks import Block, Code, Finding, Gallery, Panel, Table
from .build import Report, write_page
from .inputs import versions
from .plots import COLOURS, WIDTH, plain

MOST_PARAMETERS, MOST_PAIRED = 10, 3


def report_posteriors(
    found: PosteriorComparison, out: Any, title: str | None, command: str
) -> Report:
    check_target(out, "report")
    builders = {
        "guides": ("Guides", partial(_guides, found)),
        "reference": ("The reference", partial(_reference, found)),
        "reproduce": ("How to reproduce this", partial(_reproduce, found, command)),
    }
    title = title or getattr(found.target.source, "__name__", "a Pyro model")
    journal, best = (
        Journal(),
        "nuts" if "nuts" in found.draws else found.table.elbo.fillna(-np.inf).idxmax(),
    )
    with replacing(out, "report") as folder:
        with journal.step("Writing posterior.nc"):
            write_netcdf(found.to_arviz(best), folder / "posterior.nc")
        facts = {
            "title": title,
            "leader": best,
            "run": {"seed": found.seed, "versions": versions()},
        }
        summary = write_page(builders, facts, journal, folder)
    return Report(Path(out), summary)


def _guides(found: PosteriorComparison) -> Iterator[Block]:
    yield Finding(str(found.verdict), warning="good-enough" not in found.verdict.kinds)
    caption = (
        "The ELBO and the importance-weighted log p(x), in nats; higher is better. Against NUTS, "
        "each guide's worst parameter: the error of its mean in posterior standard deviations, "
        "its ratio of standard deviations, and the largest error in a correlation."
    )
    yield Table("guides", found.table.loc[:, ~found.table.eq("").all()], caption, in_summary=True)
    if len(found.parameters):
        yield Table("parameters", found.parameters, "The same for each parameter.")
    yield Gallery(
        [Panel.of(plot_forest(found), "Each source's intervals for the parameters.")],
        "Central intervals from each source, in the parameters' own units, worst-fitting first. "
        "A good guide's lie where those of NUTS do.",
    )
    if len(_telling(found)) > 1:
        sources = [name for name, draws in found.draws.items() if len(flat(draws)) > 1]
        yield Gallery(
            [
                Panel.of(plot_pair(found, name), f"Pairs of parameters under {name}.")
                for name in sources
            ],
            "Draws of the worst-fitting parameters, two at a time. Compare the slants and shapes.",
        )


def _reference(found: PosteriorComparison) -> Iterator[Block]:
    if len(found.reference):
        caption = "NUTS. R-hat should be at most 1.01, and ess at least 100 for each chain."
        yield Table("reference", found.reference, caption, in_summary=True)
        yield Gallery(
            [Panel.of(plot_rank(found), "Rank plots of the chains.")],
            "Each line is one chain's ranks among all draws. Mixed chains stay in the band.",
        )


def _reproduce(found: PosteriorComparison, command: str) -> Iterator[Block]:
    yield Code(command or f"statenc.compare_posteriors(model, ..., random_state={found.seed})")
    yield f"The versions were {', '.join(f'{name} {v}' for name, v in versions().items())}."


def _telling(found: PosteriorComparison) -> list[str]:
    if found.parameters.empty:
        return list(flat(next(iter(found.draws.values()))).columns)
    errors = found.parameters.query("sd_ratio > 0")
    badness = errors.mean_error.abs() + (1 - errors.sd_ratio).abs() + errors.missed_correlation
    worst = badness.groupby("parameter", sort=False).max().sort_values(ascending=False).index
    return list(worst if len(worst) else found.reference.index)


def _tree(found: PosteriorComparison, source: str, names: list[str], chains: int = 1) -> DataTree:
    """Without chains, every source is thinned or repeated to one length, as ArviZ wants."""
    table = flat(found.draws[source])[names]
    if chains == 1:
        table = table.iloc[np.linspace(0, len(table) - 1, 1000).astype(int)]
    cells = {
        plain(name, 18).replace("/", "|"): table[name].to_numpy().reshape(chains, -1)
        for name in names
    }
    return from_dict({"posterior": cells})


def _figure(plot: Any, data: Any, height: float, **settings: Any) -> tuple[Figure, Any]:
    size = {"figsize": (WIDTH, height), "layout": "constrained"}
    with plt.rc_context({"font.size": 8, "axes.prop_cycle": plt.cycler(color=COLOURS)}):
        collection = plot(data, backend="matplotlib", figure_kwargs=size, **settings)
        if "model" in collection.data.dims:
            collection.add_legend("model", loc="outside lower center", ncols=3, title="")
    figure = collection.viz["figure"].item()
    plt.close(figure)
    return figure, collection


def plot_forest(comparison: PosteriorComparison) -> Figure:
    """ArviZ's forest plot of every source, for the worst-fitting parameters."""
    names = _telling(comparison)[:MOST_PARAMETERS]
    trees = {plain(source, 16): _tree(comparison, source, names) for source in comparison.draws}
    height = 1.2 + len(names) * (0.12 + 0.09 * len(trees))
    figure, _ = _figure(arviz_plots.plot_forest, trees, height, combined=True)
    figure.axes[-1].set_xlabel("value")
    return figure


def plot_pair(comparison: PosteriorComparison, source: str) -> Figure:
    """ArviZ's pair plot of one source, for the worst-fitting parameters."""
    tree = _tree(comparison, source, _telling(comparison)[:MOST_PAIRED])
    figure, _ = _figure(arviz_plots.plot_pair, tree, WIDTH, visuals={"scatter": {"size": 3}})
    figure.suptitle(plain(source), fontsize=10, fontweight="bold")
    return figure


def plot_rank(comparison: PosteriorComparison) -> Figure:
    """ArviZ's rank plot of the chains, for the parameters with the highest R-hat."""
    names = list(comparison.reference.r_hat.fillna(np.inf).nlargest(MOST_PAIRED).index)
    tree = _tree(comparison, "nuts", names, len(comparison.draws["nuts"].diverging))  # type: ignore[arg-type]
    return _figure(arviz_plots.plot_rank, tree, 1.6 * len(names), col_wrap=1)[0]
