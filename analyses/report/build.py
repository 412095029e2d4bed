"""A report's files: the page, its tables, its summary and the ArviZ tree."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ...inference.isolation import default_settings
from ...inference.progress import check_time
from ...ppl_models.errors import InputError
from ..compare_guides import GuideComparison
from ..datatree import packed
from ..estimators.answers import Answers
from ..families import family_of
from ..journal import Journal
from ..settings import seed_from
from ..split import find_labels
from ..tables.files.samples import Sample
from ..tables.files.write import write_csv, write_netcdf
from ..tables.folders import check_target, replacing
from . import checks, clusters, fits, guides, inputs, latents, relations, strange
from .blocks import Block, Finding, Section, Table
from .page import render
from .subject import WIDE, Subject, digest

FORMAT = 1  # of summary.json

# In the order of the page. A section that has nothing to say yields nothing, and is left out.
SECTIONS: dict[str, tuple[str, Callable[[Subject], Iterator[Block]]]] = {
    "data": ("The data", inputs.data),
    "scores": ("Held-out scores", fits.scores),
    "hidden": ("Hidden cells", fits.hidden_cells),
    "autoencoders": ("Autoencoders", fits.autoencoders),
    "training": ("Training", fits.training),
    "elbo": ("The ELBO and its gap", fits.readings),
    "guides": ("Guides", guides.guides),
    "latent": ("The latent space", latents.latent_space),
    "clusters": ("Clusters", clusters.clusters),
    "images": ("Reconstructions and samples", latents.images),
    "checks": ("Predictive checks", checks.predictive),
    "relations": ("Relations between columns", relations.relations),
    "strange": ("The strangest rows", strange.strangest),
    "next": ("What to do next", inputs.next_steps),
    "reproduce": ("How to reproduce this", inputs.reproduce),
}
ALWAYS = ("data", "scores", "next", "reproduce")  # even when the budget is spent


@dataclass(frozen=True, repr=False)
class Report:
    """A report that has been written."""

    folder: Path
    summary: dict[str, Any]  # what summary.json holds

    @property
    def page(self) -> Path:
        return self.folder / "report.html"

    @property
    def findings(self) -> list[str]:
        return [finding["text"] for finding in self.summary["findings"]]

    @property
    def failures(self) -> dict[str, str]:
        return dict(self.summary["failures"])

    def __repr__(self) -> str:
        failed = [f"{step} failed: {reason}" for step, reason in self.failures.items()]
        return "\n".join([*self.findings, *failed, f"Report: {self.page}"])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in repr(self).splitlines())


@default_settings()
def report(
    model: Answers,
    test: Any,
    out: str | PathLike[str],
    label: Any = None,
    *,
    guides: GuideComparison | None = None,
    random_state: Any = 0,
    title: str | None = None,
    command: str | None = None,
) -> Report:
    """Write the report on one fitted model, measured on a table or a file that it has not seen.

    label   a column, or one value for each row, that colours plots and scores clusters
    guides  the result of `compare_guides` on this model, to show with it
    title   what the report calls the data; `command` is how it says to repeat the run
    """
    if not isinstance(model, Answers):
        raise InputError(f"report takes a fitted statenc model, not a {type(model).__name__}.")
    check_is_fitted(model)
    check_target(out, "report")
    seed, name = seed_from(random_state), family_of(model)
    sample = Sample.of(test, seed)
    frame = sample.frame
    model.to_batch(frame)  # rows that the model cannot take are a mistake, not a failed section
    labels = find_labels(frame, sample.labels(label))
    labelled = "" if label is None else f", label={'labels' if np.ndim(label) else repr(label)}"
    subject = Subject(
        title=title or type(model).__name__,
        command=command
        or f"statenc.report(model, test, out={str(out)!r}{labelled}, random_state={seed})",
        data_sha256=digest(frame),
        models={name: model},
        test=frame,
        taken=sample,
        labels=labels,
        guides=guides,
        seed=seed,
    )
    with replacing(out, "report") as folder:
        summary = write_report(subject, folder)
    return Report(Path(out), summary)


def write_report(subject: Subject, folder: Path) -> dict[str, Any]:
    """Fill `folder` with the report's files, and return the summary."""
    if tree := subject.trees.get(subject.leader):
        with subject.journal.step("Writing posterior.nc"):
            check_time()
            wide = len(subject.schema.fitted) > WIDE and not subject.schema.image_shape
            write_netcdf(packed(tree) if wide else tree, folder / "posterior.nc")
    builders = {a: (title, partial(build, subject)) for a, (title, build) in SECTIONS.items()}
    leader = subject.leader if subject.ranking or len(subject.models) == 1 else None
    facts = {"title": subject.title, "leader": leader, "data": inputs.data_facts(subject)}
    return write_page(builders, facts | {"run": inputs.run_facts(subject)}, subject.journal, folder)


def write_page(
    builders: Mapping[str, tuple[str, Callable[[], Iterator[Block]]]],
    facts: dict[str, Any],
    journal: Journal,
    folder: Path,
) -> dict[str, Any]:
    """Run the sections, and write their tables, the summary and the page."""
    sections = [_section(anchor, *builders[anchor], journal, folder) for anchor in builders]
    sections = [section for section in sections if section.blocks or section.failure]
    blocks = [(section.anchor, block) for section in sections for block in section.blocks]
    summary = {
        "format": FORMAT,
        **facts,
        "findings": [
            {"text": block.text, "section": anchor, "warning": block.warning}
            for anchor, block in sorted(blocks, key=lambda pair: pair[0] != "next")
            if isinstance(block, Finding)
        ],
        "failures": journal.failures,
        "skipped": journal.skipped,
        "tables": {b.name: b.frame for _, b in blocks if isinstance(b, Table) and b.in_summary},
        "run": facts["run"] | {"seconds": journal.seconds},
    }
    summary = _strict(summary)
    text = json.dumps(summary, indent=1, allow_nan=False)
    (folder / "summary.json").write_text(text + "\n", "utf-8")
    (folder / "report.html").write_text(render(summary, sections), "utf-8", "replace")
    return summary


def _section(anchor: str, title: str, build: Any, journal: Journal, folder: Path) -> Section:
    section, step = Section(anchor, title), f"Writing '{title}'"
    stop_if_late = (lambda: None) if anchor in ALWAYS else check_time
    with journal.step(step):
        stop_if_late()
        for block in build():
            if isinstance(block, Table):
                write_csv(block.frame, folder / "tables" / f"{block.name}.csv", index=True)
            section.blocks.append(block)
            stop_if_late()
    section.failure = journal.failures.get(step, "")
    return section


def _strict(value: Any) -> Any:
    """A value that every JSON parser takes: a number that is not finite becomes null."""
    match value:
        case pd.DataFrame():
            return _strict(value.to_dict("index"))
        case dict():
            return {str(key): _strict(item) for key, item in value.items()}
        case list() | tuple():
            return [_strict(item) for item in value]
        case np.generic():
            return _strict(value.item())
        case float():
            return value if math.isfinite(value) else None
        case None | bool() | int() | str():
            return value
    return str(value)
