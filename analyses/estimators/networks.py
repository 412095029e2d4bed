"""What the autoencoders and the VAE share: building the networks and training them by SVI."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeVar

import pandas as pd
import torch
from torch import Tensor, nn

from ...inference.batches import Shuffled, hold_out
from ...inference.datasets import Dataset
from ...inference.hidden_cells import with_random_blanks
from ...inference.isolation import same_noise, threads, threads_for
from ...inference.linear_start import start_linear
from ...inference.objectives import Elbo
from ...inference.optimiser import layer_paces
from ...inference.svi import SCHEDULES, Phase, Recipe, train
from ...ppl_models.data import Batch
from ...ppl_models.decoders import Blocks, Decoder, Likelihoods
from ...ppl_models.encoders import Encoder, Inputs, NewEncoder
from ...ppl_models.errors import InputError, choose, number, whole
from ...ppl_models.likelihoods import LIKELIHOODS, USUAL, Likelihood, is_built_in
from ...ppl_models.networks import ACTIVATIONS, NETWORKS, Networks, Own
from ...ppl_models.own_checks import check_decoder
from ...ppl_models.own_decoders import unconfined
from ...ppl_models.priors import link_of
from ...ppl_models.story import Model, Posterior
from ..tables.files.frames import plain_name
from ..tables.schema import Schema
from .defaults import Size
from .sized import SizedAnswers

Part = TypeVar("Part")
MOST_VALIDATION_ROWS = 2000
FIRST_ROWS, WATCHED_ROWS = 5000, 500  # of the training rows: to start from, and for the history


class NetworkEstimator(SizedAnswers):
    """A subclass chooses the prior and the guide."""

    _dtype = torch.float32
    _saved = (*SizedAnswers._saved, "hidden_", "blank_flags_", "eager_because_")
    _usual: ClassVar[Likelihoods] = USUAL
    _auto_latent: ClassVar[str] = "latent"

    n_components: int | str
    hidden: Any
    network: Any
    activation: Any
    augment: Callable[[Tensor], Tensor] | None
    likelihood: Any
    max_epochs: int | str
    batch_size: int | str
    learning_rate: float | str
    validation_fraction: float | str
    blank_fraction: float | str

    def _new_prior(self) -> nn.Module:
        raise NotImplementedError

    def _new_guide(self, new_encoder: NewEncoder) -> Posterior:
        raise NotImplementedError

    def _objective(self) -> Elbo:
        return Elbo()

    def _phases(self) -> list[Phase]:
        schedule = choose(SCHEDULES, getattr(self, "schedule", "joint"), "schedule")
        model = trainable(self.model_)
        shared = set(model)  # an exact guide reads the decoder's own parameters
        guide = [parameter for parameter in trainable(self.guide_) if parameter not in shared]
        return [phase for phase in schedule(model, guide) if phase.parameters]

    def _is_linear(self) -> bool:
        return not self.hidden_ and not isinstance(self.network, tuple | list)

    def _start_prior(self, rows: Batch) -> None:
        """Place a learned prior, once the encoder has its first weights."""

    def _wants_flags(self, data: Dataset) -> bool:
        own = isinstance(self.network, tuple | list)  # whose input width is the user's
        return not own and (data.blanks or self._blanks() > 0)

    def _blanks(self) -> float:
        """Later rows of a table may have blanks; a linear encoder could not adapt to them."""
        ours = self.hidden_ and not isinstance(self.network, tuple | list)
        usual = 0.3 if ours and self.schema_.image_shape is None else 0.0
        return number(auto(self.blank_fraction, usual), "blank_fraction", below=1)

    def _infer_schema(self, frame: pd.DataFrame, weights: Any) -> Schema:
        """A likelihood that the user names also says what kind the columns of numbers are."""
        schema = super()._infer_schema(frame, weights)
        if is_auto(self.likelihood) or isinstance(self.column_types, Schema):
            return schema
        kinds = part(LIKELIHOODS, self.likelihood, "likelihood").kinds
        given = {plain_name(name): kind for name, kind in dict(self.column_types or {}).items()}
        found = {name: f.kind for name, f in zip(schema.fitted, schema.features, strict=True)}
        numbers = [
            n for n in frame.select_dtypes(["number", "bool"]) if n in found and n not in given
        ]
        suits_some = any(kind in kinds for kind in found.values())
        others = [n for n in numbers if found[n] not in kinds]
        retyped = [n for n in others if found[n] == "continuous" or not suits_some]
        if not retyped:
            return schema
        if kinds == ("binary",):
            _refuse_non_binary(frame[retyped])
        types = given | dict.fromkeys(retyped, kinds[0])
        return Schema.infer(frame, types, getattr(self, "scale", True), weights)

    def _likelihoods(self) -> Likelihoods:
        if is_auto(self.likelihood):
            return self._usual
        chosen: type[Likelihood] = part(LIKELIHOODS, self.likelihood, "likelihood")
        if not any(feature.kind in chosen.kinds for feature in self.schema_.features):
            raise InputError(
                f"The likelihood {self.likelihood!r} is for {' or '.join(chosen.kinds)} columns, "
                "and the table has none."
            )
        return {**self._usual, **dict.fromkeys(chosen.kinds, chosen)}

    def _networks(self) -> Networks:
        if isinstance(self.network, tuple | list) and len(self.network) == 2:
            return Own(*self.network)
        plain = self.schema_.image_shape or not self.hidden_
        name = ("mlp" if plain else "shortcut") if is_auto(self.network) else self.network
        bend = part(ACTIVATIONS, self.activation, "activation")
        return part(NETWORKS, name, "network")(self.hidden_, self.schema_.image_shape, bend)

    def _new_encoder(self, outputs: int) -> Encoder:
        inputs = Inputs(self.model_.decoder.blocks, self.blank_flags_)
        return Encoder(inputs, self._networks().encoder(inputs.size, outputs))

    def _build(self) -> None:
        blocks = Blocks(self.schema_.features, self._likelihoods())
        network = self._networks().decoder(self.n_components_, sum(blocks.outputs))
        if isinstance(self.network, tuple | list) and all(map(is_built_in, blocks.parts)):
            network = unconfined(network, self.n_components_)
        prior = self._new_prior()
        self.model_ = Model(prior, Decoder(network, blocks, link_of(prior))).eval()
        self.guide_ = self._new_guide(self._new_encoder).eval()  # which tries both on the CPU
        self.model_.to(self.device)
        self.guide_.to(self.device)

    def _check_own_parts(self, rows: Batch) -> None:
        if isinstance(self.network, tuple | list) or callable(self.likelihood):
            check_decoder(self.model_.decoder, self.n_components_)

    def _decode(self, codes: Tensor) -> Tensor:
        return self.model_.decoder.at_codes(codes).typical

    def _fit(self, data: Dataset) -> None:
        size = self._size(data)
        latent = auto(self.n_components, getattr(size, self._auto_latent))
        self.n_components_ = whole(latent, "n_components")
        if self.n_components_ > data.n_rows:
            raise InputError(
                f"n_components={self.n_components_} is more than the {data.n_rows} rows; "
                "ask for fewer."
            )
        hidden = auto(self.hidden, size.hidden)
        widths = hidden if isinstance(hidden, list | tuple) else [hidden]
        self.hidden_ = [whole(width, "Each width in hidden") for width in widths]
        self.blank_flags_ = self._wants_flags(data)
        with _threads_to_start(data):
            self._build()
            with same_noise():
                self._check_own_parts(data.sample)
            self.model_.decoder.start(first := self._augmented(starting_rows(data.sample)))
            start_encoders(self.guide_, first)
        self._train(self._phases(), self._objective(), data)

    def _augmented(self, rows: Batch) -> Batch:
        if self.augment is None:
            return rows
        values = self.augment(rows.values.clone()) if callable(self.augment) else None
        if not isinstance(values, Tensor) or values.shape != rows.values.shape:
            raise InputError("augment must be a function from a tensor to one of the same shape.")
        return rows._replace(values=values.to(rows.values))

    def _history_offset(self) -> float:
        return self.offset_

    def _size(self, data: Dataset) -> Size:
        images = self.schema_.image_shape is not None
        return Size(data.n_rows, len(self.schema_.features), images)

    def _train(
        self, phases: list[Phase], objective: Elbo, data: Dataset, frozen: bool = False
    ) -> None:
        """Train the `phases`' parameters. A `frozen` model stays in evaluation mode."""
        size, model, guide = self._size(data), self.model_, self.guide_
        # A linear model has too few parameters to overfit, and can use every row.
        share = auto(self.validation_fraction, 0.0 if self._is_linear() else 0.15)
        share = number(share, "validation_fraction", below=1)
        rate = auto(self.learning_rate, 0.02 if self._is_linear() else size.learning_rate)
        rate = number(rate, "learning_rate", positive=True)
        training, held = hold_out(data, share, MOST_VALIDATION_ROWS)
        batch_size = auto(self.batch_size, size.batch * data.job.team.size)
        rows, batches = training.sample, Shuffled(training, whole(batch_size, "batch_size"))
        steps = max(size.steps, batches.per_epoch) * len(phases)
        if frozen and objective.draws * guide.strata > 1 and not self._is_linear():
            steps //= 2  # a guide alone, with several draws, needs fewer
        if not is_auto(self.max_epochs):
            steps = whole(self.max_epochs, "max_epochs") * batches.per_epoch

        with _threads_to_start(data):
            first = self._augmented(rows.take(torch.randperm(rows.n_rows)[:FIRST_ROWS]))
            if not frozen and steps < 10 * data.n_rows:  # a few rows fare better from a slow start
                start_linear(model, guide, first)
            if not frozen:
                self._start_prior(first)
        learning = nn.ModuleList([guide] if frozen else [model, guide])

        watched, held = first.take(slice(WATCHED_ROWS)), held and self._augmented(held)
        blanks = self._blanks()

        def loss(done: Tensor, *parts: Any) -> Tensor:
            rows = self._augmented(Batch(*parts))
            rows = with_random_blanks(rows, blanks) if blanks else rows
            return objective.differentiable_loss(model, guide, *rows, done=done) / rows.n_rows

        def scores() -> tuple[float, float, float]:
            learning.eval()
            fit, held_out = (Elbo().score(model, guide, rows) for rows in (watched, held))
            criterion = held_out if objective.plain else objective.score(model, guide, held)
            learning.train()
            return fit[0], held_out[0], criterion[1]

        learning.train()
        paces = {} if self._is_linear() else layer_paces(model, guide)
        recipe = Recipe(steps, rate, grace=objective.warm_up, paces=paces)
        with threads_for(batches.size * objective.draws, model, guide):
            run = train(loss, phases, batches, recipe, scores, [model, guide, self.augment])
        learning.eval()
        self.n_iter_ = math.ceil(run.checks[-1].step / batches.per_epoch)
        self.converged_, self.eager_because_ = run.converged, run.eager_because
        history = pd.DataFrame(run.checks).drop(columns="criterion")
        history[["train", "validation"]] += self._history_offset()
        self.history_ = history.assign(kept=history.index == run.best)


