"""A stack's curves are its members', its weights find the truth, and it takes what its members take."""

import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulation import simulate

import survstat as ss
from survstat.learners.chances import chances, period_ends
from survstat.results import archive
from survstat.stacking import curves as mean_curves
from survstat.stacking import fitter
from survstat.stacking.weights import best_weights

V = "Surv(time, status) ~ karno + age + celltype"
QUICK = {"mtlr": {}, "survforest": {"n_trees": 30, "min_leaf": 8}}


@pytest.fixture
def core_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    monkeypatch.setitem(sys.modules, "torch", None)


def by_members(fit, read):
    return sum(weight * read(fit.members[name]) for name, weight in fit.weights.items())


@pytest.mark.parametrize(
    "right",
    [
        "factor(0 * age) + karno + celltype + I(age > 60)",
        "ns(karno, 3) + celltype * trt",
        "ordered(prior) + C(celltype, contr.sum) + scale(age)",
    ],
)
def test_curves_are_the_weighted_mean_of_the_members_own(veteran, right):
    members = QUICK | {"survboost": {"n_rounds": 5}, "survnet": {"epochs": 1, "hidden": 4}}
    fit = ss.survstack(f"Surv(time, status) ~ {right}", veteran, members, nfolds=2)
    times = np.sort(veteran.time[veteran.status == 1])[::9]
    new = veteran[::7]
    assert_allclose(fit.curves(new).survival(times), by_members(fit, lambda m: m.curves(new).survival(times)))
    assert fit.weights.sum() == pytest.approx(1) and fit.weights.min() > 0 and fit.nfolds == 2


def test_competing_risks_and_rows_that_are_tabulated_block_by_block(veteran, monkeypatch):
    why = np.where(veteran.status == 0, "alive", np.where(veteran.index % 3, "a", "b"))
    fit = ss.survstack("Surv(time, why, censored='alive') ~ karno", veteran.assign(why=why), QUICK)
    times = [8, 51, 162]
    for cause in "ab":
        want = by_members(fit, lambda member, cause=cause: member.curves(veteran).incidence(times, cause))
        assert_allclose(fit.curves(veteran).incidence(times, cause), want)
    monkeypatch.setattr(mean_curves, "_MOST_KEPT", 0)
    assert_allclose(fit.curves(veteran)[5:].incidence(times, "b"), want[5:])


@pytest.mark.parametrize("kind", ["right", "entry", "interval"])
def test_weights_recover_a_mixture(kind):
    random = np.random.default_rng(0)
    n = 20_000
    means = np.array([1.0, 5.0])
    time = random.exponential(means[(random.random(n) < 0.7).astype(int)])
    entry = random.uniform(0, 2, n)
    y = {
        "right": lambda: ss.Surv(np.minimum(time, 5 * entry), time < 5 * entry),
        "entry": lambda: ss.Surv(entry[time > entry], time[time > entry], np.ones(n)[time > entry]),
        "interval": lambda: ss.Surv(np.floor(time), np.ceil(time), type="interval2"),
    }[kind]()
    fits = [ss.survreg("Surv(t) ~ 1", {"t": [mean / 2, 3 * mean / 2]}, dist="exponential") for mean in means]
    curves = [fit.curves(pd.DataFrame(index=range(len(y)))) for fit in fits]
    assert_allclose(best_weights(chances(curves, y, period_ends(y)), np.ones(len(y))), [0.3, 0.7], atol=0.025)
    few = chances([each[:10] for each in curves], y[np.arange(10)], period_ends(y))
    assert_allclose(best_weights(few, np.ones(10)), 0.5, atol=0.2)


def test_the_member_that_can_see_the_truth_gets_the_weight():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(1500, 2)), columns=["a", "b"])
    data["t"] = random.exponential(size=1500) / np.exp(2 * np.sign(data.a * data.b))
    fit = ss.survstack("Surv(t) ~ a + b", data, QUICK)
    assert fit.weights["survforest"] > 0.9 and fit.table["held_out_loss"].idxmin() == "survforest"
    assert fit.held_out_loss < fit.table["held_out_loss"].mean()


def test_large_data_hold_out_one_fold(monkeypatch):
    monkeypatch.setattr(fitter, "_ENOUGH_EVENTS", 10)
    assert ss.survstack(*simulate(150), QUICK).nfolds == 1


def test_members_that_cannot_join_are_named(core_install, visits):
    fit = ss.survstack("Surv(t1, t2, type='interval2') ~ .", visits)
    assert list(fit.members) == ["mtlr"] and fit.predict(visits).equals(fit.members["mtlr"].predict(visits))
    text = " ".join(str(fit).split())
    assert "survforest does not support interval" in text and "torch is not installed" in text
    with pytest.raises(ss.InputError, match="survforest does not support interval"):
        ss.survstack("Surv(t1, t2, type='interval2') ~ .", visits, list(QUICK))
    with pytest.raises(ModuleNotFoundError, match="pip install"):
        ss.survstack("Surv(t1, t2, type='interval2') ~ .", visits, "survnet")


