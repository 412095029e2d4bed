"""Record a training step once, then replay it without Pyro's handlers or autograd's tape."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .isolation import same_noise
from .recording import Recording
from .runners import Step, runner


class Replay:
    """Calls `step`, from a recording whenever that is safe.

    A step runs eagerly if it reads a changing value in Python, makes a shape that depends on
    one, changes Python state of its `owners`, or ever disagrees with its recording. The two are
    compared on calls 2, 4, 8 and so on. `planned` is the number of calls to expect.
    """

    def __init__(self, step: Step, owners: Sequence[Any] = (), planned: int = 0) -> None:
        self.step, self.owners, self.planned = step, owners, planned
        self.recordings: dict[Any, Step] = {}  # by the shapes of the inputs
        self.eager_because: str | None = None
        self.calls = 0

    def __call__(self, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        self.calls += 1
        if self.eager_because:
            return self.step(*inputs)
        shapes = tuple(x if x is None else x.shape for x in inputs)
        tensors = [x for x in inputs if x is not None]
        if shapes in self.recordings and self.calls.bit_count() > 1:
            with torch.inference_mode():
                return self.recordings[shapes](*tensors)
        try:
            with same_noise():
                if shapes not in self.recordings:
                    self.recordings[shapes] = self._record(inputs)
            with same_noise(), torch.inference_mode():
                replayed = self.recordings[shapes](*tensors)
        except Exception as error:  # if the step itself is at fault, it raises again below
            self.eager_because = str(error).partition("\n")[0] or type(error).__name__
            return self.step(*inputs)
        results = self.step(*inputs)
        if not all(map(_agree, results, replayed)):
            self.eager_because = "The recording disagrees with the step."
            return results
        return replayed  # whose rounding is that of every other call

    def _record(self, inputs: Sequence[Tensor | None]) -> Step:
        before = [_python_state(owner) for owner in self.owners]
        recording = Recording(self.step, inputs)
        if before != [_python_state(owner) for owner in self.owners]:
            raise RuntimeError("The step changes Python state.")
        return runner(recording, [x for x in inputs if x is not None], self.planned)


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
    close = not (eager - replayed).norm() > 1e-3 * eager.norm()
    return close and torch.equal(eager.isfinite(), replayed.isfinite())
