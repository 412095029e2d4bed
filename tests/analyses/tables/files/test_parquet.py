import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import statenc


def test_sparks_timestamps_reach_the_years_1_and_9999(tmp_path):
    moments = [datetime.datetime(1, 1, 1), datetime.datetime(9999, 12, 31, 23, 59, 59, 999999)]
    table = pa.table({"until": pa.array(moments, pa.timestamp("us"))})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(table, tmp_path / "t.parquet", **options)
    assert statenc.read_table(tmp_path / "t.parquet").until.tolist() == moments


@pytest.mark.parametrize("given", ["", "table", "table/data", "table/data/year=2024"])
@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Iceberg", "metadata/00001-9f2c.gz.metadata.json"),
    ],
)
def test_a_table_that_holds_deleted_rows_is_refused_by_name(tmp_path, kind, log, given):
    (folder := tmp_path / "table" / "data" / "year=2024").mkdir(parents=True)
    pq.write_table(pa.table({"x": [1, 2]}), folder / "part-0.parquet")
    (tmp_path / "table" / log).parent.mkdir()
    (tmp_path / "table" / log).touch()
    with pytest.raises(statenc.InputError, match=f"{kind} table"):
        statenc.read_table(tmp_path / given)
