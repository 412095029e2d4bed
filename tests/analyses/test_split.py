import numpy as np
import pandas as pd
import pytest

from statenc import InputError
from statenc.analyses.split import choose_columns, split_rows
from statenc.analyses.tables.files.frames import as_frame


def held_out(table, seed):
    return split_rows(table, seed).folds == 0


def test_a_large_table_has_a_fifth_held_out():
    split = split_rows(pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 2))), 0)
    assert np.bincount(split.folds + 1).tolist() == [1600, 400]


def test_groups_stay_together_and_time_holds_out_the_latest():
    rng = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", periods=200)[rng.permutation(200)]
    table = pd.DataFrame({"x": rng.normal(size=200), "who": np.arange(200) // 10})
    table["day"] = days.strftime("%d %B %Y")
    chosen = choose_columns(table, exclude="day", group="who")
    assert list(chosen.frame) == ["x"]
    assert (pd.Series(chosen.split(0).folds).groupby(table.who).nunique() == 1).all()
    test = choose_columns(table, time="day").split(0).folds == 0
    assert test.sum() == 40
    assert days[test].min() > days[~test].max()
    with pytest.raises(InputError, match="not both"):
        choose_columns(table, group="who", time="day").split(0)


def test_a_small_table_is_cross_validated_and_the_seed_says_how(penguins):
    test = held_out(penguins, 0)
    assert np.bincount(split_rows(penguins, 0).folds).tolist() == [86] * 4
    assert (test == held_out(penguins, 0)).all()
    assert (test != held_out(penguins, 1)).any()


@pytest.mark.parametrize("identified", [False, True])
def test_copies_of_a_row_stay_on_one_side(identified):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)))
    rows.iloc[::7, 0] = np.nan
    table = pd.concat([rows] * 3, ignore_index=True)
    if identified:
        table["id"] = [f"r{i}" for i in range(300)]
    sides = held_out(table, 0).reshape(3, 100)
    assert (sides == sides[0]).all()
    assert sides.sum() == 75


def test_rows_that_agree_by_chance_are_on_both_sides():
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(400, 2)))
    test = held_out(table, 0)
    assert test.sum() == 100
    assert len(table[test].drop_duplicates()) == len(table[~test].drop_duplicates()) == 4


def test_columns_are_left_out_with_a_reason(penguins):
    chosen = choose_columns(penguins, "species", penguins.columns[:-1], exclude="sex")
    assert list(chosen.frame) == list(penguins.columns[1:6])
    assert chosen.left_out == {"year": "not asked for", "sex": "excluded", "species": "the label"}
    assert chosen.labels.equals(penguins.species)


def test_only_images_bring_their_own_label():
    images = as_frame(np.zeros((3, 2, 2))).assign(label=[7, 8, 9])
    assert choose_columns(images).labels.tolist() == [7, 8, 9]
    assert list(choose_columns(images).frame) == [0, 1, 2, 3]
    assert choose_columns(pd.DataFrame({"x": [1], "label": [2]})).labels is None


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"label": "specie"}, "no column 'specie'; try 'species'"),
        ({"label": [1, 2]}, "there are 344 rows"),
        ({"columns": ["sex"], "label": "sex"}, "No column is left"),
    ],
)
def test_a_wrong_choice_is_refused(penguins, asked, message):
    with pytest.raises(InputError, match=message):
        choose_columns(penguins, **asked)
