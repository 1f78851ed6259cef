"""Concordance, the building of rows, rates and sampled cohorts, against R's survival: see reference.R."""

import json

import numpy as np
import pytest
from cohort_data import HERE, LABS, LIFE, D
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads((HERE / "reference.json").read_text())
LEFTS = ["time", "entry, time"]


def agree(name, rtol=1e-7, **found):
    for field, values in found.items():
        got = np.asarray(values, dtype=float).ravel(order="F")
        assert_allclose(got, R[f"{name} {field}"], rtol=rtol, atol=1e-10, err_msg=field)


@pytest.mark.parametrize("timewt", ["n", "S", "S/G", "n/G2", "I"])
def test_concordance_of_a_formula(timewt):
    r = ss.concordance("Surv(time, status) ~ x", D, weights="w", timewt=timewt, influence=3, ranks=True, reverse=True)
    name = f"concordance {timewt}"
    agree(name, c=r.concordance, var=r.var, cvar=r.cvar, count=r.count, dfbeta=r.dfbeta[:15])
    agree(name, influence=r.influence[:15], ranks=r.ranks.sort_values(["time", "rank", "casewt"])[:10])
    r = ss.concordance("Surv(time, status) ~ x + strata(sex)", D, timewt=timewt, ymax=6)
    agree(f"concordance strata {timewt}", c=r.c, var=r.var, count=r.count, cvar=r.cvar)


@pytest.mark.parametrize("timewt", ["n", "S", "I"])
def test_concordance_with_delayed_entry(timewt):
    r = ss.concordance("Surv(entry, time, status) ~ x", D, weights="w", timewt=timewt, cluster="family", influence=1)
    agree(f"concordance entry {timewt}", c=r.c, var=r.var, count=r.count, cvar=r.cvar, dfbeta=r.dfbeta)


def test_concordance_from_a_least_time():
    r = ss.concordance("Surv(time, status) ~ x", D, ymin=1)
    agree("concordance ymin", c=r.c, var=r.var, count=r.count)


def test_several_concordances():
    r = ss.concordance("z ~ x + age", D)
    agree("concordance binary", c=r.c, var=r.var, cvar=r.cvar, count=r.count)
    r = ss.concordance(ss.coxph("Surv(time, status) ~ x", D), ss.coxph("Surv(time, status) ~ x + z", D))
    agree("concordance fits", c=r.c, var=r.var, count=r.count)


@pytest.mark.parametrize("strata", ["", " + strata(sex)"])
@pytest.mark.parametrize("left", LEFTS)
def test_finegray(left, strata):
    name = f"finegray {left} x + z + id{strata}"
    rows = ss.finegray(f"Surv({left}, factor(cause)) ~ x + z + id{strata}", D, id="id", count="added")
    columns = rows[["id", "fgstart", "fgstop", "fgstatus", "fgwt", "added"]]
    agree(name, rows=len(rows), sums=np.arange(1, len(rows) + 1) @ columns)
    formula = f"Surv(fgstart, fgstop, fgstatus) ~ x + z{strata}"
    fit = ss.coxph(formula, rows, weights="fgwt", cluster="id", ties="breslow")
    agree(name, 1e-6, coef=fit.coef, se=fit.se)


@pytest.mark.parametrize("strata", ["", " + strata(sex)"])
def test_crr_with_delayed_entry(strata):
    fit = ss.crr(f"Surv(entry, time, factor(cause)) ~ x + z{strata}", D)
    name = f"finegray entry, time x + z + id{strata}"
    agree(name, 1e-6, coef=fit.coef)  # R's standard errors take the weights as known, so those are tested elsewhere


def first_rows():
    some = D[:40]
    return ss.tmerge(some[["id", "x"]], some, "id", tstart="entry", tstop="time", event={"death": ("time", "status")})


@pytest.mark.parametrize("na_rm", [True, False])
@pytest.mark.parametrize("delay", [0, 0.75])
def test_tmerge_of_a_covariate(delay, na_rm):
    rows = ss.tmerge(first_rows(), LABS, "id", tdc={"lab": ("day", "value")}, delay=delay, na_rm=na_rm)
    name = f"tmerge {delay} {str(na_rm).upper()}"
    agree(name, rows=rows[["id", "tstart", "tstop", "death", "lab"]])
    agree(name, tcount=list(rows.attrs["tcount"]["lab"].values()))


def test_tmerge_of_every_kind():
    rows = ss.tmerge(
        first_rows(),
        LABS.dropna(),
        "id",
        event={"e": ("day", "value")},
        cumevent={"ce": ("day", "value")},
        tdc={"seen": "day", "lab": ("day", "value", 9)},
        cumtdc={"total": ("day", "value"), "visits": "day"},
    )
    agree("tmerge kinds", rows=rows[["id", "tstart", "tstop", "death", "e", "ce", "seen", "total", "visits", "lab"]])


@pytest.mark.parametrize("expect", ["event", "pyears"])
@pytest.mark.parametrize("left", LEFTS)
def test_pyears(left, expect):
    formula = f"Surv({left}, status) ~ tcut(age, c({50.05 if expect == 'event' else 40}, 60.05, 70.05, 85.05)) + sex"
    r = ss.pyears(formula, D, weights="w", scale=1, ratetable=LIFE, unit="years", expect=expect)
    agree(f"pyears {left} {expect}", pyears=r.pyears, n=r.n, event=r.event, offtable=r.offtable, expected=r.expected)


@pytest.mark.parametrize("method", ["ederer", "hakulinen", "conditional"])
def test_survexp(method):
    r = ss.survexp("time ~ sex", D, ratetable=LIFE, unit="years", method=method, times=[1, 2.6, 5, 10])
    agree(f"survexp {method}", surv=r.surv, n_risk=r.n_risk)


def test_each_rows_expected_survival():
    agree("survexp", individual=ss.survexp("time ~ 1", D, ratetable=LIFE, unit="years", method="individual.s")[:15])


@pytest.mark.parametrize("method", ["exact", "efron", "approximate"])
def test_clogit(method):
    fit = ss.clogit("status ~ x + z + strata(set)", D, method=method)
    loglik = [fit.null_loglik, fit.loglik]
    agree(f"clogit {method}", 1e-5, coef=fit.coef, vcov=fit.vcov, loglik=loglik, score=fit.score_test.chisq)


@pytest.mark.parametrize("method", ["Prentice", "SelfPrentice", "LinYing", "robust", "I.Borgan", "II.Borgan"])
@pytest.mark.parametrize("left", LEFTS)
def test_cch(left, method):
    options = {"cohort_size": 400, "method": method.replace("robust", "LinYing"), "robust": method == "robust"}
    if "Borgan" in method:
        options |= {"cohort_size": {"m": 100, "f": 300}, "stratum": "sex"}
    fit = ss.cch(f"Surv({left}, status) ~ x + z", D.query("member == 1 or status == 1"), subcoh="member", **options)
    agree(f"cch {left} {method}", 1e-5, coef=fit.coef, vcov=fit.vcov, phase2var=fit.phase2var)
