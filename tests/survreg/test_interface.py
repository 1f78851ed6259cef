"""What survreg refuses, prints, draws and saves."""

import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

F = "Surv(time, status) ~ karno + celltype"
VARIANTS = [
    (F, {}),
    (F + " - 1 + cluster(diagtime)", {"dist": "t", "parms": {"df": 5}, "scale": 60}),
    (F + " + strata(trt) + offset(age / 100)", {"dist": "piecewise", "breaks": [0, 30, 100]}),
    (F, {"dist": "spline", "k": 1, "scale": "odds", "anc": {"gamma1": "~ factor(trt)"}}),
    (F + " + I(2 * karno)", {"dist": "gengamma", "anc": {"sigma": "~ scale(age)"}}),
    (F, {"dist": "gompertz", "anc": {"shape": "~ trt"}}),
    ("Surv(time, status) ~ 1", {"dist": "gamma"}),
]
variants = pytest.mark.parametrize(("formula", "options"), VARIANTS)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (F, {"dist": "cauchy"}, "dist must be one of"),
        (F, {"k": 2}, "k is for dist='spline'"),
        (F, {"dist": "exponential", "scale": 2}, "fixed at 1"),
        (F, {"dist": "gamma", "scale": 2}, "no scale"),
        (F, {"dist": "t", "parms": 2}, "degrees of freedom"),
        (F, {"dist": "piecewise", "breaks": [5, 3]}, "breaks must be a rising"),
        (F, {"dist": "piecewise", "breaks": range(1, 200)}, "at most"),
        (F, {"dist": "spline", "knots": [100]}, "log times"),
        (F, {"dist": "spline", "scale": 2}, "scale must be one of"),
        (F, {"anc": "~ trt"}, "anc must be a dict"),
        (F, {"anc": {"Q": "~ trt"}}, "takes 'scale', 'shape'"),
        (F, {"anc": {"shape": "~ trt", "scale": "~ age"}}, "one parameter"),
        (F, {"anc": {"shape": "time ~ trt"}}, "nothing before"),
        (F, {"anc": {"shape": "~ strata(trt)"}}, "main formula"),
        (F, {"anc": {"shape": "~ trt - 1"}}, "intercept"),
        (F, {"anc": {"scale": "~ trt"}, "scale": 1}, "scale is fixed"),
        (F, {"init": [1, 2]}, "init must have 5"),
        (F + " + strata(trt)", {"dist": "exponential"}, "scale is fixed"),
        ("Surv(time, factor(status)) ~ 1", {}, "competing risks"),
        ("Surv(time, status > 1) ~ 1", {}, "no events"),
        ("Surv(time - 1, status) ~ 1", {}, "is 0 in row 76.*half the unit"),
        ("Surv(time - 2, status) ~ 1", {"dist": "gompertz"}, r"negative \(-1\) in row 76"),
        ("Surv(0 * time + 3, status) ~ 1", {}, "is 3 in every row"),
    ],
)
def test_refusals(veteran, formula, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.survreg(formula, veteran, **options)


def test_bounds_and_entries_of_zero_say_nothing(visits):
    formula = "Surv(t1, t2, type='interval2'{}) ~ x"
    fit = ss.survreg(formula.format(""), visits.assign(t1=visits.t1.replace(0, np.nan)))
    zeros = pd.concat([visits.assign(t1=visits.t1.fillna(0)), pd.DataFrame({"t1": [0], "t2": [np.inf], "x": [1]})])
    assert_allclose(ss.survreg(formula.format(", entry=e"), zeros.assign(e=-0.0)[:-1]).coef, fit.coef, rtol=1e-9)
    assert_allclose(ss.survreg(formula.format(""), zeros).coef, fit.coef, rtol=1e-7)


def test_missing_values_of_anc_drop_rows_too(lung):
    fit = ss.survreg("Surv(time, status) ~ ph.ecog", lung, anc={"shape": "~ wt.loss"})
    complete = lung.dropna(subset=["ph.ecog", "wt.loss"])
    assert (fit.n, fit.counts.missing) == (len(complete), len(lung) - len(complete))
    assert fit.design.variables == ["ph.ecog", "wt.loss"]
    for kind in ("response", "lp", "risk", "mean_time"):
        assert fit.predict(lung, kind).dropna().index.equals(complete.index)


def test_an_ancillary_column_far_from_zero_prints_without_a_warning(veteran):
    fits = [ss.survreg("Surv(time, status) ~ 1", veteran, anc={"scale": f"~ I(trt {sign} 1e6)"}) for sign in "+-"]
    assert sorted(fit.scale for fit in fits) == [0, np.inf]
    assert all("where the ancillary columns are 0" in str(fit) for fit in fits)


def test_a_dot_in_anc_leaves_out_the_response(veteran):
    fit = ss.survreg("Surv(time, status) ~ 1", veteran[["time", "status", "trt"]], anc={"scale": "~ ."})
    assert list(fit.vcov.index) == ["(Intercept)", "scale(trt)", "Log(scale)"]


@variants
def test_a_missing_covariate_predicts_nan(veteran, formula, options):
    fit = ss.survreg(formula, veteran, **options)
    new = veteran[:3].assign(karno=[50, np.nan, 70], trt=[1, np.nan, 2])
    curves, want = fit.curves(new), [False, "karno" in formula, False]
    for values in (curves.mean(), curves.median(), curves.rmst(50), *curves.survival([0, 5, np.inf]).T):
        assert np.isnan(values).tolist() == want
    assert np.isnan(curves.std_err([0, 5])).all(axis=1).tolist() == want
    assert fit.quantile(new)["lower"].isna().tolist() == want
    assert fit.predict(new, "lp", se_fit=True)["se_fit"].isna().tolist() == want


@variants
def test_round_trip(tmp_path, veteran, formula, options):
    fit = ss.survreg(formula, veteran, **options)
    fit.save(tmp_path / "fit")
    for copy in (ss.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert (str(copy), copy.summary().as_html()) == (str(fit), fit.summary().as_html())
        for kind in ("response", "terms", "quantile"):
            assert copy.predict(veteran, kind, se_fit=True).equals(fit.predict(veteran, kind, se_fit=True))
        assert copy.predict(veteran, "survivalcurve").equals(fit.predict(type="survivalcurve"))
        assert copy.plot().lines and copy.plot_fit("trt", veteran).lines
    curves = fit.curves()
    assert np.array_equal(pickle.loads(pickle.dumps(curves)).bands(50), curves.bands(50))


@pytest.mark.parametrize(
    "change", [{"dist": "gamma"}, {"dist": "t"}, {"scale": -1}, {"scale": 1}, {"span": [1]}, {"null_df": "two"}]
)
def test_a_damaged_file_is_refused(tmp_path, veteran, change):
    ss.survreg(F, veteran).save(path := tmp_path / "fit")
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(parts["model.json"])
    document["fit"] |= change
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (parts | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, content)
    with pytest.raises(ss.ModelFileError):
        ss.load(path)


@pytest.mark.parametrize(
    ("dist", "words"),
    [
        ("weibull", "time ratio"),
        ("gompertz", "hazard ratio"),
        ("gamma", "time ratio is exp(-coef)"),
        ("gaussian", "not a ratio"),
    ],
)
def test_the_summary_says_what_a_coefficient_is(veteran, dist, words):
    fit = ss.survreg(F, veteran, dist)
    assert words in str(fit) and words in fit.summary().as_latex()


def test_a_variable_in_anc_has_no_ratio(veteran):
    fit = ss.survreg("Surv(time, status) ~ karno + factor(trt)", veteran, anc={"shape": "~ trt"})
    assert fit.summary().coefficients["ratio"].dropna().index.tolist() == ["karno"]
    assert "no constant time ratio" in str(fit)


def test_shapes_of_predictions(veteran):
    fit, new = ss.survreg(F, veteran), veteran[5:8]
    assert fit.predict(new, "quantile", p=0.5).equals(fit.predict(new, "quantile", p=[0.2, 0.5])[0.5])
    assert list(fit.predict(new, "terms", se_fit=True)["se_fit"].columns) == ["karno", "celltype"]
    assert fit.quantile(new, [0.1, 0.5]).index.tolist() == [5, 5, 6, 6, 7, 7]
    for options in ({"p": 0.5}, {"type": "quantile", "p": 2}, {"times": [1]}, {"type": "risk", "se_fit": True}):
        with pytest.raises(ss.InputError):
            fit.predict(new, **options)


def test_the_fit_is_drawn_over_kaplan_meier(veteran):
    fit = ss.survreg("Surv(time, status) ~ celltype", veteran)
    ax = fit.plot_fit()
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == [*(f"celltype={level}" for level in fit.xlevels["celltype"]), "Weibull", "Kaplan-Meier"]
    first = veteran[veteran.celltype == fit.xlevels["celltype"][0]]
    for line, model in zip(ax.lines, (ss.survfit("Surv(time, status) ~ 1", first), fit), strict=False):
        assert_allclose(line.get_ydata(), model.curves(first[:1]).survival(line.get_xdata())[0], atol=1e-12)


def test_intervals_are_drawn_with_turnbull(visits):
    fit = ss.survreg("Surv(t1, t2, type='interval2') ~ x + arm", visits)
    assert fit.plot_fit("arm", visits).get_legend().get_texts()[-1].get_text() == "Turnbull"
    for by, data, message in (("arm", None, "give data"), ("x", visits, "at most"), ("none", visits, "none")):
        with pytest.raises(ss.InputError, match=message):
            fit.plot_fit(by, data)
