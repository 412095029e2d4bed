"""The autoencoders and the VAE."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pyro.infer import Trace_ELBO
from scipy import linalg, stats
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from oracles.latents import curved_rows, linear_rows, quadrature_evidence
from statenc import VAE, Autoencoder, DenoisingAutoencoder, FactorModel, InputError
from statenc.inference.isolation import isolated


@pytest.mark.parametrize("schedule", ["joint", "em"])
def test_a_linear_vae_reaches_the_factor_model(schedule):
    x = linear_rows(400)
    vae = VAE(2, hidden=(), schedule=schedule, random_state=0).fit(x)
    best = FactorModel(2).fit(x).score(x)
    assert vae.score(x) == pytest.approx(best, abs=0.01)
    assert vae.elbo(x).mean() == pytest.approx(best, abs=0.03)
    assert vae.eager_because_ is None


def test_a_linear_autoencoder_finds_the_subspace_of_pca():
    x = linear_rows(300)
    autoencoder = Autoencoder(2, hidden=(), scale=False, random_state=0).fit(x)
    axes = np.diff(autoencoder.inverse_transform(np.eye(3)[:, 1:]), axis=0)
    pca = PCA(2).fit(x)
    assert linalg.subspace_angles(axes.T, pca.components_.T).max() < 0.01
    least = np.square(x - pca.inverse_transform(pca.transform(x))).mean()
    assert autoencoder.reconstruction_error(x).mean() == pytest.approx(least, rel=2e-3)


def test_the_loss_of_an_autoencoder_is_squared_error_and_a_faint_pull():
    x = linear_rows(50)
    autoencoder = Autoencoder(2, scale=False, max_epochs=5, random_state=0).fit(x)
    model, guide = autoencoder.model_.double(), autoencoder.guide_.double()
    rows = torch.tensor(x * 100)
    with isolated(), torch.no_grad():
        loss = Trace_ELBO().loss(model, guide, rows)
        z = guide.encoder(rows)
        error = (rows - model.decoder(z).typical).square().sum() / 2
    constant = 50 * (6 * math.log(2 * math.pi) + 2 * math.log(2 * math.pi * 1e6)) / 2
    assert loss - float(error) - constant == pytest.approx(float(z.square().sum()) / 2e6, rel=1e-4)


@pytest.mark.parametrize(("corruption", "level"), [("gaussian", 0.5), ("masking", 0.3)])
def test_a_denoiser_undoes_its_corruption_better_than_a_plain_autoencoder(corruption, level):
    x, new = linear_rows(600, noise=0.05), linear_rows(300, noise=0.05, seed=1)
    rng = np.random.default_rng(0)
    corrupted = new + level * x.std(0) * rng.normal(size=new.shape)
    if corruption == "masking":
        corrupted = np.where(rng.random(new.shape) < level, np.nan, new)
    settings = {"n_components": 6, "max_epochs": 100, "blank_fraction": 0, "random_state": 0}
    models = (
        DenoisingAutoencoder(corruption=corruption, level=level, **settings),
        Autoencoder(**settings),
    )
    denoised, plain = (m.fit(x).inverse_transform(m.transform(corrupted)) for m in models)
    assert np.square(denoised - new).mean() < 0.7 * np.square(plain - new).mean()
    assert models[0].score(new) > -1
    assert not hasattr(models[0], "score_samples")


def test_the_evidence_of_a_two_dimensional_vae_matches_quadrature():
    x, new = 3 * curved_rows(800) + 10, 3 * curved_rows(30, seed=1) + 10
    vae = VAE(2, max_epochs=150, score_draws=5000, random_state=0).fit(x)
    scaled = torch.tensor((new - x.mean(0)) / x.std(0)).float()
    expected = quadrature_evidence(vae.model_, scaled) - np.log(x.std(0)).sum()
    assert np.median(abs(vae.score_samples(new) - expected)) < 0.02
    assert vae.score(new) == pytest.approx(expected.mean(), abs=0.05)
    assert vae.elbo(new).mean() < vae.score(new)
    assert vae.score(new) > FactorModel(2).fit(x).score(new) + 0.5


@pytest.mark.parametrize("batch_size", [32, 64, 128, 256])
def test_257_rows_train_at_any_batch_size(cases, batch_size):
    x, new = pd.read_csv(cases / "vae_257_rows.csv"), pd.read_csv(cases / "vae_257_rows.test.csv")
    vae = VAE(2, batch_size=batch_size, max_epochs=60, validation_fraction=0, random_state=0).fit(x)
    assert vae.transform(x).index.equals(x.index)
    assert -8 < vae.elbo(new).mean() < -6.176 + 2 * 0.08
    assert vae.reconstruction_error(x).mean() < 0.2


def test_bernoulli_is_refused_on_proportions_and_never_chosen_for_them(cases):
    x = pd.read_csv(cases / "vae_proportions.csv")
    with pytest.raises(InputError, match=rf"'{x.columns[0]}' holds .* 'continuous-bernoulli'"):
        VAE(2, likelihood="bernoulli").fit(x)
    for likelihood in ["auto", "continuous-bernoulli"]:
        vae = VAE(2, likelihood=likelihood, max_epochs=3).fit(x)
        assert not any(feature.discrete for feature in vae.schema_.features)


def test_a_fixed_scale_is_the_one_given():
    x = linear_rows(400, noise=0.5)
    settings = {"hidden": (), "scale": False, "max_epochs": 200, "random_state": 0}
    vae = VAE(2, likelihood="gaussian-fixed", noise=0.8, **settings).fit(x)
    variances = np.linalg.eigvalsh(np.cov(x.T, ddof=0))
    fitted = np.r_[[0.64] * 4, variances[4:]]
    expected = -(np.log(2 * np.pi * fitted) + variances / fitted).sum() / 2
    assert vae.score(x) == pytest.approx(expected, abs=0.03)


def test_a_predicted_scale_wins_where_the_noise_varies():
    z, noise = np.split(np.random.default_rng(0).normal(size=(1500, 9)), [1], axis=1)
    x = 2 * z + 0.3 * np.exp(z) * noise
    predicted, shared = (
        VAE(1, likelihood=name, max_epochs=40, random_state=0).fit(x[300:]).score(x[:300])
        for name in ["gaussian-predicted", "gaussian"]
    )
    assert predicted > shared + 2


def test_on_discrete_rows_probabilities_sum_to_one_and_give_the_empirical_kl():
    rng = np.random.default_rng(0)
    colour = rng.choice(["red", "green", "blue"], 600)
    table = pd.DataFrame({"colour": colour, "warm": (colour == "red") ^ (rng.random(600) < 0.1)})
    vae = VAE(1, max_epochs=60, score_draws=5000, random_state=0).fit(table)
    counts = table.value_counts()
    probabilities = np.exp(vae.score_samples(counts.index.to_frame(index=False)))
    assert probabilities.sum() == pytest.approx(1, abs=0.03)
    assert vae.empirical_kl(table) == pytest.approx(
        counts.to_numpy() / 600 @ np.log(counts.to_numpy() / 600 / probabilities), abs=1e-5
    )
    assert_allclose(vae.cross_entropy(table) - vae.empirical_kl(table), stats.entropy(counts))


def test_images_keep_their_shape_and_every_pixel():
    images = load_digits().images
    vae = VAE(8, max_epochs=30, random_state=0).fit(images)
    assert len(vae.schema_.features) == 64
    assert (
        vae.sample(3).shape == vae.inverse_transform(vae.transform(images[:3])).shape == (3, 8, 8)
    )
    assert vae.reconstruction_error(images).mean() < images.var(0).mean() / 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"guide": "best"}, "Unknown guide 'best'; choose from mean-field"),
        ({"likelihood": "laplace"}, "Unknown likelihood"),
        ({"n_components": 51}, "more than the 50 rows"),
        ({"hidden": [0]}, "hidden must be a whole number"),
        ({"validation_fraction": 1}, "validation_fraction must be"),
        ({"learning_rate": 1e9}, "stopped being finite"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_a_bad_setting_is_named_and_the_previous_fit_stands(settings, message):
    x = linear_rows(50)
    vae = VAE(2, max_epochs=20, random_state=0).fit(x)
    before, usual = vae.transform(x), vae.get_params()
    with pytest.raises(InputError, match=message):
        vae.set_params(**settings).fit(x)
    assert_allclose(vae.set_params(**usual).transform(x), before)
