"""Keeps a fit from touching the process around it."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch


@contextmanager
def isolated(seed: int = 0) -> Iterator[None]:
    """Run with a private parameter store and random stream, and without Pyro's validation."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with (
        pyro.get_param_store().scope(),
        pyro.validation_enabled(False),
        torch.random.fork_rng(gpus),
    ):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield
