import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import statenc
from statenc import GaussianMixture, InputError

MEANS = np.array([[0.0, 0.0], [9.0, 60.0]])
SPREADS = np.array([[[1.0, 6.0], [6.0, 100.0]], [[0.5, -2.0], [-2.0, 50.0]]])
TRUTH = np.repeat([0, 1, -1], [500, 300, 200])
NUMBERS = ["x", "y"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    groups = [rng.multivariate_normal(MEANS[k], SPREADS[k], (k == TRUTH).sum()) for k in (0, 1)]
    outliers = rng.uniform([-20, -200], [30, 250], (200, 2))
    table = pd.DataFrame(np.concatenate([*groups, outliers]), columns=NUMBERS)
    odds = np.array([0.9, 0.1, 0.6])[TRUTH]
    return table.assign(kind=np.where(rng.random(1000) < odds, "a", "b"))


@pytest.fixture(scope="module")
def fit(table):
    return GaussianMixture(2, "full", noise=True, n_init=6, random_state=0).fit(table)


def test_planted_outliers_are_set_aside_and_the_clusters_are_right(table, fit):
    assert (fit.predict(table) == TRUTH).mean() > 0.98
    assert_allclose([*fit.weights_, fit.noise_weight_], [0.5, 0.3, 0.2], atol=0.01)
    for k in (0, 1):
        rows = table.loc[k == TRUTH, NUMBERS]
        assert_allclose((fit.means_[k] - rows.mean()) / rows.std(), 0, atol=0.05)
        assert_allclose(fit.covariances_[k], rows.cov(ddof=0), rtol=0.1)


def test_the_density_has_a_flat_term_even_outside_the_box_and_with_blanks(table, fit):
    rows = pd.DataFrame({"x": [1.0, 500.0, 3.0], "y": [5.0, 0.0, np.nan], "kind": "a"})
    widths = np.ptp(table[NUMBERS].to_numpy(), axis=0)
    joint = np.empty((3, 3))
    for i, x in enumerate(rows[NUMBERS].to_numpy()):
        seen = ~np.isnan(x)
        for k in (0, 1):
            normal = stats.multivariate_normal(
                fit.means_[k, seen], fit.covariances_[k][seen][:, seen]
            )
            level = fit.level_probabilities_["kind"].loc[k, "a"]
            joint[i, k] = fit.weights_[k] * normal.pdf(x[seen]) * level
        joint[i, 2] = fit.noise_weight_ * (table["kind"] == "a").mean() / widths[seen].prod()
    assert_allclose(fit.score_samples(rows), np.log(joint.sum(1)))
    shares = joint / joint.sum(1, keepdims=True)
    assert_allclose(fit.predict_proba(rows), shares, atol=1e-12)
    assert list(fit.transform(rows)) == ["z1", "z2", "noise"]

    slopes = fit.covariances_[:, 0, 1] / fit.covariances_[:, 0, 0]
    middle = table["y"].min() + widths[1] / 2
    guesses = [*(fit.means_[:, 1] + slopes * (3 - fit.means_[:, 0])), middle]
    assert fit.impute(rows)["y"][2] == pytest.approx(shares[2] @ guesses)


def test_noise_decodes_to_the_middle_of_the_box_and_is_drawn_all_over_it(table, fit):
    low, high = table[NUMBERS].min(), table[NUMBERS].max()
    decoded = fit.inverse_transform(pd.DataFrame([[0, 0, 1.0], [0, 0.9, 0.1]]))
    assert_allclose(decoded[NUMBERS].iloc[0], (low + high) / 2)
    assert list(decoded["kind"]) == ["a", "b"]
    draws = fit.sample(20_000, random_state=0)
    far = draws[draws["x"] < -8]
    expected = fit.noise_weight_ * (-8 - low["x"]) / (high["x"] - low["x"])
    assert len(far) / 20_000 == pytest.approx(expected, rel=0.1)
    assert stats.kstest(far["y"], stats.uniform(low["y"], high["y"] - low["y"]).cdf).pvalue > 0.01


def test_noise_costs_a_weight_and_a_volume_as_in_mclust(table, fit):
    numbers = GaussianMixture([1, 2, 3], "full", noise=True, n_init=4, random_state=0)
    numbers.fit(table[NUMBERS])
    assert (numbers.n_components_, numbers.n_parameters_) == (2, 13)
    assert numbers.selection_["bic"][0] == pytest.approx(numbers.bic(table[NUMBERS]))
    assert fit.n_parameters_ == 13 + 3  # and one probability of `kind` for each label


def test_a_saved_model_keeps_its_noise(table, fit, tmp_path):
    fit.save(tmp_path / "model")
    loaded = statenc.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(table), fit.predict_proba(table))


def test_noise_is_a_switch(table):
    with pytest.raises(InputError, match="noise must be True or False"):
        GaussianMixture(2, noise=0.1).fit(table)
