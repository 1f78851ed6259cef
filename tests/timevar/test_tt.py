"""tt() against the same model on split rows, and against simulations."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from contract_models import TIMES, simulated
from numpy.testing import assert_allclose, assert_array_equal

import survstat as ss
from survstat.models.cox import tt_problem, tt_risk_sets

F = "Surv(time, event) ~ a + tt(a) + g"
LOG = "x * log(t)"


@pytest.fixture(scope="module")
def rows():
    return simulated(150, tied=True).assign(row=np.arange(150))


@pytest.fixture(scope="module")
def fit(rows):
    return ss.coxph(F, rows, tt=LOG)


def split(rows, response):
    pieces = ss.survsplit(f"{response} ~ .", rows, np.arange(1.0, rows.time.max()))
    return pieces.assign(z=pieces.a * np.log(pieces.time))


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("more", ["", " + strata(site) + offset(known) + cluster(family)"])
@pytest.mark.parametrize("delayed", [False, True])
def test_it_is_the_model_of_split_rows(rows, ties, more, delayed, monkeypatch):
    monkeypatch.setattr(tt_risk_sets, "_BLOCK_MEMBERS", 300)
    monkeypatch.setattr(tt_problem, "_KEPT_VALUES", 700)
    rows = rows.assign(start=rows.start * delayed)
    pieces = split(rows, "Surv(start, time, event)")
    options = {"ties": ties, "weights": "w"}
    fit = ss.coxph("Surv(start, time, event) ~ a + tt(a) + g" + more, rows, tt=LOG, **options)
    want = ss.coxph("Surv(start, time, event) ~ a + z + g" + more, pieces, **options)
    assert_allclose(fit.coef, want.coef, atol=1e-6)
    assert_allclose(fit.vcov, want.vcov, rtol=1e-4, atol=1e-8)
    assert_allclose(fit.summary().tests, want.summary().tests, rtol=1e-4, atol=1e-12)
    assert_allclose(fit.concordance.c, want.concordance.c)
    for kind in ("martingale", "deviance", "score", "dfbetas"):
        assert_allclose(fit.residuals(kind), want.residuals(kind, collapse=pieces.row), atol=1e-5)
    by_time = [each.residuals("schoenfeld", weighted=True).groupby("time").sum() for each in (fit, want)]
    assert_allclose(*by_time, atol=1e-4)

    new = rows[:3].assign(start=0.0, time=30.0)
    path = want.curves(split(new, "Surv(start, time, event)"), id="row")
    assert_allclose(fit.curves(new).survival(TIMES), path.survival(TIMES), atol=1e-6)
    assert_allclose(fit.curves(new).bands(TIMES), path.bands(TIMES), atol=1e-5)


@pytest.mark.parametrize(
    "tt",
    [
        lambda x, t: x * np.log(t),
        lambda x, t, riskset, weights: pd.Series(x * np.log(t) * weights),
        lambda x, t, shift=0: x * np.log(t + shift),
        "log(t) * x",
        "2 * x / (2 / log(t))",
        "log(t^x)",
        "x * log(t) + t",
    ],
)
def test_spellings_of_one_transform(rows, fit, tt):
    other = ss.coxph(F, rows, tt=tt)
    assert_allclose(other.coef, fit.coef, atol=1e-7)
    assert_allclose(other.curves(rows[:4]).survival(TIMES), fit.curves(rows[:4]).survival(TIMES), atol=1e-6)


def test_the_hazard_ratio(rows, fit):
    table = fit.hazard_ratio([1, np.e], level=0.9)
    contrast = np.array([[1, 0, 0, 0], [1, 1, 0, 0]])
    assert_allclose(table.estimate, contrast @ fit.coef)
    assert_allclose(table.se**2, np.diag(contrast @ fit.vcov.to_numpy() @ contrast.T))
    assert_allclose(table.upper, np.exp(table.estimate + 1.644854 * table.se), rtol=1e-6)
    between = fit.hazard_ratio([1, np.e], a={"a": [3], "g": ["q"]}, b={"a": [1], "g": ["p"]})
    assert_allclose(between.estimate, 2 * table.estimate + fit.coef["gq"])
    time, ratio = fit.plot().lines[-1].get_data()
    assert_allclose(ratio, fit.hazard_ratio(time).ratio)


def test_factors_logicals_and_steps(rows):
    fit = ss.coxph("Surv(time, event) ~ g + tt(g) + I(b > 2) + tt(I(b > 2))", rows, tt="x * (t > 6)")
    assert list(fit.coef.index) == ["gq", "gr", "tt(g)q", "tt(g)r", "I(b > 2)TRUE", "tt(I(b > 2))"]
    early = ss.coxph("Surv(pmin(time, 6), event * (time <= 6)) ~ g + I(b > 2)", rows)
    assert_allclose(fit.hazard_ratio([3]).estimate, early.coef, atol=1e-6)
    assert_allclose(fit.hazard_ratio([3]).se, early.se, rtol=1e-5)


def test_knots_are_kept_in_a_file(rows, tmp_path):
    fit = ss.coxph("Surv(time, event) ~ a + tt(a) + pspline(known, df = 2)", rows, tt="x * ns(t, 3)")
    assert fit.wald_test("tt(a)").df == 3 and "pspline(known, df = 2)" in fit.summary().terms.index
    fit.save(tmp_path / "fit")
    loaded = ss.load(tmp_path / "fit")
    assert_allclose(loaded.hazard_ratio([5]).ratio, fit.hazard_ratio([1, 5, 20]).ratio[1])
    assert_array_equal(loaded.curves(rows[:2]).bands(TIMES), fit.curves(rows[:2]).bands(TIMES))
    assert_array_equal(pickle.loads(pickle.dumps(fit.curves(rows[:2]))).survival(5), fit.curves(rows[:2]).survival(5))


def test_ranks_can_be_fitted_and_saved_but_predict_nothing(rows, tmp_path):
    fit = ss.coxph(F, rows)
    fit.save(tmp_path / "fit")
    assert str(ss.load(tmp_path / "fit").summary()) == str(fit.summary()) and fit.plot().has_data()
    own = ss.coxph(F, rows, tt=lambda x, t, riskset: pd.Series(x).groupby(riskset).rank())
    for each in (fit, own):
        with pytest.raises(ss.InputError, match="who else is at risk"):
            each.curves()


def test_a_lambda_is_neither_saved_nor_pickled(rows, tmp_path):
    fit = ss.coxph(F, rows, tt=lambda x, t: x * t)
    with pytest.raises(ss.InputError, match="cannot be saved"):
        fit.save(tmp_path / "fit")
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.coef.equals(fit.coef) and str(copy.summary()) == str(fit.summary())
    with pytest.raises(ss.InputError, match="could not be pickled"):
        copy.curves().survival(5)


def test_aliased_and_diverging_columns(rows):
    fit = ss.coxph("Surv(time, event) ~ a + tt(a) + I(site == 'east') + strata(site)", rows, tt="x + t")
    assert fit.aliased == ["tt(a)", 'I(site == "east")TRUE']
    assert_allclose(fit.coef["a"], ss.coxph("Surv(time, event) ~ a + strata(site)", rows).coef["a"], atol=1e-6)
    with pytest.warns(ss.ConvergenceWarning, match=r"tt\(b\) heads for infinity"):
        ss.coxph("Surv(time, event) ~ a + tt(b)", rows.assign(b=1 - rows.event), tt="x * sqrt(t)")


def test_anova_against_proportional_hazards(rows, fit):
    plain = ss.coxph("Surv(time, event) ~ a + g", rows)
    assert_allclose(ss.anova(plain, fit).chisq.iloc[1], 2 * (fit.loglik - plain.loglik))


@pytest.mark.parametrize(
    ("right", "options", "words"),
    [
        ("a", {"tt": LOG}, "needs a term"),
        ("tt(a):b", {}, "interaction"),
        ("log(tt(b))", {}, "term of its own"),
        ("tt(a)", {"tt": [LOG, LOG]}, "give one, or one each"),
        ("tt(a)", {"tt": 3}, "must be text"),
        ("tt(a)", {"tt": "a * t"}, "must use x"),
        ("tt(a)", {"tt": "x * log(time)"}, "time"),
        ("tt(a)", {"tt": "x * log(t - 1)"}, "infinite"),
        ("tt(a)", {"tt": lambda x, t: x / (t - 5)}, "at the event time 5"),
        ("tt(a)", {"tt": lambda x, t: x * (t - t.mean())}, "depend on the others"),
        ("tt(a)", {"tt": lambda x, t: 1}, "for each value"),
        ("tt(a)", {"tt": lambda x: x}, "failed"),
        ("tt(a)", {"ties": "exact"}, "exact"),
        ("tt(a)", {"ridge": 1}, "ridge"),
        ("tt(a)", {"firth": True}, "firth"),
        ("tt(a) + (1 | family)", {}, "random effect"),
    ],
)
def test_refusals(rows, right, options, words):
    with pytest.raises(ss.InputError, match=words):
        ss.coxph(f"Surv(time, event) ~ {right}", rows, **options)


def test_other_refusals(rows, fit):
    with pytest.raises(ss.FormulaError, match="survreg does not support tt"):
        ss.survreg(F, rows)
    with pytest.raises(ss.InputError, match="without tt"):
        ss.cox_zph(fit)
    with pytest.raises(ss.InputError, match="no single hazard ratio"):
        ss.coxph("Surv(time, event) ~ a * g + tt(a)", rows, tt=LOG).hazard_ratio()
    dask = pytest.importorskip("dask.dataframe")
    with pytest.raises(ss.InputError, match="Dask"):
        ss.coxph(F, dask.from_pandas(rows, 2), tt=LOG)


def fading(random, n):
    """The hazard is t ** (-x / 2), so the log hazard ratio is -log(t) / 2."""
    x = random.integers(0, 2, n)
    power = 1 - x / 2
    true, stop = (power * random.exponential(size=n)) ** (1 / power), random.uniform(0.5, 4, n)
    return pd.DataFrame({"time": np.minimum(true, stop), "event": true <= stop, "x": x})


def test_the_bands_cover_the_truth():
    random = np.random.default_rng(0)
    times = np.array([0.2, 0.6, 1.5])
    ratios, curves = [], []
    for _ in range(80):
        fit = ss.coxph("Surv(time, event) ~ x + tt(x)", fading(random, 250), tt=LOG)
        table = fit.hazard_ratio(times)
        ratios.append((table.lower < times**-0.5) & (times**-0.5 < table.upper))
        lower, upper = fit.curves({"x": [1]}).bands(times)
        curves.append((lower < np.exp(-2 * np.sqrt(times))) & (np.exp(-2 * np.sqrt(times)) < upper))
    assert 0.9 < np.mean(ratios) < 0.99 and 0.9 < np.mean(curves) < 0.99


def test_memory_does_not_grow_with_the_risk_sets(monkeypatch):
    monkeypatch.setattr(tt_problem, "_KEPT_VALUES", 0)
    data = fading(np.random.default_rng(0), 4000)  # all the risk sets would take 50 MB
    tracemalloc.start()
    fit = ss.coxph("Surv(time, event) ~ x + tt(x)", data, tt=LOG, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 and abs(fit.coef["tt(x)"] + 0.5) < 3 * fit.se["tt(x)"] < 0.15
