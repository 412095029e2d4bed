"""Ways to divide rows among components, as responsibilities (starts, K, rows)."""

from functools import cached_property

import torch
from scipy.cluster import hierarchy
from torch import Tensor

from .merging import merged

LLOYD_STEPS = 6
TREE_ROWS = 1000  # that a hierarchy, or a set of axes, is worked out from
AXES, MERGING_AXES = 64, 16
CELLS = 3  # for each component, before merging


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
        return self.joined(k_means(self._narrow, self.weights, CELLS * k, n), k)

    def joined(self, cells: Tensor, k: int) -> Tensor:
        """Partitions into cells, merged by likelihood until `k` groups are left."""
        return merged(self._narrow, self.weights, cells, k)

    def halved(self, shares: Tensor) -> Tensor:
        """One partition, with every component cut in two."""
        each = torch.arange(len(shares))
        split = self._split(shares.expand(len(shares), -1, -1), each, cores=False)
        return torch.cat([split[each, each], split[:, -1]])[None]

    def grown(self, shares: Tensor, n: int) -> Tensor:
        """`n` partitions with one more component than `shares`, each from splitting one."""
        order = torch.multinomial(shares @ self.weights + 1e-100, len(shares))
        return self._split(shares.expand(n, -1, -1), order.repeat(n)[:n])

    def moved(self, shares: Tensor, merges: int, deals: int) -> Tensor:
        """Neighbours of a partition. Some merge two components and split one, and some deal rows
        out afresh, which frees rows that hold a component's covariance open for them.
        """
        (k, rows), starts = shares.shape, torch.arange(merges)
        unit = shares / shares.norm(dim=1, keepdim=True)
        overlap = (unit @ unit.T).nan_to_num().sqrt().add(0.05).triu(1)
        pairs = torch.multinomial(overlap.flatten(), merges, replacement=True)
        merged = shares.repeat(merges, 1, 1)
        merged[starts, pairs // k] += shares[pairs % k]
        merged[starts, pairs % k] = merged[:, -1].clone()
        merged = merged[:, :-1]
        split = self._split(merged, torch.multinomial(merged @ self.weights + 1e-100, 1)[:, 0])
        dealt = _largest(torch.rand(deals, k, rows).to(shares))
        loose = torch.rand(deals, 1, rows) < 0.05 + 0.45 * torch.rand(deals, 1, 1)
        return torch.cat([split, dealt.where(loose.to(shares.device), shares)])

    def _split(self, shares: Tensor, which: Tensor, cores: bool = True) -> Tensor:
        """Cut one component of each partition across a long axis, or into a core and the rest."""
        view, starts = self._views[1], torch.arange(len(shares))
        parent = shares[starts, which]
        mass = parent * self.weights + 1e-100
        mass = mass / mass.sum(1, keepdim=True)
        centres = mass @ view
        anchors = view[torch.multinomial(mass, 1)[:, 0]]

        def along(axes: Tensor) -> Tensor:
            return axes @ view.T - (axes * centres).sum(1, keepdim=True)

        side = along((along(anchors - centres) * mass) @ view)  # one step of the power method
        if cores:
            distances = torch.cdist(anchors, view)
            core = (distances.add(1e-6).log() * mass).sum(1, keepdim=True).exp() * 0.8 - distances
            side[2::3] = core[2::3]
        child = parent * (side > 0)
        return torch.cat([shares, child[:, None]], 1).index_put((starts, which), parent - child)

    @cached_property
    def _views(self) -> list[Tensor]:
        """The points; the same halfway to sphered, as in mclust; and ranks, which tame outliers."""
        _, lengths, axes = torch.linalg.svd(self.points[:TREE_ROWS], full_matrices=False)
        lengths = lengths[:AXES].clamp(min=1e-6 * float(lengths[0]) + 1e-100)
        columns = self.points.T.round(decimals=9).contiguous()
        ordered = columns.sort().values
        ranks = sum(torch.searchsorted(ordered, columns, right=right) for right in (False, True))
        ranked = torch.as_tensor(ranks).T.to(columns) / len(self.points) - 1
        return [self.points, self.points @ axes[:AXES].T / lengths.sqrt(), ranked]

    @property
    def _narrow(self) -> Tensor:
        narrow = self.points.shape[1] <= MERGING_AXES
        return self.points if narrow else self._views[1][:, :MERGING_AXES]

    @cached_property
    def _trees(self) -> list[object]:
        return [hierarchy.ward(view[:TREE_ROWS].numpy(force=True)) for view in self._views]

    def _cut(self, place: int, k: int) -> Tensor:
        """One view's hierarchy, cut into `k` groups. Rows outside the tree are in none."""
        labels = torch.as_tensor(hierarchy.fcluster(self._trees[place], k, "maxclust")) - 1
        shares = self.points.new_zeros(1, k, len(self.points))
        shares[0, labels.long(), torch.arange(len(labels))] = 1
        return shares


def k_means(points: Tensor, weights: Tensor, k: int, n: int) -> Tensor:
    """`n` partitions from k-means++. Every other one stays at its seeds: refined, all are alike."""
    centres = _seeds(points, weights, n, k)
    for _ in range(LLOYD_STEPS):
        r = nearest(points, centres[::2]) * weights
        counts = r.sum(-1, keepdim=True)
        centres[::2] = (r @ points / counts).where(counts > 0, centres[::2])
    return nearest(points, centres)


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    """Give each row to the nearest of the centres (starts, K, d)."""
    return _largest(centres @ points.T - centres.square().sum(-1, keepdim=True) / 2)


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
