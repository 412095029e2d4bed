import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import statenc
from oracles.large import from_one_start, gradients, sorted_table
from statenc.inference.ranks import Team

TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1"
MEETING = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
TABLE = sorted_table()


def test_two_ranks(tmp_path):
    """One test for one launch, which costs seconds."""
    TABLE.to_parquet(tmp_path / "table.parquet")
    TABLE[list("xyz")].to_parquet(tmp_path / "numbers.parquet")
    script = Path(__file__).with_name("two_ranks.py")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    settings = {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(script.parents[1])}
    command = [sys.executable, *TORCHRUN.split(), *MEETING.split(), script, tmp_path]
    job = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    files = sorted(tmp_path.glob("?.json"))
    assert len(files) == 2, job.stderr
    found, second = (json.loads(file.read_text()) for file in files)

    # The ranks agree on everything, and one of them speaks.
    assert found.pop("printed").startswith("Saved gmm to model (rows: 1,201,")
    assert second.pop("printed") == ""
    assert found == second

    alone = from_one_start().fit(TABLE[list("xyz")]).model_.parameters()
    alone = np.concatenate([parameter.detach().flatten() for parameter in alone])
    assert_allclose(found["held"], alone, rtol=0, atol=1e-9)
    assert_allclose(found["streamed"], alone, rtol=0, atol=1e-9)
    seed, score = found["factor"]
    factor = statenc.FactorModel(1, noise="isotropic", random_state=seed).fit(TABLE)
    assert score == pytest.approx(factor.score(TABLE), abs=1e-8)
    searched = statenc.GaussianMixture(3, "diag", random_state=0).fit(TABLE)
    assert_allclose(statenc.load(tmp_path / "model").means_, searched.means_, rtol=0, atol=1e-9)
    total, each = found["one distinct row"]  # which leaves a rank with none
    assert total == pytest.approx(2 * each, rel=1e-9)

    for shared, own in zip(found["gradients"], gradients(Team()), strict=True):
        assert np.abs(own).max() > 0.1
        assert_allclose(shared, own, rtol=1e-4, atol=1e-6)

    for expected, stopped, resumed in (found["resumed gmm"], found["resumed vae"]):
        assert stopped != expected == resumed

    assert "The ranks differ in their data" in found["other data"]
    assert "The ranks differ in their data" in found["other file"]
    assert "The ranks differ in their n_components" in found["other settings"]

    assert job.returncode
    assert "Rank 0 has lost touch with another of the 2 ranks" in job.stderr
    assert not (tmp_path / "never").exists()
