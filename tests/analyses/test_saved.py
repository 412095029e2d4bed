import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statenc
from statenc.analyses.store import ESTIMATORS, FORMAT

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_model_in_each_format_still_gives_its_answers(version, name):
    folder = SAVED / f"format-{version}"
    model, rows = statenc.load(folder / name), pd.read_csv(folder / "rows.csv")
    assert type(model).__name__ == name
    for method, expected in json.loads((folder / "answers.json").read_text())[name].items():
        # A VAE's score is an estimate, whose draws may differ with torch's version.
        drawn = name == "VAE" and method == "score_samples"
        found = getattr(model, method)(rows)
        assert_allclose(found, expected, rtol=1e-4, atol=0.1 if drawn else 1e-5)
