"""The networks inside encoders and decoders. Each maps a matrix of rows to a matrix of rows."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from .adapters import copied
from .errors import InputError
from .layers import Linear

RIDGE = 0.3  # of the features' mean variance
Activation = Callable[[], nn.Module]
ACTIVATIONS: dict[str, Activation] = {
    "silu": nn.SiLU,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
}


class MLP(nn.Module):
    """A multilayer perceptron. Without hidden layers it is linear."""

    def __init__(
        self, inputs: int, outputs: int, hidden: Sequence[int], bend: Activation = nn.SiLU
    ) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.body = nn.Sequential()
        for before, after in pairwise(sizes):
            self.body.extend([Linear(before, after), bend()])
        self.head = Linear(sizes[-1], outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))

    def imitate(self, matrix: Tensor, x: Tensor) -> None:
        """Start near the map `matrix @ x + bias`, by ridge regression of the head on these rows."""
        features = self.body(x)
        centred = features - features.mean(0)
        gram = centred.T @ centred
        gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-12)
        weight = torch.linalg.solve(gram, centred.T @ (x @ matrix.T)).T
        self.head.weight.mul_(0.1).add_(weight)
        self.head.bias.add_(matrix @ x.mean(0) - weight @ features.mean(0))


class ShortcutMLP(MLP):
    """A linear map plus a perceptron, which then only has to learn the curvature."""

    def __init__(
        self, inputs: int, outputs: int, hidden: Sequence[int], bend: Activation = nn.SiLU
    ) -> None:
        super().__init__(inputs, outputs, hidden, bend)
        self.shortcut = Linear(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + self.shortcut(x)

    def imitate(self, matrix: Tensor, x: Tensor) -> None:
        self.head.weight.mul_(0.1)
        shortcut = self.shortcut.weight.mul_(0.1)
        shortcut.copy_(matrix.where(matrix != 0, shortcut))


class Networks:
    """A way to build both networks."""

    network: type[MLP] = MLP

    def __init__(
        self, hidden: Sequence[int], image_shape: Sequence[int] | None, bend: Activation
    ) -> None:
        self.hidden, self.image_shape, self.bend = hidden, image_shape, bend

    def encoder(self, inputs: int, outputs: int) -> nn.Module:
        return self.network(inputs, outputs, self.hidden, self.bend)

    def decoder(self, inputs: int, outputs: int) -> nn.Module:
        return self.network(inputs, outputs, self.hidden[::-1], self.bend)


class Shortcuts(Networks):
    network = ShortcutMLP


class Convolutions(Networks):
    """Two strided convolutions on the image's side of each perceptron."""

    def __init__(
        self, hidden: Sequence[int], image_shape: Sequence[int] | None, bend: Activation
    ) -> None:
        if image_shape is None:
            raise InputError("The 'conv' network needs images, of shape (n, h, w) or (n, h, w, c).")
        super().__init__(hidden, image_shape, bend)
        self.shape = (*image_shape, 1)[:3]

    def encoder(self, inputs: int, outputs: int) -> nn.Module:
        return ConvEncoder(inputs, outputs, self.hidden, self.shape, self.bend)

    def decoder(self, inputs: int, outputs: int) -> nn.Module:
        return ConvDecoder(inputs, outputs, self.hidden[::-1], self.shape, self.bend)


def _coarse(shape: Sequence[int]) -> tuple[int, int, int]:
    """The channels, height and width of an image after both convolutions."""
    return 32, math.ceil(shape[0] / 4), math.ceil(shape[1] / 4)


class ConvEncoder(MLP):
    def __init__(
        self, inputs: int, outputs: int, hidden: Sequence[int], shape: Any, bend: Activation
    ) -> None:
        super().__init__(math.prod(_coarse(shape)), outputs, hidden, bend)
        self.shape, channels = shape, inputs // (shape[0] * shape[1])
        first, second = nn.Conv2d(channels, 16, 3, 2, 1), nn.Conv2d(16, 32, 3, 2, 1)
        self.convolutions = nn.Sequential(first, bend(), second, bend(), nn.Flatten())

    def forward(self, x: Tensor) -> Tensor:
        images = x.unflatten(1, (-1, *self.shape)).movedim(-1, 2).flatten(1, 2)
        return super().forward(self.convolutions(images))


class ConvDecoder(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, hidden: Sequence[int], shape: Any, bend: Activation
    ) -> None:
        super().__init__()
        self.shape, self.bias = shape, nn.Parameter(torch.zeros(outputs))
        self.layers = nn.Sequential(
            MLP(inputs, math.prod(_coarse(shape)), hidden, bend),
            bend(),
            nn.Unflatten(1, _coarse(shape)),
            nn.ConvTranspose2d(32, 16, 4, 2, 1),
            bend(),
            nn.ConvTranspose2d(16, outputs // (shape[0] * shape[1]), 4, 2, 1),
        )

    def forward(self, z: Tensor) -> Tensor:
        height, width, channels = self.shape
        images = self.layers(z)[..., :height, :width].unflatten(1, (-1, channels))
        return images.movedim(2, -1).flatten(1) + self.bias


class Own(Networks):
    """Copies of the user's two modules. One whose output has another width gets a linear head."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        self.modules = {"encoder": encoder, "decoder": decoder}

    def encoder(self, inputs: int, outputs: int) -> nn.Module:
        return self._fitted("encoder", inputs, outputs)

    def decoder(self, inputs: int, outputs: int) -> nn.Module:
        return self._fitted("decoder", inputs, outputs)

    def _fitted(self, role: str, inputs: int, outputs: int) -> nn.Module:
        layers = OrderedDict(body=copied(self.modules[role]).eval(), flat=nn.Flatten())
        try:
            width = nn.Sequential(layers)(torch.zeros(2, inputs)).shape[1]
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Your {role} must take rows of {inputs} numbers and return one tensor: {error}"
            ) from error
        if width != outputs:
            layers["head"] = Linear(width, outputs)
        return nn.Sequential(layers)


NETWORKS: dict[str, type[Networks]] = {
    "mlp": Networks,
    "shortcut": Shortcuts,
    "conv": Convolutions,
}
