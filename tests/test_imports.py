"""What importing costs, and which way imports run."""

import subprocess
import sys


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_no_optional_or_slow_library_is_imported_until_it_is_used():
    slow = {"torch", "lightgbm", "dask", "sklearn", "matplotlib", "statsmodels", "formulaic", "scipy.stats", "tqdm"}
    assert not imported_by("from survstat import *") & slow
    assert not imported_by("import survstat") & {"pandas", "scipy"}
