"""Cross-validation of any fitter, over a grid of its options."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import flag, whole
from survstat._util.errors import InputError, UnsuitedError, warn
from survstat._util.progress import silences_nested
from survstat._util.report import Reported, Sheet, Summary, shorten
from survstat._util.threads import ThreadPool
from survstat.data.folds import folds_of
from survstat.metrics.sample import Sample, predictions_of
from survstat.metrics.scorecard import METRICS, Plan, read_metrics, score_all, usual_metrics
from survstat.results.fit import Env, Fit
from survstat.selection.refitter import Refitter, accepted_options, without_unseen
from survstat.selection.runner import check_executor, run_folds

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

MAX_CANDIDATES = 10_000
_MOST_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Reported):
    """What `cross_validate` returns.

    Attributes:
        candidates: The options of each candidate.
        scores: A row for each candidate and fold, and a column for each metric.
        metric: The metric by which the best was chosen.
        best: The position of the best candidate; of equals, the first.
        fit: The best candidate refitted on all rows, or None with `refit=False`.
        folds: The test rows of each fold, as positions in the data.
    """

    candidates: list[dict[str, Any]]
    scores: pd.DataFrame
    metric: str
    best: int
    fit: Fit | None
    folds: list[np.ndarray]

    @property
    def best_params(self) -> dict[str, Any]:
        return dict(self.candidates[self.best])

    @property
    def best_score(self) -> float:
        return float(self.table[self.metric][self.best])

    @property
    def labels(self) -> list[str]:
        return [", ".join(f"{k}={shorten(str(v), 30)}" for k, v in c.items()) or "as given" for c in self.candidates]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each candidate: its options, then each metric's mean over folds and (`_se`) standard error."""
        by_candidate = self.scores.groupby("candidate")
        table = pd.DataFrame(self.candidates).rename_axis("candidate")
        with np.errstate(invalid="ignore"):
            for name in self.scores:
                table[name], table[f"{name}_se"] = by_candidate[name].mean(), by_candidate[name].sem()
        return table

    def summary(self) -> Summary:
        table = self.table
        labels = self.labels
        metric = METRICS[self.metric]
        shown = table.loc[sorted((table[self.metric] * -metric.sign).sort_values(kind="stable").index[:_MOST_SHOWN])]
        cells = {
            name: [f"{a:.4f} ({b:.4f})" for a, b in shown[[name, f"{name}_se"]].to_numpy()] for name in self.scores
        }
        rows = [labels[i] + " (best)" * (i == self.best and len(labels) > 1) for i in shown.index]
        notes = ["Means over the folds, with their standard errors."]
        notes += [f"The best {len(shown)} of {len(table):,} candidates are shown; .table has them all."] * (
            len(shown) < len(table)
        )
        facts = {"Folds": f"{len(self.folds):,}, over {sum(map(len, self.folds)):,} rows"}
        if len(labels) > 1:
            facts["Best"] = f"{labels[self.best]}, by {self.metric}"
        return Summary("Cross-validation", facts, [Sheet(cells, rows)], notes, table=table)

    def plot(self, ax: Axes | None = None, metric: str | None = None) -> Axes:
        """Draw a metric, by default the one that chose, for each candidate."""
        from survstat.plots.selection import plot_candidates

        return plot_candidates(self, ax, metric)


def _candidates(grid: Any) -> list[dict[str, Any]]:
    if grid is None:
        return [{}]
    if isinstance(grid, Mapping):
        values = [list(v) if np.iterable(v) and not isinstance(v, str | Mapping) else [v] for v in grid.values()]
        count = math.prod(map(len, values))
        candidates = (dict(zip(grid, row, strict=True)) for row in product(*values))
    elif isinstance(grid, Sequence) and all(isinstance(options, Mapping) for options in grid):
        count = len(grid)
        candidates = (dict(options) for options in grid)
    else:
        raise InputError("grid must be a dict from options to their values, or a list of dicts of options")
    if not 0 < count <= MAX_CANDIDATES:
        raise InputError(f"grid must have from 1 to {MAX_CANDIDATES:,} candidates, not {count:,}")
    return list(candidates)


