"""recalibrate against simulations whose curves are known, and its likelihood against its definition."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from contract_models import MODELS, TIMES, simulated
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.optimize import approx_fprime
from state_histories import FORMULA, RECOVERY, histories

import survstat as ss
from survstat.losses.cell_hazards import cell_loss
from survstat.recalibration.correction import TERMS
from survstat.recalibration.grid import Outcomes
from survstat.recalibration.problem import CorrectionProblem

NEW = pd.DataFrame({"x": [-1.0, 0.0, 1.0]})
AT = np.array([2.0, 5.0, 10.0])
RIGHT = "Surv(time, event)"


def study(n, seed, effect=1.0, scale=10.0, shape=1.5, end=np.inf):
    """Weibull times, as each kind of response sees them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    true = scale * (rng.exponential(size=n) / np.exp(effect * x)) ** (1 / shape)
    stop = np.minimum(rng.exponential(25, n), end)
    visits = np.column_stack([np.full(n, -np.inf), rng.uniform(1, 5, (n, 5)).cumsum(axis=1), np.full(n, np.inf)])
    passed = (visits < true[:, None]).sum(axis=1)
    entry = rng.uniform(-4, 4, n).clip(0)
    rows = pd.DataFrame({"x": x, "time": np.minimum(true, stop), "event": true <= stop, "entry": entry})
    return rows.assign(true=true, t1=visits[np.arange(n), passed - 1], t2=visits[np.arange(n), passed])


def truth(times=AT):
    return np.exp(-np.exp(NEW.to_numpy()) * (times / 10) ** 1.5)


def error(fit, times=AT):
    return np.abs(fit.curves(NEW).survival(times) - truth(times)).max()


ELSEWHERE = study(3000, 0, effect=0.4, scale=18, shape=1)  # too timid, too low, and of the wrong shape


def test_the_likelihood_and_its_gradient_by_definition():
    scores = np.random.default_rng(0).normal(-1, 1, (2, 3, 3))
    spans = np.array([[0.5, 1.5, 2.25], [0, 2, 2], [0, 0.5, 0.5]])
    others = spans, np.array([1, -1, -1]), np.array([2.0, 1, 3]), np.array([0, 0, 1.5]), np.array([0.9, 0.6, 0.3])
    first, second, third = np.exp(scores).sum(axis=0)
    within = np.exp(scores[:, 0]) @ [0, 0.5, 0.25]
    want = 2 * (first @ [0.5, 0.5, 0] - np.log((1 - np.exp(-within.sum())) * within[1] / within.sum()))
    want += second[:2].sum() + 3 * third @ [0.5 + 1.5 * 0.45, 1.5 * 0.6, 1.5 * 0.3]
    gradient = scores.copy()
    assert cell_loss(gradient, *others) == pytest.approx(want)
    numerical = approx_fprime(scores.ravel(), lambda moved: cell_loss(moved.reshape(2, 3, 3).copy(), *others))
    assert_allclose((gradient * others[2][:, None]).ravel(), numerical, atol=1e-5)


def test_the_derivatives_in_the_coefficients():
    rng = np.random.default_rng(0)
    spans = np.sort(rng.uniform(0, 6, (40, 3)))
    outcomes = Outcomes(spans, rng.integers(-1, 2, 40), rng.uniform(1, 2, 40), np.zeros(40), np.ones(6))
    problem = CorrectionProblem(rng.exponential(0.3, (2, 40, 6)), outcomes)
    at = rng.normal(0, 0.1, 2 * len(TERMS))
    assert_allclose(problem.objective(at)[1], approx_fprime(at, lambda x: problem.objective(x)[0]), atol=1e-4)
    assert_allclose(problem.hessian(at), approx_fprime(at, lambda x: problem.objective(x)[1]), atol=1e-4)


@pytest.mark.parametrize("response", [RIGHT, "Surv(entry, time, event)", "Surv(t1, t2, type='interval2')"])
def test_it_mends_a_model_from_another_population(response):
    late = "entry < time" if "entry" in response else "x == x"
    fit = ss.survreg(f"{response} ~ x", ELSEWHERE.query(late))
    assert error(fit) > 0.2 > 0.03 > error(ss.recalibrate(fit, study(6000, 1).query(late)))


def test_times_in_whole_periods_bring_no_bias():
    def coarse(rows):
        """Events are seen at the end of their period, and the study closes after the second."""
        return rows.assign(time=4 * np.ceil(rows.true / 4).clip(upper=2), event=rows.true <= 8)

    mended = ss.recalibrate(ss.coxph(f"{RIGHT} ~ x", coarse(ELSEWHERE)), coarse(study(12_000, 1)))
    assert error(mended, np.array([4.0, 8.0])) < 0.015


