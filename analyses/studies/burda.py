"""Burda, Grosse and Salakhutdinov (2016): python -m statenc.analyses.studies.burda DATA"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

import statenc

from .data import mnist
from .shared import QUICK_ROWS, Pixels, Result, binarised, run

ACTIVE = 0.01  # the variance over images of a unit's posterior mean, above which it is in use
OBJECTIVES = {"VAE": "elbo", "IWAE, k = 5": "iwae"}
PUBLISHED = {"VAE": 86.76, "IWAE, k = 5": 85.54}


def study(folder: Path, quick: bool) -> Result:
    """A VAE against an importance-weighted autoencoder on MNIST: −log p(x) and active units."""
    rows = QUICK_ROWS if quick else None
    train, test = mnist(folder, "train", rows)[0], binarised(mnist(folder, "test", rows)[0])
    found = {}
    for name, objective in OBJECTIVES.items():
        vae = statenc.VAE(
            50,
            hidden=(200, 200),
            objective=objective,
            likelihood=Pixels,
            augment=torch.bernoulli,
            max_epochs=200,
            learning_rate=0.004,
            warm_up=0.3,
            validation_fraction=0,
            score_draws=5000,
            random_state=0,
        )
        if quick:
            vae.set_params(n_components=10, hidden=(50,), max_epochs=20, score_draws=50)
        scores = vae.fit(train).score_samples(test)
        found[name] = {
            "epochs": vae.n_iter_,
            "active units": np.sum(vae.transform(test).var(0) > ACTIVE),
            "test NLL": -scores.mean(),
            "published": PUBLISHED[name],
        }
    return Result(pd.DataFrame.from_dict(found, orient="index"))


if __name__ == "__main__":
    run(study)
