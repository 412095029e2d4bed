"""A saved model: a folder of JSON and safetensors. Opening one runs no code from it."""

import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ..inference.isolation import default_settings, isolated
from ..ppl_models.errors import InputError
from .estimators.base import Estimator
from .settings import device_from, from_json, settings_of, to_json
from .tables.folders import replacing, verify
from .tables.schema import Schema

FORMAT = 2
DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    safetensors.SafetensorError,
)
ALWAYS = ("seed_", "offset_", "calibration_", "remoteness_calibrated_")
ESTIMATORS = (
    "Autoencoder",
    "BayesianGaussianMixture",
    "DenoisingAutoencoder",
    "FactorModel",
    "GaussianMixture",
    "VAE",
)


def save(estimator: Estimator, path: str | PathLike[str]) -> None:
    name = type(estimator).__name__
    if name not in ESTIMATORS:
        raise InputError(f"A {name} cannot be saved; only {', '.join(ESTIMATORS)} can.")
    fitted = {key: getattr(estimator, key) for key in (*ALWAYS, *estimator._saved)}
    record = {
        "format": FORMAT,
        "statenc": version("statenc"),
        "estimator": name,
        "settings": settings_of(estimator),
        "fitted": {key: to_json(value) for key, value in fitted.items()},
        "schema": estimator.schema_.to_json(),
    }
    state = _pair(estimator).state_dict()
    tensors = {key: tensor.cpu().contiguous().clone() for key, tensor in state.items()}
    with replacing(path, "model") as folder:
        text = json.dumps(record, indent=1, allow_nan=False)
        (folder / "model.json").write_text(text, encoding="utf-8")
        (folder / "weights.safetensors").write_bytes(safetensors.torch.save(tensors))


@default_settings()
def load(path: str | PathLike[str], device: str = "cpu", **own_parts: Any) -> Any:
    """Open a saved model. Parts that you wrote are passed again: `load(path, guide=MyGuide)`."""
    verify(path, "model")
    device_from(device)
    folder = Path(path).expanduser()
    try:
        record = json.loads((folder / "model.json").read_bytes())
        if record["format"] == 1:
            record = _from_format_1(record)
        if record["format"] != FORMAT:
            raise InputError(
                f"{path} is in format {record['format']}, and this statenc reads format {FORMAT} "
                "and earlier ones; upgrade statenc."
            )
        estimator = _estimator(record, {"device": device, **own_parts})
        weights = safetensors.torch.load_file(folder / "weights.safetensors")
        if estimator.n_components_ > max(max(w.shape, default=1) for w in weights.values()):
            raise ValueError("There are more components than the weights hold.")
        with isolated(), _Allowance(sum(tensor.numel() for tensor in weights.values())):
            estimator._build()
        _pair(estimator).load_state_dict(weights)
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"The files in {path} do not describe one model; fit it again.") from error
    return estimator


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Its calibrations hold anomaly scores with a term for remoteness, which must then stay."""
    calibrated = record["fitted"]["calibration_"] is not None
    fitted = record["fitted"] | {"remoteness_calibrated_": calibrated}
    columns = [_with_its_century(column) for column in record["schema"]["columns"]]
    return record | {
        "format": 2,
        "fitted": fitted,
        "schema": record["schema"] | {"columns": columns},
    }


def _with_its_century(column: dict[str, Any]) -> dict[str, Any]:
    """Format 1 put two-digit years in 1969–2068, as a model that learnt far dates still must."""
    reach = column.get("centre", 0) + 2 * column.get("scale", 1)
    if column["type"] == "date" and reach > datetime(2030, 1, 1, tzinfo=UTC).timestamp():
        return column | {"century": [1969, False]}
    return column


class _Allowance(TorchFunctionMode):
    """Refuses to make tensors out of all proportion to the weights that are to fill them."""

    def __init__(self, weights: int) -> None:
        super().__init__()
        self.left = 8 * weights + 2**24  # a model makes some that it does not save

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn) and args:
            self.left -= math.prod(args[0] if isinstance(args[0], Sequence) else args)
            if self.left < 0:
                raise ValueError("The settings ask for more numbers than the weights hold.")
        return func(*args, **(kwargs or {}))


def _pair(estimator: Estimator) -> nn.Module:
    return nn.ModuleDict({"model": estimator.model_, "guide": estimator.guide_})


def _own_names(value: Any) -> list[str]:
    """The user's own parts in a saved setting, which may be a pair of them."""
    if isinstance(value, dict):
        return [value["own"]] if "own" in value else _own_names(list(value.values()))
    return [name for item in value for name in _own_names(item)] if isinstance(value, list) else []


def _estimator(record: dict[str, Any], given: dict[str, Any]) -> Estimator:
    schema = Schema.from_json(record["schema"])
    settings = {}
    for key, value in record["settings"].items():
        if value == {"schema": True}:
            settings[key] = schema
        elif not (own := _own_names(value)):
            settings[key] = from_json(value)
        elif key not in given:
            raise InputError(
                f"This model was fitted with your own {key}, {' and '.join(own)}; "
                f"open it with statenc.load(path, {key}=...)."
            )
    name = ESTIMATORS[ESTIMATORS.index(record["estimator"])]
    estimator = getattr(import_module("..", __package__), name)(**settings | given)
    estimator.schema_ = schema
    for key in (*ALWAYS, *estimator._saved):
        setattr(estimator, key, from_json(record["fitted"][key]))
    return estimator
