"""Users' distributions and modules, in the form that the rest of the package works with.

That form is a Pyro distribution over unconstrained numbers, in single precision. A prior on
positive, bounded or simplex values is restated as the law of u, where z = bijection(u). The
evidence and every KL divergence are the same in u as in z, and any guide or sampler suits u.
"""

import math
from copy import deepcopy
from typing import Any, ClassVar, TypeVar

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, biject_to, constraints
from torch.distributions.constraints import Constraint
from torch.overrides import TorchFunctionMode

from .errors import InputError

Part = TypeVar("Part")
EDGE = 80.0  # stands for the u of a draw that rounds to the edge of its support; e⁸⁰ is finite


class Adapted(dist.TorchDistribution):
    """A distribution of torch or zuko, with the methods that Pyro calls."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, base_dist: Distribution) -> None:
        self.base_dist, self.has_rsample = base_dist, base_dist.has_rsample
        super().__init__(base_dist.batch_shape, base_dist.event_shape, validate_args=False)

    @property
    def support(self) -> Constraint:
        return _stated_support(self.base_dist) or constraints.real_vector

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Adapted":
        return Adapted(self.base_dist.expand(torch.Size(batch_shape)))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.sample(torch.Size(sample_shape))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.base_dist.rsample(torch.Size(sample_shape))

    def log_prob(self, z: Tensor) -> Tensor:
        return self.base_dist.log_prob(z)


class Unconstrained(dist.TorchDistribution):
    """The law of u, where bijection(u) has the law `constrained`."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, constrained: Distribution, bijection: Transform) -> None:
        self.constrained, self.bijection = constrained, bijection
        self.has_rsample = constrained.has_rsample
        event_shape = torch.Size(bijection.inverse_shape(constrained.event_shape))
        super().__init__(constrained.batch_shape, event_shape, validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Unconstrained":
        return Unconstrained(self.constrained.expand(batch_shape), self.bijection)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._inverse(self.constrained.sample(torch.Size(sample_shape)))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self._inverse(self.constrained.rsample(torch.Size(sample_shape)))

    def log_prob(self, u: Tensor) -> Tensor:
        z = self.bijection(u)
        density = self.constrained.log_prob(z) + self.bijection.log_abs_det_jacobian(u, z)
        return density.nan_to_num(-math.inf, -math.inf, -math.inf)  # z overflows far in the tails

    def _inverse(self, z: Tensor) -> Tensor:
        return self.bijection.inv(z).nan_to_num(posinf=EDGE, neginf=-EDGE)


def for_pyro(law: Any, role: str) -> dist.TorchDistribution:
    if not isinstance(law, Distribution):
        raise InputError(f"The {role} must give a distribution, not a {type(law).__name__}.")
    complete = isinstance(law, dist.Distribution) and type(law).support is not Distribution.support
    return law if complete else Adapted(law)


def _stated_support(law: Distribution) -> Constraint | None:
    try:
        return law.support
    except NotImplementedError:
        return None


def support_of(law: Distribution, unstated: Constraint = constraints.real) -> Constraint:
    """The values that a law, or each component of a mixture, can take."""
    support: Any = _stated_support(law) or unstated
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def is_constrained(law: Distribution) -> bool:
    """Whether a continuous law keeps to a part of the real numbers."""
    support = support_of(law)
    return not support.is_discrete and not isinstance(support, type(constraints.real))


def unconstrained(prior: Distribution) -> Distribution:
    if not is_constrained(prior):
        return prior
    support = support_of(prior)
    try:
        vectors = constraints.independent(support, 1 - support.event_dim)
        return Unconstrained(prior, biject_to(vectors))
    except NotImplementedError as error:
        raise InputError(
            f"The prior's values are confined to {support}, which no guide can cover; "
            "use a prior on real, positive, bounded or simplex values."
        ) from error


def copied(part: Part, device: torch.device | str = "cpu") -> Part:
    """A deep copy whose tensors are on `device`, with their real numbers in single precision."""
    with _Converting(device):
        return deepcopy(part)


class _Converting(TorchFunctionMode):
    """`Module.to` would miss the tensors in a distribution, or behind a bound method."""

    def __init__(self, device: torch.device | str) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (Tensor.__deepcopy__, Tensor.clone):  # a parameter copies itself by `clone`
            return func(*args, **(kwargs or {}))
        dtype = torch.float32 if args[0].is_floating_point() else None
        return args[0].detach().to(self.device, dtype, copy=True)
