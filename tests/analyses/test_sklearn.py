"""scikit-learn's own contract, and its tools."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from statenc import VAE, Autoencoder, DenoisingAutoencoder, FactorModel, GaussianMixture

SMALL = {"hidden": (4,), "max_epochs": 2, "random_state": 0}
ESTIMATORS = [
    Autoencoder(**SMALL),
    DenoisingAutoencoder(**SMALL),
    VAE(score_draws=8, **SMALL),
    FactorModel(random_state=0),
    GaussianMixture(covariance_type="diag", n_init=2, max_iter=10, random_state=0),
]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)


def exceptions(estimator):
    if isinstance(estimator, FactorModel):
        return {}
    if isinstance(estimator, GaussianMixture):
        reason = (
            "The check takes whatever has predict_proba for a classifier, and wants one column for "
            "each class of y. A test below covers sparse rows."
        )
        return {f"check_estimator_sparse_{kind}": reason for kind in ("array", "matrix")}
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": "Repeated rows give other minibatches."
        for kind in ("dense", "sparse")
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=exceptions)
def test_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["transform", "score_samples"])
def test_a_vae_answers_for_each_row_alone(method):
    x = np.random.default_rng(0).uniform(0, 3, (20, 3))
    answer = getattr(VAE(**SMALL).fit(x), method)
    assert_allclose(np.concatenate([answer(row[None]) for row in x]), answer(x), atol=1e-5)


@each_estimator
def test_shuffled_rows_get_the_same_codes(estimator):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (21, 3))
    fit = clone(estimator).set_params(n_components=1).fit(x)
    for order in (rng.permutation(len(x)) for _ in range(30)):
        assert_allclose(fit.transform(x[order]), fit.transform(x)[order], rtol=1e-12)


@pytest.mark.parametrize("holder", [sparse.csr_array, sparse.coo_array, sparse.csc_matrix])
def test_a_mixture_takes_sparse_rows_as_it_takes_dense_ones(holder, penguins):
    x = penguins.select_dtypes("number").fillna(0).to_numpy()
    dense, packed = (clone(ESTIMATORS[-1]).fit(rows) for rows in (x, holder(x)))
    assert_allclose(packed.predict_proba(holder(x)), dense.predict_proba(x), atol=1e-9)
    assert (packed.predict(holder(x)) == dense.predict(x)).all()


@pytest.fixture(params=["frame", "array"])
def rows(request, penguins):
    table = penguins.drop(columns="species").set_axis(penguins.index[::-1])
    return table if request.param == "frame" else table.select_dtypes("number").to_numpy()


@each_estimator
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_pipeline_passes_on_the_codes(estimator, output, rows, penguins):
    estimator = clone(estimator).set_params(n_components=3)
    codes = clone(estimator).fit(rows).transform(rows)
    expected = LogisticRegression().fit(codes, penguins.species).predict_proba(codes)
    pipeline = make_pipeline(estimator, LogisticRegression()).set_output(transform=output)
    assert_allclose(pipeline.fit(rows, penguins.species).predict_proba(rows), expected, atol=1e-5)
    if output == "pandas":
        passed = pipeline[:-1].transform(rows)
        assert list(passed) == list(pipeline[:-1].get_feature_names_out()) == ["z1", "z2", "z3"]
        assert list(passed.index) == list(getattr(rows, "index", range(len(rows))))
        assert estimator.inverse_transform(passed).shape == rows.shape


@each_estimator
def test_a_grid_search_ranks_by_the_held_out_score(estimator, rows):
    train, test = next(KFold(3, shuffle=True, random_state=0).split(rows))
    search = GridSearchCV(estimator, {"n_components": [1, 2]}, cv=[(train, test)]).fit(rows)
    train, test = rows.take(train, axis=0), rows.take(test, axis=0)
    scores = [clone(estimator).set_params(n_components=k).fit(train).score(test) for k in (1, 2)]
    assert np.isfinite(scores).all()
    assert_allclose(search.cv_results_["mean_test_score"], scores)
    assert search.best_estimator_.n_components_ == 1 + np.argmax(scores)
