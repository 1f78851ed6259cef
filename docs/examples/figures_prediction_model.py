"""Draw the pictures of the guide to a prediction model, into the folder given as an argument, such as docs/images."""

import re
import runpy
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
page = (Path(__file__).parents[1] / "prediction-model.md").read_text(encoding="utf-8")
plt.close("all")
with tempfile.TemporaryDirectory() as scratch:
    script = Path(scratch, "page.py")
    script.write_text("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)))
    runpy.run_path(str(script))
for number, name in zip(plt.get_fignums(), re.findall(r"\(images/(.*?)\)", page), strict=True):
    plt.figure(number).savefig(folder / name, dpi=100)
