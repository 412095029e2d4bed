import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from statenc import VAE, FactorModel, GaussianMixture, load

RNG = np.random.default_rng(0)
KINDS = RNG.integers(2, size=400)
RATES = RNG.lognormal(1, 0.5, (2, 30))[KINDS] * RNG.lognormal(0, 0.7, (400, 1))
TABLE = pd.DataFrame(RNG.poisson(RATES * RNG.gamma(10, 0.1, RATES.shape))).add_prefix("g")
HOLED = TABLE.mask(RNG.random(TABLE.shape) < 0.2)
COMMON = {"column_types": dict.fromkeys(TABLE, "count"), "random_state": 0}
MODELS = {
    "mixture": GaussianMixture(2, **COMMON),
    "factor": FactorModel(**COMMON),
    "vae": VAE(2, hidden=(16,), max_epochs=40, score_draws=50, **COMMON),
}


def sizes(table):
    return (table.sum(axis=1) / (table.notna() @ HOLED.mean())).to_numpy(float)[:, None]


@pytest.fixture(scope="module")
def fitted():
    return {name: model.fit(HOLED) for name, model in MODELS.items()}


@pytest.fixture(params=MODELS)
def model(request, fitted):
    return fitted[request.param]


def test_mixture_is_negative_binomial_at_each_rows_size(fitted):
    mixture = fitted["mixture"]
    part = mixture.model_.decoder.parts[0]
    rates, r = part.log_rate.exp().numpy(force=True)[:, None], part.shape.numpy()
    cells = stats.nbinom(sizes(HOLED) * r, r / (r + rates)).logpmf(HOLED)
    expected = np.log(mixture.weights_ @ np.exp(np.nansum(cells, 2)))
    assert_allclose(mixture.score_samples(HOLED), expected)
    assert (np.diff(mixture.history_.train) > -1e-10).all()


def test_independent_columns_are_negative_binomial_at_each_rows_size(fitted):
    size = sizes(HOLED)
    means = size * ((HOLED.sum() + 0.5) / (size[:, 0] @ HOLED.notna() + 0.5)).to_numpy(float)
    r = fitted["factor"].model_.decoder.blocks.parts[0].log_r.exp().numpy(force=True)
    expected = np.nansum(stats.nbinom(r, r / (r + means)).logpmf(HOLED), 1)
    assert_allclose(fitted["factor"].score_samples(HOLED), expected)
    errors = np.nanmean(np.square(HOLED - means), 1)
    assert_allclose(fitted["factor"].reconstruction_error(HOLED), errors)


def test_clusters_and_codes_follow_composition_not_depth(fitted):
    assert adjusted_rand_score(KINDS, fitted["mixture"].predict(TABLE)) > 0.85
    assert_allclose(fitted["vae"].transform(3 * HOLED), fitted["vae"].transform(HOLED), atol=1e-4)
    assert fitted["vae"].eager_because_ is None


def test_new_rows_are_whole_and_as_deep_as_the_training_rows(model):
    rows = model.sample(2000)
    assert (rows % 1 == 0).all(axis=None)
    assert stats.ks_2samp(sizes(rows)[:, 0], sizes(HOLED)[:, 0]).statistic < 0.1


def test_blanks_are_filled_at_the_rows_own_depth(model):
    blank = HOLED.isna().to_numpy()
    for filled in (model.impute(HOLED), sum(model.impute(HOLED, draws=16)) / 16):
        totals = (filled.to_numpy(float) * blank).sum(1), (RATES * blank).sum(1)
        assert np.corrcoef(*totals)[0, 1] > 0.9
        assert totals[0].sum() == pytest.approx(totals[1].sum(), rel=0.15)


def test_a_swollen_count_explains_its_row(model):
    assert model.explain(TABLE[:1].assign(g7=TABLE[:1].sum(axis=1))).iloc[0].idxmax() == "g7"


def test_empty_rows_have_scores(model):
    zeros, blanks = model.score_samples(TABLE[:2].mul([0, np.nan], axis=0))
    assert -2 < zeros < 0
    assert blanks == pytest.approx(0, abs=1e-9) if model.exact else np.isfinite(blanks)


def test_sizes_are_saved(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_allclose(loaded.score_samples(HOLED[:9]), model.score_samples(HOLED[:9]))
    assert loaded.sample(9).equals(model.sample(9))


@pytest.mark.parametrize("family", [FactorModel, GaussianMixture])
def test_weights_are_repeats_beside_a_column_of_numbers(family):
    table = HOLED.assign(age=np.random.default_rng(1).normal(size=400))
    table, weights = table[["age", *HOLED]], 1 + np.arange(400) % 3
    weighted = family(1, **COMMON).fit(table, sample_weight=weights)
    repeated = family(1, **COMMON).fit(table.loc[table.index.repeat(weights)])
    assert_allclose(weighted.score_samples(table), repeated.score_samples(table), rtol=1e-6)


def test_a_lone_count_column_has_no_size():
    mixture = GaussianMixture(1, column_types={"g0": "count"}).fit(TABLE[["g0"]])
    expected = stats.poisson(TABLE.g0.mean()).logpmf(TABLE.g0)
    assert_allclose(mixture.score_samples(TABLE[["g0"]]), expected)
