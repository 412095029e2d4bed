"""Dates in any usual spelling."""

import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ....ppl_models.errors import InputError
from .cells import commonest, fitting, matches, mostly
from .durations import CLOCK, clock_fields, clock_template, resolution

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_1_TO_31 = r"(0?[1-9]|[12]\d|3[01])"
_DAY = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_1_TO_31}[-/.]{_1_TO_31}[-/.]\d{{4}}|{_1_TO_31}/{_1_TO_31}/\d\d"
    r"|[0-3]\d[-.](0[1-9]|1[0-2])[-.]\d\d"  # stricter, as 18.30.00 is a time and 1.2.10 a version
    rf"|{_1_TO_31}[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} {_1_TO_31},? \d{{4}}"
)
DATE = rf"(?i)({_DAY})(,?[ T]\d\d?:\d\d.*)?"
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|[-+]\d\d:?\d*)$"
_SHORT_YEAR = r"(\d\d?([-/.]| )\w+\2)(\d\d)\b(.*)"
_FIELDS = (
    r"(?P<a>\w+)(?P<ab>\W+)(?P<b>\w+)(?P<bc>\W+)(?P<c>\d+)"
    rf"(?:(?P<gap>,?[ T])(?P<clock>{CLOCK})(?P<zone>.*))?"
)
_MONTHS = "January February March April May June July August September October November December"
_PAST_HEADER = (
    r"(?i)birth|born|geb(urt|oorte|oren)|naissance|nacimiento|nasci|urodz|death|deceased"
    r"|(?<![a-z])(d\.?o\.?b|b_?day|bdate|died)(?![a-z])|(?-i:DOB|Dob)"
)
_FUTURE_HEADER = r"(?i)expir|matur|deadline|renew|until|valid|retire|(?<![a-z])(due|exp|end)"
_NEAR_FUTURE = 15  # years


class Century(NamedTuple):
    """The hundred years in which two-digit years lie."""

    start: int = 1969  # as POSIX has it
    past: bool = False  # a date that would be in the future is a century earlier

    @classmethod
    def of(cls, name: object, years: Collection[int]) -> Self:
        """Births are past, and so are the dates of a column that would reach far ahead."""
        now = _today().year
        far = any(now + _NEAR_FUTURE < 2000 + year < 2069 for year in years)
        ahead = re.search(_FUTURE_HEADER, re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)))
        if re.search(_PAST_HEADER, str(name)) or (far and not ahead):
            return cls(min(now - (now - year) % 100 for year in years), past=True)
        return cls()

    def place(self, dates: pd.Series) -> pd.Series:
        """The dates, each moved by whole centuries to where it belongs."""
        dates = dates.copy()
        centuries = (dates.dt.year - self.start) // 100
        for count in set(centuries.dropna()) - {0}:
            dates[centuries == count] -= pd.DateOffset(years=100 * int(count))
        if self.past:
            future = dates.dt.tz_localize(None) >= _today() + pd.Timedelta(days=1)
            dates = dates.mask(future, dates - pd.DateOffset(years=100))
        return dates


@dataclass(frozen=True)
class DateForm:
    """How a column writes its dates."""

    layouts: tuple[str, ...]  # for `strptime`; ISO 8601 needs none
    zoned: bool
    century: Century | None = None  # if any year has two digits
    template: str = ""  # for `str.format`

    @classmethod
    def of(
        cls, name: object, sample: Mapping[str, float], dayfirst: bool | None, usual: bool | None
    ) -> Self:
        """Where 01/02/2024 could be read both ways, the user's `dayfirst` must say which, or else
        the order that was `usual` in earlier rows.
        """
        cells = pd.Series(list(sample), dtype=object, name=name)
        zoned = any(re.search(_ZONE, cell) for cell in sample)
        orders = (bool(usual), not usual) if dayfirst is None else (dayfirst,)
        forms = [cls((), zoned)._with_layouts(cells, order) for order in orders]
        readings = [form._read(cells) for form in forms]
        form = forms[int(np.argmax([dates.count() for dates in readings]))]
        best = form.parse(cells)
        for other in readings if usual is None else []:
            if not other.hasnans and (differs := other != best).any():
                raise InputError(
                    f"In column {name!r}, {cells[differs].iloc[0]!r} could have the day or the "
                    "month first; read the file with the option dayfirst set to True or False."
                )
        years = {int(short[3]) for cell in sample if (short := re.match(_SHORT_YEAR, cell))}
        century = Century.of(name, years) if years else None
        return replace(form, century=century, template=_template(sample, bool(form.dayfirst)))

    @property
    def dayfirst(self) -> bool | None:
        """None if the dates do not start with two numbers that could be confused."""
        orders = [layout[1] == "d" for layout in self.layouts if re.match("%[dm].%[dm]", layout)]
        return orders[0] if orders else None

    def parse(self, cells: pd.Series) -> pd.Series:
        """Cells that are not blank, as dates. Those with an offset are given in UTC."""
        dates = self._read(cells)
        if not dates.hasnans:
            return dates
        strays = cells[dates.isna()]
        if fitting(strays, r"\d{5}(\.\d+)?").all():
            raise InputError(
                f"Column {cells.name!r} needs dates, but {strays.iloc[0]!r} looks like a "
                "spreadsheet's serial number; format the column as dates and export it again."
            )
        raise InputError(
            f"Column {cells.name!r} holds dates but also {strays.iloc[0]!r}; spell all its dates "
            "one way, or list that value in na_values (--na) if it marks a blank."
        )

    def format(self, dates: pd.Series) -> list[str]:
        if self.zoned:
            dates = pd.to_datetime(dates, utc=True)
        dates = dates.dt.tz_localize(None).dt.as_unit("us")
        if offset := re.search(r"\} ?([-+])(\d\d):?(\d\d)?$", self.template):
            minutes = 60 * int(offset[2]) + int(offset[3] or 0)
            dates += pd.Timedelta(minutes=minutes if offset[1] == "+" else -minutes)
        dates = dates.dt.round(pd.Timedelta(microseconds=resolution(self.template)))
        return [self.template.format(**_date_fields(date)) for date in dates]

    def _with_layouts(self, cells: pd.Series, dayfirst: bool) -> Self:
        form, dated = self, fitting(cells, DATE)
        for _ in range(4):  # a column may mix a few layouts, such as with and without the time
            left = cells[form._read(cells).isna().to_numpy() & dated]
            if left.empty or (layout := _layout(left.iloc[0], dayfirst)) is None:
                break
            form = replace(form, layouts=(*form.layouts, layout))
        return form

    def _read(self, cells: pd.Series) -> pd.Series:
        """Dates, with NaT for what fits no layout."""
        options = {"errors": "coerce", "utc": self.zoned}
        year_first = matches(cells.astype("string[pyarrow]"), r"\d{4}\D.*")
        dates = pd.to_datetime(cells.where(year_first), format="ISO8601", **options)
        dates = dates.dt.as_unit("us")
        for layout in self.layouts:
            more = pd.to_datetime(cells[dates.isna()], format=layout, **options).dt.as_unit("us")
            if self.century and "%y" in layout:
                more = self.century.place(more)
            dates = dates.fillna(more)
        return dates.dt.as_unit("us")


