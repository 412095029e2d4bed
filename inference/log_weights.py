"""Log weights w = log p(x, z) − log q(z | x), and every reading that follows from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyro
import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from ..ppl_models.data import Batch
from ..ppl_models.story import Posterior
from .noise import RowNoise, posterior_of
from .progress import check_time
from .psis import effective_sample_size, pareto_khat

Program = Callable[..., Any]  # a Pyro model or guide
DRAWS_AT_ONCE = 1024
CELLS_AT_ONCE = 2**20  # draws × rows × columns: about what stays in the cache


class Terms(NamedTuple):
    """Each has shape (draws, rows), and none is scaled by a row's weight."""

    likelihood: Tensor  # log p(x | z)
    prior: Tensor  # log p(z)
    guide: Tensor  # log q(z | x)

    @property
    def log_weights(self) -> Tensor:
        return self.likelihood + self.prior - self.guide


def sample_sites(trace: poutine.Trace) -> list[dict[str, Any]]:
    sites = trace.nodes.values()
    return [site for site in sites if site["type"] == "sample" and not site_is_subsample(site)]


def read_terms(model: poutine.Trace, guide: poutine.Trace) -> Terms:
    """Sum two traces' sites within each draw and row."""
    model.compute_log_prob()
    guide.compute_log_prob()

    def total(sites: Sequence[dict[str, Any]]) -> Tensor:
        parts = [torch.atleast_2d(site["unscaled_log_prob"]) for site in sites]
        return sum(parts[1:], parts[0])

    sites = sample_sites(model)
    return Terms(
        total([site for site in sites if site["is_observed"]]),
        total([site for site in sites if not site["is_observed"]]),
        total(sample_sites(guide)),
    )


def draw(
    model: Program, guide: Any, batch: Batch, draws: int, noise: RowNoise | None = None
) -> tuple[poutine.Trace, poutine.Trace]:
    """The model's and the guide's traces, with `draws` of the latents left of the rows."""
    plate = pyro.plate("draws", draws, dim=-2)
    with noise or nullcontext():
        proposed = poutine.trace(plate(guide)).get_trace(*batch)
    if noise and noise.missed:
        proposed.nodes["z"]["value"] = noise.one_at_a_time(posterior_of(guide, batch), draws)
    return poutine.trace(poutine.replay(plate(model), proposed)).get_trace(*batch), proposed


def pieces(model: Any, batch: Batch, draws: int) -> Iterator[slice]:
    """Split the rows so that `draws` for each take a bounded amount of memory."""
    outputs = getattr(getattr(getattr(model, "decoder", None), "blocks", None), "outputs", ())
    width = max(64, batch.values.shape[1], sum(outputs))  # a narrow table still has hidden layers
    size = max(1, CELLS_AT_ONCE // max(draws, min(draws, DRAWS_AT_ONCE) * width))
    for start in range(0, batch.n_rows, size):
        check_time()
        yield slice(start, start + size)


@torch.no_grad()
def row_terms(
    model: Program, guide: Posterior, batch: Batch, draws: int, seed: int
) -> Iterator[Terms]:
    """The terms for a few rows at a time. A row's draws are seeded from its content."""
    sizes = [min(DRAWS_AT_ONCE, draws - done) for done in range(0, draws, DRAWS_AT_ONCE)]
    for rows in pieces(model, batch, draws):
        chunk, proposal = batch.take(rows), guide.for_rows(rows)
        noise = RowNoise(chunk, seed)
        parts = [read_terms(*draw(model, proposal, chunk, size, noise)) for size in sizes]
        yield Terms(*(torch.cat(term) for term in zip(*parts, strict=True)))


def row_elbo(model: Program, guide: Posterior, batch: Batch, draws: int, seed: int) -> Tensor:
    return torch.cat([t.log_weights.mean(0) for t in row_terms(model, guide, batch, draws, seed)])


def log_mean_exp(log_weights: Tensor) -> Tensor:
    """The importance-weighted estimate of log p(x): a lower bound that tightens with the draws."""
    return log_weights.logsumexp(0) - math.log(len(log_weights))


def exact_evidence(model: Program, bayes: Program, batch: Batch) -> Tensor:
    """log p(x) from the Bayes encoder, under which every draw has that same weight."""
    return read_terms(*draw(model, bayes, batch, 1)).log_weights[0]


@dataclass(frozen=True)
class Readings:
    """One value for each row, in nats unless it says otherwise."""

    elbo: Tensor  # higher is better
    elbo_error: Tensor  # its Monte Carlo standard error
    log_evidence: Tensor  # log p(x)
    gap: Tensor  # log p(x) − ELBO = KL(q(z|x) ‖ p(z|x))
    reconstruction: Tensor  # E_q log p(x|z)
    rate: Tensor  # KL(q(z|x) ‖ p(z))
    energy: Tensor  # E_q log p(x, z)
    entropy: Tensor  # H(q)
    ess: Tensor  # effective number of draws
    khat: Tensor  # Pareto shape of the weights; no unit


def measure(
    model: Program,
    guide: Posterior,
    batch: Batch,
    draws: int,
    seed: int,
    exact: Tensor | None = None,
) -> Readings:
    """Read a guide's quality off its log weights, against the `exact` log p(x) if known."""

    def summary(terms: Terms) -> Tensor:
        w = terms.log_weights
        spread = w.std(0) / math.sqrt(draws)
        averages = [term.double().mean(0) for term in terms]
        tails = [log_mean_exp(w.double()), spread, effective_sample_size(w), pareto_khat(w)]
        return torch.stack(averages + tails)

    summaries = [summary(terms) for terms in row_terms(model, guide, batch, draws, seed)]
    likelihood, prior, proposal, estimate, error, ess, khat = torch.cat(summaries, 1)
    elbo, evidence = likelihood + prior - proposal, estimate if exact is None else exact
    return Readings(
        elbo=elbo,
        elbo_error=error,
        log_evidence=evidence,
        gap=evidence - elbo,
        reconstruction=likelihood,
        rate=proposal - prior,
        energy=likelihood + prior,
        entropy=-proposal,
        ess=ess,
        khat=khat,
    )
