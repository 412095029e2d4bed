"""On a large table the covariance structure is settled on all rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import special_ortho_group
from sklearn import mixture

from statenc import GaussianMixture
from statenc.ppl_models.covariances import STRUCTURES

N = 12_000


def drawn(kind, distance=10):
    rng = np.random.default_rng(0)
    scales = np.array([[1, 2, 0.5], [3, 1, 1], [0.3, 0.5, 1.5]])
    scales = scales[[0, 0, 0]] if kind == "tied" else scales
    axes = special_ortho_group.rvs(3, 3, rng)
    axes = {"full": axes, "tied": axes[[0, 0, 0]]}.get(kind, np.array([np.eye(3)] * 3))
    z = rng.integers(3, size=N)
    noise = np.einsum("ni,nij->nj", rng.normal(size=(N, 3)) * scales[z], axes[z])
    return distance * np.eye(3)[z] + noise


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize("distance", [10, 2])
def test_the_true_structure_is_found_at_scikit_learns_bic(kind, distance):
    X = drawn(kind, distance)
    fit = GaussianMixture(3, random_state=0).fit(X)
    peer = mixture.GaussianMixture(3, covariance_type=kind, tol=1e-7, max_iter=999, random_state=0)
    assert fit.covariance_type_ == kind
    assert fit.bic(X) < peer.fit(X).bic(X) + 0.1
    assert fit.selection_.bic[0] == pytest.approx(fit.bic(X))
    assert sorted(fit.selection_.covariance_type) == sorted(STRUCTURES)


@pytest.mark.parametrize("count", [5, [1, 5]])
def test_a_difference_too_slight_for_the_sample_still_counts(count):
    rng = np.random.default_rng(0)
    centres, z = rng.normal(size=(5, 8)) / 2, rng.integers(5, size=200_000)
    X = rng.normal(size=(len(z), 8))
    for k, centre in enumerate(centres):
        X[z == k] = X[z == k] @ (np.eye(8) + rng.normal(size=(8, 8)) * 0.3 / 8**0.5) + centre
    assert GaussianMixture(count, random_state=0).fit(X).covariance_type_ == "full"


def test_a_bound_is_the_loss_itself_when_the_groups_lie_apart():
    X = drawn("full", 30)
    listed = GaussianMixture(3, random_state=0).fit(X).selection_.set_index("covariance_type")
    for kind in ("tied", "diag"):
        peer = mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
        assert listed.rows[kind] == 0
        assert listed.log_likelihood[kind] == pytest.approx(N * peer.score(X), abs=0.01)


@pytest.mark.parametrize("count", [1, 3])
def test_blanks_categories_and_noise_come_along(count):
    X, rng = drawn("diag"), np.random.default_rng(0)
    X = X if count == 3 else rng.normal(size=X.shape)
    table = pd.DataFrame(X).mask(rng.random(X.shape) < 0.05)
    table["kind"] = np.where(X[:, 0] + 3 * rng.normal(size=N) > 4, "high", "low")
    fit = GaussianMixture(count, noise=True, random_state=0).fit(table)
    named = GaussianMixture(count, "diag", noise=True, random_state=0).fit(table)
    assert fit.bic(table) < named.bic(table) + 1


def test_a_table_of_categories_has_no_structure_to_settle():
    table = pd.DataFrame(np.random.default_rng(0).choice(list("abcdef"), (N, 8)))
    fit = GaussianMixture(2, ["full", "diag"], max_iter=3, random_state=0).fit(table)
    assert fit.n_components_ == 2


@pytest.mark.parametrize("seed", range(3))
def test_forecasts_are_on_the_scale_of_all_rows(seed):
    X = np.tile(drawn("diag"), (5, 1)) + np.random.default_rng(0).normal(size=(5 * N, 3))
    listed = GaussianMixture(range(3, 7), "diag", random_state=seed).fit(X).selection_
    [forecast] = listed.query("rows < 60_000").itertuples()
    actual = GaussianMixture(forecast.n_components, "diag", max_iter=30, random_state=0).fit(X)
    assert forecast.bic == pytest.approx(actual.bic(X), abs=600)  # uncorrected, its sd is 2,300
