import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from statenc import GaussianMixture, bootstrap
from statenc.analyses.report.findings import UNSTABLE


def two_groups(distance):
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1], [300, 200])
    x = rng.normal(size=(500, 2)) * [1, 50] + np.outer(group, [distance, 0])
    return pd.DataFrame(x, columns=["a", "b"]), group


def test_intervals_of_parted_clusters_have_the_textbook_widths():
    table, group = two_groups(20)
    found = bootstrap(GaussianMixture(2, "full", random_state=0).fit(table), table, refits=150)
    errors = (found.intervals.high - found.intervals.low) / (2 * 1.96)
    assert errors["weight", 0, ""] == pytest.approx(np.sqrt(0.6 * 0.4 / 500), rel=0.2)
    assert_allclose(errors["mean"], table.groupby(group).sem().to_numpy().ravel(), rtol=0.25)
    assert_allclose(
        found.intervals.estimate["mean"], table.groupby(group).mean().to_numpy().ravel()
    )
    assert_allclose(found.covariances.mean(0)[0], table[group == 0].cov(), rtol=0.05, atol=1)
    assert (found.stability > 0.99).all()


def test_clusters_cut_from_one_cloud_are_unstable():
    table, _ = two_groups(0)
    mixture = GaussianMixture(3, "diag", random_state=0).fit(table)
    assert bootstrap(mixture, table, refits=15).stability.min() < UNSTABLE
