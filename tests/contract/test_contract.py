"""What holds for every fitter."""

import inspect
import pickle
from contextlib import contextmanager
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from contract_models import EVERY_MODEL, MODELS, TIMES, in_unit, shuffled
from numpy.testing import assert_allclose, assert_array_equal

import survstat as ss
from survstat._util import threads
from survstat.learners.fit import LearnedFit

# These return a table or a report, not a fit.
# They take a formula, and return rows or a report.
NOT_FITTERS = {"survsplit", "finegray", "landmark", "pyears", "survexp", "survcheck", "backtest_returns"}
NOT_FITTERS |= {"compare_families", "coxnet_stability", "maxcombo"}
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
with_curves = pytest.mark.parametrize("model", [m for m in MODELS if m.has_curves], ids=lambda model: model.name)
_fits = {}


@pytest.fixture
def fit(model):
    if model.name not in _fits:
        _fits[model.name] = model.fit(model.data())
    return _fits[model.name]


@contextmanager
def global_state_kept(model):
    """A block that must leave the random states and PyTorch's threads as they were. It has other threads than usual."""
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    if model.extra == "torch":
        import torch

        from survstat.nn.training.runtime import torch_threads

        threads = 3 - min(torch.get_num_threads(), 2)
        state = torch.get_rng_state()
        with torch_threads(threads):
            yield
            assert torch.get_num_threads() == threads
        assert torch.equal(torch.get_rng_state(), state)
    else:
        yield
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_every_fitter_is_listed():
    pytest.importorskip("torch")
    public = {name: getattr(module, name) for module in (ss, ss.nn) for name in module.__all__}
    signatures = {name: list(inspect.signature(f).parameters) for name, f in public.items() if inspect.isfunction(f)}
    fitters = {name for name, parameters in signatures.items() if parameters[:1] == ["formula"]}
    assert fitters - NOT_FITTERS == {model.fitter for model in EVERY_MODEL}
    for name in NOT_FITTERS:
        result = inspect.signature(public[name]).return_annotation
        result = vars(inspect.getmodule(public[name])).get(result, result)  # the annotation may be a name
        assert not (inspect.isclass(result) and issubclass(result, ss.Fit)), name


@every_model
def test_row_order_and_index_do_not_matter(model, fit):
    assert_allclose(model.estimates(model.fit(shuffled(model.data()))), model.estimates(fit), atol=model.tolerance)


@every_model
def test_the_unit_of_time_does_not_matter(model, fit):
    other = model.fit(in_unit(model.data(), 86_400))
    assert_allclose(model.estimates(other, unit=86_400), model.estimates(fit), atol=model.tolerance)


@every_model
def test_dtypes_threads_and_empty_rows_do_not_matter(model, fit):
    data = model.data().reindex(range(-1, 242))
    arrow = "double[pyarrow]" if find_spec("pyarrow") else "Float64"
    data = data.astype({"time": "Float64", "event": "boolean", "a": arrow, "b": "Int8", "g": "category"})
    before = data.copy()
    with global_state_kept(model):
        other = model.fit(data, **model.if_taken(n_jobs=3))
    new = model.data(30, 1).to_dict("list")
    if find_spec("polars"):
        import polars as pl

        new = pl.DataFrame({name: np.array(column) for name, column in new.items()})
    assert_array_equal(model.estimates(other, new), model.estimates(fit))
    assert (other.counts.used, other.counts.missing) == (240, 3)
    pd.testing.assert_frame_equal(data, before)


@pytest.mark.parametrize("model", [model for model in MODELS if model.threaded_rows], ids=lambda model: model.name)
def test_threads_that_really_start_do_not_matter(model, monkeypatch):
    started = []
    start = threads._thread.start_new_thread
    spy = SimpleNamespace(start_new_thread=lambda *arguments: started.append(start(*arguments)))
    monkeypatch.setattr(threads, "_thread", spy)
    data = model.data(model.threaded_rows)
    alone = model.estimates(model.fit(data, n_jobs=1))
    started.clear()
    together = model.fit(data, n_jobs=3)
    assert started
    assert_array_equal(model.estimates(together), alone)


