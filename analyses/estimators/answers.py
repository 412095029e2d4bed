"""What a fitted model says of a table: filled blanks, strange rows, and new rows."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ...inference.hidden_cells import hide
from ...inference.isolation import isolated
from ...inference.jobs import mixed
from ...inference.progress import track
from ...ppl_models.data import Batch
from ...ppl_models.errors import InputError, whole
from ..settings import seed_from
from ..tables.align import some
from ..tables.files.arrow_cells import with_cells
from ..tables.files.frames import (
    as_arrow,
    as_frame,
    in_kind,
    index_fields,
    is_columnar,
    with_labels,
)
from ..tables.files.open import as_source
from ..tables.files.samples import in_memory
from ..tables.files.source import Source
from ..tables.files.write import Target, check_file
from ..tables.files.write_back import Filled, write_draws, write_filled
from ..tables.fill import fill_blanks, filled_cells, solve_dependences
from ..tables.rules import FEW_LEVELS
from .anomalies import without
from .base import Estimator, like
from .streaming import by_blocks

BROKEN = 1e4  # added for a cell that breaks a constant or a dependence, or holds a new category
MOST_LEFT_OUT = 100  # columns; among more, one cell hardly moves its row's code
PULLING = 4.5  # a cell's surprise at 3 standard deviations, where it begins to pull the code


class Answers(Estimator):
    """The defaults here read one code for each row. A density averages over its posterior."""

    calibration_: np.ndarray | None = None  # the sorted anomaly scores of ordinary rows
    remoteness_calibrated_ = (
        False  # whether they came from format 1, whose scores had one more term
    )

    def _best_cells(self, batch: Batch) -> Tensor:
        return self._decode(self._codes(batch))

    def _drawn_cells(self, batch: Batch, draws: int) -> Tensor:
        raise InputError(
            "An autoencoder has no distribution to draw blanks from; use a VAE or a mixture."
        )

    def _own_completions(self, batch: Batch, draws: int) -> Tensor:
        """`_drawn_cells`, with draws that follow from each row's content alone."""
        raise NotImplementedError

    def _cell_surprise(self, batch: Batch) -> Tensor:
        return self._surprise_without(batch, self.schema_.beyond_fences(batch))

    def _surprise_without(self, batch: Batch, hidden: Tensor) -> Tensor:
        """Each cell's surprise at the code of the cells that are not `hidden`."""
        codes = self._codes(without(batch, hidden) if hidden.any() else batch)
        cells = self.model_.decoder.at_codes(codes, batch.mask)
        return cells.like(batch.values).surprise(batch.values)

    def _cell_blame(self, batch: Batch) -> Tensor:
        """In a strange row, each cell is judged at the code of the others."""
        surprise = self._cell_surprise(batch)
        strange, columns = ~(surprise.amax(1) < PULLING), surprise.shape[1]
        if columns <= MOST_LEFT_OUT and strange.any():
            rows = batch.take(strange)
            gross = self.schema_.beyond_fences(rows)
            for j, cell in enumerate(torch.eye(columns).to(strange)):
                surprise[strange, j] = self._surprise_without(rows, gross | cell)[:, j]
        return surprise

    def _surprise(self, frame: pd.DataFrame, evidence: Any) -> np.ndarray:
        batch = self.to_batch(frame)
        total = self._per_row(self._cell_surprise, batch).sum(1).double()
        return (total / batch.observed.double().mean(1)).where(batch.observed.any(1), 0).numpy()

    @by_blocks
    def _hidden_errors(self, X: Any) -> np.ndarray:
        """Each row's mean error on the cells that `hide` takes from it; NaN for a blank row."""
        batch = self.to_batch(X)
        shown = hide(batch)
        hidden = batch._replace(mask=batch.observed & ~shown.observed)
        errors = self._cell_errors(self._per_row(self._best_cells, shown), hidden)
        return (errors.sum(1) / hidden.observed.sum(1)).numpy()

    def impute(
        self, X: Any, draws: int | None = None, out: str | PathLike[str] | None = None
    ) -> Any:
        """The table with its blanks filled by best values, or a list of `draws` plausible tables.

        Observed cells, other columns and the order of rows come back untouched. With `out`, they
        go to that new file a block at a time, and a first column numbers the draws. If `X` is a
        text file, `out` is a copy of it in which only the blanks differ.
        """
        check_is_fitted(self)
        if out is not None:
            check_file(out)
            return self._write_filled(X, draws, out)
        if draws is None and not is_columnar(X):
            return self._best_filled(X)
        source = None if isinstance(X, np.memmap) else as_source(X)
        tables = self._filled_in_kind(X if source is None else source.read(), draws)
        return tables[0] if draws is None else tables

    @by_blocks
    def _best_filled(self, X: Any) -> Any:
        return self._filled_in_kind(X, None)[0]

    def _filled_in_kind(self, X: Any, draws: int | None) -> list[Any]:
        """Filled tables of the same kind as `X`, with its names and types."""
        arrow = as_arrow(X) if is_columnar(X) else None
        frame = as_frame(X if arrow is None else arrow)
        tables = self._filled(frame, draws, self.seed_)
        if arrow is not None:
            fields = arrow.drop_columns(index_fields(arrow.schema)).column_names
            field_of = dict(zip(frame.columns, fields, strict=True))
            found = (filled_cells(self.schema_, frame, table) for table in tables)
            renamed = ({field_of[name]: new for name, new in cells.items()} for cells in found)
            return [in_kind(X, with_cells(arrow, cells)) for cells in renamed]
        if isinstance(X, pd.DataFrame | pd.Series):
            return [with_labels(table, pd.DataFrame(X).columns) for table in tables]
        return [self.schema_.to_array(table) for table in tables]

    def _write_filled(self, X: Any, draws: int | None, target: Target) -> None:
        """The filled table, or one drawn table after another, each a pass over a large source."""
        source, count = as_source(X), whole(1 if draws is None else draws, "draws")
        if is_columnar(X):
            tables = self._filled_in_kind(as_arrow(X), draws)
            return write_draws([[table] for table in tables], draws is not None, target)

        def filled(rows: pd.DataFrame, draws: int | None, seed: int) -> list[Filled]:
            tables = self._filled(rows, draws, seed, for_text=bool(source and source.text))
            return [Filled(table, filled_cells(self.schema_, rows, table)) for table in tables]

        def streamed(large: Source, draw: int) -> Iterator[Filled]:
            for block in track(large, "Filling", large.n_blocks):
                # With one seed, every block would get the same noise.
                yield from filled(block, draws and 1, mixed(self.seed_, draw, block.index[0]))

        passes: list[Iterable[Filled]]
        if source is None or source.small:
            rows = as_frame(X) if source is None else source.read()
            passes = [[table] for table in filled(rows, draws, self.seed_)]
        else:
            passes = [streamed(source, draw) for draw in range(count)]
        return write_filled(source, passes, draws is not None, target)

    def _filled(
        self, frame: pd.DataFrame, draws: int | None, seed: int, for_text: bool = False
    ) -> list[pd.DataFrame]:
        frame = solve_dependences(self.schema_, frame)
        batch = self.to_batch(frame)
        chosen = ~batch.observed.all(1)
        # Where the fit left gross cells out, they say nothing of their row's blanks either.
        if self.schema_.gross.any():
            gross = self.schema_.beyond_fences(batch) & torch.tensor(self.schema_.gross > 0)
            batch = without(batch, gross)
        filled = batch.values[:, None].repeat(1, whole(1 if draws is None else draws, "draws"), 1)
        if chosen.any() and draws is None:
            filled[chosen, 0] = self._per_row(self._best_cells, batch.take(chosen))
        elif chosen.any():
            filled[chosen] = self._completions(batch.take(chosen), filled.shape[1], seed)
        drawn, tables = draws is not None, filled.unbind(1)
        return [fill_blanks(self.schema_, frame, v, drawn, for_text=for_text) for v in tables]

    def sample(self, n: int = 1, given: Any = None, random_state: Any = None) -> Any:
        """Draw `n` new rows, with the table's columns and types.

        `given` fixes some columns: a value for each by name, or a DataFrame of 1 or `n` rows.
        """
        check_is_fitted(self)
        seed = seed_from(self.random_state if random_state is None else random_state)
        if given is None:
            sizes = map(len, torch.arange(whole(n, "n")).split(self._chunk_rows))
            with isolated(seed), torch.no_grad():
                cells = torch.cat([self._simulate(size).cpu() for size in sizes])
            rows = self.schema_.decode(cells, rounded=True)
        else:
            frame = self._partial_rows(given, whole(n, "n"))
            cells = self._completions(self.to_batch(frame), 1, seed)[:, 0]
            rows = fill_blanks(self.schema_, frame, cells, drawn=True, retype=True)
        if not self.schema_.named:
            return self.schema_.to_array(rows)
        return self.schema_.labelled(self.schema_.with_clocks(rows, only_text=True))

    @by_blocks
    def anomaly_score(self, X: Any) -> Any:
        """How strange each row is; higher is stranger. Blanks alone do not raise it."""
        check_is_fitted(self)
        return like(X, self._strangeness(as_frame(X)), "anomaly_score")

    def _penalties(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A new category is no fault in a column that has many, such as species or towns."""
        broken, rare = self.schema_.violations(frame), np.log(self.schema_.n_rows + 2)
        many = {column.name for column in self.schema_.columns if len(column.levels) > FEW_LEVELS}
        return broken * np.array([rare if name in many else BROKEN for name in broken])

    def _strangeness(self, frame: pd.DataFrame, evidence: Any = None) -> np.ndarray:
        scores = self._surprise(frame, evidence) + self._penalties(frame).to_numpy().sum(1)
        return np.where(np.isnan(scores), np.inf, scores)  # only a vast cell overflows

    @by_blocks
    def explain(self, X: Any) -> Any:
        """For each cell, the nats by which its row would be likelier with the expected value there.

        For a number that is half its squared z-score given the rest of the row. A blank gets NaN.
        """
        frame, batch = as_frame(X), self.to_batch(X)
        cells = self._per_row(self._cell_blame, batch).nan_to_num(torch.inf, torch.inf)
        gross = self.schema_.beyond_fences(batch)
        if (rows := gross.any(1)).any():  # beside a gross cell, all the others would look wrong
            others = self._per_row(self._cell_blame, without(batch, gross).take(rows))
            cells[rows] = cells[rows].where(gross[rows], others)
        cells = cells.masked_fill(~batch.observed, torch.nan)
        table = pd.DataFrame(cells.double().numpy(), frame.index, list(self.schema_.fitted))
        for name, penalty in self._penalties(frame).items():
            table[name] = np.where(penalty, penalty, table.get(name, 0.0))
        table = table[[name for name in self.schema_.names if name in table]]
        if self.schema_.image_shape and not isinstance(X, pd.DataFrame):
            return self.schema_.to_array(table)
        if isinstance(X, pd.DataFrame):
            table = with_labels(table, X.columns)
        return like(X, table.to_numpy(), table.columns)

    def calibrate(self, X: Any) -> Self:
        """Remember how ordinary rows score, for `tail_probability`. They must be held out."""
        check_is_fitted(self)
        uncalibrated = copy(self)
        uncalibrated.calibration_ = None
        scores = uncalibrated.anomaly_score(in_memory(X, self.seed_))
        self.calibration_, self.remoteness_calibrated_ = np.sort(np.asarray(scores)), False
        return self

    @by_blocks
    def tail_probability(self, X: Any) -> Any:
        """The chance that an ordinary row is at least as strange.

        Flagging rows below α flags at most that share of the ordinary ones, whatever the model.
        """
        return like(X, self._tail(np.asarray(self.anomaly_score(X))), "tail_probability")

    @by_blocks
    def row_scores(self, X: Any) -> pd.DataFrame:
        """Every score that this model gives a row, as one table."""
        frame = as_frame(X)
        names = ["score_samples", "elbo", "reconstruction_error"]
        table = pd.concat([getattr(self, n)(frame) for n in names if hasattr(self, n)], axis=1)
        table["anomaly_score"] = self._strangeness(frame, table.get("log_evidence"))
        if self.calibration_ is not None:
            table["tail_probability"] = self._tail(table.anomaly_score.to_numpy())
        return table

    def _tail(self, scores: np.ndarray) -> np.ndarray:
        if self.calibration_ is None:
            raise InputError(
                "Tail probabilities need ordinary held-out rows; call calibrate first."
            )
        n = len(self.calibration_)
        return (1 + n - np.searchsorted(self.calibration_, scores)) / (1 + n)

    def _completions(self, batch: Batch, draws: int, seed: int) -> Tensor:
        with isolated(seed), torch.no_grad():
            chunks = batch.chunks(max(1, self._chunk_rows // draws))
            return torch.cat([self._drawn_cells(c.to(self.device), draws).cpu() for c in chunks])

    def _partial_rows(self, given: Any, n: int) -> pd.DataFrame:
        if isinstance(given, Mapping | pd.Series):
            given = pd.DataFrame([dict(given)])
        if is_columnar(given) or (isinstance(given, pd.DataFrame) and not given.empty):
            given = as_frame(given)
        if not isinstance(given, pd.DataFrame) or len(given) not in (1, n):
            raise InputError(f"given must be values by column, or a DataFrame of 1 or {n} rows.")
        for name in given.columns.difference(list(self.schema_.fitted), sort=False):
            raise InputError(f"The model has no fitted column {name!r} to be given.")
        names = list(self.schema_.decode(torch.zeros(1, len(self.schema_.fitted))).columns)
        frame = given.iloc[np.arange(n) % len(given)].reset_index(drop=True).reindex(columns=names)
        broken = self.schema_.violations(frame)
        for name in broken.columns[broken.any()]:
            value = frame[name][broken[name]].iloc[0]
            levels = self.schema_.columns[self.schema_.names.index(name)].levels
            raise InputError(f"Column {name!r} never held {value!r}; choose from {some(levels)}.")
        return frame
