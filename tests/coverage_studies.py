"""Simulated studies whose truth is known, and whether each 95% interval that the package gives holds it.

A study's rows have Weibull times with proportional hazards, so `coxph`, `survreg` and `aftrank` are all right. Under
`odds` they are log-logistic. Each function of `STUDIES` fits one data set, and returns the hits of each interval.
"""

import warnings
from collections import defaultdict
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import survstat as ss

SHAPE = 1.5
EFFECTS = np.array([0.7, -0.5])  # of `a`, which is normal, and `b`, which is 0 or 1
TIMES = np.array([3.0, 7.0, 12.0])
TAU = 12.0
NEW = pd.DataFrame({"a": [-0.5, 0.5], "b": [0, 1]})
GRID = np.linspace(0, 60, 2401)
NODES, SHARES = np.polynomial.hermite_e.hermegauss(30)
SHARES = SHARES / SHARES.sum()
RIGHT = "Surv(time, event)"
INTERVAL = "Surv(t1, t2, type='interval2')"


def survival(times, scores, odds=False):
    """Rows x times."""
    scaled = np.exp(np.asarray(scores))[:, None] * (np.asarray(times) / 10) ** SHAPE
    return 1 / (1 + scaled) if odds else np.exp(-scaled)


def of_new_rows(times, odds=False):
    return survival(times, NEW.to_numpy() @ EFFECTS, odds)


def of_groups(times):
    """The curve of all rows with b = 0, and of those with b = 1."""
    return np.array([SHARES @ survival(times, EFFECTS[0] * NODES + EFFECTS[1] * b) for b in (0, 1)])


def quantile(truth, q):
    return np.array([np.interp(q, 1 - curve, GRID) for curve in truth(GRID)])


def rmst(truth):
    grid = GRID[GRID <= TAU]
    return np.trapezoid(truth(grid), grid)


def simulate(rng, scheme="right", odds=False, n=300, clusters=60):
    """The rows, the formula's left side, what its right side gains, and the fitter's options."""
    a, b, noise = rng.normal(size=n), rng.integers(0, 2, n), rng.normal(size=n)
    cluster = np.arange(n) % clusters
    if scheme == "clusters":  # a copula, which leaves each row's own distribution as it is
        noise = (noise + rng.normal(size=clusters)[cluster]) / np.sqrt(2)
        b = cluster % 2
    hazard = -np.log(ndtr(noise))
    true = 10 * ((np.expm1(hazard) if odds else hazard) / np.exp(np.c_[a, b] @ EFFECTS)) ** (1 / SHAPE)
    entry = rng.uniform(-6, 6, n).clip(0) * (scheme == "delayed entry")
    stop = entry + rng.exponential(30, n)
    rows = pd.DataFrame({"a": a, "b": b, "cluster": cluster, "entry": entry})
    rows = rows.assign(time=np.minimum(true, stop), event=true <= stop, w=rng.uniform(20, 200, n))
    visits = {
        "visits": rng.uniform(2, 8, (n, 5)).cumsum(axis=1),
        "a common schedule": np.tile([5.0, 10, 15, 20], (n, 1)),
        "current status": rng.uniform(0, 25, (n, 1)),
    }.get(scheme)
    if visits is not None:
        edges = np.c_[np.full(n, -np.inf), visits, np.full(n, np.inf)]
        passed = (visits < true[:, None]).sum(axis=1)
        return rows.assign(t1=edges[np.arange(n), passed], t2=edges[np.arange(n), passed + 1]), INTERVAL, "", {}
    left = "Surv(entry, time, event)" if scheme == "delayed entry" else RIGHT
    options = {"weights": "w"} if scheme == "sampling weights" else {}
    return rows[true > entry], left, " + cluster(cluster)" * (scheme == "clusters"), options


def holds(lower, upper, truth):
    """A limit that is never reached, or not given, holds everything on its side."""
    lower, upper = np.asarray(lower, dtype=float), np.asarray(upper, dtype=float)
    return ~(lower > truth) & ~(upper < truth) & ~(np.isnan(lower) & np.isnan(upper))


def in_table(table, truth, prefix=""):
    return holds(table[prefix + "lower"], table[prefix + "upper"], np.ravel(truth))


