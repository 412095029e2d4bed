"""Kingma and Welling (2014): python -m statenc.analyses.studies.kingma DATA --out DIR"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.stats import norm

import statenc

from .data import frey_faces, mnist
from .shared import QUICK_ROWS, Pixels, Result, binarised, run

SIZES = {"MNIST": (2, 3, 5, 10, 20, 200), "Frey faces": (2, 5, 10, 20)}
SETTINGS = {
    "MNIST": {"hidden": (500,), "likelihood": Pixels, "augment": torch.bernoulli, "max_epochs": 10},
    "Frey faces": {"hidden": (200,), "likelihood": "gaussian-predicted", "max_epochs": 300},
}
SIDES = {"MNIST": 16, "Frey faces": 10}  # of the manifolds, in images
PUBLISHED = "Published as curves only: the bound rises with the latent size, and does not overfit."


def manifold(vae: statenc.VAE, side: int) -> np.ndarray:
    """A sheet of the images decoded from a grid of the prior's quantiles."""
    steps = norm.ppf((np.arange(side) + 0.5) / side)
    images = vae.inverse_transform(np.stack(np.meshgrid(steps, -steps), -1).reshape(-1, 2))
    return np.vstack([np.hstack(list(row)) for row in np.split(images, side)])


def picture(sheets: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(8, 5.1), layout="constrained")
    shapes = [sheet.shape[1] / sheet.shape[0] for sheet in sheets.values()]
    for axes, name in zip(figure.subplots(1, 2, width_ratios=shapes), sheets, strict=True):
        axes.imshow(sheets[name], cmap="gray", vmin=0, vmax=1)
        axes.set_title(name)
        axes.set_axis_off()
    return figure


def study(folder: Path, quick: bool) -> Result:
    """The ELBO against the latent size on MNIST and Frey faces, and both 2-D manifolds."""
    rows = QUICK_ROWS if quick else None
    (digits, _), (unseen, _) = mnist(folder, "train", rows), mnist(folder, "test", rows)
    faces = np.random.default_rng(0).permutation(frey_faces(folder))[:rows]
    faces, other_faces = np.split(faces, [len(faces) * 4 // 5])
    data = {  # to fit; then to score as training and as test images
        "MNIST": (digits, binarised(digits[: len(unseen)]), binarised(unseen)),
        "Frey faces": (faces, faces, other_faces),
    }
    bounds, sheets = {}, {}
    for name, (images, *scored) in data.items():
        for size in (2, 10) if quick else SIZES[name]:
            vae = statenc.VAE(size, validation_fraction=0, random_state=0, **SETTINGS[name])
            if quick:
                vae.set_params(hidden=(50,), max_epochs=20)
            vae.fit(images)
            bounds[name, size] = [vae.diagnose(part, draws=25).elbo.mean() for part in scored]
            if size == 2:
                sheets[name] = manifold(vae, SIDES[name])
    index = pd.MultiIndex.from_tuples(bounds, names=["data", "latent size"])
    table = pd.DataFrame(list(bounds.values()), index, ["train ELBO", "test ELBO"])
    return Result(table, PUBLISHED, picture(sheets))


if __name__ == "__main__":
    run(study)
