"""Stability selection: the columns that `coxnet` picks in most half-samples. See docs/methods/elastic-net.md."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import generator, number, whole
from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, format_each, listing
from survstat._util.threads import ThreadPool
from survstat.data.folds import fingerprints, folds_of
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Rows, codes_of
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call
from survstat.models.cox.net.fitter import COXNET_DECLARATION
from survstat.models.cox.net.options import PathOptions
from survstat.models.cox.net.problem import LEAST_ALPHA, SATURATED, NetModel, NetProblem
from survstat.models.cox.net.validation import FOLD_TOLERANCE
from survstat.results.counts import Counts
from survstat.results.fit import Env
from survstat.selection.runner import check_executor, run_folds, size_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_DECLARATION = replace(COXNET_DECLARATION, columns={"groups": RowArgument()})
# A half-sample's lambdas over its first. They fall by 7% a step, over which few columns enter together.
_RATIOS = np.geomspace(1, 1e-3, 100)[1:]
_MOST_SHOWN = 20  # columns, in a summary and by default in a plot
_ROUNDING = 1e-9  # so that a bound which is met exactly is met


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoxnetStability(Reported):
    """What `coxnet_stability` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each candidate column, the most stable first: the share of half-samples that select it
        (`probability`), the share of those in which it raises the hazard (`positive`), and whether it is `selected`.
    cutoff : float
        The least probability of a selected column.
    q : int
        The columns that each half-sample selects.
    n_pairs : int
        The number of times that the rows were cut in two.
    counts : Counts
        The rows used, and those dropped.

    See Also
    --------
    coxnet_stability : Makes one.

    Examples
    --------
    >>> import survstat as ss
    >>> stable = ss.coxnet_stability("Surv(time, status) ~ .", ss.datasets.load("veteran"))
    >>> list(stable.table), stable.q, stable.false_selections
    (['probability', 'positive', 'selected'], 2, 1.0)
    """

    table: pd.DataFrame
    cutoff: float
    q: int
    n_pairs: int
    counts: Counts

    @property
    def selected(self) -> list[str]:
        """The columns that reach the cutoff, the most stable first."""
        return list(self.table.index[self.table["selected"]])

    @property
    def false_selections(self) -> float:
        """A bound on the expected number of selected columns that have no effect."""
        return self.q**2 / ((2 * self.cutoff - 1) * len(self.table))

    def summary(self) -> Summary:
        """The selected columns, the bound on false ones, and the 20 most stable.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> stable = ss.coxnet_stability("Surv(time, status) ~ .", ss.datasets.load("veteran"))
        >>> stable.summary().facts["Selected"]
        'karno, celltypesquamous'
        """
        top = self.table.head(_MOST_SHOWN)
        top = top[top["probability"] > 0]
        cells = {name: format_each(top[name].to_numpy(), "%.2f") for name in ("probability", "positive")}
        cells["selected"] = ["yes" if chosen else "" for chosen in top["selected"]]
        facts = self.counts.facts() | {
            "Sampling": f"{2 * self.n_pairs:,} half-samples, each selecting {self.q:,} of {len(self.table):,} columns",
            "Cutoff": f"{self.cutoff:g}, at which the false selections average at most {self.false_selections:.2g}",
            "Selected": listing(self.selected, _MOST_SHOWN) or "nothing",
        }
        room = math.floor(self.q / self.cutoff + _ROUNDING)
        notes = [
            "Positive: the share of a column's selections in which it raises the hazard.",
            f"At most {room:,} can reach the cutoff, so others may have effects too. A larger q makes room for more.",
        ]
        if len(top) < len(self.table):
            notes.append(f"{len(top)} of {len(self.table):,} columns are shown; .table has them all.")
        return Summary("Stability selection", facts, [Sheet(cells, list(top.index))], notes, table=self.table)

    def plot(self, ax: Axes | None = None, *, top: int = _MOST_SHOWN) -> Axes:
        """Draw the probabilities of the most stable columns, and the cutoff.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.
        top : int
            The most columns to draw.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ax = ss.coxnet_stability("Surv(time, status) ~ .", ss.datasets.load("veteran")).plot()
        """
        from survstat.plots.coxnet import plot_stability

        return plot_stability(self, ax, whole("top", top, least=1))


@_DECLARATION
def coxnet_stability(
    call: Call,
    formula: str,
    data: Data,
    *,
    false_selections: float | None = None,
    q: int | None = None,
    cutoff: float = 0.75,
    n_pairs: int = 50,
    alpha: float = 1.0,
    penalty_factor: ArrayLike | Mapping[str, float] | None = None,
    standardize: bool = True,
    ties: str = "efron",
    groups: PerRow | None = None,
    seed: int | None = 0,
    verbose: bool | None = False,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
) -> CoxnetStability:
    """Select the columns that `coxnet` picks in most half-samples, with a bound on the number of false selections.

    Each half-sample selects the first `q` columns to enter its path. Of p candidates, those without an effect then
    give on average at most q^2 / ((2 * cutoff - 1) * p) selections, if they are all equally likely to enter.

    Parameters
    ----------
    formula, data
        As in `coxnet`.
    false_selections : float, optional
        The bound to keep, by default 1. It sets `q`.
    q : int, optional
        The columns that each half-sample selects, in place of `false_selections`. Few more than this can be selected.
    cutoff : float
        The share of the half-samples that must select a column. It is above 0.5.
    n_pairs : int
        The number of times to cut the rows into two halves, which have equal shares of the events.
    alpha, penalty_factor, standardize, ties
        As in `coxnet`. An unpenalised column is adjusted for, and is no candidate. Nor is a constant one.
    groups : str or array-like, optional
        A column name or an array. Rows that share a value, such as a subject's start-stop rows, stay in one half. `.`
        leaves the column out.
    seed : int or None
        For the halves.
    verbose : bool or None
        True shows a progress bar at once, False after two seconds, and None never.
    weights, subset, env, n_jobs
        As in `coxnet`.
    executor : concurrent.futures.Executor, optional
        Where to run the fits, such as a Dask client's `get_executor()`.

    Returns
    -------
    CoxnetStability
        It has `selected`, `table`, `false_selections`, `summary` and `plot`.

    See Also
    --------
    coxnet_cv : Chooses the lambda that predicts best, which lets in more columns without an effect.

    References
    ----------
    Meinshausen, N. and Bühlmann, P. (2010). Stability selection. Journal of the Royal Statistical Society B 72,
    417-473.

    Shah, R. D. and Samworth, R. J. (2013). Variable selection with error control: another look at stability
    selection. Journal of the Royal Statistical Society B 75, 55-80.

    Examples
    --------
    >>> import survstat as ss
    >>> ss.coxnet_stability("Surv(time, status) ~ .", ss.datasets.load("veteran")).selected
    ['karno', 'celltypesquamous']
    """
    cutoff = number("cutoff", cutoff)
    if not 0.5 < cutoff <= 1:
        raise InputError(f"cutoff must be above 0.5 and at most 1, not {cutoff:g}")
    n_pairs = whole("n_pairs", n_pairs, least=1, most=100_000)
    executor = check_executor(executor)
    random = generator(seed)
    options = call.fill(PathOptions, lambdas=None, nlambda=len(_RATIOS), lambda_min_ratio=None)
    if options.alpha < LEAST_ALPHA:
        raise InputError(f"alpha must be at least {LEAST_ALPHA:g}, since ridge regression selects every column")
    frame = call.read()
    model = options.model(frame.design, call.name)
    least, greatest = frame.matrix.extremes()
    candidates = np.flatnonzero((least < greatest) & (model.factors > 0) & (model.factors < np.inf))
    q = _selections_each(q, false_selections, cutoff, len(candidates))

    keys = fingerprints(frame)
    codes = codes_of(frame.factor("groups"))
    seeds = random.integers(2**62, size=n_pairs).tolist()
    halves = [half for each in seeds for half in folds_of(frame.y, keys, 2, "censorstrat", codes, each)]
    if not all(frame.y.event[half].any() for half in halves):
        raise InputError("there are too few events for each half of the rows to have one")
    with ThreadPool(n_jobs) as thread_pool:
        select = partial(_first_to_enter, frame, model, candidates, q)
        results = run_folds(halves, select, 1, size_of(frame), thread_pool, call.name, verbose, executor)
    signs = np.array([found[0] for found in results])

    times_selected = np.count_nonzero(signs, axis=0)
    probability = times_selected / len(halves)
    columns = {
        "probability": probability,
        "positive": (signs > 0).sum(axis=0) / np.where(times_selected, times_selected, np.nan),
        "selected": probability >= cutoff,
    }
    table = pd.DataFrame(columns, pd.Index(frame.design.names, name="column")[candidates])
    table = table.sort_values("probability", ascending=False, kind="stable")
    return CoxnetStability(table=table, cutoff=cutoff, q=q, n_pairs=n_pairs, counts=Counts.of(frame))


def _selections_each(q: int | None, false_selections: float | None, cutoff: float, p: int) -> int:
    """The number of the `p` candidates that each half-sample selects."""
    if p < 2:
        raise InputError("coxnet_stability needs at least two penalised columns that vary, to choose among")
    if q is not None:
        if false_selections is not None:
            raise InputError("give false_selections or q, not both")
        return whole("q", q, least=1, most=p - 1)
    bound = 1.0 if false_selections is None else number("false_selections", false_selections, least=0)
    most = math.floor(math.sqrt(bound * (2 * cutoff - 1) * p) + _ROUNDING)
    if not most:
        least = 1 / ((2 * cutoff - 1) * p)
        raise InputError(f"with {p:,} columns and this cutoff, false_selections must be at least {least:.3g}")
    return min(most, p - 1)


def _first_to_enter(
    rows: Rows, model: NetModel, candidates: np.ndarray, q: int, half: np.ndarray, thread_pool: ThreadPool
) -> Iterator[np.ndarray]:
    """Once, for each candidate: the sign with which it enters the path of `half`, if among the first `q`, or else 0.

    Of those that enter in one step, the larger standardised coefficients come first.
    """
    problem = NetProblem(rows, half, model, thread_pool, FOLD_TOLERANCE)
    signs = np.zeros(len(candidates), np.int8)
    for point in problem.path(problem.lambda_max * _RATIOS) if problem.lambda_max else ():
        sizes = (point.beta * problem.moments.sd)[candidates]
        entering = np.flatnonzero((sizes != 0) & (signs == 0))
        entering = entering[np.argsort(-np.abs(sizes[entering]), kind="stable")][: q - np.count_nonzero(signs)]
        signs[entering] = np.sign(sizes[entering])
        if point.failed or point.explained > SATURATED or np.count_nonzero(signs) == q:
            break
    yield signs
