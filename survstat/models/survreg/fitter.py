"""The formula layer of survreg."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import numbers, whole
from survstat._util.errors import FormulaError, InputError, warn
from survstat._util.threads import ThreadPool
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import check_response
from survstat.fitting.frames import Frames, read_frames
from survstat.formula import ModelFrame, codes_of
from survstat.losses.parametric.family import Kind
from survstat.models.survreg.families import ARGUMENTS, FAMILIES, entry_of
from survstat.models.survreg.fit import SurvregFit
from survstat.models.survreg.layout import Layout, lay_out
from survstat.models.survreg.options import check_anc, read_anc, read_dist, read_scale
from survstat.models.survreg.problem import Problem, null_layout
from survstat.optimize.likelihood import Optimum
from survstat.results.fit import Env
from survstat.results.regression import report_trouble
from survstat.results.rows import Training
from survstat.results.variance import has_sampling_weights, is_robust

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MOST_PARAMETERS = 5000


def survreg(
    formula: str,
    data: Any,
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
    maxit: int = 500,
    weights: str | ArrayLike | None = None,
    subset: str | ArrayLike | None = None,
    env: Env = None,
    n_jobs: int | None = None,
) -> SurvregFit:
    """Fit a parametric survival model by maximum likelihood.

    Every family takes right, left and interval censoring, delayed entry, `strata()`, `offset()` and `cluster()`.

    Args:
        formula: As in R, with `Surv(...)` on the left: "Surv(time, status) ~ age + sex".
        data: A frame (Dask's too), a dict of columns or records. Rows with missing values are dropped.
        dist: One of R's families: weibull, exponential, rayleigh, lognormal, loglogistic, gaussian, logistic, extreme
            and t. Or gamma, gengamma, gompertz, piecewise (exponential) or spline (Royston-Parmar).
        scale: For R's families, a value at which to fix the scale. For a spline: "hazard", "odds" or "normal".
        anc: Formulas for the other parameters, such as {"shape": "~ sex"}.
        parms: The degrees of freedom of t; by default 4.
        breaks: Where the pieces of "piecewise" meet; by default at quantiles of the event times.
        k: The number of inner knots of "spline", at quantiles of the log event times; by default 0.
        knots: The inner knots themselves, as log times.
        bknots: The two boundary knots, as log times; by default the first and the last event.
        robust: Whether the variance is the sandwich estimate. By default it is with `cluster()`, or with weights
            that are not whole numbers.
        init: Where to start: values for the formula's coefficients, or for every row of `vcov`.
        maxit: The most iterations.
        weights: Case weights, as a column name or an array. Whole numbers count rows; others are sampling weights.
        subset: The rows to use, as a column name, a mask or positions.
        env: Outside variables and functions that the formulas name.
        n_jobs: The number of threads; by default, every core. Results do not depend on it.
    """
    given = dict(locals())
    dist = read_dist(given)
    anc = read_anc(anc)
    thread_pool = ThreadPool(n_jobs)
    maxit = whole("maxit", maxit, least=0)
    fixed = read_scale(dist, scale)
    passed = {name: given[name] for name in ("weights", "subset", "env", "n_jobs")}
    specials = ("strata", "cluster", "offset")
    passed["merge_ties"] = "breaks" in FAMILIES[dist].settings.arguments  # at which the likelihood jumps
    with read_frames(
        formula,
        data,
        fitter="survreg",
        specials=specials,
        optional_intercept=True,
        extra=anc,
        most_columns=MOST_PARAMETERS,
        **passed,
    ) as frames:
        return _fit(frames, given, dist, anc, fixed, maxit, thread_pool)


def _fit(
    frames: Frames,
    given: dict[str, Any],
    dist: str,
    anc: dict[str, str],
    fixed: float | None,
    maxit: int,
    thread_pool: ThreadPool,
) -> SurvregFit:
    design = frames.design
    breaks = given["breaks"]
    init = given["init"]
    frames.ask(_check_response, dist, balanced=True)
    robust = frames.ask(partial(is_robust, given["robust"]), has_sampling_weights(frames))
    asked = {name: given[name] for name in ARGUMENTS}
    settings = frames.ask(
        lambda frame: FAMILIES[dist].settings.read(asked | {"case_weights": frame.weights}, frame.y), balanced=True
    )
    check_anc(dist, entry_of(dist, settings), anc, fixed)
    frames.ask(_check_design, dist, fixed, balanced=True)
    frames.check_magnitude()
    while True:
        entry = entry_of(dist, settings)
        with thread_pool:
            problem, layout, names, cluster = _problem(frames, dist, settings, fixed, thread_pool, maxit)
            optimum, spread = problem.solve(layout, _check_size(layout, init), robust, cluster)
        chosen = dist != "piecewise" or breaks is not None or anc or init is not None
        if chosen or (empty := _empty_piece(layout, optimum)) is None:
            break
        settings = {"breaks": np.delete(settings["breaks"], empty - 1).tolist()}
    if dist == "spline" and optimum.converged:
        frames.ask(_check_rising, settings, optimum.parameters, balanced=True)
    fit = SurvregFit(
        call=describe_call(survreg, given),
        counts=frames.counts,
        converged=report_trouble("survreg", optimum, names),
        design=design,
        dist=dist,
        loglik=-float(optimum.value),
        iterations=optimum.iterations,
        _training=frames.training and frames.training.clustered(robust),
        _names=tuple(names),
        _parameters=np.where(optimum.aliased, np.nan, optimum.parameters),
        _covariance=optimum.covariance if spread is None else spread,
        _naive_covariance=None if spread is None else optimum.covariance,
        _settings=settings,
        _fixed_scale=fixed,
        _known_null=None if problem.direct and frames.training else problem.null_result(),
        _span=frames.ask(_span, entry.distribution.positive, balanced=True),
        _means=frames.means(),
    )
    return frames.finish(fit)


def _problem(
    frames: Frames, dist: str, settings: dict[str, Any], fixed: float | None, thread_pool: ThreadPool, maxit: int
) -> tuple[Problem, Layout, list[str], np.ndarray | None]:
    """The matrix layer, the model's layout and the names of its coefficients, and the codes of any clusters."""
    entry = entry_of(dist, settings)
    rows = frames.training
    if rows is None:
        from survstat.distributed.survreg import SpreadProblem

        problem = SpreadProblem(frames, dist, settings, fixed, maxit)
        return problem, problem.whole, problem.names, None
    layout, names = lay_out(entry, frames.design, fixed, rows)
    cluster = codes_of(rows.cluster)
    return Problem(entry, rows.y, rows.weights, null_layout(layout), thread_pool, maxit), layout, names, cluster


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


def _check_size(layout: Layout, init: Any) -> np.ndarray | None:
    """Refuse a model that is too large, and read `init`."""
    if layout.size > MOST_PARAMETERS:
        raise InputError(f"the model has {layout.size:,} parameters, and survreg's limit is {MOST_PARAMETERS:,}")
    start = None if init is None else np.atleast_1d(numbers("init", init))
    located = sum(part.size for part in layout.parts if part.parameter == 0)
    if start is not None and start.shape not in ((located,), (layout.size,)):
        raise InputError(f"init must have {located} values, or {layout.size} to set every parameter, not {start.size}")
    return start


def _empty_piece(layout: Layout, optimum: Optimum) -> int | None:
    """A piece after the first with no finite hazard, as intervals or a small stratum can leave it, to be merged."""
    lost = optimum.diverging | optimum.aliased
    pieces = [part.parameter for part, span in layout.spans() if part.parameter and lost[span].any()]
    return min(pieces, default=None)


def _span(frame: ModelFrame, positive: bool) -> tuple[float, float]:
    """The first and the last time at which curves are shown by default."""
    times = frame.y.time
    last = times.max() if frame.y.type != "interval" else max(times.max(), frame.y.upper[frame.y.event].max())
    first = 0.0 if positive else min(float(times.min()), 0.0)
    return first, float(last) if last > first else first + 1


def _check_rising(frame: ModelFrame, settings: dict[str, Any], coefficients: np.ndarray) -> None:
    entry = entry_of("spline", settings)
    knots = settings["knots"]
    layout = lay_out(entry, frame.design, None, Training.of(frame))[0]
    grid = np.linspace(knots[0], knots[-1], 100)[:, None]
    theta = layout.take(slice(None, None, layout.n // 200 + 1)).scores(coefficients)
    falling = (entry.distribution.evaluate(Kind.HAZARD, grid, theta) == -np.inf).any(axis=1)
    if falling.any():
        warn(
            f"the spline has a negative hazard near time {np.exp(np.median(grid[falling])):.4g}, where no event was "
            "seen, so its survival curve rises there: use fewer knots"
        )
