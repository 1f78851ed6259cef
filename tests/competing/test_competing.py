"""Competing risks against definitions and simulations, and as users call them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import survstat as ss
from survstat.losses.fine_gray import FineGrayLoss
from survstat.results import archive

F = "Surv(time, cause) ~ x + z"
TIMES = [0.0, 0.3, 1.0, 2.5, 100.0]
FITTERS = {
    "survfit": lambda d, **options: ss.survfit("Surv(time, cause) ~ z", d, **options),
    "coxph": lambda d, **options: ss.coxph(F + " + strata(s)", d, **options),
    "crr": lambda d, **options: ss.crr(F + " + strata(s)", d, "a", **options),
}
each_fitter = pytest.mark.parametrize("fitter", FITTERS.values(), ids=FITTERS)


def simulate(n, seed=0, grid=None):
    """Constant hazards: 0.5 exp(x) for a, 0.3 exp(-z) for b, and 0.2 for censoring."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), **{name: rng.integers(2, size=n) for name in "zs"}})
    latent = rng.exponential(size=(3, n)) / [np.full(n, 0.2), 0.5 * np.exp(d.x), 0.3 * np.exp(-d.z)]
    time = latent.min(axis=0) if grid is None else np.ceil(latent.min(axis=0) / grid) * grid
    cause = pd.Categorical.from_codes(latent.argmin(axis=0), ["0", "a", "b"])
    return d.assign(time=time, cause=cause, k=rng.integers(1, 4, n), family=rng.integers(n // 3, size=n))


def test_tied_causes_by_hand():
    d = pd.DataFrame({"t": [1, 1, 1, 2, 3], "c": pd.Categorical(list("AB0A0"), ["0", "A", "B"])})
    fit = ss.survfit("Surv(t, c) ~ 1", d)
    curves = fit.curves(d[:1])
    assert_allclose(curves.incidence([0.5, 1, 2.5], "A"), [[0, 0.2, 0.5]])
    assert_allclose(curves.incidence_std_err(1, "B"), np.sqrt(0.2 * 0.8 / 5))
    assert_allclose(fit.table["rmean"], [1 + 0.6 + 0.3, 0.2 + 0.5, 0.4])
    row = fit.summary(2).table.iloc[1]
    assert_allclose(np.ravel(curves.incidence_bands(2, "A")), [row["lower"], row["upper"]])


@pytest.mark.filterwarnings("ignore:.*rest on only")
def test_errors_are_the_derivatives_by_the_clusters_weights():
    d = simulate(45, grid=0.25).assign(entry=lambda d: np.maximum(d.time - d.k, 0), w=lambda d: d.k / 2)

    def values(weights, name):
        fit = ss.survfit("Surv(entry, time, cause) ~ z", d, weights=weights, cluster="family")
        reports = [fit.summary(TIMES, extend=True, rmean=tau) for tau in (0.1, 1.1, 30)]
        return np.concatenate([reports[0].table[name[0]], *(report.groups[name[1]] for report in reports)])

    def slope(rows):
        up, down = (values(d.w * (1 + step * rows), ("pstate", "rmean")) for step in (1e-5, -1e-5))
        return (up - down) / 2e-5

    slopes = [slope(d.family == family) for family in d.family.unique()]
    assert_allclose(values(d.w, ("std_err", "se(rmean)")), np.linalg.norm(slopes, axis=0), atol=1e-6)


@pytest.mark.filterwarnings("ignore:there are no events:survstat._util.errors.DataWarning")
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 1)), min_size=1, max_size=12))
def test_any_small_data(rows):
    d = pd.DataFrame(rows, columns=["time", "code", "z"]).assign(cause=lambda d: pd.Categorical(d.code, [0, 1, 2]))
    fits = [ss.survfit("Surv(time, cause) ~ z", d)]
    assert np.isfinite(fits[0].to_frame()[["std_err", "lower", "upper"]].to_numpy()).all()
    fits += [ss.coxph("Surv(time, cause) ~ strata(z)", d)] if d.code.any() else []
    for fit in fits:
        curves = fit.curves()
        assert_allclose(curves.survival(TIMES) + curves.incidence(TIMES, 1) + curves.incidence(TIMES, 2), 1)
        assert str(fit) and str(fit.summary())
    if d.z.nunique() > 1:
        assert (ss.survdiff("Surv(time, cause) ~ z", d).chisq >= 0).all()
    if (d.code == 1).any():
        assert str(ss.crr("Surv(time, cause) ~ strata(z)", d).summary())


