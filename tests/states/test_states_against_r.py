"""Multi-state curves, pseudo-values and checks against R's survival. reference.R makes the numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())
DATA = pd.DataFrame(R["rows"]).assign(to=lambda d: pd.Categorical(d["to"], ["none", "well", "ill", "dead"]))
ONE = "Surv(start, stop, to) ~ 1"


def fit_of(case):
    options = {name.replace(".", "_"): value for name, value in dict(case["options"]).items()}
    return ss.survfit(case["formula"], DATA, id="id", **options)


@pytest.mark.parametrize("case", R["curves"], ids=lambda case: f"{case['formula'][-1]} {' '.join(case['options'])}")
def test_curves(case):
    fit = fit_of(case)
    table = fit.to_frame()
    assert (fit.states, fit.origin) == (case["states"], case["t0"])
    assert_allclose(table["time"], np.tile(case["time"], len(fit.states)))
    assert_allclose(fit.p0.to_numpy().ravel(), case["p0"], atol=1e-10)
    for name in ("pstate", "std_err", "n_risk", "n_event", "n_censor", "n_enter"):
        if case[name] is not None:
            assert_allclose(table[name], case[name], atol=1e-9, err_msg=name)
    assert_allclose(fit.summary(rmean=8).groups[["rmean", "se(rmean)"]], case["rmean"], atol=1e-8)
    hazards = fit.hazards()
    last_group = hazards[hazards["strata"] == fit.strata[-1]] if "strata" in hazards else hazards
    assert_allclose(last_group.groupby(["from", "to"], observed=True)["cumhaz"].last().sum(), case["cumhaz"])


@pytest.mark.parametrize("case", R["pseudo"], ids=lambda case: f"{case['formula']} {case['type']}")
def test_pseudo_values(case):
    values = ss.pseudo(fit_of(case), R["times"], case["type"]).to_numpy()
    by_state = values.reshape(len(values), -1, len(R["times"]))
    assert_allclose(by_state.ravel(order="F"), case["values"], atol=1e-8)


def test_influence():
    fit = ss.survfit(ONE, DATA, id="id", istate="from", weights="w", influence=True)
    assert_allclose(fit.influence_pstate[:4].to_numpy().ravel(order="F"), R["influence"], atol=1e-10)


def test_survcheck():
    want = R["check"]
    check = ss.survcheck(ONE, DATA.assign(start=want["start"]), id="id", istate=want["from"])
    assert (check.flag.tolist(), check.n.tolist()) == (want["flag"], want["n"])
    assert check.flag.all()
    assert check.transitions.to_numpy().tolist() == want["transitions"]
    assert check.events.to_numpy().tolist() == want["events"]
    assert check.istate.tolist() == want["istate"]


def test_the_mean_with_no_terminal_event_is_the_robust_cumulative_hazard():
    want = R["mean"]
    table = ss.mcf("Surv(start, stop, to) ~ 1", DATA, id="id", event="ill", weights="w").at(want["time"])
    assert_allclose(table[["mean", "std_err"]].T, [want["mean"], want["std_err"]], atol=1e-10)
