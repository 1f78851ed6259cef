"""Simulated histories of multi-state models and recurrent events."""

import numpy as np
import pandas as pd

STATES = np.array(["well", "ill", "dead"])
RECOVERY = np.array([[0, 0.25, 0.05], [0.15, 0, 0.2], [0, 0, 0]])
FORMULA = "Surv(start, stop, to, censored='none') ~ "


def histories(n, seed=0, rates=RECOVERY, late=0.0, ill_at_first=0.0, step=None):
    """Rows of a Markov chain with `rates`. Subjects enter within `late` of 0, and times are multiples of `step`."""
    rng = np.random.default_rng(seed)
    subject = np.arange(n)
    time = rng.uniform(0, late, n)
    time = time if step is None else np.floor(time / step) * step
    state = (rng.random(n) < ill_at_first).astype(int)
    end = time + rng.integers(2, 13, n) * (1 if step else rng.uniform(0.9, 1.1, n))
    parts = []
    while len(subject):
        total = rates[state].sum(axis=1)
        wait = rng.exponential(1 / total)
        stop = time + (wait if step is None else np.ceil(wait / step) * step)
        to = (rng.random((len(subject), 1)) * total[:, None] > rates[state].cumsum(axis=1)).sum(axis=1)
        row = {"id": subject, "start": time, "stop": np.minimum(stop, end), "from": STATES[state]}
        parts.append(pd.DataFrame(row | {"to": np.where(stop <= end, STATES[to], "none")}))
        goes_on = (stop < end) & rates[to].any(axis=1)
        subject, time, state, end = subject[goes_on], stop[goes_on], to[goes_on], end[goes_on]
    rows = pd.concat(parts).sort_values(["id", "stop"], ignore_index=True)
    return rows.assign(g=np.where(rows["id"] % 2, "b", "a"))