def test_split_rows_change_nothing():
    d = simulate(200).assign(id=range(200))
    split = ss.survsplit("Surv(time, cause) ~ .", d, cut=[0.5, 1])
    whole, parts = FITTERS["survfit"](d), ss.survfit("Surv(tstart, time, cause) ~ z", split, id="id")
    assert_allclose(*(fit.summary(TIMES).table[["pstate", "std_err"]] for fit in (parts, whole)), atol=1e-12)
    assert_allclose(ss.coxph("Surv(tstart, time, cause) ~ x + z + cluster(id)", split).vcov, ss.coxph(F, d).vcov, 1e-4)


def test_cause_specific_cox_learns_the_truth():
    fit, new = ss.coxph(F, simulate(20_000)), pd.DataFrame({"x": [-1, 0, 1.5], "z": [0, 1, 0]})
    assert_allclose(fit.coef, [1, 0, 0, -1], atol=0.08)
    a, b = 0.5 * np.exp(new[["x"]].to_numpy()), 0.3 * np.exp(-new[["z"]].to_numpy())
    assert_allclose(fit.curves(new).incidence(TIMES, "a"), a / (a + b) * -np.expm1(-(a + b) * TIMES), atol=0.02)


def test_long_moves_agree_with_single_steps():
    d = simulate(30_000)
    fit, new = ss.coxph(F + " + strata(s)", d), d[:12].assign(x=np.linspace(-4, 4, 12))
    curves = fit.curves(new)
    times = curves.times
    a, b = (np.diff(part.curves(new).cumhaz(times), prepend=0) for part in fit.by_cause.values())
    survival = np.exp(-(a + b).cumsum(axis=1))
    incidence = (-np.diff(survival, prepend=1) * a / np.maximum(a + b, 1e-300)).cumsum(axis=1)
    assert_allclose(curves.incidence(times[::-1], "a")[:, ::-1], incidence, atol=1e-6)
    assert_allclose(curves.incidence(times, "a") + curves.incidence(times, "b") + survival, 1, atol=1e-10)
    assert_allclose(curves.rmst(3), survival @ np.diff(np.minimum(times, 3), append=3), atol=3e-6)
    reached = survival <= 0.5
    assert_allclose(curves.median(), np.where(reached.any(axis=1), times[reached.argmax(axis=1)], np.inf))


def fine_gray_data(rng, n):
    """Fine and Gray's design: the incidence of cause 1 is 1 - (1 - 0.4 (1 - exp(-t))) ** exp(0.7 x)."""
    x, u = rng.normal(size=n), rng.uniform(size=n)
    share = -np.expm1(np.log1p(-u) / np.exp(0.7 * x)) / 0.4
    time = np.where(share < 1, -np.log1p(-np.minimum(share, 1 - 1e-12)), rng.exponential(size=n))
    stop = rng.uniform(0, 3, n)
    return {"x": x, "time": np.minimum(time, stop), "code": np.where(time > stop, 0, np.where(share < 1, 1, 2))}


def test_fine_gray_intervals_cover_the_truth():
    rng = np.random.default_rng(1)
    fits = [ss.crr("Surv(time, factor(code)) ~ x", fine_gray_data(rng, 400), 1) for _ in range(200)]
    z = np.array([(fit.coef["x"] - 0.7) / fit.se["x"] for fit in fits])
    assert abs(z.mean()) < 0.2 and 0.87 < z.std() < 1.13
    incidence = np.mean([fit.curves({"x": [1]}).incidence(1, 1) for fit in fits])
    assert_allclose(incidence, 1 - (1 - 0.4 * (1 - np.exp(-1))) ** np.exp(0.7), atol=0.01)


