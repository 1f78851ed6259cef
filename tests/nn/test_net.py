"""`survnet`, as users call it."""

import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from simulation import panel, simulate

import survstat as ss
from survstat.learners.heads import NetworkLossSpec

FORMULA, SMALL = simulate(150)
TIMES = np.array([3.0, 6, 10, 15])
QUICK = {"hidden": 16, "learning_rate": 0.02, "patience": 4, "batch_size": 200, "verbose": None}


def ratio(d):
    return np.exp(2 * d["a"].abs() - 1.5).to_numpy()


def bent(d, rng):
    return 10 * (rng.exponential(size=len(d)) / ratio(d)) ** (1 / 1.5)


def error(fit):
    new = simulate(300, seed=9)[1]
    return np.abs(fit.curves(new).survival(TIMES) - np.exp(-np.outer(ratio(new), (TIMES / 10) ** 1.5))).mean()


LEARNERS = [
    "cox",
    "luck",
    "logistic",
    "plann",
    "mtlr",
    "deephit",
    "piecewise",
    "mixture",
    "gengamma",
    "gompertz",
    "spline",
]


@pytest.mark.parametrize(
    ("loss", "kind"),
    [(loss, "right") for loss in LEARNERS]
    + [("logistic", "interval entry"), ("mixture", "mixed"), ("cox", "entry"), ("deephit", "entry")],
)
def test_it_learns_a_u_shape(loss, kind):
    assert error(ss.survnet(*simulate(1500, kind, draw=bent), loss, **QUICK)) < 0.07  # a linear model has 0.21


def test_the_defaults_learn_it():
    assert error(ss.survnet(*simulate(600, draw=bent), verbose=None)) < 0.06


def test_one_wild_value_does_not_hide_its_column():
    formula, d = simulate(600, draw=bent)
    d.loc[0, "a"] = 1e12
    assert error(ss.survnet(formula, d, verbose=None)) < 0.06


@pytest.mark.parametrize("loss", ["deephit", "logistic"])
def test_competing_risks(loss):
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["a", "b"])
    rates = np.c_[np.full(2000, 0.3), np.exp(d["a"].abs() - 1), np.exp(d["b"] - 1)]
    times = rng.exponential(1 / rates)
    d = d.assign(time=times.min(axis=1), cause=pd.Categorical.from_codes(times.argmin(axis=1), ["none", "x", "y"]))
    fit = ss.survnet("Surv(time, cause) ~ a + b", d, loss, **QUICK | {"hidden": (16, 8)})
    total = rates[:, 1:].sum(axis=1)
    for k, cause in enumerate("xy", 1):
        assert np.abs(fit.curves().incidence([1], cause)[:, 0] + rates[:, k] / total * np.expm1(-total)).mean() < 0.06


def test_the_cured_fraction():
    rng = np.random.default_rng(0)
    group = rng.integers(0, 2, 2000)
    true = np.where(rng.random(2000) < 0.2 + 0.4 * group, np.inf, 5 * rng.weibull(2, 2000))
    d = pd.DataFrame({"group": group, "time": true.clip(max=60), "event": true < 60})
    fit = ss.survnet("Surv(time, event) ~ group", d, "mixture", ensemble=5, **QUICK)  # every row validates
    assert_allclose(fit.cured({"group": [0, 1, np.nan]}), [0.2, 0.6, np.nan], atol=0.05)


@pytest.mark.parametrize(
    ("loss", "own", "theirs"),
    [
        ("weibull", {}, {"anc": {"scale": "~ a + b + noise"}}),
        ("gompertz", {}, {"anc": {"shape": "~ a + b + noise"}}),
        ("exponential", {}, {}),
        ("gengamma", {"shared_shape": True}, {}),
        ("logistic-distribution", {"shared_shape": True}, {}),
        ("spline", {"shared_shape": True, "k": 1}, {"k": 1}),
        ("piecewise", {"shared_shape": True, "breaks": [3, 8], "validation": 0}, {"breaks": [3, 8]}),
    ],
)
def test_with_no_hidden_layer_it_is_survreg(loss, own, theirs):
    formula, d = simulate(300, "mixed")
    options = {"weights": np.linspace(1, 3, 300)}
    fit = ss.survnet(formula, d, loss, hidden=(), epochs=2, **own, **options)
    want = ss.survreg(formula, d, dist=loss.removesuffix("-distribution"), **theirs, **options)
    assert_allclose(fit.curves().survival(TIMES), want.curves().survival(TIMES), atol=2e-5)


