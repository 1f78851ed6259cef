"""Fits that keep rows with missing covariates are scored and refitted on those rows too."""

from functools import partial, wraps

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat.selection.refitter import Refitter

F = "Surv(time, status) ~ age + sex + meal.cal + wt.loss"  # 171 rows are complete, and 214 have wt.loss


@pytest.mark.parametrize(
    "fitter, options, n",
    [
        (ss.survboost, {"n_rounds": 3}, 228),
        (lambda formula, data: ss.survboost(formula, data, n_rounds=3), {}, 228),
        (wraps(ss.coxph)(lambda formula, data, n_jobs=1: ss.survboost(formula, data, n_rounds=3)), {}, 228),
        (partial(ss.survboost, learner="lin"), {"n_rounds": 3}, 171),
        (ss.survtree, {"max_depth": 1, "keep_missing": True}, 228),
        (ss.survtree, {"max_depth": 1}, 171),
        (ss.survboost, {"n_rounds": 3, "mandatory": "wt.loss"}, 214),
        (ss.survboost, {"n_rounds": 3, "learner": "linear"}, 171),
        (ss.survforest, {"n_trees": 5, "keep_missing": True}, 228),
        (ss.coxph, {}, 171),
    ],
)
def test_refits_use_the_rows_of_the_users_own_fit(lung, fitter, options, n):
    own, found = fitter(F, lung, **options), ss.cross_validate(fitter, F, lung, nfolds=2, **options)
    assert own.n == found.fit.n == sum(map(len, found.folds)) == n
    used = lung.loc[own.curves().index]
    curves = ss.bootstrap_curves(fitter, F, lung, used, 2, **options)
    assert_allclose(curves.survival([300]), own.curves(used).survival([300]))
    assert np.isfinite(curves.std_err([300])).sum() == n


@pytest.mark.parametrize("fitter", [ss.coxph, partial(ss.survboost, n_rounds=2)])
def test_the_packages_fitters_are_fitted_only_on_the_folds(lung, fitter, monkeypatch):
    sizes, fit = [], Refitter.fit
    monkeypatch.setattr(Refitter, "fit", lambda self, rows, *more: sizes.append(len(rows)) or fit(self, rows, *more))
    ss.cross_validate(fitter, F, lung, nfolds=2, refit=False)
    assert len(sizes) == 2


def test_deeplatent_declares_the_rows_that_it_keeps(lung):
    pytest.importorskip("torch")
    refitter = Refitter(ss.nn.deeplatent, F, lung, {}, groups=None, weights=None, subset=None, env=None, n_jobs=1)
    assert len(refitter.rows) == 228


def test_candidates_share_the_rows_that_all_keep(lung):
    found = ss.cross_validate(ss.survboost, F, lung, {"mandatory": [None, "wt.loss"]}, nfolds=2, n_rounds=3)
    assert found.fit.n == sum(map(len, found.folds)) == 214


def test_scores_cover_the_incomplete_rows(lung):
    from survstat.sklearn import SurvivalEstimator

    fit = ss.survboost(F, lung, n_rounds=5)
    c = ss.concordance(ss.Surv(lung.time, lung.status), fit.predict(lung, "risk")).c
    assert ss.evaluate(fit, lung)["concordance"] == pytest.approx(c)
    assert ss.permutation_importance(fit, lung, n_repeats=1).score == pytest.approx(c)
    assert SurvivalEstimator(ss.survboost, F, n_rounds=5).fit(lung).score(lung) == pytest.approx(c)
    assert [ss.compare({"a": fit, "b": other}, lung, n_boot=2).n for other in (fit, ss.coxph(F, lung))] == [228, 171]
