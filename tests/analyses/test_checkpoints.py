import json
import os
import random
import signal
import sys
import time
import traceback
from itertools import count

import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import statenc
from oracles.large import little_memory, small_files, sorted_table
from statenc.analyses.cli import main
from statenc.analyses.tables.folders import replacing
from statenc.inference.jobs import Fit

TABLE = sorted_table(400)
MODELS = {
    "gmm": statenc.GaussianMixture([4, 5], "diag", n_init=1, max_iter=45, tol=1e-12),
    "factor": statenc.FactorModel(1, noise="isotropic"),
    "vae": statenc.VAE(2, hidden=[8], schedule="em", max_epochs=20, batch_size=24),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def new(name, **settings):
    return clone(MODELS[name]).set_params(**{"random_state": 0} | settings)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def forked(work):
    """A process that has already made its imports."""
    if child := os.fork():
        return child
    try:
        torch.set_num_threads(1)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def killed(work, path, moments):
    """Kill `work` soon after it has written `path`. Says whether it was still running."""

    def stamp():
        try:
            return path.stat().st_ctime_ns
        except FileNotFoundError:
            return None

    before, child = stamp(), forked(work)
    while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if stamp() not in (before, None):
            time.sleep(moments.uniform(0, 0.01))
            os.kill(child, signal.SIGKILL)
            break
        time.sleep(0.001)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.fixture
def ctrl_c(monkeypatch):
    """Send a real SIGINT just before that step of the next fit."""
    pause, before = Fit.pause, signal.signal(signal.SIGINT, signal.default_int_handler)

    def at(step):
        steps = count(1)

        def paused(job, state):
            if next(steps) == step:
                signal.raise_signal(signal.SIGINT)
            return pause(job, state)

        monkeypatch.setattr(Fit, "pause", paused)

    yield at
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("name", ["gmm", "vae"])
def test_twenty_kills_change_nothing(name, tmp_path):
    path, moments = tmp_path / "checkpoint", random.Random(0)
    with little_memory():
        TABLE.to_parquet(file := tmp_path / "table.parquet")
        X = file if name == "vae" else TABLE
        new(name).fit(X)  # so that the children need not warm up
        os.waitpid(forked(lambda: new(name).fit(X).save(tmp_path / "expected")), 0)

        def fit(every=0):
            with statenc.Checkpoint(path, every) as checkpoint:
                new(name).fit(X, checkpoint=checkpoint, resume=True).save(tmp_path / "found")

        kills = 0
        while kills < 20:
            if killed(fit, path, moments) and path.exists():
                kills += 1
                (checkpoint := statenc.Checkpoint(path)).open(resume=True)
                assert checkpoint.stages
            else:
                assert contents(tmp_path / "found") == contents(tmp_path / "expected")
        assert os.waitpid(forked(lambda: fit(every=600)), 0)[1] == 0
    assert contents(tmp_path / "found") == contents(tmp_path / "expected")
    assert not list(tmp_path.glob("*checkpoint"))


@pytest.mark.parametrize("name", MODELS)
def test_ctrl_c_keeps_the_best_so_far_and_can_be_resumed(name, ctrl_c, tmp_path):
    model, path = new(name, random_state=None), tmp_path / "checkpoint"
    ctrl_c(3)
    with pytest.raises(KeyboardInterrupt):
        model.fit(TABLE, checkpoint=path)
    assert not model.converged_
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    resumed = new(name, random_state=None).fit(TABLE, checkpoint=path, resume=True)
    expected = new(name, random_state=model.seed_).fit(TABLE)
    assert resumed.history_.equals(expected.history_)
    assert resumed.transform(TABLE).equals(expected.transform(TABLE))
    assert -20 < model.elbo(TABLE).mean() < resumed.elbo(TABLE).mean()
    assert not path.exists()


def test_ctrl_c_ends_a_grid_search(ctrl_c):
    ctrl_c(1)
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(new("factor"), {"n_components": [1, 2]}).fit(TABLE)


def test_a_checkpoint_is_only_for_its_own_fit(ctrl_c, tmp_path):
    ctrl_c(2)
    with pytest.raises(KeyboardInterrupt):
        new("factor").fit(TABLE, checkpoint=(path := tmp_path / "checkpoint"))
    (notes := tmp_path / "notes").write_text("mine")
    before = contents(tmp_path)
    for model, X, where, resume, message in [
        (new("factor"), TABLE, path, False, "holds an unfinished fit"),
        (new("factor"), TABLE[::-1], path, True, "with other data"),
        (new("factor", n_components=2), TABLE, path, True, "n_components=1, not 2"),
        (new("factor", random_state=1), TABLE, path, True, "random_state=0, not 1"),
        (new("gmm"), TABLE, path, True, "model='FactorModel'"),
        (new("factor"), TABLE, notes, True, "not a statenc checkpoint"),
        (new("factor"), TABLE, notes / "below", False, "not a writable folder"),
    ]:
        with pytest.raises(statenc.InputError, match=message):
            model.fit(X, checkpoint=where, resume=resume)
    assert contents(tmp_path) == before


def test_the_command_saves_on_ctrl_c_and_spares_an_earlier_model(ctrl_c, tmp_path, capsys):
    TABLE.to_csv(data := tmp_path / "table.csv", index=False)
    out = tmp_path / "model"
    words = ["fit", str(data), "--model", "factor", "--components", "1", "--out", str(out)]
    for place, more in [("model", []), ("model.interrupted", ["--resume"])]:
        ctrl_c(2)
        with pytest.raises(SystemExit, match="130"):
            main(words + more)
        assert f"so far to {tmp_path / place}. Add --resume" in capsys.readouterr().err
        assert not statenc.load(tmp_path / place).converged_
    assert (statenc.load(out).n_iter_, statenc.load(tmp_path / place).n_iter_) == (2, 3)


def test_a_full_disk_costs_neither_the_fit_nor_the_previous_model(tmp_path):
    new("factor").fit(TABLE).save(out := tmp_path / "model")
    before, checkpoint = contents(out), statenc.Checkpoint(tmp_path / "checkpoint", every=0)
    with small_files(200):
        with pytest.warns(UserWarning, match="the fit goes on"):
            other = new("factor", random_state=1).fit(TABLE, checkpoint=checkpoint)
        with pytest.raises(statenc.InputError, match="Cannot write"):
            other.save(out)
    assert other.converged_
    assert (contents(out), list(tmp_path.iterdir())) == (before, [out])


def test_a_kill_after_any_call_of_a_save_leaves_a_whole_folder(tmp_path):
    def write(text):
        with replacing(out, "model") as folder:
            (folder / "first").write_text(text)
            (folder / "second").write_text(text)

    def look(*_):  # what a kill at this moment would leave
        seen.add(tuple((out / name).read_text() for name in ("first", "second")))

    out, seen = tmp_path / "model", set()
    write("old")
    sys.setprofile(look)
    try:
        write("new")
    finally:
        sys.setprofile(None)
    assert seen == {("old", "old"), ("new", "new")}


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"hidden_": [10**9]}, "do not describe one model"),
        ({"hidden_": [3000] * 1000}, "do not describe one model"),
        ({"n_components_": 10**9}, "do not describe one model"),
        ({"format": 3, "hidden_": [10**9]}, "is in format 3"),
    ],
)
def test_sizes_and_format_are_checked_before_anything_is_allocated(claim, message, tmp_path):
    new("vae", max_epochs=1).fit(TABLE[:30]).save(out := tmp_path / "model")
    files = contents(out)
    record = json.loads(files["model.json"])
    record |= {"format": claim.get("format", 1), "fitted": record["fitted"] | claim}
    with replacing(out, "model") as folder:
        (folder / "model.json").write_text(json.dumps(record))
        (folder / "weights.safetensors").write_bytes(files["weights.safetensors"])
    with pytest.raises(statenc.InputError, match=message) as error:
        statenc.load(out)
    assert "format" in claim or "than the weights hold" in str(error.value.__cause__)
