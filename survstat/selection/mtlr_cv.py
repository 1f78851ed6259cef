"""Choosing MTLR's penalty by cross-validation."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, is_dask, numbers, whole
from survstat._util.errors import ConvergenceWarning, GridWarning, InputError, warn
from survstat._util.progress import silence
from survstat._util.report import Sheet, Summary, listing
from survstat._util.shards import Fold, Shards
from survstat._util.threads import ThreadPool
from survstat.data.folds import FOLD_TYPES, create_folds, fingerprints, folds_of
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Rows, codes_of
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame
from survstat.linear.standardise import Moments
from survstat.losses.concordance import count_pairs
from survstat.models.mtlr.fit import MTLRFit
from survstat.models.mtlr.fitter import MTLR_DECLARATION, fit_frames, mtlr, read_mtlr_frames
from survstat.models.mtlr.options import THRESHOLD, MTLROptions, check_options
from survstat.models.mtlr.predictor import Predictor
from survstat.models.mtlr.problem import MTLRProblem
from survstat.results.fit import Env
from survstat.selection.result import SearchResult, best_candidates
from survstat.selection.runner import check_executor, divide, run_folds, size_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MEASURES = {"ll": "negative log-likelihood per row", "concordance": "concordance"}
_SAME_MEASURE = 1e-9  # mean measures this close differ by no more than the fits' own convergence


@dataclass(frozen=True, eq=False, repr=False)
class MTLRCV(SearchResult):
    """The held-out measure at each C1, as `mtlr_cv` returns.

    Attributes
    ----------
    best_C1 : float
        The C1 with the least mean loss, or the greatest mean concordance; of equals, the largest.
    fit : MTLRFit
        The model refitted on all rows at `best_C1`.
    fold_loss : DataFrame
        The held-out measure, with a row for each fold and a column for each C1.
    loss : str
        "ll" or "concordance".

    See Also
    --------
    mtlr_cv : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> cv = ss.mtlr_cv("Surv(time, status) ~ age + sex", lung, nintervals=4, C1_vec=[0.001, 0.1, 10])
    >>> cv.best_params, cv.measure
    ({'C1': 0.1}, 'negative log-likelihood per row')
    >>> cv.avg_loss.round(2).to_dict()
    {0.001: 1.53, 0.1: 1.49, 10.0: 1.51}
    """

    best_C1: float
    fit: MTLRFit
    fold_loss: pd.DataFrame
    loss: str

    @property
    def measure(self) -> str:
        """What `fold_loss` measures, in words."""
        return _MEASURES[self.loss]

    @property
    def best_params(self) -> dict[str, Any]:
        """The option of `mtlr` that was chosen."""
        return {"C1": self.best_C1}

    def summary(self) -> Summary:
        """The measure at each C1, with its standard error over the folds.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. Its `table` has the numbers.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> cv = ss.mtlr_cv("Surv(time, status) ~ age + sex", lung, nintervals=4, C1_vec=[0.001, 0.1, 10])
        >>> list(cv.summary().table)
        ['avg_loss', 'se']
        """
        table = pd.DataFrame({"avg_loss": self.avg_loss, "se": self.fold_loss.sem()})
        labels = [f"C1 = {C1:g} (best)" if self.best_C1 == C1 else f"C1 = {C1:g}" for C1 in table.index]
        cells = Sheet(
            {"mean": [f"{v:.4f}" for v in table["avg_loss"]], "se": [f"{v:.4f}" for v in table["se"]]}, labels
        )
        facts = {
            "Measure": f"held-out {self.measure}, over {len(self.fold_loss)} folds",
            "Best C1": f"{self.best_C1:g}",
        }
        return Summary("Cross-validated multi-task logistic regression", facts, [cells], table=table)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out measure against C1.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> cv = ss.mtlr_cv("Surv(time, status) ~ age + sex", lung, nintervals=4, C1_vec=[0.001, 0.1, 10])
        >>> cv.plot().get_xlabel()
        'Penalty C1'
        """
        from survstat.plots.selection import plot_folds

        return plot_folds(self.fold_loss, self.best_C1, "Penalty C1", f"Held-out {self.measure}", ax)


