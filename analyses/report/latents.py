"""The sections on what the models see: codes, clusters, and for images their pictures."""

from collections.abc import Iterator

import numpy as np

from ..estimators.autoencoders import Autoencoder
from ..estimators.mixture import GaussianMixture
from .blocks import Block, Gallery, Panel, Table
from .plots import plot_images, plot_latent
from .subject import Subject

IMAGES_IN_A_ROW, ROWS_OF_SAMPLES = 8, 3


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


def images(subject: Subject) -> Iterator[Block]:
    schema = subject.schema
    if schema.image_shape is None:
        return
    rows = subject.sample(IMAGES_IN_A_ROW)
    real = schema.to_array(rows).astype(float)
    limits = np.nanmin(real), np.nanmax(real)
    rebuilt = {
        name: model.inverse_transform(np.asarray(model.transform(rows)))
        for name, model in subject.models.items()
    }
    figure = plot_images(np.stack([real, *rebuilt.values()]), ["held out", *rebuilt], limits)
    yield Gallery(
        [Panel.of(figure, "Held-out images above each model's reconstructions.")],
        "Held-out images, and below them what each model decodes from their codes.",
    )
    panels = []
    for name, model in subject.models.items():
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