def test_with_no_hidden_layer_it_is_coxph(veteran):
    formula = "Surv(time, status) ~ karno + age + offset(trt / 2) + strata(celltype)"
    fit, want = ss.survnet(formula, veteran, "cox", hidden=()), ss.coxph(formula, veteran)
    assert_allclose(fit.curves(veteran).survival([30, 100]), want.curves(veteran).survival([30, 100]), atol=1e-5)


def churn(n, whole_days):
    rng = np.random.default_rng(0)
    edges, rates = np.array([0, 28, 32, 58, 62, 88, 92, 1e6]), np.array([2, 40, 2, 30, 2, 20, 2]) / 1000
    d = pd.DataFrame({"usage": rng.normal(size=n)})
    true = np.interp(
        rng.exponential(size=n) * np.exp(d["usage"]), np.append(0, (rates * np.diff(edges)).cumsum()), edges
    )
    true, stop = np.ceil(true) if whole_days else true, rng.integers(20, 130, n)
    return d.assign(time=np.minimum(true, stop), event=true <= stop)


@pytest.mark.parametrize("whole_days", [False, True])
def test_learnt_breaks_find_the_renewals(whole_days):
    fit = ss.survnet("Surv(time, event) ~ usage", churn(4000, whole_days), "piecewise", breaks="learn", **QUICK)
    assert_allclose(fit.breaks, [28, 32, 58, 62, 88, 92], atol=0.5)
    assert_allclose(fit.curves({"usage": [0]}).hazard([15, 30, 60])[0], [0.002, 0.04, 0.03], rtol=0.3)


@pytest.mark.parametrize("loss", ["logistic", "piecewise"])
def test_breaks_fall_on_the_visits(loss):
    seen = 4 * np.floor(np.random.default_rng(0).weibull(1.5, 500) * 10 / 4).clip(max=5)
    d = pd.DataFrame({"low": seen, "high": np.where(seen < 20, seen + 4, np.nan)})
    fit = ss.survnet("Surv(low, high, type='interval2') ~ 1", d, loss, hidden=(), validation=0, epochs=1)
    assert [*fit.breaks[:4]] == [4, 8, 12, 16]
    assert_allclose(fit.curves(d[:1]).survival([4, 8])[0], [np.mean(seen >= 4), np.mean(seen >= 8)], atol=1e-4)


def test_breaks_by_density_and_smoothing():
    d = churn(2000, False)
    rough, smooth = (
        ss.survnet("Surv(time, event) ~ usage", d, "piecewise", breaks="density", smoothing=weight, **QUICK)
        for weight in (0, 30)
    )
    assert len(rough.breaks) in range(10, 14) and np.diff(rough.breaks)[2] < np.diff(rough.breaks)[-1]
    assert np.diff(smooth.parameters()).std() < np.diff(rough.parameters()).std() / 3


@pytest.mark.parametrize("loss", ["logistic", "cox", "piecewise", "mixture", "gompertz", "gaussian", "spline"])
def test_time_unit_row_order_and_scale_do_not_matter(loss):
    other = SMALL.sample(frac=1, random_state=0).assign(
        time=lambda d: d["time"] * 86400, a=lambda d: d["a"] * 1e6 + 1e9
    )
    first, second = (ss.survnet(FORMULA, d, loss, epochs=3, hidden=8, ramps=3) for d in (SMALL, other))
    assert_allclose(
        first.curves(SMALL).survival(TIMES), second.curves(other.sort_index()).survival(TIMES * 86400), atol=1e-4
    )


@pytest.mark.parametrize("loss", NetworkLossSpec.table)
def test_saving_and_every_prediction(tmp_path, loss):
    fit, new = ss.survnet(FORMULA, SMALL, loss, hidden=3, ramps=2, ensemble=2, epochs=1), SMALL[:4].copy()
    new.loc[2, fit.variables] = np.nan
    fit.save(tmp_path / "fit")
    for copy in (ss.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit) and copy.history.equals(fit.history)
        for kind in ("risk", "median_time", "mean_time", "prob_event"):
            assert copy.predict(new, kind).equals(fit.predict(new, kind))
            assert fit.predict(new, kind).isna().tolist() == [False, False, True, False]


@pytest.mark.parametrize("loss", ["logistic", "plann", "luck", "piecewise", "mixture", "weibull"])
def test_hardly_any_data(loss):
    d = pd.DataFrame({"time": [1.0, 2, 2, 5], "event": [0, 1, 0, 0], "x": 1.0})
    for right in ("1", "x"):
        survival = ss.survnet(f"Surv(time, event) ~ {right}", d, loss, epochs=2).curves(d).survival([0, 1, 3])
        assert (np.diff(survival) <= 0).all() and (survival[:, -1] < 1).all()


