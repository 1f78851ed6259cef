"""Every fitter, with options that make it quick, and one data set that can be read in every way."""

import inspect
import warnings
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

import survstat as ss

TIMES = np.array([2.0, 5.0, 9.0, 14.0]) + 1e-3
RESPONSE = "Surv(time, event)"


@dataclass(frozen=True)
class Model:
    fitter: str
    options: dict = field(default_factory=dict)
    shown: str = ""  # the options that the manual's table gives
    right: str = "a + b + g"
    response: str = RESPONSE
    tolerance: float = 1e-5

    @property
    def name(self):
        return f"{self.fitter}({self.shown})" if self.shown else self.fitter

    @property
    def function(self):
        return getattr(ss, self.fitter, None) or getattr(ss.nn, self.fitter)

    @property
    def threaded(self):
        return "n_jobs" in inspect.signature(self.function).parameters

    def fit(self, data, response=None, more="", **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ss.GridWarning)
            result = self.function(f"{response or self.response} ~ {self.right}{more}", data, **self.options, **options)
        return result if isinstance(result, ss.Fit) else result.fit


def each(fitter, argument, values, options=None, **fields):
    return [Model(fitter, {argument: value, **(options or {})}, f'{argument}="{value}"', **fields) for value in values]


MODELS = [
    Model("survfit", right="g"),
    Model("coxph"),
    Model("coxnet", {"nlambda": 10}),
    Model("coxnet_cv", {"nlambda": 10, "nfolds": 3}),
    Model("survreg"),
    *each("survreg", "dist", ["gengamma", "piecewise", "spline"]),
    *each("aftrank", "method", ["gehan", "buckley-james"]),
    Model("propodds"),
    Model("crr", {"cause": "relapse"}, response="Surv(time, cause)"),
    Model("mtlr", tolerance=1e-4),
    Model("mtlr_cv", {"C1_vec": [0.01, 0.1, 1], "nfolds": 3}, tolerance=1e-4),
    Model("survboost"),
    *each("survboost", "loss", ["cox", "weibull", "ipcw", "buckley-james", "cindex", "mtlr"], {"n_rounds": 20}),
    *each("survboost", "learner", ["linear", "spline"], {"n_rounds": 40}),
    *each("survtree", "split", ["logrank", "kl"], {"min_leaf": 30}),
    *each("survforest", "split", ["logrank", "kl"], {"n_trees": 20}),
    *each("survsvm", "loss", ["rank", "svcr", "svrc", "quantile"]),
    Model("survsvm", {"kernel": "rbf"}, 'kernel="rbf"'),
    Model("survnet", {"epochs": 15}),
    *each(
        "survnet",
        "loss",
        ["cox", "luck", "piecewise", "plann", "deephit", "weibull", "mixture"],
        {"epochs": 15, "hidden": 16, "learning_rate": 0.02},
    ),
    Model("deepgp", {"epochs": 20, "inducing": 8}),
    Model("deeplatent", {"epochs": 15, "learning_rate": 0.02}),
]


@cache
def _simulated(n, seed):
    random = np.random.default_rng(seed)
    a, b, g = random.normal(size=n).round(3), random.integers(0, 5, n), random.choice(["p", "q", "r"], n)
    true = 10 * (random.exponential(size=n) / np.exp(a + 0.2 * (b - 2) + (g == "q") - 0.8 * (g == "r"))) ** (1 / 1.5)
    stop, gap = random.exponential(30, n), random.uniform(1, 4, (2, n))
    time, event = np.minimum(true, stop), true <= stop
    return pd.DataFrame(
        {
            "time": time,
            "event": event.astype(int),
            "a": a,
            "b": b,
            "g": g,
            "start": time * random.uniform(-0.3, 0.8, n).clip(0),
            "t1": np.where(event, time / (1 + gap[0] / 8), time),
            "t2": np.where(event, time + gap[1], np.nan),
            "cause": pd.Categorical.from_codes(event * (1 + (random.random(n) < 0.3)), ["none", "relapse", "death"]),
            "w": np.where(time < 5, 3, 1),
            "site": random.choice(["east", "west"], n),
            "family": random.integers(0, n // 3, n),
            "known": random.normal(size=n) / 2,
        }
    )


def simulated(n=240, seed=0):
    """A higher `a`, and g = "q", mean earlier events."""
    return _simulated(n, seed).copy()


def survival(fit, data=None, unit=1):
    return fit.curves(simulated(30, 1) if data is None else data).survival(TIMES * unit)
