"""Monotone effects, a validation set of the user's own, and factors with many levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulation import simulate

import survstat as ss
from survstat.learners.boost.levels import LevelGate
from survstat.learners.heads import BoostingLossSpec

V = "Surv(time, status) ~ karno + age + celltype"


def wavy(n, seed=0):
    """The risk rises with a and falls with b on the whole, but not everywhere, and a's effect fades with time."""
    random = np.random.default_rng(seed)
    d = pd.DataFrame(random.normal(size=(n, 3)), columns=["a", "b", "c"])
    risk = d.a + np.sin(3 * d.a) - d.b + d.b * d.c
    return d.assign(t=(random.exponential(size=n) / np.exp(risk)) ** np.where(d.a > 0, 0.7, 0.3))


@pytest.mark.parametrize("loss", BoostingLossSpec.table)
def test_monotone_curves_never_cross(loss):
    data = wavy(400)
    data.loc[::9, "a"] = np.nan
    options = {"loss": loss, "n_rounds": 20, "learning_rate": 0.4, "ridge": 1}
    grid = np.linspace(-3, 3, 25)
    new = pd.MultiIndex.from_product([grid, grid, [-2.0, 2.0]], names=["a", "b", "c"]).to_frame(index=False)

    def survival(**monotone):
        fit = ss.survboost("Surv(t) ~ .", data, monotone=monotone, **options)
        return fit.curves(new).survival([0.2, 0.7, 1.5, 4, 100]).reshape(25, 25, -1)

    held = survival(a=1, b=-1)
    assert np.diff(held, axis=0).max() < 1e-12 and np.diff(held, axis=1).min() > -1e-12
    assert (held[0] - held[-1]).max() > 0.3 and (held[:, -1] - held[:, 0]).max() > 0.3
    assert loss == "cindex" or np.diff(survival(), axis=1).min() < -1e-3  # which has hardly begun to learn


def test_a_constraint_holds_against_the_data_and_takes_levels():
    data = wavy(400)
    grades = pd.cut(data.a, [-9, -1, 0, 1, 9], labels=list("wxyz"))
    data = data.assign(a=grades, b=np.where(data.b > 0, "yes", "no"))
    fit = ss.survboost("Surv(t) ~ a + b", data, "cox", n_rounds=20, monotone={"a": 1, "b": 1})
    scores = fit.predict({"a": [*"wxyz"] * 2, "b": ["no"] * 4 + ["yes"] * 4}, "lp").to_numpy().reshape(2, 4)
    assert (np.diff(scores) >= 0).all() and np.ptp(scores) > 0.5 and (scores[1] >= scores[0]).all()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"monotone": ["age"]}, "must be a dict"),
        ({"monotone": {"sex": 1}}, "names 'sex'"),
        ({"monotone": {"age": 2}}, "must be 1, -1"),
        ({"monotone": {"celltype": 1}}, "ordered factor"),
        ({"monotone": {"age": 1}, "mandatory": "age"}, "both monotone and mandatory"),
        ({"monotone": {"age": 1}, "formula": V + " + I(age^2)"}, "also in the formula"),
        ({"monotone": {"age": 1}, "learner": "spline"}, "is for learner='tree'"),
        ({"monotone": {"age": 1}, "formula": "Surv(time, celltype, censored='large') ~ age"}, "competing risks"),
        ({"validation": 0.2}, "must be a frame"),
        ({"validation": {"age": [1]}}, "in validation, .*karno"),
        ({"validation": {"age": [1]}, "n_rounds": 3}, "neither n_rounds nor nfolds"),
    ],
)
def test_refusals(veteran, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.survboost(**{"formula": V, "data": veteran} | options)


@pytest.mark.parametrize("loss, more", [("cox", " + strata(g)"), ("weibull", " + offset(g)"), ("mtlr", "")])
def test_a_validation_set_chooses_the_rounds_and_is_not_fitted(loss, more, tmp_path):
    formula, data = simulate(500)
    data = data.assign(g=data.index % 2, w=1 + data.index % 3)
    train, held = data[:300], data[300:].assign(time=lambda d: d.time.mask(d.index == 400))
    options = {"loss": loss, "learner": "linear", "learning_rate": 0.5, "weights": "w"}
    fit = ss.survboost(formula + more, train, validation=held, **options)
    again = ss.survboost(formula + more, train, n_rounds=fit.n_rounds, **options)
    assert fit.n == 300 and fit.n_rounds == fit.history["validation"].idxmin() > 0
    assert_allclose(fit.curves(held).survival([5, 12]), again.curves(held).survival([5, 12]), atol=2e-3)
    fit.save(tmp_path / "fit")
    assert "the validation set" in str(ss.load(tmp_path / "fit"))


def test_trees_stop_at_once_if_the_validation_set_disagrees():
    formula, data = simulate(600)
    train, held = data[:300], data[300:]
    assert ss.survboost(formula, train, validation=held).n_rounds > 5
    assert ss.survboost(formula, train, validation=held.assign(a=-held.a, b=-held.b)).n_rounds == 0
    with pytest.raises(ss.InputError, match="no complete row with an event"):
        ss.survboost(formula, train, validation=held.assign(event=0))


@pytest.mark.parametrize("spread", [0, 0.8])
def test_many_levels_are_used_only_if_they_differ(spread):
    random = np.random.default_rng(0)
    codes = random.integers(0, 150, 3000)
    data = pd.DataFrame({"x": random.normal(size=3000), "place": pd.Categorical(codes)})
    truth = np.sin(2 * data.x) + spread * random.normal(size=150)[codes]
    data["t"] = random.exponential(size=3000) / np.exp(truth)
    fit = ss.survboost("Surv(t) ~ .", data, "cox", n_rounds=60, learning_rate=0.3, splits="best")
    assert (fit.importance["place"] > 0) == (spread > 0)
    assert (fit.predict(data, "lp") - truth).std() < (0.6 * spread or 0.2)


@pytest.mark.parametrize("share_of_events", [0.02, 0.7])
def test_chance_seldom_opens_the_gate(share_of_events):
    random = np.random.default_rng(0)
    opened = 0
    for _ in range(200):
        codes = np.minimum(random.geometric(0.02, 2000), 200)
        expected = random.exponential(share_of_events, 2000)
        gradient = expected - random.poisson(expected)
        opened += LevelGate(codes, gradient, expected).is_open(gradient)
    assert opened <= 6
