"""MTLR's formula layer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import flag, number
from survstat._util.errors import ConvergenceWarning, FormulaError, InputError, warn
from survstat._util.report import listing
from survstat._util.threads import ThreadPool
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import KINDS
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.frames import Frames
from survstat.formula import Design, ModelFrame
from survstat.models.mtlr.fit import MTLRFit
from survstat.models.mtlr.inference import Tuning
from survstat.models.mtlr.options import THRESHOLD, MTLROptions, check_options
from survstat.models.mtlr.problem import MTLRProblem
from survstat.models.mtlr.tuned import TunedProblem
from survstat.results.fit import Env

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

R_DEFAULT_C1 = 1.0
_UNSEEN_SHARE = 0.1  # of a bin that may lie before the first entry without a warning


MTLR_DECLARATION = Declaration(
    responses=KINDS - {"negative"},
    merge_ties=lambda given: not flag("r_compatible", given["r_compatible"]),
    penalties=True,
    dask=True,
)


@MTLR_DECLARATION
def mtlr(
    call: Call,
    formula: str,
    data: Data,
    time_points: ArrayLike | None = None,
    nintervals: int | None = None,
    normalize: bool = True,
    C1: float | None = None,
    train_biases: bool = True,
    train_uncensored: bool = True,
    seed_weights: ArrayLike | None = None,
    threshold: float = THRESHOLD,
    maxit: int = 5000,
    lower: float | None = None,
    upper: float | None = None,
    r_compatible: bool = False,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    n_jobs: int | None = None,
) -> MTLRFit:
    """Fit multi-task logistic regression (Yu et al. 2011), which gives each row a survival curve of its own shape.

    By default the fit tunes itself: it shrinks towards proportional hazards, smoothly in time, by as much as the
    marginal likelihood says, and its curves and effects have confidence bands. Right, left, interval and mixed
    censoring are taken, with or without delayed entry. A categorical status means competing risks, and gives each
    cause weights of its own.

    Parameters
    ----------
    formula : str
        As in R, with `Surv(...)` on the left: "Surv(time, status) ~ .".
    data : DataFrame
        A frame (Dask's too), a dict of columns or records. Rows with missing values are dropped.
    time_points : array-like, optional
        The upper ends of the time bins. By default they are quantiles of the event times, and cover the follow-up.
        With a number for `C1`, they are quantiles of all the observed times, as in R.
    nintervals : int, optional
        There are `nintervals` + 1 quantiles. By default they follow the square root of the number of events, or with
        a number for `C1`, that of the rows. Unused if `time_points` is given.
    normalize : bool
        Whether the weights are those of features that are centred and divided by their standard deviation.
    C1 : float, optional
        The strength of R's ridge penalty on the weights, in place of the self-tuned one. `mtlr_cv` chooses it.
    train_biases : bool
        Whether the biases start at the life-table estimate.
    train_uncensored : bool
        Whether the first guess of the biases treats censored rows as events.
    seed_weights : array-like, optional
        The starting point, instead: a matrix laid out like `weight_matrix`, or its columns end to end.
    threshold : float
        The fit stops when the objective is estimated to be this close to its minimum.
    maxit : int
        The most iterations of L-BFGS-B.
    lower, upper : float, optional
        The least and the greatest value of any weight or bias. By default they are R's -15 and 15, but a self-tuned
        fit with `normalize=False` has none.
    r_compatible : bool
        Whether to use the bins, the default `C1` of 1 and the straight tail of R's MTLR package. They reproduce its
        weights, but bias the curves.
    weights : str or array-like, optional
        Case weights, as a column name or an array. Only their ratios affect the curves.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.

    Returns
    -------
    MTLRFit
        It has `summary`, `plot`, `predict`, `curves`, `effects` and `save`.

    See Also
    --------
    mtlr_cv : R's search over `C1` by cross-validation.

    Notes
    -----
    There are at most 40 default time points, and with a fixed schedule of visits they are that schedule. Any grid gains
    a point at 0 if there are events at time 0, and up to four if a censored row's upper bound lies past the last.
    `seed_weights` follow the time points in rising order, and may leave out those that the grid gains.

    With delayed entry, the default grid starts at the earliest entry, and curves are conditional on survival to it.
    Include that time in `time_points` of your own.

    With a number for `C1`, a bin in which a cause never occurred gets no probability for it, so give a rare cause few
    `nintervals`. With a small `C1` and interval-censored or heavily censored data, there can be several local optima.

    Causes x time points may be 5,000, and there may be 20 million weights, and 500 million values in one table of
    curves. Past 1,200 coefficients (200 features with one cause) the standard errors come from an approximation, which
    is not robust. A term with over 2,400 has no test.

    References
    ----------
    Yu, Greiner, Lin and Baracos (2011). Learning patient-specific cancer survival distributions as a sequence of
    dependent regressors. Advances in Neural Information Processing Systems 24.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.mtlr("Surv(time, status) ~ age + sex", lung)
    >>> fit.curves({"age": [60], "sex": [1]}).survival([180, 365]).round(1)
    array([[0.7, 0.4]])
    """
    if C1 is not None:
        C1 = number("C1", C1, least=0)
    elif flag("r_compatible", r_compatible):
        C1 = R_DEFAULT_C1
    options = check_options(call.arguments, self_tuned=C1 is None)
    thread_pool = ThreadPool(n_jobs)
    with read_mtlr_frames(call, options) as frames, thread_pool:
        return fit_frames(frames, options, C1, thread_pool, call.text)


@contextmanager
def read_mtlr_frames(call: Call, options: MTLROptions) -> Iterator[Frames]:
    """The rows of a call that has `MTLR_DECLARATION`, if MTLR can fit them."""
    with call.read_frames() as frames:
        if options.r_compatible:
            frames.ask(_check_as_r_would)
        _check_smooths(frames.design, options)
        frames.check_magnitude()
        yield frames


def _check_smooths(design: Design, options: MTLROptions) -> None:
    """Refuse the penalties that the fit's own prior cannot stand in for, as it does for that of s()."""
    for term in design.penalty.terms:
        if term.form != "spline" or not term.tuned or term.criterion != "evidence":
            raise FormulaError(f"mtlr has a penalty of its own, so it does not support {term.name}: use s() or ns()")
        if not options.self_tuned:
            raise FormulaError(f"{term.name} needs the mtlr that tunes itself: leave out C1, or use ns()")


def _check_as_r_would(frame: ModelFrame) -> None:
    y = frame.y
    if y.cause is not None:
        raise InputError(f"r_compatible=True cannot take competing risks, and {y.status_name} is categorical")
    if y.entry is not None:
        raise InputError("r_compatible=True cannot take delayed entry (start-stop data), which R's MTLR refuses")


def _check_grid(frame: ModelFrame, points: np.ndarray) -> None:
    """Warn if the user's time points cannot show what the data say."""
    y = frame.y
    if y.upper.min() > points[-1]:
        warn(f"time_points end at {points[-1]:g}, before the first event at {y.upper.min():g}: check their unit")
    elif y.entry is not None:
        entry = y.entry.min()
        k = int(points.searchsorted(entry, "right"))
        before = points[k - 1] if k else 0.0
        if k < len(points) and entry - before > _UNSEEN_SHARE * (points[k] - before):
            warn(
                f"nobody enters before {entry:g}, so the curves from {before:g} to there are extrapolated: "
                f"add {entry:g} to time_points for curves given survival to that time"
            )


def fit_frames(frames: Frames, options: MTLROptions, C1: float | None, thread_pool: ThreadPool, call: str) -> MTLRFit:
    problem = (TunedProblem if C1 is None else MTLRProblem)(
        frames.parts, frames.sample(balanced=True), options, thread_pool
    )
    constant = [frames.design.names[j] for j in (problem.moments.sd == 0).nonzero()[0]]
    if constant:
        warn(f"constant in the rows used, and so given zero weights: {listing(constant)}")
    if options.time_points is not None:
        frames.ask(_check_grid, problem.time_points, balanced=True)
    tuning = None
    if isinstance(problem, TunedProblem):
        solution, mode = problem.tune(frames.design.penalty)
        tuning = Tuning(mode, problem.time_points, problem.events, problem.ranges, problem.wide_intervals)
    else:
        assert C1 is not None
        solution = problem.solve(C1)
    if not solution.converged:
        cause = f"reached maxit={options.maxit}" if solution.iterations >= options.maxit else "could make no progress"
        cure = "raise maxit" if C1 is None else "raise maxit or C1"
        if not options.normalize:
            cure += ", or use normalize=True"
        warn(f"mtlr {cause} before it converged: {cure}", ConvergenceWarning)
    fit = MTLRFit(
        call=call,
        counts=frames.counts,
        converged=solution.converged,
        design=frames.design,
        time_points=problem.time_points,
        C1=C1,
        edf=None if tuning is None else tuning.mode.edf,
        normalize=options.normalize,
        r_compatible=options.r_compatible,
        lower=options.lower,
        upper=options.upper,
        loglik=solution.loglik,
        iterations=solution.iterations,
        _training=frames.training,
        _weights=solution.weights,
        _moments=problem.moments,
        _tuning=tuning,
        _n_jobs=thread_pool.size,
    )
    if tuning is not None and frames.training is None:  # the rows will not be at hand later
        inference = tuning.infer(frames.parts, fit.design, fit._predictor, problem.moments, ThreadPool(1))
        MTLRFit._uncertainty.give(fit, inference)
    return frames.finish(fit)
