"""A user's decoder, without the sigmoid or other activation that it may end in.

Each built-in likelihood applies its own link to unbounded outputs. A decoder that applied one too
would have its probabilities read as logits.
"""

from collections import OrderedDict
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# Functions that confine their values, by name. Modules such as `nn.Sigmoid` call them too.
CONFINING = {
    *("sigmoid", "special_expit", "hardsigmoid", "log_sigmoid", "softmax", "log_softmax"),
    *("tanh", "hardtanh", "softsign", "clamp", "clip", "clamp_min", "exp", "softplus"),
    *("relu", "relu6", "elu", "celu", "selu", "gelu", "silu", "mish", "hardswish"),
}
# Autograd's names for steps that only rearrange values, and for those that may apply a constant.
REARRANGING = {
    *("View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Permute", "Transpose", "T"),
    *("Clone", "ToCopy", "Alias", "Cat", "Stack", "Slice", "Select"),
}
ARITHMETIC = {"Add", "Sub", "Rsub", "Mul", "Div", "Neg"}


class _Activations(TorchFunctionMode):
    """Numbers the calls of confining functions, and skips those whose numbers are `skipped`."""

    def __init__(self, skipped: Collection[int] = ()) -> None:
        super().__init__()
        self.skipped = skipped
        self.steps: list[Any] = []  # each call's node in autograd's graph

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not args or getattr(func, "__name__", "").rstrip("_") not in CONFINING:
            return func(*args, **(kwargs or {}))
        result = args[0] if len(self.steps) in self.skipped else func(*args, **(kwargs or {}))
        self.steps.append(result.grad_fn)
        return result


@torch.enable_grad()
def final_activations(network: nn.Module, latent: int) -> set[int]:
    """The numbers of the confining calls that no layer follows."""
    with _Activations() as calls:
        waiting = [network(torch.zeros(2, latent, requires_grad=True)).grad_fn]
    found = set()
    while waiting:
        if (step := waiting.pop()) is None:
            continue
        sources = [source for source, _ in step.next_functions if source is not None]
        name = step.name().partition("Backward")[0]
        if step in calls.steps:
            found.add(calls.steps.index(step))
            waiting += sources
        elif name in REARRANGING or (name in ARITHMETIC and len(sources) == 1):
            waiting += sources
    return found


class Unconfined(nn.Sequential):
    """The same layers, with their `final` activations skipped."""

    def __init__(self, layers: nn.Module, final: set[int]) -> None:
        super().__init__(OrderedDict(layers.named_children()))
        self.final = final
        self.register_buffer("unconfined", torch.ones(()))  # marks weights that were trained so
        self.register_load_state_dict_pre_hook(_keep_activations_if_trained_with_them)

    def forward(self, z: Tensor) -> Tensor:
        with _Activations(self.final):
            return super().forward(z)


def _keep_activations_if_trained_with_them(
    network: Unconfined, weights: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    if not weights.setdefault(f"{prefix}unconfined", torch.zeros(())):
        network.final = set()


def unconfined(network: nn.Module, latent: int) -> nn.Module:
    final = final_activations(network, latent)
    return Unconfined(network, final) if final else network
