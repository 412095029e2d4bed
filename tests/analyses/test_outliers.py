"""A few gross cells or stray rows are scored, but have no say in the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from statenc import (
    VAE,
    Autoencoder,
    BayesianGaussianMixture,
    DenoisingAutoencoder,
    FactorModel,
    GaussianMixture,
)
from statenc.analyses.estimators.training_data import training_rows, without_outliers
from statenc.analyses.tables.files import limits
from statenc.analyses.tables.schema import Schema

FAMILIES = {
    "gmm": GaussianMixture(2, "full", n_init=2, random_state=0),
    "noise": GaussianMixture(2, "full", noise=True, n_init=2, random_state=0),
    "factor": FactorModel(1, random_state=0),
    "vae": VAE(2, max_epochs=60, score_draws=50, random_state=0),
    "autoencoder": Autoencoder(2, max_epochs=60, random_state=0),
    "denoising": DenoisingAutoencoder(2, max_epochs=60, random_state=0),
}
TYPES = {"visits": "count", "price": "positive"}
SLIPS = [
    ("a", 215_000),
    ("a", -3e13),
    ("b", 99_999),
    ("b", 99_999),
    ("b", 99_999),
    ("c", 310),
    ("visits", 10**6),
    ("price", 1e-9),
    ("day", pd.Timestamp("2202-01-01")),
]


def two_groups(n):
    rng = np.random.default_rng(0)
    centres = np.array([[20, 20, 20], [30, 25, 30]])[rng.integers(2, size=n)]
    table = pd.DataFrame((centres + 1.5 * rng.normal(size=(n, 3))).round(2), columns=list("abc"))
    return table.assign(
        visits=rng.poisson(centres[:, 0] / 4),
        price=rng.lognormal(centres[:, 1] / 20, 0.1),
        day=pd.Timestamp("2022") + pd.to_timedelta(rng.integers(700, size=n), "D"),
    )


def with_slips(table, blank=False):
    table = table.copy()
    for row, (column, value) in enumerate(SLIPS):
        table.loc[row, column] = None if blank else value
    return table


def bodies(n=200):
    rng = np.random.default_rng(0)
    height = rng.normal(170, 9, n)
    weight = 0.8 * height - 70 + rng.gamma(4, 4, n) - 16
    true = np.c_[height, weight]
    cells = np.c_[true, true + rng.normal(0, 2, (n, 2))].round(1)
    return pd.DataFrame(cells, columns=["height", "weight", "said_height", "said_weight"])


@pytest.mark.parametrize("name", FAMILIES)
def test_gross_cells_are_fitted_as_blanks_and_scored_as_they_are(name):
    table = two_groups(60)
    spoiled, others = with_slips(table), table[len(SLIPS) :]
    model, expected = (
        clone(FAMILIES[name]).set_params(column_types=TYPES).fit(rows)
        for rows in (spoiled, with_slips(table, blank=True))
    )
    holes = others.assign(a=np.nan)
    assert_allclose(model.impute(holes).a, expected.impute(holes).a, atol=1e-3)
    assert_allclose(model.anomaly_score(others), expected.anomaly_score(others), atol=1e-3)
    assert_allclose(model.transform(others), expected.transform(others), atol=1e-3)
    assert_allclose(model.sample(200).a, expected.sample(200).a, atol=0.011)
    assert model.schema_.describe().note.str.contains("not fitted").all()
    pd.testing.assert_frame_equal(model.impute(spoiled), spoiled)
    assert model.impute(spoiled[:2].assign(c=np.nan)).c.between(15, 35).all()
    if name == "noise":  # whose density is the same everywhere
        assert (model.predict(spoiled[:6]) == -1).all()
        return
    scores, blame = model.anomaly_score(spoiled), model.explain(spoiled[: len(SLIPS)])
    assert np.isfinite(scores).all() and scores[: len(SLIPS)].min() > scores[len(SLIPS) :].max()
    assert list(blame.idxmax(axis=1)) == [column for column, _ in SLIPS]
    assert ((blame > 12).sum(axis=1) == 1).all()


def test_a_bayesian_mixture_leaves_a_gross_cell_out():
    table = two_groups(120)[["a"]]
    spoiled = pd.concat([table, pd.DataFrame({"a": [215_000]})])
    model = BayesianGaussianMixture(1, draws=100, random_state=0).fit(spoiled)
    assert model.means_.item() == pytest.approx(table.a.mean(), abs=0.3)


def test_a_streamed_table_loses_the_same_cells(tmp_path, monkeypatch):
    table = two_groups(6000)
    with_slips(table).sample(frac=1, random_state=0).to_parquet(file := tmp_path / "t.parquet")
    monkeypatch.setattr(limits, "BLOCK_BYTES", 80_000)
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 30_000)
    monkeypatch.setattr(limits, "SAMPLE_ROWS", 500)
    model = GaussianMixture(1, "full", column_types=TYPES).fit(file)
    held = Schema.infer(with_slips(table, blank=True), TYPES)
    assert list(model.schema_.gross) == [2, 3, 1, 1, 1, 1]
    assert_allclose(model.schema_.centres, held.centres, rtol=1e-10)
    assert_allclose(model.schema_.scales, held.scales, rtol=1e-10)
    assert_allclose(model.covariances_[0, :3, :3], table[list("abc")].cov(), rtol=5e-3)


def test_starting_labels_keep_their_rows():
    table = two_groups(300)[["a", "b"]]
    labels = (table.a < 25).to_numpy(int)
    table.loc[0, "a"] = 215_000
    model = GaussianMixture(2, "full", labels_init=labels).fit(table)
    assert (model.predict(table)[1:] == labels[1:]).all()


def test_a_gross_cell_changes_neither_a_type_nor_a_relation():
    table = bodies().assign(flag=np.arange(200) % 2, total=lambda t: t.height + t.weight)
    expected = Schema.infer(table).describe()[["type", "set_aside"]]
    table.loc[0, "flag"], table.loc[1, "height"] = 999, 1e6
    pd.testing.assert_frame_equal(Schema.infer(table).describe()[["type", "set_aside"]], expected)


@pytest.mark.parametrize("wrong", [[9999] * 300, [123_456] * 300, np.arange(20, 80) * 1000])
def test_codes_and_wrong_units_may_be_many(wrong):
    cells = np.random.default_rng(0).normal(40, 10, 2000).round()
    schema = Schema.infer(pd.DataFrame({"age": np.r_[cells, wrong]}))
    assert float(schema.centres) == pytest.approx(cells.mean())


HONEST = {
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, (n, 4)),
    "mostly zero": lambda rng, n: rng.lognormal(6, 1.5, (n, 4)) * (rng.random((n, 4)) < 0.08),
    "counts": lambda rng, n: rng.negative_binomial(0.3, 0.05, (n, 30)),
    "a distant 1%": lambda rng, n: rng.normal(size=(n, 3)) + 40 * (np.arange(n) < n / 100)[:, None],
}


@pytest.mark.parametrize("n", [600, 5000])
@pytest.mark.parametrize("kind", HONEST)
def test_honest_tails_and_groups_are_fitted_whole(kind, n):
    table = pd.DataFrame(HONEST[kind](np.random.default_rng(0), n))
    rows = training_rows(Schema.infer(table), table).batch
    assert rows.n_rows == n and rows.mask is None


@pytest.mark.parametrize("name", ["gmm", "factor", "vae", "autoencoder"])
def test_fitted_rows_with_swapped_cells_are_judged_as_if_left_out(name):
    table, swapped = bodies(), [3, 11]
    table.loc[swapped, ["height", "weight"]] = np.array(table.loc[swapped, ["weight", "height"]])
    table.loc[11, "said_weight"] = np.nan
    model = clone(FAMILIES[name]).fit(table)
    assert set(model.anomaly_score(table).nlargest(2).index) == set(swapped)
    blame = model.explain(table.loc[swapped])
    assert blame.idxmax(axis=1).isin(["height", "weight"]).all()
    assert (blame[["height", "weight"]] > 10).all(axis=None)
    if name != "autoencoder":
        alone = model.explain(table.loc[swapped].assign(height=np.nan, weight=np.nan))
        assert_allclose(blame.said_height, alone.said_height, atol=1e-2)


def test_a_row_that_strays_in_no_single_column_is_left_out():
    table = bodies()
    table.loc[0, ["height", "said_height"]] = 150, 190
    model = GaussianMixture(1, "full").fit(table)
    assert_allclose(model.covariances_[0], table[1:].cov(ddof=0), rtol=1e-6)
    assert model.schema_.describe().note.str.contains("at odds").sum() == 1
    precision, gap = np.linalg.inv(table[1:].cov(ddof=0)), table.loc[0] - table[1:].mean()
    expected = np.square(precision @ gap) / precision.diagonal() / 2
    assert_allclose(model.explain(table[:1]).iloc[0, [0, 2]], expected[[0, 2]], rtol=1e-4)


def test_held_out_rows_lose_their_gross_cells_but_not_a_shift():
    table = two_groups(400)
    schema, held = Schema.infer(table[100:], TYPES), table[:100]
    found = without_outliers(schema, with_slips(held))
    assert found.isna().equals(with_slips(held, blank=True).isna())
    assert without_outliers(schema, held.assign(a=held.a + 1000)).notna().all(axis=None)


def test_a_vae_finds_the_mildest_swap_among_the_penguins(penguins):
    table, bill = penguins.copy(), ["bill_length_mm", "bill_depth_mm"]
    table.loc[70, bill] = table.loc[70, bill[::-1]].tolist()  # 33.5 and 19.0
    blame = VAE(random_state=0).fit(table).explain(table.loc[[70]]).iloc[0]
    assert blame.idxmax() in bill and blame.max() > 10
