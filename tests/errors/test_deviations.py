"""The one delta method gives what each model's own formulas do, and what algebra says of sums and differences."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from contract_models import TIMES, simulated
from coverage_studies import simulate
from numpy.testing import assert_allclose

import survstat as ss
from survstat.curves.interface import CurveInterface
from survstat.models.mtlr import covariance

DATA = simulated(300)
NEW = simulated(6, seed=1)
ONE = "Surv(time, event) ~ "
CAUSES = "Surv(time, cause) ~ "
FITS = {
    "coxph": lambda: ss.coxph(ONE + "a + g + offset(known)", DATA),
    "strata": lambda: ss.coxph("Surv(start, time, event) ~ a + strata(g)", DATA, weights="w", robust=True),
    "frailty": lambda: ss.coxph(ONE + "a + (1 | g)", DATA),
    "tt": lambda: ss.coxph(ONE + "a + tt(a) + strata(site)", DATA, tt="x * log(t)"),
    "aareg": lambda: ss.aareg(ONE + "site", DATA),
    "crr": lambda: ss.crr(CAUSES + "a + g", DATA, cause="relapse"),
    "causes": lambda: ss.coxph(CAUSES + "a + strata(site)", DATA),
    "shared": lambda: ss.coxph([CAUSES + "a", "1:0 ~ 1 / shared"], DATA),
    "survfit": lambda: ss.survfit(ONE + "g", DATA),
    "aalen-johansen": lambda: ss.survfit(CAUSES + "site", DATA),
    "weibull": lambda: ss.survreg(ONE + "a + g + strata(site)", DATA),
    "mixed": lambda: ss.survreg(ONE + "a + (1 | g)", DATA, "lognormal"),
    "propodds": lambda: ss.propodds("Surv(start, time, event) ~ a + strata(site) + cluster(family)", DATA),
    "odds, mixed": lambda: ss.propodds(ONE + "a + (1 | g)", DATA),
    "mtlr": lambda: ss.mtlr(ONE + "a + g", DATA),
    "mtlr causes": lambda: ss.mtlr(CAUSES + "a", DATA),
}


@cache
def curves_of(name):
    return FITS[name]().curves(NEW)


def se(curves, function):
    return curves.interval(function)["se"].to_numpy()


@pytest.mark.parametrize("name", FITS)
def test_pointwise_errors_are_the_models_own(name):
    curves = curves_of(name)
    tolerance = 5e-3 if name in ("tt", "aalen-johansen") else 5e-4
    assert_allclose(se(curves, lambda c: c.survival(TIMES)), curves.std_err(TIMES).ravel(), rtol=tolerance, atol=1e-7)
    for cause in curves.causes:
        own = curves.incidence_std_err(TIMES, cause).ravel()
        assert_allclose(se(curves, lambda c, k=cause: c.incidence(TIMES, k)), own, rtol=5e-3)
    assert_allclose(se(curves, lambda c: c.rmst(9)), curves.rmst_interval(9)["se"], rtol=5e-3)


@pytest.mark.parametrize("name", FITS)
def test_conditional_errors_are_those_of_the_ratio(name):
    curves = curves_of(name)
    t0 = np.linspace(1, 4, len(NEW))
    times = [6, 12, 200]
    given = curves.conditional(t0)
    expected = se(curves, lambda c: c.conditional(t0).cumhaz(times)).reshape(-1, 3) * given.survival(times)
    assert_allclose(given.std_err(times), expected, rtol=2e-3)
    assert_allclose(given.std_err([0.5]), 0, atol=1e-12)
    lower, upper = pickle.loads(pickle.dumps(given)).bands(times[:2])
    assert ((lower < given.survival(times[:2])) & (given.survival(times[:2]) < upper)).all()


@pytest.mark.parametrize("name", ["coxph", "strata", "survfit", "tt"])
def test_an_area_has_the_error_of_the_sum_over_every_step(name):
    curves = curves_of(name)[:2]
    edges = np.append(curves.times[curves.times < 12], 12)
    summed = se(curves, lambda c: c.survival(edges[:-1]) @ np.diff(edges))
    assert_allclose(curves.rmst_interval(12)["se"], summed, rtol=1e-3)


def test_strata_are_independent_and_rows_of_one_are_not():
    curves = ss.coxph(ONE + "strata(site)", DATA).curves({"site": ["east", "west", "east"]})
    east, west, _ = curves.std_err(5)[:, 0]
    found = se(curves, lambda c: c.survival(5)[0] - c.survival(5)[1:])
    assert_allclose(found, [np.hypot(east, west), 0], rtol=1e-4, atol=1e-12)


def test_the_baseline_cancels_from_a_ratio_of_cumulative_hazards():
    fit = ss.coxph(ONE + "a + g", DATA)
    table = fit.curves({"a": [0, 1], "g": "p"}).interval(lambda c: np.diff(np.log(c.cumhaz(5)), axis=0), level=0.9)
    assert_allclose(table.iloc[0], [fit.coef["a"], fit.se["a"], *fit.confint(0.9).loc["a"]], rtol=1e-5)


def test_kaplan_meiers_restricted_mean_has_the_fits_own_error():
    fit = ss.survfit(ONE + "site", DATA)
    curves = fit.curves({"site": ["east", "west"]})
    assert_allclose(se(curves, lambda c: np.diff(c.rmst(15))), fit.rmst_difference(15)["std_err"], rtol=1e-3)


def test_clusters_move_all_of_a_baseline_together():
    rows = simulate(np.random.default_rng(0), "clusters", n=2000, clusters=400)[0]
    fit = ss.survfit(ONE + "cluster(cluster)", rows)
    jackknife = fit.rmst(12)["std_err"]
    for each in fit, ss.coxph(ONE + "cluster(cluster)", rows):
        curves = each.curves(rows[:1])
        # Cox's pointwise errors, from one design effect, are themselves a little wider than the jackknife's.
        wider = np.mean(curves.std_err(TIMES) / fit.curves(rows[:1]).std_err(TIMES))
        assert_allclose(curves.rmst_interval(12)["se"], wider * jackknife, rtol=0.06)
        assert_allclose(se(curves, lambda c: c.survival(TIMES)), curves.std_err(TIMES)[0], rtol=1e-3)


def test_clusters_move_the_baselines_of_several_causes_even_if_all_times_are_tied():
    rng = np.random.default_rng(0)
    rows = simulate(rng, "clusters", n=2000, clusters=400)[0]
    rows = rows.assign(time=np.ceil(rows["time"]), cause=pd.Categorical(rows["event"] * rng.integers(1, 3, len(rows))))
    rows = rows.assign(time=rows["time"].clip(upper=15), cause=rows["cause"].where(rows["time"] < 15, 0))
    curves = ss.coxph("Surv(time, cause) ~ cluster(cluster)", rows).curves(rows[:1])
    ratio = (
        curves.rmst_interval(12)["se"].item() / ss.survfit(ONE + "cluster(cluster)", rows).rmst(12)["std_err"].item()
    )
    assert 0.97 < ratio < 1.2


def test_clusters_move_the_baselines_of_several_causes_together(tmp_path):
    rng = np.random.default_rng(0)
    rows = simulate(rng, "clusters", n=2000, clusters=400)[0]
    rows["cause"] = pd.Categorical(rows["event"] * rng.integers(1, 3, len(rows)))
    pooled = ss.coxph(ONE + "cluster(cluster)", rows).curves(rows[:1])
    fit = ss.coxph("Surv(time, cause) ~ cluster(cluster)", rows)
    fit.save(tmp_path / "fit")
    for curves in fit.curves(rows[:1]), ss.load(tmp_path / "fit").curves(rows[:1]):
        assert_allclose(curves.std_err(TIMES), pooled.std_err(TIMES), rtol=0.03)
        assert_allclose(curves.rmst_interval(12), pooled.rmst_interval(12), rtol=0.03)
        assert_allclose(se(curves, lambda c: c.incidence(TIMES, 1)), curves.incidence_std_err(TIMES, 1)[0], rtol=0.01)


@pytest.mark.filterwarnings("ignore::survstat.ConvergenceWarning")
@pytest.mark.parametrize("term", ["spared", "I(1 - spared)"])
@pytest.mark.parametrize(
    ("fitter", "formula", "options"),
    [
        (ss.coxph, ONE + "a + site", {}),
        (ss.coxph, ONE + "a + site", {"ties": "exact"}),
        (ss.coxph, ONE + "a + site + tt(a)", {"tt": "x * log(t)"}),
        (ss.coxph, "Surv(time, cause) ~ a + site", {"robust": False}),
        (ss.propodds, ONE + "a + site", {}),
        (ss.survreg, ONE + "a + site", {"dist": "spline"}),
    ],
)
def test_a_group_with_no_events_leaves_the_others_their_errors(fitter, formula, options, term):
    data = DATA.assign(spared=((DATA["event"] == 0) & (DATA["b"] < 2)).astype(int))
    others = data[data["spared"] == 0]
    found = []
    for fit, rows in (
        (fitter(f"{formula} + {term}", data, **options), data),
        (fitter(formula, others, **options), others),
    ):
        error = fit.curves(others[:1]).conditional(1).rmst_interval(8)["se"].item()
        found.append([error, len(rows) * ss.standardize(fit, rows, "site", 8).contrasts["se"].iloc[0]])
    assert_allclose(*found, rtol=0.01)


def test_a_path_that_never_changes_has_the_errors_of_its_row():
    fit = ss.coxph("Surv(start, time, event) ~ a + strata(site)", DATA)
    path = pd.DataFrame({"start": [0, 4], "time": [4, 30], "event": 0, "a": 0.5, "site": "east", "id": 1})
    along = fit.curves(path, id="id").conditional(3)
    fixed = fit.curves(path[:1]).conditional(3)
    assert_allclose(along.std_err(TIMES), fixed.std_err(TIMES), rtol=1e-4)
    assert_allclose(along.rmst_interval(12), fixed.rmst_interval(12), rtol=1e-3)


def test_many_features_have_the_errors_of_their_kronecker_covariance(monkeypatch):
    monkeypatch.setattr(covariance, "MOST_EXACT", 0)
    curves = ss.mtlr(ONE + "a + b + g", DATA).curves(NEW)
    assert_allclose(se(curves, lambda c: c.survival(TIMES)), curves.std_err(TIMES).ravel(), rtol=5e-4)


def test_more_times_than_are_moved_apart_lose_little():
    curves = ss.coxph(ONE + "a", simulated(4000)).curves(NEW[:1])
    times = curves.times[curves.times < 20][1:]
    found = CurveInterface._log_error(curves, times[:, None])
    assert_allclose(found, curves._log_error(times[:, None]), rtol=0.01)


def test_a_saved_model_has_the_same_errors(tmp_path):
    FITS["causes"]().save(tmp_path / "fit")
    loaded = ss.load(tmp_path / "fit").curves(NEW).conditional(2)
    expected = curves_of("causes").conditional(2).incidence_std_err(TIMES, "death")
    assert_allclose(loaded.incidence_std_err(TIMES, "death"), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["coxph", "causes", "aareg", "weibull", "propodds", "mtlr"])
def test_a_missing_row_has_no_error_and_leaves_the_others_theirs(name):
    curves = FITS[name]().curves(NEW.assign(a=NEW["a"].mask(NEW.index == 0), site=NEW["site"].mask(NEW.index == 0)))
    found = curves.conditional(2).rmst_interval(9)
    assert found.iloc[0].isna().all()
    assert_allclose(found[1:], curves_of(name).conditional(2).rmst_interval(9)[1:], rtol=1e-6)


def test_a_series_keeps_its_labels():
    table = curves_of("coxph").interval(lambda c: pd.Series({"first": c.rmst(5)[0], "mean": c.rmst(5).mean()}))
    assert table.index.tolist() == ["first", "mean"]


def test_what_has_no_slope_or_no_covariance_is_refused():
    with pytest.raises(ss.InputError, match="not smooth"):
        curves_of("coxph").interval(lambda c: c.median())
    with pytest.raises(ss.InputError, match="function must take curves"):
        curves_of("coxph").interval("median")
    for fit in ss.survtree(ONE + "a", DATA), ss.survfit('Surv(t1, t2, type="interval2") ~ 1', DATA):
        with pytest.raises(ss.InputError, match="bootstrap_curves"):
            fit.curves(NEW).conditional(2).bands(5)
