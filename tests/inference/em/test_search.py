"""Acceleration, moves, and the rule against spurious optima."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from oracles.mixtures import NUMBER, log_joint, random_mixture, simulate
from statenc import GaussianMixture
from statenc.inference.em.loop import Run, load_parameters, race, run_em
from statenc.inference.em.moves import Moves
from statenc.inference.em.partitions import Partitions
from statenc.inference.em.policy import Effort
from statenc.inference.em.search import Restarts, SearchRows
from statenc.inference.em.starts import clustered, labelled
from statenc.inference.isolation import isolated
from statenc.ppl_models.covariances import STRUCTURES
from statenc.ppl_models.data import Batch
from statenc.ppl_models.mixture import Mixture


@pytest.fixture(autouse=True)
def seeded():
    with isolated(0):
        yield


def full(d, k):
    return Mixture([NUMBER] * d, k, STRUCTURES["full"])


def shares_of(labels):
    return torch.nn.functional.one_hot(labels.long()).T[None].double()


@pytest.mark.parametrize("covariance", STRUCTURES)
def test_leaps_never_lose_and_end_on_the_score_they_report(covariance):
    batch = simulate(random_mixture(seed=1), 120, blank=0.1)
    model = random_mixture(k=2, covariance=covariance)
    runs = clustered(model, batch, 3)
    for until in (6, 13, 24):
        runs = run_em(model, runs, [batch], until, tol=0, leap=True)
    for run in (run for run in runs if not run.rejection):
        load_parameters(model, run)
        assert run.passes == 24
        assert np.diff(run.history).min() > -1e-9
        expected = np.logaddexp.reduce(log_joint(model, batch), 1).mean()
        assert run.log_likelihood == pytest.approx(expected)


def test_leaps_reach_a_slow_optimum_in_a_fraction_of_the_passes():
    rows = torch.cat([torch.randn(600, 1), torch.randn(400, 1) + 2]).double()
    model, batch = full(1, 2), Batch(rows)
    start = labelled(model, batch, shares_of(rows[:, 0] > 2))
    plain, fast = (race(model, start, [batch], 5000, 1e-8, leap) for leap in (False, True))
    assert fast.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-7)
    assert fast.passes < plain.passes / 3


def test_shrinking_gains_after_a_leap_are_not_convergence():
    assert not Run({}, (0, 0, 1e-3, 1e-3 + 1e-7, 1e-3 + 1.1e-7)).converged(1e-6)


def test_moves_undo_a_start_that_splits_one_group_and_joins_two():
    groups = torch.arange(3).repeat_interleave(100)
    rows = torch.randn(300, 1).double() + torch.tensor([0, 40, 50])[groups, None]
    model = full(1, 3)
    search, effort = Restarts(model, SearchRows(Batch(rows), model)), Effort(1e9, 2, 200, 1e-6)
    [stuck] = search.race(shares_of((rows[:, 0] > 0).long() + (groups > 0)), effort)
    freed = search.improved([stuck], effort)
    assert freed.log_likelihood > stuck.log_likelihood + 0.3
    means = freed.parameters["decoder.parts.0.mean"].flatten().sort().values
    assert_allclose(means, rows.view(3, 100).mean(1), atol=1e-3)


def test_splits_and_moves_keep_every_row_whole():
    partitions = Partitions(torch.randn(50, 3).double(), torch.ones(50).double())
    shares = torch.randn(3, 50).double().softmax(0)
    moves, parents = Moves(partitions), shares.expand(7, -1, -1)
    found = {4: moves.grown(shares, 7, torch.arange(7), 4), 3: moves.loosened(parents)}
    found[2] = moves.shrunk(shares, 7)
    assert_allclose(moves.halved(shares).view(2, 3, 50).sum(0), shares)
    for k, each in (found | {5: partitions.varied(5, 7)}).items():
        assert each.shape == (7, k, 50)
        assert_allclose(each.sum(1), 1)


@pytest.mark.parametrize("units", [[1, 1], [1e-3, 1e4]])
@pytest.mark.parametrize(
    ("n", "centre", "rejected"), [(4, 0.5, True), (4, 20, False), (30, 0.5, False)]
)
def test_a_thin_group_is_spurious_only_as_a_handful_inside_another(n, centre, rejected, units):
    thin = torch.randn(n, 2) @ torch.tensor([[0.3, 0.3], [1e-3, -1e-3]]) + centre
    batch = Batch(torch.cat([torch.randn(100, 2), thin]).double() * torch.tensor(units))
    model = full(2, 2)
    start = labelled(model, batch, shares_of(torch.arange(100 + n) >= 100))
    assert ("spurious" in race(model, start, [batch], 50, 1e-6).rejection) == rejected


def test_a_handful_inside_another_is_no_evidence_for_one_more_group():
    rows = torch.cat([torch.randn(200, 1), torch.tensor([[3.5], [4], [4.5]])]).double()
    model, batch = full(1, 2), Batch(rows)
    start = labelled(model, batch, shares_of(torch.arange(203) >= 200))
    assert not race(model, start, [batch], 1, 1e-6).rejection
    assert "spurious" in race(model, start, [batch], 1, 1e-6, strict=True).rejection


@pytest.mark.parametrize("seed", range(2))
def test_moves_find_a_group_that_only_shares_one_value(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 8)).round(3)
    X[:200, 0] += 5
    X[::10, 7] = 0.5
    fit = GaussianMixture(3, "full", random_state=0).fit(X)
    assert (fit.predict(X)[::10] == 2).all()
    assert fit.weights_[2] == pytest.approx(0.1, abs=0.01)


def test_a_width_just_above_the_rounding_error_is_a_collapse():
    gaussians = full(2, 2).decoder.gaussians
    assert not gaussians.singular()
    gaussians.log_scale.data[0, 1] = np.log(3e-13)
    assert gaussians.singular()
