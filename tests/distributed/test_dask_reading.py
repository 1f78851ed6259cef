"""Frames that Dask computes differently each time, and times whose ties no one partition shows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_data import assert_same_regression, simulate
from numpy.testing import assert_allclose

import survstat as ss
from survstat.distributed import tallies

FORMULA = "Surv(time, status) ~ scale(x) + z + arm"


def cv_loss(data, formula=FORMULA):
    return ss.mtlr_cv(formula, data, C1_vec=[0.1], nfolds=2, nintervals=4, verbose=None).avg_loss


def test_rows_that_come_in_another_order_each_time():
    data = simulate(600)
    reads = []

    def shuffled(part):
        reads.append(len(part))
        return part.sample(frac=1, random_state=len(reads))

    plain = dd.from_pandas(data, 3)
    assert_allclose(cv_loss(plain.map_partitions(shuffled, meta=plain.head(0))), cv_loss(data), rtol=1e-5)
    assert reads == [200] * 3


def test_a_filter_on_parquet(tmp_path):
    data = simulate(600)
    dd.from_pandas(data, 12).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    assert_allclose(cv_loss(lazy[lazy.x > -1]), cv_loss(data[data.x > -1]), rtol=1e-5)


CHANGES = {
    "rounding": lambda times, row: (times + 50 + row / 7) - (50 + row / 7),
    "origin": lambda times, row: times + 1.7e9,
    "unit": lambda times, row: times * 1e-12,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_rounding_origin_unit_and_outlier(monkeypatch, change):
    monkeypatch.setattr(tallies, "_FEW_STEPS", 0)
    data = simulate(400)
    data.loc[data.index[data.status == 0][0], "month"] = 1e10
    other = data.assign(**{name: change(data[name], np.arange(400)) for name in ("start_month", "month")})
    lazy = dd.from_pandas(other, 7)
    for response in ("Surv(month, status)", "Surv(start_month, month, status)"):
        fit, truth = (ss.coxph(f"{response} ~ x + z", d) for d in (lazy, data))
        assert_allclose([fit.coef, fit.se], [truth.coef, truth.se], atol=1e-6)
        found, truth = (ss.survfit(f"{response} ~ arm", d).to_frame()[["n_risk", "surv"]] for d in (lazy, data))
        pd.testing.assert_frame_equal(found, truth)


def test_bins_do_not_part_times_that_differ_by_rounding():
    data = simulate(400)
    lazy = dd.from_pandas(data.assign(month=CHANGES["rounding"](data.month, np.arange(400))), 3)
    formula = "Surv(month, status) ~ scale(x) + z"
    assert_allclose(cv_loss(lazy, formula), cv_loss(data, formula), rtol=1e-5)
    assert_same_regression(*(ss.survreg(formula, d, dist="piecewise") for d in (lazy, data)))
