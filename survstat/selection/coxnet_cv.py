"""Choosing the penalty of `coxnet` by cross-validation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, whole
from survstat._util.errors import ConvergenceWarning, GridWarning, InputError, warn
from survstat._util.report import Reported, Sheet, Summary, listing
from survstat._util.threads import ThreadPool
from survstat.data.folds import fingerprints, folds_of, read_groups
from survstat.data.table import collected
from survstat.fitting.calls import describe_call
from survstat.formula import ModelFrame
from survstat.models.cox.net.display import describe_penalty, effects
from survstat.models.cox.net.fit import CoxnetFit
from survstat.models.cox.net.fitter import Options, coxnet, fit_frame, prepare
from survstat.models.cox.net.problem import NetProblem, Outcomes
from survstat.models.cox.net.validation import FOLD_TOLERANCE, held_out_path
from survstat.results.fit import Env
from survstat.selection.refitter import without_idle
from survstat.selection.runner import check_executor, divide, run_folds, size_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MEASURES = {"deviance": "partial-likelihood deviance", "concordance": "concordance"}


@dataclass(frozen=True, eq=False, repr=False)
class CoxnetCV(Reported):
    """What `coxnet_cv` returns.

    Attributes:
        lambda_min: The lambda with the best mean measure; of equals, the largest.
        lambda_1se: The largest lambda whose mean is within a standard error of that.
        fit: The path of all rows, standing at `lambda_min`.
        table: For each lambda, the measure's `mean` and `se`, and `df`, the number of non-zero coefficients.
        fold_loss: The held-out measure, with a row for each fold and a column for each lambda.
        loss: "deviance" or "concordance".
    """

    lambda_min: float
    lambda_1se: float
    fit: CoxnetFit
    table: pd.DataFrame
    fold_loss: pd.DataFrame
    loss: str

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients from all rows, with a row for each lambda."""
        return self.fit.path

    @property
    def avg_loss(self) -> pd.Series:
        """The mean measure, by lambda."""
        return self.table["mean"].rename("avg_loss")

    @property
    def measure(self) -> str:
        return _MEASURES[self.loss]

    def summary(self) -> Summary:
        """The two choices of lambda. `.table` has every lambda."""
        rows = self.table.loc[[self.lambda_min, self.lambda_1se]]
        cells = {"lambda": [f"{lam:#.4g}" for lam in rows.index]}
        cells |= {name: [f"{value:.4f}" for value in rows[name]] for name in ("mean", "se")}
        cells["df"] = [f"{df:,}" for df in rows["df"]]
        facts = self.fit.counts.facts(self.fit.design.status_coding.censored_label) | {
            "Penalty": describe_penalty(self.fit),
            "Measure": f"held-out {self.measure}, over {len(self.fold_loss)} folds and {len(self.table)} lambdas",
            "Selected": f"{listing(effects(self.fit).index, 8) or 'nothing'}, at lambda_min",
        }
        table = Sheet(cells, ["lambda_min", "lambda_1se"])
        return Summary("Cross-validated penalised Cox model", facts, [table], table=self.table)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out measure against lambda."""
        from survstat.plots.coxnet import plot_validation

        return plot_validation(self, ax)


def coxnet_cv(
    formula: str,
    data: Any,
    *,
    alpha: float = 1.0,
    lambdas: ArrayLike | None = None,
    nlambda: int = 100,
    lambda_min_ratio: float | None = None,
    penalty_factor: ArrayLike | Mapping[str, float] | None = None,
    standardize: bool = True,
    ties: str = "efron",
    loss: str = "deviance",
    nfolds: int = 10,
    foldtype: str = "fullstrat",
    foldid: str | ArrayLike | None = None,
    groups: str | ArrayLike | None = None,
    seed: int | None = 0,
    verbose: bool | None = False,
    weights: str | ArrayLike | None = None,
    subset: str | ArrayLike | None = None,
    env: Env = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
) -> CoxnetCV:
    """Choose `coxnet`'s lambda by cross-validation. Other arguments are those of `coxnet`.

    Each fold learns its standardisation and spline knots from its own training rows.

    Args:
        loss: "deviance" is that of all rows less that of the training rows, per unit of held-out weight, which is
            glmnet's grouped deviance. "concordance" is Harrell's, of the held-out rows.
        nfolds: The number of folds.
        foldtype: "fullstrat", "censorstrat" or "random": see `create_folds`.
        foldid: A column name or an array with each row's fold, in place of `nfolds` and `foldtype`.
        groups: A column name or an array: rows that share a value stay in one fold. `.` leaves the column out.
        seed: For the random fold types.
        verbose: True shows a progress bar at once, False after two seconds, and None never.
        executor: A `concurrent.futures.Executor`, such as a Dask client's `get_executor()`, to run the folds on.
    """
    data = collected(data)
    given = dict(locals())
    loss = choice("loss", loss, tuple(_MEASURES))
    nfolds = whole("nfolds", nfolds, least=2)
    executor = check_executor(executor)
    if foldid is not None and groups is not None:
        raise InputError("give foldid or groups, not both")
    kept = without_idle(formula, data, groups if foldid is None else foldid, weights, subset)
    frame, options = prepare("coxnet_cv", given | {"data": kept})
    if foldid is None:
        together = None if groups is None else read_groups(groups, data, frame.rows)
        folds = folds_of(frame.y, fingerprints(frame), nfolds, foldtype, together, seed)
    else:
        codes = read_groups(foldid, data, frame.rows, "foldid")
        folds = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        if len(folds) < 2:
            raise InputError("foldid must have at least two different values")
    with ThreadPool(n_jobs) as thread_pool:
        fit = fit_frame(frame, options, thread_pool, describe_call(coxnet, given))
        path = partial(_path, frame, Outcomes.of(frame), options, fit.lambdas, lambdas is None, loss)
        steps = len(fit.lambdas)
        results = np.array(run_folds(folds, path, steps, size_of(frame), thread_pool, "coxnet_cv", verbose, executor))
    if not results[..., 2].all():
        first = fit.lambdas[results[..., 2].all(axis=0).argmin()]
        warn(f"some folds did not converge, first at lambda = {first:.4g}", ConvergenceWarning)
    return _conclude(fit, results[..., 0], results[:, 0, 1], loss)


def _path(
    frame: ModelFrame,
    outcomes: Outcomes,
    options: Options,
    lambdas: np.ndarray,
    may_saturate: bool,
    loss: str,
    held_out: np.ndarray,
    thread_pool: ThreadPool,
) -> Iterator[tuple[float, float, bool]]:
    """The held-out measure at each lambda in turn, the weight behind it, and whether that fit converged."""
    relearnt, train, test = divide(frame, held_out)
    x = relearnt.x
    problem = NetProblem(x, outcomes, train, options.penalty, options.ties, thread_pool, FOLD_TOLERANCE)
    yield from held_out_path(problem, x, outcomes, test, lambdas, may_saturate, loss)


def _conclude(fit: CoxnetFit, measures: np.ndarray, weights: np.ndarray, loss: str) -> CoxnetCV:
    usable = ~np.isnan(measures).any(axis=1)
    lambdas = fit.lambdas
    if (count := np.count_nonzero(usable)) < 2:
        raise InputError(f"fewer than two folds have rows to measure the {_MEASURES[loss]} on: lower nfolds")
    with np.errstate(invalid="ignore"):
        mean = np.average(measures[usable], 0, weights[usable])
        se = np.sqrt(np.average((measures[usable] - mean) ** 2, 0, weights[usable]) / (count - 1))
    badness = mean if loss == "deviance" else -mean
    best = int((badness <= badness.min() + 1e-12).argmax())
    simplest = int((badness <= badness[best] + se[best]).argmax())
    # Where the path has flattened out, a smaller lambda gives the same model.
    if 0 < best == len(lambdas) - 1 and lambdas[best] > 0 and fit.stopped != "flat":
        warn(f"the best lambda, {lambdas[best]:.4g}, ends the path; a smaller one may be better still", GridWarning)
    elif best == 0 < len(lambdas) - 1 and lambdas[0] < fit.lambda_max:
        warn(f"the best lambda, {lambdas[0]:.4g}, starts the path; a larger one may be better still", GridWarning)
    table = pd.DataFrame({"mean": mean, "se": se, "df": fit.table["df"]})
    fold_loss = pd.DataFrame(measures, pd.RangeIndex(len(measures), name="fold"), table.index)
    return CoxnetCV(float(lambdas[best]), float(lambdas[simplest]), fit.at(lambdas[best]), table, fold_loss, loss)
