"""Splines and ridges in every regression: what they learn, report, draw, save and refuse."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from dask_data import awkward, simulate
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

import survstat as ss
from survstat.formula import model_frame
from survstat.formula.splines import spline_terms
from survstat.linear.penalty import TermPenalty
from survstat.results import archive

Y = "Surv(time, status) ~ "
GRID = pd.DataFrame({"x": np.linspace(-1.8, 1.8, 19), "z": 0.0})


def frame_of(formula, data):
    return model_frame(formula, data, fitter="coxph", penalties=True)


def wave(x):
    return 0.7 * np.sin(2 * x)


def world(n=1500, seed=0, effect=wave):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, n)
    z = random.normal(size=n)
    true = random.exponential(size=n) / np.exp(effect(x) + 0.3 * z)
    stop = random.exponential(5, n)
    time = np.minimum(true, stop)
    status = (true <= stop).astype(int)
    visit = np.floor(time * 4) / 4
    outcomes = {"time": time, "status": status, "t1": visit + 1e-3, "t2": np.where(status, visit + 0.251, np.nan)}
    cause = pd.Categorical.from_codes(status * (1 + (random.random(n) < 0.03)), ["none", "a", "b"])
    return pd.DataFrame({**outcomes, "cause": cause, "x": x, "z": z})


FITTERS = {
    "coxph": lambda terms, data: ss.coxph(Y + terms, data),
    "survreg": lambda terms, data: ss.survreg(Y + terms, data),
    "propodds": lambda terms, data: ss.propodds(Y + terms, data),
    "crr": lambda terms, data: ss.crr(f"Surv(time, cause) ~ {terms}", data, cause="a"),
    "intervals": lambda terms, data: ss.coxph(f"Surv(t1, t2, type = 'interval2') ~ {terms}", data),
}


def error_of(fit, effect=wave):
    return np.abs(fit.curves(GRID).survival([0.751])[:, 0] - np.exp(-0.751 * np.exp(effect(GRID.x)))).mean()


@pytest.mark.parametrize("term", ["s(x)", "pspline(x, df = 6)", "rcs(x, 6)"])
@pytest.mark.parametrize("fitter", FITTERS)
def test_every_regression_learns_reports_and_saves(fitter, term, tmp_path):
    fit = FITTERS[fitter](f"{term} + z", world())
    assert fit.converged and error_of(fit) < 0.04
    summary = fit.summary()
    assert summary.terms.index.tolist() == [term] and summary.terms.loc[term, "nonlinear_p"] < 1e-10
    assert_allclose(fit.wald_test(term), summary.terms.loc[term, ["chisq", "test_df"]])
    basis = [name for name, owner in zip(fit.design.names, fit.design.assign, strict=True) if owner == 0]
    assert "z" in summary.coefficients.index
    assert not any(name in text for name in basis for text in (str(summary), repr(fit), *summary.coefficients.index))
    fit.save(tmp_path / "fit")
    assert archive.read(tmp_path / "fit")[0]["version"] == 3
    for copy in (ss.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(summary)
        assert_allclose(copy.curves(GRID).survival([1]), fit.curves(GRID).survival([1]))


def test_mtlr_learns_a_bend_and_draws_it():
    fit = ss.mtlr(Y + "s(x) + z", world())
    assert error_of(fit) < 0.03
    smooth, others = fit.plot().figure.axes
    assert smooth.get_xlabel() == "x" and smooth.collections
    assert [text.get_text() for text in others.get_legend().get_texts()] == ["z, per SD"]


def test_s_is_straight_when_the_truth_is():
    data = world(seed=1, effect=lambda x: 0.5 * x)
    fit = ss.coxph(Y + "s(x) + z", data)
    line = fit.summary().terms.iloc[0]
    straight = ss.coxph(Y + "x + z", data)
    assert line["df"] < 1.002 and line["nonlinear_p"] == 1
    assert_allclose(line[["slope", "slope_se"]], [straight.coef["x"], straight.se["x"]], rtol=1e-3)


def test_s_maximises_the_marginal_likelihood():
    """With uncensored normal times of known scale, Laplace's approximation is exact."""
    random = np.random.default_rng(2)
    x = random.uniform(-2, 2, 200)
    y = 10 + wave(x) + random.normal(size=200)
    fit = ss.survreg("Surv(y) ~ s(x)", {"x": x, "y": y}, dist="gaussian", scale=1)
    columns = np.column_stack([np.ones(200), fit.design.apply({"x": x}).x])
    penalty = np.pad(fit.design.penalty.terms[0].matrix, (1, 0))

    def evidence(strength):
        hessian = columns.T @ columns + strength * penalty
        fitted = y @ columns @ np.linalg.solve(hessian, columns.T @ y)
        return fitted + 8 * np.log(strength) - np.linalg.slogdet(hessian)[1]

    chosen = fit.summary().terms["strength"].item()
    assert evidence(chosen) > max(evidence(chosen * 1.01), evidence(chosen / 1.01))


