"""The sections on what the models see: codes, clusters, and for images their pictures."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..estimators.autoencoders import Autoencoder
from ..estimators.factor import FactorModel
from ..estimators.mixture import GaussianMixture
from ..ranking import CLEAR
from ..tables.schema import Schema
from .association import correlation_ratio
from .blocks import Block, Gallery, Panel, Table
from .plots import plot_images, plot_latent
from .subject import Subject

IMAGES_IN_A_ROW, ROWS_OF_SAMPLES = 8, 3
COLOURED_COLUMNS, MOST_MEANINGS = 3, 10
UNUSED = 0.15  # of the widest dimension's spread


def latent_space(subject: Subject) -> Iterator[Block]:
    rows, panels = subject.plotted, []
    labels = None if subject.labels is None else subject.labels[rows.index]
    values = subject.schema.encode(rows).values.numpy()
    # Levels and counts are not scaled, and would otherwise outweigh the other columns.
    discrete = [feature.discrete for feature in subject.schema.features]
    values[:, discrete] /= values[:, discrete].std(0).clip(1)
    for name, model in subject.models.items():
        if not isinstance(model, GaussianMixture) and model.n_components_:
            codes = model.transform(rows)
            yield Table(f"codes_{name}", codes.rename_axis("row"))
            figure = plot_latent(codes, labels, name, values)
            panels.append(Panel.of(figure, f"The codes of {name}."))
    if panels:
        colour = "" if labels is None else f", coloured by '{labels.name}'"
        yield Gallery(
            panels,
            f"The mean code of {subject.describe(rows)}{colour}. Rows that lie together look alike "
            "to the model. Codes with more than two dimensions are shown along the two directions "
            "that vary most with the data, so groups that overlap here may part in another.",
        )
    for name, model in subject.models.items():
        if name == subject.best_coder or (isinstance(model, FactorModel) and model.n_components_):
            yield from _meanings(subject, name, values)


def _meanings(subject: Subject, name: str, values: np.ndarray) -> Iterator[Block]:
    """Which columns each dimension follows, and the space coloured by the leading ones."""
    schema, rows = subject.schema, subject.plotted
    if schema.image_shape:
        return
    codes, batch = subject.models[name].transform(rows), schema.encode(rows)
    cells = pd.DataFrame(
        batch.values.masked_fill(~batch.observed, np.nan), rows.index, schema.fitted
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        strengths = pd.DataFrame({z: _strengths(cells, codes[z], schema) for z in codes}).fillna(0)
    spreads = codes.std().sort_values(ascending=False)
    by_chance = np.tanh(CLEAR / np.sqrt((cells.count() - 3).clip(lower=1)))  # by Fisher's z
    used = spreads.index[spreads >= UNUSED * spreads.max()][:MOST_MEANINGS]

    def leading(z: str) -> str:
        sizes = strengths[z].abs()
        top = sizes[sizes > by_chance].nlargest(3).index
        named = ", ".join(f"{column} ({strengths[z][column]:z.2f})" for column in top)
        return named or "no correlation beyond chance"

    table = pd.DataFrame({"spread": spreads[used], "follows": map(leading, used)})
    caption = (
        f"What the widest dimensions of {name} mean: the columns that each "
        "correlates with most. For a "
        "category the figure is the correlation ratio, less what its levels explain by chance. "
        "Unused dimensions are left out."
    )
    yield Table(f"meanings_{name}", table.rename_axis("latent"), caption)
    yield Table(f"latent_correlations_{name}", strengths.rename_axis("column"))
    if name != subject.best_coder:
        return
    best = strengths[used].abs().max(axis=1).nlargest(COLOURED_COLUMNS).index
    shown = schema.align(rows)
    yield Gallery(
        [
            Panel.of(
                plot_latent(
                    codes, shown[c], f"{name} by {c}", values, shown[c].dtype.kind in "iuf"
                ),
                f"Codes by {c}.",
            )
            for c in best
        ],
        f"The codes of {name} again, coloured by the columns that they follow most closely.",
    )


def _strengths(cells: pd.DataFrame, z: pd.Series, schema: Schema) -> pd.Series:
    found = cells.corrwith(z)
    for column, feature in zip(schema.fitted, schema.features, strict=True):
        if feature.kind == "categorical":
            found[column] = correlation_ratio(z, cells[column])
    return found


def images(subject: Subject) -> Iterator[Block]:
    schema = subject.schema
    if schema.image_shape is None:
        return
    rows = subject.sample(IMAGES_IN_A_ROW)
    real = schema.to_array(rows).astype(float)
    limits = np.nanmin(real), np.nanmax(real)
    models = {name: model for name, model in subject.models.items() if model.n_components_}
    rebuilt = {
        name: model.inverse_transform(np.asarray(model.transform(rows)))
        for name, model in models.items()
    }
    figure = plot_images(np.stack([real, *rebuilt.values()]), ["held out", *rebuilt], limits)
    yield Gallery(
        [Panel.of(figure, "Held-out images above each model's reconstructions.")],
        "Held-out images, and below them what each model decodes from their codes.",
    )
    yield from _denoised(subject, real, limits)
    panels = []
    for name, model in models.items():
        drawn = model.sample(ROWS_OF_SAMPLES * IMAGES_IN_A_ROW, random_state=subject.seed)
        grid = drawn.reshape(ROWS_OF_SAMPLES, IMAGES_IN_A_ROW, *schema.image_shape)
        figure = plot_images(grid, limits=limits, title=name)
        panels.append(Panel.of(figure, f"Images drawn from {name}."))
    caption = "New images, drawn from the prior and with the likelihood's own noise."
    if any(isinstance(model, Autoencoder) for model in subject.models.values()):
        caption += (
            " An autoencoder decodes draws from a Gaussian fitted to its codes, with no noise."
        )
    yield Gallery(panels, caption)
    if coder := subject.best_coder:
        yield Gallery(
            [
                Panel.of(
                    plot_latent_grid(subject.models[coder], subject.plotted, coder),
                    "A latent grid.",
                )
            ],
            f"Images that {coder} decodes from a grid over the latent "
            "plane that changes them most. "
            "Neighbours should change smoothly.",
        )


def _denoised(subject: Subject, real: np.ndarray, limits: tuple[float, float]) -> Iterator[Block]:
    models = {n: m for n, m in subject.models.items() if isinstance(m, Autoencoder)}
    shown = np.where(np.random.default_rng(subject.seed).random(real.shape) < 0.3, np.nan, real)
    if mended := [m.inverse_transform(m.transform(shown)) for m in models.values()]:
        figure = plot_images(
            np.stack([real, shown, *mended]), ["held out", "masked", *models], limits
        )
        yield Gallery(
            [Panel.of(figure, "Masked images above each autoencoder's reconstructions.")],
            "The same images with 30% of their pixels hidden (grey), and what each autoencoder "
            "decodes from that.",
        )


def plot_latent_grid(model: Any, X: Any, title: str = "") -> Figure:
    """Images decoded from a grid over the plane along which the images of `X` vary most."""
    codes = np.asarray(model.transform(X), dtype=float)
    centred = codes - codes.mean(0)
    axes = np.linalg.svd(centred.T @ model.to_batch(X).values.numpy(), False)[0][:, :2].T
    steps = np.linspace(-2, 2, IMAGES_IN_A_ROW)
    offsets = np.stack(np.meshgrid(steps, -steps), -1)[..., : len(axes)] * (centred @ axes.T).std(0)
    images = model.inverse_transform((codes.mean(0) + offsets @ axes).reshape(-1, codes.shape[1]))
    return plot_images(images.reshape(*offsets.shape[:2], *images.shape[1:]), title=title)
