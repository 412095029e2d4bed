"""From each row's scores to a ranking, its ties, and a recommendation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from .families import BASELINE

CLEAR = 2.0  # a difference of more standard errors than this is not a tie
NEGLIGIBLE = 0.01  # nats per row; nor is a smaller one worth a larger model


@dataclass(frozen=True, repr=False)
class ModelComparison:
    """Held-out log p(x), in nats per row and in the data's own units; higher is better."""

    table: pd.DataFrame  # by model, best first; each `difference` is from the best
    rows: pd.DataFrame  # log p(x) by row and model
    hidden: pd.DataFrame  # every model, by its error on hidden cells in scaled units; lowest first
    folds: int = 1

    @property
    def left_out(self) -> tuple[str, ...]:
        """The autoencoders, which give no bound on log p(x)."""
        return tuple(sorted(self.hidden.index.difference(self.table.index)))

    @property
    def recommended(self) -> str:
        """The simplest of the models that tie with the best."""
        if self.table.empty:
            return str(self.hidden.index[0])
        tied = self.table[self.table.tied]
        return BASELINE if BASELINE in tied.index else str(tied.n_parameters.idxmin())

    @property
    def verdict(self) -> str:
        fills = f"{self.hidden.index[0]} guesses hidden cells best"
        if self.table.empty:
            return f"Autoencoders give no log p(x); {fills}."
        best, rest = self.table.index[0], self.table.iloc[1:]
        if rest.empty:
            score = self.table.log_evidence.iloc[0]
            bound = "at least " if self.table.lower_bound.iloc[0] else ""
            said = (
                f"{best} gives the held-out rows a log p(x) of {bound}{score:.2f} nats per row. "
                "That is neither good nor bad until it is set beside another model's."
            )
        elif not rest.tied.any():
            lead, error = -rest.difference.iloc[0], rest.difference_se.iloc[0]
            said = (
                f"{best} predicts the held-out rows best, {lead:.2f} nats per row "
                f"(standard error {error:.2f}) ahead of {rest.index[0]}."
            )
        else:
            said = (
                f"{best} scores highest, but these rows cannot tell it from "
                f"{listed(rest.index[rest.tied])}; {self.recommended} is the simplest of them."
            )
        if (slack := self.table.slack.iloc[0]) > -rest.difference[rest.tied].min():
            said += f" The score of {best} is a lower bound, and may be up to {slack:.2f} higher."
        for name, row in rest[rest.lower_bound].iterrows():
            could = row.slack + CLEAR * row.difference_se >= -row.difference
            effect = "which could" if could else "but too close to the truth to"
            said += f" The score of {name} is a lower bound, {effect} put it first."
        if self.left_out:
            said += f" Autoencoders give no log p(x), which leaves out {listed(self.left_out)}."
        return said

    def __repr__(self) -> str:
        return f"{self.table.round(3).to_string()}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        return f"{self.table.round(3).to_html()}<p>{escape(self.verdict)}</p>"


def rank(
    rows: pd.DataFrame,
    hidden: pd.DataFrame,
    sizes: Mapping[str, int],
    bounds: Mapping[str, Callable[[], float]],
    groups: pd.Series | None,
    folds: int,
) -> ModelComparison:
    """`bounds` can say, for each score that is a lower bound, how much higher the truth may be."""
    table = _paired(rows, groups, "log_evidence", ascending=False)
    margin = (CLEAR * table.difference_se).clip(lower=NEGLIGIBLE).fillna(NEGLIGIBLE)
    table["tied"] = -table.difference <= margin
    table["n_parameters"], table["lower_bound"] = pd.Series(sizes), table.index.isin(bounds)
    open_to_change = table.index[0 if table.tied.sum() > 1 else 1 :]
    table["slack"] = pd.Series({n: bounds[n]() for n in open_to_change if n in bounds}, dtype=float)
    errors = _paired(hidden.dropna(), groups, "hidden_cell_error", ascending=True)
    return ModelComparison(table, rows[table.index], errors.iloc[:, :3], folds)


def _paired(
    rows: pd.DataFrame, groups: pd.Series | None, name: str, ascending: bool
) -> pd.DataFrame:
    means = rows.mean(skipna=False).sort_values(ascending=ascending, kind="stable")
    with np.errstate(invalid="ignore"):  # a row that a model rules out has no standard error
        behind = rows.sub(rows[means.index[0]].to_numpy(), axis=0) if len(means) else rows
        # Rows of one group move together, so the groups are what count as independent.
        units = np.arange(len(rows)) if groups is None else pd.factorize(groups[rows.index])[0]
        totals = (behind - behind.mean()).groupby(units).sum(min_count=1)
        columns = {
            name: means,
            "difference": means - means.iloc[:1].sum(),
            "difference_se": totals.std(skipna=False) * len(totals) ** 0.5 / len(rows),
            "difference_median": behind.median(),
        }
    return pd.DataFrame(columns).loc[means.index].rename_axis("model")


def listed(names: Any) -> str:
    *first, last = map(str, names)
    return f"{', '.join(first)} and {last}" if first else last
