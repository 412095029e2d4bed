"""Pareto k̂ against ArviZ, and importance-weighted evidence against Pythae.

    python benchmarks/evidence.py DATA_FOLDER

The folder holds mnist.npz, with the arrays x_train and x_test.
"""

import contextlib
import io
import resource
import sys
import time
from copy import deepcopy
from pathlib import Path
from statistics import median

import numpy as np
import torch
from arviz_stats.base import array_stats
from pythae.models import VAE, VAEConfig
from pythae.models.base.base_utils import ModelOutput
from pythae.models.nn import BaseDecoder, BaseEncoder

import statenc
from statenc.inference.psis import pareto_khat

ROWS = DRAWS = 1000


def timed(job):
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def show(what, peer, ours, theirs, rounds):
    results = [(timed(ours), timed(theirs)) for _ in range(rounds)]
    ratios = [b[0] / a[0] for a, b in results]
    (_, our_value), (_, their_value) = results[-1]
    seconds = [median(pair[side][0] for pair in results) for side in (0, 1)]
    print(
        f"{what}: statenc {seconds[0]:.3f} s ({our_value:.3f}), {peer} {seconds[1]:.3f} s "
        f"({their_value:.3f}), {median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
    )


class Encoder(BaseEncoder):
    """Our trained encoder, with the outputs that Pythae wants."""

    def __init__(self, guide):
        super().__init__()
        self.guide = guide

    def forward(self, x):
        normal = self.guide.posterior(x).base_dist
        return ModelOutput(embedding=normal.loc, log_covariance=2 * normal.scale.log())


class Decoder(BaseDecoder):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, z):
        return ModelOutput(reconstruction=self.network(z).sigmoid())


def with_torch_layers(module):
    module = deepcopy(module)
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.__class__ = torch.nn.Linear
    return module


def main(folder):
    weights = torch.randn(
        DRAWS, ROWS, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    by_row = (-weights).T.contiguous().numpy()  # psislw negates its input
    show(
        f"Mean k̂ of {ROWS} rows",
        "ArviZ",
        lambda: pareto_khat(weights).mean(),
        lambda: array_stats.psislw(by_row)[1].mean(),
        rounds=7,
    )

    with np.load(Path(folder, "mnist.npz")) as mnist:
        train, test = mnist["x_train"][:20_000] > 127, mnist["x_test"][:ROWS] > 127
    vae = statenc.VAE(20, hidden=[400], max_epochs=5, score_draws=DRAWS, random_state=0).fit(train)
    vae.score(test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    peer = VAE(
        VAEConfig(input_dim=(784,), latent_dim=20, reconstruction_loss="bce"),
        Encoder(with_torch_layers(vae.guide_)),
        Decoder(with_torch_layers(vae.model_.decoder.network)),
    )
    rows = vae.to_batch(test).values

    def pythae():
        with torch.no_grad(), contextlib.redirect_stdout(io.StringIO()):
            return peer.get_nll(rows, n_samples=DRAWS, batch_size=DRAWS)

    show(f"log p(x) of {ROWS} MNIST rows", "Pythae", lambda: vae.score(test), pythae, rounds=3)
    print(f"Peak memory of our fit and evidence: {peak:.2f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
