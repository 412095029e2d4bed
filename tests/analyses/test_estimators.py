"""What every estimator must do."""

import json
import pickle
import random
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose
from pyro.infer import SVI, Predictive, Trace_ELBO
from sklearn.base import clone

import statenc
from statenc.analyses.tables.folders import replacing

UNFITTED = {
    "autoencoder": statenc.Autoencoder(2, max_epochs=20, random_state=0),
    "denoising": statenc.DenoisingAutoencoder(2, max_epochs=20, random_state=0),
    "factor": statenc.FactorModel(2, random_state=0),
    "gmm": statenc.GaussianMixture(3, covariance_type="full", random_state=0),
    "vae": statenc.VAE(2, max_epochs=60, random_state=0),
    "flow": statenc.VAE(2, guide="flow", hidden=(8,), max_epochs=5, random_state=0),
}
each = pytest.mark.parametrize("name", UNFITTED)


@pytest.fixture(scope="module")
def fitted(penguins_file):
    table = pd.read_csv(penguins_file)
    return {name: clone(estimator).fit(table) for name, estimator in UNFITTED.items()}


def process_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        random.getstate(),
        list(pyro.get_param_store()),
        torch.get_num_threads(),
        torch.distributions.Distribution._validate_args,
        pyro.infer.is_validation_enabled(),
        (torch.tensor(1e-40) * 1).item(),
    )


@each
def test_one_seed_gives_one_result_and_fits_touch_nothing_else(fitted, penguins, name):
    codes, state = fitted[name].transform(penguins), process_state()
    clone(UNFITTED[name]).set_params(random_state=None).fit(penguins[::2]).sample(5)
    again = clone(UNFITTED[name]).fit(penguins)
    assert again.transform(penguins).equals(codes)
    assert again.score(penguins) == fitted[name].score(penguins)
    assert fitted[name].transform(penguins).equals(codes)
    assert process_state() == state


@each
def test_the_pair_trains_under_plain_pyro(fitted, penguins, name):
    with pyro.get_param_store().scope():
        for _ in range(2):  # the second pair must not be mistaken for the first
            torch.manual_seed(0)
            estimator = deepcopy(fitted[name])
            model, guide = estimator.model_, estimator.guide_
            batch = estimator.to_batch(penguins.assign(body_mass_g=penguins.body_mass_g + 1500))
            svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), Trace_ELBO())
            losses = [svi.step(*batch) / batch.n_rows for _ in range(30)]
            assert np.mean(losses[-5:]) < losses[0] - 0.2
        assert Predictive(model, num_samples=3)(n=4)["x"].shape == (3, 4, 8)


def test_a_saved_model_scores_the_same_in_a_new_process(fitted, penguins, penguins_file, tmp_path):
    for name, estimator in fitted.items():
        estimator.save(tmp_path / name)
    program = (
        "import json, pathlib, sys, pandas, statenc; table = pandas.read_csv(sys.argv[1]);"
        "print(json.dumps({p.name: statenc.load(p).score(table)"
        " for p in pathlib.Path(sys.argv[2]).iterdir()}))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, penguins_file, tmp_path])
    expected = {name: estimator.score(penguins) for name, estimator in fitted.items()}
    assert json.loads(output) == pytest.approx(expected, rel=1e-9)


@each
def test_a_loaded_model_is_whole(fitted, tmp_path, name):
    fitted[name].save(tmp_path / "model")
    loaded = type(fitted[name]).load(tmp_path / "model")
    assert loaded.get_params() == fitted[name].get_params()
    pd.testing.assert_frame_equal(loaded.history_, fitted[name].history_)
    pd.testing.assert_frame_equal(loaded.sample(9), fitted[name].sample(9))


@each
def test_joblib_can_pickle_a_fit(fitted, penguins, name):
    assert pickle.loads(pickle.dumps(fitted[name])).score(penguins) == fitted[name].score(penguins)


def test_a_damaged_or_newer_model_is_refused(fitted, tmp_path):
    fitted["vae"].save(tmp_path / "model")
    with replacing(tmp_path / "newer", "model") as folder:
        (folder / "model.json").write_text('{"format": 99}')
    with pytest.raises(statenc.InputError, match="format 99"):
        statenc.load(tmp_path / "newer")
    weights = tmp_path / "model" / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(statenc.InputError, match="damaged"):
        statenc.load(tmp_path / "model")


@each
def test_tables_come_back_with_their_index_columns_and_categories(fitted, penguins, name):
    rows, estimator = penguins.iloc[[200, 0, 340]], fitted[name]
    codes = estimator.transform(rows[rows.columns[::-1]])
    assert_allclose(codes, estimator.transform(penguins).loc[rows.index], atol=1e-5)
    decoded, drawn = estimator.inverse_transform(codes), estimator.sample(200)
    assert decoded.index.equals(rows.index)
    assert list(decoded) == list(drawn) == list(penguins)
    assert set(drawn.island) <= set(penguins.island)
    assert drawn.body_mass_g.mean() == pytest.approx(penguins.body_mass_g.mean(), rel=0.1)
    numbers = rows.select_dtypes("number").columns
    errors = (decoded[numbers] - rows[numbers]).pow(2).sum(axis=1)
    errors += (decoded != rows).drop(columns=numbers).sum(axis=1)
    assert_allclose(estimator.reconstruction_error(rows), errors / 8, rtol=1e-3)


@each
def test_to_arviz_holds_the_rows_and_survives_netcdf(fitted, penguins, tmp_path, name):
    table = penguins[:40]
    fitted[name].to_arviz(table, draws=20).to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert_allclose(tree["observed_data"]["body_mass_g"], table.body_mass_g)
        simulated = tree["posterior_predictive"]["body_mass_g"]
        assert simulated.shape == tree["posterior"]["z"].shape[:3] == (1, 20, 40)
        assert simulated.mean() == pytest.approx(penguins.body_mass_g.mean(), rel=0.1)


def test_weights_that_are_shares_choose_as_the_rows_do():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2)) + 8 * (np.arange(300) % 2)[:, None]
    mixture = statenc.GaussianMixture(range(1, 5), "diag", n_init=3, random_state=0)
    assert mixture.fit(x, sample_weight=np.full(300, 1 / 300)).n_components_ == 2
    with pytest.raises(statenc.InputError, match="a number for each row"):
        mixture.fit(x, sample_weight="w")
