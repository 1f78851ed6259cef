"""Profile-likelihood intervals for the coefficients of a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import listing
from survstat.curves.bands import normal_quantile
from survstat.optimize.profile import profile_limits

if TYPE_CHECKING:
    from survstat.results.regression import RegressionFit

_MOST_PARAMETERS = 200  # each takes about six more fits


def profile_intervals(fit: RegressionFit, level: float) -> pd.DataFrame:
    """As `RegressionFit.confint` with ``method="profile"``."""
    z = normal_quantile("level", level)
    obstacles = {
        "a true likelihood, but this fit has a robust variance": fit.robust,
        "a fit without penalised terms or random effects": fit.design.penalty or fit.design.random_terms,
        "the optimum, but this fit was only evaluated at init": not (fit.iterations or fit.converged),
        f"at most {_MOST_PARAMETERS} parameters": len(fit._names) > _MOST_PARAMETERS,
    }
    for need, unmet in obstacles.items():
        if unmet:
            raise InputError(f'profile limits need {need}: use method="wald"')
    with fit._likelihood() as likelihood:
        limits = profile_limits(likelihood, fit._parameters, fit._covariance, z, fit._n_coefficients)
    table = pd.DataFrame(limits, fit.coef.index, ["lower", "upper"])
    lost = np.isnan(limits).any(axis=1) & fit.coef.notna()
    if lost.any():
        warn(f"a profile limit of {listing(list(table.index[lost]))} could not be found", ConvergenceWarning)
    return table
