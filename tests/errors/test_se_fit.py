"""`predict(se_fit=True)` is the same for every model, and bootstrap curves have every kind of interval."""

import numpy as np
import pytest
from contract_models import TIMES, simulated
from numpy.testing import assert_allclose

import survstat as ss

DATA = simulated()
NEW = simulated(4, seed=1).set_axis(list("wxyz")).assign(time=[1.0, 3, 5, 7])
F = "Surv(time, event) ~ a"
CAUSES = "Surv(time, cause) ~ a"
FITS = {
    "coxph": lambda: ss.coxph(F, DATA),
    "tt": lambda: ss.coxph(F + " + tt(a)", DATA, tt="x * log(t)"),
    "aareg": lambda: ss.aareg("Surv(time, event) ~ site", DATA),
    "causes": lambda: ss.coxph(CAUSES, DATA),
    "crr": lambda: ss.crr(CAUSES, DATA, cause="relapse"),
    "survreg": lambda: ss.survreg(F, DATA),
    "survfit": lambda: ss.survfit("Surv(time, event) ~ g", DATA),
    "mtlr": lambda: ss.mtlr(F, DATA),
}


@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
@pytest.mark.parametrize("name", FITS)
def test_every_type_that_curves_give_has_its_errors(name):
    fit = FITS[name]()
    curves = fit.curves(NEW)
    expected = {
        "mean_time": curves.interval(lambda each: each.mean())["se"],
        "median_time": curves.quantile_interval()["se"],
        "prob_event": curves.std_err(NEW["time"]).diagonal(),
    }
    for type, errors in expected.items():
        table = fit.predict(NEW, type, se_fit=True)
        assert table.columns.tolist() == ["fit", "se_fit"] and table.index.equals(NEW.index)
        assert_allclose(table["fit"], fit.predict(NEW, type))
        assert_allclose(table["se_fit"], errors, rtol=1e-3)
        assert (table["se_fit"] > 0).any()
    table = fit.predict(NEW, "prob_times", TIMES, se_fit=True)
    assert table["fit"].equals(fit.predict(NEW, "prob_times", TIMES))
    assert_allclose(table["se_fit"].T, curves.std_err(TIMES))
    for cause in curves.causes:
        table = fit.predict(NEW, "incidence", TIMES, cause=cause, se_fit=True)
        assert_allclose(table["se_fit"].T, curves.incidence_std_err(TIMES, cause))


def test_a_weibulls_mean_has_the_error_that_algebra_gives():
    from scipy.special import digamma

    fit = ss.survreg("Surv(time, event) ~ 1", DATA)
    found = fit.curves(NEW[:1]).mean_interval().iloc[0]
    slopes = np.array([1, fit.scale * digamma(1 + fit.scale)])
    log_error = np.sqrt(slopes @ fit.vcov @ slopes)
    assert_allclose(found["se"], found["estimate"] * log_error, rtol=1e-5)
    assert_allclose(found["upper"], found["estimate"] * np.exp(1.959964 * log_error), rtol=1e-5)


def test_a_mean_that_may_be_negative_has_a_symmetric_interval():
    found = ss.survreg(F, DATA, "gaussian").curves(NEW).mean_interval()
    assert_allclose(found["upper"] - found["estimate"], found["estimate"] - found["lower"])


def test_what_has_no_errors_says_so():
    with pytest.raises(ss.InputError, match="bootstrap_curves"):
        ss.survtree(F, DATA).predict(NEW, "prob_times", TIMES, se_fit=True)
    with pytest.raises(ss.InputError, match="se_fit is not available for type='risk'"):
        ss.mtlr(F, DATA).predict(NEW, "risk", se_fit=True)


def test_the_bootstrap_agrees_with_the_delta_method():
    own = ss.coxph(CAUSES, DATA).curves(NEW)
    resampled = ss.bootstrap_curves(ss.coxph, CAUSES, DATA, NEW, n_boot=100)
    t0 = [1, 2, 3, 4]
    for a, b in (own, resampled), (own.conditional(t0), resampled.conditional(t0)):
        assert_allclose(b.incidence(9, "death"), a.incidence(9, "death"))
        assert_allclose(b.incidence_std_err(9, "death"), a.incidence_std_err(9, "death"), rtol=0.25)
        assert_allclose(b.incidence_bands(9, "death"), a.incidence_bands(9, "death"), atol=0.04)
        assert_allclose(b.rmst_interval(9), a.rmst_interval(9), rtol=0.25)
        assert_allclose(*(each.interval(lambda c: np.diff(c.rmst(9)))["se"] for each in (a, b)), rtol=0.25)
