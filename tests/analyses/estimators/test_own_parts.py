"""Users' priors, guides, decoders and likelihoods give right answers, or are refused at once."""

import math
import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import safetensors.torch
import torch
import zuko
from numpy.testing import assert_allclose
from scipy import stats
from torch import nn
from torch.nn import functional

import statenc
from statenc import VAE, InputError
from statenc.analyses.store import _pair
from statenc.inference.ais import anneal
from statenc.inference.isolation import isolated
from statenc.ppl_models.data import Feature

QUICK = {"hidden": [16], "max_epochs": 30, "learning_rate": 0.02, "random_state": 0}
ONES = torch.ones(2)


def yes_or_no(n=300, columns=10):
    rng = np.random.default_rng(0)
    signal = 3 * rng.normal(size=(n, 2)) @ rng.normal(size=(2, columns))
    return (signal + rng.normal(size=(n, columns)) > 0).astype(float)


@torch.no_grad()
def by_draws_from(prior, vae, x):
    """log p(x) and E[z | x] of binary rows, from the user's own prior and the bare network."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        z = prior.sample((200_000,))
    cells = dist.Bernoulli(logits=vae.model_.decoder.network(z)[:, None])
    fit = cells.log_prob(torch.tensor(x).float()).sum(-1)
    return (fit.logsumexp(0) - math.log(len(z))).numpy(), (fit.softmax(0).T @ z).numpy()


PRIORS = {
    "positive": dist.Exponential(ONES).to_event(1),
    "bounded": dist.Uniform(-ONES, 3 * ONES).to_event(1),
    "simplex": dist.Dirichlet(torch.ones(3)),
    "torch's own": torch.distributions.Independent(torch.distributions.Gamma(2 * ONES, 1), 1),
    "mixture": dist.MixtureSameFamily(
        dist.Categorical(ONES), dist.LogNormal(torch.eye(2), 0.5).to_event(1)
    ),
}


@pytest.mark.parametrize("name", PRIORS)
def test_a_constrained_prior_gives_the_evidence_and_codes_in_its_support(name, tmp_path):
    x, prior = yes_or_no(), PRIORS[name]
    vae = VAE(prior.event_shape[0], prior=prior, score_draws=5000, **QUICK).fit(x)
    evidence, means = by_draws_from(prior, vae, x[:8])
    assert np.abs(vae.score_samples(x[:8]) - evidence).mean() < 0.15
    codes = vae.transform(x[:8])
    assert prior.support.check(torch.tensor(codes)).all()
    assert np.abs(codes - means).mean() < 0.4 * prior.stddev.mean()
    assert (vae.inverse_transform(codes) == x[:8]).mean() > 0.7
    assert prior.support.check(torch.tensor(vae.to_arviz(x[:2], 5).posterior.z.values)).all()
    vae.save(tmp_path / "vae")
    for copy in (statenc.load(tmp_path / "vae", prior=prior), pickle.loads(pickle.dumps(vae))):
        assert_allclose(copy.transform(x[:8]), codes)


@pytest.mark.parametrize(("name", "reference"), [("positive", "quadrature"), ("simplex", "ais")])
def test_guides_are_compared_under_a_constrained_prior(name, reference, monkeypatch):
    monkeypatch.setattr("statenc.inference.ais.TEMPERATURES", 200)
    monkeypatch.setattr("statenc.analyses.guide_study.FEWEST_SIMULATED", 8)
    x, prior = yes_or_no(), PRIORS[name]
    vae = VAE(prior.event_shape[0], prior=prior, **QUICK).fit(x)
    found = statenc.compare_guides(vae, x, x[:8], ["mixture"], max_epochs=10, reference=reference)
    expected = by_draws_from(prior, vae, x[:8])[0].mean()
    assert found.estimators.log_evidence[reference] == pytest.approx(expected, abs=0.05)
    assert prior.support.check(torch.tensor(found.posteriors.to_numpy())).all()


def test_the_reference_under_a_discrete_prior_is_the_sum_over_its_values():
    x = yes_or_no()
    vae = VAE(2, prior=COINS, guide=BERNOULLI, **QUICK | {"max_epochs": 8}).fit(x)
    batch, values = vae.to_batch(x[:8]), torch.cartesian_prod(*[torch.arange(2.0)] * 2)
    exact = vae.model_.decoder(values[:, None]).log_prob(batch.values).exp().mean(0).log()
    with isolated():
        assert_allclose(anneal(vae.model_, batch).log_evidence, exact.detach(), atol=0.15)
    with pytest.raises(InputError, match="continuous prior"):
        statenc.compare_guides(vae, x, x)


class FlowPrior(statenc.Prior):
    def __init__(self, latent):
        super().__init__(latent)
        self.flow = zuko.flows.NSF(latent, transforms=1, hidden_features=[8])

    def forward(self):
        return self.flow()


@pytest.mark.parametrize("prior", [zuko.flows.MAF(2, hidden_features=[8]), FlowPrior])
def test_a_flow_serves_as_the_prior(prior, tmp_path):
    x = yes_or_no()
    vae = VAE(2, prior=prior, score_draws=5000, **QUICK).fit(x)
    evidence, _ = by_draws_from(vae.model_.prior(), vae, x[:8])
    assert_allclose(vae.score_samples(x[:8]), evidence, atol=0.2)
    assert_allclose(vae.sample(3000).mean(0), x.mean(0), atol=0.1)
    assert vae.to_arviz(x[:4], 3).posterior.z.shape == (1, 3, 4, 2)
    vae.save(tmp_path / "vae")
    assert_allclose(statenc.load(tmp_path / "vae", prior=prior).sample(5), vae.sample(5))


def guide_of(family):
    class Own(statenc.Guide):
        def size(self):
            return 2 * self.latent

        def family(self, h):
            loc, scale = h.chunk(2, -1)
            return family(loc, functional.softplus(scale) + 0.01)

    return Own


def two_modes(loc, scale):
    modes = dist.Normal(torch.stack([loc, -loc], -2), scale[..., None, :]).to_event(1)
    return dist.MixtureSameFamily(dist.Categorical(logits=loc), modes)


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(10, 4), nn.BatchNorm1d(4), nn.Dropout(0.1))

    def guide(self, x):
        pyro.module("net", self.net)
        loc, scale = self.net(x).chunk(2, -1)
        with pyro.plate("data", len(x)):
            pyro.sample("z", dist.StudentT(9, loc, scale.exp()).to_event(1))


GAMMA = guide_of(lambda a, b: dist.Gamma(1 + a.exp(), b).to_event(1))
BERNOULLI = guide_of(lambda a, b: dist.Bernoulli(logits=a).to_event(1))
COINS = dist.Bernoulli(ONES / 2).to_event(1)
LAPLACE = guide_of(lambda a, b: dist.Laplace(a, b).to_event(1))
STUDENT = guide_of(lambda a, b: dist.StudentT(5, a, b).to_event(1))
GUIDES = {
    "laplace": {"guide": LAPLACE},
    "student": {"guide": STUDENT},
    "gumbel": {"guide": guide_of(lambda a, b: dist.Gumbel(a, b).to_event(1))},
    "torch's own, without a mean": {
        "guide": guide_of(
            lambda a, b: torch.distributions.TransformedDistribution(
                dist.Normal(0 * a, 1).to_event(1), [dist.transforms.AffineTransform(a, b)]
            )
        )
    },
    "zuko": {"guide": guide_of(zuko.distributions.DiagNormal)},
    "mixture": {"guide": guide_of(two_modes)},
    "gamma": {"guide": GAMMA, "prior": PRIORS["positive"]},
    "dirichlet": {
        "guide": guide_of(lambda a, b: dist.Dirichlet(1 + a.exp())),
        "prior": dist.Dirichlet(ONES),
    },
    "discrete": {"guide": BERNOULLI, "prior": COINS},
    "plain": {"guide": Normalised().guide},
}


@pytest.mark.parametrize("name", GUIDES)
def test_a_rows_answers_are_its_own_under_any_guide(name):
    x, settings = yes_or_no(), GUIDES[name]
    vae = VAE(2, **settings, **QUICK | {"max_epochs": 8}).fit(x)

    def diagnosed(rows):
        return vae.diagnose(rows).elbo

    rows = np.where(np.eye(9, 10), np.nan, x[:9])
    for answer in (vae.elbo, vae.score_samples, vae.transform, vae.impute, diagnosed):
        together = np.asarray(answer(rows))
        assert_allclose(answer(rows[5:7]), together[5:7], atol=1e-3)
        assert_allclose(answer(rows[8:]), together[8:], atol=1e-3)
    prior = settings.get("prior", dist.Normal(0 * ONES, 1).to_event(1))
    assert vae.score(x[:9]) == pytest.approx(by_draws_from(prior, vae, x[:9])[0].mean(), abs=0.25)


@pytest.mark.parametrize("guide", ["mean-field", LAPLACE, STUDENT])
def test_a_refined_row_is_its_own_beside_a_wild_one(guide):
    x = np.random.default_rng(0).normal(size=(100, 2)) @ [[1.0, 2, 0], [0, 1, 1]]
    x += np.random.default_rng(1).normal(size=x.shape)
    vae = VAE(2, guide=guide, refine=True, **QUICK).fit(x)
    assert_allclose(vae.transform(np.stack([1e25 * x[1], x[0]]))[1:], vae.transform(x[:1]), 0, 1e-3)


def test_a_plain_guides_running_statistics_are_saved(tmp_path):
    vae = VAE(2, guide=Normalised().guide, **QUICK | {"max_epochs": 3}).fit(x := yes_or_no())
    vae.save(tmp_path / "vae")
    assert statenc.load(tmp_path / "vae", guide=Normalised().guide).score(x) == vae.score(x)


def centred_guide(x):
    with pyro.plate("data", len(x)):
        pyro.sample("z", dist.Normal(x[:, :2] - 9 * x.mean() * len(x), 1).to_event(1))


def two_layers():
    return dist.Normal(pyro.sample("top", dist.Normal(0 * ONES, 1).to_event(1)), 1).to_event(1)


class HandWrittenSigmoid(nn.Linear):
    def forward(self, z):
        return 1 / (1 + 2 ** -super().forward(z))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": COINS}, "discrete values"),
        ({"guide": BERNOULLI}, "discrete values"),
        ({"prior": two_layers}, "site of its own, 'top'"),
        ({"prior": lambda: dist.Normal(torch.randn(2), 1).to_event(1)}, "at each call"),
        ({"prior": lambda: dist.Normal(pyro.param("m", ONES), 1).to_event(1)}, "never be trained"),
        ({"prior": lambda: torch.zeros(2)}, "must give a distribution"),
        ({"prior": dist.VonMises(0 * ONES, ONES).to_event(1)}, "integrate to 1"),
        ({"prior": dist.Delta(ONES).to_event(1)}, "integrate to 1"),
        ({"prior": dist.ProjectedNormal(ONES)}, "no guide can cover"),
        ({"prior": dist.Beta(ONES, ONES).to_event(1), "guide": GAMMA}, "make the two agree"),
        ({"guide": centred_guide}, "changes with the other rows"),
        ({"network": (nn.Linear(10, 4), HandWrittenSigmoid(2, 10))}, "between 0 and 1"),
    ],
)
def test_an_unsound_part_is_refused_before_training(settings, message, monkeypatch):
    monkeypatch.setattr(VAE, "_train", None)
    with pytest.raises(InputError, match=message):
        VAE(2, **settings).fit(yes_or_no())


class Ending(nn.Module):
    def __init__(self, last):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.inner, self.outer = nn.Linear(2, 16), nn.Linear(16, 10)
        self.last = last

    def forward(self, z):
        return self.last(self.outer(torch.sigmoid(self.inner(z))))


ENCODER = nn.Linear(10, 4)
ENDINGS = {
    "module": nn.Sigmoid(),
    "function": torch.sigmoid,
    "clamped and reshaped": lambda h: h.sigmoid().clamp(1e-6, 1 - 1e-6).view(-1, 2, 5),
    "softmax": nn.Softmax(-1),
    "softplus": functional.softplus,
    "in place": nn.ReLU(inplace=True),
    "two heads": lambda h: torch.cat([h[:, :4].tanh(), h[:, 4:].exp()], 1),
}


def fitted_with(last, **settings):
    return VAE(2, network=(ENCODER, Ending(last)), **QUICK | settings).fit(yes_or_no())


@pytest.fixture(scope="module")
def linear_ending():
    return fitted_with(nn.Identity())


@pytest.mark.parametrize("name", ENDINGS)
def test_a_decoders_last_activation_is_left_to_the_likelihood(name, linear_ending, tmp_path):
    vae, x = fitted_with(ENDINGS[name]), yes_or_no()[:20]
    assert_allclose(vae.elbo(x), linear_ending.elbo(x), atol=0.01)
    vae.save(tmp_path / "vae")
    assert_allclose(statenc.load(tmp_path / "vae", network=vae.network).elbo(x), vae.elbo(x))


def test_a_users_likelihood_gets_the_probabilities_that_it_expects(linear_ending):
    class Probabilities(statenc.Likelihood):
        kinds = ("binary",)

        def forward(self, h):
            return dist.Bernoulli(probs=h)

    found = fitted_with(torch.sigmoid, likelihood=Probabilities).score(yes_or_no())
    assert found == pytest.approx(linear_ending.score(yes_or_no()), abs=0.05)


def reloaded_without(vae, word):
    """Load weights of an earlier kind, which lack some tensors."""
    weights = safetensors.torch.load(safetensors.torch.save(_pair(vae).state_dict()))
    _pair(vae).load_state_dict({name: w for name, w in weights.items() if word not in name})


def test_weights_that_were_trained_through_a_sigmoid_keep_it():
    vae, z = fitted_with(torch.sigmoid, max_epochs=1), torch.ones(1, 2)
    logits = vae.model_.decoder.network(z)
    reloaded_without(vae, "unconfined")
    torch.testing.assert_close(vae.model_.decoder.network(z), logits.sigmoid())


def count_law(law, outputs=1):
    class Own(statenc.Likelihood):
        kinds, per_column = ("count",), outputs

        def forward(self, h):
            return law(*h.clamp(-15, 15).chunk(outputs, -1))

    return Own


class Subclassed(dist.Poisson):
    pass


COUNTS = {
    "poisson": count_law(lambda h: dist.Poisson(h.exp())),
    "softplus": count_law(lambda h: dist.Poisson(functional.softplus(h))),
    "unknown law": count_law(lambda h: Subclassed(h.exp())),
    "negative binomial": count_law(lambda r, h: dist.NegativeBinomial(r.exp(), logits=h - r), 2),
    "gamma-poisson": count_law(lambda h, r: dist.GammaPoisson(r.exp(), (r - h).exp()), 2),
    "zero-inflated": count_law(lambda g, h: dist.ZeroInflatedPoisson(h.exp(), gate_logits=g), 2),
}


def count_matrix():
    rng = np.random.default_rng(0)
    return rng.poisson(np.exp(rng.normal(0, 1, 30)) * rng.lognormal(0, 1, (300, 1)))


@pytest.mark.parametrize("name", COUNTS)
def test_a_users_count_likelihood_has_the_size_factor(name):
    x, settings = count_matrix(), QUICK | {"max_epochs": 100, "score_draws": 100}
    vae = VAE(2, likelihood=COUNTS[name], **settings).fit(x)
    exact = stats.poisson.logpmf(x, np.outer(x.sum(1), x.sum(0)) / x.sum()).sum(1).mean()
    assert vae.score(x) == pytest.approx(exact, abs=1)
    assert np.log1p(vae.sample(2000).sum(1)).std() == pytest.approx(1, abs=0.15)


def test_zero_inflation_and_dispersion_do_not_change_with_the_size():
    def law(h, r, gate):
        return dist.ZeroInflatedNegativeBinomial(r.exp(), logits=h - r, gate=gate.sigmoid())

    part, x = count_law(law, 3)([Feature("count")]), np.arange(5.0)
    cells = part.at_size(torch.tensor([[2.0, 3, 1]]).log(), torch.tensor([[4.0]]))
    expected = 0.5 * (x == 0) + 0.5 * stats.nbinom.pmf(x, 3, 3 / (3 + 4 * 2))
    assert_allclose(cells.log_prob(torch.tensor(x).float()).exp()[0], expected, rtol=1e-4)


def test_a_count_law_that_cannot_take_a_size():
    x, bounded = count_matrix(), count_law(lambda h: dist.Binomial(1000, logits=h))
    assert VAE(2, likelihood=bounded, max_epochs=1).fit(x).model_.decoder.blocks.sizes is None
    with pytest.raises(InputError, match="at_size"):
        VAE(2, likelihood=count_law(lambda h: Subclassed(functional.softplus(h)))).fit(x)


def test_weights_that_were_trained_without_sizes_get_none():
    vae = VAE(2, likelihood=COUNTS["poisson"], max_epochs=1).fit(count_matrix())
    reloaded_without(vae, "sizes")
    cells, x = vae.model_.decoder(torch.zeros(1, 2)), torch.arange(30.0)[None]
    torch.testing.assert_close(cells.log_prob(x), dist.Poisson(cells.typical).log_prob(x).sum(1))
