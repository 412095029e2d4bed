"""The processes that share one fit, as `torchrun` starts them."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ..ppl_models.errors import InputError
from .progress import interrupt

Value = TypeVar("Value")


class LostRank(InputError):
    """Another process of the job has died, or cannot be reached."""


@dataclass
class Team:
    """Every rank must make the same calls in the same order. A team of one sends nothing."""

    rank: int = 0
    size: int = 1
    group: Any = None

    def add(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the ranks, in one all-reduce.

        News of Ctrl-C travels with the sums, so that all ranks stop at the same step.
        """
        if self.size == 1:
            return
        heard = tensors[0].new_full((1,), interrupt().heard)
        flat = torch.cat([*(tensor.flatten() for tensor in tensors), heard])
        with self._talking():
            dist.all_reduce(flat, group=self.group)
        interrupt().obeyed = bool(flat[-1])
        for tensor, total in zip(
            tensors, flat[:-1].split([t.numel() for t in tensors]), strict=True
        ):
            tensor.copy_(total.view(tensor.shape))

    def each(self, compute: Callable[[], Value]) -> list[Value]:
        """What every rank computes. A mistake that one of them meets is raised on all."""
        if self.size == 1:
            return [compute()]
        found: list[Any] = [None] * self.size
        own: Any
        try:
            own = compute()
        except InputError as error:
            own = error
        with self._talking():
            dist.all_gather_object(found, own, self.group)
        for value in found:
            if isinstance(value, InputError):
                raise value
        return found

    def first(self, compute: Callable[[], Value]) -> Value:
        """What rank 0 computes, while the others wait."""
        found: list[Any] = [None]
        if self.size == 1:
            return compute()
        try:
            found[0] = None if self.rank else compute()
        except InputError as error:
            found[0] = error
        with self._talking():
            dist.broadcast_object_list(found, 0, self.group)
        if isinstance(found[0], InputError):
            raise found[0]
        return found[0]

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise LostRank(
                f"Rank {self.rank} has lost touch with another of the {self.size} ranks, which has "
                "died or cannot be reached; see that rank's output, and start the job again."
            ) from error


def launched_rank() -> int:
    """This process's rank under `torchrun`, and 0 without it."""
    return int(os.environ["RANK"]) if _launched() else 0


@contextmanager
def joined(device: Any) -> Iterator[Team]:
    """The team of all ranks. A bare "cuda" comes to mean the GPU of this rank."""
    if not _launched():
        yield Team()
        return
    backend = "gloo"
    if str(device).startswith("cuda"):
        backend, local = "cpu:gloo,cuda:nccl", int(os.environ.get("LOCAL_RANK", 0))
        if str(device) != "cuda":
            raise InputError(f"Ranks cannot share device {device!r}; use 'cuda' for a GPU each.")
        if local >= torch.cuda.device_count():
            raise InputError(f"There is no GPU for local rank {local}; start fewer, or use 'cpu'.")
        torch.cuda.set_device(local)
    if not dist.is_initialized():
        dist.init_process_group("gloo")
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    team = Team(dist.get_rank(), dist.get_world_size())
    # The fit has a group of its own, and closing it tells the others if this rank leaves early.
    with team._talking():
        team.group = dist.new_group(backend=backend)
    try:
        yield team
    finally:
        dist.destroy_process_group(team.group)
        team.group = None


def _launched() -> bool:
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
