import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from oracles.latents import quadrature_evidence
from oracles.pairs import mixed_rows, pair
from statenc import InputError
from statenc.inference.isolation import isolated
from statenc.inference.log_weights import measure
from statenc.inference.psis import effective_sample_size, pareto_khat
from statenc.ppl_models.data import Batch
from statenc.ppl_models.guides import GUIDES, MeanField


def test_khat_and_effective_size_match_r(cases):
    """The values are those of `loo::psis` 2.5.1."""
    weights = torch.tensor(pd.read_csv(cases / "psis.csv").to_numpy())
    assert_allclose(pareto_khat(weights), [0.228689, 0.524027, 0.817724, 1.173607], atol=1e-6)
    expected = [1943.829294, 1252.896536, 299.34271, 8.786343]
    assert_allclose(effective_sample_size(weights), expected, rtol=1e-6)


def test_khat_tells_exact_degenerate_and_broken_weights_apart():
    noise = torch.randn(1000, generator=torch.Generator().manual_seed(0))
    weights = torch.stack([noise, noise * 0 - 7, noise * 1e4, noise], 1)
    weights[5, 3] = math.nan
    usual, exact, degenerate, broken = pareto_khat(weights).tolist()
    assert 0 < usual < 0.7 and exact == -math.inf and degenerate == math.inf and math.isnan(broken)
    with pytest.raises(InputError, match="at least 25"):
        pareto_khat(weights[:10])


@given(st.floats(-1e4, 1e4), st.integers(0, 100))
def test_khat_ignores_a_shift_and_the_order_of_draws(shift, seed):
    weights = torch.tensor(np.random.default_rng(seed).normal(size=(200, 2)))
    assert_allclose(pareto_khat(weights.flip(0) + shift), pareto_khat(weights), atol=1e-6)


class Wide(MeanField):
    def family(self, h):
        return super().family(h * 0 + torch.tensor([0, 0, 1.8546, 1.8546]))  # N(0, 2²)


def test_readings_agree_with_each_other_and_with_closed_forms():
    with isolated():
        model, guide = pair(Wide)
        batch = Batch(model(n=5).detach())
        found = measure(model, guide, batch, draws=40_000, seed=0)
        assert_allclose(found.log_evidence, quadrature_evidence(model, batch.values), atol=0.03)
    assert_allclose(found.rate, 2 * 0.807, atol=0.05)
    assert_allclose(found.entropy, math.log(2 * math.pi * math.e * 4), atol=0.02)
    assert_allclose(found.elbo, found.reconstruction - found.rate)
    assert_allclose(found.elbo, found.energy + found.entropy)
    assert_allclose(found.elbo, found.log_evidence - found.gap)
    assert (found.gap > 0).all()


@pytest.mark.parametrize("name", GUIDES)
def test_a_row_gets_its_own_draws_whatever_its_neighbours_or_weight(name):
    with isolated():
        model, guide = pair(name)
        batch = mixed_rows(model, 30)
        together = measure(model, guide, batch, 1500, seed=3).elbo
        few = batch.take(torch.tensor([17, 2]))._replace(weights=None)
        assert_allclose(measure(model, guide, few, 1500, seed=3).elbo, together[[17, 2]], atol=1e-4)
        assert not np.allclose(measure(model, guide, few, 1500, seed=4).elbo, together[[17, 2]])
