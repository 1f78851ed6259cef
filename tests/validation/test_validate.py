"""Scores that are corrected for optimism."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from contract_models import shuffled, simulated
from numpy.testing import assert_allclose
from validation_data import R, untied

import survstat as ss

F = "Surv(time, event) ~ a + b + g"


def noise(n, columns):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, columns))).add_prefix("x")
    return data.assign(time=rng.exponential(size=n), event=rng.random(n) < 0.8)


def test_against_rms():
    formula = "Surv(time, event) ~ age + meno + size + grade + nodes + pgr + er + hormon"
    table = ss.validate(ss.coxph, formula, untied("gbsg")[0][:250], 300).table
    expected = np.array(list(R["optimism"].values()))
    assert_allclose(table["apparent"], expected[:, 0], atol=1e-4)
    assert (np.abs(table["corrected"] - expected[:, 1]) < [0.005, 0.03]).all()


@pytest.mark.parametrize("correction", ["boot", "oob"])
def test_each_resample_is_scored_as_the_public_functions_would(correction):
    data = simulated(150).assign(row=np.arange(150))
    seen = []

    def fitter(formula, data):
        seen.append((ss.coxph(formula, data), data))
        return seen[-1][0]

    formula = "Surv(time, event) ~ rcs(a, 3) + b + strata(site)"
    result = ss.validate(fitter, formula, data, 2, times=6, correction=correction, n_jobs=1)
    for k, (refit, drawn) in enumerate(seen[-2:]):
        tested = data if correction == "boot" else data[~data.row.isin(drawn.row)]
        for rows, found in ((drawn, result.training.loc[k]), (tested, result.test.loc[k])):
            expected = ss.evaluate(refit, rows, 6, metrics=["concordance", "auc", "brier", "ipa"])
            assert_allclose(found[expected.index], expected)
            scored = rows.assign(lp=refit.predict(rows, "lp").to_numpy())
            slope = ss.coxph("Surv(time, event) ~ lp + strata(site)", scored).coef["lp"]
            assert_allclose(found["slope"], slope, atol=0.02 if rows is drawn else 2e-4)  # copies tie, weights do not


def test_the_choice_of_variables_is_repeated():
    def best_three(formula, data):
        chosen = data.filter(like="x").corrwith(data.time).abs().nlargest(3).index
        return ss.coxph(formula, data[[*chosen, "time", "event"]])

    data = noise(100, 40)
    honest = ss.validate(best_three, "Surv(time, event) ~ .", data, 30)
    fixed = ss.validate(ss.coxph, "Surv(time, event) ~ .", data[[*honest.fit.variables, "time", "event"]], 30)
    assert honest.table.loc["concordance", "optimism"] > 2 * fixed.table.loc["concordance", "optimism"]


def test_a_learner_that_remembers_noise_is_not_flattered():
    options = {"n_trees": 20, "min_leaf": 3, "metrics": "concordance"}
    call = ss.survforest, "Surv(time, event) ~ .", noise(150, 5), 8
    result = ss.validate(*call, **options)
    assert result.correction == "oob" and abs(result.table["corrected"].item() - 0.5) < 0.05
    assert ss.validate(*call, correction="boot", **options).table["corrected"].item() > 0.6


@pytest.mark.parametrize(
    ("fitter", "formula", "options"),
    [
        (ss.coxph, F, {"ties": "exact"}),
        (ss.coxph, "Surv(start, time, event) ~ a + cluster(family)", {"weights": "w", "times": 5}),
        (ss.crr, "Surv(time, cause) ~ a + b", {"cause": "relapse", "times": 5}),
        (ss.survreg, F, {}),
    ],
)
def test_the_apparent_slope_of_proportional_hazards_is_one(fitter, formula, options):
    table = ss.validate(fitter, formula, simulated(), 4, **options).table
    assert table.loc["slope", "apparent"] == pytest.approx(1, abs=0.03 if fitter is ss.survreg else 1e-4)
    assert (table["n"] == 4).all() and table.notna().all(axis=None)


@pytest.mark.parametrize(
    ("fitter", "formula", "cause"),
    [
        (ss.propodds, F, None),
        (ss.coxph, "Surv(time, cause) ~ a + b", "death"),
        (ss.coxph, "Surv(t1, t2, type='interval2') ~ a + b", None),
    ],
)
def test_other_slopes_are_those_of_calibration(fitter, formula, cause):
    data = simulated()
    result = ss.validate(fitter, formula, data, 2, times=6, cause=cause)
    assert_allclose(result.table.loc["slope", "apparent"], ss.calibration(result.fit, data, 6, cause=cause).slope)
    assert result.horizon == 6


class Pickling(ThreadPoolExecutor):
    """It sends each task as a pool of processes would."""

    def submit(self, task):
        return super().submit(pickle.loads(pickle.dumps(task)))


def test_results_owe_nothing_to_order_threads_or_executors():
    data = simulated(tied=True)
    expected = ss.validate(ss.coxph, F, data, 6, n_jobs=1).table
    assert_allclose(ss.validate(ss.coxph, F, shuffled(data), 6, n_jobs=2).table, expected, atol=1e-4)
    with Pickling(2) as executor:
        assert_allclose(ss.validate(ss.coxph, F, data, 6, executor=executor).table, expected)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_rare_level_is_passed_over_and_the_refits_warn_once(n_jobs):
    data = simulated(100)
    data.loc[data.event.idxmax(), "g"] = "rare"
    data.loc[data.event.idxmin(), "g"] = "rare"
    data.loc[5, "a"] = np.nan
    with pytest.warns(ss.ConvergenceWarning) as caught:
        result = ss.validate(ss.coxph, F, data, 25, times=5, n_jobs=n_jobs)
    assert len(caught) == 1 and "resamples" in str(caught[0].message)
    assert (result.table["n"] == 25).all() and result.table.loc["concordance", "corrected"] > 0.7


def test_refusals():
    data = simulated()
    for formula, options, words in [
        (F, {"metrics": "dxy"}, "slope"),
        (F, {"correction": ".632"}, "correction"),
        ("Surv(start, time, event) ~ a", {"metrics": ["concordance", "time_error"]}, "delayed entry"),
        ("Surv(time, event) ~ a + (1 | family)", {}, "cross_validate"),
    ]:
        with pytest.raises(ss.InputError, match=words):
            ss.validate(ss.coxph, formula, data, 2, **options)


def test_it_prints_and_plots():
    result = ss.validate(ss.coxph, F, simulated(), 5)
    assert "corrected" in str(result) and "Horizon" not in str(result) and "<table" in result._repr_html_()
    lines = result.plot(metric="slope").lines
    assert_allclose([line.get_xdata()[0] for line in lines], result.table.loc["slope", ["apparent", "corrected"]])


def test_the_fitter_gets_its_own_method():
    result = ss.validate(ss.aftrank, "Surv(time, status) ~ age", ss.datasets.load("lung"), 2, method="buckley-james")
    assert "buckley-james" in result.fit.call