def test_the_penalty_of_s_is_its_roughness():
    x = np.random.default_rng(0).lognormal(size=100)
    (term,) = spline_terms(frame_of("Surv(x) ~ s(z, k = 6)", {"x": x, "z": x}).design)
    knots = np.quantile(x, np.linspace(0, 1, 6))
    grid = np.linspace(knots[0], knots[-1], 20_001)
    bends = CubicSpline(knots, term.spline.columns(knots), bc_type="natural")(grid, 2)
    roughness = np.trapezoid(bends[:, :, None] * bends[:, None], grid, axis=0) * np.ptp(x) ** 3
    assert_allclose(roughness, term.spline.penalty.matrix, rtol=1e-4, atol=1e-5 * roughness.max())


@given(st.integers(3, 12), st.integers(1, 5), st.integers(0, 100))
def test_pspline_has_the_b_splines_and_is_straight_beyond(pieces, degree, seed):
    x = np.random.default_rng(seed).uniform(-1, 2, 30)
    term = f"pspline(x, nterm = {pieces}, degree = {degree}, theta = 0.5, intercept = TRUE, Boundary.knots = c(0, 1))"
    splines = BSpline(np.arange(-degree, pieces + degree + 1) / pieces, np.eye(pieces + degree), degree)
    inside = x.clip(0, 1)
    want = splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)
    assert_allclose(frame_of(f"Surv(t) ~ {term}", {"x": x, "t": x + 2}).x, want, atol=1e-10)


def test_degrees_of_freedom_are_grays(lung):
    fit = ss.coxph(Y + "ph.ecog + pspline(age, 3) + ridge(sex, wt.loss, theta = 2)", lung)
    covariance = fit.vcov.to_numpy()
    sampling = covariance - covariance @ fit._penalty.added_to(np.zeros_like(covariance)) @ covariance
    blocks = [np.ix_(term.positions, term.positions) for term in fit._penalty.terms]
    want = [np.linalg.solve(covariance[own], sampling[own]).trace() for own in blocks]
    assert_allclose(fit.summary().terms["df"], want)
    assert_allclose(want[0], 3, atol=1e-3)


def test_restricted_splines_agree_whatever_their_basis(lung):
    fits = [
        ss.coxph(Y + term, lung)
        for term in ("rcs(age, c(45, 55, 65, 75))", "nsk(age, knots = c(55, 65), Boundary.knots = c(45, 75))")
    ]
    first, second = (fit.summary().terms.iloc[0] for fit in fits)
    assert_allclose(first, second, rtol=1e-5)
    assert_allclose(first["nonlinear_chisq"], fits[0].wald_test(list(fits[0].coef.index[1:])).chisq)
    heights = fits[1].predict({"age": [45, 55, 65, 75]})
    assert_allclose(heights[1:] - heights[0], fits[1].coef)


