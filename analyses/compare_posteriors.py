"""Is an approximation to the posterior of your own Pyro model good enough?"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from arviz_stats.base import array_stats
from xarray import DataTree

from ..inference.isolation import default_modes, isolated
from ..inference.log_weights import log_mean_exp
from ..inference.posteriors import AUTOGUIDES, Draws, draw_from, fit_guide, new_guide, nuts
from ..inference.programs import Target
from ..inference.progress import track
from ..inference.psis import FEWEST_DRAWS, RELIABLE, effective_sample_size, pareto_khat
from ..ppl_models.errors import FitError, InputError, choose, whole
from .compare_guides import USUAL_GUIDES, named_guides
from .guide_verdict import Verdict
from .posterior_tree import tree_of
from .ranking import listed
from .settings import seed_from

MOST_RHAT, LEAST_ESS_PER_CHAIN, MOST_DIVERGENT = 1.01, 100, 0.001  # for a reliable reference
MEAN_ERROR, SD_RATIO, CORRELATION = 0.25, 1.25, 0.3  # the most that a passing guide may be off
MOST_CORRELATED = 500  # parameters


@dataclass(frozen=True, repr=False)
class PosteriorComparison:
    """docs/posteriors.md explains each table."""

    table: pd.DataFrame  # by guide
    parameters: pd.DataFrame  # by guide and parameter, against a reliable reference
    reference: pd.DataFrame  # by parameter: mean, sd, r_hat and ess; empty without NUTS
    verdict: Verdict
    draws: dict[str, Draws]  # by guide, and "nuts"
    target: Target
    seed: int

    @default_modes()
    def to_arviz(self, source: str, corrected: bool = False, draws: int = 1000) -> DataTree:
        """The draws of a guide or of "nuts". `corrected` resamples a guide's by their weights."""
        found, draws = choose(self.draws, source, "source"), whole(draws, "draws")
        with isolated(self.seed):
            chosen = torch.arange(next(iter(found.values.values())).shape[1])[:draws]
            if corrected:
                if found.log_weights is None or not self.table.khat[source] <= RELIABLE:
                    raise InputError(f"Correcting needs k̂ up to {RELIABLE}, which {source} lacks.")
                chosen = torch.multinomial(found.log_weights.softmax(0), draws, replacement=True)
            values = {name: value[:, chosen] for name, value in found.values.items()}
            diverging = None if found.diverging is None else found.diverging[:, chosen]
            return tree_of(self.target, Draws(values, None, diverging))

    @default_modes()
    def report(self, out: Any, title: str | None = None, command: str = "") -> Any:
        """Write the page, its tables and `posterior.nc`."""
        from .report.posteriors import report_posteriors

        return report_posteriors(self, out, title, command)

    def __repr__(self) -> str:
        return f"{self.table.round(3).to_string()}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        return f"{self.table.round(3).to_html()}<p>{escape(self.verdict)}</p>"


