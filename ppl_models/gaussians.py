"""The continuous columns of a mixture's components.

Both steps of EM work on rows centred at each component's own mean. Raw moments of x would cancel
where a component is tight and distant.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .blanks import Blanks
from .components import Part, Reading
from .covariances import Structure
from .products import Products, products

HALF_LOG_2PI = math.log(2 * math.pi) / 2
ROUNDING = 1e-13  # the relative error that a long sum in float64 may carry
COLLAPSED = 100 * ROUNDING  # a collapsing width stalls a little above the rounding error
SETTLING_STEPS = 20  # of an iterative M-step that is asked to converge


class Gaussians(Part):
    """p(x | z = k) = N(μ_k, Σ_k), with Σ_k ⪰ diag(step²) / 4.

    The structure holds for the columns multiplied by `units`. The M-step imposes it, and the
    parameters do not: any values of theirs give a density.
    """

    discrete = False
    floor: Tensor
    units: Tensor

    def __init__(
        self, columns: Sequence[int], k: int, structure: Structure, steps: Tensor, units: Tensor
    ) -> None:
        super().__init__(columns)
        self.structure, self.d = structure, len(columns)
        self.register_buffer("floor", steps.square() / 4, persistent=False)
        self.register_buffer("units", units)
        self.mean = nn.Parameter(torch.zeros(k, self.d))
        self.log_scale = nn.Parameter(
            torch.zeros(1 if structure.shared else k, 1 if structure.round else self.d)
        )

    @property
    def n_parameters(self) -> int:
        k = self.mean.shape[-2]
        return k * self.d + self.structure.n_parameters(k, self.d)

    @property
    def scale(self) -> Tensor:
        """The standard deviation of each column, given the columns before it."""
        return self.log_scale.exp() / self.units

    @property
    def covariance(self) -> Tensor:
        """Matrices, or variances if the structure is diagonal; just one if it is shared."""
        raise NotImplementedError

    def assign(self, spread: Tensor, shares: Tensor, steps: int = SETTLING_STEPS) -> None:
        """Take the allowed covariances that best fit components with these spreads.

        An iterative structure takes `steps` steps towards them, from the present ones if trained.
        """
        units = self.units.square() if self.structure.diagonal else self.units.outer(self.units)
        warm = self.structure.iterative and bool(self.log_scale.any())
        previous = self.covariance * units if warm else None
        floor = self.floor * self.units.square()
        self._store(self.structure.estimate(spread * units, shares, floor, previous, steps))

    def _store(self, covariance: Tensor) -> None:
        """Set the parameters from covariances in the structure's units."""
        raise NotImplementedError

    def singular(self) -> Tensor:
        """For each start, whether some component's width is lost in rounding."""
        return ~(self.scale > COLLAPSED * (1 + self.mean.abs())).flatten(-2).all(-1)

    def expected(self, shares: Tensor) -> Tensor:
        return shares @ self.mean

    def footprint(self, blanks: int) -> int:
        return self.mean.shape[:-1].numel() * (self.d + 12)


class Independent(Gaussians):
    """Σ_k = diag(σ_k²)."""

    @property
    def covariance(self) -> Tensor:
        return self.scale.square()

    def read(self, x: Tensor, mask: Tensor | None) -> Reading:
        scale = self.scale
        y = (x.T.contiguous() - self.mean[..., None]).mul_(1 / scale[..., None])
        seen = x.new_ones(self.d, 1) if mask is None else mask.T.contiguous().to(x.dtype)
        y = y if mask is None else y * seen
        squares = y * y

        def statistics(r: Tensor) -> list[Tensor]:
            first, second = ((r[..., None, :] @ power.mT).squeeze(-2) for power in (y, squares))
            return [first, second if mask is None else second + r @ (1 - seen).T]

        peak = -(scale.log() + HALF_LOG_2PI) @ seen
        return Reading(torch.add(peak, squares.sum(-2), alpha=-0.5), statistics)

    def maximise(self, counts: Tensor, *statistics: Tensor) -> None:
        shift, second = (total / counts[..., None] for total in statistics)
        scale = self.scale
        self.mean.add_(scale * shift)
        spread = scale.square() * (second - (1 - ROUNDING) * shift.square())
        self.assign(spread, counts / counts.sum(-1, keepdim=True), steps=1)

    def _store(self, covariance: Tensor) -> None:
        self.log_scale.copy_(covariance.log() / 2)

    def sample(self, z: Tensor) -> Tensor:
        return torch.normal(self.mean[z], self.scale.expand_as(self.mean)[z])


