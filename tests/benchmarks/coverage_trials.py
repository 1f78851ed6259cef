"""How often the tests of a trial keep a true null at 5%, and its 95% intervals cover the truth.

python tests/benchmarks/coverage_trials.py [studies] [words of the designs' names]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from trial_studies import STUDIES, hit_rates


def main(studies="1000", *words):
    print("| design | hits |\n|---|---|")
    for name in STUDIES:
        if not words or any(word in name for word in words):
            cells = [f"{key} {rate:.1%}" for key, rate in hit_rates(name, int(studies)).items()]
            print(f"| {name} | {', '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
