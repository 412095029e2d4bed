"""Gross values: a few that lie beyond a gap far wider than the tail of the others would leave.

The tail is measured by Hill's index γ, the mean of log(distance / threshold) over the largest
distances from the centre. The logarithms of the two largest then differ by about γ, so a heavy
tail needs a wider gap than a light one.
"""

import math
import re

import numpy as np

FEWEST_ROWS = 20  # fewer show no tail
MOST_VALUES = 100  # distinct gross values in a column
TAIL_VALUES, TAIL_SHARE = 30, 0.25  # γ is read from so many values, or else this share of the rows
GAP = 5.5  # in units of γ; a Pareto tail leaves a wider one in about 1 column of 150
LIGHTEST_TAIL = 0.25  # so that a gross value is at least about 4 times as far out as any other
CROWD_RATIO = 10.0  # how far out they must be, if they are more than 3 cells and 1% of the rows
GROUP_ROWS = 5  # so many that lie together are a group
WILD_RATIO, WILD_SHARE = 100.0, 0.05  # so far out, this share of the rows can be slips
CODE_SHARE = 0.25  # of the rows may hold a code for a blank
CODE = re.compile(r"-?9{2,}(\.9+)?|-[1-9]0{2,}|-?(888+|3276[78])")


def few(rows: float) -> float:
    """The most cells of a column that can be slips. A group of 1% of a large table is more."""
    return min(0.1 * rows, max(10.0, 0.005 * rows))


def is_code(value: float) -> bool:
    """Whether a number is spelled like a mark of a blank, such as −999."""
    return bool(CODE.fullmatch(f"{value:.12g}"))


def tail_index(distances: np.ndarray, counts: np.ndarray, rows: float) -> float:
    """Hill's γ, from the largest distances of so many rows, in falling order."""
    size = min(TAIL_VALUES, int(np.searchsorted(counts.cumsum(), TAIL_SHARE * rows))) + 1
    tail, weights = distances[:size], counts[:size]
    return float(weights @ np.log(tail / tail[-1]) / weights.sum())


def fences(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The two numbers beyond which a cell is gross, for sorted distinct values and their counts."""
    rows = counts.sum()
    if rows < FEWEST_ROWS or len(values) < 3:
        return -math.inf, math.inf
    middle = int(np.searchsorted(counts.cumsum(), rows / 2))
    centre, off_centre = float(values[middle]), rows - counts[middle]
    reach = MOST_VALUES + TAIL_VALUES + 1
    ends = np.r_[: min(reach, middle), max(middle + 1, len(values) - reach) : len(values)]
    ends = ends[np.argsort(-np.abs(values[ends] - centre), kind="stable")]
    distances, weights = np.abs(values[ends] - centre), counts[ends]

    def limit(beyond: int) -> float:
        """The fence's distance, if the `beyond` farthest values are taken to be gross."""
        cells = weights[:beyond].sum()
        index = tail_index(distances[beyond:], weights[beyond:], off_centre - cells)
        unseen = 2.2 / math.sqrt(max(1.0, off_centre - cells))  # a few rows may hide a heavy tail
        ratio = math.exp(min(GAP * max(index, unseen, LIGHTEST_TAIL), 100))
        crowd = cells > max(3, 0.01 * rows)
        return float(distances[beyond]) * max(ratio, CROWD_RATIO * crowd)

    wide = distances[:-1] / math.exp(GAP * LIGHTEST_TAIL) > distances[1:]
    for beyond in np.flatnonzero(wide[:MOST_VALUES])[::-1] + 1:
        far, ratio = ends[:beyond], distances[beyond - 1] / distances[beyond]
        if distances[beyond - 1] > limit(beyond) and _are_slips(values, counts, far, ratio):
            return _around(np.delete(values, far), centre, limit(beyond))
    return _around(values, centre, limit(0))


def _around(ordinary: np.ndarray, centre: float, limit: float) -> tuple[float, float]:
    """centre ± limit, drawn in to 1, 2, 4, … spans beyond the ends of the ordinary values.

    A streamed table knows its ends exactly and its centre from a sample, yet gets the same fences.
    """
    low, high = float(ordinary[0]), float(ordinary[-1])
    room = np.array([limit - (centre - low), limit - (high - centre)]) / (high - low)
    below, above = np.exp2(np.floor(np.log2(room))).tolist()
    return low - below * (high - low), high + above * (high - low)


def _are_slips(values: np.ndarray, counts: np.ndarray, far: np.ndarray, ratio: float) -> bool:
    """Whether values that are `ratio` times as far out as the others are slips, and no group."""
    rows, cells = counts.sum(), counts[far].sum()
    if _lie_together(values, counts, far):
        return bool(ratio >= WILD_RATIO and cells <= few(rows))
    most = few(rows)
    if ratio >= WILD_RATIO:  # so few distinct values are codes, however they are spelled
        most = max(most, (CODE_SHARE if len(far) <= 2 else WILD_SHARE) * rows)
    uncoded = counts[[place for place in far if not is_code(values[place])]].sum()
    return bool(uncoded <= most and cells <= CODE_SHARE * rows)


def _lie_together(values: np.ndarray, counts: np.ndarray, far: np.ndarray) -> bool:
    """Whether the nearest of the `far` values vary, and about as much as the ordinary ones do.

    A code does not vary at all, and values with a slipped decimal point vary ten times as much.
    """
    span = np.ptp(np.delete(values, far))
    near = far[np.abs(values[far] - values[far[-1]]) <= 1.5 * span]
    return bool(len(near) > 2 and counts[near].sum() >= max(GROUP_ROWS, 0.75 * counts[far].sum()))
