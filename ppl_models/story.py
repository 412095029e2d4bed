"""The generative story, told once for every family, and the guide that answers it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import pyro
from pyro import poutine
from torch import Tensor, nn
from torch.distributions import Distribution, Transform

from .adapters import Unconstrained, for_pyro, is_constrained

Link = Callable[[], Transform]  # from unconstrained latents to the values of a constrained prior
ROWS = "rows"  # the plate over rows, on batch dimension −1
REGISTER = ContextVar("register", default=True)  # off in our own loops, which need no store


@contextmanager
def rows(owner: nn.Module, n: int, weights: Tensor | None) -> Iterator[None]:
    """The plate of weighted rows, with the owner's parameters made known to Pyro's `SVI`."""
    # Pyro keys parameters by name, so under a fixed name a second model would never train.
    if REGISTER.get() and (first := next(owner.parameters(), None)) is not None:
        pyro.module(f"{type(owner).__name__}{id(first):x}", owner)
    scale = nullcontext() if weights is None else poutine.scale(scale=weights)
    with pyro.plate(ROWS, n, dim=-1), scale:
        yield


class Model(nn.Module):
    """p(z) p(x | z).

    `prior()` returns p(z). `decoder(z, mask)` returns p(x | z) over whole rows, with the blank
    cells marginalised; its `typical` holds each cell's mean, or its likeliest category.
    """

    def __init__(self, prior: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.prior, self.decoder = prior, decoder

    def forward(
        self,
        x: Tensor | None = None,
        mask: Tensor | None = None,
        weights: Tensor | None = None,
        n: int = 1,
    ) -> Tensor:
        """Score the rows `x`, or without them draw `n` new ones."""
        with rows(self, n if x is None else len(x), weights):
            z = pyro.sample("z", self.prior())
            return pyro.sample("x", self.decoder(z, mask), obs=x)


class Posterior(nn.Module):
    """q(z | x), as a Pyro guide for `Model`."""

    strata = 1  # the components that training sums over, if the posterior is a mixture
    link: Link | None = None

    def for_rows(self, chosen: Tensor | slice) -> "Posterior":
        """The guide for some of a batch's rows. An amortized one serves any."""
        return self

    def posterior(self, x: Tensor, mask: Tensor | None = None) -> Distribution:
        raise NotImplementedError

    def adapted(self, written: Distribution) -> Distribution:
        """What a user's guide returns, as a law of the model's z.

        Under a constrained prior, a law of real numbers already stands for the unconstrained z.
        """
        law = for_pyro(written, "guide")
        return Unconstrained(law, self.link()) if self.link and is_constrained(law) else law

    def forward(
        self, x: Tensor, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        posterior = self.posterior(x, mask)
        with rows(self, len(x), weights):
            return pyro.sample("z", posterior)
