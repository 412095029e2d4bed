"""Numbers as people write them: 1.234,5 and $1,234.50, (12) and 12 %."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from ....ppl_models.errors import InputError
from .cells import NUMBER, PADDED_CODE, as_text, filled, is_numeric, matches, mostly

# Numbers with each decimal mark; the other mark, a space or an apostrophe may group thousands.
STYLES = {
    ".": NUMBER + r"|[-+]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?",
    ",": NUMBER.replace(r"\.", ",") + r"|[-+]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?",
}
_GROUPING = {".": "[, '’]", ",": "[. '’]"}
_UNIT = r"(?<=\d) [^\d\s.,]{1,6}$"
_FEW_VALUES = 10  # "36 months" and "60 months" are categories, and so are "5%" and "10%"


class Figures:
    """A column of text, read as numbers.

    `numeric` says whether that is what it holds, and `marks` which decimal marks fit it best.
    """

    def __init__(self, text: pd.Series, weights: np.ndarray | None = None, expected: bool = False):
        self.text = text
        ones = pd.Series(1.0 if weights is None else weights, pd.RangeIndex(len(text)))
        counts = ones.groupby(text.array, sort=False).sum()
        spellings = filled(counts.index.to_series())
        self.bare = _bare(spellings, expected)
        self.fits = {mark: matches(self.bare, style) for mark, style in STYLES.items()}
        self.either = self.fits["."] | self.fits[","]
        best = max(fits.sum() for fits in self.fits.values())
        self.marks = {mark for mark, fits in self.fits.items() if fits.sum() == best}
        codes = matches(spellings, PADDED_CODE).any()
        self.numeric = not codes and mostly(self.either, counts.loc[spellings].to_numpy())

    @property
    def doubtful(self) -> pd.Series:
        """The cells that these alone leave open to two readings."""
        parted = self.either & matches(self.bare, ".*[.,].*")
        return self.bare[parted & (len(self.marks) > 1)]

    def mark(self, shown: Collection[str] = (), usual: str = "") -> str:
        """The decimal mark: by these cells, else as other columns have `shown`, else as usual."""
        if (doubtful := self.doubtful).empty:
            return max(self.marks)
        if len(shown) == 1:
            return max(shown)
        if usual == "." or not (usual or shown or "," in doubtful.iloc[0]):
            return "."
        raise InputError(
            f"In column {self.text.name!r}, {doubtful.iloc[0]!r} could have decimals or thousands; "
            "read the file with the option decimal set to '.' or ','."
        )

    def strays(self, mark: str) -> list[str]:
        """The cells that are neither numbers nor blanks."""
        return list(self.bare.index[~self.fits[mark]])

    def plain(self, mark: str) -> pd.Series:
        """The cells respelled as programs write numbers; strays stay as they are."""
        plain = self.bare.str.replace(_GROUPING[mark], "", regex=True).str.replace(",", ".")
        spelled = plain.str.removeprefix("+").where(self.fits[mark], self.bare.index.to_series())
        return spelled.reindex(self.text).reset_index(drop=True)


def shown_mark(cells: pd.Series) -> str:
    """The decimal mark of numbers that are held as text, if they leave no doubt of it."""
    marks = Figures(as_text(cells), expected=True).marks
    return "" if len(marks) > 1 else max(marks)


def to_floats(cells: pd.Series, shown: str = "") -> np.ndarray:
    """Numbers, with NaN for blanks. Durations are in seconds.

    Text such as 1.234 is read by the decimal mark that earlier rows have `shown`.
    """
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if is_numeric(cells.dtype):
        return np.asarray(cells.to_numpy(float, na_value=np.nan))
    objects = cells.to_numpy(object, na_value=np.nan)
    if shown != "," or pd.api.types.infer_dtype(objects) != "string":
        with suppress(TypeError, ValueError):
            return np.asarray(objects.astype(float))
    figures = Figures(as_text(cells), expected=True)
    mark = figures.mark(shown)
    if strays := figures.strays(mark):
        raise InputError(
            f"Column {cells.name!r} holds numbers but also {strays[0]!r}; list that in na_values "
            "(--na) if it marks a blank, or fit with the type 'categorical' or 'ignore'."
        )
    return np.asarray(figures.plain(mark).to_numpy(object, na_value=np.nan).astype(float))


def _bare(spellings: pd.Series, expected: bool) -> pd.Series:
    """Numbers without typography, a shared unit or currency, or an accountant's way with minus."""
    text = spellings.str.normalize("NFKC").astype("string[pyarrow]")
    text = text.str.replace("[−–]", "-", regex=True)
    many = len(text) > _FEW_VALUES
    unit = re.search(_UNIT, text.iloc[0]) if many else None
    if unit and mostly(matches(text, f".*{re.escape(unit[0])}"), np.ones(len(text))):
        text = text.str.removesuffix(unit[0])
    symbol = re.search("[%$€£¥₹]", "".join(text.iloc[:100])) if many or expected else None
    if symbol:  # amounts in a second currency stay unreadable
        text = text.str.replace(f"^([-(]?)[{symbol[0]}] ?| ?[{symbol[0]}]$", r"\1", regex=True)
    return text.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)
