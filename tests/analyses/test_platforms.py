"""Other people's machines: narrow encodings, file browsers, Apple's GPU, and a full disk."""

import io
import sys
from contextlib import contextmanager

import pandas as pd
import pytest

import statenc
from statenc.analyses.cli import app, main
from statenc.analyses.cli_console import say, spell_out_symbols
from statenc.analyses.families import FAMILIES, new_estimator
from statenc.analyses.tables.files.write import write_csv


@pytest.fixture
def factor(penguins):
    return statenc.FactorModel(1).fit(penguins.replace("Adelie", "Адели"))


def windows_pipe(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    return sys.stdout.buffer


def status(*words):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, words)))
    return stop.value.code


def test_every_help_goes_through_a_windows_pipe(monkeypatch):
    for command in app.registered_commands:
        pipe, name = windows_pipe(monkeypatch), command.callback.__name__.replace("_", "-")
        assert status(name, "--help") == 0
        assert f"Usage: statenc {name}" in pipe.getvalue().decode("ascii")


def test_symbols_in_messages_are_spelled_out(monkeypatch):
    pipe = windows_pipe(monkeypatch)
    spell_out_symbols()
    say("k̂ and β of café: −1 Ж")
    assert pipe.getvalue().decode("cp1252").strip() == r"k-hat and beta of café: -1 \u0416"


def test_piped_rows_are_utf8(factor, tmp_path, monkeypatch):
    factor.save(tmp_path / "model")
    pipe = windows_pipe(monkeypatch)
    assert status("sample", tmp_path / "model", "-n", 50) == 0
    assert "Адели" in set(pd.read_csv(io.BytesIO(pipe.getvalue())).species)


@pytest.mark.parametrize("litter", [".DS_Store", "._model.json", "Thumbs.db", "desktop.ini"])
def test_a_file_browsers_litter_is_not_the_users_work(litter, factor, tmp_path):
    for _ in range(2):  # in an empty folder, and then in a model's
        (tmp_path / litter).write_bytes(b"\0")
        factor.save(tmp_path)
    (tmp_path / litter).write_bytes(b"\0")
    assert statenc.load(tmp_path).n_components_ == 1
    (tmp_path / ".notes").write_bytes(b"mine")
    with pytest.raises(statenc.InputError, match=r"would lose \.notes"):
        factor.save(tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_apples_gpu_is_refused_with_the_reason(family, penguins):
    with pytest.raises(statenc.InputError, match=r"'mps' has no float64.*use 'cpu'"):
        new_estimator(family).set_params(device="mps").fit(penguins)


@contextmanager
def files_of_at_most(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_full_disk_leaves_the_earlier_results_whole(factor, penguins, tmp_path):
    out, models = tmp_path / "analysis", {"factor": statenc.FactorModel(1)}
    statenc.analyze(penguins, out, models=models)
    factor.save(tmp_path / "model")
    before = contents(tmp_path)
    netcdf = (out / "posterior.nc").stat().st_size
    for size in (500, netcdf - 1):
        refusal = pytest.raises(statenc.InputError, match=r"Cannot write \S+analysis \(File too")
        with files_of_at_most(size), refusal:
            statenc.analyze(penguins, out, models=models)
    with files_of_at_most(500), pytest.raises(statenc.InputError, match="make room"):
        factor.save(tmp_path / "model")
    for name in ("rows.csv", "rows.csv.gz", "rows.zip", "rows.parquet"):
        with files_of_at_most(500), pytest.raises(statenc.InputError, match="make room"):
            write_csv(penguins, tmp_path / name)
    assert contents(tmp_path) == before
