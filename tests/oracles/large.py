"""Tables that pass for large ones, and fits from one start to try on them."""

import resource
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd

import statenc
from statenc.analyses.tables import limits, spool

CENTRES = np.array([[0.0, 0, 0], [3, 1, -1], [-1, 4, 2]])


@contextmanager
def little_memory():
    """Blocks of a few hundred rows, a sample of 300, and parts of a thousand cells."""
    sizes = {"SMALL_BYTES": 0, "BLOCK_BYTES": 12_000, "SAMPLE_ROWS": 300}
    with patch.multiple(limits, **sizes), patch.object(spool, "CELLS_PER_PART", 1000):
        yield


@contextmanager
def small_files(size):
    """The system refuses to write past `size` bytes of any file, as it would on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def sorted_table(n=1201, seed=0):
    """Three clusters, one after the other, with blanks in the last alone."""
    random = np.random.default_rng(seed)
    cluster = np.sort(random.integers(3, size=n))
    table = pd.DataFrame(CENTRES[cluster] + random.normal(size=(n, 3)), columns=list("xyz"))
    table["kind"] = np.array(list("abcd"))[cluster + random.integers(2, size=n)]
    table.loc[(cluster == 2) & (random.random(n) < 0.1), "y"] = np.nan
    return table


def gradients(team):
    return []


def from_one_start(**settings):
    spread = np.tile(2 * np.eye(3), (3, 1, 1))
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": CENTRES + 1, "covariances_init": spread}
    usual = {"noise": True, "max_iter": 8, "tol": 0, "random_state": 0}
    return statenc.GaussianMixture(3, "full", **start | usual | settings)
