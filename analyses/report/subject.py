"""What a report is about, and the measurements that several of its sections share."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from xarray import DataTree

from ..compare_guides import GuideComparison
from ..compare_models import ModelComparison, compare_models
from ..estimators.answers import Answers
from ..estimators.density import DensityEstimator
from ..journal import Journal
from ..tables.schema import Schema

# Costly measurements use a random sample of the held-out rows. Each section states its size.
SCORED_CELLS, FEWEST_SCORED, MOST_SCORED = 400_000, 500, 5000
CHECKED_CELLS, FEWEST_CHECKED, MOST_CHECKED = 100_000, 200, 1000
MOST_DIAGNOSED = 200
MOST_PLOTTED = 2000
SIMULATED_TABLES = 20


@dataclass(frozen=True)
class Subject:
    """Models that were fitted to the same columns, and rows that none of them has seen."""

    title: str
    command: str
    data_sha256: str
    models: dict[str, Answers]
    test: pd.DataFrame
    train: pd.DataFrame | None = None
    labels: pd.Series | None = None  # with the index of `test`
    left_out: dict[Any, str] = field(default_factory=dict)  # columns that no model saw, and why
    guides: GuideComparison | None = None
    seed: int = 0
    journal: Journal = field(default_factory=Journal)
    fitted_elsewhere: bool = False  # so that the split cannot vouch for the held-out rows

    @property
    def schema(self) -> Schema:
        return next(iter(self.models.values())).schema_

    @property
    def densities(self) -> dict[str, DensityEstimator]:
        return {name: m for name, m in self.models.items() if isinstance(m, DensityEstimator)}

    @property
    def scored(self) -> pd.DataFrame:
        rows = SCORED_CELLS // len(self.schema.fitted)
        return self.sample(np.clip(rows, FEWEST_SCORED, MOST_SCORED))

    @property
    def checked(self) -> pd.DataFrame:
        rows = CHECKED_CELLS // len(self.schema.fitted)
        return self.sample(np.clip(rows, FEWEST_CHECKED, MOST_CHECKED))

    @property
    def diagnosed(self) -> pd.DataFrame:
        return self.sample(MOST_DIAGNOSED)

    @property
    def plotted(self) -> pd.DataFrame:
        return self.sample(MOST_PLOTTED)

    @cached_property
    def ranking(self) -> ModelComparison | None:
        """None if no model gives log p(x), or if scoring failed."""
        if self.densities:
            with self.journal.step("Scoring the models"):
                return compare_models(self.densities, self.scored)
        return None

    @property
    def leader(self) -> str:
        """The model that the predictive checks draw and that `posterior.nc` holds."""
        return str(next(iter(self.ranking.table.index if self.ranking else self.models)))

    @cached_property
    def trees(self) -> dict[str, DataTree]:
        """Rows, latents and simulated tables, for the leader and every model with a prior."""
        found = {}
        for name in dict.fromkeys([self.leader, *self.densities]):
            with self.journal.step(f"Simulating from {name}"):
                tree = self.models[name].to_arviz(self.checked, SIMULATED_TABLES)
                tree.attrs["model"] = name
                found[name] = tree
        return found

    def describe(self, rows: pd.DataFrame) -> str:
        if len(rows) == len(self.test):
            return f"all {len(rows):,} held-out rows"
        return f"a random {len(rows):,} of the {len(self.test):,} held-out rows"

    def sample(self, most: int) -> pd.DataFrame:
        """Held-out rows at random, in their own order. A smaller sample lies within a larger."""
        order = np.random.default_rng(self.seed).permutation(len(self.test))
        return self.test.iloc[np.sort(order[:most])]


def digest(frame: pd.DataFrame) -> str:
    """A SHA-256 of a table's names and cells, whichever file they were read from."""
    total = hashlib.sha256(repr(frame.columns.tolist()).encode())
    for _, cells in frame.items():
        plain = cells.astype(str) if cells.dtype == object else cells
        total.update(pd.util.hash_pandas_object(plain, index=False).to_numpy().tobytes())
    return total.hexdigest()
