"""The commands that write rows from a saved model. Heavy imports wait for their use."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from .cli_console import output, progress_bars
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
    with _bars_beside(saved.out), output(saved.out) as target:
        estimator._write_filled(data.open(), draws, target)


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
    from .tables.files.write import is_parquet_target, write_blocks

    estimator = saved.load()
    fixed = _fixed(schema := estimator.schema_, pairs(given, "--given", "sex=female"))
    drawn = as_frame(estimator.sample(rows, fixed or None, seed))
    with output(saved.out) as target:
        write_blocks([drawn if is_parquet_target(target) else schema.with_clocks(drawn)], target)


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
    from .tables.align import by_name
    from .tables.files.write import write_blocks
    from .tables.files.write_back import write_beside

    with progress_bars():
        source = data.open()
        asked = listed(keep, head := source.head) or []
        own = dict(zip(by_name(head, asked).columns, head.columns, strict=True))
        kept = find_columns(head, [own.get(name, name) for name in asked])
        if source.small:  # nothing is written unless every row has its answer
            table, size = source.read(), max(1000, source.n_rows // 100)
            starts = track(range(0, len(table), size), label)
            found = pd.concat([compute(table.iloc[start : start + size]) for start in starts])
    with _bars_beside(out), output(out) as target:
        if source.small:
            blocks = iter([(table, found)])
        else:
            blocks = ((rows, compute(rows)) for rows in track(source, label, source.n_blocks))
        if kept:
            write_beside(source, kept, blocks, target)
        else:
            write_blocks((answers for _, answers in blocks), target)


def _bars_beside(out: Path | None) -> AbstractContextManager[None]:
    """Bars would be drawn over rows that go to the same terminal."""
    return nullcontext() if out is None and sys.stdout.isatty() else progress_bars()
