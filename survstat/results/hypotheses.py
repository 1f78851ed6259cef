"""Wald intervals, chi-squared tests, and the text of a linear hypothesis."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import chdtrc, ndtr, stdtr, stdtrit

from survstat._util.report import Sheet, state_p
from survstat.curves.bands import normal_quantile

_RANK_TOLERANCE = 1e-12  # an eigenvalue of a correlation matrix below this share of the largest is rounding error
_SURELY_FULL_RANK = 100 * _RANK_TOLERANCE  # LAPACK's reciprocal condition number is only an estimate
_LEAST_VARIANCE = 1e-300  # keeps a row of zeros from being divided by zero


class ChiSquare(NamedTuple):
    """A chi-squared test.

    Attributes
    ----------
    chisq : float
        The statistic.
    df : float
        Its degrees of freedom.

    See Also
    --------
    anova : Likelihood-ratio tests between fits.

    References
    ----------
    Cox, D. R. and Hinkley, D. V. (1974). Theoretical Statistics, chapter 9. Chapman and Hall.

    Examples
    --------
    >>> import survstat as ss
    >>> test = ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung")).lr_test
    >>> round(test.chisq, 2), test.df, round(test.pvalue, 4)
    (10.63, 1, 0.0011)
    """

    chisq: float
    df: float

    @property
    def pvalue(self) -> float:
        """The p-value, or NaN with no degrees of freedom.

        Fewer than one count as one: a term that is shrunk to nothing would otherwise seem significant.
        """
        return float(chdtrc(max(self.df, 1), max(self.chisq, 0))) if self.df > 0 else float("nan")

    def __repr__(self) -> str:
        return f"{self.chisq:,.2f} on {self.df:.4g} df, {state_p(self.pvalue)}"


def wald_limits(
    estimates: np.ndarray, se: np.ndarray, level: float, t_df: float | np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lower and upper limits and the p-values, from the normal distribution or from Student's t on `t_df`."""
    quantile = normal_quantile("level", level)
    if t_df is not None:
        quantile = stdtrit(t_df, 0.5 + level / 2)
    with np.errstate(all="ignore"):
        distance = np.abs(estimates / se)
        tail = ndtr(-distance) if t_df is None else stdtr(t_df, -distance)
        return estimates - quantile * se, estimates + quantile * se, 2 * tail


def quadratic_test(vector: np.ndarray, covariance: np.ndarray) -> ChiSquare:
    """v' V^- v on the rank of V, for a vector whose mean is 0 under the null: a Wald or a score test."""
    if not len(vector):
        return ChiSquare(0.0, 0)
    sd = np.sqrt(np.maximum(covariance.diagonal(), _LEAST_VARIANCE))
    correlation = covariance / sd
    correlation /= sd[:, None]
    if not np.isfinite(correlation).all():
        return ChiSquare(np.nan, len(vector))
    standardised = vector / sd
    factor, failed = lapack.dpotrf(correlation.T, clean=False)
    if not failed and lapack.dpocon(factor, lapack.dlange("1", correlation.T))[0] > _SURELY_FULL_RANK:
        return ChiSquare(float(standardised @ lapack.dpotrs(factor, standardised)[0]), len(vector))
    solution, _, rank, _ = np.linalg.lstsq(correlation, standardised, rcond=_RANK_TOLERANCE)
    return ChiSquare(float(standardised @ solution), int(rank))


def shrunken_test(score: np.ndarray, variance: np.ndarray, penalty: np.ndarray) -> ChiSquare:
    """Gray's score test of parameters that have a `penalty`. Its degrees of freedom are its mean under the null."""
    if not penalty.any():
        return ChiSquare(quadratic_test(score, variance).chisq, len(score))
    total = variance + penalty
    sd = np.sqrt(np.maximum(total.diagonal(), _LEAST_VARIANCE))
    shares = np.linalg.lstsq(total / sd / sd[:, None], variance / sd / sd[:, None], rcond=_RANK_TOLERANCE)[0]
    return ChiSquare(quadratic_test(score, total).chisq, float(shares.trace()))


def table_of_tests(tests: Mapping[str, ChiSquare]) -> Sheet:
    """The tidy table that is `summary().tests`."""
    columns = {
        "chisq": [test.chisq for test in tests.values()],
        "df": [test.df for test in tests.values()],
        "p": [test.pvalue for test in tests.values()],
    }
    return Sheet(columns, list(tests))


def _in_plain_arithmetic(text: str) -> str:
    """`text` without exponents in its numbers or signs before its operands, neither of which formulaic reads."""
    exponential = r"(?<![\w.])(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+"
    text = re.sub(exponential, lambda match: np.format_float_positional(float(match[0]), trim="0"), text)

    def as_factor(match: re.Match[str]) -> str:
        operator = match[1]
        sign = "(0 - 1)" if match[2].count("-") % 2 else "1"
        return f"* {sign} /" if operator == "/" else f"{operator} {sign} *"

    return re.sub(r"(^|[-+*/=,(])((?:\s*[-+])+)", as_factor, text)


def parse_constraints(text: str, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Constraints on R's names, as a matrix and its right side. formulaic parses them, and evaluates nothing."""
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    # R's names are full of operators, so each is swapped for a plain one, the longest first.
    plain = {name: f"p{j}_" for j, name in enumerate(names)}
    spellings = {f"`{name}`": swapped for name, swapped in plain.items()} | plain
    pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    text = re.sub(rf"(?<![\w.])(?:{pattern})(?![\w.])", lambda match: spellings[match[0]], text)
    try:
        parsed = LinearConstraints.from_spec(_in_plain_arithmetic(text), list(plain.values()))
    except (FormulaicError, KeyError, RuntimeError, SyntaxError, ZeroDivisionError) as error:
        raise ValueError(f"cannot read {error}".splitlines()[0]) from None
    return parsed.constraint_matrix, parsed.constraint_values
