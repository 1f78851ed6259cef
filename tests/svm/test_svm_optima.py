"""The losses and their minima, against listed pairs, general-purpose solvers and scikit-survival."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.spatial.distance import cdist
from simulation import FORMULAS, simulate

import survstat as ss
from survstat._util.threads import ThreadPool
from survstat.learners.svm.regression import kaplan_meier_weights
from survstat.losses.hinge import PairHinge
from survstat.nonparametric.censoring import event_weights

COLUMNS = ["a", "b", "noise"]
REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def pair_weights(y, weights, strata=None):
    """Later x earlier."""
    lower = y.lower if y.entry is None else np.maximum(y.lower, y.entry)
    outlasts = (lower[:, None] > y.upper) | ((lower[:, None] == y.upper) & (y.lower < y.upper)[:, None])
    if y.entry is not None:
        outlasts &= y.entry[:, None] < y.upper
    if strata is not None:
        outlasts &= strata[:, None] == strata
    return outlasts * np.outer(weights, weights)


def listed_loss(pairs, f):
    short = np.maximum(1 - f[:, None] + f, 0)
    pull = pairs * short
    return (pull * short).sum() / 2, pull.sum(axis=0) - pull.sum(axis=1)


@given(st.integers(0, 10**6), st.integers(1, 90), st.booleans(), st.booleans(), st.booleans())
def test_the_sweeps_equal_the_listed_pairs(seed, n, bounded, entry, stratified):
    rng = np.random.default_rng(seed)
    lower = rng.integers(1, rng.choice([4, 200]), n).astype(float)
    upper = lower + rng.choice([0, 0, np.inf, 1, 3] if bounded else [0, 0, np.inf], n)
    start = lower - rng.integers(1, 30, n) if entry else None
    if bounded:
        y = ss.Surv(
            np.where((upper > lower) & (rng.random(n) < 0.3) & (upper < np.inf), -np.inf, lower),
            upper,
            type="interval2",
            entry=start,
        )
    else:
        y = ss.Surv(lower, upper < np.inf, entry=start)
    weights, strata = rng.uniform(0.2, 3, n), rng.integers(3, size=n) if stratified else None
    f = rng.integers(-6, 6, n) / 4 if seed % 2 else rng.normal(size=n) + 1e4
    pairs, loss = pair_weights(y, weights, strata), PairHinge(y, weights, strata, ThreadPool(1))
    (value, gradient), got, active = listed_loss(pairs, f), loss(f), pairs * (f[:, None] - f < 1)
    assert_allclose([loss.pairs, got.value], [pairs.sum(), value], rtol=1e-9, atol=1e-8)
    assert_allclose(got.gradient, gradient, atol=1e-8)
    assert_allclose(got.curvature, active.sum(axis=0) + active.sum(axis=1), atol=1e-8)


def gram_of(kernel, x):
    return {"linear": x @ x.T, "rbf": np.exp(-0.3 * cdist(x, x, "sqeuclidean")), "poly": (0.3 * x @ x.T + 1) ** 3}[
        kernel
    ]


def fitted(formula, d, loss, kernel, **options):
    options |= {} if kernel == "linear" else {"gamma": 0.3}
    return ss.survsvm(formula, d, loss, kernel, standardize=False, **options)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize(
    "kind, ratio", [*((kind, 1) for kind in FORMULAS), ("right", 0.4), ("mixed", 0.7), ("left", 0)]
)
def test_ranking_is_stationary_for_the_listed_pairs(kind, ratio, kernel):
    formula, d = simulate(80, kind)
    weights = np.random.default_rng(0).uniform(0.3, 2, len(d))
    fit = fitted(formula, d, "rank", kernel, C=2, rank_ratio=ratio, weights=weights)
    y, f, gram = fit.response, fit.predict(d, "score").to_numpy(), gram_of(kernel, d[COLUMNS].to_numpy())
    pairs = pair_weights(y, weights)
    value, gradient = listed_loss(pairs * ratio * weights[y.event].sum() / pairs.sum(), f)
    with np.errstate(divide="ignore"):
        excess = f - np.clip(f, *np.log(np.maximum([y.lower, y.upper], 0)))
    force = -2 * (gradient + (1 - ratio) * weights * excess)
    assert np.ptp(f - gram @ force) < 1e-4 * gram.max() and abs(force.sum()) < 1e-4
    objective = force @ gram @ force / 2 + 2 * value + (1 - ratio) * weights @ excess**2
    assert fit.objective == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize("name", REFERENCE)
def test_scikit_survivals_optima(veteran, name):
    d = (veteran[["karno", "age", "diagtime"]] - [60, 60, 10]) / [20, 10, 10]
    d = d.assign(time=veteran["time"] + np.arange(len(d)) / 1000, status=veteran["status"])
    per_event = pair_weights(ss.Surv(d.time, d.status), np.ones(len(d))).sum() / d.status.sum()
    formula = "Surv(time, status) ~ ."
    if name == "mixed":
        total = 0.02 * per_event + 0.98
        fit = fitted(formula, d, "rank", "linear", C=total, rank_ratio=1 - 0.98 / total)
        assert_allclose([fit.intercept, *fit.coef], REFERENCE[name], atol=1e-6)
    elif name == "rank":
        assert_allclose(fitted(formula, d, "rank", "linear", C=0.01 * per_event).coef, REFERENCE[name], atol=1e-6)
    else:
        fit = fitted(formula, d, "rank", name, C=0.01 * per_event, **{"degree": 2} if name == "poly" else {})
        assert_allclose(np.diff(fit.predict(d[:8], "risk")), np.diff(REFERENCE[name]), atol=1e-5)


def hinge_rows(loss, y, weights):
    """Lower, upper, under and over on standardised log time, and the centre and scale of that."""
    with np.errstate(divide="ignore"):
        bounds = np.log(np.maximum([y.lower, y.upper], 0))
    ends = np.where(np.isfinite(bounds), bounds, bounds[::-1])
    centre = np.average(ends.mean(axis=0), weights=weights)
    scale = np.average(((ends - centre) ** 2).mean(axis=0), weights=weights) ** 0.5
    lower, upper = (bounds - centre) / scale
    if loss == "svcr":
        return lower - 0.2, upper + 0.2, weights, weights, centre, scale
    if loss == "svrc":
        upper = np.where(y.event, upper + 0.05, lower + 0.5)
        return lower - 0.1, upper, weights, weights * np.where(y.event, 2, 0.1), centre, scale
    shares = event_weights(y, weights)
    beyond = y.lower > y.lower[y.event].max()
    shares[beyond] = (weights.sum() - shares.sum()) * weights[beyond] / weights[beyond].sum()
    return np.minimum(lower, lower[y.event].max()), upper, 0.3 * shares, 0.7 * shares, centre, scale


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    "loss, kind, options",
    [("svcr", kind, {"epsilon": 0.2}) for kind in ("right", "left", "mixed")]
    + [("svrc", "right", {}), ("svrc", "mixed", {}), ("quantile", "right", {"tau": 0.3})],
)
def test_regression_solves_the_dual_quadratic_programme(loss, kind, options, kernel):
    formula, d = simulate(30, kind, seed=3)
    if loss == "quantile":
        d = d.assign(time=d.time.clip(upper=12), event=d.event * (d.time < 12))
    weights = np.random.default_rng(0).uniform(0.3, 2, len(d))
    fit = fitted(formula, d, loss, kernel, C=1.5, weights=weights, **options)
    lower, upper, under, over, centre, scale = hinge_rows(loss, fit.response, weights)
    gram, corners = gram_of(kernel, d[COLUMNS].to_numpy()), np.r_[lower, -upper]
    most, corners = 1.5 * np.r_[under, over] * np.isfinite(corners), np.nan_to_num(corners, neginf=0)
    signs, both = np.repeat([1.0, -1], len(d)), np.block([[gram, -gram], [-gram, gram]])
    dual = optimize.minimize(
        lambda a: (a @ both @ a / 2 - a @ corners, both @ a - corners),
        0 * most,
        jac=True,
        method="SLSQP",
        bounds=optimize.Bounds(0, most),
        constraints={"type": "eq", "fun": signs.dot, "jac": lambda a: signs},
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    assert fit.objective == pytest.approx(-dual.fun, rel=1e-7)
    f, shape = (fit.predict(d, "score").to_numpy() - centre) / scale, both[: len(d)] @ dual.x
    assert np.ptp(f - shape) < 1e-4
    hinges = most @ np.maximum(corners - np.r_[f, -f], 0)
    assert hinges + dual.x @ both @ dual.x / 2 == pytest.approx(fit.objective, rel=1e-5)


def test_a_large_c_gives_the_linear_programme_of_quantile_regression():
    formula, d = simulate(150)
    fit = ss.survsvm(formula, d.assign(event=1), "quantile", tau=0.25, C=1e6)
    x, eye = np.c_[np.ones(len(d)), d[COLUMNS]], np.eye(len(d))
    costs = np.r_[np.zeros(4), np.repeat([0.25, 0.75], len(d))]
    limits = [(None, None)] * 4 + [(0, None)] * 2 * len(d)
    best = optimize.linprog(costs, A_eq=np.c_[x, eye, -eye], b_eq=np.log(d.time), bounds=limits)
    assert_allclose([fit.intercept, *fit.coef], best.x[:4], atol=1e-6)


@pytest.mark.parametrize("kind", ["right", "entry"])
@pytest.mark.parametrize("tau", [0.2, 0.5])
def test_a_quantile_without_covariates_is_kaplan_meiers(kind, tau):
    d = simulate(301, kind)[1].query("event == 1 or time < 11").assign(event=lambda d: d.event * (d.time < 11))
    formula = FORMULAS[kind] + " ~ 1"
    want = ss.survfit(formula, d).curves(d[:1]).quantile(tau)
    assert_allclose(ss.survsvm(formula, d, "quantile", tau=tau).predict(d[:1], "time"), want, rtol=1e-6)


def test_quantile_weights_are_inverse_censoring_weights(veteran):
    y, weights = ss.Surv(veteran.time, veteran.status), 1.0 + np.arange(len(veteran)) % 3
    assert_allclose(kaplan_meier_weights(y, weights), event_weights(y, weights))


@pytest.mark.parametrize("loss", ["rank", "svcr", "svrc", "quantile"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_whole_weights_are_repeated_rows(loss, kernel):
    formula, d = simulate(90)
    counts = np.arange(len(d)) % 3
    weighted = ss.survsvm(formula, d, loss, kernel, weights=counts)
    repeated = ss.survsvm(formula, d.loc[d.index.repeat(counts)], loss, kernel)
    assert_allclose(weighted.predict(d, "score"), repeated.predict(d, "score"), atol=1e-6)
    assert_allclose(weighted.loo_scores.repeat(counts[counts > 0]), repeated.loo_scores, atol=1e-5)


def test_splitting_follow_up_changes_no_pair():
    formula, d = simulate(100)
    late = d[d.time > 5]
    pieces = pd.concat(
        [d.assign(start=0, time=d.time.clip(upper=5), event=d.event * (d.time <= 5)), late.assign(start=5)]
    )
    whole = ss.survsvm(formula, d, standardize=False)
    assert_allclose(
        ss.survsvm(FORMULAS["entry"] + " ~ a + b + noise", pieces, standardize=False).coef, whole.coef, 1e-5
    )


@pytest.mark.parametrize("loss", ["rank", "svcr"])
def test_more_columns_than_rows(loss):
    d = simulate(25)[1][["time", "event"]].join(
        pd.DataFrame(np.random.default_rng(1).normal(size=(25, 60))).add_prefix("x")
    )
    linear = ss.survsvm("Surv(time, event) ~ .", d, loss)
    kernel = ss.survsvm("Surv(time, event) ~ .", d, loss, "poly", gamma=1, degree=1, coef0=0)
    new = d + 0.5 * d[::-1].to_numpy()
    assert_allclose(linear.predict(new, "score"), kernel.predict(new, "score"), atol=1e-5)


@pytest.mark.parametrize("loss", ["rank", "svcr"])
def test_left_out_scores_are_near_those_of_refits(loss):
    formula, d = simulate(120)
    options = {"gamma": 0.5, "standardize": False}
    fit, refitted = ss.survsvm(formula, d, loss, "rbf", **options), []
    own = fit.predict(d, "score")
    for row in range(20):
        scores = ss.survsvm(formula, d.drop(row), loss, "rbf", **options).predict(d, "score")
        refitted.append(scores[row] - (scores - own).drop(row).mean())
    assert np.std(fit.loo_scores[:20] - refitted) < 0.4 * np.std(own[:20] - refitted)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_left_out_clusters_are_refits_of_least_squares(kernel):
    formula, d = simulate(40)
    d = d.assign(event=1, id=np.repeat(np.arange(9), [1, 1, 2, 2, 3, 3, 4, 10, 14]))
    options = {"kernel": kernel, "rank_ratio": 0, "standardize": False} | ({"gamma": 0.3} if kernel == "rbf" else {})
    x, y = d[["a", "b", "noise"]].to_numpy(), np.log(d["time"].to_numpy())
    gram = x @ x.T if kernel == "linear" else np.exp(-0.3 * ((x[:, None] - x) ** 2).sum(axis=2))
    gram, want = gram - gram.mean(axis=0) - gram.mean(axis=1)[:, None] + gram.mean(), np.empty(40)
    for out in (d["id"].to_numpy() == k for k in range(9)):  # the mean score is held
        want[out] = gram[out][:, ~out] @ np.linalg.solve(gram[~out][:, ~out] + np.eye(sum(~out)), y[~out] - y.mean())
    assert_allclose(ss.survsvm(formula + " + cluster(id)", d, **options).loo_scores, want + y.mean(), atol=1e-5)
