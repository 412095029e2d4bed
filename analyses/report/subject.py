"""What a report is about, and the measurements that several of its sections share."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from xarray import DataTree

from ...inference.progress import check_time
from ..compare_guides import GuideComparison
from ..compare_models import ranking_of
from ..estimators.answers import Answers
from ..estimators.density import DensityEstimator
from ..estimators.mixture import GaussianMixture
from ..estimators.training_data import without_outliers
from ..journal import Journal
from ..ranking import ModelComparison
from ..split import Split
from ..tables.files.samples import Sample
from ..tables.schema import Schema

# Costly measurements use a random sample of the held-out rows. Each section states its size.
SCORED_CELLS, FEWEST_SCORED, MOST_SCORED = 400_000, 500, 5000
CHECKED_CELLS, FEWEST_CHECKED, MOST_CHECKED = 100_000, 200, 1000
MOST_DIAGNOSED = 200
MOST_PLOTTED = 2000
SIMULATED_TABLES = 20
WIDE = 200  # columns, past which only the recommended model is checked


@dataclass
class Subject:
    """Models that were fitted to the same columns, and rows that none of them has seen."""

    title: str
    command: str
    data_sha256: str
    models: dict[str, Answers]
    test: pd.DataFrame
    taken: Sample  # of the table that was given; `test` and `train` are among its rows
    train: pd.DataFrame | None = None
    split: Split | None = None
    other_folds: Sequence[tuple[dict[str, Any], pd.DataFrame]] = ()  # fits, and their held-out rows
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

    @cached_property
    def ordinary(self) -> pd.DataFrame:
        """The held-out rows with any gross cells blank, which would decide every mean and axis."""
        return without_outliers(self.schema, self.test)

    @property
    def scored(self) -> pd.DataFrame:
        rows = SCORED_CELLS // self.schema.width
        return self.sample(np.clip(rows, FEWEST_SCORED, MOST_SCORED))

    @property
    def checked(self) -> pd.DataFrame:
        """These keep their gross cells, as the strangest rows are sought among them."""
        rows = CHECKED_CELLS // self.schema.width
        return self.test.iloc[self._places(np.clip(rows, FEWEST_CHECKED, MOST_CHECKED))]

    @property
    def diagnosed(self) -> pd.DataFrame:
        return self.sample(MOST_DIAGNOSED)

    @property
    def plotted(self) -> pd.DataFrame:
        return self.sample(MOST_PLOTTED)

    @property
    def error(self) -> float:
        """By how much the fit's own sampling error widens that of the checked rows."""
        return float(1 + len(self.checked) / self.schema.n_rows) ** 0.5

    @cached_property
    def ranking(self) -> ModelComparison | None:
        """None if no model gives log p(x), or if scoring failed."""
        if self.densities or len(self.models) > 1:
            with self.journal.step("Scoring the models", 0.5):
                groups = (
                    None
                    if self.split is None
                    else pd.Series(self.split.groups, self.taken.frame.index)
                )
                return ranking_of([(self.models, self.scored), *self.other_folds], groups)
        return None

    @property
    def leader(self) -> str:
        """The recommended model, which the checks draw and `posterior.nc` holds."""
        return self.ranking.recommended if self.ranking else next(iter(self.models))

    @property
    def best_coder(self) -> str | None:
        """The best-ranked model with a continuous latent."""
        names = [*(self.ranking.table.index if self.ranking else []), *self.models]
        coders = (n for n in names if not isinstance(self.models[n], GaussianMixture))
        return next((name for name in coders if self.models[name].n_components_), None)

    @cached_property
    def trees(self) -> dict[str, DataTree]:
        """Rows, latents and simulated tables, for the leader and every model with a prior."""
        found = {}
        wide = len(self.schema.fitted) > WIDE
        for name in dict.fromkeys([self.leader, *([] if wide else self.densities)]):
            with self.journal.step(f"Simulating from {name}"):
                check_time()
                tree = self.models[name].to_arviz(self.sample(len(self.checked)), SIMULATED_TABLES)
                tree.attrs["model"] = name
                found[name] = tree
        return found

    def describe(self, rows: pd.DataFrame) -> str:
        if len(rows) == len(self.test):
            return f"all {len(rows):,} held-out rows"
        return f"a random {len(rows):,} of the {len(self.test):,} held-out rows"

    def sample(self, most: int) -> pd.DataFrame:
        """Held-out rows at random, in their own order. A smaller sample lies within a larger."""
        return self.ordinary.iloc[self._places(most)]

    def _places(self, most: int) -> np.ndarray:
        return np.sort(np.random.default_rng(self.seed).permutation(len(self.test))[:most])


def digest(frame: pd.DataFrame) -> str:
    """A SHA-256 of a table's names and cells, whichever file they were read from."""
    total = hashlib.sha256(repr(frame.columns.tolist()).encode())
    for _, cells in frame.items():
        plain = cells.astype(str) if cells.dtype == object else cells
        total.update(pd.util.hash_pandas_object(plain, index=False).to_numpy().tobytes())
    return total.hexdigest()
