"""Factor analysis and probabilistic PCA."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...inference.conditionals import SPARE_ROWS, spare_picks
from ...inference.datasets import Dataset
from ...inference.factor import Factors, expect, fit_factors, oriented, unrelated
from ...inference.isolation import isolated
from ...inference.log_weights import exact_evidence
from ...inference.progress import seconds_left, track
from ...ppl_models.data import Batch
from ...ppl_models.decoders import Blocks, Decoder
from ...ppl_models.errors import InputError, choose, whole
from ...ppl_models.likelihoods import USUAL, Gaussian
from ...ppl_models.linear import LinearBayes, Loadings
from ...ppl_models.priors import StandardNormal
from ...ppl_models.rotations import ORTHOMAX
from ...ppl_models.story import Model
from .base import ColumnTypes, like
from .density import DensityEstimator
from .sized import SizedAnswers
from .streaming import by_blocks

ISOTROPIC = {"diagonal": False, "isotropic": True}
SELECTION = ["n_components", "n_parameters", "bic"]
MOST_FACTORS = 64  # that "auto" tries


class FactorModel(SizedAnswers, DensityEstimator):
    """z ~ N(0, I) and x ~ N(W z + b, diag ψ), with an exact posterior and evidence.

    `noise="isotropic"` gives all columns one ψ in the data's own units: probabilistic PCA.
    Discrete columns are modelled as independent of z, and `n_components=0` makes all columns so.
    `rotation` is None, "varimax" or "quartimax"; it turns the loadings and codes alike.
    """

    _saved = (*DensityEstimator._saved, "selection_")

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        noise: str = "diagonal",
        rotation: str | None = None,
        column_types: ColumnTypes = None,
        weight_type: str = "auto",
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self.n_components, self.noise, self.rotation = n_components, noise, rotation
        self.column_types, self.weight_type = column_types, weight_type
        self.random_state, self.device = random_state, device

    @by_blocks
    def transform(self, X: Any) -> Any:
        """Encode: the mean of p(z | x) for each row. Without factors it has no columns."""
        codes = np.asarray(super().transform(X) if self.n_components_ else self.to_batch(X).values)
        return like(X, codes[:, : self.n_components_], self.get_feature_names_out())

    @property
    def mean_(self) -> np.ndarray:
        """b, over the columns of numbers and in their own units, like the two below."""
        return self._moments()[0]

    @property
    def components_(self) -> np.ndarray:
        """Wᵀ: one row for each factor."""
        return self._moments()[1].T[: self.n_components_]

    @property
    def noise_variance_(self) -> np.ndarray:
        return self._moments()[2]

    @property
    def n_parameters_(self) -> int:
        chosen = self.selection_.n_components == self.n_components_
        others = [max(1, f.levels - 1) for f in self.schema_.features if f.discrete]
        return int(self.selection_.n_parameters[chosen].sum()) + sum(others)

    @property
    def loadings_(self) -> pd.DataFrame:
        """W, labelled by column and factor."""
        names = [self.schema_.fitted[j] for j in self._numbers]
        return pd.DataFrame(self.components_.T, names, self.get_feature_names_out())

    @torch.no_grad()
    def _moments(self) -> list[np.ndarray]:
        offset, loadings, noise = (part.cpu() for part in self.guide_.moments())
        centres, scales = self.schema_.centres, self.schema_.scales
        own = centres + scales * offset, scales[:, None] * loadings, scales.square() * noise
        return [part[self._numbers].numpy() for part in own]

    @property
    def _numbers(self) -> list[int]:
        return [j for j, feature in enumerate(self.schema_.features) if not feature.discrete]

    @property
    def _latent(self) -> int:
        return max(1, self.n_components_)  # a model without factors has one that nothing loads on

    def _build(self) -> None:
        blocks = Blocks(self.schema_.features, USUAL | dict.fromkeys(Gaussian.kinds, Gaussian))
        linked = torch.tensor([isinstance(part, Gaussian) for part in blocks.parts])
        network = Loadings(self._latent, linked.repeat_interleave(torch.tensor(blocks.outputs)))
        self.model_ = Model(StandardNormal(self._latent), Decoder(network, blocks))
        self.model_.to(self.device, self._dtype)
        self.guide_ = LinearBayes(self._latent, self.model_.decoder)

    def _fit(self, data: Dataset) -> None:
        isotropic = choose(ISOTROPIC, self.noise, "noise")
        gamma = None if self.rotation is None else choose(ORTHOMAX, self.rotation, "rotation")
        rows = data.weight
        best, selection = self._search(data, isotropic)
        self.n_components_ = best.loadings.shape[1]
        self._build()
        self._adopt(oriented(best, gamma), data)

        # The search saw scaled numbers alone; this adds the Jacobian and the discrete columns.
        (total,) = data.total(
            lambda part: [self._per_row(self._log_evidence, part).to(part.values) @ part.counts]
        )
        shift = float(total) / rows + self.offset_ - best.history[-1]
        self.selection_ = selection.assign(bic=selection.bic - 2 * rows * shift)
        self.n_iter_, self.converged_ = len(best.history), best.converged
        train = np.add(best.history, shift)
        self.history_ = pd.DataFrame({"step": np.arange(len(train)) + 1, "train": train})

    def _search(self, data: Dataset, isotropic: bool) -> tuple[Factors, pd.DataFrame]:
        """The factors of lowest BIC for the columns of numbers, and a table of all those tried."""
        if not (columns := self._numbers):
            next(self._candidates(0, data.n_rows, isotropic))  # refuses a number of factors
            empty = data.sample.values.new_zeros(0)
            nothing = Factors(empty, empty.view(0, 0), empty, (0.0,), converged=True)
            return nothing, pd.DataFrame([(0, 0, 0.0)], columns=SELECTION)
        data = replace(data.select(columns), chunk=self._chunk_rows)
        (means, variances, blanks), x, rows = unrelated(data), data.sample.values, data.weight
        data = replace(data, blanks=blanks)
        steps = x.new_tensor([self.schema_.features[j].step for j in columns])
        floor = (steps.square() / 4).maximum(1e-8 * variances).clamp_min(1e-24)
        ratios = self.schema_.scales[columns].to(x) ** -2 if isotropic else None
        moments = expect(data, Factors(means, x.new_zeros(len(columns), 1), variances + floor))

        fits, table = {}, []
        for k in track(self._candidates(len(columns), int(rows), isotropic), "Choosing factors"):
            fits[k] = fit_factors(data, moments, k, floor, ratios)
            free = len(columns) * (k + 1) - k * (k - 1) // 2 + (1 if isotropic else len(columns))
            table.append((k, free, free * math.log(rows) - 2 * rows * fits[k].history[-1]))
            if len(table) - 1 - np.argmin([bic for *_, bic in table]) >= 2 or seconds_left() < 0:
                break
        selection = pd.DataFrame(table, columns=SELECTION)
        return fits[selection.n_components[selection.bic.idxmin()]], selection

    def _candidates(self, columns: int, rows: int, isotropic: bool) -> Iterator[int]:
        if self.n_components != "auto":
            k = whole(self.n_components, "n_components", least=0)
            if k and not columns:
                raise InputError(
                    "Factors need columns of numbers, and the table has none; type scores such as "
                    "Likert items as 'continuous', or use a VAE."
                )
            if k > min(columns, rows):
                limit = f"{rows} rows" if k > rows else f"{columns} columns of numbers"
                raise InputError(f"n_components={k} is more than the {limit}; ask for fewer.")
            yield k
            return
        # Past Ledermann's bound, a factor model has more parameters than a full covariance.
        bound = (
            columns - 1 if isotropic else math.ceil(columns + 0.5 - math.sqrt(2 * columns + 0.25))
        )
        k, most = 1, min(bound, rows // 3, MOST_FACTORS)
        yield k
        while k < most:
            yield (k := min(most, k + 1 if k < 12 or columns <= 100 else k + k // 2))

    @torch.no_grad()
    def _adopt(self, factors: Factors, data: Dataset) -> None:
        """Write the fitted numbers into the Pyro model."""
        decoder, columns, batch = self.model_.decoder, self._numbers, data.sample
        decoder.start(batch if data.whole else self._tallied(data))
        fitted = [factors.mean[:, None], factors.noise[:, None], factors.loadings]
        table = batch.values.new_zeros(2 + self._latent, batch.values.shape[1])
        table[: 2 + self.n_components_, columns] = torch.cat(fitted, 1).T
        blocks, head = decoder.blocks, decoder.network
        pieces = (
            blocks.split(table),
            head.bias.split(blocks.outputs),
            head.weight.split(blocks.outputs),
        )
        for part, values, bias, weight in blocks.each(*pieces):
            if isinstance(part, Gaussian):
                bias.copy_(values[0] / part.unit)
                weight.copy_(values[2:].T / part.unit)
                part.set_sd(values[1].sqrt())

    def _tallied(self, data: Dataset) -> Batch:
        """The sample, but with each level counted over all rows. Its mask holds cells' weights."""
        sample, levels = data.sample, [feature.levels for feature in self.schema_.features]
        if not (most := max(levels)):
            return sample
        last = sample.values.new_tensor(levels) - 1
        codes = torch.arange(most).to(last)[:, None].minimum(last).relu()

        def tally(rows: Batch) -> list[Tensor]:
            seen = rows.observed & (last >= 0)
            return [
                torch.zeros_like(codes).scatter_add(0, (rows.values * seen).long(), seen.to(codes))
            ]

        weights = (sample.observed & (last < 0)).to(codes), *data.total(tally)
        return Batch(torch.cat([sample.values, codes]), torch.cat(weights))

    def _decode(self, codes: Tensor) -> Tensor:
        return super()._decode(pad(codes, (0, self._latent - codes.shape[1])))

    def _best_cells(self, batch: Batch) -> Tensor:
        mean = self._decode(self._codes(batch))  # because the decoder is linear
        return self._at_own_size(mean, batch)

    def _own_completions(self, batch: Batch, draws: int) -> Tensor:
        """Moving a simulated row by the regression on its errors gives a conditional draw."""
        if self._sizes is not None:
            return super()._own_completions(batch, draws)
        with isolated(self.seed_):
            spare = self._simulate(SPARE_ROWS)[spare_picks(batch, draws, self.seed_)]
        seen = batch.observed[:, None].expand_as(spare)
        guessed = self._best_cells(Batch((spare * seen).flatten(0, 1), seen.flatten(0, 1)))
        moved = spare + (self._best_cells(batch)[:, None] - guessed.view_as(spare))
        return batch.values[:, None].where(seen, moved)

    def _log_evidence(self, batch: Batch) -> Tensor:
        return exact_evidence(self.model_, self.guide_, batch)
