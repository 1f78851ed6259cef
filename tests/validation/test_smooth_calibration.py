"""The smooth calibration curve, and decision curves."""

import pickle

import numpy as np
import pandas as pd
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose
from scipy.special import ndtr
from validation_data import R, untied

import survstat as ss

F = "Surv(time, event) ~ a + b"


def test_the_hazard_method_against_r():
    data, y, _ = untied("gbsg")
    found = ss.calibration(y, 1 - data.risk, 1500, method="hazard").measures
    expected = R["smooth"]
    assert_allclose(found["estimate"][1:], [expected[name] for name in ("slope", "ici", "e50", "e90", "emax")], 1e-4)
    assert_allclose(found.loc["slope", "upper"], expected["slope"] + 1.959964 * expected["slope_se"], rtol=1e-5)


def test_without_censoring_it_is_binomial_regression():
    import statsmodels.api as sm

    data = simulated().assign(event=1)
    fit = ss.coxph(F, data)
    x = np.log(fit.curves(data).cumhaz(6))
    family = sm.families.Binomial(sm.families.links.CLogLog())
    expected = sm.GLM(data.time.to_numpy() <= 6, np.c_[np.ones(240), x], family).fit(method="newton", cov_type="HC0")
    found = ss.calibration(fit, data, 6).measures
    assert_allclose(found.loc["slope", "estimate"], expected.params[1], rtol=1e-5)
    assert_allclose(found.loc["slope"].diff()["upper"] / 3.92, expected.bse[1], rtol=0.01)
    assert_allclose(found.loc["O/E", "estimate"], (data.time <= 6).mean() / fit.curves(data).incidence(6).mean())


