"""Multi-state Cox models against algebra and simulation, and what they refuse."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import survstat as ss
from survstat.results import archive

Y = "Surv(start, stop, to)"
STATES = ["(s0)", "ill", "dead"]
RATES = np.array([0.2, 0.1, 0.3])  # of 1:2, 1:3 and 2:3
EFFECTS = np.array([0.6, -0.4, 0.3])
SHARING = [f"{Y} ~ x + z", "0:3 ~ z / common + shared"]
NEW = pd.DataFrame({"x": [-0.5, 1.0], "z": [0, 1]})
TIMES = [1, 2.5, 5]


def simulate(n, seed=0, grid=None):
    """An illness-death model with constant hazards, in which z has no effect. A `grid` makes ties."""
    rng = np.random.default_rng(seed)
    subjects = pd.DataFrame({"id": np.arange(n), "x": rng.normal(size=n), "z": rng.integers(2, size=n)})
    waits = rng.exponential(size=(3, n)) / RATES[:, None] / np.exp(np.outer(EFFECTS, subjects.x))
    waits = np.vstack([waits, rng.uniform(2, 12, n)])
    ill, dead, later, end = waits if grid is None else np.ceil(waits / grid) * grid
    stop = np.min([ill, dead, end], axis=0)
    first = subjects.assign(start=0.0, stop=stop, to=np.select([stop == ill, stop == dead], ["ill", "dead"], "none"))
    second = subjects.assign(
        start=ill, stop=np.minimum(ill + later, end), to=np.where(ill + later <= end, "dead", "none")
    )
    rows = pd.concat([first, second[(stop == ill) & (ill < end)]], ignore_index=True)
    return rows.assign(to=pd.Categorical(rows.to, ["none", "ill", "dead"]))


def generator(rates):
    return np.array([[-rates[0] - rates[1], rates[0], rates[1]], [0, -rates[2], rates[2]], [0, 0, 0]])


def true_occupancy(x, time):
    return expm(time * generator(RATES * np.exp(EFFECTS * x)))[0]


def product_integral(jumps, times, at):
    """The occupancy and the time in each state, from times x transitions of jumps."""
    p, area, now = np.eye(3)[0], np.zeros(3), 0
    for time, rates in zip(times[times <= at], jumps, strict=False):
        p, area, now = p @ expm(generator(rates)), area + (time - now) * p, time
    return np.array([p, area + (at - now) * p])


def both(curves, at):
    return np.array([[curves.occupancy(at, s)[0, 0] for s in STATES], [curves.time_in_state(at, s)[0] for s in STATES]])


def test_it_learns_the_truth():
    fit = ss.coxph(f"{Y} ~ x", simulate(8000), id="id")
    assert_allclose(fit.coef, EFFECTS, atol=0.06)
    assert_allclose(both(fit.curves({"x": [1.0]}), 4)[0], true_occupancy(1, 4), atol=0.015)
    from_ill = fit.curves({"x": [0.0]}, p0="ill", start_time=2)
    assert_allclose(from_ill.survival([1, 4]), [[1, np.exp(-2 * RATES[2])]], atol=0.02)


@pytest.mark.parametrize(("grid", "x"), [(None, 0.5), (1, 0.5), (1, 9), (1, -40)])
def test_occupancy_is_the_product_of_matrix_exponentials(grid, x):
    fit = ss.coxph(SHARING, simulate(80, grid=grid), id="id")
    new = {"x": [x], "z": [1]}
    cumhaz = fit.predict(new, "cumhaz")
    want = product_integral(np.diff(cumhaz, axis=0, prepend=0), cumhaz.index.to_numpy(), 4.5)
    assert_allclose(both(fit.curves(new), 4.5), want, atol=1e-9)


@pytest.mark.parametrize(("grid", "x"), [(None, 0.5), (1, 0.5), (1, 5)])
def test_standard_errors_are_the_delta_method(grid, x):
    """Against numerical derivatives in the coefficients, and in each jump of each baseline."""
    d = simulate(30, 3, grid)
    fit = ss.coxph(SHARING, d, id="id", robust=False)
    new = {"x": [x], "z": [1]}
    step = 1e-5

    def at(init):
        return both(ss.coxph(SHARING, d, id="id", robust=False, init=init, maxit=0).curves(new), 4.5)

    slopes = np.array([at(fit.coef + move) - at(fit.coef - move) for move in step * np.eye(len(fit.coef))]) / (2 * step)
    variance = np.einsum("jab,jk,kab->ab", slopes, fit.vcov, slopes)
    cumhaz = fit.predict(new, "cumhaz")
    times = cumhaz.index.to_numpy()
    jumps = np.diff(cumhaz, axis=0, prepend=0)
    for state, sharing in (("ill", [0]), ("dead", [1, 2])):
        for time, count in d.stop[(d.to == state) & (d.stop <= 4.5)].value_counts().items():
            change = np.zeros(jumps.shape)
            change[times == time, sharing] = step * jumps[times == time, sharing]
            moved = product_integral(jumps + change, times, 4.5) - product_integral(jumps - change, times, 4.5)
            variance += (moved / (2 * step)) ** 2 / count  # the variance of a jump's log is 1 over its events
    curves = fit.curves(new)
    assert_allclose([curves.occupancy_std_err(4.5, s)[0, 0] for s in STATES], np.sqrt(variance[0]), atol=1e-6)
    assert_allclose([curves.time_in_state_interval(4.5, s).se[0] for s in STATES], np.sqrt(variance[1]), atol=1e-6)
    assert_allclose(curves.rmst_interval(4.5).se, np.sqrt(variance[1, 2]), atol=1e-6)


def test_intervals_cover():
    grid = np.linspace(0, 4, 81)
    occupancy = true_occupancy(0.5, 4)
    time_ill = np.trapezoid([true_occupancy(0.5, t)[1] for t in grid], grid)
    covered = []
    for seed in range(150):
        curves = ss.coxph(f"{Y} ~ x", simulate(150, seed), id="id").curves({"x": [0.5]})
        limits = [np.ravel(curves.occupancy_bands(4, state)) for state in STATES]
        limits.append(curves.time_in_state_interval(4, "ill").loc[0, ["lower", "upper"]])
        covered.append([low < truth < high for (low, high), truth in zip(limits, [*occupancy, time_ill], strict=True)])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.045)


@pytest.mark.parametrize("options", ["1 / shared", "1 / common"])
def test_a_shared_baseline_is_a_cox_model_of_both_transitions(options):
    d = simulate(200, grid=0.5)
    fit = ss.coxph([f"{Y} ~ x", f"2:3 + 1:3 ~ {options}"], d, id="id")
    by_hand = d.assign(well=1.0 * (d.start == 0))
    right = "I(x * well) + I(x * (1 - well))" + " + well" * ("shared" in options)
    alone = ss.coxph(f"Surv(start, stop, to == 'dead') ~ {right}", by_hand, ties="breslow", cluster="id")
    assert_allclose(fit.coef[1:], alone.coef, atol=1e-6)
    assert_allclose(fit.vcov.iloc[1:, 1:], alone.vcov, atol=1e-7)
    for transition, well in (("1:3", 1.0), (("ill", "dead"), 0.0)):
        want = alone.curves(NEW.assign(well=well))
        got = fit.predict(NEW, "cumhaz", TIMES, transition=transition, se_fit=True)
        assert_allclose(got["fit"].T, want.cumhaz(TIMES), atol=1e-6)
        assert_allclose(got["se_fit"].T, want.std_err(TIMES) / want.survival(TIMES), atol=1e-6)
    assert_allclose(fit.residuals()[["1:3", "2:3"]].sum(axis=1), alone.residuals(), atol=1e-6)
    dfbeta = fit.residuals("dfbeta", collapse=True)
    assert_allclose(dfbeta.T @ dfbeta, fit.vcov, atol=1e-12)
    assert len(fit.residuals("schoenfeld", transition="2:3")) == fit.transitions.loc["ill", "dead"]


def test_competing_risks_are_the_simplest_case():
    d = simulate(300, grid=0.25).query("start == 0")
    plain = ss.coxph("Surv(stop, to) ~ x + strata(z)", d)
    general = ss.coxph(["Surv(stop, to) ~ x + strata(z)", "1:2 ~ x"], d)
    assert (type(plain), type(general)) == (ss.CauseSpecificFit, ss.MultiStateFit)
    assert_allclose(plain.vcov, general.vcov)
    first, second = plain.curves(NEW), general.curves(NEW)
    assert_allclose(first.incidence_bands(TIMES, "ill"), second.incidence_bands(TIMES, "ill"), atol=1e-6)
    assert_allclose(first.occupancy(TIMES, "(s0)"), second.survival(TIMES))
    assert_allclose(first.rmst_interval(5), second.rmst_interval(5), atol=1e-5)
    assert ss.coxph("Surv(stop, to) ~ x + strata(z)", d, id="id").concordance == general.concordance


def test_one_cause_has_the_errors_of_an_ordinary_fit():
    d = simulate(100).query("start == 0 and to != 'dead'")
    want = ss.coxph("Surv(stop, to == 'ill') ~ x", d, robust=True).curves(NEW).std_err(TIMES)
    assert_allclose(ss.coxph("Surv(stop, to) ~ x", d).curves(NEW).incidence_std_err(TIMES, "ill"), want)
    assert_allclose(ss.crr("Surv(stop, to) ~ x", d, "ill").curves(NEW).incidence_std_err(TIMES, "ill"), want, 1e-6)


def test_fine_gray_bands_cover():
    """The design of Fine and Gray (1999), in which the model holds for the first cause."""
    truth = 1 - (1 - 0.5 * -np.expm1(-1)) ** np.exp(0.7 * 0.5)
    covered = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=150)
        share = (1 - rng.random(150) ** np.exp(-0.7 * x)) / 0.5
        time = np.where(share < 1, -np.log1p(-share.clip(0, 1 - 1e-12)), rng.exponential(size=150))
        end = rng.uniform(0.2, 3, 150)
        d = {"time": np.minimum(time, end), "cause": (time <= end) * (2 - (share < 1)), "x": x}
        lower, upper = ss.crr("Surv(time, factor(cause)) ~ x", d).curves({"x": [0.5]}).incidence_bands(1, 1)
        covered.append(lower.item() < truth < upper.item())
    assert_allclose(np.mean(covered), 0.95, atol=0.04)


def test_fine_gray_weights_count_subjects_in_bands():
    d = simulate(100).query("start == 0").assign(k=lambda d: 1 + d.id % 3)
    weighted = ss.crr("Surv(stop, to) ~ x", d, weights="k").curves(NEW)
    assert_allclose(
        weighted.bands(TIMES), ss.crr("Surv(stop, to) ~ x", d.loc[d.index.repeat(d.k)]).curves(NEW).bands(TIMES)
    )


@pytest.mark.parametrize("formula", [f"{Y} ~ x + z", SHARING])
def test_the_layout_of_the_rows_does_not_matter(formula):
    d = simulate(120, grid=0.1)
    middle = (d.start + d.stop) / 2
    halves = pd.concat([d.assign(stop=middle, to=d.to.where(d.to == "none", "none")), d.assign(start=middle)])
    odd = halves.sample(frac=1, random_state=0).astype({"z": "Int8", "x": "Float64"})
    odd = odd.assign(id="p" + odd.id.astype(str), start=odd.start * (1 + 1e-14))
    want, got = (ss.coxph(formula, rows, id="id") for rows in (d, odd))
    assert_allclose(got.vcov, want.vcov, atol=1e-7)
    assert_allclose(got.curves(NEW).occupancy_bands(TIMES, "ill"), want.curves(NEW).occupancy_bands(TIMES, "ill"), 1e-5)
    assert got.transitions.equals(want.transitions)


@pytest.mark.parametrize("istate", [None, "state"])
def test_a_dropped_row_still_tells_the_state_of_the_next(istate):
    d = simulate(150).assign(state=lambda d: np.where(d.start > 0, "ill", "(s0)"))
    lost = (d.start == 0) & (d.id % 4 == 0)
    want = ss.coxph(f"{Y} ~ x", d[~lost], id="id", istate="state")
    assert_allclose(ss.coxph(f"{Y} ~ x", d.assign(x=d.x.mask(lost)), id="id", istate=istate).coef, want.coef)
    with pytest.warns(ss.DataWarning, match=f"not scored: {lost.sum()}"):
        refitted = ss.cross_validate(ss.coxph, f"{Y} ~ x", d.assign(x=d.x.mask(lost)), id="id", istate=istate, nfolds=2)
    assert_allclose(refitted.fit.coef, want.coef)
    assert_allclose(ss.coxph(f"{Y} ~ x", d, id="id", istate=istate, subset=~lost).coef, want.coef)
    assert_allclose(ss.coxph(f"{Y} ~ x", d, id="id", istate=istate, weights=1 - lost).coef, want.coef)


def test_a_row_needs_only_the_variables_of_its_own_transitions():
    d = simulate(150)
    formulas = [f"{Y} ~ 1", "2:3 ~ x"]
    want = ss.coxph(formulas, d, id="id")
    got = ss.coxph(formulas, d.assign(x=d.x.where(d.start > 0)), id="id")
    assert got.n == len(d)
    assert_allclose(both(got.curves(NEW), 3), both(want.curves(NEW), 3))
    assert np.isnan(got.curves({"x": [np.nan, 0]}).occupancy(3, "ill")).ravel().tolist() == [True, False]
    assert ss.coxph(formulas, d.assign(x=d.x.mask(d.index == len(d) - 1)), id="id").counts.missing == 1


@pytest.mark.parametrize("first", ["1", "x"])
def test_a_row_needs_only_the_strata_of_its_own_transitions(first, tmp_path):
    d = simulate(150)
    formulas = [f"{Y} ~ {first}", "2:3 ~ strata(z)"]
    want = ss.coxph(formulas, d, id="id")
    late = d.assign(z=d.z.where(d.start > 0))
    got = ss.coxph(formulas, late, id="id")
    assert got.n == len(d)
    assert_allclose([got.loglik, got.concordance.c], [want.loglik, want.concordance.c])
    assert_allclose(got.residuals(), want.residuals(), atol=1e-9)
    assert_allclose(ss.concordance(got, late).c, want.concordance.c)
    got.save(tmp_path / "fit")
    new = pd.DataFrame({"x": [0, 1, 0], "z": [0, 1, np.nan]})
    for fit in (got, ss.load(tmp_path / "fit")):
        assert_allclose(fit.curves(new).occupancy_bands(3, "ill"), want.curves(new).occupancy_bands(3, "ill"))
        assert fit.predict(new, "cumhaz", [3]).isna().sum().tolist() == [0] * 8 + [1]
    assert_allclose(np.isnan(got.curves().occupancy(3, "ill")).ravel(), late.z.isna())


def test_a_stratum_that_every_transition_needs_drops_its_missing_rows():
    d = simulate(150).assign(z=lambda d: d.z.mask(d.id < 10))
    got = ss.coxph([f"{Y} ~ x + strata(z)", "2:3 ~ x"], d, id="id")
    want = ss.coxph(f"{Y} ~ x + strata(z)", d, id="id")
    assert (got.counts, got.coef.to_dict()) == (want.counts, pytest.approx(want.coef.to_dict()))
    assert str(got.summary()).split("Rows")[1] == str(want.summary()).split("Rows")[1]
    assert_allclose(both(got.curves(d), 3), both(want.curves(d), 3))
    assert_allclose(got.by_transition["1:2"].predict(d), want.by_transition["1:2"].predict(d))


@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_strata_give_each_transition_its_own_baselines():
    d = simulate(300).query("z == 0 or start == 0")  # nobody of one stratum is followed after falling ill
    fit = ss.coxph(f"{Y} ~ strata(z)", d, id="id")
    alone = ss.coxph(f"{Y} ~ 1", d[d.z == 0], id="id")
    assert_allclose(
        fit.curves(NEW).occupancy_bands(TIMES, "ill")[0][0], alone.curves(NEW).occupancy_bands(TIMES, "ill")[0][0]
    )
    assert (np.diff(fit.curves(NEW).occupancy(np.arange(10), "ill")[1]) >= 0).all()
    assert_allclose(fit.curves(NEW).mean()[0], fit.curves(NEW[:1]).mean()[0])


def test_a_factor_of_many_levels_gives_what_its_indicators_do():
    d = simulate(1500).assign(g=lambda d: d.id % 34)
    dummies = pd.get_dummies(d.g, prefix="g", drop_first=True, dtype=float)
    fits = [
        ss.coxph([f"{Y} ~ x", f"1:2 ~ {right}", f"0:3 ~ {right} / common + shared"], d.join(dummies), id="id")
        for right in ("factor(g)", " + ".join(dummies))
    ]
    assert_allclose(fits[0].vcov, fits[1].vcov, atol=1e-6)
    assert_allclose(*(fit.curves(d.join(dummies)[:3]).occupancy_std_err(3, "ill") for fit in fits), atol=1e-6)


@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_metrics_score_the_time_to_absorption():
    d = simulate(200)
    fit = ss.coxph(SHARING, d, id="id")
    subjects = d.groupby("id").last()
    y = ss.Surv(subjects.stop, subjects.to == "dead")
    assert_allclose(ss.brier(fit, d[::-1], TIMES), ss.brier(y, fit.curves(subjects), TIMES))
    assert ss.concordance(fit, d).c == fit.concordance.c
    assert ss.cross_validate(ss.coxph, SHARING, d, id="id", nfolds=3).fit.coef.equals(fit.coef)
    with pytest.raises(ss.InputError, match="needs the column 'id'"):
        ss.brier(fit, d.drop(columns="id"), TIMES)


def test_a_spline_has_a_line_and_a_curve_for_each_transition():
    fit = ss.coxph(f"{Y} ~ pspline(x, df = 2) + z", simulate(200), id="id")
    summary = fit.summary()
    assert list(summary.terms.index) == [f"pspline(x, df = 2)_{label}" for label in ("1:2", "1:3", "2:3")]
    assert_allclose(summary.terms["df"], 2, atol=0.05)
    assert fit.plot(term="pspline(x, df = 2)_2:3").get_xlabel() == "x (ill to dead)"


def test_dask_takes_predictions_and_refuses_fits():
    d = simulate(60)
    parts = pytest.importorskip("dask.dataframe").from_pandas(d, npartitions=2)
    fit = ss.coxph(SHARING, d, id="id")
    got = fit.predict(parts, "cumhaz", TIMES, transition="2:3").compute()
    assert_allclose(got, fit.predict(d, "cumhaz", TIMES, transition="2:3").T)
    with pytest.raises(ss.InputError, match="give transition="):
        fit.predict(parts, "cumhaz", TIMES)
    with pytest.raises(ss.InputError, match="Dask"):
        ss.coxph(SHARING, parts, id="id")


def test_p0_as_a_series_goes_by_its_labels():
    d = simulate(60)
    fit = ss.coxph(SHARING, d, id="id")
    shares = pd.Series([0.1, 0.2, 0.7], pd.CategoricalIndex(fit.states[::-1]))  # as value_counts gives
    assert_allclose(fit.curves(d[:1], p0=shares).occupancy([0], fit.states[0]), 0.7)
    assert_allclose(ss.survfit(SHARING[0].split("~")[0] + "~ 1", d, id="id", p0=shares).p0, [[0.7, 0.2, 0.1]])


def test_saving(tmp_path):
    d = simulate(60).assign(s=lambda d: d.id % 2)
    fit = ss.coxph([*SHARING, "1:2 ~ strata(s)"], d, id="id")
    fit.save(path := tmp_path / "fit")
    for copy in (ss.load(path), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary()) and copy.transitions.equals(fit.transitions)
        assert_allclose(copy.curves(d).occupancy_bands(TIMES, "ill"), fit.curves(d).occupancy_bands(TIMES, "ill"))
        assert copy.plot().lines and copy.plot_transitions().texts
    with pytest.raises(ss.InputError, match="give p0"):
        ss.load(path).curves(d, start_time=1)
    document, arrays = archive.read(path)
    for name in (name for name in arrays if not name[0].isdigit()):
        for damaged in (np.zeros((5, 7)), arrays[name] - 5.5)[: 1 if name == "covariance" else 2]:
            archive.write(path, document, arrays | {name: damaged}, 3)
            with pytest.raises(ss.ModelFileError):
                ss.load(path)


def listed(d, *later, **options):
    return ss.coxph([f"{Y} ~ x", *later], d, id="id", **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: ss.coxph(f"{Y} ~ x", d), "give id="),
        (lambda d: listed(d.assign(start=0.0)), r"id \d+ has rows that overlap"),
        (lambda d: listed(d.assign(state="(s0)"), istate="state"), r"id \d+ makes an impossible transition"),
        (lambda d: ss.coxph(["Surv(stop, z) ~ x", "1:2 ~ z"], d), "list of formulas is for a multi-state"),
        (lambda d: ss.coxph("Surv(stop, z) ~ x", d, istate="z"), "istate is for a multi-state"),
        (lambda d: ss.coxph([], d), "formula must be text"),
        (lambda d: listed(d, "~ z"), "must name transitions"),
        (lambda d: listed(d, "1 ~ z"), "no transition: write from:to"),
        (lambda d: listed(d, "0:3 ~ x / common + z"), "must come after all the terms"),
        (lambda d: listed(d, "3:1 ~ z"), "names no transition that occurs"),
        (lambda d: listed(d, "1:4 ~ z"), "4 is no state"),
        (lambda d: listed(d, "1:'sick' ~ z"), "no state: 1 is '.s0.', 2 is 'ill'"),
        (lambda d: listed(d, "1:2 ~ offset(z)"), "belongs in the first formula"),
        (lambda d: listed(d, "1:2 ~ pspline(id)"), "is penalised"),
        (lambda d: listed(d, "1:2 ~ (1 | z)"), "random effect"),
        (lambda d: listed(d, "0:3 ~ 1 / shared", "2:3 ~ strata(z)"), "need the same strata"),
        (lambda d: listed(d.assign(z=d.z.mask(d.to == "ill")), "1:2 ~ z"), "1:2 .* lacks one of its variables"),
        (lambda d: listed(d, "1:2 ~ z").by_transition, "give transition="),
        (lambda d: listed(d).residuals(cause="dead"), "all lead to 'dead'"),
        (lambda d: listed(d).predict(transition="2:1"), "transition must be one of"),
        (lambda d: listed(d).curves(p0=[0.5, 0.2, 0]), "sum to 1"),
        (lambda d: listed(d).curves(start_time=99), "nobody is at risk"),
        (lambda d: ss.anova(listed(d), listed(d, "0:3 ~ z / shared")), "cannot compare"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ss.InputError, match=message):
        call(simulate(60))
