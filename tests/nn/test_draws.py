"""Curves and losses of draws, against SciPy's distributions and quadrature; and what both models built on them do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats
from simulation import simulate

import survstat as ss
from survstat import nn
from survstat.curves.draws import DrawnCurves
from survstat.learners.heads import outcome_rows
from survstat.learners.heads.draws import DISTS, DrawsHead
from survstat.models.survreg.families import entry_of
from survstat.results import archive

torch = pytest.importorskip("torch")
STANDARD = {"lognormal": stats.norm, "weibull": stats.gumbel_l, "loglogistic": stats.logistic}
both = pytest.mark.parametrize("model", ["deepgp", "deeplatent"])


def curves_of(dist, theta, **options):
    """From parameters x causes x draws x rows."""
    n, causes = theta.shape[3], tuple("abc"[: theta.shape[1]]) if theta.shape[1] > 1 else ()
    part = entry_of(dist, {}).distribution
    return DrawnCurves(pd.RangeIndex(n), np.arange(3.0), part, theta.reshape(-1, n), causes, **options)


def alive(dist, theta, t):
    with np.errstate(divide="ignore", over="ignore"):
        return STANDARD[dist].sf(np.log(np.maximum(t, 0)), theta[0], np.exp(theta[1]))


def sub_density(dist, theta, t, k):
    own = STANDARD[dist].pdf(np.log(t), theta[0, k], np.exp(theta[1, k])) / t
    return own * np.delete(alive(dist, theta, t), k, axis=0).prod(axis=0)


@pytest.mark.parametrize("causes", [1, 2])
@pytest.mark.parametrize("dist", DISTS)
def test_curves_are_the_mean_over_draws(dist, causes):
    theta = np.random.default_rng(0).normal([[[[0.0]]], [[[-0.8]]]], [[[[0.6]]], [[[0.2]]]], (2, causes, 5, 3))
    curves, grid = curves_of(dist, theta), np.exp(np.linspace(-14, np.log(1.5), 2001))[:, None, None]
    wide = theta[:, :, None]
    survival = alive(dist, wide, grid).prod(axis=0).mean(axis=1)
    densities = [sub_density(dist, wide, grid, k).mean(axis=1) for k in range(causes)]
    assert_allclose(curves.survival(grid.ravel()).T, survival, rtol=1e-10)
    assert_allclose(curves.density(1.5)[:, 0], sum(densities)[-1], rtol=1e-10)
    assert_allclose(curves.hazard(1.5)[:, 0], sum(densities)[-1] / survival[-1], rtol=1e-10)
    assert_allclose(curves.survival_at(curves.quantile(0.3)), 0.7, rtol=1e-8)
    assert_allclose(curves.rmst(1.5), integrate.simpson(survival, x=grid.ravel(), axis=0), rtol=1e-5)
    assert_allclose(curves.mean(), curves.rmst(1e30), rtol=1e-6)
    for cause, density in zip(curves.causes, densities, strict=False):
        want = integrate.simpson(density, x=grid.ravel(), axis=0)
        assert_allclose(curves.incidence(1.5, cause)[:, 0], want, atol=1e-3)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.sampled_from(DISTS))
def test_incidences_rise_and_add_up(seed, dist):
    theta = np.random.default_rng(seed).normal(0, 1.5, (2, 3, 4, 3))
    theta[..., 2] = np.nan
    curves, times = curves_of(dist, theta), np.r_[-1, 0, np.geomspace(1e-8, 1e8, 60), np.inf]
    parts = np.array([curves.incidence(times, cause) for cause in "abc"])
    assert_allclose(parts.sum(axis=0), 1 - curves.survival(times), atol=1e-12)
    assert (np.diff(parts[:, :2]) > -1e-14).all() and not parts[:, :2, :2].any() and np.isnan(parts[:, 2]).all()
    assert_allclose(curves[1].incidence(times[30], "b")[0], parts[1, 1, 30], rtol=1e-12)


def test_bands_are_the_posterior_quantiles():
    location = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None] * [0.1, 0.3]
    theta = np.array([[location], [0 * location]])
    curves = curves_of("lognormal", theta, posterior=lambda rows: theta[..., rows].reshape(4000, -1))
    assert_allclose(np.ravel(curves[1].bands(1.0, 0.9)), stats.norm.cdf(0.3 * stats.norm.ppf([0.05, 0.95])), atol=1e-5)
    assert_allclose(curves.std_err(1.0)[:, 0], stats.norm.cdf(location).std(axis=0))
    with pytest.raises(ss.InputError, match="conf_type"):
        curves.bands(1.0, conf_type="log")


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("competing", [False, True])
def test_loss_with_entry_and_weights(pooled, competing):
    entry, weights = np.array([0, 0.5, 1, 0.2]), np.array([1, 2, 0.5, 3])
    if competing:
        y = ss.Surv(entry, [1, 2, 3, 1.5], pd.Categorical([1, 2, 0, 1]))
    else:
        y = ss.Surv([1, 1, 3, np.nan], [1, 2, np.nan, 1.5], type="interval2", entry=entry)
    head = DrawsHead.around(outcome_rows(y), "weibull", pooled)
    scores = np.random.default_rng(0).normal(0, 0.3, (6 * (1 + competing), 4))

    def brute(scores):
        theta, total = head.parameters(scores).reshape(2, -1, 3, 4), 0
        for i, own in enumerate(theta.transpose(3, 0, 1, 2)):
            first, lower, upper = (
                alive("weibull", own, t).prod(axis=0) for t in (entry[i], max(y.lower[i], entry[i]), y.upper[i])
            )
            k = y.cause[i] - 1 if competing else 0
            seen = sub_density("weibull", own, y.lower[i], k) if y.lower[i] == y.upper[i] else lower - upper
            total -= weights[i] * (np.log(seen.mean() / first.mean()) if pooled else np.log(seen / first).mean())
        return total

    value, gradient = head.loss(outcome_rows(y, weights))(scores)
    step = 1e-6 * np.random.default_rng(1).normal(size=scores.shape)
    assert_allclose(value, brute(scores), rtol=1e-9)
    assert_allclose(2 * (gradient * step).sum(), brute(scores + step) - brute(scores - step), rtol=1e-5)


def quick(model, formula, data, **options):
    return getattr(nn, model)(formula, data, **{"epochs": 4} | options)


@pytest.fixture(scope="module")
def rows():
    d = simulate(120)[1]
    return d.assign(cause=pd.Categorical(d.event * (1 + (d.noise > 0)), [0, 1, 2, 3]), kind=np.resize([*"xyz"], 120))


@both
def test_order_unit_and_other_rows_do_not_matter(model, rows):
    state, formula = torch.get_rng_state(), "Surv(time, cause) ~ a + b + kind"
    fit = quick(model, formula, rows)
    want = fit.curves(rows).incidence([3, 9], 1)
    other = quick(model, formula, rows[::-1].assign(time=rows.time * 86400))
    assert_allclose(other.curves(rows).incidence([3 * 86400, 9 * 86400], 1), want, atol=1e-7)
    assert_allclose(fit.curves(rows[7:8]).incidence([3, 9], 1), want[7:8], atol=1e-12)
    assert fit.curves(rows).incidence(9, 3).max() < 0.05  # it never happened
    assert torch.equal(state, torch.get_rng_state())
    assert not np.allclose(quick(model, formula, rows, seed=1).curves(rows).incidence([3, 9], 1), want)


@both
def test_saving(model, rows, tmp_path):
    path = tmp_path / "fit"
    fit = quick(model, "Surv(time, cause) ~ a + kind + I(b > 0)", rows, callbacks=nn.Checkpoint(path, 2))
    assert len(ss.load(path).history) == 4
    fit.save(path)
    for copy in (ss.load(path), pickle.loads(pickle.dumps(fit))):
        curves = pickle.loads(pickle.dumps(copy.curves(rows[:3])))
        assert np.array_equal(curves.incidence(5, 2), fit.curves(rows[:3]).incidence(5, 2))
        assert str(copy) == str(fit) and copy.plot().patches and copy.plot_history().lines
    for damage in (
        lambda values, arrays: values["sizes"].update(latent=30),
        lambda values, arrays: values["head"].update(causes=["1"]),
        lambda values, arrays: values["head"].update(dist="gaussian"),
        lambda values, arrays: arrays["network.normals"].fill(np.inf),
    ):
        document, arrays = archive.read(path)
        damage(document["fit"], arrays)
        archive.write(tmp_path / "damaged", document, arrays)
        with pytest.raises(ss.ModelFileError, match="damaged"):
            ss.load(tmp_path / "damaged")


@both
@pytest.mark.parametrize(
    ("formula", "options", "named"),
    [
        ("Surv(time, event) ~ a + strata(kind)", {}, "strata"),
        ("Surv(time, event) ~ a + offset(b)", {}, "offset"),
        ("Surv(0 * time, event) ~ a", {}, "above 0"),
        ("Surv(time, 0 * event) ~ a", {}, "no events"),
        ("Surv(time, event) ~ a", {"dist": "gamma"}, "dist"),
        ("Surv(time, event) ~ a", {"latent": 0}, "latent"),
        ("Surv(time, event) ~ a", {"epochs": 0}, "epochs"),
    ],
)
def test_refusals(model, rows, formula, options, named):
    with pytest.raises(ss.InputError, match=named):
        quick(model, formula, rows, **options)


@both
def test_a_wild_learning_rate_is_reported(model, rows):
    with pytest.warns(ss.ConvergenceWarning, match="learning_rate"):
        fit = quick(model, "Surv(time, event) ~ a", rows, learning_rate=1e200)
    assert not fit.converged


@pytest.mark.parametrize("dist", DISTS)
def test_survival_keeps_its_digits_far_into_the_tails(dist):
    times = np.exp(np.linspace(-40, 40, 4001))
    expected, found = STANDARD[dist].sf(np.log(times)), curves_of(dist, np.zeros((2, 1, 3, 1))).survival(times)[0]
    assert_allclose(found, expected, rtol=1e-12, atol=1e-249)
    assert found.max() <= 1 and (found[expected == 0] == 0).all()


@both
def test_threads_that_share_the_rows_change_no_prediction(model, monkeypatch):
    formula, data = simulate(100)
    fit = getattr(nn, model)(formula, data, "weibull", epochs=1)
    whole = fit.curves(data).survival([2, 9])
    monkeypatch.setattr("survstat.nn.training.runtime._BLOCK", 16)
    assert_allclose(fit.curves(data).survival([2, 9]), whole, rtol=1e-10)
