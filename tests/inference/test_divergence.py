"""A run that diverges recovers, and the full-rank guide gives it no cause to."""

import math

import pytest
import torch
from scipy import stats

from statenc.inference.isolation import isolated
from statenc.inference.svi import Phase, Recipe, train
from statenc.ppl_models.guides import FullRank


def test_a_full_rank_draw_has_its_density_however_steep_the_shear():
    guide = FullRank(18, lambda size: None)
    with isolated():
        h = torch.cat([torch.zeros(1, 36), 300 * torch.randn(1, guide.size() - 36)], 1)
        q = guide.family(h).expand((4000, 1))
        found = -q.log_prob(q.rsample()).mean()
    # A shear has determinant 1, so the entropy is that of the scales alone.
    assert found == pytest.approx(18 * stats.norm(0, math.log(2)).entropy(), abs=0.2)


def test_a_full_rank_draw_has_the_density_of_a_gaussian():
    guide = FullRank(3, lambda size: None)
    with isolated():
        q = guide.family(torch.randn(1, guide.size()))
        z = q.rsample((5,))
    law = stats.multivariate_normal(q.mean[0], q.covariance_matrix[0])
    assert q.log_prob(z)[:, 0].tolist() == pytest.approx(law.logpdf(z[:, 0]), abs=1e-3)


def test_a_batch_whose_gradient_is_not_finite_is_skipped():
    a = torch.zeros(1, requires_grad=True)
    batches = [(torch.tensor(value),) for value in (1.0, 1.0, math.nan)]
    run = train(lambda _, x: (a - x).square().sum(), [Phase([a])], batches, Recipe(400, 0.05))
    assert a.item() == pytest.approx(1, abs=0.01)
    assert run.setbacks == 0


@pytest.mark.parametrize(
    "barrier",
    [lambda a: a.sqrt().log() * 2, lambda a: torch.linalg.cholesky(a[None]).log() * 2],
    ids=["not finite", "singular"],
)
def test_a_run_that_overshoots_goes_back_and_on_more_slowly(barrier):
    a = torch.ones(1, requires_grad=True)
    run = train(lambda _: (20 * a - barrier(a)).sum(), [Phase([a])], [()], Recipe(1000, 0.5))
    assert run.setbacks > 0
    assert a.item() == pytest.approx(1 / 20, abs=0.005)


def test_a_collapse_that_stays_finite_is_undone():
    a, shocks = torch.zeros(1, requires_grad=True), iter([False, False, True])

    def scores():
        if next(shocks, False):
            a.data.fill_(1e4)
        return (-((a.item() - 3) ** 2),) * 3

    run = train(lambda _: (a - 3).square().sum(), [Phase([a])], [()], Recipe(1000, 0.02), scores)
    assert run.setbacks == 1
    assert a.item() == pytest.approx(3, abs=0.3)
