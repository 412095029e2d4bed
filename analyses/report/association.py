"""How far groups of rows go with a column: a test, effect sizes, and the rates behind them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import xlogy
from scipy.stats import contingency

from .plots import is_measurement

PERMUTATIONS = 1999
BINS = 5  # of a measurement, so that a difference in spread shows as well as one in level
FEWEST_ROWS = 10  # in a component whose rate is worth quoting


@dataclass(frozen=True)
class Association:
    labels: pd.Series  # without blanks
    components: np.ndarray  # of the same rows
    counts: pd.DataFrame  # of rows, by component and level; a measurement's levels are its fifths
    measured: bool  # whether the label is a measurement
    p_value: float

    @property
    def cramers_v(self) -> float:
        """From 0 to 1, less what chance adds in a table of this size (Bergsma's correction)."""
        counts, n = self.counts.to_numpy(), len(self.labels)
        free = np.array(counts.shape) - 1
        room = (free - free**2 / max(1, n - 1)).min()
        if room <= 0:
            return 0.0
        excess = self._chi_squares().sum() / n - free.prod() / (n - 1)
        return float(np.sqrt(np.clip(excess / room, 0, 1)))

    @property
    def purity(self) -> float:
        """How often a row has its component's commonest level."""
        return float(self.counts.max(axis=1).sum() / len(self.labels))

    @property
    def commonest_share(self) -> float:
        """How often a row has the commonest level of all, which is the least purity there is."""
        return float(self.counts.sum().max() / len(self.labels))

    @property
    def telling_level(self) -> str:
        """The level that differs most between components. Of two, that is the rarer."""
        return str(self.counts.columns[self._chi_squares().sum(0).argmax()])

    @property
    def quotable(self) -> pd.Index:
        """The components that hold enough rows, and at least the two largest."""
        sizes = self.counts.sum(axis=1)
        return sizes.index[sizes >= min(FEWEST_ROWS, sizes.nlargest(2).min())]

    def by_component(self) -> pd.DataFrame:
        """Each level's share or the quartiles, in each component and in 'all' rows."""
        parts = dict(list(self.labels.groupby(self.components))) | {"all": self.labels}
        table = pd.DataFrame({name: self._summary(part) for name, part in parts.items()})
        return table.T.rename_axis(index="component", columns=None)

    def _summary(self, labels: pd.Series) -> pd.Series:
        if not self.measured:
            return labels.value_counts(normalize=True).reindex(self.counts.columns, fill_value=0)
        quartiles = labels.quantile([0.25, 0.5, 0.75])
        return quartiles.set_axis(["lower_quartile", "median", "upper_quartile"])

    def _chi_squares(self) -> np.ndarray:
        expected = contingency.expected_freq(self.counts.to_numpy())
        return np.asarray((self.counts.to_numpy() - expected) ** 2 / expected)


def associate(components: np.ndarray, labels: pd.Series, seed: int) -> Association | None:
    """None if no row has a label."""
    known = labels.notna().to_numpy()
    components, labels = components[known], labels[known]
    if labels.empty:
        return None
    dated = labels.dtype.kind in "mM" and labels.nunique() > BINS
    if measured := is_measurement(labels) or dated:
        labels = labels if dated else labels.astype(float)
        levels = (BINS * (labels.rank().to_numpy() - 0.5) / len(labels)).astype(int)
    else:
        labels = labels.astype(str)
        levels = labels.to_numpy()
    counts = pd.crosstab(components, levels)
    return Association(labels, components, counts, measured, _p_value(components, levels, seed))


def correlation_ratio(numbers: pd.Series, levels: pd.Series) -> float:
    """Kelley's ε, which is near 0 by chance. The plain ratio nears 1 as the levels grow many."""
    numbers = numbers[levels.notna()]
    freedom = len(numbers) - levels.nunique()
    if freedom < 1 or not numbers.var() > 0:
        return 0.0
    within = np.square(numbers - numbers.groupby(levels).transform("mean")).sum() / freedom
    return float(np.sqrt(max(0.0, 1 - within / numbers.var())))


def _p_value(first: np.ndarray, second: np.ndarray, seed: int) -> float:
    """The G-test by permutation, which is exact however sparse the table is."""
    rows, columns = pd.factorize(first)[0], pd.factorize(second)[0]
    starts, random = rows * (columns.max() + 1), np.random.default_rng(seed)

    def statistic(columns: np.ndarray) -> float:
        counts = np.bincount(starts + columns)
        return float(xlogy(counts, counts).sum())  # the rest of G is fixed by the margins

    shuffled = np.array([statistic(random.permutation(columns)) for _ in range(PERMUTATIONS)])
    as_large = shuffled >= statistic(columns) * (1 - 1e-12)
    return float((1 + as_large.sum()) / (1 + PERMUTATIONS))
