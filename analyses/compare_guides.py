"""Is a VAE's posterior approximation good enough, and if not, what should change?"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from ..inference.isolation import default_settings
from ..inference.progress import check_time, track
from ..inference.psis import FEWEST_DRAWS
from ..ppl_models.adapters import support_of
from ..ppl_models.errors import FitError, InputError, whole
from .estimators.training_data import without_outliers
from .estimators.vae import VAE, guide_settings
from .guide_study import COVERAGE, Bench, Study, pooled
from .guide_verdict import Verdict, on_fitted, on_guides
from .tables.files.frames import as_frame
from .tables.files.samples import in_memory

USUAL_GUIDES = ("mean-field", "full-rank", "flow")
FITTED = "as fitted"  # the guide that the model came with
MEANS = ["elbo", "log_evidence", "gap", "approximation_gap", "amortization_gap"]


@dataclass(frozen=True, repr=False)
class GuideComparison:
    """Nats per held-out row, in the data's own units. docs/guides.md explains each column."""

    table: pd.DataFrame  # by guide
    rows: pd.DataFrame  # by guide and row
    verdict: Verdict
    fitted: pd.Series  # like a row of `table`, for the guide that the model came with
    estimators: pd.DataFrame  # of the model's log p(x), and which one was used
    bounds: pd.DataFrame | None  # of AIS, by simulated row
    latents: pd.DataFrame  # by latent dimension
    ranks: pd.DataFrame  # by guide and simulated row
    repeats: pd.DataFrame  # by seed
    compares_models: bool
    _posteriors: Callable[[], pd.DataFrame]

    @cached_property
    @default_settings()
    def posteriors(self) -> pd.DataFrame:
        """Draws of z for the rows whose gap is typical, large and largest; by row and source."""
        return self._posteriors()

    def __repr__(self) -> str:
        return f"{self.table[[*MEANS, 'gap_se']].round(3).to_string()}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        return f"{self.table.round(3).to_html()}<p>{escape(self.verdict)}</p>"


@default_settings()
def compare_guides(
    vae: VAE,
    train: Any,
    test: Any,
    guides: Sequence[Any] | Mapping[str, Any] = USUAL_GUIDES,
    *,
    max_epochs: int | str = "auto",
    draws: int = 1000,
    max_rows: int | str | None = "auto",
    reference: str = "auto",
    repeats: int = 1,
    retrain: bool = False,
) -> GuideComparison:
    """Fit each guide to `train` on the frozen model, and measure it on the rows of `test`.

    guides     names (which may end in "+refined"), classes or Pyro functions; or those by name
    max_epochs each guide's budget, whatever the model's own was
    max_rows   how many of `test` to measure: a number, None for all, or by the model's size
    reference  how to find log p(x): "exact", "quadrature", "ais", or the first of them that suits
    repeats    how many seeds to fit each guide from; the tables hold their mean
    retrain    train the whole model afresh with each guide, which compares models and not guides
    """
    if not isinstance(vae, VAE):
        raise InputError(
            f"compare_guides needs a VAE, not a {type(vae).__name__}: an autoencoder's point mass "
            "gives no bound on log p(x), and the guides of the other models are already exact."
        )
    check_is_fitted(vae)
    if support_of(vae.model_.prior()).is_discrete:
        raise InputError(
            "compare_guides needs a continuous prior, to find log p(x) without a guide; "
            "for a discrete one, use vae.with_guide and vae.diagnose."
        )
    named = named_guides(guides)
    train, test = in_memory(train, vae.seed_), in_memory(test, vae.seed_)
    held = _sample(without_outliers(vae.schema_, as_frame(test)), vae, max_rows)
    batch = vae.to_batch(held).to(vae.device)
    for guide in named.values():
        vae._swapped(guide, batch)  # an unsuitable guide is refused before any is trained
    bench = Bench(vae, held, reference, whole(draws, "draws", FEWEST_DRAWS))
    seeds = [vae.seed_ + 100 * repeat for repeat in range(whole(repeats, "repeats"))]
    runs = [_run(bench, named, train, max_epochs, seed, retrain) for seed in seeds]
    studies, failures = runs[0].studies, {n: why for run in runs for n, why in run.failures.items()}
    latents = bench.latents(studies[FITTED])

    def judge(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, dict[str, str]]:
        summary = _summary(rows, "log_evidence" if retrain else "elbo")
        fitted = summary.loc[FITTED].drop(["difference", "difference_se", "seconds"])
        table = summary.loc[list(named)].assign(failure=[failures.get(n, "") for n in named])
        said = [*on_fitted(fitted, table, latents, bench.bounds), *on_guides(table, retrain)]
        return table, fitted, dict(said)

    # A guide that fails from any seed has no mean.
    rows = sum((run.rows for run in runs[1:]), runs[0].rows) / repeats
    table, fitted, said = judge(rows)
    each = [judge(run.rows) for run in runs]
    by_seed = pd.DataFrame([found.elbo for found, *_ in each], pd.Index(seeds, name="seed"))
    by_seed["verdict"] = [", ".join(kinds) for *_, kinds in each]
    if repeats > 1:
        same = (by_seed.verdict == ", ".join(said)).sum()
        said["repeats"] = f"This verdict held for {same} of {repeats} seeds."
    shown = rows.loc[list(named)].drop(columns=["seconds", *COVERAGE])
    shown.index = pd.MultiIndex.from_product([list(named), held.index], names=["guide", "row"])
    order = np.argsort(rows.loc[FITTED].gap.to_numpy())
    telling = dict.fromkeys(int(order[int(share * (len(held) - 1))]) for share in (0.5, 0.9, 1))
    return GuideComparison(
        table=table,
        rows=shown,
        verdict=Verdict.of(said),
        fitted=fitted,
        estimators=bench.estimators(studies),
        bounds=bench.bounds,
        latents=latents,
        ranks=pd.concat({n: study.ranks for n, study in studies.items()}, names=["guide", "row"]),
        repeats=by_seed,
        compares_models=retrain,
        _posteriors=partial(bench.posteriors, studies, list(telling)),
    )