@pytest.mark.parametrize("spread", [1, 150])
def test_fine_gray_loss_has_the_right_derivatives(spread):
    d = simulate(40, grid=0.25)
    loss = FineGrayLoss(ss.Surv(d.time, d.cause), 1, d.s.to_numpy(), d.k.to_numpy(float), d.z.to_numpy())
    scores, steps = d.x.to_numpy() * spread, 1e-5 * np.eye(40)
    assert_allclose(loss(scores)[1], [(loss(scores + e)[0] - loss(scores - e)[0]) / 2e-5 for e in steps], atol=1e-5)
    second = np.diagonal([(loss(scores + e)[1] - loss(scores - e)[1]) / 2e-5 for e in steps])
    assert_allclose(loss.curvature(loss.evaluate(scores)), second, atol=1e-6)


def test_fine_gray_options():
    d = simulate(300, grid=0.1)
    plain = ss.crr(F, d)
    # A copy of the data, as a second stratum at other times, doubles the information unless it is clustered.
    twice = pd.concat([d.assign(s=0), d.assign(s=1, time=d.time * 3)]).reset_index()
    assert_allclose(ss.crr(F + " + strata(s)", twice).vcov, plain.vcov / 2, rtol=1e-5)
    assert_allclose(ss.crr(F + " + strata(s) + cluster(index)", twice).vcov, plain.vcov, rtol=1e-5)
    assert_allclose(ss.crr(F + " + offset(x)", d).coef, plain.coef - [1, 0], atol=1e-6)
    assert_allclose(ss.crr(F, d.assign(w=0.3), weights="w").vcov, plain.vcov, rtol=1e-5)
    dfbeta = plain.residuals("dfbeta")
    assert_allclose(dfbeta.T @ dfbeta, plain.vcov, rtol=1e-6)
    alone = d[d.cause != "b"]
    assert_allclose(
        ss.crr(F, alone).vcov, ss.coxph("Surv(time, cause == 'a') ~ x + z", alone, ties="b", robust=True).vcov
    )


def test_whole_weights_count_subjects():
    d = simulate(150, grid=0.1)
    long = d.loc[d.index.repeat(d.k)]
    assert_allclose(ss.crr(F, d, weights="k", cengroup="s").vcov, ss.crr(F, long, cengroup="s").vcov, rtol=1e-5)
    formula = "Surv(time, cause) ~ z + strata(s)"
    assert_allclose(ss.survdiff(formula, d, weights="k").table, ss.survdiff(formula, long).table)


def test_cause_specific_surface():
    d = simulate(300)
    fit, alone = ss.coxph(F, d), ss.coxph("Surv(time, cause == 'b') ~ x + z", d, robust=True)
    assert_allclose(fit.by_cause["b"].vcov, alone.vcov)
    assert_allclose(fit.predict(d)["b"], alone.predict(d))
    assert_allclose(fit.residuals()["b"], alone.residuals(), atol=1e-9)
    assert_allclose(fit.residuals("dfbeta").T @ fit.residuals("dfbeta"), fit.vcov)
    assert fit.wald_test("x").df == 2 and fit.wald_test("x_1:2 = x_1:3").pvalue < 0.001
    assert_allclose(ss.anova(fit)["chisq"].sum(), fit.lr_test.chisq)
    assert_allclose(ss.coxph(F, d, init=fit.coef, maxit=0).loglik, fit.loglik)
    assert [label.get_text().strip() for label in fit.plot().get_yticklabels()] == ["a", "x", "z", "b", "x", "z"]


def test_a_cause_without_events():
    d = simulate(100).query("cause != 'a'")
    fit = ss.coxph(F, d)
    assert list(fit.coef.index) == ["x_1:3", "z_1:3"] and not fit.curves().incidence(TIMES, "a").any()
    assert ss.survdiff("Surv(time, cause) ~ z", d).df.tolist() == [0, 1]