def lognormal(n):
    """Hazards that are far from proportional, and censoring that depends on the risk."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    true, stop = np.exp(rng.normal(size=n) - x), rng.exponential(2, n) * np.exp(-x / 2)
    return ss.Surv(np.minimum(true, stop), true <= stop), ndtr(x)


def test_true_risks_are_calibrated_whatever_their_hazards():
    y, risk = lognormal(20_000)
    result = ss.calibration(y, 1 - risk, 1)
    assert abs(result.slope - 1) < 0.04 and result.ici < 0.01
    assert ss.calibration(y, 1 - risk, 1, method="hazard").slope > 1.05


def test_it_finds_a_known_distortion():
    y, risk = lognormal(20_000)
    predicted = 1 - np.exp(-0.7 * (-np.log1p(-risk)) ** 1.25)
    result = ss.calibration(y, 1 - predicted, 1)
    assert_allclose([result.slope, result.measures.loc["O/E", "estimate"]], [0.8, risk.mean() / predicted.mean()], 0.04)
    assert_allclose(result.ici, np.abs(risk - predicted).mean(), atol=0.01)
    truth = 1 - np.exp(-((-np.log1p(-result.curve.index[:-1]) / 0.7) ** 0.8))
    assert_allclose(result.curve["observed"].iloc[:-1], truth, atol=0.03)


@pytest.mark.parametrize(
    ("left", "cause"),
    [
        ("Surv(time, event)", None),
        ("Surv(time, cause)", "relapse"),
        ("Surv(time, cause)", None),
        ("Surv(start, time, event)", None),
        ("Surv(start, time, cause)", "relapse"),
        ("Surv(t1, t2, type='interval2')", None),
    ],
)
def test_every_response_with_weights_of_any_scale(left, cause):
    data = simulated(tied=True)
    fit = ss.coxph(f"{left} ~ a + b + cluster(family)", data)
    for method in (None, "hazard"):
        result = ss.calibration(fit, data, 6, weights="w", cause=cause, method=method)
        scaled = ss.calibration(fit, data, 6, weights=data.w / 7, cause=cause, method=method)
        assert_allclose(scaled.measures, result.measures, rtol=0.02)
        assert_allclose(scaled.curve, result.curve, atol=0.02)
        assert (result.curve.lower <= result.curve.observed).all() and result.curve.observed.diff().min() > 0
    assert_allclose(pickle.loads(pickle.dumps(result)).ici, result.ici)


def test_a_few_distinct_predictions_each_get_their_own_risk():
    data = simulated().assign(event=1)
    y = ss.Surv(data.time, data.event)
    predicted = data.g.map({"r": 0.0, "p": 0.4, "q": 1.0})
    gaps = (data.time <= 6).groupby(data.g).transform("mean") - predicted
    assert_allclose(ss.calibration(y, 1 - predicted, 6).ici, gaps.abs().mean(), rtol=1e-4)
    result = ss.calibration(y, np.full(240, 0.7), 6)
    assert np.isnan(result.slope) and result.ici == pytest.approx(abs((data.time <= 6).mean() - 0.3))
    assert result.plot().lines


def test_where_there_is_no_curve_the_groups_still_print_and_plot():
    data = simulated()
    result = ss.calibration(ss.survreg(F, data), data, data.time.min() / 2)
    assert "no smooth curve" in str(result) and result.plot().containers
    with pytest.raises(ss.UnsuitedError, match="needs an event"):
        _ = result.slope
    with pytest.raises(ss.UnsuitedError, match="delayed entry"):
        ss.calibration(ss.coxph("Surv(start, time, event) ~ a", data), data, 5, method="weights")


def test_perfect_separation_is_warned_of():
    time = np.arange(1.0, 41)
    with pytest.warns(ss.ConvergenceWarning, match="unreliable"):
        assert ss.calibration(ss.Surv(time), time / 50, 20).slope > 5


def test_net_benefit_by_hand():
    y = ss.Surv([1, 2, 3, 6, 7, 2, 8, 9], [1, 0, 1, 1, 0, 1, 0, 0])
    risk = np.array([0.75, 0.5, 0.5, 0.5, 0.25, 0.125, 0.125, 0.125])
    table = ss.decision_curve(y, 1 - risk, 5, [0.5, 0, 0.9]).table
    treated = 1 - 3 / 4 * 1 / 2
    everyone = 1 - 7 / 8 * 6 / 7 * 4 / 5
    assert_allclose(table["net_benefit"], [(2 * treated - 1) / 2, everyone, 0])
    assert_allclose(table["treat_all"], [2 * everyone - 1, everyone, everyone - 9 * (1 - everyone)])
    assert_allclose(table["treated"], [0.5, 1, 0])
    assert_allclose(table.loc[0.5, "avoided"], (2 * treated - 1) / 2 - (2 * everyone - 1))


def test_net_benefit_of_a_cause_with_weights_is_that_of_repeated_rows():
    data = simulated()
    fit = ss.crr("Surv(time, cause) ~ a + b", data, "relapse")
    repeated = data.loc[data.index.repeat(data.w)]
    table = ss.decision_curve(fit, data, 6, weights="w").table
    pd.testing.assert_frame_equal(table, ss.decision_curve(fit, repeated, 6).table)
    treated = repeated[fit.curves(repeated).incidence(6, "relapse")[:, 0] >= 0.3]
    risk = ss.survfit("Surv(time, cause) ~ 1", treated).curves(data[:1]).incidence(6, "relapse").item()
    assert_allclose(table.loc[0.3, "true_positives"], risk * len(treated) / len(repeated))
    assert table["treated"].iloc[-1] == 0 < table["treated"].iloc[-2]


def test_net_benefit_from_intervals_is_near_that_from_exact_times():
    data = simulated(1000)
    curves = ss.coxph(F, data).curves(data)
    exact, coarse = ss.Surv(data.time, data.event), ss.Surv(data.t1, data.t2, type="interval2")
    tables = [ss.decision_curve(y, curves, 8, [0.3, 0.6]).table["net_benefit"] for y in (exact, coarse)]
    assert_allclose(*tables, atol=0.06)


def test_a_rare_event_gets_finer_thresholds_and_models_share_a_plot():
    data = simulated()
    fit = ss.coxph(F, data)
    rare = ss.decision_curve(fit, data, 0.3)
    assert 20 < len(rare.table) <= 201 and rare.table.index[-1] < 0.2
    ax = ss.decision_curve(ss.coxph("Surv(time, event) ~ b", data), data, 0.3).plot(rare.plot(label="both"), "b")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["both", "b", "Treat all", "Treat nobody"]


def test_refusals_of_decision_curves():
    data = simulated()
    fit = ss.coxph(F, data)
    for arguments, words in [((5, [1]), "below 1"), ((5, [20]), "probability"), (([5, 6],), "one time")]:
        with pytest.raises(ss.InputError, match=words):
            ss.decision_curve(fit, data, *arguments)
    with pytest.raises(ss.UnsuitedError, match="ends sooner"):
        ss.decision_curve(ss.Surv([1, 2], [1, 0]), [0.5, 0.5], 5)
    with pytest.raises(ss.UnsuitedError, match="delayed entry"):
        ss.decision_curve(ss.coxph("Surv(start, time, event) ~ a", data), data, 5)
