"""One design for all partitions, and what is refused."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_data import assert_same_regression, awkward, from_parts, simulate
from numpy.testing import assert_allclose

import survstat as ss
from survstat.distributed import formula_state
from survstat.fitting.frames import open_frames
from survstat.formula.options import FrameOptions

pytestmark = pytest.mark.usefixtures("serial")


def read(formula, data, **options):
    """The design, as it would be saved, and the matrix and the events of the rows used."""
    with open_frames(
        formula, data, FrameOptions(fitter="test", specials=("strata",), merge_ties=False, **options)
    ) as frames:
        x, event = zip(*frames.parts.gather(lambda frame: (frame.x, frame.y.event)), strict=True)
        return frames.design, np.concatenate(x), np.concatenate(event)


@pytest.mark.parametrize(
    "right",
    [
        "factor(site) * relevel(arm, 'c') + C(site, contr.sum) + ifelse(z > 2, arm, 'low')",
        "scale(x) + center(u) + poly(z, 3) + I(z / sd(z) - np.std(u) + var(x)) + I(u > mean(u))",
        "ns(z, 3) + bs(x, 5) + cut(u, 3) + cut(z, quantile(z), include.lowest = TRUE)",
        "scale(as.numeric(factor(site))) + factor(u > median(scale(z)) / 2) + interaction(arm, site, drop = TRUE)",
        "x:strata(arm) + strata(site, z > 2) + addNA(factor(x > 0))",
        ". - month - low - high - cause - start - start_month",
    ],
)
def test_the_design_is_that_of_all_rows(both, right):
    (truth, x, _), (design, found, _) = (read(f"Surv(time, status) ~ {right}", d, weights="w") for d in both)
    assert (design.names, design.codings, design.strata_levels) == (truth.names, truth.codings, truth.strata_levels)
    assert design.right.levels == truth.right.levels and design.variables == truth.variables
    assert_allclose(found, x, atol=1e-10)


def test_quantiles_of_many_rows_are_close_and_owe_nothing_to_the_order(monkeypatch):
    monkeypatch.setattr(formula_state, "_QUANTILES", 2000)
    data = simulate(20_000).sort_values("z")
    parts, formula = [data[:3000], data[3000:15_000], data[15_000:]], "Surv(time, status) ~ ns(z, 4)"
    a, b, truth = (
        read(formula, d)[0].right.numbers["ns(z, 4)"] for d in (*map(from_parts, (parts, parts[::-1])), data)
    )
    assert np.array_equal(a["knots"], b["knots"]) and np.array_equal(a["boundary"], truth["boundary"])
    assert_allclose(a["knots"], truth["knots"], rtol=0.002)


def test_a_partition_of_ones_is_censored_if_the_status_is_1_and_2(both):
    data, lazy = both
    assert np.array_equal(read("Surv(time, status + 1) ~ z", lazy)[2], data["status"] == 1)


@pytest.mark.parametrize("order", [1, -1])
def test_unknown_categories(order):
    data = simulate(300)
    parts = [data[data["site"] == 33], data[data["site"] < 33]][::order]
    lazy = from_parts(parts).astype({"site": "category"})
    assert not lazy["site"].cat.known
    assert read("Surv(time, status) ~ site", lazy)[0].xlevels == {"site": ["2", "10", "33"]}

    declared = [part.assign(arm=pd.Categorical(part["arm"], ["c", "none", "A", "b"])) for part in parts]
    lazy = from_parts(declared)
    design = read("Surv(time, status) ~ arm", lazy.assign(arm=lazy["arm"].cat.as_unknown()))[0]
    assert design.xlevels == {"arm": ["c", "none", "A", "b"]} and design.codings["arm"].empty == ("none",)


def test_a_partition_with_nothing_usable():
    data = simulate(300).astype({"arm": "string"})
    data.loc[:49, "arm"] = pd.NA
    formula = "Surv(time, status) ~ x + relevel(arm, 'b')"
    assert_same_regression(ss.coxph(formula, from_parts([data[:50], data[50:]])), ss.coxph(formula, data))


def test_parquet_with_series_for_weights_and_subset_and_a_function(tmp_path):
    data, formula = simulate(400), "Surv(time, status) ~ twice(x) + ns(z, knots = k) + arm"
    dd.from_pandas(data, 3).to_parquet(tmp_path)
    lazy, env = dd.read_parquet(tmp_path), {"twice": lambda x: 2 * x, "k": [1, 2], "unused": tmp_path}
    fit, truth = (ss.survreg(formula, d, weights=d["w"] * 2, subset=d["site"] > 2, env=env) for d in (lazy, data))
    assert_same_regression(fit, truth)
    assert_allclose(fit.predict(lazy).compute(), truth.predict(data), rtol=1e-6)


def test_local_threads_give_the_fit_in_memory(both):
    data, lazy = both
    with dask.config.set(scheduler="threads"):
        fit = ss.coxph("Surv(start, time, status) ~ x + arm", lazy, n_jobs=2)
    assert_same_regression(fit, ss.coxph("Surv(start, time, status) ~ x + arm", data))


def test_errors_and_warnings_reach_the_caller():
    data = simulate(200)
    with pytest.raises(ss.InputError, match=r"in partition 1, x is infinite in row 20 \(index 120\)"):
        ss.coxph("Surv(time, status) ~ x", dd.from_pandas(data.assign(x=data["z"].mask(data.index == 120, np.inf)), 2))
    with pytest.raises(ss.InputError, match=r"negative .* in row 150"):
        ss.mtlr("Surv(time, status) ~ z", dd.from_pandas(data.assign(time=data["time"].mask(data.index == 150, -1)), 2))
    with pytest.warns(ss.DataWarning, match="never at risk") as caught:
        ss.survfit("Surv(pmin(time, 1), time, status) ~ 1", dd.from_pandas(data, 2))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("fitter", "formula", "options", "message"),
    [
        (ss.coxph, "Surv(month, status) ~ x", {"ties": "exact"}, "ties='exact' with a Dask"),
        (ss.coxph, "Surv(low, high, type='interval2') ~ x", {}, "interval-censored rows with a Dask"),
        (ss.coxph, "Surv(time, factor(cause)) ~ x", {}, "competing risks"),
        (ss.coxph, "Surv(time, status) ~ x", {"weights": np.ones(900)}, "weights must be a column's name"),
        (ss.coxph, "Surv(time, status) ~ v", {"env": {"v": np.ones(900)}}, "v in env"),
        (ss.coxph, "Surv(time, status) ~ nothing", {}, "'nothing', which is not a column of data"),
        (ss.coxph, "Surv(time, status) ~ factor(id)", {}, "over 100 levels"),
        (ss.coxph, "Surv(time, status) ~ I(x * NA)", {}, "no rows are left"),
        (ss.coxph, "Surv(time, status) ~ ifelse(status, z, NA)", {}, "missing in every censored row"),
        (ss.coxph, "Surv(ifelse(status, time, NA), status) ~ z", {}, "missing in every row that is censored"),
        (ss.survreg, "Surv(time, 0 * status) ~ x", {}, "no events"),
        (ss.mtlr, "Surv(time, cause, type='mstate') ~ x", {}, "mstate"),
        (ss.mtlr_cv, "Surv(time, status) ~ x", {"groups": "id"}, "groups with a Dask"),
        (ss.survfit, "Surv(time, status) ~ 1", {"id": "id"}, "id= with a Dask"),
        (ss.survfit, "Surv(time, status) ~ cluster(id)", {}, r"cluster\(\) with a Dask"),
        (ss.survfit, "Surv(low, high, type='interval2') ~ 1", {}, "interval-censored"),
        (ss.survfit, "Surv(time, factor(cause)) ~ 1", {}, "competing risks"),
        (ss.survfit, "Surv(start, time, status) ~ 1", {"robust": True}, "delayed entry"),
    ],
)
def test_refusals(both, monkeypatch, fitter, formula, options, message):
    monkeypatch.setattr(formula_state, "MOST_LEVELS", 100)
    with pytest.raises(ss.InputError, match=message):
        fitter(formula, both[1], **options)


def test_everything_else_needs_the_data_in_memory():
    data, formula = simulate(200), "Surv(time, status) ~ z"
    lazy, fit = (
        dd.from_pandas(data, 2).map_partitions(lambda _: pytest.fail("loaded"), meta=data),
        ss.coxph(formula, data),
    )
    fitters = (ss.coxnet, ss.coxnet_cv, ss.aftrank, ss.propodds, ss.survdiff)
    for call in (
        *(lambda fitter=fitter: fitter(formula, lazy) for fitter in fitters),
        lambda: ss.crr(formula, lazy, cause=1),
        lambda: ss.cross_validate(ss.coxph, formula, lazy),
        lambda: ss.bootstrap_curves(ss.coxph, formula, lazy, data),
        lambda: ss.evaluate(fit, lazy),
        lambda: fit.curves(lazy),
        lambda: ss.Surv(lazy["time"], lazy["status"]),
        lambda: ss.coxph(formula, data, weights=lazy["w"]),
        lambda: ss.coxph(formula, {name: lazy[name] for name in data}),
        lambda: ss.concordance(fit.response, lazy["z"]),
        lambda: ss.create_folds(data["time"], lazy["status"], 2),
    ):
        with pytest.raises(ss.InputError, match="needs the data in memory"):
            call()


@pytest.mark.parametrize("fitter", [ss.mtlr, ss.coxph, ss.survreg, ss.survfit])
def test_a_fit_prints_plots_predicts_and_saves(fitter, tmp_path):
    data, lazy = awkward(simulate(300))
    fit, truth = (fitter("Surv(time, status) ~ arm", d) for d in (lazy, data))
    assert str(fit) == str(truth) and fit.plot().has_data()
    fit.save(tmp_path / "fit")
    loaded = ss.load(tmp_path / "fit")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.predict(data, "survivalcurve"), truth.predict(data, "survivalcurve"), atol=1e-6)
    with pytest.raises(ss.InputError, match=r"a fit from Dask .* give newdata"):
        fit.predict()


@pytest.mark.parametrize(
    ("fitter", "options"),
    [
        (ss.mtlr, {}),
        (ss.mtlr, {"type": "prob_event"}),
        (ss.coxph, {"type": "terms", "se_fit": True}),
        (ss.coxph, {"type": "expected"}),
        (ss.survreg, {"type": "quantile"}),
        (ss.survfit, {"type": "prob_times", "times": [1, 5]}),
        (ss.survfit, {}),
        (ss.coxnet, {"type": "risk"}),
        (ss.aftrank, {"type": "median_time"}),
        (ss.propodds, {"type": "mean_time"}),
    ],
)
@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_predictions_are_lazy(fitter, options):
    (data, lazy), loads = awkward(simulate(200)), []
    fit = fitter("Surv(time, status) ~ arm + site" + " + x" * (fitter is not ss.survfit), data)
    found = fit.predict(lazy.map_partitions(lambda part: loads.append(1) or part, meta=data), **options)
    truth = fit.predict(data, **options)
    assert dask.is_dask_collection(found) and not loads
    truth = truth if truth.index.equals(data.index) else truth.T
    pd.testing.assert_frame_equal(pd.DataFrame(found.compute()), pd.DataFrame(truth))
    with pytest.raises(ss.InputError, match="'arm'"):
        fit.predict(lazy.drop(columns="arm"), **options)


def test_a_users_sessions_are_brought_together_for_prediction():
    from survstat.nn import survrnn

    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": rng.integers(0, 9, 90), "t": rng.uniform(0, 100, 90), "z": rng.normal(size=90)})
    fit = survrnn("~ z", log, user="user", time="t", epochs=1, hidden=2)
    found = fit.predict(dd.from_pandas(log, 3), "risk").compute()
    assert_allclose(found.sort_index(), fit.predict(log, "risk"), rtol=1e-5)
