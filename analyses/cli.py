"""The command line. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import math
import runpy
import shlex
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Exit, Option, Typer

from ..ppl_models.errors import InputError, choose
from .cli_console import progress_bars, say, show_warning, spell_out_symbols
from .cli_fit import fit
from .cli_options import (
    Columns,
    Data,
    Device,
    Folder,
    Label,
    Model,
    Plan,
    Seed,
    Settings,
    listed,
    with_groups,
)
from .cli_rows import encode, explain, impute, sample, score

EXIT_SECONDS = 3.0  # kept from a budget, for writing the folder and leaving
UsageError: Any = BadParameter.__base__  # which Typer does not export

app = Typer(
    add_completion=False,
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


for command in (encode, score, explain, impute, sample):
    app.command()(with_groups(command))


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    command = shlex.join(["statenc", *words])
    # Sweeping all of torch's objects for cycles, while importing and at exit, would take 0.8 s.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    spell_out_symbols()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            raise SystemExit(app(words, "statenc", standalone_mode=False, obj=command) or 0)
    except InputError as error:
        print(error, file=sys.stderr)
    except UsageError as error:
        print(_sentence(error), file=sys.stderr)
    raise SystemExit(2)


def _sentence(mistake: Any) -> str:
    """Typer would print the usage and a hint too, on four lines."""
    fault = " ".join(mistake.format_message().split()).rstrip(".")
    command = mistake.ctx.command_path if mistake.ctx else "statenc COMMAND"
    return fault if fault.endswith("?") else f"{fault}; see {command} --help."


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
