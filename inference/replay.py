"""Record a training step once, then replay it without Pyro's handlers or autograd's tape."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from .isolation import same_noise
from .simplify import simplify

Step = Callable[..., tuple[Tensor, ...]]


class Replay:
    """Calls `step`, from a recording whenever that is safe.

    A step runs eagerly if it reads a tensor's value in Python, makes a shape that depends on the
    data, changes Python state of its `owners`, or ever disagrees with its recording. The two are
    compared on calls 2, 4, 8 and so on.
    """

    def __init__(self, step: Step, owners: Sequence[Any] = ()) -> None:
        self.step, self.owners = step, owners
        self.recordings: dict[Any, Step] = {}  # by the shapes of the inputs
        self.eager_because: str | None = None
        self.calls = 0

    def __call__(self, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        self.calls += 1
        if self.eager_because:
            return self.step(*inputs)
        shapes = tuple(x if x is None else x.shape for x in inputs)
        if shapes in self.recordings and self.calls.bit_count() > 1:
            with torch.inference_mode():
                return self.recordings[shapes](*inputs)
        try:
            with same_noise():
                if shapes not in self.recordings:
                    self.recordings[shapes] = self._record(inputs)
            with same_noise(), torch.inference_mode():
                replayed = self.recordings[shapes](*inputs)
        except Exception as error:  # if the step itself is at fault, it raises again below
            self.eager_because = str(error).partition("\n")[0] or type(error).__name__
            return self.step(*inputs)
        results = self.step(*inputs)
        if not all(map(_agree, results, replayed)):
            self.eager_because = "The recording disagrees with the step."
        return results

    def _record(self, inputs: Sequence[Tensor | None]) -> Step:
        from torch.fx.experimental.proxy_tensor import make_fx  # takes a second to import

        def sealed(*args: Tensor | None) -> tuple[Tensor, ...]:
            with _Sealed():
                return self.step(*args)

        before = [_python_state(owner) for owner in self.owners]
        module: fx.GraphModule = make_fx(sealed)(*inputs)
        if before != [_python_state(owner) for owner in self.owners]:
            raise RuntimeError("The step changes Python state.")
        if any(map(_has_varying_shape, module.graph.nodes)):
            raise RuntimeError("A shape depends on the data.")
        simplify(module, inputs)
        return module.forward


class _Sealed(TorchFunctionMode):
    """`make_fx` refuses `.item()`, but would freeze values that leave by these other ways."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            raise RuntimeError("The step reads a tensor's values in Python.")
        return func(*args, **(kwargs or {}))


def _has_varying_shape(node: fx.Node) -> bool:
    if node.target is torch.ops.aten.index.Tensor:
        indices: Any = node.args[1]
        return any(i is not None and i.meta["val"].dtype == torch.bool for i in indices)
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())


def _python_state(owner: Any) -> list[Any]:
    """The counters, switches and logs that a module or function could keep between calls."""
    owner = getattr(owner, "__self__", owner)
    if inspect.isfunction(owner):
        found = inspect.getclosurevars(owner)
        values = [*found.nonlocals.values(), *found.globals.values()]
    else:
        parts = owner.modules() if isinstance(owner, nn.Module) else [owner]
        values = [value for part in parts for value in getattr(part, "__dict__", {}).values()]
    sizes = [len(value) for value in values if isinstance(value, list | dict)]
    for container in [value for value in values if isinstance(value, list | dict)]:
        values.extend(container.values() if isinstance(container, dict) else container)
    return sizes + [value for value in values if isinstance(value, int | float | str)]


def _agree(eager: Tensor, replayed: Tensor) -> bool:
    return not bool((eager - replayed).norm() > 1e-3 * eager.norm())
