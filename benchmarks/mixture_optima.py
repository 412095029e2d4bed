"""How often a full-covariance mixture reaches the best known optimum, and how fast starts run.

    python benchmarks/mixture_optima.py DATA_FOLDER [SEEDS]

The folder holds reference.json and the CSV files that it names.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from sklearn import mixture

import statenc

STARTS, TOL = 32, 1e-6


def timed(model, x):
    start = time.perf_counter()
    return model.fit(x).score(x) * len(x), time.perf_counter() - start


def optima(tables, entries, seeds):
    for name, x in tables.items():
        for k, best in entries[name]["best_known_full"].items():
            for seed in range(seeds if best and best["status"] == "ok" else 0):
                found, seconds = timed(
                    statenc.GaussianMixture(int(k), "full", random_state=seed), x
                )
                yield {"table": name, "k": k, "lead": found - best["loglik"], "seconds": seconds}


def speeds(tables):
    settings = {"n_init": STARTS, "tol": TOL, "max_iter": 1000, "random_state": 0}
    for name in ("faithful", "iris", "penguins"):
        for k in (3, 4):
            ours, seconds = timed(statenc.GaussianMixture(k, "full", **settings), tables[name])
            theirs, peer = timed(mixture.GaussianMixture(k, **settings), tables[name])
            yield {"table": name, "k": k, "lead": ours - theirs, "seconds": seconds, "peer": peer}


def main(folder, seeds=3):
    entries = json.loads(Path(folder, "reference.json").read_text())["mixtures"]
    tables = {
        name: pd.read_csv(Path(folder, entry["file"]))[entry["columns"]].dropna()
        for name, entry in entries.items()
    }
    fits = pd.DataFrame(optima(tables, entries, int(seeds)))
    print("Nats above the best known optimum, over the seeds:")
    summary = {"lead": ["min", "max"], "seconds": "mean"}
    print(fits.groupby(["table", "k"], sort=False).agg(summary).round(2).to_string())
    print(f"Within one nat, or better: {(fits.lead > -1).sum()} of {len(fits)} fits.\n")
    times = pd.DataFrame(speeds(tables))
    print(f"{STARTS} starts at tol={TOL}, beside scikit-learn:")
    print(times.assign(speedup=times.peer / times.seconds).round(2).to_string(index=False))
    print(f"In all, {times.peer.sum() / times.seconds.sum():.1f} times as fast.")


if __name__ == "__main__":
    main(*sys.argv[1:])
