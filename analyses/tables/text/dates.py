"""Dates in any usual spelling, and as seconds since 1970."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ....ppl_models.errors import InputError
from .cells import as_text, filled, matches, mostly

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_1_TO_31 = r"(0?[1-9]|[12]\d|3[01])"
_DAY = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_1_TO_31}[-/.]{_1_TO_31}[-/.]\d{{4}}|{_1_TO_31}/{_1_TO_31}/\d\d"
    r"|[0-3]\d[-.](0[1-9]|1[0-2])[-.]\d\d"  # stricter, as 18.30.00 is a time and 1.2.10 a version
    rf"|{_1_TO_31}[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} {_1_TO_31},? \d{{4}}"
)
DATE = rf"(?i)({_DAY})(,?[ T]\d\d?:\d\d.*)?"
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


def looks_like_dates(text: pd.Series, weights: np.ndarray | None = None) -> bool:
    ones = pd.Series(1.0 if weights is None else weights, pd.RangeIndex(len(text)))
    counts = ones.groupby(text.array, sort=False).sum()
    counts = counts.loc[filled(counts.index.to_series())]
    return mostly(matches(counts.index.to_series(), DATE), counts.to_numpy(float))


def parse_dates(text: pd.Series, dayfirst: bool | None = None) -> pd.Series:
    """Text as dates. Where 01/02/2024 could be read both ways, `dayfirst` must say which."""
    spellings = pd.Series(filled(text).unique(), dtype=object)
    orders = (False, True) if dayfirst is None else (dayfirst,)
    readings = [_read(spellings, order) for order in orders]
    best = max(readings, key=pd.Series.count)
    if best.hasnans and matches(spellings[best.isna()], r"\d{5}(\.\d+)?").all():
        raise InputError(
            f"Column {text.name!r} needs dates, but {spellings[best.isna()].iloc[0]!r} looks like "
            "a spreadsheet's serial number; format the column as dates and export it again."
        )
    if best.hasnans:
        raise InputError(
            f"Column {text.name!r} holds dates but also {spellings[best.isna()].iloc[0]!r}; spell "
            "all its dates one way, or list that value in na_values (--na) if it marks a blank."
        )
    for other in readings:
        if not other.hasnans and (differs := other != best).any():
            raise InputError(
                f"In column {text.name!r}, {spellings[differs].iloc[0]!r} could have the day or "
                "the month first; read the file with the option dayfirst set to True or False."
            )
    return best.set_axis(spellings).reindex(text.astype(object)).set_axis(text.index)


def to_seconds(cells: pd.Series) -> np.ndarray:
    """Seconds since 1970, with NaN for blanks. Dates without a time zone count as UTC."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    elif cells.dtype.kind != "M":
        cells = parse_dates(as_text(cells))
    elapsed = pd.to_datetime(cells, utc=True).astype("datetime64[us, UTC]") - _EPOCH
    return np.asarray(elapsed.dt.total_seconds().to_numpy(float, na_value=np.nan))


def duration_seconds(cells: pd.Series) -> np.ndarray:
    """Durations, or their spellings such as '0 days 00:09:31', in seconds."""
    if cells.dtype.kind != "m":
        text = as_text(cells)
        cells = pd.to_timedelta(text.where(matches(text, r".*[:a-z].*")), errors="coerce")
        if len(strays := filled(text[cells.isna()])):
            raise InputError(
                f"Column {text.name!r} holds durations but also {strays.iloc[0]!r}; "
                "write it like 01:30:00, or leave it blank."
            )
    return np.asarray(cells.dt.total_seconds().to_numpy(float, na_value=np.nan))


def from_seconds(seconds: np.ndarray, dtype: Any) -> pd.Series:
    """The inverse of `to_seconds`, to the microsecond, as dates or durations of this dtype."""
    reach = 9.2e9 if "[ns" in str(dtype) else 9.2e12  # what 64 bits can count
    micros = (seconds.clip(-reach, reach) * 1e6).round()
    if str(dtype).startswith("timedelta"):
        return pd.Series(micros.astype("timedelta64[us]")).astype(dtype)
    dates = pd.Series(micros.astype("datetime64[us]"))
    if isinstance(pd.api.types.pandas_dtype(dtype), pd.DatetimeTZDtype):
        dates = dates.dt.tz_localize("UTC")
    return dates.astype(dtype)


def _read(spellings: pd.Series, dayfirst: bool) -> pd.Series:
    """Dates in one order of day and month, with NaT for what does not fit it."""
    text = spellings.astype("string[pyarrow]")  # Python's own patterns take no flags in a group
    year_first = matches(text, r"\d{4}\D.*")
    zoned = spellings.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|UTC|[-+]\d\d:?\d*)$").any()
    options = {"errors": "coerce", "utc": bool(zoned)}
    dates = pd.to_datetime(spellings.where(year_first), format="ISO8601", **options)
    for _ in range(4):  # a column may mix a few layouts, such as with and without the time
        left = spellings[dates.isna().to_numpy() & matches(text, DATE)]
        if left.empty or (layout := _layout(left.iloc[0], dayfirst)) is None:
            break
        dates = dates.dt.as_unit("us").fillna(pd.to_datetime(left, format=layout, **options))
    return dates.dt.as_unit("us")


def _layout(spelling: str, dayfirst: bool) -> str | None:
    short_year = re.match(r"(\d\d?([-/.]| )\w+\2)(\d\d)\b(.*)", spelling)
    if short_year:  # pandas guesses layouts with four-digit years only
        spelling = f"{short_year[1]}20{short_year[3]}{short_year[4]}"
    with warnings.catch_warnings(action="ignore"):  # that it tried the other order
        layout = guess_datetime_format(spelling, dayfirst and not spelling[:4].isdigit())
    if layout is None or re.match(r"%m.%d" if dayfirst else r"%d.%m", layout):
        return None
    return str(layout.replace("%Y", "%y") if short_year else layout)