def within_errors(estimate, error, truth):
    return np.abs(np.asarray(estimate) - truth) <= 1.96 * np.asarray(error)


def of_curves(curves, truth, smooth=False):
    """`smooth` curves have errors for any function of them."""
    hits = {
        "bands": holds(*curves.bands(TIMES), truth(TIMES)),
        "quantile_interval": in_table(curves.quantile_interval(), quantile(truth, 0.5)),
    }
    if smooth:
        hits["rmst_interval"] = in_table(curves.rmst_interval(TAU), rmst(truth))
        hits["conditional bands"] = holds(*curves.conditional(3).bands([7]), truth([7]) / truth([3]))
    return hits


def proportional(rng, scheme, odds=False, **size):
    rows, left, more, options = simulate(rng, scheme, odds, **size)
    fit = (ss.propodds if odds else ss.coxph)(f"{left} ~ a + b{more}", rows, **options)
    hits = {"confint": in_table(fit.confint(), EFFECTS)} | of_curves(fit.curves(NEW), partial(of_new_rows, odds=odds))
    scores = (NEW.to_numpy() - fit.means.to_numpy()) @ EFFECTS
    hits["se_fit of lp"] = within_errors(*fit.predict(NEW, "lp", se_fit=True).to_numpy().T, scores)
    if isinstance(fit, ss.CoxFit):
        risk = fit.predict(NEW, "risk", se_fit=True)
        hits["se_fit of risk"] = within_errors(*risk.to_numpy().T, np.exp(scores))
        expected = fit.predict(NEW.assign(entry=0, time=7.0, event=True), "expected", se_fit=True)
        hits["se_fit of expected"] = within_errors(*expected.to_numpy().T, -np.log(of_new_rows([7])[:, 0]))
    return hits


def cox_diagnostics(rng):
    from survstat.plots.cox import smooth

    rows = simulate(rng)[0]
    zph = ss.cox_zph(ss.coxph(f"{RIGHT} ~ a + b", rows))
    _, fitted, error = smooth(zph.x, zph.y["a"].to_numpy(), 4)
    path = pd.DataFrame({"entry": [0, 5], "time": [5, 15], "event": False, "id": 1}).join(NEW)
    curves = ss.coxph("Surv(entry, time, event) ~ a + b", rows).curves(path, id="id")
    (early, _), (switch, late) = of_new_rows([5, 12])
    return {
        "band of cox_zph": within_errors(fitted, error * np.sqrt(zph.var.iloc[0, 0]), EFFECTS[0]),
        "bands along a path": holds(*curves.bands([12]), early * late / switch),
    }


def parametric(rng, scheme, dist="weibull", **settings):
    rows, left, more, options = simulate(rng, scheme)
    fit = ss.survreg(f"{left} ~ a + b{more}", rows, dist, **options, **settings)
    hits = of_curves(fit.curves(NEW), of_new_rows, smooth=True)
    hits["quantile"] = in_table(fit.quantile(NEW, 0.25), quantile(of_new_rows, 0.25))
    truth = EFFECTS if dist == "spline" else -EFFECTS / SHAPE
    return hits | {"confint": in_table(fit.confint().loc[["a", "b"]], truth)}