def test_bands_cover_and_tests_keep_their_level():
    covered = []
    rejected = []
    for seed in range(40):
        fit = ss.coxph(Y + "s(x)", world(400, seed))
        terms = fit.predict(GRID, se_fit=True, reference="sample")
        covered.append(np.abs(terms["fit"] - wave(GRID.x)) < 1.96 * terms["se_fit"])
        null = world(400, seed, lambda x: 0 * x)
        fits = [ss.coxph(Y + "pspline(exp(x))", null, robust=robust) for robust in (False, True)]
        tests = [fits[0].score_test.pvalue, ss.cox_zph(fits[0]).table["p"].iloc[0]]
        rejected.append(np.array([*tests, *(each.summary().terms["nonlinear_p"].item() for each in fits)]) < 0.05)
    assert np.mean(covered) > 0.92
    assert (np.mean(rejected, axis=0) <= 0.1).all()


def test_cox_zph_finds_a_bend_that_fades_in_any_unit_of_time():
    data = world()
    late = data.time > 0.4
    data.loc[late, "time"] = 0.4 + np.random.default_rng(1).exponential(size=late.sum())
    tables = [
        ss.cox_zph(ss.coxph(Y + "pspline(x)", data.assign(time=data.time * unit)), transform="identity").table
        for unit in (1, 1000)
    ]
    assert tables[0]["p"].iloc[0] < 0.01 and abs(tables[0]["df"].iloc[0] - 4) < 0.3
    assert_allclose(*tables, rtol=1e-5)


def test_anova_adds_each_terms_effective_df(lung):
    fit = ss.coxph(Y + "pspline(age, 3) + sex", lung)
    table = ss.anova(fit)
    assert_allclose(table["df"][1:], [3, 1], atol=1e-3)
    assert_allclose(table["loglik"].iloc[1], ss.coxph(Y + "pspline(age, 3)", lung).loglik)


def test_the_plot_is_the_terms_prediction_with_its_band(lung):
    fit = ss.coxph(Y + "pspline(age) + rcs(wt.loss, 3) + sex", lung)
    first, second, forest = fit.plot().figure.axes
    assert (first.get_xlabel(), second.get_xlabel()) == ("age", "wt.loss")
    assert [label.get_text() for label in forest.get_yticklabels()] == ["sex"]
    x, ratio = first.lines[0].get_data()
    want = fit.predict({"age": x, "wt.loss": 0 * x, "sex": 0 * x}, "terms", se_fit=True)
    assert_allclose(np.log(ratio), want["fit"]["pspline(age)"], atol=1e-10)
    highest = np.log(first.collections[0].get_paths()[0].vertices[:, 1].max())
    assert_allclose(highest, (want["fit"] + 1.959964 * want["se_fit"])["pspline(age)"].max(), rtol=1e-6)
    ax = plt.subplots()[1]
    assert fit.plot(ax, term="wt.loss") is ax and ax.get_xlabel() == "wt.loss"
    with pytest.raises(ss.InputError, match="term="):
        fit.plot(ax)
    with pytest.raises(ss.InputError, match=r"pspline\(age\)"):
        fit.plot(term="sex")


@pytest.mark.parametrize("term", ["s(x)", "pspline(x)", "ridge(x, z)"])
def test_units_and_the_order_of_rows_do_not_matter(term):
    data = world(500)
    other = data.assign(x=(data.x * 1e7 + 1e9).astype("Float64")).sample(frac=1, random_state=0)
    assert_allclose(ss.coxph(Y + term, other).predict().sort_index(), ss.coxph(Y + term, data).predict(), atol=1e-5)


def test_one_huge_outlier_leaves_the_rest_of_the_curve():
    data = world()
    data.loc[0, "x"] = 1e6
    fit = ss.coxph(Y + "s(x, k = 16) + z", data)
    assert fit.converged and error_of(fit) < 0.04 and fit.design.penalty.terms[0].rank == 14
    with pytest.warns(ss.DataWarning, match="cannot give it 4"):
        ss.coxph(Y + "pspline(x)", data)


def test_the_rank_of_a_penalty_does_not_depend_on_its_columns_units():
    root = np.diff(np.eye(16), 2, axis=0) * np.logspace(0, 12, 16)
    assert TermPenalty("s", np.arange(16), root.T @ root).rank == 14


