"""What importing costs, and which way imports run."""

import re
import subprocess
import sys
from pathlib import Path

import survstat


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_no_optional_or_slow_library_is_imported_until_it_is_used():
    slow = {"torch", "lightgbm", "dask", "sklearn", "matplotlib", "statsmodels", "formulaic", "scipy.stats", "tqdm"}
    assert not imported_by("from survstat import *") & slow
    assert not imported_by("import survstat") & {"pandas", "scipy"}


def test_imports_run_down_the_layers():
    root = Path(survstat.__file__).parent
    table = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8").split("| layer |")[1]
    rows = [line.split("|")[1] for line in table.split("\n\n")[0].split("\n")[2:]]
    depth = {name: k for k, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    upward = []
    for path in [*root.rglob("*.py"), *root.rglob("*.pyx")]:
        own = path.relative_to(root).parts[0].partition(".")[0]
        text = re.sub(r"^if TYPE_CHECKING:\n(?:    .*\n|\n)*", "", path.read_text(encoding="utf-8"), flags=re.M)
        for inside, other in re.findall(r"^( *)from survstat(?:\.| import )(\w+)", text, re.M):
            if depth.get(other, len(rows)) < depth.get(own, len(rows)) and not (
                inside and other in ("plots", "distributed")
            ):
                upward.append(f"{path.relative_to(root)} imports {other}")
    assert len(depth) > 10 and not upward, "\n".join(upward)
