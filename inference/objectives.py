"""What SVI maximises for each row: the ELBO, and variations on it."""

import math
from functools import partial
from typing import Any

import pyro
import torch
from pyro.distributions.torch_distribution import ExpandedDistribution
from pyro.infer import Trace_ELBO
from torch import Tensor
from torch.distributions import (
    Independent,
    LowRankMultivariateNormal,
    MultivariateNormal,
    Normal,
    kl_divergence,
)

from ..ppl_models.adapters import Adapted
from ..ppl_models.data import Batch
from ..ppl_models.distributions import Stratified
from ..ppl_models.errors import InputError, number, whole
from ..ppl_models.story import Posterior, rows
from .log_weights import Program, read_terms

WILD = 0.005  # the share of the rows that may be outliers


class Draws:
    """A step's draws of z, with their log-densities as (draws, rows)."""

    def __init__(self, model_trace: Any, guide_trace: Any) -> None:
        self.terms, site = read_terms(model_trace, guide_trace), guide_trace.nodes["z"]
        self.z, self.q, self.p = site["value"], site["fn"], model_trace.nodes["z"]["fn"]
        self.row_weights = site["scale"]
        self.stratified = isinstance(self.q, Stratified)

    def mean(self, values: Tensor) -> Tensor:
        """The expectation under the guide, for each row."""
        if self.stratified:
            return (self.q.shares * values).sum(0)
        return values.mean(0) if len(values) > 1 else values.view(-1)