@each_fitter
@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_row_order_and_missing_rows(fitter):
    d = simulate(200, grid=0.1)
    new = d[:3].assign(z=[0, np.nan, 1])
    first, second = (fitter(rows).curves(new) for rows in (d, d[::-1]))
    assert_allclose(first.incidence(TIMES, "a"), second.incidence(TIMES, "a"), atol=1e-7)
    for values in (first.incidence(1, "a")[:, 0], first.mean(), first.median(), first.survival_at(1)):
        assert np.isnan(values).tolist() == [False, True, False]
    assert_allclose(first[2].incidence(TIMES, "a"), first.incidence(TIMES, "a")[2:])


@each_fitter
def test_saving(fitter, tmp_path):
    d = simulate(200)
    fit = fitter(d)
    want = fit.predict(d, "incidence", TIMES, cause="a")
    fit.save(tmp_path / "a")
    ss.load(tmp_path / "a").save(tmp_path / "b")
    for copy in (ss.load(tmp_path / "b"), pickle.loads(pickle.dumps(fit))):
        assert (str(copy), str(copy.summary())) == (str(fit), str(fit.summary()))
        assert copy.predict(d, "incidence", TIMES, cause="a").equals(want)
        assert copy.predict(d, "risk", cause="a").equals(fit.predict(d, "risk", cause="a"))
        assert copy.plot().lines


@each_fitter
def test_damaged_arrays_are_refused(fitter, tmp_path):
    fitter(simulate(50)).save(path := tmp_path / "a")
    document, arrays = archive.read(path)
    for name in arrays:
        archive.write(path, document, arrays | {name: np.zeros((5, 7))})
        with pytest.raises(ss.ModelFileError):
            ss.load(path)


def test_fine_gray_curves_are_not_called_survival():
    d = simulate(100)
    assert ss.crr(F, d).curves(d[:2]).plot().get_ylabel() == "1 - cumulative incidence"


def test_the_plot_draws_the_incidences():
    fit = FITTERS["survfit"](simulate(100))
    lines = fit.plot(cause="b", labels=["no", "yes"]).lines
    assert [line.get_label() for line in lines] == ["no", "yes"]
    x, y = lines[1].get_data()
    assert_allclose(y, fit.curves({"z": [1]}).incidence(x, "b")[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: FITTERS["survfit"](d, stype=2), "stype=2"),
        (lambda d: FITTERS["survfit"](d, robust=False), "robust=False"),
        (lambda d: FITTERS["survfit"](d).plot(fun="cumhaz"), "'fun'"),
        (lambda d: FITTERS["survfit"](d).plot(cause="c"), "cause must be"),
        (lambda d: ss.survfit("Surv(i, i + 2, cause) ~ 1", d.assign(i=d.index, one=1), id="one"), "id 1 .* overlap"),
        (lambda d: ss.survdiff("Surv(time / 2, time, cause) ~ z", d), "others enter only later"),
        (lambda d: ss.survdiff("Surv(time, cause) ~ family", simulate(3000)), "too many"),
        (lambda d: ss.crr("Surv(time, z) ~ x", d), "categorical status"),
        (lambda d: ss.crr(F, d, "0"), "cause must be"),
        (lambda d: ss.crr(F, d[d.cause != "a"]), "needs events"),
        (lambda d: ss.crr(F, d, cengroup="nowhere"), "cengroup"),
        (lambda d: ss.crr(F, d).predict(d, "incidence", cause="b"), "cause must be"),
        (lambda d: ss.crr(F, d).predict(d, "expected"), "type"),
        (lambda d: ss.crr(F, d).curves().incidence_bands(1, "b"), "cause must be"),
        (lambda d: ss.anova(ss.crr(F, d)), "pseudo-likelihood"),
        (lambda d: ss.basehaz(ss.coxph(F, d)), "by_cause"),
        (lambda d: ss.coxph(F, d).residuals("schoenfeld"), "cause="),
        (lambda d: ss.coxph(F, d, init=[0, 0]), "x_1:3"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ss.InputError, match=message):
        call(simulate(60))
