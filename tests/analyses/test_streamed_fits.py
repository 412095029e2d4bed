import tempfile

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import statenc
from oracles.large import from_one_start, little_memory, small_files, sorted_table
from statenc.analyses.tables.spool import Spool
from statenc.ppl_models.data import Batch

NUMBERS = list("xyz")


@pytest.fixture
def on_disk(tmp_path):
    def on_disk(table):
        table.to_parquet(tmp_path / "table.parquet")
        return tmp_path / "table.parquet"

    with little_memory():
        yield on_disk


def test_streamed_em_is_the_fit_in_memory(on_disk):
    table = sorted_table()[NUMBERS]
    streamed, held = (from_one_start(criterion="icl").fit(X) for X in (on_disk(table), table))
    for name in ("weights_", "means_", "covariances_", "noise_weight_", "history_"):
        assert_allclose(getattr(streamed, name), getattr(held, name), rtol=0, atol=1e-9)
    pd.testing.assert_frame_equal(streamed.selection_, held.selection_, rtol=1e-9)


def test_what_em_leaves_alone_comes_from_all_rows(on_disk):
    random, table = np.random.default_rng(0), sorted_table(500)
    counts = random.negative_binomial(2, 0.3, (500, 20)) * random.integers(1, 4, (500, 1))
    counts = pd.DataFrame(counts, dtype=float).add_prefix("gene")
    table = table.join(counts.mask(random.random(counts.shape) < 0.05))
    mixture = statenc.GaussianMixture(1, "diag", noise=True, max_iter=2)
    mixture.set_params(column_types=dict.fromkeys(counts, "count"))
    streamed, held = (dict(mixture.fit(X).model_.named_buffers()) for X in (on_disk(table), table))
    assert any(name.endswith("sizes.means") for name in held)
    for name in held:
        if not name.endswith("quantiles"):
            assert_allclose(streamed[name], held[name], rtol=1e-9, err_msg=name)


def test_a_streamed_search_finds_the_clusters_of_a_sorted_file(on_disk):
    table = sorted_table()
    found = statenc.GaussianMixture([2, 3], "diag", n_init=3, random_state=0).fit(on_disk(table))
    chosen = found.selection_.iloc[0]
    assert (chosen.n_components, chosen.rows, found.converged_) == (3, len(table), True)
    assert chosen.bic == pytest.approx(found.bic(table), rel=1e-12)


def test_a_streamed_factor_model_is_the_fit_in_memory(on_disk):
    table = sorted_table(600)
    model = statenc.FactorModel(1, noise="isotropic", random_state=0)
    expected = model.fit(table).score_samples(table), model.selection_
    assert_allclose(model.fit(on_disk(table)).score_samples(table), expected[0], atol=1e-6)
    assert_allclose(model.selection_, expected[1], rtol=1e-9)


def test_a_sorted_file_trains_a_vae_as_well_as_shuffled_rows_do(on_disk):
    table, test = sorted_table(6000), sorted_table(500, seed=1)
    vae = statenc.VAE(2, hidden=[16], max_epochs=1, batch_size=16, random_state=0)
    tables = on_disk(table), table.sample(frac=1, random_state=0)
    streamed, held = (vae.fit(X).elbo(test).mean() for X in tables)
    assert streamed == pytest.approx(held, abs=0.15)


def test_an_autoencoder_takes_its_blanks_and_codes_from_all_rows(on_disk):
    table = sorted_table().drop(columns="y")
    table.loc[1200, "x"] = np.nan
    found = statenc.Autoencoder(2, hidden=(), max_epochs=1).fit(on_disk(table))
    codes = found.transform(table)
    assert found.blank_flags_
    assert_allclose(found.code_mean_, codes.mean(), atol=1e-5)
    assert_allclose(found.code_covariance_, codes.cov(ddof=0), atol=1e-5)


def test_every_row_is_in_one_part_and_each_part_samples_all_blocks():
    rows = torch.arange(2003.0)[:, None].repeat(1, 2)
    seen = torch.stack([rows[:, 0] >= 0, rows[:, 0] % 7 > 0], 1)
    with little_memory(), Spool(2003, 2, torch.float32, 0) as spool:
        for block in Batch(rows * seen, seen).chunks(100):
            spool.append(block)
        parts = [spool.read(j, masked=True) for j in range(len(spool.sizes))]
        assert [part.n_rows for part in parts] == spool.sizes
    assert [len((part.values[:, 0] // 100).unique()) >= 20 for part in parts] == [True] * 5
    values, mask = (torch.cat([part[i] for part in parts]) for i in (0, 1))
    order = values[:, 0].argsort()
    assert values[order].equal(rows * seen)
    assert mask[order].equal(seen)


def test_what_cannot_be_streamed_is_refused(on_disk, monkeypatch):
    path = on_disk(sorted_table(400))
    with pytest.raises(statenc.InputError, match="sample_weight does not allow"):
        statenc.FactorModel().fit(path, sample_weight=np.ones(400))
    with pytest.raises(statenc.InputError, match="BayesianGaussianMixture does not allow"):
        statenc.BayesianGaussianMixture().fit(path)
    with pytest.raises(statenc.InputError, match="labels_init needs the rows in memory"):
        statenc.GaussianMixture(labels_init=np.arange(400) % 2).fit(path)


def test_a_full_temporary_folder_is_named(on_disk):
    path = on_disk(sorted_table(400))
    with small_files(1000), pytest.raises(statenc.InputError, match="TMPDIR") as error:
        statenc.FactorModel().fit(path)
    assert tempfile.gettempdir() in str(error.value)
