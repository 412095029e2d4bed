"""Where EM starts from, and the rows that starts are tried on."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..ppl_models.components import CountMatrix, Poissons, Tables
from ..ppl_models.data import Batch
from ..ppl_models.mixture import Mixture
from .em import Run, Statistics, maximise, snapshot, stack
from .partitions import k_means, nearest

BLUR = 0.2  # of a start's labels, for discrete columns: EM is slow to revive a level left at 0


class Known(NamedTuple):
    """What is known of a start, in scaled units."""

    weights: Tensor | None
    means: Tensor | None
    covariances: Tensor | None  # as `Gaussians.covariance` gives them


def distinct(batch: Batch) -> Batch:
    """Merge repeated rows into weights, and shuffle them in a way that their content decides."""
    values, mask, _ = batch
    generator = torch.Generator().manual_seed(0)
    axes = torch.randn(2, values.shape[1], generator=generator, dtype=values.dtype).to(values)
    keys, order = (values @ axes[0] + (0 if mask is None else mask.to(values) @ axes[1])).sort()
    close = (keys.diff() < 1e-10).nonzero()[:, 0]
    this, following = batch.take(order[close]), batch.take(order[close + 1])
    same = ((this.values == following.values) & (this.observed == following.observed)).all(1)
    first = torch.ones_like(keys, dtype=torch.bool).index_fill_(0, close[same] + 1, False)
    shuffle = torch.randperm(int(first.sum()), generator=generator).to(order)
    merged = batch.take(order[first][shuffle])
    if not same.any():
        return merged
    weights = values.new_zeros(len(shuffle)).index_add_(0, first.cumsum(0) - 1, batch.counts[order])
    return merged._replace(weights=weights[shuffle])


def subsample(batch: Batch, size: int) -> Batch:
    """At most `size` rows, weighted to stand for all of them (priority sampling)."""
    if batch.n_rows <= size:
        return batch
    priority, rows = (batch.counts / torch.rand_like(batch.counts)).topk(size + 1)
    return batch.take(rows[:-1])._replace(weights=batch.counts[rows[:-1]].maximum(priority[-1]))


def clustered(model: Mixture, batch: Batch, n: int) -> list[Run]:
    """`n` starts from k-means++."""
    k = model.decoder.k
    return labelled(model, batch, k_means(points(model, batch), batch.counts, k, n if k > 1 else 1))


@torch.no_grad()
def labelled(model: Mixture, batch: Batch, shares: Tensor) -> list[Run]:
    """Starts for an untrained model, by an M-step from responsibilities (starts, K, rows)."""
    stack(model, [Run(dict(model.named_parameters()))] * len(shares))
    sharp = shares.clamp(min=1e-100) * batch.counts
    blurred = sharp.lerp(batch.counts / model.decoder.k, BLUR)
    total = None
    for rows, readings, _ in model.decoder.read(batch.values, batch.mask):
        parts = [
            reading.statistics((blurred if part.discrete else sharp)[..., rows])
            for part, reading in zip(model.decoder.parts, readings, strict=True)
        ]
        counts = sharp[..., rows].sum(-1)
        found = Statistics(counts.new_zeros(len(shares)), counts, counts, parts)
        total = found if total is None else total + found
    assert total is not None
    maximise(model, total)
    return [Run(snapshot(model, place)) for place in range(len(shares))]


@torch.no_grad()
def given(model: Mixture, batch: Batch, known: Known) -> Run:
    """One start from known values. The rest come from the rows nearest to each mean."""
    weights, means, covariances = (v if v is None else v.to(batch.values) for v in known)
    gaussians = model.decoder.gaussians
    batch = subsample(batch, 20_000 if covariances is None else 2000)
    if gaussians is None or means is None:
        clustered(model, batch, 1)
    else:
        labelled(model, batch, nearest(batch.values[:, gaussians.columns], means[None]))
        gaussians.mean.copy_(means)
    if weights is not None:
        model.prior.maximise(weights)
    if gaussians is not None and covariances is not None:
        gaussians.assign(covariances[None], model.prior.logits.softmax(-1))
    return Run(snapshot(model, 0))


def points(model: Mixture, batch: Batch) -> Tensor:
    """The rows as centred vectors whose distances mean something, with blanks at the centre."""
    blocks = []
    for part in model.decoder.parts:
        cells, seen = batch.values[:, part.columns], batch.observed[:, part.columns]
        if isinstance(part, Tables):
            cells = one_hot(cells.long(), part.levels).flatten(1).to(cells.dtype)
            seen = seen.repeat_interleave(part.levels, 1)
        elif isinstance(part, CountMatrix):
            cells = (cells / part.sizes(cells, seen)).log1p()
        elif isinstance(part, Poissons):
            cells = cells.log1p()
        centre = batch.counts @ (cells * seen) / (batch.counts @ seen.to(cells.dtype))
        blocks.append((cells - centre).where(seen, 0))
    return torch.cat(blocks, 1)
