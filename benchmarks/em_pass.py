"""One EM pass with full covariances, and scoring a million rows, beside scikit-learn.

    python benchmarks/em_pass.py [--repeats N] [--only em|scoring] [--columns 2|16|64]

Both libraries run through their public estimators, in float64, on the same threads and from the
same start. A pass is the difference between a long and a short fit, over the passes between them,
so it leaves out checking the input and starting. The whole short fit is shown too.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import sklearn.mixture
import torch
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import statenc

SHAPES = [(500_000, 2, 8), (200_000, 16, 16), (30_000, 64, 10)]
DISTANCES = {"separated": 20, "overlapping": 2}  # between two centres, in standard deviations
SHORT, LONG = 1, 6


def clusters(n, d, k, distance):
    """Rows from correlated Gaussians, and a start near their centres."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, d)) * distance / np.sqrt(2 * d)
    labels, rows = rng.integers(k, size=n), rng.normal(size=(n, d))
    for j in range(k):
        mixing = np.eye(d) + rng.normal(size=(d, d)) * 0.3 / np.sqrt(d)
        rows[labels == j] = rows[labels == j] @ mixing + centres[j]
    start = {
        "weights_init": np.full(k, 1 / k),
        "means_init": centres + 0.1 * rng.normal(size=(k, d)),
        "precisions_init": np.tile(np.eye(d), (k, 1, 1)),
    }
    return rows, {"n_components": k, "covariance_type": "full", "tol": 0, **start}


def estimators(settings, passes):
    return (
        statenc.GaussianMixture(max_iter=passes, **settings),
        sklearn.mixture.GaussianMixture(max_iter=passes, reg_covar=0, **settings),
    )


def milliseconds(jobs, repeats):
    """Times as (repeats, jobs). The jobs take turns, so that a slow spell falls on all of them."""
    times = np.empty((repeats, len(jobs)))
    for repeat, j in np.ndindex(times.shape):
        began = time.perf_counter()
        jobs[j]()
        times[repeat, j] = 1000 * (time.perf_counter() - began)
    return times


def show(label, times, note=""):
    """Medians and ranges, of our times, scikit-learn's and their ratio."""
    ours, theirs, ratio = (
        f"{np.median(values):.{places}f} ({values.min():.{places}f}-{values.max():.{places}f})"
        for values, places in [(times[:, 0], 0), (times[:, 1], 0), (times[:, 1] / times[:, 0], 1)]
    )
    print(f"{label:<48}{ours:>18}{theirs:>20}{ratio:>20}  {note}", flush=True)


def em_pass(n, d, k, repeats):
    for name, distance in DISTANCES.items():
        rows, settings = clusters(n, d, k, distance)
        short, long = estimators(settings, SHORT), estimators(settings, LONG)
        fits = [partial(estimator.fit, rows) for estimator in (*short, *long)]
        milliseconds(fits[:2], 1)
        times = milliseconds(fits, repeats)
        ours, theirs = (estimator.score(rows) for estimator in long)
        note = f"log-likelihoods differ by {abs(ours - theirs):.0e}"
        label = f"{n:,} x {d}, K={k}, {name}"
        show(f"{label}: a pass", (times[:, 2:] - times[:, :2]) / (LONG - SHORT), note)
        show(f"{label}: short fit", times[:, :2])


def scoring(d, k, repeats):
    rows, settings = clusters(1_000_000, d, k, DISTANCES["overlapping"])
    fitted = [estimator.fit(rows[:20_000]) for estimator in estimators(settings, SHORT)]
    for method in ("predict_proba", "score_samples"):
        for estimator in fitted:
            getattr(estimator, method)(rows[:50_000])
        jobs = [partial(getattr(estimator, method), rows) for estimator in fitted]
        show(f"1,000,000 x {d}, K={k}: {method}", milliseconds(jobs, repeats))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["em", "scoring"])
    parser.add_argument("--columns", type=int, choices=[d for _, d, _ in SHAPES], help="one shape")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    threads = torch.get_num_threads()
    print(f"{f'{threads} threads; median (range)':<48}{'ours, ms':>18}", end="")
    print(f"{'scikit-learn, ms':>20}{'times as fast':>20}")
    with threadpool_limits(threads):
        for n, d, k in SHAPES:
            if options.columns in (None, d) and options.only != "scoring":
                em_pass(n, d, k, options.repeats)
            if options.columns in (None, d) and options.only != "em":
                scoring(d, k, options.repeats)


if __name__ == "__main__":
    main()
