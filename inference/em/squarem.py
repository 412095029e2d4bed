"""SQUAREM (Varadhan and Roland, 2008): leaps along the path that EM is creeping down."""

import torch
from torch import Tensor, nn

from .policy import GROWTH, WARM_UP


class Squarem:
    """θ' = θ₀ + 2a r + a² v, with r = θ₁ − θ₀, v = θ₂ − 2θ₁ + θ₀ and a = ‖r‖ / ‖v‖.

    θ' may break the model's constraints, so it is never scored as a fit. The M-step from it is,
    and a start that is no better for that goes back to θ₂. The likelihood therefore never falls.
    A cycle takes four passes, at θ₀, θ₁, θ' and the landing, for all stacked starts in step.
    """

    def __init__(self, model: nn.Module, passes: int) -> None:
        self.parameters = list(model.parameters())
        self.wait = max(WARM_UP - passes, 0)
        self.path: list[Tensor] = []  # θ₀, θ₁, θ₂, θ' and the landing, as far as they are known
        self.reach = torch.full_like(self._position()[:, :1], GROWTH)

    @property
    def airborne(self) -> bool:
        return len(self.path) == 4

    @property
    def landing(self) -> bool:
        return len(self.path) == 5

    @property
    def steady(self) -> bool:
        """Whether the last three scores come from successive steps of plain EM."""
        return len(self.path) in (0, 2)

    def follow(self, gained: list[bool], room: bool) -> None:
        """After an M-step: note it, leap if there is `room` to land, or undo a bad landing."""
        if self.wait:
            self.wait -= 1
        elif self.landing:
            good = torch.tensor(gained, device=self.reach.device)[:, None]
            self.reach = (self.reach * GROWTH).where(good, self.reach / GROWTH).clamp(2, 1e3)
            self.path = [self._move(self._position().where(good, self.path[2]))]
        elif len(self.path) != 2:
            self.path.append(self._position())
        elif room:
            self.path.append(self._position())
            self.path.append(self._move(self._leap(*self.path)))
        else:
            self.path = [self.path[1], self._position()]

    def keep(self, places: list[int]) -> None:
        self.path, self.reach = [point[places] for point in self.path], self.reach[places]

    def _leap(self, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
        r, v = second - first, third - 2 * second + first
        a = (r.norm(dim=1, keepdim=True) / v.norm(dim=1, keepdim=True)).nan_to_num(1)
        a = a.clamp(min=1).minimum(self.reach)
        leap = first + 2 * a * r + a.square() * v
        return leap.where(leap.isfinite(), third)

    def _position(self) -> Tensor:
        return torch.cat([parameter.data.flatten(1) for parameter in self.parameters], 1)

    def _move(self, position: Tensor) -> Tensor:
        pieces = position.split([p[0].numel() for p in self.parameters], 1)
        for parameter, piece in zip(self.parameters, pieces, strict=True):
            parameter.data.copy_(piece.view(parameter.shape))
        return position
