"""Contrasts against rms, against algebra, and on every kind of fit. reference.R made the numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())["contrasts"]
Y = "Surv(time, event) ~ "
D = simulated(300)
Q, P = {"g": "q"}, {"g": "p"}


def numbers(table):
    return table[["estimate", "se"]].to_numpy()


@pytest.mark.parametrize(
    ("name", "fitter", "options"),
    [("cox", ss.coxph, {}), ("robust", ss.coxph, {"robust": True}), ("lognormal", ss.survreg, {"dist": "lognormal"})],
)
def test_against_rms(veteran, name, fitter, options):
    fit = fitter("Surv(time, status) ~ trt * rcs(karno, 4) + celltype", veteran, **options)
    a = {"trt": 2, "karno": [25, 50, 85], "celltype": "large"}
    table = fit.contrast(a, {"trt": 1, "karno": 60, "celltype": "adeno"})
    assert list(table) == ["estimate", "se", "ratio", "lower", "upper", "p"]
    assert_allclose(table[["estimate", "se"]].T, [R[name]["estimate"], R[name]["se"]], rtol=1e-4)
    if fitter is ss.coxph:  # rms refers a parametric model's to Student's t, unlike survival
        assert_allclose(table["p"], R[name]["p"], rtol=1e-4)
    assert_allclose(np.log(table["upper"] / table["lower"]), 2 * 1.959964 * table["se"], rtol=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ss.coxph(Y + "s(a) + g + strata(site) + offset(known) + (1 | b)", D),
        lambda: ss.coxph(Y + "a + g", D, firth=True),
        lambda: ss.coxph("Surv(t1, t2, type='interval2') ~ a + g", D),
        lambda: ss.survreg(Y + "a + g", D, anc={"scale": "~ b"}),
        lambda: ss.propodds(Y + "a + g", D),
        lambda: ss.aftrank(Y + "a + g", D),
        lambda: ss.crr("Surv(time, cause) ~ a + g", D, cause="death"),
        lambda: ss.clogit("event ~ a + g + strata(b)", D, method="efron"),
        lambda: ss.cch(Y + "a + g", D, subcoh=np.ones(len(D)), cohort_size=900),
    ],
)
def test_one_level_is_its_coefficient_and_needs_no_other_variable(make, tmp_path):
    fit = make()
    fit.save(tmp_path / "fit")
    for each in (fit, ss.load(tmp_path / "fit")):
        table = each.contrast(Q, P)
        assert_allclose(numbers(table), [[fit.coef["gq"], fit.se["gq"]]])
        assert table.attrs["ratio_name"] == fit.ratio_name


@pytest.mark.parametrize("seed", range(4))
def test_it_is_the_difference_of_linear_predictors_whatever_the_coding(seed):
    rng = np.random.default_rng(seed)
    a, b = (D.sample(6, random_state=rng).reset_index(drop=True) for _ in range(2))
    fit = ss.coxph(Y + "g * ns(a, 2) + log(b + 1) + offset(known)", D)
    table = fit.contrast(a, b)
    assert_allclose(table["estimate"], fit.predict(a) - fit.predict(b), atol=1e-10)
    other = ss.coxph(Y + "C(g, contr.helmert) * ns(a, 2) + scale(log(b + 1)) + offset(known)", D)
    assert_allclose(numbers(other.contrast(pl.from_pandas(a), b)), numbers(table), atol=1e-5)
    assert_allclose(numbers(fit.contrast(b, a)), numbers(table) * [-1, 1])


def test_what_is_left_out_is_held_equal():
    fit = ss.coxph(Y + "g * a + b", D)
    want = numbers(fit.contrast(Q | {"a": [0, 1], "b": 3}, P | {"a": [0, 1], "b": 3}))
    assert_allclose(numbers(fit.contrast(Q | {"a": [0, 1]}, P)), want)
    assert_allclose(numbers(fit.contrast(Q, P | {"a": [0, 1]})), want)
    with pytest.raises(ss.InputError, match="depends on a: give a value"):
        fit.contrast(Q, P)
    typical = fit.contrast(Q, P, D)
    assert typical.attrs["held"] == {"a": D.a.quantile(0.5, interpolation="lower")}
    assert_allclose(numbers(typical), numbers(fit.contrast(Q | typical.attrs["held"], P)))


def test_missing_values_the_index_and_no_change():
    fit = ss.coxph(Y + "a + g", D)
    table = fit.contrast(pd.DataFrame({"a": pd.array([1, None, 0], "Float64")}, list("xxy")), {"a": 0})
    assert list(table.index) == list("xxy") and table.iloc[1].isna().all()
    assert table.iloc[2][["ratio", "lower", "upper"]].tolist() == [1, 1, 1]
    assert fit.contrast(P, P)["ratio"].item() == 1


def test_dates():
    start = pd.Timestamp("2020-01-01")
    data = D.assign(day=start + pd.to_timedelta(D.index, "D"))
    fit = ss.coxph(Y + "day", data)
    assert_allclose(fit.contrast({"day": start + pd.Timedelta(10, "D")}, {"day": start})["estimate"], 10 * fit.coef)
    assert fit.plot_ratio("day", data).get_title("left").startswith("Against day = 2020-05-29")


def test_differences():
    fit = ss.survreg(Y + "a", D, "gaussian")
    table = fit.contrast({"a": 1}, {"a": 0}, level=0.8)
    assert "ratio" not in table
    assert_allclose(table[["lower", "upper"]].iloc[0], fit.confint(0.8).loc["a"])


def test_only_what_the_data_can_estimate_is_given():
    data = D[(D.g != "q") | (D.site == "west")].assign(twice=lambda d: 2 * d.a)
    fit = ss.coxph(Y + "g * site + a + twice", data)
    by_site = fit.contrast(Q | {"site": ["east", "west"]}, P)
    cells = ss.coxph(Y + "cell + a", data.assign(cell=data.g + data.site))
    assert np.isnan(by_site["estimate"][0])
    assert_allclose(numbers(by_site)[1:], numbers(cells.contrast({"cell": "qwest"}, {"cell": "pwest"})), atol=1e-5)
    along = fit.contrast({"a": [1, 0], "twice": 2}, {"a": 0, "twice": 0})["estimate"]
    assert_allclose(along, [fit.coef["a"], np.nan])


def test_by_transition():
    fit = ss.coxph(["Surv(time, cause) ~ a + g", "1:0 ~ b / common"], D)
    table = fit.contrast({"a": [1, 2], "b": 1}, {"a": 0, "b": 0})
    assert table["transition"].tolist() == ["(s0) to relapse", "(s0) to death"] * 2
    assert_allclose(table["estimate"], np.outer([1, 2], fit.coef[["a_1:2", "a_1:3"]]).ravel() + fit.coef["b"])
    causes = ss.coxph("Surv(time, cause) ~ a", D)
    assert_allclose(
        causes.contrast({"a": 1}, {"a": 0}).set_index("cause").loc["death", "se"], causes.se["a_1:3"], rtol=1e-12
    )
    table = causes.contrast({"a": 1}, {"a": 0}, times=5).set_index("cause")
    hazards = -np.log1p(-causes.curves({"a": [1, 0]}).incidence(5, "death").ravel())
    assert_allclose(table.loc["death", "ratio"], hazards[0] / hazards[1])


def test_tt_gives_hazard_ratios_at_times():
    fit = ss.coxph(Y + "a + tt(a) + g + tt(w)", D.assign(w=D.b + 1), tt=["x * log(t)", "log(x) * t"])
    table = fit.contrast({"a": [1, 3]}, {"a": 0}, times=[2, 9])
    slopes = np.array([[x, x * np.log(t)] for x in (1, 3) for t in (2, 9)])
    names = ["a", "tt(a)"]
    assert table["time"].tolist() == [2, 9, 2, 9]
    assert_allclose(table["estimate"], slopes @ fit.coef[names])
    assert_allclose(table["se"] ** 2, np.diag(slopes @ fit.vcov.loc[names, names] @ slopes.T))


def test_cumulative_hazards():
    cox = ss.coxph(Y + "a + g + strata(site)", D)
    assert_allclose(numbers(cox.contrast(Q, P, D, times=5)), numbers(cox.contrast(Q, P)), rtol=1e-4)
    additive = ss.aareg(Y + "g", D)
    cumulative = additive.cumulative([5]).set_index("term")["estimate"]
    assert_allclose(additive.contrast(Q, P, times=5)["ratio"], 1 + cumulative["gq"] / cumulative["(Intercept)"])

    groups = ss.survfit(Y + "g", D).curves({"g": ["q", "p"]})
    relative = groups.std_err(5) / groups.survival(5) / groups.cumhaz(5)
    assert_allclose(ss.survfit(Y + "g", D).contrast(Q, P, times=5, data=D)["se"], np.hypot(*relative), rtol=0.2)


def test_the_bootstrap_agrees_with_the_delta_method():
    net = ss.coxnet(Y + "a + g", D, nlambda=5, lambda_min_ratio=1e-4)
    table = net.contrast(Q, P, D, n_boot=60, verbose=None)
    assert_allclose(numbers(table), numbers(ss.coxph(Y + "a + g", D).contrast(Q, P)), rtol=0.25)
    assert table.equals(net.contrast(Q, P, D, n_boot=60, n_jobs=1, verbose=None))


def test_a_learner():
    fit = ss.survboost(Y + "a + g", D, learner="linear", loss="cox", n_rounds=60)
    table = fit.contrast(Q | {"a": 0}, P, D, n_boot=8, verbose=None)
    hazards = fit.curves({"g": ["q", "p"], "a": 0}).cumhaz(table["time"].item()).ravel()
    assert_allclose(table["ratio"], hazards[0] / hazards[1])
    assert 1 < table["lower"].item() < table["upper"].item() < 8
    assert fit.contrast(Q | {"a": 0}, P, n_boot=0)["se"].isna().all()
    with pytest.raises(ss.InputError, match="give data="):
        fit.contrast(Q | {"a": 0}, P)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        ({"g": "q", "aa": 1}, P, {}, "a names 'aa'"),
        (Q, {"a": 1}, {}, "must both give a variable"),
        ({"a": [1, 2]}, {"a": [1, 2, 3]}, {}, "same number of rows"),
        ({"g": "z"}, P, {}, "did not see"),
        ({"site": "east"}, {"site": "west"}, {}, r"strata\(site\).*give times="),
        ({"b": 1}, {"b": 2}, {}, "random_table"),
        (Q, P, {"level": 95}, "level"),
        (Q, P, {"times": []}, "times"),
    ],
)
def test_refusals(a, b, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.coxph(Y + "a + g + strata(site) + (1 | b)", D).contrast(a, b, **options)


@pytest.mark.parametrize("right", ["a + g", "g"])
def test_a_variable_of_the_shape_has_no_constant_ratio(right):
    fit = ss.survreg(Y + right, D, anc={"scale": "~ a"})
    with pytest.raises(ss.InputError, match="no constant ratio"):
        fit.contrast({"a": 1}, {"a": 0})
    assert fit.contrast({"a": 1}, {"a": 0, "g": "p"}, times=[2, 9])["ratio"].nunique() == 2


def test_plot_ratio_draws_the_contrasts():
    fit = ss.coxph(Y + "g * rcs(a, 3) + b", D)
    ax = fit.plot_ratio("a", D, reference=1)
    x, y = ax.lines[0].get_data()
    assert ax.get_title("left") == f"Against a = 1, at g = {D.g.mode()[0]}" and ax.get_yscale() == "log"
    assert_allclose(y, fit.contrast({"a": x}, {"a": 1}, D)["ratio"])

    ax = fit.plot_ratio("a", pl.from_pandas(D), of="g", values=[-1, 1])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["g = q", "g = r"]
    assert_allclose(ax.lines[1].get_ydata(), fit.contrast({"g": "r", "a": [-1, 1]}, P)["ratio"])

    ax = fit.plot_ratio("g", D, "r", by="a")
    assert [label.get_text() for label in ax.get_xticklabels()] == list("pqr")
    assert [line.get_ydata()[2] for line in ax.lines[:3]] == [1, 1, 1]
    for wrong in ({"of": "a"}, {"by": "time"}, {"reference": [1, 2]}):
        with pytest.raises(ss.InputError, match="must be"):
            fit.plot_ratio("a", D, **wrong)
