"""Random effects against algebra, other software and simulations."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special

import survstat as ss
from survstat.optimize import levels

FITTERS = ["coxph", "survreg", "propodds", "crr"]


def clustered(fitter, groups, size, seed=0, sd=0.7, gamma=False):
    """Rows of the fitter's own model, with 0.5 for x and for z, which is constant in a group; and the effects."""
    rng = np.random.default_rng(seed)
    n = groups * size
    g = np.arange(n) % groups
    effects = np.log(rng.gamma(sd**-2, sd**2, groups)) if gamma else rng.normal(0, sd, groups)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=n), "z": g % 2})
    risk = np.exp(0.5 * data["x"] + 0.5 * data["z"] + effects[g])
    time = (np.exp(rng.logistic(size=n)) if fitter == "propodds" else rng.exponential(size=n)) / risk
    stop = rng.exponential(3, n)
    status = time <= stop
    if fitter == "crr":  # `time` is the subdistribution's hazard, which never passes 1
        own = time < 1
        time = np.where(own, -np.log1p(-np.minimum(time, 1 - 1e-9)), rng.exponential(size=n))
        status = pd.Categorical(np.where(time > stop, 0, 2 - own))
    return data.assign(time=np.minimum(time, stop), status=status), effects


def fit_of(fitter, terms, data, **options):
    return getattr(ss, fitter)(f"Surv(time, status) ~ {terms}", data, **options)


def sign_of(fitter):
    return -1 if fitter == "survreg" else 1


@pytest.mark.parametrize("term", ["(1 | g)", "frailty(g)"])
@pytest.mark.parametrize("fitter", FITTERS)
def test_each_model_learns(fitter, term):
    data, effects = clustered(fitter, 600, 15, gamma="frailty" in term)
    fit = fit_of(fitter, f"x + {term}+ z", data)
    assert fit.converged
    assert_allclose([sign_of(fitter) * fit.coef["x"], fit.random_sd["g"]], [0.5, 0.7], atol=0.06)
    assert np.corrcoef(sign_of(fitter) * fit.random_effects["g"], effects)[0, 1] > 0.75


@pytest.mark.parametrize("fitter", FITTERS)
def test_intervals_cover(fitter):
    """Those of coefficients, of effects, and of the curves of known and of new groups."""
    coefficients, of_effects, of_curves = [], [], []
    for seed in range(60):
        data, effects = clustered(fitter, 30, 12, seed)
        fit = fit_of(fitter, "x + z + (1 | g)", data)
        limits = fit.confint().loc[["x", "z"]] - sign_of(fitter) * 0.5
        coefficients.append(limits["lower"] * limits["upper"] < 0)
        table = fit.random_table()
        of_effects.append(np.abs(table["effect"] - sign_of(fitter) * effects) < 1.96 * table["se"])
        curves = fit.curves({"x": 0.0, "z": [0, 1, 0, 1], "g": [0, 1, -1, -1]})
        hazard = (-np.expm1(-0.4) if fitter == "crr" else 0.4) * np.exp([effects[0], effects[1] + 0.5, 0, 0.5])
        truth = 1 / (1 + hazard) if fitter == "propodds" else np.exp(-hazard)
        of_curves.append(np.abs(curves.survival([0.4])[:, 0] - truth) < 1.96 * curves.std_err([0.4])[:, 0])
    for covered in (coefficients, of_effects, of_curves):
        assert 0.87 < np.mean(covered) < 0.995


def test_the_test_of_the_variance_keeps_its_level():
    fits = (fit_of("coxph", "x + z + (1 | g)", clustered("coxph", 20, 10, seed, sd=0)[0]) for seed in range(60))
    assert np.mean([fit._random.pvalue < 0.05 for fit in fits]) < 0.1
    assert (
        "p < 2e-16" in fit_of("coxph", "x + (1 | g)", clustered("coxph", 50, 30)[0]).summary().facts["Random effects"]
    )


def test_a_normal_model_is_the_linear_mixed_model():
    """Even in groups of three, where maximising over the effects would shrink the scale by a sixth."""
    rng = np.random.default_rng(0)
    g = np.arange(900) % 300
    data = pd.DataFrame({"g": g, "x": 2000 + rng.normal(size=900)})
    data["y"] = data["x"] + rng.normal(0, 2, 300)[g] + rng.normal(size=900)
    fit = ss.survreg("Surv(y) ~ x + (1 | g)", data, "gaussian")
    other = smf.mixedlm("y ~ I(x - 2000)", data, groups="g").fit(reml=False)
    assert_allclose([fit.coef["x"], fit.se["x"]], [other.fe_params.iloc[1], other.bse_fe.iloc[1]], rtol=2e-3)
    assert_allclose([fit.scale**2, fit.random_sd["g"] ** 2], [other.scale, other.cov_re.iloc[0, 0]], rtol=1e-2)
    assert_allclose(fit.integrated_loglik, other.llf, atol=0.01)


