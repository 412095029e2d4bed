"""The tensor operations of one call, as a graph.

`make_fx` does the same job, but takes over a second to import and tenths of one to run.
"""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
READS = "The step reads a tensor's values in Python."


class Recording(TorchDispatchMode):
    """The graph takes the inputs that are not None. Parameters and such are `get_attr` nodes."""

    def __init__(self, step: Callable[..., Sequence[Tensor]], inputs: Sequence[Any]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.values: dict[fx.Node, Any] = {}  # kept alive, so no two share an id or memory
        self._nodes: dict[int, fx.Node] = {}
        inputs = [x if x is None else x.detach() for x in inputs]
        for place, x in enumerate(inputs):
            if x is not None:
                self._note(self.graph.placeholder(f"input_{place}"), x)
        with _Sealed(), self:
            results = step(*inputs)
        self.graph.output(tuple(map(self._node, results)))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.data_dependent_output in func.tags:
            raise RuntimeError(READS)
        if _has_varying_shape(func, args):
            raise RuntimeError("A shape depends on the data.")
        if func is aten.lift_fresh.default:  # a literal, which each call must get a new copy of
            func = aten.clone.default
        sources: Any = fx.node.map_aggregate((args, kwargs or {}), self._node)
        result = func(*args, **(kwargs or {}))
        self._note(self.graph.call_function(func, *sources), result)
        return result

    def _note(self, node: fx.Node, value: Any) -> None:
        self.values[node] = value
        if isinstance(value, Tensor):
            self._nodes[id(value)] = node
        elif isinstance(value, list | tuple):
            for place, item in enumerate(value):
                self._note(self.graph.call_function(getitem, (node, place)), item)

    def _node(self, value: Any) -> Any:
        if isinstance(value, Tensor) and id(value) not in self._nodes:
            self._note(self.graph.create_node("get_attr", "held"), value)
        return self._nodes[id(value)] if isinstance(value, Tensor) else value


class _Sealed(TorchFunctionMode):
    """Values that leave by these ways pass no operator, and would be frozen unnoticed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            raise RuntimeError(READS)
        return func(*args, **(kwargs or {}))


def _has_varying_shape(func: Any, args: Any) -> bool:
    if func is aten.index.Tensor:
        return any(i is not None and i.dtype == torch.bool for i in args[1])
    return torch.Tag.dynamic_output_shape in func.tags
