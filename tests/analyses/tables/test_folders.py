import hashlib
import json
from pathlib import Path

import pytest

from statenc.analyses.tables.folders import MANIFEST, check_target, replacing, verify
from statenc.ppl_models.errors import InputError


def write(path, text):
    with replacing(path, "analysis") as folder:
        (folder / "report.html").write_text(text)
        with replacing(folder / "models" / "vae", "model") as model:
            (model / "weights").write_text(text)


def snapshot(path):
    return {entry: entry.is_file() and entry.read_bytes() for entry in path.parent.rglob("*")}


@pytest.fixture
def out(tmp_path):
    write(tmp_path / "out", "first")
    return tmp_path / "out"


def test_our_own_folder_is_replaced(out):
    write(out, "second")
    verify(out, "analysis")
    verify(out / "models" / "vae", "model")
    sums = json.loads((out / MANIFEST).read_text())["sha256"]
    assert sums["models/vae/weights"] == hashlib.sha256(b"second").hexdigest()
    assert list(out.parent.iterdir()) == [out]


def test_an_interrupted_run_leaves_the_previous_result(out):
    before = snapshot(out)
    with pytest.raises(KeyboardInterrupt), replacing(out, "analysis") as folder:
        (folder / "report.html").write_text("half")
        raise KeyboardInterrupt
    assert snapshot(out) == before


def test_a_failed_swap_puts_the_previous_result_back(out, monkeypatch):
    before, rename = snapshot(out), Path.rename

    def flaky(source, target):
        if target == out and "previous" not in source.name:
            raise OSError(5, "Input/output error")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", flaky)
    monkeypatch.setattr("statenc.analyses.tables.folders._exchange", lambda *_: False)
    with pytest.raises(InputError, match="Input/output error"):
        write(out, "second")
    assert snapshot(out) == before


@pytest.mark.parametrize("name", ["notes.txt", "report.html", "models/vae/.hidden"])
def test_the_users_files_are_never_lost(out, name):
    (out / name).write_text("mine")
    before = snapshot(out)
    with pytest.raises(InputError, match=f"would lose {name}"):
        write(out, "second")
    assert snapshot(out) == before


def test_a_file_added_during_the_run_is_not_lost(out):
    with pytest.raises(InputError, match="would lose late"), replacing(out, "analysis"):
        (out / "late").write_text("mine")
    assert (out / "late").read_text() == "mine"


def test_a_link_to_the_folder_stays_a_link(out):
    (link := out.with_name("link")).symlink_to(out)
    write(link, "second")
    assert link.is_symlink()
    assert (out / "report.html").read_text() == "second"


def test_other_targets(out, monkeypatch):
    (empty := out.with_name("empty")).mkdir()
    check_target(empty, "model")
    monkeypatch.chdir(empty)
    for path, message in [
        (out, "not a statenc model folder"),
        (out / "models", "not a statenc model folder"),
        (out / "report.html", "is a file"),
        (out / "report.html" / "inner", "not a writable folder"),
        (".", "working directory"),
    ]:
        with pytest.raises(InputError, match=message):
            check_target(path, "model")


def test_damage_is_named(out):
    model = out / "models" / "vae"
    with pytest.raises(InputError, match="There is no model folder"):
        verify(out / "absent", "model")
    with pytest.raises(InputError, match=r"not a model folder; try .*vae"):
        verify(out, "model")
    (model / "weights").write_text("firs")
    with pytest.raises(InputError, match="weights has changed"):
        verify(model, "model")
    (model / "weights").unlink()
    with pytest.raises(InputError, match="weights is missing"):
        verify(model, "model")
    (model / MANIFEST).write_text("[")
    with pytest.raises(InputError, match="missing or damaged"):
        verify(model, "model")
