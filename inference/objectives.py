"""What SVI minimises."""

import math
from typing import Any

from pyro.infer import Trace_ELBO
from torch import Tensor

from ..ppl_models.data import Batch
from .log_weights import Program, sample_sites


class Elbo(Trace_ELBO):
    """Pyro's `Trace_ELBO`, averaged over `draws`, in a form that can be recorded."""

    def __init__(self, draws: int = 1, nesting: int = 1) -> None:
        super().__init__(draws, max_plate_nesting=nesting, vectorize_particles=draws > 1)

    def differentiable_loss(self, model: Program, guide: Program, *args: Any) -> Tensor:
        ((model_trace, guide_trace),) = self._get_traces(model, guide, args, {})
        if not all(site["fn"].has_rsample for site in sample_sites(guide_trace)):
            return super().differentiable_loss(model, guide, *args)  # score-function gradients
        # The parent reads these sums with `.item()`, which no recording can follow.
        return (guide_trace.log_prob_sum() - model_trace.log_prob_sum()) / self.num_particles


def mean_elbo(model: Program, guide: Program, rows: Batch | None) -> float:
    """The plain ELBO per row, with more draws the fewer the rows. NaN only without rows."""
    if rows is None:
        return math.nan
    elbo = Elbo(draws=max(1, min(16, 512 // rows.n_rows)))
    mean = float(-elbo.differentiable_loss(model, guide, *rows) / rows.counts.sum())
    return -math.inf if math.isnan(mean) else mean
