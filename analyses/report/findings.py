"""The rules that turn tables into a report's opening sentences, and their thresholds."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ...inference.psis import RELIABLE
from ..compare_models import CLEAR, ModelComparison
from .blocks import Finding

FEW_HELD_OUT = 30  # rows
TYPICAL_SHARE = 0.25  # of the mean lead, that the median row should reach
UNRELIABLE_SHARE = 0.25  # of the rows, with k̂ above RELIABLE
UNSTABLE = 0.75  # the mean Jaccard overlap of a cluster with its match in a refit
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
    if facts["held_out_rows"] == facts["training_rows"]:
        yield Finding(
            "These may be the very rows that the model was fitted to, since there are just as "
            "many. If so, they are not held out, and every score flatters it.",
            warning=True,
        )
    if facts["held_out_rows"] < FEW_HELD_OUT:
        yield Finding("So few held-out rows make every score and check rough.", warning=True)


def about_scores(ranking: ModelComparison) -> Iterator[Finding]:
    yield Finding(ranking.verdict)
    for name, second in ranking.table.iloc[1:2].iterrows():
        clear = second.difference < -CLEAR * second.difference_se
        if clear and second.difference_median > TYPICAL_SHARE * second.difference:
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


def about_clusters(name: str, scores: pd.Series, label: Any, at_limit: bool) -> Iterator[Finding]:
    count = int(scores.components)
    text = f"{name} finds {count} component{'s' * (count != 1)}"
    if at_limit:
        text += " (the most that it tried)"
    if "adjusted_rand" in scores and count > 1:
        text += (
            f", and {scores.purity:.0%} of held-out rows have their component's commonest "
            f"'{label}' (adjusted Rand index {scores.adjusted_rand:.2f})"
        )
    yield Finding(f"{text}.")


def about_stability(name: str, stability: pd.Series) -> Iterator[Finding]:
    if shaky := list(stability.index[stability < UNSTABLE]):
        yield Finding(
            f"In {name}, the rows of component{'s' * (len(shaky) > 1)} {_some(shaky)} regroup when "
            "the table is resampled; do not read those as real groups.",
            warning=True,
        )


def about_checks(name: str, distances: pd.DataFrame, what: str) -> Iterator[Finding]:
    limit = distances.by_chance.clip(lower=SMALLEST_MISFIT)
    if misfits := list(distances.index[distances[name] > limit]):
        yield Finding(
            f"Rows simulated from {name} differ from the real ones in {_some(misfits)}; "
            "do not rely on its samples or probabilities there.",
            warning=True,
        )
    else:
        yield Finding(
            f"Taking each {what} alone, rows simulated from {name} show no clear difference "
            "from the real ones."
        )


def _some(names: Sequence[Any], most: int = 4) -> str:
    shown = [str(name)[:60] for name in names[:most]]
    *first, last = shown + ["others"] * (len(names) > most)
    return f"{', '.join(first)} and {last}" if first else last
