"""A mixture as a prior over labels, a decoder of components, and its Bayes encoder."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial, reduce
from math import ceil, log
from typing import Any, ClassVar, NamedTuple, Self

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, constraints

from .components import CountMatrix, Part, Poissons, Reading, Tables
from .covariances import Structure
from .data import Batch, Feature
from .gaussians import Correlated, Gaussians, Independent
from .outliers import Box, frozen
from .sizes import matrix_columns
from .story import Model, Posterior

CACHED = 2**20  # numbers that one piece of rows may spread into
FIRST_NOISE = 0.1  # the share of the rows that a start gives the noise


class Piece(NamedTuple):
    """A cache-sized share of some rows, as the parts have read it."""

    rows: Tensor | slice
    readings: list[Reading]
    noise: Tensor | None = None  # log p(x | noise), as (1, rows)

    @property
    def log_prob(self) -> Tensor:
        """log p(x | z = k) of whole rows, as (..., labels, rows)."""
        table = reduce(torch.add, (reading.log_prob for reading in self.readings))
        if self.noise is None:
            return table
        return torch.cat([table, self.noise.expand_as(table[..., :1, :])], -2)


class LabelPrior(nn.Module):
    """p(z) = Categorical(π), over the components and then the noise, if there is any."""

    def __init__(self, k: int, noise: bool = False) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(k))
        self.noise_logit = nn.Parameter(torch.zeros(1)) if noise else None

    def forward(self) -> Distribution:
        noise = self.noise_logit
        logits = self.logits if noise is None else torch.cat([self.logits, noise], -1)
        stacked = logits.dim() > 1  # starts go left of the label's axis and the rows'
        return dist.Categorical(logits=logits[:, None, None] if stacked else logits)

    def maximise(self, counts: Tensor) -> None:
        """The M-step. A start's counts cover the components alone."""
        k, logits = self.logits.shape[-1], (counts / counts.sum(-1, keepdim=True)).log()
        self.logits.copy_(logits[..., :k])
        if self.noise_logit is not None and counts.shape[-1] > k:
            self.noise_logit.copy_(logits[..., k:])
        elif self.noise_logit is not None:
            self.noise_logit.fill_(log(FIRST_NOISE / (1 - FIRST_NOISE)))


