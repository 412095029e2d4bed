"""Columns that are exact linear combinations of others. With them, no density exists."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .columns import Column, Name

ROWS_PER_COLUMN = 5  # with fewer, dependence may be an accident of the sample
MAX_COLUMNS = 2000  # the search takes the cube of this
LENIENCE = 10  # later rows may miss a relation by this many times what rounding explains
_NULL = 1e-11  # an eigenvalue of the correlations that is worth a closer look


def dependent_columns(columns: list[Column], numbers: list[np.ndarray]) -> Iterator[Column]:
    """Those of the columns that the rest determine, set aside with their formulas.

    Relations that hold in every row come first, and then those that only gross cells break.
    """
    exact = list(_dependent(columns, numbers, set()))
    yield from exact
    if any(column.gross for column in columns):
        aside = {column.name for column in exact}
        left = [j for j, column in enumerate(columns) if column.name not in aside]
        ordinary = [columns[j].without_gross(numbers[j]) for j in left]
        terms = {name for column in exact for name, _ in column.terms}
        yield from _dependent([columns[j] for j in left], ordinary, terms)


def _dependent(
    columns: list[Column], numbers: list[np.ndarray], needed_terms: set[Name]
) -> Iterator[Column]:
    if not 2 <= len(columns) <= MAX_COLUMNS:
        return
    rows = np.flatnonzero(np.logical_and.reduce([~np.isnan(cells) for cells in numbers]))
    needed = ROWS_PER_COLUMN * len(columns) + 10
    if len(rows) >= needed:  # a relation holds in every row, so a few can rule it out
        few = rows[:: max(1, len(rows) // (4 * needed + 1000))]
        if not _null_space(_standardised(np.column_stack([x[few] for x in numbers]))[0]).size:
            return
    table = np.unique(np.column_stack([cells[rows] for cells in numbers]), axis=0)
    if len(table) < needed:
        full = [j for j, column in enumerate(columns) if not column.blanks]
        if len(full) < len(columns):
            complete = [columns[j] for j in full], [numbers[j] for j in full]
            yield from _dependent(*complete, needed_terms)
        return
    standard, centres, spreads = _standardised(table)
    targets = _targets(_null_space(standard), [c.name not in needed_terms for c in columns])
    sources = np.setdiff1d(np.arange(len(columns)), targets)
    solutions = np.linalg.lstsq(standard[:, sources], standard[:, targets])[0].T
    precision = np.array([5e-7 if c.dtype.lower() == "float32" else 1e-11 for c in columns])
    noise = precision * np.abs(table).max(0)
    for target, solution in zip(targets, solutions, strict=True):
        used = sources[np.abs(solution) > 1e-6]
        slopes = np.linalg.lstsq(standard[:, used], standard[:, target])[0]
        slopes *= spreads[target] / spreads[used]
        intercept = centres[target] - slopes @ centres[used]
        slack = noise[target] + np.abs(slopes) @ noise[used]
        if (
            len(used)
            and np.abs(table[:, used] @ slopes + intercept - table[:, target]).max() <= slack
        ):
            names = [columns[j].name for j in used]
            yield replace(
                columns[target],
                aside="linear combination of " + ", ".join(map(str, names)),
                centre=float(intercept),
                terms=tuple(zip(names, slopes.tolist(), strict=True)),
                slack=float(LENIENCE * slack),
            )


def _standardised(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centred columns of unit length, with their centres and what they were divided by."""
    centres, ranges = table.mean(0), np.ptp(table, axis=0)
    flat = ranges == 0
    standard = (table - centres) / np.where(flat, np.inf, ranges)
    lengths = np.linalg.norm(standard, axis=0) + flat
    return standard / lengths, centres, ranges * lengths


def _null_space(standard: np.ndarray) -> np.ndarray:
    eigenvalues, vectors = np.linalg.eigh(standard.T @ standard)
    return np.asarray(vectors[:, eigenvalues < _NULL])


def _targets(null: np.ndarray, eligible: list[bool]) -> list[int]:
    """For each relation, the column that weighs most in it: a total rather than its parts.

    The choice depends on neither units nor order, except that of two copies the later one goes.
    """
    targets = []
    for _ in range(null.shape[1]):
        weight = np.square(null).sum(1) * eligible
        if weight.max() < _NULL:
            break
        targets.append(int(np.flatnonzero(weight > (1 - 1e-6) * weight.max())[-1]))
        pivot = null[targets[-1]]
        null = null - np.outer(null @ pivot, pivot) / (pivot @ pivot)
    return targets
