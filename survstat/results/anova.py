"""Likelihood-ratio tests between nested fits."""

import numpy as np
import pandas as pd

from survstat._util.errors import InputError, warn
from survstat.results.hypotheses import ChiSquare
from survstat.results.regression import RegressionFit

_ROUNDING = 1e-4  # two searches for one optimum can differ by this much in chisq


def anova(*fits: RegressionFit) -> pd.DataFrame:
    """Likelihood-ratio tests of nested models.

    Parameters
    ----------
    *fits : Fit
        Regressions that have a likelihood. One fit has its terms added in order. Several, which must be nested and
        share their rows, are each tested against the one before.

    Returns
    -------
    DataFrame
        A row for each model, with the columns `loglik`, `chisq`, `df` and `p`. Where the larger of two fits worse,
        `chisq` is negative and `p` is NaN.

    See Also
    --------
    CoxFit.wald_test : Test terms without refitting, or with a robust variance.
    compare : Compare the predictions of any models.

    References
    ----------
    Wilks, S. S. (1938). The large-sample distribution of the likelihood ratio for testing composite hypotheses.
    Annals of Mathematical Statistics, 9, 60-62.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
    >>> ss.anova(fit).round(2)
          loglik  chisq   df     p
    NULL -749.91    NaN  NaN   NaN
    age  -747.79   4.24  1.0  0.04
    sex  -742.85   9.88  1.0  0.00
    """
    if not fits or not all(isinstance(fit, RegressionFit) for fit in fits):
        raise InputError("anova takes one or more fits that have a likelihood and coefficients")
    rows = [fit._loglik_and_df_to_compare() for fit in fits]
    if len(fits) == 1:
        if fits[0].design.random_terms:
            raise InputError("anova of a single fit with random effects is not supported: give it two or more fits")
        labels = ["NULL", *fits[0].terms]
        rows = fits[0]._nested_logliks()
    else:
        for i, fit in enumerate(fits[1:], 1):
            difference = _difference(fits[0], fit)
            if difference:
                raise InputError(f"anova cannot compare fit {i} with fit 0: {difference}")
        labels = [fit.formula.split("~", 1)[1].strip() for fit in fits]
    if not all(fit._has_true_likelihood for fit in fits):
        warn("likelihood-ratio tests assume independent, unweighted rows; with a robust variance, use wald_test")
    loglik, df = np.array(rows, dtype=float).T
    tests = [_test(gain, added) for gain, added in zip(np.diff(loglik), np.diff(df), strict=True)]
    table = pd.DataFrame([[np.nan] * 3, *tests], labels, ["chisq", "df", "p"])
    table.insert(0, "loglik", loglik)
    if (table["chisq"] < 0).any():
        warn(
            "anova gives no p where the larger model fits worse than the smaller: they are not nested, or one is "
            "penalised or has not converged. Compare models that are not nested by their aic"
        )
    return table


def _test(gain: float, added: float) -> list[float]:
    """The chisq, df and p of the larger model against the smaller, from the rise in log-likelihood and in df."""
    chisq = 2 * (gain * np.sign(added) if added else abs(gain))
    if chisq < -_ROUNDING:
        return [chisq, abs(added), np.nan]
    test = ChiSquare(max(chisq, 0.0), abs(added))
    return [*test, test.pvalue]


def _difference(a: RegressionFit, b: RegressionFit) -> str | None:
    """Why two likelihoods are not comparable, if they are not."""
    if a._likelihood_name != b._likelihood_name:
        return f"one has the likelihood of {a._likelihood_name}, and the other of {b._likelihood_name}"
    if (a.n, a.nevent, a.counts.total_weight) != (b.n, b.nevent, b.counts.total_weight):
        return f"they use different rows or weights ({a.n:,} and {b.n:,} rows). Drop missing values before fitting"
    if a._training is not None and b._training is not None:
        y = a._training.y
        z = b._training.y
        if not (np.array_equal(y.lower, z.lower) and np.array_equal(y.upper, z.upper)):
            return "their responses differ"
    return None
