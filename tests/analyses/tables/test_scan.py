"""A table typed from a stream is typed as it would be in memory."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from threading import Barrier

import numpy as np
import pandas as pd
import pytest

from statenc import InputError, open_table
from statenc.analyses.tables import sketches
from statenc.analyses.tables.files import limits
from statenc.analyses.tables.scan import scan
from statenc.analyses.tables.schema import Schema
from statenc.inference.ranks import Team

N = 1500


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 80_000)
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 30_000)
    monkeypatch.setattr(limits, "SAMPLE_ROWS", 150)
    monkeypatch.setattr(sketches, "MOST_SPELLINGS", 200)


class Threads(Team):
    """A rank whose peers are threads. What they tell each other is pickled, as torch does it."""

    def each(self, compute):
        barrier, said = self.group
        said[self.rank] = compute()
        barrier.wait()
        heard = pickle.loads(pickle.dumps(said))
        barrier.wait()
        return heard


@pytest.fixture(params=[1, 3], ids="{} ranks".format)
def scanned(request, tmp_path):
    def run(table, types=None):
        if isinstance(table, np.ndarray):
            np.save(file := tmp_path / "t.npy", table)
        else:
            table.to_parquet(file := tmp_path / "t.parquet")
        size = request.param
        group = Barrier(size, timeout=60), [None] * size

        def rank(place):
            team = Threads(place, size, group)
            return scan(open_table(file), lambda x, w: Schema.infer(x, types, True, w), team)

        with ThreadPoolExecutor(size) as pool:
            first, *others = pool.map(rank, range(size))
        assert all(other.schema.to_json() == first.schema.to_json() for other in others)
        return first

    return run


def assert_same(found, expected):
    assert (found.n_rows, found.image_shape) == (expected.n_rows, expected.image_shape)
    for a, b in zip(map(asdict, found.columns), map(asdict, expected.columns), strict=True):
        for column in (a, b):
            del column["origin"], column["slack"]  # any point of the grid, and a bound
            column["step"] *= column["step"] > 1e-6  # else it is a float's own
            column |= {f"slope of {name}": slope for name, slope in column.pop("terms")}
        for key, value in b.items():
            close = pytest.approx(value, rel=1e-10, abs=1e-12) if type(value) is float else value
            assert a[key] == close, (b["name"], key)


@pytest.mark.parametrize("seed", range(4))
def test_one_odd_row_anywhere_counts(scanned, seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, N))

    def odd(usual, value):
        return np.where(np.arange(N) == (rng.integers(N) if seed else N - 1), value, usual)

    table = pd.DataFrame(
        {
            "a": a,
            "b": b,
            "c": np.where(c > 2, np.nan, c),
            "total": a + 2 * b,
            "nearly a total": odd(a - b + 1e3, 0.0),
            "nearly constant": odd(1, 2),
            "constant": 3.5,
            "nearly binary": odd(rng.integers(2, size=N), 2),
            "nearly an amount": odd(rng.exponential(size=N), -1),
            "rounded": odd(rng.normal(size=N).round(2), -999),
            "nearly empty": odd(np.nan, 1.0),
            "offset": 1e9 + rng.normal(size=N),
            "few, then many": np.where(np.arange(N) < N // 2, 1, rng.normal(size=N)),
            "many, then few": np.where(np.arange(N) < N // 2, rng.normal(size=N), 1),
            "price": rng.lognormal(size=N),
            "code": odd(rng.integers(3, size=N), 9),
            "kind": odd(rng.choice(["a", "A", "b", "NA"], N), "new"),
            "spelled": rng.integers(10**4, size=N).astype(str),
            "id": rng.permutation(N),
            "name": [f"n{i}" for i in range(N)],
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(400, size=N), "D"),
            "lists": [[1]] * N,
        }
    )
    types = {"price": "positive", "code": "categorical"}
    found = scanned(table, types)
    assert_same(found.schema, Schema.infer(table, types))
    assert found.schema.describe().set_aside["total"] == "linear combination of a, b"
    assert found.n_rows == N
    assert len(found.sample) <= 150
    assert found.sample.a.equals(table.a[found.sample.index])
    assert abs(np.mean(found.sample.index) / N - 0.5) < 0.1


def test_a_last_cell_off_the_grid_means_no_step(scanned):
    table = pd.DataFrame({"x": [*range(3 * N), np.pi]})
    [column] = scanned(table).schema.columns
    assert (column.step, column.decimals) == (0, None)


@pytest.mark.parametrize(("last", "kind"), [(3.0, "count"), (0.5, "continuous")])
def test_a_last_fraction_means_no_counts(scanned, last, kind):
    cells = np.random.default_rng(0).poisson(0.6, (N, 20)).astype(float)
    cells[-1, -1] = last
    schema = scanned(cells).schema
    assert {column.type for column in schema.columns} == {kind}
    assert_same(schema, Schema.infer(cells))


@pytest.mark.parametrize("last", [1.0, 0.5, 255.0, -1.0, np.nan])
def test_a_last_pixel_counts(scanned, last):
    images = np.random.default_rng(0).binomial(1, 0.3, (N, 3, 3)).astype(float)
    images[-1, -1, -1] = last
    assert_same(scanned(images).schema, Schema.infer(images))


@pytest.mark.parametrize(("last", "types"), [(np.inf, None), (1.5, {"x": "proportion"})])
def test_a_last_cell_that_cannot_be_fitted_is_named(scanned, last, types):
    table = pd.DataFrame({"x": [*np.linspace(0, 1, N), last]})
    with pytest.raises(InputError, match=f"'x' holds {last:g}"):
        scanned(table, types)
