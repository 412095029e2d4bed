"""The variational autoencoder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.metaestimators import available_if
from torch import Tensor, nn

from ...inference.datasets import Dataset
from ...inference.em.loop import load_parameters, race
from ...inference.em.starts import clustered
from ...inference.isolation import default_settings, isolated
from ...inference.log_weights import log_mean_exp, pieces, row_elbo, row_terms
from ...inference.noise import posterior_of, row_draws
from ...inference.objectives import OBJECTIVES, Elbo
from ...inference.refine import refine_separately
from ...inference.svi import Phase
from ...ppl_models.adapters import Unconstrained, copied, is_constrained
from ...ppl_models.data import Batch
from ...ppl_models.decoders import Likelihoods
from ...ppl_models.encoders import NewEncoder
from ...ppl_models.errors import InputError, number, whole
from ...ppl_models.guides import GUIDES, Guide, PerRow
from ...ppl_models.likelihoods import FixedGaussian
from ...ppl_models.linear import bayes_encoder
from ...ppl_models.own_checks import check_guide, check_guide_shape, check_prior
from ...ppl_models.own_guides import PyroGuide
from ...ppl_models.priors import PRIORS, LearnedMixture, own_prior
from ...ppl_models.story import Posterior
from .base import ColumnTypes, like
from .density import DensityEstimator
from .networks import NetworkEstimator, auto, part, start_encoders, starting_rows, trainable
from .streaming import by_blocks
from .training_data import training_rows

ELBO_DRAWS = 64
MEAN_DRAWS = 1000  # for a code that has no closed form
CHECKED_ROWS = 8
REFINED = "+refined"


class VAE(NetworkEstimator, DensityEstimator):
    """z ~ prior and x ~ likelihood(decoder(z)), with an encoder as the amortized guide.

    `score_samples` is an importance-weighted lower bound on log p(x), from `score_draws` draws.
    """

    exact = False

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        guide: Any = "mean-field",
        refine: bool = False,
        prior: Any = "normal",
        n_clusters: int = 10,
        likelihood: Any = "auto",
        noise: float = 1.0,
        hidden: Sequence[int] | str = "auto",
        network: Any = "auto",
        activation: Any = "silu",
        objective: Any = "elbo",
        draws: int | str = "auto",
        beta: float = 1.0,
        warm_up: float | str = "auto",
        free_bits: float = 0.0,
        score_draws: int = 1000,
        schedule: str = "joint",
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        validation_fraction: float | str = "auto",
        blank_fraction: float | str = "auto",
        augment: Callable[[Tensor], Tensor] | None = None,
        scale: bool = True,
        column_types: ColumnTypes = None,
        weight_type: str = "auto",
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self.n_components, self.guide, self.refine = n_components, guide, refine
        self.prior, self.n_clusters = prior, n_clusters
        self.likelihood, self.noise = likelihood, noise
        self.hidden, self.network, self.activation = hidden, network, activation
        self.objective, self.draws, self.score_draws = objective, draws, score_draws
        self.beta, self.warm_up, self.free_bits = beta, warm_up, free_bits
        self.schedule, self.max_epochs, self.batch_size = schedule, max_epochs, batch_size
        self.learning_rate = learning_rate
        self.validation_fraction, self.blank_fraction = validation_fraction, blank_fraction
        self.augment, self.scale, self.column_types = augment, scale, column_types
        self.weight_type, self.random_state, self.device = weight_type, random_state, device

    def with_guide(
        self, guide: Any, X: Any, max_epochs: int | str = "auto", seed: int | None = None
    ) -> Self:
        """A copy with the same prior and decoder, and a new `guide` fitted to them on `X`."""
        frame = self._unread(X).frame
        batch = training_rows(self.schema_, frame).batch.to(self.device, self._dtype)
        other = self._swapped(guide, batch, seed)
        other.max_epochs = max_epochs
        elbo = Elbo(draws=1 if batch.values.shape[1] >= 256 else max(1, 4 // other.guide_.strata))
        with isolated(other.seed_):
            start_encoders(other.guide_, starting_rows(batch))
            if other.guide != "exact":
                other._train([Phase(trainable(other.guide_))], elbo, Dataset.of(batch), frozen=True)
        return other

    def _swapped(self, guide: Any, rows: Batch, seed: int | None = None) -> Self:
        """The same copy, with its new guide checked but not yet trained."""
        other = deepcopy(self).set_params(**guide_settings(guide))
        other.calibration_ = None  # scores change with the guide
        other.seed_ = self.seed_ if seed is None else seed
        with isolated(other.seed_):
            other.model_.cpu()  # where a new guide is tried
            other.guide_ = other._new_guide(other._new_encoder).to(self.device).eval()
            other.model_.to(self.device)
            other._check_own_guide(rows)
        return other

    def _clusters(self) -> bool:
        return self.prior == "mixture"

    @available_if(_clusters)
    @default_settings()
    @by_blocks
    def predict_proba(self, X: Any) -> Any:
        """Under a mixture prior, the probability of each cluster: E_q p(cluster | z)."""

        def shares(batch: Batch) -> Tensor:
            law = posterior_of(self._guide_for(batch), batch)
            z = row_draws(law, batch, ELBO_DRAWS, self.seed_)
            return self.model_.prior().log_joint(z).softmax(-1).mean(0)

        return like(X, self._per_row(shares, self.to_batch(X)).numpy(), range(self.n_clusters))

    @available_if(_clusters)
    @default_settings()
    @by_blocks
    def predict(self, X: Any) -> Any:
        """Under a mixture prior, each row's likeliest cluster."""
        return like(X, np.asarray(self.predict_proba(X)).argmax(1), "cluster")

    def _new_prior(self) -> nn.Module:
        prior = part(PRIORS, self.prior, "prior") if isinstance(self.prior, str) else self.prior
        if prior is LearnedMixture:
            return LearnedMixture(self.n_components_, whole(self.n_clusters, "n_clusters"))
        if prior in PRIORS.values():
            return prior(self.n_components_)
        return own_prior(prior, self.n_components_)

    def _check_own_parts(self, rows: Batch) -> None:
        super()._check_own_parts(rows)
        if not isinstance(self.prior, str):
            check_prior(self.model_.prior)
        self._check_own_guide(rows)

    def _check_own_guide(self, rows: Batch) -> None:
        if not isinstance(self.prior, str) or not isinstance(self.guide, str):
            check_guide(self.model_, self.guide_, rows.values[:CHECKED_ROWS])

    @torch.no_grad()
    def _start_prior(self, rows: Batch) -> None:
        """Fit a mixture prior by EM to draws from the encoder."""
        if isinstance(prior := self.model_.prior, LearnedMixture):
            mixture = prior.mixture.double()
            codes = Batch(self.guide_.posterior(rows.values, rows.mask).sample().double())
            load_parameters(mixture, race(mixture, clustered(mixture, codes, 8), [codes], 30, 1e-3))
            mixture.float()

    def _new_guide(self, new_encoder: NewEncoder) -> Posterior:
        if isinstance(self.guide, str) and self.guide == "exact":
            if (bayes := bayes_encoder(self.model_)) is None:
                raise InputError(
                    "The exact guide needs a normal prior and a linear Gaussian decoder "
                    "(hidden=()); choose another."
                )
            return bayes
        new, example = part(GUIDES, self.guide, "guide"), torch.zeros(3, len(self.schema_.features))
        (latent,) = self.model_.prior().event_shape
        if isinstance(new, type):
            guide = new(self.n_components_, new_encoder)
            # A simplex has one degree of freedom fewer than it has values.
            if latent < self.n_components_ and not is_constrained(guide.eval().posterior(example)):
                guide = new(latent, new_encoder)
        elif isinstance(new, Posterior):
            guide = copied(new)
        else:
            guide = deepcopy(PyroGuide(copied(new), example, self.n_components_))
        guide.link = self.model_.decoder.link
        check_guide_shape(guide.eval(), example, latent)
        if self.refine and not isinstance(guide, Guide):
            raise InputError("Only a subclass of statenc.Guide can be refined for each row.")
        return guide

    def _guide_for(self, batch: Batch) -> Posterior:
        """Rows are refined if asked, or if they have blanks that the encoder never trained on."""
        guide = self.guide_
        chosen = ~batch.observed.all(1) & (not self.blank_flags_) | bool(self.refine)
        if not isinstance(guide, Guide) or not chosen.any():
            return guide
        h = guide.encoder(batch.values, batch.mask).detach()
        h[chosen] = refine_separately(self.model_, guide, batch.take(chosen), self.seed_)
        return PerRow(guide, h)

    def _codes(self, batch: Batch) -> Tensor:
        """The guide's mean, from each row's own draws where it has no closed form."""
        guide = self._guide_for(batch)
        q = guide.posterior(batch.values, batch.mask)
        with suppress(NotImplementedError):
            if isinstance(q, Unconstrained):
                return q.constrained.mean
            if self.model_.decoder.link is None:
                return q.mean

        def mean(rows: slice) -> Tensor:
            law = posterior_of(guide.for_rows(rows), chunk := batch.take(rows))
            return self._as_codes(row_draws(law, chunk, MEAN_DRAWS, self.seed_)).mean(0)

        return torch.cat([mean(rows) for rows in pieces(self.model_, batch, MEAN_DRAWS)])

    def _as_codes(self, z: Tensor) -> Tensor:
        return self.model_.decoder.codes(z)

    def _objective(self) -> Elbo:
        new = part(OBJECTIVES, self.objective, "objective")
        # A deep network on images switches most latents off before it has learnt to use them.
        deep = self.schema_.image_shape is not None and len(self.hidden_) > 1
        usual = 0.3 if deep and isinstance(self.guide, str) else 0.0
        return new(auto(self.draws, None), self.beta, auto(self.warm_up, usual), self.free_bits)

    def _likelihoods(self) -> Likelihoods:
        fixed = partial(FixedGaussian, sd=number(self.noise, "noise", positive=True))
        usual = super()._likelihoods()
        return {kind: fixed if new is FixedGaussian else new for kind, new in usual.items()}

    def _log_evidence(self, batch: Batch) -> Tensor:
        draws = whole(self.score_draws, "score_draws")
        terms = row_terms(self.model_, self._guide_for(batch), batch, draws, self.seed_)
        return torch.cat([log_mean_exp(part.log_weights.double()) for part in terms])

    def _elbo(self, batch: Batch) -> Tensor:
        return row_elbo(self.model_, self._guide_for(batch), batch, ELBO_DRAWS, self.seed_)


def guide_settings(guide: Any) -> dict[str, Any]:
    """A guide's name may end in "+refined"."""
    refined = isinstance(guide, str) and guide.endswith(REFINED)
    return {"guide": guide.removesuffix(REFINED) if refined else guide, "refine": refined}
