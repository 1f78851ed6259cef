"""survdiff: whether groups share one survival curve."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import has_fractions, number
from survstat._util.errors import InputError
from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import remark_on_response
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.transitions import refuse_multistate
from survstat.models.survfit.gray import GrayTest
from survstat.models.survfit.logrank import SurvDiff
from survstat.nonparametric.gray import gray
from survstat.nonparametric.logrank import logrank
from survstat.results.counts import Counts
from survstat.results.fit import Env

if TYPE_CHECKING:
    pass

MAX_GROUPS = 5000  # their covariance is a full matrix
_LARGEST_RHO = 10  # in size: a higher power puts all the weight on the first or the last few events


@Declaration(specials=("strata",), right_side="groups", merge_ties=False)
def survdiff(
    call: Call,
    formula: str,
    data: Data,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    rho: float = 0,
) -> SurvDiff | GrayTest:
    """Test whether groups share one survival curve, or with a categorical status, each cause's incidence (Gray's test).

    Parameters
    ----------
    formula : str
        Such as "Surv(time, status) ~ arm + strata(centre)". The variables outside `strata()` are crossed to make the
        groups, of which there may be 5,000. The response may have delayed entry, but no left or interval censoring.
    data : DataFrame
        A frame, a dict of columns or records. Rows with missing values are dropped.
    weights : str or array-like, optional
        How many subjects each row stands for, as a column name or an array of whole numbers.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    rho : float
        Each event counts S(t-) ** rho. 0 is the log-rank test, and 1 is Peto and Peto's. From -10 to 10.

    Returns
    -------
    SurvDiff or GrayTest
        It has `chisq`, `df`, `pvalue`, each group's `obs` and `exp`, and `summary`. A `GrayTest` has them by cause.

    See Also
    --------
    survfit : The curves, and differences between their medians and restricted means.

    References
    ----------
    Harrington, D. P. and Fleming, T. R. (1982). A class of rank test procedures for censored survival data.
    Biometrika 69, 553-566.

    Gray, R. J. (1988). A class of K-sample tests for comparing the cumulative incidence of a competing risk. Annals of
    Statistics 16, 1141-1154.

    Examples
    --------
    >>> import survstat as ss
    >>> test = ss.survdiff("Surv(time, status) ~ celltype + strata(trt)", ss.datasets.load("veteran"))
    >>> round(test.chisq, 2), test.df
    (22.78, 3)
    """
    rho = number("rho", rho)
    if abs(rho) > _LARGEST_RHO:
        raise InputError(f"rho must lie between -{_LARGEST_RHO} and {_LARGEST_RHO}, not {rho:g}")
    frame = call.read()
    y = frame.y
    counts = Counts.of(frame)
    if counts.left or counts.interval:
        raise InputError(
            "survdiff does not support left- or interval-censored rows; compare such groups with survreg, "
            "or with survfit(...).rmst_difference()"
        )
    if has_fractions(frame.weights):
        raise InputError(
            "survdiff takes weights as numbers of subjects, so they must be whole; with sampling weights, "
            "use the robust score test of coxph"
        )
    groups = _groups_of(frame)
    remark_on_response(y, "survdiff", frame.rows)
    strata = codes_of(frame.strata)
    n_strata = len(frame.strata.levels) if frame.strata else 1
    sizes = np.bincount(groups.codes, frame.weights)
    if y.cause is None:
        sums = logrank(y, groups.codes, strata, frame.weights, rho)
        return SurvDiff(call.text, counts, rho, n_strata, groups.levels, sizes, sums, censored=y.censored)
    refuse_multistate(y, "survdiff", None)
    by_cause = dict(zip(y.causes, gray(y, groups.codes, strata, frame.weights, rho), strict=True))
    return GrayTest(call.text, counts, rho, n_strata, groups.levels, sizes, by_cause, censored=y.censored)


def _groups_of(rows: Rows) -> Factor:
    groups = rows.factor("groups")
    if groups is None or len(groups.levels) < 2:
        raise InputError("survdiff needs two or more groups, from variables of the formula outside strata()")
    if len(groups.levels) > MAX_GROUPS:
        raise InputError(
            f"the formula makes {len(groups.levels):,} groups, and survdiff's limit is {MAX_GROUPS:,}; "
            "if a variable is continuous, use cut() or coxph"
        )
    return groups
