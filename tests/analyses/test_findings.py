"""Planted misfits raise their findings, and a right model raises none."""

import numpy as np
import pandas as pd
import pytest

from oracles.latents import linear_rows
from statenc import FactorModel, GaussianMixture
from statenc.analyses.report import checks, relations
from statenc.analyses.report.blocks import Finding
from statenc.analyses.report.subject import Subject
from statenc.analyses.tables.files.samples import Sample


def warnings_about(model, x):
    table = pd.DataFrame(x).add_prefix("c")
    models = {"model": model.fit(table[:2000])}
    subject = Subject("", "", "", models, table[2000:], Sample(table, len(table)))
    # Each check states its findings before it draws anything.
    blocks = [*until_prose(checks.predictive(subject)), *relations.relations(subject)]
    return " ".join(b.text for b in blocks if isinstance(b, Finding) and b.warning)


def until_prose(blocks):
    for block in blocks:
        if not isinstance(block, Finding):
            return
        yield block


def test_heavy_tails():
    x = np.random.default_rng(0).normal(size=(3000, 3))
    x[:, 1] = np.random.default_rng(1).standard_t(3, 3000)
    said = warnings_about(FactorModel(1), x)
    assert "heavier tails than model in c1." in said
    assert "correlation" not in said


def test_a_missed_mode():
    x = np.random.default_rng(0).normal(size=(3000, 3))
    x[::2, 2] += 6
    said = warnings_about(FactorModel(1), x)
    assert "misses a mode in c2:" in said
    assert "A classifier can tell" in said
    assert "tails" not in said


def test_a_missed_correlation():
    x = np.random.default_rng(0).normal(size=(3000, 3))
    x[:, 2] += 0.5 * x[:, 0]
    said = warnings_about(GaussianMixture(1, "diag"), x)
    assert "misses the correlation of c0 and c2" in said
    assert "tails" not in said and "a mode" not in said


@pytest.mark.parametrize("rows", [2100, 2600])
def test_a_right_model_raises_nothing(rows):
    said = [warnings_about(FactorModel(2), linear_rows(rows, seed=seed)) for seed in range(10)]
    assert sum(map(bool, said)) <= 1, said
