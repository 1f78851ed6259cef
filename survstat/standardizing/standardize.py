"""Adjusted risks and restricted means, and their differences and ratios, from any fit."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import some_times, whole
from survstat._util.errors import ExtrapolationWarning, InputError, warn
from survstat._util.progress import silences_nested
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause, cause_position
from survstat.curves.bands import normal_quantile
from survstat.curves.deviations import NoCovarianceError
from survstat.curves.occupancy import OccupancyCurves, state_position
from survstat.data.table import Table
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import fit_in
from survstat.results.fit import Env, Fit
from survstat.selection.refitter import Refitter, can_refit
from survstat.selection.resampling import Bootstrap
from survstat.standardizing.averages import Averages, average, delta_method, means
from survstat.standardizing.estimates import Estimates
from survstat.standardizing.population import Population, read_population
from survstat.standardizing.quantities import Quantities, spread
from survstat.standardizing.result import Span, Standardized
from survstat.standardizing.sandwich import Sandwich

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_RESAMPLES = 200  # by default: a standard error is then right to 5%
_CURVE_POINTS = 120  # enough for a drawing
_MOST_TIMES = 1000  # each has a direction of error, and a prediction for every row
_TRIAL_ROWS = 1000  # whose curves tell the model's causes and how far it reaches
_ROUNDING = 1e-12  # a time that passes a curve's end by only this share of it is at the end


@silences_nested
def standardize(
    fit: Fit,
    data: Data,
    variable: str,
    times: ArrayLike | None = None,
    tau: ArrayLike | None = None,
    *,
    values: ArrayLike | None = None,
    cause: Cause = None,
    state: Cause = None,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    level: float = 0.95,
    n_boot: int | None = None,
    seed: int | None = 0,
    env: Env = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    verbose: bool | None = False,
) -> Standardized:
    """Adjusted risks: a fit's predictions averaged over `data`, with `variable` set to each of its levels in turn.

    This is regression standardisation, or the g-formula. The errors allow both for the fit and for the sampling of the
    rows. For a Cox or Fine-Gray fit they come from each row's influence, as in riskRegression's `ate`. For others they
    come from the delta method if the curves have a covariance, and otherwise from the bootstrap. The fit's own weights,
    subset and clusters apply to `data`, and a subject with several rows counts once, by the first.

    Parameters
    ----------
    fit : Fit
        Any fit that predicts curves.
    data : DataFrame
        The population: usually the data that the model was fitted to, as for the bootstrap they must be. Rows that
        lack a covariate, or `variable` itself, are left out.
    variable : str
        The column to set, such as a treatment. The formula may use it in any way.
    times : array-like, optional
        By which to give the risks. By default `tau`, or else three round times within the follow-up.
    tau : float or array-like, optional
        Up to which to give restricted mean times.
    values : array-like, optional
        What to set `variable` to. Each is compared with the first. By default, its levels in `data`.
    cause : str or number, optional
        With competing risks, one of them, or "any". By default, each in turn.
    state : str or number, optional
        Instead, any state of a multi-state fit: for the chance of being in it, and the mean time spent there.
    weights : str or array-like, optional
        Sampling weights for the rows of `data`, in place of the fit's own.
    subset : str or array-like, optional
        The rows to average over, such as the treated.
    level : float
        The coverage of the intervals.
    n_boot : int, optional
        A number of refits, to use the bootstrap even with a covariance; or 0, for estimates without errors. By
        default a fit with no covariance has 200. A saved or recalibrated one cannot be refitted, and has none.
    seed : int or None
        For the resamples.
    env : mapping, optional
        Outside variables and functions that the formula names, if they differ from the fit's.
    n_jobs, executor, verbose : optional
        For the refits, as in `bootstrap_curves`.

    Returns
    -------
    Standardized
        With `table` and `contrasts`, `rmst` and `rmst_contrasts`, and `plot` for the adjusted curves.

    See Also
    --------
    SurvivalCurves.interval : Any function of chosen rows' curves.
    Fit.plot_effect : The curves of one typical row, rather than their mean.

    References
    ----------
    Ozenne, B. M. H., Scheike, T. H., Staerk, L. and Gerds, T. A. (2020). On the estimation of average treatment effects
    with right-censored time to event outcome and competing risks. Biometrical Journal 62, 751-763.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ sex + age", lung)
    >>> result = ss.standardize(fit, lung, "sex", times=365)
    >>> result.table["risk"].round(2).tolist()
    [0.66, 0.48]
    >>> result.contrasts[["difference", "se", "ratio"]].round(2).to_numpy().tolist()
    [[-0.18, 0.06, 0.72]]
    """
    found = fit_in(fit)
    if found is None:
        raise InputError(f"fit must be a fitted model, such as coxph gives, not {type(fit).__name__}")
    fit = found
    normal_quantile("level", level)
    n_boot = None if n_boot is None else whole("n_boot", n_boot, least=0)
    bootstrap = Bootstrap(n_boot or _RESAMPLES, seed, n_jobs, executor, verbose)
    table = Table(data)
    population = read_population(fit, table, variable, values, weights, subset, env)
    trial = _trial_curves(fit, population)
    quantities = _read_quantities(trial, times, tau, cause, state)
    _warn_of_extrapolation(trial, quantities)
    population.warn_of_unseen(fit)
    span = _span(trial, quantities, len(population.levels))
    along = span.quantities
    averages = average(fit, population, quantities)
    used = ~np.isnan(averages.order_by)
    result = partial(Standardized, fit, population, used, quantities, span, level)

    if n_boot is None:
        # A row's influence does not reach the tail by which a restricted mean goes on past the data.
        has_tail = (quantities.taus > trial._end().min() * (1 + _ROUNDING)).any()
        sandwich = None if has_tail or quantities.is_state else Sandwich.of(fit, population, table.data, trial.times)
        method = "by the delta method" if sandwich is None else "from each row's influence"
        covariance_of = partial(delta_method, fit, population) if sandwich is None else sandwich.covariance
        try:
            estimates = Estimates(averages.values, covariance_of(quantities, averages), method=method)
            return result(estimates, partial(_with_covariance, fit, population, along, covariance_of))
        except NoCovarianceError:
            pass
    if n_boot == 0 or not can_refit(fit):
        return result(Estimates(averages.values), partial(_without_errors, fit, population, along))
    cure = ". With n_boot=0, standardize gives the estimates without errors"
    refitter = Refitter.of(fit, table.data, bootstrap.thread_pool.size, cure)
    measure = partial(_of_refit, population, (quantities, along), refitter.rows.rows, table.n)
    replicates, replicate_curves = map(np.array, zip(*bootstrap.run(refitter, fit, measure), strict=True))
    curve = partial(Estimates, _without_errors(fit, population, along).values, replicates=replicate_curves)
    return result(Estimates(averages.values, replicates=replicates), curve)


def _without_errors(fit: Fit, population: Population, quantities: Quantities) -> Estimates:
    return Estimates(means(fit, population, quantities, population.weights))


def _with_covariance(
    fit: Fit,
    population: Population,
    quantities: Quantities,
    covariance_of: Callable[[Quantities, Averages], np.ndarray],
) -> Estimates:
    averages = average(fit, population, quantities)
    return Estimates(averages.values, covariance_of(quantities, averages))


def _of_refit(
    population: Population, wanted: tuple[Quantities, ...], fitted: np.ndarray, n: int, fit: Fit, counts: np.ndarray
) -> list[np.ndarray]:
    """A refit's means over its resample. `fitted` are the positions, among `n`, of the rows that `counts` is for."""
    drawn = np.ones(n)  # a row with no outcome is not resampled
    drawn[fitted] = counts
    return [means(fit, population, each, population.weights * drawn[population.positions]) for each in wanted]