class Components(nn.Module):
    """p(x | z = k) = Π over the parts of p(x_part | z = k).

    `noise` is a lone component with matching parts. It takes the label after the `k` others.
    """

    def __init__(self, k: int, parts: Sequence[Part], noise: "Components | None" = None) -> None:
        super().__init__()
        self.k, self.labels, self.noise = k, k + (noise is not None), noise
        self.parts: Any = nn.ModuleList(parts)
        self.width = sum(len(part.columns) for part in parts)

    @property
    def gaussians(self) -> Gaussians | None:
        return next((part for part in self.parts if isinstance(part, Gaussians)), None)

    def forward(self, z: Tensor, mask: Tensor | None = None) -> "Rows":
        return Rows(self, z, mask, z.shape)

    def read(self, x: Tensor, mask: Tensor | None) -> list[Callable[[], Piece]]:
        """For each piece of the rows, a call that has each part read it under every component."""

        def piece(rows: Tensor | slice) -> Piece:
            cells = x[rows], None if mask is None else mask[rows]
            readings = [part.read(*self._cells(part, *cells)) for part in self.parts]
            if self.noise is None:
                return Piece(rows, readings)
            return Piece(rows, list(map(self._deaf, readings)), self.noise.log_prob(*cells))

        return [partial(piece, rows) for rows in self._pieces(len(x), mask)]

    def log_prob(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """log p(x | z = k) for every k, as (labels, rows)."""
        table = x.new_empty(self.labels, len(x))
        for read in self.read(x, mask):
            piece = read()
            table[:, piece.rows] = piece.log_prob
        return table

    @torch.no_grad()
    def complete(self, x: Tensor, mask: Tensor, draw: bool = False) -> Tensor:
        """The rows as each component would fill them, (labels, rows, features).

        A blank gets its conditional mean or likeliest level, or with `draw` a conditional draw.
        """
        labels = torch.arange(self.labels, device=x.device)[:, None].expand(-1, len(x))
        filled = self(labels).sample() if draw else self(labels).typical
        for rows in self._pieces(len(x), mask):
            cells = [filled[: self.k, rows], x[rows], mask[rows]]
            conditioned = [part.condition(*self._cells(part, *cells)) for part in self.parts]
            filled[: self.k, rows] = self._join(conditioned)
        filled[self.k :] = x.where(mask, filled[self.k :])
        return filled

    def typical(self, shares: Tensor) -> Tensor:
        """Each cell's mean or likeliest level, when rows have these shares of the labels."""
        expected = [part.expected(shares[..., : self.k]) for part in self.parts]
        if self.noise is not None:
            stray = (part.expected(shares[..., self.k :]) for part in self.noise.parts)
            expected = list(map(torch.add, expected, stray))
        return self._join([p.typical(e) for p, e in zip(self.parts, expected, strict=True)])

    def sample(self, z: Tensor) -> Tensor:
        rows = self._join([part.sample(z.clamp(max=self.k - 1)) for part in self.parts])
        if self.noise is None:
            return rows
        return rows.where(z[..., None] < self.k, self.noise.sample(torch.zeros_like(z)))

    def _deaf(self, reading: Reading) -> Reading:
        """The same reading, whose statistics pass over the noise's responsibilities."""
        return reading._replace(statistics=lambda r: reading.statistics(r[..., : self.k, :]))

    def _pieces(self, n: int, mask: Tensor | None) -> Iterator[Tensor | slice]:
        """Split `n` rows to fit the cache. Correlated columns need equal numbers of blanks."""
        if mask is None or not isinstance(gaussians := self.gaussians, Correlated):
            full = n / self._piece_size(0)
            size = (
                ceil(n / (2 * ceil(full / 2))) if full > 0.5 else max(n, 1)
            )  # pairs share out well
            yield from (slice(start, start + size) for start in range(0, n, size))
            return
        blanks, order = (~mask[:, gaussians.columns]).sum(1).sort(stable=True)
        numbers, sizes = blanks.unique_consecutive(return_counts=True)
        for number, group in zip(numbers.tolist(), order.split(sizes.tolist()), strict=True):
            yield from group.split(self._piece_size(number))

    def _piece_size(self, blanks: int) -> int:
        return max(1, CACHED // sum(part.footprint(blanks) for part in self.parts))

    def _cells(self, part: Part, *tables: Tensor | None) -> list[Tensor | None]:
        whole = len(part.columns) == self.width
        return [t if t is None or whole else t.index_select(-1, part.columns) for t in tables]

    def _join(self, cells: list[Tensor]) -> Tensor:
        return torch.cat(cells, -1)[..., torch.cat([p.columns for p in self.parts]).argsort()]


class Rows(dist.TorchDistribution):
    """p(x | z) for labels that are drawn or enumerated."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, components: Components, z: Tensor, mask: Tensor | None, shape: Any) -> None:
        self.components, self.z, self.seen = components, z, mask
        super().__init__(torch.Size(shape), torch.Size([components.width]), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Rows":
        return Rows(self.components, self.z, self.seen, batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        width = self.components.width
        mask = None if self.seen is None else self.seen.expand_as(value).reshape(-1, width)
        table = self.components.log_prob(value.reshape(-1, width), mask)
        rows = torch.arange(table.shape[1], device=value.device).view(value.shape[:-1])
        return table[self.z.expand(self.batch_shape), rows]

    def read(self, value: Tensor) -> list[Callable[[], Piece]]:
        """For a label enumerated on axis −2: `log_prob` piece by piece, with EM's statistics."""
        assert self.z.shape == (self.components.labels, 1)
        return self.components.read(value, self.seen)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.components.sample(self.z.expand((*sample_shape, *self.batch_shape)))

    @property
    def typical(self) -> Tensor:
        each = torch.eye(self.components.labels).to(next(self.components.parameters()))
        return self.components.typical(each)[self.z.expand(self.batch_shape)]


class BayesEncoder(Posterior):
    """q(z = k | x) ∝ π_k p(x | z = k), under the guide's own copy of the parameters.

    It is the model's posterior only until the model moves, as it does in every M-step.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.prior: Any = deepcopy(model.prior)
        self.decoder: Any = deepcopy(model.decoder)

    def posterior(self, x: Tensor, mask: Tensor | None = None) -> Distribution:
        return dist.Categorical(logits=self.prior().logits + self.decoder.log_prob(x, mask).T)

    def follow(self, model: Model) -> None:
        """The E-step: copy the model's parameters, which closes the gap."""
        self.load_state_dict(model.state_dict())


class Mixture(Model):
    """p(x) = Σ_k π_k p(x | z = k), in float64.

    The covariance structure holds for the features multiplied by `units`, if those are given.
    With `noise`, one more label is uniform over the numbers and has the overall law of the rest.
    """

    prior: LabelPrior
    decoder: Components

    def __init__(
        self,
        features: Sequence[Feature],
        k: int,
        structure: Structure,
        units: Tensor | None = None,
        noise: bool = False,
    ) -> None:
        parts, stray = list(_parts(features, k, structure, units)), None
        if noise:
            lone = _parts(features, 1, structure, units)
            fixed = [frozen(part) if part.discrete else Box(part.columns.tolist()) for part in lone]
            stray = Components(1, fixed)
        super().__init__(LabelPrior(k, noise), Components(k, parts, stray))
        self.double()

    def start(self, batch: Batch) -> Self:
        """Fix, from the training rows, what EM leaves alone."""
        x, seen, weights = batch.values, batch.observed, batch.counts
        stray = [] if self.decoder.noise is None else list(self.decoder.noise.parts)
        for part in [p for p in self.decoder.parts if isinstance(p, CountMatrix)] + stray:
            part.start(x[:, part.columns], weights[:, None] * seen[:, part.columns])
        for part in stray:
            reading = part.read(x[:, part.columns], seen[:, part.columns])
            part.maximise(weights.sum()[None], *reading.statistics(weights[None]))
        return self

    @property
    def n_parameters(self) -> int:
        parts = (part for part in self.decoder.modules() if isinstance(part, Part))
        return self.decoder.labels - 1 + sum(part.n_parameters for part in parts)


def _parts(
    features: Sequence[Feature], k: int, structure: Structure, units: Tensor | None
) -> Iterator[Part]:
    if numbers := [j for j, feature in enumerate(features) if not feature.discrete]:
        steps = torch.tensor([features[j].step for j in numbers], dtype=torch.float64)
        units = torch.ones_like(steps) if units is None else units[numbers]
        yield (Independent if structure.diagonal else Correlated)(
            numbers, k, structure, steps, units
        )
    for levels in sorted({feature.levels for feature in features} - {0}):
        yield Tables([j for j, f in enumerate(features) if f.levels == levels], k, levels)
    if counts := [j for j, feature in enumerate(features) if feature.kind == "count"]:
        yield (CountMatrix if matrix_columns(features) else Poissons)(counts, k)