def test_a_good_model_is_left_nearly_as_it_was_and_its_intervals_cover():
    fit = ss.survreg(f"{RIGHT} ~ x", study(50_000, 0))
    mended = [ss.recalibrate(fit, study(300, seed)) for seed in range(1, 41)]
    assert np.mean([error(each) for each in mended]) < 0.03
    assert (np.mean([(each.table.lower < 1) & (each.table.upper > 1) for each in mended], axis=0) >= 0.85).all()


def test_the_table_finds_the_level_and_the_slope():
    fit = ss.survreg(f"{RIGHT} ~ x", study(20_000, 0, effect=0.5, scale=10 * 2 ** (1 / 1.5)))
    assert_allclose(ss.recalibrate(fit, study(8000, 1)).table["estimate"], [2, 2], rtol=0.06)


def test_clusters_of_copies_do_not_narrow_the_intervals():
    fit = ss.coxph(f"{RIGHT} ~ x + cluster(id)", ELSEWHERE.reset_index(names="id"))
    rows = study(300, 1).reset_index(names="id")
    assert_allclose(ss.recalibrate(fit, pd.concat([rows] * 3)).table, ss.recalibrate(fit, rows).table, rtol=0.02)


def test_neither_split_rows_nor_the_scale_of_sampling_weights_matter():
    fit = ss.survreg("Surv(start, time, event) ~ x", ELSEWHERE.assign(start=0))
    rows = study(400, 1).assign(start=0)
    early = rows.assign(time=rows.time.clip(upper=3), event=rows.event & (rows.time <= 3))
    split = pd.concat([early, rows.query("time > 3").assign(start=3)])
    want = ss.recalibrate(fit, rows).curves(NEW).survival(AT)
    assert_allclose(ss.recalibrate(fit, split).curves(NEW).survival(AT), want, atol=0.005)
    assert_allclose(ss.recalibrate(fit, rows, weights=np.full(400, 250.5)).curves(NEW).survival(AT), want, atol=1e-6)


def test_a_short_follow_up_corrects_the_later_times_too():
    fit = ss.coxph(f"{RIGHT} ~ x", study(8000, 0, scale=16))
    mended = ss.recalibrate(fit, study(8000, 1, end=4))
    assert mended.follow_up == 4
    assert error(fit, np.array([15.0])) > 0.2 > 0.05 > error(mended, np.array([15.0]))


def test_a_hazard_of_zero_is_mended():
    training = pd.DataFrame({"x": [0, 1] * 50, "time": np.arange(1, 101) / 5, "event": [0, 1] * 50})
    fit = ss.survfit(f"{RIGHT} ~ x", training)
    mended = ss.recalibrate(fit, study(4000, 1, effect=0).assign(x=lambda d: (d.x > 0).astype(int)))
    assert_allclose(mended.curves({"x": [0, 1]}).survival(AT), truth()[[1, 1]], atol=0.05)


