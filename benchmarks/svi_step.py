"""One training step of a VAE against the same VAE written by hand for Pyro's `SVI.step`.

Ours is a whole call of `fit` divided by its steps, so it includes typing the table, shuffling,
recording the step and the periodic checks.

    python benchmarks/svi_step.py
"""

import time
from statistics import median

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import nn

import statenc

ROWS, BATCH, ROUNDS = 12_800, 128, 5


def pyro_step(x, hidden, latent, steps):
    columns = x.shape[1]
    encoder = nn.Sequential(nn.Linear(columns, hidden), nn.SiLU(), nn.Linear(hidden, 2 * latent))
    decoder = nn.Sequential(nn.Linear(latent, hidden), nn.SiLU(), nn.Linear(hidden, columns))

    def model(x):
        pyro.module("decoder", decoder)
        log_sd = pyro.param("log_sd", torch.zeros(columns))
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Normal(torch.zeros(latent), 1).to_event(1))
            pyro.sample("x", dist.Normal(decoder(z), log_sd.exp()).to_event(1), obs=x)

    def guide(x):
        pyro.module("encoder", encoder)
        loc, scale = encoder(x).chunk(2, -1)
        with pyro.plate("rows", len(x)):
            pyro.sample("z", dist.Normal(loc, nn.functional.softplus(scale)).to_event(1))

    pyro.clear_param_store()
    svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 1e-3}), pyro.infer.Trace_ELBO())
    batches = torch.tensor(x, dtype=torch.float32).split(BATCH)
    svi.step(batches[0])
    start = time.perf_counter()
    for step in range(steps):
        svi.step(batches[step % len(batches)])
    return (time.perf_counter() - start) / steps


def our_step(x, hidden, latent, steps):
    vae = statenc.VAE(
        latent,
        hidden=[hidden],
        network="mlp",
        batch_size=BATCH,
        max_epochs=steps * BATCH // ROWS,
        validation_fraction=0,
        blank_fraction=0,
        random_state=0,
    )
    start = time.perf_counter()
    vae.fit(x)
    return (time.perf_counter() - start) / steps


def main():
    rng = np.random.default_rng(0)
    print(f"Batch {BATCH}, {torch.get_num_threads()} threads, median of {ROUNDS} rounds")
    for columns, hidden, latent, steps in [(30, 64, 4, 5000), (784, 400, 20, 2000)]:
        x = rng.normal(size=(ROWS, latent)) @ rng.normal(size=(latent, columns))
        x = x / x.std(0) + 0.3 * rng.normal(size=x.shape)
        our_step(x, hidden, latent, 200)
        rounds = [
            (our_step(x, hidden, latent, steps), pyro_step(x, hidden, latent, steps // 10))
            for _ in range(ROUNDS)
        ]
        ratios = [theirs / ours for ours, theirs in rounds]
        ours, theirs = (1e3 * median(times) for times in zip(*rounds, strict=True))
        print(
            f"{columns}-{hidden}-{latent}: statenc {ours:.2f} ms, Pyro {theirs:.2f} ms, "
            f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
        )


if __name__ == "__main__":
    main()
