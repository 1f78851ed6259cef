"""Confidence bands for any model's curves, from refits on resampled rows."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import generator, whole
from survstat._util.errors import InputError, warn
from survstat._util.progress import silences_nested
from survstat._util.threads import ThreadPool
from survstat.curves import SurvivalCurves
from survstat.curves.bands import normal_quantile
from survstat.curves.base import Statistic
from survstat.curves.wrapped import WrappedCurves
from survstat.data.folds import Resampler, order_by_outcome
from survstat.data.table import Table, collected
from survstat.results.fit import Env
from survstat.results.variance import check_clusters
from survstat.selection.refitter import Refitter, without_unseen
from survstat.selection.runner import check_executor, run_folds

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_CELLS = 8_000_000  # of resamples x rows x times, at a time

Replicate = tuple[SurvivalCurves, np.ndarray]  # curves, and each row's position among them, or -1


class BootstrapCurves(WrappedCurves):
    """The curves of the fit to all rows, whose `bands` and `std_err` come from the refits' curves."""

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
        return np.ma.masked_invalid(results).std(axis=0, ddof=1).filled(np.nan)

    def replicates(self, statistic: Any) -> np.ndarray:
        """statistic(curves) for each refit, such as `lambda c: c.median()`: resamples x rows x anything more."""
        results = []
        for curves, places in self._replicates:
            values = np.asarray(statistic(curves[places[places >= 0]]), dtype=float)
            results.append(np.full((len(places), *values.shape[1:]), np.nan))
            results[-1][places >= 0] = values
        return np.array(results)

    def _sorted(self, times: ArrayLike) -> Iterator[np.ndarray]:
        """The refits' S, sorted with NaN last, for a block of rows at a time."""
        at = self._shared("times", times)[:, 0]
        size = max(_CELLS // max(len(at) * len(self._replicates), 1), 1)
        for first in range(0, max(len(self), 1), size):
            yield np.sort(self._take(slice(first, first + size)).replicates(lambda curves: curves.survival(at)), axis=0)

    def std_err(self, times: ArrayLike) -> np.ndarray:
        """The standard deviation of the refits' S(t), as rows x times."""
        return np.concatenate([np.ma.masked_invalid(s).std(axis=0, ddof=1).filled(np.nan) for s in self._sorted(times)])

    def bands(
        self, times: ArrayLike, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pointwise percentile limits of S(t): the lower and the upper, each as rows x times."""
        normal_quantile("level", level)
        if conf_type is not None:
            raise InputError("conf_type has no meaning for percentile bands")
        ends = []
        for values in self._sorted(times):
            last = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
            position = np.clip(np.multiply.outer([(1 - level) / 2, (1 + level) / 2], last + 2) - 1, 0, last)
            low, high = (np.take_along_axis(values, step(position).astype(int), 0) for step in (np.floor, np.ceil))
            ends.append(low + position % 1 * (high - low))
        lower, upper = np.concatenate(ends, axis=1)
        return lower, upper

    def plot(self, ax: Any = None, index: Any = None, **options: Any) -> Any:
        return super().plot(ax, index, **{"conf_int": True, **options})


def _refit(
    source: Refitter,
    resampler: Resampler,
    pools: bool,
    new: Table,
    stream: np.random.Generator,
    thread_pool: ThreadPool,
) -> Iterator[Replicate | InputError]:
    counts = resampler.counts(stream)
    try:
        if pools:  # the fitter would take a subject's copies for one subject
            fit = source.fit(np.flatnonzero(counts), thread_pool.size, counts=counts[counts > 0])
        else:
            fit = source.fit(np.arange(len(counts)).repeat(counts), thread_pool.size)
    except InputError as error:
        yield error
        return
    found, rows = without_unseen(lambda rows: fit.curves(new.take(rows)), np.arange(new.n))
    places = np.full(new.n, -1)
    places[rows] = np.arange(len(rows))
    yield found._without_errors(), places


@silences_nested
def bootstrap_curves(
    fitter: Any,
    formula: str,
    data: Any,
    newdata: Any,
    n_boot: int = 200,
    *,
    groups: Any = None,
    weights: Any = None,
    subset: Any = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    verbose: bool | None = False,
    **options: Any,
) -> BootstrapCurves:
    """Curves for `newdata` with bootstrap confidence bands: `.bands(times)`, `.std_err(times)` and `.plot()`.

    The bands show how the fit varies from sample to sample. They do not include the bias of a penalty.

    Args:
        fitter: Such as `mtlr`, or any function of (formula, data, **options) that returns a fit.
        formula, data, weights, subset, env: As for the fitter.
        newdata: The rows to predict for.
        n_boot: The number of refits.
        groups: A column name or an array: rows that share a value are resampled together. By default, the `cluster()`.
        seed: For the resamples.
        n_jobs: The number of threads.
        executor: A `concurrent.futures.Executor`, such as a Dask client's `get_executor()`, to run the refits on.
        verbose: True shows a progress bar at once, False after two seconds, and None never.
        options: Passed to every call of the fitter.
    """
    newdata = collected(newdata)
    n_boot = whole("n_boot", n_boot, least=2, most=100_000)
    thread_pool = ThreadPool(n_jobs)
    executor = check_executor(executor)
    new = Table(newdata, "newdata")
    source = Refitter(fitter, formula, data, groups, weights, subset, env, options, thread_pool.size)
    everything = np.arange(len(source.y))
    fit = source.fit(everything, thread_pool.size)
    units = order_by_outcome(source.y, source.keys).argsort() if source.groups is None else source.groups
    if source.groups is not None:
        check_clusters(len(np.unique(source.groups)))
    curves = fit.curves(newdata)
    resampler = Resampler(len(everything), units)

    path = partial(_refit, source, resampler, bool(fit._tying_columns()), new)
    streams = generator(seed).spawn(n_boot)
    with thread_pool:
        results = [r[0] for r in run_folds(streams, path, 1, source.size, thread_pool, "bootstrap", verbose, executor)]
    replicates = [result for result in results if not isinstance(result, InputError)]
    if failed := [result for result in results if isinstance(result, InputError)]:
        message = f"{len(failed):,} of {n_boot:,} resamples could not be fitted: {failed[0]}"
        if len(failed) > n_boot / 2:
            raise InputError(message)
        warn(message)
    return BootstrapCurves(curves, replicates)
