"""survdiff: whether groups share one survival curve."""

from __future__ import annotations

from typing import Any

import numpy as np

from survstat._util.arguments import has_fractions, number
from survstat._util.errors import InputError
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import remark_on_response
from survstat.models.survfit.gray import GrayTest
from survstat.models.survfit.groups import grouped_frame
from survstat.models.survfit.logrank import SurvDiff
from survstat.nonparametric.gray import gray
from survstat.nonparametric.logrank import logrank
from survstat.results.fit import Env
from survstat.results.rows import Counts

MAX_GROUPS = 5000  # their covariance is a full matrix


def survdiff(
    formula: str, data: Any, *, weights: Any = None, subset: Any = None, env: Env = None, rho: float = 0
) -> SurvDiff | GrayTest:
    """Test whether groups share one survival curve, or with a categorical status, each cause's incidence (Gray's test).

    Args:
        formula: Such as "Surv(time, status) ~ arm + strata(centre)". The variables outside `strata()` are crossed
            to make the groups. The response may have delayed entry, but no left or interval censoring.
        data: A frame, a dict of columns or a list of records.
        weights: How many subjects each row stands for: a column's name or an array of whole numbers.
        subset: The rows to use: a column's name, a mask or positions.
        env: Outside variables and functions that the formula names.
        rho: Each event counts S(t-) ** rho. 0 is the log-rank test, and 1 is Peto and Peto's.
    """
    given = dict(locals())
    if abs(rho := number("rho", rho)) > 10:
        raise InputError(f"rho must lie between -10 and 10, not {rho:g}")
    frame = grouped_frame("survdiff", formula, data, weights, subset, env).frame
    counts = Counts.of(frame)
    groups = frame.strata
    strata = frame.cluster
    w = frame.weights
    if counts.left or counts.interval:
        raise InputError(
            "survdiff does not support left- or interval-censored rows; compare such groups with survreg, "
            "or with survfit(...).rmst_difference()"
        )
    if has_fractions(w):
        raise InputError(
            "survdiff takes weights as numbers of subjects, so they must be whole; with sampling weights, "
            "use the robust score test of coxph"
        )
    if groups is None or len(groups.levels) < 2:
        raise InputError("survdiff needs two or more groups, from variables of the formula outside strata()")
    if len(groups.levels) > MAX_GROUPS:
        raise InputError(
            f"the formula makes {len(groups.levels):,} groups, and survdiff's limit is {MAX_GROUPS:,}; "
            "if a variable is continuous, use cut() or coxph"
        )
    n_strata = len(strata.levels) if strata else 1
    sizes = np.bincount(groups.codes, w)
    y = frame.y
    codes = strata.codes if strata else None
    remark_on_response(y, "survdiff", frame.rows)
    if y.cause is not None:
        if y.entry is not None and y.entry.max() >= y.lower.min():
            raise InputError("survdiff does not support delayed entry or start-stop rows with competing risks")
        tests = dict(zip(y.causes, gray(y, groups.codes, codes, w, rho), strict=True))
        return GrayTest(
            describe_call(survdiff, given), counts, rho, n_strata, groups.levels, sizes, tests, censored=y.censored
        )
    sums = logrank(y, groups.codes, codes, w, rho)
    return SurvDiff(
        describe_call(survdiff, given), counts, rho, n_strata, groups.levels, sizes, sums, censored=y.censored
    )
