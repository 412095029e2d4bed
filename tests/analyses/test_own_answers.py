"""A row's answer is its own, and made-up cells keep to their column."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.base import clone

import statenc
from oracles.latents import linear_rows
from statenc import VAE, Autoencoder, FactorModel, GaussianMixture
from statenc.analyses.tables.folders import replacing

SMALL = {"max_epochs": 5, "score_draws": 50}
FAMILIES = {
    "gmm": GaussianMixture(2, "full", n_init=1, noise=True),
    "diagonal": GaussianMixture(2, "diag", n_init=1),
    "factor": FactorModel(1),
    "vae": VAE(2, **SMALL),
    "clustered": VAE(2, prior="mixture", n_clusters=2, guide="flow", **SMALL),
    "autoencoder": Autoencoder(2, max_epochs=5),
}
SAVED = Path(__file__).parents[1] / "saved" / "format-1"


def fitted(name, table, **settings):
    return clone(FAMILIES[name]).set_params(random_state=0, **settings).fit(table)


def assert_own(answer, rows):
    pieces = [rows[:1], rows[1:2], rows[2:][::-1]]
    apart = pd.concat([pd.DataFrame(answer(piece)) for piece in pieces]).loc[rows.index]
    pd.testing.assert_frame_equal(apart, pd.DataFrame(answer(rows)), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_rows_with_blanks_get_the_same_answers_in_any_company(penguins, name):
    model = fitted(name, penguins).calibrate(penguins[::10])
    rows = penguins[5::40]
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.3)
    for answer in (model.row_scores, model.explain, model.impute):
        assert_own(answer, rows)


@pytest.mark.parametrize("name", ["diagonal", "vae"])
def test_so_do_rows_of_a_count_matrix(name):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(rng.lognormal(-1, 1, 24) * rng.lognormal(0, 1, (200, 1))))
    model, rows = fitted(name, table), table[:4].mask(rng.random((4, 24)) < 0.2)
    assert {feature.kind for feature in model.schema_.features} == {"count"}
    assert_own(model.anomaly_score, rows)


@pytest.mark.parametrize("model", [GaussianMixture(1, "full"), FactorModel(2, random_state=0)])
def test_an_anomaly_score_is_minus_log_p_plus_the_entropy_of_the_blanks(model):
    train, rows = linear_rows(3000), 2 * linear_rows(300, seed=1)
    mean, covariance = train.mean(0), np.cov(train.T, ddof=0)
    assert_allclose(model.fit(train).anomaly_score(rows), -model.score_samples(rows))
    seen = multivariate_normal(mean[2:], covariance[2:, 2:]).logpdf(rows[:, 2:])
    blanks = multivariate_normal(cov=np.linalg.inv(np.linalg.inv(covariance)[:2, :2]))
    rows[:, :2] = np.nan
    misses = model.anomaly_score(rows) - (blanks.entropy() - seen)
    assert abs(misses.mean()) < 0.25 and misses.std() < 0.5


def test_a_calibration_of_format_1_keeps_its_score_until_the_next(tmp_path, penguins):
    record = json.loads((SAVED / "FactorModel" / "model.json").read_text())
    record["fitted"]["calibration_"] = {"array": [10.0, 20.0]}
    with replacing(tmp_path / "old", "model") as folder:
        (folder / "model.json").write_text(json.dumps(record))
        shutil.copy(SAVED / "FactorModel" / "weights.safetensors", folder)
    statenc.load(tmp_path / "old").save(tmp_path / "again")
    model, rows = statenc.load(tmp_path / "again"), penguins.dropna()
    numbers = penguins[["bill_length_mm", "bill_depth_mm", "body_mass_g"]]
    z = ((numbers - numbers.mean()) / numbers.std(ddof=0)).loc[rows.index]
    plain = -model.score_samples(rows)
    assert_allclose(model.anomaly_score(rows), plain + (z**2 - 1).sum(axis=1).clip(0))
    assert_allclose(statenc.load(SAVED / "FactorModel").anomaly_score(rows), plain)
    model.calibrate(rows).save(tmp_path / "new")
    assert_allclose(model.calibration_, np.sort(plain))
    assert_allclose(statenc.load(tmp_path / "new").anomaly_score(rows), plain)


def made_up(model, holes, given):
    yield from (model.impute(holes), model.sample(500))
    if not isinstance(model, Autoencoder):
        yield from (*model.impute(holes, draws=2), model.sample(50, given))


@pytest.mark.parametrize("name", ["gmm", "factor", "vae", "autoencoder"])
def test_made_up_cells_keep_to_their_type(name):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(400, 1)) + 0.2 * rng.normal(size=(400, 5))
    share, untyped = (1 / (1 + np.exp(-1.5 - 1.2 * z[:, 1:3]))).T
    table = pd.DataFrame({"x": z[:, 0], "share": share.round(4), "untyped": untyped})
    table = table.assign(visits=rng.poisson(np.exp(z[:, 3])), price=np.exp(z[:, 4]).round(2))
    types = {"share": "proportion", "visits": "count", "price": "positive"}
    model = fitted(name, table, column_types=types)
    holes = pd.DataFrame({"x": np.linspace(-8, 8, 30)}).reindex(columns=table.columns)
    decoded = model.inverse_transform(3 * model.transform(holes))
    for made in (*made_up(model, holes, {"x": 6}), decoded):
        assert made.share.between(0, 1).all() and made.untyped.between(0, 1).all()
        assert made.visits.min() >= 0 and made.price.min() >= 0.01


@pytest.mark.parametrize("name", ["gmm", "factor"])
def test_shares_that_add_up_to_one_stay_shares(name):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.multinomial(100, rng.dirichlet([0.7] * 3, 300)) / 100)
    model = fitted(name, table.set_axis(list("abc"), axis=1))
    holes = table.set_axis(list("abc"), axis=1).mask(rng.random(table.shape) < 0.5)
    for made in made_up(model, holes, {model.schema_.fitted[0]: 0.9}):
        assert made.min(axis=None) >= 0
        assert_allclose(made.sum(axis=1), 1)


def test_blank_terms_add_up_to_a_known_total():
    table = pd.DataFrame(linear_rows(300)[:, :3], columns=list("abc")).assign(t=lambda t: t.a + t.b)
    model = FactorModel(1).fit(table)
    for blanks in (["a", "b"], ["a", "t"], ["b", "t"]):
        filled = model.impute(table.assign(**dict.fromkeys(blanks, np.nan)))
        assert_allclose(filled.a + filled.b, filled.t, atol=1e-6)


@pytest.mark.parametrize("present", [["mid", "high"], ["low", "high"], ["low"], ["high", "top"]])
def test_an_ordered_column_keeps_its_order_when_later_rows_lack_levels(present):
    rng = np.random.default_rng(0)
    levels, group = ["low", "mid", "high"], rng.integers(3, size=300)
    grade = pd.Categorical.from_codes(group, levels, ordered=True)
    table = pd.DataFrame({"x": 8 * group + rng.normal(size=300), "grade": grade})
    model = GaussianMixture(3, "full", n_init=2, random_state=0).fit(table)
    blank = pd.Categorical([None] * 3, present, ordered=True)
    later = pd.DataFrame({"x": [0.0, 8, 16], "grade": blank})
    for filled in (model.impute(later), *model.impute(later, draws=1)):
        assert list(filled.grade) == levels
        assert list(filled.grade.cat.categories) == levels + ["top"] * ("top" in present)
