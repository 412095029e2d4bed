import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from statenc.analyses.tables.files.formulas import is_formula
from statenc.analyses.tables.files.open import read_table
from statenc.analyses.tables.files.write import write_csv
from statenc.analyses.tables.schema import Schema
from statenc.ppl_models.errors import InputError


def cells(frame, **options):
    stream = io.StringIO()
    write_csv(frame, stream, **options)
    return list(csv.reader(io.StringIO(stream.getvalue())))


def test_formulas_stay_text_and_numbers_stay_numbers():
    frame = pd.DataFrame(
        {"=h": ["=1+1", "-5", None], "k": pd.Categorical(["@a", "+b", "c"]), "n": [-1.5, 2, 3]},
        pd.Index(["-x", "y", "z"], name="+i"),
    )
    assert cells(frame, index=True) == [
        ["'+i", "'=h", "k", "n"],
        ["'-x", "'=1+1", "'@a", "-1.5"],
        ["y", "-5", "'+b", "2.0"],
        ["z", "", "c", "3.0"],
    ]
    assert frame.iloc[0, 0] == "=1+1"


@given(st.lists(st.text("=+-@'\" ,;\n\rab1é", min_size=1, max_size=5), min_size=1, max_size=4))
def test_categories_read_back(tmp_path_factory, levels):
    frame = pd.DataFrame({"=kind": [*levels, "x", "y", "z"] * 3}).assign(n=lambda f: f.index / 7)
    path = tmp_path_factory.mktemp("written") / "table.csv"
    write_csv(frame, path)
    schema = Schema.infer(frame)
    assert schema.encode(read_table(path)).values.tolist() == schema.encode(frame).values.tolist()


def test_a_file_is_never_replaced_and_appears_whole(tmp_path, penguins, monkeypatch):
    path = tmp_path / "new" / "table.csv"
    write_csv(penguins, path)
    with pytest.raises(InputError, match="already exists"):
        write_csv(penguins[:5], path)

    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(InputError, match="No space left"):
        write_csv(penguins, path.with_name("other.csv"))
    assert list(path.parent.iterdir()) == [path]
    assert_frame_equal(read_table(path), penguins)


@pytest.mark.parametrize(
    ("suffix", "magic"), [("gz", b"\x1f\x8b"), ("bz2", b"BZh"), ("xz", b"\xfd7zXZ"), ("zip", b"PK")]
)
def test_a_file_is_compressed_as_its_name_says(tmp_path, penguins, suffix, magic):
    path = tmp_path / f"table.csv.{suffix}"
    write_csv(penguins, path)
    assert path.read_bytes().startswith(magic)
    assert_frame_equal(read_table(path), penguins)


@pytest.mark.parametrize(
    "name", ["t.xlsx", "t.npy", "t.csv.zst", "t.json", "t.html", "t.parquet.gz", "t.tar.gz"]
)
def test_csv_is_not_written_under_the_name_of_another_format(tmp_path, penguins, name):
    with pytest.raises(InputError, match=r"end the name in \.csv"):
        write_csv(penguins, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_tsv_name_gives_tabs(tmp_path):
    write_csv(pd.DataFrame({"a": ["x,y"], "b": [1]}), tmp_path / "t.TSV")
    assert (tmp_path / "t.TSV").read_bytes() == b"a\tb\nx,y\t1\n"


@pytest.mark.parametrize(
    "text",
    [
        "+44 20 7946 0958",
        "+1 (202) 555-0143",
        "-12,5",
        "-5%",
        "-",
        "-$1,200.50",
        "-3.5 m/s",
        "-1e-3",
    ],
)
def test_signed_numbers_and_telephone_numbers_are_no_formulas(text):
    assert not is_formula(text)
    assert cells(pd.DataFrame({"a": [text]}))[1] == [text]


@pytest.mark.parametrize(
    "text",
    ["=1", "-2+3", "+1+1", "-2*A1", "+SUM(1)", "@x", " =1", "-1+cmd|' /C calc'!A0", "-5 &A1"],
)
def test_formulas_that_start_as_numbers_do_are_guarded(text):
    assert is_formula(text)
    assert cells(pd.DataFrame({"a": [text]}))[1] == ["'" + text]
