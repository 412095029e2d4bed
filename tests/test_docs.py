"""Every Python example in the manual runs. A page's examples share their variables."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (code := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in EXAMPLES[page]:
        exec(code, names)
    if page == "guides.md":
        assert (names["result"].table.gap > 0).all()
        text = Path("laplace-report/report.html").read_text("utf-8")
        assert "Laplace" in text
        assert "failed" not in text
