"""A mixture that is fitted again keeps its components."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import statenc


def test_a_refit_keeps_the_order_and_learns_the_new_rows(tmp_path):
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1, 1], [150, 50, 300])
    table = pd.DataFrame(rng.normal(size=(500, 2)) + 12 * group[:, None], columns=["a", "b"])
    table["kind"] = np.r_[rng.choice(["x", "y"], 499), ["new"]]
    table.loc[::9, "b"] = np.nan
    first = statenc.GaussianMixture([1, 2, 3], random_state=0).fit(table[:200])
    second = first.refit(table)
    assert (first.n_components, second.covariance_type_) == ([1, 2, 3], first.covariance_type_)
    assert_allclose(first.weights_, [0.75, 0.25])
    assert_allclose(second.weights_, [0.3, 0.7])
    assert_allclose(second.means_[:, 0], table.a.groupby(group).mean())
    assert "new" in second.level_probabilities_["kind"]
    second.save(tmp_path / "model")
    assert (statenc.load(tmp_path / "model").predict(table) == group).all()


def test_the_recommended_mixture_is_the_one_that_the_report_describes(penguins, tmp_path):
    models = {"gmm": statenc.GaussianMixture([5, 6], "tied", n_init=2)}
    found = statenc.analyze(penguins, tmp_path / "out", "species", time="year", models=models)
    shown, saved = found.models["gmm"], statenc.load(tmp_path / "out/models/recommended")
    assert saved.n_components_ == shown.n_components_
    assert (saved.predict(penguins) == shown.predict(penguins)).mean() > 0.9
    assert saved.score(penguins) > shown.score(penguins)


def test_a_component_that_the_new_rows_nearly_lack_keeps_its_place():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(260, 8)) + np.repeat([0, 7], [200, 60])[:, None]).round(1)
    second = statenc.GaussianMixture(2, "full", random_state=0).fit(X).refit(X[:207])
    assert_allclose(second.weights_ * 207, [200, 7], atol=0.01)


def test_a_refit_with_blanks_and_an_iterative_structure_starts_where_the_fit_ended():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 3)) * np.repeat([1, 3], 200)[:, None]
    X[rng.random(X.shape) < 0.15] = np.nan
    first = statenc.GaussianMixture(2, "VVE", random_state=0).fit(X)
    assert first.set_params(max_iter=1).refit(X).score(X) > first.score(X) - 1e-3
