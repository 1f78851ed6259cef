"""The true coverage of 90% conformal lower bounds: the table of docs/recalibration.md."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from conformal_studies import CENSORING, FITTERS, coverages

STUDIES = 100

if __name__ == "__main__":
    print("| model | censoring | its own 10% quantile | 100 held-out rows | 1,000 |\n|---|---|--:|--:|--:|")
    for fitter in FITTERS:
        for censoring in CENSORING:
            (own, small), (_, large) = (coverages(fitter, censoring, n, STUDIES) for n in (100, 1000))
            cells = " | ".join(f"{each.mean():.3f} ± {each.std():.3f}" for each in (small, large))
            print(f"| {fitter} | {censoring} | {own:.3f} | {cells} |", flush=True)
