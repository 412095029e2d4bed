"""A model remembers the marks of a blank that its training table was read with."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statenc
from oracles.large import little_memory, sorted_table

TABLE = sorted_table(600).round(3)
TABLE.loc[::7, "kind"] = None


@pytest.mark.parametrize(
    ("name", "mark", "memory"),
    [
        ("t.csv", -999, nullcontext),
        ("t.csv", "unknown", nullcontext),
        ("t.parquet", -999, little_memory),
    ],
)
def test_a_later_table_needs_no_option(tmp_path, name, mark, memory):
    file, marked = tmp_path / name, TABLE.fillna({"kind": str(mark)})
    marked["y"] = pd.Series([mark if np.isnan(y) else y for y in TABLE.y])
    (marked.to_csv if name == "t.csv" else marked.to_parquet)(file, index=False)
    with memory():
        source = statenc.open_table(file, na_values=mark)
        statenc.GaussianMixture(3, "diag", random_state=0).fit(source).save(tmp_path / "model")
    model = statenc.load(tmp_path / "model")
    expected = model.impute(TABLE)
    for later in (file, marked):
        assert_allclose(model.score_samples(later), model.score_samples(TABLE))
        filled = model.impute(later)
        as_text = pd.api.types.infer_dtype(filled.y) == "string"  # has its column's decimals
        assert_allclose(filled.y.astype(float), expected.y.round(3) if as_text else expected.y)
        assert filled.kind.tolist() == expected.kind.tolist()


def test_a_mark_that_was_put_back_is_a_value(tmp_path):
    pd.DataFrame({"x": np.arange(50.0), "y": np.arange(50) % 7}).to_csv(file := tmp_path / "t.csv")
    table = statenc.read_table(file, na_values=0)[["x", "y"]].fillna({"y": 0})
    batch = statenc.FactorModel(0).fit(table).to_batch(pd.DataFrame({"x": [0.0], "y": [0]}))
    assert batch.mask.tolist() == [[False, True]]