def _trial_curves(fit: Fit, population: Population) -> SurvivalCurves:
    """The curves of some rows, at the levels in turn."""
    count = len(population.levels)
    rows = np.unique(np.linspace(0, len(population) - 1, _TRIAL_ROWS // count).astype(np.intp))
    return population.curves(fit, rows.repeat(count), np.tile(np.arange(count), len(rows)))


def _span(trial: SurvivalCurves, quantities: Quantities, count: int) -> Span:
    ends = np.broadcast_to(trial._end()[0], len(trial)).reshape(-1, count).max(axis=0)
    last = trial.times[-1]
    times = np.union1d(spread(trial.times, last, _CURVE_POINTS), ends[ends < last])
    has_every_step = trial.steps and len(trial.times) <= _CURVE_POINTS
    return Span(replace(quantities, times=times, taus=np.empty(0)), has_every_step, ends * (1 + _ROUNDING))


def _read_quantities(
    curves: SurvivalCurves, times: ArrayLike | None, tau: ArrayLike | None, cause: Cause, state: Cause
) -> Quantities:
    taus = np.empty(0) if tau is None else some_times("tau", tau)
    if (taus <= 0).any():
        raise InputError("tau must be positive")
    if times is not None:
        at = some_times("times", times)
    elif tau is not None:
        at = taus
    else:
        at = np.unique([float(f"{time:.2g}") for time in np.quantile(curves.times, [0.25, 0.5, 0.75])])
    if len(at) + len(taus) > _MOST_TIMES:
        raise InputError(f"give at most {_MOST_TIMES:,} times: the result's curve and plot cover the whole follow-up")
    if state is not None:
        if cause is not None:
            raise InputError("give state or cause, not both")
        if not isinstance(curves, OccupancyCurves):
            raise InputError("state needs a multi-state fit, from coxph or survfit. For a competing risk, give cause")
        return Quantities((curves.states[state_position(state, curves.states)],), at, taus, is_state=True)
    causes: tuple[str | None, ...]
    if cause is None:
        causes = curves.causes or (None,)
    elif isinstance(cause, str) and cause == "any" and cause not in curves.causes and not curves.subdistribution:
        causes = (None,)
    else:
        causes = (curves.causes[cause_position(cause, curves.causes)],)
    return Quantities(causes, at, taus)


def _warn_of_extrapolation(curves: SurvivalCurves, quantities: Quantities) -> None:
    last = np.append(quantities.times, quantities.taus).max()
    ends = curves._end()
    unfinished = (last > ends * (1 + _ROUNDING)) & (curves._cumhaz(np.minimum(ends, last)) < np.inf)
    if unfinished.any():
        end = np.broadcast_to(ends, unfinished.shape)[unfinished].min()
        whose = "" if unfinished.all() else " for some rows"
        warn(
            f"time {last:g} lies past time {end:g}, where the data give out{whose}. That is an extrapolation: "
            "earlier times would need none",
            ExtrapolationWarning,
        )
