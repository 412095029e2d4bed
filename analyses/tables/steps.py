"""How finely a column was recorded. The step bounds every fitted variance from below."""

import numpy as np

EPS = float(np.finfo(float).eps)
FEWEST_ROWS = 8  # fewer fall on a coarse grid by chance
_GAPS = 32  # the smallest gaps between values show the grid; large ones magnify rounding errors
_DIVISORS = np.arange(1, 101)[:, None]


def recording_grid(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The step and one point of the grid that sorted, distinct values lie on; step 0 if none.

    Only gaps are used, so the step follows any shift or change of units.
    """
    rows = counts.sum()
    if rows < FEWEST_ROWS:
        return 0.0, 0.0
    common = _common(values, counts)
    gaps = np.diff(common)
    gaps = gaps[gaps > 4 * EPS * max(-values[0], values[-1]) + 1e-12 * (values[-1] - values[0])]
    if len(gaps) == 0:
        return 0.0, 0.0
    gaps = np.sort(np.partition(gaps, _GAPS)[:_GAPS] if len(gaps) > _GAPS else gaps)
    multiples = gaps / gaps[0] * _DIVISORS
    tolerance = 0.01 if len(gaps) >= 8 else 1e-5  # a few gaps could pass a loose test by chance
    fits = np.abs(multiples - multiples.round()).max(1) < tolerance
    if len(gaps) > 1 and fits.any():
        step = gaps.sum() / multiples[fits.argmax()].round().sum()
        return float(step), float(common[len(common) // 2])
    # Values that keep recurring, such as logarithms of counts, lie on an uneven grid.
    return (float(gaps[0]) if rows >= 4 * len(values) else 0.0), float(common[0])


def decimal_places(values: np.ndarray) -> int | None:
    """The fewest decimals that write every value, or None if they use all of a float's digits."""
    largest = np.abs(values).max()
    probe = values[:: len(values) // 64 + 1]
    for places in range(16):
        if places and largest >= 10.0 ** (14 - places):
            break
        if (probe.round(places) == probe).all() and (values.round(places) == values).all():
            return places
    return None


def _common(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The values that most cells hold, so that a few finer entries cannot hide the grid.

    The commonest is left out as well: it may be a mean that someone filled the blanks with.
    """
    if counts.min() == counts.max():
        return values
    ranked = np.sort(counts)[-2::-1]
    least = ranked[np.searchsorted(ranked.cumsum(), 0.9 * ranked.sum())]
    common = values[(counts >= least) & (counts <= ranked[0])]
    return common if len(common) >= 5 else values
