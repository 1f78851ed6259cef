"""Choosing MTLR's penalty by cross-validation."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, is_dask, numbers, whole
from survstat._util.errors import ConvergenceWarning, GridWarning, InputError, warn
from survstat._util.progress import silence
from survstat._util.report import Reported, Sheet, Summary, listing
from survstat._util.shards import Fold, Shards
from survstat._util.threads import ThreadPool
from survstat.data.folds import FOLD_TYPES, create_folds, fingerprints, folds_of, read_groups
from survstat.data.table import collected
from survstat.fitting.calls import describe_call
from survstat.formula import ModelFrame
from survstat.linear.standardise import Moments
from survstat.losses.concordance import count_pairs
from survstat.models.mtlr.fit import MTLRFit
from survstat.models.mtlr.fitter import fit_frames, mtlr, mtlr_frames
from survstat.models.mtlr.options import THRESHOLD, Options, check_options
from survstat.models.mtlr.predictor import Predictor
from survstat.models.mtlr.problem import Observed, Problem
from survstat.results.fit import Env
from survstat.selection.refitter import without_idle
from survstat.selection.runner import check_executor, run_folds, size_of, split

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MEASURES = {"ll": "negative log-likelihood per row", "concordance": "concordance"}


@dataclass(frozen=True, eq=False, repr=False)
class MTLRCV(Reported):
    """What `mtlr_cv` returns.

    Attributes:
        best_C1: The C1 with the least mean loss, or the greatest mean concordance; of equals, the largest.
        fit: The model refitted on all rows at `best_C1`.
        fold_loss: The held-out measure, with a row for each fold and a column for each C1.
        loss: "ll" or "concordance".
    """

    best_C1: float
    fit: MTLRFit
    fold_loss: pd.DataFrame
    loss: str

    @property
    def avg_loss(self) -> pd.Series:
        """The mean over folds, by C1. As in R it is the concordance itself if that is the loss."""
        return self.fold_loss.mean().rename("avg_loss")

    @property
    def measure(self) -> str:
        return _MEASURES[self.loss]

    def summary(self) -> Summary:
        """The measure at each C1. `.table` has it as numbers, with its standard error over folds."""
        table = pd.DataFrame({"avg_loss": self.avg_loss, "se": self.fold_loss.sem()})
        labels = [f"C1 = {C1:g}" + " (best)" * (self.best_C1 == C1) for C1 in table.index]
        cells = Sheet(
            {"mean": [f"{v:.4f}" for v in table["avg_loss"]], "se": [f"{v:.4f}" for v in table["se"]]}, labels
        )
        facts = {
            "Measure": f"held-out {self.measure}, over {len(self.fold_loss)} folds",
            "Best C1": f"{self.best_C1:g}",
        }
        return Summary("Cross-validated multi-task logistic regression", facts, [cells], table=table)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out measure against C1."""
        from survstat.plots.selection import plot_folds

        return plot_folds(self.fold_loss, self.best_C1, "Penalty C1", f"Held-out {self.measure}", ax)


