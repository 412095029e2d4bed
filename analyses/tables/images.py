"""The typing of images: every pixel is kept, and all share one type and one scale."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd

from ...ppl_models.errors import InputError
from .columns import Column, Name
from .files.frames import dtypes_of
from .steps import recording_grid
from .text.cells import is_numeric

PIXEL_TYPES = ("continuous", "proportion", "binary")


def image_columns(
    frame: pd.DataFrame,
    shape: tuple[int, ...],
    types: Mapping[Name, str],
    scale: bool,
    weights: np.ndarray | None,
) -> list[Column]:
    names = range(prod(shape))
    asked = {types.get(name) for name in names}
    if len(asked) > 1 or not asked <= {None, *PIXEL_TYPES}:
        raise InputError(f"All pixels share one type; choose from {', '.join(PIXEL_TYPES)}.")
    block = frame[list(names)]
    dtype, *others = dtypes_of(block)
    if not all(map(is_numeric, (dtype, *others))):
        raise InputError(f"Pixels must be numbers, but these are of dtype {dtype}.")
    plain = isinstance(dtype, np.dtype) and not others
    pixels = block.to_numpy() if plain else block.to_numpy(float, na_value=np.nan)
    blanks = np.zeros(len(names))
    if pixels.dtype.kind == "f":
        blanks = np.isnan(pixels).sum(0) if weights is None else weights @ np.isnan(pixels)
    pixel = _pixel(pixels, asked.pop(), scale, weights, blanks.sum())
    return [
        replace(pixel, name=name, blanks=round(blanks[name]))
        if name in names
        else Column(name, "ignore", aside="not a pixel")
        for name in frame.columns.tolist()
    ]


def _pixel(
    pixels: np.ndarray, kind: str | None, scale: bool, weights: np.ndarray | None, blanks: float
) -> Column:
    def count(value: float) -> float:
        hits = pixels == pixels.dtype.type(value)
        return float(np.count_nonzero(hits) if weights is None else weights @ hits.sum(1))

    least, most = float(np.fmin.reduce(pixels, None)), float(np.fmax.reduce(pixels, None))
    if np.isinf([least, most]).any():
        raise InputError("A pixel is infinite; replace it with a number, or NaN for a blank.")
    if not least < most:
        raise InputError("Every pixel is blank or holds the same value; there is nothing to fit.")
    cells = (len(pixels) if weights is None else weights.sum()) * pixels.shape[1] - blanks
    at_extremes = count(least) + count(most)
    two_valued = cells - at_extremes < 1e-12 * cells
    values = np.array([[least, most]]) if two_valued else pixels
    whole = pixels.dtype.kind != "f" or not any(
        (np.abs(part - part.round()) > 0).any() for part in np.array_split(values, 256)
    )
    column = Column(0, "continuous", str(pixels.dtype), decimals=0 if whole else None)
    if kind == "binary" and not two_valued:
        raise InputError("Binary pixels take two values, but these take more; threshold them.")
    if two_valued and kind in (None, "binary"):
        return replace(
            column, type="binary", centre=least, scale=most - least, levels=(least, most)
        )

    low, high = least, most
    if least >= 0 and most <= 1:
        low, high = 0.0, 1.0
    elif whole and least >= 0 and 32 <= most <= 255:
        low, high = 0.0, 255.0
    at_ends = at_extremes if (low, high) == (least, most) else count(low) + count(high)
    if not scale and (low, high) != (0, 1):
        if kind == "proportion":
            raise InputError(f"Proportions lie in [0, 1], but a pixel is {most:g}; set scale=True.")
        kind, low, high = "continuous", 0.0, 1.0
    greys = np.unique(pixels[:: pixels.size // 2**18 + 1]).astype(float)
    greys = greys[~np.isnan(greys)]
    step, origin = recording_grid(greys, np.full(len(greys), cells / max(1, len(greys))))
    return replace(
        column,
        type=kind or ("proportion" if at_ends >= cells / 2 else "continuous"),
        centre=low,
        scale=high - low,
        step=step,
        origin=origin,
        bounds=(min(low, least), max(high, most)),
    )
