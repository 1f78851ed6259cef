"""The errors of `standardize` for Cox's and Fine and Gray's models, against refits in which each unit weighs more."""

import numpy as np
import pandas as pd
import pytest
from contract_models import shuffled, simulated
from numpy.testing import assert_allclose

import survstat as ss

TIMES = [3, 8]
TAU = 9
NUDGE = 1e-3
UNITS = 16
DATA = simulated(160, tied=True).assign(unit=np.arange(160) % UNITS, w=np.linspace(0.5, 2, 160))
CASES = {  # each model is wrong, since it lacks g
    "ties": (ss.coxph, "Surv(time, event) ~ site * a + offset(known)", {}),
    "entry and strata": (ss.coxph, "Surv(start, time, event) ~ strata(site) + a", {"ties": "breslow"}),
    "causes": (ss.coxph, "Surv(time, cause) ~ site + a + strata(b > 1)", {}),
    "crr": (ss.crr, "Surv(time, cause) ~ site + a", {"cause": "relapse"}),
}


def adjusted(fit, data, **options):
    """The risks and restricted means, and their differences, with their errors."""
    result = ss.standardize(fit, data, "site", TIMES, TAU, **options)
    tables = result.table, result.contrasts, result.rmst, result.rmst_contrasts
    return np.vstack([table.iloc[:, :2] for table in tables]).T


@pytest.mark.parametrize("name", CASES)
def test_the_variance_is_the_sum_of_the_squared_influences(name):
    fitter, formula, options = CASES[name]

    def refitted(unit, **more):
        data = DATA.assign(w=DATA["w"] * (1 + NUDGE * (DATA["unit"] == unit)))
        return adjusted(fitter(formula + " + cluster(unit)", data, weights="w", **options), data, **more)

    estimates, errors = refitted(None)
    influences = [(refitted(unit, n_boot=0)[0] - estimates) / NUDGE for unit in range(UNITS)]
    # The part from the sampling of the rows is raised by 16 / 15. Causes' ties are taken to first order.
    assert_allclose(errors, np.linalg.norm(influences, axis=0), rtol=0.03)


@pytest.mark.parametrize("name", CASES)
def test_the_rows_are_found_in_any_order_among_others(name):
    fitter, formula, options = CASES[name]
    fit = fitter(formula, DATA, **options)
    assert_allclose(adjusted(fit, pd.concat([DATA[:5].assign(a=np.nan), shuffled(DATA)])), adjusted(fit, DATA))


def test_whole_weights_are_repeated_rows():
    data = DATA.assign(w=1 + DATA["b"])
    repeated = data.loc[data.index.repeat(data["w"])]
    formula = "Surv(time, event) ~ site + a"
    expected = adjusted(ss.coxph(formula, repeated, ties="breslow"), repeated)
    assert_allclose(adjusted(ss.coxph(formula, data, weights="w", ties="breslow"), data), expected, rtol=1e-4)


def test_the_curve_has_the_errors_of_the_table():
    result = ss.standardize(ss.coxph("Surv(time, cause) ~ site + a", DATA), DATA, "site", TIMES)
    assert_allclose(result.curve.loc[result.table.index], result.table, rtol=1e-4)


@pytest.mark.parametrize("options", [{"ridge": 1}, {"firth": True}, {"ties": "exact"}])
def test_other_cox_models_keep_their_own_covariance(options):
    fit = ss.coxph("Surv(time, event) ~ site + a", DATA, **options)
    assert "delta method" in str(ss.standardize(fit, DATA, "site"))
