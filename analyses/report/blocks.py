"""What a section can hold. A section is a function that yields these, or plain paragraphs."""

import base64
import io
import warnings
from dataclasses import dataclass, field
from typing import Self

import pandas as pd
from matplotlib.figure import Figure

DOTS_PER_INCH = 160


@dataclass(frozen=True)
class Finding:
    """A sentence for the top of the page, where it links to its section."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Table:
    """Written whole to `tables/<name>.csv`. Without a caption it stays off the page."""

    name: str
    frame: pd.DataFrame
    caption: str = ""
    in_summary: bool = False


@dataclass(frozen=True)
class Panel:
    png: str  # in base 64
    alt: str

    @classmethod
    def of(cls, figure: Figure, alt: str) -> Self:
        stream = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the alt text has the name
            figure.savefig(stream, format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
        return cls(base64.b64encode(stream.getvalue()).decode(), alt)


@dataclass(frozen=True)
class Gallery:
    """Small plots under one caption. They stand side by side, or one above another on a phone."""

    panels: list[Panel]
    caption: str


@dataclass(frozen=True)
class Code:
    text: str


Block = str | Finding | Table | Gallery | Code


@dataclass
class Section:
    anchor: str
    title: str
    blocks: list[Block] = field(default_factory=list)
    failure: str = ""
