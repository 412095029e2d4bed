"""Ways to run a recorded graph: operation by operation, compiled, or as a CUDA graph."""

import logging
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx

from .recording import Recording
from .simplify import simplify

Step = Callable[..., tuple[Tensor, ...]]
WORTH_COMPILING = 5e6  # operations over a run: dispatching them takes as long as compiling


def runner(recording: Recording, inputs: Sequence[Tensor], calls: int) -> Step:
    """The quickest way that pays over so many `calls`, and that this machine has the tools for."""
    held = simplify(recording.graph, recording.values)
    module = fx.GraphModule({}, recording.graph)
    forward = module.forward

    def plain(*inputs: Tensor) -> tuple[Tensor, ...]:
        return forward(*inputs, *held)

    try:
        if any(x.is_cuda for x in held):
            return _captured(plain, inputs)
        if calls * (len(module.graph.nodes) - len(held)) > WORTH_COMPILING:
            return _compiled(module, inputs, held)
    except Exception:  # such as a missing compiler, or a kernel that cannot be captured
        logging.getLogger("statenc").info("The step is replayed uncompiled.", exc_info=True)
    return plain


def _compiled(module: fx.GraphModule, inputs: Sequence[Tensor], held: Sequence[Tensor]) -> Step:
    """Fused C++ loops. They draw from torch's own random stream, as the step does."""
    from torch import _inductor

    options = {"fallback_random": True, "cpp_wrapper": True, "size_asserts": False}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        forward = _inductor.compile(module, [*inputs, *held], options)
    return lambda *inputs: tuple(forward(*inputs, *held))


@torch.no_grad()
def _captured(step: Step, inputs: Sequence[Tensor]) -> Step:
    """All of a step's kernels in one launch. They read and write fixed addresses."""
    slots, graph = [x.clone() for x in inputs], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(*slots)

    def launch(*inputs: Tensor) -> tuple[Tensor, ...]:
        for slot, x in zip(slots, inputs, strict=True):
            slot.copy_(x)
        graph.replay()
        return tuple(result.clone() for result in results)

    return launch
