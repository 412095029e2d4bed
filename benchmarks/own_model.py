"""Fitting a guide to a user's model, beside a plain `SVI` loop to the same ELBO.

    python benchmarks/own_model.py

The loop gets the best of three constant rates, and is timed only up to its first check within
TOLERANCE of our ELBO. We are timed for a whole fit, recording included, at each number of steps.
"""

import time

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal

import statenc

TOLERANCE, CHECK_EVERY, MOST_STEPS = 0.2, 250, 6000


def logistic(x, y):
    w = pyro.sample("w", dist.Normal(torch.zeros(x.shape[1]), 1).to_event(1))
    with pyro.plate("rows", len(y)):
        pyro.sample("y", dist.Bernoulli(logits=(x * w).sum(-1)), obs=y)


def plain_loop(data, rate, goal):
    pyro.clear_param_store()
    guide, seconds = AutoMultivariateNormal(logistic), 0.0
    svi = SVI(logistic, guide, pyro.optim.Adam({"lr": rate}), Trace_ELBO())
    judge = Trace_ELBO(2000, max_plate_nesting=1, vectorize_particles=True)
    for _ in range(MOST_STEPS // CHECK_EVERY):
        start = time.perf_counter()
        for _ in range(CHECK_EVERY):
            svi.step(*data)
        seconds += time.perf_counter() - start
        if (elbo := -judge.loss(logistic, guide, *data)) > goal:
            break
    return bool(elbo <= goal), seconds, elbo


def main():
    torch.manual_seed(0)
    x = torch.randn(500, 1) + torch.randn(500, 10)
    data = x, dist.Bernoulli(logits=x @ torch.randn(10) / 3).sample()
    settings = {"guides": ["full-rank"], "reference": None}
    statenc.compare_posteriors(logistic, data, steps=200, draws=100, **settings)
    for steps in (1000, 3000):  # the second is the default
        ours = statenc.compare_posteriors(logistic, data, steps=steps, **settings).table.iloc[0]
        goal = ours.elbo - TOLERANCE
        missed, seconds, elbo = min(plain_loop(data, rate, goal) for rate in (0.02, 0.005, 0.002))
        print(
            f"{steps} steps: statenc {ours.seconds:.2f} s (ELBO "
            f"{ours.elbo:.2f}), SVI {seconds:.2f} s "
            f"({elbo:.2f}{', short of the goal' * missed}), {seconds / ours.seconds:.1f}x"
        )


if __name__ == "__main__":
    main()
