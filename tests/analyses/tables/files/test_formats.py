"""Encodings, formats other than CSV, and formulas in workbooks."""

import codecs
import gzip
import os
import threading
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from pyarrow import feather

from statenc import InputError, open_table, read_table

TABLE = pd.DataFrame({"town": ["Köln", np.nan, "Bern"], "x": [0.1, np.nan, 2.5], "n": [1, 2, 3]})


def written(file, data):
    file.write_bytes(data.encode() if isinstance(data, str) else data)
    return file


@pytest.mark.parametrize(
    ("town", "encoding"),
    [
        ("東京", "shift_jis"),
        ("Łódź", "cp1250"),
        ("Köln", "latin-1"),
        ("Köln", "cp1252"),
        ("Köln", "mac_roman"),
        ("Köln", "cp500"),
        ("서울", "cp949"),
        ("Bern", "utf-16-le"),
        ("Köln", "utf-16-be"),
        ("Köln", "utf-32"),
        ("Köln", "utf-32-be"),
    ],
)
def test_another_encoding_must_be_named(tmp_path, town, encoding):
    file = written(tmp_path / "t.csv", ("town,x\n" + f"{town},1\n" * 3).encode(encoding))
    assert read_table(file, encoding=encoding).town.tolist() == [town] * 3
    with pytest.raises(InputError, match=r"option encoding.*cp1252.*shift_jis"):
        read_table(file)


@pytest.mark.parametrize("given", [None, "utf-16", "cp1252", "utf-8-sig"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_settles_the_encoding(tmp_path, encoding, given):
    file = written(tmp_path / "t.csv", ("\ufeff" + TABLE.to_csv(index=False)).encode(encoding))
    source = open_table(file, encoding=given)
    assert_frame_equal(source.read(), TABLE)
    assert (codecs.lookup(source.text.encoding).name, source.text.bom) == (encoding, True)


def test_a_late_byte_is_not_passed_over(tmp_path):
    file = written(tmp_path / "t.csv", b"town,x\n" + b"Bern,1\n" * 20_000 + b"K\xf6ln,2\n")
    with pytest.raises(InputError, match="option encoding"):
        open_table(file)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=written, args=(pipe, TABLE.to_csv(index=False)), daemon=True).start()
    source = open_table(pipe)
    assert_frame_equal(source.read(), TABLE)
    assert "".join(next(source.text.records()).texts) == TABLE.to_csv(index=False)


@pytest.mark.parametrize("name", ["t.jsonl", "t.NDJSON", "t.jsonl.gz", "t.feather", "t.arrow"])
def test_json_lines_and_feather(tmp_path, name):
    if "json" in name.lower():
        TABLE.to_json(tmp_path / name, orient="records", lines=True)
    else:
        TABLE.to_feather(tmp_path / name)
    assert_frame_equal(read_table(tmp_path / name), TABLE)
    assert_frame_equal(open_table(tmp_path / name).read(), TABLE)
    assert read_table(tmp_path / name, na_values=2).n.isna().tolist() == [False, True, False]


def test_json_lines_keep_codes_and_long_numbers(tmp_path):
    text = f'{{"zip": "08123", "id": {2**60 + 1}, "on": "01/02/2024", "sold_at": 1700000000}}\n\n'
    text += '{"zip": "10001", "id": null, "sold_at": 1700000001, "tags": ["a"]}\n'
    table = read_table(written(tmp_path / "t.jsonl", text), dayfirst=True)
    assert table.zip.tolist() == ["08123", "10001"]
    assert table.sold_at.tolist() == [1700000000, 1700000001]
    assert (table.id[0], table.on[0], table.tags[1]) == (2**60 + 1, pd.Timestamp(2024, 2, 1), ["a"])


def test_feather_keeps_categories_and_long_numbers(tmp_path):
    levels = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    feather.write_feather(pa.table({"id": [2**60 + 1, None], "k": levels}), tmp_path / "t.feather")
    table = read_table(tmp_path / "t.feather")
    assert (table.id[0], table.k.dtype) == (2**60 + 1, levels.dtype)


def test_stata_keeps_value_labels(tmp_path):
    labels = {"n": {1: "never", 2: "often", 3: "always"}}
    TABLE[["x", "n"]].to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
    table = read_table(tmp_path / "t.dta")
    assert table.n.tolist() == list(table.n.cat.categories) == ["never", "often", "always"]
    assert table.x.equals(TABLE.x)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.sav", "SPSS"),
        ("t.sas7bdat", "SAS"),
        ("t.RData", "R data"),
        ("t.hdf5", "HDF5"),
        ("t.orc", "ORC"),
        ("t.sqlite", "SQLite"),
        ("t.html", "HTML"),
        ("t.json.gz", "JSON"),
        ("t.tar.gz", "archive"),
        ("t.dta.gz", "Stata.*unpack"),
        *[(f"t.{suffix}", "Cannot read") for suffix in ("jsonl", "feather", "dta")],
    ],
)
def test_other_formats_are_never_parsed_as_csv(tmp_path, name, message):
    data = b"a,b\n1,2\n"
    file = written(tmp_path / name, gzip.compress(data) if name.endswith("gz") else data)
    for read in (read_table, open_table):
        with pytest.raises(InputError, match=message):
            read(file)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"a": 1, "b": 2}\n' * 3, "JSON.*jsonl"), ("<!DOCTYPE html>\n<p>a,b\n1,2", "HTML")],
)
def test_a_format_under_another_name_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(written(tmp_path / "t.csv", text))


def workbook(folder, saved):
    """Its second column has formulas, whose XML ends in each of `saved`."""
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, "=A2*2"], [2, "=A3*2"]):
        book.active.append(row)
    book.save(folder / "draft.xlsx")
    with (
        zipfile.ZipFile(folder / "draft.xlsx") as draft,
        zipfile.ZipFile(folder / "t.xlsx", "w") as final,
    ):
        for name in draft.namelist():
            xml = draft.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            for row, value in zip((2, 3), saved, strict=True):
                kind = ' t="str"' * (value == "")
                cell = f'"B{row}"{{}}><f>A{row}*2</f><v>{{}}</v>'
                xml = xml.replace(cell.format("", ""), cell.format(kind, value or ""))
            final.writestr(name, xml)
    return folder / "t.xlsx"


@pytest.mark.parametrize("saved", [(None, None), ("2", None), ("0", "0")])
def test_a_formula_with_no_saved_value_is_not_a_blank(tmp_path, saved):
    with pytest.raises(InputError, match=r"Cell B\d .* formula with no saved value"):
        read_table(workbook(tmp_path, saved))


@pytest.mark.parametrize(("saved", "y"), [(("0", "4"), [0, 4]), (("2", ""), [2, np.nan])])
def test_formulas_give_their_saved_values(tmp_path, saved, y):
    assert_frame_equal(read_table(workbook(tmp_path, saved)), pd.DataFrame({"x": [1, 2], "y": y}))