def test_negative_times_are_left_to_the_trees(veteran, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.warns(ss.DataWarning, match="negative"):
        fit = ss.survstack("Surv(time - 20, status) ~ karno", veteran)
    assert list(fit.members) == ["survforest", "survboost"] and fit.nfolds == 3
    assert_allclose(fit.curves().survival([-5, 31]), by_members(fit, lambda member: member.curves().survival([-5, 31])))


@pytest.mark.parametrize("status", ["left", "why, censored='stay'"])
def test_whole_periods_give_steps(status):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": random.integers(0, 2, 1500), "z": random.normal(size=1500)})
    months = random.geometric(np.where(data.g, 0.5, 0.2))
    data = data.assign(t=months.clip(max=6), left=months <= 6, why=np.where(months > 6, "stay", ["a", "b"] * 750))
    fit = ss.survstack(f"Surv(t, {status}) ~ g + z", data, QUICK)
    curves = fit.curves({"g": [None, 0, 1], "z": [None, 0, 0]})
    assert curves.steps and np.isnan(curves.survival([1])[0, 0])
    assert_allclose(curves[1:].survival([0.5, 1, 1.9, 3]), np.power([[0.8], [0.5]], [0, 1, 1, 3]), atol=0.07)
    assert_allclose(curves[1:].hazard([1, 2]), [[0.2, 0.2], [0.5, 0.5]], atol=0.08)
    if fit.causes:
        assert_allclose(curves[1:].incidence([2], "a") + curves[1:].incidence([2], "b"), curves[1:].incidence([2]))


def test_what_the_fit_did_not_see_gives_one_warning(veteran):
    data = veteran.assign(age=veteran.age.mask(veteran.celltype == "large"))  # so mtlr never sees that level
    fit = ss.survstack(V, data, QUICK)
    assert fit.n == 137 and fit.table["rows"].tolist() == [110, 137] and "typical values" in str(fit)
    new = {"karno": [30, 80, None], "age": [60, None, 60], "celltype": ["new", "large", "adeno"]}
    with pytest.warns(ss.UnseenValueWarning, match="2 of 3 rows") as caught:
        survival = fit.curves(new).survival([50])[:, 0]
    assert len(caught) == 1 and survival[0] < survival[2] < survival[1]


def test_subset_env_and_clusters_reach_the_folds(veteran):
    data = veteran.assign(pair=veteran.index // 2, w=1 + veteran.index % 2)
    used = data.index % 5 > 0
    env = {"score": data.karno.to_numpy()}
    fit = ss.survstack("Surv(time, status) ~ score + cluster(pair)", data, QUICK, weights="w", subset=used, env=env)
    plain = ss.survstack("Surv(time, status) ~ karno + cluster(pair)", data[used], QUICK, weights="w")
    assert fit.nfolds == 3
    assert_allclose(fit.table, plain.table)


def test_too_few_rows_for_any_fold_give_equal_weights():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.ConvergenceWarning)
        fit = ss.survstack("Surv(t) ~ g + cluster(one)", {"t": range(1, 7), "g": list("ababab"), "one": [1] * 6}, QUICK)
    assert fit.weights.tolist() == [0.5, 0.5] and "too few rows" in str(fit)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"members": ["coxph"]}, "members must be"),
        ({"members": []}, "at least one"),
        ({"members": {"mtlr": 1}}, "dict of its options"),
        ({"members": {"mtlr": {"depth": 2}}}, "no option 'depth'"),
        ({"members": {"mtlr": {"weights": "trt"}}}, "to survstack itself"),
        ({"members": {"survforest": {"n_trees": 0}}}, "n_trees"),
        ({"nfolds": 1}, "nfolds"),
        ({"seed": -1}, "seed"),
        ({"formula": V + " + strata(trt)"}, "strata"),
    ],
)
def test_refusals(veteran, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.survstack(**{"formula": V, "data": veteran} | options)


def test_a_saved_stack_keeps_its_members_and_checks_them(veteran, tmp_path):
    env = {"twice": lambda x: 2 * x}
    fit = ss.survstack("Surv(time, status) ~ twice(karno) + celltype", veteran, QUICK, env=env)
    fit.save(path := tmp_path / "fit")
    loaded = ss.load(path, env)
    assert loaded.predict(veteran).equals(fit.predict(veteran)) and loaded.table.equals(fit.table)
    assert str(loaded.members["survforest"]) == str(fit.members["survforest"])
    document, arrays = archive.read(path)
    del document["arrays"]
    document["fit"]["members"]["mtlr"]["model"] = "future"
    archive.write(path, document, arrays)
    with pytest.raises(ss.ModelFileError, match="upgrade"):
        ss.load(path, env)
    del document["fit"]["members"]["mtlr"]
    archive.write(path, document, arrays)
    with pytest.raises(ss.ModelFileError, match="do not match its members"):
        ss.load(path, env)
