import bz2
import gzip
import lzma
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

from statenc.analyses.tables.files import limits
from statenc.analyses.tables.files.open import read_table
from statenc.analyses.tables.schema import Schema
from statenc.ppl_models.errors import InputError

CLEAN = "town,mass,rate\nKöln,1250.5,-0.5\nBern,980,\nKöln,2000,0.25\n"
GERMAN = "town;mass;rate\nKöln;1250,5;-0,5\nBern;980;\nKöln;2000;0,25\n"
TABLE = pd.DataFrame(
    {"town": ["Köln", "Bern", "Köln"], "mass": [1250.5, 980, 2000], "rate": [-0.5, np.nan, 0.25]}
)
MESSY = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",\n", ",NA\n").replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1250", "1.250").replace("2000", "2.000"),
    "thousands spaces": GERMAN.replace("1250", "1\u00a0250"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "minus sign": CLEAN.replace("-", "−"),
    "brackets": CLEAN.replace("-0.5", "(0.5)"),
    "marker": CLEAN.replace(",\n", ",***\n"),
    "short row": CLEAN.replace(",\n", "\n"),
    "title": "Towns\n\n" + CLEAN,
    "details": "Exported by,Ana\nOn,2024-01-31\n" + CLEAN,
    "title and note": "Towns of 2024\n" + GERMAN + "Source: a survey\n",
    "group names": ",Measures,\n" + CLEAN,
    "units": CLEAN.replace("rate\n", "rate\n,kg,m/s\n"),
    "units in brackets": GERMAN.replace("rate\n", "rate\n[name];[t];-\n"),
    "separator hint": "sep=;\n" + GERMAN,
    "total": CLEAN + "Total,4230.5,-0.25\n",
    "empty rows and columns": GERMAN.replace("\n", ";;\r\n") + ";;;;\r\n" * 3,
    "old Mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": GERMAN.replace("\n", "\r\n", 2),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("form", MESSY)
def test_a_messy_file_gives_the_clean_table(read, form):
    assert_frame_equal(read(MESSY[form]), TABLE)


@pytest.mark.parametrize("row", ["Bonn,kg,m/s", ",unknown,lost", ",kg,0.5", ",?,-", ",$12,5%"])
def test_a_first_row_that_could_be_data_is_not_taken_for_units(read, row):
    assert len(read(CLEAN.replace("rate\n", f"rate\n{row}\n"), header=0)) == 4


def test_a_clean_file_reads_as_in_pandas(penguins_file, penguins):
    assert_frame_equal(read_table(penguins_file), penguins)


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files(read, suffix, codec):
    packed = codec.compress(GERMAN.encode())
    assert_frame_equal(read(packed, f"a [1]*.csv.{suffix}"), TABLE)
    with pytest.raises(InputError, match="Cannot read"):
        read(packed[:-12], f"cut.csv.{suffix}")


def test_decompressed_size_is_limited(read, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", CLEAN)
    assert_frame_equal(read_table(tmp_path / "table.zip"), TABLE)
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(gzip.compress(b"1,2\n" * 1000), "table.csv.gz")


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('a,b\n"x, ""y""","1\r\n2"\n', {}, {"a": ['x, "y"'], "b": ["1\r\n2"]}),
        ("a;b\nx, y, z;1\nu, v, w;2\n", {}, {"a": ["x, y, z", "u, v, w"], "b": [1, 2]}),
        ("a,b\nx;y,1\nu;v,2\n", {}, {"a": ["x;y", "u;v"], "b": [1, 2]}),
        ("x, mm;y, mm\n1,5;2,5\n3,5;4,5\n", {}, {"x, mm": [1.5, 3.5], "y, mm": [2.5, 4.5]}),
        (
            "Us, 2024\n\na;b;c\nx, y;u;1\nx, z;v;2\nNote: a, b\n",
            {},
            {"a": ["x, y", "x, z"], "b": ["u", "v"], "c": [1, 2]},
        ),
        ("x\n1,5\n2,25\n", {}, {"x": [1.5, 2.25]}),
        ("town\nNew York\nBern\n", {}, {"town": ["New York", "Bern"]}),
        ("5.1,a\n4.9,a\n", {}, {0: [5.1, 4.9], 1: ["a", "a"]}),
        ("1,2,3\n4,5,6\n", {}, {0: [1, 4], 1: [2, 5], 2: [3, 6]}),
        ("0,1\n7,5\n", {}, {"0": [7], "1": [5]}),
        ("k,1990,2000,2010\na,3,1,2\n", {}, {"k": ["a"], "1990": [3], "2000": [1], "2010": [2]}),
        ("t\n\n7,8\n1,2\n", {"header": 2}, {"7": [1], "8": [2]}),
        ("a,b\nc,d\n", {"header": None}, {0: ["a", "c"], 1: ["b", "d"]}),
        (",a\n0,5\n1,6\n", {}, {"Unnamed: 0": [0, 1], "a": [5, 6]}),
        ("a\tb\nr\t1\t2\ns\t3\t4\n", {}, {"Unnamed: 0": ["r", "s"], "a": [1, 3], "b": [2, 4]}),
        ("a,,c\nx,y,z\nx,v,w\n", {}, {"a": ["x", "x"], "Unnamed: 1": ["y", "v"], "c": ["z", "w"]}),
        ("a,a,a.1\n1,2,3\n", {}, {"a": [1], "a.2": [2], "a.1": [3]}),
        ("zip,ok\n08123,TRUE\n10001,false\n", {}, {"zip": ["08123", "10001"], "ok": [True, False]}),
        ("a,b\nNone,-\nNa,+\n", {}, {"a": ["None", "Na"], "b": ["-", "+"]}),
        ("t,v\n18.00.00,1.2.10\n", {}, {"t": ["18.00.00"], "v": ["1.2.10"]}),
        ("a;b\n1.234;1\n", {"decimal": ","}, {"a": [1234], "b": [1]}),
        ("a;b\n1.234;1\n", {"decimal": "."}, {"a": [1.234], "b": [1]}),
        ("a;b\n1.234;0,5\n", {}, {"a": [1234], "b": [0.5]}),
        ("a\tb\n1.234\t1\n", {}, {"a": [1.234], "b": [1]}),
        ("a\n" + "".join(f"{i} kg\n" for i in range(12)), {}, {"a": list(range(12))}),
        (
            "a;b\n-200,0;x\n1,5;-200\n",
            {"na_values": -200},
            {"a": [np.nan, 1.5], "b": ["x", np.nan]},
        ),
        ("a,b\n9,9\n1,1\n", {"na_values": {"a": ["9"]}}, {"a": [np.nan, 1], "b": [9, 1]}),
        ("a,b\nЮг,1\n".encode("cp1251"), {"encoding": "cp1251"}, {"a": ["Юг"], "b": [1]}),
    ],
)
def test_cells(read, text, options, expected):
    assert_frame_equal(read(text, **options), pd.DataFrame(expected), check_column_type=False)


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d.%m.%y",
        "%m/%d/%y",
        "%d %b %Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%d/%m/%Y %H:%M",
        "%Y-%m-%dT%H:%M:%S",
    ],
)
def test_date_spellings(read, layout):
    dates = [datetime(2024, 2, 1), datetime(2024, 1, 31), datetime(1999, 12, 5)]
    text = "when,n\n" + "".join(f'"{date:{layout}}",1\n' for date in dates) + "-,1\n"
    assert read(text).when.tolist() == [*dates, pd.NaT]


