"""Which guide should this VAE use? Each is fitted to the same frozen model and measured."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .estimators.vae import VAE


@dataclass(frozen=True)
class GuideComparison:
    table: pd.DataFrame  # by guide; nats per held-out row
    rows: pd.DataFrame  # by guide and row


def compare_guides(
    vae: VAE,
    train: Any,
    test: Any,
    guides: Sequence[Any] = ("mean-field", "full-rank", "flow"),
    draws: int = 1000,
    max_rows: int = 200,
) -> GuideComparison:
    """Fit each guide to `train` on the frozen model, and measure it on the rows of `test`."""
    found, seconds = {}, {}
    for guide in guides:
        start = time.perf_counter()
        refitted = vae.with_guide(guide, train)
        seconds[guide] = time.perf_counter() - start
        found[guide] = refitted.diagnose(test[:max_rows], draws)
    # log p(x) belongs to the model, so the best estimator of it serves every guide.
    evidence = max((rows.log_evidence for rows in found.values()), key=pd.Series.mean)
    found = {g: r.assign(log_evidence=evidence, gap=evidence - r.elbo) for g, r in found.items()}
    rows = pd.concat(found, names=["guide", "row"])
    by_guide = rows.groupby("guide", sort=False)
    table = by_guide[["elbo", "log_evidence", "gap"]].mean()
    table["gap_se"] = by_guide.gap.sem()
    table["khat_median"], table["ess"] = by_guide.khat.median(), by_guide.ess.mean()
    return GuideComparison(table.assign(seconds=pd.Series(seconds)), rows)
