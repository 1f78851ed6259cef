"""survfit's arguments, printouts, plots and files."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat.plots.findings import logrank_p
from survstat.results import archive

F = "Surv(time, status) ~ sex"
VISITS = "Surv(t1, t2, type='interval2') ~ arm"


def texts(ax):
    return [text.get_text() for artist in ax.artists for text in artist.get_children()]


def test_ways_to_say_the_same(lung):
    want, few = ss.survfit(F, lung).table, lung[["time", "status", "sex"]]
    for fit in (
        ss.survfit("Surv(time, status) ~ .", few.assign(who=range(228)), id="who"),
        ss.survfit("Surv(time, status) ~ strata(sex)", few[::-1]),
        ss.survfit(F, pl.from_pandas(few)),
        ss.survfit(F, few.assign(time=pd.to_timedelta(few["time"], "D"))),
        ss.survfit("Surv(time, ifelse(status == 2, time, NA), type='interval2') ~ sex", few),
    ):
        assert_allclose(fit.table, want)
        assert fit.strata == ["sex=1", "sex=2"] and fit.method == "Kaplan-Meier"
    assert (fit.terms, ss.survfit(F, lung).formula) == (["sex"], F)


def test_another_fit_gives_its_curves(lung):
    model = ss.mtlr(F, lung, nintervals=3)
    assert ss.survfit(model, newdata=lung[:3]).to_frame().equals(model.curves(lung[:3]).to_frame())
    assert len(ss.survfit(model, lung[:3])) == 3
    with pytest.raises(ss.InputError, match="start_time"):
        ss.survfit(model, lung, start_time=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: ss.survfit(F + " + offset(age)", d), "offset"),
        (lambda d: ss.survfit("~ sex", d), "left side"),
        (lambda d: ss.survfit(F, d, conf_int=95), "conf_int"),
        (lambda d: ss.survfit(F, d, conf_type="wide"), "conf_type"),
        (lambda d: ss.survfit(F, d, stype=3), "stype"),
        (lambda d: ss.survfit(F, d, id="inst"), "id is missing in row 155"),
        (lambda d: ss.survfit(F, d, id=[1, 2]), "id has 2 values"),
        (lambda d: ss.survfit("Surv(0, time, status) ~ 1", d, id="age"), "overlap"),
        (lambda d: ss.survfit(F + " + cluster(age)", d, cluster="sex"), "not both"),
        (lambda d: ss.survfit(F, d, start_time=2000), "every row"),
        (lambda d: ss.survfit("Surv(time, status, type='left') ~ 1", d, stype=2), "stype=2"),
        (lambda d: ss.survfit(F, d).summary([1, np.nan]), "times"),
        (lambda d: ss.survfit(F, d).summary(rmean="most"), "rmean"),
        (lambda d: ss.survfit(F, d).quantile(50), "probs"),
        (lambda d: ss.survfit(F, d).rmst(-1), "tau"),
        (lambda d: ss.survfit(F, d).rmst_difference(reference="men"), "sex=1, sex=2"),
        (lambda d: ss.survfit(F[:-3] + "1", d).quantile_difference(), "two or more"),
        (lambda d: ss.survfit(F, d).curves({"sex": [3]}), "sex has the level '3'"),
        (lambda d: ss.survfit(F, d).plot(labels=["one"]), "labels"),
        (lambda d: ss.survfit(F, d, robust=True).plot(pvalue=True), "robust"),
    ],
)
def test_refusals(lung, call, message):
    with pytest.raises(ss.InputError, match=message):
        call(lung)


def test_clusters_without_a_robust_variance_are_remarked_on_as_in_coxph(lung):
    with pytest.warns(ss.DataWarning, match="no effect with robust=False"):
        fit = ss.survfit(F, lung, cluster="age", robust=False)
    assert not fit.robust
    assert fit.to_frame().equals(ss.survfit(F, lung).to_frame())


def test_subjects_who_end_before_the_start_time_are_not_counted():
    heart = ss.datasets.load("heart")
    fit = ss.survfit("Surv(start, stop, event) ~ 1", heart, id="id", start_time=100)
    assert fit.table["n.id"].item() == heart.loc[heart["stop"] >= 100, "id"].nunique()


def test_printouts(lung):
    fit = ss.survfit(F, lung)
    assert "sex=1 138 112 270 212 310" in " ".join(str(fit).split())
    assert "sex=1 100 114 24 0.8261 0.0323 0.7652 0.8918" in " ".join(str(fit.summary([100])).split())
    assert "LCL" not in str(ss.survfit(F, lung, conf_type="none").summary())
    odd = ss.survfit(F, lung.assign(sex=lung["sex"].map({1: "<b>", 2: "$_$"})))
    assert "sex=&lt;b&gt;" in odd._repr_html_() and r"sex=\$\_\$" in odd.summary([9]).as_latex()
    odd.plot().figure.canvas.draw()


def test_long_results_are_shortened():
    fit = ss.survfit("Surv(t) ~ g", {"t": np.arange(1, 6001), "g": np.arange(6000) % 600})
    summary, ax = fit.summary(), fit.plot()
    assert len(str(summary).splitlines()) < 150 and (len(summary.table), len(summary.groups)) == (6000, 600)
    assert ax.get_title("right") == "500 of 600 curves"
    assert len(ss.survfit("Surv(t) ~ 1", {"t": np.arange(1, 50_000)}).plot().lines[0].get_xdata()) < 5000


def test_the_plot_shows_the_fit(lung):
    fit = ss.survfit(F, lung)
    ax = fit.plot(times=[0, 300, 600], labels=["Men", "Women"])
    assert texts(ax) == ["Log-rank p = 0.0013", "Number at risk", "Men", "138", "49", "13", "Women", "90", "43", "11"]
    men, marks = ax.lines[:2]
    assert_allclose(men.get_ydata()[2::2], fit.curves({"sex": [1]}).survival(men.get_xdata()[2::2])[0])
    assert set(marks.get_xdata()) == set(lung.query("sex == 1 and status == 1")["time"]) and len(ax.collections) == 2
    first = fit.to_frame().iloc[0]
    for fun, want in (("event", 1 - first.surv), ("cumhaz", first.cumhaz), ("cloglog", np.log(-np.log(first.surv)))):
        assert_allclose(fit.plot(fun=fun).lines[0].get_ydata()[2], want)


def test_the_plots_test_is_survdiffs_under_delayed_entry(lung):
    formula = "Surv(floor(time / 2), time, status) ~ I(age > 60) + sex"
    assert_allclose(
        logrank_p(ss.survfit(formula, lung, weights="sex")), ss.survdiff(formula, lung, weights="sex").pvalue
    )


def test_a_single_censored_row():
    with pytest.warns(ss.DataWarning, match="no events"):
        fit = ss.survfit("Surv(t, e) ~ 1", {"t": [3], "e": [0]})
    assert fit.summary().table.empty and "NA" in str(fit.summary()) and fit.quantile()["time"].isna().all()
    assert fit.plot().lines and fit.rmst()["rmst"].item() == 3


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("lung", F, {"conf_type": "log-log", "start_time": 20}),
        ("heart", "Surv(start, stop, event) ~ surgery", {"id": "id"}),
        ("visits", VISITS, {"robust": True}),
    ],
)
def test_round_trip(tmp_path, name, formula, options):
    d = ss.datasets.load(name)
    fit = ss.survfit(formula, d, **options)
    fit.save(tmp_path / "fit")
    for copy in (ss.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert (str(copy), str(copy.summary(rmean=25))) == (str(fit), str(fit.summary(rmean=25)))
        assert copy.predict(d).equals(fit.predict(d)) and copy.rmst(25).equals(fit.rmst(25))
        assert texts(copy.plot()) == texts(fit.plot())


@pytest.mark.parametrize("name", ["times", "starts", "survival", "knot", "n_knots", "records"])
def test_a_damaged_file_is_refused(tmp_path, visits, name):
    ss.survfit(VISITS, visits).save(tmp_path / "fit")
    document, arrays = archive.read(tmp_path / "fit")
    archive.write(tmp_path / "fit", document, arrays | {name: arrays[name][::-1] + 0.5})
    with pytest.raises(ss.ModelFileError, match=name):
        ss.load(tmp_path / "fit")


def test_restricted_means_count_from_a_negative_entry():
    fit = ss.survfit("Surv(a, b, e) ~ 1", {"a": [-5, -2], "b": [1, 3], "e": [1, 1]})
    assert_allclose(fit.table["rmean"], 6 + 2 / 2)


def test_a_legend_that_would_cover_curves_goes_beside_them():
    g = np.repeat(np.arange(6), 12)
    early = np.tile(np.arange(12), 6) <= 2 * g
    ax = ss.survfit("Surv(t, e) ~ g", {"t": np.where(early, 1, 100), "e": early, "g": g}).plot(fun="event")
    ax.figure.canvas.draw()
    assert ax.get_legend().get_window_extent().x0 >= ax.bbox.x1
