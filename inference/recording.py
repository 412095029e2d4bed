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
from torch.utils._pytree import tree_leaves

from .simplify import is_random, memory, written

aten = torch.ops.aten
READS = "The step reads a tensor's values in Python."
SHAPE = "A shape depends on the data."


class Recording(TorchDispatchMode):
    """The graph takes the inputs that are not None. Parameters and such are `get_attr` nodes.

    The step may look at tensors that are the same at every call, such as a model's fixed data.
    """

    def __init__(self, step: Callable[..., Sequence[Tensor]], inputs: Sequence[Any]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.values: dict[fx.Node, Any] = {}  # kept alive, so no two share an id or memory
        self._nodes: dict[int, fx.Node] = {}
        self._varying: set[int | None] = set()  # memory whose content differs between calls
        self._looked = False
        inputs = [x if x is None else x.detach() for x in inputs]
        for place, x in enumerate(inputs):
            if x is not None:
                self._note(self.graph.placeholder(f"input_{place}"), x)
                self._varying.add(memory(x))
        with _Sealed(self), self:
            results = step(*inputs)
        self.graph.output(tuple(map(self._node, results)))
        held = {memory(value) for node, value in self.values.items() if node.op == "get_attr"}
        if self._looked and held & written(self.graph, self.values):
            raise RuntimeError(READS)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which would import it

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten.lift_fresh.default:  # a literal, which each call must get a new copy of
            func = aten.clone.default
        if torch.Tag.data_dependent_output in func.tags:
            self.look_at(args, READS)
        elif func is aten.index.Tensor:
            self.look_at([i for i in args[1] if i is not None and i.dtype == torch.bool], SHAPE)
        elif torch.Tag.dynamic_output_shape in func.tags:
            self.look_at(args, SHAPE)
        sources: Any = fx.node.map_aggregate((args, kwargs or {}), self._node)
        result = func(*args, **(kwargs or {}))
        self._note(node := self.graph.call_function(func, *sources), result)
        if is_random(node) or self._vary([args, kwargs]):
            self._varying.update(map(memory, _tensors(result)))
        return result

    def look_at(self, tensors: Any, refusal: str) -> None:
        if self._vary(tensors):
            raise RuntimeError(refusal)
        self._looked |= bool(_tensors(tensors))

    def _vary(self, values: Any) -> bool:
        return any(t.requires_grad or memory(t) in self._varying for t in _tensors(values))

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

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.tolist:
            self.recording.look_at(args, READS)
        elif func in (Tensor.numpy, Tensor.__array__):  # which could also be written to
            raise RuntimeError(READS)
        return func(*args, **(kwargs or {}))


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]