def extrapolation(rng, cure=False, excess=False, dist="weibull", n=300):
    """With `cure`, 27% or 50% never die of the disease. With `excess`, all also die at 2% a year, and later at 6%."""
    rows = pd.DataFrame({"a": rng.normal(size=n), "b": rng.integers(0, 2, n), "age": 50})
    odds = dist == "genf"  # the log-logistic is the generalised F with Q = 0 and P = 1
    hazard = rng.exponential(size=n)
    true = 10 * ((np.expm1(hazard) if odds else hazard) / np.exp(rows[["a", "b"]] @ EFFECTS)) ** (1 / SHAPE)
    cured = cure / (1 + np.exp(1 - np.arange(2)))
    true[rng.random(n) < cured[rows.b]] = np.inf
    years = np.array([0, 30, 1000])
    spent = excess * np.array([0, 0.6, 0.6 + 0.06 * 970])
    life = {"ratetable": {"age": [0, 80], "rate": [0.02, 0.06]}, "unit": "years"} if excess else {}
    if excess:
        true = np.minimum(true, np.interp(rng.exponential(size=n), spent, years))
    stop = rng.uniform(10, 50, n)
    rows = rows.assign(time=np.minimum(true, stop), event=true <= stop)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.ConvergenceWarning)  # a fit at the edge of its family counts too
        options = {"cure": "~ b" if cure else None, "horizon": GRID[-1], **life}
        compared = ss.compare_families(f"{RIGHT} ~ a + b", rows, [dist], by="b", **options)
    (fit,) = compared.fits.values()

    def relative(times, new=NEW):
        share = cured[new.b, None]
        return share + (1 - share) * survival(times, new[["a", "b"]] @ EFFECTS, odds)

    def overall(times, new=NEW):
        return relative(times, new) * np.exp(-np.interp(times, years, spent))

    curves = fit.all_cause_curves(NEW.assign(age=50), **life) if excess else fit.curves(NEW)
    means = [np.trapezoid(overall(GRID, group).mean(axis=0), GRID) for _, group in rows.groupby("b")]
    hits = {
        "confint": in_table(fit.confint().loc[["a", "b"]], -EFFECTS / SHAPE),
        "bands": holds(*curves.bands(TIMES), overall(TIMES)),
        "rmst_interval": in_table(curves.rmst_interval(TAU), rmst(overall)),
        "compare_families: rmst": in_table(compared.table, means),
        "compare_families: difference": in_table(compared.table[1:], np.diff(means), "difference_"),
    }
    if cure:
        hits["cured_interval"] = in_table(fit.cured_interval(NEW), cured)
    if dist == "weibull":
        life_at_means = 10 * np.exp(-rows[["a", "b"]].mean() @ EFFECTS / SHAPE)
        hits["weibull_parameters"] = in_table(fit.weibull_parameters(), [SHAPE, life_at_means])
    return hits


def ranks(rng, scheme, method):
    rows, left, more, options = simulate(rng, scheme)
    fit = ss.aftrank(f"{left} ~ a + b{more}", rows, method=method, **options)
    return {"confint": in_table(fit.confint(), -EFFECTS / SHAPE)}


def nonparametric(rng, scheme):
    rows, left, more, options = simulate(rng, scheme)
    fit = ss.survfit(f"{left} ~ b{more}", rows, **options)
    medians, means = quantile(of_groups, 0.5), rmst(of_groups)
    groups = fit.summary(rmean=TAU).groups
    return of_curves(fit.curves(NEW), of_groups) | {
        "summary": in_table(fit.summary(TIMES, extend=True).table, of_groups(TIMES)),
        "quantile": in_table(fit.quantile(0.5), medians),
        "quantile_difference": in_table(fit.quantile_difference(), np.diff(medians)),
        "rmst": in_table(fit.rmst(TAU), means),
        "se(rmean)": within_errors(groups["rmean"], groups["se(rmean)"], means),
        "rmst_difference": in_table(fit.rmst_difference(TAU), np.diff(means)),
        "rmst ratio": in_table(fit.rmst_difference(TAU), means[1] / means[0], "ratio_"),
    }


def competing(rng, scheme):
    """Each event is of the first cause with a chance of 0.6, whatever its time and covariates."""
    rows, left, more, options = simulate(rng, scheme)
    rows["event"] = pd.Categorical(rows["event"] * (1 + (rng.random(len(rows)) > 0.6)))
    fit = ss.survfit(f"{left} ~ b{more}", rows, **options)
    groups = fit.summary(rmean=TAU).groups[2:4]
    return {
        "incidence_bands": holds(*fit.curves(NEW).incidence_bands(TIMES, 1), 0.6 * (1 - of_groups(TIMES))),
        "se(rmean)": within_errors(groups["rmean"], groups["se(rmean)"], 0.6 * (TAU - rmst(of_groups))),
        "confint of coxph": in_table(ss.coxph(f"{left} ~ a + b{more}", rows, **options).confint(), [EFFECTS] * 2),
    }


