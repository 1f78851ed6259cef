"""Writes reference_sksurv.json: scikit-survival's scores on untied times. Run from the project's root."""

import json
from pathlib import Path

import numpy as np
import sksurv
from sksurv import metrics
from sksurv.util import Surv

rng = np.random.default_rng(0)
risk = rng.normal(size=130).round(1)
true, stop = rng.exponential(size=130) / np.exp(risk), rng.exponential(2, 130)
time, event = np.minimum(true, stop).round(6), true <= stop
train, test = Surv.from_arrays(event[50:], time[50:]), Surv.from_arrays(event[:50], time[:50])
times = np.array([0.2, 0.5, 0.7, 1.2])
survival, moving = np.exp(-np.exp(risk[:50, None]) * times), np.sin(risk[:50, None] * times)
scores = {
    "brier": metrics.brier_score(train, test, survival, times)[1].tolist(),
    "integrated_brier": metrics.integrated_brier_score(train, test, survival, times),
    "auc": metrics.cumulative_dynamic_auc(train, test, risk[:50], times)[0].tolist(),
    "auc_by_time": metrics.cumulative_dynamic_auc(train, test, moving, times)[0].tolist(),
    "uno": metrics.concordance_index_ipcw(train, test, risk[:50], tau=1.2)[0],
}
data = {"time": time.tolist(), "event": event.tolist(), "risk": risk.tolist(), "times": times.tolist()}
Path("tests/metrics/reference_sksurv.json").write_text(json.dumps({"version": sksurv.__version__, **data, **scores}))
