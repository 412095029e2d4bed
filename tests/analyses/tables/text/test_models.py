"""What a cell means is the same at fitting and later, in memory and streamed, from any format."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import statenc
from oracles.large import little_memory
from statenc.analyses import store
from statenc.analyses.tables.schema import Schema
from statenc.analyses.tables.text import dates

N = 1200
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "land": np.sort(rng.choice(["NA", "ZA", "BW"], N)),
        "answer": rng.choice(["yes", "no", "NA"], N),
        "gene": rng.choice(["AA", "Aa", "aa"], N),
        "seen": [f"{13 + i % 15}/01/{30 + i % 65}" for i in range(N)],
        "start": [f"{rng.integers(1, 12)}:{rng.integers(60):02} PM" for _ in range(N)],
        "pets": rng.choice(["1", "3", "2,5", "1,2,5"], N),
        "ref": pd.array([2**60 + i if i % 9 else None for i in range(N)], "Int64"),
        "x": rng.normal(size=N).round(2),
    }
)


def written(table, file):
    (table.to_csv if file.suffix == ".csv" else table.to_parquet)(file, index=False)
    return file


@pytest.fixture(scope="module", params=["frame", "csv", "streamed csv", "streamed parquet"])
def model(request, tmp_path_factory):
    folder, how = tmp_path_factory.mktemp("model"), request.param
    rows = TABLE if how == "frame" else written(TABLE, folder / f"t.{how.split()[-1]}")
    with little_memory() if "streamed" in how else nullcontext():
        statenc.GaussianMixture(1, "diag", random_state=0).fit(rows).save(folder / "model")
    return statenc.load(folder / "model")


def test_types_and_levels(model):
    columns = {column.name: column for column in model.schema_.columns}
    assert {name: column.levels for name, column in columns.items() if column.levels} == {
        "land": ("BW", "NA", "ZA"),
        "answer": ("no", "yes"),
        "gene": ("AA", "Aa", "aa"),
        "pets": ("1", "3", "1,2,5", "2,5"),
    }
    assert columns["answer"].blanks == (TABLE.answer == "NA").sum()
    assert columns["ref"].aside == "identifier"
    times = pd.to_datetime(TABLE.start, format="%I:%M %p")
    assert columns["start"].centre == pytest.approx(
        (times - times.dt.normalize()).mean().seconds, abs=1
    )


@pytest.mark.parametrize("name", ["later.csv", "later.parquet"])
def test_a_later_file_with_no_hints_is_read_as_the_training_rows_were(model, tmp_path, name):
    rows = (TABLE.land == "NA") & (TABLE.pets != "2,5") & TABLE.seen.str.endswith("30")
    file = written(TABLE[rows], tmp_path / name)
    expected = model.score_samples(TABLE)[rows]
    for later in (file, statenc.read_table(file), TABLE[rows]):
        assert_allclose(model.score_samples(later), expected)
        assert set(model.impute(later).land) == {"NA"}


def test_a_model_keeps_its_century_as_the_years_pass(model, tmp_path, monkeypatch):
    file, expected = written(TABLE, tmp_path / "t.csv"), model.score_samples(TABLE)
    monkeypatch.setattr(dates, "_today", lambda: pd.Timestamp("2040-01-01"))
    assert_allclose(model.score_samples(file), expected)


def test_times_are_simulated_in_their_own_form(model):
    times = model.schema_.with_clocks(model.sample(500)).start
    assert times.str.fullmatch(r"1?\d:[0-5]\d [AP]M").all()
    assert model.schema_.columns[4].bounds[1] < 24 * 3600


@pytest.mark.parametrize("name", ["", "t.csv", "t.parquet"])
def test_long_identifiers_are_neither_rounded_nor_filled(model, tmp_path, name):
    filled = model.impute(written(TABLE, tmp_path / name) if name else TABLE).ref
    assert filled.isna().equals(TABLE.ref.isna())
    assert list(map(int, filled.dropna())) == TABLE.ref.dropna().tolist()


def test_na_values_makes_na_a_blank_among_codes(tmp_path):
    table = statenc.read_table(written(TABLE, tmp_path / "t.csv"), na_values={"land": "NA"})
    assert table.land.isna().equals(TABLE.land == "NA")
    filled = statenc.GaussianMixture(1).fit(table).impute(TABLE)
    assert set(filled.land) == {"BW", "ZA"}


def test_times_that_were_fitted_as_categories_match_those_of_a_file(tmp_path):
    table = TABLE[["x"]].assign(slot=np.resize(["09:00", "13:30", "17:00"], N))
    read = statenc.read_table(written(table, tmp_path / "t.csv"))
    for training in (table, read):
        schema = Schema.infer(training, {"slot": "categorical"})
        assert schema.columns[1].levels == ("09:00", "13:30", "17:00")
        assert schema.encode(read).values.equal(schema.encode(table).values)


def test_later_text_dates_keep_the_training_order_of_day_and_month():
    schema = Schema.infer(pd.DataFrame({"day": ["13/01/2024", "01/02/2024", "20/03/2024"]}))
    later = [pd.DataFrame({"day": [day]}) for day in ("01/02/2024", pd.Timestamp("2024-02-01"))]
    assert schema.encode(later[0]).values.equal(schema.encode(later[1]).values)


def test_a_word_among_durations_is_named():
    with pytest.raises(statenc.InputError, match="durations but also 'DNF'"):
        Schema.infer(pd.DataFrame({"c": [*(f"1:{m}:00" for m in range(10, 40)), "DNF"]}))


@pytest.mark.parametrize("others", [[], [None], ["Unknown", None], ["NO", None], ["za"]])
def test_namibia_is_never_replaced(model, tmp_path, others):
    table = TABLE[:3].assign(land=["NA", *others, "NA", "NA"][:3], pets="1")
    rows = model.schema_.align(statenc.read_table(written(table, tmp_path / "t.csv")))
    assert (rows.land == "NA").equals(table.land == "NA")


def test_the_user_can_make_a_later_na_a_blank(model, tmp_path):
    file = written(TABLE[:3].assign(land="NA", pets="1"), tmp_path / "t.csv")
    assert model.schema_.align(statenc.read_table(file, na_values="NA")).land.isna().all()


def test_amounts_that_reach_past_a_floats_digits_are_fitted():
    amounts = pd.Series(np.geomspace(1e6, 1e18, 50).astype(int))
    for cells in (amounts, amounts.astype(str)):
        assert Schema.infer(pd.DataFrame({"gdp": cells})).fitted == ("gdp",)


def test_a_format_1_model_that_learnt_far_dates_still_reads_them_so(tmp_path):
    table = TABLE[["seen", "x"]]
    as_it_read = table.assign(seen=pd.to_datetime(table.seen, format="%d/%m/%y"))
    record = {"fitted": {"calibration_": None}, "schema": Schema.infer(as_it_read).to_json()}
    schema = Schema.from_json(store._from_format_1(record)["schema"])
    later = statenc.read_table(written(table, tmp_path / "t.csv"))
    assert schema.encode(later).values.equal(schema.encode(as_it_read).values)


def test_ticked_boxes_are_known_in_a_later_file_that_reads_them_as_decimals(tmp_path):
    schema = Schema.infer(TABLE[["pets"]])
    (file := tmp_path / "t.csv").write_text("pets;n\n2,5;1\n1;1\n")
    expected = schema.encode(pd.DataFrame({"pets": ["2,5", "1"]})).values
    assert schema.encode(statenc.read_table(file)).values.equal(expected)


def test_later_minutes_are_not_taken_for_hours(tmp_path):
    schema = Schema.infer(pd.DataFrame({"race": ["59:30", "1:02:03", "48:10"]}))
    later = pd.DataFrame({"race": ["59:30"], "n": 1})
    assert schema.decode(schema.encode(later).values).race[0].round("s") == pd.Timedelta("3570s")
    with pytest.raises(statenc.InputError, match="write it as 0:59:30"):
        schema.encode(statenc.read_table(written(later, tmp_path / "t.csv")))


@pytest.mark.parametrize("lands", [["NA", "NA"], ["NA", "ZA"]])
@pytest.mark.parametrize("trained", [["NA", "ZA", "BW"], ["ZA", "BW"]])
def test_impute_keeps_namibia_even_if_no_training_row_had_it(tmp_path, trained, lands):
    model = statenc.GaussianMixture(1).fit(TABLE.loc[TABLE.land.isin(trained), ["land", "x"]])
    later = pd.DataFrame({"land": lands, "x": [0.5, np.nan]})
    for rows in (later, written(later, tmp_path / "t.csv")):
        assert model.impute(rows).land.tolist() == lands


@pytest.mark.parametrize(("decimal", "expected"), [(".", 1.234), (",", 1234)])
def test_the_option_decimal_settles_text_in_parquet(tmp_path, decimal, expected):
    file = written(pd.DataFrame({"c": ["1.234", "2.345"]}), tmp_path / "t.parquet")
    assert statenc.read_table(file, decimal=decimal).c[0] == expected
