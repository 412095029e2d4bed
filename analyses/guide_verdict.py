"""The rules that turn a comparison of guides into a verdict, with their thresholds."""

from collections.abc import Iterator, Mapping
from typing import Self

import pandas as pd

from ..inference.psis import RELIABLE
from .ranking import CLEAR, listed

SMALL_GAP, SMALL_SHARE = 0.2, 0.05  # a gap is small below these nats, or this share of the rate
NO_INFORMATION = 0.15  # nats of rate, below which z says nothing of its row
# Two fits of one guide may differ by these nats, or by this share of the gap.
SEED_NOISE, SEED_SHARE = 0.03, 0.05
LUCK = 1 / 3  # of an amortization gap may go with another seed, most of all in a short fit


class Verdict(str):
    """Plain words. `kinds` names each conclusion, and the first is on the model's own guide."""

    kinds: tuple[str, ...] = ()

    @classmethod
    def of(cls, sentences: Mapping[str, str]) -> Self:
        verdict = cls(" ".join(sentences.values()))
        verdict.kinds = tuple(sentences)
        return verdict


def on_fitted(
    fitted: pd.Series, table: pd.DataFrame, latents: pd.DataFrame, bounds: pd.DataFrame | None
) -> Iterator[tuple[str, str]]:
    """Is the guide that the model came with good enough, and if not, what should change?"""
    rate, active = fitted[["rate", "refined_rate"]].dropna().iloc[-1], int(latents.active.sum())
    small = max(SMALL_GAP, SMALL_SHARE * rate)
    doubt = 0.0 if bounds is None else float((bounds.upper - bounds.lower).mean())
    gap = f"{fitted.gap:z.2f} nats per row (standard error {fitted.gap_se:.2f})"
    if rate < NO_INFORMATION and fitted.gap < small:
        yield (
            "collapsed",
            f"The latents have collapsed: z carries {rate:z.2f} nats about a row, and {active} of "
            f"{len(latents)} dimensions are active, so no guide can help. Unless the columns are "
            "independent, lower beta, or use warm_up or free_bits.",
        )
    elif not doubt <= max(small, fitted.gap):
        yield (
            "unreliable",
            f"The estimate is unreliable: on simulated rows the bounds on log p(x) lie {doubt:.2f} "
            f"nats apart, against a gap of {gap}. Differences between guides still hold.",
        )
    elif fitted.gap <= small:
        yield (
            "good-enough",
            f"The fitted guide is good enough: its gap is {gap}, below {small:.2f}.",
        )
    elif not fitted.gap > CLEAR * fitted.gap_se:
        yield "unreliable", f"The estimate is unreliable: the gap of {gap} needs more rows."
    elif fitted.amortization_gap >= fitted.approximation_gap:
        yield (
            "encoder",
            "Enlarge or retrain the encoder (hidden, max_epochs), or set refine=True: "
            f"of the fitted guide's gap of {gap}, "
            f"{fitted.amortization_gap:.2f} goes when each row is refined within the same family.",
        )
    elif pd.isna(fitted.approximation_gap):
        yield "gap", f"The fitted guide leaves a gap of {gap}; only a statenc.Guide's can be split."
    else:
        text = (
            f"Use a richer family: of the fitted guide's gap of {gap}, "
            f"{fitted.approximation_gap:.2f} remains when each row is refined."
        )
        left = table.approximation_gap.dropna()
        if len(left) and left.min() < fitted.approximation_gap - _margin(fitted.gap):
            text += f" With {left.idxmin()}, {left.min():z.2f} remains."
        yield "richer-family", text
    if fitted.khat_median > RELIABLE:
        yield (
            "tails",
            f"Its median k̂ is {fitted.khat_median:.2f}, so score_samples understates log p(x).",
        )


def on_guides(table: pd.DataFrame, models: bool) -> Iterator[tuple[str, str]]:
    """Which of the compared guides leads, or with `models` which of their models."""
    failed = table.index[table.failure != ""]
    if len(failed):
        yield "diverged", f"Training diverged for {listed(failed)}."
    table = table.drop(failed).sort_values("difference", ascending=False, kind="stable")
    if len(table) < 2:
        return
    best, rest = table.index[0], table.iloc[1:]
    luck = (LUCK * rest.amortization_gap.fillna(0)).clip(lower=_margin(table.gap.iloc[0]))
    behind = -rest.difference > (CLEAR * rest.difference_se).clip(lower=luck)
    what = "models, each trained with its own guide," if models else "guides"
    if not behind.any():
        yield (
            "tie",
            f"These {what} cannot be told apart: {listed(table.index)} lie within "
            f"{-rest.difference.min():z.2f} nats per row, a tie.",
        )
        return
    leaders, second = [best, *rest.index[~behind]], rest[behind].iloc[0]
    yield (
        "leader",
        f"Of the {what.rstrip(',')}, {listed(leaders)} {'lead' if leaders[1:] else 'leads'}, "
        f"{-second.difference:.2f} nats per row (standard error {second.difference_se:.2g}) "
        f"ahead of {second.name}.",
    )


def _margin(gap: float) -> float:
    return max(SEED_NOISE, SEED_SHARE * gap)
