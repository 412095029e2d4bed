"""Units, offsets, column order and columns that add nothing change only the Jacobian."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from statenc import VAE, Autoencoder, FactorModel, GaussianMixture

MODELS = {
    "mixture": lambda seed=0: GaussianMixture(random_state=seed),
    "factor": lambda seed=0: FactorModel(random_state=seed),
    "vae": lambda seed=0: VAE(max_epochs=40, score_draws=100, random_state=seed),
    "autoencoder": lambda seed=0: Autoencoder(max_epochs=40, random_state=seed),
}
DENSITIES = ["mixture", "factor", "vae"]
NUMBERS = ["a", "b", "c", "d"]


def two_groups():
    rng, n = np.random.default_rng(0), 120
    group = rng.integers(0, 2, n)
    z = rng.normal(size=(n, 1)) + 7 * group[:, None]
    table = pd.DataFrame(z * [1, -1, 2, 0.5] + rng.normal(size=(n, 4)), columns=NUMBERS)
    return table.assign(
        b=table.b.round(1),
        c=table.c.round(),
        d=table.d.mask(rng.random(n) < 0.1),
        kind=np.where(rng.random(n) < 0.2 + 0.6 * group, "x", "y"),
    )


TABLE = two_groups()


def scores(name, table, seed=0):
    """Each row's log-density, or an autoencoder's error in scaled units."""
    fit = MODELS[name](seed).fit(table)
    if name in DENSITIES:
        return fit.score_samples(table)
    errors = fit.inverse_transform(fit.transform(table))[NUMBERS] - table[NUMBERS]
    return ((errors / np.ptp(table[NUMBERS].dropna(), axis=0)) ** 2).mean(axis=1)


@cache
def reference(name, seed=0):
    return scores(name, TABLE, seed)


def assert_same_fit(name, found):
    if name in ("mixture", "factor"):
        assert_allclose(found, reference(name), atol=0.01)
    else:
        means = [reference(name, seed).mean() for seed in range(4)]
        # Over many seeds an autoencoder's error has a deviation of 4.5%, which four may not show.
        deviation = max(np.std(means, ddof=1), 0.045 * means[0] * (name == "autoencoder"))
        assert found.mean() == pytest.approx(np.mean(means), abs=4 * deviation)


factors = st.builds(
    lambda sign, power: sign * 10.0**power, st.sampled_from([-1, 1]), st.floats(-200, 200)
)


def four(values):
    return st.lists(values, min_size=4, max_size=4)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=3)
@given(four(factors), four(st.floats(-1e8, 1e8)))
@example([-1e-200, 1e200, -1 / 3, 1e-9], [0, 1e8, -1e8, 0.1])
def test_units_and_offsets_change_only_the_jacobian(name, scales, shifts):
    moved = TABLE.copy()
    moved[NUMBERS] = (TABLE[NUMBERS] + shifts) * scales
    jacobian = TABLE[NUMBERS].notna() @ np.log(np.abs(scales)) if name in DENSITIES else 0
    assert_same_fit(name, scores(name, moved) + jacobian)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=3)
@given(st.permutations(list(TABLE)))
def test_the_order_of_columns_changes_nothing(name, order):
    assert_same_fit(name, scores(name, TABLE[order]))


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=2)
@given(st.sampled_from(["int16", "uint8", "Int64"]))
def test_an_integer_copy_equals_a_float_copy(name, dtype):
    floats = (4 * TABLE[NUMBERS].dropna() + 100).round()
    assert_array_equal(scores(name, floats.astype(dtype)), scores(name, floats))


@pytest.fixture
def case(cases):
    def load(name):
        entry = json.loads((cases / "cases.json").read_text())[name]
        return pd.read_csv(cases / entry["file"]), entry["right_values"]

    return load


@pytest.mark.parametrize("name", ["factor", "vae"])
class TestCases:
    def test_tiny_units(self, case, name):
        table, right = case("tiny_units")
        difference = scores(name, table).sum() - scores(name, table * 1e6).sum()
        assert difference == pytest.approx(right["jacobian"], abs=0.01)

    def test_an_epoch_offset_survives(self, case, name):
        table, _ = case("epoch_offset")
        fit, times = MODELS[name]().fit(table), table.iloc[:, 0]
        assert fit.score(table) == pytest.approx(scores(name, table - [1.75e9, 0]).mean(), abs=0.02)
        drawn = fit.sample(2000)[times.name]
        assert drawn.mean() == pytest.approx(times.mean(), abs=0.2 * times.std())
        assert drawn.std() == pytest.approx(times.std(), rel=0.2)

    def test_a_constant_is_set_aside_and_restored(self, case, name):
        table, _ = case("constant_column")
        fit = MODELS[name]().fit(table)
        assert_array_equal(fit.score_samples(table), scores(name, table[["a", "b"]]))
        assert (fit.sample(20).version == 7).all()

    def test_a_total_is_set_aside_and_computed(self, case, name):
        table, right = case("total_column")
        fit, parts = MODELS[name]().fit(table), right["values_refer_to"]
        assert_array_equal(fit.score_samples(table), scores(name, table[parts]))
        drawn = fit.sample(20)
        assert_allclose(drawn.drop(columns=parts).squeeze(), drawn[parts].sum(axis=1), rtol=1e-12)

    def test_later_columns_align_by_name(self, case, cases, name):
        table, _ = case("column_order")
        fit, reordered = MODELS[name]().fit(table), pd.read_csv(cases / "column_order.predict.csv")
        assert_array_equal(fit.transform(reordered), fit.transform(table))
        assert_array_equal(fit.score_samples(reordered), fit.score_samples(table))


def test_one_factor_reaches_the_normal_that_marginalises_the_blanks(case):
    table, right = case("missing_cells")
    fit = FactorModel(1).fit(table)
    covariance = fit.components_.T @ fit.components_ + np.diag(fit.noise_variance_)
    assert_allclose(fit.mean_, right["mean"], rtol=1e-3)
    assert_allclose(covariance, right["covariance"], rtol=1e-2)
    assert fit.score_samples(table).sum() == pytest.approx(right["loglik"], abs=0.01)


def test_a_vae_is_not_biased_by_the_blanks(case):
    table, right = case("missing_cells")
    fit = VAE(1, max_epochs=150, validation_fraction=0, random_state=0).fit(table)
    assert_allclose(fit.sample(10_000).mean(), right["mean"], atol=0.25)  # dropping them costs 1.0
    assert fit.score(table) == pytest.approx(right["loglik"] / len(table), abs=0.05)


def test_a_factor_model_reaches_the_closed_form_on_257_rows(case):
    table, right = case("vae_257_rows")
    fit = FactorModel(2, noise="isotropic").fit(table)
    assert fit.score(table) == pytest.approx(right["train_ppca_max_loglik_per_row"], abs=1e-6)