def test_exponential_times_with_a_gamma_frailty_have_a_closed_form():
    data = clustered("survreg", 100, 10, gamma=True)[0]
    events = data.groupby("g")["status"].sum()

    def loss(parameters):
        log_rate = -parameters[0] - parameters[1] * data["x"]
        shape = np.exp(-2 * parameters[2])
        exposure = (np.exp(log_rate) * data["time"]).groupby(data["g"]).sum()
        by_group = special.gammaln(shape + events) - special.gammaln(shape) + shape * np.log(shape)
        return -(log_rate @ data["status"] + (by_group - (shape + events) * np.log(shape + exposure)).sum())

    best = optimize.minimize(loss, [0, 0, 0])
    fit = fit_of("survreg", "x + frailty(g)", data, dist="exponential")
    assert_allclose([*fit.coef, fit.random_sd["g"]], [*best.x[:2], np.exp(best.x[2])], atol=0.01)
    assert_allclose(fit.integrated_loglik, -best.fun, atol=0.1)


@pytest.mark.parametrize(
    "fitter, terms",
    [
        ("coxph", "(1 | g)"),
        ("coxph", "(1 | ward/g) + (1 | day)"),
        ("coxph", "(1 | g) + strata(day)"),
        ("coxph", "(1 | g) + strata(trio)"),
        ("propodds", "(1 | ward/g)"),
    ],
)
def test_many_levels_give_what_the_whole_hessian_does(fitter, terms, monkeypatch):
    monkeypatch.setattr(levels, "_MOST_BORDER_STRATA", 20)
    data = clustered(fitter, 120, 8)[0]
    data = data.assign(ward=data["g"] // 10, trio=data["g"] // 3, day=np.arange(len(data)) % 7)
    data["time"] *= np.exp(np.sin(data["ward"]) + np.sin(data["day"]))
    quick = fit_of(fitter, f"x + z + {terms}", data)
    monkeypatch.setattr(levels, "_MOST_EXACT_LEVELS", 1000)
    whole = fit_of(fitter, f"x + z + {terms}", data)
    assert_allclose(quick.random_sd, whole.random_sd, rtol=0.02)
    assert_allclose([*quick.coef, *quick.se, quick.df], [*whole.coef, *whole.se, whole.df], rtol=0.02)
    assert_allclose(quick.integrated_loglik, whole.integrated_loglik, atol=1)


@pytest.mark.parametrize("fitter", ["coxph", "survreg"])
def test_nested_and_crossed_terms_are_told_apart(fitter):
    rng = np.random.default_rng(1)
    n = 12_000
    data = pd.DataFrame({"a": rng.integers(0, 150, n), "b": rng.integers(0, 6, n), "c": rng.integers(0, 100, n)})
    effects = rng.normal(0, 0.8, 150)[data["a"]] + rng.normal(0, 0.5, (150, 6))[data["a"], data["b"]]
    data["time"] = rng.exponential(size=n) / np.exp(effects + rng.normal(0, 0.3, 100)[data["c"]])
    fit = fit_of(fitter, "(1 | a/b) + (1 | c)", data.assign(status=1))
    assert list(fit.random_sd.index) == ["a", "a:b", "c"]
    assert_allclose(fit.random_sd, [0.8, 0.5, 0.3], rtol=0.15)
    assert fit.random_effects["a:b"].index[1] == "0:1"


@pytest.mark.parametrize("term", ["(1 | g)", "frailty(g)"])
@pytest.mark.parametrize("fitter", FITTERS)
def test_whole_weights_are_repeated_rows(fitter, term):
    data = clustered(fitter, 70, 6)[0]
    weights = 1 + np.arange(len(data)) % 3
    options = {"ties": "breslow"} if fitter == "coxph" else {}
    weighted = fit_of(fitter, f"x + {term}", data, weights=weights, **options)
    repeated = fit_of(fitter, f"x + {term}", data.loc[data.index.repeat(weights)], **options)
    for name in ("coef", "se", "random_sd", "integrated_loglik"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=5e-4)


def test_splitting_rows_in_time_changes_nothing():
    data = clustered("coxph", 80, 6)[0].assign(start=0.0)
    late = data[data["time"] > 0.3]
    early = data.assign(time=data["time"].clip(upper=0.3), status=data["status"] & (data["time"] <= 0.3))
    whole = fit_of("coxph", "x + frailty.gaussian(g)", data)
    split = ss.coxph("Surv(start, time, status) ~ x + frailty.gaussian(g)", pd.concat([early, late.assign(start=0.3)]))
    assert_allclose(split.random_table(), whole.random_table(), atol=1e-5)
    path = split.curves({"start": [0, 0.2], "time": [0.2, 1], "status": 0, "x": 1, "g": 3}, id=[1, 1])
    assert_allclose(path.std_err([0.5]), whole.curves({"x": [1], "g": [3]}).std_err([0.5]), rtol=1e-4)


def test_a_smooth_is_tuned_beside_them():
    data = clustered("coxph", 100, 20)[0]
    data["time"] *= np.exp(np.sin(2 * data["x"]))
    fit = fit_of("coxph", "s(x) + (1 | g)", data)
    assert fit.converged and fit.summary().terms.loc["s(x)", "df"] > 4
    assert_allclose(fit.random_sd["g"], 0.7, atol=0.15)


def test_memory_does_not_grow_with_the_square_of_the_levels():
    data = clustered("coxph", 20_000, 3)[0]
    tracemalloc.start()
    fit = fit_of("coxph", "x + (1 | g)", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged and peak < 60e6
