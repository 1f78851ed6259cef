"""Draw the pictures that a page's own code makes, into the folder given as an argument, such as docs/images."""

import re
import runpy
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

ANALYSES = ["clinical-trial", "cohort-study", "visits", "churn"]
GUIDES = ["splines", "random-effects", "multi-state", "multi-state-regression", "recurrent-events", "building-data"]

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
for name in ANALYSES + GUIDES:
    page = (Path(__file__).parents[1] / f"{name}.md").read_text(encoding="utf-8")
    pictures = re.findall(r"\]\(images/(.*?)\)", page)
    plt.close("all")
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "page.py")
        script.write_text("\n".join(re.findall(r"^```python\n(.*?)^```", page.rpartition("![")[0], re.S | re.M)))
        runpy.run_path(str(script))
    for picture, number in zip(pictures, plt.get_fignums(), strict=True):
        plt.figure(number).savefig(folder / picture, dpi=110)
