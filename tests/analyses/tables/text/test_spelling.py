"""A column's spelling does not depend on its blocks, and writes values back as they were typed."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_series_equal

from statenc import InputError
from statenc.analyses.tables.text.evidence import Evidence
from statenc.analyses.tables.text.spelling import decide

N = 400
GERMAN = str.maketrans(",.", ".,")


def arrow(cells):
    return pa.array(cells, pa.large_string())


def spelled(cells, size=None, name="c", **options):
    evidence, cells = Evidence(), arrow(cells)
    for start in range(0, len(cells), size or len(cells)):
        evidence.add(cells[start : start + (size or len(cells))])
    return decide({name: evidence}, **options)[name]


def parsed(cells, **options):
    return pd.Series(spelled(cells, **options).parse(arrow(cells)))


def amounts(rng):
    return (rng.normal(0, 30, N) ** 3).round(2) + 0.0


def wholes(rng):
    return amounts(rng).round() + 0.0


def days(rng):
    return pd.Timestamp("1990-01-01") + pd.to_timedelta(rng.integers(0, 12_000, N), "D")


def minutes(rng):
    return days(rng) + pd.to_timedelta(rng.integers(0, 1440, N), "min")


def instants(rng):
    return minutes(rng).tz_localize("UTC")


def spans(rng):
    return pd.to_timedelta(rng.integers(0, 200_000, N), "s")


def times(rng):
    return pd.to_timedelta(rng.integers(0, 1440, N), "min")


def clock(time, layout):
    return f"{pd.Timestamp(0) + time:{layout}}"


FORMS = {
    "plain": (amounts, "{:.2f}".format),
    "shortest": (amounts, lambda x: f"{x:.2f}".rstrip("0").rstrip(".")),
    "whole": (wholes, "{:.0f}".format),
    "signed": (amounts, "{:+.2f}".format),
    "decimal comma": (amounts, lambda x: f"{x:.2f}".translate(GERMAN)),
    "grouped": (amounts, "{:,.2f}".format),
    "grouped by points": (amounts, lambda x: f"{x:,.2f} €".translate(GERMAN)),
    "grouped by spaces": (wholes, lambda x: f"{x:,.0f}".replace(",", "\u202f")),
    "Swiss": (amounts, lambda x: f"{x:,.2f} CHF".replace(",", "'")),
    "percent": (amounts, "{:.2f}%".format),
    "dollars": (amounts, lambda x: f"{'-' * int(x < 0)}${abs(x):,.2f}"),
    "accounts": (amounts, lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}"),
    "minus sign": (amounts, lambda x: f"{x:.2f} kg".replace("-", "−")),
    "scientific": (lambda rng: wholes(rng) % 1000 * 100, "{:.3E}".format),
    "ISO": (days, "{:%Y-%m-%d}".format),
    "day first": (days, "{:%d.%m.%Y}".format),
    "short year": (days, "{:%d/%m/%y}".format),
    "American": (days, lambda d: f"{d.month}/{d.day}/{d.year}"),
    "month's name": (days, lambda d: f"{d:%B} {d.day}, {d.year}"),
    "Oracle": (days, lambda d: f"{d:%d-%b-%y}".upper()),
    "with a time": (minutes, "{:%d/%m/%Y %H:%M}".format),
    "with AM": (minutes, lambda d: f"{d.month}/{d.day}/{d:%y} {d.hour % 12 or 12}:{d:%M %p}"),
    "Zulu": (instants, "{:%Y-%m-%dT%H:%M:%S}.000Z".format),
    "offset": (instants, lambda d: d.tz_convert("-03:30").isoformat(timespec="minutes")),
    "duration": (spans, lambda t: f"{t // pd.Timedelta('1h'):02}:{clock(t, '%M:%S')}"),
    "time": (times, lambda t: clock(t, "%H:%M")),
    "time with PM": (times, lambda t: clock(t, "%I:%M %p").lstrip("0")),
    "lap": (lambda rng: spans(rng) / 100, lambda t: clock(t, "%M:%S.%f")[:-4]),
    "truth": (lambda rng: rng.random(N) < 0.5, lambda b: str(b).upper()),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", FORMS)
def test_values_are_read_and_written_as_the_column_types_them(form, seed):
    rng, (draw, write) = np.random.default_rng(seed), FORMS[form]
    known, new = pd.Series(draw(rng)), pd.Series(draw(rng))
    cells = [*map(write, known), ""]
    spelling = spelled(cells, size=int(rng.integers(5, 100)))
    assert spelling == spelled(cells)
    assert pd.Series(spelling.parse(arrow(cells)))[:-1].tolist() == known.tolist()
    written = spelling.format(new)
    assert written == list(map(write, new))
    assert pd.Series(spelling.parse(arrow(written))).tolist() == new.tolist()


@pytest.mark.parametrize(
    ("cells", "values", "expected"),
    [
        (["1.25", "3.50"], [2.34567, np.nan, 7.0], ["2.35", "", "7.00"]),
        (["1.25", "3.50"], [0.000123456], ["0.000123456"]),
        (["1.25", "3.50"] * 10, [-0.001], ["0.00"]),
        (["1", "3"], [2.0, 2.3456789], ["2", "2.34568"]),
        (["250.00", "250.10", "401.9"], [250.0, 250.1, 401.9], ["250.00", "250.10", "401.9"]),
        (["TRUE", ""], [False], ["FALSE"]),
        (["true", "false"], [1.0, 0.0], ["true", "false"]),
        (["male", "male", "Male", "FEMALE"], ["Male", "Female", "X"], ["male", "FEMALE", "X"]),
        (["AA", "AA"], ["Aa", "aa"], ["Aa", "aa"]),
        (["13/01/2024"], [pd.Timestamp("2024-03-04 18:00")], ["05/03/2024"]),
        (["09:30", "10:00"], [pd.Timedelta("9h 44min 40s")], ["09:45"]),
    ],
)
def test_filled_cells(cells, values, expected):
    assert spelled(cells).format(pd.Series(values)) == expected


def test_an_empty_column_is_filled_with_its_tables_decimal_mark():
    assert spelled(["", ""], usual=",").format(pd.Series([2.5])) == ["2,5"]


@pytest.mark.parametrize("last", ["2.5", "", "-", "007", "oops", "1,234.5", "9007199254740993"])
def test_a_late_cell_decides_for_every_block(last):
    cells = [*map(str, range(2000)), last]
    spelling = spelled(cells, size=300)
    assert_series_equal(pd.Series(spelling.parse(arrow(cells)[:10])), parsed(cells)[:10])


@pytest.mark.parametrize(
    ("others", "code"),
    [
        ("ZA BW", True),
        ("EU", True),
        ("EU Other Unknown", True),
        ("EMEA APAC", True),
        ("yes no", False),
        ("YES NO", False),
        ("OK NG", False),
        ("AA AG GG", False),
        ("Mg Cl", False),
        ("M F", False),
        ("10 20", False),
        ("", False),
    ],
)
def test_na_is_a_code_only_among_codes(others, code):
    assert parsed(["NA", *others.split()]).notna()[0] == code


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("born", range(1945, 1995)),
        ("DOB", range(1950, 1960)),
        ("date_of_birth", range(1960, 2020)),
        ("when", range(1945, 2006)),
        ("when", range(1995, 2033)),
        ("expiry", range(2020, 2060)),
        ("dueDate", range(2024, 2055)),
    ],
)
def test_the_century_of_two_digit_years(name, years):
    cells = [f"13/01/{year % 100:02}" for year in years]
    assert parsed(cells, name=name).dt.year.tolist() == list(years)


def test_no_birth_is_later_than_today():
    soon = pd.Timestamp.now().normalize() + pd.to_timedelta([-2, 2, 700], "D")
    dates = parsed(soon.strftime("%d-%b-%y").tolist(), name="birthday")
    assert (soon.year - dates.dt.year).tolist() == [0, 100, 100]


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["25:10:00", "0:00:07", "-"], [90_600, 7, np.nan]),
        (["12:00 AM", "12:30 pm", "3:05PM"], [0, 45_000, 54_300]),
        (["09:30", "17:00:15"], [34_200, 61_215]),
        (["59:30", "1:02:03"], [3570, 3723]),
        (["-0:30", "1:15"], [-1800, 4500]),
    ],
)
def test_durations_and_times(cells, seconds):
    np.testing.assert_array_equal(parsed(cells).dt.total_seconds(), seconds)


@pytest.mark.parametrize("cells", ["1:10 1:20 1:40 1:80", "16:10 4:3 16:9", "2:1 0:0", "1:20 1:50"])
def test_ratios_are_text(cells):
    assert parsed(cells.split()).tolist() == cells.split()


@pytest.mark.parametrize("usual", [".", ",", ""])
@pytest.mark.parametrize(("boxes", "most"), [(5, 2), (4, 3), (12, 2), (12, 4)])
def test_ticked_boxes_are_text(boxes, most, usual):
    rng = np.random.default_rng(0)
    ticked = [rng.choice(boxes, rng.integers(1, most + 1), replace=False) + 1 for _ in range(200)]
    for order in (sorted, list):
        cells = [",".join(map(str, order(answer))) for answer in ticked]
        assert parsed(cells, usual=usual).tolist() == cells


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ("2,5 3,75 1", {}),
        ("2,5 1 3", {"usual": ","}),
        ("2,5 1 3", {"decimal": ","}),
        ("1 1,5 2 2,5 3,5", {}),
        ("0,5 1 1,5 2", {"usual": "."}),
        (" ".join(f"{x / 10:g}".replace(".", ",") for x in range(10, 21)), {}),
        (" ".join(f"{x / 10:g}".replace(".", ",") for x in range(10, 61)), {}),
    ],
)
def test_decimal_commas_are_not_ticked_boxes(cells, options):
    expected = list(map(float, cells.replace(",", ".").split()))
    assert parsed(cells.split(), **options).tolist() == expected


def test_a_few_cells_that_could_be_either_need_the_option():
    with pytest.raises(InputError, match=r"'2,5' could be a number or a list.*decimal"):
        spelled(["1", "2,5", "3"], usual=".")
    assert parsed(["1", "2,5", "3"], decimal=".").tolist() == ["1", "2,5", "3"]
