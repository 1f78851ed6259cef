"""Cross-validation of any fitter, over a grid of its options."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import flag, whole
from survstat._util.errors import InputError, UnsuitedError, warn
from survstat._util.progress import silences_nested
from survstat._util.report import Sheet, Summary, shorten
from survstat._util.threads import ThreadPool
from survstat.data.folds import folds_of
from survstat.data.table import Table, collected
from survstat.data.types import Data, PerRow
from survstat.metrics.censoring_model import late_entries
from survstat.metrics.sample import Sample, predictions_of
from survstat.metrics.scorecard import METRICS, Plan, read_metrics, score_all, usual_metrics
from survstat.results.fit import Env, Fit
from survstat.selection.refitter import Fitter, Refitter, accepted_options, without_unseen
from survstat.selection.result import SearchResult, best_candidates
from survstat.selection.runner import check_executor, run_folds
from survstat.selection.splits import Split, given_splits

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

MAX_CANDIDATES = 10_000  # a larger grid is more likely a mistake than a search that anyone would wait for
_MOST_SHOWN = 20  # candidates, in a summary
_FOLDS = 5  # by default
_LEAST_FOR_CENSORING = 30  # rows: a fold of fewer says too little of its own censoring


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(SearchResult):
    """The held-out scores of each candidate, as `cross_validate` returns.

    Attributes
    ----------
    candidates : list of dict
        The options of each candidate.
    scores : DataFrame
        A row for each candidate and fold, and a column for each metric.
    metric : str
        The metric by which the best was chosen.
    best : int
        The position of the best candidate; of equals, the first.
    fit : Fit or None
        The best candidate refitted on all rows, or None with `refit=False`.
    folds : list of ndarray
        The test rows of each fold, as positions in the data.
    fits : list of Fit or None
        With `keep_fits=True`, the best candidate's fit to each fold's training rows.

    See Also
    --------
    cross_validate : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> grid = {"dist": ["exponential", "weibull"]}
    >>> cv = ss.cross_validate(ss.survreg, "Surv(time, status) ~ age + sex", lung, grid, nfolds=3)
    >>> cv.labels, cv.best_params
    (['dist=exponential', 'dist=weibull'], {'dist': 'weibull'})
    >>> cv.measure, round(cv.best_score, 2)
    ('Integrated Brier score', 0.18)
    >>> cv.fold_loss.shape, cv.avg_loss.round(2).tolist()
    ((3, 2), [0.19, 0.18])
    >>> list(cv.table)[:3]
    ['dist', 'integrated_brier', 'integrated_brier_se']
    """

    candidates: list[dict[str, Any]]
    scores: pd.DataFrame
    metric: str
    best: int
    fit: Fit | None
    folds: list[np.ndarray]
    fits: list[Fit] | None = None

    @cached_property
    def fold_loss(self) -> pd.DataFrame:  # type: ignore[override]
        """The metric that chose, with a row for each fold and a column for each candidate."""
        return self.scores[self.metric].unstack("candidate")

    @property
    def measure(self) -> str:
        """The metric that chose, in words."""
        return METRICS[self.metric].label

    @property
    def best_params(self) -> dict[str, Any]:
        """The options of the best candidate."""
        return dict(self.candidates[self.best])

    @property
    def best_score(self) -> float:
        """Its mean, over the folds, of the metric that chose."""
        return float(self.table[self.metric][self.best])

    @property
    def labels(self) -> list[str]:
        """Each candidate's options, as text."""
        return [", ".join(f"{k}={shorten(str(v), 30)}" for k, v in c.items()) or "as given" for c in self.candidates]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each candidate: its options, then each metric's mean over folds and (`_se`) standard error."""
        by_candidate = self.scores.groupby("candidate")
        table = pd.DataFrame(self.candidates).rename_axis("candidate")
        with np.errstate(invalid="ignore"):
            for name in self.scores:
                table[name] = by_candidate[name].mean()
                table[f"{name}_se"] = by_candidate[name].sem()
        return table

    def summary(self) -> Summary:
        """Each metric's mean over the folds, with its standard error, for up to 20 candidates.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. Its `table` has every candidate.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> grid = {"dist": ["exponential", "weibull"]}
        >>> cv = ss.cross_validate(ss.survreg, "Surv(time, status) ~ age + sex", lung, grid, nfolds=3)
        >>> "dist=weibull (best)" in cv.summary().as_text()
        True
        """
        table = self.table
        labels = self.labels
        losses = table[self.metric] * -METRICS[self.metric].sign
        shown = table.loc[sorted(losses.sort_values(kind="stable").index[:_MOST_SHOWN])]
        cells = {}
        for name in self.scores:
            cells[name] = [f"{mean:.4f} ({se:.4f})" for mean, se in shown[[name, f"{name}_se"]].to_numpy()]
        rows = [f"{labels[i]} (best)" if i == self.best and len(labels) > 1 else labels[i] for i in shown.index]
        notes = ["Means over the folds, with their standard errors."]
        if len(shown) < len(table):
            notes.append(f"The best {len(shown)} of {len(table):,} candidates are shown; .table has them all.")
        facts = {"Folds": f"{len(self.folds):,}, over {sum(map(len, self.folds)):,} rows"}
        if len(labels) > 1:
            facts["Best"] = f"{labels[self.best]}, by {self.metric}"
        return Summary("Cross-validation", facts, [Sheet(cells, rows)], notes, table=table)

    def plot(self, ax: Axes | None = None, metric: str | None = None) -> Axes:
        """Draw a metric for each candidate.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.
        metric : str, optional
            One of those scored; by default the one that chose.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> grid = {"dist": ["exponential", "weibull"]}
        >>> cv = ss.cross_validate(ss.survreg, "Surv(time, status) ~ age + sex", lung, grid, nfolds=3)
        >>> ax = cv.plot(metric="concordance")
        """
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


