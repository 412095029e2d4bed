"""A mistyped cell among the held-out rows is named, and decides nothing."""

import pandas as pd
import pytest

import statenc
from oracles.latents import linear_rows


def test_a_mistyped_held_out_cell_does_not_hide_the_better_model(tmp_path):
    table = pd.DataFrame(linear_rows(600, seed=0)).add_prefix("c")
    train, test = table[:400], table[400:].reset_index(drop=True)
    models = {f"k{k}": statenc.FactorModel(k).fit(train) for k in (0, 2)}
    clean = statenc.compare_models(models, test).table
    test.loc[7, "c1"] = 215_000
    found = statenc.compare_models(models, test).table
    assert list(found.tied) == [True, False]
    assert found.log_evidence["k2"] == pytest.approx(clean.log_evidence["k2"], abs=0.05)
    said = " ".join(statenc.report(models["k2"], test, tmp_path / "report").findings)
    assert "Gross cells in held-out row 7 are" in said
    assert "The strangest held-out row is row 7" in said