class Correlated(Gaussians):
    """W_k = diag(σ_k)⁻¹ (I + B_k), with B_k strictly lower triangular."""

    def __init__(
        self, columns: Sequence[int], k: int, structure: Structure, steps: Tensor, units: Tensor
    ) -> None:
        super().__init__(columns, k, structure, steps, units)
        self.shear = nn.Parameter(torch.zeros(len(self.log_scale), self.d, self.d))

    @property
    def whitener(self) -> Tensor:
        return (self.shear.tril(-1) + self._identity) / self.scale[..., None]

    @property
    def root(self) -> Tensor:
        """W⁻¹, the Cholesky factor of Σ."""
        return torch.linalg.solve_triangular(self.whitener, self._identity, upper=False)

    @property
    def covariance(self) -> Tensor:
        root = self.root
        return root @ root.mT

    def read(self, x: Tensor, mask: Tensor | None) -> Reading:
        whitener = self.whitener
        peak = -(self.scale.log() + HALF_LOG_2PI).sum(-1, keepdim=True)
        if mask is None or mask.all():
            blanks, centred = None, products(x, self.mean)
        else:
            # p(x_o) = p(x_o, x_m) / p(x_m | x_o) for any x_m, so take the conditional mean.
            blanks = Blanks(whitener.mT @ whitener, mask)
            centred = Products(blanks.fill(x.T.contiguous() - self.mean[..., None]))
            peak = peak + len(blanks.columns) * HALF_LOG_2PI - blanks.log_det_precision / 2

        def statistics(r: Tensor) -> list[Tensor]:
            first, second = centred.moments(r)
            return [first, second if blanks is None else second + blanks.spread(r)]

        return Reading(torch.add(peak, centred.squares(whitener), alpha=-0.5), statistics)

    def maximise(self, counts: Tensor, *statistics: Tensor) -> None:
        shift, second = statistics[0] / counts[..., None], statistics[1] / counts[..., None, None]
        self.mean.add_(shift)
        # After a long move the subtraction leaves only rounding error, which must not be negative.
        spread = second - shift[..., None] * shift[..., None, :]
        spread.diagonal(0, -2, -1).add_(ROUNDING * shift.square())
        self.assign(spread, counts / counts.sum(-1, keepdim=True), steps=1)

    def _store(self, covariance: Tensor) -> None:
        root, failed = torch.linalg.cholesky_ex(covariance)
        scale = root.diagonal(0, -2, -1)
        lost = scale.square() <= ROUNDING / 100 * covariance.diagonal(0, -2, -1)
        self.log_scale.copy_((scale * ~(lost | (failed[..., None] > 0))).log())
        unit = root / scale[..., None, :] * (self.units / self.units[:, None])
        self.shear.copy_(torch.linalg.solve_triangular(unit, self._identity, upper=False).tril(-1))

    def sample(self, z: Tensor) -> Tensor:
        rows = self.mean[z]
        noise = torch.randn_like(rows)
        for k, root in enumerate(self.root.expand(len(self.mean), -1, -1)):
            rows[z == k] += noise[z == k] @ root.T
        return rows

    def condition(self, guess: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        if mask.all():
            return x.expand_as(guess)
        # Moving a joint draw by the regression on its seen cells' errors gives a conditional draw.
        whitener = self.whitener
        moved = Blanks(whitener.mT @ whitener, mask).fill((x - guess).mT).mT
        return x.where(mask, guess + moved)

    def footprint(self, blanks: int) -> int:
        return self.mean.shape[:-1].numel() * (
            self.d + 12 + blanks**2 // 2 if blanks else self.d // 4 + 4
        )

    @property
    def _identity(self) -> Tensor:
        return torch.eye(self.d, dtype=self.mean.dtype, device=self.mean.device)