def looks_like_dates(sample: Mapping[str, float]) -> bool:
    return mostly(fitting(sample, DATE), np.array(list(sample.values())))


def _today() -> pd.Timestamp:
    return pd.Timestamp.now().normalize()


def _layout(cell: str, dayfirst: bool) -> str | None:
    short_year = re.match(_SHORT_YEAR, cell)
    if short_year:  # pandas guesses layouts with four-digit years only
        cell = f"{short_year[1]}20{short_year[3]}{short_year[4]}"
    # It also misses 12:30 AM, 3:05 pm and DEC, so it is shown their plainest forms.
    cell = re.sub(r"(?i)\d\d?(:[\d:.]+ ?)[ap]m\b", r"11\1AM", cell)
    cell = re.sub(rf"(?i)\b{_MONTH}", lambda month: month[0].title(), cell)
    with warnings.catch_warnings(action="ignore"):  # that it tried the other order
        layout = guess_datetime_format(cell, dayfirst and not cell[:4].isdigit())
    if layout is None or re.match(r"%m.%d" if dayfirst else r"%d.%m", layout):
        return None
    return str(layout.replace("%Y", "%y") if short_year else layout)


def _template(sample: Mapping[str, float], dayfirst: bool) -> str:
    """The commonest way to write the day, then the time, then the offset."""
    dates = [(found, sample[cell]) for cell in sample if (found := re.fullmatch(_FIELDS, cell))]
    fields = [_named_fields(date, dayfirst) for date, _ in dates]
    narrow = {field for date in fields for field, text in date.items() if len(text) == 1}
    padded = any(date[field][0] == "0" for date in fields for field in ("day", "month"))
    if narrow and not padded:
        narrow = {"day", "month"}
    spelled_out = any(len(date["month"]) > 4 for date in fields)

    def slot(field: str, text: str) -> str:
        if field == "year":
            return "{year:04}" if len(text) > 2 else "{short_year:02}"
        if text.isdigit():
            return f"{{{field}}}" if field in narrow else f"{{{field}:02}}"
        name = "NAME" if text.isupper() else "name" if text.islower() else "Name"
        return f"{{{name}}}" if spelled_out or len(text) > 3 else f"{{{name}:.3}}"

    def day(date: re.Match[str], texts: dict[str, str]) -> str:
        a, b, c = (slot(field, text) for field, text in texts.items())
        return a + date["ab"] + b + date["bc"] + c + (date["gap"] or "")

    pairs = zip(dates, fields, strict=True)
    template = commonest((day(date, texts), rows) for (date, rows), texts in pairs)
    if template.endswith((" ", "T")):
        timed = [(date, rows) for date, rows in dates if date["clock"]]
        clocks: dict[str, float] = {}
        for date, rows in timed:
            clocks[date["clock"]] = clocks.get(date["clock"], 0) + rows
        template += clock_template(clocks) + commonest((date["zone"], rows) for date, rows in timed)
    return template or "{year:04}-{month:02}-{day:02}"


def _named_fields(date: re.Match[str], dayfirst: bool) -> dict[str, str]:
    """The day, month and year as they are typed, and in that order."""
    if date["a"].isdigit() and len(date["a"]) == 4:
        order = "year", "month", "day"
    elif date["b"].isalpha() or (dayfirst and date["a"].isdigit()):
        order = "day", "month", "year"
    else:
        order = "month", "day", "year"
    return dict(zip(order, date.group("a", "b", "c"), strict=True))


def _date_fields(date: pd.Timestamp) -> dict[str, int | str]:
    name = _MONTHS.split()[date.month - 1]
    micros = ((date.hour * 60 + date.minute) * 60 + date.second) * 10**6 + date.microsecond
    return clock_fields(micros) | {
        "year": date.year,
        "short_year": date.year % 100,
        "month": date.month,
        "Name": name,
        "NAME": name.upper(),
        "name": name.lower(),
        "day": date.day,
    }
