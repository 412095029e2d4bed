from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pyro.infer import TraceEnum_ELBO, config_enumerate
from scipy import special

from oracles.mixtures import (
    MIXED,
    NUMBER,
    gaussian_update,
    log_joint,
    moments,
    random_mixture,
    simulate,
)
from statenc.inference.em import starts
from statenc.inference.em.loop import Run, race, run_em
from statenc.inference.em.steps import enumerate_labels, expect, maximise
from statenc.inference.isolation import isolated
from statenc.ppl_models.covariances import STRUCTURES
from statenc.ppl_models.data import Batch
from statenc.ppl_models.mixture import BayesEncoder, Mixture

structures = pytest.mark.parametrize("covariance", STRUCTURES)


@pytest.fixture(autouse=True)
def private_store():
    with isolated():
        yield


def start_at(model):
    return Run({name: value.detach() for name, value in model.named_parameters()})


@settings(max_examples=40)
@given(
    covariance=st.sampled_from(list(STRUCTURES)),
    features=st.lists(st.sampled_from(MIXED), min_size=1, max_size=6),
    k=st.integers(1, 4),
    blank=st.sampled_from([0, 0.1, 0.4]),
    weighted=st.booleans(),
    step=st.sampled_from([0.01, 1.0, 3.0]),
    seed=st.integers(0, 1000),
)
def test_em_never_lowers_the_likelihood(covariance, features, k, blank, weighted, step, seed):
    batch = simulate(random_mixture(features, seed=seed), 40, blank, weighted, seed)
    features = [replace(feature, step=step) for feature in features]
    model = random_mixture(features, k, covariance, seed + 1)
    scores = []
    for _ in range(12):
        maximise(model, statistics := expect(model, [batch]))
        scores.append(statistics.log_likelihood.item())
    # The random start may lie below the floor, so the first step is free to lose.
    assert np.diff(scores[1:]).min() > -1e-9


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_a_pass_with_blanks_and_weights_is_the_textbook_update(covariance):
    model = random_mixture(covariance=covariance)
    batch = simulate(random_mixture(seed=1), 40, blank=0.3, weighted=True)
    weights, means, full = gaussian_update(model, batch)
    r = special.softmax(log_joint(model, batch), 1).T * batch.weights.numpy()
    maximise(model, expect(model, [batch]))
    expected = {
        "full": full,
        "tied": np.broadcast_to(np.tensordot(weights, full, 1), full.shape),
        "diag": full * np.eye(4),
        "spherical": np.trace(full, axis1=1, axis2=2)[:, None, None] / 4 * np.eye(4),
    }
    assert_allclose(model.prior().probs.detach(), weights)
    assert_allclose(moments(model)[0], means)
    assert_allclose(moments(model)[1], expected[covariance], atol=1e-10)
    cell_means = r @ batch.values.numpy() / (r @ batch.mask.numpy())
    _, binary, _, counts = model.decoder.parts
    assert_allclose(binary.probs[:, 0, 1].detach(), cell_means[:, 3])
    assert_allclose(counts.log_rate[:, 0].exp().detach(), cell_means[:, 4])


@pytest.mark.parametrize("blank", [0, 0.3])
def test_the_enumerated_posterior_is_pyros_marginal(blank):
    model = random_mixture()
    batch = simulate(model, 30, blank)
    elbo = TraceEnum_ELBO(max_plate_nesting=1)
    expected = elbo.compute_marginals(config_enumerate(model), lambda *_: None, *batch)["z"].probs
    found = torch.zeros_like(expected)
    with torch.no_grad():
        for labels in enumerate_labels(model, batch, lambda labels: labels):
            found[labels.rows] = labels.responsibilities.T
        assert_allclose(found, expected, atol=1e-12)


@structures
def test_an_m_step_opens_the_gap_and_an_e_step_closes_it(covariance):
    model = random_mixture(covariance=covariance)
    guide, batch = BayesEncoder(model), simulate(random_mixture(seed=1), 30, blank=0.1)

    def gap():
        loss = TraceEnum_ELBO(max_plate_nesting=1).loss(model, config_enumerate(guide), *batch)
        return special.logsumexp(log_joint(model, batch), 1).sum() + loss

    for _ in range(2):
        maximise(model, expect(model, [batch]))
        assert gap() > 0.01
        guide.follow(model)
        assert gap() == pytest.approx(0, abs=1e-9)


@structures
def test_starts_in_one_batch_over_a_stream_match_lone_starts_in_memory(covariance):
    batch = simulate(random_mixture(), 200, blank=0.1, weighted=True)
    model = random_mixture(k=2, covariance=covariance)
    runs = [start_at(random_mixture(k=2, covariance=covariance, seed=s)) for s in range(3)]
    halfway = run_em(model, runs[:2], list(batch.chunks(70)), until=2, tol=0)
    together = run_em(model, [runs[2], *halfway], list(batch.chunks(70)), until=5, tol=0)
    for run, found in zip([runs[2], *runs[:2]], together, strict=True):
        (alone,) = run_em(model, [run], [batch], until=5, tol=0)
        assert found.passes == 5
        assert_allclose(found.history, alone.history, rtol=1e-12)
        torch.testing.assert_close(found.parameters, alone.parameters, rtol=1e-9, atol=1e-9)


def test_a_collapsing_start_loses_the_race_to_a_sound_one():
    rows = torch.cat([torch.randn(60, 1), torch.randn(60, 1) + 6, torch.tensor([[-9.0]])]).double()
    model, batch = Mixture([NUMBER], 2, STRUCTURES["full"]), Batch(rows)
    cuts = torch.stack([rows[:, 0] > -8, rows[:, 0] > 3])
    spike, sound = starts.labelled(model, batch, torch.stack([cuts, ~cuts], 1).double())
    assert "component" in race(model, [spike], [batch], 100, 1e-6).rejection
    best = race(model, [spike, sound], [batch], 100, 1e-6)
    assert not best.rejection
    assert_allclose(best.parameters["decoder.parts.0.mean"][:, 0], [6, 0], atol=0.5)


def test_slow_progress_is_not_convergence():
    assert not Run({}, (0, 1e-7, 1.99e-7)).converged(1e-6)
    assert Run({}, (0, 1e-7, 1.5e-7)).converged(1e-6)
    assert not Run({}, (0, 0, 0)).converged(0)


def test_repeated_rows_become_weights():
    values = torch.tensor([[1.0, 0], [0, 1], [1, 0], [1, 0], [-0.0, 1]], dtype=torch.float64)
    mask = torch.ones(5, 2, dtype=torch.bool)
    mask[3, 1] = False
    merged = starts.distinct(Batch(values, mask, torch.tensor([1.0, 2, 3, 8, 5]).double()))
    found = {(*x, *m): w for x, m, w in zip(*(part.tolist() for part in merged), strict=True)}
    assert found == {(1, 0, True, True): 4, (0, 1, True, True): 7, (1, 0, True, False): 8}


def test_a_subsample_stands_for_all_rows():
    values = torch.arange(20_000.0)[:, None].double()
    weights = torch.ones(20_000).double().index_fill(0, torch.tensor([0]), 20_000)
    sample = starts.subsample(Batch(values, None, weights), 2000)
    assert sample.n_rows == 2000
    assert_allclose(sample.weights @ sample.values, weights @ values, rtol=0.08)
    assert_allclose(sample.weights.sum(), weights.sum(), rtol=0.08)
