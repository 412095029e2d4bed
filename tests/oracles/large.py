"""Tables that pass for large ones, and fits from one start to try on them."""

import resource
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import statenc
from statenc.analyses.tables import spool
from statenc.analyses.tables.files import limits
from statenc.inference.batches import Shuffled
from statenc.inference.datasets import Dataset
from statenc.inference.isolation import isolated
from statenc.inference.jobs import Fit
from statenc.inference.noise import RowNoise
from statenc.inference.objectives import Elbo
from statenc.inference.optimiser import FlatAdam
from statenc.inference.svi import Recipe, joint, train
from statenc.ppl_models.data import Batch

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
    """A VAE's first gradient on 51 rows and on one, which leave two ranks uneven or idle."""
    table, found = sorted_table(51), []
    vae = statenc.VAE(2, hidden=[4], max_epochs=1, random_state=0).fit(table)
    rows = vae.to_batch(table)._replace(weights=torch.linspace(0.5, 3, 51))

    def loss(done, *cells):
        with RowNoise(batch := Batch(*cells), seed=0):  # a row's draws do not depend on its rank
            return Elbo(2).differentiable_loss(vae.model_, vae.guide_, *batch) / batch.n_rows

    phases = joint([*vae.model_.parameters()], [*vae.guide_.parameters()])
    for n in (51, 1):
        data = Dataset.of(rows.take(slice(n)), Fit(0, "cpu", team))
        with (
            isolated(),
            patch.object(FlatAdam, "step", lambda _, g, rate: not found.append(g.tolist())),
        ):
            train(loss, phases, Shuffled(data, n), Recipe(1))
    return found


def from_one_start(**settings):
    spread = np.tile(2 * np.eye(3), (3, 1, 1))
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": CENTRES + 1, "covariances_init": spread}
    usual = {"noise": True, "max_iter": 8, "tol": 0, "random_state": 0}
    return statenc.GaussianMixture(3, "full", **start | usual | settings)
