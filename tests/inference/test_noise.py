import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from statenc.inference.isolation import isolated
from statenc.inference.noise import row_draws, starts_from_plain_noise
from statenc.ppl_models.data import Batch
from statenc.ppl_models.guides import GUIDES

ROWS = Batch(torch.tensor([[1.0], [2.0], [3.0]]))
LAWS = [
    (lambda a: dist.Normal(a, 2), stats.norm(2, 2)),
    (lambda a: dist.Laplace(a, 2), stats.laplace(2, 2)),
    (lambda a: dist.Gamma(a, 1), stats.gamma(2)),
    (lambda a: dist.StudentT(a), stats.t(2)),
    (lambda a: dist.Uniform(0 * a, a), stats.uniform(0, 2)),
]


@pytest.mark.parametrize(("family", "expected"), LAWS)
def test_a_rows_draws_have_its_law_whatever_stands_beside_it(family, expected):
    def drawn(batch):
        with isolated():
            return row_draws(lambda rows: family(batch.values[rows]).to_event(1), batch, 2000, 0)

    z = drawn(ROWS)[:, 1]
    assert z.equal(drawn(ROWS.take(slice(1, 2)))[:, 0])
    assert stats.kstest(z[:, 0], expected.cdf).pvalue > 0.001


@pytest.mark.parametrize("name", GUIDES)
def test_no_built_in_guide_needs_to_be_drawn_row_by_row(name):
    with isolated():
        guide = GUIDES[name](2, lambda size: None)
        assert starts_from_plain_noise(guide.family(torch.zeros(3, guide.size())), ROWS)
