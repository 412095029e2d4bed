"""Cremer, Li and Duvenaud (2018): python -m statenc.analyses.studies.cremer DATA"""

from copy import copy
from pathlib import Path

import numpy as np
import pandas as pd

import statenc

from .data import fashion_mnist
from .shared import QUICK_ROWS, Result, run

BOUNDS = ["ELBO of the encoder", "ELBO of q*", "log p(x), 100 draws from q*"]
PUBLISHED = {"mean-field": [-104.8, -99.1, -96.4], "flow": [-101.5, -97.2, -94.5]}


def fitted(guide: str, train: np.ndarray, quick: bool) -> statenc.VAE:
    vae = statenc.VAE(
        50,
        guide=guide,
        hidden=(200, 200),
        activation="elu",
        max_epochs=300,
        learning_rate=0.004,
        warm_up=0.3,
        validation_fraction=0,
        random_state=0,
    )
    if quick:
        vae.set_params(n_components=2, hidden=(50,), max_epochs=10)
    return vae.fit(train)


def bounds(vae: statenc.VAE, rows: np.ndarray) -> list[float]:
    encoded = vae.diagnose(rows, draws=100)
    refined = copy(vae).set_params(refine=True).diagnose(rows, draws=100)
    return [encoded.elbo.mean(), refined.elbo.mean(), refined.log_evidence.mean()]


def study(folder: Path, quick: bool) -> Result:
    """The inference gaps of mean-field and flow guides on Fashion-MNIST, in nats per image."""
    train = fashion_mnist(folder, QUICK_ROWS if quick else None) > 0.5
    rows = train[: 10 if quick else 1000]
    models = {guide: fitted(guide, train, quick) for guide in PUBLISHED}
    table = pd.DataFrame(index=BOUNDS)
    for guide, vae in models.items():
        table[guide], table[f"published {guide}"] = bounds(vae, rows), PUBLISHED[guide]
    encoder, best, evidence = table.to_numpy()
    table.loc["approximation gap"] = evidence - best
    table.loc["amortization gap"] = best - encoder
    table.loc["inference gap"] = evidence - encoder
    frozen = statenc.compare_guides(
        models["mean-field"], train, rows, list(models), max_epochs=15, max_rows=100
    )
    return Result(table, f"Both guides fitted afresh to the mean-field model:\n{frozen}")


if __name__ == "__main__":
    run(study)
