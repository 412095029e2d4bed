"""The synthetic tables on which other mixtures go wrong."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from statenc import GaussianMixture, InputError


@pytest.fixture
def case(cases):
    def load(name):
        entry = json.loads((cases / "cases.json").read_text())[name]
        return pd.read_csv(cases / entry["file"]), entry["components"], entry["right_values"]

    return load


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("tiny_units", None),
        ("epoch_offset", "full"),
        ("epoch_offset", "diag"),
        ("epoch_offset", "tied"),
        ("repeated_rows", None),
        ("rounded_scores", None),
        ("constant_column", None),
        ("total_column", None),
        ("wide_table", None),
        ("column_order", None),
    ],
)
def test_right_values(case, cases, name, variant):
    table, k, right = case(name)
    right = right[variant] if variant else right
    fit = GaussianMixture(k, right["covariance"], tol=1e-10, random_state=0).fit(table)
    assert fit.score_samples(table).sum() == pytest.approx(right["loglik"], abs=1e-5)
    assert fit.bic(table) == pytest.approx(right["bic"], abs=1e-4)
    assert fit.n_parameters_ == right["n_parameters"]
    labels = pd.read_csv(cases / f"{name}.labels.csv")["label"]
    known = labels >= 0
    assert adjusted_rand_score(labels[known], fit.predict(table)[known]) == right["ari"]
    order = fit.means_[:, 0].argsort()
    if "means" in right:
        theirs = np.argsort(np.array(right["means"])[:, 0])
        sds = np.array(right["sds"])[theirs]
        spread = fit.covariances_ if variant == "diag" else fit.covariances_.diagonal(0, -2, -1)
        assert_allclose(np.broadcast_to(np.sqrt(spread), sds.shape)[order], sds, rtol=1e-4)
        assert_allclose((fit.means_[order] - np.array(right["means"])[theirs]) / sds, 0, atol=1e-4)
        assert_allclose(fit.weights_[order], np.array(right["weights"])[theirs], atol=1e-5)


@pytest.mark.parametrize("name", ["repeated_rows", "rounded_scores"])
@pytest.mark.parametrize("covariance", ["auto", "full"])
def test_spikes_do_not_win(case, name, covariance):
    table, _, right = case(name)
    fit = GaussianMixture(covariance_type=covariance, random_state=0).fit(table)
    assert fit.n_components_ == right["best_k"]
    assert fit.bic(table) < right["bic"] + 0.01
    assert fit.score_samples(table).sum() < right["loglik"] + 0.01
    assert fit.selection_["log_likelihood"].max() < right.get("grid_loglik_ceiling", np.inf)


def test_a_start_on_the_repeated_rows_is_refused_with_the_reason(case):
    table, _, right = case("repeated_rows")
    spike = GaussianMixture(
        3,
        "spherical",
        means_init=[*right["means"], table[table.duplicated()].iloc[0]],
        covariances_init=[1, 1, 1e-3],
    )
    with pytest.raises(InputError, match="rests on 1 of the distinct rows"):
        spike.fit(table)


def test_a_constant_column_comes_back_in_samples(case):
    table, k, _ = case("constant_column")
    assert (GaussianMixture(k, "full", random_state=0).fit(table).sample(20)["version"] == 7).all()


def test_a_wide_table_gets_a_structure_that_its_rows_support(case, cases):
    table, k, right = case("wide_table")
    fit = GaussianMixture(random_state=0).fit(table)
    assert fit.n_components_ == k
    score = fit.score(pd.read_csv(cases / "wide_table.test.csv"))
    assert (
        right["heldout_loglik_per_row"] - 0.5 < score < right["heldout_loglik_per_row_true_model"]
    )
    full = fit.selection_.set_index(["covariance_type", "n_components"]).loc["full", 1]
    assert full["status"] == "rejected"
    assert "61 distinct rows" in full["reason"]
    with pytest.raises(InputError, match="122 distinct rows, and there are 40"):
        GaussianMixture(k, "full").fit(table)


def test_blanks_are_marginalised(case):
    table, k, right = case("missing_cells")
    fit = GaussianMixture(k, "full", tol=1e-12).fit(table)
    assert_allclose(fit.means_[0], right["mean"], rtol=1e-5)
    assert_allclose(fit.covariances_[0], right["covariance"], rtol=1e-4)
    assert fit.score_samples(table).sum() == pytest.approx(right["loglik"], abs=1e-6)


def test_columns_align_by_name_and_samples_are_shuffled(case, cases):
    table, k, right = case("column_order")
    for covariance, count in right["n_parameters_by_covariance"].items():
        fit = GaussianMixture(k, covariance, random_state=0).fit(table)
        assert fit.n_parameters_ == count
    reordered = pd.read_csv(cases / "column_order.predict.csv")
    assert_array_equal(fit.predict(reordered), fit.predict(table))
    first = fit.predict(fit.sample(10_000).head(1000))
    assert_allclose(np.bincount(first) / 1000, right["weights"], atol=0.05)


def test_a_large_table_gives_up_its_small_clusters_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    centres = 12 * np.array([[0, 0], [1, 0], [0, 1], [1, 1], [0.5, 0.5], [2, 0.5]])
    labels = rng.choice(6, 60_000, p=[0.5, 0.3, 0.15, 0.04, 0.005, 0.005])
    x, fits, before = centres[labels] + rng.normal(size=(60_000, 2)), [], torch.get_num_threads()
    for threads in (1, 2):
        torch.set_num_threads(threads)
        fits.append(GaussianMixture(6, "full", random_state=0).fit(x))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    assert np.array_equal(fits[0].means_, fits[1].means_)
    assert np.linalg.norm(fits[0].means_ - centres[:, None], axis=-1).min(1).max() < 0.3
