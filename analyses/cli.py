"""The command line. Each command imports what it needs, so that `--help` is quick."""

import math
import runpy
import shlex
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option, Typer

from ..ppl_models.errors import InputError, choose
from .cli_console import check_output, emit, progress_bars, say, show_warning
from .cli_fit import fit
from .cli_options import (
    Columns,
    Data,
    Device,
    File,
    Folder,
    Keep,
    Label,
    Model,
    Plan,
    Seed,
    Settings,
    listed,
    pairs,
    with_groups,
)

if TYPE_CHECKING:
    import pandas as pd

EXIT_SECONDS = 3.0  # kept from a budget, for writing the folder and leaving

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"statenc {version('statenc')}")
        raise Exit


@app.callback()
def program(
    version: Annotated[
        bool, Option("--version", help="Show the version and exit.", callback=_show_version)
    ] = False,
) -> None:
    """Fit latent-variable models to a table, and learn how far to trust the fit."""


@app.command()
@with_groups
def analyze(
    context: Context,
    out: Folder,
    columns: Columns,
    data: Data,
    plan: Plan,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Fit every family, compare them, and write a report."""
    _analyze(context, out, columns, data, random_state=seed, device=device, **plan.arguments())


@app.command()
@with_groups
def compare_models(
    context: Context,
    out: Folder,
    columns: Columns,
    data: Data,
    plan: Plan,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Rank the families on held-out rows, without comparing guides."""
    arguments = plan.arguments() | {"guides": False}
    _analyze(context, out, columns, data, random_state=seed, device=device, **arguments)


app.command()(with_groups(fit))


@app.command()
@with_groups
def compare_guides(
    context: Context,
    out: Folder,
    columns: Columns,
    settings: Settings,
    data: Data,
    saved: Annotated[
        Path | None, Option("--from", help="A saved VAE, instead of a new one.", metavar="MODEL")
    ] = None,
    guides: Annotated[
        str, Option(help="Names, which may end in +refined.", metavar="A,B")
    ] = "mean-field,full-rank,flow",
    repeats: Annotated[int, Option(help="Seeds to fit each guide from.", metavar="N")] = 1,
    retrain: Annotated[
        bool, Option("--retrain", help="Train a whole model for each guide, and compare models.")
    ] = False,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Fit guides to one frozen VAE, and say whether its own is good enough."""
    if saved and (settings != Settings() or columns.type):
        raise InputError("A saved model has its own settings and types; drop them, or --from.")
    models = {"vae": _load(saved, device) if saved else settings.estimator("vae")}
    asked = {"guides": listed(guides), "repeats": repeats, "retrain": retrain}
    _analyze(
        context, out, columns, data, random_state=seed, device=device, models=models, guides=asked
    )


@app.command()
def compare_posteriors(
    context: Context,
    model: Annotated[str, Argument(metavar="FILE.py:MODEL", help="A Pyro model. The file is run.")],
    out: Folder,
    args: Annotated[
        str | None, Option(help="The file's tuple or dict of arguments.", metavar="NAME")
    ] = None,
    guides: Annotated[str, Option(help="Autoguides.", metavar="A,B")] = "mean-field,full-rank,flow",
    nuts: Annotated[bool, Option(help="Hold the guides against NUTS.")] = True,
    seed: Seed = 0,
) -> None:
    """Fit guides to your own Pyro model, and say whether they are good enough."""
    from .compare_posteriors import compare_posteriors
    from .tables.folders import check_target

    check_target(out, "report")
    file, _, name = model.rpartition(":")
    names = _run_file(file)
    given = choose(names, args, f"name in {file}") if args else ()
    positional, named = ((), given) if isinstance(given, dict) else (given, {})
    if not isinstance(positional, tuple | list):
        raise InputError(f"--args must name a tuple or a dict, and {args} is neither.")
    with progress_bars():
        program, reference = choose(names, name, f"name in {file}"), "nuts" if nuts else None
        found = compare_posteriors(
            program, positional, named, listed(guides) or (), reference, random_state=seed
        )
        result = found.report(out, model, context.obj)
    say(result)


@app.command()
@with_groups
def report(
    context: Context,
    model: Model,
    out: Folder,
    data: Data,
    label: Label = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Write a report on a saved model, from rows that it has not seen."""
    from .tables.folders import check_target

    check_target(out, "report")
    estimator, frame = _load(model, device), data.read()

    from .report.build import report

    about: Any = {"title": f"{model.resolve().name} on {data.path.name}", "command": context.obj}
    with progress_bars():
        result = report(estimator, frame, out, label, random_state=seed, **about)
    say(result)


@app.command()
@with_groups
def encode(
    model: Model, data: Data, out: File = None, keep: Keep = None, device: Device = "cpu"
) -> None:
    """Write each row's latent code, or its responsibilities."""
    check_output(out)
    emit(_by_row(_load(model, device).transform, data.read(), keep, "Encoding"), out)


@app.command()
@with_groups
def score(
    model: Model,
    data: Data,
    out: File = None,
    keep: Keep = None,
    reference: Annotated[
        Path | None,
        Option(help="Ordinary rows that the model has not seen, for tails.", metavar="FILE"),
    ] = None,
    device: Device = "cpu",
) -> None:
    """Write each row's log p(x), ELBO, reconstruction error and strangeness."""
    check_output(out)
    estimator = _load(model, device)
    if reference:
        estimator.calibrate(replace(data, path=reference).read())
    emit(_by_row(estimator.row_scores, data.read(), keep, "Scoring"), out)


@app.command()
@with_groups
def explain(
    model: Model, data: Data, out: File = None, keep: Keep = None, device: Device = "cpu"
) -> None:
    """Write how much each cell adds to its row's strangeness."""
    check_output(out)
    emit(_by_row(_load(model, device).explain, data.read(), keep, "Explaining"), out)


@app.command()
@with_groups
def impute(
    model: Model,
    data: Data,
    out: File = None,
    draws: Annotated[
        int | None, Option(help="Write this many plausible tables, numbered.", metavar="N")
    ] = None,
    device: Device = "cpu",
) -> None:
    """Write the table with its blanks filled."""
    import pandas as pd

    check_output(out)
    estimator, frame = _load(model, device), data.read()
    if draws is None:
        emit(_by_row(estimator.impute, frame, None, "Filling"), out)
    else:
        tables = pd.concat(dict(enumerate(estimator.impute(frame, draws), 1)), names=["draw"])
        emit(tables.reset_index("draw", allow_duplicates=True), out)


@app.command()
def sample(
    model: Model,
    rows: Annotated[int, Option("-n", "--rows", help="How many rows to draw.", metavar="N")],
    given: Annotated[
        list[str] | None, Option(help="Fix a column's value; may repeat.", metavar="COL=VALUE")
    ] = None,
    out: File = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Draw new rows, with the columns and types of the fitted table."""
    from .tables.frames import as_frame

    check_output(out)
    estimator = _load(model, device)
    names = {str(name): name for name in estimator.schema_.names}
    fixed = {names.get(k, k): value for k, value in pairs(given, "--given", "sex=female").items()}
    emit(as_frame(estimator.sample(rows, fixed or None, seed)), out)


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            app(words, prog_name="statenc", obj=shlex.join(["statenc", *words]))
    except InputError as error:
        print(error, file=sys.stderr)
        raise SystemExit(2) from None


def _analyze(context: Context, out: Path, columns: Columns, data: Data, **arguments: Any) -> None:
    from ..inference.progress import time_limit
    from .tables.folders import check_target

    # A budget counts from the start of the program, and its imports take some seconds.
    with time_limit(0.95 * (arguments.get("budget") or math.inf) - EXIT_SECONDS), progress_bars():
        check_target(out, "analysis")
        types, frame = columns.types(), data.read()

        from .analyze import analyze

        about: Any = {"title": data.path.name, "command": context.obj, "column_types": types}
        result = analyze(frame, out, **columns.selection(frame), **about, **arguments)
    say(result)


def _run_file(file: str) -> dict[str, Any]:
    if not Path(file).is_file():
        raise InputError(f"There is no file {file!r}; name the model as in file.py:model.")
    try:
        names = runpy.run_path(file)
    except Exception as error:
        raise InputError(f"Running {file} failed: {type(error).__name__}: {error}") from error
    return {name: value for name, value in names.items() if not name.startswith("__")}


def _load(model: Path, device: str) -> Any:
    from .store import load

    return load(model, device)


def _by_row(
    compute: Callable[[Any], Any], frame: "pd.DataFrame", keep: str | None, label: str
) -> "pd.DataFrame":
    """The kept columns beside what `compute` makes of each row, a block of rows at a time."""
    import pandas as pd

    from ..inference.progress import track
    from .split import find_columns

    kept = frame[find_columns(frame, listed(keep, frame))]
    size = max(1000, len(frame) // 100)
    with progress_bars():
        starts = track(range(0, len(frame), size), label)
        found = pd.concat([compute(frame.iloc[start : start + size]) for start in starts])
    kept = kept.rename(columns=lambda name: f"{name} (kept)" if name in found else name)
    return pd.concat([kept, found], axis=1) if keep else found
