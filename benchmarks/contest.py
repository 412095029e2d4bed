"""What the contests share: a fresh process for each contender, a clock, and one way to print.

Every library gets all the cores that the process may use (Linux); `taskset` gives them fewer.
The scripts import libraries inside each contender, so that its memory and threads are its own.
"""

import argparse
import faulthandler
import multiprocessing
import os
import resource
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np

OURS = "statenc"
HUNG = 600  # seconds, after which a contender's process ends with a traceback
THREADS = os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))


def parser(doc, rows, peers=()):
    """The options of every contest."""
    options = argparse.ArgumentParser(
        description=doc, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument("--only", nargs="+", choices=rows, default=list(rows), help="these rows")
    if peers:
        options.add_argument(
            "--peers", nargs="*", choices=peers, default=list(peers), help="these peers, or none"
        )
    options.add_argument("--quick", action="store_true", help="tiny inputs, to try the script")
    return options


def fresh(job, *arguments):
    """Call `job` in a new process. One from a fork server does not inherit our peak memory."""
    watchdog = partial(faulthandler.dump_traceback_later, HUNG, exit=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), watchdog) as pool:
        return pool.submit(job, *arguments).result()


def timed(job, *arguments):
    """The seconds that a call takes, and its result."""
    began = time.perf_counter()
    result = job(*arguments)
    return time.perf_counter() - began, result


class Stopped(BaseException):
    """Not an `Exception`, which the library on the clock might catch."""


@contextmanager
def time_limit(seconds):
    """Raise `Stopped` after so many whole seconds, or never if 0."""

    def stop(*_):
        raise Stopped

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def repeated(job, seconds, most=5):
    """The results of `job(0)`, `job(1)`, ..., until `seconds` are spent."""
    end, results = time.perf_counter() + seconds, [job(0)]
    while len(results) < most and time.perf_counter() < end:
        results.append(job(len(results)))
    return results


def peak():
    """The most memory that this process has held so far, in GB, with its imports and data."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def figure(value):
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def spread(values, show=figure):
    """The median and range, or the one value that there is."""
    low, middle, high = map(show, np.quantile(values, [0, 0.5, 1]))
    return middle if len(values) == 1 else f"{middle} ({low} to {high})"


def ratio(above, below):
    """The ratio of the medians, and its range over all pairs of runs."""
    pairs = np.divide.outer(above, below)
    middle = f"{np.median(above) / np.median(below):.2f}x"
    return middle if pairs.size == 1 else f"{middle} ({pairs.min():.2f} to {pairs.max():.2f})"


def against_fastest(times):
    """A line on our lead over the fastest peer, given each contender's list of times."""
    peers = {name: values for name, values in times.items() if not name.startswith(OURS)}
    if not peers:
        return ""
    best = min(peers, key=lambda name: np.median(peers[name]))
    return f"Against the fastest, {best}: {ratio(peers[best], times[OURS])}"


def table(title, rows, verdict=""):
    """Print rows, each a dict from a column's name to its text."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"\n{title} ({THREADS} threads)")
    for line in lines:
        print("  " + "   ".join(map(str.ljust, line, widths)).rstrip(), flush=True)
    if verdict:
        print(f"  {verdict}", flush=True)
