import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from panel_data import ROWS, changing

import survstat as ss
from survstat.results.fit import Fit

DATA = changing(300)
PATH = pd.DataFrame({"start": [0, 1.5, 3], "time": [1.5, 3, 8], "event": 0, "cause": "none", "x": [-1, 1, 0], "g": 0})
TIMES = np.array([0.7, 1.5, 2.2, 4, 7])
CAUSES = "Surv(start, time, cause) ~ x"
FITS = {
    "weibull": lambda: ss.survreg(f"{ROWS} ~ x", DATA),
    "survfit": lambda: ss.survfit(f"{ROWS} ~ I(x > 0)", DATA),
    "tt": lambda: ss.coxph(f"{ROWS} ~ x + tt(x)", DATA, tt="x * t"),
    "aareg": lambda: ss.aareg(f"{ROWS} ~ x", DATA),
    "coxnet": lambda: ss.coxnet(f"{ROWS} ~ x + g", DATA, nlambda=5),
    "propodds": lambda: ss.propodds(f"{ROWS} ~ x", DATA),
    "mtlr": lambda: ss.mtlr(f"{ROWS} ~ x", DATA, C1=0.1),
    "forest": lambda: ss.survforest(f"{ROWS} ~ x", DATA, n_trees=5),
    "boost": lambda: ss.survboost(f"{ROWS} ~ x", DATA, learner="linear", n_rounds=10),
    "causes": lambda: ss.coxph(CAUSES, DATA, id="id"),
    "causes that share": lambda: ss.coxph([CAUSES, "1:0 ~ x / common"], DATA, id="id"),
    "forest of causes": lambda: ss.survforest(CAUSES, DATA, n_trees=5),
}


@pytest.mark.parametrize("name", FITS)
def test_every_model_pieces_its_hazards_together(name):
    fit = FITS[name]()
    rows = fit.curves(PATH)
    steady = PATH.assign(x=1)
    curves = fit.curves(pd.concat([PATH, steady]).iloc[::-1], id=list("sssppp"))
    assert curves.index.tolist() == ["s", "p"]
    want = sum(rows[k].cumhaz(TIMES.clip(a, b)) - rows[k].cumhaz(a) for k, (a, b) in enumerate(PATH.to_numpy()[:, :2]))
    assert_allclose(curves[1].cumhaz(TIMES), want)
    for ask in (
        lambda each: each.survival(TIMES),
        lambda each: each.hazard(TIMES),
        lambda each: each.density(rows.times[2:6]),
        lambda each: each.quantile([0.1, 0.4]),
        lambda each: each.rmst(6),
        lambda each: each.conditional(2).survival(TIMES),
        lambda each: each.conditional(2).incidence(TIMES, *each.causes[:1]),
    ):
        assert_allclose(ask(curves[0]), ask(rows[1]), rtol=1e-6, atol=1e-12)

    # The other quantities agree with the path's own survival.
    path = curves[1]
    grid = np.linspace(0, 6, 3001)
    assert path.rmst(6) == pytest.approx(np.trapezoid(path.survival(grid)[0], grid), rel=1e-3)
    quantile = path.quantile(0.3).item()
    assert path.survival(quantile - 1e-6) > 0.7 > path.survival(quantile + 1e-6)
    if path.causes:
        assert_allclose(sum(path.incidence(TIMES, cause) for cause in path.causes), 1 - path.survival(TIMES))


def test_an_exponential_path_and_its_error_by_algebra():
    fit = ss.survreg(f"{ROWS} ~ x", DATA, "exponential")
    design = np.c_[np.ones(3), PATH.x]
    parts = np.exp(-design @ fit.coef.to_numpy()) * [1.5, 1.5, 7]  # the last row's covariates are kept
    slopes = parts @ design
    curves = fit.curves(PATH, id=[1, 1, 1])
    assert curves.survival(10).item() == pytest.approx(np.exp(-parts.sum()))
    error = np.exp(-parts.sum()) * np.sqrt(slopes @ np.asarray(fit.vcov) @ slopes)
    assert curves.std_err(10).item() == pytest.approx(error, rel=1e-3)


def test_the_general_way_is_that_of_coxph_across_strata_gaps_and_missing_rows(monkeypatch):
    fit = ss.coxph(f"{ROWS} ~ x + strata(g)", DATA)
    rows = pd.concat([PATH.assign(g=[0, 1, 0], start=[0.5, 2, 3]), PATH.assign(x=[0, np.nan, 0])])
    want = fit.curves(rows, id=[1, 1, 1, 2, 2, 2])
    monkeypatch.setattr(type(fit), "_pieced_curves", Fit._pieced_curves)
    got = fit.curves(rows, id=[1, 1, 1, 2, 2, 2])
    assert type(got) is not type(want)
    assert np.isnan(got.survival(TIMES)[1]).all()
    assert_allclose(got.survival([*TIMES, 20]), want.survival([*TIMES, 20]))
    assert_allclose(got.median(), want.median())
    assert_allclose(got.std_err(TIMES), want.std_err(TIMES), rtol=1e-3)


def test_errors_of_an_incidence_along_a_steady_path_are_those_of_one_row():
    fit = FITS["causes"]()
    got, want = fit.curves(PATH.assign(x=1), id=[1, 1, 1]), fit.curves({"x": [1]})
    assert_allclose(got.incidence_bands([2, 4], "ill"), want.incidence_bands([2, 4], "ill"), rtol=0.01)


def test_refusals():
    with pytest.raises(ss.InputError, match="Fine-Gray"):
        ss.crr(CAUSES, DATA[DATA.start == 0], cause="ill").curves(PATH, id=[1, 1, 1])
    states = ss.datasets.load("mgus_states")
    with pytest.raises(ss.InputError, match="multi-state"):
        ss.coxph("Surv(start, stop, factor(to)) ~ age", states, id="id").curves(states[:9], id="id")
    with pytest.raises(ss.InputError, match="overlap"):
        FITS["weibull"]().curves(PATH.assign(start=0), id=[1, 1, 1])
