"""`survsvm`: from a formula and a frame to a fit."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import choice, flag, generator, whole
from survstat._util.errors import ConvergenceWarning, warn
from survstat._util.progress import Progress
from survstat._util.threads import ThreadPool
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import check_response
from survstat.fitting.declaration import Arguments, Call, Declaration
from survstat.learners.heads import RankHead, case_weights, outcomes_of
from survstat.learners.svm.fit import SVMFit
from survstat.learners.svm.machine import FeatureSpace
from survstat.learners.svm.options import LOSSES, SVMOptions
from survstat.learners.svm.problem import solve
from survstat.learners.svm.regression import informative_tau, reachable_tau
from survstat.linear.standardise import check_magnitude
from survstat.results.counts import Counts
from survstat.results.fit import Env

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def _specials(given: Arguments) -> tuple[str, ...]:
    """Only pure ranking can keep to strata."""
    ranks_only = choice("loss", given["loss"], LOSSES) == "rank" and (
        given["rank_ratio"] is None or given["rank_ratio"] == 1
    )
    return ("cluster", "strata") if ranks_only else ("cluster",)


@Declaration(specials=_specials)
def survsvm(
    call: Call,
    formula: str,
    data: Data,
    loss: str = "rank",
    kernel: str = "linear",
    C: float = 1.0,
    *,
    rank_ratio: float | None = None,
    epsilon: ArrayLike | None = None,
    costs: ArrayLike | None = None,
    tau: float | None = None,
    gamma: float | None = None,
    degree: int | None = None,
    coef0: float | None = None,
    landmarks: int | None = None,
    standardize: bool = True,
    maxit: int = 1000,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    verbose: bool | None = False,
    n_jobs: int | None = None,
) -> SVMFit:
    """Fit a survival support vector machine: minimise |w|^2 / 2 plus C times a loss that is summed over rows.

    The score is higher for a later event. Curves come from a Cox model of the leave-one-out scores. An argument that
    belongs to another loss or kernel is refused.

    Parameters
    ----------
    formula : str
        As in R: "Surv(time, status) ~ age + sex". For pure ranking it may have `strata()`. The rows of a `cluster()`
        are left out together for `loo_scores`, and so for the curves.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows with missing values are dropped.
    loss : {"rank", "svcr", "svrc", "quantile"}
        "rank" orders pairs of rows (Pölsterl). The others predict log time: "svcr" within the censoring bounds
        (Shivaswamy), "svrc" with unequal costs (Khan and Zubek), and "quantile" at a quantile (after Eleuteri).
    kernel : {"linear", "rbf", "poly"}
        The last two keep the covariates of their landmarks, even when saved.
    C : float
        The weight of the loss. A larger one follows the data more closely.
    rank_ratio : float, optional
        For "rank", the share of ranking in its mix with regression on log time. By default 1.
    epsilon : float or array-like, optional
        The error that costs nothing, in standard deviations of log time. For "svcr" it is 0 by default. For "svrc" it
        is one number, or four in the order of `costs`: by default (0.1, 0.05, 0.1, 0.5).
    costs : array-like, optional
        For "svrc", of an event predicted too early and too late, then of a censored row predicted before and after its
        time. By default (1, 2, 1, 0.1).
    tau : float, optional
        For "quantile", the share of events that come before the predicted time. By default 0.5, or if follow-up does
        not reach the median, half of the share that it reaches. For "svcr" and "svrc" it tilts the costs towards that
        share: 0.5 leaves them alone, and is the default unless most rows are censored at once.
    gamma : float, optional
        In exp(-gamma |a - b|^2) and (gamma a'b + coef0)^degree. By default 0.25 over the columns' total variance.
    degree : int, optional
        For "poly". By default 3.
    coef0 : float, optional
        For "poly". By default 1.
    landmarks : int, optional
        The most rows that the kernel is built on. By default all of up to 2,500 rows, and otherwise 500.
    standardize : bool
        Whether to centre the columns and divide them by their standard deviations. A column of two values is set 2
        apart instead, so that rare levels are no outliers.
    maxit : int
        The most iterations.
    weights : str or array-like, optional
        Case weights, as a column name or an array. A weight of 2 counts as two rows.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    seed : int or None
        For the draw of landmarks.
    verbose : bool or None
        True shows progress at once, False once the work has taken two seconds, and None never.
    n_jobs : int, optional
        The most threads; by default one for each core. Results do not depend on it.

    Returns
    -------
    SVMFit
        It has `summary`, `predict`, `curves`, `loo_concordance`, `importance` and `save`, and if linear, `coef`.

    See Also
    --------
    cross_validate : Chooses `C` and `gamma`.
    aftrank : A linear model of log time, with standard errors.

    References
    ----------
    Pölsterl, Navab and Katouzian (2015). Fast training of support vector machines for survival analysis. ECML PKDD.

    Shivaswamy, Chu and Jansche (2007). A support vector approach to censored targets. IEEE International Conference on
    Data Mining.

    Khan and Zubek (2008). Support vector regression for censored data (SVRc): a novel tool for survival analysis. IEEE
    International Conference on Data Mining.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survsvm("Surv(time, status) ~ karno + age", veteran, loss="quantile")
    >>> fit.predict({"karno": [30, 80], "age": [60, 60]}, "time").round(-1).tolist()
    [20.0, 140.0]
    """
    options = call.fill(SVMOptions).checked()
    standardize = flag("standardize", standardize)
    maxit = whole("maxit", maxit, least=1)
    random = generator(seed)
    thread_pool = ThreadPool(n_jobs)
    progress = Progress(None, "survsvm", verbose, "step")
    frame = call.read(label=options.model)
    if frame.strata is None:
        check_response(frame.y, options.model, options.takes, frame.rows)
    else:
        check_response(frame.y, "survsvm with strata()", options.takes - {"left", "interval"}, frame.rows)
    check_magnitude(frame.x, frame.design.names)

    outcomes = outcomes_of(frame)
    if options.loss == "quantile":
        options = replace(
            options, tau=reachable_tau(None if tau is None else options.tau, frame.y, case_weights(outcomes))
        )
    elif options.loss != "rank" and tau is None and costs is None:
        options = replace(options, tau=informative_tau(options, frame.y, case_weights(outcomes)))
    with thread_pool, progress:
        space = FeatureSpace(frame.x, case_weights(outcomes), options, standardize, random, thread_pool)
        cluster = None if frame.cluster is None else frame.cluster.codes[space.order]
        solution = solve(
            space.features, outcomes.take(space.order), cluster, options, maxit, progress.advance, thread_pool
        )
        decision = space.decision_function(solution.w, solution.intercept)
    left_out = np.empty(len(frame.y))
    left_out[space.order] = solution.left_out
    if not solution.converged:
        cure = "raise maxit, or lower C" if solution.iterations >= maxit else "lower C"
        warn(f"survsvm did not converge in {solution.iterations} iterations: {cure}", ConvergenceWarning)
    elif solution.flat and np.ptp(frame.x, axis=0).any():
        warn(
            f"{options.model} is best with the same score for every row, as happens when most rows are censored or "
            "share one time. loss='rank' does not have this weakness"
        )
    return SVMFit(
        call=call.text,
        counts=Counts.of(frame),
        converged=solution.converged,
        design=frame.design,
        options=options if decision.kernel is None else replace(options, gamma=decision.kernel.gamma),
        objective=solution.objective,
        iterations=solution.iterations,
        low_rank=not space.exact,
        _training=frame.detached(),
        # A row's own score has been drawn towards its time, so curves made from those would be too sure.
        _head=RankHead().finish(-left_out[None], outcomes),
        _decision=decision,
        _left_out=left_out,
        _n_jobs=n_jobs,
    )
