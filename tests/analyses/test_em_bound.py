import numpy as np
import pytest
from numpy.testing import assert_allclose

from statenc.analyses.studies import em_bound
from statenc.inference.isolation import isolated


@pytest.fixture(autouse=True)
def coarse(monkeypatch):
    monkeypatch.setattr(em_bound, "POINTS", 2)
    with isolated():
        yield


def test_each_bound_touches_the_likelihood_and_peaks_at_the_next_pass(penguins):
    curves = em_bound.bounds(penguins.drop(columns="species"))
    gaps = curves.drop(columns="log p(x)").rsub(curves["log p(x)"], axis=0)
    assert gaps.min().min() > -1e-9
    for t in range(1, em_bound.PASSES + 1):
        assert_allclose(gaps.loc[t, f"ELBO {t}"], 0, atol=1e-9)
        assert gaps.loc[t + 1, f"ELBO {t}"] > 1e-6
        assert curves[f"ELBO {t}"].idxmax() == t + 1
    assert (np.diff(curves["log p(x)"].iloc[::2]) > 0).all()


def test_it_draws_iris_by_default(tmp_path):
    em_bound.main(["--out", str(tmp_path / "bound.png")])
    assert (tmp_path / "bound.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "arguments", [["--out", "mine.png"], ["absent.csv"], ["--out", "a.doc"], ["--out", "no/a.png"]]
)
def test_a_mistake_gets_one_line_and_loses_nothing(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.png").write_text("mine")
    with pytest.raises(SystemExit) as stop:
        em_bound.main(arguments)
    assert stop.value.code == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
