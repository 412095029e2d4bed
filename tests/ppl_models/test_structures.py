"""The 14 covariance structures, against mclust and against a numerical optimiser."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import linalg, optimize
from sklearn import datasets

import statenc
from statenc import GaussianMixture, InputError
from statenc.ppl_models.covariances import SPELLINGS, STRUCTURES, structure_name

# mclust's nMclustParams, for 3 components on 4 columns and for 2 on 7.
COUNTS = {
    "EII": (15, 16),
    "VII": (17, 17),
    "EEI": (18, 22),
    "VEI": (20, 23),
    "EVI": (24, 28),
    "VVI": (26, 29),
    "EEE": (24, 43),
    "VEE": (26, 44),
    "EVE": (30, 49),
    "VVE": (32, 50),
    "EEV": (36, 64),
    "VEV": (38, 65),
    "EVV": (42, 70),
    "VVV": (44, 71),
}
ORIENTED = ["EVE", "VVE", "EEV", "VEV"]
K = D = 3
SHARES = np.array([0.5, 0.3, 0.2])
FLOOR = np.array([0.9, 0.0, 2.0])
codes = pytest.mark.parametrize("code", COUNTS)


def spreads(seed):
    half = np.random.default_rng(seed).normal(size=(K, D, 5)) * [[0.3], [0.6], [1]]
    return half @ half.mT * np.array([1, 0.3, 2])[:, None, None]


def loss(covariance, spread):
    traces = np.trace(np.linalg.solve(covariance, spread), axis1=-2, axis2=-1)
    return (np.linalg.slogdet(covariance)[1] + traces) @ SHARES


def estimate(code, spread, floor, previous=None, steps=1):
    """The M-step, from matrices to matrices whatever the structure."""
    structure = SPELLINGS[code]

    def given(matrices):
        matrices = torch.tensor(matrices)
        return matrices.diagonal(0, -2, -1) if structure.diagonal else matrices

    shares = torch.tensor(SHARES).expand(spread.shape[:-2])
    previous = None if previous is None else given(previous)
    found = structure.estimate(given(spread), shares, torch.tensor(floor), previous, steps)
    if structure.diagonal:
        found = found.expand(spread.shape[:-1]).diag_embed()
    return found.expand(spread.shape).numpy()


def member(code, free):
    """λ_k D_k A_k D_kᵀ, from 7 free numbers for each component."""
    blocks = np.split(free.reshape(K, 7), [1, 4], axis=1)
    volume, shape, angles = (
        {"V": block, "E": block[[0] * K], "I": 0 * block}[letter]
        for letter, block in zip(code, blocks, strict=True)
    )
    axes = linalg.expm(np.cross(np.eye(D), angles[:, None]))
    return axes * np.exp(volume + shape - shape.mean(1, keepdims=True))[:, None] @ axes.mT


def assert_in_structure(code, covariance):
    volume = np.linalg.det(covariance) ** (1 / D)
    unit = covariance / volume[:, None, None]
    shape = np.linalg.eigvalsh(unit)
    if code[0] == "E":
        assert_allclose(volume, volume[0])
    if code[1] != "V":
        assert_allclose(shape - (shape[0] if code[1] == "E" else 1), 0, atol=1e-8)
    if code[2] != "V":
        assert_allclose(unit @ unit[0], unit[0] @ unit, atol=1e-8)


def slack(covariance, floor=FLOOR):
    return np.linalg.eigvalsh(covariance - np.diag(floor)).ravel()


@codes
def test_parameter_counts_are_mclusts(code):
    counts = [k - 1 + k * d + SPELLINGS[code].n_parameters(k, d) for k, d in [(3, 4), (2, 7)]]
    assert tuple(counts) == COUNTS[code]


def test_names_codes_and_letter_cases():
    assert sorted(structure.code for structure in STRUCTURES.values()) == sorted(COUNTS)
    spellings = {"vev": "VEV", "Full": "full", "eee": "tied", "e": "tied", "V": "full"}
    assert {spelling: structure_name(spelling, 1) for spelling in spellings} == spellings
    with pytest.raises(InputError, match="one continuous column"):
        structure_name("V", 2)


@codes
@pytest.mark.parametrize("floored", [False, True])
def test_the_m_step_is_the_numerical_optimum(code, floored):
    spread, floor = spreads(0), FLOOR * floored
    found = estimate(code, spread, floor, steps=60)
    assert_in_structure(code, found)
    assert slack(found, floor).min() > -1e-9
    best = optimize.minimize(
        lambda free: loss(member(code, free), spread),
        np.tile([1.0, -0.5, 0, 0.5, 0, 0, 0], K),
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda free: slack(member(code, free), floor)},
        tol=1e-9,
    )
    # Under the floor, four structures take a cautious step in place of an exact one.
    margin = 0.15 if floored and code in ORIENTED else 1e-5
    assert best.fun - 1e-5 < loss(found, spread) < best.fun + margin


@codes
@pytest.mark.parametrize("floored", [False, True])
def test_stacked_steps_return_to_the_structure_and_then_never_lose(code, floored):
    floor = FLOOR * floored
    found = np.stack([spreads(seed) for seed in range(50, 56)])
    for turn in range(8):
        spread = np.stack([spreads(seed + 6 * (turn // 3)) for seed in range(6)])
        previous, found = found, estimate(code, spread, floor, found)
        assert turn == 0 or (loss(found, spread) < loss(previous, spread) + 1e-9).all()
        assert slack(found, floor).min() > -1e-9
        assert_in_structure(code, found[turn % 6])
    assert_allclose(found[2], estimate(code, spread[2], floor, previous[2]), atol=1e-7)


@codes
def test_a_floor_that_is_only_just_met_changes_nothing(code):
    free = estimate(code, spreads(0), 0 * FLOOR, steps=60)
    floor = 0.99 * FLOOR / np.linalg.eigvals(np.linalg.solve(free, np.diag(FLOOR))).real.max()
    assert_allclose(estimate(code, spreads(0), floor, free), free, atol=1e-5)


@codes
def test_a_collapsed_start_does_not_disturb_the_next(code):
    spread = np.stack([np.full((K, D, D), np.nan), np.zeros((K, D, D)), spreads(0)])
    found = estimate(code, spread, FLOOR, spread)
    assert_allclose(found[2], estimate(code, spread[2], FLOOR, spread[2]), atol=1e-9)


@codes
def test_the_structures_that_depend_on_units(code):
    spread, units = spreads(0), np.outer([1, 4, 0.5], [1, 4, 0.5])
    plain, rescaled = (estimate(code, spread * u, 0 * FLOOR, steps=60) / u for u in (1, units))
    assert SPELLINGS[code].depends_on_units == (code in ["EII", "VII", *ORIENTED])
    assert SPELLINGS[code].depends_on_units != np.allclose(plain, rescaled, atol=1e-6)


@pytest.mark.parametrize(("k", "published", "df"), [(2, -215.726, 26), (3, -186.074, 38)])
def test_iris_reaches_mclusts_vev_fits(k, published, df):
    X = datasets.load_iris().data
    fit = GaussianMixture(k, "VEV", n_init=6, random_state=0).fit(X)
    assert fit.n_parameters_ == df
    assert published - 0.001 < fit.score_samples(X).sum() < published + 0.05


@pytest.mark.parametrize("code", ["eii", "vei", "eve", "evv"])
def test_a_named_structure_holds_in_the_datas_own_units_and_is_saved(code, tmp_path):
    rng = np.random.default_rng(0)
    X = datasets.load_iris().data[:, :D] * [1, 3, 0.5] + rng.normal(0, 0.01, (150, D))
    X[rng.random(150) < 0.2, 1] = np.nan
    fit = GaussianMixture(K, code, n_init=3, max_iter=10, random_state=0).fit(X)
    spread, diagonal = fit.covariances_, code.endswith("i")
    assert spread.shape == ((K, D) if diagonal else (K, D, D))
    assert_in_structure(code.upper(), spread[..., None] * np.eye(D) if diagonal else spread)
    fit.save(tmp_path / "model")
    assert_allclose(statenc.load(tmp_path / "model").score_samples(X), fit.score_samples(X))
