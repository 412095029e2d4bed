"""A CSV file gives the same cells and types at any block size."""

import csv
import gzip
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from statenc import InputError, open_table, read_table
from statenc.analyses.tables.files import limits

N = 420


def in_blocks(size):
    return patch.multiple(limits, SMALL_BYTES=100, BLOCK_BYTES=size)


def assert_same(file, sizes=(12_000,), **options):
    try:
        expected = read_table(file, **options)
    except InputError as error:
        for size in sizes:
            with in_blocks(size), pytest.raises(InputError) as raised:
                open_table(file, **options).read()
            assert str(raised.value) == str(error)
        return
    for size in sizes:
        with in_blocks(size):
            source = open_table(file, **options)
            blocks = [block for part in range(2) for block in source.blocks(part, 2)]
            assert not source.small
        assert_frame_equal(pd.concat(blocks), expected, check_exact=True)
        for block in blocks:
            assert block.dtypes.equals(expected.dtypes)
            assert block.attrs == expected.attrs


def random_column(rng, mark):
    """Cells of one kind, with one that is odd somewhere below the rows that are seen first."""
    x, days = rng.normal(0, 3000, N), rng.integers(1, 13, N)
    grouping = str.maketrans(",.", ".," if mark == "," else ",.")
    kinds = [
        ([f"{v:.0f}" for v in x], ["", "NA", "-", f"2{mark}5", "007", "n.d.", "-999", "1e3", "+4"]),
        ([f"{v:.4f}".replace(".", mark) for v in x], ["", "?", "inf", "None", "<5", "-999"]),
        ([f"{v:,.2f}".translate(grouping) for v in x], ["(12)", "−3", "", "x"]),
        ([f"{v:.0f} kg" for v in x], ["3 lb", "4", ""]),
        ([f"{d:02}/03/2024" for d in days], ["25/03/2024", "25/03/2024", "", "31/31/2024"]),
        ([f"2024-03-{d:02}" for d in days], ["2024-03-01 10:00:00+01:00", "", "-"]),
        (rng.choice(["True", "false"], N).tolist(), ["", "maybe"]),
        (rng.choice(["a", "b c", "-"], N).tolist(), ['two\nlines "x"', "'=1", "é", "a,b;c"]),
        ([""] * N, ["word", "3", "2024-01-01"]),
    ]
    cells, odd = kinds[rng.integers(len(kinds))]
    cells[rng.integers(N - 150, N)] = odd[rng.integers(len(odd))]
    return cells


@pytest.mark.parametrize("seed", range(20))
def test_random_exports(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def either(*choices):
        return choices[rng.integers(len(choices))]

    sep, mark = either(",.", ";,", "\t.")
    table = pd.DataFrame({f"c{j}": random_column(rng, mark) for j in range(4)})
    table.insert(0, "n", np.arange(N) + 1)
    end = either("\n", "\r\n", "\r")
    text = table.to_csv(sep=sep, index=False, lineterminator=end, quoting=either(0, 0, 1))
    text = either("", f"Export of today{end}{end}", f"sep={sep}{end}") + text
    text += either("", end * 3, f"{end}Source: us{end}All rights reserved")
    encoding = either("utf-8", "utf-8-sig", "utf-16", "cp1252")
    data = text.encode(encoding, "replace")
    file = tmp_path / either("t.csv", "t.csv.gz")
    file.write_bytes(gzip.compress(data) if file.suffix == ".gz" else data)
    sizes = [int(rng.integers(2000, 6000)), int(rng.integers(6000, 60_000))]
    assert_same(file, sizes, na_values=either(None, -999), encoding=encoding)


@pytest.mark.parametrize("seed", range(20))
def test_any_cells_split_as_in_the_csv_module_at_any_block_size(tmp_path, seed):
    """Quotes, line breaks and short rows fall on the edges of chunks as small as one character."""
    rng = np.random.default_rng(seed)
    sep, end = rng.choice(list(",;\t|")), rng.choice(["\n", "\r\n", "\r"])
    parts = ["x", "é", "語", " ", '"', "\n", "\r\n", *",;\t|"]
    rows = [
        [f"w{''.join(rng.choice(parts, rng.integers(4)))}w" for _ in range(rng.integers(2, 5))]
        for _ in range(25)
    ]
    with (file := tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream, delimiter=sep, lineterminator=end, quoting=csv.QUOTE_ALL)
        writer.writerows([list("abcd"), *rows])
    for size in (1, int(rng.integers(8, 400)), 2**24):
        with in_blocks(size):
            source = open_table(file, sep=sep, header=0)
            found = [row.dropna().tolist() for _, row in source.read().iterrows()]
        assert found == rows
        typed = "".join(text for chunk in source.text.records() for text in chunk.texts)
        assert typed.encode() == file.read_bytes()


@pytest.mark.parametrize(
    ("header", "row", "ending"),
    [
        ("k,x,y", "a,{0},1.5", f"Total,{sum(range(5 * N))},1"),
        ("k,x,y", "a,{0},1.5", "Total,1,1"),
        ("k,x,y", '5" nail,{0},1.5', 'b, "1",2\nshort\n,,\nc,1,2'),
        ("k,x,y", "a,{0},1.5", "b,1,2,3,4"),
        ("k,x,y", "a,{0},1.5", ",,\n" * 3000 + "Note: x\n" * 150),
        ("k,x,y", "#{0},{0},1\n\n,,", "#1\n" * 900),
        ("k,x,y,", "a,{0},1.5,", "b,1,2,3"),
        ("x,y", "r{0},{0},1.5", ""),
        ("x  y\nkg m", " {0}   1.5", '"3" 4'),
        ("1,2.5", "{0},1.5", ""),
        ("x\ty", "1.234\t{0}", "1.234\t2,5"),
        ("x\ty", "1,234\t{0}", "1,234\t2"),
    ],
)
def test_layouts(tmp_path, header, row, ending):
    (file := tmp_path / "t.csv").write_text(
        "\n".join([header, *map(row.format, range(5 * N)), ending])
    )
    assert_same(file)


def test_a_quote_left_open_is_refused(tmp_path):
    (file := tmp_path / "t.csv").write_text("x,y\n" + "1,a\n" * 2000 + '2,"b\n' + "3,c\n" * 2000)
    with in_blocks(12_000), pytest.raises(InputError, match="'2,\"b' has an open quote"):
        open_table(file)


def test_a_file_that_shrinks_is_refused(tmp_path):
    (file := tmp_path / "t.csv").write_text("x,y\n" + "1,2\n" * 4000)
    with in_blocks(12_000):
        source = open_table(file)
    file.write_text("x,y\n" + "1,2\n" * 3000)
    with pytest.raises(InputError, match="changed while it was being read"):
        source.read()
