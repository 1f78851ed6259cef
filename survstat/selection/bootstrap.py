"""Confidence bands for any model's curves, from refits on resampled rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError, holding_warnings
from survstat._util.progress import silences_nested
from survstat.curves import SurvivalCurves
from survstat.curves.interface import Statistic
from survstat.curves.occupancy import Cause, OccupancyCurves
from survstat.curves.wrapped import WrappedCurves
from survstat.data.table import Table, collected
from survstat.data.types import Data, PerRow
from survstat.results.fit import Env, Fit
from survstat.selection.refitter import Fitter, Refitter, without_unseen
from survstat.selection.resampling import Bootstrap, percentile_limits, standard_deviation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_CELLS = 8_000_000  # of resamples x rows x times that are held at once: 64 MB

Replicate = tuple[SurvivalCurves, np.ndarray]  # curves, and each row's position among them, or -1
Chance = Callable[[SurvivalCurves, np.ndarray], np.ndarray]  # of curves at some times, as rows x times


def _of_states(curves: SurvivalCurves) -> OccupancyCurves:
    if not isinstance(curves, OccupancyCurves):
        raise InputError("occupancy is for the curves of a multi-state model: use survival or incidence")
    return curves


class BootstrapCurves(WrappedCurves):
    """The curves of the fit to all rows, whose `bands` and `std_err` come from the refits' curves.

    `bootstrap_curves` returns it. It has all the methods of `SurvivalCurves`.

    See Also
    --------
    bootstrap_curves : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> curves = ss.bootstrap_curves(ss.coxph, "Surv(time, status) ~ sex", lung, {"sex": [1, 2]}, n_boot=50)
    >>> curves.survival([365]).round(2)
    array([[0.34],
           [0.53]])
    """

    def __init__(self, whole: SurvivalCurves, replicates: list[Replicate]) -> None:
        super().__init__(whole)
        self._replicates = replicates

    def _take(self, rows: np.ndarray | slice) -> BootstrapCurves:
        return BootstrapCurves(self._inner._take(rows), [(curves, places[rows]) for curves, places in self._replicates])

    def _continued(self) -> BootstrapCurves:
        return BootstrapCurves(self._inner._continued(), [(c._continued(), places) for c, places in self._replicates])

    def _rmst(self, tau: np.ndarray) -> np.ndarray:
        return self._inner._rmst(tau)

    def _error_of(self, statistic: Statistic) -> np.ndarray:
        """The standard deviation over the refits."""
        results = []
        for curves, places in self._replicates:
            rows = np.flatnonzero(places >= 0)
            values = statistic(curves._take(places[rows]), rows)
            results.append(np.full((len(values), len(self)), np.nan))
            results[-1][:, rows] = values
        return standard_deviation(np.array(results))

    def replicates(self, statistic: Callable[[SurvivalCurves], ArrayLike]) -> np.ndarray:
        """Any statistic of the curves, for each refit.

        Parameters
        ----------
        statistic : callable
            From curves to an array with a row for each, such as `lambda curves: curves.median()`.

        Returns
        -------
        ndarray
            Resamples x rows x any further axes. It is NaN where a refit never saw a row's level.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> curves = ss.bootstrap_curves(ss.coxph, "Surv(time, status) ~ sex", lung, {"sex": [1, 2]}, n_boot=50)
        >>> curves.replicates(lambda each: each.median()).shape
        (50, 2)
        """
        results = []
        for curves, places in self._replicates:
            values = np.asarray(statistic(curves[places[places >= 0]]), dtype=float)
            results.append(np.full((len(places), *values.shape[1:]), np.nan))
            results[-1][places >= 0] = values
        return np.array(results)

    def _chances(self, times: ArrayLike, chance: Chance) -> Iterator[np.ndarray]:
        """The refits' `chance` at these times, for a block of rows at a time."""
        at = self._shared("times", times)[:, 0]
        size = max(_CELLS // max(len(at) * len(self._replicates), 1), 1)
        for first in range(0, max(len(self), 1), size):
            yield self._take(slice(first, first + size)).replicates(lambda curves: chance(curves, at))

    def _interval(self, function: Callable[[SurvivalCurves], np.ndarray], level: float) -> list[np.ndarray]:
        """With percentile limits, over the refits that can predict every row."""
        estimate = function(self._inner)
        with holding_warnings():
            values = [function(curves._take(places)) for curves, places in self._replicates if (places >= 0).all()]
        if len(values) < len(self._replicates) / 2:
            raise InputError("most resamples lack some level of these rows: pick the curves of the others")
        return [estimate, standard_deviation(np.array(values)), *percentile_limits(np.array(values), level)]

    def std_err(self, times: ArrayLike) -> np.ndarray:
        """The standard deviation of the refits' S(t).

        Parameters
        ----------
        times : array-like
            Where to evaluate it.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> curves = ss.bootstrap_curves(ss.coxph, "Surv(time, status) ~ sex", lung, {"sex": [1, 2]}, n_boot=50)
        >>> curves.std_err([180, 365, 730]).shape
        (2, 3)
        """
        return np.concatenate([standard_deviation(each) for each in self._chances(times, SurvivalCurves.survival)])

    def bands(
        self, times: ArrayLike, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pointwise percentile limits of S(t).

        Parameters
        ----------
        times : array-like
            Where to evaluate them.
        level : float
            Their coverage.
        conf_type : None
            Percentiles need no scale, so any other value is refused.

        Returns
        -------
        lower, upper : ndarray
            Each is rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> curves = ss.bootstrap_curves(ss.coxph, "Surv(time, status) ~ sex", lung, {"sex": [1, 2]}, n_boot=50)
        >>> lower, upper = curves.bands([365], level=0.9)
        >>> bool((lower < curves.survival([365])).all())
        True
        """
        return self._percentiles(times, SurvivalCurves.survival, level, conf_type)

    def incidence_bands(
        self, times: ArrayLike, cause: Cause, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper percentile limits of `incidence`, each as rows x times."""
        return self._percentiles(times, lambda curves, at: curves.incidence(at, cause), level, conf_type)

    def occupancy(self, times: ArrayLike, state: Cause) -> np.ndarray:
        """For a multi-state model, `OccupancyCurves.occupancy` of the fit to all rows."""
        return _of_states(self._inner).occupancy(times, state)

    def occupancy_bands(self, times: ArrayLike, state: Cause, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper percentile limits of `occupancy`, each as rows x times."""
        return self._percentiles(times, lambda curves, at: _of_states(curves).occupancy(at, state), level)

    def _percentiles(
        self, times: ArrayLike, chance: Chance, level: float, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        if conf_type is not None:
            raise InputError("conf_type has no meaning for percentile bands")
        lower, upper = np.concatenate([percentile_limits(each, level) for each in self._chances(times, chance)], axis=1)
        return lower, upper

    def conditional(self, t0: ArrayLike) -> BootstrapCurves:
        """The curves given survival to `t0`, as in `SurvivalCurves.conditional`, with percentile bands."""
        given = np.broadcast_to(self._each("t0", t0)[0], len(self))
        replicates = []
        for curves, places in self._replicates:
            is_seen = places >= 0
            own = curves._take(places[is_seen]).conditional(given[is_seen])
            replicates.append((own, np.where(is_seen, is_seen.cumsum() - 1, -1)))
        return BootstrapCurves(self._inner.conditional(t0), replicates)

    def _origin(self) -> np.ndarray:
        return self._inner._origin()

    def plot(self, ax: Axes | None = None, index: Any = None, **options: Any) -> Axes:
        """Draw the curves with their bootstrap bands.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.
        index : optional
            The rows to draw, as for `SurvivalCurves.plot`.
        **options
            As for `SurvivalCurves.plot`, except that `conf_int` is True by default.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> curves = ss.bootstrap_curves(ss.coxph, "Surv(time, status) ~ sex", lung, {"sex": [1, 2]}, n_boot=50)
        >>> ax = curves.plot()
        """
        return super().plot(ax, index, **{"conf_int": True, **options})


def _replicate(new: Table, fit: Fit, counts: np.ndarray) -> Replicate:
    """A refit's curves for the new rows."""
    found, rows = without_unseen(lambda rows: fit.curves(new.take(rows)), np.arange(new.n))
    places = np.full(new.n, -1)
    places[rows] = np.arange(len(rows))
    return found._without_errors(), places


@silences_nested
def bootstrap_curves(
    fitter: Fitter,
    formula: str,
    data: Data,
    newdata: Data,
    n_boot: int = 200,
    *,
    groups: PerRow | None = None,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    verbose: bool | None = False,
    **options: Any,
) -> BootstrapCurves:
    """Curves for `newdata` with bootstrap confidence bands, from any fitter.

    The bands show how the fit varies from sample to sample. They do not include the bias of a penalty.

    Parameters
    ----------
    fitter : callable
        Such as `coxph`, or any function of (formula, data, **options) that returns a fit.
    formula : str
        As for the fitter.
    data : DataFrame
        A frame, a dict of columns or records.
    newdata : DataFrame
        The rows to predict for.
    n_boot : int
        The number of refits.
    groups : str or array-like, optional
        Rows that share a value are resampled together. By default, the fitter's clusters, or else its subjects. If the
        fitter takes an `id`, a subject who is drawn again gets a new one.
    weights, subset : str or array-like, optional
        As for the fitter.
    env : mapping, optional
        Outside variables and functions that the formula names.
    seed : int or None
        For the resamples.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.
    executor : concurrent.futures.Executor, optional
        Where to run the refits, such as a Dask client's `get_executor()`.
    verbose : bool or None
        True shows a progress bar at once, False after two seconds, and None never.
    **options
        Passed to every call of the fitter. An array with a value for each row, such as `crr`'s `cengroup`, follows the
        rows. For a function of your own, give a column's name instead.

    Returns
    -------
    BootstrapCurves
        The curves of the fit to all rows, with `bands`, `std_err`, `replicates` and `plot`.

    See Also
    --------
    compare : Bootstrap intervals for the scores of fitted models.

    References
    ----------
    Efron, B. (1981). Censored data and the bootstrap. Journal of the American Statistical Association 76, 312-319.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> curves = ss.bootstrap_curves(ss.coxph, "Surv(time, status) ~ sex", lung, {"sex": [1, 2]}, n_boot=50)
    >>> lower, upper = curves.bands([180, 365, 730])
    >>> lower.shape
    (2, 3)
    """
    newdata = collected(newdata)
    bootstrap = Bootstrap(n_boot, seed, n_jobs, executor, verbose)
    n_jobs = bootstrap.thread_pool.size
    new = Table(newdata, "newdata")
    refitter = Refitter(
        fitter, formula, data, options, groups=groups, weights=weights, subset=subset, env=env, n_jobs=n_jobs
    )
    fit = refitter.fit(np.arange(len(refitter.rows)), n_jobs)
    curves = fit.curves(newdata)
    return BootstrapCurves(curves, bootstrap.run(refitter, fit, partial(_replicate, new)))
