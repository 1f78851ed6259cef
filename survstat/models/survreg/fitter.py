"""The formula layer of survreg."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import numbers, whole
from survstat._util.errors import FormulaError, InputError, warn
from survstat._util.threads import ThreadPool
from survstat.data.rows import codes_of
from survstat.fitting.checks import check_response
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.frames import Frames
from survstat.fitting.random import robust_with_random_terms
from survstat.fitting.subjects import ID_AND_CLUSTER, with_subjects
from survstat.formula import ModelFrame
from survstat.losses.parametric.family import Kind
from survstat.models.survreg.families import FAMILIES, entry_of
from survstat.models.survreg.fit import SurvregFit
from survstat.models.survreg.layout import ParameterLayout, lay_out
from survstat.models.survreg.mixed import add_effects
from survstat.models.survreg.options import (
    SurvregOptions,
    check_anc,
    check_family_arguments,
    read_anc,
    read_dist,
    read_scale,
)
from survstat.models.survreg.problem import MAXIT, SurvregProblem
from survstat.optimize.likelihood import Optimum
from survstat.results.fit import Env
from survstat.results.random import NO_EFFECTS, with_effects
from survstat.results.regression import report_trouble
from survstat.results.smooths import Shrinkage
from survstat.results.variance import has_sampling_weights, is_robust

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.data.types import Data, PerRow

MOST_PARAMETERS = 5000  # whose covariance takes 200 MB
_CHECKED_TIMES = 100  # at which a spline's hazard is checked, which is several between any two knots
_CHECKED_ROWS = 200  # for which it is


@Declaration(
    specials=("strata", "cluster", "offset", "frailty"),
    columns=ID_AND_CLUSTER,
    extra=lambda given: read_anc(given["anc"]),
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
        "extreme" and "t". Or "gamma", "gengamma", "gompertz", "piecewise" (exponential) or "spline" (Royston-Parmar).
    scale : float or str, optional
        For R's families, a value at which to fix the scale. For a spline: "hazard" (the default), "odds" or "normal".
    anc : mapping of str to str, optional
        Formulas for the other parameters, such as {"shape": "~ sex"}.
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
    anova : Likelihood-ratio tests of terms, or of nested fits.

    References
    ----------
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
        anc=read_anc(anc),
        robust=robust,
        init=None if init is None else np.atleast_1d(numbers("init", init)),
        maxit=whole("maxit", maxit, least=0),
    )
    pool = ThreadPool(n_jobs)
    with call.read_frames() as frames:
        options = options._replace(robust=robust_with_random_terms(frames, robust))
        frames = with_subjects(frames, id, options.robust)
        return frames.finish(_fit(frames, options, pool, call.text))


def _fit(frames: Frames, options: SurvregOptions, pool: ThreadPool, call: str) -> SurvregFit:
    dist = options.dist
    frames.ask(_check_response, dist, balanced=True)
    robust = frames.ask(partial(is_robust, options.robust), has_sampling_weights(frames))
    settings = frames.ask(_read_settings, dist, options.family_arguments, balanced=True)
    check_anc(dist, entry_of(dist, settings), options.anc, options.fixed_scale)
    frames.ask(_check_design, dist, options.fixed_scale, balanced=True)
    frames.check_magnitude()

    rows = frames.training
    cluster = None if rows is None else codes_of(rows.cluster)
    default_breaks = "breaks" in settings and options.family_arguments["breaks"] is None
    may_merge_pieces = default_breaks and not options.anc and options.init is None
    while True:
        with pool:
            problem, layout = _problem(frames, options, settings, pool)
            _check_size(layout, options.init)
            penalty = frames.design.penalty.shifted(layout.columns_of(frames.design).start)
            estimates = problem.solve(layout, options.init, robust, cluster, penalty)
            # A fit that keeps its rows, and did not need the null model, leaves that until it is wanted.
            null = None if problem.one_peak and rows is not None else problem.null_result()
        optimum = estimates.fit.optimum
        empty = _empty_piece(layout, optimum) if may_merge_pieces else None
        if empty is None:
            break
        settings = {"breaks": np.delete(settings["breaks"], empty - 1).tolist()}

    entry = entry_of(dist, settings)
    effects = NO_EFFECTS
    if frames.design.random_terms:
        null = null or problem.null_result()  # which the rows cannot give once their offset has the effects
        found = add_effects(frames.parts.block, entry, layout, estimates.fit, options.maxit)
        estimates = estimates._replace(fit=found.fit)
        optimum = found.fit.optimum
        effects = found.effects
    if dist == "spline" and optimum.converged:
        frames.ask(_check_rising, settings, optimum.parameters, balanced=True)
    names = lay_out(entry, frames.design, options.fixed_scale, None)[1]
    fit = SurvregFit(
        call=call,
        counts=frames.counts,
        converged=report_trouble("survreg", optimum, names),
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
    entry = entry_of(options.dist, settings)
    layout = lay_out(entry, frames.design, options.fixed_scale, rows)[0]
    return SurvregProblem(entry, rows.y, rows.weights, layout.null(), pool, options.maxit), layout


def _check_response(frame: ModelFrame, dist: str) -> None:
    signed = ", ".join(repr(name) for name, family in FAMILIES.items() if "negative" in family.takes)
    cures = {
        "negative": f"These take any: {signed}",
        "event at 0": "Give such a row half the unit of time, or left-censor it at one unit with type='interval2'",
    }
    check_response(frame.y, f"survreg with dist={dist!r}", FAMILIES[dist].takes, frame.rows, cures=cures, signed=True)


def _check_design(frame: ModelFrame, dist: str, scale: float | None) -> None:
    design = frame.design
    y = frame.y
    if frame.strata is not None and scale is not None:
        raise FormulaError(f"strata() gives each stratum a scale, but the scale is fixed at {scale:g}")
    if scale is None and dist != "piecewise" and y.time.min() == y.time.max() and y.time[0] == y.upper[y.event].max():
        raise InputError(f"{y.time_name} is {y.time[0]:g} in every row, so it has no spread to estimate")
    for name, other in design.extra.items():
        if not other.intercept:
            raise FormulaError(f"anc[{name!r}] cannot do without its intercept")


def _check_size(layout: ParameterLayout, init: np.ndarray | None) -> None:
    """Refuse a model that is too large, or that `init` does not match."""
    if layout.size > MOST_PARAMETERS:
        raise InputError(f"the model has {layout.size:,} parameters, and survreg's limit is {MOST_PARAMETERS:,}")
    located = sum(component.size for component in layout.components if component.parameter == 0)
    if init is not None and init.shape not in ((located,), (layout.size,)):
        raise InputError(f"init must have {located} values, or {layout.size} to set every parameter, not {init.size}")


def _empty_piece(layout: ParameterLayout, optimum: Optimum) -> int | None:
    """A piece after the first with no finite hazard, as intervals or a small stratum can leave it, to be merged."""
    lost = optimum.diverging | optimum.aliased
    pieces = [component.parameter for component, span in layout.spans if component.parameter and lost[span].any()]
    return min(pieces, default=None)


def _span(frame: ModelFrame, positive: bool) -> tuple[float, float]:
    """The first and the last time at which curves are shown by default."""
    times = frame.y.time
    last = times.max() if frame.y.type != "interval" else max(times.max(), frame.y.upper[frame.y.event].max())
    first = 0.0 if positive else min(float(times.min()), 0.0)
    return first, float(last) if last > first else first + 1


def _check_rising(frame: ModelFrame, settings: dict[str, Any], coefficients: np.ndarray) -> None:
    """Warn of a spline whose cumulative hazard falls somewhere between its boundary knots."""
    entry = entry_of("spline", settings)
    knots = settings["knots"]
    layout = lay_out(entry, frame.design, None, frame)[0]
    grid = np.linspace(knots[0], knots[-1], _CHECKED_TIMES)[:, None]
    theta = layout.take(slice(None, None, layout.n // _CHECKED_ROWS + 1)).scores(coefficients)
    falling = (entry.distribution.evaluate(Kind.HAZARD, grid, theta) == -np.inf).any(axis=1)
    if falling.any():
        warn(
            f"the spline has a negative hazard near time {np.exp(np.median(grid[falling])):.4g}, where no event was "
            "seen, so its survival curve rises there: use fewer knots"
        )