@dataclass(frozen=True)
class _Run:
    rows: pd.DataFrame  # by guide and position; NaN for a guide that failed
    studies: dict[str, Study]  # of the guides that share the frozen model
    failures: dict[str, str]


def _run(
    bench: Bench, guides: Mapping[str, Any], train: Any, epochs: int | str, seed: int, retrain: bool
) -> _Run:
    """Fit and measure every guide from one seed."""
    vae, studies = bench.vae, {FITTED: bench.study(bench.vae, seed)}
    found: dict[str, pd.DataFrame] = {}
    seconds, failures = {FITTED: 0.0}, {}
    for name, guide in track(guides.items(), "Guides", len(guides)):
        start = time.perf_counter()
        try:
            if retrain:
                other = clone(vae).set_params(column_types=vae.schema_, random_state=seed)
                other.set_params(**guide_settings(guide)).fit(train)
                seconds[name] = time.perf_counter() - start
                own = Bench(other, bench.held, bench.method, bench.draws)
                found |= own.gaps({name: own.study(other, seed)})
            else:
                other = vae.with_guide(guide, train, epochs, seed)
                seconds[name] = time.perf_counter() - start
                studies[name] = bench.study(other, seed)
            check_time()  # guides are compared at the same budget, or not at all
        except FitError as error:
            seconds[name], failures[name] = time.perf_counter() - start, str(error)
    found |= bench.gaps(studies)
    parts = {n: found.get(n, found[FITTED] * np.nan).assign(seconds=seconds[n]) for n in seconds}
    return _Run(pd.concat(parts), studies, failures)


def _summary(rows: pd.DataFrame, ranked_by: str) -> pd.DataFrame:
    by_guide = rows.groupby(level=0, sort=False)
    table = by_guide[MEANS].mean()
    table.insert(3, "gap_se", by_guide.gap.sem())
    table["gap_mc_se"] = np.hypot(
        by_guide.elbo_error.agg(pooled), by_guide.log_evidence_error.agg(pooled)
    )
    scores = rows[ranked_by].unstack(0)
    behind = scores.sub(scores[table[ranked_by].drop(FITTED).fillna(-np.inf).idxmax()], axis=0)
    table["difference"], table["difference_se"] = behind.mean(), behind.sem()
    table["khat_median"] = by_guide.khat.median()
    rest = by_guide[["ess", *COVERAGE, "rate", "refined_rate", "seconds", "milliseconds"]].mean()
    return table.join(rest).rename_axis("guide")


def named_guides(guides: Any) -> dict[str, Any]:
    if isinstance(guides, Mapping):
        pairs = [(str(name), guide) for name, guide in guides.items()]
    else:
        listed = guides if isinstance(guides, list | tuple) else [guides]
        pairs = [
            (g if isinstance(g, str) else getattr(g, "__name__", type(g).__name__), g)
            for g in listed
        ]
    if not pairs:
        raise InputError(f"There is no guide to compare; try {', '.join(USUAL_GUIDES)}.")
    named: dict[str, Any] = {}
    for name, guide in pairs:
        named[
            f"{name} ({len(named) + 1})" if name in (*named, FITTED, "true", "nuts") else name
        ] = guide
    return named


def _sample(test: pd.DataFrame, vae: VAE, most: Any) -> pd.DataFrame:
    if isinstance(most, str) and most == "auto":
        weights = sum(parameter.numel() for parameter in vae.model_.parameters())
        most = int(np.clip(5_000_000 // weights, 50, 1000))
    if most is None or whole(most, "max_rows", 2) >= len(test):
        return test
    return test.iloc[np.sort(np.random.default_rng(vae.seed_).permutation(len(test))[:most])]
