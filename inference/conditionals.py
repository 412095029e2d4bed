"""p(blank cells | observed cells): its best values and its draws, for every family."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from ..ppl_models.data import Batch
from ..ppl_models.decoders import Cells
from ..ppl_models.gaussians import Correlated
from ..ppl_models.mixture import Mixture
from ..ppl_models.story import Model, Posterior
from .em.steps import responsibilities
from .isolation import isolated
from .log_weights import CELLS_AT_ONCE, pieces
from .noise import RowNoise, posterior_of, row_draws, row_seeds
from .references import resample

PARTICLES = 512
FARTHEST = 1e4  # that a draw of z may lie
SPARE_ROWS = 256  # simulated rows that all rows share, to condition on their own cells


class Particles(NamedTuple):
    x: Tensor
    z: Tensor  # (draws, rows, latent)
    cells: Cells
    log_weights: Tensor


def _particles(
    model: Model,
    guide: Posterior,
    batch: Batch,
    seed: int | None,
    draws: int = PARTICLES,
    owners: Batch | None = None,
) -> Iterator[Particles]:
    """Draws of z, their decodings and their log weights, for a few rows at a time.

    Some come from the prior, which keeps the weights bounded when most of a row is blank and the
    encoder is out of its depth. With a `seed`, a row's draws follow from its content, or from that
    of its owner.
    """
    prior: Any = model.prior()
    from_prior = draws // 4
    from_guide = draws - from_prior
    if seed is not None:  # a prior is the same for all rows, so its draws can be too
        with isolated(seed):
            shared = prior.sample((from_prior, 1))
    for rows in pieces(model, batch, draws):
        x, mask, _ = chunk = batch.take(rows)
        posterior = posterior_of(guide.for_rows(rows), chunk)
        q: Any = posterior(slice(None))
        noise = None if seed is None else RowNoise((owners or batch).take(rows), seed)
        with noise or nullcontext():
            z = (q.rsample if q.has_rsample else q.sample)((from_guide,))
        if noise and noise.missed:
            z = noise.one_at_a_time(posterior, from_guide)
        others = shared.expand(-1, len(x), -1) if noise else prior.sample((from_prior, len(x)))
        # A vast cell can overflow the encoder, which leaves the prior's draws to speak.
        z = torch.cat([z.where(z.abs() < FARTHEST, others[0]), others])
        log_prior, cells = prior.log_prob(z), model.decoder(z, mask)
        log_q = q.log_prob(z).nan_to_num(-math.inf).where(q.support.check(z), -math.inf)
        proposal = (log_q + math.log(from_guide)).logaddexp(log_prior + math.log(from_prior))
        yield Particles(x, z, cells, cells.log_prob(x) + log_prior - proposal)


def estimated_evidence(
    model: Model, guide: Posterior, batch: Batch, owners: Batch, draws: int, seed: int
) -> Tensor:
    """log p(x) of rows that were computed from their `owners`, with the owners' draws.

    The last bits of a computed row move with its place in a batch, so they must not seed anything.
    """
    particles = _particles(model, guide, batch, seed, draws, owners)
    return torch.cat([p.log_weights.double().logsumexp(0) for p in particles])


def best_cells(model: Model, guide: Posterior, batch: Batch, seed: int) -> Tensor:
    """Each blank's conditional mean, or its likeliest category."""
    if isinstance(model, Mixture):
        shares = responsibilities(model, batch)
        means = torch.einsum(
            "kn,knd->nd", shares, model.decoder.complete(*batch[:1], batch.observed)
        )
        gaussians = model.decoder.gaussians
        best = model.decoder.typical(shares.T)
        if gaussians is not None:
            best[:, gaussians.columns] = means[:, gaussians.columns]
        return best
    particles = _particles(model, guide, batch, seed)
    return torch.cat([p.cells.pooled(p.log_weights.softmax(0)[..., None]) for p in particles])


def cell_gains(model: Model, guide: Posterior, batch: Batch, seed: int) -> Tensor:
    """log p(best value | the other cells) − log p(cell | the other cells), for all cells at once.

    One set of draws is reweighted to leave out each cell. That is rough for a cell that has
    pulled the posterior far away, though it still stands out.
    """
    gains = []
    for x, _, cells, log_weights in _particles(model, guide, batch, seed):
        actual = cells.cell_log_prob(x)
        rest = (log_weights[..., None] - actual).log_softmax(0)
        best = cells.cell_log_prob(cells.pooled(rest.exp()))
        gains.append((rest + best).logsumexp(0) - (rest + actual).logsumexp(0))
    return torch.cat(gains)


