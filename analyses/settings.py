"""Settings that every estimator has, and any setting or fitted value as JSON."""

import math
import secrets
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..ppl_models.errors import InputError, whole
from .tables.schema import Schema


def seed_from(random_state: Any) -> int:
    """A seed from one of scikit-learn's spellings, leaving the global random state alone."""
    if random_state is None:
        return secrets.randbits(32)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return whole(random_state, "random_state", least=0) % 2**32


def device_from(name: Any) -> torch.device:
    if str(name).partition(":")[0] == "mps":
        raise InputError(
            f"Device {str(name)!r} has no float64, which every model needs for its scores; "
            "use 'cpu'."
        )
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise InputError(f"Device {name!r} is not available here; use 'cpu'.") from error


def settings_of(estimator: Any) -> dict[str, Any]:
    """The settings as JSON, without the device, which a model is not bound to."""
    settings = estimator.get_params(deep=False)
    del settings["device"]
    if settings["random_state"] is not None:
        settings["random_state"] = estimator.seed_
    return {key: to_json(value) for key, value in settings.items()}


def to_json(value: Any) -> Any:
    """Plain values stay as they are. Any other becomes an object whose one key names its kind."""
    match value:
        case np.generic():
            return to_json(value.item())
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [to_json(item) for item in value]
        case tuple():
            return {"tuple": to_json(list(value))}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case dict():
            return {"dict": [to_json(list(pair)) for pair in value.items()]}
        case np.ndarray() | torch.Tensor() | pd.Series():
            return {"array": to_json(value.tolist())}
        case pd.DataFrame():
            return {"table": to_json(value.to_dict("list"))}
        case Schema():
            return {"schema": True}
    return {"own": getattr(value, "__name__", type(value).__name__)}


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    makers: dict[str, Any] = {
        "float": float,
        "tuple": tuple,
        "range": lambda limits: range(*limits),
        "dict": dict,
        "array": np.array,
        "table": pd.DataFrame,
    }
    return makers[kind](from_json(content))
