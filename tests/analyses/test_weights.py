import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statenc
from statenc import GaussianMixture


@pytest.fixture(scope="module")
def answers():
    """Six yes-or-no questions, put to two classes of people."""
    rng = np.random.default_rng(0)
    chance = np.where(rng.random(1000) < 0.4, 0.85, 0.15)[:, None]
    return pd.DataFrame(np.where(rng.random((1000, 6)) < chance, "yes", "no")).add_prefix("q")


@pytest.fixture(scope="module")
def people():
    return np.random.default_rng(1).uniform(500, 2500, 1000)


def test_survey_weights_add_no_classes(answers, people):
    by_default = GaussianMixture(random_state=0).fit(answers, sample_weight=people)
    named = GaussianMixture(weight_type="relative", random_state=0)
    named.fit(answers, sample_weight=people.round())
    assert by_default.n_components_ == named.n_components_ == 2
    scores = by_default.score_samples(answers)
    expected = -2 * scores @ people / people.mean() + 13 * np.log(1000)
    assert by_default.bic(answers, people) == pytest.approx(expected)
    assert by_default.selection_.bic[0] == pytest.approx(expected)


@pytest.mark.parametrize("family", [statenc.FactorModel, statenc.VAE, statenc.Autoencoder])
def test_the_scale_of_relative_weights_does_not_matter(family):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 5)), rng.integers(1, 9, 80)
    x += 0.3 * rng.normal(size=x.shape)
    model = family(weight_type="relative", random_state=0)
    if "max_epochs" in model.get_params():
        model.set_params(max_epochs=2)
    small, large = (model.fit(x, sample_weight=weights * k).transform(x) for k in (2**-10, 2**10))
    assert_allclose(small, large, atol=1e-5)


def test_criteria_of_patterns_and_their_counts_are_those_of_the_rows(answers):
    patterns = answers.value_counts().reset_index()
    counts = patterns.pop("count")
    model = GaussianMixture(2, random_state=0).fit(patterns, sample_weight=counts)
    total = model.score_samples(answers).sum()
    assert model.bic(patterns, counts) == pytest.approx(-2 * total + 13 * np.log(1000))
    assert model.aic(patterns, counts) == pytest.approx(-2 * total + 26)
    assert model.icl(patterns, counts) == pytest.approx(model.icl(answers))
    model.set_params(weight_type="frequency")
    assert model.aic(patterns, counts / 2) == pytest.approx(-total + 26)


def test_whole_survey_weights_get_a_message_and_a_table_of_counts_does_not(answers, people):
    with pytest.warns(UserWarning, match="weight_type='relative'"):
        GaussianMixture(1).fit(answers, sample_weight=people.round())
    patterns = answers.value_counts().reset_index()
    counts = 100 * patterns.pop("count")
    with warnings.catch_warnings(action="error"):
        GaussianMixture(1).fit(patterns, sample_weight=counts)
        GaussianMixture(1, weight_type="frequency").fit(answers, sample_weight=people.round())
    with pytest.raises(statenc.InputError, match="frequency, relative"):
        GaussianMixture(1, weight_type="survey").fit(answers)


@pytest.mark.parametrize(("weight_type", "rows"), [("frequency", 3000), ("relative", 200)])
def test_a_bootstrap_draws_as_many_rows_as_the_weights_mean(weight_type, rows):
    x, weights = np.random.default_rng(0).normal(size=(200, 1)), np.full(200, 15)
    model = GaussianMixture(1, weight_type=weight_type).fit(x, sample_weight=weights)
    mean = statenc.bootstrap(model, x, 100, sample_weight=weights).intervals.loc["mean"].iloc[0]
    assert mean.high - mean.low == pytest.approx(2 * 1.96 * x.std() / rows**0.5, rel=0.25)
