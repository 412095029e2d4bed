"""Priors, networks and refinement, through the estimator."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, make_blobs
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from oracles.latents import curved_rows, linear_rows, quadrature_evidence
from statenc import VAE, FactorModel, InputError, load


def test_a_mixture_prior_finds_clusters_and_is_a_density(tmp_path):
    x, labels = make_blobs(600, 8, centers=4, cluster_std=2, random_state=0)
    vae = VAE(2, prior="mixture", n_clusters=4, max_epochs=100, random_state=0).fit(x)
    assert adjusted_rand_score(labels, vae.predict(x)) > 0.95
    assert vae.eager_because_ is None
    expected = quadrature_evidence(vae.model_, vae.to_batch(x[:10]).values) + vae.offset_
    assert_allclose(vae.score_samples(x[:10]), expected, atol=0.1)
    axis = torch.linspace(-8, 8, 321)
    mass = vae.model_.prior().log_prob(torch.cartesian_prod(axis, axis)).exp().sum() * 0.05**2
    assert mass.item() == pytest.approx(1, abs=1e-3)
    vae.save(tmp_path / "vae")
    assert_allclose(load(tmp_path / "vae").predict_proba(x), vae.predict_proba(x))
    assert not hasattr(VAE(), "predict")


def test_a_distribution_serves_as_the_prior():
    x, prior = linear_rows(400), dist.Normal(torch.tensor([3.0, -3]), 2).to_event(1)
    vae = VAE(2, prior=prior, hidden=(), random_state=0).fit(x)
    assert vae.score(x) == pytest.approx(FactorModel(2).fit(x).score(x), abs=0.05)
    assert_allclose(vae.transform(x).mean(0), [3, -3], atol=0.2)
    with pytest.raises(InputError, match="event shape"):
        VAE(3, prior=prior).fit(x)


@pytest.mark.parametrize("channels", [(), (3,)])
def test_convolutions_learn_images_of_any_size(channels):
    images = load_digits().images[:600, :7].reshape(600, 7, 8, *[1] * len(channels))
    images = images * np.ones(channels)
    vae = VAE(8, network="conv", hidden=[32], max_epochs=100, random_state=0).fit(images)
    assert vae.sample(2).shape == (2, 7, 8, *channels)
    assert vae.reconstruction_error(images).mean() < 0.7 * images.var(0).mean()
    assert vae.eager_because_ is None


def test_own_modules_are_copied_and_may_branch_on_their_data():
    class Branching(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x if x.abs().max() < 1e6 else x / 2)

    x, modules = linear_rows(400), (Branching(6, 4), torch.nn.Linear(2, 6))
    before = modules[0].weight.clone()
    vae = VAE(2, network=modules, learning_rate=0.03, max_epochs=200, random_state=0).fit(x)
    assert vae.score(x) == pytest.approx(FactorModel(2).fit(x).score(x), abs=0.1)
    assert vae.eager_because_
    assert torch.equal(modules[0].weight, before)


def test_blanks_that_the_encoder_never_saw_are_refined_to_the_exact_evidence():
    x = linear_rows(400)
    vae = VAE(2, hidden=(), guide="full-rank", random_state=0).fit(x)
    blanks = np.where(np.random.default_rng(0).random((30, 6)) < 0.4, np.nan, x[:30])
    exact = vae.with_guide("exact", x).score_samples(blanks)
    assert_allclose(vae.score_samples(blanks), exact, atol=0.05)
    assert_allclose(vae.transform(blanks[:3]), vae.transform(blanks)[:3], atol=0.01)


def test_iwae_raises_the_evidence_and_reports_the_plain_elbo():
    x, settings = curved_rows(1000), {"hidden": [32], "max_epochs": 100, "random_state": 0}
    plain, iwae = VAE(2, **settings).fit(x), VAE(2, objective="iwae", draws=10, **settings).fit(x)
    assert iwae.score(x) > plain.score(x) - 0.05
    assert iwae.score(x) - iwae.elbo(x).mean() > plain.score(x) - plain.elbo(x).mean()
    assert iwae.history_.query("kept").train.item() == pytest.approx(iwae.elbo(x).mean(), abs=0.4)


def test_training_sees_augmented_rows():
    x = np.random.default_rng(0).normal(size=(400, 2))
    vae = VAE(1, hidden=(), max_epochs=20, augment=lambda rows: rows + 3, random_state=0).fit(x)
    assert vae.sample(2000).mean() == pytest.approx(3, abs=0.3)
    with pytest.raises(InputError, match="augment must be"):
        VAE(augment=lambda rows: rows[0]).fit(x)


def test_the_activation_is_used_and_saved(tmp_path):
    x = np.random.default_rng(0).normal(size=(50, 3))
    VAE(1, activation="tanh", max_epochs=1).fit(x).save(tmp_path / "vae")
    kinds = {type(module) for module in load(tmp_path / "vae").guide_.modules()}
    assert torch.nn.Tanh in kinds and torch.nn.SiLU not in kinds


def test_a_plain_perceptron_starts_near_probabilistic_pca():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 12)) + 0.5 * rng.normal(size=(500, 12))
    vae = VAE(2, hidden=[64], network="mlp", max_epochs=1, random_state=0).fit(x)
    assert vae.score(x) > PCA(2).fit(x).score(x) - 1.5  # independent columns are 7 nats behind
