"""Random draws that belong to a row, whichever rows stand beside it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from ..ppl_models.data import Batch
from ..ppl_models.story import Posterior
from .isolation import random_state, same_noise, seed_all

# With the number of arguments that torch's distributions call them with.
SAMPLERS = ((Tensor.normal_, 1), (torch.normal, 2), (Tensor.uniform_, 1), (Tensor.uniform_, 3))
Law = Callable[[slice], Distribution]  # of some of a batch's rows, with those as its batch shape


def posterior_of(guide: Posterior, batch: Batch) -> Law:
    return lambda rows: guide.for_rows(rows).posterior(*batch.take(rows)[:2])


def row_draws(law: Law, batch: Batch, draws: int, seed: int) -> Tensor:
    """Draws from any distribution, as (draws, rows, ...). A row's follow from its content."""
    whole = law(slice(None))
    with RowNoise(batch, seed) as noise:
        z = whole.sample((draws,))
    return noise.one_at_a_time(law, draws) if noise.missed else z


def row_seeds(batch: Batch, seed: int) -> list[int]:
    """A hash of each row's cells and blanks."""
    cells = (batch.values.float() + 0.0).masked_fill(~batch.observed, torch.inf)  # −0 becomes 0
    bits = cells.cpu().contiguous().numpy().view(np.uint32).astype(np.uint64)
    keys = np.random.default_rng(seed).integers(2**64, size=bits.shape[1] + 1, dtype=np.uint64)
    return ((bits @ keys[1:] + keys[0]) >> np.uint64(32)).tolist()


def starts_from_plain_noise(law: Distribution, batch: Batch) -> bool:
    """Whether `Noise` takes over all that this law of the batch's rows draws."""
    with same_noise(), RowNoise(batch, 0) as noise:
        law.sample((2,))
        return not noise.missed


class Noise(TorchFunctionMode):
    """Takes over normal and uniform noise of shape (draws, rows, ...).

    Every reparameterised Gaussian and flow starts from such noise.
    """

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows = rows

    def fill(self, func: Any, out: Tensor, *limits: float) -> Tensor:
        raise NotImplementedError

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (func, len(args)) not in SAMPLERS or kwargs or not self._is_by_row(args[0]):
            return func(*args, **(kwargs or {}))
        if func is torch.normal:
            loc, scale = args
            return loc + scale * self.fill(Tensor.normal_, loc).to(loc)
        return args[0].copy_(self.fill(func, *args))

    def _is_by_row(self, values: Any) -> bool:
        return isinstance(values, Tensor) and values.ndim > 2 and values.shape[1] == self.rows


class RowNoise(Noise):
    """Each row draws from a stream of its own.

    Afterwards, `missed` says whether a sampler used other noise, which must then be drawn again.
    """

    def __init__(self, batch: Batch, seed: int) -> None:
        super().__init__(batch.n_rows)
        self.streams = [torch.Generator().manual_seed(key) for key in row_seeds(batch, seed)]

    def fill(self, func: Any, out: Tensor, *limits: float) -> Tensor:
        noise = torch.empty(out.transpose(0, 1).shape)
        for row, stream in zip(noise, self.streams, strict=True):
            func(row, *limits, generator=stream)
        return noise.transpose(0, 1)

    def __enter__(self) -> "RowNoise":
        self.before = random_state()
        return super().__enter__()

    @property
    def missed(self) -> bool:
        return not torch.equal(self.before, random_state())

    def one_at_a_time(self, law: Law, draws: int) -> Tensor:
        """Slower, but right for every sampler, even one that rejects or reshapes its noise."""
        found = []
        with same_noise():
            for row, stream in enumerate(self.streams):
                seed_all(int(torch.randint(2**32, (), generator=stream)))
                found.append(law(slice(row, row + 1)).sample((draws,)))
        return torch.cat(found, 1)


class SharedNoise(Noise):
    """All rows get the same draws, in mirrored pairs. Fit for optimising, not for measuring."""

    def fill(self, func: Any, out: Tensor, *limits: float) -> Tensor:
        half = func(out.new_empty((len(out) + 1) // 2, 1, *out.shape[2:]), *limits)
        mirrored = -half if func is Tensor.normal_ else sum(limits or (0, 1)) - half
        return torch.cat([half, mirrored])[: len(out)]
