"""A DataFrame's column as floats, whether it holds values or text that spells them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .cells import as_text, filled, is_numeric, matches
from .dates import Century, DateForm
from .durations import parse_clocks
from .evidence import Evidence
from .spelling import Spelling, as_cells, stray_error

_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


def to_floats(cells: pd.Series, mark: str = "") -> np.ndarray:
    """Numbers, with NaN for blanks. Durations are in seconds.

    Text such as 1.234 is read by the decimal `mark` that earlier rows have shown.
    """
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if is_numeric(cells.dtype):
        return np.asarray(cells.to_numpy(float, na_value=np.nan))
    objects = cells.to_numpy(object, na_value=np.nan)
    if mark != "," or pd.api.types.infer_dtype(objects) != "string":
        with suppress(TypeError, ValueError):
            return np.asarray(objects.astype(float))
    spelling = Spelling.of(cells, mark, expected=True)
    if spelling.stray:
        raise stray_error(cells.name, "numbers", spelling.stray)
    return np.asarray(spelling.parse(as_cells(cells)), dtype=float)


def to_seconds(
    cells: pd.Series, dayfirst: bool | None = None, century: Century | None = None
) -> np.ndarray:
    """Seconds since 1970, with NaN for blanks. Dates without a time zone count as UTC.

    Text is read in the order and the century that earlier rows have shown.
    """
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    elif cells.dtype.kind != "M":
        cells = _parsed_dates(as_text(cells), dayfirst, century)
    elapsed = pd.to_datetime(cells, utc=True).astype("datetime64[us, UTC]") - _EPOCH
    return np.asarray(elapsed.dt.total_seconds().to_numpy(float, na_value=np.nan))


def duration_seconds(cells: pd.Series, clock: str = "") -> np.ndarray:
    """Durations, or their spellings such as 01:30:00 and '0 days 00:09:31', in seconds."""
    if cells.dtype.kind == "m":
        return to_floats(cells)
    rows, distinct = pd.factorize(as_text(cells))
    text = pd.Series(distinct)
    seconds = parse_clocks(text, clock)
    worded = text.where(np.isnan(seconds) & matches(text, r".*[a-z].*"))
    seconds = np.fmax(seconds, to_floats(pd.to_timedelta(worded, errors="coerce")))
    if len(strays := filled(text[np.isnan(seconds)])):
        raise stray_error(cells.name, "durations", strays.iloc[0])
    return np.append(seconds, np.nan)[rows]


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


def _parsed_dates(text: pd.Series, dayfirst: bool | None, century: Century | None) -> pd.Series:
    distinct = pd.Series(filled(text).unique(), dtype=object, name=text.name)
    evidence = Evidence()
    evidence.add(as_cells(distinct))
    form = DateForm.of(text.name, evidence.sample(), None, dayfirst)
    dates = replace(form, century=century or form.century).parse(distinct)
    return dates.set_axis(distinct).reindex(text.astype(object))
