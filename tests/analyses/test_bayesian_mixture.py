import arviz_stats
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from statenc import BayesianGaussianMixture, load
from statenc.analyses.estimators.bayesian import _aligned

GROUP = np.repeat([0, 1], [120, 80])
ROWS = np.random.default_rng(0).normal(size=(200, 2)) @ [[1, 20], [0, 30]] + np.outer(GROUP, [8, 0])
TABLE = pd.DataFrame(ROWS, columns=["a", "b"])


@pytest.mark.parametrize(("guide", "counts"), [("full-rank", [1, 2, 3]), ("nuts", 2)])
def test_parted_clusters_get_their_textbook_intervals(guide, counts, tmp_path):
    mixture = BayesianGaussianMixture(counts, guide, draws=400, random_state=0)
    mixture.fit(TABLE.reindex(range(201)))  # the last row is blank
    assert mixture.n_components_ == 2
    assert (mixture.predict(TABLE) == GROUP).all()
    intervals, groups = mixture.intervals(), TABLE.groupby(GROUP)
    errors, expected = (intervals.high - intervals.low) / 3.92, groups.sem().to_numpy().ravel()
    assert_allclose(errors["mean"], expected, rtol=0.25)
    assert (abs(intervals["mean"]["mean"] - groups.mean().to_numpy().ravel()) < expected / 2).all()
    assert errors["weight", 0, ""] == pytest.approx(np.sqrt(0.6 * 0.4 / 205), rel=0.25)

    chosen = mixture.selection_.query("status == 'chosen'").iloc[0]
    assert chosen.p_loo == pytest.approx(11, abs=3)
    assert chosen.elpd_loo == pytest.approx(200 * mixture.score(TABLE) - 11, abs=3)
    mixture.save(tmp_path / "mixture")
    tree = load(tmp_path / "mixture").to_arviz(TABLE, draws=2)
    assert arviz_stats.loo(tree).elpd == pytest.approx(chosen.elpd_loo, abs=0.01)


def test_switched_labels_are_put_back():
    start = {"weights": torch.tensor([0.5, 0.3, 0.2]), "mean": torch.tensor([[0.0], [4], [9]])}
    orders = torch.tensor([[[0, 1, 2], [1, 2, 0], [2, 1, 0]]])
    aligned = _aligned({site: value[orders] for site, value in start.items()}, start)
    assert all((aligned[site] == start[site]).all() for site in start)
