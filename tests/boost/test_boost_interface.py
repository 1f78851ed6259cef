"""survboost as users meet it: arguments, awkward data, output and saving."""

import _thread
import pickle
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulation import simulate

import survstat as ss
from survstat.learners.boost import growing, trees
from survstat.learners.boost.problem import BoostRun
from survstat.learners.heads import BoostingLossSpec
from survstat.results import archive

V = "Surv(time, status) ~ karno + age + celltype"
_LEARNERS = {
    "weibull": "spline",
    "buckley-james": "spline",
    **dict.fromkeys(["lognormal", "loglogistic", "mtlr"], "linear"),
}
PAIRS = [(loss, _LEARNERS.get(loss, "tree")) for loss in BoostingLossSpec.table]


@pytest.mark.parametrize("loss, learner", PAIRS)
def test_order_of_rows_unit_of_time_and_scale_of_weights_do_not_matter(veteran, loss, learner):
    options = {"loss": loss, "learner": learner, "weights": "trt", "learning_rate": 0.5, "nfolds": 2}
    fit = ss.survboost(V, veteran, **options)
    other = veteran.sample(frac=1, random_state=0).assign(time=lambda d: d.time * 1000, trt=lambda d: d.trt * 7)
    again, times = ss.survboost(V, other, **options), np.array([20.5, 100.5])
    assert_allclose(again.curves(veteran).survival(times * 1000), fit.curves(veteran).survival(times), atol=1e-5)
    assert fit.n_rounds > 0


@pytest.mark.parametrize("loss, learner", PAIRS)
def test_saving_and_damage(veteran, tmp_path, loss, learner):
    fit = ss.survboost(V, veteran, loss, learner, n_rounds=8, mandatory=None if loss == "cindex" else "age")
    fit.save(path := tmp_path / "fit")
    new = veteran[1:].reindex(veteran.index)
    for copy in (ss.load(path), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit) and copy.history.equals(fit.history)
        assert copy.predict(new).equals(fit.predict(new)) and copy.predict(new, "risk").isna().sum() == 1
    document, arrays = archive.read(path)
    del document["arrays"]
    for name, array in arrays.items():
        if array.size and not name.startswith("head") and loss in ("cox", "weibull", "mtlr"):
            wrong = [array.ravel()[1:], array[None]] + [array * np.nan] * (name != "history")
            indices = name.split("_")[-1] in ("trees", "splits", "columns")
            for damaged in wrong + [array + 1e6, array - 1e6, array + 0.5] * indices:
                archive.write(path, document, arrays | {name: damaged})
                with pytest.raises(ss.ModelFileError):
                    ss.load(path)


def test_threads_do_not_matter(monkeypatch):
    monkeypatch.setattr(growing, "_CELLS_PER_THREAD", 1)
    monkeypatch.setattr(trees, "_WORK", 1)
    formula, d = simulate(1500)
    one, two = (ss.survboost(formula, d, "cox", n_rounds=2, subsample=0.7, n_jobs=n).predict(d, "lp") for n in (1, 2))
    assert one.equals(two) and one.std() > 0


def test_a_saved_model_needs_no_lightgbm(veteran, tmp_path, monkeypatch):
    fit = ss.survboost(V, veteran, n_rounds=5)
    fit.save(tmp_path / "fit")
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert ss.load(tmp_path / "fit").predict(veteran).equals(fit.predict(veteran))
    with pytest.raises(ModuleNotFoundError, match="pip install"):
        ss.survboost(V, veteran)


@pytest.mark.parametrize("learner", ["tree", "spline", "linear"])
@pytest.mark.parametrize("right", ["1", "same"])
def test_nothing_to_learn_from_gives_the_overall_curve(veteran, learner, right):
    formula = "Surv(time, status) ~ " + right
    fit = ss.survboost(formula, veteran.assign(same=3.0), "cox", learner, learning_rate=0.5, nfolds=2)
    overall = ss.coxph("Surv(time, status) ~ 1", veteran).curves().survival([50, 200])
    assert fit.n_rounds == 0 and str(fit) and fit.plot()
    assert_allclose(fit.curves().survival([50, 200]), overall)


@pytest.mark.parametrize("loss, learner", PAIRS)
def test_a_perfect_predictor_and_few_rows(loss, learner):
    d = pd.DataFrame({"t": np.arange(1.0, 13), "e": [1, 1, 0] * 4, "x": np.log(np.arange(1.0, 13))})
    fit = ss.survboost("Surv(t, e) ~ x", d, loss, learner, n_rounds=40, learning_rate=1)
    first, last = fit.curves(d.iloc[[0, -1]]).survival([6])[:, 0]
    assert first < 0.5 < last


