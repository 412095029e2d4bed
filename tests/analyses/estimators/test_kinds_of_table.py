"""Arrow tables, a MultiIndex and pandas' own types come back as they went in."""

import datetime
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

import statenc

N = 40
STEPS = np.arange(N) * 7 % N
DAYS = pd.Series(pd.date_range("2024-03-13", periods=N, freq="25h"))
GAPS = np.arange(N) % 9 == 4


def fitted(X, **settings):
    return statenc.GaussianMixture(1, "diag", n_init=1, random_state=0, **settings).fit(X)


@pytest.fixture(scope="module")
def table():
    x = np.random.default_rng(0).normal(size=N)
    frame = pd.DataFrame({"x": x, "n": pd.array(STEPS, "Int16"), "k": ["a", "b", "a", "c"] * 10})
    return frame.mask(np.column_stack([np.roll(GAPS, j) for j in range(3)]))


@pytest.mark.parametrize("kind", [pa.Table, pa.RecordBatch])
def test_arrow_is_answered_in_kind(table, kind):
    arrow = kind.from_pandas(table).replace_schema_metadata()
    model, reference = fitted(arrow), fitted(table)
    assert_allclose(model.score_samples(arrow), reference.score_samples(table))
    assert model.explain(arrow).column_names == ["x", "n", "k"]
    assert model.sample(3).n.dtype == "Int16"
    for filled in (model.impute(arrow), *model.impute(arrow, draws=2)):
        assert (type(filled), filled.schema) == (kind, arrow.schema)
    assert model.impute(arrow).to_pydict() == reference.impute(table).to_dict("list")


@pytest.mark.parametrize(
    "cells",
    [
        pa.array(STEPS, pa.uint8(), mask=GAPS),
        pa.array(STEPS / 8, pa.float32(), mask=GAPS),
        pa.array(STEPS > 25, mask=GAPS),
        pa.array(DAYS.dt.date, mask=GAPS),
        pa.array(DAYS, mask=GAPS).cast(pa.timestamp("ms", "Europe/Paris")),
        pa.array(DAYS.dt.time, mask=GAPS),
        pa.array([b"ab"[step % 2 :] for step in STEPS], mask=GAPS),
        pa.array(STEPS, pa.duration("s"), mask=GAPS),
        pa.array([Decimal(int(step)) / 4 for step in STEPS], mask=GAPS),
        pa.array([f"{step}%" for step in STEPS], mask=GAPS),
        pa.array(pd.Categorical.from_codes(STEPS % 3, list("zyx"), ordered=True), mask=GAPS),
    ],
    ids=lambda cells: str(cells.type),
)
def test_an_arrow_column_keeps_its_type_and_its_cells(cells):
    filled = fitted(cells).impute(cells)[0].combine_chunks()
    assert (filled.type, filled.null_count) == (cells.type, 0)
    assert filled.filter(~GAPS).equals(cells.filter(~GAPS))


def test_a_multiindex_is_kept_on_rows_and_columns(table, tmp_path):
    labels = [("size", 1), ("size", 2), ("kind", "")]
    nested = table.set_axis(pd.MultiIndex.from_tuples(labels, names=["what", None]), axis=1)
    nested.index = pd.MultiIndex.from_product([range(10), list("wxyz")], names=["site", "plot"])
    fitted(nested, column_types={("size", 2): "count"}).save(tmp_path / "model")
    model = statenc.load(tmp_path / "model")
    expected = fitted(table, column_types={"n": "count"}).impute(table)
    expected.index, expected.columns = nested.index, nested.columns
    assert_frame_equal(model.impute(nested), expected)
    drawn = model.sample(3, given={("kind", ""): "b"})
    assert drawn["kind"].tolist() == ["b"] * 3
    for found in (drawn, model.explain(nested), model.inverse_transform(model.transform(nested))):
        assert_index_equal(found.columns, nested.columns)
    model.impute(nested, out=tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["site", "plot", "size 1", "size 2", "kind"]


@pytest.mark.parametrize(
    ("cells", "pattern"),
    [
        (DAYS.dt.tz_localize("Asia/Kolkata").dt.as_unit("s"), r"2024-.*\+05:30"),
        (DAYS.dt.date, r"2024-\d\d-\d\d"),
        (DAYS.dt.to_period("D"), r"2024-\d\d-\d\d"),
        (DAYS.dt.strftime("%d/%m/%Y"), r"\d\d/\d\d/2024"),
        (DAYS.dt.strftime("%Y-%m-%dT%H:%M+02:00"), r"2024-.*T\d\d:\d\d\+02:00"),
        (DAYS.dt.strftime("%H:%M:%S"), r"\d\d:\d\d:\d\d"),
        (pd.Series([datetime.timedelta(hours=int(step)) for step in STEPS]), r"0 days .*"),
        (pd.Series([f"{step},50 €" for step in STEPS]), r"\d+,\d\d €"),
        (pd.Series([Decimal(f"{step}.25") for step in STEPS]), r"\d+\.\d\d"),
        (pd.Series(STEPS, dtype="UInt8"), r"\d+"),
        (pd.Series(STEPS * 10**15 + 2**60 + 1, dtype="Int64"), r"\d{19}"),
        (pd.Series(STEPS * 10**15 + 2**60 + 1, dtype="int64[pyarrow]"), r"\d{19}"),
        (pd.Series(STEPS > 25, dtype="boolean"), "False"),
    ],
)
def test_a_dataframes_observed_cells_are_untouched(cells, pattern):
    frame = pd.DataFrame({"x": STEPS % 11 / 3, "cells": cells.copy()})
    frame.loc[GAPS, "cells"] = None
    types = {"cells": "continuous"} if cells.dtype.kind == "i" else None
    filled = fitted(frame, column_types=types).impute(frame).cells
    assert_series_equal(filled[~GAPS], cells[~GAPS], check_names=False, check_exact=True)
    for value in filled[GAPS]:
        assert type(value) is type(filled[1]) or cells.dtype.kind in "iub"
        assert re.fullmatch(pattern, str(value))


def test_a_mark_of_a_blank_does_not_turn_whole_numbers_into_floats(tmp_path):
    frame = pd.DataFrame({"x": STEPS % 11 / 3, "n": np.where(GAPS, -999, STEPS)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = fitted(statenc.read_table(tmp_path / "t.csv", na_values=-999))
    mean = round(STEPS[~GAPS].mean())
    assert_frame_equal(model.impute(frame), frame.replace(-999, mean))
    model.impute(tmp_path / "t.csv", out=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "t.csv").read_text().replace(
        "-999", str(mean)
    )
