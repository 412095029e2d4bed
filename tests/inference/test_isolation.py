"""The caller's threads and settings change no answer, and are left as they were."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import product

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
import zuko
from numpy.testing import assert_allclose, assert_array_equal
from pyro import poutine
from torch import nn

import statenc

FAMILIES = {
    "vae": lambda: statenc.VAE(2, hidden=[8], max_epochs=30, score_draws=20, random_state=0),
    "clusters": lambda: statenc.VAE(
        2, prior="mixture", n_clusters=2, max_epochs=2, score_draws=20, random_state=0
    ),
    "denoising": lambda: statenc.DenoisingAutoencoder(2, max_epochs=2, random_state=0),
    "factor": lambda: statenc.FactorModel(1, random_state=0),
    "mixture": lambda: statenc.GaussianMixture(2, "diag", random_state=0),
}
STANDARD = dist.Normal(0.0, 1.0)
ANSWERS = [
    *("transform", "score_samples", "elbo", "impute", "anomaly_score", "explain"),
    *("reconstruction_error", "predict_proba", "bic"),
]


def table():
    rng = np.random.default_rng(0)
    values = 4 * rng.integers(2, size=(60, 1)) + rng.normal(size=(60, 3))
    return pd.DataFrame(values, columns=list("abc")).mask(np.eye(60, 3) > 0)


def answers(model):
    rows = table()[:5]
    found = [getattr(model, name)(rows) for name in ANSWERS if hasattr(model, name)]
    found += [model.sample(3), model.inverse_transform(model.transform(rows))]
    return np.concatenate([np.ravel(part) for part in found])


@contextmanager
def double_precision():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def own_handlers():
    with poutine.trace() as tracer, poutine.scale(scale=3.0), pyro.plate("rows", 7, dim=-1):
        yield
        assert pyro.sample("mine", STANDARD).shape == (7,)
    assert list(tracer.trace.nodes) == ["rows", "mine"]


SETTINGS = {
    "float64": double_precision,
    "inference mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "default device": lambda: torch.device("meta"),
    "handlers": own_handlers,
}


@contextmanager
def all_at_once():
    with ExitStack() as stack:
        for setting in SETTINGS.values():
            stack.enter_context(setting())
        yield


def process_state():
    return [
        *(torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads()),
        *(torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        *(torch.is_autocast_enabled("cpu"), torch.get_rng_state().tolist()),
        *(list(pyro.get_param_store()), dist.is_validation_enabled()),
    ]


@pytest.fixture(scope="module")
def usual():
    return {name: answers(new().fit(table())) for name, new in FAMILIES.items()}


@pytest.mark.parametrize(
    ("family", "setting"), [*product(["vae"], SETTINGS), *product(FAMILIES, ["all"])]
)
def test_the_callers_settings_change_no_answer(family, setting, usual, tmp_path):
    with SETTINGS.get(setting, all_at_once)():
        before = process_state()
        model = FAMILIES[family]().fit(table())
        assert_array_equal(answers(model), usual[family])
        model.save(tmp_path / "model")
        loaded = statenc.load(tmp_path / "model")
        assert process_state() == before
    assert_array_equal(answers(loaded), usual[family])


def test_a_model_made_in_inference_mode_can_be_refined_outside_it(tmp_path):
    with torch.inference_mode():
        fitted = statenc.VAE(2, refine=True, max_epochs=2, random_state=0).fit(table())
        fitted.save(tmp_path / "vae")
        others = statenc.load(tmp_path / "vae"), copy.deepcopy(fitted)
    for other in others:
        assert_array_equal(other.transform(table()[:3]), fitted.transform(table()[:3]))


@pytest.mark.parametrize("setting", ["float64", "inference mode"])
def test_parts_that_were_made_under_the_callers_settings(setting):
    def scores(made_in):
        networks, flow = (nn.Linear(3, 4), nn.Linear(2, 3)), zuko.flows.MAF(2)
        with made_in():
            dtype = torch.get_default_dtype()
            networks = tuple(copy.deepcopy(network).to(dtype) for network in networks)
            priors = copy.deepcopy(flow).to(dtype), dist.Exponential(torch.ones(2)).to_event(1)
            vaes = (statenc.VAE(2, network=networks, prior=p, max_epochs=2) for p in priors)
            return [v.set_params(random_state=0).fit(table()).score(table()[3:6]) for v in vaes]

    with torch.random.fork_rng():
        expected = scores(nullcontext)
    assert scores(SETTINGS[setting]) == expected


def test_fits_and_answers_in_several_threads(usual):
    with pyro.get_param_store().scope():
        pyro.param("mine", torch.ones(1))
        before, names = process_state(), ["vae", "mixture", "vae", "factor"]
        with ThreadPoolExecutor(3) as pool:
            found = list(pool.map(lambda name: answers(FAMILIES[name]().fit(table())), names))
        assert process_state() == before
    for name, values in zip(names, found, strict=True):
        assert_array_equal(values, usual[name])


def normal_mean(x):
    mean = pyro.sample("mean", dist.Normal(torch.zeros(2), 10).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(x @ mean, 1), obs=x[:, 0])


@pytest.mark.parametrize("setting", ["float64", "inference mode", "handlers"])
def test_a_users_program_keeps_its_dtype_and_finds_its_posterior(setting):
    with SETTINGS[setting]():
        x = torch.eye(2).repeat(20, 1)
        found = statenc.compare_posteriors(
            normal_mean, (x,), guides=["mean-field"], reference=None, steps=2000, draws=1000
        )
        assert found.to_arviz("mean-field", draws=2).posterior["mean"].dtype == x.numpy().dtype
    draws = found.draws["mean-field"].values["mean"][0].numpy()
    assert_allclose([draws.mean(0), draws.std(0)], [[1, 0], [20**-0.5] * 2], atol=0.07)


def comparisons():
    rows = table()
    vae, mixture = (FAMILIES[name]().fit(rows) for name in ("vae", "mixture"))
    guides = statenc.compare_guides(vae, rows, rows[:4], ["full-rank"], max_epochs=2, draws=100)
    found = [
        guides.table.gap,
        guides.posteriors,
        vae.to_arviz(rows[:3], 2).posterior.z,
        mixture.means_,
        statenc.bootstrap(mixture, rows, refits=2).intervals,
    ]
    return np.concatenate([np.ravel(part) for part in found])


def test_comparisons_under_all_of_the_callers_settings_at_once():
    expected = comparisons()
    with all_at_once():
        assert_array_equal(comparisons(), expected)