def module(units=8):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(3, units), torch.nn.BatchNorm1d(units), torch.nn.ReLU())


def test_your_own_module(tmp_path):
    own, path = module(16), tmp_path / "fit"
    fit = ss.survnet(*simulate(1500, draw=bent), "weibull", network=own, learning_rate=0.02, patience=4, verbose=None)
    assert error(fit) < 0.06 and torch.equal(own[0].weight, module(16)[0].weight) and own.training
    fit.save(path)
    assert ss.load(path, network=module(16)).predict(SMALL).equals(fit.predict(SMALL))
    for wrong, message in ((None, "network=module"), (module(4), "differ in"), (torch.nn.Linear(9, 1), "3 inputs")):
        with pytest.raises(ss.ModelFileError, match=message):
            ss.load(path, network=wrong)


@pytest.mark.parametrize(
    "change",
    [{"hidden": [8000] * 3}, {"hidden": [5]}, {"bins": 3}, {"activation": "eval"}, {"ensemble": 10**9}, {"causes": 2}],
)
def test_a_damaged_file(tmp_path, change):
    ss.survnet(FORMULA, SMALL, hidden=3, epochs=1).save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as source, zipfile.ZipFile(tmp_path / "bad", "w") as target:
        document = json.loads(source.read("model.json"))
        document["fit"]["architecture"].update(change)
        for name in source.namelist():
            target.writestr(name, json.dumps(document) if name == "model.json" else source.read(name))
    with pytest.raises(ss.ModelFileError, match="damaged"):
        ss.load(tmp_path / "bad")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("interval", {"loss": "cox"}, "interval-censored"),
        ("entry", {"loss": "luck"}, "delayed entry"),
        ("interval", {"breaks": "learn"}, "exact event times"),
        ("right", {"loss": "cox", "breaks": 3}, "breaks is for"),
        ("right", {"loss": "cox", "batch_size": 1}, "batch_size"),
        ("right", {"loss": "mtlr", "smoothing": 1}, "smoothing is for"),
        ("right", {"loss": "mtlr", "shared_shape": True}, "shared_shape"),
        ("right", {"hidden": (), "dropout": 0.5}, "dropout"),
        ("right", {"network": torch.nn.Linear(2, 1)}, "3 inputs"),
        *(
            ("right", {name: value}, name)
            for name, value in {"loss": "hinge", "breaks": [3, 2], "hidden": [0], "network": "mlp", "epochs": 0}.items()
        ),
        *(
            ("right", {k: v}, k)
            for k, v in {"validation": 1, "device": "abacus", "callbacks": [3], "ramps": -1}.items()
        ),
    ],
)
def test_refusals(kind, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.survnet(*simulate(50, kind), **options)


def test_torch_is_not_imported_until_it_is_needed():
    code = "import sys; from survstat import *; survnet; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_lazy_module_and_a_large_offset():
    fit = ss.survnet(FORMULA + " + offset(0 * a + 9)", SMALL, "weibull", network=torch.nn.LazyLinear(4), epochs=1)
    assert 5 < fit.predict(SMALL, "median_time").median() < 12


def test_the_default_bins_find_the_renewal_month():
    rows = panel(np.where(np.arange(1, 37) == 30, 0.2, 0.03), n=1500)
    fit = ss.survnet("Surv(stop, left) ~ x", rows.groupby("id").last(), verbose=None)
    survival = fit.curves({"x": [0, 1]}).survival([29, 30])
    assert_allclose(1 - survival[:, 1] / survival[:, 0], rows.query("stop == 30")["left"].mean(), atol=0.04)


def test_matched_pairs_teach_the_whole_effect():
    random = np.random.default_rng(0)
    pair = np.arange(2000) // 2
    x = random.normal(size=2000)
    data = {"pair": pair, "x": x, "time": random.exponential(np.exp(random.normal(size=1000)[pair] - 0.9 * x))}
    formula = "Surv(time) ~ x + strata(pair)"
    grid = np.linspace(-1.5, 1.5, 7)
    scores = ss.survnet(formula, data, "cox").predict({"x": grid, "pair": [0] * 7}, "risk")
    assert np.polyfit(grid, scores, 1)[0] == pytest.approx(ss.coxph(formula, data).coef["x"], abs=0.07)
