"""Draw the tree guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
tree = ss.survtree("Surv(time, status) ~ .", ss.datasets.load("veteran"), max_depth=2, min_leaf=15)
tree.plot().figure.savefig(folder / "tree.png", dpi=110)
