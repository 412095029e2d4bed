import numpy as np
import pandas as pd
import pytest

from statenc import InputError
from statenc.analyses.split import choose_columns, held_out
from statenc.analyses.tables.frames import as_frame


def test_a_fifth_is_held_out_and_the_seed_says_which(penguins):
    test = held_out(penguins, 0)
    assert test.sum() == 69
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
    assert sides.sum() == 60


def test_rows_that_agree_by_chance_are_on_both_sides():
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(400, 2)))
    test = held_out(table, 0)
    assert test.sum() == 80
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
