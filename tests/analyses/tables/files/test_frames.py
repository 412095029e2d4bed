import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse

from statenc.analyses.tables.files.frames import as_frame, image_shape
from statenc.ppl_models.errors import InputError

ROWS = np.array([[1.0, 0.0], [0.0, 4.0], [5.0, 6.0]])


@pytest.mark.parametrize(
    "holder",
    [
        np.ndarray.tolist,
        sparse.csr_array,
        sparse.coo_matrix,
        lambda rows: rows.astype(">f4"),
        lambda rows: torch.tensor(rows, requires_grad=True),
        lambda rows: torch.tensor(rows, dtype=torch.bfloat16),
        lambda rows: torch.tensor(rows).to_sparse(),
        lambda rows: pa.table({"a": rows[:, 0], "b": rows[:, 1]}),
        lambda rows: np.rec.fromarrays(rows.T),
    ],
)
def test_any_holder_gives_the_same_rows(holder):
    assert_array_equal(as_frame(holder(ROWS)), ROWS)


def test_nothing_is_copied():
    frame = as_frame(ROWS)
    assert as_frame(frame) is frame
    assert np.shares_memory(frame.to_numpy(), ROWS)


def test_masked_cells_are_blank():
    assert_array_equal(as_frame(np.ma.masked_equal(ROWS, 0)).isna(), ROWS == 0)


def test_images_keep_their_shape_while_they_keep_their_pixels():
    frame = as_frame(np.arange(60).reshape(5, 2, 2, 3)).assign(label=1)
    assert frame.loc[1, 2] == 14
    assert image_shape(frame.iloc[[3, 1]].drop(columns="label")) == (2, 2, 3)
    assert image_shape(frame.drop(columns=4)) is None


def test_names_become_text_or_whole_numbers():
    frame = pd.DataFrame([[1, 2, 3]], columns=[("a", "mean"), 2.5, 7])
    assert as_frame(frame).columns.tolist() == ["a mean", "2.5", 7]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (np.ones((3, 0)), r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (ROWS * 1j, "Complex data not supported"),
        ([[1, 2], [3]], "differ in length"),
        (np.ones((2,) * 5), "neither a table nor images"),
        ("table.csv", "read_table"),
        (pd.DataFrame(ROWS, columns=["a", "a"]), "Two columns are named 'a'"),
        (np.ones((1, 200_001)), "limit of 200,000"),
        (sparse.coo_array((10**6, 10**4)), "limit of 4 GiB"),
    ],
)
def test_refusals(X, message):
    with pytest.raises(InputError, match=message):
        as_frame(X)
