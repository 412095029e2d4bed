"""The two sums of `products`, as loops that Numba compiles for the processor at hand.

BLAS would fill both triangles and write out every centred row. These work through tiles of rows
that stay in the cache, four columns by four, and skip the rows that weigh nothing.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit

TILE = 256  # rows
NEGLIGIBLE = 1e-20  # of a component's largest weight: below float64's rounding of its sums


def compiled(loops: Any) -> Any:
    kernel = njit(loops, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
    with suppress(RuntimeError):  # no folder can be written
        kernel.enable_caching()
    return kernel


@compiled
def squares(x: Any, means: Any, lower: Any, out: Any) -> None:
    """out[k, i] = ‖lower[k] (x[:, i] − means[k])‖², where `lower` is padded to a multiple of 4."""
    (d, n), width = x.shape, lower.shape[1]
    c, y = _tile(width), _tile(4)
    for start in range(0, n, TILE):
        m = min(TILE, n - start)
        for k in range(len(means)):
            for j in range(d):
                cells, mean, centred = x[j, start : start + m], means[k, j], c[j]
                for t in range(m):
                    centred[t] = cells[t] - mean
            total = out[k, start : start + m]
            total[:] = 0
            for i in range(0, width, 4):
                y[:] = 0
                for j in range(0, i + 4, 4):
                    _multiply(lower[k], c, y, i, j, m)
                for t in range(m):
                    total[t] += y[0, t] ** 2 + y[1, t] ** 2 + y[2, t] ** 2 + y[3, t] ** 2


@compiled
def moments(x: Any, means: Any, r: Any, first: Any, second: Any) -> None:
    """Add Σ r c to `first` and Σ r c cᵀ to `second`, for c = x − means[k]."""
    (d, n), width = x.shape, second.shape[1]
    u, rows, roots = _tile(width), np.empty(n + 1, np.uint32), np.empty(TILE)
    for k in range(len(means)):
        weights, count = r[k], 0
        least = NEGLIGIBLE * weights.max() if d > 4 else -1.0
        for t in range(n if d > 4 else 0):
            rows[count] = t
            count += not weights[t] <= least
        few = d > 4 and 2 * count < n
        for start in range(0, count if few else n, TILE):
            m = min(TILE, (count if few else n) - start)
            chosen, part = rows[start : start + m], weights[start : start + m]
            for t in range(m):
                roots[t] = np.sqrt(weights[chosen[t]] if few else part[t])
            for j in range(d):
                column, cells, mean, scaled, total = x[j], x[j, start:], means[k, j], u[j], 0.0
                for t in range(m):
                    scaled[t] = ((column[chosen[t]] if few else cells[t]) - mean) * roots[t]
                    total += scaled[t] * roots[t]
                first[k, j] += total
            for i in range(0, width, 4):
                for j in range(0, i + 4, 4):
                    _correlate(u, second[k], i, j, m)
        for i in range(d):
            for j in range(i):
                second[k, j, i] = second[k, i, j]


@njit(inline="always")
def _tile(columns: int) -> Any:
    """Zeros whose rows start on cache lines, and do not all compete for the same ones."""
    space = np.zeros(columns * (TILE + 8) + 8)
    skip = (64 - np.int64(space.ctypes.data) % 64) // 8
    return space[skip : skip + columns * (TILE + 8)].reshape(columns, TILE + 8)


@njit(inline="always")
def _multiply(w: Any, c: Any, y: Any, i: int, j: int, m: int) -> None:
    a, b, e, f = _four(w[i], j), _four(w[i + 1], j), _four(w[i + 2], j), _four(w[i + 3], j)
    for t in range(m):
        v = c[j, t], c[j + 1, t], c[j + 2, t], c[j + 3, t]
        y[0, t] += _dot(a, v)
        y[1, t] += _dot(b, v)
        y[2, t] += _dot(e, v)
        y[3, t] += _dot(f, v)


@njit(inline="always")
def _correlate(u: Any, total: Any, i: int, j: int, m: int) -> None:
    a = b = e = f = (0.0, 0.0, 0.0, 0.0)
    for t in range(m):
        v = u[j, t], u[j + 1, t], u[j + 2, t], u[j + 3, t]
        a, b = _plus(a, u[i, t], v), _plus(b, u[i + 1, t], v)
        e, f = _plus(e, u[i + 2, t], v), _plus(f, u[i + 3, t], v)
    for row, sums in enumerate((a, b, e, f)):
        for column in range(4):
            total[i + row, j + column] += sums[column]


@njit(inline="always")
def _four(w: Any, j: int) -> Any:
    return w[j], w[j + 1], w[j + 2], w[j + 3]


@njit(inline="always")
def _dot(a: Any, v: Any) -> Any:
    return a[0] * v[0] + a[1] * v[1] + a[2] * v[2] + a[3] * v[3]


@njit(inline="always")
def _plus(a: Any, s: float, v: Any) -> Any:
    return a[0] + s * v[0], a[1] + s * v[1], a[2] + s * v[2], a[3] + s * v[3]