def competing(n, seed, effect, rate):
    """Relapse has the hazard 0.1 exp(effect x), and death the hazard `rate`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    times = rng.exponential(size=(3, n)) / [np.full(n, 0.05), 0.1 * np.exp(effect * x), np.full(n, rate)]
    cause = pd.Categorical.from_codes(times.argmin(axis=0), ["none", "relapse", "death"])
    return pd.DataFrame({"x": x, "time": times.min(axis=0), "cause": cause})


@pytest.mark.parametrize("options", [{}, {"cause": "relapse"}], ids=["coxph", "crr"])
def test_each_cause_is_mended(options):
    fit = (ss.crr if options else ss.coxph)("Surv(time, cause) ~ x", competing(1000, 0, 0.3, 0.02), **options)
    mended = ss.recalibrate(fit, competing(5000, 1, 0.8, 0.1))
    relapse = 0.1 * np.exp(0.8 * NEW.to_numpy())
    any_event = -np.expm1(-(relapse + 0.1) * AT)
    for cause, rate in list({"relapse": relapse, "death": 0.1}.items())[: 1 if options else 2]:
        want = any_event * rate / (relapse + 0.1)
        before, after = (np.abs(each.curves(NEW).incidence(AT, cause) - want).max() for each in (fit, mended))
        assert before > 0.15 > 0.03 > after
    assert mended.curves(NEW).subdistribution == bool(options)
    assert ss.calibration(mended, competing(2000, 2, 0.8, 0.1), 5, cause="relapse").test.pvalue > 0.01
    assert mended.plot(cause="relapse").has_data() and len(mended.table) == (2 if options else 4)


def test_a_multi_state_model_is_mended_in_its_time_to_absorption():
    formula = FORMULA.replace("to,", "factor(to, levels = c('none', 'well', 'ill', 'dead')),") + "g"
    fit = ss.coxph(formula, histories(500, 0, RECOVERY / 2), id="id", istate="from")
    mended = ss.recalibrate(fit, histories(3000, 1))
    want = expm(5 * (RECOVERY - np.diag(RECOVERY.sum(axis=1))))[0, 2]
    assert_allclose(mended.curves({"g": ["a", "b"]}).incidence(5, "dead"), want, atol=0.03)


@pytest.mark.parametrize("model", [m for m in MODELS if m.has_curves and not m.shown], ids=lambda model: model.name)
def test_it_takes_every_fit_and_saves_it(model, tmp_path):
    fit = replace(model, options=model.options | model.if_taken(epochs=2)).fit(model.data(120))
    new = model.data(30, 1)
    for verb in (ss.recalibrate, ss.conformal):
        corrected = verb(fit, model.data(120, 2))
        loaded = model.reopened(corrected, tmp_path / "fit")
        assert np.isfinite(corrected.curves().survival(TIMES)).all() and corrected.n == 120
        assert_allclose(loaded.predict(new), corrected.predict(new), rtol=1e-6)
        assert str(loaded) == str(corrected)


def test_the_plot_shows_each_row_before_and_after(tmp_path):
    fit = ss.coxph(f"{RIGHT} ~ x", ELSEWHERE)
    ss.recalibrate(fit, study(300, 1)).save(tmp_path / "fit")
    loaded = ss.load(tmp_path / "fit")
    points = loaded.plot(times=5, data=NEW).lines[-1].get_xydata()
    assert_allclose(points, np.hstack([each.curves(NEW).incidence(5) for each in (fit, loaded)]))
    with pytest.raises(ss.InputError, match="give data="):
        loaded.plot()


def test_the_training_rows_get_a_warning():
    with pytest.warns(ss.DataWarning, match="rows that the fit was made from"):
        ss.recalibrate(ss.coxph(f"{RIGHT} ~ x", ELSEWHERE), ELSEWHERE[::-1])
    with pytest.warns(ss.DataWarning, match="rows that the fit was made from"):
        ss.conformal(ss.recalibrate(ss.coxph(f"{RIGHT} ~ x", ELSEWHERE), study(100, 1)), ELSEWHERE)


@pytest.mark.parametrize("verb", [ss.recalibrate, ss.conformal])
def test_so_do_some_of_them_among_others(verb):
    fit = ss.coxph(f"{RIGHT} ~ ns(x, df = 2)", ELSEWHERE, weights=1 + (ELSEWHERE.x > 0))
    with pytest.warns(ss.DataWarning, match=r"made from.*\(40 of 240 "):
        verb(fit, pd.concat([ELSEWHERE[:40], study(200, 77)]))


def test_rows_that_look_alike_by_chance_get_none():
    train, held_out = (study(300, seed).round().assign(time=lambda rows: rows.time + 1) for seed in (77, 78))
    ss.recalibrate(ss.coxph(f"{RIGHT} ~ x", train), held_out)


def test_a_newly_missing_value_is_warned_of_once():
    fit = ss.survtree("Surv(time, event) ~ a + b", simulated())
    with pytest.warns(ss.UnseenValueWarning) as caught:
        ss.recalibrate(fit, simulated(seed=1).assign(b=None))
    assert len(caught) == 1


def test_adjusted_risks_and_ratios_are_those_of_the_mended_curves():
    data = simulated(seed=1)
    fit = ss.recalibrate(ss.coxph("Surv(time, event) ~ a + g", simulated()), data)
    with pytest.warns(ss.DataWarning, match=r"no errors.*recalibrated"):
        adjusted = ss.standardize(fit, data, "g", 5).table
    assert_allclose(adjusted["risk"], [fit.curves(data.assign(g=g)).incidence(5).mean() for g in "pqr"])
    with pytest.warns(ss.DataWarning, match=r"no errors.*recalibrated"):
        ratio = fit.contrast({"g": "q", "a": 0}, {"g": "p"}, times=5)
    assert_allclose(ratio["ratio"], np.divide(*fit.curves({"g": ["q", "p"], "a": 0}).cumhaz(5)))
    assert adjusted["se"].isna().all() and ratio["se"].isna().all()


def test_refusals():
    fit = ss.coxph(f"{RIGHT} ~ x", ELSEWHERE)
    rows = simulated()
    calls = {
        "at least 10 events": (fit, study(8, 1)),
        "needs data": (fit, None),
        "must be a survstat fit": ("fit", study(50, 1)),
        "not negative": (fit, study(50, 1).eval("time = time - 3")),
        "no curves": (ss.clogit("event ~ a + strata(b)", rows), rows),
        "delayed entry": (ss.crr("Surv(start, time, cause) ~ a", rows, cause="death"), simulated(seed=1)),
    }
    for words, arguments in calls.items():
        with pytest.raises(ss.InputError, match=words):
            ss.recalibrate(*arguments)
