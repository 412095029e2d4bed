import io
import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statenc
from statenc.analyses.cli import main

# Runs the program, and then names the heavy packages that it imported.
IMPORTS = """
import atexit, runpy, sys
heavy = {"torch", "pandas", "matplotlib", "arviz_base", "arviz_plots"}
atexit.register(lambda: print(*sorted(heavy & set(sys.modules)), end="", file=sys.stderr))
runpy.run_module("statenc", run_name="__main__")
"""


@pytest.fixture
def run(capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def model(penguins_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("cli") / "model"
    options = "--model gmm --components 2 --covariance diag --label species --type year=ordinal"
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(penguins_file), "--out", str(out), *options.split()])
    return out


def test_fit_equals_the_same_fit_in_python(model, penguins):
    rows = penguins.drop(columns="species")
    same = statenc.GaussianMixture(2, "diag", column_types={"year": "ordinal"}, random_state=0)
    assert_allclose(statenc.load(model).score_samples(rows), same.fit(rows).score_samples(rows))


def test_fit_passes_on_settings_and_reading_options(run, tmp_path):
    data = tmp_path / "data.txt"
    data.write_text("".join(f"{i},5|{i % 7},25|{i % 2}\n" for i in range(19)) + "?|1,5|1\n")
    reading = "--sep | --decimal , --header none --na ? --exclude 2"
    settings = "--model vae --guide full-rank --hidden 4,3 --epochs 1 --components 1 --seed 5"
    assert run("fit", data, "--out", tmp_path / "m", *f"{reading} {settings}".split())[0] == 0
    vae = statenc.load(tmp_path / "m")
    assert (vae.guide, vae.hidden_, vae.n_iter_, vae.seed_) == ("full-rank", [4, 3], 1, 5)
    assert vae.schema_.describe().blanks.tolist() == [1, 0]


def test_encode_score_and_sample_write_csv(run, model, penguins, penguins_file, tmp_path):
    fitted = statenc.load(model)
    codes = pd.read_csv(io.StringIO(run("encode", model, penguins_file, "--keep", "species")[1]))
    assert codes.species.equals(penguins.species)
    assert_allclose(codes[["z1", "z2"]], fitted.predict_proba(penguins))

    assert run("score", model, penguins_file, "--out", tmp_path / "scores.csv")[:2] == (0, "")
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert_allclose(scores.log_evidence, fitted.score_samples(penguins))

    drawn = pd.read_csv(io.StringIO(run("sample", model, "-n", 5, "--seed", 3)[1]))
    assert drawn.to_dict() == fitted.sample(5, random_state=3).to_dict()


def test_a_given_number_is_spelled_as_the_output_is(run, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("x;y\n" + "".join(f"{i},25;{i + i % 2},5\n" for i in range(30)))
    statenc.FactorModel(1).fit(data).save(tmp_path / "m")
    drawn = pd.read_csv(
        io.StringIO(run("sample", tmp_path / "m", "-n", 9, "--given", "x=9.125")[1])
    )
    assert (drawn.x == 9.125).all()
    assert drawn.y.between(6, 14).all()


def test_analyze_and_report_record_their_command(run, model, penguins_file, tmp_path):
    commands = {
        "analysis": ["analyze", penguins_file, "--models", "factor", "--columns", "body_mass_g"],
        "report": ["report", model, penguins_file, "--label", "species"],
    }
    for name, words in commands.items():
        status, out, _ = run(*words, "--out", tmp_path / name)
        summary = json.loads((tmp_path / name / "summary.json").read_text())
        assert (status, summary["failures"]) == (0, {})
        assert out.endswith(f"Report: {tmp_path / name / 'report.html'}\n")
        assert ("every score flatters it" in out) == (name == "report")
        assert summary["run"]["command"].startswith(f"statenc {words[0]} ")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("analyze missing.csv --out new", "There is no file missing.csv"),
        ("analyze empty.csv --out new", "empty.csv is empty"),
        ("analyze constant.csv --out new", "No column can be fitted"),
        ("analyze infinite.csv --out new", "inf"),
        ("analyze good.csv --out new --label nope", "There is no column 'nope'"),
        ("analyze good.csv --out new --models gmm,pca", "Unknown model 'pca'"),
        ("analyze good.csv --out new --type sex", "--type takes COLUMN=VALUE"),
        ("analyze good.csv --out new --device abacus", "Device 'abacus' is not available"),
        ("analyze missing.csv --out good.csv", "good.csv is a file"),
        ("fit missing.csv --out new --model gmm --guide flow", "gmm has no --guide"),
        ("fit missing.csv --out new --model vae --guide exact", "Unknown guide 'exact'"),
        ("fit missing.csv --out new --model vae --hidden wide", "--hidden takes widths"),
        ("fit good.csv --out new --model gmm --components 999", "more than the"),
        ("fit good.csv --out new --model vae --learning-rate 1e30", "finite"),
        ("score damaged good.csv", "is damaged"),
        ("score model constant.csv", "'island'"),
        ("report model constant.csv --out new", "'island'"),
        ("encode model missing.csv --out good.csv", "good.csv already exists"),
        ("encode model missing.csv --out good.csv/new", "is not a writable folder"),
        ("sample model -n 0", "at least 1"),
        ("sample model -n many", "Invalid value for '-n'"),
        ("fit good.csv --out new", "'--model'; see statenc fit --help."),
        ("encode model good.csv --kep sex", "--keep"),
        ("encode model good.csv --out", "'--out' requires an argument"),
        ("analyse good.csv", "No such command 'analyse'"),
    ],
)
def test_a_mistake_gets_one_line(run, model, penguins, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    penguins.to_csv("good.csv", index=False)
    penguins.replace(3750, float("inf")).to_csv("infinite.csv", index=False)
    (tmp_path / "empty.csv").touch()
    (tmp_path / "constant.csv").write_text("a,b\n" + "1,2\n" * 20)
    shutil.copytree(model, "model")
    shutil.copytree(model, "damaged")
    (tmp_path / "damaged" / "weights.safetensors").write_bytes(b"")
    before = set(tmp_path.iterdir())

    status, out, error = run(*command.split())
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert set(tmp_path.iterdir()) == before


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-c", IMPORTS, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "analyze" in done.stdout


def test_score_imports_no_plots_and_a_closed_pipe_is_quiet(model, penguins_file):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", IMPORTS, "score", model, penguins_file]
    with os.fdopen(writer) as pipe:
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (0, "pandas torch")
