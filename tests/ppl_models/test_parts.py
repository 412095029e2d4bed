"""What every entry of a name table must do."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from oracles.pairs import mixed_rows, pair
from statenc.ppl_models.data import Feature
from statenc.ppl_models.guides import GUIDES
from statenc.ppl_models.layers import Linear
from statenc.ppl_models.likelihoods import LIKELIHOODS

SUPPORT = {  # points, and the width of each
    "continuous": (torch.linspace(-200, 200, 400_001), 1e-3),
    "proportion": (torch.arange(0.5, 1e5) / 1e5, 1e-5),
    "binary": (torch.arange(2.0), 1),
    "categorical": (torch.arange(4.0), 1),
    "ordinal": (torch.arange(4.0), 1),
    "count": (torch.arange(2000.0), 1),
}


def one_column(name):
    kind = LIKELIHOODS[name].kinds[0]
    levels = {"binary": 2, "categorical": 4, "ordinal": 4}.get(kind, 0)
    return LIKELIHOODS[name]([Feature(kind, levels, step=0.01)]), *SUPPORT[kind]


@pytest.mark.parametrize("name", LIKELIHOODS)
@pytest.mark.parametrize("output", [-2.0, 0.0, 1.5])
@torch.no_grad()
def test_likelihood_sums_to_one_and_draws_follow_it(name, output):
    torch.manual_seed(0)
    likelihood, points, width = one_column(name)
    cells = likelihood(output * torch.linspace(1, 0.5, likelihood.per_column))
    mass = cells.log_prob(points[:, None])[:, 0].double().exp() * width
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    draws = cells.sample((20_000,)).double()
    mean = float(mass @ points.double())
    assert abs(draws.mean() - mean) < 4 * draws.std() / 141
    if not likelihood.levels:
        assert likelihood.typical(cells) == pytest.approx(mean, abs=2e-3)


@pytest.mark.parametrize("name", ["categorical", "ordinal"])
def test_start_gives_the_observed_shares(name):
    likelihood, levels, _ = one_column(name)
    x = levels.repeat_interleave(torch.tensor([100, 600, 50, 250]))[:, None]
    shares = likelihood(likelihood.start(x, torch.ones_like(x))).probs.detach()
    assert_allclose(shares[0], [0.1, 0.6, 0.05, 0.25], atol=1e-3)


@pytest.mark.parametrize("name", ["gaussian", "gaussian-predicted", "student-t"])
def test_a_learned_scale_stays_above_half_the_recording_step(name):
    likelihood, *_ = one_column(name)
    likelihood.log_sd.data.fill_(-50)
    assert likelihood(torch.zeros(likelihood.per_column)).scale.item() == pytest.approx(0.005)


@pytest.mark.parametrize("name", GUIDES)
@pytest.mark.parametrize("latent", [1, 2])
@torch.no_grad()
def test_guide_is_a_density_that_its_draws_and_mean_follow(name, latent):
    model, guide = pair(name, latent)
    posterior = guide.posterior(*mixed_rows(model, 1)[:2])
    axis = torch.linspace(-9, 9, 361)
    grid = torch.cartesian_prod(*[axis] * latent).reshape(-1, 1, latent)
    mass = posterior.log_prob(grid).exp() * 0.05**latent
    assert mass.sum() == pytest.approx(1, abs=5e-3)
    z = posterior.sample((20_000,))
    drawn_with = posterior.log_prob(z)
    assert_allclose(drawn_with, posterior.log_prob(z.clone()), atol=1e-3)
    assert_allclose(z.mean(0), (mass[..., None] * grid).sum(0), atol=0.05)
    assert_allclose(z.square().mean(0), (mass[..., None] * grid.square()).sum(0), rtol=0.08)
    assert_allclose(posterior.mean, z.mean(0), atol=0.06)


@torch.no_grad()
def test_a_row_of_mixed_cells_scores_as_scipy_does():
    model, _ = pair()
    x, mask, _ = mixed_rows(model, 20)
    z = torch.randn(20, 2)
    h = model.decoder.network(z).double().numpy()  # two numbers, three levels, a flag, a count
    levels = np.exp(h[:, 2:5]) / np.exp(h[:, 2:5]).sum(1, keepdims=True)
    cells = [
        stats.norm(h[:, 0]).logpdf(x[:, 0]),
        np.log(levels[np.arange(20), x[:, 1].long()]),
        stats.bernoulli(1 / (1 + np.exp(-h[:, 5]))).logpmf(x[:, 2]),
        stats.norm(h[:, 1]).logpdf(x[:, 3]),
        stats.nbinom(1, 1 / (1 + np.exp(h[:, 6]))).logpmf(x[:, 4]),
    ]
    expected = np.stack(cells, 1) * mask.numpy()
    assert_allclose(model.decoder(z, mask).cell_log_prob(x), expected, atol=1e-5)
    assert_allclose(model.decoder(z, mask).log_prob(x), expected.sum(1), atol=1e-5)


def test_what_a_blank_cell_holds_changes_nothing():
    model, guide = pair()
    x, mask, _ = mixed_rows(model, 20)
    assert torch.equal(guide.encoder(x, mask), guide.encoder(x.masked_fill(~mask, 1), mask))


def test_a_large_linear_layer_has_the_values_and_gradients_of_torch():
    torch.manual_seed(0)
    layer, x = Linear(300, 200), torch.randn(128, 300, requires_grad=True)
    inputs = [x, *layer.parameters()]
    ours, theirs = layer(x), torch.nn.functional.linear(*inputs)
    found, expected = (torch.autograd.grad(y.sin().sum(), inputs) for y in (ours, theirs))
    torch.testing.assert_close([ours, *found], [theirs, *expected], atol=1e-4, rtol=1e-4)
