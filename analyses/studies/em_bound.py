"""EM on a table, with a picture of the bound touching the likelihood at each E-step.

    python -m statenc.analyses.studies.em_bound [DATA] [--out FILE]

An E-step makes the guide q the model's posterior, so the ELBO rises to meet log p(x). An M-step
moves the model to the top of that ELBO, and log p(x), which lies above it, rises at least as far.
"""

import argparse
import io
from copy import deepcopy
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pyro.infer import TraceEnum_ELBO, config_enumerate
from sklearn.datasets import load_iris

from statenc import GaussianMixture, InputError, read_table

COMPONENTS, PASSES, POINTS = 3, 5, 10
MOST_ROWS = 2000


def em_path(table: pd.DataFrame) -> list[GaussianMixture]:
    """The mixture after each pass, from components that start as wide as the whole table."""
    wide = GaussianMixture(1, "full").fit(table).covariances_.repeat(COMPONENTS, 0)
    start = GaussianMixture(COMPONENTS, "full", tol=0, covariances_init=wide, random_state=0)
    return [deepcopy(start).set_params(max_iter=t + 1).fit(table) for t in range(PASSES + 1)]


def bounds(table: pd.DataFrame) -> pd.DataFrame:
    """log p(x) and each E-step's ELBO in nats per row, as the parameters move along EM's path."""
    fits = em_path(table)
    moving, batch = deepcopy(fits[0]), fits[0].to_batch(table)
    guides = [config_enumerate(fit.guide_) for fit in fits]
    elbo = TraceEnum_ELBO(max_plate_nesting=1)
    rows = {}
    for step, pair in enumerate(pairwise(fits), start=1):
        before, after = (fit.model_.state_dict() for fit in pair)
        for share in np.linspace(0, 1, POINTS + 1):
            moving.model_.load_state_dict({k: v.lerp(after[k], share) for k, v in before.items()})
            rows[step + share] = row = {"log p(x)": moving.score(table)}
            for t, guide in enumerate(guides, start=1):
                if -0.7 < step + share - t < 1.5:
                    loss = elbo.loss(moving.model_, guide, *batch)
                    row[f"ELBO {t}"] = moving.offset_ - loss / len(table)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("passes")


def picture(curves: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes, evidence = figure.subplots(), curves["log p(x)"]
    axes.plot(evidence, color="black", label="log p(x)", zorder=3)
    for t in range(1, PASSES + 1):
        bound = curves[f"ELBO {t}"]
        (line,) = axes.plot(bound, label=f"ELBO under the guide of E-step {t}")
        axes.plot(t, bound[t], "o", color=line.get_color(), zorder=4)
        axes.vlines(t + 1, bound[t + 1], evidence[t + 1], color="grey", linestyle=":")
    axes.plot([], color="grey", linestyle=":", label="the gap that an M-step opens")
    axes.set(
        title="Each E-step's bound touches the likelihood, and each M-step climbs that bound",
        xlabel="parameters after this many passes, and on straight lines between them",
        ylabel="nats per row",
    )
    axes.legend(loc="lower right")
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="em_bound", description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", help="a table; iris by default")
    parser.add_argument("--out", type=Path, default=Path("em_bound.png"), help="the picture")
    options = parser.parse_args(arguments)
    out, kind = options.out, options.out.suffix[1:].lower()
    try:
        if out.exists():
            raise InputError(f"{out} already exists; choose another name with --out.")
        if kind not in ("png", "pdf", "svg"):
            raise InputError(f"Cannot draw {out}; give --out a name ending in .png, .pdf or .svg.")
        table = read_table(options.data) if options.data else load_iris(as_frame=True).data
        rows = table.sample(min(len(table), MOST_ROWS), random_state=0)
        curves = bounds(rows)
        picture(curves).savefig(image := io.BytesIO(), format=kind, dpi=150)
        with out.open("xb") as file:
            file.write(image.getvalue())
    except InputError as error:
        parser.exit(2, f"{error}\n")
    except OSError as error:
        parser.exit(2, f"Cannot write {out} ({error.strerror}); choose another path.\n")
    print(curves.loc[range(1, PASSES + 2)].to_string(na_rep="", float_format="{:.4f}".format))
    print(f"Fitted to {len(rows):,} of the {len(table):,} rows. The picture is in {out}.")


if __name__ == "__main__":
    main()
