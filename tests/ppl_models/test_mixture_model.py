import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_allclose
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceEnum_ELBO, config_enumerate
from scipy import special

from oracles.mixtures import (
    NUMBER,
    conditional,
    log_joint,
    moments,
    random_mixture,
    simulate,
)
from statenc.ppl_models import mixture
from statenc.ppl_models.mixture import BayesEncoder

# One structure for each layout of the parameters; the others differ only in their M-steps.
LAYOUTS = ["spherical", "diag", "tied", "full", "EII", "EEI"]
structures = pytest.mark.parametrize("covariance", LAYOUTS)


@pytest.fixture(autouse=True)
def private_store():
    with pyro.get_param_store().scope(), pyro.validation_enabled():
        torch.manual_seed(0)
        yield


def table(model, batch):
    return (model.prior().logits + model.decoder.log_prob(*batch[:2]).T).detach()


@structures
@pytest.mark.parametrize("blank", [0, 0.5])
def test_density_matches_scipy(covariance, blank, monkeypatch):
    monkeypatch.setattr(mixture, "CACHED", 200)
    model = random_mixture(covariance=covariance)
    batch = simulate(model, 40, blank)
    assert_allclose(table(model, batch), log_joint(model, batch), atol=1e-10)


@torch.no_grad()
def test_density_with_few_or_many_blanks_in_a_wide_row():
    model = random_mixture([NUMBER] * 32, k=2, spread=0.2)
    batch = simulate(model, 30, blank=0.5)
    blanks = (~batch.mask).sum(1)
    assert blanks.min() < 16 < blanks.max()
    assert_allclose(table(model, batch), log_joint(model, batch), atol=1e-9)


@structures
def test_a_row_of_blanks_has_probability_one(covariance):
    decoder = random_mixture(covariance=covariance).decoder
    x = torch.zeros(2, 8, dtype=torch.float64)
    assert_allclose(decoder.log_prob(x, x > 0).detach(), 0, atol=1e-12)


@pytest.mark.parametrize("shape", [(), (6,), (4, 6), (3, 1), (3, 1, 1)])
def test_labels_of_any_shape_pick_their_component(shape):
    model = random_mixture()
    batch, z = simulate(model, 6, blank=0.3), torch.randint(3, shape)
    expected = log_joint(model, batch) - model.prior().logits.numpy(force=True)
    rows = model.decoder(z, batch.mask)
    assert_allclose(rows.log_prob(batch.values).detach(), expected[np.arange(6), z.numpy()])
    assert rows.sample((2,)).shape == (2, *shape, 8)
    assert_allclose(rows.typical[..., [0, 2, 5, 7]].detach(), moments(model)[0][z.numpy()])


@structures
def test_draws_have_their_components_moments(covariance):
    model = random_mixture(covariance=covariance, spread=0.3)
    draws = Predictive(model, num_samples=200, parallel=True)(n=200)
    shares = draws["z"].flatten().bincount() / 200**2
    assert_allclose(shares, model.prior().probs.detach(), atol=0.01)
    rows = draws["x"][draws["z"] == 1].numpy()
    mean, spread = (moment[1] for moment in moments(model))
    assert_allclose(rows[:, [0, 2, 5, 7]].mean(0), mean, atol=0.05)
    assert_allclose(np.cov(rows[:, [0, 2, 5, 7]].T), spread, rtol=0.06, atol=0.06)
    _, binary, _, counts = model.decoder.parts
    assert rows[:, 3].mean() == pytest.approx(binary.probs[1, 0, 1].item(), abs=0.02)
    assert rows[:, 4].mean() == pytest.approx(counts.log_rate[1].exp().item(), abs=0.04)


@structures
def test_blanks_are_filled_from_their_conditional(covariance):
    model = random_mixture([NUMBER] * 4, k=2, covariance=covariance, spread=0.3)
    x, mask, _ = simulate(model, 5, blank=0.4)
    means = model.decoder.complete(x, mask)
    draws = model.decoder.complete(x.repeat(20_000, 1), mask.repeat(20_000, 1), draw=True)
    for k, i in np.ndindex(2, 5):
        mean, spread = conditional(*(m[k] for m in moments(model)), x[i].numpy(), mask[i].numpy())
        assert_allclose(means[k, i], mean, atol=1e-12)
        assert (draws[k, i::5][:, mask[i]] == x[i, mask[i]]).all()
        assert_allclose(draws[k, i::5].mean(0), mean, atol=0.05)
        assert_allclose(draws[k, i::5].T.cov(), spread, rtol=0.05, atol=0.05)


def test_the_guide_is_the_posterior():
    model = random_mixture()
    batch = simulate(model, 20, blank=0.3)
    probs = BayesEncoder(model).posterior(*batch[:2]).probs.detach()
    assert_allclose(probs, special.softmax(log_joint(model, batch), 1))


@structures
@pytest.mark.parametrize("enumerated", [True, False])
def test_the_pair_trains_under_svi(covariance, enumerated):
    truth = random_mixture(k=2, covariance=covariance)
    batch = simulate(truth, 200, blank=0.03, weighted=True)
    model = random_mixture(k=2, covariance=covariance, seed=1)
    guide = BayesEncoder(model)

    def score(model):
        return (table(model, batch).logsumexp(1) @ batch.weights / batch.weights.sum()).item()

    before, first = score(model), [p.detach().clone() for p in guide.parameters()]
    elbo = (TraceEnum_ELBO if enumerated else Trace_ELBO)(max_plate_nesting=1)
    program = config_enumerate(guide) if enumerated else guide
    svi = SVI(model, program, pyro.optim.Adam({"lr": 0.08}), elbo)
    for _ in range(40):
        svi.step(*batch)
    assert before < score(truth) - 0.8
    assert score(model) > score(truth) - 0.3
    assert not any(map(torch.equal, first, guide.parameters()))
