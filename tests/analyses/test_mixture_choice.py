"""What the mixture's search finds, and the settings that steer it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import datasets

import statenc
from statenc import GaussianMixture, InputError


def groups(centres, n=60):
    labels = np.repeat(np.arange(len(centres)), n)
    centres = np.array(centres, dtype=float)[labels]
    return centres + np.random.default_rng(0).normal(size=centres.shape), labels


@pytest.mark.parametrize(("k", "best_known"), [(2, -2992.53), (4, -2689.80)])
def test_wine_reaches_the_best_that_mclust_and_scikit_learn_find(k, best_known):
    X = datasets.load_wine().data
    assert GaussianMixture(k, "full", random_state=0).fit(X).score(X) * len(X) > best_known - 1


def test_the_range_widens_while_the_best_is_at_its_edge():
    X, _ = groups(20 * np.random.default_rng(1).normal(size=(12, 3)), 30)
    fit = GaussianMixture(covariance_type="tied", random_state=0).fit(X)
    assert fit.n_components_ == 12
    assert fit.selection_["n_components"].max() > 12


def test_a_few_rows_of_noise_do_not_get_a_component_each():
    assert GaussianMixture(random_state=0).fit(groups([(0, 0)], 8)[0]).n_components_ == 1


def test_icl_joins_the_overlapping_groups_that_bic_tells_apart():
    X, _ = groups([[0], [2.6], [20]], 500)
    by_bic, by_icl = (
        GaussianMixture([2, 3], "full", criterion=name, random_state=0).fit(X)
        for name in ("bic", "icl")
    )
    assert (by_bic.n_components_, by_icl.n_components_) == (3, 2)
    chosen = by_icl.selection_.iloc[0]
    assert chosen["criterion"] == "icl"
    assert chosen["criterion_value"] == pytest.approx(by_icl.icl(X))
    assert chosen["bic"] == pytest.approx(by_icl.bic(X))


def test_the_held_out_criterion_is_the_deviance_of_unseen_rows():
    X, labels = groups([[0] * 5, [8] * 5], 100)
    fit = GaussianMixture(range(1, 4), "full", criterion="held-out", random_state=0).fit(X)
    truth = -2 * (stats.norm.logpdf(X - 8 * labels[:, None]).sum() + 200 * np.log(0.5))
    chosen = fit.selection_.iloc[0]
    assert fit.n_components_ == 2
    # Estimating p parameters costs about p on unseen rows, where it gains p on seen ones.
    assert 0.3 < (chosen["criterion_value"] - truth) / chosen["n_parameters"] < 3


def test_listed_candidates_are_all_tried_and_survive_saving(tmp_path):
    X, _ = groups([(0, 0), (9, 9)])
    fit = GaussianMixture(range(2, 7, 2), ["VVV", "tied"], random_state=0).fit(X)
    tried = set(zip(fit.selection_["covariance_type"], fit.selection_["n_components"], strict=True))
    assert tried == {(name, k) for name in ("full", "tied") for k in (2, 4, 6)}
    assert (fit.covariance_type_, fit.n_components_) == ("tied", 2)
    fit.save(tmp_path / "model")
    loaded = statenc.load(tmp_path / "model")
    assert (loaded.n_components, loaded.covariance_type) == (range(2, 7, 2), ["VVV", "tied"])
    assert_array_equal(loaded.score_samples(X), fit.score_samples(X))


def test_labels_give_the_start_and_its_order():
    X, labels = groups([(0, 0), (20, 0), (0, 20)])
    names = np.array(["c", "a", "b"], dtype=object)[labels]
    names[::2] = None
    fit = GaussianMixture(covariance_type="full", labels_init=names).fit(X)
    assert_allclose(fit.means_, [X[labels == k].mean(0) for k in (1, 2, 0)])


@pytest.mark.parametrize("seed", range(3))
def test_a_lone_far_outlier_does_not_get_a_named_mixture_refused(seed):
    X = np.r_[groups([(0, 0), (8, 8), (0, 8)])[0], [[300, -300]]]
    fit = GaussianMixture(3, "full", random_state=seed).fit(X)
    assert fit.weights_.min() * len(X) > 2.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"criterion": "aic"}, "Unknown criterion 'aic'"),
        ({"n_components": []}, "at least one value"),
        ({"n_components": [2, 0]}, "n_components must be"),
        ({"covariance_type": ["full", "round"]}, "Unknown covariance_type 'round'"),
        ({"labels_init": [0, 1]}, "each of the 60 rows"),
        ({"labels_init": [None] * 60}, "all blank"),
        ({"labels_init": [0, 1] * 30, "n_components": 3}, "has 2 labels"),
        ({"labels_init": [0, 1] * 30, "weights_init": [0.5, 0.5]}, "not both"),
        ({"n_components": [2, 3], "weights_init": [0.5, 0.5]}, "single n_components"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        GaussianMixture(**settings).fit(groups([(0, 0)])[0])


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_groups_of_a_large_table_reach_the_truths_likelihood(seed):
    rng = np.random.default_rng(105)
    centres, z = 0.6 * rng.normal(size=(8, 12)), rng.choice(8, 15_000, p=rng.dirichlet([5] * 8))
    roots = stats.ortho_group.rvs(12, 8, rng) * np.exp(0.4 * rng.normal(size=(8, 1, 12)))
    X = centres[z] + np.einsum("nij,nj->ni", roots[z], rng.normal(size=(len(z), 12)))
    laws = map(stats.multivariate_normal, centres, roots @ roots.mT)
    truth = np.log(np.bincount(z) / len(z) @ [law.pdf(X) for law in laws]).mean()
    assert GaussianMixture(8, random_state=seed).fit(X).score(X) > truth
