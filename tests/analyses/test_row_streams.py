"""Rows that stay on disk get the answers that they get in memory."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import statenc
from statenc.analyses.cli import main
from statenc.analyses.tables.files import limits
from statenc.analyses.tables.files.write import write_blocks


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_BYTES", 12_000)
    monkeypatch.setattr(limits, "BLOCK_BYTES", 12_000)


@pytest.fixture(scope="module")
def gmm(penguins_file):
    penguins = statenc.read_table(penguins_file)
    return statenc.GaussianMixture(2, "diag", n_init=1, random_state=0).fit(penguins)


@pytest.fixture(scope="module")
def saved(gmm, tmp_path_factory):
    gmm.save(folder := tmp_path_factory.mktemp("streams") / "gmm")
    return folder


def run(*words):
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    return stop.value.code


@pytest.mark.parametrize(
    "method", ["transform", "score_samples", "predict", "predict_proba", "explain", "impute"]
)
def test_a_path_gets_the_answers_of_its_table(gmm, penguins, penguins_file, method):
    assert statenc.open_table(penguins_file).n_blocks > 2
    streamed, held = (pd.DataFrame(getattr(gmm, method)(X)) for X in (penguins_file, penguins))
    assert_frame_equal(streamed, held, rtol=1e-9)


@pytest.mark.parametrize(
    "model",
    [statenc.FactorModel(1), statenc.Autoencoder(1, max_epochs=1), statenc.VAE(1, max_epochs=1)],
)
def test_a_memory_map_gets_the_answers_of_its_array(model, tmp_path):
    rows = np.random.default_rng(0).normal(size=(520, 3)).cumsum(1)
    np.save(tmp_path / "rows.npy", rows)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model.set_params(random_state=0).fit(rows[:100])
    for method in ("transform", "reconstruction_error", "score"):
        streamed, held = (getattr(model, method)(X) for X in (mapped, rows))
        assert type(streamed) is type(held)
        assert_allclose(streamed, held, rtol=1e-4, atol=1e-5)


def test_commands_write_as_they_go(gmm, saved, penguins, penguins_file, tmp_path, capsys):
    assert run("encode", saved, penguins_file, "--keep", "island") == 0
    expected = penguins[["island"]].join(gmm.transform(penguins))
    assert_frame_equal(pd.read_csv(io.StringIO(capsys.readouterr().out)), expected)
    filled = gmm.impute(penguins)
    # In text, a filled cell has as many decimals as the others in its column.
    typed = filled.round(1).astype({"flipper_length_mm": int, "body_mass_g": int})
    for name, table in {"filled.parquet": filled, "filled.csv.zip": typed}.items():
        assert run("impute", saved, penguins_file, "--out", tmp_path / name) == 0
        assert_frame_equal(statenc.read_table(tmp_path / name), table)


def test_a_late_bad_cell_leaves_no_file(saved, penguins, tmp_path, capsys):
    late = penguins.assign(year=[*penguins.year[:-1], np.inf])
    late.to_parquet(tmp_path / "late.parquet")
    assert run("score", saved, tmp_path / "late.parquet", "--out", tmp_path / "scores.csv") == 2
    assert "'year' holds inf" in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["late.parquet"]


def test_every_block_and_draw_has_its_own_noise(gmm, penguins, tmp_path):
    column = penguins.select_dtypes(float).columns[0]
    twins = penguins.iloc[[0] * 300].assign(**{column: np.nan})
    twins.to_parquet(tmp_path / "twins.parquet")
    gmm.impute(tmp_path / "twins.parquet", draws=2, out=tmp_path / "drawn.parquet")
    drawn, size = (
        pd.read_parquet(tmp_path / "drawn.parquet"),
        len(statenc.open_table(tmp_path / "twins.parquet").head),
    )
    assert drawn.draw.tolist() == [1] * 300 + [2] * 300
    for lag in (size, 300):
        assert abs(drawn[column].autocorr(lag)) < 0.2
    assert drawn[column].mean() == pytest.approx(gmm.impute(twins)[column].mean(), abs=0.6)


def test_parquet_widens_its_types_for_a_later_block(tmp_path):
    blocks = [pd.DataFrame({"x": [1], "k": [None]}), pd.DataFrame({"x": [0.5], "k": ["a"]})]
    write_blocks([*blocks, blocks[0]], tmp_path / "t.parquet")
    expected = pd.DataFrame({"x": [1, 0.5, 1], "k": [None, "a", None]})
    assert_frame_equal(pd.read_parquet(tmp_path / "t.parquet"), expected)


def test_an_analysis_of_a_sample_says_so_and_keeps_groups_apart(tmp_path, capsys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=3000), "site": np.arange(3000) // 100})
    table.loc[::7, "x"] += 50
    table.to_parquet(tmp_path / "t.parquet")
    options = ["--models", "factor", "--group", "site", "--out", tmp_path / "out"]
    assert run("compare-models", tmp_path / "t.parquet", *options) == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert not summary["failures"]
    assert (summary["data"]["used_rows"], summary["data"]["table_rows"]) == (750, 3000)
    for text in (capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text("utf-8")):
        assert "a random 750 of its 3,000 rows" in text
    split = pd.read_csv(tmp_path / "out" / "tables" / "split.csv", index_col="row")
    assert split.groupby(table.site).side.nunique().tolist() == [1] * 30
    strangest = [int(row) for row in summary["tables"]["strangest"]]
    assert all(row % 7 == 0 for row in strangest)


def test_a_comparison_of_a_sample_warns(gmm, penguins, penguins_file):
    with pytest.warns(UserWarning, match="of its 344 rows"):
        rows = statenc.compare_models({"gmm": gmm}, penguins_file).rows
    assert_allclose(rows.gmm, gmm.score_samples(penguins)[rows.index])
