"""Adam on one flat vector, so that a step costs a few calls however many layers there are."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

CLIP = 3.0  # a gradient may be this many times as long as the recent ones
FASTEST = 6.0  # of the paces


def layer_paces(*networks: nn.Module) -> dict[Tensor, float]:
    """√(outputs / inputs) for each linear layer, which keeps a step's effect alike in them all.

    At one rate, the layer that widens a code crawls while those that narrow a row overshoot.
    """
    layers = (m for network in networks for m in network.modules() if isinstance(m, nn.Linear))
    return {
        parameter: min(FASTEST, math.sqrt(layer.out_features / layer.in_features))
        for layer in layers
        for parameter in layer.parameters()
    }


class FlatAdam:
    """Adam with adaptive clipping. It also keeps a running average of the parameters.

    A parameter's pace multiplies the learning rate. A gradient that is not finite is skipped. If
    the parameters are `separable`, nothing is clipped or skipped, since either would link them.
    """

    def __init__(
        self, parameters: Sequence[Tensor], paces: Mapping[Tensor, float], separable: bool = False
    ) -> None:
        self.parameters, self.separable = parameters, separable
        self.values = torch.cat([p.detach().flatten() for p in parameters])
        pieces = self.values.split([p.numel() for p in parameters])
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.data = piece.view(parameter.shape)
        self.paces = torch.cat([p.new_full([p.numel()], paces.get(p, 1)) for p in parameters])
        self.average = self.values.clone()
        self.first, self.second, self.move = (torch.zeros_like(self.values) for _ in range(3))
        self.count = self.values.new_zeros((), dtype=torch.float32)
        self.steps, self.usual_length = 0, float("inf")

    def gradient(self, loss: Tensor) -> Tensor:
        parts = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])

    @torch.inference_mode()
    def step(self, gradient: Tensor, rate: float) -> bool:
        """Take a step, and say whether that was possible."""
        if self.separable:
            gradient, length = gradient.nan_to_num(0, 0, 0), 0.0
        elif not math.isfinite(length := float(gradient.dot(gradient)) ** 0.5):
            return False
        self.steps += 1
        limit = CLIP * self.usual_length
        if length > limit > 0:  # one wild row would otherwise stall Adam for hundreds of steps
            gradient, length = gradient * (limit / length), limit
        self.usual_length = 0.9 * self.usual_length + 0.1 * length if self.steps > 1 else length
        torch._fused_adamw_(
            [self.move],
            [gradient],
            [self.first],
            [self.second],
            [],
            [self.count.fill_(self.steps)],
            lr=1.0,
            beta1=0.9,
            beta2=0.99,
            weight_decay=1.0,  # clears the last move
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        self.values.addcmul_(self.move, self.paces, value=rate)
        if self.steps % 4 == 0:  # remembers about the last twentieth of the steps
            self.average.lerp_(self.values, min(1, 80 / self.steps))
        return True

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the averaged parameters in place for a while."""
        current = self.values.clone()
        if self.steps >= 4:
            self.values.copy_(self.average)
        try:
            yield
        finally:
            self.values.copy_(current)

    def restart(self) -> None:
        """Forget every gradient, and go on from the present values."""
        self.steps, self.usual_length = 0, math.inf
        self.average.copy_(self.values)
        for moment in (self.first, self.second, self.move):
            moment.zero_()

    def state(self) -> list[Any]:
        """All that later steps depend on. The tensors are the live ones."""
        return [self.steps, self.usual_length, self.values, self.average, self.first, self.second]

    def restore(self, state: Sequence[Any]) -> None:
        self.steps, self.usual_length, *tensors = state
        for own, saved in zip(self.state()[2:], tensors, strict=True):
            own.copy_(saved)

    def release(self) -> None:
        """Give each parameter its own memory again."""
        for parameter in self.parameters:
            parameter.data = parameter.data.clone()
