"""The networks inside encoders and decoders. Each maps a matrix of rows to a matrix of rows."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from .layers import Linear


class MLP(nn.Module):
    """A multilayer perceptron. Without hidden layers it is linear."""

    def __init__(self, inputs: int, outputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.body = nn.Sequential()
        for before, after in pairwise(sizes):
            self.body.extend([Linear(before, after), nn.SiLU()])
        self.head = Linear(sizes[-1], outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))


class ShortcutMLP(MLP):
    """A linear map plus a perceptron, which then only has to learn the curvature."""

    def __init__(self, inputs: int, outputs: int, hidden: Sequence[int]) -> None:
        super().__init__(inputs, outputs, hidden)
        self.shortcut = Linear(inputs, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + self.shortcut(x)


class Networks:
    """A way to build both networks. Each ends in a linear layer called `head`."""

    network: type[MLP] = MLP

    def __init__(self, hidden: Sequence[int], image_shape: Sequence[int] | None) -> None:
        self.hidden, self.image_shape = hidden, image_shape

    def encoder(self, inputs: int, outputs: int) -> nn.Module:
        return self.network(inputs, outputs, self.hidden)

    def decoder(self, inputs: int, outputs: int) -> nn.Module:
        return self.network(inputs, outputs, self.hidden[::-1])


class Shortcuts(Networks):
    network = ShortcutMLP


NETWORKS: dict[str, type[Networks]] = {"mlp": Networks, "shortcut": Shortcuts}
