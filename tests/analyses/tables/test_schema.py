import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

from statenc.analyses.tables.files.frames import as_frame
from statenc.analyses.tables.schema import Schema
from statenc.ppl_models.errors import InputError

TYPES = {"visits": "count", "income": "positive", "share": "proportion", "floor": "ordinal"}


@pytest.fixture(scope="module")
def mixed():
    rng, n = np.random.default_rng(0), 120
    parts, labour = rng.integers(100, 999, (2, n))
    days = pd.to_timedelta(rng.integers(0, 400, n), "D")
    return pd.DataFrame(
        {
            "id": np.arange(n),
            "parts": parts,
            "labour": pd.array(labour, "Int64"),
            "total": parts + labour,
            "length": rng.normal(40, 3, n).round(1),
            "single": rng.normal(size=n).astype("float32"),
            "byte": rng.integers(0, 256, n).astype("uint8"),
            "dose": rng.choice([2.5, 10.0], n),
            "level": rng.choice([3, 8], n),
            "flag": rng.random(n) < 0.5,
            "colour": rng.choice(["red", "Green", "blue"], n),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], n), ["S", "M", "L", "XL"], True),
            "day": pd.Timestamp("2021-01-01") + days,
            "moment": (pd.Timestamp("2021-01-01", tz="UTC") + days[::-1]).tz_convert("Asia/Tokyo"),
            "wait": pd.to_timedelta(rng.integers(0, 900, n), "s"),
            "visits": rng.poisson(3, n),
            "income": rng.lognormal(8, 1, n).round(2),
            "share": rng.random(n).round(2),
            "floor": rng.choice([2, 10, 1], n),
            "version": 7,
            "site": "north",
            "opened": pd.Timestamp("1999-09-09"),
            "void": np.nan,
        }
    )


@pytest.fixture(scope="module")
def schema(mixed):
    return Schema.infer(mixed, TYPES)


def test_penguins_are_standardised_and_coded(penguins):
    schema = Schema.infer(penguins)
    batch = schema.encode(penguins)
    numbers = penguins.select_dtypes("number")
    places = [schema.fitted.index(name) for name in numbers]
    expected = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    assert_allclose(batch.values[:, places], expected, atol=1e-12)
    assert_array_equal(batch.values[:, 0], penguins.species.astype("category").cat.codes)
    assert_array_equal(batch.mask, penguins.notna())
    assert_allclose(
        schema.log_jacobian(penguins), -(numbers.notna().to_numpy() @ np.log(numbers.std(ddof=0)))
    )
    assert schema.describe().blanks.tolist() == penguins.isna().sum().tolist()
    assert schema.encode(penguins.dropna()).mask is None


def test_decoding_restores_values_and_dtypes(mixed, schema):
    restored = schema.decode(schema.encode(mixed).values, rounded=True)
    assert_frame_equal(restored, mixed.drop(columns="id"), rtol=1e-12)


def test_discrete_columns_are_not_scaled(schema):
    discrete = [feature.discrete for feature in schema.features]
    assert sum(discrete) == 7
    assert set(schema.centres[discrete].tolist()) == {0}
    assert set(schema.scales[discrete].tolist()) == {1}
    assert schema.describe().levels[["size", "floor"]].tolist() == ["S, M, L, XL", "1, 2, 10"]


def test_simulated_rows_are_written_like_the_training_rows(mixed, schema):
    values = schema.encode(mixed).values
    numbers = torch.tensor([not feature.discrete for feature in schema.features])
    values = (values + 0.3712 * numbers).float()
    rows = schema.decode(values, rounded=True)
    assert_array_equal(rows.total, rows.parts + rows.labour)
    assert_array_equal(rows.length, rows.length.round(1))
    assert_array_equal(rows.day, rows.day.dt.normalize())
    assert rows.byte.max() == 255
    assert rows.share.max() == 1
    assert_allclose(
        schema.decode(values).parts, mixed.parts + 0.3712 * mixed.parts.std(ddof=0), 1e-6
    )


def test_a_positive_column_carries_the_jacobian_of_its_logarithm(mixed):
    income = mixed[["income"]]
    schema = Schema.infer(income, {"income": "positive"})
    density = stats.norm.logpdf(schema.encode(income).values[:, 0]) + schema.log_jacobian(income)
    logs = np.log(income.income)
    assert_allclose(
        density, stats.lognorm(logs.std(ddof=0), 0, np.exp(logs.mean())).logpdf(income.income)
    )


def test_saving_changes_nothing(mixed, schema):
    saved = json.loads(json.dumps(schema.to_json(), allow_nan=False))
    values = schema.encode(mixed).values
    for copy in (Schema.from_json(saved), pickle.loads(pickle.dumps(schema))):
        assert copy == schema
        assert_frame_equal(copy.decode(copy.encode(mixed).values), schema.decode(values))
    with pytest.raises(InputError, match="damaged"):
        Schema.from_json({**saved, "columns": [{"name": "a"}]})


def test_later_rows_are_aligned_by_name_and_arrays_by_position(mixed, schema):
    expected = schema.encode(mixed).values
    later = mixed.iloc[:, ::-1].drop(columns=["id", "total"]).assign(extra=1)
    later = later.assign(colour=" " + later.colour.str.upper(), flag=later.flag.map(str))
    for rows in (later, later.rename(columns=str.title), mixed.to_numpy(), mixed.astype(str)):
        assert_allclose(schema.encode(as_frame(rows)).values, expected, atol=1e-6)
    with pytest.raises(InputError, match="needs: 'parts', 'length'"):
        schema.encode(mixed.drop(columns=["length", "parts"]))
    with pytest.raises(
        InputError, match=r"X has 1 features, but .* is expecting 23 features as input"
    ):
        schema.encode(as_frame(np.ones((2, 1))))


