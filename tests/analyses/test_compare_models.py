import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import statenc
from statenc import InputError
from statenc.analyses.compare_models import ModelComparison


def gaussian(covariance, rows, **settings):
    return statenc.GaussianMixture(1, covariance, random_state=0, **settings).fit(rows)


@pytest.fixture(scope="module")
def rows():
    values = np.random.default_rng(0).normal(size=(400, 2)) @ [[3.0, 20.0], [0.0, 10.0]]
    table = pd.DataFrame(values, columns=["a", "b"])
    return table[:300], table[300:]


def test_scores_and_paired_errors_match_scipy(rows):
    train, test = rows
    models = {"diag": gaussian("diag", train), "full": gaussian("full", train)}
    found = statenc.compare_models(models, test)

    full = stats.multivariate_normal(train.mean(), train.cov(ddof=0)).logpdf(test)
    diag = stats.norm(train.mean(), train.std(ddof=0)).logpdf(test).sum(1)
    assert list(found.table.index) == ["full", "diag"]
    assert found.rows.index.equals(test.index)
    assert_allclose(found.rows, np.column_stack([full, diag]), atol=1e-5)
    expected = [[full.mean(), 0, 0], [diag.mean(), (diag - full).mean(), stats.sem(diag - full)]]
    numbers = found.table[["log_evidence", "difference", "difference_se"]]
    assert_allclose(numbers, expected, atol=1e-5)
    assert_allclose(found.table.difference_median, [0, np.median(diag - full)], atol=1e-5)
    assert found.verdict.startswith("full predicts the held-out rows best")


def test_a_vae_gives_a_bound_and_an_autoencoder_nothing(rows):
    train, test = rows
    models = {
        "<ae>": statenc.Autoencoder(1, max_epochs=1, random_state=0).fit(train),
        "vae": statenc.VAE(1, max_epochs=1, score_draws=30, random_state=0).fit(train),
        "full": gaussian("full", train),
    }
    found = statenc.compare_models(models, test)
    assert found.table.lower_bound.to_dict() == {"full": False, "vae": True}
    assert "The score of vae is a lower bound" in found.verdict
    assert "leaves out &lt;ae&gt;" in found._repr_html_()
    with pytest.raises(InputError, match="No model here gives log p"):
        statenc.compare_models({"ae": models["<ae>"]}, test)


@pytest.mark.parametrize(("behind", "tie"), [(0.19, True), (0.21, False)])
def test_a_lead_within_two_standard_errors_is_a_tie(behind, tie):
    columns = {"log_evidence": [0, -behind], "difference": [0, -behind], "difference_se": [0, 0.1]}
    table = pd.DataFrame(columns, ["a", "b"]).assign(lower_bound=False)
    assert ("cannot tell it from b" in ModelComparison(table, pd.DataFrame()).verdict) == tie


def test_models_of_different_things_are_refused(rows):
    train, test = (part.assign(n=np.arange(len(part)) % 7) for part in rows)
    models = {
        kind: gaussian("diag", train, column_types={"n": kind}) for kind in ("continuous", "count")
    }
    with pytest.raises(InputError, match="count treats 'n' as discrete and continuous as"):
        statenc.compare_models(models, test)
    narrow = gaussian("diag", train[["a", "n"]], column_types={"n": "count"})
    with pytest.raises(InputError, match="wide was fitted to the column 'b' and narrow was not"):
        statenc.compare_models({"narrow": narrow, "wide": models["count"]}, test)