def drawn_cells(model: Model, guide: Posterior, batch: Batch, draws: int) -> Tensor:
    """Completed rows, as (rows, draws, columns)."""
    if isinstance(model, Mixture):
        labels = torch.multinomial(responsibilities(model, batch).T, draws, replacement=True)
        rows = torch.arange(batch.n_rows)
        filled = (model.decoder.complete(batch.values, batch.observed, True) for _ in range(draws))
        return torch.stack([each[k, rows] for each, k in zip(filled, labels.T, strict=True)], 1)
    z = torch.cat(
        [resample(p.z, p.log_weights, draws) for p in _particles(model, guide, batch, None)]
    )
    return batch.values[:, None].where(batch.observed[:, None], model.decoder(z, None).sample())


def own_completions(model: Model, guide: Posterior, batch: Batch, draws: int, seed: int) -> Tensor:
    """Like `drawn_cells`, but a row's completions follow from its content alone."""
    keys = torch.tensor(row_seeds(batch, seed), device=batch.values.device)
    if isinstance(model, Mixture):
        return _mixture_completions(model, batch, keys, draws, seed)
    found, done = [], 0
    for particles in _particles(model, guide, batch, seed):
        rows = slice(done, done := done + len(particles.x))
        chosen = _systematic(particles.log_weights.softmax(0), keys[rows], draws)
        z = particles.z.transpose(0, 1).take_along_dim(chosen[..., None], 1)
        found.append(_cell_draws(model, z, batch.take(rows), seed + 1))
    return batch.values[:, None].where(batch.observed[:, None], torch.cat(found))


def spare_picks(batch: Batch, draws: int, seed: int) -> Tensor:
    """Which of the spare rows each row takes, as (rows, draws)."""
    keys = torch.tensor(row_seeds(batch, seed))
    return ((keys[:, None] + torch.arange(draws)) % SPARE_ROWS).to(batch.values.device)


def _systematic(shares: Tensor, keys: Tensor, draws: int) -> Tensor:
    """Systematic resampling, (rows, draws), from shares (choices, rows) and a hash of each row."""
    points = (torch.arange(draws).to(keys) + keys[:, None].double() / 2**32) / draws
    below = shares.T.double().nan_to_num().cumsum(1).contiguous()
    return torch.searchsorted(below, points).clamp(max=len(shares) - 1)


def _cell_draws(model: Model, z: Tensor, batch: Batch, seed: int) -> Tensor:
    """One draw of the cells at each z of (rows, draws, latent), at the size of its row."""

    def cells(rows: slice) -> Distribution:
        some = batch.take(rows)
        return model.decoder(z[rows], some.observed[:, None]).like(some.values[:, None])

    return row_draws(cells, batch, 1, seed)[0]


def _mixture_completions(
    model: Mixture, batch: Batch, keys: Tensor, draws: int, seed: int
) -> Tensor:
    """Each row picks some of the same spare rows, and conditions them on its own cells."""
    components, (x, seen) = model.decoder, (batch.values, batch.observed)
    with isolated(seed):
        every = torch.arange(components.labels, device=x.device)
        spare = components.sample(every.expand(SPARE_ROWS, -1))
    labels = _systematic(responsibilities(model, batch), keys, draws)
    picks = spare_picks(batch, draws, seed)
    filled = x[:, None].where(seen[:, None], spare[picks, labels])
    if not isinstance(gaussians := components.gaussians, Correlated):
        return filled
    columns, k = gaussians.columns, components.k
    spare, blanks = spare[:, :k, columns], (~seen[:, columns]).sum(1)
    for count in blanks[blanks > 0].unique().tolist():
        size = max(1, CELLS_AT_ONCE // (draws * k * (len(columns) + count**2)))
        for rows in (blanks == count).nonzero()[:, 0].split(size):
            guesses = spare[picks[rows]].permute(1, 2, 0, 3)  # (draws, k, rows, columns)
            each = gaussians.condition(guesses, x[rows][:, columns], seen[rows][:, columns])
            label = labels[rows][..., None]
            own = each.permute(2, 0, 1, 3).take_along_dim(label.clamp(max=k - 1)[..., None], 2)
            some = filled[rows]
            some[..., columns] = own[:, :, 0].where(label < k, some[..., columns])
            filled[rows] = some
    return filled
