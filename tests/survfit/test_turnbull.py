"""Turnbull's estimate is the maximum of the likelihood, and its standard errors are usable."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import survstat as ss
from survstat.nonparametric import turnbull as module
from survstat.nonparametric.estimate import kaplan_meier
from survstat.nonparametric.turnbull import turnbull

F = "Surv(l, r, type='interval2') ~ 1"
DELAYED = "Surv(l, r, type='interval2', entry=e) ~ 1"


def inspected(n, seed, exact=0.0, whole=False):
    """Exponential times with mean 10, seen at four visits, or for a share of the rows exactly."""
    rng = np.random.default_rng(seed)
    true, visits = rng.exponential(10, n), rng.uniform(1, 8, (n, 4)).cumsum(axis=1)
    visits = np.ceil(visits / 3) * 3 if whole else visits
    edges, k = np.c_[np.zeros(n), visits, np.full(n, np.inf)], (visits < true[:, None]).sum(axis=1)
    seen = (rng.random(n) < exact) & (k < 4)
    return pd.DataFrame({side: np.where(seen, true, edges[np.arange(n), k + i]) for i, side in enumerate("lr")})


def test_by_hand():
    # The likelihood of masses p on (1, 2] and 1 - p on (3, 4] is p^2 (1 - p).
    fit = ss.survfit(F, {"l": [0, 1, 1, 3], "r": [2, 2.5, 4, 5]})
    assert_allclose(fit.hazards()[["left", "right", "time", "probability"]], [[1, 2, 1.5, 2 / 3], [3, 4, 3.5, 1 / 3]])
    assert_allclose(fit.hazards()[["n_risk", "n_event"]], [[4, 8 / 3], [4 / 3, 4 / 3]])
    assert_allclose(fit.curves()[0].std_err([2.5]), (2 / 27) ** 0.5)
    assert_allclose(fit.rmst(4)[["rmst", "std_err"]], [[1.5 + 2 / 3, 2 * (2 / 27) ** 0.5]])


def test_intervals_are_open_below_and_closed_above():
    assert_allclose(ss.survfit(F, {"l": [0, 1], "r": [1, 2]}).hazards()["probability"], [0.5, 0.5])
    assert_allclose(ss.survfit(F, {"l": [0, 1], "r": [1, 1]}).hazards()[["left", "right", "probability"]], [[1, 1, 1]])
    assert_allclose(ss.survfit(F, {"l": [0, 0.3], "r": [0.1 + 0.2, 2]}).hazards()["probability"], [0.5, 0.5])


def test_left_censoring_is_kaplan_meier_backwards():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"t": rng.uniform(1, 9, 80), "s": rng.random(80) < 0.6})
    left, backwards = ss.survfit("Surv(t, s, type='left') ~ 1", d), ss.survfit("Surv(10 - t, s) ~ 1", d)
    at = np.linspace(2, 8, 13)
    assert_allclose(left.curves()[0].survival(at), 1 - backwards.curves()[0].survival(10 - at), atol=1e-8)
    assert_allclose(left.curves()[0].std_err(at), backwards.curves()[0].std_err(10 - at), atol=1e-7)


def test_current_status_is_isotonic_regression():
    from scipy.optimize import isotonic_regression

    rng = np.random.default_rng(1)
    visit = np.sort(rng.uniform(0, 20, 5000).round(6))
    done = rng.exponential(10, 5000) <= visit
    fit = ss.survfit(F, {"l": np.where(done, np.nan, visit), "r": np.where(done, visit, np.nan)})
    assert_allclose(fit.curves()[0].incidence(visit)[0], isotonic_regression(done).x, atol=1e-7)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("delayed", [False, True])
def test_right_censoring_gives_kaplan_meier_and_its_variance(lung, robust, delayed):
    row = np.arange(len(lung))
    y = ss.Surv(lung["time"], lung["status"], entry=lung["time"] * (row % 4) // 5 if delayed else None)
    arguments, options = (y, 1.0 + row % 3, row % 2), {"robust": robust, "cluster": row % 30}
    got, want = turnbull(*arguments, **options), kaplan_meier(*arguments, **options)
    for name in ("times", "n_risk", "n_event", "n_censor"):
        assert_allclose(getattr(got.table, name), getattr(want.table, name), atol=1e-6)
    assert_allclose([got.survival, got.variance], [want.survival, want.variance], atol=1e-7)


def check_optimum(d):
    """On a grid of half units, no hazard can be changed so as to raise the likelihood."""
    fit = ss.survfit(DELAYED, d, weights="w")
    grid, hazard = np.arange(-1, 60) / 2, np.zeros(61)
    for piece in fit.hazards().itertuples():
        hazard[grid == piece.right] = piece.hazard
    lower = np.where(d["l"] == d["r"], d["l"] - 0.25, np.maximum(d["l"], d["e"]))[:, None]
    survived = (grid > d[["e"]].to_numpy()) & (grid <= lower)
    within = (grid > lower) & (grid <= d[["r"]].to_numpy()) & np.isfinite(d[["r"]].to_numpy())
    certain = hazard > 1 - 1e-9
    assert fit.converged and not survived[:, certain].any()
    escape = np.where(within, 1 - hazard, 1).prod(axis=1) * np.isfinite(d["r"].to_numpy())
    gradient = d["w"].to_numpy() @ (within * (escape / (1 - escape))[:, None] - survived)
    assert gradient.max() < 1e-5 and np.abs(gradient[hazard > 1e-7]).max(initial=0) < 1e-5


ROW = st.tuples(st.integers(0, 5), st.integers(0, 9), st.sampled_from([0, 1, 2, 4, 7, np.inf]), st.integers(1, 5))


@given(st.lists(ROW, min_size=1, max_size=40), st.booleans())
def test_the_kuhn_tucker_conditions_hold(rows, delayed):
    d = pd.DataFrame([(e * delayed, e + gap + 1, e + gap + 1 + width, w) for e, gap, width, w in rows], None, [*"elrw"])
    check_optimum(pd.concat([d, pd.DataFrame({"e": [0], "l": [-np.inf], "r": [6], "w": [1]})]))


def test_delayed_entry_removes_the_bias():
    rng = np.random.default_rng(2)
    true, entry = rng.exponential(10, 20_000), rng.uniform(-3, 10, 20_000).clip(0).round()
    gap = rng.integers(1, 4, 20_000)
    lower = entry + (true - entry) // gap * gap
    fit = ss.survfit(DELAYED, pd.DataFrame({"e": entry, "l": lower, "r": lower + gap})[true > entry])
    assert_allclose(fit.curves()[0].survival([3, 8, 15])[0], np.exp(-np.array([3, 8, 15]) / 10), atol=0.02)


@pytest.mark.parametrize("options", [{"whole": True}, {"exact": 0.3}, {}])
def test_standard_errors_match_the_spread_of_estimates(options):
    draws = []
    for seed in range(120):
        fit = ss.survfit(F, inspected(300, seed, **options))
        curve, mean = fit.curves()[0], fit.rmst(15).iloc[0]
        draws.append([curve.survival(9).item(), mean["rmst"], curve.std_err(9).item(), mean["std_err"]])
    assert_allclose(np.mean(draws, axis=0)[2:], np.std(draws, axis=0)[:2], rtol=0.2)


def test_a_large_support_has_nearly_the_full_informations_errors(monkeypatch):
    d, at = inspected(4000, 0, exact=0.25), [0.05, 1, 5, 10, 20]
    coarse = ss.survfit(F, d)
    monkeypatch.setattr(module, "_MOST_KNOTS", 2000)
    full = ss.survfit(F, d)
    assert len(full.hazards()) > 800
    assert_allclose(coarse.curves()[0].std_err(at), full.curves()[0].std_err(at), rtol=0.02)
    assert_allclose(coarse.rmst(20), full.rmst(20), rtol=0.002)


def test_groups_weights_and_row_order(visits):
    formula, visits = "Surv(t1, t2, type='interval2') ~ arm", visits.assign(w=1 + np.arange(len(visits)) % 3)
    fit = ss.survfit(formula, visits, weights="w")
    for arm, rows in visits.groupby("arm", observed=True):
        alone = ss.survfit(formula, rows.loc[rows.index.repeat(rows["w"])][::-1]).to_frame()
        assert_allclose(fit.to_frame().query(f"strata == 'arm={arm}'").iloc[:, :-1], alone.iloc[:, :-1], atol=1e-6)


def test_a_group_with_no_events():
    fit = ss.survfit(F[:-1] + "g", {"l": [1, 2, 1], "r": [np.nan, np.nan, 3], "g": [0, 0, 1]})
    assert_allclose(fit.curves({"g": [0, 1]}).survival([0.5, 5]), [[1, 1], [1, 0]])
    assert_allclose(fit.table["events"], [0, 1])


@pytest.mark.parametrize(
    ("fun", "scale"), [("surv", lambda s: s), ("event", lambda s: 1 - s), ("cumhaz", lambda s: -np.log(s))]
)
def test_the_plot_shades_the_band_that_covers_between_visits(fun, scale):
    """With visits every 3 units, a step's own limits miss the truth for much of the time between them."""
    data = inspected(2000, 3, whole=True).assign(g=np.arange(2000) % 2)
    fit = ss.survfit("Surv(l, r, type='interval2') ~ g", data)
    times = np.arange(0.25, 15, 0.5)
    lower, upper = fit.curves({"g": [0, 1]}).bands(times)
    for group, band in enumerate(fit.plot(fun=fun).collections):

        def is_shaded(survival, band=band):
            points = np.column_stack([times, scale(survival)])
            return np.any([path.contains_points(points) for path in band.get_paths()], axis=0)

        assert is_shaded(np.exp(-times / 10)).all()
        assert is_shaded(lower[group] + 1e-4).all()
        assert is_shaded(upper[group] - 1e-4).all()
        assert not is_shaded(lower[group] - 1e-4).any()
        assert not is_shaded(upper[group] + 1e-4).any()
    assert group == 1


@pytest.mark.parametrize("conf_type", ["log", "log-log", "plain", "logit", "arcsin"])
def test_neither_edge_of_the_band_rises(conf_type):
    fit = ss.survfit("Surv(t1, t2, type='interval2') ~ arm", ss.datasets.load("visits"), conf_type=conf_type)
    edges = fit.curves({"arm": ["a", "b", "c"]}).bands(np.linspace(0, 60, 1000))
    assert (np.diff(edges) <= 0).all()
