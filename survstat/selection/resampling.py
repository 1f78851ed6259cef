"""The bootstrap of any fit: refits on resampled rows, and the percentile limits of what they give."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import TypeVar

import numpy as np

from survstat._util.arguments import generator, whole
from survstat._util.errors import InputError, warn
from survstat._util.threads import ThreadPool
from survstat.curves.bands import normal_quantile
from survstat.data.folds import Resampler, order_by_outcome
from survstat.fitting.random import refuse_random_terms
from survstat.results.fit import Fit
from survstat.results.variance import check_clusters
from survstat.selection.refitter import Refitter
from survstat.selection.runner import check_executor, run_folds

T = TypeVar("T")
Measure = Callable[[Fit, np.ndarray], T]  # of a refit, and of how often each of the refitter's rows was drawn

_MOST_RESAMPLES = 100_000  # what each gives is kept


class Bootstrap:
    """The options `n_boot`, `seed`, `n_jobs`, `executor` and `verbose` of a public function, checked."""

    def __init__(
        self,
        n_boot: int,
        seed: int | None = 0,
        n_jobs: int | None = None,
        executor: Executor | None = None,
        verbose: bool | None = False,
    ) -> None:
        self.n_boot = whole("n_boot", n_boot, least=2, most=_MOST_RESAMPLES)
        self.thread_pool = ThreadPool(n_jobs)
        self._seed = seed
        self._executor = check_executor(executor)
        self._verbose = verbose

    def run(self, refitter: Refitter, fit: Fit, measure: Measure[T], as_weights: bool = False) -> list[T]:
        """`measure` of the refit to each resample. `fit` is that to all the rows.

        Clusters, or else subjects, are drawn whole. A resample for which the fitter or `measure` raises `InputError` is
        left out with a warning, and most of them with an error. For an executor, `measure` must pickle.
        With `as_weights`, the counts of the rows multiply their weights, and no row is copied.
        """
        rows = refitter.rows
        obstacle = "bootstrap, whose copies would bias its variance: use the fit's own bands"
        refuse_random_terms(rows.design, {obstacle: True})
        if refitter.groups is None:
            units = order_by_outcome(rows.y, refitter.keys).argsort()  # so that the order of the data does not matter
        else:
            units = refitter.groups
            check_clusters(len(np.unique(units)))
        # A model that reads rows together by one of the data's columns would take their copies for further such rows.
        as_weights = as_weights or refitter.wants_counts or bool(fit._tying_columns())

        path = partial(_refit, refitter, Resampler(len(rows), units), as_weights, measure)
        streams = generator(self._seed).spawn(self.n_boot)
        with self.thread_pool as pool:
            paths = run_folds(streams, path, 1, refitter.size, pool, "bootstrap", self._verbose, self._executor)
        results = [result for (result,) in paths]
        failed = [result for result in results if isinstance(result, InputError)]
        if failed:
            message = f"{len(failed):,} of {self.n_boot:,} resamples could not be fitted: {failed[0]}"
            if len(failed) > self.n_boot / 2:
                raise InputError(message)
            warn(message)
        return [result for result in results if not isinstance(result, InputError)]


def _refit(
    refitter: Refitter,
    resampler: Resampler,
    as_weights: bool,
    measure: Measure[T],
    stream: np.random.Generator,
    thread_pool: ThreadPool,
) -> Iterator[T | InputError]:
    """The measure of one resample, or why there is none."""
    counts = resampler.counts(stream)
    result: T | InputError
    try:
        if as_weights:
            fit = refitter.fit(np.flatnonzero(counts), thread_pool.size, counts=counts[counts > 0])
        else:
            fit = refitter.fit(np.arange(len(counts)).repeat(counts), thread_pool.size)
        result = measure(fit, counts)
    except InputError as error:
        result = error
    yield result


def standard_deviation(replicates: np.ndarray) -> np.ndarray:
    """Over the first axis, of the values that are finite."""
    return np.ma.masked_invalid(replicates).std(axis=0, ddof=1).filled(np.nan)


def percentile_limits(replicates: np.ndarray, level: float) -> np.ndarray:
    """The lower and the upper limit, over the first axis, of the values that are not NaN."""
    normal_quantile("level", level)
    values = np.sort(replicates, axis=0)
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
    # Of B values in order, the quantile p is the (B + 1) p-th.
    position = np.clip(np.multiply.outer([(1 - level) / 2, (1 + level) / 2], last + 2) - 1, 0, last)
    low = np.take_along_axis(values, np.floor(position).astype(int), 0)
    high = np.take_along_axis(values, np.ceil(position).astype(int), 0)
    with np.errstate(invalid="ignore"):
        return np.where((low == high) | (position % 1 == 0), low, low + position % 1 * (high - low))