class _FoldScores(NamedTuple):
    """What one candidate scored on one fold."""

    scores: dict[str, float]
    unsuited: dict[str, str]  # why any metric is missing
    n_skipped: int  # rows that the fit could not predict
    fit: Fit | None  # if it is to be kept


def _scores(
    refitter: Refitter,
    candidates: list[dict[str, Any]],
    plan: Plan,
    names: Sequence[str],
    cause: object,
    keep_fits: bool,
    are_alike: bool,
    split: Split,
    thread_pool: ThreadPool,
) -> Iterator[_FoldScores]:
    """Each candidate's scores on one fold. Folds that `are_alike` share their censoring weights."""
    everyone = refitter.rows
    held_out = split.test
    training = split.training(len(everyone))
    shares_censoring = (are_alike or len(held_out) < _LEAST_FOR_CENSORING) and not late_entries(everyone.y).any()
    censoring_from = (everyone.y, everyone.weights) if shares_censoring else None

    def predict(fit: Fit, rows: np.ndarray) -> Sample:
        return predictions_of(fit, refitter.data(rows), env=refitter.env(rows), cause=cause)

    for candidate in candidates:
        try:
            fit = refitter.fit(training, thread_pool.size, candidate)
        except InputError as error:
            raise InputError(f"on the training rows of one fold, {error}") from error
        sample, rows = without_unseen(partial(predict, fit), held_out)
        weights = None if everyone.weights is None else everyone.weights[rows]
        sample = replace(sample, weights=weights, censoring_from=censoring_from)
        if sample.subject is None and refitter.groups is not None and len(sample.y) == len(rows):
            sample = replace(sample, subject=refitter.groups[rows])
        usable = sample.usable()
        scores, unsuited = score_all(sample.only(usable), plan, names) if usable.any() else ({}, {})
        n_scored = int((usable | sample.y.isna()).sum())  # a fit may count several rows as one
        yield _FoldScores(scores, unsuited, len(held_out) - n_scored, fit if keep_fits else None)


