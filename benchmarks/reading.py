"""Seconds to read plain CSV: whole with `read_table`, and with `open_table` and one pass.

    python benchmarks/reading.py [FOLDER] [--repeats N] [--only TEXT]

The files are written to FOLDER once and kept, so that two versions can be timed on the same ones.
Each figure is the least of the repeats. CPU time counts every thread.
"""

import argparse
import csv
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import statenc


def numeric(rows: int, columns: int = 20) -> pd.DataFrame:
    values = np.random.default_rng(0).normal(size=(rows, columns)).round(6)
    return pd.DataFrame(values).add_prefix("x")


def counts(rows: int) -> pd.DataFrame:
    return pd.DataFrame(np.random.default_rng(0).poisson(0.5, (rows, 5000))).add_prefix("gene")


def mixed(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(1)
    table = numeric(rows, 4).mask(random.random((rows, 4)) < 0.05)
    table["id"] = [f"C{number:08}" for number in range(rows)]
    table["age"] = random.integers(18, 90, rows)
    table["town"] = random.choice(["Bern", "Lyon", "Porto", "Washington, DC"], rows)
    table["plan"] = random.choice(["basic", "plus", "family", ""], rows)
    table["day"] = np.datetime64("2015-01-01") + random.integers(3000, size=rows)
    table["active"] = random.random(rows) < 0.5
    return table


FILES: dict[str, Callable[[Path], None]] = {
    "numeric-short": lambda file: numeric(160_000).to_csv(file, index=False),
    "numeric-long": lambda file: numeric(500_000).to_csv(file, index=False),
    "mixed-short": lambda file: mixed(400_000).to_csv(file, index=False),
    "mixed-long": lambda file: mixed(1_100_000).to_csv(file, index=False),
    "quoted-short": lambda file: mixed(300_000).to_csv(file, index=False, quoting=csv.QUOTE_ALL),
    "wide-short": lambda file: counts(2000).to_csv(file, index=False),
}
WAYS: dict[str, Callable[[Path], int]] = {
    "read_table": lambda file: len(statenc.read_table(file)),
    "open_table, one pass": lambda file: sum(map(len, statenc.open_table(file))),
}


def seconds(way: Callable[[Path], int], file: Path) -> tuple[float, float]:
    cpu, wall = time.process_time(), time.perf_counter()
    way(file)
    return time.process_time() - cpu, time.perf_counter() - wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="time only the files whose names hold this")
    given = parser.parse_args()
    statenc.open_table(Path(__file__).parents[1] / "examples/penguins.csv")  # imports are not timed
    print("| File | MiB | Read by | CPU seconds | Wall seconds |\n|---|--:|---|--:|--:|")
    with TemporaryDirectory() as scratch:
        (folder := given.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in (name for name in FILES if given.only in name):
            if not (file := folder / f"{name}.csv").exists():
                FILES[name](file)
            for label, way in WAYS.items():
                cpu, wall = np.min([seconds(way, file) for _ in range(given.repeats)], axis=0)
                size = file.stat().st_size / 2**20
                print(f"| {name} | {size:.0f} | {label} | {cpu:.2f} | {wall:.2f} |", flush=True)


if __name__ == "__main__":
    main()
