"""Keeps a fit from touching the process around it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import pyro
import torch
from torch import nn

from ..ppl_models.story import REGISTER

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Run with a private parameter store and random stream, and without Pyro's validation."""
    with pyro.get_param_store().scope(), pyro.validation_enabled(False), same_noise():
        seed_all(seed)
        token = REGISTER.set(False)
        try:
            yield
        finally:
            REGISTER.reset(token)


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
