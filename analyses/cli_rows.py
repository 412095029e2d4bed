"""The commands that write rows from a saved model. Heavy imports wait for their use."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from .cli_console import emit, progress_bars
from .cli_options import Data, Device, File, Keep, Model, Seed, listed, pairs


@dataclass(frozen=True)
class Saved:
    """A saved model, and where its answers go."""

    model: Model
    out: File = None
    device: Device = "cpu"

    def load(self) -> Any:
        from .tables.files.write import check_file

        if self.out is not None:
            check_file(self.out)

        from .store import load

        return load(self.model, self.device)


def encode(saved: Saved, data: Data, keep: Keep = None) -> None:
    """Write each row's latent code, or its responsibilities."""
    _by_row(saved.load().transform, data, keep, "Encoding", saved.out)


def score(
    saved: Saved,
    data: Data,
    keep: Keep = None,
    reference: Annotated[
        Path | None,
        Option(help="Ordinary rows that the model has not seen, for tails.", metavar="FILE"),
    ] = None,
) -> None:
    """Write each row's log p(x), ELBO, reconstruction error and strangeness."""
    estimator = saved.load()
    if reference:
        with progress_bars():
            estimator.calibrate(replace(data, path=reference).open())
    _by_row(estimator.row_scores, data, keep, "Scoring", saved.out)


def explain(saved: Saved, data: Data, keep: Keep = None) -> None:
    """Write how much each cell adds to its row's strangeness."""
    _by_row(saved.load().explain, data, keep, "Explaining", saved.out)


def impute(
    saved: Saved,
    data: Data,
    draws: Annotated[
        int | None, Option(help="Write this many plausible tables, numbered.", metavar="N")
    ] = None,
) -> None:
    """Write the table with its blanks filled."""
    estimator = saved.load()
    if draws is None:
        _by_row(estimator.impute, data, None, "Filling", saved.out)
    else:
        with _bars_beside(saved.out):
            emit(estimator._filled_blocks(data.open(), draws), saved.out)


def sample(
    saved: Saved,
    rows: Annotated[int, Option("-n", "--rows", help="How many rows to draw.", metavar="N")],
    given: Annotated[
        list[str] | None, Option(help="Fix a column's value; may repeat.", metavar="COL=VALUE")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Draw new rows, with the columns and types of the fitted table."""
    from .tables.files.frames import as_frame

    estimator = saved.load()
    fixed = _fixed(estimator.schema_, pairs(given, "--given", "sex=female"))
    emit([as_frame(estimator.sample(rows, fixed or None, seed))], saved.out)


def _fixed(schema: Any, given: dict[str, str]) -> dict[Any, Any]:
    """Here 1.234 has decimals, as it has in the output, whatever the training table's mark."""
    import pandas as pd

    from .tables.text.series import to_floats

    names = {str(name): name for name in schema.names}
    marked = {str(column.name) for column in schema.columns if column.mark}
    numbers = {n: to_floats(pd.Series([given[n]], name=n))[0] for n in marked & set(given)}
    return {names.get(name, name): value for name, value in (given | numbers).items()}


def _by_row(
    compute: Callable[[Any], Any], data: Data, keep: str | None, label: str, out: Path | None
) -> None:
    """Write the kept columns beside what `compute` makes of each row."""
    import pandas as pd

    from ..inference.progress import track
    from .split import find_columns

    def answer(rows: pd.DataFrame) -> pd.DataFrame:
        found = compute(rows)
        own = rows[kept].rename(columns=lambda name: f"{name} (kept)" if name in found else name)
        return pd.concat([own, found], axis=1) if keep else found

    with progress_bars():
        source = data.open()
        kept = find_columns(source.head, listed(keep, source.head))
        if source.small:  # nothing is written unless every row has its answer
            table, size = source.read(), max(1000, source.n_rows // 100)
            starts = track(range(0, len(table), size), label)
            table = pd.concat([answer(table.iloc[start : start + size]) for start in starts])
    if source.small:
        emit([table], out)
    else:
        with _bars_beside(out):
            emit(map(answer, track(source, label, source.n_blocks)), out)


def _bars_beside(out: Path | None) -> AbstractContextManager[None]:
    """Bars would be drawn over rows that go to the same terminal."""
    return nullcontext() if out is None and sys.stdout.isatty() else progress_bars()
