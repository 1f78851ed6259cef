"""What the defaults make of panels and of rare values, and when LightGBM may use threads."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulation import panel

import survstat as ss
from survstat.learners.boost import growing
from survstat.learners.heads.periods import Periods

PANEL = "Surv(start, stop, left) ~ x + cluster(id)"
FAST = {"loss": "cox", "n_rounds": 12, "learning_rate": 0.7, "ridge": 1, "min_leaf": 5, "verbose": None}


def test_a_panel_gets_a_discrete_hazard():
    rows = panel(np.full(24, 0.15), ratio=2, n=2000)
    fit = ss.survboost(PANEL, rows, n_rounds=20, learning_rate=0.3)
    assert fit.loss == "mtlr"
    assert_allclose(fit.curves({"x": [0, 1]}).survival([1, 3]), np.power([[0.85], [0.7]], [1, 3]), atol=0.03)


@pytest.mark.parametrize(("periods", "renewal", "unit"), [(30, 24, 1), (30, 24, 1 / 12), (120, 52, 7)])
def test_a_renewal_has_its_own_hazard(periods, renewal, unit):
    rows = panel(np.where(np.arange(1, periods + 1) == renewal, 0.09, 0.01), n=2500)
    observed = rows.groupby("stop")["left"].mean()
    fit = ss.survboost(PANEL, rows.assign(start=rows["start"] * unit, stop=rows["stop"] * unit), n_rounds=0)
    hazards = np.diff(fit.curves({"x": [0]}).cumhaz(unit * np.arange(renewal - 2, renewal + 1))[0])
    assert_allclose(hazards, [0.01, observed[renewal]], atol=0.008)


def subjects(hazards, n):
    """A row for each subject, with the period of leaving, in exactly the shares that `hazards` give."""
    survival = np.cumprod(1 - hazards)
    period = np.searchsorted(-survival, -(np.arange(n) + 0.5) / n) + 1
    rows = {"time": np.minimum(period, len(hazards)), "left": period <= len(hazards), "x": np.arange(n) % 2}
    return pd.DataFrame(rows)


def renewing(periods, usual, renewals, hazard):
    return np.where(np.isin(np.arange(1, periods + 1), renewals), hazard, usual)


@pytest.mark.parametrize(
    ("hazards", "form"),
    [
        (renewing(120, 0.045, [52], 0.45), "subjects"),
        (np.full(100, 0.09), "subjects"),
        (renewing(36, 0.03, [12, 24], 0.3), "intervals"),
        (renewing(36, 0.03, [12, 24], 0.3), "table"),
    ],
)
def test_periods_are_followed_in_any_form(hazards, form):
    rows = subjects(hazards, 20_000)
    if form == "intervals":
        rows = rows.assign(lower=rows["time"] - rows["left"], upper=np.where(rows["left"], rows["time"], np.inf))
        fit = ss.survboost("Surv(lower, upper, type='interval2') ~ x", rows, n_rounds=0)
    elif form == "table":
        table = rows.value_counts().reset_index()
        fit = ss.survboost("Surv(time, left) ~ x", table, weights="count", n_rounds=0)
    else:
        fit = ss.survboost("Surv(time, left) ~ x", rows, n_rounds=0)
    survival = fit.curves({"x": [0]}).survival(np.arange(1, len(hazards) + 1))[0]
    assert_allclose(survival, np.cumprod(1 - hazards), atol=0.008)


def test_nobody_leaves_between_renewals():
    fit = ss.survboost(PANEL, panel(renewing(26, 0, [12, 24], 0.2), n=2000), n_rounds=0)
    assert_allclose(fit.curves({"x": [0]}).survival([11, 12, 23, 24])[0], [1, 0.8, 0.8, 0.64], atol=0.025)


@pytest.mark.parametrize("kind", ["flag", "level", "missing level"])
def test_a_rare_group_that_fails_at_once_is_found(kind):
    random = np.random.default_rng(0)
    n = 8000
    rare = np.arange(n) < 70
    column = {
        "flag": rare.astype(float),
        "level": pd.Categorical(np.where(rare, 6, np.arange(n) % 6)),
        "missing level": pd.Categorical.from_codes(np.where(rare, -1, np.arange(n) % 3), list("abc")),
    }[kind]
    data = pd.DataFrame({"g": column, "same": 1.0, "time": random.exponential(np.where(rare, 0.05, 1))})
    fit = ss.survboost("Surv(time) ~ g + same", data, n_rounds=40, learning_rate=0.3, time_degree=0)
    assert_allclose(fit.curves(data[69:73]).survival([0.1])[:, 0], np.exp([-2, -0.1, -0.1, -0.1]), atol=0.08)


def test_continuous_and_finely_rounded_times_keep_their_bins():
    time = np.random.default_rng(0).exponential(300, 20_000)
    for y in (ss.Surv(time), ss.Surv(np.ceil(time))):
        assert not Periods(y).discrete
        assert Periods(y).added_to(np.array([100.0]), 100).tolist() == [100]


@pytest.mark.parametrize("kind", ["level", "one of many levels", "flag", "missing"])
def test_a_rare_value_is_told_apart(kind):
    random = np.random.default_rng(0)
    n = 300_000
    rare = np.arange(n) < 40
    column = {
        "level": lambda: pd.Categorical(np.where(rare, 3, np.arange(n) % 3)),
        "one of many levels": lambda: pd.Categorical(np.where(rare, 150, np.arange(n) % 150)),
        "flag": lambda: rare.astype(float),
        "missing": lambda: np.where(rare, np.nan, random.normal(size=n)),
    }[kind]()
    data = pd.DataFrame({"g": column, "same": 1.0, "time": random.exponential(np.where(rare, 0.3, 1))})
    lp = ss.survboost("Surv(time) ~ g + same", data, **FAST).predict(data[:1000], "lp")
    assert lp[0] - lp[40:].mean() == pytest.approx(-np.log(0.3), abs=0.5)


def threads_used(monkeypatch):
    monkeypatch.setattr(growing, "_CELLS_PER_THREAD", 1)
    options = growing.TreeOptions(3, 20, 1, 1, 30, "best", False)
    schedule = growing.Schedule(1, np.ones(1))
    learner = growing.TreeLearner(
        np.zeros((9, 1)), np.arange(9), np.arange(0), [], schedule, np.zeros(1), True, options, 2
    )
    return learner.parameters["num_threads"]


def test_lightgbm_has_one_thread_on_macos(monkeypatch):
    pytest.importorskip("lightgbm")
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert threads_used(monkeypatch) == 1


def test_lightgbm_has_one_thread_in_a_worker(monkeypatch):
    monkeypatch.setattr(multiprocessing, "parent_process", object)
    assert threads_used(monkeypatch) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_finishes():
    script = """
import os, signal
import survstat as ss
from survstat.learners.boost import growing

growing._CELLS_PER_THREAD = 1
veteran = ss.datasets.load("veteran")
def fit():
    return ss.survboost("Surv(time, status) ~ .", veteran, "cox", nfolds=2, learning_rate=1, n_jobs=2)
risk = fit().predict(type="risk")
if not os.fork():
    signal.alarm(60)
    os._exit(0 if fit().predict(type="risk").equals(risk) else 1)
print(os.wait()[1])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "0\n"


@pytest.mark.parametrize("loss", ["piecewise", "mtlr"])
def test_with_few_events_validation_picks_the_loss_that_suits(loss):
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    if loss == "piecewise":
        time = random.exponential(size=400) / np.exp(2 * x)
    else:  # some who seem frail last for ages
        time = random.exponential(size=400) / np.where(random.random(400) < 0.1, 0.01, 1 + 30 * (x > 0))
    data = pd.DataFrame({"x": x, "time": time})
    fit = ss.survboost("Surv(time) ~ x", data, learning_rate=0.3)
    assert fit.loss == loss
    assert fit.predict(data).equals(ss.survboost("Surv(time) ~ x", data, loss, learning_rate=0.3).predict(data))
