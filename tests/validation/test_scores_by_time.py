"""The AUC, the Brier score and the index of prediction accuracy: their errors, and their censoring weights."""

import numpy as np
import pandas as pd
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose
from validation_data import R, untied

import survstat as ss

F = "Surv(time, event) ~ a + b"
SCORES = (ss.auc, ss.brier, ss.ipa)


@pytest.mark.parametrize("case", R["scores"], ids=lambda case: case["data"] + case["censoring"])
def test_against_risk_regression(case):
    data, y, cause = untied(case["data"])
    times = case["times"]
    risk = np.c_[data.risk, data.risk]
    names = case["censoring"][2:].split(" + ")
    options = {"cause": cause, "censoring": None if names == ["1"] else data[names], "se": True}
    curves = risk if cause else 1 - risk
    for name, table in (("auc", ss.auc(y, risk, times, **options)), ("brier", ss.brier(y, curves, times, **options))):
        # With covariates, R's baseline is Nelson and Aalen's, and ours is Kaplan-Meier's.
        assert_allclose(table["estimate"], case[name], atol=1e-9 if names == ["1"] else 5e-4)
        assert_allclose(table["se"], case[name + "_se"], rtol=0.01)
    if names == ["1"]:
        assert_allclose(ss.ipa(y, curves, times, cause=cause), case["ipa"], atol=1e-8)


@pytest.mark.parametrize(
    ("score", "cause", "censoring"),
    [
        (ss.auc, "relapse", None),
        (ss.brier, None, None),
        (ss.ipa, "death", "~ strata(site)"),
        (ss.auc, None, "~ a + strata(site)"),
        (ss.brier, "relapse", "~ a + b"),
    ],
)
def test_errors_are_the_infinitesimal_jackknife(score, cause, censoring):
    """With tied times and risks, weights and clusters."""
    data = simulated(120, tied=True).assign(family=np.arange(120) % 15)
    if censoring and "a" in censoring.split():  # Efron's rule for tied censorings is not smooth in the weights
        data["time"] += np.where(data.event, 0, np.arange(120) / 1e3)
    fit = ss.coxph("Surv(time, cause) ~ a + b", data)
    options = {"cause": cause, "censoring": censoring}
    table = score(fit, data, [4, 9], weights="w", se=True, cluster="family", **options)

    def nudged(family, step):
        return score(fit, data, [4, 9], weights=data.w * (1 + step * (data.family == family)), **options)

    slopes = np.array([(nudged(family, 1e-3) - nudged(family, -1e-3)) / 2e-3 for family in range(15)])
    assert_allclose(table["estimate"], nudged(0, 0))
    assert_allclose(table["se"], np.sqrt((slopes**2).sum(axis=0) * 15 / 14), rtol=1e-3)


def test_without_censoring_the_error_of_the_auc_is_delongs():
    data = simulated().assign(event=1)
    case = data.time.to_numpy() <= 6
    wins = data.b.to_numpy()[case, None] - data.b.to_numpy()[~case]
    wins = (np.sign(wins) + 1) / 2
    variance = wins.mean(axis=1).var() / case.sum() + wins.mean(axis=0).var() / (~case).sum()
    table = ss.auc(ss.Surv(data.time, data.event), data.b, 6, se=True, censoring=data[["a"]])
    assert_allclose(table.iloc[0, :2], [wins.mean(), np.sqrt(variance * 240 / 239)])


@pytest.mark.parametrize("censoring", ["~ x", "~ strata(x)"])
@pytest.mark.parametrize("monthly", [False, True])
def test_modelled_censoring_recovers_the_uncensored_scores(censoring, monthly):
    rng = np.random.default_rng(0)
    x, z = rng.integers(0, 2, 40_000), rng.normal(size=40_000)
    true, stop = rng.exponential(size=(2, 40_000)) / [np.exp(1.5 * x + z - 1), np.where(x, 2, 0.1)]
    if monthly:
        true, stop = np.ceil(true * 12) / 12, np.ceil(stop * 12) / 12
    data = pd.DataFrame({"x": x, "z": z, "time": np.minimum(true, stop), "event": true <= stop})
    fit = ss.coxph("Surv(time, event) ~ x + z", data)
    for score in SCORES:
        truth = score(fit, data.assign(time=true, event=True), 1).item()
        found, se = score(fit, data, 1, censoring=censoring, se=True).iloc[0, :2]
        assert abs(found - truth) < 3 * se < abs(score(fit, data, 1).item() - truth)


def test_strata_of_censoring_are_scored_as_if_apart():
    data = simulated(tied=True)
    closed = (data.site == "east") & (data.time > 9)  # this site ends for everyone at 9
    data.loc[closed, ["time", "event"]] = 9, 0
    fit = ss.coxph(F, data)
    apart = sum(ss.brier(fit, part, [3, 9]) * len(part) for _, part in data.groupby("site")) / len(data)
    assert_allclose(ss.brier(fit, data, [3, 9], censoring="~ strata(site)"), apart)
    for score in SCORES:
        with pytest.warns(ss.DataWarning, match="at time 10.*each stratum"):
            table = score(fit, data, [9, 10], censoring="~ strata(site)", se=True)
        assert table.loc[9].notna().all() and table.loc[10].isna().all()


