import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from statenc.analyses.tables.files.frames import as_frame
from statenc.analyses.tables.schema import Schema
from statenc.ppl_models.errors import InputError

N = 60


def beside_noise(cells, name="c"):
    noise = np.random.default_rng(0).normal(size=len(cells))
    return pd.DataFrame({name: cells, "noise": noise})


def verdict(frame, name="c", **options):
    row = Schema.infer(frame, **options).describe().loc[name]
    return row.set_aside or row.type


def own_step(cells):
    schema = Schema.infer(pd.DataFrame({"c": cells}), {"c": "continuous"})
    return schema.features[0].step * float(schema.scales[0])


def kinds(table):
    return {feature.kind for feature in Schema.infer(as_frame(table)).features}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, 2, 3] * 20, "continuous"),
        ([2.5, 7.0] * 30, "binary"),
        ([0] * 59 + [1], "binary"),
        ([0, 1, 1, 0], "continuous"),
        ([True, False] * 2, "binary"),
        (["yes", " YES", "no"] * 20, "binary"),
        (["a", "b", "None"] * 20, "categorical"),
        (["1.5", "2", "?", "-", "3"] * 12, "continuous"),
        ([f"${1000 * i + 0.5:,.2f}" for i in range(N)], "continuous"),
        (["5%", "10%", "20%"] * 20, "categorical"),
        (["08123", "10001", "94110"] * 20, "categorical"),
        (pd.Categorical([1, 2, 3] * 20), "categorical"),
        (pd.Categorical(list("lmh") * 20, list("lmh"), ordered=True), "ordinal"),
        (pd.date_range("2020", periods=N), "date"),
        (pd.date_range("2020", periods=N).strftime("%d %b %Y"), "date"),
        (pd.period_range("2020-01", periods=N, freq="M"), "date"),
        ([f"P{i}" for i in range(N)], "identifier"),
        ([f"this is remark number {i % 25} of many" for i in range(N)], "free text"),
        ([[i] for i in range(N)], "nested values"),
        ([b"\xff\xd8", b"\x89P"] * 30, "nested values"),
        (pd.date_range("2020", periods=N).astype("timestamp[ns][pyarrow]"), "date"),
        ([np.nan] * N, "empty"),
        ([None, " "] * 30, "empty"),
        ([0.3, 0.1 + 0.2] * 30, "constant"),
        (["x", "X "] * 30, "constant"),
    ],
)
def test_default_type(cells, expected):
    assert verdict(beside_noise(cells)) == expected


@pytest.mark.parametrize("name", ["Unnamed: 0", "id", "PassengerId", "customer_id", "row"])
def test_row_counters_are_set_aside_in_any_subset(name):
    frame = beside_noise(np.arange(1, 201), name)
    assert verdict(frame, name) == verdict(frame.sample(50, random_state=0), name) == "identifier"
    assert verdict(frame, name, types={name: "continuous"}) == "continuous"


@pytest.mark.parametrize("name", ["year", "acid", "PAID"])
def test_other_whole_numbers_are_kept(name):
    assert verdict(beside_noise(np.arange(1, 201), name), name) == "continuous"


def test_many_categories_in_many_rows_are_fitted():
    assert verdict(pd.DataFrame({"c": [f"k{i % 30}" for i in range(300)]})) == "categorical"


def test_count_matrices_are_told_from_pixels_and_from_flags():
    rng = np.random.default_rng(0)
    assert kinds(rng.poisson(rng.gamma(0.7, 1, 80), (200, 80)).astype(float)) == {"count"}
    assert kinds(rng.poisson(0.4, (500, 30))) == {"count"}
    assert kinds(rng.binomial(2, 0.2, (200, 40))) == {"continuous"}
    assert (
        kinds(rng.random((200, 40)) < 0.05) == kinds(rng.binomial(1, 0.02, (200, 40))) == {"binary"}
    )


@pytest.mark.parametrize("rows", [300, 1797])
def test_digits_are_continuous(rows):
    digits = load_digits().data[:rows]
    described = Schema.infer(as_frame(digits)).describe()
    assert set(described.type) == {"continuous"}
    assert described.set_aside.tolist() == ["constant" if c else "" for c in digits.std(0) == 0]


