import pandas as pd
import pytest

import statenc
from statenc.analyses.cli import main
from statenc.analyses.tables.files.samples import Sample


def test_rows_of_blank_cells_change_no_fit(penguins_file, tmp_path):
    lines, gaps = penguins_file.read_text().splitlines(), tmp_path / "gaps.csv"
    gaps.write_text("\n".join([*lines[:50], *["," * 7] * 9, *lines[50:]]))
    clean, found = (Sample.of(file, 0) for file in (penguins_file, gaps))
    pd.testing.assert_frame_equal(found.frame.reset_index(drop=True), clean.frame)
    assert (found.frame.index[49], found.n_rows, found.note) == (58, 353, "")
    assert list(found.labels(range(353))[48:50]) == [48, 58]
    models = [statenc.FactorModel(1, random_state=0).fit(file) for file in (penguins_file, gaps)]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(gaps), "--model=factor", "--components=1", f"--out={tmp_path / 'm'}"])
    for model in (models[1], statenc.load(tmp_path / "m")):
        pd.testing.assert_frame_equal(model.selection_, models[0].selection_)
        pd.testing.assert_frame_equal(model.sample(3), models[0].sample(3))
