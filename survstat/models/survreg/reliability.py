"""A Weibull fit in the terms of reliability engineering: S(t) = exp(-(t / life) ^ shape)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import InputError
from survstat._util.report import Sheet
from survstat.curves.bands import normal_quantile

if TYPE_CHECKING:
    from survstat.models.survreg.fit import SurvregFit


def weibull_parameters(fit: SurvregFit, level: float) -> Sheet:
    """Each stratum's shape, unless it is fixed, and the characteristic life at the means of the columns.

    The logarithm of each is linear in the coefficients, and the intervals are symmetric in that.
    """
    if fit.dist != "weibull":
        raise InputError(f"a shape and a characteristic life are for dist='weibull', not {fit.dist!r}")
    scales = np.arange(fit._n_coefficients, len(fit._names))
    levels = fit.design.strata_levels
    names = [f"shape[{level}]" for level in levels] if levels else ["shape"] * len(scales)
    located = np.r_[[1] * fit.design.intercept, fit._means]
    own = slice(len(located))
    logs = np.r_[-fit._parameters[scales], located @ np.nan_to_num(fit._parameters[own])]
    errors = np.sqrt(np.r_[fit._covariance[scales, scales], located @ fit._covariance[own, own] @ located].clip(0))
    reach = normal_quantile("level", level) * errors
    with np.errstate(over="ignore", invalid="ignore"):
        estimate, lower, upper = np.exp([logs, logs - reach, logs + reach])
        columns = {"estimate": estimate, "se": estimate * errors, "lower": lower, "upper": upper}
    return Sheet(columns, [*names, "characteristic life"])
