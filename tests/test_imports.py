"""What importing costs, and which way imports run."""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import survstat

ROOT = Path(survstat.__file__).parent


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_no_optional_or_slow_library_is_imported_until_it_is_used():
    slow = {"torch", "lightgbm", "dask", "sklearn", "matplotlib", "statsmodels", "formulaic", "scipy.stats", "tqdm"}
    assert not imported_by("from survstat import *") & slow
    assert not imported_by("import survstat") & {"pandas", "scipy"}


def imports():
    """Pairs of modules, as tuples of names, of which the first imports the second when it runs.

    A function may import `plots`, `effects` or `distributed` from any layer.
    """
    for path in [*ROOT.rglob("*.py"), *ROOT.rglob("*.pyx"), *ROOT.rglob("*.pxd")]:
        own = path.relative_to(ROOT).with_suffix("").parts
        text = re.sub(r"^if TYPE_CHECKING:\n(?:    .*\n|\n)*", "", path.read_text(encoding="utf-8"), flags=re.M)
        for indent, module, names in re.findall(r"^( *)from survstat((?:\.\w+)*) c?import (\([^)]*\)|.*)", text, re.M):
            for name in re.findall(r"(?:^|[(,])\s*(\w+)", names):
                other = (*module.split(".")[1:], name)
                if not (indent and other[0] in ("plots", "effects", "distributed")):
                    yield own, other


def test_imports_run_down_the_layers():
    table = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8").split("| layer |")[1]
    rows = [line.split("|")[1] for line in table.split("\n\n")[0].split("\n")[2:]]
    depth = {name: k for k, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"_datasets"} <= set(depth)
    upward = {
        f"{'/'.join(own)} imports {other[0]}"
        for own, other in imports()
        if own[0] in depth and depth.get(other[0], len(rows)) < depth[own[0]]
    }
    assert not upward, "\n".join(sorted(upward))


def test_no_folder_is_in_a_cycle_at_any_depth():
    """Among the files and folders of one folder, no chain of imports leads out of a folder and back into it."""
    edges = defaultdict(set)
    for own, other in imports():
        shared = max(k for k in range(len(own) + 1) if own[:k] == other[:k])
        if shared < min(len(own), len(other)):
            edges[own[: shared + 1]].add(other[: shared + 1])
    cyclic = []
    for folder in [node for node in edges if ROOT.joinpath(*node).is_dir()]:
        reached = set()
        waiting = set(edges[folder])
        while waiting:
            reached |= waiting
            waiting = {other for node in waiting for other in edges.get(node, ())} - reached
        if folder in reached:
            cyclic.append("/".join(folder))
    assert not cyclic