@default_modes()
def compare_posteriors(
    model: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    guides: Sequence[Any] | Mapping[str, Any] = USUAL_GUIDES,
    reference: str | None = "nuts",
    *,
    steps: int = 3000,
    draws: int = 4000,
    chains: int = 4,
    nuts_draws: int = 500,
    random_state: Any = 0,
) -> PosteriorComparison:
    """Fit each guide to `model(*args, **kwargs)`, and hold it against its weights and NUTS.

    guides  names of autoguides, their classes, or your own guides, which take the same arguments
    """
    if reference not in ("nuts", None):
        raise InputError(f"reference must be 'nuts' or None, not {reference!r}.")
    seed, named = seed_from(random_state), named_guides(guides)
    steps, draws = whole(steps, "steps"), whole(draws, "draws", FEWEST_DRAWS)
    chains, nuts_draws = whole(chains, "chains", 2), whole(nuts_draws, "nuts_draws", 10)
    found, rows = {}, {}
    args, kwargs = _differentiable((args, kwargs or {}))
    with isolated(seed):
        target = Target(model, args, kwargs)
    for guide in named.values():
        with isolated(seed):
            target.check_guide(_built(target, guide, args, kwargs))
    for name, guide in track(named.items(), "Guides", len(named)):
        start, failure = time.perf_counter(), ""
        try:
            with isolated(seed):
                built = _built(target, guide, args, kwargs)
                converged = fit_guide(target, built, steps)
                seconds = time.perf_counter() - start
                found[name] = replace(draw_from(target, built, draws), converged=converged)
        except (FitError, torch.linalg.LinAlgError) as error:
            seconds, failure = time.perf_counter() - start, str(error)
        rows[name] = read_weights(found.get(name)) | {"seconds": seconds, "failure": failure}
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="guide"))

    truth, parameters, doubt = pd.DataFrame(), pd.DataFrame(), ""
    if reference:
        for factor in (1, 3):  # short chains often miss the limits by chance, so try once more
            with isolated(seed):
                run = nuts(target, seed, chains, factor * nuts_draws)
            truth, doubt = judge_chains(run)
            if not doubt or run.diverging.double().mean() > 10 * MOST_DIVERGENT:  # type: ignore[union-attr]
                break
        if not doubt and found:
            errors = {name: _errors(flat(each), flat(run)) for name, each in found.items()}
            parameters = pd.concat(errors, names=["guide", "parameter"])
            table = table.join(_worst(parameters, truth))
        found["nuts"] = run
    verdict = Verdict.of(dict(_verdict(table, parameters, doubt, found)))
    return PosteriorComparison(table, parameters, truth, verdict, found, target, seed)


def _differentiable(value: Any) -> Any:
    """A tensor that was made in inference mode can take no part in a gradient, but its copy can."""
    if type(value) in (list, tuple):
        return type(value)(map(_differentiable, value))
    if type(value) is dict:
        return {name: _differentiable(item) for name, item in value.items()}
    return value.clone() if isinstance(value, torch.Tensor) and value.is_inference() else value


