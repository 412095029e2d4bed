"""Durations and times of day, such as 25:10:00 and 3:05 PM. Both are counted in seconds.

How a column writes them is a template for `str.format`, such as "{hour:02}:{minute:02}".
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .cells import commonest, fitting, mostly

CLOCK = (
    r"(?P<sign>-?)(?P<first>\d{1,5}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?"
    r"(?:(?P<mark>[.,])(?P<fraction>\d{1,9}))?(?P<half> ?[AaPp]\.?[Mm]\.?)?"
)
DAY = 86_400


def clock_of(sample: Mapping[str, float]) -> str:
    """The template of a column of durations or times; empty if it is something else."""
    fits = fitting(sample, CLOCK)
    clocks = [found for cell in sample if (found := re.fullmatch(CLOCK, cell))]
    ratios = (fitting(sample, r"\d+:\d+") & ~fits).any() or (
        len(sample) > 1 and fitting(sample, r"1:\d[05]").all()
    )
    if ratios or not mostly(fits, np.array(list(sample.values()))):
        return ""
    short = [clock for clock in clocks if not clock["third"]]
    hours = max((int(clock["first"]) for clock in clocks if clock["third"]), default=DAY)
    # Among times of a race, 59:30 beside 1:02:03 counts minutes, and so does 12:34.5.
    if any(clock["fraction"] or hours < 24 <= int(clock["first"]) for clock in short):
        return clock_template({clock[0]: sample[clock[0]] for clock in short}, minutes=True)
    return clock_template({clock[0]: sample[clock[0]] for clock in clocks})


def clock_template(sample: Mapping[str, float], minutes: bool = False) -> str:
    """The commonest form among cells that all match `CLOCK`."""
    clocks = [found for cell in sample if (found := re.fullmatch(CLOCK, cell))]
    width = "" if any(len(clock["first"]) == 1 for clock in clocks) else ":02"

    def template(clock: re.Match[str]) -> str:
        if minutes:
            text = f"{{minutes{width}}}:{{second:02}}"
        else:
            text = f"{{{'hour12' if clock['half'] else 'hour'}{width}}}:{{minute:02}}"
            text += ":{second:02}" if clock["third"] else ""
        if clock["fraction"]:
            text += f"{clock['mark']}{{fraction:.{len(clock['fraction'])}}}"
        return text + re.sub("[ap]", "{half}", re.sub("[AP]", "{HALF}", clock["half"] or ""))

    return commonest((template(clock), sample[clock[0]]) for clock in clocks)


def parse_clocks(text: pd.Series, template: str) -> np.ndarray:
    """Seconds, with NaN for what is not a duration or a time."""
    parts = text.astype(object).str.extract(f"^{CLOCK}$")
    first, second, third = (parts[key].astype(float) for key in ("first", "second", "third"))
    half = parts["half"].fillna("").astype(str).str.strip().str[:1].str.lower()
    hours = first.where(half == "", first % 12 + 12 * (half == "p"))
    seconds = 3600 * hours + 60 * second + third.fillna(0)
    if counts_minutes(template):
        seconds = seconds.where(third.notna(), 60 * first + second)
    seconds += ("0." + parts["fraction"].fillna("0").astype(str)).astype(float)
    return np.asarray(seconds.where(parts["sign"] != "-", -seconds), dtype=float)


def format_clocks(seconds: np.ndarray, template: str) -> list[Any]:
    """The text of each number of seconds; None for NaN."""
    step = resolution(template)

    def written(value: float) -> str:
        micros = round(value * 1e6 / step) * step
        return "-" * (micros < 0) + template.format(**clock_fields(abs(micros)))

    return [None if np.isnan(value) else written(value) for value in seconds.tolist()]


def counts_minutes(template: str) -> bool:
    """Whether two parts are minutes and seconds."""
    return "{minutes" in template


def resolution(template: str) -> int:
    """The microseconds between neighbouring values that a template can write."""
    if digits := re.search(r"fraction:\.(\d)", template):
        return int(10 ** max(0, 6 - int(digits[1])))
    return 10**6 * (1 if "{second" in template else 60 if "{minute" in template else DAY)


def clock_fields(micros: int) -> dict[str, int | str]:
    seconds, fraction = divmod(micros, 10**6)
    minutes, second = divmod(seconds, 60)
    hour, minute = divmod(minutes, 60)
    half = "p" if hour % 24 >= 12 else "a"
    return {
        "hour": hour,
        "hour12": hour % 12 or 12,
        "half": half,
        "HALF": half.upper(),
        "minute": minute,
        "minutes": minutes,
        "second": second,
        "fraction": f"{fraction:06}000",
    }
