"""Conformal lower bounds against order statistics, and against simulations in which the true times are known."""

import numpy as np
import pandas as pd
import pytest
from conformal_studies import FORMULA, coverages, simulate
from contract_models import simulated
from numpy.testing import assert_allclose

import survstat as ss


def rows(n, seed, censoring="light"):
    return simulate(np.random.default_rng(seed), n, censoring)


FIT = ss.survreg(FORMULA, rows(300, 0))


@pytest.mark.parametrize(("n", "level", "k"), [(9, 0.9, 1), (19, 0.9, 2), (28, 0.9, 2), (99, 0.8, 20)])
def test_with_no_censoring_the_bound_is_at_an_order_statistic(n, level, k):
    held_out = rows(n, 1, "none")
    bounds = ss.conformal(FIT, held_out, level)
    scores = FIT.curves(held_out).survival_at(held_out.time)
    want = np.sort(scores[held_out.time < bounds.horizon])[-k]
    assert bounds.table.loc["conformal", "survival"] == pytest.approx(want)
    assert_allclose(bounds.predict(), np.minimum(FIT.curves(held_out).quantile(1 - want), bounds.horizon), rtol=1e-5)


@pytest.mark.parametrize("censoring", ["none", "heavy", "by covariates"])
def test_the_bounds_of_a_wrong_model_cover(censoring):
    _, covered = coverages("a Weibull model", censoring, 600, 25, level=0.8)
    assert covered.mean() == pytest.approx(0.8, abs=0.015)


def test_censoring_by_covariates_needs_its_model():
    covered = coverages("a Weibull model", "by covariates", 600, 25, level=0.7, modelled="~ 1")[1]
    assert abs(covered.mean() - 0.7) > 0.02


def test_steps_and_tied_times_never_cover_too_little():
    def coarse(data):
        return data.assign(time=np.ceil(data.time / 2), true=np.ceil(data.true / 2))

    fit = ss.survfit("Surv(time, event) ~ b", coarse(rows(40, 0, "none")))
    population = coarse(rows(5000, 1, "none"))
    for level in (0.5, 0.7, 0.9):
        bounds = ss.conformal(fit, coarse(rows(5000, 2, "none")), level).predict(population)
        assert (population.true >= bounds).mean() > level - 0.01


def test_rare_events_give_everyone_the_end_of_follow_up():
    held_out = rows(500, 1, "none").assign(event=lambda d: d.true < 0.5, time=lambda d: d.true.clip(upper=0.5))
    bounds = ss.conformal(FIT, held_out).predict({"a": [0, 2, np.nan], "b": 1})
    assert_allclose(bounds, [0.5, 0.5, np.nan])


def test_coverage_is_estimated_from_censored_rows():
    bounds = ss.conformal(FIT, rows(1000, 1), 0.8)
    samples = [rows(500, seed, "by covariates") for seed in range(2, 32)]
    population = rows(50_000, 99)
    true = (population.true >= bounds.predict(population)).mean()
    found = pd.DataFrame([bounds.coverage(sample, censoring="~ a + b") for sample in samples])
    assert found["coverage"].mean() == pytest.approx(true, abs=0.015)
    assert ((found["coverage"] - true).abs() < 1.96 * found["se"]).mean() >= 0.85


def test_a_model_of_one_cause_bounds_the_time_to_that_cause():
    fit = ss.crr("Surv(time, cause) ~ a + g", simulated(500), cause="relapse")
    every = ss.coxph("Surv(time, cause) ~ a + g", simulated(500))
    own, any_event = (ss.conformal(each, simulated(1000, 1)).predict(simulated(50, 2)) for each in (fit, every))
    assert own.median() > 1.1 * any_event.median()


def test_it_keeps_the_originals_predictions_and_is_drawn():
    bounds = ss.conformal(FIT, rows(300, 1))
    new = rows(5, 2)
    assert_allclose(bounds.predict(new, "median_time"), FIT.predict(new, "median_time"))
    assert_allclose(bounds.plot().lines[-1].get_xydata(), bounds.table.loc[["conformal"]])


def test_refusals():
    bounds = ss.conformal(FIT, rows(300, 1))
    entering = ss.coxph("Surv(start, time, event) ~ a", simulated())
    calls = {
        "at least 99 held-out rows": lambda: ss.conformal(FIT, rows(50, 1), 0.99),
        "between 0 and 1": lambda: ss.conformal(FIT, rows(50, 1), 90),
        "delayed entry": lambda: ss.conformal(entering, simulated(seed=1)),
        "follow-up in newdata ends": lambda: bounds.coverage(rows(50, 2).assign(time=0.1, event=False)),
    }
    for words, call in calls.items():
        with pytest.raises(ss.InputError, match=words):
            call()
