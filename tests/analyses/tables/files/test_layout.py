"""Which rows of a file are names, data and notes."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from statenc import InputError, open_table, read_table

ANSWERS = "".join(f"2024-03-{1 + i:02},{1 + i % 5},{1 + i % 4}\n" for i in range(20))
NAMES = "StartDate,Q1,Q2\n"
QUESTIONS = 'Start Date,"How was dish 1,\nthe soup?",2. And dish 2\n'
IDS = ",".join(f'"{{""ImportId"":""QID{i}""}}"' for i in range(3)) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_table(tmp_path / "t.csv", **options)

    return read


@pytest.mark.parametrize("options", [{}, {"header": 0}])
@pytest.mark.parametrize("labels", [QUESTIONS + IDS, QUESTIONS, IDS, "When,Soup,Fish\n" + IDS])
def test_rows_of_questions_are_not_data(read, labels, options):
    assert_frame_equal(read(NAMES + labels + ANSWERS, **options), read(NAMES + ANSWERS))


def test_questions_above_answers_in_words(read):
    table = read("Q1,Q2\nWas it good?,Would you return?\n" + "Yes,No\nNo,Maybe\n" * 3)
    assert table.Q1.tolist() == ["Yes", "No"] * 3


def test_a_second_row_of_words_needs_the_option(read):
    text = NAMES + "When,Soup,Fish\n" + ANSWERS
    with pytest.raises(InputError, match=r"second header row or data.*header"):
        read(text)
    assert len(read(text, header=0, na_values="When")) == 21
    both = read(text, header=[0, 1])
    assert (list(both), both["Q1 Soup"].sum()) == (["StartDate When", "Q1 Soup", "Q2 Fish"], 60)
    assert len(read(text, na_values=["When", "Soup", "Fish"])) == 21


@pytest.mark.parametrize("title", ["", "Our survey\n"])
@pytest.mark.parametrize(
    ("head", "last"),
    [
        ("Respondent ID,Age,Pets?,,Why?\n,Open-Ended Response,Cat,Dog,Response\n", "Why?"),
        ("Respondent ID,Age,Pets?,,Why?\n,,Cat,Dog,\n", "Why?"),
        ("Respondent ID,Age,Pets?,,\n,,Cat,Dog,Other\n", "Pets? Other"),
    ],
)
def test_questions_with_parts_in_a_second_row(read, title, head, last):
    rows = "".join(f"{i},{20 + i},{'Cat' * (i % 2)},{'Dog' * (i % 3 > 0)},a\n" for i in range(12))
    table = read(title + head + rows)
    assert list(table) == ["Respondent ID", "Age", "Pets? Cat", "Pets? Dog", last]
    assert table.Age.tolist() == list(range(20, 32))


def test_merged_titles_above_numbers(read):
    table = read("id,age,mass,\n,,before,after\n" + "1,30,70,68\n2,41,80,81\n")
    assert list(table) == ["id", "age", "mass before", "mass after"]


def test_a_column_may_be_named_response(read):
    assert list(read("Trial 4\nDose,Response\n1,2\n3,4\n5,6\n")) == ["Dose", "Response"]


@pytest.mark.parametrize("note", ["", "Source: our clinic\n", "\nFigures are provisional\n"])
@pytest.mark.parametrize("gap", ["", "\n", ",,\n"])
@pytest.mark.parametrize("form", ["#{}", "P-{:03}", "Case: {}", "*{}", "{}", "Ann Lee{}"])
def test_closing_identifiers_are_rows(read, form, gap, note):
    ids = [form.format(i) for i in range(1, 13)]
    text = "id,x,y\n" + "".join(f"{i},1,2\n" for i in ids[:10]) + f"{gap}{ids[10]},,\n{ids[11]}\n"
    found = read(text + note).id.dropna()
    assert found.tolist() == (list(range(1, 13)) if form == "{}" else ids)


@pytest.mark.parametrize("note", ["\nNotes\nMasses are in kg", "* estimated", "# end", ",,\nDraft"])
def test_closing_notes_are_not_rows(read, note):
    assert read(f"town,x,y\nBern,1,2\nLyon,3,4\n{note}\n").town.tolist() == ["Bern", "Lyon"]


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("x,y\n1,2\n,\n3,4\n", [1, np.nan, 3]),
        ("x,y\n,\n1,2\n3,4\n,\n,\n", [np.nan, 1, 3]),
        ("x\ty\n1\t2\n\t\n3\t4\n", [1, np.nan, 3]),
        ("x,y\n\n1,2\n  \n3,4\n", [1, 3]),
        ("x,y\n1,2\n3,4\nNA,NA\n", [1, 3, np.nan]),
        ('x\n1\n""\n\n3\n\n', [1, np.nan, np.nan, 3]),
        ("k,x\na,1\nb,3\n,\nTotal,4\n", [1, 3]),
    ],
)
def test_blank_cells_inside_the_table_are_a_row_but_an_empty_line_is_not(read, text, x):
    assert_frame_equal(read(text)[["x"]], pd.DataFrame({"x": x}))


def test_a_total_does_not_change_the_types_above_it(read):
    table = read('day,n,x\n2024-01-30,1,600\n2024-01-31,2,700\nTotal,-,"1,300"\n')
    assert [dtype.kind for dtype in table.dtypes] == ["M", "i", "i"]
    assert table.x.tolist() == [600, 700]


def test_marks_follow_the_numbers_of_unnamed_columns(read):
    table = read(",1,x\n,2,5\n,3,6\n", header=None, na_values={1: "x"})
    assert_frame_equal(table, pd.DataFrame({0: [1, 2, 3], 1: [np.nan, 5, 6]}))


def test_records_are_as_typed_and_know_their_rows(tmp_path):
    typed = ["Title\r\n", "k;x\n", '"a\n;b" ;1\r', "\r\n", ";\n", 'c; "2"\n', ";\n", "Note: x"]
    (tmp_path / "t.csv").write_bytes("".join(typed).encode("utf-16"))
    text = open_table(tmp_path / "t.csv").text
    [(texts, rows)] = text.records()
    assert (texts, rows.tolist()) == (typed, [-1, -1, 0, -1, 1, 2, -1, -1])
    assert (text.sep, text.encoding, text.bom, text.header.rows) == (";", "utf-16-le", True, (1,))
    assert text.dialect.cells(typed[2]) == [(0, 7), (8, 9)]
