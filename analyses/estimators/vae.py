"""The variational autoencoder."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from ...inference.isolation import isolated
from ...inference.log_weights import log_mean_exp, row_terms
from ...inference.objectives import Elbo
from ...inference.svi import Phase
from ...ppl_models.data import Batch
from ...ppl_models.decoders import Likelihoods
from ...ppl_models.encoders import NewEncoder
from ...ppl_models.errors import number, whole
from ...ppl_models.guides import GUIDES
from ...ppl_models.likelihoods import FixedGaussian
from ...ppl_models.priors import PRIORS
from ...ppl_models.story import Posterior
from .base import ColumnTypes
from .density import DensityEstimator
from .networks import NetworkEstimator, part, start_encoders, trainable

ELBO_DRAWS = 64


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
        prior: Any = "normal",
        likelihood: Any = "auto",
        noise: float = 1.0,
        hidden: Sequence[int] | str = "auto",
        network: Any = "auto",
        draws: int = 1,
        score_draws: int = 1000,
        schedule: str = "joint",
        max_epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        validation_fraction: float | str = "auto",
        blank_fraction: float | str = "auto",
        scale: bool = True,
        column_types: ColumnTypes = None,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.guide, self.prior, self.likelihood, self.noise = guide, prior, likelihood, noise
        self.hidden, self.network = hidden, network
        self.draws, self.score_draws, self.schedule = draws, score_draws, schedule
        self.max_epochs, self.batch_size = max_epochs, batch_size
        self.learning_rate = learning_rate
        self.validation_fraction, self.blank_fraction = validation_fraction, blank_fraction
        self.scale, self.column_types = scale, column_types
        self.random_state, self.device = random_state, device

    def with_guide(self, guide: Any, X: Any) -> Self:
        """A copy with the same prior and decoder, and a new `guide` fitted to them on `X`."""
        batch, other = self.to_batch(X).to(self.device), deepcopy(self)
        other.guide, other.blank_flags_ = guide, self.blank_flags_ or self._wants_flags(batch)
        with isolated(self.seed_):
            other.guide_ = other._new_guide(other._new_encoder).to(self.device)
            start_encoders(other.guide_, batch)
            other._train([Phase(trainable(other.guide_))], Elbo(), batch, frozen=True)
        return other

    def _new_prior(self) -> nn.Module:
        return part(PRIORS, self.prior, "prior")(self.n_components_)

    def _new_guide(self, new_encoder: NewEncoder) -> Posterior:
        return part(GUIDES, self.guide, "guide")(self.n_components_, new_encoder)

    def _objective(self) -> Elbo:
        return Elbo(whole(self.draws, "draws"))

    def _likelihoods(self) -> Likelihoods:
        fixed = partial(FixedGaussian, sd=number(self.noise, "noise", positive=True))
        usual = super()._likelihoods()
        return {kind: fixed if new is FixedGaussian else new for kind, new in usual.items()}

    def _log_evidence(self, batch: Batch) -> Tensor:
        draws = whole(self.score_draws, "score_draws")
        terms = row_terms(self.model_, self.guide_, batch, draws, self.seed_)
        return torch.cat([log_mean_exp(part.log_weights) for part in terms])

    def _elbo(self, batch: Batch) -> Tensor:
        terms = row_terms(self.model_, self.guide_, batch, ELBO_DRAWS, self.seed_)
        return torch.cat([part.log_weights.mean(0) for part in terms])