def _scores(
    source: Refitter,
    candidates: list[dict[str, Any]],
    plan: Plan,
    names: Sequence[str],
    cause: object,
    held_out: np.ndarray,
    thread_pool: ThreadPool,
) -> Iterator[tuple[dict[str, float], dict[str, str], int]]:
    """For each candidate on one fold: its scores, why any are missing, and the number of rows that were not scored."""

    def predict(fit: Fit, rows: np.ndarray) -> Sample:
        return predictions_of(fit, source.data(rows), env=source.env(rows), cause=cause)

    for candidate in candidates:
        try:
            fit = source.fit(np.delete(np.arange(len(source.y)), held_out), thread_pool.size, candidate)
        except InputError as error:
            raise InputError(f"on the training rows of one fold, {error}") from error
        sample, rows = without_unseen(partial(predict, fit), held_out)
        case_weights = None if source.weights is None else source.weights[rows]
        sample = replace(sample, weights=case_weights, censoring_from=(source.y, source.weights))
        usable = sample.usable()
        found = score_all(sample.only(usable), plan, names) if usable.any() else ({}, {})
        yield *found, len(held_out) - int((usable | sample.y.isna()).sum())  # a fit may count several rows as one


@silences_nested
def cross_validate(
    fitter: Any,
    formula: str,
    data: Any,
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    times: ArrayLike | None = None,
    nfolds: int = 5,
    foldtype: str = "fullstrat",
    groups: Any = None,
    refit: bool = True,
    cause: object = None,
    weights: Any = None,
    subset: Any = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    verbose: bool | None = False,
    **options: Any,
) -> CrossValidation:
    """Score a fitter on held-out folds, for each candidate of a grid, and refit the best.

    Args:
        fitter: Such as `coxph`, or any function of (formula, data, **options) that returns a fit.
        formula, data, weights, subset, env: As for the fitter. Case weights also weight the scores.
        grid: A dict from options to their values, of which every combination is tried; or a list of dicts of options.
        metrics: Names as in `evaluate`; the first chooses. By default the integrated Brier score, concordance and
            ANLP, where they suit.
        times: As for `evaluate`. All folds share them, and the censoring weights.
        nfolds, foldtype: As for `create_folds`.
        groups: A column name or an array: rows that share a value stay in one fold. By default, the `cluster()`.
        cause: With competing risks, the one to score. It also goes to a fitter that takes it.
        refit: Whether to fit the best candidate to all rows.
        seed: For the random fold types.
        n_jobs: The number of threads.
        executor: A `concurrent.futures.Executor`, such as a Dask client's `get_executor()`, to run the folds on.
        verbose: True shows a progress bar at once, False after two seconds, and None never.
        options: Passed to every call of the fitter.
    """
    candidates = _candidates(grid)
    thread_pool = ThreadPool(n_jobs)
    refit = flag("refit", refit)
    executor = check_executor(executor)
    parameters = accepted_options(fitter, {name for candidate in candidates for name in candidate})
    if cause is not None and "cause" in parameters:
        options = options | {"cause": cause}
    source = Refitter(fitter, formula, data, groups, weights, subset, env, options, thread_pool.size, candidates)
    y = source.y
    everything = np.arange(len(source.y))
    names = usual_metrics(y, cause is not None or "cause" in parameters) if metrics is None else read_metrics(metrics)
    plan = Plan.of(y, times)
    folds = folds_of(y, source.keys, whole("nfolds", nfolds, least=2), foldtype, source.groups, seed)

    path = partial(_scores, source, candidates, plan, names, cause)
    with thread_pool:
        results = run_folds(folds, path, len(candidates), source.size, thread_pool, "cross_validate", verbose, executor)
    by_candidate = [result[i] for i in range(len(candidates)) for result in results]
    index = pd.MultiIndex.from_product([range(len(candidates)), range(len(folds))], names=["candidate", "fold"])
    scores = pd.DataFrame([found for found, _, _ in by_candidate], index, names, dtype=float)
    for name in names if metrics is not None else names[:1]:
        if scores[name].isna().all():
            reason = next((why[name] for _, why, _ in by_candidate if name in why), "there are no rows to score")
            raise UnsuitedError(f"{name} cannot be computed on any fold: {reason}")
    if skipped := sum(result[0][2] for result in results):
        warn(f"held-out rows with a level or value that their fold's fit cannot predict were not scored: {skipped:,}")

    merit = scores[names[0]].groupby("candidate").mean() * METRICS[names[0]].sign
    best = int(merit.idxmax())
    fit = source.fit(everything, thread_pool.size, candidates[best]) if refit else None
    return CrossValidation(candidates, scores, names[0], best, fit, [source.positions[rows] for rows in folds])