def _built(target: Target, guide: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if isinstance(guide, str):
        choose(AUTOGUIDES, guide, "guide")
        return new_guide(target, guide)
    if isinstance(guide, type) and issubclass(guide, pyro.infer.autoguide.AutoGuide):
        return guide(target.continuous)
    return partial(guide, *args, **kwargs)


def read_weights(draws: Draws | None) -> dict[str, float]:
    if draws is None or (w := draws.log_weights) is None:
        return dict.fromkeys(["elbo", "log_evidence", "khat", "ess"], np.nan)
    found = {"elbo": w.mean(), "log_evidence": log_mean_exp(w), "khat": pareto_khat(w[:, None])}
    return {name: float(value) for name, value in found.items()} | {
        "ess": float(effective_sample_size(w))
    }


def flat(draws: Draws) -> pd.DataFrame:
    """One column for each scalar parameter, with the chains end to end."""
    columns = {}
    for name, value in draws.values.items():
        cells = value.flatten(0, 1).double().cpu().numpy()
        for index in np.ndindex(cells.shape[1:]):
            columns[f"{name}{list(index) if index else ''}"] = cells[:, *index]
    return pd.DataFrame(columns)


def judge_chains(run: Draws) -> tuple[pd.DataFrame, str]:
    """Each parameter's summary, and why the chains cannot be trusted, if they cannot."""
    assert run.diverging is not None
    table = flat(run)
    table = table.loc[:, table.nunique() > 1] if (table.nunique() > 1).any() else table
    chains = table.to_numpy().T.reshape(table.shape[1], *run.diverging.shape)
    summary = table.agg(["mean", "std"]).T.set_axis(["mean", "sd"], axis=1).rename_axis("parameter")
    summary["r_hat"], summary["ess"] = array_stats.rhat(chains), array_stats.ess(chains)
    r_hat, ess = summary.r_hat.max(skipna=False), summary.ess.min(skipna=False)
    faults = {
        f"R-hat reaches {r_hat:.3f}": not r_hat <= MOST_RHAT,
        f"the effective sample size falls to {ess:.0f}": not ess
        >= LEAST_ESS_PER_CHAIN * len(run.diverging),
        f"{run.diverging.sum()} draws diverged": run.diverging.double().mean() > MOST_DIVERGENT,
    }
    return summary, listed(said) if (said := [text for text in faults if faults[text]]) else ""


def _errors(guide: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    truth = truth.loc[:, truth.std() > 0]
    guide, some = guide[truth.columns], truth.columns[:MOST_CORRELATED]
    missed = (guide[some].corr().fillna(0) - truth[some].corr()).abs() * (1 - np.eye(len(some)))
    columns = {
        "mean_error": (guide.mean() - truth.mean()) / truth.std(),
        "sd_ratio": guide.std(ddof=0) / truth.std(),
        "missed_correlation": missed.max(),
        "correlated_with": missed.idxmax(),
    }
    return pd.DataFrame(columns, truth.columns)


def _worst(parameters: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """Each guide's worst errors. It passes if none is beyond its limit and NUTS's own noise."""
    by_guide, noise = parameters.groupby("guide", sort=False), 2 / truth.ess.min() ** 0.5
    table = pd.DataFrame(
        {
            "mean_error": by_guide.mean_error.agg(lambda errors: errors.abs().max()),
            "least_sd_ratio": by_guide.sd_ratio.min(),
            "most_sd_ratio": by_guide.sd_ratio.max(),
            "missed_correlation": by_guide.missed_correlation.max(),
        }
    )
    spread = np.fmax(table.most_sd_ratio, 1 / table.least_sd_ratio.clip(lower=1e-9))
    close = (table.mean_error < MEAN_ERROR + noise) & (
        table.missed_correlation < CORRELATION + noise
    )
    return table.assign(passes=close & (spread < SD_RATIO + noise))


def _verdict(
    table: pd.DataFrame, parameters: pd.DataFrame, doubt: str, found: Mapping[str, Draws]
) -> Iterator[tuple[str, str]]:
    if doubt:
        yield (
            "unreliable-reference",
            (
                f"The NUTS reference is unreliable ({doubt}), so no guide is ranked against it; "
                "reparameterise the model, or raise nuts_draws."
            ),
        )
    if "passes" in table:
        if passing := list(table.index[table.passes.eq(True)]):
            yield "good-enough", f"Good enough, against NUTS: {listed(passing)}."
        if faults := [_fault(n, parameters.loc[n]) for n in table.index[table.passes.eq(False)]]:
            yield "not-good-enough", " ".join(faults)
    if usable := list(table.index[table.khat <= RELIABLE]):
        yield (
            "correctable",
            f"Importance weights can correct {listed(usable)} (k̂ up to {RELIABLE}).",
        )
    if heavy := list(table.index[table.khat > RELIABLE]):
        yield (
            "tails",
            f"k̂ is above {RELIABLE} for {listed(heavy)}, whose log_evidence may be too low.",
        )
    if unfinished := [name for name, draws in found.items() if not draws.converged]:
        yield "unfinished", f"The ELBO of {listed(unfinished)} was still rising; raise steps."
    if failed := list(table.index[table.failure != ""]):
        yield "diverged", f"Fitting failed for {listed(failed)}."


def _fault(guide: str, errors: pd.DataFrame) -> str:
    if not errors.sd_ratio.any():
        return f"{guide} is a single point, with no uncertainty."
    ratios, shifts, missed = errors.sd_ratio, errors.mean_error.abs(), errors.missed_correlation
    faults = []
    if ratios.min() < 1 / SD_RATIO:
        faults.append(f"is too narrow for {ratios.idxmin()} ({ratios.min():.2f} of its sd)")
    if ratios.max() > SD_RATIO:
        faults.append(f"is too wide for {ratios.idxmax()} ({ratios.max():.2f} times its sd)")
    if shifts.max() > MEAN_ERROR:
        faults.append(f"misplaces {shifts.idxmax()} by {shifts.max():.2f} sd")
    if missed.max() > CORRELATION:
        pair = missed.idxmax(), errors.correlated_with[missed.idxmax()]
        faults.append(f"misses the correlation of {listed(pair)}")
    return f"{guide} {listed(faults or ['gives draws that are not finite'])}."
