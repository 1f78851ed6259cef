"""Cross-validation and the bootstrap follow what a fitter declares of its rows."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulation import simulate

import survstat as ss
from survstat.data.row_arguments import RowArgument
from survstat.fitting.declaration import Declaration

HEART = "Surv(start, stop, event) ~ surgery"


@pytest.fixture
def causes():
    rng = np.random.default_rng(0)
    centre = rng.integers(3, size=300)
    x = rng.normal(size=300)
    ends = np.array([rng.exponential(1 + 3 * centre), rng.exponential(np.exp(-x)), rng.exponential(3, 300)])
    status = pd.Categorical.from_codes(ends.argmin(axis=0), ["censored", "relapse", "death"])
    data = pd.DataFrame({"time": ends.min(axis=0), "status": status, "x": x, "centre": centre})
    return data.assign(x=data["x"].mask(data.index % 40 == 0))


@pytest.mark.parametrize("kind", [np.asarray, list, pd.Series])
def test_an_array_for_each_row_follows_the_rows_into_each_fold(causes, kind):
    formula = "Surv(time, status) ~ x"
    options = {"cause": "relapse", "nfolds": 3, "metrics": "integrated_brier", "times": [0.2, 0.5, 1]}
    cv = ss.cross_validate(ss.crr, formula, causes, cengroup=kind(causes["centre"]), **options)
    for fold, rows in enumerate(cv.folds):
        fit = ss.crr(formula, causes.drop(index=rows), "relapse", cengroup="centre")
        scores = ss.evaluate(fit, causes.iloc[rows], [0.2, 0.5, 1], metrics="integrated_brier", train=cv.fit.response)
        assert_allclose(cv.fold_loss.loc[fold], scores)
    assert not np.allclose(cv.scores, ss.cross_validate(ss.crr, formula, causes, **options).scores, rtol=1e-9)


def test_an_array_follows_the_rows_from_a_grid_or_a_partial_and_into_resamples(causes):
    formula = "Surv(time, status) ~ x"
    centre = causes["centre"].to_numpy()
    options = {"cause": "relapse", "nfolds": 3}
    grid = [{"cengroup": "centre"}, {"cengroup": centre}]
    by_name, by_array = ss.cross_validate(ss.crr, formula, causes, grid, **options).fold_loss.to_numpy().T
    assert_array_equal(by_array, by_name)
    preset = ss.cross_validate(partial(ss.crr, cengroup=centre), formula, causes, **options)
    assert_array_equal(preset.fold_loss[0], by_name)
    found, wanted = (
        ss.bootstrap_curves(ss.crr, formula, causes, causes[1:3], 4, cause="relapse", cengroup=cengroup).bands([1])
        for cengroup in (centre, "centre")
    )
    assert_array_equal(found, wanted)


def test_a_subjects_rows_stay_in_one_fold():
    heart = ss.datasets.load("heart")
    cv = ss.cross_validate(ss.survfit, HEART, heart, id="id", metrics="concordance")
    assert sum(heart["id"][rows].nunique() for rows in cv.folds) == heart["id"].nunique()


@pytest.mark.parametrize("options", [{"id": "id"}, {"id": "id", "groups": "id"}, {"id": "array"}])
def test_the_bootstrap_of_subjects_is_that_of_their_joined_rows(options):
    """Under its old id, a subject's copy would overlap it in time, and no resample could be fitted."""
    heart = ss.datasets.load("heart")
    options = {"id": heart["id"].to_numpy()} if options["id"] == "array" else options
    joined = heart.groupby("id", as_index=False).agg({"start": "min", "stop": "max", "event": "max", "surgery": "max"})
    new = {"surgery": [0, 1]}
    found = ss.bootstrap_curves(ss.survfit, HEART, heart, new, 20, **options)
    wanted = ss.bootstrap_curves(ss.survfit, HEART, joined, new, 20, groups="id")
    assert_allclose(found.bands([50, 500]), wanted.bands([50, 500]))


def test_a_subject_who_is_drawn_again_gets_a_new_id_that_the_dot_does_not_reach():
    heart = ss.datasets.load("heart")[["start", "stop", "event", "surgery", "id"]]
    drawn = []

    @Declaration(columns={"patient": RowArgument(role="subject")})
    def fitter(call, formula, data, patient=None):
        rows = call.read()
        assert rows.design.names == ["surgery"]
        drawn.append(pd.DataFrame({"new": rows.factor("patient").codes, "old": heart["id"][data.index].to_numpy()}))
        return ss.coxph(HEART, data)

    ss.bootstrap_curves(fitter, "Surv(start, stop, event) ~ .", heart, heart[:1], 3, patient="id", n_jobs=1)
    assert len(drawn) == 4
    for resample in drawn:
        subjects = resample.groupby("new")["old"]
        assert len(subjects) == heart["id"].nunique()
        assert (subjects.nunique() == 1).all()
        assert_array_equal(subjects.size(), heart["id"].value_counts()[subjects.first()])


def test_a_users_function_may_have_further_formulas_under_any_name():
    data = simulate(200)[1]
    data = data.assign(b=data["b"].mask(data["time"] < 4))

    def fitter(formula, data, shape):
        return ss.survreg(formula, data, anc=shape)

    found, wanted = (
        ss.cross_validate(fitter, "Surv(time, event) ~ a", rows, shape={"scale": "~ b"}).scores
        for rows in (data.to_dict("records"), data.dropna())
    )
    assert_allclose(found, wanted)


@pytest.mark.filterwarnings("ignore::survstat.GridWarning")
def test_the_searches_have_one_interface():
    formula, data = simulate(200)
    for cv in (
        ss.cross_validate(ss.mtlr, formula, data, {"C1": [0.01, 10]}, nfolds=3, nintervals=3, metrics="anlp"),
        ss.mtlr_cv(formula, data, C1_vec=[0.01, 10], nfolds=3, nintervals=3),
    ):
        assert cv.fold_loss.shape == (3, 2)
        assert_allclose(cv.avg_loss, cv.fold_loss.to_numpy().mean(axis=0))
        assert cv.best_params == {"C1": [0.01, 10][cv.avg_loss.argmin()]} == {"C1": cv.fit.C1}
