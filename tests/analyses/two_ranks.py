"""What `test_ranks.py` runs under torchrun. Each rank writes what it finds to a file of its own."""

import json
import os
import signal
import sys
from contextlib import redirect_stdout, suppress
from io import StringIO
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np

import statenc
from oracles.large import from_one_start, gradients, little_memory, sorted_table
from statenc.analyses.cli import main
from statenc.inference.jobs import Fit
from statenc.inference.ranks import joined

RANK, TABLE, FILE = int(os.environ["RANK"]), sorted_table(), "table.parquet"
NUMBERS = TABLE[list("xyz")]


def signalled(step, number):
    """Rank 1 alone gets this signal, at that step."""
    pause, steps = Fit.pause, count(1)

    def paused(job, state):
        if next(steps) == step and RANK:
            signal.raise_signal(number)
        return pause(job, state)

    return patch.object(Fit, "pause", paused)


def refusal(model, X):
    try:
        model.fit(X, distributed=True)
    except statenc.InputError as error:
        return str(error)


def parameters(model):
    return np.concatenate([p.detach().flatten() for p in model.model_.parameters()]).tolist()


def findings():
    yield "held", parameters(from_one_start().fit(NUMBERS, distributed=True))
    with little_memory():
        yield "streamed", parameters(from_one_start().fit("numbers.parquet", distributed=True))
        factor = statenc.FactorModel(1, noise="isotropic").fit(FILE, distributed=True)
        yield "other file", refusal(statenc.FactorModel(1), [FILE, "numbers.parquet"][RANK])
        yield "factor", [factor.seed_, factor.score(TABLE)]

    types = statenc.FactorModel(0).fit(TABLE[["kind"]]).schema_
    lone = statenc.GaussianMixture(1, column_types=types).fit(TABLE.iloc[[0, 0]], distributed=True)
    yield "one distinct row", [lone.selection_.log_likelihood[0], lone.score(TABLE[:1])]

    words = f"fit {FILE} --model gmm --components 3 --covariance diag --out model"
    with redirect_stdout(printed := StringIO()), suppress(SystemExit):
        main(words.split())
    yield "printed", printed.getvalue()

    if RANK:  # a fit that does not ask for the ranks must not wait for them
        statenc.FactorModel(1).fit(TABLE[:50])
    yield "other data", refusal(statenc.FactorModel(1), TABLE[RANK:])
    yield "other settings", refusal(statenc.FactorModel(1 + RANK), TABLE)

    with joined("cpu") as team:
        yield "gradients", gradients(team)

    vae = statenc.VAE(2, hidden=[8], max_epochs=2, batch_size=50, random_state=0)
    for name, model, X in [("gmm", from_one_start(), "numbers.parquet"), ("vae", vae, FILE)]:
        with little_memory():
            expected = parameters(model.fit(X, distributed=True))
            with signalled(2, signal.SIGINT), suppress(KeyboardInterrupt):
                model.fit(X, checkpoint="checkpoint", distributed=True)
            stopped = parameters(model)
            model.fit(X, checkpoint="checkpoint", resume=True, distributed=True)
        yield f"resumed {name}", [expected, stopped, parameters(model)]


os.chdir(sys.argv[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
Path(f"{RANK}.json").write_text(json.dumps(dict(findings())))

# On another machine, no torchrun would end the rank that is left: it has to notice by itself.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
with signalled(2, signal.SIGKILL):
    main(f"fit {FILE} --model factor --out never".split())
