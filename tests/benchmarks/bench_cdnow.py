"""Return times of CDNOW's customers: survrnn beside its three baselines, on a window that none of them saw.

    python tests/benchmarks/bench_cdnow.py FOLDER [shared]

FOLDER holds cdnow.csv.gz, with the columns customer_id, date, number_of_cds and dollar_value: the purchases of Fader
and Hardie (2001), as in github.com/CamDavidsonPilon/lifetimes. With "shared", all sessions have one Gompertz shape.
"""

import sys
import time
from pathlib import Path

import pandas as pd
from harness import duration, machine

import survstat as ss
from survstat.nn import backtest_returns

if len(sys.argv) < 2:
    sys.exit(__doc__)
purchases = pd.read_csv(Path(sys.argv[1], "cdnow.csv.gz"), parse_dates=["date"])
days = purchases.groupby(["customer_id", "date"], as_index=False).sum()
options = {"shape": sys.argv[2]} if len(sys.argv) > 2 else {}

began = time.process_time()
result = backtest_returns(
    "~ log1p(dollar_value) + log(number_of_cds)", days, user="customer_id", time="date", start="1998-02-28", **options
)
print(
    f"{machine()}; {duration(time.process_time() - began)} of CPU for all four methods", result.fit, result, sep="\n\n"
)

print("\nConcordance for the wait from the window's start, which gives no credit for knowing the absence:")
for name, gaps in result.predictions.items():
    print(f"{name:>8}  {ss.concordance(result.response, (result.absence - gaps).round(6)).c:.3f}")
