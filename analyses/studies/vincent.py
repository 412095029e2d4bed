"""Vincent et al. (2008): python -m statenc.analyses.studies.vincent DATA"""

from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import statenc

from .data import mnist
from .shared import QUICK_ROWS, Pixels, Result, run

LEVELS = {"plain": 0, "10% masked": 0.1, "50% masked": 0.5}
PUBLISHED = {"plain": 3.46, "10% masked": 2.80}


def classifier(level: float, seed: int, quick: bool) -> Any:
    """Logistic regression on the codes of an autoencoder, which never sees a label."""
    encoder = statenc.DenoisingAutoencoder(level=level) if level else statenc.Autoencoder()
    encoder.set_params(
        n_components=20 if quick else 100,
        hidden=(50,) if quick else (500, 250),
        likelihood=Pixels,
        max_epochs=10 if quick else 25,
        validation_fraction=0,
        random_state=seed,
    )
    return make_pipeline(encoder, StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))


def study(folder: Path, quick: bool) -> Result:
    """Plain against denoising autoencoders on MNIST: the percentage of test digits misread."""
    train = mnist(folder, "train", QUICK_ROWS if quick else 10_000)
    test = mnist(folder, "test", QUICK_ROWS if quick else None)
    table = pd.DataFrame(index=list(LEVELS))
    for seed in range(1 if quick else 3):
        fits = (classifier(level, seed, quick).fit(*train) for level in LEVELS.values())
        table[f"seed {seed}"] = [100 * (1 - fit.score(*test)) for fit in fits]
    return Result(table.assign(mean=table.mean(axis=1), published=PUBLISHED))


if __name__ == "__main__":
    run(study)
