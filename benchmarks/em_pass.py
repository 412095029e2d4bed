"""Gaussian mixtures beside scikit-learn, pomegranate and gmmx: a pass, a whole fit, and scoring.

pass     Full covariances, from one start, after a warm-up. A pass is the difference between a long
         and a short fit over the passes between them, so it leaves out checking the input,
         starting and compiling. The whole short fit is shown too.
fit      Each library's defaults with K given, in a fresh process that has only warmed up on a small
         table, so compiling for the real one counts. Each run has its own seed. Ours also chooses
         the covariance structure; "statenc-full" is told to use full ones, as the peers do.
scoring  `predict_proba` and `score_samples` of a million rows, after a warm-up.

Ours is in float64. pomegranate and gmmx are in float32, their default, and get the rows as their
own arrays; pomegranate runs with `check_data=False`, as its documentation advises for speed.
Log-likelihoods are in nats per training row. Times are medians with their range; a contender is
repeated until it has had `--seconds`, so a slow one may run only once.
"""

import os
import warnings
from functools import partial

import numpy as np
from contest import (
    OURS,
    THREADS,
    Stopped,
    against_fastest,
    fresh,
    parser,
    peak,
    ratio,
    repeated,
    spread,
    table,
    time_limit,
    timed,
)

SHAPES = [  # rows, columns, components
    (500_000, 2, 8),
    (200_000, 16, 16),
    (30_000, 64, 10),
    (1_000_000, 4, 5),
    (100_000, 32, 8),
    (10_000, 128, 5),
]
DISTANCES = {"separated": 20, "overlapping": 2}  # between two centres, in standard deviations
FITS = [
    (200_000, 2, 8, "separated"),
    (200_000, 8, 5, "overlapping"),
    (200_000, 16, 16, "separated"),
]
SCORINGS = [(1_000_000, 2, 8), (1_000_000, 16, 16), (1_000_000, 64, 10)]
METHODS = ["predict_proba", "score_samples"]
SHORT, LONG = 1, 21  # passes; with fewer, noise in the set-up swamps the quickest passes
PATIENCE = 15  # seconds, after which a peer's whole fit is stopped


