"""The mean cumulative function, against its definition and a process whose mean is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from state_histories import FORMULA, histories

import survstat as ss

RATES = np.array([[0.5, 0, 0.1], [0, 0, 0], [0, 0, 0]])  # "well" recurs, until "dead"
DATA = histories(40, rates=RATES, late=2, step=0.5)


def by_definition(data, weights, times):
    alive, mean, means = 1, 0, []
    for time in times:
        at_risk = weights @ ((data["start"] < time) & (time <= data["stop"]))
        mean = mean + alive * (weights @ ((data["stop"] == time) & (data["to"] == "well"))) / at_risk
        alive = alive * (1 - weights @ ((data["stop"] == time) & (data["to"] == "dead")) / at_risk)
        means.append(mean)
    return np.array(means)


def test_the_mean_and_its_variance_by_definition():
    data = DATA[DATA["id"] < 12]
    weights = 1 + data["id"].to_numpy() / 7
    table = ss.mcf(
        FORMULA + "1", data.sample(frac=1, random_state=0).eval("w = 1 + id / 7"), id="id", terminal="dead", weights="w"
    ).table
    nudged = [
        by_definition(data, weights * (1 + 1e-30j * (data["id"].to_numpy() == k)), table["time"]) for k in range(12)
    ]
    assert_allclose(table["mean"], by_definition(data, weights, table["time"]))
    assert_allclose(table["std_err"], np.sqrt((np.imag(nudged) ** 2).sum(axis=0)) * 1e30, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "truth"),
    [({"terminal": "dead"}, (1 - np.exp(-0.5)) / 0.1), ({"event": "well"}, 5.0)],
    ids=["dying", "alive"],
)
def test_the_bands_cover_when_subjects_differ(options, truth):
    """Half the subjects have the rate 0.1 and half 0.9, so that a Poisson variance would be too small."""
    halves = [histories(15_000, k, RATES * [[factor, 1, 1]]) for k, factor in enumerate((0.2, 1.8))]
    data = pd.concat([halves[0], halves[1].assign(id=halves[1]["id"] + 15_000)])
    data["g"] = np.random.default_rng(0).integers(200, size=30_000)[data["id"]]
    means = ss.mcf(FORMULA + "g", data, id="id", **options)
    table = means.at(5)
    assert abs(table["mean"].mean() - 0.5 * truth) < 0.04
    assert 0.91 <= ((table["lower"] < 0.5 * truth) & (0.5 * truth < table["upper"])).mean() <= 0.99


def test_the_order_index_and_dtypes_of_the_rows_do_not_matter():
    untidy = DATA.sample(frac=1, random_state=0).convert_dtypes().set_axis([0] * len(DATA))
    given = untidy.copy()
    got, want = (ss.mcf(FORMULA + "g", data, id="id", terminal="dead").table for data in (given, DATA))
    pd.testing.assert_frame_equal(got, want)
    pd.testing.assert_frame_equal(given, untidy)


def test_new_rows_get_their_groups_means_from_a_saved_fit_too(tmp_path):
    means = ss.mcf(FORMULA + "g", DATA, id="id", terminal="dead")
    means.save(tmp_path / "means")
    new = pd.DataFrame({"g": ["b", None, "a"]}, index=list("xyz"))
    for fit in (means, ss.load(tmp_path / "means")):
        pd.testing.assert_frame_equal(fit.table, means.table)
        got = fit.predict(new, times=[2, 4], se_fit=True)
        for key, column in {"fit": "mean", "se_fit": "std_err", "lower": "lower", "upper": "upper"}.items():
            assert_allclose(got[key][["z", "x"]].T.to_numpy().ravel(), means.at([2, 4])[column])
        assert got["fit"]["y"].isna().all() and fit.predict(new, "risk").isna().tolist() == [False, True, False]
        assert ss.concordance(fit, DATA).c == pytest.approx(means.concordance.c)
        assert fit.plot().has_data() and fit.predict(new[:0]).shape[1] == 0
        with pytest.raises(ss.InputError, match="no curves"):
            ss.evaluate(fit, DATA)


def test_residuals_are_those_of_a_cox_model_with_no_covariates():
    data = DATA.eval("w = 1 + id % 3")
    means = ss.mcf(FORMULA + "g", data, id="id", terminal="dead", weights="w")
    cox = ss.coxph("Surv(start, stop, to == 'well') ~ strata(g)", data, id="id", weights="w", ties="breslow")
    assert_allclose(means.residuals(), cox.residuals(), atol=1e-12)
    assert_allclose(means.predict(data, "expected"), cox.predict(type="expected"), atol=1e-12)
    assert_allclose(means.residuals(collapse=True), cox.residuals().groupby(data["id"]).sum(), atol=1e-12)


def test_differences_printing_and_the_plot():
    means = ss.mcf(FORMULA + "g", DATA.replace("a", "<a>"), id="id", terminal="dead")
    (a, b), errors = means.at(4)[["mean", "std_err"]].T.to_numpy()
    assert_allclose(means.difference(4)[["difference", "std_err", "ratio"]], [[b - a, np.hypot(*errors), b / a]])
    assert means.at(100)["mean"].isna().all()
    assert "g=&lt;a&gt;" in means._repr_html_() and "terminal" in str(means)
    line = means.plot().lines[1]
    assert_allclose(line.get_ydata()[1:], means.table.query("strata == 'g=b'")["mean"])


@pytest.mark.parametrize(
    ("formula", "data", "options", "words"),
    [
        (FORMULA + "1", DATA, {}, "say which end follow-up"),
        (FORMULA + "1", DATA, {"terminal": "gone"}, "terminal must be among dead, well"),
        (FORMULA + "1", DATA, {"terminal": "well"}, r"id \d+ has rows after its terminal event"),
        (FORMULA + "1", DATA, {"terminal": "dead", "event": "dead"}, "cannot be both"),
        (FORMULA + "1", DATA.assign(start=0), {"terminal": "dead"}, r"id \d+ has rows that overlap"),
        ("Surv(stop, to == 'well') ~ 1", DATA, {}, "start, stop"),
        ("Surv(start, stop, to == 'well') ~ 1", DATA, {"terminal": "dead"}, "categorical"),
    ],
)
def test_refusals(formula, data, options, words):
    with pytest.raises(ss.InputError, match=words):
        ss.mcf(formula, data, id="id", **options)


def test_dask_gets_the_means_at_the_fits_own_times():
    dd = pytest.importorskip("dask.dataframe")
    data = pd.DataFrame({"id": [1, 1, 2, 2], "t0": [0, 2, 0, 4], "t1": [2, 5, 4, 6], "status": [1, 1, 1, 0]})
    fit = ss.mcf("Surv(t0, t1, status) ~ id", data, id="id")
    pd.testing.assert_frame_equal(fit.predict(dd.from_pandas(data, npartitions=2)).compute(), fit.predict(data).T)
