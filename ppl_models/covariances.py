"""Covariance structures of a mixture, and the floor that keeps its likelihood bounded."""

from dataclasses import dataclass

from torch import Tensor

from . import covariance_steps as step
from .errors import InputError, choose

PADDINGS = 3  # rounds of a step towards the floor that has no closed form


@dataclass(frozen=True)
class Structure:
    """Σ_k = λ_k D_k A_k D_kᵀ, with volume λ, diagonal shape A (|A| = 1) and orientation D.

    Each factor is Equal across components, Variable, or the Identity, as in mclust's codes.
    """

    volume: str
    shape: str
    orientation: str

    @property
    def code(self) -> str:
        return self.volume + self.shape + self.orientation

    @property
    def shared(self) -> bool:
        """Whether one covariance serves every component."""
        return "V" not in self.code

    @property
    def round(self) -> bool:
        return self.shape == "I"

    @property
    def diagonal(self) -> bool:
        return self.orientation == "I"

    @property
    def depends_on_units(self) -> bool:
        """Whether rescaling a column takes covariances out of the structure."""
        return self.round or self._has_axes

    @property
    def iterative(self) -> bool:
        """Whether the M-step starts from the previous covariances, for want of a closed form."""
        return self._proportional or self._has_axes

    def n_parameters(self, k: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": k}
        sizes = (1, d - 1, d * (d - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.code, sizes, strict=True))

    def rows_each(self, d: int) -> int:
        """The fewest distinct rows that determine what a component does not share."""
        if self.shared:
            return 1
        if self.shape == "V" and not self.diagonal:
            return d + 1  # fewer lie in a plane, and even a shared axis can turn to face it
        return max(d, 2) if self.orientation == "V" else 2

    def rows_in_all(self, k: int, d: int) -> int:
        """The fewest distinct rows that determine all `k` means and covariances."""
        # A shape that turns with each component needs one of them to span every direction.
        spanning = self.shape == "E" and self.orientation == "V" and d > 1
        return max(k * self.rows_each(d) + spanning, k + (1 if self.diagonal else d))

    def estimate(
        self,
        spread: Tensor,
        shares: Tensor,
        floor: Tensor,
        previous: Tensor | None = None,
        steps: int = 1,
    ) -> Tensor:
        """The likeliest covariances of this structure with Σ_k ⪰ diag(floor).

        `spread` holds each component's own covariance, (..., K, d, d), or for a diagonal
        structure its variances, (..., K, d). What is tied comes back as an axis of length 1.

        An iterative structure takes `steps` steps from `previous`, which may be any covariances.
        If those were allowed, the answer is no less likely than they are.
        """
        if not self.iterative:
            fit = self._variances if self.diagonal else self._matrices
            return fit(spread, shares, floor)
        if previous is None:
            previous = step.pooled(spread, shares).expand_as(spread)
            previous = previous + (floor if self.diagonal else floor.diag())
        for _ in range(steps):
            if self._has_axes:
                previous = self._oriented(spread, shares, floor, previous)
            elif self.diagonal:
                previous = self._variances(spread, shares, floor, previous.sum(-1))
            else:
                previous = step.proportional_matrices(spread, shares, floor, _trace(previous))
        return previous

    @property
    def _has_axes(self) -> bool:
        """Whether just one of shape and orientation is shared, so that they are fitted apart."""
        return {self.shape, self.orientation} == {"E", "V"}

    @property
    def _proportional(self) -> bool:
        return self.volume == "V" and self.shape == "E"

    def _variances(
        self, spread: Tensor, shares: Tensor, floor: Tensor, volume: Tensor | None = None
    ) -> Tensor:
        """λ_k A_k ≥ floor, given the spreads along the axes and the previous λ up to a factor."""
        if self._proportional:
            assert volume is not None
            return step.proportional_variances(spread, shares, floor, volume)
        if self.round:
            spread, floor = spread.mean(-1, keepdim=True), floor.max()
        if self.volume == "V":
            return spread.maximum(floor)
        if self.shape == "V":
            return step.equal_volume_variances(spread, shares, floor)
        return step.pooled(spread, shares).maximum(floor).amax(-2, keepdim=True)

    def _matrices(self, spread: Tensor, shares: Tensor, floor: Tensor) -> Tensor:
        if self.volume == "E" and not self.shared:
            return step.equal_volume_matrices(spread, shares, floor)
        return step.lifted(step.pooled(spread, shares) if self.shared else spread, floor)

    def _oriented(self, spread: Tensor, shares: Tensor, floor: Tensor, previous: Tensor) -> Tensor:
        """A step in the axes D and then in the variances along them, taken again if too thin."""
        start = step.common_axes(previous) if self.orientation == "E" else None
        covariance = step.composed(*self._turn(spread, shares, _trace(previous), start))
        low = step.breaks(covariance, floor).any(-1)
        if low.any() and floor.any():
            covariance[low] = self._floored(spread[low], shares[low], floor, previous[low])
        return covariance

    def _turn(
        self, spread: Tensor, shares: Tensor, volume: Tensor, axes: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Each component's own axes, or better common ones than `axes`, and the variances."""
        if axes is None or self.orientation == "V":
            axes = step.eigen(spread)[1]
        else:
            axes = step.turned(axes, spread, shares, self._along(axes, spread, shares, volume))
        return axes, self._along(axes, spread, shares, volume)

    def _along(self, axes: Tensor, spread: Tensor, shares: Tensor, volume: Tensor) -> Tensor:
        return self._variances(step.along(axes, spread), shares, spread.new_zeros(1), volume)

    def _floored(self, spread: Tensor, shares: Tensor, floor: Tensor, previous: Tensor) -> Tensor:
        """An allowed step, where the floor binds and there is no exact one.

        Padding the spreads by what the fit lacks brings it near the floor, and scaling it does the
        rest. It is kept only if it beats the previous covariances, once those are allowed too.
        """
        volume = _trace(previous)
        start = step.eigen(previous)[1] if self.orientation == "V" else step.common_axes(previous)
        old = self._along(start, previous, shares, volume)
        old = old * step.shortfall(start, old, floor).amax(-2, keepdim=True).clamp(min=1)

        padded = step.lifted(spread, floor)
        axes, new = self._turn(padded, shares, volume, start)
        for _ in range(PADDINGS):
            fit = step.composed(axes, new)
            padded = padded + step.lifted(fit, floor) - fit
            axes, new = self._turn(padded, shares, volume, axes)
        least = new * step.shortfall(axes, new, floor)
        new = self._variances(step.along(axes, spread), shares, least, volume)

        keep = step.loss(start, old, spread, shares) < step.loss(axes, new, spread, shares)
        return step.composed(start, old).where(keep[:, None, None, None], step.composed(axes, new))


CODES = "EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV"
NAMES = {"VII": "spherical", "VVI": "diag", "EEE": "tied", "VVV": "full"}  # scikit-learn's
ON_ONE_COLUMN = {"E": "tied", "V": "full"}
STRUCTURES = {NAMES.get(code, code): Structure(*code) for code in CODES.split()}
SPELLINGS = STRUCTURES | {structure.code: structure for structure in STRUCTURES.values()}


def structure_name(spelling: object, d: int) -> str:
    """The key in `STRUCTURES` of a name or code in any letter case, on `d` columns; or "auto"."""
    if isinstance(spelling, str):
        if spelling.upper() in ON_ONE_COLUMN and d > 1:
            raise InputError(
                f"covariance_type {spelling!r} is for one continuous column, and there are {d}; "
                f"use {ON_ONE_COLUMN[spelling.upper()]!r}."
            )
        known = {name.upper(): name for name in SPELLINGS} | ON_ONE_COLUMN
        spelling = known.get(spelling.upper(), spelling)
    structure = choose({"auto": None} | SPELLINGS, spelling, "covariance_type")
    return "auto" if structure is None else NAMES.get(structure.code, structure.code)


def _trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1).sum(-1)
