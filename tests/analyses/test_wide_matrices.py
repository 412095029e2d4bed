"""Stacks of large matrices, on two threads, where torch's LU fails."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import statenc
from statenc.ppl_models.matrices import inverted, log_det

D = 160


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_inverses_and_determinants():
    roots = np.random.default_rng(0).normal(size=(4, D, 2 * D))
    matrices = torch.from_numpy(roots @ roots.mT)
    inverses, log_dets = inverted(matrices)
    assert_allclose(inverses, np.linalg.inv(matrices), atol=1e-12)
    assert_allclose([log_dets, log_det(matrices)], [np.linalg.slogdet(matrices)[1]] * 2)


def test_many_factors_score_rows_with_blanks():
    X = np.random.default_rng(0).normal(size=(600, D + 40))
    factors = statenc.FactorModel(D, noise="isotropic").fit(X)
    rows = X[:4].copy()
    rows[:, 0] = np.nan
    covariance = factors.components_.T @ factors.components_ + np.diag(factors.noise_variance_)
    expected = stats.multivariate_normal(factors.mean_[1:], covariance[1:, 1:]).logpdf(rows[:, 1:])
    assert_allclose(factors.score_samples(rows), expected)
