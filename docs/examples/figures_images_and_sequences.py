"""Draw the pictures of images-and-sequences.md, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import numpy as np

from survstat.nn import backtest_returns, simulate_slides, simulate_visits, survcnn

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
small = {"backbone": [8], "patch": 16, "samples": 1, "average": 1, "epochs": 20, "learning_rate": 0.01}
fit = survcnn("Surv(time, status) ~ 1", simulate_slides(300, 20), images="regions", validation=0, **small)
regions = simulate_slides(50, 48, seed=1).sort_values("grade")["regions"]
halves = np.hstack([regions.iloc[1][0], regions.iloc[-2][0]])
ax = fit.plot_risk_map({"regions": [halves]})
ax.set_title("A low grade beside a high one")
ax.figure.set_figheight(3.3)
ax.figure.savefig(folder / "survcnn-map.png", dpi=110)

small = {"user": "user", "time": "time", "hidden": 8, "epochs": 6, "learning_rate": 0.02}
ax = backtest_returns("~ rating", simulate_visits(200), start="2024-09-01", **small).plot()
ax.set_xlabel("Days into the window")
ax.figure.savefig(folder / "survrnn-backtest.png", dpi=110)