def fine_gray(rng, scheme):
    """The design of Fine and Gray (1999)."""
    rows, left, more, options = simulate(rng, scheme)
    n, risk = len(rows), np.exp(rows[["a", "b"]].to_numpy() @ EFFECTS)
    left_over = rng.random(n) ** (1 / risk)
    first = left_over > 0.5
    true = np.where(first, -np.log(np.abs(2 * left_over - 1)), rng.exponential(size=n))
    stop = rng.exponential(3, n)
    rows = rows.assign(time=np.minimum(true, stop), event=pd.Categorical((true <= stop) * (2 - first)))
    return {"confint": in_table(ss.crr(f"{left} ~ a + b{more}", rows, **options).confint(), EFFECTS)}


def bootstrap(rng):
    rows = simulate(rng, n=150)[0]
    curves = ss.bootstrap_curves(ss.coxph, f"{RIGHT} ~ a + b", rows, NEW, 100, n_jobs=1, verbose=None)
    return of_curves(curves, of_new_rows, smooth=True)


def scores(rng):
    """Of a fixed model, on new rows. Its true scores are those on 50,000 rows."""
    fit, truth = _scored()
    rows = simulate(rng)[0]
    concordance = ss.concordance(fit, rows)
    table = ss.compare({"cox": fit}, rows, times=TIMES, metrics=list(truth.index), n_boot=200, n_jobs=1).table
    bins = ss.calibration(fit, rows, 7.0).table
    return {
        "concordance": within_errors(concordance.c, concordance.se, truth["concordance"]),
        "compare": in_table(table.xs("cox", level="model").loc[truth.index], truth),
        "calibration": in_table(bins, bins["predicted"]),
    }


@cache
def _scored():
    rows = simulate(np.random.default_rng(0), n=50_000)[0]
    fit = ss.survreg(f"{RIGHT} ~ a + b", rows)
    return fit, ss.evaluate(fit, rows, times=TIMES)[["concordance", "integrated_brier"]].astype(float)


def scores_by_time(rng, scheme, cause=None, n=300):
    """Of the true curves. Each event is of the first cause with a chance of 0.6, whatever its time and covariates."""
    rows = simulate(rng, scheme, n=n)[0]
    options = {"cause": cause, "cluster": rows.cluster if scheme == "clusters" else None, "se": True}
    options["weights"] = rows.w if scheme == "sampling weights" else None
    if scheme == "dependent censoring":  # on top of the usual, which is exponential with a mean of 30
        stop = rng.exponential(size=n) / (rows.b * 0.07 + 1e-9)
        rows = rows.assign(time=np.minimum(rows.time, stop), event=rows.event & (rows.time <= stop))
        options["censoring"] = rows[["a", "b"]]
    status = pd.Categorical(rows.event * (1 + (rng.random(n) > 0.6))) if cause else rows.event
    y = ss.Surv(rows.time, status)
    share = 0.6 if cause else 1
    risk = share * (1 - survival(TIMES, rows[["a", "b"]] @ EFFECTS))
    curves = risk if cause else 1 - risk
    truth = _true_scores(share)
    return {
        "auc": in_table(ss.auc(y, risk, TIMES, **options), truth["auc"]),
        "brier": in_table(ss.brier(y, curves, TIMES, **options), truth["brier"]),
        "ipa": in_table(ss.ipa(y, curves, TIMES, **options), truth["ipa"]),
    }


def compared_at_the_horizon(rng):
    fits = {"true": _scored()[0]}
    table = ss.compare(fits, simulate(rng)[0], TIMES, metrics=["brier", "ipa"], n_boot=400, n_jobs=1).table
    return {name: in_table(table.loc[[(name, "true")]], _true_scores(1)[name][-1]) for name in ("brier", "ipa")}


@cache
def _true_scores(share):
    """At `TIMES`, from evenly spaced quantiles of the true scores."""
    a = ndtri((np.arange(5000) + 0.5) / 5000)
    risk = share * (1 - survival(TIMES, np.sort(np.r_[EFFECTS[0] * a, EFFECTS[0] * a + EFFECTS[1]])))
    mean = risk.mean(axis=0)
    lower_controls = ((1 - risk).cumsum(axis=0) - (1 - risk) / 2) / len(risk)
    brier = (risk * (1 - risk)).mean(axis=0)
    variance = mean * (1 - mean)
    return {"auc": (risk * lower_controls).mean(axis=0) / variance, "brier": brier, "ipa": 1 - brier / variance}