@pytest.mark.parametrize("term", ["s(x)", "pspline(x)", "rcs(x, 4)", "nsk(x, 3)", "ridge(x, z)"])
def test_folds_learn_their_own_knots(term):
    data = world(300)
    train = np.flatnonzero(data.x < 1)
    frame = frame_of(Y + term, data)
    assert_allclose(frame.relearnt(train).x, ss.coxph(Y + term, data.iloc[train]).design.apply(data).x)


def test_a_fold_keeps_the_columns_that_ties_and_boundaries_gave_the_fit(lung):
    frame = frame_of(Y + "rcs(pmax(wt.loss, 0), 7) + nsk(age, knots = c(50, 70))", lung)
    for train in (np.arange(0, len(frame), 5), np.flatnonzero(frame.x[:, 0] > 0)[:12]):
        fold = frame.relearnt(train)
        assert fold.x.shape == frame.x.shape and fold.complete.all()


def test_cross_validation_prefers_the_smooth():
    scores = [ss.cross_validate(ss.coxph, Y + term, world(400), nfolds=3) for term in ("s(x)", "x")]
    smooth, straight = (each.scores["concordance"].mean() for each in scores)
    assert smooth > straight + 0.03


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg])
def test_on_dask(fitter):
    data, parts = awkward(simulate(400))
    formula = Y + "s(z) + pspline(x, 3) + ridge(u, count) + nsk(w, knots = 1) + rcs(id, 3)"
    fit, want = fitter(formula, parts), fitter(formula, data)
    assert_allclose(fit.summary().terms, want.summary().terms, rtol=1e-3, atol=1e-6)


def test_a_users_own_function_keeps_its_name(lung, tmp_path):
    env = {"s": np.sqrt, "rcs": lambda x: np.column_stack([x, x**2])}
    fit = ss.coxph(Y + "s(age) + rcs(wt.loss)", lung, env=env)
    assert_allclose(fit.loglik, ss.coxph(Y + "sqrt(age) + wt.loss + I(wt.loss^2)", lung).loglik)
    fit.save(tmp_path / "fit")
    assert archive.read(tmp_path / "fit")[0]["version"] == 1
    assert len(ss.load(tmp_path / "fit").summary().coefficients) == 3


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("pspline(age, df = 1)", "df must be above 1"),
        ("pspline(age, df = 6, nterm = 5)", "nterm must be at least df"),
        ("pspline(age, nterm = 1e9)", "must be from 3 to 1,000"),
        ("pspline(age, theta = 1)", "theta must lie between"),
        ("pspline(age, df = 0, caic = TRUE)", "caic is not supported"),
        ("pspline(age, 2, combine = 1:3)", "combine must be 7 finite numbers"),
        ("pspline(ph.ecog)", "only 4 distinct values"),
        ("s(sex)", "only 2 distinct values"),
        ("s(age * 0)", "is constant"),
        ("s(age) * sex", "cannot be part of an interaction"),
        ("ridge(age, sex, df = 1, theta = 1)", "not both"),
        ("ridge(age, df = 2)", "at most the number of columns"),
        ("ridge(age, 2)", "must be given by name"),
        ("rcs(age, 2)", "from 3 to"),
        ("rcs(age, c(50, 50, 60))", "knots must be distinct"),
        ("nsk(age, 3, Boundary.knots = FALSE)", "at least 2 knots"),
    ],
)
def test_faulty_terms_are_refused(lung, term, words):
    with pytest.raises(ss.InputError, match=words):
        ss.coxph(Y + term, lung)


def test_models_that_would_lose_the_penalty_refuse_it(lung):
    with pytest.raises(ss.FormulaError, match="penalty of its own"):
        ss.mtlr(Y + "pspline(age)", lung)
    with pytest.raises(ss.FormulaError, match="leave out C1"):
        ss.mtlr(Y + "s(age)", lung, C1=1)
    with pytest.raises(ss.FormulaError, match="does not support penalised terms"):
        ss.coxnet(Y + "s(age) + sex", lung)
