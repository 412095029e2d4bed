"""What surrounds a family's own fit: its rows, its ranks, its checkpoint, and Ctrl-C."""

import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from ...inference.datasets import Dataset
from ...inference.isolation import isolated
from ...inference.jobs import Fit, mixed
from ...inference.progress import winding_down
from ...inference.ranks import Team, joined
from ...ppl_models.data import Batch
from ...ppl_models.errors import FitError, InputError
from ..checkpoints import Checkpoint
from ..settings import device_from, seed_from, settings_of
from ..tables.files.frames import as_frame
from ..tables.files.open import as_source
from ..tables.files.samples import without_empty_rows
from ..tables.files.source import Source
from ..tables.scan import scan
from ..tables.spool import Spool
from .training_data import training_rows
from .weights import row_weights, warn_of_survey_weights

if TYPE_CHECKING:
    from .base import Estimator

_COMPARED_ROWS = 10


@contextmanager
def surroundings(
    estimator: "Estimator", checkpoint: Any, resume: bool, distributed: bool
) -> Iterator["Fitting"]:
    if resume and checkpoint is None:
        raise InputError("resume=True needs the checkpoint to resume from; give checkpoint=path.")
    with ExitStack() as stack:
        team = stack.enter_context(joined(estimator.device)) if distributed else Team()
        if not estimator._in_stages and (checkpoint is not None or team.size > 1):
            raise InputError(
                f"A {type(estimator).__name__} is fitted in one go by one process; "
                "drop checkpoint and distributed."
            )
        if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
            checkpoint = stack.enter_context(Checkpoint(checkpoint))
        yield Fitting(estimator, team, checkpoint, resume, stack)


class Fitting:
    """One fit of `estimator`. Rank 0 alone touches the checkpoint."""

    def __init__(
        self,
        estimator: "Estimator",
        team: Team,
        checkpoint: Checkpoint | None,
        resume: bool,
        stack: ExitStack,
    ) -> None:
        self.estimator, self.team, self.checkpoint, self.stack = estimator, team, checkpoint, stack
        self.device, self.compares = device_from(estimator.device), checkpoint or team.size > 1
        estimator.seed_ = team.first(lambda: self._open(resume))
        stages = checkpoint.stages if checkpoint else []
        self.job = Fit(estimator.seed_, self.device, team, checkpoint, stages)
        if self.compares:
            program = {"statenc": version("statenc"), "model": type(estimator).__name__}
            self._agree(program | settings_of(estimator) | {"ranks": team.size})

    def run(self, X: Any, sample_weight: Any) -> bool:
        """Fit, and say whether Ctrl-C cut that short."""
        estimator, source = self.estimator, as_source(X)
        if source is None:
            data = self._held(X, sample_weight)
        elif source.small:
            aligned = sample_weight is not None or self._labelled
            table = source.read()
            data = self._held(table if aligned else without_empty_rows(table), sample_weight)
        elif sample_weight is not None or not estimator._in_stages:
            what = "sample_weight" if estimator._in_stages else f"a {type(estimator).__name__}"
            raise InputError(
                f"{source.name} is large enough to be streamed, which {what} does not allow; "
                "give the rows as a DataFrame or an array in memory."
            )
        else:
            data = self._streamed(source)
        with isolated(estimator.seed_):
            if not estimator._in_stages:
                estimator._fit(data)
                return False
            with winding_down(alone=self.team.size == 1) as interrupt:
                try:
                    estimator._fit(data)
                except FitError:
                    if interrupt.obeyed:  # stopped before there was anything to keep
                        raise KeyboardInterrupt from None
                    raise
        estimator.converged_ = estimator.converged_ and not interrupt.obeyed
        return interrupt.heard or interrupt.obeyed

    @property
    def _labelled(self) -> bool:
        """Whether a setting holds one label for each row, so that none may be dropped."""
        return getattr(self.estimator, "labels_init", None) is not None

    def _open(self, resume: bool) -> int:
        """Open the checkpoint and choose the seed. One that was left to chance is taken from it."""
        seed = seed_from(self.estimator.random_state)
        if self.checkpoint is None:
            return seed
        self.checkpoint.open(resume)
        chance = self.estimator.random_state is None
        return self.checkpoint.facts.setdefault("seed", seed) if chance else seed

    def _agree(self, facts: dict[str, Any]) -> None:
        """Refuse ranks or a checkpoint that are of another fit."""
        self._match(facts)
        self.team.first(lambda: self.checkpoint.agree(facts) if self.checkpoint else None)

    def _match(self, facts: dict[str, Any]) -> None:
        texts = self.team.each(lambda: {name: json.dumps(fact) for name, fact in facts.items()})
        for name in facts:
            if len({text.get(name) for text in texts}) > 1:
                raise InputError(
                    f"The ranks differ in their {name}; give each the same table and settings."
                )

    def _agree_on(self, sample: Batch, *digests: int) -> None:
        if self.compares:
            digest = zlib.crc32(json.dumps(self.estimator.schema_.to_json()).encode())
            for part in sample:
                if part is not None:
                    digest = zlib.crc32(np.ascontiguousarray(part.numpy()).data, digest)
            self._agree({"data": [digest, *digests]})

    def _held(self, X: Any, sample_weight: Any) -> Dataset:
        """Type and encode rows that fit in memory."""
        estimator, frame = self.estimator, as_frame(X)
        weights = row_weights(sample_weight, len(frame), estimator.weight_type)
        if weights is not None:
            frame, weights = frame[weights > 0], weights[weights > 0]
        schema = estimator._infer_schema(frame, weights).with_header_of(X)
        found = training_rows(schema, frame, weights, keep_rows=self._labelled)
        rows, offset, estimator.schema_ = found
        estimator.offset_ = offset / float(rows.counts.sum())
        if weights is not None and estimator.weight_type == "auto":
            warn_of_survey_weights(rows)
        self._agree_on(rows)
        return Dataset.of(rows.to(self.device, estimator._dtype), self.job)

    def _streamed(self, source: Source) -> Dataset:
        """Type this rank's share of the table in one pass, and encode it in another."""
        estimator, team, n = self.estimator, self.team, source.n_rows
        if team.size > 1:  # no rank reads another's rows, so they compare what all can see
            self._match({"data": [n, source.head.head(_COMPARED_ROWS).to_csv()]})
        found = scan(source, estimator._infer_schema, team)
        estimator.schema_ = schema = found.schema
        shape, seed = (n // team.size, len(schema.features)), mixed(estimator.seed_, team.rank)
        spool = self.stack.enter_context(Spool(*shape, estimator._dtype, seed))

        def encode() -> tuple[int, float, bool, int]:
            kept, offset = 0, 0.0
            for block in source.share(team, "Encoding"):
                rows = training_rows(schema, block, whole=False)
                kept, offset = kept + rows.batch.n_rows, offset + rows.log_jacobian
                spool.append(rows.batch)
            return kept, offset, spool.blanks, spool.digest

        sizes, offsets, blanks, digests = zip(*team.each(encode), strict=True)
        n, sample = sum(sizes), training_rows(schema, found.sample, whole=False).batch
        estimator.offset_ = sum(offsets) / n
        self._agree_on(sample, *digests)

        def read(part: int) -> Batch:
            return spool.read(part, any(blanks)).to(self.device)

        sample = sample.to(self.device, estimator._dtype)
        return Dataset(sample, False, n, float(n), any(blanks), spool.sizes, read, self.job)
