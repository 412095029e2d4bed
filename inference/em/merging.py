"""Model-based agglomeration: small cells of rows are merged into a few Gaussian groups."""

import torch
from torch import Tensor
from torch.nn.functional import pad

TINY = 1e-9


def merged(points: Tensor, weights: Tensor, cells: Tensor, k: int) -> Tensor:
    """From partitions (starts, cells, rows), join the cheapest pair until `k` groups are left."""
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
