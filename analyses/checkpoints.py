"""How far a fit has got: one safetensors file, with JSON in its header. It is replaced whole."""

import json
import warnings
from os import PathLike
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
from torch import Tensor

from ..inference.jobs import mapped, moved
from ..ppl_models.errors import InputError, number
from .tables.drafts import drafting
from .tables.folders import check_parent, flush

FORMAT = 1
KEY = "statenc-checkpoint"
TENSOR = "\0"  # starts a text that stands for a tensor


class Checkpoint:
    """A file that a fit writes `every` so many seconds. A `with` block that succeeds removes it."""

    def __init__(self, path: str | PathLike[str], every: float = 30.0) -> None:
        self.path, self.every = Path(path).expanduser(), number(every, "every")
        self.facts: dict[str, Any] = {}  # what the fit is of: its settings and its data
        self.stages: list[Any] = []  # those that were read
        self._ours = self._warned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        if self._ours and failure is None:
            self.path.unlink(missing_ok=True)
            self._draft.unlink(missing_ok=True)

    def open(self, resume: bool) -> None:
        """Take the path for a fit. With `resume`, read what is there, if anything is."""
        check_parent(self.path, "choose another path for the checkpoint")
        self.facts, self.stages = {}, []
        if self.path.exists():
            found = self._read()
            if not resume:
                raise InputError(
                    f"{self.path} holds an unfinished fit; continue it with --resume "
                    "(resume=True in Python), or delete it to start again."
                )
            self.facts, self.stages = found
        self._ours = True

    def agree(self, facts: dict[str, Any]) -> None:
        """Record facts about this fit, and refuse a checkpoint that was made with others."""
        for name, value in json.loads(json.dumps(facts)).items():
            if (before := self.facts.setdefault(name, value)) != value:
                change = "other data" if name == "data" else f"{name}={before!r:.60}"
                instead = "" if name == "data" else f", not {value!r:.60}"
                raise InputError(
                    f"{self.path} is of a fit with {change}{instead}; "
                    "repeat that fit exactly, or delete the file to start again."
                )

    def write(self, stages: list[Any]) -> None:
        tensors: dict[str, Tensor] = {}

        def named(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            tensors[name := str(len(tensors))] = value.contiguous()
            return TENSOR + name

        tree = mapped(moved(stages, "cpu"), named)
        header = json.dumps({"format": FORMAT, "facts": self.facts, "stages": tree})
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with drafting(self._draft) as draft:
                draft.write_bytes(safetensors.torch.save(tensors, {KEY: header}))
                flush(draft)
                draft.replace(self.path)
            flush(self.path.parent)
        except OSError as error:  # no reason to throw away the fit that it was to protect
            if not self._warned:
                message = f"Cannot write {self.path} ({error.strerror}); the fit goes on without."
                warnings.warn(message, stacklevel=2)
            self._warned = True

    @property
    def _draft(self) -> Path:
        return self.path.with_name(f".statenc-{self.path.name}")

    def _read(self) -> tuple[dict[str, Any], list[Any]]:
        try:
            with safetensors.safe_open(self.path, "pt") as file:

                def found(value: Any) -> Any:
                    named = isinstance(value, str) and value.startswith(TENSOR)
                    return file.get_tensor(value.removeprefix(TENSOR)).clone() if named else value

                header = json.loads(file.metadata()[KEY])
                if header["format"] == FORMAT:
                    return dict(header["facts"]), mapped(list(header["stages"]), found)
        except (LookupError, OSError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{self.path} is not a statenc checkpoint, or is damaged; move it away."
            ) from error
        raise InputError(
            f"{self.path} is in format {header['format']}, and this statenc reads format {FORMAT}; "
            "resume with the version that wrote it, or delete it."
        )