def mtlr_cv(
    formula: str,
    data: Any,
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
    weights: str | ArrayLike | None = None,
    subset: str | ArrayLike | None = None,
    env: Env = None,
    groups: str | ArrayLike | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    executor: Executor | None = None,
) -> MTLRCV:
    """Choose `mtlr`'s C1 by cross-validation, and refit at the best. Other arguments are those of `mtlr`.

    Each fold learns its time points, normalisation and spline knots from its own training rows.

    Args:
        C1_vec: The values to try.
        previous_weights: Whether each fit starts from the same fold's fit at the next larger C1. It saves time only.
        loss: "ll", the held-out negative log-likelihood per row, or "concordance", of the median times.
        nfolds: The number of folds.
        foldtype: "fullstrat", "censorstrat" or "random": see `create_folds`.
        verbose: True shows a progress bar at once, False after two seconds, and None never.
        groups: A column name or an array: rows that share a value stay in one fold. `.` leaves the column out.
        seed: For the random fold types.
        executor: A `concurrent.futures.Executor`, such as a Dask client's `get_executor()`, to run the folds on.
    """
    data = collected(data)
    given = dict(locals())
    options = check_options(given)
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
    if is_dask(data) and (refused := [name for name in ("groups", "executor") if given[name] is not None]):
        raise InputError(f"mtlr_cv does not support {refused[0]} with a Dask DataFrame")
    order = np.argsort(-grid)  # from the strongest penalty down, each fit is a good start for the next
    kept = without_idle(formula, data, groups, weights, subset)
    with ExitStack() as stack, thread_pool:
        with silence(True):  # the bar of the fits takes the place of Dask's count of passes
            frames = stack.enter_context(mtlr_frames("mtlr_cv", given | {"data": kept}, options))
        folds: Sequence[Any]
        divide: Callable[[Any], tuple[Fold, Fold | None]]
        if frames.parts.in_memory:
            frame = frames.parts.block
            together = None if groups is None else read_groups(groups, data, frame.rows)
            if options.r_compatible:
                folds = create_folds(frame.y.time, frame.y.status, nfolds, foldtype, groups=together, seed=seed)
            else:
                folds = folds_of(frame.y, fingerprints(frame), nfolds, foldtype, together, seed)
            divide = partial(_divide, frame)
            size = size_of(frame)
        else:
            from survstat.distributed.folds import divider

            # The workers share each fit
            folds = range(nfolds)
            size = sys.maxsize
            divide = divider(frames, nfolds, choice("foldtype", foldtype, FOLD_TYPES), seed, options.r_compatible)
        path = partial(_path, divide, options, grid[order], warm, loss)
        results = np.empty((len(folds), len(grid), 2))
        results[:, order] = run_folds(folds, path, len(grid), size, thread_pool, "mtlr_cv", verbose, executor)
        measures = results[..., 0]
        converged = results[..., 1] == 1
        if np.isnan(measures).all():
            raise InputError(f"no fold has rows to measure the {_MEASURES[loss]} on: lower nfolds")
        mean = np.nanmean(measures, axis=0)
        shortfall = mean - mean.min() if loss == "ll" else mean.max() - mean
        tied = grid[shortfall <= 1e-9]
        best = float(tied.max())  # of equals, the simplest
        fit = fit_frames(frames, options, best, thread_pool, describe_call(mtlr, given | {"C1": best}))

    if not converged.all():
        short = listing([f"{C1:g}" for C1 in grid[~converged.all(axis=0)]])
        warn(f"some folds did not converge at C1 = {short}: raise maxit", ConvergenceWarning)
    if len(tied) == 1 < len(grid) and best > 0 and best in (grid.min(), grid.max()):
        end, further = ("smallest", "smaller") if best == grid.min() else ("largest", "larger")
        warn(f"the best C1, {best:g}, is the {end} in C1_vec; a {further} one may be better still", GridWarning)
    fold_loss = pd.DataFrame(measures, pd.RangeIndex(len(folds), name="fold"), pd.Index(grid, name="C1"))
    return MTLRCV(best, fit, fold_loss, loss)


def _divide(frame: ModelFrame, held_out: np.ndarray) -> tuple[Fold, Fold | None]:
    train, test = (Fold(Shards(rows), Shards(rows)) for rows in split(frame, held_out))
    return train, test if len(test.rows.block.y) else None


def _path(
    divide: Callable[[Any], tuple[Fold, Fold | None]],
    options: Options,
    grid: np.ndarray,
    warm: bool,
    loss: str,
    fold: Any,
    thread_pool: ThreadPool,
) -> Iterator[tuple[float, bool]]:
    """The held-out measure at each C1 in turn, and whether that fit converged."""
    train, test = divide(fold)
    problem = Problem(*train, options, thread_pool)
    start = None
    measure = _measure(problem, test, loss, options)
    for C1 in grid:
        solution = problem.solve(float(C1), start)
        start = solution.weights if warm else None
        yield measure(solution.weights), solution.converged


def _measure(problem: Problem, test: Fold | None, loss: str, options: Options) -> Callable[[np.ndarray], float]:
    """The held-out measure as a function of a solution's weights."""
    if test is None:
        return lambda weights: np.nan
    if loss == "ll":
        return problem.held_out(test.rows)
    return partial(test.sample.sum, _concordance, problem.time_points, problem.moments, options)


def _concordance(test: Observed, points: np.ndarray, moments: Moments, options: Options, weights: np.ndarray) -> float:
    curves = Predictor(points, weights, moments, options.normalize, test.y.causes).curves(test.x, options.r_compatible)
    return count_pairs(test.y, -curves._median(), None, test.weights, rounded=True).c
