"""Keeps a fit from touching the process around it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import pyro
import torch
from torch import nn

from ..ppl_models.story import REGISTER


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


def _gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