def test_a_total_is_set_aside_wherever_it_stands(cases):
    frame = pd.read_csv(cases / "total_column.csv")
    assert Schema.infer(frame).fitted == ("parts", "labour")
    assert Schema.infer(frame[["total", "labour", "parts"]]).fitted == ("labour", "parts")
    assert Schema.infer(frame.mask(np.eye(300, 3, dtype=bool))).fitted == ("parts", "labour")


def test_several_relations_are_found_at_once():
    a, b, c = np.random.default_rng(0).normal(size=(3, 200))
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "fahrenheit": 1.8 * a + 32, "sum": b + c})
    assert (
        Schema.infer(frame).fitted
        == Schema.infer(frame.astype("float32")).fitted
        == ("a", "b", "c")
    )


def test_dependence_needs_many_rows_and_exactness(cases):
    assert len(Schema.infer(pd.read_csv(cases / "wide_table.csv")).fitted) == 60
    a, error = np.random.default_rng(0).normal(size=(2, 200))
    assert len(Schema.infer(pd.DataFrame({"a": a, "b": a + 1e-8 * error})).fitted) == 2


@given(
    st.sampled_from([1e-9, 0.1, 1 / 3, 25.0]), st.sampled_from([0, -7.77, 1e6]), st.integers(0, 99)
)
def test_step_is_found_in_any_units(step, offset, seed):
    ticks = np.random.default_rng(seed).normal(0, 30, 200).round()
    assert own_step((ticks + offset) * step) == pytest.approx(step, rel=1e-6)


def test_step_survives_an_offset_float32_and_a_few_finer_cells(cases):
    assert own_step(pd.read_csv(cases / "epoch_offset.csv").epoch_s) == pytest.approx(0.001)
    scores = np.random.default_rng(0).normal(50, 3, 500).round()
    assert own_step((scores / 10).astype("float32")) == pytest.approx(0.1, rel=1e-4)
    assert own_step([*scores, 49.37, 51.2]) == pytest.approx(1)
    assert own_step([*scores, *[scores.mean()] * 200]) == pytest.approx(1)


@given(st.integers(2, 40), st.integers(0, 999))
def test_continuous_values_have_no_step(n, seed):
    assert own_step(np.random.default_rng(seed).normal(size=n)) == 0


def test_scale_is_at_least_half_a_step():
    assert float(Schema.infer(pd.DataFrame({"c": [0] * 998 + [4, -4]})).scales) == 2


def test_a_sentinel_is_reported_and_kept():
    cells = np.r_[np.linspace(0.5, 90, 95), [-200] * 5]
    schema = Schema.infer(beside_noise(cells))
    assert schema.describe().note.str.startswith("-200 (in 5.0%").tolist() == [True, False]
    assert float(schema.centres[0]) == pytest.approx(cells.mean())
    assert not Schema.infer(beside_noise(np.arange(100))).describe().note.any()


@pytest.mark.parametrize(
    ("cells", "types", "message"),
    [
        ([*map(str, range(50)), "oops"], None, "'c' holds numbers but also 'oops'.*na_values"),
        ([*map(str, range(20)), *["n.d."] * 40], None, "'n.d.'"),
        (["1,234", "2,345", "3,456"], None, "decimal"),
        ([1.0, np.inf, 2.0], None, "'c' holds inf"),
        ([1, 2, 3], {"c": "binary"}, "3 categories, but a binary column has 2"),
        ([1, 2.5, 3], {"c": "count"}, "holds 2.5, but its type 'count'"),
        ([1, 0, 3], {"c": "positive"}, "holds 0, but its type 'positive'"),
        ([0.1, 0.5, 3], {"c": "proportion"}, "holds 3, but its type 'proportion'"),
        (["a", "b"], {"c": "date"}, "holds dates but also 'a'"),
        ([1, 2, 3], {"c": "gaussian"}, "Unknown column type 'gaussian'"),
        ([1, 2, 3], {"d": "count"}, "no column 'd'"),
        ([1, 2, 3], "count", "must map names to types"),
        (range(10_001), {"c": "categorical"}, "limit is 10,000"),
        ([7, 7, 7], None, r"No column can be fitted: 'c' \(constant\)"),
        ([7], None, "1 sample"),
    ],
)
def test_refusals(cells, types, message):
    with pytest.raises(InputError, match=message):
        Schema.infer(pd.DataFrame({"c": cells}), types)
