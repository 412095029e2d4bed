"""The first test stands in for a GPU as far as a CPU can. The others skip without one."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone

import statenc
from oracles.devices import FAR, TwoDevices, is_far
from oracles.large import from_one_start, little_memory, sorted_table

TABLE = sorted_table(120)
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(2, (40, 20)))
SMALL = {"n_components": 2, "hidden": [8], "random_state": 0}
MODELS = {
    "gmm": statenc.GaussianMixture(3, "diag", noise=True, n_init=2, random_state=0),
    "factor": statenc.FactorModel(1, noise="isotropic", random_state=0),
    "autoencoder": statenc.Autoencoder(**SMALL),
    "denoising": statenc.DenoisingAutoencoder(**SMALL),
    "vae": statenc.VAE(**SMALL, guide="flow", prior="mixture", n_clusters=2, score_draws=50),
    "bayesian": statenc.BayesianGaussianMixture(3, draws=100, random_state=0),
}
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("name", [*list(MODELS)[:-1], "counts"])
def test_no_tensor_is_left_on_the_wrong_device(name, tmp_path):
    model, X = clone(MODELS.get(name, MODELS["vae"])).set_params(device=FAR), TABLE
    if name == "counts":
        X = COUNTS
        model.set_params(column_types=dict.fromkeys(X, "count"))
    if "max_epochs" in model.get_params():
        model.set_params(max_epochs=2)
    X.rename(columns=str).to_parquet(file := tmp_path / "table.parquet")
    with TwoDevices() as devices, little_memory():
        model.fit(X if name == "counts" else file).save(tmp_path / "model")
        loaded = statenc.load(tmp_path / "model", FAR)
        for answer in (loaded.transform, loaded.row_scores, loaded.impute):
            answer(X[-20:])
        loaded.sample(2)
    assert all(map(is_far, [*model.model_.parameters(), *loaded.model_.parameters()]))
    assert devices.faults == set()


def test_the_pretend_device_notices_a_fault():
    with TwoDevices() as devices:
        torch.ones(2, device=FAR) + torch.ones(2)
    assert len(devices.faults) == 1


@gpu
def test_em_from_one_start_is_the_same_on_a_gpu():
    found, expected = (from_one_start(device=name).fit(TABLE) for name in ("cuda", "cpu"))
    assert_allclose(found.score_samples(TABLE), expected.score_samples(TABLE), atol=1e-8)


@gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_fits_as_well_and_either_device_loads_the_others_model(name, tmp_path):
    table, scores = sorted_table(1000), []
    for here, there in [("cuda", "cpu"), ("cpu", "cuda")]:
        model = clone(MODELS[name]).set_params(device=here).fit(table)
        model.save(tmp_path / here)
        loaded = statenc.load(tmp_path / here, there)
        assert next(loaded.model_.parameters()).device.type == there
        assert loaded.score(table) == pytest.approx(model.score(table), abs=0.01)
        scores.append(model.score(table))
    assert scores[0] == pytest.approx(scores[1], abs=0.2)


@gpu
def test_the_diagnostics_agree_across_devices(tmp_path):
    statenc.VAE(**SMALL).fit(TABLE).save(tmp_path / "vae")
    tables = [
        statenc.compare_guides(vae, TABLE, TABLE[::4], guides=["full-rank"]).table
        for vae in (statenc.load(tmp_path / "vae", name) for name in ("cuda", "cpu"))
    ]
    assert_allclose(*(table[["elbo", "log_evidence"]] for table in tables), atol=0.1)
