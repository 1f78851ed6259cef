"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "datasets" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@each_page
def test_examples_print_what_the_page_shows(page, capsys):
    Path("page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path("page.py")
    printed = capsys.readouterr().out.split()
    for shown in blocks(page, "text"):
        assert " ".join(shown.split()) in " ".join(printed)


@each_page
def test_links(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)[)#]", re.sub(r"`[^`\n]*`", "", page.read_text(encoding="utf-8"))):
        assert (page.parent / target).exists(), target


def test_the_main_example(capsys):
    runpy.run_path(str(ROOT / "docs" / "examples" / "lung.py"))
    assert "ph.ecog" in capsys.readouterr().out and Path("lung_curves.png").stat().st_size > 10_000


def test_the_pictures_can_be_drawn_again(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["figures.py"])
    for script in (ROOT / "docs" / "examples").glob("figures_*.py"):
        runpy.run_path(str(script))
    assert {path.name for path in Path().glob("*.png")} == {path.name for path in (ROOT / "docs" / "images").iterdir()}
