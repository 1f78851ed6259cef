"""Count the false selections of `coxnet_stability` beside its bound, over 100 simulated studies of each kind."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from stability_study import selections

REPEATS = 100
STUDIES = [  # rows, columns, those with an effect, the correlation of neighbours, the cutoff and alpha
    (200, 10, 0, 0.0, 0.75, 1),
    (200, 200, 0, 0.0, 0.75, 1),
    (200, 200, 5, 0.0, 0.75, 1),
    (200, 200, 5, 0.0, 0.6, 1),
    (200, 200, 5, 0.5, 0.75, 1),
    (200, 200, 5, 0.9, 0.75, 1),
    (200, 200, 5, 0.9, 0.75, 0.3),
    (1000, 50, 1, 0.9, 0.75, 1),
]

print("| rows | columns | with an effect | correlation | cutoff | alpha | bound | false selections | true ones |")
print("|---" * 9 + "|")
for *study, cutoff, alpha in STUDIES:
    found = selections(REPEATS, *study, cutoff=cutoff, alpha=alpha)
    false, true, bound = found.mean(axis=0)
    error = found[:, 0].std() / np.sqrt(REPEATS)
    cells = [*study, cutoff, alpha, f"{bound:.2f}", f"{false:.2f} ± {error:.2f}", f"{true:.1f}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
