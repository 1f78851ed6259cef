"""Tests, scores and resampling of the models with penalties and states."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

STATES = "Surv(start, stop, factor(to)) ~ age"


def linear_rows(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=200)
    return pd.DataFrame({"x": x, "g": random.integers(0, 20, 200), "t": random.exponential(np.exp(-0.5 * x))})


@pytest.mark.parametrize("larger", ["s(x)", "x + (1 | g)", "x + frailty(g)"])
def test_anova_seldom_finds_a_term_that_is_not_there(larger):
    rejected = 0
    for seed in range(40):
        fits = [ss.coxph(f"Surv(t) ~ {right}", linear_rows(seed)) for right in ("x", larger)]
        rejected += ss.anova(*fits)["p"].iloc[1] < 0.05
    assert rejected <= 5


def test_a_term_that_is_shrunk_to_nothing_is_not_significant():
    data = linear_rows(0).assign(g=0)
    fit = ss.coxph("Surv(t) ~ (1 | g)", pd.concat([data, data.assign(g=1)]))
    assert not fit.lr_test.pvalue < 0.5
    assert "Null model" not in str(fit)


def test_clusters_named_by_argument_reach_new_data(lung, tmp_path):
    lung = lung.dropna(subset="inst")
    ss.coxph("Surv(time, status) ~ age", lung, cluster="inst").save(tmp_path / "fit")
    in_formula = ss.coxph("Surv(time, status) ~ age + cluster(inst)", lung)
    assert ss.concordance(ss.load(tmp_path / "fit"), lung).se == pytest.approx(in_formula.concordance.se)


def test_a_renamed_event_column_is_not_copied():
    people = pd.DataFrame({"id": [1], "t": [10], "died": [1], "visit": [4]})
    rows = ss.tmerge(people[["id"]], people, "id", event={"event": ("t", "died")})
    with pytest.raises(ss.InputError, match="renamed"):
        ss.tmerge(rows.rename(columns={"event": "death"}), people, "id", tdc={"seen": "visit"})


def test_bootstrap_of_a_multistate_model():
    data = ss.datasets.load("mgus_states")
    new = {"age": [70]}
    curves = ss.bootstrap_curves(ss.coxph, STATES, data, new, 20, id="id", subset=data["age"] > 50)
    direct = ss.coxph(STATES, data, id="id", subset=data["age"] > 50)
    state = direct.states[1]
    estimate = direct.curves(new).occupancy([120], state)
    lower, upper = curves.occupancy_bands([120], state)
    assert_allclose(curves.occupancy([120], state), estimate)
    assert lower < estimate < upper
    with pytest.raises(ss.InputError, match="istate="):
        ss.bootstrap_curves(ss.coxph, STATES, data, new, 2, id="id", subset=data["stop"] > 60)


def test_a_time_transform_beside_a_spline_can_be_drawn():
    assert ss.coxph("Surv(t) ~ s(x) + tt(x)", linear_rows(0), tt="x * t").plot().has_data()
