"""The sections on what the models see: codes, clusters, and for images their pictures."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

from ..estimators.autoencoders import Autoencoder
from ..estimators.mixture import GaussianMixture
from . import findings
from .blocks import Block, Gallery, Panel, Table
from .plots import is_measurement, plot_images, plot_latent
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
        if not isinstance(model, GaussianMixture):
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


def clusters(subject: Subject) -> Iterator[Block]:
    rows, labels = subject.scored, subject.labels
    if labels is not None:
        labels = None if is_measurement(labels) else labels[rows.index].dropna().astype(str)
    for name, model in subject.models.items():
        if not isinstance(model, GaussianMixture):
            continue
        found = model.predict(rows)
        table = pd.DataFrame({"weight": model.weights_}).rename_axis("component")
        table["rows"] = np.bincount(found, minlength=len(table))
        scores: dict[str, float] = {"components": len(table)}
        caption = (
            f"The weight of each component of {name}, and how many rows it is the likeliest for, "
            f"out of {subject.describe(rows)}."
        )
        if labels is not None and len(labels):
            found = found[labels.index]
            counts = pd.crosstab(found.to_numpy(), labels.to_numpy())
            table = pd.concat([table, counts.reindex(table.index, fill_value=0)], axis=1)
            caption += f" The other columns count those rows by '{labels.name}'."
            scores["purity"] = counts.max(axis=1).sum() / len(labels)
            scores["adjusted_rand"] = adjusted_rand_score(labels, found)
            scores["adjusted_mutual_information"] = adjusted_mutual_info_score(labels, found)
        tried, label = model.selection_.n_components, getattr(labels, "name", None)
        at_limit = tried.min() < len(table) == tried.max()
        yield from findings.about_clusters(name, pd.Series(scores), label, at_limit)
        yield Table(f"clusters_{name}", table, caption)
        agreement = pd.DataFrame(scores, pd.Index([name], name="model"))
        caption = (
            "Purity is the share of rows with their component's commonest label. The adjusted "
            "scores are 0 by chance and 1 for a perfect match, and fall when a label is split."
        )
        shown = caption if "purity" in scores else ""
        yield Table(f"agreement_{name}", agreement, shown, in_summary=True)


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
