"""Partitions near those of fitted mixtures: EM from them reaches other optima.

Parents and results are responsibilities, (starts, K, rows), with one result for each parent.
"""

import torch
from torch import Tensor

from . import policy
from .partitions import Partitions, dealt

TINY = 1e-100  # keeps odds from being all zero


class Moves:
    def __init__(self, partitions: Partitions) -> None:
        self.partitions, self.weights = partitions, partitions.weights

    def offspring(self, population: Tensor, n: int, seeds: Tensor, smallest: int) -> Tensor:
        """About `n` partitions of as many components, by five kinds of move in equal numbers.

        The population comes best first, and the better are parents more often. New groups grow
        around the rows `seeds`, to at least `smallest` rows.
        """
        (size, k, rows), each = population.shape, n // 5

        def parents() -> Tensor:
            return population[(torch.rand(each).square() * size).long()]

        borrowed = population[torch.randint(size, (each,)), torch.randint(k, (each,))]
        nearby = self.neighbourhoods(seeds[:each], smallest, rows // k)
        hosts = parents()
        return torch.cat(
            [
                self.split(self.merged(parents())),
                self.loosened(parents()),
                self.replaced(parents(), borrowed),
                self.replaced(parents(), nearby),
                self.replaced(hosts, self.ties(hosts)),
            ]
        )

    def grown(self, parent: Tensor, n: int, seeds: Tensor, smallest: int) -> Tensor:
        """`n` partitions with one more component than one `parent`: splits, then new groups."""
        (k, rows), born = parent.shape, n // 3
        order = torch.multinomial(parent @ self.weights + TINY, k).repeat(n)[: n - born]
        groups = self.neighbourhoods(seeds[:born], smallest, rows // k)
        parents = parent.expand(n, -1, -1)
        return torch.cat([self.split(parents[born:], order), self.added(parents[:born], groups)])

    def shrunk(self, parent: Tensor, n: int) -> Tensor:
        """`n` partitions with one component fewer: the likeliest merge, and some other ones."""
        likeliest = self.partitions.joined(parent[None], len(parent) - 1)
        return torch.cat([likeliest, self.merged(parent.expand(n - 1, -1, -1))])

    def halved(self, parent: Tensor) -> Tensor:
        """One partition, with every component of one `parent` cut in two."""
        each = torch.arange(len(parent))
        split = self.split(parent.expand(len(parent), -1, -1), each, cores=False)
        return torch.cat([split[each, each], split[:, -1]])[None]

    def split(self, parents: Tensor, which: Tensor | None = None, cores: bool = True) -> Tensor:
        """Cut one component across a long axis or, every third time, into a core and the rest."""
        view, starts = self.partitions.sphered, torch.arange(len(parents))
        if which is None:
            which = torch.multinomial(parents @ self.weights + TINY, 1)[:, 0]
        component = parents[starts, which]
        mass = component * self.weights + TINY
        mass = mass / mass.sum(1, keepdim=True)
        centres = mass @ view
        anchors = view[torch.multinomial(mass, 1)[:, 0]]

        def along(axes: Tensor) -> Tensor:
            return axes @ view.T - (axes * centres).sum(1, keepdim=True)

        side = along((along(anchors - centres) * mass) @ view)  # one step of the power method
        if cores:
            distances = torch.cdist(anchors, view)
            typical = (distances.add(1e-6).log() * mass).sum(1, keepdim=True).exp()
            side[2::3] = (policy.CORE * typical - distances)[2::3]
        child = component * (side > 0)
        return torch.cat([parents, child[:, None]], 1).index_put((starts, which), component - child)

    def merged(self, parents: Tensor) -> Tensor:
        """Join two components, the likelier the more rows they share."""
        k, starts = parents.shape[1], torch.arange(len(parents))
        unit = parents / parents.norm(dim=-1, keepdim=True)
        overlap = (unit @ unit.mT).nan_to_num().sqrt().add(policy.ANY_PAIR).triu(1)
        pairs = torch.multinomial(overlap.flatten(1), 1)[:, 0]
        result = parents.clone()
        result[starts, pairs // k] += parents[starts, pairs % k]
        result[starts, pairs % k] = result[:, -1].clone()
        return result[:, :-1]

    def loosened(self, parents: Tensor) -> Tensor:
        """Deal some rows out afresh, which frees those that hold a covariance open for them."""
        n, k, rows = parents.shape
        loose = torch.rand(n, 1, rows) < torch.empty(n, 1, 1).uniform_(*policy.LOOSENED)
        return dealt(n, k, self.weights).where(loose.to(parents.device), parents)

    def added(self, parents: Tensor, groups: Tensor) -> Tensor:
        """Give a group of rows, (starts, rows), a component of its own."""
        return torch.cat([parents * (1 - groups[:, None]), groups[:, None]], 1)

    def replaced(self, parents: Tensor, groups: Tensor) -> Tensor:
        """The same in the place of another component: a small one, or one that the group drains."""
        result = parents * (1 - groups[:, None])
        before, after = parents.sum(-1) + TINY, result.sum(-1) + 1
        dropped = torch.multinomial((before / after).square() / after + TINY, 1)[:, 0]
        return result.index_put((torch.arange(len(parents)), dropped), groups)

    def neighbourhoods(self, seeds: Tensor, smallest: int, largest: int) -> Tensor:
        """For each seed, the rows nearest to it. Their number is log-uniform between the limits."""
        view = self.partitions.sphered
        distances = torch.cdist(view[seeds], view)
        sizes = smallest * max(largest / smallest, 1) ** torch.rand(len(seeds), 1)
        last = sizes.long().clamp(max=len(view) - 1).to(view.device)
        return (distances <= distances.sort().values.gather(1, last)).to(view)

    def ties(self, parents: Tensor) -> Tensor:
        """Rows that share one cell's value with a random row, such as a 0.

        Every other group is kept within that row's component. No distance finds such groups.
        """
        points, starts = self.partitions.points, torch.arange(len(parents))
        rows = torch.randint(len(points), (len(parents),))
        sharing = self.partitions.tied[rows].to(points)
        columns = torch.multinomial(sharing.square() * (sharing < len(points)) + TINY, 1)[:, 0]
        groups = (points.T[columns] == points[rows, columns][:, None]).to(points)
        groups[::2] *= parents[starts, parents[starts, :, rows].argmax(1)][::2]
        return groups
