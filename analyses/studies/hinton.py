"""Hinton and Salakhutdinov (2006): python -m statenc.analyses.studies.hinton DATA"""

from pathlib import Path

import numpy as np
import pandas as pd

import statenc

from .data import mnist
from .shared import QUICK_ROWS, Pixels, Result, run

CODE = 30
PUBLISHED = {"PCA": 13.87, "autoencoder": 3.00}


def study(folder: Path, quick: bool) -> Result:
    """A deep autoencoder against PCA on MNIST: the squared error per image, from 30 numbers."""
    rows = QUICK_ROWS if quick else None
    (train, _), (test, _) = mnist(folder, "train", rows), mnist(folder, "test", rows)
    pixels = train[0].size
    linear = statenc.FactorModel(CODE, noise="isotropic").fit(train)
    # Probabilistic PCA finds PCA's plane, but shrinks its codes; PCA projects.
    normals = np.linalg.svd(linear.components_).Vh[CODE:]
    deep = statenc.Autoencoder(
        CODE,
        hidden=(100, 50) if quick else (1000, 500, 250),
        likelihood=Pixels,
        max_epochs=70,
        batch_size=256,
        validation_fraction=0,
        random_state=0,
    ).fit(train)

    def errors(images: np.ndarray) -> dict[str, float]:
        left = (images.reshape(-1, pixels) - linear.mean_) @ normals.T
        return {
            "PCA": np.square(left).sum(1).mean(),
            "autoencoder": pixels * deep.reconstruction_error(images).mean(),
        }

    table = {"train": errors(train), "test": errors(test), "published test": PUBLISHED}
    return Result(pd.DataFrame(table))


if __name__ == "__main__":
    run(study)
