"""What mixtures are ranked by. Each criterion is a deviance, so lower is better."""

from math import log

import torch
from torch import Tensor

from ...ppl_models.data import Batch
from ...ppl_models.mixture import Mixture
from . import policy
from .loop import load_parameters
from .search import Restarts, SearchRows
from .steps import expect

CRITERIA = ("bic", "icl", "held-out")


def bic(log_likelihood: float, n_parameters: int, n: float) -> float:
    """−2 log L + p ln n."""
    return -2 * log_likelihood + n_parameters * log(n)


def overlap(shares: Tensor, weights: Tensor) -> Tensor:
    """The sum of −log max_k p(z = k | x), which ICL charges on top of BIC."""
    return -shares.amax(0).log() @ weights


class Folds:
    """Cross-validation. Each fold is fitted from its own starts, so the held rows shape nothing."""

    def __init__(self, batch: Batch, model: Mixture) -> None:
        fold = torch.randperm(batch.n_rows).to(batch.values.device) % policy.FOLDS
        held = [fold == i for i in fold.unique()]
        self.splits = [(SearchRows(batch.take(~rows), model), batch.take(rows)) for rows in held]
        self.total = float(batch.counts.sum())

    def score(self, model: Mixture, n_init: int | None) -> tuple[float, str]:
        """An untrained model's held-out nats per row, or why it has none."""
        searches, total = [Restarts(model, train) for train, _ in self.splits], 0.0
        effort = policy.SCREENING._replace(tol=policy.FOLD_TOL)
        for search, (train, test) in zip(searches, self.splits, strict=True):
            if train.batch.n_rows < model.decoder.k:
                return -torch.inf, "too few rows are left when some are held out"
            starts = search.fresh(n_init or search.affordable(*policy.FOLD_STARTS))
            run = search.race(starts, effort)[0]
            if run.rejection:
                return -torch.inf, f"with rows held out, {run.rejection}"
            load_parameters(model, run)
            total += float(expect(model, [test]).log_likelihood)
        return total / self.total, ""
