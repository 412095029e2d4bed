"""The rules that turn tables into a report's opening sentences, and their thresholds."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...inference.psis import RELIABLE
from ..ranking import ModelComparison, listed
from ..tables.schema import Schema
from .association import Association
from .blocks import Finding

FEW_HELD_OUT = 30  # rows
OFTEN_BLANK = 0.3  # of a category's cells
SIGNIFICANT = 0.05  # the p-value below which a label is said to differ between components
TYPICAL_SHARE = 0.25  # of the mean lead, that the median row should reach
UNRELIABLE_SHARE = 0.25  # of the rows, with k̂ above RELIABLE
UNSTABLE = 0.75  # the mean Jaccard overlap of a cluster with its match in a refit
RARE = 0.01  # the chance that a check raises a false alarm, over all its columns or pairs
SMALLEST_CORRELATION, SMALLEST_AUC = 0.15, 0.6  # misfits below these are not worth a warning
SMALLEST_MISFIT = 0.05  # a distance between distributions that is worth a warning


def about_data(facts: dict[str, Any], image_shape: Sequence[int] | None) -> Iterator[Finding]:
    count = facts["fitted_columns"]
    what = f"rows of {count:,} column{'s' * (count != 1)}"
    if image_shape:
        what = f"images of {' × '.join(map(str, image_shape))} pixels"
    text = (
        f"{facts['training_rows']:,} {what} were fitted, "
        f"with {facts['held_out_rows']:,} held out to judge the fit."
    )
    if facts["set_aside"]:
        text += f" Set aside: {_some(list(facts['set_aside']))}."
    yield Finding(text)
    if facts["training_rows"] == facts["held_out_rows"] + facts["table_rows"] - facts["used_rows"]:
        yield Finding(
            "These may be the very rows that the model was fitted to, since there are just as "
            "many. If so, they are not held out, and every score flatters it.",
            warning=True,
        )
    if facts["held_out_rows"] < FEW_HELD_OUT:
        yield Finding("So few held-out rows make every score and check rough.", warning=True)


def about_blanks(schema: Schema) -> Iterator[Finding]:
    often = OFTEN_BLANK * schema.n_rows
    if names := [c.name for c in schema.columns if c.coded and c.blanks > often and not c.aside]:
        yield Finding(
            f"Many cells of {_some(names)} are blank, and are taken as unknown. If a blank there "
            "means 'none', write a word in its place, or filled and simulated rows will be wrong.",
            warning=True,
        )


def about_outliers(schema: Schema, test: pd.DataFrame, ordinary: pd.DataFrame) -> Iterator[Finding]:
    """`ordinary` is `test` with its gross cells blank."""
    if names := [column.name for column in schema.columns if column.gross]:
        yield Finding(
            f"A few training cells of {_some(names)} lie far from all the others, and were not "
            "fitted. Check them for mistakes.",
            warning=True,
        )
    if len(rows := test.index[test.count(axis=1) > schema.align(ordinary).count(axis=1)]):
        yield Finding(
            f"Gross cells in held-out row{'s' * (len(rows) > 1)} {_some(rows)} are left out of the "
            "scores and checks. Check them for mistakes.",
            warning=True,
        )


def about_scores(ranking: ModelComparison) -> Iterator[Finding]:
    yield Finding(ranking.verdict)
    for name, second in ranking.table.iloc[1:2].iterrows():
        if not second.tied and second.difference_median > TYPICAL_SHARE * second.difference:
            yield Finding(
                f"That lead rests on a minority of rows that {name} finds very unlikely: "
                f"the median row's difference is {second.difference_median:+.2f} nats.",
                warning=True,
            )


def about_training(models: pd.DataFrame) -> Iterator[Finding]:
    if unfinished := list(models.index[~models.converged]):
        yield Finding(
            f"Training stopped while {_some(unfinished)} still improved; "
            "a longer fit may score higher.",
            warning=True,
        )


def about_readings(readings: pd.DataFrame) -> Iterator[Finding]:
    for name, row in readings[readings.unreliable > UNRELIABLE_SHARE].iterrows():
        yield Finding(
            f"The guide of {name} misses part of the posterior: k̂ is above {RELIABLE} for "
            f"{row.unreliable:.0%} of rows, so its log p(x) and its gap may both be too low.",
            warning=True,
        )


def about_clusters(name: str, count: int, at_limit: bool) -> Iterator[Finding]:
    limit = " (the most that it tried)" if at_limit else ""
    yield Finding(f"{name} finds {count} component{'s' * (count != 1)}{limit}.")


def about_label(name: str, found: Association) -> Iterator[Finding]:
    """No claim that there is no relation: a test can only fail to show one."""
    label, rows = f"'{found.labels.name}'", f"{len(found.labels):,} held-out rows"
    if min(found.counts.shape) < 2:
        alike = "component" if len(found.counts) < 2 else "value"
        yield Finding(
            f"The {rows} with a {label} all have one {alike}, "
            f"so they cannot show how it goes with the components of {name}."
        )
        return
    p = "p < 0.001" if found.p_value < 0.001 else f"p = {found.p_value:.2g}"
    if found.p_value > SIGNIFICANT:
        yield Finding(
            f"In {rows}, {label} differs between the components of {name} no more than chance "
            f"allows ({p}). More rows might show a relation. {_contrast(found)}"
        )
        return
    text = (
        f"{label} differs between the components of {name} (Cramér's V {found.cramers_v:.2f}, "
        f"where 0 is no relation and 1 a perfect one; {p} in {rows}). {_contrast(found)}"
    )
    if not found.measured:
        text += (
            f" Guessing it from the component is right for {found.purity:.0%} of these rows, "
            f"and always guessing its commonest value for {found.commonest_share:.0%}."
        )
    yield Finding(text)


def _contrast(found: Association) -> str:
    """The two components that are furthest apart, beside all the rows."""
    table = found.by_component()
    if found.measured:
        what, values = "Its median", table["median"]
        spreads = table.upper_quartile - table.lower_quartile
        apart = [np.ptp(each[found.quotable].to_numpy()) for each in (spreads, values)]
        if apart[0] > 2 * apart[1]:
            what, values = "Its interquartile range", spreads
        spec = ",.5g" if values.dtype.kind == "f" else ""
    else:
        level = found.telling_level
        what, values, spec = f"The share of '{_some([level])}'", table[level], ".0%"
    ranked = values[found.quotable].sort_values(kind="stable")
    low, high = (
        f"{ranked.iloc[end]:{spec}} "
        + ("among the noise" if ranked.index[end] < 0 else f"in component {ranked.index[end]}")
        for end in (0, -1)
    )
    return f"{what} runs from {low} to {high}, and is {values['all']:{spec}} over all."


def about_stability(name: str, stability: pd.Series) -> Iterator[Finding]:
    if shaky := list(stability.index[stability < UNSTABLE]):
        yield Finding(
            f"In {name}, the rows of component{'s' * (len(shaky) > 1)} {_some(shaky)} regroup when "
            "the table is resampled; do not read those as real groups.",
            warning=True,
        )


def about_collapse(name: str) -> Iterator[Finding]:
    yield Finding(
        f"Some components of {name} rest on so few rows that they collapse when the table is "
        "resampled; do not read the smallest as real groups.",
        warning=True,
    )


def about_checks(name: str, distances: pd.DataFrame, what: str) -> Iterator[Finding]:
    limit = distances.by_chance.clip(lower=SMALLEST_MISFIT)
    heavy, parted = (
        distances.index[distances[p] < RARE / len(distances)] for p in ("tails_p", "valley_p")
    )
    if what != "column":  # of a statistic, neither would say what to do
        heavy = parted = heavy[:0]
    if len(heavy):
        yield Finding(
            f"The real rows have heavier tails than {name} in {_some(heavy)}. Look for errors "
            "there, or try a VAE with the student-t likelihood.",
            warning=True,
        )
    if len(parted):
        yield Finding(
            f"{name} misses a mode in {_some(parted)}: it puts rows in a valley where the real "
            "ones are few. A mixture with more components may fit.",
            warning=True,
        )
    if misfits := list(distances.index[distances[name] > limit]):
        yield Finding(
            f"Rows simulated from {name} differ from the real ones in {_some(misfits)}; "
            "do not rely on its samples or probabilities there.",
            warning=True,
        )
    elif not len(heavy) + len(parted):
        yield Finding(
            f"Taking each {what} alone, rows simulated from {name} show no clear difference "
            f"from the real ones. The check could miss a difference of up to {limit.max():.0%} "
            "of the rows."
        )


def about_correlations(name: str, pairs: pd.DataFrame) -> Iterator[Finding]:
    missed = pairs[pairs.difference.abs() > pairs.by_chance.clip(lower=SMALLEST_CORRELATION)]
    for (one, two), pair in missed.iloc[:1].iterrows():
        yield Finding(
            f"{name} misses the correlation of {_some([one, two])}: it is "
            f"{pair.real:.2f} in the real "
            f"rows and {pair.simulated:z.2f} in simulated ones. "
            f"In all, it misses {len(missed):,} of {len(pairs):,} pairs.",
            warning=True,
        )


def about_classifier(name: str, test: pd.Series) -> Iterator[Finding]:
    if test.auc > max(SMALLEST_AUC, test.by_chance):
        yield Finding(
            f"A classifier can tell real rows from those of {name} (AUC {test.auc:.2f}, where 0.5 "
            "is chance), so do not pass its samples off as real.",
            warning=True,
        )


def about_strangest(rows: pd.DataFrame) -> Iterator[Finding]:
    yield Finding(
        f"The strangest held-out row is row {rows.index[0]}, mostly for {rows.cells.iloc[0]}. "
        f"It scores {rows.above_median.iloc[0]:.1f} nats above the median row; some row is always "
        "the strangest."
    )


def _some(names: Sequence[Any], most: int = 4) -> str:
    shown = [str(name)[:60] for name in names[:most]]
    return listed(shown + ["others"] * (len(names) > most))
