"""Each head's loss and curves, and what learners share, apart from any learner."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import survstat as ss
from survstat.data.holdout import validation_folds
from survstat.formula import Design, model_frame
from survstat.learners.heads import (
    SAVED_HEAD,
    BinnedHead,
    CoxHead,
    ParametricHead,
    PiecewiseHead,
    RankHead,
    outcome_rows,
)
from survstat.models.mtlr.grid import default_grid, quantile_points
from survstat.results.saving import Reader, Writer


def binned(targets):
    y, weights = targets.y, targets.weights
    return BinnedHead.make("mtlr", targets, breaks=default_grid(quantile_points(y, weights, 5, False), y, weights, 6))


HEADS = {
    "cox": lambda targets: CoxHead(),
    "binned": binned,
    "piecewise": lambda targets: PiecewiseHead.of(targets, "piecewise", breaks=[100, 300]),
    **{d: lambda targets, d=d: ParametricHead.of(targets, d) for d in ("weibull", "exponential", "gompertz", "t")},
}


@pytest.fixture
def targets(lung):
    return outcome_rows(ss.Surv(lung.time, lung.status), lung.age.to_numpy() / 60)


@pytest.mark.parametrize("name", HEADS)
def test_gradient_start_and_saving(name, targets):
    head, random = HEADS[name](targets), np.random.default_rng(0)
    loss, start = head.loss(targets), head.start(targets)
    units = head.units(targets, start)[:, None]
    flat = start[:, None].repeat(228, axis=1)
    assert np.abs(loss(flat)[1].sum(axis=1) * units[:, 0]).max() < (1 if name == "binned" else 1e-3)
    scores, step = flat + 0.3 * units * random.normal(size=flat.shape), 1e-6 * units * random.normal(size=flat.shape)
    assert (loss(scores + step)[0] - loss(scores - step)[0]) / 2 == pytest.approx((loss(scores)[1] * step).sum(), 1e-5)

    head, index = head.finish(scores, targets), pd.RangeIndex(228)
    file = Writer()
    SAVED_HEAD.write(file, "head", head)
    saved = Reader(json.loads(json.dumps(file.values)), file.arrays, None, {"strata": 1})
    scores[:, 0] = np.nan
    expected = head.curves(scores, index).survival([50, 400])
    assert np.isnan(expected[0]).all() and np.isnan(head.risk(scores)[0])
    assert np.corrcoef(head.risk(scores)[1:], expected[1:, 1])[0, 1] < -0.5
    for copy in (SAVED_HEAD.read(saved, "head"), pickle.loads(pickle.dumps(head))):
        np.testing.assert_array_equal(copy.curves(scores, index).survival([50, 400]), expected)


def test_a_ranking_score_gets_the_curves_of_a_cox_model(lung, visits):
    visits = visits.assign(age=visits.select_dtypes("number").iloc[:, -1]).dropna(subset="age")
    for left, data in (("Surv(time, status)", lung), ("Surv(t1, t2, type='interval2')", visits)):
        cox = ss.coxph(left + " ~ age", data)
        scores = np.sign(cox.coef.iloc[0]) * data.age.to_numpy(float)[None]
        head, times = RankHead().finish(scores, outcome_rows(cox.response)), np.quantile(cox.response.time, [0.3, 0.7])
        np.testing.assert_allclose(
            head.curves(scores, data.index).survival(times), cox.curves().survival(times), atol=1e-3
        )


def test_codes_and_missing_values_stay_in_the_matrix():
    data = pd.DataFrame(
        {"t": [1, 2, 3, 4.0], "a b": [1, np.nan, 3, np.nan], "g": ["u", "w", None, None], "c": [1, 2, 3, np.nan]}
    )
    frame = model_frame("Surv(t) ~ .", data, fitter="", codes=True, keep_missing="seen")
    np.testing.assert_array_equal(frame.x, [[1, 0, 1], [np.nan, 1, 2], [3, np.nan, 3]])
    assert frame.design.categories == {1: ("u", "w")} and frame.n_missing == 1
    new = {"a b": pd.array([None, 1, 1], "Int64"), "g": ["w", None, "u"], "c": [5, 6, np.nan]}
    rows = Design.from_dict(frame.design.to_dict()).apply(new)
    np.testing.assert_array_equal(rows.x, [[np.nan, 1, 5], [1, np.nan, 6], [np.nan] * 3])
    assert model_frame("Surv(t) ~ .", data, fitter="", keep_missing="any").design.apply(new).complete.all()


def test_validation_folds_keep_clusters_whole_and_ignore_the_order_of_rows(lung):
    def folds(formula, data):
        frame = model_frame(formula, data, fitter="", specials=["cluster"])
        return pd.Series(validation_folds(frame, 5, np.random.default_rng(0)), frame.index).sort_index()

    for formula in ("Surv(time, status) ~ age + pat.karno", "Surv(time, status) ~ age + pat.karno + cluster(inst)"):
        own = folds(formula, lung)
        pd.testing.assert_series_equal(own, folds(formula, lung.sample(frac=1, random_state=0)))
    assert (own.groupby(lung.inst).nunique() == 1).all() and own.nunique() == 5


@pytest.mark.parametrize("tied", [0, 0.95])
def test_validation_folds_keep_copies_together_but_not_rows_that_agree_by_chance(tied):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"t": rng.random(400).clip(max=1 - tied), "x": rng.random(400), "g": rng.integers(0, 30, 400)})

    def spread(formula, data, by):
        folds = validation_folds(model_frame(formula, data, fitter="test"), 5, rng)
        return data.assign(fold=folds).groupby(by)["fold"].nunique().max()

    assert spread("Surv(t) ~ x", d.iloc[rng.integers(400, size=400)], "x") == 1
    assert spread("Surv(t) ~ g", d.assign(t=np.ceil(d["x"] * 4)), ["t", "g"]) > 1
