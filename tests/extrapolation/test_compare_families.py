"""The table and the plots of several families, against each fit's own curves and known hazards."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

F = "Surv(time, status) ~ sex"
LIFE = {"age": [0, 60, 70, 80], "rate": [0.005, 0.015, 0.04, 0.12]}


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label).get_data()


def test_the_table_has_each_fits_own_figures(lung):
    families = {"A": {}, "B": {"dist": "piecewise", "breaks": [300]}, "C": {"dist": "gamma", "cure": "~ 1"}}
    result = ss.compare_families(F, lung, families, horizon=2000, times=[365], level=0.9)
    assert result.table["group"].tolist() == ["sex=1"] * 3 + ["sex=2"] * 3
    for name, rows in result.table.groupby("family"):
        fit = ss.survreg(F, lung, **families[name])
        curves = fit.curves({"sex": [1, 2]})
        assert_allclose(rows[["df", "loglik", "aic", "bic"]], [[fit.df, fit.loglik, fit.aic, fit.bic]] * 2)
        assert_allclose(rows[["rmst", "se", "lower", "upper"]], curves.rmst_interval(2000, 0.9), rtol=1e-4)
        assert_allclose(rows["median"], curves.median(), rtol=1e-4)
        assert_allclose(rows["survival_365"], curves.survival_at(365))
    assert str(pickle.loads(pickle.dumps(result))) == str(result) and "<table" in result._repr_html_()


def test_an_exponential_difference_by_hand(lung):
    row = ss.compare_families(F, lung, "exponential", horizon=30_000).table.iloc[1]
    events = (lung.status == 2).groupby(lung.sex).sum()
    means = lung.time.groupby(lung.sex).sum() / events
    assert_allclose([row["difference"], row["difference_se"]], [means[2] - means[1], np.sqrt(sum(means**2 / events))])


def test_a_groups_curve_is_the_weighted_mean_of_its_all_cause_curves(lung):
    data = lung.assign(w=1 + np.arange(228) % 3).set_axis(["same"] * 228)
    result = ss.compare_families(
        "Surv(time, status) ~ ph.karno + wt.loss",
        data,
        ["lognormal"],
        horizon=3650,
        by="sex",
        weights="w",
        ratetable=LIFE,
        unit="days",
    )
    rate = ss.survexp("time ~ 1", data, ratetable=LIFE, unit="days", method="individual.rate")
    fit = ss.survreg(result.fits["Log-normal"].formula, data, "lognormal", weights="w", bhazard=rate.to_numpy())
    women = data[data.sex == 2].dropna(subset=["ph.karno", "wt.loss"])
    curves = fit.all_cause_curves(women, ratetable=LIFE, unit="days")
    row = result.table.iloc[1]
    assert row["loglik"] == pytest.approx(fit.loglik)
    assert row["rmst"] == pytest.approx(np.average(curves.rmst(3650), weights=women.w), rel=1e-5)
    times, hazard = line(result.plot(scale="hazard").figure.axes[1], "Log-normal")
    assert_allclose(hazard, women.w @ curves.density(times) / (women.w @ curves.survival(times)))


def test_late_entrants_are_compared_from_their_first_entry(lung):
    data = lung.assign(exit=lung.age + lung.time / 365.25)
    result = ss.compare_families("Surv(age, exit, status) ~ 1", data, ["gompertz"], horizon=45)
    curves = result.fits["Gompertz"].curves(data[:1]).conditional(39)
    assert_allclose(result.table[["rmst", "se", "lower", "upper"]], curves.rmst_interval(45), rtol=1e-4)


@pytest.mark.parametrize("scheme", ["right", "delayed", "rounded", "intervals", "sampled"])
def test_the_smoothed_hazard_is_near_the_true_one(scheme):
    rng = np.random.default_rng(0)
    n = 1500 if scheme == "intervals" else 8000
    true = 10 * np.sqrt(np.expm1(rng.exponential(size=n)))  # log-logistic, whose hazard rises and falls
    stop = rng.uniform(5, 50, n)
    d = pd.DataFrame({"a": np.minimum(true, stop), "entry": rng.uniform(-5, 10, n).clip(0) * (scheme == "delayed")})
    if scheme == "rounded":
        d["a"] = np.minimum(np.ceil(true), np.floor(stop))
    d["b"] = d.a.where(true <= (np.floor(stop) if scheme == "rounded" else stop))
    if scheme == "intervals":
        shift = rng.uniform(0, 3, n)
        d["b"] = np.ceil((d.b - shift) / 3) * 3 + shift
        d["a"] = (d.b - 3).clip(0).fillna(d.a)
    d = d.assign(w=rng.uniform(50, 150, n) if scheme == "sampled" else 1)[d.a >= d.entry]
    result = ss.compare_families("Surv(a, b, type='interval2', entry=entry) ~ 1", d, ["weibull"], weights="w")
    at = np.array([3, 10, 20])
    found = np.interp(at, *line(result.plot(scale="hazard"), "Smoothed hazard"))
    assert_allclose(found, 2 * at / (100 + at**2), rtol=0.2 if scheme == "intervals" else 0.1)


@pytest.mark.parametrize(
    ("paper", "name"), [("weibull", "Weibull"), ("lognormal", "Log-normal"), ("loglogistic", "Log-logistic")]
)
def test_a_family_is_straight_on_its_own_paper(lung, paper, name):
    ax = ss.compare_families("Surv(time, status) ~ 1", lung, [paper]).plot(scale="probability", paper=paper)
    times, heights = line(ax, name)
    assert ax.get_xscale() == "log" and np.corrcoef(np.log(times), heights)[0, 1] > 1 - 1e-12
    at, observed = line(ax, "Kaplan-Meier")
    assert np.median(np.abs(observed - np.interp(at, times, heights))) < 0.2


@pytest.mark.parametrize("scale", ["survival", "hazard", "probability"])
def test_groups_with_few_events_or_none_are_drawn(lung, scale):
    group = np.where(lung.status == 1, "$none", "many").astype(object)
    group[:2] = "two"
    ax = ss.compare_families(F, lung, ["weibull"], by=group, horizon=1500).plot(scale=scale)
    ax.figure.canvas.draw()
    assert [each.get_title() for each in ax.figure.axes] == ["$none", "many", "two"]
    assert ax.get_xlim()[1] == pytest.approx(1500)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"families": []}, "families must be"),
        ({"families": ["gaussian"]}, "positive times"),
        ({"families": ["weibull", "weibull"]}, "twice"),
        ({"families": {"a": {"weights": "age"}}}, "same weights"),
        ({"families": {"a": {}, "b": {"anc": {"shape": "~ wt.loss"}}}}, "other rows"),
        ({"dist": "gamma"}, "no dist"),
        ({"bhazard": "age"}, "give ratetable"),
        ({"unit": "days"}, "only for a ratetable"),
        ({"ratetable": LIFE, "unit": "days", "rmap": {"age": "wt.loss + 30"}}, "row 0 lacks"),
        ({"horizon": 0}, "horizon"),
    ],
)
def test_refusals(lung, options, words):
    with pytest.raises(ss.InputError, match=words):
        ss.compare_families(F, lung, **{"families": ["weibull"]} | options)


@pytest.mark.parametrize(
    ("right", "groups"),
    [
        ("grade", ["grade=low", "grade=mid", "grade=high"]),
        ("C(sex, contr.sum)", ["C(sex, contr.sum)=1", "C(sex, contr.sum)=2"]),
        ("sex + strata(sex)", ["sex=1", "sex=2"]),
        ("sex + strata(old)", [f"sex={sex}, old={old}" for old in (0, 1) for sex in (1, 2)]),
        ("sex * old", [f"sex={sex}, old={old}" for old in (0, 1) for sex in (1, 2)]),
        ("strata(old)", ["old=0", "old=1"]),
        ("age + strata(old)", ["old=0", "old=1"]),
    ],
)
def test_groups_are_named_and_ordered_by_their_levels(lung, right, groups):
    d = lung.assign(grade=pd.cut(lung.age, [0, 55, 70, 99], labels=["low", "mid", "high"]), old=(lung.age > 65) * 1)
    result = ss.compare_families(f"Surv(time, status) ~ {right}", d, ["weibull"])
    assert result.table["group"].tolist() == groups
    assert result.table["rmst"][0] == pytest.approx(
        result.fits["Weibull"].curves(first_group(d, right)).rmst(1022).mean()
    )


def first_group(d, right):
    tests = {"grade": "grade == 'low'", "sex": "sex == 1", "old": "old == 0"}
    return d.query(" and ".join(test for name, test in tests.items() if name in right))


def test_a_subject_counts_once_however_its_time_is_split(lung):
    whole = lung.assign(id=np.arange(228), start=0).dropna(subset="ph.ecog")
    long = whole[whole.time > 300]
    split = pd.concat([long.assign(start=300), long.assign(time=300, status=1), whole[whole.time <= 300]])
    formula = "Surv(start, time, status) ~ sex + ph.ecog"
    results = [ss.compare_families(formula, d, ["weibull"], by="sex", id="id") for d in (whole, split)]
    assert_allclose(*(each.table[["rmst", "se", "difference"]] for each in results), rtol=1e-5)
    assert "includes any imbalance" in str(results[0]) and results[0].table["group"][0] == "sex=1"


def test_an_arm_without_events_has_no_intervals(lung):
    d = lung.assign(status=(lung.status == 2) & (lung.sex == 2))
    with pytest.warns(ss.ConvergenceWarning, match="for 'lognormal'"):
        table = ss.compare_families(F, d, ["lognormal"]).table
    assert table["se"].isna().tolist() == [True, False] and table["difference_lower"].isna().all()
