import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statenc
from statenc.analyses.store import ESTIMATORS

FOLDER = Path(__file__).parents[1] / "saved" / "format-1"


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_model_in_format_1_still_gives_its_answers(name):
    model, rows = statenc.load(FOLDER / name), pd.read_csv(FOLDER / "rows.csv")
    assert type(model).__name__ == name
    for method, expected in json.loads((FOLDER / "answers.json").read_text())[name].items():
        # A VAE's score is an estimate, whose draws may differ with torch's version.
        drawn = name == "VAE" and method == "score_samples"
        found = getattr(model, method)(rows)
        assert_allclose(found, expected, rtol=1e-4, atol=0.1 if drawn else 1e-5)
