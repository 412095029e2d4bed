"""Every public method and command on a small table, a large one and one ten times larger.

The tables are synthetic and seeded. A fifth of their columns are text, and 3% of their cells are
blank. The tall one grows in rows and the wide one in columns. "!" marks a job that grows over 1.5
times as much as it should: 10x, or 100x for columns if it has a covariance matrix to work with.

A slow job takes only a share of the rows, which is printed. Fits are cut short to a few epochs or
passes. Commands run inside this process; start_up.py times their imports. Each time is a single
run, so the one on the small table includes whatever a first call costs.
"""

import argparse
import inspect
import io
import re
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from contest import Stopped, figure, peak, time_limit, timed
from sklearn.base import clone

import statenc
from statenc.analyses import cli
from statenc.analyses.estimators import bayesian
from statenc.inference import ais
from statenc.ppl_models.guides import GUIDES

SMALL, TALL, WIDE = (200, 10), (10_000, 10), (1000, 20)  # rows and columns
SLOW, SLOWER = 0.1, 0.01  # shares of the rows
FEWEST_ROWS, EPOCHS = 100, 2
ROWS_TO_FIT = 1000  # full covariances need some rows for each column
NOTICEABLE = 0.2  # seconds; below it, growth is mostly noise
ESTIMATORS = {
    "gmm": statenc.GaussianMixture(3, "full", n_init=2, max_iter=10),
    "factor": statenc.FactorModel(3),
    "autoencoder": statenc.Autoencoder(3, hidden=[64], max_epochs=EPOCHS, batch_size=128),
    "denoising": statenc.DenoisingAutoencoder(3, hidden=[64], max_epochs=EPOCHS, batch_size=128),
    "vae": statenc.VAE(3, hidden=[64], max_epochs=EPOCHS, batch_size=128),
    "bayesian": statenc.BayesianGaussianMixture(2, "mean-field", draws=100),
}
WITH_COVARIANCE = ("gmm", "factor", "bayesian")
# These work on each cell in turn, or make several draws.
COSTLY = re.compile("anomaly_score|calibrate|explain|row_scores|tail_probability|impute|sample, ")
SAMPLED = re.compile("score|elbo|cross_entropy|empirical_kl")  # by a VAE, with many draws


