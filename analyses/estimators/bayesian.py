"""The Gaussian mixture, with a posterior over its parameters."""

import warnings
from collections.abc import Sequence
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ...inference.datasets import Dataset
from ...inference.isolation import isolated
from ...inference.posteriors import AUTOGUIDES, Draws, draw_from, fit_guide, new_guide, nuts
from ...inference.programs import Target, Values
from ...ppl_models.bayesian_mixture import BayesianMixture
from ...ppl_models.data import Batch
from ...ppl_models.errors import FitError, choose, number, whole
from ..bootstrap import parameters
from ..compare_posteriors import judge_chains, read_weights
from ..posterior_tree import tree_of
from .base import ColumnTypes
from .mixture import GaussianMixture
from .mixture_settings import several

if TYPE_CHECKING:
    from xarray import DataTree

STEPS, RATE, CHAINS = 2000, 0.02, 4
USUAL_COUNTS = range(1, 7)


class BayesianGaussianMixture(GaussianMixture):
    """Priors on the weights, means and full covariances; labels summed out; a start from EM.

    `guide` is an autoguide's name or "nuts". Several `n_components` are compared by ArviZ's LOO.
    `means_`, `predict`, `score_samples` and the rest use the posterior mean of the parameters.
    """

    _saved = (*GaussianMixture._saved, "draws_", "diagnostics_")
    _in_stages = False
    covariance_type, noise, criterion, n_init, max_iter, tol = (
        "full",
        False,
        "bic",
        "auto",
        "auto",
        1e-6,
    )
    weights_init = means_init = covariances_init = precisions_init = labels_init = None

    def __init__(
        self,
        n_components: int | str | Sequence[int] = "auto",
        guide: str = "full-rank",
        *,
        draws: int = 1000,
        column_types: ColumnTypes = None,
        weight_type: str = "auto",
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self.n_components, self.guide, self.draws = n_components, guide, draws
        self.column_types, self.weight_type = column_types, weight_type
        self.random_state, self.device = random_state, device

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Credible intervals in the data's own units, by parameter, component and column."""
        tail, order = (
            (1 - number(level, "level", 1, positive=True)) / 2,
            np.arange(self.n_components_),
        )
        one, bayesian = copy(self), BayesianMixture(self.model_)
        one.model_ = deepcopy(self.model_)
        flat, found = {site: v.flatten(0, 1) for site, v in self._values().items()}, []
        for place in range(len(flat["weights"])):
            state = bayesian.state({site: value[place] for site, value in flat.items()})
            one.model_.load_state_dict(state, strict=False)
            found.append(parameters(one, order))
        low, high = np.quantile(found, [tail, 1 - tail], axis=0)
        return pd.DataFrame({"mean": np.mean(found, 0), "low": low, "high": high}, found[0].index)

    def to_arviz(self, X: Any, draws: int = 100) -> "DataTree":
        """As for any model, but `posterior` holds the scaled parameters, with `log_likelihood`."""
        tree = super().to_arviz(X, draws)
        with isolated(self.seed_):
            own = self._tree(self.to_batch(X).to(self.device))
        tree["posterior"] = own["posterior"]
        offset = self.schema_.log_jacobian(X)
        tree["log_likelihood"] = own["log_likelihood"].to_dataset().rename(rows="row") + offset
        return tree

    def _values(self) -> Values:
        return {site: torch.tensor(value).to(self.device) for site, value in self.draws_.items()}

    def _tree(self, batch: Batch) -> "DataTree":
        return tree_of(
            Target(BayesianMixture(self.model_), batch[:2], {}), Draws(self._values()), False
        )

    def _fit(self, data: Dataset) -> None:
        batch = data.sample
        choose(dict.fromkeys([*list(AUTOGUIDES)[1:], "nuts"]), self.guide, "guide")
        kept = batch.observed.any(1)  # a blank row's constant likelihood defeats LOO
        self.offset_ *= float(batch.counts.sum() / batch.counts[kept].sum())
        batch = batch.take(kept)
        batch = batch._replace(mask=None) if batch.observed.all() else batch
        auto = isinstance(self.n_components, str) and self.n_components == "auto"
        counts = (
            USUAL_COUNTS[: batch.n_rows] if auto else several(self.n_components, "n_components")
        )
        fits, rows, failure = [], [], None
        for k in counts:
            try:
                fits.append(one := copy(self).set_params(n_components=k))
                rows.append(one._fit_one(batch))
            except FitError as error:
                fits, failure = fits[:-1], error
            if auto and len(rows) - 1 - np.argmax([row["elpd_loo"] for row in rows] or [0]) >= 2:
                break
        if not fits and failure:
            raise failure
        table = pd.DataFrame(rows)
        pointwise = np.stack(table.pop("pointwise"))
        behind = pointwise - pointwise[table.elpd_loo.argmax()]
        table["difference"] = behind @ (counted := batch.counts.cpu().numpy())
        table["difference_se"] = np.sqrt(
            np.square(behind - behind.mean(1, keepdims=True)) @ counted
        )
        # A further component costs LOO next to nothing, so the fewest within the noise are taken.
        best = table.n_components[-table.difference <= np.fmax(2 * table.difference_se, 4)].idxmin()
        self.__dict__.update(vars(fits[best]), n_components=self.n_components)
        self.selection_ = table.assign(status=np.where(table.index == best, "chosen", "ok"))

    def _fit_one(self, batch: Batch) -> dict[str, Any]:
        from arviz_stats import loo

        super()._fit(Dataset.of(batch))
        bayesian, draws = BayesianMixture(self.model_), whole(self.draws, "draws", 100)
        target, start = Target(bayesian, batch, {}), bayesian.values()
        with isolated(self.seed_):
            if self.guide == "nuts":
                found = nuts(target, self.seed_, CHAINS, draws // CHAINS, start)
            else:
                guide = new_guide(target, self.guide, start)
                self.converged_ = fit_guide(target, guide, STEPS, RATE)
                found = draw_from(target, guide, draws)
        values = _aligned(found.values, start)
        self.diagnostics_: dict[str, Any] = read_weights(found)
        if self.guide == "nuts":
            self.diagnostics_ = {"doubt": judge_chains(Draws(values, None, found.diverging))[1]}
            self.converged_ = not self.diagnostics_["doubt"]
        self.draws_ = {site: value.cpu().numpy() for site, value in values.items()}
        means = {site: value.mean((0, 1)) for site, value in values.items()}
        self.model_.load_state_dict(bayesian.state(means), strict=False)
        self.guide_.follow(self.model_)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # counted below
            result = loo(self._tree(batch), pointwise=True)
        pointwise = result.elpd_i.to_numpy() + self.offset_
        return {
            "n_components": self.n_components_,
            "elpd_loo": float(pointwise @ batch.counts.cpu().numpy()),
            "p_loo": result.p,
            "unreliable_rows": int((result.pareto_k > result.good_k).sum()),
            "pointwise": pointwise,
        }


def _aligned(values: Values, start: Values) -> Values:
    """Relabel each draw's components to lie nearest those of EM."""

    def vectors(named: Values, lead: int) -> Tensor:
        return torch.cat([v.reshape(*v.shape[: lead + 1], -1) for v in named.values()], -1)

    distances = torch.cdist(
        vectors(start, 0), vectors({s: values[s] for s in start}, 2).flatten(0, 1)
    )
    orders = torch.tensor(np.array([linear_sum_assignment(d)[1] for d in distances.cpu() ** 2]))
    places = torch.arange(len(orders))[:, None]
    return {site: v.flatten(0, 1)[places, orders].view_as(v) for site, v in values.items()}
