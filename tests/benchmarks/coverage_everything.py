"""How often each 95% interval and band covers the truth. `coverage_mtlr.py` has those of MTLR.

python tests/benchmarks/coverage_everything.py [studies] [words of the designs' names]

A cell has the mean over the interval's rows, times or coefficients, and in brackets the least of them.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
import adjusted_studies
import coverage_studies
from coverage_studies import coverage

STUDIES = coverage_studies.STUDIES | adjusted_studies.STUDIES
FEWER = {
    "bootstrap_curves": 4,
    "adjusted by the bootstrap": 4,
    "adjusted coxph, tt": 4,
    "deepgp": 20,
}  # slow designs get this many times fewer studies


def main(studies="200", *words):
    print("| design | coverage |\n|---|---|")
    for name in STUDIES:
        if not words or any(word in name for word in words):
            table = coverage(name, max(int(studies) // FEWER.get(name, 1), 1), STUDIES)
            cells = [f"{interval} {mean:.0%} ({least:.0%})" for interval, mean, least in table.itertuples()]
            print(f"| {name} | {', '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
