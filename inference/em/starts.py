"""Where EM starts from, and the rows that starts are tried on."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ...ppl_models.components import LEAST_DISPERSION, CountMatrix, Poissons, Tables
from ...ppl_models.data import Batch
from ...ppl_models.likelihoods import SMOOTHING
from ...ppl_models.mixture import Mixture, Piece
from ..datasets import Dataset
from ..isolation import side_by_side
from .loop import Run, load_parameters, snapshot, stack
from .partitions import k_means, nearest
from .policy import BLUR, MATCHING_STEPS, START_ROWS
from .steps import Statistics, maximise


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
    keys = values @ axes[0] + (0 if mask is None else mask.to(values) @ axes[1])
    order = torch.from_numpy(keys.numpy(force=True).argsort()).to(keys.device)  # 5× torch's speed
    close = (keys[order].diff() < 1e-10).nonzero()[:, 0]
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


@torch.no_grad()
def anchors(model: Mixture, data: Dataset) -> dict[str, Tensor]:
    """What `Mixture.start` fixes, from rows too many to hold. It suits any count and structure."""
    decoder = model.start(data.sample).decoder
    stray = [] if decoder.noise is None else list(decoder.noise.parts)
    fixed = [part for part in decoder.parts if isinstance(part, CountMatrix)] + stray
    for part in fixed:
        cells = data.select(part.columns)
        if isinstance(part, CountMatrix):
            _anchor_counts(part, cells)
        if not part.discrete:
            part.start(*_extremes(cells))
        elif part in stray:
            sums = cells.total(lambda b, part=part: part.read(*b[:2]).statistics(b.counts[None]))  # type: ignore[misc]
            part.maximise(sums[0].new_tensor([data.weight]), *sums)
    paths = tuple(f"{path}." for path, module in model.named_modules() if module in fixed)
    return {name: value for name, value in model.named_buffers() if name.startswith(paths)}


def _extremes(cells: Dataset) -> tuple[Tensor, Tensor]:
    """Rows that hold each column's least and greatest value, and which of their cells do."""
    least = torch.full_like(cells.sample.values[:2], torch.inf)
    for x, seen in ((part.values, part.observed) for part in cells):
        least = least.minimum(torch.stack([x, -x]).where(seen, torch.inf).amin(1))
    own = (least * least.new_tensor([[1], [-1]])).cpu()
    rows = torch.cat(cells.job.team.each(lambda: own)).to(least)
    return rows, rows.isfinite()


def _anchor_counts(part: CountMatrix, cells: Dataset) -> None:
    """The moments of `CountMatrix.start`, a pass for each. Sizes to draw stay the sample's."""

    def sums(terms: Callable[[Tensor, Tensor], list[Tensor]]) -> list[Tensor]:
        def of(rows: Batch) -> list[Tensor]:
            found = terms(rows.values, part.sizes(rows.values, rows.mask))
            return [rows.counts @ (term * rows.observed) for term in found]

        return cells.total(of)

    total, seen = sums(lambda x, size: [x, torch.ones_like(x)])
    part.sizes.means.copy_(total / seen.clamp_min(1e-12))
    (exposure,) = sums(lambda x, size: [size])
    mean = (total + SMOOTHING) / (exposure + SMOOTHING)
    (excess,) = sums(lambda x, size: [(x - size * mean).square() - size * mean])
    dispersion = excess / (exposure * mean.square())
    part.shape.copy_(1 / dispersion.nan_to_num().clamp_min(LEAST_DISPERSION))


def clustered(model: Mixture, batch: Batch, n: int) -> list[Run]:
    """`n` starts from k-means++."""
    k = model.decoder.k
    return labelled(model, batch, k_means(points(model, batch), batch.counts, k, n if k > 1 else 1))


@torch.no_grad()
def labelled(model: Mixture, batch: Batch, shares: Tensor, blur: float = BLUR) -> list[Run]:
    """Starts for an untrained model, by an M-step from responsibilities (starts, K, rows)."""
    stack(model, [Run(dict(model.named_parameters()))] * len(shares))
    weights, discrete = batch.counts, [part.discrete for part in model.decoder.parts]

    def sums(read: Callable[[], Piece]) -> Statistics:
        rows, readings, _ = read()
        sharp = shares[..., rows].clamp(min=1e-100) * weights[rows]
        blurred = sharp.lerp(weights[rows] / model.decoder.k, blur) if any(discrete) else sharp
        pairs = zip(readings, discrete, strict=True)
        parts = [reading.statistics(blurred if coded else sharp) for reading, coded in pairs]
        counts = sharp.sum(-1)
        return Statistics(counts.new_zeros(len(shares)), counts, counts, parts)

    maximise(model, reduce(add, side_by_side(sums, model.decoder.read(batch.values, batch.mask))))
    return [Run(snapshot(model, place)) for place in range(len(shares))]


def matching(model: Mixture, batch: Batch, shares: Tensor) -> Run:
    """The start that best explains these responsibilities, (K, rows).

    One M-step is not enough where cells are blank, or where the structure's M-step is iterative.
    """
    for _ in range(MATCHING_STEPS):
        [run] = labelled(model, batch, shares[None], blur=0)
        load_parameters(model, run)
    return run


@torch.no_grad()
def given(model: Mixture, batch: Batch, known: Known) -> Run:
    """One start from known values. The rest come from the rows nearest to each mean."""
    weights, means, covariances = (v if v is None else v.to(batch.values) for v in known)
    gaussians = model.decoder.gaussians
    batch = subsample(batch, START_ROWS if covariances is None else START_ROWS // 10)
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
