"""Simulated subjects, as one row each and as start-stop rows."""

import numpy as np
import pandas as pd

import survstat as ss

ROWS = "Surv(start, time, event)"


def subjects(n, seed=0):
    """Weibull times, uncensored, with a second cause in `cause`. The true survival is `true_survival`."""
    random = np.random.default_rng(seed)
    x = random.normal(size=n)
    time = 5 * (random.exponential(size=n) / np.exp(x)) ** (1 / 1.5)
    cause = pd.Categorical.from_codes(1 + (random.random(n) < 1 / (2 + np.exp(x))), ["none", "ill", "dead"])
    return pd.DataFrame({"id": np.arange(n), "x": x, "g": np.arange(n) % 2, "time": time, "event": 1, "cause": cause})


def true_survival(x, times):
    return np.exp(-np.outer(np.exp(x), (np.asarray(times) / 5) ** 1.5))


def censored(data, seed=1, late=False, tied=False):
    """With `late`, seven in ten enter late, and those who have had their event by then are never seen."""
    random = np.random.default_rng(seed)
    start = random.uniform(0, 5, len(data)) * (random.random(len(data)) < 0.7) * late
    end = start + random.exponential(8, len(data))
    if tied:
        start, end = np.floor(start), np.floor(start) + np.ceil(end - start)
    seen = data.time <= end
    data = data.assign(
        start=start, time=data.time.clip(upper=end), event=seen * 1, cause=data.cause.where(seen, "none")
    )
    return data[data.time > data.start].reset_index(drop=True)


def split(data, cuts=(1, 2, 3, 4.5)):
    rows = ss.survsplit(f"{ROWS} ~ .", data, cuts)
    return rows.assign(cause=rows.cause.where(rows.event == 1, "none"))


def changing(n, seed=0, late=False):
    """Rows on which x drifts from the value that it began with."""
    rows = split(censored(subjects(n, seed), late=late))
    return rows.assign(x=rows.x + 0.3 * rows.start * np.random.default_rng(seed).normal(size=len(rows)))