def test_the_default_loss_suits_the_data(veteran, visits):
    def default(formula, data=veteran, **options):
        return ss.survboost(formula, data, n_rounds=1, **options).loss

    assert default(V) == default(V + " + offset(trt)") == "piecewise"
    assert default(V + " + strata(trt)") == default(V, learner="linear") == "cox"
    assert default("Surv(t1, t2, type='interval2') ~ .", visits, learner="linear") == "piecewise"


@pytest.mark.parametrize(
    "options, message",
    [
        ({"loss": "hinge"}, "loss must be"),
        ({"learner": "linear", "max_depth": 2}, "max_depth is for learner='tree'"),
        ({"df": 3}, "df is for learner='spline'"),
        ({"loss": "cox", "breaks": [5]}, "breaks is for"),
        ({"breaks": [5, 2]}, "breaks must be"),
        ({"n_rounds": 5, "nfolds": 3}, "nfolds"),
        ({"n_rounds": -1}, "n_rounds"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"subsample": 2}, "subsample"),
        ({"mandatory": "sex"}, "mandatory names 'sex'"),
        ({"mandatory": [0]}, "mandatory must be"),
        ({"mandatory": "age", "loss": "cindex"}, "mandatory needs"),
        ({"mandatory": ["age", "I(2 * age)"], "formula": V + " + I(2 * age)"}, "repeats the others"),
        ({"loss": "weibull", "formula": V + " + strata(trt)"}, r"support strata\(\)"),
        ({"loss": "mtlr", "formula": V + " + offset(trt)"}, r"support offset\(\)"),
        ({"loss": "cox", "formula": "Surv(time, status, type='left') ~ age"}, "left-censored"),
        ({"loss": "cindex", "formula": "Surv(time / 2, time, status) ~ age"}, "delayed entry"),
        ({"loss": "ipcw", "formula": "Surv(time - 1, status) ~ age"}, "above 0"),
        ({"loss": "cox", "formula": "Surv(time, celltype, censored='large') ~ age"}, "competing risks"),
        ({"loss": "weibull", "formula": "Surv(0 * time + 5, status) ~ age"}, "all at one time"),
        ({"formula": "Surv(time, time == 999) ~ age"}, "give n_rounds"),
        ({"formula": V + " + cluster(trt)", "nfolds": 3}, "clusters with events"),
    ],
)
def test_refusals(veteran, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.survboost(**{"formula": V, "data": veteran.astype({"celltype": "category"})} | options)


def test_an_infinite_mandatory_coefficient_is_reported(veteran):
    with pytest.warns(ss.ConvergenceWarning, match="infinite"):
        ss.survboost(V + " + alive", veteran.assign(alive=1 - veteran.status), "cox", mandatory="alive", n_rounds=2)


def test_output(veteran, capfd):
    data = veteran.rename(columns={"age": "$age <b>"})
    fit = ss.survboost(V.replace("age", "`$age <b>`"), data, learner="linear", mandatory="$age <b>", learning_rate=0.5)
    assert fit.summary().coefficients["coef"].equals(fit.coef) and "<b>" not in fit.summary().as_html()
    assert_allclose(fit.plot_history().lines[1].get_ydata(), fit.history["validation"])
    fit = ss.survboost(V, veteran, n_rounds=3)
    assert not hasattr(fit, "coef") and fit.plot_history().lines and capfd.readouterr() == ("", "")
    assert ss.evaluate(fit, veteran).notna().all()


def test_progress_and_interruption(monkeypatch, capsys, request):
    # A shell starts a job in the background with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    advance, rounds = BoostRun.advance, []

    def interrupted(run):
        rounds.append(advance(run))
        if len(rounds) == 7:
            _thread.interrupt_main()

    monkeypatch.setattr(BoostRun, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ss.survboost(*simulate(100), verbose=True)
    assert len(rounds) == 7 and "survboost" in capsys.readouterr().err


def test_a_covariate_that_is_known_only_after_the_event_is_refused(lung):
    with pytest.raises(ss.InputError, match="place is missing in every censored row, so it gives the outcome away"):
        ss.survboost("Surv(time, status) ~ .", lung.assign(place=lung.sex.where(lung.status == lung.status.max())))


def test_steady_coefficients_are_shown_once(veteran):
    assert "time bins." not in str(ss.survboost(V, veteran, mandatory="age", n_rounds=2))
    assert "time bins." in str(ss.survboost(V, veteran, "piecewise", "linear", n_rounds=20, learning_rate=1))


@pytest.mark.parametrize("rows, share, threads", [(20_000, 1, 1), (30_000, 0.4, 1), (30_000, 1, 2)])
def test_only_large_trees_get_threads(rows, share, threads):
    options = growing.TreeOptions(3, 20, 1, share, 1, "best", False)
    learner = growing.TreeLearner(
        np.zeros((rows, 20)),
        np.arange(rows),
        np.arange(20),
        [],
        growing.Schedule(1, np.ones(1)),
        np.zeros(20),
        True,
        options,
        8,
    )
    assert learner.parameters["num_threads"] == threads
