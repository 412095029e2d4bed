"""A table read in blocks is the table read whole."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import statenc
from statenc import InputError, open_table, read_table
from statenc.analyses.tables.files import limits
from statenc.analyses.tables.files.open import as_source
from statenc.analyses.tables.schema import Schema


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_BYTES", 100)
    monkeypatch.setattr(limits, "BLOCK_BYTES", 16_000)


def assert_streams(source, expected, parts=3):
    assert not source.small
    blocks = [block for part in range(parts) for block in source.blocks(part, parts)]
    for block in blocks:
        assert block.dtypes.tolist() == expected.dtypes.tolist()
    assert_frame_equal(pd.concat(blocks), expected, check_exact=True, check_column_type=False)


def late_surprises(n=600):
    last = np.arange(n) == n - 1
    return pa.table(
        {
            "x": np.random.default_rng(0).normal(size=n),
            "whole": pa.array(np.arange(n), mask=last),
            "flag": pa.array(np.arange(n) % 2 == 0, mask=last),
            "kind": pa.array(np.where(last, "a", "z")).dictionary_encode(),
            "word": pa.array(["w"] * n, mask=~last),
            "when": pd.date_range("2020", periods=n, tz="Europe/Paris"),
        }
    )


@pytest.mark.parametrize("options", [{}, {"row_group_size": 70}, {"write_statistics": False}])
def test_parquet_blocks_have_the_types_of_the_whole_file(tmp_path, options):
    pq.write_table(late_surprises(), file := tmp_path / "t.parquet", **options)
    source, expected = open_table(file), pd.read_parquet(file)
    assert_streams(source, expected)
    assert_streams(source.select(["flag", "x"]), expected[["flag", "x"]])
    assert max(map(len, source)) <= 16_000 / 48


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 905, 3), pd.Index(np.arange(300) ** 2)])
def test_a_named_index_is_a_column_of_every_block(tmp_path, index):
    table = pd.DataFrame({"x": np.arange(300.0), "y": -1}, index.rename("id"))
    table.to_parquet(file := tmp_path / "t.parquet")
    assert_streams(open_table(file), table.reset_index())
    assert_streams(open_table(file).select(["id"]), table.reset_index()[["id"]])


def test_a_partitioned_folder_is_one_table(tmp_path):
    table = pd.DataFrame({"x": np.arange(24.0), "year": np.arange(24) // 2, "site": "a/b"})
    table.to_parquet(tmp_path, partition_cols=["year", "site"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "year=11").rename(tmp_path / ".elsewhere")
    (tmp_path / "year=11").symlink_to(tmp_path / ".elsewhere")
    (tmp_path / ".half.parquet").write_text("not yet")
    assert_frame_equal(read_table(tmp_path), table)
    assert_streams(open_table(tmp_path), table)
    (tmp_path / "cut.parquet").write_text("PAR1")
    with pytest.raises(InputError, match=r"Cannot read .*cut\.parquet"):
        open_table(tmp_path)


def test_files_of_a_folder_share_types_and_must_share_columns(tmp_path):
    parts = [
        pd.DataFrame({"x": [x] * 9, "k": pd.Categorical([k] * 9)})
        for x, k in [(1, "b"), (0.5, "a")]
    ]
    parts[0].to_parquet(tmp_path / "part-2.parquet")
    parts[1].set_axis(range(20, 2, -2)).iloc[[1, 0, *range(2, 9)]].to_parquet(tmp_path / "part-10")
    kinds = pd.Categorical(["b"] * 9 + ["a"] * 9, ["b", "a"])
    assert_streams(open_table(tmp_path), pd.DataFrame({"x": [1] * 9 + [0.5] * 9, "k": kinds}))
    parts[0].rename(columns={"x": "y"}).to_parquet(tmp_path / "other.parquet")
    with pytest.raises(InputError, match="differ in the columns x, y"):
        open_table(tmp_path)


def test_a_late_marker_changes_the_type_of_every_block(tmp_path):
    pd.DataFrame({"x": [*range(3000), -9], "y": 1}).to_parquet(file := tmp_path / "t.parquet")
    expected = pd.DataFrame({"x": [*range(3000), np.nan], "y": 1})
    assert_streams(open_table(file, na_values=-9), expected)


def test_dayfirst_settles_dates_that_parquet_holds_as_text(tmp_path):
    days = pd.Series(pd.date_range("2024-02-01", periods=20, unit="us").repeat(200))
    table = pd.DataFrame({"day": days.where(days.index >= 2000), "word": "w"})
    spelled = table.assign(day=table.day.dt.strftime("%d/%m/%Y"))
    spelled.to_parquet(file := tmp_path / "t.parquet", row_group_size=500)
    assert_streams(open_table(file, dayfirst=True), table)


@pytest.mark.parametrize(
    ("first", "last", "options", "expected"),
    [
        ("1.234", "1.234,5", {}, [1234, 1234.5]),
        ("1,234", " 1,234.5", {}, [1234, 1234.5]),
        ("1.234", "2.345", {"decimal": ","}, [1234, 2345]),
        ("1.234", "0,5", {"na_values": {"word": "x"}}, [1234, 0.5]),
        (None, "0,5", {}, [np.nan, 0.5]),
        ("01/02/2024", "13/02/2024", {}, np.array(["2024-02-01", "2024-02-13"], "M8[us]")),
        ("123", "456", {}, ["123", "456"]),
    ],
)
def test_the_last_row_settles_text_in_parquet(tmp_path, first, last, options, expected):
    table = pd.DataFrame({"x": [first] * 1500 + [last], "word": "w"})
    table.to_parquet(file := tmp_path / "t.parquet", row_group_size=600)
    expected = table.assign(x=np.repeat(expected, [1500, 1]))
    assert_streams(open_table(file, **options), expected)
    assert_frame_equal(read_table(file, **options), expected)


def test_parquet_text_in_two_orders_is_refused(tmp_path):
    table = pd.DataFrame({"day": ["13/02/2024"] * 1500 + ["02/13/2024"] * 1500})
    table.to_parquet(file := tmp_path / "t.parquet")
    with pytest.raises(InputError, match="spell all its dates one way"):
        list(open_table(file))


@pytest.mark.parametrize("name", ["t.tsv", "t.parquet"])
def test_a_later_file_is_not_guessed_to_have_another_decimal_mark(tmp_path, name):
    def opened(cells, **options):
        table = pd.DataFrame({"x": cells, "k": np.arange(len(cells)) % 7})
        file = tmp_path / name
        table.to_parquet(file) if "parquet" in name else table.to_csv(file, sep="\t", index=False)
        return open_table(file, **options).read()

    fitted = Schema.infer(opened([f"{i}.{i + 100},5" for i in range(1, 30)]))
    schema = Schema.from_json(fitted.to_json())
    with pytest.raises(InputError, match=r"decimal commas.*option decimal"):
        schema.encode(opened(["1.234"]))
    for later in (opened(["1.234"], decimal=","), opened(["1234.0"])):
        assert schema.decode(schema.encode(later).values).x.item() == pytest.approx(1234)


def test_later_text_is_read_with_the_decimal_mark_of_the_training_rows():
    for style, later in (("{}.100,5", "1.234"), ("{},100.5", "1,234")):
        schema = Schema.infer(pd.DataFrame({"x": map(style.format, range(1, 30))}))
        rows = [pd.DataFrame({"x": [cell]}, dtype=object) for cell in (later, 1.234)]
        found = [schema.decode(schema.encode(row).values).x.item() for row in rows]
        assert found == pytest.approx([1234, 1.234])


@pytest.mark.parametrize("last", ["", "99999999999999999999"])
def test_long_identifiers_keep_their_digits(tmp_path, last):
    ids = [str(10**18 + i) for i in range(900)]
    (file := tmp_path / "t.csv").write_text("id,x\n" + "".join(f"{i},1\n" for i in [*ids, last]))
    assert read_table(file).id[:900].tolist() == ids
    assert_streams(open_table(file), read_table(file))


@pytest.mark.parametrize("order", "CF")
def test_images_stream_from_a_file_or_a_map(tmp_path, order):
    images = np.random.default_rng(0).integers(256, size=(200, 4, 5), dtype="uint8")
    np.save(file := tmp_path / "t.npy", np.asarray(images, order=order))
    expected = pd.DataFrame(images.reshape(200, 20))
    assert_streams(open_table(file), expected)
    assert open_table(file).head.attrs["image_shape"] == (4, 5)
    edited = np.load(file, mmap_mode="c")
    edited[-1] = expected.iloc[-1] = 7
    assert_streams(as_source(edited[50:]), expected[50:].reset_index(drop=True))
    assert as_source(images) is None


def test_long_identifiers_beside_a_blank_keep_their_digits(tmp_path):
    numbers = [2**60 + i for i in range(29)]
    table = pa.table({"key": [*numbers, None], "x": np.sin(np.arange(30))})
    pq.write_table(table, tmp_path / "t.parquet")
    frame = statenc.read_table(tmp_path / "t.parquet")
    assert frame.key.dropna().tolist() == numbers
    model = statenc.FactorModel(0, column_types={"key": "ignore"}).fit(frame)
    model.impute(tmp_path / "t.parquet", out=tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["key"].to_pylist() == [*numbers, None]
