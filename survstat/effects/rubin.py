"""Rubin's rules, on arrays whose first axis runs over the imputations: see docs/methods/effects.md."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from survstat._util.report import state_p
from survstat.effects.linear import Estimates
from survstat.results.hypotheses import quadratic_test


class FTest(NamedTuple):
    """An F test.

    Attributes
    ----------
    statistic : float
    df, denominator_df : float
        Its degrees of freedom.

    See Also
    --------
    PooledFit.wald_test : Makes one.

    Examples
    --------
    >>> from survstat.effects.rubin import FTest
    >>> FTest(4.0, 2, 50)
    F = 4.00 on 2 and 50.0 df, p = 0.0245
    """

    statistic: float
    df: float
    denominator_df: float

    @property
    def pvalue(self) -> float:
        """The p-value. As in a chi-squared test, fewer than one degree of freedom count as one."""
        if not self.df > 0:
            return float("nan")
        df = max(self.df, 1)
        return float(fdtrc(df, self.denominator_df, self.statistic * self.df / df))

    def __repr__(self) -> str:
        return f"F = {self.statistic:,.2f} on {self.df:.4g} and {self.denominator_df:,.1f} df, {state_p(self.pvalue)}"


def between_covariance(estimates: np.ndarray) -> np.ndarray:
    """What the missing values add to the covariance of the mean: (1 + 1/m) B."""
    m = len(estimates)
    deviations = estimates - estimates.mean(axis=0)
    return (1 + 1 / m) * deviations.T @ deviations / (m - 1)


def _observed_df(complete_df: float) -> float:
    return complete_df * (complete_df + 1) / (complete_df + 3)


def barnard_rubin(missing_share: np.ndarray, m: float, complete_df: float) -> np.ndarray:
    """The degrees of freedom of an estimate, of whose variance this share is due to the missing values."""
    with np.errstate(divide="ignore"):
        return 1 / (missing_share**2 / (m - 1) + 1 / ((1 - missing_share) * _observed_df(complete_df)))


def pool_estimates(each: Sequence[Estimates], complete_df: float) -> Estimates:
    """Pool several estimates one by one."""
    m = len(each)
    values = np.array([one.values for one in each])
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = np.mean([one.se**2 for one in each], axis=0) + between
    share = np.divide(between, total, out=np.zeros_like(total), where=total > 0)
    return Estimates(values.mean(axis=0), np.sqrt(total), barnard_rubin(share, m, complete_df))


def pooled_test(estimates: np.ndarray, within: np.ndarray, df: float, complete_df: float) -> FTest:
    """The test D1 that `estimates` (imputations x constraints) are 0, given their mean covariance and its `df`."""
    m = len(estimates)
    if not df > 0:
        return FTest(0.0, 0, np.nan)
    mean = estimates.mean(axis=0)
    spread = sum(quadratic_test(deviation, within).chisq for deviation in estimates - mean)
    increase = (1 + 1 / m) * spread / (m - 1) / df  # the mean relative increase in variance
    statistic = quadratic_test(mean, within).chisq / df / (1 + increase)
    return FTest(statistic, df, _denominator_df(increase, df, m, complete_df))


def _denominator_df(increase: float, df: float, m: int, complete_df: float) -> float:
    """Reiter's. For one constraint it is Barnard and Rubin's, so that the test is that of the table."""
    t = df * (m - 1)
    observed = _observed_df(complete_df)
    a = increase * t / (t - 2) if t > 4 else np.inf
    c1 = observed - 2 * (1 + a)
    c2 = observed - 4 * (1 + a)
    if df <= 1 or c2 <= 0:  # Reiter's expansion needs both t and the sample to be large enough
        share = np.array(increase / (1 + increase))
        return float(barnard_rubin(share, 1 + max(t * (1 + 1 / df) / 2, m - 1), complete_df))
    terms = (
        c1 / ((1 + a) ** 2 * c2)
        + 8 * c1 / ((1 + a) * c2**2)
        + 4 / ((1 + a) * c2)
        + 4 / (c1 * c2)
        + 16 * c1 / c2**3
        + 8 / c2**2
    )
    return 4 + 1 / (1 / c2 + a**2 * terms / (t - 4))
