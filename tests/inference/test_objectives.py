import pytest
import torch
from torch.testing import assert_close

from oracles.latents import grid_log_joint
from oracles.pairs import pair
from statenc.inference.isolation import isolated
from statenc.inference.objectives import AnalyticElbo, Elbo, Iwae
from statenc.inference.replay import Replay
from statenc.ppl_models.guides import GUIDES


@pytest.fixture(autouse=True)
def _private():
    with isolated():
        yield


def flat_gradient(value, module):
    parts = torch.autograd.grad(value, list(module.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize("name", GUIDES)
@pytest.mark.parametrize("objective", [Elbo, AnalyticElbo])
def test_the_elbo_and_its_gradient_match_quadrature(name, objective):
    model, guide = pair(name)
    x = model(n=2).detach()
    z, joint, log_area = grid_log_joint(model, x, points=161, reach=8)
    log_q = guide.posterior(x).log_prob(z.expand(-1, 2, -1))
    expected = -((log_q + log_area).exp() * (joint - log_q)).sum()
    found = objective(20_000).differentiable_loss(model, guide, x)
    assert found.item() == pytest.approx(expected.item(), abs=0.04)
    exact = flat_gradient(expected, guide)
    assert (flat_gradient(found, guide) - exact).norm() < 0.06 * exact.norm()


def test_beta_warm_up_and_free_bits_act_on_the_closed_form_kl():
    model, guide = pair()
    x = model(n=4).detach()
    q = guide.posterior(x).base_dist
    each = (q.loc**2 + q.scale**2 - 1 - (q.scale**2).log()) / 2

    def loss(done=None, **settings):
        torch.manual_seed(0)
        return AnalyticElbo(5000, **settings).differentiable_loss(model, guide, x, done=done)

    assert_close(loss(beta=3) - loss(), 2 * each.sum())
    assert_close(loss(torch.tensor(0.1), warm_up=0.4) - loss(), -0.75 * each.sum())
    allowance = each.mean(0).mean().item()  # one dimension is above it, and one below
    expected = 4 * each.mean(0).clamp(min=allowance).sum() - each.sum()
    assert_close(loss(free_bits=allowance) - loss(), expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("name", GUIDES)
def test_iwae_approaches_the_evidence_with_row_weights_outside(name):
    model, guide = pair(name)
    guide.encoder.network.head.bias.data += 1  # wide enough for its weights to have a variance
    x, weights = model(n=3).detach(), torch.tensor([1.0, 5, 0.5])
    _, joint, log_area = grid_log_joint(model, x)
    expected = (joint.logsumexp(0) + log_area).float() @ weights / 6.5
    found = -Iwae(50_000).differentiable_loss(model, guide, x, None, weights) / 6.5
    assert found.item() == pytest.approx(expected.item(), abs=0.1)


@pytest.mark.parametrize(("name", "beta"), [("mean-field", 1), ("flow", 1), ("mean-field", 0.4)])
def test_doubly_reparameterised_gradients_are_unbiased(name, beta):
    class Naive(Elbo):
        def per_row(self, draws, done):
            terms = draws.terms
            return (terms.likelihood + beta * (terms.prior - terms.guide)).logsumexp(0)

    model, guide = pair(name)
    x, done = model(n=1).detach().expand(2000, -1), torch.tensor(beta / 2)
    ours, naive = (
        torch.stack(
            [
                flat_gradient(o.differentiable_loss(model, guide, x, done=done), guide)
                for _ in range(20)
            ]
        )
        for o in (Iwae(5, warm_up=0.5), Naive(5))
    )
    error = ((ours.var(0) + naive.var(0)).sum() / 20) ** 0.5
    assert (ours.mean(0) - naive.mean(0)).norm() < 2 * error < 0.1 * naive.mean(0).norm()


def test_doubly_reparameterised_gradients_have_no_noise_at_the_posterior():
    model, guide = pair()
    for head in (model.decoder.network.head, guide.encoder.network.head):
        head.weight.data.zero_()  # x says nothing of z, so the posterior is the prior
    guide.encoder.network.head.bias.data = guide.describe(torch.ones(2))
    x = model(n=5).detach()
    assert flat_gradient(Iwae().differentiable_loss(model, guide, x), guide).norm() < 1e-4
    assert flat_gradient(Elbo(5).differentiable_loss(model, guide, x), guide).norm() > 0.1


@pytest.mark.parametrize("name", GUIDES)
@pytest.mark.parametrize(
    "objective", [AnalyticElbo(2, 2, 0.5, 0.1), Iwae(warm_up=0.5)], ids=["beta", "iwae"]
)
def test_every_objective_is_replayed(name, objective):
    model, guide = pair(name)

    def step(done, x):
        loss = objective.differentiable_loss(model, guide, x, done=done)
        return loss.detach(), flat_gradient(loss, guide)

    replay = Replay(step, [model, guide])
    for done in (0.0, 0.2):
        replay(torch.tensor(done), model(n=8).detach())
    assert replay.eager_because is None