def test_the_order_of_day_and_month_can_be_given(read):
    text = "when\n01/02/2024\n2024-03-04\n"
    assert read(text, dayfirst=True).when.dt.month.tolist() == [2, 3]
    assert read(text, dayfirst=False).when.dt.month.tolist() == [1, 3]


def test_offsets_from_utc_are_applied(read):
    text = "when\n2024-01-01T12:00:00+01:00\n2024-07-01T12:00:00+02:00\n"
    assert read(text).when.dt.hour.tolist() == [11, 10]


def test_an_unreadable_number_is_named_and_can_be_blanked(read):
    text = "a;b\n" + "".join(f"{i},5;{i % 7}\n" for i in range(30)) + "<0,1;3\n"
    with pytest.raises(InputError, match=r"'a' holds numbers but also '<0,1'.*na_values"):
        Schema.infer(read(text))
    assert read(text, na_values="<0,1").a.sum() == 450


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (" \n\n", {}, "is empty"),
        (",,\n,,\n", {}, "is empty"),
        ("a,b\n", {}, "no rows of data"),
        (CLEAN, {"header": 9}, "no rows of data"),
        ("a;b\n1,234;1\n", {}, "'1,234' could have decimals or thousands.*decimal"),
        ("when\n01/02/2024\n", {}, "'01/02/2024' could have the day or the month first.*dayfirst"),
        ("when\n13/02/2024\n02/13/2024\n", {}, "spell all its dates one way"),
        ("400,410,420\n3,1,2\n", {}, "could be column names or data.*header"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, "Row 3 .* more cells"),
        ("a,b\n" + "1,2\n" * 300 + "1,2,3,4\n", {}, "line 302"),
        ('a,b\n1,"2\n3,4\n', {}, "open quote"),
        (bytes(range(256)) * 20, {}, "not text.*encoding"),
        (CLEAN, {"encoding": "ascii"}, "not text in ascii"),
        (CLEAN, {"encoding": "klingon"}, "not text in klingon"),
        (CLEAN, {"sep": "ab"}, "sep must be one character"),
        (CLEAN, {"decimal": ";"}, "decimal must be"),
        (CLEAN, {"na_values": {"age": 0}}, "'age', which is not a column"),
        (CLEAN, {"name": "table.pkl"}, "Cannot read .pkl"),
        *[
            (CLEAN, {"name": f"t.{s}"}, "Cannot read")
            for s in ("xlsx", "parquet", "npy", "npz", "gz", "zip")
        ],
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_a_path_must_be_a_file(tmp_path):
    with pytest.raises(InputError, match="There is no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path)


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    day = datetime(2024, 2, 1)
    for row in (["Survey"], [], [None, "x", "day"], [None, 1.234, day], [None, "#N/A", day]):
        book.active.append(row)
    book.create_sheet("more")
    book.save(path)
    assert_frame_equal(read_table(path), pd.DataFrame({"x": [1.234, np.nan], "day": day}))
    book["more"].append(["y"])
    book["more"].append([3])
    book.save(path)
    with pytest.raises(InputError, match=r"Sheet, more.*option sheet"):
        read_table(path)
    assert [read_table(path, sheet=s).y.item() for s in ("more", 1, "1")] == [3, 3, 3]


def test_parquet(tmp_path):
    TABLE.set_index("town").to_parquet(tmp_path / "table.parquet")
    assert_frame_equal(read_table(tmp_path / "table.parquet"), TABLE)
    assert read_table(tmp_path / "table.parquet", na_values=980).mass.isna().sum() == 1


def test_image_archives_are_stacked_with_their_labels(tmp_path):
    images = np.arange(72, dtype="uint8").reshape(6, 3, 4)
    parts = {"x_test": images[3:], "y_test": [3, 4, 5], "y_train": [0, 1, 2], "x_train": images[:3]}
    np.savez_compressed(tmp_path / "set.npz", **parts)
    frame = read_table(tmp_path / "set.npz")
    assert frame.label.tolist() == [0, 1, 2, 3, 4, 5]
    assert_array_equal(Schema.infer(frame).to_array(frame), images)
    assert read_table(tmp_path / "set.npz", key="x_test").label.tolist() == [3, 4, 5]


def test_other_arrays(tmp_path):
    np.save(tmp_path / "column.npy", [1.5, 2.5])
    assert_array_equal(read_table(tmp_path / "column.npy"), [[1.5], [2.5]])
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csr_array(np.eye(3)))
    assert_array_equal(read_table(tmp_path / "sparse.npz"), np.eye(3))
    np.savez(tmp_path / "two.npz", rows=np.eye(3), centres=np.ones((2, 3)))
    with pytest.raises(InputError, match=r"rows \(3, 3\), centres \(2, 3\).*option key"):
        read_table(tmp_path / "two.npz")


@pytest.mark.parametrize(("save", "name"), [(np.save, "objects.npy"), (np.savez, "objects.npz")])
def test_objects_are_never_unpickled(tmp_path, save, name):
    save(tmp_path / name, np.array([[{}, {}]], dtype=object))
    with pytest.raises(InputError, match="pickl"):
        read_table(tmp_path / name)
