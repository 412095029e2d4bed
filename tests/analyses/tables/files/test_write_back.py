"""A file comes back from `impute` and `--keep` as it was typed."""

import csv
import datetime
import decimal
import gzip
import io
import random
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import statenc
from statenc.analyses.cli import main
from statenc.analyses.tables.files import limits

HOLE = "\x01"  # where a generated file has a blank that is to be filled
TOWNS = ["Köln", "São Paulo", 'Le "Havre"', "Paris, Texas; USA"]
UNFITTED = {  # as typed, and as it must come back
    "+44 20 7946 0958": "+44 20 7946 0958",
    "-12,5": "-12,5",
    "-5%": "-5%",
    "-": "-",
    "007": "007",
    "NULL": "NULL",
    "": "",
    "two\nlines": "two\nlines",
    "'=1+1": "'=1+1",
    "=1+1": "'=1+1",
    "-2+3": "'-2+3",
    "@SUM(A1)": "'@SUM(A1)",
    "-1,2+cmd|' /C calc'!A0": "'-1,2+cmd|' /C calc'!A0",
}


def run(*words):
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    return stop.value.code


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "size": rng.normal(0, 30, 80).round(2),
            "share": rng.integers(10, 90, 80),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 80), "D"),
            "town": rng.choice(TOWNS, 80, p=[0.7, 0.1, 0.1, 0.1]),
        }
    )
    return statenc.GaussianMixture(1, "diag", n_init=1, random_state=0).fit(table)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(folder := tmp_path_factory.mktemp("written") / "model")
    return folder


def generated(rng):
    """A file's text, its encoding, and a pattern for the text that must come back."""
    sep, end = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    mark = "," if sep == ";" else rng.choice(".,")
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    dates, percent = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%d.%m.%Y", "%d %b %Y"]), rng.choice("% ")
    blank, always = rng.choice(["", "NA", "?", "N/A"]), rng.random() < 0.3

    def typed(cell):
        needed = re.search(f'[{sep}"\n]', cell)
        return '"' + cell.replace('"', '""') + '"' if always or needed else cell

    filled = [
        rf"-?\d+[{mark}]\d\d",
        rf"\d\d{percent.strip()}",
        re.sub("%[dm]", r"\\d\\d", dates).replace("%Y", "2024").replace("%b", "[A-Z][a-z]{2}"),
        "Köln",
    ]
    lines, patterns, total = [], [], 0.0

    def add(cells, back=None):
        lines.append(sep.join(typed(blank if cell == HOLE else cell) for cell in cells))
        wanted = [
            (f'"{filled[j - 1]}"' if always or (j == 1 and sep == mark) else filled[j - 1])
            if cell == HOLE
            else re.escape(typed(cell))
            for j, cell in enumerate(back or cells)
        ]
        patterns.append(re.escape(sep).join(wanted))

    if rng.random() < 0.5:
        add(["Survey of towns", *[""] * rng.choice([0, 4])])
        add([""] * rng.choice([1, 5]))
    add(["remark", "size", "share", "day", "town"])
    for row in range(rng.randint(40, 70)):
        size, day = (
            round(rng.gauss(0, 30), 2),
            datetime.date(2024, rng.randint(1, 9), 13 + row % 15),
        )
        cells = [f"{size:.2f}".replace(".", mark), f"{rng.randint(10, 89)}{percent}"]
        cells += [day.strftime(dates), rng.choice(TOWNS)]
        cells = [HOLE if row > 2 and rng.random() < 0.1 else cell for cell in cells]
        remark = rng.choice(list(UNFITTED))
        if row == 20:
            remark, cells = blank, [HOLE] * 4
        if row == 25 and not always:
            add([])
        total += size * (cells[0] != HOLE)
        add([remark, *cells], [UNFITTED.get(remark, remark), *cells])
    add(["last", f"0{mark}00", f"50{percent}", day.strftime(dates), "Köln"])
    if rng.random() < 0.5:
        add(["Total", f"{total:.2f}".replace(".", mark), "", "", ""])
    if rng.random() < 0.5:
        add([])
        add(["Source: the towns themselves"])
    for _ in range(rng.choice([0, 0, 2])):
        add([""] * 5)
    closing = rng.choice([end, ""])
    return end.join(lines) + closing, encoding, end.join(patterns) + closing


