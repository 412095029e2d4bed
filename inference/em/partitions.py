"""Ways to divide rows among components, as responsibilities (starts, K, rows)."""

from functools import cached_property

import torch
from scipy.cluster import hierarchy
from torch import Tensor
from torch.nn.functional import pad

from . import policy

TINY = 1e-9


class Partitions:
    """Partitions of some centred, weighted points."""

    def __init__(self, points: Tensor, weights: Tensor) -> None:
        self.points, self.weights = points, weights

    def varied(self, k: int, n: int) -> Tensor:
        """`n` partitions: by k-means, by Ward's hierarchy, and around random rows.

        They take turns among three views of the rows, since no one distance suits every table.
        """
        found = []
        for place, view in enumerate(self._views[:n]):
            each = len(range(place, n, len(self._views)))
            spread, plain = each - each // 3 - (each > 1), each // 3
            found.append(k_means(view, self.weights, k, spread))
            if each > 1:
                found.append(self._cut(place, k))
            if plain:
                rows = torch.multinomial(self.weights.expand(plain, -1), k)
                found.append(nearest(view, view[rows]))
        return torch.cat(found)

    def gathered(self, k: int, n: int) -> Tensor:
        """`n` partitions, each from cutting the rows into many cells and merging those.

        Given rows enough for the cells, it finds small and uneven groups that k-means passes over.
        """
        return self.joined(k_means(self._narrow, self.weights, policy.CELLS * k, n), k)

    def joined(self, cells: Tensor, k: int) -> Tensor:
        """Partitions into cells, merged by likelihood until `k` groups are left."""
        return agglomerated(self._narrow, self.weights, cells, k)

    @cached_property
    def sphered(self) -> Tensor:
        """The points on their principal axes, halfway to equal variances, as in mclust."""
        _, lengths, axes = torch.linalg.svd(self.points[: policy.TREE_ROWS], full_matrices=False)
        lengths = lengths[: policy.AXES].clamp(min=1e-6 * float(lengths[0]) + 1e-100)
        return self.points @ axes[: policy.AXES].T / lengths.sqrt()

    @cached_property
    def tied(self) -> Tensor:
        """For each cell, how many in its column have that value."""
        return self._ranks[1] - self._ranks[0]

    @cached_property
    def _ranks(self) -> list[Tensor]:
        """For each cell, how many in its column are less, and how many are no greater."""
        columns = self.points.T.round(decimals=9).contiguous()
        ordered = columns.sort().values
        return [torch.searchsorted(ordered, columns, right=right).T for right in (False, True)]

    @cached_property
    def _views(self) -> list[Tensor]:
        """The points, the sphered points, and ranks, which tame outliers."""
        ranks = (self._ranks[0] + self._ranks[1]).to(self.points) / len(self.points) - 1
        return [self.points, self.sphered, ranks]

    @property
    def _narrow(self) -> Tensor:
        narrow = self.points.shape[1] <= policy.MERGING_AXES
        return self.points if narrow else self.sphered[:, : policy.MERGING_AXES]

    @cached_property
    def _trees(self) -> list[object]:
        return [hierarchy.ward(view[: policy.TREE_ROWS].numpy(force=True)) for view in self._views]

    def _cut(self, place: int, k: int) -> Tensor:
        """One view's hierarchy, cut into `k` groups. Rows outside the tree are in none."""
        labels = torch.as_tensor(hierarchy.fcluster(self._trees[place], k, "maxclust")) - 1
        shares = self.points.new_zeros(1, k, len(self.points))
        shares[0, labels.long(), torch.arange(len(labels))] = 1
        return shares


def k_means(points: Tensor, weights: Tensor, k: int, n: int) -> Tensor:
    """`n` partitions from k-means++. Every other one stays at its seeds: refined, all are alike."""
    centres = _seeds(points, weights, n, k)
    for _ in range(policy.LLOYD_STEPS):
        r = nearest(points, centres[::2]) * weights
        counts = r.sum(-1, keepdim=True)
        centres[::2] = (r @ points / counts).where(counts > 0, centres[::2])
    return nearest(points, centres)


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    """Give each row to the nearest of the centres (starts, K, d)."""
    return _largest(centres @ points.T - centres.square().sum(-1, keepdim=True) / 2)


def dealt(n: int, k: int, weights: Tensor) -> Tensor:
    """`n` partitions at random. Their components start alike, so none begins on an outlier."""
    return _largest(torch.rand(n, k, len(weights)).to(weights))


def _largest(scores: Tensor) -> Tensor:
    return torch.zeros_like(scores).scatter_(1, scores.max(1, keepdim=True).indices, 1.0)


def _seeds(points: Tensor, weights: Tensor, n: int, k: int) -> Tensor:
    """k-means++, `n` times over: each centre is a row, drawn by squared distance to the rest."""
    lengths = points.square().sum(1)
    distances = torch.full_like(weights, torch.inf).expand(n, -1)
    odds, centres = weights.expand(n, -1), []
    for _ in range(k):
        centres.append(centre := points[torch.multinomial(odds, 1)[:, 0]])
        to_centre = lengths - 2 * centre @ points.T + centre.square().sum(1, keepdim=True)
        distances = distances.minimum(to_centre)
        odds = distances.clamp(min=1e-100) * weights
    return torch.stack(centres, 1)


def agglomerated(points: Tensor, weights: Tensor, cells: Tensor, k: int) -> Tensor:
    """From partitions into cells, join the pair that costs least likelihood until `k` are left."""
    (n, m, _), starts = cells.shape, torch.arange(len(cells))
    padded = pad(points, (1, 0), value=1.0)
    products = padded[:, :, None] * (padded * (weights / weights.mean())[:, None])[:, None]
    sums = torch.tensordot(cells, products, 1)  # of 1, x and x xᵀ, as one matrix for each cell
    within = sums.diagonal(0, -2, -1) - sums[..., 0].square() / (sums[..., 0, :1] + TINY)
    prior = (within.mean((0, 1)).relu() * m / len(points) + TINY).diag()  # one usual row

    def deviance(sums: Tensor) -> Tensor:
        """−2 log L of a group's rows and labels under its own Gaussian, up to a constant."""
        rows = sums[..., 0, 0] + TINY
        roots = torch.linalg.cholesky_ex(sums + prior).L.diagonal(0, -2, -1)[..., 1:]
        log_det = 2 * roots.log().sum(-1) - points.shape[1] * rows.log1p()
        return (rows * (log_det - 2 * rows.log())).nan_to_num()

    own, members = deviance(sums), torch.eye(m).to(cells).repeat(n, 1, 1)
    cost = own.new_full((n, m, m), torch.inf)
    i, j = torch.triu_indices(m, m, 1)
    cost[:, i, j] = deviance(sums[:, i] + sums[:, j]) - own[:, i] - own[:, j]
    for _ in range(m - k):
        best = cost.flatten(1).argmin(1).cpu()
        i, j = best // m, best % m
        for totals in (sums, members):
            totals[starts, i] += totals[starts, j]
        members[starts, j], own[starts, i] = 0, deviance(sums[starts, i])
        joined = deviance(sums + sums[starts, i, None]) - own - own[starts, i, None]
        cost[starts, i] = cost[starts, :, i] = joined.where(members.any(-1), torch.inf)
        cost[starts, j] = cost[starts, :, j] = cost[starts, i, i] = torch.inf
    return members[members.any(-1)].view(n, k, m) @ cells
