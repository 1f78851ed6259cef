"""cox_zph of a fit with sampling weights or clusters."""

import numpy as np
import pandas as pd
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose

import survstat as ss
from survstat.plots.cox import smooth


def proportional(random, n):
    x = random.normal(size=n)
    true, stop = random.exponential(size=n) / np.exp(x / 2), random.exponential(3, n)
    return pd.DataFrame({"time": np.minimum(true, stop), "status": true <= stop, "x": x, "id": np.arange(n)})


@pytest.mark.parametrize("design", ["weights", "clusters"])
def test_the_size_of_the_test_and_the_coverage_of_the_band(design):
    random = np.random.default_rng(1)
    rejected, covered = [], []
    for _ in range(120):
        data = proportional(random, 300)
        if design == "weights":
            fit = ss.coxph("Surv(time, status) ~ x", data, weights=random.uniform(10, 30, len(data)))
        else:
            fit = ss.coxph("Surv(time, status) ~ x + cluster(id)", data.loc[data.index.repeat(1 + data.id % 5)])
        zph = ss.cox_zph(fit)
        rejected.append(zph.table.p["x"] < 0.05)
        _, fitted, error = smooth(zph.x, zph.y["x"].to_numpy(), 4, lambda b, z=zph: z._robust.covariance(0, b))
        covered.append(np.abs(fitted - 0.5) < 1.96 * error)
    assert 0.01 < np.mean(rejected) < 0.11
    assert 0.91 < np.mean(covered) < 0.98


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_it_is_the_robust_score_test_on_split_rows(ties):
    data = simulated(120, tied=True).assign(w=lambda d: d.w + d.b / 3)
    fit = ss.coxph("Surv(time, event) ~ a + g + cluster(family)", data, weights="w", ties=ties)
    split = ss.survsplit("Surv(time, event) ~ .", data.drop(columns="start"), np.unique(data.time))
    split["now"] = split.time
    larger = ss.coxph(
        "Surv(tstart, time, event) ~ a + g + I(a * now) + cluster(family)",
        split,
        weights="w",
        ties=ties,
        init=fit.coef,
        maxit=0,
    )
    influence = larger.residuals("dfbeta", collapse=True).iloc[:, -1]
    assert_allclose(ss.cox_zph(fit, "identity").table.chisq["a"], influence.sum() ** 2 / (influence**2).sum(), 1e-5)


def test_the_scale_of_sampling_weights_does_not_matter():
    data = simulated()
    results = [ss.cox_zph(ss.coxph("Surv(time, event) ~ a + g", data, weights=data.w * k)) for k in (0.3, 20.5)]
    assert_allclose(results[0].table, results[1].table, rtol=1e-5)
    assert_allclose(results[0].y, results[1].y, atol=1e-5)
    bands = [zph.plot(var="a").collections[0].get_paths()[0].vertices for zph in results]
    assert_allclose(*bands, atol=1e-5)
    assert "robust" in str(results[0])


def test_coded_columns_give_what_dense_ones_do():
    data = simulated(600).assign(many=lambda d: (d.family % 40).map("m{:02}".format))
    dummies = pd.get_dummies(data.many, prefix="m", drop_first=True, dtype=float)
    coded = ss.coxph("Surv(time, event) ~ a + many", data, robust=True)
    dense = ss.coxph("Surv(time, event) ~ .", data[["time", "event", "a"]].join(dummies), robust=True)
    assert_allclose(ss.cox_zph(coded, terms=False).table, ss.cox_zph(dense, terms=False).table, rtol=1e-3, atol=1e-5)