def smooth_calibration(rng, scheme, n=300):
    """Of a model that is as good as true."""
    rows, left, more, options = simulate(rng, scheme, n=n)
    fit = _true_model(left, more, scheme)
    result = ss.calibration(fit, rows, 7.0, **options)
    curve = result.curve.iloc[[40, 80, 120]]
    return {
        "O/E": in_table(result.measures.loc[["O/E"]], 1),
        "slope": in_table(result.measures.loc[["slope"]], 1),
        "curve": in_table(curve, curve.index),
    }


@cache
def _true_model(left, more, scheme):
    rows = simulate(np.random.default_rng(0), scheme, n=50_000, clusters=10_000)[0]
    return ss.survreg(f"{left} ~ a + b{more}", rows)


def gaussian_process(rng):
    """The spread of the log time depends on `a`."""
    n = 600
    a = rng.normal(size=n)
    true, stop = np.exp(2 + 0.7 * np.exp(0.5 * a) * rng.normal(size=n)), rng.exponential(30, n)
    rows = {"a": a, "time": np.minimum(true, stop), "event": true <= stop}
    grid = np.linspace(-1, 1.5, 11)
    curves = ss.nn.deepgp(f"{RIGHT} ~ a", rows, "lognormal", verbose=None).curves({"a": grid})
    truth = ndtr((2 - np.log(TIMES)) / (0.7 * np.exp(0.5 * grid[:, None])))
    return {"bands": holds(*curves.bands(TIMES), truth).mean(keepdims=True)}


EXACT = ("right", "sampling weights", "clusters", "delayed entry")
EVERY = (*EXACT, "visits", "a common schedule", "current status")
STUDIES = {
    **{f"coxph, {scheme}": partial(proportional, scheme=scheme) for scheme in EVERY},
    "coxph, 15 clusters": partial(proportional, scheme="clusters", clusters=15, n=150),
    "coxph, diagnostics": cox_diagnostics,
    **{f"propodds, {scheme}": partial(proportional, scheme=scheme, odds=True) for scheme in EVERY},
    **{f"survreg, {scheme}": partial(parametric, scheme=scheme) for scheme in EVERY},
    "survreg, gengamma": partial(parametric, scheme="right", dist="gengamma"),
    "survreg, spline": partial(parametric, scheme="right", dist="spline", k=2),
    "survreg, genf": partial(extrapolation, dist="genf"),
    "survreg, cure": partial(extrapolation, cure=True),
    "survreg, excess hazard": partial(extrapolation, excess=True),
    "survreg, cure and excess hazard": partial(extrapolation, cure=True, excess=True),
    **{
        f"aftrank by {method}, {scheme}": partial(ranks, scheme=scheme, method=method)
        for method in ("gehan", "buckley-james")
        for scheme in EXACT[:3]
    },
    **{f"survfit, {scheme}": partial(nonparametric, scheme=scheme) for scheme in EVERY},
    **{f"competing risks, {scheme}": partial(competing, scheme=scheme) for scheme in EXACT},
    **{f"crr, {scheme}": partial(fine_gray, scheme=scheme) for scheme in EXACT[:2]},
    "bootstrap_curves": bootstrap,
    "scores": scores,
    **{
        f"scores by time, {scheme}": partial(scores_by_time, scheme=scheme)
        for scheme in (*EXACT[:3], "dependent censoring")
    },
    "scores by time, one cause": partial(scores_by_time, scheme="right", cause=1),
    "compare, at the horizon": compared_at_the_horizon,
    **{f"smooth calibration, {scheme}": partial(smooth_calibration, scheme=scheme) for scheme in (*EXACT, "visits")},
    "deepgp": gaussian_process,
}


def coverage(name, studies, among=STUDIES):
    """For each interval, its share of hits: the `mean` over its rows, times or coefficients, and the `least`."""
    found = defaultdict(list)
    for seed in range(studies):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ss.ExtrapolationWarning)
            for interval, hits in among[name](np.random.default_rng(seed + 1)).items():
                found[interval].append(np.ravel(hits))
    shares = {interval: np.mean(hits, axis=0) for interval, hits in found.items()}
    return pd.DataFrame([(s.mean(), s.min()) for s in shares.values()], list(shares), ["mean", "least"])
