"""The `fit` command, which `cli` registers. Heavy imports wait for their use."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from .cli_console import progress_bars, say, show_warning
from .cli_options import Columns, Data, Device, Folder, Seed, Settings
from .families import FAMILIES
from .tables.folders import check_target, is_empty


def fit(
    model: Annotated[str, Option(help=f"One of {', '.join(FAMILIES)}.", metavar="NAME")],
    out: Folder,
    settings: Settings,
    columns: Columns,
    data: Data,
    resume: Annotated[
        bool, Option("--resume", help="Continue from DIR.checkpoint, if there is one.")
    ] = False,
    checkpoint_every: Annotated[
        float, Option(help="How often to write DIR.checkpoint.", metavar="SECONDS")
    ] = 30.0,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Fit one model to all the rows, and save it. Under torchrun, the ranks share the work."""
    from ..inference.progress import Interrupted
    from ..inference.ranks import launched_rank
    from .checkpoints import Checkpoint
    from .settings import device_from

    device_from(device)
    if leads := not launched_rank():
        check_target(out, "model")
    estimator, types, source = settings.estimator(model), columns.types(), data.open()

    from .split import choose_columns, find_types
    from .tables.files.samples import without_empty_rows

    table = without_empty_rows(source.read()) if source.small else source.head
    rows = choose_columns(table, **columns.selection(table)).frame
    estimator.set_params(column_types=find_types(rows, types), random_state=seed, device=device)
    X = rows if source.small else source.select(rows.columns)
    with Checkpoint(_beside(out, "checkpoint"), checkpoint_every) as checkpoint:
        if leads and resume and not checkpoint.path.exists():
            print(f"There is no {checkpoint.path}, so the fit starts afresh.", file=sys.stderr)
        try:
            with progress_bars() if leads else nullcontext():
                estimator.fit(X, checkpoint=checkpoint, resume=resume, distributed=True)
        except Interrupted:
            if leads:
                _keep_unfinished(estimator, out, checkpoint.path)
            raise
        if not leads:
            return
        estimator.save(out)
    for column in estimator.schema_.columns:
        if column.aside:
            print(f"Set aside {column.name!r}: {column.aside}.", file=sys.stderr)
    if not estimator.converged_:
        show_warning("The fit was still improving when it stopped.")
    say(
        f"Saved {model} to {out} (rows: {source.n_rows:,}, "
        f"columns: {len(estimator.schema_.fitted):,}, components: {estimator.n_components_})."
    )


def _keep_unfinished(estimator: Any, out: Path, checkpoint: Path) -> None:
    """A half-trained model does not take the place of an earlier one."""
    place = out if is_empty(out.expanduser()) else _beside(out, "interrupted")
    estimator.save(place)
    onward = " Add --resume to the same command to go on." if checkpoint.exists() else ""
    print(f"Interrupted. Saved the best model so far to {place}.{onward}", file=sys.stderr)


def _beside(out: Path, suffix: str) -> Path:
    folder = out.expanduser().resolve() if out.name in ("", "..") else out
    return folder.with_name(f"{folder.name}.{suffix}")
