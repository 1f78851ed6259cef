"""The benchmark page's two tables, from the figures that bench_everything.py wrote at its usual sizes.

python tests/benchmarks/everything_tables.py CSV
"""

import sys

import pandas as pd
from harness import duration

STEPS = ("fit", "summary", "predict", "plot", "evaluate", "save")
SIZES = (200, 20_000, 200_000)


def growth(fewer, more):
    """By step, and for memory. Below 20 MB, the peak says more of the allocator than of the job."""
    known = [key for key in (*STEPS, "memory") if pd.notna(more.get(key))]
    return {key: more[key] / max(fewer[key], 0.02 * (key == "memory")) for key in known}


def line(name, cells):
    fitter, _, setting = name.partition(" ")
    print(f"| `{fitter}`{setting and ', ' + setting} | {' | '.join(cells)} |")


def times(records):
    print(f"| fitter | fit, 200 | 20,000 | 200,000 | {' | '.join(STEPS[1:])} | memory | growth |\n|---{'|--:' * 10}|")
    for name, own in records.groupby("fitter", sort=False):
        by = own.set_index(["data", "rows"]).to_dict("index")
        pairs = [growth(by[kind, SIZES[1]], by[kind, SIZES[2]]) for kind in own["data"].unique()]
        worst, step = max((ratio, step) for pair in pairs for step, ratio in pair.items())
        largest = by["awkward", SIZES[2]]
        seconds = [by["awkward", n]["fit"] for n in SIZES] + [largest[step] for step in STEPS[1:]]
        cells = ["" if pd.isna(value) else duration(value) for value in seconds]
        line(name, [*cells, f"{largest['memory']:.2f} GB", f"{worst:.0f}x, {step}"])


def least_ratio(rows, step):
    if rows[f"{step} ratio"].isna().all():
        return ""
    row = rows.loc[rows[f"{step} ratio"].idxmin()]
    return f"{'>' if row[f'{step} stopped'] else ''}{row[f'{step} ratio']:,.1f}x {row[f'{step} peer']}"


def ratios(records):
    print(f"| fitter | fit, 200 | 20,000 | 200,000 | fit and summary | predict |\n|---{'|---' * 5}|")
    for name, own in records.dropna(subset="fit ratio").groupby("fitter", sort=False):
        fits = [least_ratio(own[own["rows"] == n], "fit") for n in SIZES]
        line(name, [*fits, least_ratio(own, "summary"), least_ratio(own, "predict")])


if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1])
    times(table)
    if "fit ratio" in table:
        print()
        ratios(table)
