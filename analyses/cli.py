"""The command line. Each command imports what it needs, so that `--help` is quick."""

import math
import runpy
import shlex
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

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
    estimator = _load(model, device)

    from .report.build import report

    about: Any = {"title": f"{model.resolve().name} on {data.path.name}", "command": context.obj}
    with progress_bars():
        result = report(estimator, data.open(), out, label, random_state=seed, **about)
    say(result)


@app.command()
@with_groups
def encode(
    model: Model, data: Data, out: File = None, keep: Keep = None, device: Device = "cpu"
) -> None:
    """Write each row's latent code, or its responsibilities."""
    check_output(out)
    _by_row(_load(model, device).transform, data, keep, "Encoding", out)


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
        with progress_bars():
            estimator.calibrate(replace(data, path=reference).open())
    _by_row(estimator.row_scores, data, keep, "Scoring", out)


@app.command()
@with_groups
def explain(
    model: Model, data: Data, out: File = None, keep: Keep = None, device: Device = "cpu"
) -> None:
    """Write how much each cell adds to its row's strangeness."""
    check_output(out)
    _by_row(_load(model, device).explain, data, keep, "Explaining", out)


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
    check_output(out)
    estimator = _load(model, device)
    if draws is None:
        _by_row(estimator.impute, data, None, "Filling", out)
    else:
        with _bars_beside(out):
            emit(estimator._filled_blocks(data.open(), draws), out)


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
    emit([as_frame(estimator.sample(rows, fixed or None, seed))], out)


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
        types, source = columns.types(), data.open()

        from .analyze import analyze

        about: Any = {"title": data.path.name, "command": context.obj, "column_types": types}
        result = analyze(source, out, **columns.selection(source.head), **about, **arguments)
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
