import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn import datasets, mixture
from sklearn.metrics import adjusted_rand_score

import statenc
from statenc import GaussianMixture, InputError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
structures = pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])


def blobs(n=300, d=3, distance=3.0):
    """Three unequal groups, in columns with very different units."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    centres = distance * rng.normal(size=(3, d))
    units = np.geomspace(0.5, 20, d)
    return (centres[labels] + rng.normal(size=(n, d))) * units + 50, labels, centres * units + 50


@structures
@pytest.mark.parametrize(("d", "distance"), [(3, 1.0), (14, 4.0)])
def test_from_the_same_start_it_follows_scikit_learn(covariance, d, distance):
    X, _, centres = blobs(400, d, distance)
    inverse = 1 / X.var(0)
    precisions = {
        "full": np.tile(np.diag(inverse), (3, 1, 1)),
        "tied": np.diag(inverse),
        "diag": np.tile(inverse, (3, 1)),
        "spherical": np.full(3, inverse.min()),
    }
    settings = {
        "covariance_type": covariance,
        "max_iter": 7,
        "tol": 0,
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": centres,
        "precisions_init": precisions[covariance],
    }
    ours = GaussianMixture(3, **settings).fit(X)
    theirs = mixture.GaussianMixture(3, reg_covar=0, **settings).fit(X)
    for name in ("weights_", "means_", "covariances_", "n_iter_", "converged_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, atol=1e-10)
    for name in ("score_samples", "predict_proba", "predict", "bic", "aic"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), rtol=1e-8, atol=1e-10)
    assert_array_equal(ours.history_["step"], range(1, 8))
    assert_allclose(ours.history_["train"], [*theirs.lower_bounds_[1:], theirs.score(X)], rtol=1e-8)


def test_iris_reaches_mclusts_optimum():
    X = datasets.load_iris().data
    fit = GaussianMixture(2, "VVV", random_state=0).fit(X)
    assert fit.covariance_type_ == "full"
    assert fit.bic(X) == pytest.approx(574.018, abs=0.005)


def test_icl_charges_for_overlap():
    X, *_ = blobs(distance=1)
    fit = GaussianMixture(3, "tied", random_state=0).fit(X)
    densities = [stats.multivariate_normal(mean, fit.covariances_).logpdf(X) for mean in fit.means_]
    complete = (np.transpose(densities) + np.log(fit.weights_)).max(1).sum()
    assert fit.icl(X) == pytest.approx(-2 * complete + 17 * np.log(300))


@pytest.mark.parametrize("covariance", ["full", "auto"])
def test_integer_weights_equal_repeated_rows(penguins, covariance):
    weights = np.random.default_rng(0).integers(0, 4, len(penguins))
    repeated = penguins.loc[penguins.index.repeat(weights)]
    settings = {"n_components": 3, "covariance_type": covariance, "n_init": 4, "random_state": 0}
    one = GaussianMixture(**settings).fit(penguins, sample_weight=weights)
    other = GaussianMixture(**settings).fit(repeated)
    assert_allclose(one.score_samples(penguins), other.score_samples(penguins), rtol=1e-8)
    assert_allclose(one.selection_["bic"], other.selection_["bic"])
    assert one.selection_["bic"][0] == pytest.approx(one.bic(repeated))


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_tight_distant_clusters_lose_no_accuracy(covariance):
    rng = np.random.default_rng(0)
    groups = [rng.normal(size=(300, 2)) * 1e-4 + 1e4, rng.normal(size=(200, 2)) * 1e-4 - 1e4]
    X = np.concatenate(groups)
    fit = GaussianMixture(2, covariance, random_state=0).fit(X)
    for k, group in enumerate(groups):
        spread = np.cov(group.T, bias=True) * (np.eye(2) if covariance == "diag" else 1)
        found = np.diag(fit.covariances_[k]) if covariance == "diag" else fit.covariances_[k]
        assert_allclose(found, spread, rtol=1e-5)
        expected = stats.multivariate_normal(group.mean(0), spread).logpdf(group)
        assert_allclose(fit.score_samples(group), expected + np.log(len(group) / 500), atol=1e-5)


def test_an_ill_conditioned_cluster_keeps_its_thin_axis():
    rng = np.random.default_rng(0)
    needle = rng.normal(size=(300, 2)) @ [[1, 1], [1e-5, -1e-5]]
    X = np.concatenate([needle, rng.normal(size=(200, 2)) + 30])
    fit = GaussianMixture(2, "full", random_state=0).fit(X)
    expected = np.linalg.svd(needle - needle.mean(0), compute_uv=False)[::-1] ** 2 / 300
    assert_allclose(np.linalg.eigvalsh(fit.covariances_[0]), expected, rtol=1e-4)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_a_group_on_one_grid_value_keeps_half_a_step_of_width(covariance):
    rng = np.random.default_rng(0)
    score = np.r_[np.zeros(200), 10 * rng.normal(30, 3, 100).round()]
    X = np.c_[score, rng.normal(size=300)]
    fit = GaussianMixture(2, covariance, random_state=0).fit(X)
    assert fit.covariances_[0].flat[0] == pytest.approx(10**2 / 4)
    assert fit.covariances_[1].flat[0] == pytest.approx(score[200:].var())


def test_auto_does_not_depend_on_units():
    X, labels, _ = blobs()
    units = np.array([1e-6, 1, 1e3])
    one, other = (GaussianMixture(random_state=0).fit(rows) for rows in (X, X * units - 7))
    assert (one.n_components_, one.covariance_type_) == (3, other.covariance_type_)
    assert adjusted_rand_score(labels, one.predict(X)) > 0.9
    assert_allclose(one.predict_proba(X), other.predict_proba(X * units - 7), atol=1e-5)
    assert one.score(X) - other.score(X * units - 7) == pytest.approx(np.log(units).sum())
    assert (np.diff(one.weights_) < 0).all()
    assert one.selection_["bic"].min() == pytest.approx(one.bic(X))


def test_a_large_table_is_swept_on_a_subsample_and_finished_on_all_rows():
    X, labels, _ = blobs(12_000)
    fit = GaussianMixture(covariance_type="diag", random_state=0).fit(X)
    assert fit.n_components_ == 3
    assert fit.selection_["rows"].iloc[[0, -1]].tolist() == [12_000, 4000]
    assert fit.selection_["bic"].min() == pytest.approx(fit.bic(X))
    assert_allclose(fit.weights_, np.bincount(labels) / 12_000, atol=0.003)
    assert fit.history_["train"].iloc[-1] == pytest.approx(fit.score(X))


def test_a_table_of_categories_is_latent_class_analysis():
    rng = np.random.default_rng(0)
    truth = np.array([[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]])
    classes = (rng.random(3000) < 0.3).astype(int)
    codes = (rng.random((3000, 5, 1)) > truth[classes].cumsum(1)[:, None]).sum(2)
    table = pd.DataFrame(np.array(["a", "b", "c"])[codes], columns=list("vwxyz"))
    fit = GaussianMixture(random_state=0).fit(table)
    assert (fit.n_components_, fit.n_parameters_, fit.means_.shape) == (2, 21, (2, 0))
    assert_allclose(fit.weights_, [0.7, 0.3], atol=0.03)
    assert_allclose(fit.level_probabilities_["x"][["a", "b", "c"]], truth, atol=0.04)
    assert fit.inverse_transform(np.eye(2)).tolist() == [["a"] * 5, ["c"] * 5]


def test_a_mixed_table_with_blanks(penguins):
    table = penguins.drop(columns="species").set_axis(penguins.index + 1000)
    fit = GaussianMixture(3, "full", random_state=0).fit(table)
    row = table.iloc[0]
    joint = np.log(fit.weights_) + [
        stats.multivariate_normal(*moments).logpdf(row[fit.continuous_columns_].astype(float))
        for moments in zip(fit.means_, fit.covariances_, strict=True)
    ]
    joint += sum(np.log(probs[row[name]]) for name, probs in fit.level_probabilities_.items())
    assert fit.score_samples(table)[1000] == pytest.approx(special.logsumexp(joint))
    assert_allclose(fit.predict_proba(table).loc[1000], special.softmax(joint), atol=1e-12)
    assert min(probs.min().min() for probs in fit.level_probabilities_.values()) > 0
    shares = fit.transform(table)
    decoded = fit.inverse_transform(shares)[fit.continuous_columns_]
    assert_allclose(decoded, shares.to_numpy() @ fit.means_)
    assert_allclose(fit.diagnose(table.head(5), draws=50)["gap"], 0, atol=1e-9)


@pytest.mark.parametrize("covariance", ["spherical", "auto"])
def test_a_saved_mixture_is_the_same_mixture(penguins, covariance, tmp_path):
    fit = GaussianMixture(3, covariance, n_init=2, random_state=0).fit(penguins)
    fit.save(tmp_path / "model")
    loaded = statenc.load(tmp_path / "model")
    assert_array_equal(loaded.score_samples(penguins), fit.score_samples(penguins))
    assert_array_equal(loaded.covariances_, fit.covariances_)
    assert_allclose(loaded.selection_["bic"], fit.selection_["bic"])


def test_a_fit_leaves_the_process_as_it_was():
    X, *_ = blobs()
    state, names = torch.get_rng_state(), set(pyro.get_param_store())
    one, other = (GaussianMixture(4, "full", n_init=3, random_state=1).fit(X) for _ in range(2))
    assert_array_equal(one.means_, other.means_)
    assert torch.equal(state, torch.get_rng_state())
    assert names == set(pyro.get_param_store())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 21}, "more than the 20 distinct rows"),
        ({"n_components": 0}, "n_components must be"),
        ({"n_components": "many"}, "n_components must be"),
        ({"covariance_type": "round"}, "Unknown covariance_type 'round'"),
        ({"n_components": 6, "covariance_type": "full"}, "at least 24 distinct rows"),
        ({"tol": -1}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"n_init": 1.5}, "n_init must be"),
        ({"weights_init": [0.5, 0.6]}, "add up to 1"),
        ({"means_init": 3}, "means_init must have shape"),
        ({"means_init": np.zeros((2, 2))}, r"shape \(2, 3\)"),
        ({"covariances_init": np.eye(3)}, "explicit n_components and covariance_type"),
        ({"n_components": 2, "covariance_type": "tied", "precisions_init": -np.eye(3)}, "definite"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        GaussianMixture(**settings).fit(blobs(20)[0])
