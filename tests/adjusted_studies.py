"""The studies of `coverage_studies.py`, for the intervals of `standardize` and of functions of curves."""

from functools import partial

import numpy as np
import pandas as pd
from coverage_studies import (
    EFFECTS,
    EXACT,
    GRID,
    NEW,
    NODES,
    RIGHT,
    SHAPE,
    SHARES,
    TAU,
    TIMES,
    holds,
    in_table,
    of_groups,
    of_new_rows,
    rmst,
    simulate,
    survival,
)

import survstat as ss

FIRST_SHARE = 0.6  # of the events, whatever their times and covariates, that are of the first cause


def of_standardized(result, truth, share=1.0):
    """`truth` gives the survival of everyone were b 0, and were it 1. A cause has a `share` of the events."""
    risks = share * (1 - truth(TIMES))
    means = rmst(truth) if share == 1 else share * (TAU - rmst(truth))
    return {
        "risk": in_table(result.table, risks),
        "risk difference": in_table(result.contrasts, risks[1] - risks[0]),
        "risk ratio": in_table(result.contrasts, risks[1] / risks[0], "ratio_"),
        "restricted mean": in_table(result.rmst, means),
        "its difference": in_table(result.rmst_contrasts, np.diff(means)),
        "its ratio": in_table(result.rmst_contrasts, means[1] / means[0], "ratio_"),
    }


def of_functions(curves, truth):
    return {
        "conditional bands": holds(*curves.conditional(3).bands([7, 12]), truth([7, 12]) / truth([3])),
        "rmst_interval": in_table(curves.rmst_interval(TAU), rmst(truth)),
        "interval": in_table(curves.interval(lambda each: np.diff(each.rmst(TAU))), np.diff(rmst(truth))),
    }


def population(times, odds=False):
    return np.array([SHARES @ survival(times, EFFECTS[0] * NODES + EFFECTS[1] * b, odds) for b in (0, 1)])


def regression(rng, fitter, scheme="right", right="a + b", odds=False, **settings):
    rows, left, more, options = simulate(rng, scheme, odds)
    fit = fitter(f"{left} ~ {right}{more}", rows, **options, **settings)
    curves = fit.curves(NEW)
    hits = of_functions(curves, partial(of_new_rows, odds=odds))
    if not odds:  # whose tail is too heavy for the grid
        hits["mean_interval"] = in_table(curves.mean_interval(), np.trapezoid(of_new_rows(GRID), GRID))
    if scheme == "delayed entry":  # those who lived to enter are another population
        return hits
    return hits | of_standardized(ss.standardize(fit, rows, "b", TIMES, TAU), partial(population, odds=odds))


def by_group(rng, fitter, scheme="right"):
    rows, left, more, options = simulate(rng, scheme)
    fit = fitter(f"{left} ~ b{more}", rows, **options)
    result = ss.standardize(fit, rows, "b", TIMES, TAU)
    return of_functions(fit.curves(NEW), of_groups) | of_standardized(result, of_groups)


def competing(rng, fitter, right, truth, scheme="right"):
    rows, left, more, options = simulate(rng, scheme)
    rows["event"] = pd.Categorical(rows["event"] * (1 + (rng.random(len(rows)) > FIRST_SHARE)))
    fit = fitter(f"{left} ~ {right}{more}", rows, **options)
    later = FIRST_SHARE * (1 - truth([7, 12]) / truth([3]))
    hits = {"conditional incidence": holds(*fit.curves(NEW).conditional(3).incidence_bands([7, 12], 1), later)}
    return hits | of_standardized(ss.standardize(fit, rows, "b", TIMES, TAU, cause=1), of_groups, FIRST_SHARE)


def fine_gray(rng, n=300):
    """The design of Fine and Gray (1999), ten times slower."""
    rows = pd.DataFrame({"a": rng.normal(size=n), "b": rng.integers(0, 2, n)})
    left_over = rng.random(n) ** np.exp(-rows.to_numpy() @ EFFECTS)
    first = left_over > 0.5
    true = 10 * np.where(first, -np.log(np.abs(2 * left_over - 1)), rng.exponential(size=n))
    stop = rng.exponential(30, n)
    rows = rows.assign(time=np.minimum(true, stop), event=pd.Categorical((true <= stop) * (2 - first)))

    def truth(times):
        without = (1 + np.exp(-np.asarray(times) / 10)) / 2
        return np.array([SHARES @ without ** np.exp(EFFECTS[0] * NODES + EFFECTS[1] * b)[:, None] for b in (0, 1)])

    result = ss.standardize(ss.crr(f"{RIGHT} ~ a + b", rows, cause=1), rows, "b", TIMES, TAU)
    hits = of_standardized(result, truth)
    lost = TAU - rmst(truth)
    return {name: hits[name] for name in hits if "risk" in name} | {"time lost": in_table(result.rmst, lost)}