def clusters(n, d, k, kind):
    """Rows from correlated Gaussians, and a start near their centres."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, d)) * DISTANCES[kind] / np.sqrt(2 * d)
    labels, rows = rng.integers(k, size=n), rng.normal(size=(n, d))
    for j in range(k):
        mixing = np.eye(d) + rng.normal(size=(d, d)) * 0.3 / np.sqrt(d)
        rows[labels == j] = rows[labels == j] @ mixing + centres[j]
    return rows, {
        "weights_init": np.full(k, 1 / k),
        "means_init": centres + 0.1 * rng.normal(size=(k, d)),
        "precisions_init": np.tile(np.eye(d), (k, 1, 1)),
    }


# A contender imports its library and returns three functions: from an array to the rows as it
# takes them; a fit, with scikit-learn's settings; and each row's log-likelihood under a fit.


def statenc(covariance="auto"):
    from statenc import GaussianMixture

    def fit(x, k, **settings):
        return GaussianMixture(
            k, "full" if "means_init" in settings else covariance, **settings
        ).fit(x)

    return np.asarray, fit, GaussianMixture.score_samples


def scikit_learn(dtype):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    warnings.simplefilter("ignore", ConvergenceWarning)
    cast = partial(np.asarray, dtype=dtype)

    def fit(x, k, **settings):
        starts = {name: cast(value) for name, value in settings.items() if name.endswith("_init")}
        return GaussianMixture(k, **settings | starts).fit(x)

    return cast, fit, GaussianMixture.score_samples


def pomegranate():
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    cast, normal = partial(torch.tensor, dtype=torch.float32), partial(Normal, check_data=False)

    def fit(x, k, means_init=None, weights_init=None, precisions_init=None, **settings):
        if means_init is None:
            parts = [normal() for _ in range(k)]
        else:
            parts = list(map(normal, cast(means_init), cast(precisions_init).inverse()))
            settings["tol"] = -np.inf  # at 0, it stops when rounding lowers the likelihood
        return GeneralMixtureModel(parts, check_data=False, **settings).fit(x)

    return cast, fit, GeneralMixtureModel.log_probability


def gmmx():
    import jax
    from gmmx import GaussianMixtureSKLearn

    def fit(x, k, **settings):
        model = GaussianMixtureSKLearn(k, **settings).fit(x)
        jax.block_until_ready(model.converged_)
        return model

    return partial(jax.numpy.asarray, dtype="float32"), fit, GaussianMixtureSKLearn.score_samples


PEERS = {
    "sklearn-f64": partial(scikit_learn, np.float64),
    "sklearn-f32": partial(scikit_learn, np.float32),
    "pomegranate": pomegranate,
    "gmmx": gmmx,
    "statenc-full": partial(statenc, "full"),
}
CONTENDERS = {OURS: statenc, **PEERS}


def mean(scores):
    return float(np.asarray(scores, dtype=float).mean())


def passes(name, n, d, k, seconds):
    """For each kind of cluster: ms for a pass and for a short fit, the likelihood and memory."""
    if d >= 128:  # here gmmx deadlocks in JAX's pool of two threads; the cores stay the same
        os.environ["PJRT_NPROC"] = str(max(4, int(THREADS)))
    cast, fit, score = CONTENDERS[name]()
    found = {}
    for kind in DISTANCES:
        rows, start = clusters(n, d, k, kind)
        x = cast(rows)
        del rows
        short, long = (partial(fit, x, k, max_iter=m, tol=0, **start) for m in (SHORT, LONG))
        if not found:
            short()
            if name in (OURS, "gmmx"):  # they may compile for each length
                long()
        runs = repeated(lambda _, short=short, long=long: (timed(short), timed(long)), seconds)
        brief, full = 1000 * np.array([[a[0], b[0]] for a, b in runs]).T
        memory, (_, model) = peak(), runs[-1][1]
        each = (full - np.median(brief)) / (LONG - SHORT)
        found[kind] = each, brief, mean(score(model, x)), memory
    return found


def show_passes(n, d, k, names, seconds):
    results = {name: fresh(passes, name, n, d, k, seconds) for name in names}
    for kind in DISTANCES:
        found = {name: result[kind] for name, result in results.items()}
        times = {name: result[0] for name, result in found.items()}
        rows = [
            {
                "": name,
                "ms a pass": spread(each),
                "ours is faster by": ratio(each, times[OURS]) * (name != OURS),
                f"ms a fit of {SHORT}": spread(short),
                f"log-likelihood after {LONG}": f"{likelihood:.5f}",
                "peak GB": f"{memory:.2f}",
            }
            for name, (each, short, likelihood, memory) in found.items()
        ]
        table(f"An EM pass: {n:,} x {d}, K={k}, {kind}", rows, against_fastest(times))


def whole_fit(name, n, d, k, kind, seed):
    """Seconds, the likelihood (NaN if the fit was stopped), and memory."""
    cast, fit, score = CONTENDERS[name]()
    x = cast(clusters(n, d, k, kind)[0])
    fit(cast(clusters(5000, 3, 2, "separated")[0]), 2, random_state=0)
    try:
        with time_limit(0 if name.startswith(OURS) else PATIENCE):
            seconds, model = timed(partial(fit, x, k, random_state=seed))
    except Stopped:
        return PATIENCE, np.nan, peak()
    memory = peak()
    return seconds, mean(score(model, x)), memory


def show_fits(n, d, k, kind, names, seconds):
    found = {
        name: np.array(repeated(partial(fresh, whole_fit, name, n, d, k, kind), 3 * seconds, 3)).T
        for name in names
    }
    times, rows = {name: result[0] for name, result in found.items()}, []
    for name, (each, likelihoods, memory) in found.items():
        ended = likelihoods[~np.isnan(likelihoods)]
        rows.append(
            {
                "": name,
                "seconds": spread(each),
                "ours is faster by": ratio(each, times[OURS]) * (name != OURS),
                "log-likelihood": spread(ended, "{:.5f}".format) if len(ended) else "",
                "peak GB": f"{memory.max():.2f}",
                "runs": len(each),
                f"stopped at {PATIENCE} s": len(each) - len(ended) or "",
            }
        )
    table(f"A whole default fit: {n:,} x {d}, K={k}, {kind}", rows, against_fastest(times))


def scoring(name, n, d, k, seconds):
    """For each method, its times in ms, the mean of each row's largest answer, and memory."""
    cast, fit, _ = CONTENDERS[name]()
    rows, start = clusters(n, d, k, "overlapping")
    x, found = cast(rows), {}
    del rows
    model = fit(x[:20_000], k, max_iter=SHORT, tol=0, **start)
    for method in METHODS:
        job = getattr(model, method)
        check = mean(job(sample := x[:50_000]).reshape(len(sample), -1).max(1))
        times = repeated(lambda _, job=job: 1000 * timed(job, x)[0], seconds)
        found[method] = times, check, peak()
    return found


def show_scoring(n, d, k, names, seconds):
    results = {name: fresh(scoring, name, n, d, k, seconds) for name in names}
    for method in METHODS:
        found = {name: result[method] for name, result in results.items()}
        times = {name: result[0] for name, result in found.items()}
        rows = [
            {
                "": name,
                "ms": spread(each),
                "ours is faster by": ratio(each, times[OURS]) * (name != OURS),
                "mean of row maxima": f"{check:.5f}",
                "peak GB": f"{memory:.2f}",
            }
            for name, (each, check, memory) in found.items()
        ]
        table(f"{method}: {n:,} x {d}, K={k}", rows, against_fastest(times))


CONTESTS = {  # how to show it, its cases, and the peers that take part
    "pass": (show_passes, SHAPES, [name for name in PEERS if not name.startswith(OURS)]),
    "fit": (show_fits, FITS, list(PEERS)),
    "scoring": (show_scoring, SCORINGS, ["sklearn-f64", "sklearn-f32"]),
}


def main():
    options = parser(__doc__, CONTESTS, PEERS)
    options.add_argument("--columns", type=int, nargs="+", help="only shapes of these widths")
    options.add_argument("--seconds", type=float, default=2, help="for a contender's repeats")
    options = options.parse_args()
    for contest in options.only:
        show, cases, peers = CONTESTS[contest]
        names = [OURS, *(name for name in options.peers if name in peers)]
        for n, d, *rest in cases:
            if not options.columns or d in options.columns:
                rows, seconds = (5000, 0) if options.quick else (n, options.seconds)
                show(rows, d, *rest, names, seconds)


if __name__ == "__main__":
    main()
