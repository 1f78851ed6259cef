"""The compiled families and their likelihood, against SciPy, quadrature and closed forms, far into the tails."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from survstat.curves.parametric import ParametricCurves
from survstat.losses.parametric.family import Kind
from survstat.losses.parametric.likelihood import ParametricLoss
from survstat.models.survreg.families import entry_of

SETTINGS = {"t": {"df": 4}, "piecewise": {"breaks": [1.0, 3.0]}, "spline": {"knots": [-1.0, 0.5, 2.0], "scale": "odds"}}
# A family, its parameters, and the same distribution in SciPy if it has one.
MEMBERS = [
    ("weibull", [1, np.log(0.5)], stats.weibull_min(2, scale=np.e)),
    ("weibull", [1, np.log(4)], stats.weibull_min(0.25, scale=np.e)),
    ("lognormal", [1, np.log(0.7)], stats.lognorm(0.7, scale=np.e)),
    ("loglogistic", [1, np.log(0.8)], stats.fisk(1.25, scale=np.e)),
    ("gaussian", [1, np.log(2)], stats.norm(1, 2)),
    ("logistic", [1, np.log(2)], stats.logistic(1, 2)),
    ("extreme", [1, np.log(2)], stats.gumbel_l(1, 2)),
    ("t", [1, np.log(2)], stats.t(4, 1, 2)),
    *[("gamma", [np.log(a / 3), np.log(a)], stats.gamma(a, scale=3 / a)) for a in (0.2, 1, 2.5, 15.9, 16.1, 40)],
    *[
        ("gengamma", [1, np.log(0.6), q], stats.gengamma(q**-2, q / 0.6, scale=np.e * (q * q) ** (0.6 / q)))
        for q in (-1.2, -0.2, 0.24, 0.26, 3)
    ],
    ("gengamma", [1, np.log(0.6), 0], stats.lognorm(0.6, scale=np.e)),
    *[("genf", [1, np.log(0.6), q, np.log(p)], None) for q, p in ((0.1, 0.01), (-0.5, 0.05), (2, 0.3))],
    ("genf", [1, np.log(0.6), 0, 0], stats.fisk(np.sqrt(2) / 0.6, scale=np.e)),
    ("genf", [0, np.log(1.5), 0.5, 0], stats.f(4 / 3, 8 / 3)),
    ("gompertz", [np.log(0.2), 0.25], stats.gompertz(0.8, scale=4)),
    ("gompertz", [np.log(0.2), 0], stats.expon(scale=5)),
    ("gompertz", [np.log(0.2), -0.1], None),
    ("piecewise", [-1, 0.5, -0.7], None),
    ("spline", [-2, 1.5, -0.05], None),
]
members = pytest.mark.parametrize(("dist", "theta", "peer"), MEMBERS, ids=[f"{m[0]}{m[1][-1]:.2f}" for m in MEMBERS])
TIMES = np.array([0.01, 0.4, 1, 2, 2.9, 3.1, 5, 12])


def distribution(dist, cure=False):
    return entry_of(dist, SETTINGS.get(dist, {}), cure).distribution


def columns(theta, n=1):
    return np.repeat(np.array(theta, dtype=float)[:, None], n, axis=1)


def curve(dist, theta):
    return ParametricCurves(pd.RangeIndex(1), TIMES, distribution(dist), columns(theta))


def loss(dist, lower, upper, entry=None, weights=None, background=None, cure=False):
    family = distribution(dist, cure)
    return ParametricLoss(
        family.kernel, family.positive, np.array(lower, float), np.array(upper, float), entry, weights, background
    )


def area(function, start, stop):
    edges = np.unique(np.clip([start, 1e-8, 1e-4, 0.1, 1, 3, 10, 100, stop], start, stop))
    return sum(integrate.quad(function, a, b, epsabs=0, epsrel=1e-11)[0] for a, b in pairwise(edges))


@members
def test_functions(dist, theta, peer):
    curves, shares = curve(dist, theta), np.array([1e-6, 0.01, 0.5, 0.8])
    assert_allclose(curves.hazard(TIMES) * curves.survival(TIMES), curves.density(TIMES), rtol=1e-11)
    assert_allclose(-np.expm1(-curves.cumhaz(curves.quantile(shares)[0]))[0], shares, rtol=1e-9)
    fall = area(lambda t: curves.density(t)[0, 0], 0.4, 5)
    assert_allclose(-np.diff(curves.survival([0.4, 5]))[0], fall, rtol=1e-9)
    if peer is not None:
        assert_allclose(curves.survival(TIMES)[0], peer.sf(TIMES), rtol=1e-11)
        assert_allclose(curves.density(TIMES)[0], peer.pdf(TIMES), rtol=1e-11)
        assert_allclose(curves.mean(), peer.mean(), rtol=1e-9)


@members
def test_areas(dist, theta, peer):
    curves = curve(dist, theta)

    def survival(t):
        return curves.survival(t)[0, 0]

    negative = 0 if distribution(dist).positive else integrate.quad(peer.cdf, -np.inf, 0, epsrel=1e-11)[0]
    assert_allclose(curves.rmst(4), area(survival, 0, 4) - negative, rtol=1e-8)
    assert_allclose(curves.conditional(2).rmst(30), 2 + area(survival, 2, 30) / survival(2), rtol=1e-8)
    assert_allclose((curves.conditional(2).mean() - 2) * survival(2) + curves.rmst(2), curves.mean(), rtol=1e-8)


@members
@pytest.mark.parametrize(("cure", "background"), [(False, None), (True, None), (False, 0.2), (True, 0.2)])
def test_derivatives_under_every_censoring(dist, theta, peer, cure, background):
    lower, upper = [2, 2, -np.inf, 2, 2, 0.5, 0, 4, -np.inf], [2, np.inf, 2.5, 4, 2 + 1e-9, 3.5, np.inf, 4, 4]
    entry = np.array([0, 1, 0, 1.5, 0, 0.7, -1, 3.5, 2])
    theta = [*theta, -0.7] if cure else theta
    likelihood, at = loss(dist, lower, upper, entry, np.arange(1.0, 10), background, cure), columns(theta, 9)
    (values, slopes), second = likelihood.rows(at), likelihood.curvature(at)
    total, gradient = likelihood.evaluate(at)
    assert_allclose(total, values.sum(), rtol=1e-14)
    assert np.array_equal(gradient, slopes)
    for k, step in enumerate(1e-4 * np.eye(len(theta))[:, :, None]):
        near = [likelihood.rows(at + j * step) for j in (-2, -1, 1, 2)]
        for part, want in enumerate((slopes[k], second[k])):
            found = (near[0][part] - 8 * near[1][part] + 8 * near[2][part] - near[3][part]) / 12e-4
            assert_allclose(want, found, rtol=1e-7, atol=1e-7 * np.abs(found).max())


@members
def test_intervals_of_any_width(dist, theta, peer):
    nodes, shares = np.polynomial.legendre.leggauss(200)

    def probability(start, stop):
        edges = np.unique(np.clip([start, 0.1, np.exp(-1), 1, np.exp(0.5), 3, stop], start, stop))
        halves = np.diff(edges)[:, None] / 2
        times = (edges[:-1, None] + halves * (nodes + 1)).reshape(-1, 1)
        logs = distribution(dist).logs(Kind.DENSITY, times, columns(theta))[:, 0]
        return special.logsumexp(logs, b=(halves * shares).ravel())

    for start in (0.05, 2.95, 9):
        stops = start + 10.0 ** np.arange(-13, 1)
        got = -loss(dist, np.full(len(stops), start), stops).rows(columns(theta, len(stops)))[0]
        want = [probability(start, stop) for stop in stops]
        assert_allclose(got, want, rtol=1e-11, atol=1e-10)


@pytest.mark.parametrize(
    ("dist", "theta", "lower", "upper", "want"),
    [
        ("gaussian", [0, 0], 50, 51, special.log_ndtr(-50)),
        ("gaussian", [0, 0], -51, -50, special.log_ndtr(-50)),
        ("gaussian", [0, 0], 12.5, np.inf, special.log_ndtr(-12.5)),
        ("gaussian", [0, 0], 1e5, np.inf, special.log_ndtr(-1e5)),
        ("logistic", [0, 0], 900, 901, -900 + np.log1p(-np.exp(-1))),
        ("extreme", [0, 0], -901, -900, -900 + np.log1p(-np.exp(-1))),
        ("extreme", [0, 0], 20, 21, -np.exp(20)),
        ("t", [0, 0], 1e90, np.inf, np.log(3) - 4 * np.log(1e90)),
        ("gamma", [0, np.log(2)], 1e4, np.inf, np.log(1 + 1e4) - 1e4),
        ("gamma", [0, np.log(2)], 0, 1e-200, 2 * np.log(1e-200) - np.log(2)),
        ("gamma", [0, np.log(30)], 0, 1e-100, 30 * np.log(1e-100) - special.gammaln(31)),
        ("gamma", [0, np.log(30)], 5e3, np.inf, special.logsumexp(stats.poisson.logpmf(np.arange(30), 5e3))),
        ("gengamma", [0, 0, 1e-14], np.exp(40), np.inf, special.log_ndtr(-40)),
        ("gompertz", [0, -1], 100, 101, -101 + np.log1p(-np.exp(-1))),
    ],
)
def test_far_tails(dist, theta, lower, upper, want):
    value, gradient = loss(dist, [lower], [upper]).evaluate(columns(theta))
    assert_allclose(-value, want, rtol=1e-12)
    assert np.isfinite(gradient).all()


def test_incomplete_gamma_over_a_wide_grid():
    shape, share = (v.ravel() for v in np.meshgrid(np.geomspace(0.01, 1e5, 90), np.geomspace(1e-30, 0.5, 150) ** 0.2))
    kernel, theta = distribution("gamma").kernel, np.array([0 * shape, np.log(shape)])
    for x in (special.gammaincinv(shape, share), special.gammainccinv(shape, share), shape + 2.001):
        kept = x > 1e-300
        for kind, exact in ((Kind.CDF, special.gammainc), (Kind.SURVIVAL, special.gammaincc)):
            got = kernel.evaluate(kind, np.log(x[None, kept]), theta[:, kept])[0]
            assert_allclose(np.exp(got), exact(shape, x)[kept], rtol=1e-10)


def test_the_hazard_survives_the_underflow_of_the_curve():
    assert_allclose(curve("weibull", [0, np.log(0.5)]).hazard(1e12), 2e12, rtol=1e-12)
    assert_allclose(curve("gamma", [0, np.log(2)]).hazard(1e12), 1 - 1e-12, rtol=1e-12)
    assert_allclose(curve("gaussian", [0, 0]).hazard(1e9), 1e9, rtol=1e-12)


def test_a_falling_gompertz_hazard_leaves_survivors():
    curves = curve("gompertz", [np.log(0.2), -0.4])
    assert_allclose(curves.survival([1e3, np.inf]), np.exp(-0.5))
    assert curves.median() == curves.mean() == np.inf and np.isfinite(curves.quantile(0.39))


def test_heavy_tails_have_no_mean():
    for dist, theta in (("loglogistic", [0, 0.1]), ("gengamma", [0, 0, -1.5]), ("spline", [0, 0.9, 0])):
        assert curve(dist, theta).mean() == curve(dist, theta).conditional(1).mean() == np.inf


@members
def test_the_ends_of_the_time_axis(dist, theta, peer):
    curves = curve(dist, theta)
    first = 0 if distribution(dist).positive else -np.inf
    assert curves.survival([-np.inf, first]).tolist() == [[1, 1]] and curves.density(-np.inf) == 0
    assert curves.quantile([0, 1]).tolist() == [[first, np.inf]]
    assert curves.survival(np.inf) == 0 or theta[1] == -0.1
    assert curves.density(np.inf) == 0
