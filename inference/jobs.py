"""What lets the loops of a fit be shared among ranks, stopped, and taken up again.

A fit is a fixed series of stages, each a loop or one computation. A stage's state is a tree of
dicts, lists, JSON's scalars and tensors. To resume, the fit runs again from the top, and each
stage begins at the state that it had reached, which for all but the last is its end.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from .isolation import seed_all
from .progress import seconds_left
from .ranks import Team

State = Callable[[], Any]  # makes the tree only if it is wanted


class Keeper(Protocol):
    every: float  # seconds between two writes

    def write(self, stages: list[Any]) -> None: ...


class Job:
    """Loops that are left to themselves: on one rank, with nothing kept."""

    team = Team()

    def begin(self, state: State) -> Any:
        """Open the next stage, and return the state to start it from."""
        return state()

    def pause(self, state: State) -> bool:
        """Between two steps of a loop: whether it must stop. A loop reads no other clock."""
        return seconds_left() < 0

    def finish(self, state: State) -> None:
        """Close the stage."""

    def reseed(self, *step: int) -> None:
        """Make the draws that follow depend on `step` alone, and not on those before."""

    def once(self, compute: State) -> Any:
        """A stage that is all one step."""
        result = self.begin(compute)
        self.finish(lambda: result)
        return result


class Fit(Job):
    """A whole fit. Rank 0 starts each stage for all, and hands the states to the `keeper`."""

    def __init__(
        self,
        seed: int,
        device: torch.device,
        team: Team,
        keeper: Keeper | None = None,
        reached: Sequence[Any] = (),
    ) -> None:
        self.seed, self.device, self.team = seed, device, team
        self._keeper, self._ahead = None if team.rank else keeper, deque(reached)
        self._stage, self._finished = 0, list[Any]()
        self._written = time.monotonic()

    def begin(self, state: State) -> Any:
        self._stage += 1
        if self.team.size == 1 and not self._ahead:
            start = state()
        else:
            take = self._ahead.popleft if self._ahead else lambda: moved(state(), "cpu")
            start = moved(self.team.first(take), self.device)
        if seconds_left() < 0:  # from here on the fit is not the one that a resumed run would make
            self._keeper = None
        return start

    def pause(self, state: State) -> bool:
        late, keeper = seconds_left() < 0, self._keeper
        if keeper and (late or time.monotonic() - self._written >= keeper.every):
            keeper.write([*self._finished, state()])
            self._written, self._keeper = time.monotonic(), None if late else keeper
        return late

    def finish(self, state: State) -> None:
        if self._keeper:
            self._finished.append(moved(state(), "cpu"))
        self.reseed()

    def reseed(self, *step: int) -> None:
        seed_all(mixed(self.seed, self._stage, *step))


def mixed(*numbers: int) -> int:
    """One seed from several numbers. Python hashes whole numbers alike in every process."""
    return hash(numbers) % (2**32 - 5)


def moved(tree: Any, device: torch.device | str) -> Any:
    """A copy, with its tensors on `device`."""
    return mapped(tree, lambda v: v.detach().to(device, copy=True) if isinstance(v, Tensor) else v)


def mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """The tree with every leaf changed. Tuples become lists, as they do in JSON."""
    if isinstance(tree, dict):
        return {key: mapped(branch, change) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        return [mapped(branch, change) for branch in tree]
    return change(tree)