def is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "auto"


def auto(setting: Any, default: Any) -> Any:
    return default if is_auto(setting) else setting


def part(table: Mapping[str, Part], given: Any, what: str) -> Part:
    """A part by its name in the table, or the user's own class."""
    return given if callable(given) else choose(table, given, what)


def trainable(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def starting_rows(batch: Batch) -> Batch:
    """Enough rows to place the first weights."""
    most = max(5000, 4_000_000 // batch.values.shape[1])
    return batch if batch.n_rows <= most else batch.take(torch.randperm(batch.n_rows)[:most])


def start_encoders(guide: nn.Module, batch: Batch) -> None:
    for module in guide.modules():
        if isinstance(module, Inputs):
            module.start(batch)


def _threads_to_start(data: Dataset) -> AbstractContextManager[None]:
    return threads(2 * data.sample.values.numel())


def _refuse_non_binary(numbers: pd.DataFrame) -> None:
    wrong = numbers.where(~numbers.isin([0, 1])).dropna(axis=1, how="all")
    if len(wrong.columns):
        name, more = wrong.columns[0], len(wrong.columns) - 1
        others = f" (as do {more} more: {', '.join(map(str, wrong.columns[1:6]))})" if more else ""
        raise InputError(
            f"Column {name!r} holds values such as {wrong[name].dropna().iloc[0]:g}{others}, but a "
            "Bernoulli likelihood needs 0 or 1; use 'continuous-bernoulli' or 'gaussian'."
        )
