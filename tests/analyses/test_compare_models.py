import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import statenc
from oracles.latents import linear_rows
from statenc import InputError
from statenc.analyses.ranking import rank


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
    wobble = np.tile([1, -1], 50) * 0.99**0.5  # its mean has a standard error of 0.1
    scores = pd.DataFrame({"a": np.zeros(100), "b": wobble - behind})
    found = rank(scores, scores, {"a": 9, "b": 2}, {}, None, 1)
    assert ("cannot tell it from b" in found.verdict) == tie
    assert found.recommended == ("b" if tie else "a")


def test_rows_of_one_group_do_not_count_as_independent():
    effects = np.random.default_rng(0).normal(size=20)
    scores = pd.DataFrame({"a": np.zeros(200), "b": effects.repeat(10) - 5})
    found = rank(scores, scores, {"a": 1, "b": 1}, {}, pd.Series(np.arange(200) // 10), 1)
    assert found.table.difference_se["b"] == pytest.approx(stats.sem(effects))


@pytest.mark.parametrize(("slack", "said"), [(0.1, "too close"), (2, "which could")])
def test_the_verdict_says_whether_a_bound_could_change_the_order(slack, said):
    scores = pd.DataFrame({"a": np.zeros(100), "b": np.tile([-0.9, -1.1], 50)})
    assert said in rank(scores, scores, {"a": 1, "b": 1}, {"b": lambda: slack}, None, 1).verdict


def test_unfitted_models_are_cross_validated_beside_the_baseline():
    x = linear_rows(200)
    found = statenc.compare_models({"factor": statenc.FactorModel(2)}, x)
    assert found.folds == 4
    assert list(found.table.index) == list(found.hidden.index) == ["factor", "independent"]
    assert found.rows.index.tolist() == list(range(200))
    in_sample = stats.norm(x.mean(0), x.std(0)).logpdf(x).sum(1).mean()
    assert in_sample - 0.2 < found.table.log_evidence["independent"] < in_sample
    assert found.hidden.hidden_cell_error["independent"] == pytest.approx(1, abs=0.25)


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


def test_an_array_is_refused_when_the_models_order_their_columns_differently(rows):
    train, test = rows
    models = {"ab": gaussian("full", train), "ba": gaussian("full", train[["b", "a"]])}
    assert statenc.compare_models(models, test).table.tied.all()
    with pytest.raises(InputError, match="order their columns differently"):
        statenc.compare_models(models, test.to_numpy())


@pytest.mark.parametrize("own", [{"column_types": {"year": "ignore"}}, {"scale": False}])
def test_a_typing_of_its_own_is_not_silently_dropped(penguins, own):
    with pytest.raises(statenc.InputError, match=f"override the {next(iter(own))}"):
        statenc.compare_models({"vae": statenc.VAE(**own)}, penguins)


def test_a_named_likelihood_types_the_columns_for_all_models():
    counts = pd.DataFrame(np.random.default_rng(0).poisson(5, (200, 3)), columns=list("abc"))
    found = statenc.compare_models(
        {"vae": statenc.VAE(1, likelihood="poisson", max_epochs=5)}, counts
    )
    assert found.table.log_evidence.to_numpy() == pytest.approx(3 * -2.204, abs=0.3)  # its entropy
