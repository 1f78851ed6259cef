"""The networks' losses against formulas written out, and their gradients against differences."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from simulation import simulate

import survstat as ss
from survstat.learners.heads import NetworkLossSpec
from survstat.nn import SurvivalLoss

POINTS = np.array([2.0, 4, 6])


def tied(seed, n=25, causes=0):
    rng = np.random.default_rng(seed)
    time, status = (
        rng.integers(1, 9, n).astype(float),
        np.append([1, max(causes, 1)], rng.integers(0, 2 + (causes > 1), n - 2)),
    )
    return ss.Surv(time, pd.Categorical(status, range(causes + 1)) if causes else status), rng.uniform(0.5, 2, n), rng


def response(kind, n=40):
    formula, d = simulate(n, kind)
    return ss.survreg(formula, d).response


def near_start(loss, n, seed=0, spread=0.3):
    return loss.start + torch.tensor(np.random.default_rng(seed).normal(0, spread, (n, loss.size)))


CASES = [(name, "right") for name in NetworkLossSpec.table] + [
    (name, kind)
    for name in ("logistic", "mtlr", "piecewise", "mixture", "spline")
    for kind in ("left", "mixed", "interval entry")
]


@pytest.mark.parametrize(
    ("name", "kind"), [*CASES, ("cox", "entry"), ("deephit", "mixed"), ("deephit", "interval entry")]
)
def test_gradients(name, kind):
    y = response(kind)
    loss = SurvivalLoss(name, y, weights=np.linspace(0.5, 2, len(y)), **({"k": 2} if name == "spline" else {}))
    scores, direction = near_start(loss, len(y), spread=0.05).requires_grad_(), near_start(loss, len(y), 1) - loss.start
    (3 * loss(scores)).backward()
    difference = (loss(scores + 1e-6 * direction) - loss(scores - 1e-6 * direction)).item() / 2e-6
    assert_allclose((scores.grad * direction).sum() / 3, difference, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("name", ["piecewise", "mixture", "spline", "gengamma"])
@pytest.mark.parametrize("kind", ["right", "left", "mixed", "interval entry"])
def test_the_loss_is_the_likelihood_of_the_curves(name, kind):
    y = response(kind)
    loss = SurvivalLoss(name, y, **({"k": 2} if name == "spline" else {}))
    scores = near_start(loss, len(y))
    assert_allclose(-loss(scores), ss.log_likelihood(y, loss.curves(scores)), rtol=1e-8)


def test_logistic_is_cross_entropy_over_the_bins_entered():
    y, weights, rng = tied(0)
    points, logits = np.arange(1.0, 9), rng.normal(size=(len(y), 8))
    fails, entered = (y.time[:, None] == points) & y.event[:, None], y.time[:, None] >= points
    terms = entered * special.log_expit(np.where(fails, logits, -logits))
    loss = SurvivalLoss("logistic", y, weights=weights, breaks=points)
    assert_allclose(loss(torch.tensor(logits)), -np.average(terms.sum(axis=1), weights=weights))
    assert_allclose(loss.curves(torch.tensor(logits)).survival(points), special.expit(-logits).cumprod(axis=1))


def test_logistic_starts_at_the_life_table_of_each_cause():
    y, _, _ = tied(1, 2000, causes=2)
    loss, points = SurvivalLoss("logistic", y, breaks=np.arange(1.0, 8)), np.arange(1.0, 8)
    hazards = np.array([[np.mean(((y.time == t) & (y.cause == c))[y.time >= t]) for t in points] for c in (1, 2)])
    alive = np.append(1, (1 - hazards.sum(axis=0)).cumprod()[:-1])
    assert_allclose(loss.curves(loss.start[None]).incidence(points, 2)[0], (alive * hazards[1]).cumsum())
    scores = near_start(loss, 6).requires_grad_()
    assert torch.autograd.gradcheck(lambda s: loss(s, range(6)), scores)


@given(st.integers(0, 10_000), st.sampled_from([0, 2]), st.booleans())
def test_deephit_ranks_every_pair(seed, causes, late):
    y, weights, rng = tied(seed, 12, causes)
    entry = np.floor(late * y.time * rng.random(12) ** 2)
    if late:
        y = ss.Surv(entry, y.time, pd.Categorical(y.cause, range(causes + 1)) if causes else y.event)
    loss, plain = (SurvivalLoss("deephit", y, weights=weights, breaks=POINTS, ranking=r, sigma=0.2) for r in (2, 0))
    scores = torch.tensor(rng.normal(size=(len(y), loss.size)), requires_grad=True)
    incidence, terms, total = scores.softmax(1)[:, :-1].reshape(len(y), -1, 3).cumsum(2), 0 * scores.sum(), 0
    for i in np.flatnonzero(y.event & (y.time <= 6)):
        own, pair = incidence[:, y.cause[i] - 1 if causes else 0, POINTS.searchsorted(y.time[i])], weights[i] * weights
        followed = entry <= POINTS[y.time[i] > POINTS].max(initial=0)
        pair = torch.tensor(pair * (y.time > y.time[i]) * followed * followed[i])
        terms, total = terms + pair @ ((own - own[i]) / 0.2).exp(), total + pair.sum()
    same(loss(scores), plain(scores) + 2 * terms / (total or 1), scores)


@given(st.integers(0, 10_000))
def test_luck_separates_every_pair(seed):
    y, weights, rng = tied(seed, 12)
    loss = SurvivalLoss("luck", y, weights=weights, breaks=POINTS, ranking=0.7)
    scores = torch.tensor(rng.normal(size=(len(y), 4)), requires_grad=True)
    want = SurvivalLoss("cox", y, weights=weights)(scores[:, 0])
    for time, survival in zip(POINTS, (-scores[:, 1:]).sigmoid().cumprod(1).T, strict=True):
        dead = y.event & (y.time <= time)
        pairs = torch.tensor(np.outer(weights * (~dead & (y.time >= time)), weights * dead))
        want = want + 0.7 / 3 * (pairs * (survival[:, None] - survival - 1) ** 2).sum() / (pairs.sum() or 1)
    same(loss(scores), want, scores)


def same(got, want, scores):
    assert_allclose(got.item(), want.item(), rtol=1e-10)
    assert_allclose(*(torch.autograd.grad(value, scores)[0] for value in (got, want)), atol=1e-10)


def test_the_mixture_against_scipy():
    curves = SurvivalLoss("mixture", response("right")).curves(torch.tensor([[1, -0.5, 2, -1, 0.3, -0.2]]).double())
    shares, times = special.softmax(np.float32([0.3, -0.2, 0]).astype(float)), np.array([1e-9, 0.5, 3, 40])
    parts = stats.weibull_min(np.exp(0.5), scale=np.e), stats.fisk(np.e, scale=np.exp(2))
    assert_allclose(curves.cumhaz(times)[0], -np.log1p(-shares[:2] @ [p.cdf(times) for p in parts]), rtol=1e-9)
    assert_allclose(curves.density(times)[0], shares[:2] @ [p.pdf(times) for p in parts], rtol=1e-9)
    assert_allclose(curves.survival([np.inf])[0], shares[2])
    assert_allclose(curves.survival(curves.median()), 0.5)
    assert_allclose(curves.rmst(9), integrate.quad(lambda t: curves.survival([t])[0, 0], 0, 9)[0], rtol=1e-7)
    assert curves.quantile(0.9) == curves.mean() == np.inf


def test_splines_fall_whatever_their_scores():
    loss = SurvivalLoss("spline", response("right", 200), k=4)
    cumhaz = loss.curves(near_start(loss, 200, spread=2)).cumhaz(np.geomspace(1e-3, 1e3, 200))
    assert (np.diff(cumhaz) > 0)[(cumhaz[:, 1:] > 1e-200) & (cumhaz[:, :-1] < 1e200)].all()


def test_cox_with_strata_ties_and_curves(veteran):
    fit = ss.coxph("Surv(time, status) ~ karno + strata(celltype)", veteran)
    loss = SurvivalLoss("cox", fit.response, strata=veteran["celltype"])
    scores = torch.tensor(veteran["karno"].to_numpy() * fit.coef.iloc[0])
    assert_allclose(-loss(scores) * len(veteran), fit.loglik)
    assert loss(scores, fit.response, strata=veteran["celltype"]) == loss(scores)
    curves = loss.curves(scores[::9], scores, strata=veteran["celltype"][::9])
    assert_allclose(curves.survival([30, 200]), fit.curves(veteran[::9]).survival([30, 200]))


@pytest.mark.parametrize("name", ["cox", "luck", "deephit", "weibull"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_batch_without_events_in_low_precision(name, dtype):
    y = tied(0)[0]
    loss, rows = SurvivalLoss(name, y), np.flatnonzero(~y.event)
    scores = near_start(loss, len(rows)).to(dtype).requires_grad_()
    (value := loss(scores, torch.tensor(rows))).backward()
    assert (value.dtype, scores.grad.dtype) == (torch.float32, dtype)
    assert scores.grad.isfinite().all() and value == loss(scores, y[rows])


def test_a_gradient_scaler_saves_small_slopes_in_half_precision():
    loss = SurvivalLoss("mtlr", tied(0, 2000)[0], breaks=POINTS)
    half, double = (near_start(loss, 2000, spread=4).half().to(kind).requires_grad_() for kind in (torch.half, float))
    for scores in (half, double):
        (2**16 * loss(scores)).backward()
    assert_allclose(half.grad, double.grad, rtol=1e-3, atol=1e-7)


def test_scores_need_not_be_contiguous():
    loss = SurvivalLoss("mtlr", tied(0)[0], breaks=POINTS)
    assert torch.autograd.gradcheck(lambda s: loss(s.T[::2], [0, 1]), near_start(loss, 4).requires_grad_())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: SurvivalLoss("cox", y)(torch.zeros(25, 2)), "25 rows x 1"),
        (lambda y: SurvivalLoss("cox", y)(torch.zeros(3), [1, 2]), "2 rows x 1"),
        (lambda y: SurvivalLoss("cox", y).curves(torch.zeros(3)), "training"),
        (lambda y: SurvivalLoss("cox", y)(torch.zeros(40), response("left")), "left-censored"),
        (lambda y: SurvivalLoss("mtlr", y, strata=y.time), "strata"),
        (lambda y: SurvivalLoss("cox", y, weights=[1, 2]), "weights"),
        (lambda y: SurvivalLoss("cox", y.time), "Surv"),
        (lambda y: SurvivalLoss("mtlr", y, smoothing=1), "option.*smoothing"),
        (lambda y: SurvivalLoss("cox", y)(torch.zeros(2), [1, 25]), "positions in y"),
        (lambda y: torch.autograd.functional.hessian(SurvivalLoss("cox", y), torch.zeros(25)), "first derivatives"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ss.InputError, match=message):
        call(tied(0)[0])
