"""What the report says of a label and the components, against SciPy and planted rates."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from statenc.analyses.report.association import associate, correlation_ratio
from statenc.analyses.report.findings import about_label


def of_counts(counts):
    cells = np.repeat(np.arange(np.size(counts)), np.ravel(counts))
    components, levels = np.divmod(cells, np.shape(counts)[1])
    return associate(components, pd.Series(levels, name="bought"), 0)


def said(found):
    return " ".join(finding.text for finding in about_label("gmm", found))


def test_rates_that_differ_are_shown_though_one_value_leads_everywhere():
    text = said(of_counts([[890, 110], [840, 160], [114, 86]]))
    assert "'1' runs from 11% in component 0 to 43% in component 2, and is 16% over all" in text
    assert "p < 0.001" in text
    assert "right for 84% of these rows, and always guessing its commonest value for 84%" in text


def test_the_p_value_of_a_sparse_table_is_fishers():
    counts = [[5, 1], [1, 5]]
    assert of_counts(counts).p_value == pytest.approx(stats.fisher_exact(counts).pvalue, abs=0.02)


def test_cramers_v_of_a_large_table_is_scipys():
    counts = [[900, 100, 300], [500, 400, 300], [100, 200, 900]]
    expected = stats.contingency.association(counts)
    assert of_counts(counts).cramers_v == pytest.approx(expected, abs=0.002)


def test_many_rare_levels_make_no_relation():
    random = np.random.default_rng(0)
    found = [
        associate(random.integers(0, 6, 80), pd.Series(random.integers(0, 30, 80)), 0)
        for _ in range(40)
    ]
    assert sum(each.p_value <= 0.05 for each in found) <= 5
    assert np.mean([each.cramers_v for each in found]) < 0.12  # 0.57 without the correction
    text = said(max(found, key=lambda each: each.p_value))
    assert "no more than chance allows" in text and "Guessing" not in text


@pytest.mark.parametrize(
    ("shift", "spread", "words"), [(1, 1, "Its median"), (0, 4, "Its interquartile range")]
)
def test_a_measurement_may_differ_in_level_or_in_spread(shift, spread, words):
    components, x = np.arange(400) % 2, np.random.default_rng(0).normal(size=400)
    labels = pd.Series(np.where(components, shift + spread * x, x)).mask(x > 2.5)
    found = associate(components, labels, 0)
    assert found.p_value < 0.001 and words in said(found)
    assert found.by_component().loc[1, "median"] == pytest.approx(labels[1::2].median())


def test_dates_are_a_measurement():
    days = pd.Series(pd.date_range("2020-01-01", periods=101))
    assert "Its median runs from 2020-01-26" in said(associate(np.arange(101) // 51, days, 0))


def test_a_label_with_one_value_or_none():
    assert "cannot show" in said(of_counts([[5], [7]]))
    assert associate(np.arange(3), pd.Series([None] * 3), 0) is None


def test_the_correlation_ratio_is_that_of_the_analysis_of_variance():
    random = np.random.default_rng(0)
    levels = pd.Series(random.integers(0, 40, 200))
    z = 0.03 * levels + random.normal(size=200)
    f, k = stats.f_oneway(*(part for _, part in z.groupby(levels))).statistic, levels.nunique()
    assert correlation_ratio(z, levels) ** 2 == pytest.approx((f - 1) / (f + (200 - k) / (k - 1)))
