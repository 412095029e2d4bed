"""How often a full-covariance mixture reaches the best known optimum, and how fast starts run.

    python benchmarks/mixture_optima.py DATA_FOLDER [SEEDS]

The folder holds reference.json and the CSV files that it names. The tables in its subfolder groups/
were set aside while the search was tuned. Their reference is the best of 1,000 starts that is not
rejected as degenerate, with every start run on its own to convergence.
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from sklearn import mixture

import statenc
from statenc.inference.em.loop import run_em
from statenc.inference.em.search import SearchRows
from statenc.inference.em.starts import distinct, labelled
from statenc.inference.isolation import isolated
from statenc.ppl_models.covariances import STRUCTURES
from statenc.ppl_models.mixture import Mixture

STARTS, TOL = 32, 1e-6


def timed(model, x):
    start = time.perf_counter()
    return model.fit(x).score(x) * len(x), time.perf_counter() - start


def best_of_many(x, k):
    one = statenc.GaussianMixture(1, "full").fit(x)
    rows, runs = SearchRows(distinct(one.to_batch(x)), one.model_), []
    with isolated(12345):
        for _ in range(5):
            model = Mixture(one.schema_.features, k, STRUCTURES["full"]).start(rows.batch)
            starts = labelled(model, rows.batch, rows.partitions.varied(k, 200))
            runs += run_em(model, starts, [rows.batch], 300, 1e-5, leap=True)
    return len(x) * (max(run.log_likelihood for run in runs if not run.rejection) + one.offset_)


def known(tables, entries):
    for name, x in tables.items():
        for k, best in entries[name]["best_known_full"].items():
            if best and best["status"] == "ok":
                yield name, x, int(k), best["loglik"]


def set_aside(folder):
    for file in sorted(Path(folder, "groups").glob("*.csv")):
        x = pd.read_csv(file).drop(columns="label")
        yield from ((file.stem, x, k, best_of_many(x, k)) for k in range(2, 7))


def show_optima(title, problems, seeds):
    fits = []
    for name, x, k, best in problems:
        for seed in range(seeds):
            found, seconds = timed(statenc.GaussianMixture(k, "full", random_state=seed), x)
            fits.append({"table": name, "k": k, "lead": found - best, "seconds": seconds})
    fits, summary = pd.DataFrame(fits), {"lead": ["min", "max"], "seconds": "mean"}
    print(f"Nats above {title}, over the seeds:")
    print(fits.groupby(["table", "k"], sort=False).agg(summary).round(2).to_string())
    print(f"Within one nat, or better: {(fits.lead > -1).sum()} of {len(fits)} fits.\n")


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
    show_optima("the best known optimum", known(tables, entries), int(seeds))
    show_optima("the best of 1,000 starts", set_aside(folder), int(seeds))
    times = pd.DataFrame(speeds(tables))
    print(f"{STARTS} starts at tol={TOL}, beside scikit-learn:")
    print(times.assign(speedup=times.peer / times.seconds).round(2).to_string(index=False))
    print(f"In all, {times.peer.sum() / times.seconds.sum():.1f} times as fast.")


if __name__ == "__main__":
    main(*sys.argv[1:])
