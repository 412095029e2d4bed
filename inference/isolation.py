"""Keeps our work and the process around it from touching each other.

Pyro's handlers and parameter store, and torch's random stream, thread count and default dtype,
belong to the process and not to a thread. So calls from several threads take turns.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from threading import RLock
from typing import Any

import pyro
import torch
from pyro.poutine import runtime
from torch import Tensor, nn

from ..ppl_models.story import REGISTER

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)
_turn = RLock()  # the work of `side_by_side` must never ask for it: its caller holds it


@contextmanager
def default_settings() -> Iterator[None]:
    """Run as if the caller had changed nothing in torch or Pyro. Public calls start with this."""
    with default_modes(), ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":  # naming a device slows every operator
            stack.enter_context(torch.device("cpu"))
        yield


@contextmanager
def default_modes() -> Iterator[None]:
    """Run with gradients, without autocast, and outside the caller's Pyro handlers.

    The default dtype and device stay, since a user's own program makes its tensors by them.
    """
    with _turn, _outside_handlers(), torch.inference_mode(False), ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


@contextmanager
def _outside_handlers() -> Iterator[None]:
    """`poutine.block` is not enough: the caller's plates and enumeration keep their dimensions."""
    handlers = runtime._PYRO_STACK.copy()
    allocators = [runtime._DIM_ALLOCATOR, runtime._ENUM_ALLOCATOR]
    states = [vars(allocator) for allocator in allocators]
    runtime._PYRO_STACK.clear()
    for allocator in allocators:
        allocator.__dict__ = vars(type(allocator)())
    try:
        yield
    finally:
        runtime._PYRO_STACK[:] = handlers
        for allocator, state in zip(allocators, states, strict=True):
            allocator.__dict__ = state


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Run with a private parameter store and random stream, and without Pyro's validation."""
    with _turn, pyro.get_param_store().scope(), pyro.validation_enabled(False), same_noise():
        seed_all(seed)
        token = REGISTER.set(False)
        try:
            yield
        finally:
            REGISTER.reset(token)


def random_state() -> Tensor:
    """Where the random streams of all devices stand."""
    return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, _gpus())])


def seed_all(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    for gpu in _gpus():
        torch.cuda.default_generators[gpu].manual_seed(seed)


def same_noise() -> AbstractContextManager[None]:
    """On leaving, the random stream goes back to where it was."""
    return torch.random.fork_rng(_gpus())


def threads_for(rows: int, *networks: nn.Module) -> AbstractContextManager[None]:
    """Use only as many threads as a pass of `rows` through the networks can keep busy."""
    return threads(rows * sum(p.numel() for network in networks for p in network.parameters()))


@contextmanager
def threads(products: int) -> Iterator[None]:
    """On small steps threads cost more to wake than they save, far more on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(before, products // 2_000_000)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def sharing_out(device: Any) -> Iterator[None]:
    """Spend torch's threads on whole items of `side_by_side`, which then stay in one cache."""
    count = torch.get_num_threads()
    if count == 1 or torch.device(device).type != "cpu":
        yield
        return
    with threads(0), ThreadPoolExecutor(count, "statenc", torch.set_num_threads, (1,)) as pool:
        token = _pool.set(pool)
        try:
            yield
        finally:
            _pool.reset(token)


def side_by_side(work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map`, without gradients."""
    pool, work = _pool.get(), torch.no_grad()(work)
    return pool.map(work, items) if pool and len(items) > 1 else map(work, items)


def _gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
