"""Cremer, Li and Duvenaud (2018): python -m statenc.analyses.studies.cremer DATA"""

from pathlib import Path

import numpy as np
import pandas as pd

import statenc

from .data import fashion_mnist
from .shared import QUICK_ROWS, Result, run

BOUNDS = ["ELBO of the encoder", "ELBO of q*", "log p(x), 100 draws from q*"]
PUBLISHED = {"mean-field": [-104.8, -99.1, -96.4], "flow": [-101.5, -97.2, -94.5]}


def bounds(guide: str, train: np.ndarray, quick: bool) -> list[float]:
    """Train a model with this guide, and measure it on some of its training images."""
    vae = statenc.VAE(
        50,
        guide=guide,
        hidden=(200, 200),
        activation="elu",
        max_epochs=80,
        learning_rate=0.004,
        warm_up=0.3,
        validation_fraction=0,
        random_state=0,
    )
    if quick:
        vae.set_params(n_components=4, hidden=(50,), max_epochs=10)
    rows = train[: 10 if quick else 1000]
    encoded = vae.fit(train).diagnose(rows, draws=100)
    refined = vae.set_params(refine=True).diagnose(rows, draws=100)
    return [encoded.elbo.mean(), refined.elbo.mean(), refined.log_evidence.mean()]


def study(folder: Path, quick: bool) -> Result:
    """The inference gaps of mean-field and flow guides on Fashion-MNIST, in nats per image."""
    train = fashion_mnist(folder, QUICK_ROWS if quick else None) > 0.5
    columns = {}
    for guide, published in PUBLISHED.items():
        columns[guide] = bounds(guide, train, quick)
        columns[f"published {guide}"] = published
    table = pd.DataFrame(columns, BOUNDS)
    encoder, best, evidence = table.to_numpy()
    table.loc["approximation gap"] = evidence - best
    table.loc["amortization gap"] = best - encoder
    table.loc["inference gap"] = evidence - encoder
    return Result(table)


if __name__ == "__main__":
    run(study)
