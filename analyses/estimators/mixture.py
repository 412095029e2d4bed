"""The Gaussian mixture, with tables for its discrete columns."""

from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from math import inf
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ...inference.datasets import Dataset
from ...inference.em.candidates import Candidate, Problem
from ...inference.em.criteria import CRITERIA, bic
from ...inference.em.loop import Run, load_parameters
from ...inference.em.selection import continuation, from_start, select
from ...inference.em.starts import anchors, distinct, given, labelled, matching
from ...inference.em.steps import evidence, responsibilities
from ...inference.isolation import sharing_out, threads
from ...ppl_models.components import Tables
from ...ppl_models.covariances import SPELLINGS, STRUCTURES, structure_name
from ...ppl_models.data import Batch
from ...ppl_models.errors import FitError, InputError, choose, whole
from ...ppl_models.mixture import BayesEncoder, Mixture
from .base import CELLS_PER_CHUNK, ColumnTypes, Unread, like
from .density import DensityEstimator
from .mixture_settings import count, label_shares, several
from .mixture_units import Units
from .sized import SizedAnswers
from .streaming import by_blocks
from .weights import row_weights


class GaussianMixture(SizedAnswers, DensityEstimator):
    """p(x) = Σ_k π_k N(x | μ_k, Σ_k), fitted by EM, with blank cells marginalised exactly.

    Each component also has a table for every discrete column, and a Poisson rate for every count.
    A count matrix is negative binomial instead, at the size of each row.

    Parameters
    ----------
    n_components : int, list, range or "auto"
        The numbers to choose from. "auto" tries up to 10, and up to 30 while the largest is best.
    covariance_type : str or list
        "full", "tied", "diag", "spherical", any of mclust's 14 codes, or "auto" for the lowest BIC.
    noise : bool
        Add a component for outliers, uniform over the rows' bounding box. Its label is −1.
    criterion : str
        What chooses among candidates: "bic", "icl" or "held-out" (five-fold cross-validation).
    n_init : int or "auto"
        Fresh starts for each candidate, run as one batch. "auto" takes up to 48, and then improves
        the best by split-and-merge moves.
    max_iter : int or "auto"
        Passes over the rows. "auto" allows 1000 on a small table, and down to 30 on a large one.
    tol : float
        EM stops when all further passes promise less than this, in nats per row. 0 runs them all.
    weights_init, means_init, covariances_init, precisions_init : array, optional
        One start, in the data's own units and scikit-learn's shapes, whose order is kept.
    labels_init : array, optional
        One start, from a label for each row; blank if unknown. Components follow the sorted labels.
    column_types : mapping, optional
        Overrides of the inferred type, by column.
    weight_type : str
        "frequency" weights count rows, and "relative" ones are scaled to a mean of 1. "auto" takes
        whole numbers as frequencies.
    """

    _saved: ClassVar[tuple[str, ...]] = (*DensityEstimator._saved, "covariance_type_", "selection_")

    model_: Mixture
    guide_: BayesEncoder
    covariance_type_: str
    selection_: pd.DataFrame
    _previous: "GaussianMixture | None" = None  # the fit that `refit` starts from

    def __init__(
        self,
        n_components: int | str | Sequence[int] = "auto",
        covariance_type: str | Sequence[str] = "auto",
        *,
        noise: bool = False,
        criterion: str = "bic",
        n_init: int | str = "auto",
        max_iter: int | str = "auto",
        tol: float = 1e-6,
        weights_init: Any = None,
        means_init: Any = None,
        covariances_init: Any = None,
        precisions_init: Any = None,
        labels_init: Any = None,
        column_types: ColumnTypes = None,
        weight_type: str = "auto",
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.noise = noise
        self.criterion = criterion
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.weights_init = weights_init
        self.means_init = means_init
        self.covariances_init = covariances_init
        self.precisions_init = precisions_init
        self.labels_init = labels_init
        self.column_types = column_types
        self.weight_type = weight_type
        self.random_state = random_state
        self.device = device

    @by_blocks
    def predict(self, X: Any) -> Any:
        """The likeliest component of each row, counted from 0, or −1 for noise."""
        labels = self._per_row(self._codes, self._unread(X)).argmax(1)
        return like(X, labels.where(labels < self.n_components_, -1).numpy(), "component")

    @by_blocks
    def predict_proba(self, X: Any) -> Any:
        """The responsibilities p(z = k | x), which are also what `transform` gives."""
        shares = self._per_row(self._codes, self._unread(X))
        return like(X, shares.numpy(), self.get_feature_names_out())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        names = super().get_feature_names_out()
        return names if self.model_.decoder.noise is None else np.append(names, "noise")

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, y, sample_weight).predict(X)

    def refit(self, X: Any, sample_weight: Any = None) -> Self:
        """A new mixture, fitted to `X` from this one, such as when more rows have come in.

        It keeps the covariance structure, and its components keep their number and order.
        """
        check_is_fitted(self)
        mixture = copy(self).set_params(n_components=self.n_components_)
        mixture._previous = self
        mixture.fit(X, sample_weight=sample_weight)
        del mixture._previous
        return mixture

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """−2 log L + p ln n; lower is better."""
        total, n = self._total(self.score_samples(X), sample_weight)
        return bic(total, self.n_parameters_, n)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """−2 log L + 2 p; lower is better."""
        total, _ = self._total(self.score_samples(X), sample_weight)
        return -2 * total + 2 * self.n_parameters_

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """BIC − 2 Σ_i log max_k p(z = k | x_i), which also charges for overlap; lower is better."""
        total, _ = self._total(np.log(np.asarray(self.predict_proba(X)).max(1)), sample_weight)
        return self.bic(X, sample_weight) - 2 * total

    def _total(self, per_row: Any, sample_weight: Any) -> tuple[float, float]:
        """The sum over the rows and their number, with weights read as `fit` reads them."""
        values = np.asarray(per_row)
        weights = row_weights(sample_weight, len(values), self.weight_type)
        if weights is None:
            return float(values.sum()), len(values)
        return float(values[weights > 0] @ weights[weights > 0]), float(weights.sum())

    @property
    def n_parameters_(self) -> int:
        return self.model_.n_parameters

    @property
    def weights_(self) -> np.ndarray:
        return self.model_.prior().probs[: self.n_components_].numpy(force=True)

    @property
    def noise_weight_(self) -> float:
        """The share that `weights_` leaves to the noise component; 0 without one."""
        return self.model_.prior().probs[self.n_components_ :].sum().item()

    @property
    def continuous_columns_(self) -> list[Any]:
        """The columns that `means_` and `covariances_` cover."""
        return [self.schema_.fitted[j] for j in Units(self.schema_).columns]

    @property
    def means_(self) -> np.ndarray:
        return Units(self.schema_).means(self.model_)

    @property
    def covariances_(self) -> np.ndarray:
        """(K, d, d) if full, (d, d) if tied, (K, d) if diag and (K,) if spherical.

        A spherical structure that "auto" chose is round only in standardised columns: (K, d).
        """
        return Units(self.schema_).covariances(self.model_)

    @property
    def level_probabilities_(self) -> dict[Any, pd.DataFrame]:
        """For each binary, categorical or ordinal column, a table of components by levels."""
        found = {}
        for part in self.model_.decoder.parts:
            if isinstance(part, Tables):
                codes = torch.zeros(part.levels, len(self.schema_.features), dtype=self._dtype)
                codes[:, part.columns.cpu()] = torch.arange(part.levels).to(codes)[:, None]
                levels = self.schema_.decode(codes)
                for j, probs in zip(part.columns.tolist(), part.probs.unbind(1), strict=True):
                    names = list(levels[self.schema_.fitted[j]])
                    found[j] = pd.DataFrame(probs.numpy(force=True), columns=names)
        return {self.schema_.fitted[j]: found[j].rename_axis("component") for j in sorted(found)}

    def _build(self) -> None:
        self.model_ = self._candidate(self.covariance_type_, self.n_components_)
        self.guide_ = BayesEncoder(self.model_)

    def _candidate(self, covariance: str, k: int) -> Mixture:
        structure = choose(SPELLINGS, covariance, "covariance_type")
        # Some structures hold in just one set of units: the user's own, if they asked for it.
        named = "auto" not in self._named()
        units = self.schema_.scales if structure.depends_on_units and named else None
        return Mixture(self.schema_.features, k, structure, units, self.noise).to(self.device)

    def _fit(self, data: Dataset) -> None:
        if not isinstance(self.tol, Real) or not 0 <= self.tol < inf:
            raise InputError(f"tol must be a number of at least 0, not {self.tol!r}.")
        if not isinstance(self.noise, bool | np.bool_):
            raise InputError(f"noise must be True or False, not {self.noise!r}.")
        choose(dict.fromkeys(CRITERIA), self.criterion, "criterion")
        if self.labels_init is not None and not data.whole:
            raise InputError(
                "labels_init needs the rows in memory; read them in, or give means_init."
            )
        with self._sharing(data.n_rows * data.sample.values.shape[1]):
            self._select(data)

    @contextmanager
    def _sharing(self, cells: int) -> Iterator[None]:
        """Share EM's pieces among as many threads as so many cells can keep busy."""
        with threads(200 * cells), sharing_out(self.device):
            yield

    def _select(self, data: Dataset) -> None:
        batch, rows = data.sample, distinct(data.sample)
        data = Dataset.of(rows, data.job) if data.whole else replace(data, sample=rows)
        if self._previous is None:
            names = self._covariances()
            shares = None if self.labels_init is None else label_shares(self.labels_init, batch)
            counts = self._counts(rows.n_rows, shares)
            start = self._start(batch, rows, counts, names, shares)
        else:
            names, counts = [self._previous.covariance_type_], [self._previous.n_components_]
            start = self._start_from(self._previous, rows)
        limits = count(self.n_init, "n_init"), count(self.max_iter, "max_iter"), self.tol
        fixed = None if data.whole else anchors(self._candidate(names[0], 1), data)

        def candidate(covariance: str, k: int) -> Mixture:
            model = self._candidate(covariance, k)
            if fixed is None:
                return model.start(rows)
            model.load_state_dict(fixed, strict=False)
            return model

        problem = Problem(data, names, counts, candidate, *limits, self.criterion)
        if start is None:
            candidates = select(problem)
        elif self._previous is not None:
            candidates = continuation(problem, start)
        else:  # for a given number of passes, EM is plain, and scikit-learn's step for step
            candidates = from_start(problem, start, leap=not problem.max_iter)
        best = candidates[0]
        if best.rejection or best.run is None:
            raise FitError(
                f"A {best.covariance!r} mixture with n_components={best.k} does not fit: "
                f"{best.rejection}; use fewer components or a simpler covariance_type."
            )
        load_parameters(
            model := candidate(best.covariance, best.k), best.run, heaviest_first=start is None
        )
        self.model_, self.guide_ = model, BayesEncoder(model)
        self.n_components_, self.covariance_type_ = best.k, best.covariance
        self.n_iter_, self.converged_ = best.run.passes, best.run.converged(self.tol)
        train = np.array(best.run.history[1:]) + self.offset_
        self.history_ = pd.DataFrame({"step": np.arange(1, len(train) + 1), "train": train})
        self.selection_ = self._table(candidates, data.weight)

    def _named(self) -> list[str]:
        d = len(Units(self.schema_).columns)
        spellings = several(self.covariance_type, "covariance_type")
        return list(dict.fromkeys(structure_name(spelling, d) for spelling in spellings))

    def _covariances(self) -> list[str]:
        if "auto" not in (names := self._named()):
            return names
        # Structures differ only where there is something for them to constrain.
        d = len(Units(self.schema_).columns)
        return {0: ["full"], 1: ["full", "tied"]}.get(d, list(STRUCTURES))

    def _counts(self, rows: int, shares: Tensor | None) -> list[int] | None:
        if isinstance(self.n_components, str) and self.n_components == "auto":
            inits = (shares, self.means_init, self.weights_init)
            counts = [len(init) for init in inits if isinstance(init, Sized)][:1]
        else:
            listed = several(self.n_components, "n_components")
            counts = sorted({whole(k, "n_components") for k in listed})
        if counts and (k := counts[0]) > rows:
            raise InputError(f"n_components={k} is more than the {rows} distinct rows; use fewer.")
        return counts or None

    def _start(
        self,
        batch: Batch,
        rows: Batch,
        counts: list[int] | None,
        names: list[str],
        shares: Tensor | None,
    ) -> Callable[[Mixture], Run] | None:
        """The start that the settings give, if they give one."""
        inits = (self.weights_init, self.means_init, self.covariances_init, self.precisions_init)
        parameters = any(init is not None for init in inits)
        if shares is not None:
            if parameters:
                raise InputError("Give labels_init or starting parameters, not both.")
            if counts != [len(shares)]:
                raise InputError(f"labels_init has {len(shares)} labels; match n_components to it.")
            return lambda model: labelled(model, batch, shares[None])[0]
        if not parameters:
            return None
        known = Units(self.schema_).start(counts or [1, 2], names, *inits)
        if counts is None or len(counts) > 1:
            raise InputError("Starting parameters need a single n_components.")
        return partial(given, batch=rows, known=known)

    def _start_from(self, previous: "GaussianMixture", rows: Batch) -> Callable[[Mixture], Run]:
        """A start from another fit's responsibilities, which hold under any typing."""
        table = self.schema_.decode(rows.values)
        table = self.schema_.blanked(table, ~rows.observed.numpy(force=True))
        shares = torch.tensor(np.asarray(previous.predict_proba(table))).to(rows.values)
        return lambda model: matching(model, rows, shares.T[: model.decoder.k])

    def _table(self, candidates: list[Candidate], total: float) -> pd.DataFrame:
        shift = total * self.offset_
        table = pd.DataFrame(
            {
                "covariance_type": tried.covariance,
                "n_components": tried.k,
                "n_parameters": tried.n_parameters,
                "log_likelihood": total * tried.log_likelihood + shift,
                "bic": tried.bic - 2 * shift,
                "criterion": self.criterion,
                "criterion_value": tried.score - 2 * shift,
                "rows": tried.rows,
                "status": "rejected" if tried.rejection else "ok" if place else "chosen",
                "reason": tried.rejection,
            }
            for place, tried in enumerate(candidates)
        )
        return table.replace([inf, -inf], np.nan)

    def _per_row(
        self, compute: Callable[[Batch], Tensor], batch: Batch | Unread, size: int = 0
    ) -> Tensor:
        if compute not in (self._codes, self._log_evidence):
            return super()._per_row(compute, batch, size)
        with sharing_out(self.device):  # these two cut their rows into pieces themselves
            width = max(self.n_components_, len(self.schema_.features))
            return super()._per_row(compute, batch, 3 * CELLS_PER_CHUNK // width)

    def _log_evidence(self, batch: Batch) -> Tensor:
        return evidence(self.model_, batch)

    def _codes(self, batch: Batch) -> Tensor:
        return responsibilities(self.model_, batch).T

    def _decode(self, codes: Tensor) -> Tensor:
        return self.model_.decoder.typical(codes)
