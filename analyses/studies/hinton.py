"""Hinton and Salakhutdinov (2006): python -m statenc.analyses.studies.hinton DATA"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import statenc

from .data import mnist
from .shared import QUICK_ROWS, Pixels, Result, run

CODE = 30
PUBLISHED = {"PCA": 13.87, "autoencoder": 3.00}


def shifted(x: torch.Tensor) -> torch.Tensor:
    """Each square image where it is, or one pixel to the left, right, top or bottom."""
    pixels, width = x.shape[1], math.isqrt(x.shape[1])
    moves = torch.tensor([0, 1, -1, width, -width])[torch.randint(5, (len(x), 1))]
    return x.gather(1, (torch.arange(pixels) + moves) % pixels)


def pca_errors(train: np.ndarray, test: np.ndarray) -> list[float]:
    """Probabilistic PCA finds the same plane as PCA, but shrinks its codes where PCA projects."""
    linear = statenc.FactorModel(CODE, noise="isotropic").fit(train)
    normals = np.linalg.svd(linear.components_).Vh[CODE:]
    left = ((x.reshape(len(x), -1) - linear.mean_) @ normals.T for x in (train, test))
    return [np.square(part).sum(1).mean() for part in left]


def deep_errors(train: np.ndarray, test: np.ndarray, quick: bool, augment: Any) -> list[float]:
    deep = statenc.Autoencoder(
        CODE,
        hidden=(100, 50) if quick else (1000, 500, 250),
        likelihood=Pixels,
        augment=augment,
        max_epochs=70,
        batch_size=256,
        validation_fraction=0,
        random_state=0,
    ).fit(train)
    return [x[0].size * deep.reconstruction_error(x).mean() for x in (train, test)]


def study(folder: Path, quick: bool) -> Result:
    """A deep autoencoder against PCA on MNIST: the squared error per image, from 30 numbers."""
    rows = QUICK_ROWS if quick else None
    (train, _), (test, _) = mnist(folder, "train", rows), mnist(folder, "test", rows)
    errors = {
        "PCA": pca_errors(train, test),
        "autoencoder": deep_errors(train, test, quick, None),
        "autoencoder, shifted images": deep_errors(train, test, quick, shifted),
    }
    table = pd.DataFrame(errors, ["train", "test"]).T
    return Result(table.assign(published=PUBLISHED))


if __name__ == "__main__":
    run(study)