class Elbo(Trace_ELBO):
    """E_q log p(x | z) − β KL(q ‖ p). At its defaults, Pyro's `Trace_ELBO` in a form that records.

    β rises from 0 over the first `warm_up` share of training. The first `free_bits` nats of
    each latent dimension's mean KL cost nothing.
    """

    usual_draws = 1

    def __init__(
        self, draws: int | None = None, beta: float = 1, warm_up: float = 0, free_bits: float = 0
    ) -> None:
        super().__init__()
        self.draws = whole(self.usual_draws if draws is None else draws, "draws")
        self.beta, self.free_bits = number(beta, "beta"), number(free_bits, "free_bits")
        self.warm_up = number(warm_up, "warm_up", below=1)

    @property
    def plain(self) -> bool:
        """Whether, once warmed up, its expectation is the ELBO."""
        return self.beta == 1 and not self.free_bits

    def rate(self, draws: Draws) -> Tensor:
        return draws.mean(draws.terms.guide - draws.terms.prior)

    def beta_at(self, done: Tensor | None) -> Any:
        if self.warm_up and done is not None:
            return self.beta * (done / self.warm_up).clamp(max=1)
        return self.beta

    def per_row(self, draws: Draws, done: Tensor | None) -> Tensor:
        rate = self.rate(draws)
        if self.free_bits:
            rate = rate + self._unused_allowance(draws, rate)
        return draws.mean(draws.terms.likelihood) - self.beta_at(done) * rate

    def _unused_allowance(self, draws: Draws, rate: Tensor) -> Tensor:
        if not (isinstance(draws.q, Independent) and isinstance(draws.p, Independent)):
            return (self.free_bits * draws.z.shape[-1] - rate.mean()).relu()  # pooled
        each = draws.q.base_dist.log_prob(draws.z) - draws.p.base_dist.log_prob(draws.z)
        return (self.free_bits - each.flatten(0, -2).mean(0)).relu().sum()

    def _draw(self, model: Program, guide: Posterior, batch: Any) -> Draws:
        self.num_particles = self.draws * guide.strata
        self.vectorize_particles = self.num_particles > 1
        self.max_plate_nesting = 1 + self.vectorize_particles
        program = guide if guide.strata == 1 else partial(_stratified, guide)
        (traces,) = self._get_traces(model, program, batch, {})
        return Draws(*traces)

    def differentiable_loss(
        self, model: Program, guide: Any, *batch: Any, done: Tensor | None = None
    ) -> Tensor:
        """Minus the objective, summed over the weighted rows."""
        draws = self._draw(model, guide, batch)
        if draws.q.has_rsample:
            return -(self.per_row(draws, done) * draws.row_weights).sum()
        if not self.plain or self.warm_up:
            raise InputError("A guide without `rsample` can be trained on the plain ELBO only.")
        return super().differentiable_loss(model, guide, *batch)  # score-function gradients

    def score(self, model: Program, guide: Posterior, rows: Batch | None) -> tuple[float, float]:
        """The mean per row, and one that a few wild rows cannot sway. NaN only without rows."""
        if rows is None:
            return math.nan, math.nan
        repeats = max(1, min(16, 512 // (rows.n_rows * self.draws)))
        repeated = rows.take(torch.arange(rows.n_rows).repeat(repeats))
        chunks = repeated.chunks(max(1, 4096 // self.draws))
        values = torch.cat([self.per_row(self._draw(model, guide, c), None) for c in chunks])
        values = values.view(repeats, -1).mean(0).nan_to_num(-1e30)
        tamed = values.clamp(min=values.kthvalue(1 + int(WILD * rows.n_rows)).values)
        shares = rows.counts / rows.counts.sum()
        return float(shares @ values), float(shares @ tamed)


def _stratified(guide: Posterior, x: Tensor, mask: Any = None, weights: Any = None) -> None:
    mixture: Any = guide.posterior(x, mask)
    with rows(guide, len(x), weights):
        pyro.sample("z", Stratified(mixture.logits, mixture.loc, mixture.scale))


class AnalyticElbo(Elbo):
    """The same, with KL(q ‖ p) in closed form where torch knows one for the pair."""

    def rate(self, draws: Draws) -> Tensor:
        wrappers = (Adapted, ExpandedDistribution)
        q, p = (d.base_dist if isinstance(d, wrappers) else d for d in (draws.q, draws.p))
        if isinstance(q, MultivariateNormal | LowRankMultivariateNormal) and isinstance(
            getattr(p, "base_dist", None), Normal
        ):
            p = MultivariateNormal(p.mean, scale_tril=p.stddev.diag_embed())  # torch's pairing
        try:
            return draws.mean(kl_divergence(q, p).expand_as(draws.terms.prior))
        except NotImplementedError:
            return super().rate(draws)


class Iwae(Elbo):
    """log mean_s exp(w_s), a tighter bound, with doubly reparameterised gradients.

    Those drop the guide's score, whose noise would swamp the encoder's signal as draws are added,
    and weigh each draw's path by its normalised weight once more (Tucker et al., 2019).
    While it warms up, w = log p(x | z) + β (log p(z) − log q(z | x)).
    """

    usual_draws = 5

    def __init__(self, *settings: Any, **named: Any) -> None:
        super().__init__(*settings, **named)
        if not super().plain:
            raise InputError("IWAE has no separate KL term for beta or free_bits to alter.")

    @property
    def plain(self) -> bool:
        return False

    def per_row(self, draws: Draws, done: Tensor | None) -> Tensor:
        terms, z, beta = draws.terms, draws.z, self.beta_at(done)
        log_weights = terms.likelihood + beta * (terms.prior - terms.guide)
        if draws.stratified:  # the label's sum leaves no single path to reparameterise twice
            return (log_weights + draws.q.shares.clamp_min(1e-30).log()).logsumexp(0)
        if z.requires_grad:
            score = draws.q.log_prob(z.detach())
            path = draws.q.log_prob(z.clone()) - (score - score.detach())
            log_weights = terms.likelihood + beta * (terms.prior - path)
            shares = log_weights.detach().softmax(0).view(*z.shape[:-1], 1)
            # The dropped score carried a factor β, so only that part of a path is weighed again.
            z.register_hook(lambda gradient: gradient * (1 - beta + beta * shares))
        return log_weights.logsumexp(0) - math.log(len(log_weights))


OBJECTIVES: dict[str, type[Elbo]] = {"elbo": Elbo, "analytic-kl": AnalyticElbo, "iwae": Iwae}
