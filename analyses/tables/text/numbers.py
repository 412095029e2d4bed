"""Numbers as people write them: 1.234,5 and $1,234.50, (12) and 12 %."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....ppl_models.errors import InputError
from .cells import NUMBER, PADDED_CODE, commonest, fitting, mostly

_UNGROUPED = NUMBER.removeprefix("(?i)")
# Numbers with each decimal mark; the other mark, a space or an apostrophe may group thousands.
STYLES = {
    ".": rf"(?i:{_UNGROUPED})|[-+]?[1-9]\d{{0,2}}([, '’]\d{{3}})+(\.\d*)?",
    ",": rf"(?i:{_UNGROUPED})".replace(r"\.", ",") + r"|[-+]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?",
}
_GROUPING = {".": "[, '’]", ",": "[. '’]"}
_UNIT = r"(?<=\d) [^\d\s.,]{1,6}$"
_FEW_VALUES = 10  # "36 months" and "60 months" are categories, and so are "5%" and "10%"
_PARTS = r"(.*?)([.,]?\d(?:[\d.,'’\s]*\d)?)([eE][-+]?\d+)?(.*)"  # before, digits, power, after
_TICKS = r"[1-9]\d?(, ?[1-9]\d?)*"
_SIGNIFICANT = 6  # digits of a number that the column's own decimals cannot hold


@dataclass(frozen=True)
class NumberParser:
    """What stands around a column's digits, and how to take it off."""

    unit: str = ""
    symbol: str = ""  # a currency or the percent sign; amounts in a second one stay unreadable

    @classmethod
    def of(cls, cells: Collection[str], expected: bool) -> Self:
        text = cls().bare(pa.array(cells, pa.large_string())).to_pylist()
        many = len(text) > _FEW_VALUES or expected
        units = [found[0] if (found := re.search(_UNIT, cell)) else "" for cell in text]
        unit = commonest((unit, 1) for unit in units if unit)
        shared = many and mostly(np.array(units) == unit, np.ones(len(units)))
        symbol = re.search("[%$€£¥₹]", "".join(text)) if many else None
        return cls(unit if shared else "", symbol[0] if symbol else "")

    def bare(self, cells: pa.Array) -> pa.Array:
        """Numbers without typography, the unit or currency, or an accountant's way with minus."""
        if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
            cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKC"), "[−–]", "-")
        if self.unit:
            cells = pc.replace_substring_regex(cells, rf"\Q{self.unit}\E$", "")
        if self.symbol:
            around = rf"^([-+(]?)[{self.symbol}] ?| ?[{self.symbol}](\)?)$"
            cells = pc.replace_substring_regex(cells, around, r"\1\2")
        return pc.replace_substring_regex(cells, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")

    def plain(self, cells: pa.Array, mark: str) -> pa.Array:
        """The cells as programs write numbers, with null for what is not a number."""
        bare = self.bare(cells)
        fits = pc.match_substring_regex(bare, f"^(?:{STYLES[mark]})$")
        plain = pc.replace_substring_regex(bare, rf"^\+|{_GROUPING[mark]}", "")
        return pc.if_else(fits, pc.replace_substring(plain, ",", "."), None)


class NumberReadings:
    """A sample of a column's cells, read as numbers with each decimal mark.

    `numeric` says whether that is what they are, and `marks` which decimal marks fit them best.
    """

    def __init__(self, name: object, sample: Mapping[str, float], expected: bool) -> None:
        self.name, self.sample, self.cells = name, sample, np.array(list(sample), dtype=object)
        self.parser = NumberParser.of(list(sample), expected)
        bare = self.parser.bare(pa.array(list(sample), pa.large_string())).to_pylist()
        self.fits = {mark: fitting(bare, style) for mark, style in STYLES.items()}
        either = self.fits["."] | self.fits[","]
        best = max(fits.sum() for fits in self.fits.values())
        self.marks = {mark for mark, fits in self.fits.items() if fits.sum() == best}
        codes = fitting(sample, PADDED_CODE).any()
        self.numeric = not codes and mostly(either, np.array(list(sample.values())))
        # The cells that these alone leave open to two readings.
        self.doubtful = self.cells[either & fitting(bare, ".*[.,].*") & (len(self.marks) > 1)]

    def mark(self, shown: Collection[str] = (), usual: str = "") -> str:
        """The decimal mark: by these cells, else as other columns have `shown`, else as usual."""
        if len(self.marks) == 1:
            return max(self.marks)
        if len(shown) == 1:
            return max(shown)
        if len(self.doubtful) == 0:
            return ""
        if usual == "." or not (usual or shown or "," in self.doubtful[0]):
            return "."
        raise InputError(
            f"In column {self.name!r}, {self.doubtful[0]!r} could have decimals or thousands; "
            "read the file with the option decimal set to '.' or ','."
        )


def ticked_boxes(sample: Mapping[str, float]) -> bool | None:
    """Whether cells such as 2,5 beside 1 and 3 list the boxes ticked; None if they may or not."""
    if not fitting(sample, _TICKS).all():
        return False
    answers = [[int(box) for box in cell.split(",")] for cell in sample]
    lists = [boxes for boxes in answers if len(boxes) > 1]
    if not lists or any(len(set(boxes)) < len(boxes) for boxes in lists):
        return False
    if any(len(boxes) > 2 for boxes in lists):
        return True
    options = {box for boxes in answers for box in boxes}
    alone = sum(rows for cell, rows in sample.items() if "," not in cell) / sum(sample.values())
    if not alone or max(options) > max(9, 2 * len(options)):
        return False
    if len(lists) > 2 and all(second == 5 for _, second in lists):  # half points
        return False
    ascending = all(first < second for first, second in lists)
    # Measured to one decimal, a tenth of the cells are whole, and the digits come in any order.
    varied = len(lists) >= (5 if ascending else 10) and len({boxes[1] for boxes in lists}) > 1
    if varied and alone >= 0.25 and max(options) <= len(options):
        return True
    return None if ascending else False


class _Typed(NamedTuple):
    """The parts of a number as it was typed."""

    around: str  # such as "(${})"
    whole: str
    fraction: str
    power: str

    @classmethod
    def of(cls, parts: re.Match[str], mark: str) -> Self:
        before, digits, power, after = parts.groups("")
        whole, _, fraction = digits.partition(mark)
        return cls(before + "{}" + after, whole, fraction, power)

    @property
    def negative(self) -> bool:
        return bool(re.search(r"[-−–(].*\{|\}[-−–]", self.around))


@dataclass(frozen=True)
class NumberForm:
    """How a column writes a number."""

    mark: str = "."
    grouping: str = ""
    decimals: tuple[int, int] = (0, 0)  # the fewest and the most
    power: str = ""  # the letter before an exponent, if most cells have one
    positive: str = "{}"  # what stands around the digits
    negative: str = "-{}"
    few: bool = False  # whether the cells are too few to show that a tiny number is written 0.00

    @classmethod
    def of(cls, sample: Mapping[str, float], mark: str) -> Self:
        found = ((re.fullmatch(_PARTS, cell), rows) for cell, rows in sample.items())
        typed = [(_Typed.of(parts, mark), rows) for parts, rows in found if parts]
        power = commonest((cell.power[:1], rows) for cell, rows in typed)
        if power:
            places = [len(cell.fraction) for cell, _ in typed if cell.power]
        else:  # 1.5e-07 among plain numbers has eight decimals
            places = [max(0, len(cell.fraction) - int(cell.power[1:] or 0)) for cell, _ in typed]
        long = [(cell.whole, rows) for cell, rows in typed if len(cell.whole) > 3]
        grouping = commonest((re.sub(r"\d", "", whole)[:1], rows) for whole, rows in long)
        positive = commonest((cell.around, rows) for cell, rows in typed if not cell.negative)
        negative = commonest((cell.around, rows) for cell, rows in typed if cell.negative)
        positive = positive or re.sub("[-−–()]", "", negative) or "{}"
        negative = negative or "-" + positive.replace("+", "")
        decimals = min(places, default=0), max(places, default=0)
        return cls(
            mark, grouping, decimals, power, positive, negative, sum(sample.values()) < _FEW_VALUES
        )

    def format(self, values: Iterable[float]) -> list[str]:
        return [self._written(value) for value in values]

    def _written(self, value: float) -> str:
        if not np.isfinite(value):
            return str(value)
        digits = self._digits(abs(value))
        negative = value < 0 and re.search("[1-9]", digits)
        return (self.negative if negative else self.positive).replace("{}", digits)

    def _digits(self, size: float) -> str:
        fewest, most = self.decimals
        if self.power:
            return f"{size:.{max(most, 1)}{self.power}}".replace(".", self.mark)
        if isinstance(size, int):
            text = str(size)
        elif size % 1 and (most == 0 or (self.few and round(size, most) == 0)):
            # A model rounds whole numbers itself, so these cells hide how fine the column is.
            places = _SIGNIFICANT - 1 - int(np.log10(size) // 1)
            text = np.format_float_positional(size, max(1, places))
        else:
            text = np.format_float_positional(size, most)
        whole, _, fraction = text.partition(".")
        fraction = fraction.rstrip("0").ljust(fewest, "0")
        return f"{int(whole):,}".replace(",", self.grouping) + (fraction and self.mark + fraction)
