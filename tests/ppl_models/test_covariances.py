import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import optimize

from statenc.ppl_models.components import SMOOTHING, Tables
from statenc.ppl_models.covariance_steps import lifted
from statenc.ppl_models.covariances import SPELLINGS


def test_names_and_codes_agree():
    pairs = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
    assert all(SPELLINGS[name] is SPELLINGS[code] for name, code in pairs.items())


@pytest.mark.parametrize("floor", [(0.5, 0.1, 2.0), (1.0, 0.0, 1.0)])
@pytest.mark.parametrize("rank", [2, 3])
def test_the_floored_covariance_is_the_constrained_optimum(floor, rank):
    half = np.random.default_rng(0).normal(size=(3, rank))
    spread = half @ half.T

    def allowed(entries):
        return np.diag(floor) + entries.reshape(3, 3) @ entries.reshape(3, 3).T

    def loss(entries):
        covariance = allowed(entries)
        return np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, spread))

    best = allowed(optimize.minimize(loss, np.eye(3).ravel(), jac="3-point", tol=1e-12).x)
    found = lifted(torch.tensor(spread)[None], torch.tensor(floor, dtype=torch.float64))
    assert not np.allclose(best, spread, atol=0.01)
    assert_allclose(found[0], best, atol=1e-5)


def test_the_floor_leaves_an_ill_conditioned_covariance_alone():
    spread = torch.tensor([[[1, 1 - 1e-10], [1 - 1e-10, 1]], [[0, 0], [0, 0]]], dtype=torch.float64)
    found = lifted(spread, torch.full((2,), 1e-12, dtype=torch.float64))
    assert torch.equal(found[0], spread[0])
    assert_allclose(found[1], 1e-12 * np.eye(2), atol=1e-24)


@torch.no_grad()
def test_an_unseen_level_gets_the_floor_and_the_rest_keep_their_ratio():
    tables = Tables([0], k=2, levels=3).double()
    seen = torch.tensor([[6.0, 0, 2], [1, 2, 5]], dtype=torch.float64)
    tables.maximise(seen.sum(1), seen)
    floor = SMOOTHING / 3
    expected = [[0.75 * (1 - floor), floor, 0.25 * (1 - floor)], [1 / 8, 2 / 8, 5 / 8]]
    assert_allclose(tables.probs[:, 0], expected, rtol=1e-12)
