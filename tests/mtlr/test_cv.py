"""mtlr_cv and create_folds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from dense_mtlr import Dense
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulation import FORMULAS, simulate

import survstat as ss
from survstat._util import progress
from survstat.losses.concordance import count_pairs

pytestmark = pytest.mark.filterwarnings("ignore::survstat.GridWarning")
F = "Surv(time, status) ~ karno + celltype"


@pytest.mark.parametrize("kind", FORMULAS)
@pytest.mark.parametrize("loss", ["ll", "concordance"])
@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_each_fold_is_a_fit_that_never_saw_its_test_rows(kind, loss):
    """Knots, centres, normalisation and time points all come from the training rows."""
    formula, d = simulate(240, kind)
    formula, d = formula + " + ns(b^2, df = 2)", d.assign(w=1 + np.arange(len(d)) % 3)
    options = {"nintervals": 4, "weights": "w", "threshold": 1e-13}
    cv = ss.mtlr_cv(formula, d, C1_vec=[0.1, 2], nfolds=3, loss=loss, **options)
    y = cv.fit.response
    for fold, rows in enumerate(ss.create_folds(y.time, y.status, 3)):
        test = d.iloc[rows]
        for C1 in (0.1, 2):
            fit = ss.mtlr(formula, d.drop(index=rows), C1=C1, **options)
            if loss == "ll":
                x = (fit.design.apply(test).x - fit.scale["center"].to_numpy()) / fit.scale["sd"].to_numpy()
                dense = Dense(x, y[rows], fit.time_points, weights=test["w"])
                want = -dense.loglik(fit.weight_matrix.to_numpy())[0] / test["w"].sum()
            else:
                want = count_pairs(y[rows], -fit.curves(test).median(), None, test["w"].to_numpy(float)).c
            assert cv.fold_loss.loc[fold, C1] == pytest.approx(want, rel=1e-4)


def test_the_result(lung):
    cv = ss.mtlr_cv("Surv(time, status) ~ .", lung)
    assert list(cv.avg_loss.index) == [0.001, 0.01, 0.1, 1, 10, 100, 1000] and cv.best_C1 == cv.avg_loss.idxmin()
    pd.testing.assert_frame_equal(
        cv.fit.weight_matrix, ss.mtlr("Surv(time, status) ~ .", lung, C1=cv.best_C1).weight_matrix
    )
    assert "(best)" in str(cv) and "<table" in cv._repr_html_()
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(cv)).avg_loss, cv.avg_loss)


def test_concordance_is_maximised(veteran):
    cv = ss.mtlr_cv(F, veteran, loss="concordance")
    assert cv.best_C1 == cv.avg_loss.idxmax() and 0.65 < cv.avg_loss.max() < 0.8


def test_it_learns_how_much_to_penalise():
    formula, d = simulate(1000)
    assert ss.mtlr_cv(formula, d, nintervals=8).best_C1 <= 0.1
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(1000, 10))).add_prefix("x")
    assert ss.mtlr_cv("Surv(time, event) ~ .", noise.join(d[["time", "event"]]), nintervals=8).best_C1 >= 10


@pytest.mark.parametrize(("grid", "end"), [([100, 1000], "smallest"), ([1e-4, 1e-3], "largest")])
def test_a_best_value_at_an_end_warns(veteran, grid, end):
    with pytest.warns(ss.GridWarning, match=end):
        ss.mtlr_cv(F, veteran, C1_vec=grid)


def test_warm_starts_and_the_order_of_the_grid_change_nothing(veteran):
    cold = ss.mtlr_cv(F, veteran, C1_vec=[1, 0.1, 10, 1], previous_weights=False).avg_loss
    assert list(cold.index) == [1, 0.1, 10]
    assert_allclose(ss.mtlr_cv(F, veteran, C1_vec=[0.1, 1, 10]).avg_loss[cold.index], cold, rtol=1e-4)


@pytest.mark.parametrize(("n", "nfolds"), [(300, 20), (20_000, 2)])
def test_threads_do_not_change_a_bit(n, nfolds):
    one, three = (ss.mtlr_cv(*simulate(n), nintervals=9, C1_vec=[0.1, 1], nfolds=nfolds, n_jobs=j) for j in (1, 3))
    assert_array_equal(one.fold_loss, three.fold_loss)


def test_random_folds_follow_the_seed(veteran):
    first, again, other = (ss.mtlr_cv(F, veteran, foldtype="random", **o).avg_loss for o in ({}, {}, {"seed": 1}))
    assert first.equals(again) and not first.equals(other)


def test_a_level_in_one_fold_only(veteran):
    veteran.loc[0, "celltype"] = "rare"
    assert np.isfinite(ss.mtlr_cv(F, veteran).fold_loss).all(axis=None)


def test_progress_shows_when_asked_or_slow(veteran, capsys, monkeypatch):
    def shown(**options):
        ss.mtlr_cv(F, veteran, C1_vec=[1, 10], **options)
        return "10/10" in capsys.readouterr().err

    monkeypatch.setattr(progress, "_DELAY", 1000)
    assert shown(verbose=True) and not shown()
    monkeypatch.setattr(progress, "_DELAY", 0)
    assert shown() and not shown(verbose=None)


def test_folds_that_stop_short_are_reported(veteran):
    with pytest.warns(ss.ConvergenceWarning, match=r"folds.*0\.001"):
        ss.mtlr_cv(F, veteran, C1_vec=[0.001, 1], maxit=12)


@pytest.mark.parametrize(
    "options", [{"C1_vec": []}, {"C1_vec": [-1]}, {"nfolds": 1}, {"nfolds": 200}, {"loss": "brier"}, {"foldtype": "x"}]
)
def test_bad_arguments_are_named(veteran, options):
    with pytest.raises(ss.InputError, match=next(iter(options))):
        ss.mtlr_cv(F, veteran, **options)


def test_too_few_events_or_pairs(veteran):
    with pytest.raises(ss.InputError, match="every event"):
        ss.mtlr_cv(F, veteran.assign(status=veteran.index == 3))
    with pytest.raises(ss.InputError, match="nfolds"):
        ss.mtlr_cv("Surv(time, status) ~ karno", veteran[:9], nfolds=9, loss="concordance")


@given(
    st.integers(5, 60), st.integers(1, 5), st.sampled_from(["fullstrat", "censorstrat", "random"]), st.integers(0, 9)
)
def test_folds_share_out_rows_and_events(n, nfolds, foldtype, seed):
    rng = np.random.default_rng(seed)
    time, status = rng.integers(1, 20, n), rng.integers(1, 3, n)
    folds = ss.create_folds(time, status, nfolds, foldtype, seed=seed)
    assert sorted(np.concatenate(folds)) == list(range(n)) and np.ptp([len(rows) for rows in folds]) <= 1
    assert foldtype == "random" or np.ptp([(status[rows] == 2).sum() for rows in folds]) <= 1


def test_folds_take_columns_as_users_have_them(lung):
    want = ss.create_folds(lung["time"], lung["status"], 3)
    d = lung.convert_dtypes().set_axis(lung.index[::-1])
    for status in (d["status"], d["status"] == 2, lung["status"].map({1: "alive", 2: "dead"})):
        assert_array_equal(ss.create_folds(pd.to_timedelta(d["time"], unit="D"), status, 3), want)
    with pytest.raises(ss.InputError, match="delta"):
        ss.create_folds([1, 2, 3], [1, 0], 2)


@pytest.mark.filterwarnings("error")
def test_of_equal_scores_the_strongest_penalty_wins(lung):
    assert ss.mtlr_cv("Surv(time, status) ~ sex", lung, loss="concordance").best_C1 == 1000


def test_an_error_in_a_fold_says_so(lung):
    with pytest.raises(ss.InputError, match=r"one fold.*degree"):
        ss.mtlr_cv("Surv(time, status) ~ poly(ph.ecog, 3)", lung)
