import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import statenc
from statenc.analyses.compare_models import ModelComparison
from statenc.analyses.report import findings
from statenc.analyses.report.checks import Margin, ecdf_distance, margins
from statenc.analyses.report.page import _grid


@pytest.fixture(scope="module")
def fitted():
    """One Gaussian, on a column that it suits and a column with two modes."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "normal": rng.normal(size=400),
            "$two_{$": rng.normal(size=400) + 20 * rng.integers(2, size=400),
            "kind": rng.choice(["$a_{$", "b", "c"], 400, p=[0.6, 0.3, 0.1]),
        }
    )
    model = statenc.GaussianMixture(1, "diag", random_state=0).fit(table)
    return table, model, model.to_arviz(table, 10)


def test_plots_leave_pyplot_alone(fitted):
    table, model, tree = fitted
    settings, figures = dict(matplotlib.rcParams.copy().items()), plt.get_fignums()
    for figure in (
        statenc.plot_ranking(statenc.compare_models({"$m_{$": model}, table).table),
        statenc.plot_training(model, "$m_{$"),
        statenc.plot_khat([0.2, np.inf, -np.inf, np.nan]),
        statenc.plot_latent(table.iloc[:, :2], table.kind),
        statenc.plot_latent(table.iloc[:, :1], table["$two_{$"]),
        statenc.plot_images(np.ones((1, 2, 5, 5, 3)), ["$m_{$"]),
        statenc.plot_predictive(tree, "$two_{$"),
        statenc.plot_predictive(tree, "kind"),
    ):
        figure.draw_without_rendering()  # mathtext would refuse these names
    assert plt.get_fignums() == figures
    assert dict(matplotlib.rcParams.copy().items()) == settings


def test_a_category_is_drawn_as_its_shares(fitted):
    table, _, tree = fitted
    (axes,) = statenc.plot_predictive(tree, "kind").axes
    shares = table.kind.value_counts(normalize=True)
    names = [label.get_text().replace("\\", "") for label in axes.get_xticklabels()]
    assert_allclose(axes.lines[-1].get_ydata()[:3], shares[names])


def test_many_dimensions_are_drawn_along_their_principal_axes():
    codes = np.random.default_rng(0).normal(size=(50, 4)) * [1, 9, 0.1, 3]
    points = statenc.plot_latent(codes).axes[0].collections[0].get_offsets()
    u, s, _ = np.linalg.svd(codes - codes.mean(0), full_matrices=False)
    assert_allclose(np.abs(points), np.abs(u * s)[:, :2], atol=1e-10)


def test_codes_that_spread_equally_are_drawn_along_the_directions_that_matter():
    noise = np.random.default_rng(0).normal(size=(50, 4))
    codes = np.linalg.qr(noise - noise.mean(0)).Q
    figure = statenc.plot_latent(codes, values=7 + codes * [1, 9, 0.1, 3])
    points = figure.axes[0].collections[0].get_offsets()
    assert_allclose(np.abs(points), np.abs(codes[:, [1, 3]]), atol=1e-10)


def test_distances():
    rng = np.random.default_rng(0)
    real, simulated = rng.poisson(3, 50) / 7, rng.poisson(4, (3, 50)) / 7
    expected = stats.ks_2samp(real, simulated.ravel()).statistic
    assert_allclose(ecdf_distance(real, simulated), expected)
    assert_allclose(ecdf_distance(real, simulated.astype(np.float32)), expected)
    assert Margin(np.array([0, 0, 0, 2]), np.array([[0, 1, 1, 2]]), tuple("abc")).distance == 0.5


def test_a_missed_mode_raises_its_finding_and_a_right_column_none(fitted):
    found = {name: (m.distance, m.tails, m.valley) for name, m in margins(fitted[2]).items()}
    table = pd.DataFrame(found, ["gmm", "tails_p", "valley_p"]).T.assign(by_chance=1.95 / 20)
    mode, differ = findings.about_checks("gmm", table, "column")
    assert mode.warning and differ.warning
    assert "misses a mode in $two_{$:" in mode.text
    assert "differ from the real ones in $two_{$;" in differ.text


@pytest.mark.parametrize(("median", "warnings"), [(-0.9, 0), (-0.1, 1)])
def test_a_lead_that_the_median_row_lacks_gets_a_warning(median, warnings):
    columns = {"difference": [0, -1], "difference_se": 0.1, "difference_median": [0, median]}
    table = pd.DataFrame(columns).assign(lower_bound=False, tied=[True, False], slack=np.nan)
    ranking = ModelComparison(table, pd.DataFrame(), table)
    assert sum(finding.warning for finding in findings.about_scores(ranking)) == warnings


def test_the_page_shows_a_bounded_part_of_a_table():
    grid = _grid(pd.DataFrame({"x": [-1e-9, -np.inf, np.nan, -1234.5] * 500, "n": 1000}))
    assert [row[1] for row in grid["rows"][:4]] == ["0.00", "−∞", "–", "−1,234.50"]
    assert grid["rows"][0][2] == "1,000"
    assert (len(grid["rows"]), grid["cut"]) == (30, True)