@replace(MTLR_DECLARATION, columns={"groups": RowArgument()})
def mtlr_cv(
    call: Call,
    formula: str,
    data: Data,
    time_points: ArrayLike | None = None,
    nintervals: int | None = None,
    normalize: bool = True,
    C1_vec: ArrayLike = (0.001, 0.01, 0.1, 1, 10, 100, 1000),
    train_biases: bool = True,
    train_uncensored: bool = True,
    seed_weights: ArrayLike | None = None,
    previous_weights: bool = True,
    loss: str = "ll",
    nfolds: int = 5,
    foldtype: str = "fullstrat",
    verbose: bool | None = False,
    threshold: float = THRESHOLD,
    maxit: int = 5000,
    lower: float = -15.0,
    upper: float = 15.0,
    r_compatible: bool = False,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    groups: PerRow | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    executor: Executor | None = None,
) -> MTLRCV:
    """Choose `mtlr`'s C1 by cross-validation, as R does, and refit at the best.

    Each fold learns its time points, normalisation and spline knots from its own training rows. There is a
    `GridWarning` if the best C1 is at an end of those tried.

    Parameters
    ----------
    formula : str
        As in R, with `Surv(...)` on the left: "Surv(time, status) ~ .".
    data : DataFrame
        A frame (Dask's too), a dict of columns or records. Rows with missing values are dropped.
    time_points, nintervals, normalize
        As for `mtlr`.
    C1_vec : array-like
        The values to try.
    train_biases, train_uncensored, seed_weights
        As for `mtlr`. `seed_weights` needs `nintervals` or `time_points`.
    previous_weights : bool
        Whether each fit starts from the same fold's fit at the next larger C1. It saves time only.
    loss : {"ll", "concordance"}
        The held-out negative log-likelihood per row, or the concordance of the median times.
    nfolds : int
        The number of folds.
    foldtype : {"fullstrat", "censorstrat", "random"}
        See `create_folds`.
    verbose : bool or None
        True shows a progress bar at once, False after two seconds, and None never.
    threshold, maxit, lower, upper
        As for `mtlr`.
    r_compatible : bool
        As for `mtlr`. Rows of one time and status are then dealt into folds in the data's order, as in R.
    weights, subset, env
        As for `mtlr`.
    groups : str or array-like, optional
        Rows that share a value stay in one fold. `.` leaves the column out.
    seed : int or None
        For the random fold types.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.
    executor : concurrent.futures.Executor, optional
        Where to run the folds, such as a Dask client's `get_executor()`.

    Returns
    -------
    MTLRCV
        It has `best_C1`, the refitted `fit`, `avg_loss`, `summary` and `plot`.

    See Also
    --------
    mtlr : Without `C1` it tunes itself, and needs no folds.
    cross_validate : A search over any options.

    References
    ----------
    Yu, C.-N., Greiner, R., Lin, H.-C. and Baracos, V. (2011). Learning patient-specific cancer survival distributions
    as a sequence of dependent regressors. Advances in Neural Information Processing Systems 24.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> cv = ss.mtlr_cv("Surv(time, status) ~ age + sex", lung, nintervals=4, C1_vec=[0.001, 0.1, 10])
    >>> cv.best_C1
    0.1
    """
    options = check_options(call.arguments)
    thread_pool = ThreadPool(n_jobs)
    loss = choice("loss", loss, tuple(_MEASURES))
    warm = flag("previous_weights", previous_weights)
    grid = pd.unique(numbers("C1_vec", C1_vec, least=0).ravel())
    if not len(grid):
        raise InputError("C1_vec is empty")
    if seed_weights is not None and time_points is None and nintervals is None:
        raise InputError(
            "seed_weights needs nintervals or time_points here, since the folds' default grids are shorter"
        )
    nfolds = whole("nfolds", nfolds, least=2)
    executor = check_executor(executor)
    for name, value in (("groups", groups), ("executor", executor)):
        if value is not None and is_dask(data):
            raise InputError(f"mtlr_cv does not support {name} with a Dask DataFrame")

    order = np.argsort(-grid)  # from the strongest penalty down, each fit is a good start for the next
    with ExitStack() as stack, thread_pool:
        with silence(True):  # the bar of the fits takes the place of Dask's count of passes
            frames = stack.enter_context(read_mtlr_frames(call, options))
        folds = _folds_of(frames, nfolds, foldtype, seed, by_position=options.r_compatible)
        path = partial(_path, folds.split, options, grid[order], warm, loss)
        results = np.empty((len(folds.each), len(grid), 2))
        results[:, order] = run_folds(
            folds.each, path, len(grid), folds.size, thread_pool, call.name, verbose, executor
        )
        measures = results[..., 0]
        converged = results[..., 1] == 1
        if np.isnan(measures).all():
            raise InputError(f"no fold has rows to measure the {_MEASURES[loss]} on: lower nfolds")
        tied = grid[best_candidates(np.nanmean(measures, axis=0), loss == "concordance", _SAME_MEASURE)]
        best = float(tied.max())  # of equals, the simplest
        fit = fit_frames(frames, options, best, thread_pool, call.passed_to(mtlr, C1=best).text)

    if not converged.all():
        short = listing([f"{C1:g}" for C1 in grid[~converged.all(axis=0)]])
        warn(f"some folds did not converge at C1 = {short}: raise maxit", ConvergenceWarning)
    if len(tied) == 1 < len(grid) and best > 0:
        for end, name, further in ((grid.min(), "smallest", "smaller"), (grid.max(), "largest", "larger")):
            if best == end:
                warn(
                    f"the best C1, {best:g}, is the {name} in C1_vec; a {further} one may be better still", GridWarning
                )
    fold_loss = pd.DataFrame(measures, pd.RangeIndex(len(measures), name="fold"), pd.Index(grid, name="C1"))
    return MTLRCV(best, fit, fold_loss, loss)


