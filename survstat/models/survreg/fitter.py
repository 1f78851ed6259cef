"""The formula layer of survreg."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import numbers, whole
from survstat._util.threads import ThreadPool
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import codes_of
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.frames import Frames
from survstat.fitting.random import robust_with_random_terms
from survstat.fitting.subjects import ID_AND_CLUSTER, with_subjects
from survstat.formula import ModelFrame
from survstat.models.survreg.checks import (
    MOST_PARAMETERS,
    check_background,
    check_design,
    check_expected,
    check_rising,
    check_size,
    check_times,
    report_ending,
)
from survstat.models.survreg.families import CURE, FAMILIES, entry_of
from survstat.models.survreg.fit import SurvregFit
from survstat.models.survreg.layout import ParameterLayout, lay_out
from survstat.models.survreg.mixed import add_effects
from survstat.models.survreg.options import (
    SurvregOptions,
    check_anc,
    check_family_arguments,
    read_dist,
    read_formulas,
    read_scale,
)
from survstat.models.survreg.problem import BACKGROUND, MAXIT, SurvregProblem
from survstat.optimize.likelihood import Optimum
from survstat.results.fit import Env
from survstat.results.random import NO_EFFECTS, with_effects
from survstat.results.smooths import Shrinkage
from survstat.results.variance import has_sampling_weights, is_robust

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.data.types import Data, PerRow


@Declaration(
    specials=("strata", "cluster", "offset", "frailty"),
    # A registry often lacks the rate of the censored, and to drop only those would bias the fit.
    columns=ID_AND_CLUSTER | {BACKGROUND: RowArgument("numbers", missing="refuse")},
    extra=lambda given: read_formulas(given["anc"], given["cure"]),
    optional_intercept=True,
    penalties=True,
    # Near ties matter only where the likelihood jumps, as it does at a break.
    merge_ties=lambda given: "breaks" in FAMILIES[read_dist(given["dist"])].arguments,
    most_columns=MOST_PARAMETERS,
    dask=True,
)
def survreg(
    call: Call,
    formula: str,
    data: Data,
    dist: str = "weibull",
    *,
    scale: float | str | None = None,
    anc: Mapping[str, str] | None = None,
    cure: str | None = None,
    bhazard: PerRow | None = None,
    parms: float | Mapping[str, float] | None = None,
    breaks: ArrayLike | None = None,
    k: int | None = None,
    knots: ArrayLike | None = None,
    bknots: ArrayLike | None = None,
    robust: bool | None = None,
    init: ArrayLike | None = None,
    maxit: int = MAXIT,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    id: PerRow | None = None,
    cluster: PerRow | None = None,
    env: Env = None,
    n_jobs: int | None = None,
) -> SurvregFit:
    """Fit a parametric survival model by maximum likelihood.

    Every family takes right, left and interval censoring, delayed entry, `offset()` and `cluster()`, and unless its
    scale is fixed, `strata()`. Sparse columns and factors of many levels are never made dense.
    `(1 | g)` and `frailty(g)` add a random effect for each group to the linear predictor.

    Parameters
    ----------
    formula : str
        As in R, with `Surv(...)` on the left: "Surv(time, status) ~ age + sex".
    data : DataFrame
        A frame (Dask's too), a dict of columns or records. Rows with missing values are dropped.
    dist : str
        One of R's families: "weibull", "exponential", "rayleigh", "lognormal", "loglogistic", "gaussian", "logistic",
        "extreme" and "t". Or "gamma", "gengamma", "genf" (generalised F), "gompertz", "piecewise" (exponential) or
        "spline" (Royston-Parmar).
    scale : float or str, optional
        For R's families, a value at which to fix the scale. For a spline: "hazard" (the default), "odds" or "normal".
    anc : mapping of str to str, optional
        Formulas for the other parameters, such as {"shape": "~ sex"}.
    cure : str, optional
        A formula for the log odds of never having the event, such as "~ 1" or "~ arm". The family and `formula` then
        describe the others.
    bhazard : str or array-like, optional
        The general population's hazard at each row's time, per unit of that time, or for an interval its mean over
        that. The family then describes the excess hazard, and the curves are relative survival.
        ``survexp(method="individual.rate")`` reads it from a life table.
    parms : float, optional
        The degrees of freedom of "t"; by default 4.
    breaks : array-like, optional
        Where the pieces of "piecewise" meet; by default at quantiles of the event times.
    k : int, optional
        The number of inner knots of "spline", at quantiles of the log event times; by default 0.
    knots : array-like, optional
        The inner knots themselves, as log times.
    bknots : array-like, optional
        The two boundary knots, as log times; by default the first and the last event.
    robust : bool, optional
        Whether the variance is the sandwich estimate. By default it is with `cluster()`, or with weights that are not
        whole numbers.
    init : array-like, optional
        Where to start: values for the intercept and the formula's coefficients, or for every row of `vcov`.
    maxit : int
        The most iterations.
    weights : str or array-like, optional
        Case weights, as a column name or an array. Whole numbers count rows; others are sampling weights.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    id : str or array-like, optional
        Each row's subject. If one has several events, the variance is by default robust, with subjects as clusters.
    cluster : str or array-like, optional
        Each row's cluster, which is the same as ``cluster()`` in the formula.
    env : mapping, optional
        Outside variables and functions that the formulas name.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.

    Returns
    -------
    SurvregFit
        It has `coef`, `summary`, `predict`, `quantile`, `curves`, `residuals`, `plot_fit` and `save`.

    See Also
    --------
    coxph : Proportional hazards, with no law for the times.
    aftrank : Accelerated failure times, with no law for the errors.
    compare_families : Several families side by side, out to a horizon.
    anova : Likelihood-ratio tests of terms, or of nested fits.

    Notes
    -----
    There may be 5,000 parameters (strata included), 100 breaks and 20 inner knots. The formulas of `anc` are dense, and
    take no ``strata()``, ``cluster()`` or ``offset()``. Their ``.`` leaves out what the main formula's does.

    `cure` and `bhazard` can be combined, but neither takes random effects. With `cure`, "risk" is the mean chance of an
    event over follow-up. With `bhazard`, a row that has no rate is refused, and the log-likelihood leaves out the
    population's cumulative hazard, as flexsurv's does. Only a spline's excess hazard can be negative. A warning then
    says that relative survival rises, and the fit should not be extrapolated.

    In the families that have negative times, means and restricted means count them. The n of `bic` is the number of
    rows, whatever their weights.

    References
    ----------
    Farewell (1982). The use of mixture models for the analysis of survival data with long-term survivors. Biometrics
    38, 1041-1046.

    Kalbfleisch and Prentice (2002). The Statistical Analysis of Failure Time Data, 2nd edition. Wiley.

    Royston and Parmar (2002). Flexible parametric proportional-hazards and proportional-odds models for censored
    survival data, with application to prognostic modelling and estimation of treatment effects. Statistics in
    Medicine 21, 2175-2197.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.survreg("Surv(time, status) ~ age + sex", lung)
    >>> fit.coef.round(2).to_dict()
    {'(Intercept)': 6.27, 'age': -0.01, 'sex': 0.38}
    >>> ss.survreg("Surv(time, status) ~ age + sex", lung, "lognormal").aic > fit.aic
    True
    """
    dist = read_dist(dist)
    family_arguments = {"scale": scale, "parms": parms, "breaks": breaks, "k": k, "knots": knots, "bknots": bknots}
    check_family_arguments(dist, family_arguments)
    options = SurvregOptions(
        dist=dist,
        family_arguments=family_arguments,
        fixed_scale=read_scale(dist, scale),
        excess=bhazard is not None,
        robust=robust,
        init=None if init is None else np.atleast_1d(numbers("init", init)),
        maxit=whole("maxit", maxit, least=0),
    )
    pool = ThreadPool(n_jobs)
    with call.read_frames() as frames:
        options = options._replace(robust=robust_with_random_terms(frames, robust))
        frames = with_subjects(frames, id, options.robust)
        if bhazard is not None:
            check_expected(*frames.parts.sum(check_background))
        return frames.finish(_fit(frames, options, pool, call.text))


def _fit(frames: Frames, options: SurvregOptions, pool: ThreadPool, call: str) -> SurvregFit:
    dist = options.dist
    cure = CURE in frames.design.extra
    frames.ask(check_times, dist, balanced=True)
    robust = frames.ask(partial(is_robust, options.robust), has_sampling_weights(frames))
    settings = frames.ask(_read_settings, dist, options.family_arguments, balanced=True)
    check_anc(dist, entry_of(dist, settings), frames.design.extra, options.fixed_scale)
    frames.ask(check_design, dist, options.fixed_scale, balanced=True)
    frames.check_magnitude()

    rows = frames.training
    cluster = None if rows is None else codes_of(rows.cluster)
    default_breaks = "breaks" in settings and options.family_arguments["breaks"] is None
    may_merge_pieces = default_breaks and frames.design.extra.keys() <= {CURE} and options.init is None
    while True:
        with pool:
            problem, layout = _problem(frames, options, settings, pool)
            check_size(layout, options.init)
            penalty = frames.design.penalty.shifted(layout.columns_of(frames.design).start)
            estimates = problem.solve(layout, options.init, robust, cluster, penalty)
            # A fit that keeps its rows, and did not need the null model, leaves that until it is wanted.
            null = None if problem.one_peak and rows is not None else problem.null_result()
        optimum = estimates.fit.optimum
        empty = _empty_piece(layout, optimum, len(settings["breaks"])) if may_merge_pieces else None
        if empty is None:
            break
        settings = {"breaks": np.delete(settings["breaks"], empty - 1).tolist()}

    entry = entry_of(dist, settings, cure)
    effects = NO_EFFECTS
    if frames.design.random_terms:
        null = null or problem.null_result()  # which the rows cannot give once their offset has the effects
        found = add_effects(frames.parts.block, entry, layout, estimates.fit, options.maxit)
        estimates = estimates._replace(fit=found.fit)
        optimum = found.fit.optimum
        effects = found.effects
    if dist == "spline" and optimum.converged:
        frames.ask(check_rising, settings, optimum.parameters, balanced=True)
    names = lay_out(entry, frames.design, options.fixed_scale, None)[1]
    fit = SurvregFit(
        call=call,
        counts=frames.counts,
        converged=report_ending(entry, layout, optimum, names),
        design=frames.design,
        dist=dist,
        loglik=estimates.fit.loglik,
        iterations=optimum.iterations,
        _training=None if rows is None else with_effects(rows.clustered(robust), effects),
        _random=effects,
        _names=tuple(names),
        _parameters=np.where(optimum.aliased, np.nan, optimum.parameters),
        _covariance=optimum.covariance if estimates.robust_covariance is None else estimates.robust_covariance,
        _naive_covariance=optimum.covariance if robust else None,
        _settings=settings,
        _fixed_scale=options.fixed_scale,
        _excess=options.excess,
        _span=frames.ask(_span, entry.distribution.positive, balanced=True),
        _means=frames.means(),
        _shrinkage=Shrinkage.of(frames.design, estimates.fit),
        _penalised_df=estimates.fit.df if estimates.fit.penalty or effects else None,
    )
    if null is not None:
        SurvregFit._null.give(fit, null)
    return fit


def _read_settings(frame: ModelFrame, dist: str, family_arguments: dict[str, Any]) -> dict[str, Any]:
    return FAMILIES[dist].settings.read(family_arguments | {"case_weights": frame.weights}, frame.y)


def _problem(
    frames: Frames, options: SurvregOptions, settings: dict[str, Any], pool: ThreadPool
) -> tuple[SurvregProblem, ParameterLayout]:
    """The matrix layer, and the model's layout."""
    rows = frames.training
    if rows is None:
        from survstat.distributed.survreg import DaskSurvregProblem

        problem = DaskSurvregProblem(frames, options.dist, settings, options.fixed_scale, options.maxit)
        return problem, problem.layout
    entry = entry_of(options.dist, settings, CURE in frames.design.extra)
    layout = lay_out(entry, frames.design, options.fixed_scale, rows)[0]
    return SurvregProblem.of(entry, rows, layout, pool, options.maxit), layout


def _empty_piece(layout: ParameterLayout, optimum: Optimum, n_breaks: int) -> int | None:
    """A piece after the first with no finite hazard, as intervals or a small stratum can leave it, to be merged."""
    lost = optimum.diverging | optimum.aliased
    pieces = [component.parameter for component, span in layout.spans if lost[span].any()]
    return min((piece for piece in pieces if 0 < piece <= n_breaks), default=None)


def _span(frame: ModelFrame, positive: bool) -> tuple[float, float]:
    """The first and the last time at which curves are shown by default."""
    times = frame.y.time
    last = times.max() if frame.y.type != "interval" else max(times.max(), frame.y.upper[frame.y.event].max())
    first = 0.0 if positive else min(float(times.min()), 0.0)
    return first, float(last) if last > first else first + 1
