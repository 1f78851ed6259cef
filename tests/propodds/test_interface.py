"""What users call on a fit."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from transformation_data import fit, observe

import survstat as ss
from survstat.formula.call import Function
from survstat.formula.functions import FUNCTIONS
from survstat.linear.penalty import TermPenalty
from survstat.models.transformation import baseline
from survstat.results import archive

SAVED = Path(__file__).parents[1] / "saved"
VISITS = "Surv(t1, t2, type='interval2') ~ x + arm"
each_fitter = pytest.mark.parametrize("fitter", [ss.propodds, ss.coxph])


@each_fitter
def test_curves_follow_the_baseline(fitter, visits):
    model = fitter(VISITS, visits)
    table, curves = model.baseline(), model.curves()
    scaled = np.outer(model.predict(type="risk"), table.iloc[:, 1])
    survival = 1 / (1 + scaled) if model.odds else np.exp(-scaled)
    assert_allclose(curves.survival(table.time), survival, atol=1e-12)
    assert_allclose(curves.density(table.time), -np.diff(survival, prepend=1), atol=1e-12)
    assert_allclose(curves.mean(), table.time[0] + survival[:, :-1] @ np.diff(table.time), rtol=1e-7)
    assert_allclose(curves.quantile(0.1), table.time.to_numpy()[(survival <= 0.9).argmax(axis=1)])
    lower, upper = curves.bands([0, 10])
    assert (lower[:, 0] == 1).all() and (lower[:, 1] < curves.survival(10)[:, 0]).all() and (upper[:, 1] < 1).all()


@each_fitter
def test_predictions(fitter, visits):
    model, new = fitter(VISITS, visits), pd.DataFrame({"x": [1, np.nan], "arm": ["b", "a"]}, ["p", "q"])
    assert isinstance(model.predict(new), pd.DataFrame if model.odds else pd.Series)
    for kind in ("lp", "risk", "median_time", "mean_time"):
        assert model.predict(new, kind).isna().to_dict() == {"p": False, "q": True}
    x = np.array([1 - visits.x.mean(), 1, 0])
    assert_allclose(model.predict(new, "lp", se_fit=True).loc["p"], [x @ model.coef, np.sqrt(x @ model.vcov @ x)])
    assert np.isnan(model.curves(new).std_err([5])[:, 0]).tolist() == [False, True]
    assert ss.evaluate(model, visits).notna().all() and model.concordance.c > 0.6


@each_fitter
def test_tests_and_residuals(fitter, visits):
    model = fitter(VISITS, visits)
    nested = [fitter(VISITS.replace("x + arm", right), visits) for right in ("1", "x")]
    assert_allclose(ss.anova(model), ss.anova(*nested, model), rtol=1e-6)
    assert model.null_loglik == pytest.approx(nested[0].loglik) and model.lr_test.df == 3
    assert model.wald_test().chisq == pytest.approx(model.lr_test.chisq, rel=0.15)
    assert_allclose(model.residuals("score").sum(), 0, atol=1e-5)
    assert abs(model.residuals().mean()) < 0.02 and model.residuals().max() <= 1
    assert np.corrcoef(nested[0].residuals(), visits.x)[0, 1] > 0.3
    assert "Wald" in str(model.summary()) and "jumps" in str(nested[0].summary()) and "armb" in str(model)
    shrunk = fitter(VISITS, visits, ridge=50)
    assert shrunk.df < 2.5 and 0 < shrunk.coef["x"] < model.coef["x"]


def test_coxph_has_basehaz_and_refuses_what_needs_risk_sets(visits):
    model = ss.coxph(VISITS, visits)
    table = ss.basehaz(model, centered=False)
    assert_allclose(table.hazard, model.curves({"x": [0], "arm": ["a"]}).cumhaz(table.time)[0])
    with pytest.raises(ss.InputError, match="ties='exact'"):
        ss.coxph(VISITS, visits, ties="exact")
    with pytest.raises(ss.InputError, match="right-censored"):
        ss.cox_zph(model)
    with pytest.raises(ss.InputError, match="likelihood of"):
        ss.anova(model, ss.propodds(VISITS, visits))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time, status > 5) ~ age", {}, "needs events"),
        ("Surv(time, factor(status, 1:2)) ~ age", {}, "competing risks"),
        ("Surv(time, status) ~ sex + strata(age)", {}, "42 strata"),
        ("Surv(time, status) ~ I(age * 1e200)", {}, "rescale"),
        ("Surv(time, status) ~ age", {"init": [1, 2]}, "init"),
        ("Surv(time, status) ~ age", {"ridge": -1}, "ridge"),
    ],
)
def test_refusals(lung, formula, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.propodds(formula, lung, **options)


def test_degenerate_baselines():
    one = ss.propodds("Surv(t, e) ~ 1", {"t": [2.0], "e": [1]})
    assert one.loglik == 0 and one.curves().survival([1, 2]).tolist() == [[1, 0]]
    data = {"t": [1, 2, 3, 4, 5], "e": [1, 0, 1, 0, 0], "g": [0, 0, 0, 1, 1]}
    curves = ss.propodds("Surv(t, e) ~ strata(g)", data).curves()[[0, 4]]
    assert_allclose(curves.survival([1, 3, 9]), [[2 / 3, 0, 0], [1, 1, 1]], atol=1e-7)
    with pytest.warns(ss.ExtrapolationWarning):
        assert_allclose(curves.mean(), [1 + 4 / 3, np.inf], atol=1e-6)


def test_a_large_fit_keeps_its_bands_at_knots(monkeypatch):
    data, times = observe(8000, "right", True), [0.2, 1, 10, 40, 80]
    exact = fit(data, True, "a + strata(b)").curves()[:9].std_err(times)
    monkeypatch.setattr(baseline, "_EXACT_CELLS", 0)
    assert_allclose(fit(data, True, "a + strata(b)").curves()[:9].std_err(times), exact, rtol=0.01)


@each_fitter
def test_round_trip(fitter, visits, tmp_path):
    model = fitter(VISITS.replace("arm", "strata(arm) + offset(x / 9)"), visits, robust=True)
    model.save(tmp_path / "fit")
    for copy in (ss.load(tmp_path / "fit"), pickle.loads(pickle.dumps(model))):
        assert (str(copy), str(copy.summary())) == (str(model), str(model.summary()))
        assert copy.baseline().equals(model.baseline()) and copy.plot().lines
        assert_allclose(copy.curves(visits).bands([3, 9]), model.curves().bands([3, 9]), rtol=1e-12)


@pytest.mark.parametrize("name", ["left", "values", "starts", "knots", "drift", "centres"])
def test_a_damaged_baseline_is_refused(name, visits, tmp_path):
    ss.propodds(VISITS, visits).save(tmp_path / "fit")
    document, arrays = archive.read(tmp_path / "fit")
    archive.write(tmp_path / "fit", document, arrays | {name: arrays[name].T[::-1]})
    with pytest.raises(ss.ModelFileError, match="damaged"):
        ss.load(tmp_path / "fit")


def test_a_band_lasts_until_its_curve_reaches_zero():
    curves = ss.propodds("Surv(t) ~ 1", {"t": [1, 2, 3, 7]}).curves({"t": [1]})
    (band,) = curves.plot(conf_int=True).collections[0].get_paths()
    last = band.vertices[band.vertices[:, 0] == 7, 1]
    assert_allclose(np.unique(last), np.unique(curves.bands([5, 7])))


@pytest.mark.parametrize("fitter", [ss.propodds, ss.coxph])
def test_a_term_s_own_penalty_is_a_ridge_on_it(fitter, monkeypatch, tmp_path):
    visits = ss.datasets.load("visits")

    def shrunk(call):
        penalty = TermPenalty("", np.arange(1), np.array([visits["x"].var()]), strength=30)
        return call.vector("x")._replace(penalty=penalty)

    monkeypatch.setitem(FUNCTIONS, "shrunk", Function("x", shrunk))
    left = "Surv(t1, t2, type='interval2') ~ "
    for others, ridge in (("", 0), (" + arm", 30)):
        want = fitter(f"{left}x{others}", visits, ridge=30)
        fit = fitter(f"{left}shrunk(x){others}", visits, ridge=ridge)
        assert_allclose(fit.coef, want.coef, rtol=1e-7)
        assert_allclose(ss.anova(fit)["loglik"], ss.anova(want)["loglik"])
        fit.save(tmp_path / "fit")
        assert ss.load(tmp_path / "fit").df == pytest.approx(want.df)
