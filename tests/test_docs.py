"""The manual's examples run, and its links lead somewhere."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
import sys
from pathlib import Path
from typing import NoReturn

import pytest

import survstat

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "datasets" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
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


PACKAGE = Path(survstat.__file__).parent
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings(module):
    result = doctest.testmod(importlib.import_module(module))
    assert result.attempted and not result.failed


def test_the_main_example(capsys):
    runpy.run_path(str(ROOT / "docs" / "examples" / "lung.py"))
    assert "ph.ecog" in capsys.readouterr().out and Path("lung_curves.png").stat().st_size > 10_000


def test_the_pictures_can_be_drawn_again(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["figures.py"])
    for script in (ROOT / "docs" / "examples").glob("figures_*.py"):
        runpy.run_path(str(script))
    assert {path.name for path in Path().glob("*.png")} == {path.name for path in (ROOT / "docs" / "images").iterdir()}


def test_the_calls_beside_those_of_r_and_lifelines():
    page = ROOT / "docs" / "from-r-and-lifelines.md"
    calls = re.findall(r"^\| [^|`]+ \| `(.*?)` \|", page.read_text(encoding="utf-8"), re.M)
    Path("page.py").write_text("\n".join(blocks(page, "python") + calls), encoding="utf-8")
    runpy.run_path("page.py")
    assert len(calls) > 30 and Path("cox.survstat").exists()


def test_the_reference_has_every_public_name():
    listed = set(re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.M))
    for module in (survstat, survstat.nn):
        public = {name for name in module.__all__ if callable(getattr(module, name))}
        public -= set() if module is survstat else set(survstat.__all__)
        assert {f"{module.__name__}.{name}" for name in public} <= listed


def public_objects():
    """Each function and class of the reference, and each public member that a class of the package gives them."""
    for name in re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.M):
        found = pkgutil.resolve_name(name)
        yield name, found
        for member, value in inspect.getmembers(found if inspect.isclass(found) else None, inspect.isfunction):
            if not member.startswith("_") and value.__module__.startswith("survstat"):
                yield f"{name}.{member}", value


def test_every_public_name_has_numpydoc_with_an_example():
    lacking = set()
    for name, found in public_objects():
        text = inspect.getdoc(found) or ""
        wanted = ["Examples"]
        if inspect.isfunction(found):
            signature = inspect.signature(found)
            wanted += ["Parameters"] if set(signature.parameters) - {"self", "cls"} else []
            wanted += [] if signature.return_annotation in (None, "None") else ["Returns"]
            if signature.return_annotation in (NoReturn, "NoReturn"):
                wanted = ["Raises"]
        lacking |= {f"{found.__qualname__}: {section}" for section in wanted if f"\n{section}\n---" not in text}
        assert "Args:" not in text, name
    assert not lacking, "\n".join(sorted(lacking))
