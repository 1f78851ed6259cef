"""How often a self-tuned MTLR's 95% intervals cover the truth, and its tests at 5% reject what is true.

python tests/benchmarks/coverage_mtlr.py [studies]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from mtlr_worlds import WORLDS, World, coverage


def main(studies=200):
    for k, world in enumerate([*WORLDS[:3], World("30,000 rows", rows=30_000), *WORLDS[3:]]):
        found = coverage(world, studies)
        if k == 0:
            print("| data |", " | ".join(found.index), "|\n|---" + "|--:" * len(found) + "|")
        cells = ["" if share != share else f"{share:.0%}" for share in found]
        print(f"| {world.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
