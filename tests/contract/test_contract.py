"""What holds for every fitter."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from contract_models import MODELS, TIMES, simulated, survival
from numpy.testing import assert_allclose, assert_array_equal

import survstat as ss

# These give no fit, or need more than a frame and have tests of their own.
OTHERS = {"survdiff", "survsplit", "backtest_returns", "survcnn", "survrnn"}


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: model.name)
def model(request):
    return request.param


@pytest.fixture(scope="module")
def fit(model):
    return model.fit(simulated())


def test_every_fitter_is_listed():
    public = [(module, name) for module in (ss, ss.nn) for name in module.__all__]
    functions = {name: getattr(module, name) for module, name in public}
    fitters = {
        name for name, f in functions.items() if getattr(f, "__code__", None) and f.__code__.co_varnames[0] == "formula"
    }
    assert fitters - {model.fitter for model in MODELS} <= OTHERS


def test_row_order_and_index_do_not_matter(model, fit):
    data = simulated().sample(frac=1, random_state=0).set_axis(["same"] * 240)
    assert_allclose(survival(model.fit(data)), survival(fit), atol=model.tolerance)


def test_the_unit_of_time_does_not_matter(model, fit):
    data = simulated().assign(time=lambda d: d.time * 86_400)
    assert_allclose(survival(model.fit(data), unit=86_400), survival(fit), atol=model.tolerance)


def test_dtypes_threads_and_empty_rows_do_not_matter(model, fit):
    data = simulated()[["time", "event", "cause", "a", "b", "g"]].reindex(range(-1, 242))
    data = data.astype({"time": "Float64", "event": "boolean", "a": "double[pyarrow]", "b": "Int8", "g": "category"})
    before = data.copy()
    other = model.fit(data, **({"n_jobs": 3} if model.threaded else {}))
    assert_array_equal(survival(other, pl.from_pandas(simulated(30, 1))), survival(fit))
    assert (other.n, other.counts.missing) == (240, 3)
    pd.testing.assert_frame_equal(data, before)


def test_curves_fall_from_1_towards_0(fit):
    far = simulated(30, 1).assign(a=lambda d: d.a * 20)
    for curves in (fit.curves(), fit.curves(far)):
        values = curves.survival(np.r_[-1, np.linspace(0, 80, 161), 1e6])
        assert_allclose(values[:, 0], 1, atol=1e-12)
        assert (values >= 0).all() and (values <= 1).all() and (np.diff(values) <= 1e-12).all()


def test_a_higher_risk_means_an_earlier_event(model, fit):
    new = simulated(300, 2)
    risk = fit.predict(new, type="risk")
    assert risk.corr(pd.Series(survival(fit, new).mean(axis=1)), method="spearman") < -0.9
    assert ss.concordance(ss.Surv(new.time, new.event), risk).c > (0.52 if model.right == "g" else 0.62)


def test_missing_rows_stay_in_place_and_rows_are_predicted_alone(model, fit):
    new = simulated(6, 3).set_axis(list("uvvwxy"))
    lacking = ["a", "b", "g"] if model.fitter == "deeplatent" else ["g"]  # it does without any but all
    holed = new.assign(**{name: new[name].where(np.arange(6) != 1) for name in lacking})
    for kind in ("risk", "median_time", "mean_time", "prob_event"):
        whole, values = fit.predict(new, type=kind), fit.predict(holed, type=kind)
        assert list(values.index) == list(new.index) and values.isna().tolist() == [i == 1 for i in range(6)]
        assert_allclose(values.iloc[2:], whole.iloc[2:], rtol=1e-5, atol=1e-6)
        assert_allclose(fit.predict(new[4:5], type=kind), whole.iloc[4:5], rtol=1e-5, atol=1e-6)
        assert fit.predict(new[:0], type=kind).empty
    table = fit.predict(holed, type="prob_times", times=TIMES)
    assert list(table.columns) == list(new.index) and table.isna().sum().tolist() == [0, 4, 0, 0, 0, 0]


def test_saving_and_pickling(fit, tmp_path):
    fit.save(tmp_path / "fit")
    loaded, new = ss.load(tmp_path / "fit"), simulated(30, 1)
    loaded.save(tmp_path / "again")
    for copy in (ss.load(tmp_path / "again"), pickle.loads(pickle.dumps(fit)), pickle.loads(pickle.dumps(loaded))):
        assert type(copy) is type(fit) and (str(copy), str(copy.summary())) == (str(fit), str(fit.summary()))
        assert_allclose(survival(copy), survival(fit), rtol=1e-12)
        assert_allclose(copy.predict(new, type="risk"), fit.predict(new, type="risk"), rtol=1e-12)


def test_it_can_be_shown_and_scored(model, fit):
    assert (fit.n, fit.converged) == (240, True) and fit.nevent > 100
    assert model.fitter.removesuffix("_cv") in fit.call and "<table" in fit.summary().as_html()
    assert fit.plot().has_data()
    scores = ss.evaluate(fit, simulated(300, 2))
    assert scores["concordance"] > 0.52 and 0 < scores["integrated_brier"] < 0.25