@silences_nested
def cross_validate(
    fitter: Fitter,
    formula: str,
    data: Data,
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    times: ArrayLike | None = None,
    folds: Any = None,
    nfolds: int | None = None,
    foldtype: str = "fullstrat",
    groups: PerRow | None = None,
    refit: bool = True,
    keep_fits: bool = False,
    cause: str | int | None = None,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    executor: Executor | None = None,
    verbose: bool | None = False,
    **options: Any,
) -> CrossValidation:
    """Score a fitter on held-out folds, for each candidate of a grid, and refit the best.

    Each fold's fit sees only its training rows, so it learns its own knots, levels and time points.

    Parameters
    ----------
    fitter : callable
        Such as `coxph`, or any function of (formula, data, **options) that returns a fit.
    formula : str
        As for the fitter.
    data : DataFrame
        A frame, a dict of columns or records.
    grid : dict or list of dict, optional
        From options to their values, of which every combination is tried; or each candidate's options.
    metrics : str or sequence of str, optional
        Names as in `evaluate`; the first chooses. By default the integrated Brier score, concordance and ANLP, where
        they suit.
    times : array-like, optional
        As for `evaluate`. All folds share them.
    folds : int, str, array-like, splitter or list of pairs, optional
        The number of folds, by default 5; or each row's fold, as a column's name or an array of labels; or a
        scikit-learn splitter, such as ``TimeSeriesSplit(3)``; or pairs of (training rows, test rows), as positions or
        masks. Positions count all the rows of `data`, even those that are dropped. Folds of your own may differ in
        follow-up, so each that has 30 rows gets its own censoring weights.
    nfolds : int, optional
        Another name for a number of `folds`, as in `mtlr_cv`.
    foldtype : {"fullstrat", "censorstrat", "random"}
        How a number of folds is dealt out: see `create_folds`.
    groups : str or array-like, optional
        Rows that share a value stay in one fold. By default, the fitter's clusters, or else its subjects, though
        `folds` of your own may divide those. A splitter that takes groups is given them.
    refit : bool
        Whether to fit the best candidate to all rows.
    keep_fits : bool
        Whether to keep the best candidate's fit to each fold, as `fits`.
    cause : str or int, optional
        With competing risks, the one to score. It also goes to a fitter that takes it.
    weights, subset : str or array-like, optional
        As for the fitter. Case weights also weight the scores.
    env : mapping, optional
        Outside variables and functions that the formula names.
    seed : int or None
        For the random fold types.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.
    executor : concurrent.futures.Executor, optional
        Where to run the folds, such as a Dask client's `get_executor()`.
    verbose : bool or None
        True shows a progress bar at once, False after two seconds, and None never.
    **options
        Passed to every call of the fitter. An array with a value for each row, such as `crr`'s `cengroup`, follows the
        rows. For a function of your own, give a column's name instead.

    Returns
    -------
    CrossValidation
        It has `best_params`, the refitted `fit`, a `table` of mean scores, `summary` and `plot`.

    See Also
    --------
    mtlr_cv, coxnet_cv : Quicker searches along one model's penalty.
    compare : Fitted models on one set of held-out rows.

    References
    ----------
    Stone, M. (1974). Cross-validatory choice and assessment of statistical predictions. Journal of the Royal
    Statistical Society, Series B 36, 111-147.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> grid = {"dist": ["exponential", "weibull"]}
    >>> cv = ss.cross_validate(ss.survreg, "Surv(time, status) ~ age + sex", lung, grid, nfolds=3)
    >>> cv.best_params
    {'dist': 'weibull'}
    >>> cv = ss.cross_validate(ss.coxph, "Surv(time, status) ~ age", lung, folds="sex", keep_fits=True)
    >>> [fit.n for fit in cv.fits]
    [90, 138]
    """
    if folds is not None and nfolds is not None:
        raise InputError("give folds or nfolds, but not both")
    data = collected(data)
    candidates = _candidates(grid)
    thread_pool = ThreadPool(n_jobs)
    refit = flag("refit", refit)
    keep_fits = flag("keep_fits", keep_fits)
    executor = check_executor(executor)
    parameters = accepted_options(fitter, {name for candidate in candidates for name in candidate})
    if cause is not None and "cause" in parameters:
        options = options | {"cause": cause}
    refitter = Refitter(
        fitter,
        formula,
        data,
        options,
        candidates,
        groups=groups,
        folds=folds,
        weights=weights,
        subset=subset,
        env=env,
        n_jobs=thread_pool.size,
    )
    rows = refitter.rows
    by_cause = cause is not None or "cause" in parameters
    names = usual_metrics(rows.y, by_cause) if metrics is None else read_metrics(metrics)
    plan = Plan.of(rows.y, times)
    are_dealt = folds is None or isinstance(folds, Real)
    if are_dealt:
        name, count = ("folds", _FOLDS if folds is None else folds) if nfolds is None else ("nfolds", nfolds)
        dealt = folds_of(rows.y, refitter.keys, whole(name, count, least=2), foldtype, refitter.groups, seed)
        splits = [Split(test) for test in dealt]
    else:
        splits = given_splits(folds, Table(data), refitter, groups)

    path = partial(_scores, refitter, candidates, plan, names, cause, keep_fits, are_dealt)
    size = refitter.size
    with thread_pool:
        by_fold = run_folds(splits, path, len(candidates), size, thread_pool, "cross_validate", verbose, executor)
    results = [fold[i] for i in range(len(candidates)) for fold in by_fold]
    index = pd.MultiIndex.from_product([range(len(candidates)), range(len(splits))], names=["candidate", "fold"])
    scores = pd.DataFrame([result.scores for result in results], index, names, dtype=float)
    chooser = names[0]
    for name in [chooser] if metrics is None else names:
        if scores[name].isna().all():
            reasons = (result.unsuited[name] for result in results if name in result.unsuited)
            raise UnsuitedError(f"{name} cannot be computed on any fold: {next(reasons, 'there are no rows to score')}")
    skipped = sum(fold[0].n_skipped for fold in by_fold)
    if skipped:
        warn(f"held-out rows with a level or value that their fold's fit cannot predict were not scored: {skipped:,}")

    means = scores[chooser].groupby("candidate").mean()
    best = int(best_candidates(means, higher_is_better=METRICS[chooser].sign > 0)[0])
    fit = refitter.fit(np.arange(len(rows)), thread_pool.size, candidates[best]) if refit else None
    fits = [kept for fold in by_fold if (kept := fold[best].fit) is not None] if keep_fits else None
    return CrossValidation(candidates, scores, chooser, best, fit, [rows.rows[split.test] for split in splits], fits)
