"""Every example in the manual runs, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import statenc
from statenc.analyses.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {p.name: p for p in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]}
TEXTS = {name: page.read_text("utf-8") for name, page in PAGES.items()}
# These begin with the same full analysis, so they share one folder and run it once.
TOGETHER = ("README.md", "getting-started.md", "command-line.md")
GROUPS = [TOGETHER, *((n,) for n in TEXTS if n not in TOGETHER and "```python" in TEXTS[n])]


@pytest.mark.parametrize("pages", GROUPS, ids=lambda pages: pages[0])
def test_examples_run(pages, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    done = set()
    for page in pages:
        names = {}
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", TEXTS[page], re.DOTALL):
            if language == "python":
                exec(code, names)
            for command in re.findall(r"^(?:torchrun .*-m )?statenc (.*)", code, re.MULTILINE):
                if language == "sh" and command not in done:
                    done.add(command)
                    with pytest.raises(SystemExit, match=r"^0$"):
                        main(shlex.split(command, comments=True))
    if pages == TOGETHER:
        assert "failed" not in Path("analysis/report.html").read_text("utf-8")
    if pages == ("parts.md",):
        assert (names["result"].table.gap > 0).all()
        text = Path("laplace-report/report.html").read_text("utf-8")
        assert "Laplace" in text
        assert "failed" not in text


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_pages_and_headings(name):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[name]):
        target = PAGES[name].parent / (path or name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_lists_every_public_name():
    assert [name for name in statenc.__all__ if f"`{name}`" not in TEXTS["reference.md"]] == []
