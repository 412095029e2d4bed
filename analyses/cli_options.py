"""Options that several commands share, each declared once. Heavy imports wait for their use."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..ppl_models.errors import InputError, choose
from .families import FAMILIES, new_estimator

if TYPE_CHECKING:
    import pandas as pd

    from .tables.files.source import Source


def _option(help: str, metavar: str, *flags: str) -> Any:
    return Option(*flags, help=help, metavar=metavar, show_default=False)


Model = Annotated[Path, Argument(metavar="MODEL", help="The folder of a saved model.")]
Folder = Annotated[Path, _option("The folder to write.", "DIR")]
File = Annotated[
    Path | None, _option("A new CSV, TSV or Parquet file, instead of standard output.", "FILE")
]
Label = Annotated[str | None, _option("A column that colours plots and is never fitted.", "COL")]
Keep = Annotated[str | None, _option("Columns to copy to the output, such as an ID.", "A,B")]
Seed = Annotated[int, Option(help="One seed gives one result.", metavar="N")]
Device = Annotated[str, Option(help="Where to compute, such as cpu or cuda.", metavar="NAME")]


@dataclass(frozen=True)
class Data:
    """A file, and the options of `read_table`."""

    path: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A CSV, xlsx, Parquet, Feather, JSON Lines, Stata, npy or npz file, or a folder.",
        ),
    ]
    sep: Annotated[str | None, _option(r"The character between cells; \t is a tab.", "CHAR")] = None
    decimal: Annotated[str | None, _option("The decimal mark: . or ,", "CHAR")] = None
    encoding: Annotated[
        str | None, _option("If the text is not UTF-8: cp1252, shift_jis, ...", "NAME")
    ] = None
    header: Annotated[str, _option("The rows of names, from 0, as in 0,1; or 'none'.", "ROW")] = (
        "infer"
    )
    na: Annotated[list[str] | None, _option("A further mark of a blank; may repeat.", "TEXT")] = (
        None
    )
    dayfirst: Annotated[
        bool | None,
        Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.", show_default=False),
    ] = None
    sheet: Annotated[
        str | None, _option("A workbook's sheet: a name, or a place from 0.", "NAME")
    ] = None
    key: Annotated[str | None, _option("The array to take from an npz file.", "NAME")] = None

    def open(self) -> "Source":
        from .tables.files.open import open_table

        return open_table(
            self.path,
            sep=self.sep,
            decimal=self.decimal,
            encoding=self.encoding,
            header=_header(self.header),
            na_values=self.na or None,
            dayfirst=self.dayfirst,
            sheet=self.sheet and _number_or_name(self.sheet),
            key=self.key,
        )


@dataclass(frozen=True)
class Columns:
    """Which columns to fit, and as what."""

    label: Label = None
    columns: Annotated[str | None, _option("Fit only these columns.", "A,B")] = None
    exclude: Annotated[str | None, _option("Leave these columns out.", "A,B")] = None
    type: Annotated[
        list[str] | None,
        _option("Override a column's type, as in age=count; may repeat.", "COL=TYPE", "--type"),
    ] = None

    def selection(self, frame: "pd.DataFrame") -> dict[str, Any]:
        lists = {"columns": listed(self.columns, frame), "exclude": listed(self.exclude, frame)}
        return {"label": self.label, **lists}

    def types(self) -> dict[str, str]:
        from .tables.columns import TYPES

        found = pairs(self.type, "--type", "age=count")
        for kind in found.values():
            choose(TYPES, kind, "column type")
        return found


@dataclass(frozen=True)
class Plan:
    """What to compare, on which split, and for how long."""

    models: Annotated[str, Option(help="The families to fit.", metavar="A,B")] = ",".join(FAMILIES)
    group: Annotated[str | None, _option("Keep each group's rows on one side.", "COL")] = None
    time: Annotated[str | None, _option("Hold out the latest rows by this column.", "COL")] = None
    budget: Annotated[float | None, _option("Finish within this time.", "SECONDS")] = None

    def arguments(self) -> dict[str, Any]:
        return asdict(self) | {"models": listed(self.models)}


@dataclass(frozen=True)
class Settings:
    """An estimator's settings. Those that are not given keep its defaults."""

    components: Annotated[int | None, _option("Latent dimensions, or clusters.", "N")] = None
    covariance: Annotated[
        str | None, _option("gmm: a structure, such as full or diag.", "NAME")
    ] = None
    criterion: Annotated[str | None, _option("gmm: bic, icl or held-out.", "NAME")] = None
    noise: Annotated[bool | None, Option("--noise", help="gmm: add a component for outliers.")] = (
        None
    )
    rotation: Annotated[str | None, _option("factor: varimax or quartimax.", "NAME")] = None
    guide: Annotated[str | None, _option("vae: a guide, such as full-rank or flow.", "NAME")] = None
    prior: Annotated[str | None, _option("vae: the prior, normal or mixture.", "NAME")] = None
    clusters: Annotated[int | None, _option("vae: components of a mixture prior.", "N")] = None
    objective: Annotated[str | None, _option("vae: elbo, analytic-kl or iwae.", "NAME")] = None
    draws: Annotated[int | None, _option("vae: draws for each row in a step.", "N")] = None
    beta: Annotated[float | None, _option("vae: the weight of the KL term.", "X")] = None
    warm_up: Annotated[float | None, _option("vae: share of training that beta rises.", "X")] = None
    free_bits: Annotated[float | None, _option("vae: free nats for each latent.", "X")] = None
    network: Annotated[str | None, _option("Networks: mlp, shortcut or conv.", "NAME")] = None
    activation: Annotated[str | None, _option("Networks: silu, relu, elu or tanh.", "NAME")] = None
    likelihood: Annotated[
        str | None, _option("Networks: such as gaussian or bernoulli.", "NAME")
    ] = None
    hidden: Annotated[str | None, _option("Networks: layer widths, or 'none'.", "N,N")] = None
    epochs: Annotated[int | None, _option("Networks: the most passes over the rows.", "N")] = None
    batch_size: Annotated[int | None, _option("Networks: rows in each step.", "N")] = None
    learning_rate: Annotated[float | None, _option("Networks: the peak rate.", "X")] = None
    corruption: Annotated[str | None, _option("denoising: masking or gaussian.", "NAME")] = None
    level: Annotated[float | None, _option("denoising: how much to corrupt.", "X")] = None

    def estimator(self, family: str) -> Any:
        """An unfitted estimator. A setting that it lacks, or an unknown part, is refused."""
        estimator = new_estimator(family)
        known, parts = estimator.get_params(), _parts()
        for option, value in asdict(self).items():
            if value is None:
                continue
            if PARAMETERS.get(option, option) not in known or (
                option == "noise" and family != "gmm"
            ):
                own = [_flag(o) for o in asdict(self) if PARAMETERS.get(o, o) in known]
                raise InputError(
                    f"The model {family} has no {_flag(option)}; it takes {', '.join(own)}."
                )
            if option in parts and value != known[PARAMETERS.get(option, option)]:
                choose(parts[option], value, option)
            value = _widths(value) if option == "hidden" else value
            estimator.set_params(**{PARAMETERS.get(option, option): value})
        return estimator