def synthetic(rows, columns):
    """Three clusters in three factors, seen as numbers, text and one column of counts."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(rows, 3)) + 3 * np.eye(3)[rng.integers(3, size=rows)]
    x = z @ rng.normal(size=(3, columns)) / 2 + 0.5 * rng.normal(size=(rows, columns))
    frame = pd.DataFrame(x.round(4)).add_prefix("c")
    for name in frame.columns[4::5]:
        frame[name] = pd.qcut(frame[name], 4, ["north", "east", "south", "west"]).astype(str)
    frame["c3"] = rng.poisson(np.exp(x[:, 3].clip(-3, 3) / 2))
    return frame.mask(rng.random(x.shape) < 0.03)


class Case:
    """One table, with the fits and files that jobs on it share."""

    def __init__(self, rows, columns, folder):
        self.shape, self.folder, self.models, self.numbers = (rows, columns), folder, {}, count()

    @cached_property
    def table(self):
        return synthetic(*self.shape)

    def rows(self, share, fewest):
        return self.table[: max(fewest, round(share * len(self.table)))]

    def path(self, suffix=""):
        return Path(self.folder, f"{next(self.numbers)}{suffix}")

    def fit(self, family, x):
        self.models[family] = None  # stays so if the fit is stopped
        self.models[family] = new(family).fit(x)

    def model(self, family):
        if family not in self.models:
            self.fit(family, self.rows(share_for(family, "fit"), ROWS_TO_FIT))
        if self.models[family] is None:
            raise LookupError("its fit failed or was stopped")
        return self.models[family]

    def saved(self, family):
        self.model(family).save(path := self.path())
        return path

    def written(self, x, suffix=".csv"):
        (x.to_csv if suffix == ".csv" else x.to_parquet)(path := self.path(suffix), index=False)
        return path


class Job(NamedTuple):
    name: str
    prepare: Callable  # given a case and its rows, returns the call to time
    share: float = 1.0
    quadratic: bool = False  # in the columns
    fewest: int = FEWEST_ROWS

    def rows(self, case):
        return case.rows(self.share, self.fewest)


def new(family):
    return clone(ESTIMATORS[family]).set_params(random_state=0)


def share_for(family, method):
    if method in ("to_arviz", "diagnose"):
        return SLOWER
    if family == "bayesian":
        return SLOW
    if family == "vae" and (COSTLY.match(method) or SAMPLED.match(method)):
        return SLOWER
    return SLOW if COSTLY.match(method) else 1.0


def calibrated(model, x):
    return partial(model.calibrate(x[:FEWEST_ROWS]).tail_probability, x)


# Calls that need more than the rows, given a model, the rows and a new path.
CALLS = {
    "inverse_transform": lambda m, x, _: partial(m.inverse_transform, m.transform(x)),
    "tail_probability": lambda m, x, _: calibrated(m, x),
    "fit_predict": lambda m, x, _: partial(clone(m).fit_predict, x),
    "impute, 5 draws": lambda m, x, _: partial(m.impute, x, 5),
    "sample": lambda m, x, _: partial(m.sample, len(x)),
    "sample, given": lambda m, x, _: partial(m.sample, len(x), {"c4": "north"}),
    "intervals": lambda m, *_: m.intervals,
    "get_feature_names_out": lambda m, *_: m.get_feature_names_out,
    "save": lambda m, _, path: partial(m.save, path),
    "load": lambda m, _, path: m.save(path) or partial(m.load, path),
}


def on_text_alone(family, x):
    """`empirical_kl` is for discrete rows without blanks."""
    x = x.iloc[:, 4::5].fillna("north")
    return partial(new(family).fit(x).empirical_kl, x)


def prepare_method(family, method, case, x):
    if method == "fit":
        return partial(case.fit, family, x)
    if method == "empirical_kl":
        return on_text_alone(family, x)
    model = case.model(family)
    if method in CALLS:
        return CALLS[method](model, x, case.path())
    return partial(getattr(model, method), x)


def method_jobs():
    """Found by inspection, so that a new method is timed too."""
    for family, estimator in ESTIMATORS.items():
        own = [
            name
            for name, member in inspect.getmembers(type(estimator), inspect.isroutine)
            if name[0] != "_" and member.__module__.startswith("statenc")
        ]
        own = [name for name in own if hasattr(estimator, name) and name != "with_guide"]
        if family == "bayesian":  # the rest is the plain mixture's own code
            own = [name for name in own if name in (*vars(type(estimator)), "save", "load")]
        for method in dict.fromkeys(["fit", *own, *(c for c in CALLS if c.split(",")[0] in own)]):
            prepare = partial(prepare_method, family, method)
            share, fewest = (
                share_for(family, method),
                ROWS_TO_FIT if method == "fit" else FEWEST_ROWS,
            )
            yield Job(f"{family}.{method}", prepare, share, family in WITH_COVARIANCE, fewest)


def guide_jobs():
    def fit(guide, case, x):
        return partial(case.model("vae").with_guide, guide, x, EPOCHS)

    def score(guide, case, x):
        return partial(fit(guide, case, x)().score_samples, x)

    def anneal(case, x):
        vae = case.model("vae")
        return partial(ais.anneal, vae.model_, vae.to_batch(x), temperatures=20)

    def compare(case, x):
        settings = {"guides": ["full-rank"], "max_epochs": EPOCHS, "max_rows": 10}
        return partial(statenc.compare_guides, case.model("vae"), x, x, **settings)

    for guide in GUIDES:
        yield Job(f"guide.{guide}.fit", partial(fit, guide), SLOW)
    for guide in [*GUIDES, "mean-field+refined"]:
        yield Job(f"guide.{guide}.score_samples", partial(score, guide), SLOWER)
    yield Job("ais, 20 temperatures", anneal, SLOWER)
    yield Job("compare_guides, 10 rows", compare, SLOW)


def function_jobs():
    def read(suffix, case, x):
        return partial(statenc.read_table, case.written(x, suffix))

    def report(family, case, x):
        return partial(statenc.report, case.model(family), x, case.path())

    def compare(case, x):
        return partial(statenc.compare_models, {f: case.model(f) for f in ("gmm", "vae")}, x)

    def bootstrap(case, x):
        return partial(statenc.bootstrap, case.model("gmm"), x, refits=3)

    def analyze(case, x):
        models = {family: new(family) for family in ("gmm", "factor", "autoencoder", "vae")}
        return partial(statenc.analyze, x, case.path(), models=models, guides=False)

    def choose(family, case, x):
        estimator = type(ESTIMATORS[family])(random_state=0)
        return partial(estimator.set_params(**{"max_iter": 10} if family == "gmm" else {}).fit, x)

    for suffix in (".csv", ".parquet"):
        yield Job(f"read_table{suffix}", partial(read, suffix))
    for family in ("gmm", "factor"):
        yield Job(f"{family}.fit, auto", partial(choose, family), SLOW, True, ROWS_TO_FIT)
    yield Job("bootstrap, 3 refits", bootstrap, SLOW, True, ROWS_TO_FIT)
    yield Job("compare_models", compare, SLOWER, True)
    for family in ("gmm", "vae"):
        yield Job(f"report.{family}", partial(report, family), SLOWER, True)
    yield Job("analyze", analyze, SLOW, True, ROWS_TO_FIT)


OWN_MODEL = """
import pandas, pyro, torch
from pyro.distributions import Normal

x = torch.tensor(pandas.read_csv({file!r}).select_dtypes("number").fillna(0).to_numpy("float32"))
arguments = (x,)

def model(x):
    mean = pyro.sample("mean", Normal(torch.zeros(x.shape[1]), 5).to_event(1))
    with pyro.plate("rows", len(x)):
        pyro.sample("x", Normal(mean, 2).to_event(1), obs=x)
