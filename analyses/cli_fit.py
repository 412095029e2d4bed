"""The `fit` command, which `cli` registers. Heavy imports wait for their use."""

import sys
from typing import Annotated

from typer import Option

from .cli_console import progress_bars, say, show_warning
from .cli_options import Columns, Data, Device, Folder, Seed, Settings
from .families import FAMILIES


def fit(
    model: Annotated[str, Option(help=f"One of {', '.join(FAMILIES)}.", metavar="NAME")],
    out: Folder,
    settings: Settings,
    columns: Columns,
    data: Data,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Fit one model to all the rows, and save it."""
    from .tables.folders import check_target

    check_target(out, "model")
    estimator, types, frame = settings.estimator(model), columns.types(), data.read()

    from .split import choose_columns, find_types

    rows = choose_columns(frame, **columns.selection(frame)).frame
    estimator.set_params(column_types=find_types(rows, types), random_state=seed, device=device)
    with progress_bars():
        estimator.fit(rows).save(out)
    for column in estimator.schema_.columns:
        if column.aside:
            print(f"Set aside {column.name!r}: {column.aside}.", file=sys.stderr)
    if not estimator.converged_:
        show_warning("The fit was still improving when it stopped.")
    say(
        f"Saved {model} to {out} (rows: {len(rows):,}, columns: {len(estimator.schema_.fitted):,}, "
        f"components: {estimator.n_components_})."
    )
