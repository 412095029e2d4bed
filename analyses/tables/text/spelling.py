"""A column's spelling: decided once from all its rows, and then applied to any block of them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....ppl_models.errors import InputError
from . import notes
from .cells import BLANKS, NA, NOT_NUMBERS, Name, is_na_a_code, trimmed, unescaped
from .dates import DateForm, looks_like_dates
from .durations import CLOCK, clock_of, format_clocks, parse_clocks
from .evidence import Evidence
from .levels import Levels, levels_of
from .numbers import STYLES, NumberForm, NumberParser, NumberReadings, ticked_boxes

Kind = Literal["empty", "number", "date", "duration", "truth", "text"]
_PLAIN = re.compile(r"-?(0|[1-9]\d*)|-?(\d+\.\d*|\.\d+)|-?\d+\.?\d*[eE][-+]?\d+", re.ASCII)
_TEXT = str(pd.Series([""]).dtype)  # the dtype that this version of pandas gives text
_GROUPED_BY_POINTS = re.compile(STYLES[","])


@dataclass(frozen=True)
class Spelling:
    """How one column of text writes its values."""

    name: Name
    kind: Kind
    dtype: str  # of every parsed block
    evidence: Evidence = field(compare=False, repr=False)
    blanks: tuple[str, ...] = ()  # the marks of a blank that the column holds
    decimal: str = ""  # the decimal mark, if the column or its table shows one
    guessed: bool = False  # nothing but custom says that 1.234 has decimals
    plain: bool = False  # numbers as programs write them, and open to no other reading
    parser: NumberParser | None = None  # of numbers that Arrow cannot read as they are
    dates: DateForm | None = None
    clock: str = ""  # the template of durations or times
    # Numbers and durations stay text beside a cell that is neither, so that the user can still
    # leave the column out, and so do whole numbers that a float would round.
    stray: str = ""
    long: bool = False

    @staticmethod
    def of(
        cells: pd.Series,
        mark: str = "",
        expected: bool = False,
        dayfirst: bool | None = None,
        counts: np.ndarray | None = None,
    ) -> "Spelling":
        """The spelling of text in memory. If numbers are `expected`, it is read as numbers.

        Text such as 1.234 is read by the decimal `mark` that earlier rows have shown.
        """
        evidence = Evidence()
        evidence.add(as_cells(cells), counts)
        column = _Undecided(cells.name, evidence, expected)
        return column.decided(None, set(mark), "", dayfirst, in_file=False)

    @property
    def only_na_blanks(self) -> bool:
        """Whether every blank is an `NA` that custom alone took for one."""
        return self.blanks == (NA,) and self.kind in ("empty", "text") and not self.evidence.marked

    @property
    def formatted(self) -> bool:
        """Whether the cells are values that a program would not have stored as this text."""
        usual_blanks = BLANKS.union(self.evidence.marks).issuperset(self.blanks)
        return self.kind in ("number", "date", "duration") and not (self.plain and usual_blanks)

    def parse(self, cells: pa.Array) -> Any:
        """Trimmed cells as values of this column's dtype."""
        if self.blanks:
            blank = pc.is_in(cells, pa.array(self.blanks, cells.type))
            # On a slice, older versions of Arrow's if_else garble the text, so it is given a copy.
            cells = pc.if_else(blank, None, pa.concat_arrays([cells]))
        if self.kind == "text":
            return self._text(cells)
        if self.kind in ("empty", "number") and not self.parser:
            return self._cast(cells)
        coded = cells.dictionary_encode()
        rows = np.asarray(coded.indices.fill_null(-1))
        values = pd.Series(self._values(coded.dictionary), dtype=self.dtype).reindex(rows)
        return values.array if self.dtype == "boolean" or self.dates else values.to_numpy()

    def format(self, values: pd.Series) -> list[str]:
        """Values as this column would have them typed. A null becomes an empty cell."""
        rows, distinct = pd.factorize(values)
        text = self._typed(pd.Series(distinct).infer_objects())
        return np.array([*text, ""], dtype=object)[rows].tolist()

    def _cast(self, plain: pa.Array) -> np.ndarray:
        try:
            return np.asarray(plain.cast(self.dtype).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid as error:
            raise InputError(
                f"Column {self.name!r} changed while it was being read ({error}); run this again."
            ) from error

    def _values(self, distinct: pa.Array) -> Any:
        if self.parser:
            plain = self.parser.plain(distinct, self.decimal or ".")
            if plain.null_count:
                raise stray_error(self.name, "numbers", distinct.filter(plain.is_null())[0].as_py())
            return self._cast(plain)
        text = pd.Series(distinct.to_numpy(zero_copy_only=False), dtype=object, name=self.name)
        if self.dates:
            return self.dates.parse(text).array
        if self.kind == "duration":
            seconds = parse_clocks(text, self.clock)
            if np.isnan(seconds).any():
                raise stray_error(self.name, "durations", text[np.isnan(seconds)].iloc[0])
            return (seconds * 1e6).round().astype(self.dtype)
        return [cell.lower() == "true" for cell in text]

    def _text(self, cells: pa.Array) -> Any:
        if pc.starts_with(cells, "'").true_count:
            cells = pa.array([cell and unescaped(cell) for cell in cells.to_pylist()], cells.type)
        if self.dtype != "object":
            return pd.array(cells, self.dtype)
        return pd.arrays.ArrowStringArray(cells).to_numpy(object, na_value=np.nan)

    def _typed(self, values: pd.Series) -> list[str]:
        """Distinct values as text, by what they are: a model may have typed the column its way."""
        if values.dtype.kind == "M":
            return self.dates.format(values) if self.dates else values.astype(str).tolist()
        if values.dtype.kind == "m":
            clock = self.clock or "{hour:02}:{minute:02}:{second:02}"
            return format_clocks(values.dt.total_seconds().to_numpy(), clock)
        if values.dtype.kind in "iuf" and self.kind != "truth":
            numbers = values.tolist()
            written = zip(numbers, self._form.format(numbers), strict=True)
            return [self._usual_numbers.get(number, text) for number, text in written]
        if values.dtype == object and len(set(map(type, values))) > 1:
            return [self._typed(pd.Series([value]))[0] for value in values]
        return [self._usual_word(value) for value in values.tolist()]

    @cached_property
    def _sample(self) -> dict[str, float]:
        return {c: rows for c, rows in self.evidence.sample().items() if c not in self.blanks}

    @cached_property
    def _numbers(self) -> dict[str, float]:
        """The value of each cell of the sample that is a number."""
        cells = pa.array(list(self._sample), pa.large_string())
        plain = (self.parser or NumberParser()).plain(cells, self.decimal or ".").to_pylist()
        return {cell: float(text) for cell, text in zip(self._sample, plain, strict=True) if text}

    @cached_property
    def _form(self) -> NumberForm:
        return NumberForm.of({c: self._sample[c] for c in self._numbers}, self.decimal or ".")

    @cached_property
    def _usual_numbers(self) -> dict[float, str]:
        """Where the decimals vary, as in the codes 250.10 and 401.9, each value keeps its own."""
        if len(set(self._form.decimals)) == 1:
            return {}
        rarest_first = sorted(self._numbers, key=self._sample.__getitem__)
        return {self._numbers[cell]: cell for cell in rarest_first}

    @cached_property
    def _words(self) -> tuple[tuple[str, ...], Levels]:
        usual = levels_of((unescaped(cell), rows) for cell, rows in self._sample.items())
        return usual, Levels(usual)

    def _usual_word(self, value: Any) -> str:
        usual, levels = self._words
        if self.kind == "truth" and (truth := Levels([False, True]).code(value)) is not None:
            value = str(bool(truth))  # in the case of its opposite, if only that is there
            value = value.upper() if usual[0].isupper() else value
            value = value.lower() if usual[0].islower() else value
        code = levels.code(value) if self.evidence.complete else None
        # Only a word can be respelled: Aa beside AA is another level, which this file lacks.
        if code is None or len(levels_of([(usual[code], 1), (value, 1)])) > 1:
            return str(value)
        return usual[code]


def decide(
    evidence: Mapping[Name, Evidence],
    decimal: str | None = None,
    dayfirst: bool | None = None,
    usual: str = "",
) -> dict[Name, Spelling]:
    """The spelling of each column of a file. `usual` is the format's own decimal mark, if any."""
    columns = [_Undecided(name, found, expected=False) for name, found in evidence.items()]
    shown = {column.shown for column in columns} - {""}
    return {c.name: c.decided(decimal, shown, usual, dayfirst, in_file=True) for c in columns}


def table_attrs(spellings: Mapping[Name, Spelling]) -> dict[str, str]:
    """What the values no longer show of their spelling, and a model needs."""
    attrs = {}
    for spelling in spellings.values():
        parted = spelling.parser and re.search("[.,]", "".join(spelling.evidence.shapes))
        if spelling.guessed or (parted and spelling.decimal == ","):
            attrs[notes.DECIMAL] = notes.GUESSED if spelling.guessed else ","
    columns = spellings.items()
    by_column: dict[str, Mapping[Name, Any]] = {
        notes.CENTURIES: {n: s.dates.century for n, s in columns if s.dates and s.dates.century},
        notes.CLOCKS: {n: s.clock for n, s in columns if s.clock},
        notes.NA_BLANKS: {n: True for n, s in columns if s.only_na_blanks},
    }
    return attrs | {key: notes.note(found) for key, found in by_column.items() if found}


def parsed_text(
    columns: Mapping[Name, Iterable[pa.Array]],
    markers: Mapping[Name, list[str]],
    decimal: str | None,
    dayfirst: bool | None,
) -> dict[Name, Spelling]:
    """In a format with types, the text columns that spell dates, durations or formatted numbers.

    Each column is its trimmed blocks, which are read only as far as its first word.
    """
    evidence = {}
    for name, blocks in columns.items():
        found = Evidence(markers.get(name, ()))
        for cells in blocks:
            found.add(cells)
            if _Undecided(name, found, expected=False).wordy:
                break
        else:
            evidence[name] = found
    spellings = decide(evidence, decimal, dayfirst)
    return {name: spelling for name, spelling in spellings.items() if spelling.formatted}


def as_cells(cells: pd.Series) -> pa.Array:
    """A column in memory as trimmed text, as a file's cells are."""
    text = pa.chunked_array([pa.array(trimmed(cells))]).cast(pa.large_string())
    return text.fill_null("").combine_chunks()


def stray_error(name: object, kind: str, cell: str) -> InputError:
    return InputError(
        f"Column {name!r} holds {kind} but also {cell!r}; list that in na_values "
        "(--na) if it marks a blank, or fit with the type 'categorical' or 'ignore'."
    )


class _Undecided:
    """One column's evidence, before the other columns have shown their decimal mark."""

    def __init__(self, name: Name, evidence: Evidence, expected: bool) -> None:
        self.name, self.evidence, self.expected = name, evidence, expected
        # Cells such as "-" are blanks only among numbers, dates or durations.
        self.gaps = {c for c in evidence.examples.values() if re.fullmatch(NOT_NUMBERS, c)}
        self.gaps |= evidence.blanks
        self.shapes = [s for s, cell in evidence.examples.items() if cell not in self.gaps]
        self.plain = bool(self.shapes) and all(map(_PLAIN.fullmatch, self.shapes))
        self.pointed = any("." in shape for shape in self.shapes)
        if self.plain and self.pointed:  # 1.234 may be a thousand and more
            self.plain = not all(map(_GROUPED_BY_POINTS.fullmatch, self.shapes))

    @cached_property
    def sample(self) -> dict[str, float]:
        if self.evidence.varied and not self.expected:
            return {}
        return {c: rows for c, rows in self.evidence.sample().items() if c not in self.gaps}

    @cached_property
    def readings(self) -> NumberReadings:
        return NumberReadings(self.name, self.sample, self.expected)

    @cached_property
    def ticks(self) -> bool | None:
        return False if self.expected else ticked_boxes(self.sample)

    @property
    def wordy(self) -> bool:
        """Whether some cell is a word, so that no further rows can make the column values."""
        words = (s for s in self.shapes if not re.search(r"(?i)\d|inf", s))
        return self.evidence.varied or any(words)

    @property
    def shown(self) -> str:
        """The decimal mark, if these cells leave no doubt of it."""
        if self.plain:
            return "." if self.pointed else ""
        if not (self.sample and self.readings.numeric) or self.ticks is not False:
            return ""
        return max(self.readings.marks) if len(self.readings.marks) == 1 else ""

    def decided(
        self,
        decimal: str | None,
        shown: Collection[str],
        usual: str,
        dayfirst: bool | None,
        in_file: bool,
    ) -> Spelling:
        known = decimal or (max(shown) if len(shown) == 1 else "")
        text = replace(self._text(), decimal=known or usual)
        values = replace(text, blanks=self._blanks(self.gaps))
        if self.plain and not (self.pointed and decimal == ","):
            mark = "." if self.pointed else text.decimal
            return self._numbers(replace(text, plain=True, decimal=mark), self.shapes)
        if not self.sample:
            empty = len(text.blanks) and set(self.evidence.shapes) <= set(text.blanks)
            nothing = empty or not self.evidence.shapes or self.expected
            return replace(values, kind="empty", dtype="float64") if nothing else text
        if self.expected or self.readings.numeric:
            if self._lists_ticks(decimal, known, usual, in_file):
                return text
            mark = decimal or self.readings.mark(shown, usual)
            guessed = not (decimal or shown) and len(self.readings.doubtful) > 0
            if mark == "." and all(map(_PLAIN.fullmatch, self.shapes)):
                return self._numbers(replace(text, decimal=mark, guessed=guessed), self.shapes)
            return self._formatted(text, mark, guessed)
        if looks_like_dates(self.sample):
            orders = (dayfirst, None) if in_file else (None, dayfirst)
            dates = DateForm.of(self.name, self.sample, *orders)
            dtype = "datetime64[us, UTC]" if dates.zoned else "datetime64[us]"
            return replace(values, kind="date", dtype=dtype, dates=dates)
        if clock := clock_of(self.sample):
            if strays := [cell for cell in self.sample if not re.fullmatch(CLOCK, cell)]:
                return replace(text, clock=clock, stray=strays[0])
            return replace(values, kind="duration", dtype="timedelta64[us]", clock=clock)
        if {cell.lower() for cell in self.evidence.sample()} <= {"true", "false"}:
            return replace(text, kind="truth", dtype="boolean" if text.blanks else "bool")
        return text

    def _text(self) -> Spelling:
        evidence, blanks = self.evidence, self.evidence.blanks
        if evidence.varied:
            blanks = set(BLANKS)
        elif NA in blanks and not self.plain:
            # Beside empty cells, a doubtful one is kept for a model to judge. Where it marks all
            # the blanks, a note is enough for a model to bring it back.
            code = is_na_a_code(self.name, self.shapes)
            if code or (code is None and "" in blanks):
                blanks -= {NA}
        return Spelling(self.name, "text", _TEXT, evidence, self._blanks(blanks))

    def _blanks(self, found: set[str]) -> tuple[str, ...]:
        return (*sorted(found), *(self.evidence.marks if self.evidence.marked else ()))

    def _lists_ticks(self, decimal: str | None, known: str, usual: str, in_file: bool) -> bool:
        if self.ticks is False or (decimal == "," and self.readings.fits[","].all()):
            return False
        if self.ticks or not in_file:
            return True
        if known or usual == ",":
            return known == "."
        cell = next(cell for cell in self.sample if "," in cell)
        raise InputError(
            f"In column {self.name!r}, {cell!r} could be a number or a list of answers; read the "
            "file with the option decimal set to ',' for a number, or to '.' for a list."
        )

    def _formatted(self, text: Spelling, mark: str, guessed: bool) -> Spelling:
        readings = self.readings
        text = replace(text, parser=readings.parser, decimal=mark or text.decimal, guessed=guessed)
        if len(strays := readings.cells[~readings.fits[mark or "."]]):
            return replace(text, stray=strays[0])
        plain = readings.parser.plain(pa.array(list(self.sample), pa.large_string()), mark or ".")
        return self._numbers(text, plain.to_pylist())

    def _numbers(self, text: Spelling, plain: list[str]) -> Spelling:
        """`plain` are cells or shapes of every kind that the column has."""
        numbers = replace(text, kind="number", dtype="float64", blanks=self._blanks(self.gaps))
        if not all(cell.lstrip("-").isdigit() for cell in plain):
            return numbers
        largest = self.evidence.largest
        if text.parser:
            largest = max(largest, *(abs(float(cell)) for cell in plain))
        long = largest >= 2**53
        if not numbers.blanks and largest < 2**63:
            return replace(numbers, dtype="int64", long=long)
        return replace(text, plain=False, long=True) if long and not self.expected else numbers
