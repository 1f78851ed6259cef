"""Profile-likelihood intervals and tests, for the coefficients of a fit and for their contrasts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import linalg

from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import listing
from survstat.curves.bands import normal_quantile
from survstat.optimize.likelihood import fit_likelihood
from survstat.optimize.profile import profile_limits
from survstat.results.hypotheses import ChiSquare

if TYPE_CHECKING:
    from survstat.results.regression import RegressionFit

_MOST_PARAMETERS = 200  # each takes about six more fits


def unmet_need(fit: RegressionFit) -> str | None:
    """What a profile needs and the fit lacks, if anything."""
    obstacles = {
        "a true likelihood, but this fit has a robust variance": fit.robust,
        "a fit without penalised terms or random effects": fit.design.penalty or fit.design.random_terms,
        "the optimum, but this fit was only evaluated at init": not (fit.iterations or fit.converged),
        f"at most {_MOST_PARAMETERS} parameters": len(fit._names) > _MOST_PARAMETERS,
    }
    return next((need for need, unmet in obstacles.items() if unmet), None)


def profile_intervals(fit: RegressionFit, level: float) -> pd.DataFrame:
    """As `RegressionFit.confint` with ``method="profile"``."""
    z = normal_quantile("level", level)
    if need := unmet_need(fit):
        raise InputError(f'profile limits need {need}: use method="wald"')
    with fit._likelihood() as likelihood:
        limits = profile_limits(likelihood, fit._parameters, fit._covariance, z, fit._n_coefficients)
    table = pd.DataFrame(limits, fit.coef.index, ["lower", "upper"])
    lost = np.isnan(limits).any(axis=1) & fit.coef.notna()
    if lost.any():
        warn(f"a profile limit of {listing(list(table.index[lost]))} could not be found", ConvergenceWarning)
    return table


class ProfiledContrasts:
    """Limits and tests of linear functions of a fit's parameters, whose aliased ones stay at 0.

    It works in coordinates in which the covariance is the identity, so that a contrast is a direction.
    """

    def __init__(self, fit: RegressionFit) -> None:
        self._fit = fit
        kept = fit.inference.estimated
        root = np.linalg.cholesky(fit._covariance[np.ix_(kept, kept)])
        self._basis = np.eye(len(kept))[:, kept] @ root
        self._optimum = linalg.solve_triangular(root, fit._parameters[kept], lower=True)

    def limits(self, contrast: np.ndarray, level: float) -> np.ndarray:
        """The lower and upper limits of `contrast` times the parameters."""
        direction = contrast @ self._basis
        se = np.linalg.norm(direction)
        axes = np.column_stack([direction / se, linalg.null_space(direction[None])])
        z = normal_quantile("level", level)
        with self._fit._likelihood() as likelihood:
            turned = likelihood.along(self._basis @ axes)
            return se * profile_limits(turned, self._optimum @ axes, np.eye(len(axes)), z, 1)[0]

    def test(self, constraints: np.ndarray) -> ChiSquare:
        """The likelihood-ratio test that the parameters at some positions, or a matrix times them all, are 0."""
        free = linalg.null_space(self._basis[constraints] if constraints.ndim == 1 else constraints @ self._basis)
        with self._fit._likelihood() as likelihood, np.errstate(over="ignore", invalid="ignore"):
            null = likelihood.along(self._basis @ free)
            start = np.zeros(free.shape[1])
            nested = fit_likelihood(null.objective, null.curvature, start, null.guess, unit=null.unit)
            rise = null.objective(nested.parameters)[0] - likelihood.objective(self._basis @ self._optimum)[0]
        return ChiSquare(2 * max(rise, 0), len(self._optimum) - len(start))
