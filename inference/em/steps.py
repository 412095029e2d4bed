"""The two steps of EM.

The E-step enumerates the model's label and sums statistics over the rows. The M-step needs only
those sums, so the rows can come in any number of batches, and from any number of ranks.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import log
from typing import Any, NamedTuple

import torch
from pyro import poutine
from pyro.infer import config_enumerate
from torch import Tensor

from ...ppl_models.components import Reading
from ...ppl_models.data import Batch
from ...ppl_models.mixture import Mixture, Piece
from ..datasets import add_ranks
from ..isolation import side_by_side

NEGLIGIBLE = -400.0  # log-responsibilities stop here, short of the slow denormal numbers


class Labels(NamedTuple):
    """The enumerated posterior of one piece of a batch."""

    rows: Tensor | slice  # where the piece lies in its batch
    log_evidence: Tensor  # log p(x), as (..., rows)
    responsibilities: Tensor  # p(z = k | x), as (..., K, rows)
    readings: list[Reading]


@dataclass(frozen=True)
class Statistics:
    """Sums over rows. Those of two batches, or of two processes, add."""

    log_likelihood: Tensor  # nats; higher is better
    counts: Tensor  # the weight of each component's rows
    support: Tensor  # the number of each component's rows, whatever they weigh
    parts: list[list[Tensor]]

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.log_likelihood + other.log_likelihood,
            self.counts + other.counts,
            self.support + other.support,
            [list(map(torch.add, *pair)) for pair in zip(self.parts, other.parts, strict=True)],
        )


def enumerate_labels(model: Mixture, batch: Batch, use: Callable[[Labels], Any]) -> Iterator[Any]:
    """What `use` makes of p(z | x) and p(x), piece by piece. The model runs with every label."""
    program = poutine.trace(poutine.enum(config_enumerate(model), first_available_dim=-2))
    sites = program.get_trace(batch.values, batch.mask).nodes
    z, x = sites["z"], sites["x"]
    log_prior = z["fn"].log_prob(z["value"])

    def normalise(read: Callable[[], Piece]) -> Any:
        piece = read()
        log_joint = piece.log_prob.add_(log_prior[..., :1])
        peak = log_joint.amax(-2, keepdim=True)
        # On AMD processors torch's exp2 is four times as fast as its exp.
        shares = log_joint.sub_(peak).clamp_(min=NEGLIGIBLE).mul_(1 / log(2)).exp2_()
        total = shares.sum(-2, keepdim=True)
        log_evidence = (peak + total.log()).squeeze(-2)
        return use(Labels(piece.rows, log_evidence, shares.mul_(1 / total), piece.readings))

    return side_by_side(normalise, x["fn"].read(x["value"]))


@torch.no_grad()
def responsibilities(model: Mixture, batch: Batch) -> Tensor:
    """p(z = k | x), as (labels, rows), after an axis for the starts if they are stacked."""
    starts = model.prior.logits.shape[:-1]
    shares = batch.values.new_empty(*starts, model.decoder.labels, batch.n_rows)
    return _gathered(model, batch, shares, lambda labels: labels.responsibilities)


@torch.no_grad()
def evidence(model: Mixture, batch: Batch) -> Tensor:
    """log p(x) of each row."""
    scores = batch.values.new_empty(batch.n_rows)
    return _gathered(model, batch, scores, lambda labels: labels.log_evidence)


def mean_evidence(model: Mixture, batch: Batch, least: float = -torch.inf) -> float:
    """The weighted mean of log p(x), with no row taken below `least`."""
    return float(evidence(model, batch).clamp(min=least) @ batch.counts / batch.counts.sum())


def _gathered(
    model: Mixture, batch: Batch, out: Tensor, pick: Callable[[Labels], Tensor]
) -> Tensor:
    def write(labels: Labels) -> None:
        out[..., labels.rows] = pick(labels)

    list(enumerate_labels(model, batch, write))
    return out


@torch.no_grad()
def expect(model: Mixture, source: Iterable[Batch]) -> Statistics:
    """The E-step: one pass over the rows."""
    total = None
    for batch in source:
        for found in enumerate_labels(model, batch, partial(_sums, batch.weights)):
            total = found if total is None else total + found
    assert total is not None, "EM needs at least one row"
    add_ranks(source, [total.log_likelihood, total.counts, total.support, *chain(*total.parts)])
    return total


def _sums(weights: Tensor | None, labels: Labels) -> Statistics:
    rows, log_evidence, r, readings = labels
    counts = support = r.sum(-1)
    if weights is not None:
        log_evidence, r = log_evidence * weights[rows], r.mul_(weights[rows])
        counts = r.sum(-1)
    parts = [reading.statistics(r) for reading in readings]
    return Statistics(log_evidence.sum(-1), counts, support, parts)


@torch.no_grad()
def maximise(model: Mixture, statistics: Statistics) -> None:
    """The M-step: each part takes its closed-form update."""
    model.prior.maximise(statistics.counts)
    for part, sums in zip(model.decoder.parts, statistics.parts, strict=True):
        part.maximise(statistics.counts[..., : model.decoder.k], *sums)
