"""survrnn: gaps from a log, what it learns, its expectations, and a backtest that nothing later can reach."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import exp1
from scipy.stats import lognorm
from test_saving import rewrite

import survstat as ss
from survstat.nn import backtest_returns, simulate_visits, survrnn

QUICK = {"user": "user", "time": "time", "epochs": 2, "hidden": 4, "verbose": None}
START = pd.Timestamp("2024-09-01")


def quick(formula, data, **options):
    return survrnn(formula, data, **QUICK | options)


def risk(fit, data=None):
    return fit.predict(data, "risk").to_numpy()


@pytest.fixture(scope="module")
def log():
    return simulate_visits(40)


@pytest.fixture(scope="module")
def fit(log):
    return quick("~ rating", log, history=3)


@pytest.fixture(scope="module")
def backtest(log):
    return backtest_returns("~ ns(rating, df = 2)", log, start=START, **QUICK)


def test_it_learns_rates_from_earlier_sessions_and_the_shape():
    fit = quick("~ rating", simulate_visits(500), shape="shared", hidden=16, epochs=15, learning_rate=0.01)
    test = simulate_visits(200, seed=1)
    test["fitted"] = np.log(fit.curves(test).hazard(0)[:, 0])
    before, long = test.groupby("user").rating.shift(fill_value=0), test.groupby("user").time.diff().dt.days >= 30
    assert fit.shape == pytest.approx(-0.01, abs=0.002)
    assert np.std(test.fitted - test.log_rate) < 0.3 and abs(np.mean(test.fitted - test.log_rate)) < 0.1
    slopes = np.linalg.lstsq(np.c_[test.rating, before, long, np.ones(len(test))], test.fitted)[0]
    assert_allclose(slopes[:3], [1, 0.5, -0.5], atol=0.2)
    assert ss.evaluate(fit, test)["concordance"] > 0.73


def test_the_varying_shape_follows_the_features():
    random = np.random.default_rng(0)
    rising = np.arange(1200) % 2
    gaps = np.where(rising, np.log1p(50 * random.exponential(size=1200)), random.exponential(3, 1200))
    log = pd.DataFrame(
        {"user": np.tile(np.arange(1200), 2), "time": np.r_[np.zeros(1200), gaps], "x": np.tile(rising, 2)}
    )
    fit = quick("~ x", log, end=8, weights=np.repeat([1, 0], 1200), epochs=15, learning_rate=0.03)
    hazards = fit.curves(log[:2]).hazard([0, 1])
    assert fit.shape is None
    assert_allclose(np.log(hazards[:, 1] / hazards[:, 0]), [0, 1], atol=0.15)


def test_gaps_by_hand():
    log = pd.DataFrame(
        {
            "user": ["b", "a", "a", "a", None, "a", "b", "c"],
            "time": [2, 5, 1, 1, 3, 12, 4, 11],
            "length": [3, 9, 1, 2, 0, 0, 1, 0],
        }
    )
    fit = quick("~ 1", log, end=10)
    assert fit.predict(type="risk").index.tolist() == [("a", 1), ("a", 5), ("b", 2), ("b", 4)]
    assert (fit.response.time.tolist(), fit.response.event.tolist()) == ([4, 5, 2, 6], [True, False, True, False])
    assert (fit.n, fit.n_users, fit.counts.missing) == (4, 2, 1)
    assert quick("~ 1", log, end=10, duration="length").response.time.tolist() == [2, 0, 0, 5]
    risks = risk(fit, log)
    assert risks[2] == risks[3] and np.isnan(risks).tolist() == [k == 4 for k in range(8)]
    assert ss.evaluate(fit, log, metrics="concordance").attrs["n"] == 6


def test_censored_last_gaps_count():
    # Half return after 1; all are then watched until 10. With no shape, the rate is returns over exposure.
    log = {"user": [*range(20), *range(10)], "time": [0] * 20 + [1] * 10}
    fit = quick("~ 1", log, end=10, shape=0, validation=0, epochs=1, learning_rate=1e-9)
    assert_allclose(fit.curves().hazard(3), 10 / 200, rtol=1e-5)


def test_expected_gap_given_absence_is_the_closed_form(log):
    fit = quick("~ rating", log, end=START, shape=0.004)
    table = fit.forecast(log, START, horizon=np.inf, within=pd.Timedelta(days=30))
    last = log[log.time <= START].groupby("user").tail(1).sort_values("user")
    curves = fit.curves(log)[last.index]
    absence = ((START - last.time) / pd.Timedelta(days=1)).to_numpy()
    c = curves.hazard(0)[:, 0] / 0.004 * np.exp(0.004 * absence)
    assert fit.shape == pytest.approx(0.004) and table.last_seen.tolist() == last.time.tolist()
    assert_allclose(table.gap, absence + np.exp(c) * exp1(c) / 0.004, rtol=1e-6)
    assert_allclose(table.p_return, 1 - curves.conditional(absence).survival_at(absence + 30), rtol=1e-6)
    assert np.isfinite(fit.forecast(log, "2100-01-01").drop(columns="last_seen")).all(axis=None)


def test_a_falling_hazard_has_a_restricted_mean(log):
    fit = quick("~ rating", log, shape=-0.01)
    times = np.linspace(0, fit.horizon, 4001)
    assert_allclose(fit.forecast(log).wait, np.trapezoid(fit.wait_curves(log).survival(times), times), rtol=1e-3)
    assert np.isinf(fit.forecast(log, horizon=np.inf).wait).all() and "never return" in str(fit)


def test_a_prediction_owes_nothing_to_later_rows_or_other_users(fit, log):
    assert log.user.value_counts().max() > 4 * 3  # several stretches
    early = log[(log.time <= START) & (log.user % 2 == 0)]
    assert_allclose(risk(fit, early), risk(fit, log)[early.index], rtol=1e-12)
    assert ss.concordance(fit, log).c == pytest.approx(fit.concordance.c)


def test_history_is_read_across_stretches(fit):
    log = pd.DataFrame({"user": 0, "time": pd.date_range("2024", periods=9), "rating": 0.0})
    changed = risk(fit, log.assign(rating=np.eye(9)[0])) != risk(fit, log)
    assert changed.tolist() == [True] * 6 + [False] * 3


def test_nothing_leaks_from_the_window(backtest, log):
    later = log.time > START
    other = pd.concat([log[~later], log[later][::3].assign(rating=np.inf), log[later].assign(user=-1)])
    again = backtest_returns("~ ns(rating, df = 2)", other, start=START, **QUICK)
    pd.testing.assert_frame_equal(again.predictions, backtest.predictions, check_exact=True)
    assert not again.table.equals(backtest.table)


def test_the_four_metrics_by_brute_force(backtest, log):
    last = log[log.time <= START].groupby("user").time.max()
    back = log[log.time > START].groupby("user").time.min().reindex(last.index)
    returned, gap = back.notna().to_numpy(), ((back.fillna(log.time.max()) - last) / pd.Timedelta(days=1)).to_numpy()
    assert list(backtest.table) == ["absence", "Cox", "RNN-MSE", "survrnn"]
    for name, column in backtest.predictions.items():
        p = column.to_numpy()
        ordered = (p[:, None] < p) + (p[:, None] == p) / 2
        want = [
            np.sqrt(np.mean((p - gap)[returned] ** 2)),
            ordered[returned[:, None] & (gap[:, None] < gap)].mean(),
            ordered[np.ix_(returned, ~returned)].mean(),
            np.mean(p[~returned] >= gap[~returned]),
        ]
        assert_allclose(backtest.table[name], want)
        assert_allclose(backtest.score(column[::-1]), want)
    assert "non-returning recall" in str(backtest) and len(backtest.plot().lines) == 2
    assert ss.evaluate(backtest.response, backtest.curves).attrs["n"] == 40


def test_the_rmse_given_a_return_by_quadrature(backtest, log):
    times, returned = np.linspace(0, backtest.length, 4001), backtest.response.event
    density = backtest.curves.density(times)[returned]
    errors = np.trapezoid(times * density) / np.trapezoid(density) - backtest.response.time[returned]
    assert backtest.rmse_given_return == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    nobody = backtest_returns("~ 1", log, start="2025-01-01", end="2025-02-01", **QUICK)
    assert np.isnan(nobody.rmse_given_return) and "Told" not in str(nobody) and "Told" in str(backtest)


def test_the_baselines_learn():
    options = QUICK | {"epochs": 8, "hidden": 8, "learning_rate": 0.02}
    result = backtest_returns("~ rating", simulate_visits(300), start="2024-07-01", **options)
    table, waits = result.table, result.predictions.sub(result.absence, axis=0)
    scores = waits.apply(lambda wait: ss.concordance(result.response, -wait).c)
    assert scores["survrnn"] > scores["Cox"] > 0.65 and scores["absence"] == 0.5
    recent = result.absence < 10  # for the others, RNN-MSE is mostly just the absence
    assert ss.concordance(result.response[recent], -result.predictions["RNN-MSE"][recent]).c > 0.6
    assert table.loc["non-returning recall", "survrnn"] > 0.5 > table.loc["non-returning recall", "RNN-MSE"]


def test_the_form_of_the_log_does_not_matter(fit, log):
    seconds = (log.time - START).dt.total_seconds()
    for data in (
        log.assign(time=seconds),
        log.assign(time=log.time.astype(str)),
        log.assign(time=log.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        log.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(log),
    ):
        assert_allclose(risk(quick("~ . - log_rate", data, history=3)), risk(fit), rtol=1e-4)


def test_a_plain_date_is_read_in_the_logs_zone():
    log = pd.DataFrame({"user": 1, "time": pd.date_range("2024-01-01", periods=5, tz="Asia/Tokyo")})
    assert quick("~ 1", log, end="2024-01-03 12:00").response.time.tolist() == [1, 1, 0.5]


def test_a_plain_time_may_be_one_that_the_clocks_repeat_or_skip(fit):
    for day, now, hours in (("2024-11-03", "01:30", 1.5), ("2024-03-10", "02:30", 2)):
        log = pd.DataFrame({"user": 1, "time": [pd.Timestamp(day, tz="America/New_York")], "rating": 0})
        assert fit.forecast(log, f"{day} {now}").absence.item() == pytest.approx(hours / 24)


def test_seconds_are_not_taken_for_days(log):
    with pytest.raises(ss.InputError, match=r"most sessions last until .* pd\.to_timedelta"):
        quick("~ 1", log.assign(seconds=90), duration="seconds")
    assert quick("~ 1", log.assign(length=pd.Timedelta(seconds=90)), duration="length").horizon < 366


def test_a_missing_feature_keeps_its_session(fit, log):
    data = log.assign(rating=log.rating.mask(log.index % 5 == 0), page=np.where(log.index % 3, "home", None))
    other = quick("~ rating + is.na(page)", data)
    assert_array_equal(other.response.time, fit.response.time)
    assert np.isfinite(risk(other, data)).all() and np.isfinite(risk(fit, data)).all()


def test_subset_chooses_the_log(log):
    chosen = log.user < 30
    assert_array_equal(risk(quick("~ rating", log, subset=chosen)), risk(quick("~ rating", log[chosen])))


def test_importance_leaves_the_sessions_as_they_are(fit, log):
    data = log.assign(time=log.time.dt.floor("30D"))  # many rows to a session
    importance = ss.permutation_importance(fit, data, n_repeats=1)
    assert list(importance.table.index) == ["rating"] and importance.score == pytest.approx(ss.concordance(fit, data).c)
    alike = data.assign(rating=0.0)
    assert ss.permutation_importance(fit, alike, "anlp", n_repeats=1).table.importance.item() == 0


def test_saving(fit, log, tmp_path):
    fit.save(path := tmp_path / "fit")
    assert ss.load(path).forecast(log).equals(fit.forecast(log)) and ss.load(path).plot().lines
    sizes = {"hidden": 2048, "layers": 16, "dropout": 0, "history": 3, "shape": "shared"}
    for damage in ({"unit": 0}, {"sizes": sizes}, {"columns": {"user": 1, "time": 2, "duration": None}}):
        fit.save(path)
        rewrite(path, lambda document, damage=damage: document["fit"].update(damage))
        with pytest.raises(ss.ModelFileError):
            ss.load(path)


def test_ones_own_layer_is_passed_again(log, tmp_path):
    fit = quick("~ rating", log, network=torch.nn.GRU(4, 4, batch_first=True))
    fit.save(path := tmp_path / "fit")
    assert_array_equal(risk(ss.load(path, network=torch.nn.GRU(4, 4, batch_first=True)), log), risk(fit, log))
    with pytest.raises(ss.ModelFileError, match="network=module"):
        ss.load(path)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time) ~ rating", {}, "gaps between sessions are the response"),
        *((f"~ {name}(rating)", {}, f"does not support {name}") for name in ("strata", "offset", "cluster")),
        ("~ ratings", {}, "did you mean 'rating'"),
        ("~ 1", {"user": "users"}, "did you mean"),
        ("~ 1", {"user": "rating"}, "needs returns"),
        ("~ 1", {"end": 100}, "end must be a date"),
        ("~ 1", {"end": "2000"}, "end is before"),
        ("~ 1", {"duration": "rating"}, "from 0"),
        ("~ 1", {"shape": "rising"}, "shape"),
        ("~ 1", {"dist": "normal"}, "dist"),
        ("~ 1", {"dist": "lognormal", "shape": 0}, "shape is for"),
        ("~ 1", {"shape": 5}, "shape is per unit"),
        ("~ 1", {"network": torch.nn.LSTM(4, 2, batch_first=True, bidirectional=True)}, "later ones"),
        ("~ 1", {"network": torch.nn.LSTM(4, 4)}, "other users"),
        ("~ 1", {"network": torch.nn.LSTM(3, 4, batch_first=True)}, "network must map"),
    ],
)
def test_refusals(log, formula, options, message):
    with pytest.raises(ss.InputError, match=message):
        quick(formula, log, **options)


def test_refusals_after_the_fit(fit, log):
    with pytest.raises(ss.InputError, match="must hold dates"):
        fit.predict(log.assign(time=1.0))
    with pytest.raises(ss.InputError, match="start must lie within"):
        backtest_returns("~ 1", log, start="2030", **QUICK)


def renewals(draw, users=600, end=500):
    """A log whose gaps are independent draws."""
    random = np.random.default_rng(2)
    times = random.uniform(0, 100, (users, 1)) + draw(random, (users, 60)).cumsum(axis=1)
    return pd.DataFrame({"user": np.arange(users).repeat(60), "time": times.ravel()}).query(f"time < {end}")


def test_heavy_tailed_gaps_get_their_family_and_the_long_absent_their_chance():
    log = renewals(lambda random, size: random.lognormal(3, 1.5, size))
    fit = quick("~ 1", log)
    away = fit.forecast(log, within=100).query("absence > 150")
    gap = lognorm(1.5, scale=np.exp(3))
    assert fit.dist == "lognormal" and "log-normal" in str(fit)
    truth = 1 - gap.sf(away.absence + 100) / gap.sf(away.absence)
    assert away.p_return.mean() == pytest.approx(truth.mean(), rel=0.1)


def test_gaps_with_two_humps_get_pieces_and_callbacks_see_one_training():
    log = renewals(lambda random, size: random.choice([5, 60], size) * random.lognormal(0, 0.2, size), users=100)
    epochs = []
    fit = quick("~ 1", log, callbacks=epochs.append)
    assert fit.dist == "piecewise" and len(epochs) == 2
    assert_array_equal(risk(fit), risk(quick("~ 1", log)))


@pytest.mark.parametrize("dist", ["gompertz", "lognormal", "piecewise"])
def test_a_wait_is_the_rest_of_a_gap_in_every_family(log, dist, tmp_path):
    fit = quick("~ rating", log, dist=dist)
    table, waits = fit.forecast(log, within=30, horizon=200), fit.wait_curves(log)
    gaps = fit.curves(log)[log.sort_values(["user", "time"]).groupby("user").tail(1).index]
    absence, times = table.absence.to_numpy(), np.linspace(0, 200, 4001)
    assert_allclose(1 - table.p_return, gaps.survival_at(absence + 30) / gaps.survival_at(absence))
    assert_allclose(table.wait, np.trapezoid(waits.survival(times), times), rtol=1e-3)
    assert_allclose(waits.survival_at(waits.quantile([1e-4])[:, 0]), 1 - 1e-4)
    assert fit.forecast(log, "2100-01-01").notna().all(axis=None)
    fit.save(tmp_path / "fit")
    assert ss.load(tmp_path / "fit").forecast(log).equals(fit.forecast(log))


def test_the_dot_leaves_out_the_columns_that_arguments_name(log):
    data = log.drop(columns="log_rate").assign(w=2.0, keep=True, length=0.0).rename(columns={"user": "user id"})
    fit = quick("~ .", data, user="user id", duration="length", weights="w", subset="keep", dist="gompertz")
    assert fit.terms == ["rating"]
    assert fit.formula.startswith("~")


def test_the_returns_expected_of_a_long_log_owe_little_to_the_seed():
    log = renewals(lambda random, size: random.exponential(150, size), users=6000, end=400)
    users = log.user.nunique()
    for seed in range(3):
        fit = quick("~ 1", log, dist="piecewise", epochs=3, learning_rate=0.03, validation=0, seed=seed)
        assert fit.forecast(log, within=50).p_return.sum() == pytest.approx(-users * np.expm1(-50 / 150), rel=0.03)
