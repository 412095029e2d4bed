"""Strips a recorded graph of work that its result does not need.

On a small network each operation costs more to dispatch than to compute, and over half of what
autograd records only reshapes, repeats or recomputes a constant.
"""

from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten
SHAPE_ONLY = (aten.ones_like, aten.zeros_like, aten.full_like, aten.new_zeros, aten.new_ones)
NEUTRAL = {aten.add: 0, aten.sub: 0, aten.mul: 1, aten.div: 1, aten.pow: 1}  # second operands
# A tensor's own method is called in half the time of the operator that it stands for.
DIRECT = {
    *(op.Tensor for op in (aten.add, aten.sub, aten.mul, aten.div)),
    *(op.default for op in (aten.mm, aten.addmm, aten.t, aten.view, aten.expand, aten.unsqueeze)),
    *(op.default for op in (aten.neg, aten.exp, aten.log, aten.reciprocal, aten.sum)),
    aten.sum.dim_IntList,
}


def simplify(graph: fx.Graph, values: dict[fx.Node, Any]) -> list[Tensor]:
    """Edit the graph in place, and return the tensors that it now takes after its own inputs.

    The `values` of one run show which nodes share their memory.
    """
    changed = written(graph, values)
    fixed: set[fx.Node] = set()  # the same tensor at every step, though it may be trained
    constant: set[fx.Node] = set()  # the same numbers at every step
    first: dict[Any, fx.Node] = {}

    for node in list(graph.nodes):
        value, sources = values.get(node), node.all_input_nodes
        if not isinstance(value, Tensor) or is_random(node):
            continue
        if not value.numel() or any(memory(values[n]) in changed for n in [node, *sources]):
            continue
        operation = getattr(node.target, "overloadpacket", None)
        view = getattr(node.target, "is_view", False)
        if node.op == "get_attr":
            fixed.add(node)
            constant.update([] if value.requires_grad else [node])
        elif operation in SHAPE_ONLY or (operation and constant.issuperset(sources)):
            fixed.add(node)
            constant.add(node)
        elif view and fixed.issuperset(sources):
            fixed.add(node)

        layout = (memory(value), value.storage_offset(), value.shape, value.stride(), value.dtype)
        recipe = (operation and node.target) or node, repr(node.args), repr(node.kwargs)
        same = first.get(layout) or first.get(recipe)
        if operation in NEUTRAL and _is_neutral(node, NEUTRAL[operation], values, constant):
            same = node.args[0]
        if same is not None and node.op != "placeholder":
            node.replace_all_uses_with(same)
        first.setdefault(layout, same or node)
        first.setdefault(recipe, same or node)

    for node in fixed:
        node.op, node.target, node.args, node.kwargs = "get_attr", "held", (), {}
    graph.eliminate_dead_code()
    held, body = (
        [],
        next(node for node in graph.nodes if node.op not in ("placeholder", "get_attr")),
    )
    for node in list(graph.nodes):
        if node.target in DIRECT:
            node.op, node.target = "call_method", node.target.overloadpacket.__name__
        elif node.op == "get_attr":
            held.append(values[node].detach())
            with graph.inserting_before(body):
                node.replace_all_uses_with(graph.placeholder(f"tensor_{len(held)}"))
            graph.erase_node(node)
    return held


def written(graph: fx.Graph, values: dict[fx.Node, Any]) -> set[int | None]:
    """The memory that the graph changes in place."""
    return {memory(values[arg]) for node in graph.nodes for arg in _written_by(node)}


def memory(value: Any) -> int | None:
    return value.untyped_storage().data_ptr() if isinstance(value, Tensor) else None


def is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _written_by(node: fx.Node) -> list[fx.Node]:
    schema = getattr(node.target, "_schema", None)
    if schema is None:
        return []
    if "batch_norm" in schema.name:  # it updates its running statistics without saying so
        return node.all_input_nodes
    given = dict(zip((a.name for a in schema.arguments), node.args, strict=False), **node.kwargs)
    targets = [given.get(a.name) for a in schema.arguments if a.alias_info and a.is_write]
    found: list[fx.Node] = []
    fx.map_arg(targets, found.append)
    return found


def _is_neutral(node: Any, neutral: int, values: dict[Any, Any], constant: set[fx.Node]) -> bool:
    """Whether the node returns its first operand unchanged, as in x + 0 or x · 1."""
    left, right = node.args[:2]
    if node.kwargs or not isinstance(left, fx.Node):
        return False
    if isinstance(right, fx.Node) and right not in constant:
        return False
    before, after = values[left], values[node]
    alike = (before.shape, before.stride(), before.dtype) == (
        after.shape,
        after.stride(),
        after.dtype,
    )
    return alike and bool((torch.as_tensor(values.get(right, right)) == neutral).all())
