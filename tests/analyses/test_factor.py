import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA, FactorAnalysis

from oracles.latents import linear_rows
from statenc import FactorModel, InputError


def covariance(model):
    return model.components_.T @ model.components_ + np.diag(model.noise_variance_)


def marginal_log_density(x, mean, cov):
    scores = np.zeros(len(x))
    for seen in np.unique(~np.isnan(x), axis=0):
        rows = (np.isnan(x) != seen).all(1)
        if seen.any():
            normal = stats.multivariate_normal(mean[seen], cov[np.ix_(seen, seen)])
            scores[rows] = normal.logpdf(x[rows][:, seen])
    return scores


def test_evidence_and_posterior_are_exact_with_blanks():
    x = linear_rows(200) * [1, 10, 0.1, 1, 100, 1] + 5
    model = FactorModel(2).fit(x)
    pull = model.components_ @ np.linalg.inv(covariance(model))
    assert_allclose(model.transform(x), (x - model.mean_) @ pull.T, atol=1e-9)
    x[np.random.default_rng(0).random(x.shape) < 0.3] = np.nan
    expected = marginal_log_density(x, model.mean_, covariance(model))
    assert_allclose(model.score_samples(x), expected, atol=1e-9)
    readings = model.diagnose(x[:10])
    assert_allclose(readings.gap, 0, atol=1e-9)
    assert (readings.khat == -np.inf).all()


@pytest.mark.parametrize("k", [1, 2, 3])
def test_likelihood_is_at_least_that_of_scikit_learn(k):
    x = load_wine().data
    peer = FactorAnalysis(k, tol=1e-7, max_iter=5000, svd_method="lapack").fit(x)
    assert FactorModel(k, random_state=0).fit(x).score(x) >= peer.score(x) - 1e-6


def test_isotropic_noise_is_probabilistic_pca(cases):
    x = pd.read_csv(cases / "vae_257_rows.csv")
    model = FactorModel(2, noise="isotropic").fit(x)
    assert model.score(x) == pytest.approx(-6.068723798010092, abs=1e-8)
    assert_allclose(model.noise_variance_, PCA(2).fit(x).noise_variance_ * 256 / 257, rtol=1e-4)


def test_a_wide_table_reaches_the_closed_form():
    x = linear_rows(300, columns=120, latent=5)
    variances = np.linalg.eigvalsh(np.cov(x.T, ddof=0))[::-1]
    variances[5:] = variances[5:].mean()
    expected = -np.log(2 * np.pi * np.e * variances).sum() / 2
    assert FactorModel(5, noise="isotropic").fit(x).score(x) == pytest.approx(expected, abs=1e-6)


def test_with_blanks_no_optimiser_improves_the_fit():
    x = linear_rows(150, columns=4, latent=1)
    x[x[:, 0] > 0, 1] = np.nan
    x[::5, 2] = np.nan
    model = FactorModel(1).fit(x)

    def cost(free):
        mean, loadings, log_noise = free.reshape(3, 4)
        cov = np.outer(loadings, loadings) + np.diag(np.exp(log_noise))
        return -marginal_log_density(x, mean, cov).mean()

    start = np.concatenate([model.mean_, model.components_[0], np.log(model.noise_variance_)])
    assert model.score(x) == pytest.approx(-optimize.minimize(cost, start).fun, abs=1e-6)
    assert model.history_.train.is_monotonic_increasing
    assert model.history_.train.iloc[-1] == pytest.approx(model.score(x))


def test_auto_finds_the_number_of_factors():
    assert FactorModel().fit(linear_rows(500, columns=12, latent=3)).n_components_ == 3


def test_weights_count_as_repeated_rows():
    x, weights = linear_rows(60), np.arange(60) % 3
    repeated = FactorModel(2).fit(x.repeat(weights, 0)).score_samples(x)
    assert_allclose(
        FactorModel(2).fit(x, sample_weight=weights).score_samples(x), repeated, atol=1e-3
    )


def test_a_text_column_adds_its_own_frequencies():
    table = pd.DataFrame(linear_rows(400), columns=list("abcdef"))
    mixed = table.assign(kind=["x", "y", "z", "z"] * 100)[["a", "kind", *"bcdef"]]
    gain = FactorModel(2).fit(mixed).score(mixed) - FactorModel(2).fit(table).score(table)
    assert gain == pytest.approx(-stats.entropy([1, 1, 2]), abs=1e-4)


def test_too_many_factors_are_refused():
    with pytest.raises(InputError, match="more than the 6 columns"):
        FactorModel(7).fit(linear_rows(50))


@pytest.mark.parametrize("rotation", ["varimax", "quartimax"])
def test_rotation_matches_scikit_learn_and_changes_only_the_axes(rotation):
    x = stats.zscore(load_wine().data)
    types = dict.fromkeys(range(13), "continuous")
    plain = FactorModel(3, column_types=types).fit(x)
    model = FactorModel(3, rotation=rotation, column_types=types, random_state=0).fit(x)
    peer = FactorAnalysis(3, rotation=rotation, svd_method="lapack", tol=1e-7, max_iter=9999)
    peer = peer.fit(x).components_
    peer = peer[np.argsort(-np.square(peer).sum(1))]
    peer *= np.sign(peer[range(3), np.abs(peer).argmax(1)])[:, None]
    assert_allclose(model.components_, peer, atol=5e-3)
    assert_allclose(model.score_samples(x), plain.score_samples(x), atol=1e-3)
    pull = model.components_ @ np.linalg.inv(covariance(model))
    assert_allclose(model.transform(x), (x - model.mean_) @ pull.T, atol=1e-9)

    units = np.geomspace(0.1, 100, 13)
    other = FactorModel(3, rotation=rotation, column_types=types, random_state=1)
    other.fit(x[:, ::-1] * units)
    assert_allclose((other.components_ / units)[:, ::-1], model.components_, atol=1e-4)


def test_no_factors_are_independent_columns():
    x = linear_rows(200)
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    model, mean = FactorModel(0).fit(x), np.nanmean(x, 0)
    expected = np.nansum(stats.norm(mean, np.nanstd(x, 0)).logpdf(x), 1)
    assert_allclose(model.score_samples(x), expected, atol=1e-3)
    assert model.transform(x).shape == (200, 0)
    assert_allclose(model.inverse_transform(model.transform(x))[0], mean, atol=1e-6)


def test_a_table_without_numbers_has_no_factors():
    table = pd.DataFrame({"colour": list("rrrgbb") * 10, "shape": list("xxy") * 20})
    model = FactorModel().fit(table)
    assert model.n_components_ == 0
    assert model.score_samples(table)[0] == pytest.approx(np.log(30.5 / 61.5 * 40.5 / 61))
    with pytest.raises(InputError, match="need columns of numbers"):
        FactorModel(1).fit(table)