def test_the_rows_that_lack_a_covariate_of_censoring_are_left_out():
    data = simulated()
    fit = ss.coxph(F, data)
    data.loc[:20, "known"] = np.nan
    y, curves = ss.Surv(data.time, data.event), fit.curves(data)
    expected = ss.brier(fit, data[21:], [4, 8], censoring="~ known + g", se=True)
    assert_allclose(ss.brier(fit, data, [4, 8], censoring="~ known + g", se=True), expected)
    assert_allclose(ss.brier(y, curves, [4, 8], censoring=data[["known", "g"]], se=True), expected)
    assert_allclose(ss.brier(fit, data, [4, 8], censoring="~ 1"), ss.brier(fit, data, [4, 8]))


def test_a_level_that_is_never_censored_has_weights_of_one():
    data = simulated()
    data.loc[data.g == "q", "event"] = 1
    fit = ss.coxph(F, data)
    found = ss.brier(fit, data, [4, 8], censoring="~ I(g == 'q')", se=True)
    assert_allclose(found, ss.brier(fit, data, [4, 8], censoring="~ strata(g == 'q')", se=True), rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"censoring": "~ ."}, "part of the response"),
        ({"censoring": "a"}, "no left side"),
        ({"censoring": "~ height"}, "height"),
        ({"censoring": "~ cluster(family)"}, "cluster"),
        ({"censoring": {"a": [1, 2]}}, "has 2 rows"),
        ({"censoring": "~ a", "train": ss.Surv([5, 9])}, "with train"),
        ({"se": True, "train": ss.Surv([5, 9])}, "leave out train"),
        ({"se": True, "level": 95}, "level"),
    ],
)
def test_refusals(options, words):
    data = simulated()
    for score in SCORES:
        with pytest.raises(ss.InputError, match=words):
            score(ss.coxph(F, data), data, 4, **options)


def test_evaluate_and_compare_honour_censoring_or_say_why_not():
    data = simulated()
    fit = ss.coxph(F, data)
    scores = ss.evaluate(fit, data, 6, censoring="~ a")
    assert "depends on covariates" in scores.attrs["unsuited"]["uno"]
    table = ss.compare({"cox": fit}, data, 6, metrics=["auc", "brier", "ipa"], censoring="~ a", n_boot=150).table
    for score in SCORES:
        expected = score(fit, data, 6, censoring="~ a", se=True).iloc[0]
        row = table.loc[score.__name__, "cox"]
        assert_allclose([scores[score.__name__], row["score"]], expected["estimate"])
        assert_allclose(row["upper"] - row["lower"], expected["upper"] - expected["lower"], rtol=0.25)


def test_the_intervals_of_compare_are_those_of_the_whole_bootstrap():
    """Late in follow-up, fixed censoring weights would make them twice as wide."""
    data = simulated(400)
    stop = np.random.default_rng(0).uniform(0, 7, 400)
    data = data.assign(time=np.minimum(data.time, stop), event=data.event * (data.time <= stop))
    fit = ss.coxph(F, data)
    draws = [ss.integrated_brier(fit, data.sample(frac=1, replace=True, random_state=k), [5, 6]) for k in range(200)]
    row = ss.compare({"cox": fit}, data, [5, 6], metrics="integrated_brier").table.iloc[0]
    assert_allclose(row["upper"] - row["lower"], 3.92 * np.std(draws), rtol=0.15)


def test_the_index_is_zero_for_the_observed_risk_and_one_for_the_outcome():
    data = simulated()
    assert_allclose(ss.ipa(ss.survfit("Surv(time, event) ~ 1", data), data, [3, 8]), 0, atol=1e-12)
    assert_allclose(ss.ipa(ss.Surv(data.time, data.event), data.time > 5, 5), 1)


def test_roc_against_risk_regression():
    data, y, _ = untied("gbsg")
    table = ss.roc(y, data.risk, 1500, [0.3, 0.52]).table[::-1]
    assert_allclose(table[list(R["roc"])].T, list(R["roc"].values()), atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"cause": "death", "weights": "w", "censoring": "~ b"}])
def test_the_area_under_the_roc_curve_is_the_auc(options):
    data = simulated(tied=True)
    fit = ss.coxph("Surv(time, cause) ~ a + b", data)
    result = ss.roc(fit, data, [8, 3], **options)
    found = [np.trapezoid(curve.sensitivity, curve.specificity) for _, curve in result.table.groupby("time")]
    assert_allclose(found, ss.auc(fit, data, [3, 8], **options))
    assert_allclose(result.auc["estimate"], found)
    risk = fit.curves(data).incidence(3, options.get("cause"))
    assert_allclose(result.table.loc[3].index[[0, -2]], [risk.min(), risk.max()])


def test_plots():
    data = simulated()
    fit = ss.coxph(F, data)
    ax = ss.roc(fit, data, 5, thresholds=0.4).plot(label="$a$")
    ss.roc(ss.Surv(data.time, data.event), data.b, [5, 8]).plot(ax)
    assert [text.get_text().split(":")[0] for text in ax.get_legend().get_texts()] == ["$a$", "Time 5", "Time 8"]
    table = ss.auc(fit, data, range(2, 14), se=True)
    ax = ss.plot_scores(ss.auc(fit, data, [2, 4]), ss.plot_scores(table, label="one"), "two")
    assert_allclose(ax.lines[1].get_ydata(), table["estimate"])
    assert ax.lines[1].get_color() != ax.lines[2].get_color()
    with pytest.raises(ss.InputError, match="what auc, brier or ipa returned"):
        ss.plot_scores(data)