class _Folds(NamedTuple):
    """The folds of rows in memory or on Dask."""

    each: Sequence[Any]
    split: Callable[[Any], tuple[Fold, Fold | None]]  # from one of `each` to its training rows, and any test rows
    size: int  # for `run_folds`


def _folds_of(frames: Frames, nfolds: int, foldtype: str, seed: int | None, by_position: bool) -> _Folds:
    """Tied rows are dealt out in an order that depends on what they hold, or as in R, `by_position`."""
    if not frames.parts.in_memory:
        from survstat.distributed.folds import divider

        split = divider(frames, nfolds, choice("foldtype", foldtype, FOLD_TYPES), seed, by_position)
        return _Folds(range(nfolds), split, sys.maxsize)  # one fold at a time, since the workers share each fit
    frame = frames.parts.block
    groups = codes_of(frame.factor("groups"))
    if by_position:
        held_out = create_folds(frame.y.time, frame.y.status, nfolds, foldtype, groups=groups, seed=seed)
    else:
        held_out = folds_of(frame.y, fingerprints(frame), nfolds, foldtype, groups, seed)
    return _Folds(held_out, partial(_divide, frame), size_of(frame))


def _divide(frame: ModelFrame, held_out: np.ndarray) -> tuple[Fold, Fold | None]:
    relearnt, train, test = divide(frame, held_out)
    rows = relearnt.detached()
    return _fold(rows.take(train)), _fold(rows.take(test)) if len(test) else None


def _fold(rows: Rows) -> Fold:
    return Fold(Shards(rows), sample=Shards(rows))


def _path(
    split: Callable[[Any], tuple[Fold, Fold | None]],
    options: MTLROptions,
    grid: np.ndarray,
    warm: bool,
    loss: str,
    fold: Any,
    thread_pool: ThreadPool,
) -> Iterator[tuple[float, bool]]:
    """The held-out measure at each C1 in turn, and whether that fit converged."""
    train, test = split(fold)
    problem = MTLRProblem(*train, options, thread_pool)
    start = None
    measure = _measure(problem, test, loss, options)
    for C1 in grid:
        solution = problem.solve(float(C1), start)
        start = solution.weights if warm else None
        yield measure(solution.weights), solution.converged


def _measure(problem: MTLRProblem, test: Fold | None, loss: str, options: MTLROptions) -> Callable[[np.ndarray], float]:
    """The held-out measure as a function of a solution's weights."""
    if test is None:
        return lambda weights: np.nan
    if loss == "ll":
        return problem.held_out(test.rows)
    return partial(test.sample.sum, _concordance, problem.time_points, problem.moments, options)


def _concordance(test: Rows, points: np.ndarray, moments: Moments, options: MTLROptions, weights: np.ndarray) -> float:
    curves = Predictor(points, weights, moments, options.normalize, test.y.causes).curves(test.x, options.r_compatible)
    return count_pairs(test.y, -curves._median(), None, test.weights, rounded=True).c
