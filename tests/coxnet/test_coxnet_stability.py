"""Stability selection."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from stability_study import selections, simulate

import survstat as ss

FORMULA = "Surv(time, event) ~ ."


def frame(n=150, p=12):
    data = simulate(0, n, p, 2)[0]
    return pd.DataFrame(data.pop("X")).add_prefix("x").assign(**data)


@pytest.mark.parametrize(("signals", "correlation"), [(0, 0.0), (3, 0.5)])
def test_it_finds_the_effects_and_keeps_its_bound(signals, correlation):
    false, true, bound = selections(20, 200, 50, signals, correlation, n_pairs=10).mean(axis=0)
    assert false < bound <= 1 and true >= 0.9 * signals


def test_each_half_selects_the_first_columns_to_enter_coxnets_path():
    data = frame().assign(half=np.arange(150) % 2)
    found = ss.coxnet_stability(FORMULA, data, q=4, n_pairs=1, groups="half").table
    counts = pd.Series(0.0, found.index)
    for _, rows in data.groupby("half"):
        path = ss.coxnet(FORMULA, rows.drop(columns="half"), lambdas=np.geomspace(1, 0.03, 300)).path
        counts[(path != 0).cummax().sum().nlargest(4).index] += 0.5
    assert_allclose(found["probability"], counts)
    assert list(found["positive"][["x0", "x6"]]) == [1, 0]


def test_the_bound_counts_only_the_candidates():
    data = frame().assign(constant=1.0)
    found = ss.coxnet_stability(FORMULA, data, n_pairs=5, cutoff=0.9, penalty_factor={"x0": 0, "x1": np.inf})
    assert set(found.table.index) == {f"x{j}" for j in range(2, 12)}
    assert found.q == 2 and found.false_selections == pytest.approx(4 / (0.8 * 10))
    assert found.table["probability"].sum() == pytest.approx(found.q) and found.selected == ["x6"]
    assert "x6" in found.summary().facts["Selected"]
    assert_allclose([bar.get_width() for bar in found.plot(top=3).patches], found.table["probability"][:3])


def test_neither_threads_nor_the_order_of_the_rows_matter():
    data = frame()
    want = ss.coxnet_stability(FORMULA, data, q=5, n_pairs=5, n_jobs=1).table
    pd.testing.assert_frame_equal(ss.coxnet_stability(FORMULA, data[::-1], q=5, n_pairs=5, n_jobs=2).table, want)


def test_weights_reach_the_fits():
    data = frame(400)
    data.loc[200:, ["x0", "x1"]] = data.loc[200:, ["x1", "x0"]].to_numpy(copy=True)
    for weight, wanted in [(0.01, "x0"), (100, "x1")]:
        weights = np.where(data.index < 200, 1, weight)
        assert set(ss.coxnet_stability(FORMULA, data, n_pairs=5, weights=weights).selected) == {wanted, "x6"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 0.5}, "above 0.5"),
        ({"q": 12}, "from 1 to 11"),
        ({"q": 2, "false_selections": 1}, "not both"),
        ({"false_selections": 0.1}, "at least 0.167"),
        ({"alpha": 0}, "ridge"),
        ({"formula": "Surv(time, event) ~ x0"}, "at least two"),
        ({"data": frame().assign(event=np.arange(150) == 3)}, "too few events"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.coxnet_stability(**{"formula": FORMULA, "data": frame()} | options)
