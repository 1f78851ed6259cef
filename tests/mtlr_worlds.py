"""Simulated studies whose true curves are known, and how often a self-tuned MTLR's intervals cover them."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

import survstat as ss

TIMES = np.array([2.0, 5, 10, 15])
TAU = 12.0
SHAPE = 1.3
EFFECTS = np.array([0.5, -0.4, 0.25])  # of x0, the binary x1, and x2. Any further features have none
FIRST_CAUSE = 0.7  # its share of the events


@dataclass(frozen=True)
class World:
    """Weibull times with proportional hazards. Neighbouring normal features have a correlation of 0.5."""

    name: str
    rows: int = 600
    features: int = 6
    scale: float = 10
    observed: str = "right"

    def covariates(self, n, random):
        noise = random.normal(size=(n, self.features + 1))
        x = (noise[:, 1:] + noise[:, :-1]) / np.sqrt(2)
        x[:, 1] = random.random(n) < 0.4
        return pd.DataFrame(x).add_prefix("x")

    def risk(self, data):
        return np.exp(data[["x0", "x1", "x2"]].to_numpy() @ EFFECTS)

    def survival(self, data, times):
        return np.exp(-self.risk(data)[:, None] * (times / self.scale) ** SHAPE)

    def median(self, data):
        return self.scale * (np.log(2) / self.risk(data)) ** (1 / SHAPE)

    def rmst(self, data):
        grid = np.linspace(0, TAU, 400)
        return np.trapezoid(self.survival(data, grid), grid)

    def fit(self, seed):
        random, n = np.random.default_rng(seed), self.rows
        data = self.covariates(n, random)
        true = self.scale * (random.exponential(size=n) / self.risk(data)) ** (1 / SHAPE)
        stop = random.uniform(5, 35, n)
        right = data.assign(time=np.minimum(true, stop), event=true <= stop)
        if self.observed == "right":
            return ss.mtlr("Surv(time, event) ~ .", right)
        if self.observed == "late":
            late = right.assign(start=random.uniform(-6, 8, n).clip(0))
            return ss.mtlr("Surv(start, time, event) ~ .", late.query("time > start"))
        if self.observed == "sampled":  # by the outcome and by a covariate
            chance = np.where(true < 5, 1, 0.4) * np.where(data.x1, 0.4, 1)
            kept = random.random(n) < chance
            return ss.mtlr("Surv(time, event) ~ .", right[kept], weights=100 / chance[kept])
        if self.observed == "causes":
            cause = pd.Categorical.from_codes(right.event * (1 + (random.random(n) > FIRST_CAUSE)), ["none", "a", "b"])
            return ss.mtlr("Surv(time, event) ~ .", right.assign(event=cause))
        visits = {
            "visits": random.uniform(1, 7, (n, 6)).cumsum(axis=1),
            "schedule": np.tile([2.0, 5, 10, 15, 20], (n, 1)),
            "once": random.uniform(0, 25, (n, 1)),
        }[self.observed]
        edges = np.c_[np.full(n, np.nan), visits, np.full(n, np.nan)]
        passed = (visits < true[:, None]).sum(axis=1)
        data = data.assign(t1=edges[np.arange(n), passed], t2=edges[np.arange(n), passed + 1])
        return ss.mtlr("Surv(t1, t2, type='interval2') ~ .", data)


WORLDS = [
    World("100 rows", rows=100),
    World("600 rows"),
    World("3,000 rows", rows=3000),
    World("8% events", rows=1500, scale=130),
    World("delayed entry", rows=800, observed="late"),
    World("sampling weights", rows=1500, observed="sampled"),
    World("two causes", observed="causes"),
    World("irregular visits", observed="visits"),
    World("scheduled visits", observed="schedule"),
    World("one visit each", observed="once"),
    World("250 features", rows=400, features=250),
]


def _inside(lower, truth, upper):
    return np.mean((lower <= truth) & (truth <= upper))


def one_study(world, seed, new):
    """The shares of 95% intervals that cover, and of tests at 5% that reject what is true."""
    fit = world.fit(seed)
    curves, truth = fit.curves(new), world.survival(new, TIMES)
    if fit.causes:
        lower, upper = curves.incidence_bands(TIMES, "a")
        truth = FIRST_CAUSE * (1 - truth)
    else:
        lower, upper = curves.bands(TIMES)
    rmst = curves.rmst_interval(TAU)
    seen = world.median(new) < TIMES[-1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.ExtrapolationWarning)
        median = curves[seen].quantile_interval()
    effects, terms = fit.effects(), fit.summary().terms
    true_effects = pd.Series(EFFECTS * fit._inference.effects.steps[:3], ["x0", "x1", "x2"])
    true_effects = true_effects.reindex(effects.index.get_level_values(0), fill_value=0)
    real = effects[true_effects.to_numpy() != 0]
    return {
        "curves": _inside(lower, truth, upper),
        "medians": _inside(median.lower, world.median(new)[seen], median.upper) if seen.any() else np.nan,
        "restricted means": _inside(rmst.lower, world.rmst(new), rmst.upper),
        "effects": _inside(effects.lower.to_numpy(), true_effects.to_numpy(), effects.upper.to_numpy()),
        "real effects": _inside(real.lower, true_effects[true_effects != 0].to_numpy(), real.upper),
        "false effects": np.mean(terms.p.drop(["x0", "x1", "x2"]) < 0.05),
        "false changes": terms.changes.mean(),
    }


def coverage(world, studies, rows=30):
    new = world.covariates(rows * studies, np.random.default_rng(10**6))
    return pd.DataFrame([one_study(world, seed, new[seed::studies]) for seed in range(studies)]).mean()