def frailty(rng, fitter, n=400, centres=40, sd=0.5):
    """The population is that of all centres, of which these are a sample."""
    rows = pd.DataFrame({"a": rng.normal(size=n), "b": rng.integers(0, 2, n), "centre": np.arange(n) % centres})
    scores = rows[["a", "b"]] @ EFFECTS + rng.normal(0, sd, centres)[rows["centre"]]
    true = 10 * (rng.exponential(size=n) / np.exp(scores)) ** (1 / SHAPE)
    stop = rng.exponential(30, n)
    rows = rows.assign(time=np.minimum(true, stop), event=true <= stop)

    def truth(times):
        return np.array([SHARES @ survival(times, np.hypot(EFFECTS[0], sd) * NODES + EFFECTS[1] * b) for b in (0, 1)])

    fit = fitter(f"{RIGHT} ~ a + b + (1 | centre)", rows)
    return of_standardized(ss.standardize(fit, rows, "b", TIMES, TAU), truth)


def illness(rng, n=300, onset=0.1, dying=0.03, dying_ill=0.2):
    """The state "ill", which is entered at a rate that the covariates change, and left by death."""
    rows = pd.DataFrame({"id": range(n), "a": rng.normal(size=n), "b": rng.integers(0, 2, n), "start": 0.0})
    falls_ill = rng.exponential(1 / (onset * np.exp(rows[["a", "b"]] @ EFFECTS)))
    ends = np.array([rng.exponential(30, n), falls_ill, rng.exponential(1 / dying, n)])
    rows = rows.assign(stop=ends.min(axis=0), to=ends.argmin(axis=0))
    later = np.array([ends[0], falls_ill + rng.exponential(1 / dying_ill, n)])
    ill = rows.assign(start=falls_ill, stop=later.min(axis=0), to=2 * later.argmin(axis=0))[rows["to"] == 1]
    rows = pd.concat([rows, ill])

    def truth(times):
        rates = onset * np.exp(EFFECTS[0] * NODES[:, None] + EFFECTS[1] * np.arange(2)[:, None, None])
        leaving = rates + dying
        return SHARES @ (rates / (leaving - dying_ill) * (np.exp(-dying_ill * times) - np.exp(-leaving * times)))

    fit = ss.coxph("Surv(start, stop, factor(to)) ~ a + b", rows, id="id")
    result = ss.standardize(fit, rows, "b", TIMES, TAU, state=1)
    chances = truth(np.asarray(TIMES))
    return {
        "chance": in_table(result.table, chances),
        "its difference": in_table(result.contrasts, chances[1] - chances[0]),
        "time in state": in_table(result.rmst, rmst(truth)),
        "difference in time": in_table(result.rmst_contrasts, np.diff(rmst(truth))),
    }


def bootstrap(rng):
    rows = simulate(rng, n=150)[0]
    fit = ss.coxnet(f"{RIGHT} ~ a + b", rows, lambdas=[1e-3])
    hits = of_standardized(ss.standardize(fit, rows, "b", TIMES, TAU, n_boot=100, n_jobs=1, verbose=None), of_groups)
    rows["event"] = pd.Categorical(rows["event"] * (1 + (rng.random(len(rows)) > FIRST_SHARE)))
    curves = ss.bootstrap_curves(ss.coxph, f"{RIGHT} ~ a + b", rows, NEW, 100, n_jobs=1, verbose=None)
    hits["incidence_bands"] = holds(*curves.incidence_bands(TIMES, 1), FIRST_SHARE * (1 - of_new_rows(TIMES)))
    return hits | of_functions(curves, of_new_rows)


STUDIES = {
    **{f"adjusted coxph, {scheme}": partial(regression, fitter=ss.coxph, scheme=scheme) for scheme in EXACT},
    "adjusted coxph, strata": partial(regression, fitter=ss.coxph, right="a + strata(b)"),
    "adjusted coxph, tt": partial(regression, fitter=ss.coxph, right="a + b + tt(b)", tt="x * log(t)"),
    "adjusted coxph, frailty": partial(frailty, fitter=ss.coxph),
    **{f"adjusted survreg, {scheme}": partial(regression, fitter=ss.survreg, scheme=scheme) for scheme in EXACT[:3]},
    "adjusted survreg, frailty": partial(frailty, fitter=ss.survreg),
    "adjusted propodds": partial(regression, fitter=ss.propodds, odds=True),
    "adjusted mtlr": partial(regression, fitter=ss.mtlr),
    "adjusted aareg": partial(by_group, fitter=ss.aareg),
    **{f"adjusted survfit, {scheme}": partial(by_group, fitter=ss.survfit, scheme=scheme) for scheme in EXACT[:3]},
    "adjusted causes, coxph": partial(competing, fitter=ss.coxph, right="a + b", truth=of_new_rows),
    "adjusted causes, survfit": partial(competing, fitter=ss.survfit, right="b", truth=of_groups),
    "adjusted state, coxph": illness,
    "adjusted crr": fine_gray,
    "adjusted by the bootstrap": bootstrap,
}