@with_curves
def test_curves_fall_from_1_towards_0(model, fit):
    far = model.data(30, 1).assign(a=lambda d: d.a * 20)
    for curves in (fit.curves(), fit.curves(far)):
        values = curves.survival(np.r_[-1, np.linspace(0, 80, 161), 1e6])
        assert_allclose(values[:, 0], 1, atol=1e-12)
        assert (values >= 0).all() and (values <= 1).all() and (np.diff(values) <= 1e-12).all()


@every_model
def test_a_higher_risk_means_an_earlier_event(model, fit):
    new = model.data(300, 2)
    risk = model.risk(fit, new)
    assert ss.concordance(ss.Surv(new.time, new.event), risk).c > (0.52 if model.right == "g" else 0.62)
    if model.has_curves:
        assert risk.corr(pd.Series(fit.curves(new).survival(TIMES).mean(axis=1)), method="spearman") < -0.9


@with_curves
@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_missing_rows_stay_in_place_and_subjects_are_predicted_alone(model, fit):
    new = model.data(30, 3)[:6].assign(subject=range(6)).set_axis(list("uvvwxy"))
    lacking = fit.variables if isinstance(fit, LearnedFit) else model.needs  # a learner needs only some of them
    holed = new.assign(**{name: new[name].where(np.arange(6) != 1) for name in lacking})
    for kind in ("risk", "median_time", "mean_time", "prob_event"):
        whole, values = fit.predict(new, type=kind), fit.predict(holed, type=kind)
        assert list(values.index) == list(new.index) and values.isna().tolist() == [i == 1 for i in range(6)]
        assert fit.predict(new[:0], type=kind).empty and fit.predict(holed[1:2], type=kind).isna().all()
        if kind != "prob_event" or model.response:  # a log's last gaps run to its end, which other rows set
            assert_allclose(values.iloc[2:], whole.iloc[2:], rtol=1e-5, atol=1e-6)
            assert_allclose(fit.predict(new[4:5], type=kind), whole.iloc[4:5], rtol=1e-5, atol=1e-6)
    table = fit.predict(holed, type="prob_times", times=TIMES)
    assert list(table.columns) == list(new.index) and table.isna().sum().tolist() == [0, 4, 0, 0, 0, 0]


@every_model
def test_saving_and_pickling(model, fit, tmp_path):
    loaded = model.reopened(fit, tmp_path / "fit")
    for copy in (model.reopened(loaded, tmp_path / "again"), *(pickle.loads(pickle.dumps(f)) for f in (fit, loaded))):
        assert type(copy) is type(fit) and (str(copy), str(copy.summary())) == (str(fit), str(fit.summary()))
        assert_allclose(model.estimates(copy), model.estimates(fit), rtol=1e-12)
        assert_allclose(model.risk(copy), model.risk(fit), rtol=1e-12)


@every_model
def test_it_says_what_was_fitted(model, fit):
    assert fit.counts.used == 240 and fit.counts.exact > 100
    assert model.fitter.removesuffix("_cv") in fit.call and "<table" in fit.summary().as_html()


@with_curves
def test_it_can_be_drawn_and_scored(model, fit):
    assert (fit.n, fit.nevent, fit.converged) == (240, fit.counts.exact, True) and fit.plot().has_data()
    scores = ss.evaluate(fit, model.data(300, 2))
    assert scores["concordance"] > 0.52 and 0 < scores["integrated_brier"] < 0.25


@with_curves
def test_its_predictions_can_be_validated(model, fit):
    new = model.data(300, 2)
    area = ss.auc(fit, new, 9, se=True, censoring="~ a").iloc[0]
    assert area["estimate"] > 0.52 and 0 < area["se"] < 0.05
    assert ss.calibration(fit, new, 9).slope > 0
    assert ss.decision_curve(fit, new, 9).table["avoided"].max() > 0
