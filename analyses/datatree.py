"""Fits as ArviZ `DataTree`s."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from arviz_base import from_dict
from xarray import DataTree

from ..inference.noise import posterior_of, row_draws
from ..ppl_models.data import Batch
from ..ppl_models.errors import InputError, whole
from .estimators.base import Estimator
from .tables.files.frames import as_frame

MOST_CELLS = 2**28


def estimator_tree(estimator: Any, X: Any, draws: int) -> DataTree:
    """The rows of `X`, `draws` of each row's latent, and as many tables drawn from the model.

    The tables come from the prior, because reconstructions would flatter the model. They are in
    `posterior_predictive`, where ArviZ's checks look: they do follow from the fitted parameters.
    There is no `log_likelihood` group, since LOO over per-row latents means nothing.
    """
    schema, batch = estimator.schema_, estimator.to_batch(X)
    if whole(draws, "draws") * batch.values.numel() > MOST_CELLS:
        raise InputError(
            f"{draws} draws of this table are too many cells; pass fewer rows or draws."
        )

    def latents(chunk: Batch) -> torch.Tensor:
        law = posterior_of(estimator._guide_for(chunk), chunk)
        return estimator._as_codes(row_draws(law, chunk, draws, estimator.seed_)).movedim(0, 1)

    z = estimator._per_row(latents, batch).movedim(0, 1).numpy()
    simulated = schema.encode(
        as_frame(estimator.sample(draws * batch.n_rows, None, estimator.seed_))
    )
    observed = _variables(estimator, schema.encode(as_frame(X)), ())
    tree = from_dict(
        {
            "posterior": {"z": z[None]},
            "observed_data": observed,
            "posterior_predictive": _variables(estimator, simulated, (1, draws)),
        },
        dims={name: ["row", "pixel"][: values.ndim] for name, values in observed.items()},
        coords={"row": np.arange(batch.n_rows)},
    )
    posterior = tree["posterior"].to_dataset()
    latent = dict(zip(posterior["z"].dims[2:], ["row", "latent"], strict=False))
    tree["posterior"] = posterior.rename(latent)
    columns, real = (
        {column.name: column for column in schema.columns},
        tree["observed_data"].to_dataset(),
    )
    for name, column in zip(variable_names(schema.fitted), schema.fitted, strict=True):
        if name in observed:
            levels = list(map(str, columns[column].levels))
            real.variables[name].attrs |= {"column": str(column)} | (
                {"levels": levels} if levels else {}
            )
    tree["observed_data"] = real
    return tree


def variable_names(columns: Any) -> list[str]:
    """Column names that netCDF takes, and that clash with no dimension or with each other."""
    names = pd.Index(map(str, columns)).str.replace(r"[^\w.+-]+", "_", regex=True)
    names = names.str.replace(r"^(?=\W|$)", "_", regex=True)
    clash = names.duplicated(keep=False) | names.isin(["chain", "draw", "row", "latent", "sample"])
    return [f"{name}_{j}" if clash[j] else name for j, name in enumerate(names)]


def _variables(estimator: Estimator, batch: Batch, lead: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Numbers in their own units, categories as codes, and blanks as NaN."""
    schema = estimator.schema_
    cells = (schema.centres + schema.scales * batch.values).masked_fill(~batch.observed, torch.nan)
    logged = {column.name for column in schema.columns if column.type == "positive"}
    cells = torch.where(
        torch.tensor([name in logged for name in schema.fitted]), cells.exp(), cells
    )
    values = cells.reshape(*lead, -1, cells.shape[1]).numpy()
    if schema.image_shape:
        return {"image": values.astype(np.float32)}
    return dict(zip(variable_names(schema.fitted), np.moveaxis(values, -1, 0), strict=True))


def packed(tree: DataTree) -> DataTree:
    """The columns as one variable, `values`. netCDF takes seconds over hundreds of variables."""
    tree = tree.copy()
    for group in ("observed_data", "posterior_predictive"):
        columns = tree[group].to_dataset()
        tree[group] = columns.to_dataarray("column").to_dataset(name="values")
    return tree