@pytest.mark.parametrize("seed", range(40))
def test_a_file_comes_back_byte_for_byte_outside_its_blanks(model, tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    text, encoding, pattern = generated(rng)
    (tmp_path / "in.csv").write_bytes(data := text.encode(encoding))
    if seed % 2:
        monkeypatch.setattr(limits, "SMALL_BYTES", size := rng.choice([1000, 2500, 4000]))
        monkeypatch.setattr(limits, "BLOCK_BYTES", size)
    source = statenc.open_table(
        tmp_path / "in.csv", encoding="cp1252" * (encoding == "cp1252") or None
    )
    model.impute(source, out=tmp_path / "out.csv")
    written = (tmp_path / "out.csv").read_bytes()
    assert written[:4] == data[:4]
    assert written.decode(encoding).encode(encoding) == written
    assert re.fullmatch(pattern, written.decode(encoding))


REPORT = (
    "Towns;;;;\r\n"
    "id;size;share;day;town\r\n"
    '007;1,50;20%;13.02.2024;"Köln"\r\n'
    "\r\n"
    "=A1;2,25;;14.02.2024;São\tPaulo\r\n"
    "+4420794609;-3,00;40%;15.02.2024;Köln\r\n"
    "Total;0,75;;;\r\n"
    "Source: a survey\r\n"
    ";;;;"
)


@pytest.fixture
def report(tmp_path):
    (path := tmp_path / "report.csv").write_bytes(REPORT.encode("cp1252"))
    return [path, "--encoding", "cp1252"]


def masked(data):
    return re.sub(r"(?<=[;\t])(?!20%|40%)\d\d%", "#", data.decode("cp1252"))


def test_standard_output_has_the_inputs_encoding(saved, report, capfdbinary):
    assert run("impute", saved, *report) == 0
    assert masked(capfdbinary.readouterr().out) == REPORT.replace("=A1;2,25;", "'=A1;2,25;#")


def test_a_tsv_name_changes_only_the_separator(saved, report, tmp_path):
    assert run("impute", saved, *report, "--out", tmp_path / "out.tsv.gz") == 0
    expected = REPORT.replace("=A1;2,25;", "'=A1;2,25;#").replace("São\tPaulo", '"São\tPaulo"')
    written = gzip.decompress((tmp_path / "out.tsv.gz").read_bytes())
    assert masked(written) == expected.replace(";", "\t")


def test_draws_repeat_the_rows_and_nothing_else(saved, report, tmp_path):
    assert run("impute", saved, *report, "--draws", 2, "--out", tmp_path / "out.csv") == 0
    lines = (tmp_path / "out.csv").read_bytes().decode("cp1252").split("\r\n")
    assert lines[:2] == ["Towns;;;;;", "draw;id;size;share;day;town"]
    assert [line[:6] for line in lines[2:10]] == [
        start.replace("#", draw) for draw in "12" for start in ("#;007;", "", "#;'=A1", "#;+442")
    ]
    assert lines[10:] == [";Total;0,75;;;", "Source: a survey", ";;;;;"]


def test_kept_cells_lie_beside_answers_with_the_files_decimal_mark(model, saved, report, tmp_path):
    assert run("explain", saved, *report, "--keep", "id,size", "--out", tmp_path / "out.csv") == 0
    rows = list(csv.reader(io.StringIO((tmp_path / "out.csv").read_text("cp1252")), delimiter=";"))
    assert [row[:2] for row in rows] == [
        ["Towns", ""],
        ["id", "size (kept)"],
        ["007", "1,50"],
        [],
        ["'=A1", "2,25"],
        ["+4420794609", "-3,00"],
        ["Total", "0,75"],
        ["Source: a survey"],
        ["", ""],
    ]
    expected = model.explain(statenc.read_table(report[0], encoding="cp1252"))
    assert rows[1][2:] == list(expected)
    cells = [
        [cell.translate({44: ".", 46: "!"}) or "nan" for cell in rows[j][2:]] for j in (2, 4, 5)
    ]
    assert_allclose(np.array(cells, float), expected)


def test_a_total_keeps_its_label_when_that_column_is_not_kept(saved, report, capfdbinary):
    assert run("encode", saved, *report, "--keep", "SIZE") == 0
    lines = capfdbinary.readouterr().out.decode("cp1252").split("\r\n")
    assert (lines[1], lines[2], lines[6]) == ("size;z1", "1,50;1,0", "0,75;Total")


def test_runs_of_spaces_and_short_rows_are_kept(model, tmp_path):
    text = " size  share  day  town\n 1.50  20  2024-02-13  Köln\n-2.25  NA   2024-02-14\n"
    (tmp_path / "in.txt").write_text(text, "utf-8")
    model.impute(statenc.open_table(tmp_path / "in.txt", sep=" "), out=tmp_path / "out.txt")
    pattern = text.replace("NA", r"\d\d").replace("14\n", "14 Köln\n")
    assert re.fullmatch(pattern, (tmp_path / "out.txt").read_text("utf-8"))


def test_a_value_that_the_encoding_lacks_is_named(saved, tmp_path, capsys):
    text = "size,share,day,town\n1.5,20,2024-02-13,東京\n2.5,30,2024-02-14,\n"
    (tmp_path / "in.csv").write_text(text, "shift_jis")
    out = ["--out", tmp_path / "out.csv"]
    assert run("impute", saved, tmp_path / "in.csv", "--encoding", "shift_jis", *out) == 2
    assert "cannot hold the value 'Köln'" in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


def test_a_workbook_keeps_its_title_codes_and_total(model, tmp_path):
    book = openpyxl.Workbook()
    rows = [["Towns"], ["id", "size", "share", "day", "town"]]
    rows += [
        [f"00{j}", j + 0.5, 20 + j, f"2024-02-1{j}", None if j == 1 else "Köln"] for j in range(4)
    ]
    for row in [*rows, ["Total", 8]]:
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    model.impute(tmp_path / "in.xlsx", out=tmp_path / "out.csv")
    lines = [line.rstrip(",") for line in (tmp_path / "out.csv").read_text("utf-8").splitlines()]
    assert lines[::3] == ["Towns", "001,1.5,21,2024-02-11,Köln", "Total,8"]


@pytest.fixture
def stored():
    return pa.table(
        {
            "id": pa.array([2**60 + 1, None, 3] * 20),
            "code": ["1,50", " 2,5", None] * 20,
            "size": pa.array([decimal.Decimal("1.50"), None, decimal.Decimal("-2.25")] * 20),
            "share": pa.array([None, 20, 30] * 20, pa.int16()),
            "day": ["13/02/2024", "14/02/2024", None] * 20,
            "town": pa.array(["São Paulo", None, "São Paulo"] * 20).dictionary_encode(),
            "tags": [[1], None, []] * 20,
        }
    )


@pytest.mark.parametrize("size", [10**6, 2000])
def test_parquet_keeps_its_types_and_cells(model, stored, tmp_path, monkeypatch, size):
    monkeypatch.setattr(limits, "SMALL_BYTES", size)
    monkeypatch.setattr(limits, "BLOCK_BYTES", size)
    pq.write_table(stored, tmp_path / "in.parquet", row_group_size=25)
    model.impute(tmp_path / "in.parquet", out=tmp_path / "out.parquet")
    filled = pq.read_table(tmp_path / "out.parquet")
    assert filled.schema == pq.read_schema(tmp_path / "in.parquet")
    for name, before in stored.to_pydict().items():
        after = filled[name].to_pylist()
        assert (None in after) == (name in ("id", "code", "tags"))
        assert [
            old if old is None else new for old, new in zip(before, after, strict=True)
        ] == before
    assert re.fullmatch(r"\d\d/\d\d/2024", filled["day"][2].as_py())


def test_parquet_as_text_keeps_whole_numbers_and_folder_keys(saved, stored, tmp_path, capsys):
    (folder := tmp_path / "table" / "year=2024").mkdir(parents=True)
    pq.write_table(stored, folder / "part-0.parquet")
    assert run("encode", saved, folder.parent, "--keep", "year,id,share,code") == 0
    assert capsys.readouterr().out.splitlines()[:3] == [
        "year,id,share,code,z1",
        f'2024,{2**60 + 1},,"1,50",1.0',
        '2024,,20," 2,5",1.0',
    ]


def test_a_known_sum_holds_among_the_decimals_that_are_written(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(50, 5, (200, 1)) + rng.normal(size=(200, 3)), columns=[*"abc"])
    table = table.round(1).assign(total=lambda parts: parts.sum(axis=1).round(1))
    model = statenc.GaussianMixture(1, "full", n_init=1).fit(table)
    table.mask(rng.random(table.shape) < 0.5).to_csv(tmp_path / "in.csv", index_label="row")
    model.impute(tmp_path / "in.csv", out=tmp_path / "out.csv")
    filled = pd.read_csv(tmp_path / "out.csv")
    assert_allclose(filled.a + filled.b + filled.c, filled.total)
