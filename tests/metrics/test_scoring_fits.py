"""Metrics as users call them: on fits, on other libraries' tables, and on input that does not suit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulation import FORMULAS, simulate

import survstat as ss
from survstat.learners.trees.ensemble import Routed
from survstat.metrics import predictions
from survstat.metrics.scorecard import METRICS

each_fitter = pytest.mark.parametrize("fitter", ["mtlr", "coxph", "survreg"])
FORMULA, TRAIN = simulate(600)
TEST = simulate(500, seed=1)[1]
Y = ss.Surv(TEST["time"], TEST["event"])


def truth(data, times, power=1):
    return np.exp(-power * np.exp(data["a"] - data["b"] / 2).to_numpy()[:, None] * (np.asarray(times) / 10) ** 1.5)


@each_fitter
def test_every_metric_prefers_the_model_that_knows(fitter):
    good, bad = (ss.evaluate(getattr(ss, fitter)(f, TRAIN), TEST) for f in (FORMULA, "Surv(time, event) ~ noise"))
    assert (
        set(METRICS) - set(good.index)
        == set(good.attrs["unsuited"])
        == ({"log_likelihood"} if fitter == "coxph" else set())
    )
    for name in good.index.drop(["calibration_error", "d_calibration"]):
        assert (good[name] - bad[name]) * METRICS[name].sign > 0.02, name


@each_fitter
def test_a_fit_and_its_predictions_score_alike(fitter):
    fit, times = getattr(ss, fitter)(FORMULA, TRAIN), [3, 6, 12]
    scores, risk, curves = ss.evaluate(fit, TEST, times), fit.predict(TEST, type="risk"), fit.curves(TEST)
    assert scores["concordance"] == ss.concordance(fit, TEST).c == ss.concordance(Y, risk).c
    assert scores["uno"] == ss.concordance(fit, newdata=TEST, method="uno", tau=12).c
    assert ss.concordance(fit).c == pytest.approx(ss.concordance(fit, TRAIN).c)
    for form in (curves, curves.survival(times), fit.predict(TEST, type="survivalcurve", times=times)):
        assert_allclose(ss.brier(Y, form, times), ss.brier(fit, TEST, times))
        assert ss.integrated_brier(Y, form, times) == pytest.approx(scores["integrated_brier"])
    assert_allclose(ss.auc(Y, curves.to_frame(times), times), ss.auc(fit, TEST, times))
    if fitter != "survreg":  # its default table is only a sketch of the curve
        assert_allclose(ss.brier(Y, fit.predict(TEST, type="survivalcurve"), times), ss.brier(fit, TEST, times))


@pytest.mark.parametrize("kind", list(FORMULAS)[1:])
def test_other_responses_get_the_metrics_that_suit(kind):
    formula, train = simulate(600, kind)
    fit, test = ss.mtlr(formula, train, C1=0.05, nintervals=8), simulate(600, kind, seed=1)[1]
    scores = ss.evaluate(fit, test)
    weighted = ["uno", "auc", "integrated_brier", "brier", "ipa"] if kind == "entry" else []
    assert list(scores.drop(weighted).index) == [
        "concordance",
        "antolini",
        "log_likelihood",
        "anlp",
        "calibration_error",
        "d_calibration",
    ]
    assert scores["concordance"] > 0.7 and scores["d_calibration"] > 0.001 and np.isfinite(scores).all()
    with pytest.raises(ss.UnsuitedError, match=r"interval-censored|delayed entry"):
        ss.evaluate(fit, test, metrics="time_error" if weighted else "brier")


def test_censoring_does_not_move_the_weighted_metrics():
    rng, d = np.random.default_rng(0), simulate(20_000)[1]
    true = 10 * (rng.exponential(size=len(d)) / np.exp(d["a"] - d["b"] / 2)) ** (1 / 1.5)
    stop, times = rng.exponential(10, len(d)), np.linspace(2, 12, 6)
    names = ["uno", "auc", "integrated_brier"]
    full, cut = (
        ss.evaluate(y, truth(d, times), times, metrics=names)
        for y in (ss.Surv(true), ss.Surv(np.minimum(true, stop), true <= stop))
    )
    assert_allclose(cut, full, atol=0.006)


def test_calibration_tells_the_truth_from_a_distortion():
    times = np.linspace(0.01, 80, 2000)
    right, wrong = (pd.DataFrame(truth(TEST, times, power).T, times) for power in (1, 1.6))
    assert ss.d_calibration(Y, right).pvalue > 0.05 > 1e-4 > ss.d_calibration(Y, wrong).pvalue
    assert ss.calibration(Y, right, 8, 5).test.pvalue > 0.05 > 1e-4 > ss.calibration(Y, wrong, 8, 5).test.pvalue


def test_missing_rows_are_left_out(lung):
    fit, messy = (
        ss.mtlr("Surv(time, status) ~ .", lung),
        lung.convert_dtypes().reindex([*range(228), -1]).set_axis([0] * 229),
    )
    scores = ss.evaluate(fit, messy)
    assert scores.attrs["n"] == 167
    assert_allclose(scores, ss.evaluate(fit, lung.dropna()))
    assert_allclose(scores, ss.evaluate(fit))
    y = ss.Surv(messy["time"], messy["status"])
    assert ss.concordance(y, fit.predict(messy, "risk")).c == scores["concordance"]
    assert_allclose(ss.brier(y, fit.predict(messy), [300]), ss.brier(fit, lung, [300]))


def test_whole_weights_equal_repeated_rows():
    fit, d = ss.survreg(FORMULA, TRAIN), TEST.assign(w=np.arange(500) % 3)
    names = ["concordance", "uno", "antolini", "auc", "integrated_brier", "log_likelihood", "time_error"]
    weighted = ss.evaluate(fit, d, [3, 6, 12], metrics=names, weights="w")
    assert_allclose(weighted, ss.evaluate(fit, d.loc[d.index.repeat(d["w"])], [3, 6, 12], metrics=names))


def test_blocks_of_rows_change_nothing(monkeypatch):
    fit = ss.mtlr(FORMULA, TRAIN)
    whole = ss.evaluate(fit, TEST)
    monkeypatch.setattr(predictions, "CELLS", 3000)
    assert_allclose(ss.evaluate(fit, TEST), whole)


def test_follow_up_past_the_training_rows_is_no_error():
    train = ss.Surv(np.minimum(TRAIN["time"], 8), TRAIN["event"] * (TRAIN["time"] <= 8))
    risk = TEST["a"] - TEST["b"] / 2
    assert ss.concordance(Y, risk, "uno", train=train).c == ss.concordance(Y, risk, "uno", 8, train=train).c
    with pytest.warns(ss.DataWarning, match="at time 9"):
        scores = ss.brier(Y, truth(TEST, [5, 8, 9]), [5, 8, 9], train)
    assert scores.isna().tolist() == [False, False, True]
    assert_allclose(scores.iloc[:2], ss.brier(Y, truth(TEST, [5, 8]), [5, 8]), atol=0.01)


def test_the_last_day_of_a_study_can_be_scored():
    y = ss.Surv([100, 365, 365, 365], [1, 0, 0, 1])
    assert ss.brier(y, [0.1, 0.8, 0.6, 0.5], 365).iloc[0] == pytest.approx((0.01 + 0.04 + 0.16 + 0.25) / 4)
    assert ss.auc(y, [3, 0, 2, 1], 365).iloc[0] == 0.75


def test_a_saved_fit_knows_its_concordance(tmp_path):
    fit = ss.mtlr(FORMULA, TRAIN)
    fit.save(tmp_path / "fit")
    assert ss.concordance(ss.load(tmp_path / "fit")) == ss.concordance(fit)
    assert_allclose(ss.evaluate(ss.load(tmp_path / "fit"), TEST), ss.evaluate(fit, TEST))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: ss.concordance(Y, [1, 2]), "risk"),
        (lambda: ss.concordance(Y), "predictions"),
        (lambda: ss.concordance(TEST["time"], TEST["a"]), "Surv"),
        (lambda: ss.concordance(Y, TEST["a"], "somers"), "method"),
        (lambda: ss.concordance(Y, TEST["a"], train=Y), "uno"),
        (lambda: ss.concordance(Y, TEST["a"], tau=-1), "comparable"),
        (lambda: ss.concordance(Y, np.full(500, np.nan)), "no rows"),
        (lambda: ss.concordance(Y, TEST["a"], strata=[1, 2]), "strata"),
        (lambda: ss.brier(Y, truth(TEST, [1, 2]).T, [1, 2]), "rows x times"),
        (lambda: ss.brier(Y, truth(TEST, [1]) * 100, [1]), "probabilities"),
        (lambda: ss.brier(ss.Surv([1, 2], [1, 0]), [0.5, 0.5], [3]), "followed up"),
        (lambda: ss.auc(Y, TEST["a"], [1e-9]), "an event by then"),
        (lambda: ss.log_likelihood(ss.coxph(FORMULA, TRAIN), TEST), "anlp"),
        (lambda: ss.d_calibration(Y, truth(TEST, [1, 2])), "frame"),
        (lambda: ss.calibration(ss.Surv([1, 2], [1, 0]), [0.5, 0.5], 3), "followed up"),
        (lambda: ss.evaluate(ss.coxph(FORMULA, TRAIN), TEST, metrics="r2"), "metrics"),
        (lambda: ss.evaluate(ss.coxph(FORMULA, TRAIN), TEST.drop(columns="event")), "event"),
    ],
)
def test_what_cannot_be_scored_says_why(call, named):
    with pytest.raises(ss.InputError, match=named):
        call()


def test_calibration_prints_and_plots():
    fit = ss.survreg(FORMULA, TRAIN)
    result, spread = ss.calibration(fit, TEST, 8), ss.d_calibration(fit, TEST)
    ax = ss.calibration(ss.mtlr(FORMULA, TRAIN), TEST, 8).plot(result.plot(label="Weibull"), "MTLR")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["Weibull", "MTLR"]
    assert_allclose(ax.containers[0][0].get_xydata(), result.table[["predicted", "observed"]])
    assert_allclose([bar.get_height() for bar in spread.plot().patches], spread.shares)
    assert f"{result.error:.3f}" in str(result) and "<table" in spread._repr_html_()


def test_a_table_of_curves_with_as_many_times_as_rows():
    times = np.arange(1, 501) / 25
    table = pd.DataFrame(truth(TEST, times).T, times)
    assert_allclose(ss.auc(Y, table, [4, 8]), ss.auc(Y, -truth(TEST, [4, 8]), [4, 8]))


def test_no_rows_and_unusable_arguments_are_refused():
    fit = ss.coxph(FORMULA, TRAIN)
    with pytest.raises(ss.InputError, match="no rows to score"):
        ss.evaluate(fit, TEST[:0])
    with pytest.raises(ss.InputError, match="variables must be among"):
        ss.permutation_importance(fit, TEST, variables=3)
    for tau in (np.nan, [5, 10]):
        with pytest.raises(ss.InputError, match="tau must be one time"):
            ss.time_error(fit, TEST, tau=tau)


def test_a_predicted_table_is_scored_only_for_its_own_cause():
    d = TRAIN.assign(event=pd.Categorical.from_codes(TRAIN["event"] * (1 + (TRAIN["b"] > 0)), ["none", "x", "y"]))
    fit = ss.mtlr("Surv(time, event) ~ a", d)
    own = fit.predict(type="incidence", cause="x")
    assert_allclose(ss.brier(fit.response, own, 5, cause="x"), ss.brier(fit, d, 5, cause="x"))
    for table in (own, fit.predict(), fit.predict(type="incidence")):
        with pytest.raises(ss.InputError, match="not the incidence of y"):
            ss.brier(fit.response, table, 5, cause="y")


def test_calibration_counts_a_group_in_which_none_or_all_had_the_event():
    y = ss.Surv(np.repeat([9.0, 1.0], 20), np.repeat([0, 1], 20))
    result = ss.calibration(y, np.repeat([0.2, 0.5], 20), 5, groups=2)
    assert_allclose([result.test.chisq, result.test.df], [20 * 0.5 / 0.5 + 20 * 0.8 / 0.2, 2])
    assert_allclose(result.table[["lower", "upper"]], [[0.8315665, 1], [0, 0.1684335]], atol=1e-7)  # R's binom.test


@pytest.mark.parametrize(("room", "passes"), [(10**7, 1), (20 * len(TEST), 9)])
def test_costly_curves_are_made_once_for_all_metrics_if_there_is_room(monkeypatch, room, passes):
    fit, made, table = ss.survforest(FORMULA, TRAIN, n_trees=5, min_leaf=20), [], Routed.table
    monkeypatch.setattr("survstat.curves.tabled._MOST_KEPT", 30_000)
    monkeypatch.setattr("survstat.metrics.discrimination._EXACT_WORK", 0)
    monkeypatch.setattr(predictions, "COSTLY_CELLS", room)
    monkeypatch.setattr(Routed, "table", lambda self, rows, cause: made.append(len(rows)) or table(self, rows, cause))
    together = ss.evaluate(fit, TEST)
    assert len(together) == 11 and len(made) > 3 and sum(made) <= passes * len(TEST)
    assert_allclose(together, [ss.evaluate(fit, TEST, metrics=name).item() for name in together.index], rtol=1e-12)