def test_blank_columns_of_any_dtype_are_masked(mixed, schema):
    for blank in (np.nan, None, pd.NA, ""):
        rows = pd.DataFrame(blank, range(2), mixed.columns)
        assert not schema.encode(rows).mask.any()
        assert not schema.log_jacobian(rows).any()
        assert not schema.violations(rows).any(axis=None)


@pytest.mark.parametrize(("name", "value"), [("colour", "mauve"), ("dose", 5.0)])
def test_an_unseen_category_is_masked_flagged_and_charged(mixed, schema, name, value):
    row, odd = mixed[:1], mixed[:1].assign(**{name: value})
    assert (~schema.encode(odd).mask[0]).tolist() == [n == name for n in schema.fitted]
    assert_allclose(schema.log_jacobian(odd) - schema.log_jacobian(row), np.log(1 / 122))
    assert schema.violations(odd).any().loc[lambda found: found].index.tolist() == [name]


@pytest.mark.parametrize(
    ("name", "value"),
    [("total", 1), ("version", 8), ("site", "south"), ("opened", pd.Timestamp("1999-09-10"))],
)
def test_a_broken_constant_or_dependence_is_flagged(mixed, schema, name, value):
    rows = mixed.copy()
    rows.loc[5, name] = value
    assert schema.violations(rows).stack().loc[lambda found: found].index.tolist() == [(5, name)]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("length", -np.inf),
        ("length", "long"),
        ("visits", -1),
        ("income", 0),
        ("share", 1.5),
        ("day", "soon"),
    ],
)
def test_later_cells_that_a_column_cannot_hold_are_refused(mixed, schema, name, value):
    with pytest.raises(InputError, match=f"Column '{name}' holds .*{value}"):
        schema.encode(mixed.assign(**{name: value}))


@given(st.integers(0, 99), st.floats(-1e4, 1e4), st.sampled_from([1e-150, 1e-6, -3.7, 1e150]))
def test_units_and_order_change_only_the_jacobian(seed, shift, factor):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"a": rng.normal(size=50), "b": rng.integers(0, 6, 50), "c": np.arange(50) % 2}
    )
    other = ((frame + shift) * factor)[["c", "b", "a"]]
    before, after = Schema.infer(frame), Schema.infer(other)
    assert [f.kind for f in before.features] == [f.kind for f in after.features[::-1]]
    assert_allclose([f.step for f in before.features], [f.step for f in after.features[::-1]], 1e-6)
    values = np.sign(factor) * after.encode(other).values[:, [2, 1]]
    assert_allclose(values, before.encode(frame).values[:, :2], atol=1e-9)
    assert_allclose(after.log_jacobian(other), before.log_jacobian(frame) - 2 * np.log(abs(factor)))


def test_an_integer_copy_equals_a_float_copy(mixed):
    whole = mixed[["parts", "total", "labour", "level", "visits", "version"]]
    assert Schema.infer(whole) == Schema.infer(whole.astype(float))


@pytest.mark.parametrize("rows", [8, 120])
def test_weights_are_repeated_rows(mixed, rows):
    frame = mixed[:rows].assign(
        length=mixed.length.mask(mixed.flag), name=lambda f: "n" + f.id.astype(str)
    )
    weights = np.random.default_rng(1).integers(0, 6, rows)
    assert Schema.infer(frame, weights=weights) == Schema.infer(
        frame.loc[frame.index.repeat(weights)]
    )


def test_a_large_offset_costs_no_digits(cases):
    frame = pd.read_csv(cases / "epoch_offset.csv")
    assert len(Schema.infer(frame).encode(frame).values[:, 0].float().unique()) == 297


def test_scaling_can_be_turned_off(mixed):
    frame = mixed[["parts", "length"]]
    schema = Schema.infer(frame, scale=False)
    assert_array_equal(schema.encode(frame).values, frame)
    assert [feature.step for feature in schema.features] == [1, 0.1]
    assert not schema.log_jacobian(frame).any()


def test_a_blank_far_down_a_long_array_is_masked():
    rows = np.random.default_rng(0).normal(size=(50_000, 2))
    rows[-1, 1] = np.nan
    schema = Schema.infer(as_frame(rows))
    batch = schema.encode(as_frame(rows))
    assert not schema.named
    assert_array_equal(batch.mask, ~np.isnan(rows))
    assert_allclose(schema.to_array(schema.decode(batch.values))[:-1], rows[:-1], atol=1e-12)


def test_simulated_amounts_stop_at_zero_but_the_density_does_not():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "rain": rng.normal(size=60).clip(0).round(1),
            "price": rng.lognormal(3, 1, 60).round(2),
            "change": rng.normal(1, 1, 60),
            "day": pd.Timestamp("1970-01-01") + pd.to_timedelta(np.arange(60), "D"),
        }
    )
    schema, low = Schema.infer(frame), np.full((1, 4), -5.0)
    row = schema.decode(low, rounded=True).iloc[0]
    assert (row.rain, row.day.year) == (0, 1969)
    assert row.price == pytest.approx(frame.price.min() / 2, abs=0.01)
    assert row.change == pytest.approx(frame.change.mean() - 5 * frame.change.std(ddof=0))
    assert_allclose(schema.encode(schema.decode(low)).values, low)


def test_a_closing_period_does_not_make_a_new_category(penguins):
    schema, typed = Schema.infer(penguins), penguins.assign(species=penguins.species + ".")
    assert_array_equal(schema.encode(typed).values, schema.encode(penguins).values)


def test_serial_numbers_in_a_column_of_dates_are_named(mixed, schema):
    with pytest.raises(InputError, match=r"'day' needs dates, but '44199' looks like .* serial"):
        schema.encode(mixed.assign(day=44199))