"""
COMMANDS = {  # the words after the name, and the share of the rows
    "fit": ("{data} --model vae --components 3 --hidden 64 --epochs 2 --out {out}", 1.0),
    "encode": ("{gmm} {data} --out {out}.csv", 1.0),
    "score": ("{gmm} {data} --out {out}.csv", SLOW),
    "explain": ("{gmm} {data} --out {out}.csv", SLOW),
    "impute": ("{gmm} {data} --out {out}.csv", SLOW),
    "sample": ("{gmm} -n {rows} --out {out}.csv", 1.0),
    "report": ("{factor} {data} --out {out}", SLOWER),
    "compare-models": ("{data} --models factor --out {out}", SLOWER),
    "analyze": ("{data} --models factor --out {out}", SLOWER),
    "compare-guides": ("{data} --from {vae} --guides mean-field --out {out}", SLOWER),
    "compare-posteriors": (
        "{program}:model --args arguments --guides mean-field --no-nuts --out {out}",
        SLOWER,
    ),
}


def prepare_command(name, case, x):
    words, data, program = COMMANDS[name][0], case.written(x), case.path(".py")
    program.write_text(OWN_MODEL.format(file=str(data)))
    values = {"data": data, "out": case.path(), "rows": len(x), "program": program}
    values |= {family: case.saved(family) for family in ESTIMATORS if f"{{{family}}}" in words}
    arguments = [name, *(word.format(**values) for word in words.split())]
    return partial(cli.app, arguments, standalone_mode=False, obj=f"statenc {name}")


def command_jobs():
    for name, (_, share) in COMMANDS.items():
        yield Job(f"statenc {name}", partial(prepare_command, name), share, name != "fit")


def measure(job, case, limit):
    """The seconds that a job takes on a case, or why there are none."""
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            with time_limit(limit):
                call = job.prepare(case, job.rows(case))
            with time_limit(limit):
                return timed(call)[0]
    except Stopped:
        return f"over {limit} s"
    except Exception as error:
        return error


def growth(before, after, expected):
    if not isinstance(before, float) or not isinstance(after, float):
        return "!" * isinstance(after, str)
    return f"{after / before:.1f}x" + " !" * (after > max(1.5 * expected * before, NOTICEABLE))


def line(name, *cells):
    return f"{name:<40}" + "".join(f"{cell:>12}" for cell in cells)


def show(job, cases, limit):
    """Print a job's line, and return whether it needs a look."""
    found = [measure(job, cases[0], limit)]
    if isinstance(found[0], statenc.InputError):
        print(line(job.name), f"refused: {found[0]}", flush=True)
        return False
    found += [measure(job, case, limit) for case in cases[1:]]
    small, tall, taller, wide, wider = (
        figure(t) if isinstance(t, float) else t if isinstance(t, str) else "failed" for t in found
    )
    more_rows = len(job.rows(cases[2])) / len(job.rows(cases[1]))
    by_rows, by_columns = (
        growth(*found[1:3], more_rows),
        growth(*found[3:], 10 ** (1 + job.quadratic)),
    )
    text = line(job.name, f"{job.share:.0%}", small, tall, taller, by_rows, wide, wider, by_columns)
    errors = {f"    {type(e).__name__}: {e}" for e in found if isinstance(e, Exception)}
    print(text, *errors, sep="\n", flush=True)
    return "!" in text or bool(errors)


def shapes(scale):
    rows, columns = max(200, round(TALL[0] * scale)), max(5, round(WIDE[1] * scale))
    tall = [(times * rows, TALL[1]) for times in (1, 10)]
    return [SMALL, *tall, *((WIDE[0], times * columns) for times in (1, 10))]


def main():
    options = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument("--only", default="", help="a regular expression for the jobs' names")
    options.add_argument("--scale", type=float, default=1, help="of tall rows and wide columns")
    options.add_argument("--limit", type=int, default=40, help="seconds, to stop a call after")
    options.add_argument("--list", action="store_true", help="only name the jobs")
    options = options.parse_args()
    jobs = [*method_jobs(), *guide_jobs(), *function_jobs(), *command_jobs()]
    jobs = [job for job in jobs if re.search(options.only, job.name)]
    if options.list:
        print(*(job.name for job in jobs), sep="\n")
        return
    warnings.simplefilter("ignore")
    bayesian.STEPS = 100  # it has no setting that cuts a fit short
    with tempfile.TemporaryDirectory() as folder:
        cases = [Case(*shape, tempfile.mkdtemp(dir=folder)) for shape in shapes(options.scale)]
        sizes = ["{}x{}".format(*case.shape) for case in cases]
        print(line("Seconds", "of the rows", *sizes[:3], "growth", *sizes[3:], "growth"))
        flagged = [job.name for job in jobs if show(job, cases, options.limit)]
    print(f"\nPeak memory: {peak():.2f} GB. To look at: {'; '.join(flagged) or 'nothing'}.")


if __name__ == "__main__":
    main()
