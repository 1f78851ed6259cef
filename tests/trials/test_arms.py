"""Arms by their levels, differences at landmarks, follow-up, subgroups, and ADaM's censoring flag."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

S = "Surv(time, status) ~ "


@pytest.mark.parametrize(
    ("right", "reference"),
    [
        ("arm", "b=1, or so"),
        ("arm", "arm=b=1, or so"),
        ("strata(arm)", "b=1, or so"),
        ("sex", 2),
        ("sex", 2.0),
        ("strata(sex)", "2"),
        ("I(sex == 2)", True),
        ("arm + `age, years`", ("b=1, or so", "any")),
    ],
)
def test_a_group_is_named_by_its_level(lung, right, reference):
    d = lung.assign(arm=lung["sex"].map({1: "a", 2: "b=1, or so"}), **{"age, years": "any"})
    fit = ss.survfit(S + right, d)
    assert_allclose(fit.quantile_difference(0.5, reference)["difference"], -156)
    assert fit.rmst_difference(365, reference)["ratio"].item() < 1 > fit.difference(365, reference)["ratio"].item()


def test_the_methods_that_count_groups_still_do(lung):
    fit = ss.survfit(S + "sex", lung)
    for method, at in ((fit.rmst_difference, 365), (fit.quantile_difference, 0.5)):
        with pytest.warns(ss.DataWarning, match="the reference is sex=2 and not sex=1"):
            assert method(at, 1).index[0][0] == "sex=1"
        assert method(at, 0).index[0][0] == method(at, "1").index[0][0] == "sex=2"
    assert fit.difference(365, 1).index[0][0] == "sex=2"
    with pytest.raises(ss.InputError, match="reference must name one of"):
        fit.difference(365, 0)


def test_a_level_that_several_groups_have_is_no_reference(veteran):
    with pytest.raises(ss.InputError, match="reference must name one of"):
        ss.survfit(S + "celltype + trt", veteran).difference(90, "large")


def test_landmarks_before_and_after_the_follow_up():
    d = {"t": [2, 4, 3, 5, 1, 2], "e": [1, 1, 1, 0, 1, 1], "g": list("aabbcc")}
    table = ss.survfit("Surv(t, e) ~ g", d).difference([0.5, 3, 5, 6])
    assert_allclose(table["difference"], [0, 0, 0.5, np.nan, 0, -0.5, 0, 0])
    assert_allclose(table.loc["g=b", "std_err"], np.sqrt([0, 1 / 4, 1 / 8, np.nan]))


@pytest.mark.parametrize("status", ["status", "factor(status - 1)"])
def test_a_landmark_allows_for_clusters_that_span_the_arms(lung, status):
    twins = pd.concat([lung.assign(arm=arm, who=np.arange(len(lung))) for arm in "ab"])
    table = ss.survfit(f"Surv(time, {status}) ~ arm", twins, cluster="who").difference(365)
    assert_allclose(table[["difference", "std_err"]], 0, atol=1e-8)


def test_follow_up_with_causes_weights_and_split_rows(lung):
    want = ss.survfit(S + "sex", lung).follow_up()["time"]
    causes = lung.assign(status=(lung["status"] - 1) * (1 + lung["age"] % 2))
    assert ss.survfit("Surv(time, factor(status)) ~ sex", causes).follow_up()["time"].equals(want)
    assert ss.survfit(S + "sex", lung, weights=np.full(len(lung), 0.3)).follow_up()["time"].equals(want)
    pieces = pd.concat([lung.assign(start=0, time=2, status=1), lung.assign(start=2)]).reset_index(names="who")
    assert ss.survfit("Surv(start, time, status) ~ sex", pieces, id="who").follow_up()["time"].equals(want)
    with pytest.raises(ss.InputError, match="id="):
        ss.survfit("Surv(start, time, status) ~ sex", pieces).follow_up()
    assert ss.survfit(S + "1", lung).follow_up().index.tolist() == [("all", 0.5)]


def test_turnbull_curves_have_no_landmarks_or_follow_up(visits):
    fit = ss.survfit("Surv(t1, t2, type='interval2') ~ arm", visits)
    for call in (lambda: fit.difference(5), fit.follow_up):
        with pytest.raises(ss.InputError, match=r"Turnbull|interval-censored"):
            call()


def test_a_censoring_flag_is_never_read_as_an_event(lung):
    d = pd.DataFrame({"AVAL": lung["time"], "CNSR": 2 - lung["status"], "is_censored": lung["status"] == 1})
    for status in ("CNSR", "factor(CNSR)", "is_censored"):
        with pytest.raises(ss.InputError, match="mark the censored rows"):
            ss.survfit(f"Surv(AVAL, {status}) ~ 1", d)
    with pytest.raises(ss.InputError, match=r"CNSR == 0"):
        ss.survfit("Surv(AVAL, CNSR, censored = 1) ~ 1", d.eval("CNSR = CNSR * (1 + AVAL % 2)"))
    for status in ("CNSR == 0", "1 - CNSR", "CNSR, censored = 1", "!is_censored"):
        assert ss.survfit(f"Surv(AVAL, {status}) ~ 1", d).table["median"].item() == 310


def test_a_status_whose_name_leaves_a_doubt_is_read_as_it_is(lung):
    flag = (2 - lung["status"]).rename("CNSR")
    assert ss.Surv(lung["time"], flag == 0).event.sum() == 165
    with pytest.warns(ss.DataWarning, match="CNSR == 0"):
        assert ss.Surv(lung["time"], 1 - flag).event.sum() == 165
    for name in ("censored", "OS_CNSR"):
        with pytest.warns(ss.DataWarning, match=f"{name} == 0"):
            assert ss.survfit(f"Surv(time, {name}) ~ 1", lung.assign(**{name: 1 - flag})).table["events"].item() == 165
    assert ss.survfit("Surv(time, censored) ~ 1", lung.assign(censored=lung["status"])).table["events"].item() == 165


def test_subgroups_find_where_a_treatment_works():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.integers(0, 2, (2000, 3)), columns=["arm", "marker", "noise"])
    d["time"] = rng.exponential(np.exp(d["arm"] * d["marker"]))
    table = ss.subgroups(ss.coxph, "Surv(time) ~ arm", d, "arm", ["marker", "noise"]).table
    assert_allclose(np.log(table.loc["marker", "ratio"]), [0, -1], atol=0.15)
    assert table.loc["marker", "p_interaction"].max() < 1e-10 < 0.01 < table.loc["noise", "p_interaction"].min()


def test_each_subgroup_is_a_fit_of_its_own_rows_without_its_constant_factors(veteran):
    d = veteran.assign(w=veteran["age"] / 50, old=(veteran["age"] > 60).where(veteran["karno"] > 30))
    by = ["celltype", "old"]
    result = ss.subgroups(ss.coxph, S + "trt + celltype * karno", d, "trt", by, weights="w", subset=d["prior"] == 0)
    used = d[d["prior"] == 0]
    large = ss.coxph(S + "trt + karno", used[used["celltype"] == "large"], weights="w")
    assert_allclose(
        result.table.loc[("celltype", "large"), ["lower", "upper"]], np.exp(large.confint().loc["trt"]), 1e-5
    )
    assert result.table.loc["old", "n"].sum() == used["old"].notna().sum() < result.table["n"].iloc[0]
    crossed = ss.coxph(S + "trt * celltype + celltype * karno", used, weights="w")
    assert result.test == "Wald"
    assert_allclose(result.table.loc["celltype", "p_interaction"], crossed.wald_test("trt:celltype").pvalue, 1e-5)


@pytest.mark.parametrize("ordered", [False, True])
def test_subgroups_of_several_arms_keep_one_reference(veteran, ordered):
    d = veteran.assign(celltype=pd.Categorical(veteran["celltype"], ordered=ordered))
    d = d[(d["celltype"] != "large") | (d["prior"] == 0)]
    table = ss.subgroups(ss.survreg, S + "celltype", d, "celltype", "prior", reference="large").table
    fit = ss.survreg(S + "relevel(celltype, 'large')", veteran[veteran["prior"] == 0])
    assert_allclose(table.xs("0", level="level")["ratio"], np.exp(fit.coef.iloc[1:]), 1e-5)
    assert table.xs("10", level="level")["ratio"].isna().all() and table["p_interaction"].isna().all()


def test_an_arm_without_events_has_no_ratio_unless_the_fitter_gives_one(veteran):
    d = veteran.assign(status=veteran["status"] * ((veteran["celltype"] != "large") | (veteran["trt"] == 1)))
    result = ss.subgroups(ss.coxph, S + "trt", d, "trt", "celltype", labels={("celltype", "large"): "<b>$^$"})
    assert result.table["ratio"].isna().tolist() == [False, False, True, False, False]
    assert "0/12 vs 14/15 Not estimable" in " ".join(str(result).split()) and "&lt;b&gt;" in result._repr_html_()
    ax = result.plot()
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[3].get_text().strip() == "<b>$^$"
    assert ss.subgroups(ss.coxph, S + "trt", d, "trt", "celltype", firth=True).table["ratio"].notna().all()


def test_subgroups_of_a_number_and_of_a_cause_in_any_frame():
    polars = pytest.importorskip("polars")
    d = ss.datasets.load("mgus2")
    formula = "Surv(etime, factor(cause)) ~ age"
    table = ss.subgroups(ss.crr, formula, polars.DataFrame(d.to_dict("list")).lazy(), "age", "sex", cause="pcm").table
    men = d[d["sex"] == "M"]
    assert_allclose(table.loc[("sex", "M"), "ratio"], np.exp(ss.crr(formula, men, cause="pcm").coef), 1e-6)
    assert table.loc[("sex", "M"), "events"] == (men["cause"] == "pcm").sum()


@pytest.mark.parametrize(
    ("fitter", "right", "options", "message"),
    [
        (ss.coxph, "karno", {}, "makes none"),
        (ss.coxph, "age * karno", {}, "is in age, age:karno"),
        (ss.coxph, "ns(age, 3)", {}, "several columns"),
        (ss.coxph, "age", {"by": "time"}, "continuous"),
        (ss.coxph, "age", {"by": "cell"}, "celltype"),
        (ss.coxph, "age", {"by": []}, "one or more"),
        (ss.coxph, "I(age > 60)", {"reference": "old"}, "FALSE, TRUE"),
        (ss.coxph, "age", {"labels": ["Cell"]}, "labels must be"),
        (ss.survtree, "age", {}, "one number"),
    ],
)
def test_subgroups_refusals(veteran, fitter, right, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.subgroups(fitter, S + right, veteran, "age", **{"by": "prior"} | options)
