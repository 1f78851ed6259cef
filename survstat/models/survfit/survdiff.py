"""survdiff: whether groups share one survival curve."""

from __future__ import annotations

import numpy as np

from survstat._util.arguments import choice, has_fractions
from survstat._util.errors import InputError
from survstat.data.rows import codes_of
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.subjects import ID_AND_CLUSTER
from survstat.formula import ModelFrame
from survstat.models.survfit.comparison import Comparison, read_rows, read_weighting
from survstat.models.survfit.gray import GrayTest
from survstat.models.survfit.group_test import described, has_own_order
from survstat.models.survfit.logrank import AT_RISK_POWERS, SurvDiff
from survstat.nonparametric.logrank import PLAIN, LogRank, Weighting, one_sample
from survstat.results.fit import Env


@Declaration(specials=("strata", "cluster", "offset"), columns=ID_AND_CLUSTER, right_side="groups", merge_ties=False)
def survdiff(
    call: Call,
    formula: str,
    data: Data,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    rho: float = 0,
    gamma: float = 0,
    method: str = "logrank",
    robust: bool | None = None,
    id: PerRow | None = None,
    cluster: PerRow | None = None,
) -> SurvDiff | GrayTest:
    """Test whether groups share one survival curve, or with a categorical status, each cause's incidence (Gray's test).

    Parameters
    ----------
    formula : str
        Such as "Surv(time, status) ~ arm + strata(centre)". The variables outside `strata()` are crossed to make the
        groups, of which there may be 5,000. The response may have delayed entry, but no left or interval censoring.
        With `offset(expected)`, each row's expected chance of surviving to its own time, it is the one-sample test
        that every group has the events expected.
    data : DataFrame
        A frame, a dict of columns or records. Rows with missing values are dropped.
    weights : str or array-like, optional
        As a column name or an array. Whole numbers count subjects, unless `robust` is True. Others, such as inverse
        probabilities of treatment, make the variance robust.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    rho, gamma : float
        Fleming and Harrington's powers: each event counts S(t-) ** rho x (1 - S(t-)) ** gamma, for the pooled curve S.
        `rho=1` stresses early differences, and is Peto and Peto's test; `gamma=1` stresses late ones. `rho` may be from
        -10 to 10, and `gamma` from 0 to 10.
    method : {"logrank", "tarone-ware", "gehan"}
        In place of `rho` and `gamma`: each event counts the square root of the number at risk, for Tarone and Ware's
        test, or that number itself, for Gehan and Breslow's, which SAS and lifelines call Wilcoxon's.
    robust : bool, optional
        Whether the variance holds for sampling weights and clusters. By default it does if there are clusters,
        weights that are not whole, or subjects with several events.
    id : str or array-like, optional
        Each row's subject. With a robust variance the subjects are the clusters, unless there are others.
    cluster : str or array-like, optional
        Each row's cluster, unless the formula has `cluster()`.

    Returns
    -------
    SurvDiff or GrayTest
        It has `chisq`, `df`, `pvalue`, each group's `obs` and `exp`, `summary`, `pairwise` and `trend`. A `GrayTest`
        has them by cause.

    See Also
    --------
    maxcombo : The best of several weightings.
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
    weighting = read_weighting(rho, gamma)
    method = choice("method", method, ["logrank", *AT_RISK_POWERS])
    if method != "logrank":
        if weighting != PLAIN:
            raise InputError(f"method={method!r} has weights of its own, so it cannot go with rho or gamma")
        weighting = Weighting(at_risk=AT_RISK_POWERS[method])
    frame = read_rows(call)
    group = codes_of(frame.factor("groups"))
    if group is None:
        group = np.zeros(len(frame), dtype=np.intp)
    comparison = Comparison.of(frame, call) if frame.offset is None else None
    return (SurvDiff if frame.y.cause is None else GrayTest)(
        **described(call, frame),
        robust=comparison is not None and comparison.robust,
        _weighting=weighting,
        _sizes=np.bincount(group, frame.weights),
        _tests=[_against_expected(frame, group, weighting, robust)]
        if comparison is None
        else comparison.tests(weighting),
        _comparison=comparison,
        _is_ordered=has_own_order(frame),
    )


def _against_expected(frame: ModelFrame, group: np.ndarray, weighting: Weighting, robust: bool | None) -> LogRank:
    """The one-sample test."""
    unsupported = {
        "competing risks": frame.y.cause is not None,
        "strata()": frame.strata is not None,
        "gamma or method": weighting.gamma or weighting.at_risk,
        "rho with delayed entry": weighting.rho and frame.y.entry is not None,
        "clusters, sampling weights or robust=True": robust or frame.cluster or has_fractions(frame.weights),
    }
    for option, asked in unsupported.items():
        if asked:
            raise InputError(f"the one-sample test, which offset() asks for, does not support {option}")
    survival = frame.offset
    assert survival is not None
    if survival.min() <= 0 or survival.max() > 1:
        offsets = " + ".join(node.text for node in frame.design.expanded.specials["offset"])
        raise InputError(f"{offsets} must be each row's expected chance of surviving to its time: above 0, and up to 1")
    return one_sample(frame.y.event, survival, group, frame.weights, weighting.rho)
