"""Simulated trials whose truth is known: whether each test at 5% keeps a true null, and each interval holds the truth.

Each function of `STUDIES` analyses one data set, and returns its hits, which should be 95% of them.
"""

import numpy as np
import pandas as pd
from coverage_studies import EFFECTS, EXACT, RIGHT, TIMES, in_table, of_groups, simulate
from scipy.special import expit

import survstat as ss

SIZE = 0.05


def outcomes(rng, log_hazard, **columns):
    true = rng.exponential(size=len(log_hazard)) / np.exp(log_hazard)
    stop = rng.exponential(3, len(true))
    return pd.DataFrame({"time": np.minimum(true, stop), "event": true <= stop, **columns})


def rank_tests(rng, n=200):
    """The sites differ, both in their hazards and in their shares of each arm."""
    site = rng.integers(0, 3, n)
    rows = outcomes(rng, site / 2, site=site, arm=rng.random(n) < 0.35 + 0.15 * site, dose=rng.integers(0, 4, n))
    formula = f"{RIGHT} ~ arm + strata(site)"
    doses = ss.survdiff(f"{RIGHT} ~ dose + strata(site)", rows)
    p = {
        "log-rank": ss.survdiff(formula, rows).pvalue,
        "G(0, 1)": ss.survdiff(formula, rows, gamma=1).pvalue,
        "G(1, 1)": ss.survdiff(formula, rows, rho=1, gamma=1).pvalue,
        "Tarone-Ware": ss.survdiff(formula, rows, method="tarone-ware").pvalue,
        "Gehan": ss.survdiff(formula, rows, method="gehan").pvalue,
        "max-combo": ss.maxcombo(formula, rows).pvalue,
        "one-sided max-combo": ss.maxcombo(formula, rows, alternative="less").pvalue,
        "trend": doses.trend()["p"].item(),
        "any pair": doses.pairwise()["p"].min(),
        "one-sample": ss.survdiff(f"{RIGHT} ~ offset(exp(-time * exp(site / 2)))", rows).pvalue,
    }
    return {name: value > SIZE for name, value in p.items()}


def confounded(rng, n=300, strength=0.5, shift=0.0, estimated=False):
    """The arm does nothing, but the sicker are more often treated. The weights undo that."""
    x = rng.normal(size=n)
    chance = expit(shift + strength * x)
    arm = rng.random(n) < chance
    if estimated:
        from statsmodels.discrete.discrete_model import Logit

        chance = Logit(arm, np.column_stack([np.ones(n), x])).fit(disp=False).predict()
    rows = outcomes(rng, 0.7 * x, arm=arm, w=1 / np.where(arm, chance, 1 - chance))
    return {
        "log-rank": ss.survdiff(f"{RIGHT} ~ arm", rows, weights="w").pvalue > SIZE,
        "max-combo": ss.maxcombo(f"{RIGHT} ~ arm", rows, weights="w").pvalue > SIZE,
    }


def clustered(rng, size=5, clusters=60, within=False):
    """The arms are given to whole clusters, or `within` each."""
    cluster = np.arange(clusters).repeat(size)
    arm = np.arange(len(cluster)) % size if within else cluster % 3
    rows = outcomes(rng, rng.normal(size=clusters)[cluster], arm=arm, cluster=cluster)
    return {"log-rank": ss.survdiff(f"{RIGHT} ~ arm + cluster(cluster)", rows).pvalue > SIZE}


def landmarks(rng, scheme):
    rows, left, more, options = simulate(rng, scheme)
    fit = ss.survfit(f"{left} ~ b{more}", rows, **options)
    table = fit.difference(TIMES)
    control, treated = of_groups(TIMES)
    hits = {"difference": in_table(table, treated - control), "ratio": in_table(table, treated / control, "ratio_")}
    if scheme != "delayed entry":  # follow-up is exponential with a mean of 30
        hits["follow_up"] = in_table(fit.follow_up(0.2), -30 * np.log(0.8))
    rows["event"] = pd.Categorical(rows["event"] * (1 + (rng.random(len(rows)) > 0.6)))
    incidences = ss.survfit(f"{left} ~ b{more}", rows, **options).difference(TIMES, state=1)
    return hits | {"difference in incidence": in_table(incidences, 0.6 * (control - treated))}


def subgroups(rng, scheme):
    rows, left, more, options = simulate(rng, scheme)
    rows["site"] = rng.integers(0, 3, len(rows))
    table = ss.subgroups(ss.coxph, f"{left} ~ a + b{more}", rows, "b", "site", **options).table.loc["site"]
    return {"ratios": in_table(table, np.exp(EFFECTS[1])), "interaction": table["p_interaction"].iloc[0] > SIZE}


STUDIES = {
    "stratified, 200 rows": (rank_tests, {}),
    "true weights, 100 rows": (confounded, {"n": 100}),
    "true weights, 300 rows": (confounded, {}),
    "estimated weights, 300 rows": (confounded, {"estimated": True}),
    "true extreme weights, 300 rows": (confounded, {"strength": 1, "shift": -1.5}),
    "estimated extreme weights, 300 rows": (confounded, {"strength": 1, "shift": -1.5, "estimated": True}),
    "60 randomised clusters": (clustered, {}),
    "100 matched pairs": (clustered, {"size": 2, "clusters": 100, "within": True}),
    **{f"landmarks, {scheme}": (landmarks, {"scheme": scheme}) for scheme in EXACT},
    **{f"subgroups, {scheme}": (subgroups, {"scheme": scheme}) for scheme in EXACT},
}


def hit_rates(name, studies):
    analyse, options = STUDIES[name]
    hits = [analyse(np.random.default_rng(seed + 1), **options) for seed in range(studies)]
    return pd.Series({key: np.mean([each[key] for each in hits]) for key in hits[0]})
