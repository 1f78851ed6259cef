"""How often the 95% intervals of contrasts, tables and pooled fits cover the truth.

python tests/benchmarks/coverage_effects.py [studies] [words of the designs' names]

A cell has the mean over the interval's rows and times, and in brackets the least of them.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from coverage_studies import coverage
from effect_studies import BOOTSTRAPPED, STUDIES

FEWER = 20  # the bootstrap gets this many times fewer studies


def main(studies="400", *words):
    print("| design | coverage |\n|---|---|")
    every = STUDIES | BOOTSTRAPPED
    for name in every:
        if not words or any(word in name for word in words):
            table = coverage(name, max(int(studies) // (FEWER if name in BOOTSTRAPPED else 1), 1), every)
            cells = [f"{interval} {mean:.0%} ({least:.0%})" for interval, mean, least in table.itertuples()]
            print(f"| {name} | {', '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