# Options whose parameter has another name in Python.
PARAMETERS = {
    "components": "n_components",
    "covariance": "covariance_type",
    "epochs": "max_epochs",
    "clusters": "n_clusters",
}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a dataclass, and rebuild it for the call."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def flat(**values: Any) -> None:
        built = {n: groups[n](**{key: values.pop(key) for key in fields[n]}) for n in groups}
        command(**values, **built)

    shown = [p for name, own in parameters.items() for p in fields.get(name, {name: own}).values()]
    flat.__annotations__ = {p.name: p.annotation for p in shown}
    vars(flat)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in shown])
    return flat


def listed(text: str | None, known: Any = ()) -> list[str] | None:
    """Names between commas. A `known` name may hold commas itself."""
    if text is None:
        return None
    return [text] if text in known else [name.strip() for name in text.split(",")]


def pairs(given: list[str] | None, flag: str, example: str) -> dict[str, str]:
    for pair in given or []:
        if "=" not in pair:
            raise InputError(f"{flag} takes COLUMN=VALUE, as in {example}, not {pair!r}.")
    return {name: value for name, _, value in (pair.rpartition("=") for pair in given or [])}


def _parts() -> dict[str, Any]:
    from ..inference.objectives import OBJECTIVES
    from ..ppl_models.guides import GUIDES
    from ..ppl_models.likelihoods import LIKELIHOODS
    from ..ppl_models.networks import ACTIVATIONS, NETWORKS
    from ..ppl_models.point_masses import CORRUPTIONS
    from ..ppl_models.priors import PRIORS

    return {
        "guide": GUIDES,
        "prior": PRIORS,
        "objective": OBJECTIVES,
        "network": NETWORKS,
        "activation": ACTIVATIONS,
        "likelihood": LIKELIHOODS,
        "corruption": CORRUPTIONS,
    }


def _widths(text: str) -> tuple[int, ...]:
    try:
        return () if text.lower() in ("", "none") else tuple(map(int, text.split(",")))
    except ValueError as error:
        raise InputError(f"--hidden takes widths, as in 64,64, or none, not {text!r}.") from error


def _header(text: str) -> Any:
    rows = [_number_or_name(row.strip()) for row in text.split(",")]
    return None if text.lower() == "none" else rows if rows[1:] else rows[0]


def _number_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")
