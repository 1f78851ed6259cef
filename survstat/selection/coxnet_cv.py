"""Choosing the penalty of `coxnet` by cross-validation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, whole
from survstat._util.errors import ConvergenceWarning, GridWarning, InputError, warn
from survstat._util.grouping import members_by_group
from survstat._util.report import Sheet, Summary, listing
from survstat._util.threads import ThreadPool
from survstat.data.folds import fingerprints, folds_of
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Rows, codes_of
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call
from survstat.formula import ModelFrame
from survstat.models.cox.net.display import describe_penalty, effects
from survstat.models.cox.net.fit import CoxnetFit
from survstat.models.cox.net.fitter import COXNET_DECLARATION, coxnet, fit_path
from survstat.models.cox.net.options import PathOptions
from survstat.models.cox.net.problem import NetModel
from survstat.models.cox.net.validation import Fold, HeldOut
from survstat.results.fit import Env
from survstat.selection.result import SearchResult, best_candidates
from survstat.selection.runner import check_executor, divide, run_folds, size_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MEASURES = {"deviance": "partial-likelihood deviance", "concordance": "concordance"}
_TIED = 1e-12  # means this close are equal but for rounding
_DECLARATION = replace(COXNET_DECLARATION, columns={"foldid": RowArgument(), "groups": RowArgument()})


@dataclass(frozen=True, eq=False, repr=False)
class CoxnetCV(SearchResult):
    """What `coxnet_cv` returns.

    Attributes
    ----------
    lambda_min : float
        The lambda with the best mean measure; of equals, the largest.
    lambda_1se : float
        The largest lambda whose mean is within a standard error of that.
    fit : CoxnetFit
        The path of all rows, standing at `lambda_min`.
    table : DataFrame
        For each lambda, the measure's `mean` and `se`, and `df`, the number of non-zero coefficients.
    fold_loss : DataFrame
        The held-out measure, with a row for each fold and a column for each lambda.
    loss : {"deviance", "concordance"}
        The measure.

    See Also
    --------
    coxnet_cv : Makes one.

    Examples
    --------
    >>> import survstat as ss
    >>> cv = ss.coxnet_cv("Surv(time, status) ~ .", ss.datasets.load("veteran"), nfolds=5)
    >>> cv.measure, cv.best_params == {"lambdas": cv.lambda_min}
    ('partial-likelihood deviance', True)
    >>> bool(cv.avg_loss.idxmin() == cv.lambda_min), cv.path.shape[1]
    (True, 8)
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
        """The mean measure by lambda, in which a fold counts by its weight."""
        return self.table["mean"].rename("avg_loss")

    @property
    def measure(self) -> str:
        """What `fold_loss` measures, in words."""
        return _MEASURES[self.loss]

    @property
    def best_params(self) -> dict[str, Any]:
        """The option of `coxnet` that fits the best lambda alone."""
        return {"lambdas": self.lambda_min}

    def summary(self) -> Summary:
        """The two choices of lambda.

        Returns
        -------
        Summary
            Its `.table` has every lambda.

        Examples
        --------
        >>> import survstat as ss
        >>> cv = ss.coxnet_cv("Surv(time, status) ~ .", ss.datasets.load("veteran"), nfolds=5)
        >>> list(cv.summary().table)
        ['mean', 'se', 'df']
        """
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
        """Draw the held-out measure against lambda.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> cv = ss.coxnet_cv("Surv(time, status) ~ .", ss.datasets.load("veteran"), nfolds=5)
        >>> ax = cv.plot()
        """
        from survstat.plots.coxnet import plot_validation

        return plot_validation(self, ax)


@_DECLARATION
def coxnet_cv(
    call: Call,
    formula: str,
    data: Data,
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
    foldid: PerRow | None = None,
    groups: PerRow | None = None,
    seed: int | None = 0,
    verbose: bool | None = False,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    n_jobs: int | None = None,
    executor: Executor | None = None,
) -> CoxnetCV:
    """Choose `coxnet`'s lambda by cross-validation.

    Each fold is fitted at the lambdas of the whole data's path, and learns its standardisation and spline knots from
    its own training rows. A `GridWarning` says that the best lambda is at an end of the path.

    Parameters
    ----------
    formula, data, alpha, lambdas, nlambda, lambda_min_ratio, penalty_factor, standardize, ties
        As in `coxnet`.
    loss : {"deviance", "concordance"}
        The deviance is that of all rows less that of the training rows, per unit of held-out weight, which is glmnet's
        grouped deviance. The concordance is Harrell's, of the held-out rows, within strata.
    nfolds : int
        The number of folds.
    foldtype : {"fullstrat", "censorstrat", "random"}
        See `create_folds`. The default folds are balanced in status and time, and not random.
    foldid : str or array-like, optional
        A column name or an array with each row's fold, in place of `nfolds` and `foldtype`.
    groups : str or array-like, optional
        A column name or an array. Rows that share a value, such as a subject's start-stop rows, stay in one fold. `.`
        leaves the column out.
    seed : int or None
        For the random fold types.
    verbose : bool or None
        True shows a progress bar at once, False after two seconds, and None never.
    weights, subset, env, n_jobs
        As in `coxnet`.
    executor : concurrent.futures.Executor, optional
        Where to run the folds, such as a Dask client's `get_executor()`.

    Returns
    -------
    CoxnetCV
        It has `lambda_min`, `lambda_1se`, `table`, `summary` and `plot`. Its `fit` stands at `lambda_min`.

    See Also
    --------
    coxnet : The path, with a quicker search of its own.
    cross_validate : For any model and any of its options.

    References
    ----------
    Verweij, P. J. M. and van Houwelingen, H. C. (1993). Cross-validation in survival analysis. Statistics in Medicine
    12, 2305-2314.

    Examples
    --------
    >>> import survstat as ss
    >>> cv = ss.coxnet_cv("Surv(time, status) ~ .", ss.datasets.load("veteran"), nfolds=5)
    >>> "karno" in cv.fit.at(cv.lambda_1se).selected
    True
    """
    loss = choice("loss", loss, tuple(_MEASURES))
    nfolds = whole("nfolds", nfolds, least=2)
    executor = check_executor(executor)
    if foldid is not None and groups is not None:
        raise InputError("give foldid or groups, not both")
    options = call.fill(PathOptions)
    frame = call.read()
    model = options.model(frame.design, call.name)
    folds = _folds(frame, nfolds, foldtype, seed)
    with ThreadPool(n_jobs) as thread_pool:
        fit = fit_path(frame, model, options, thread_pool, call.passed_to(coxnet).text)
        path = partial(_held_out_path, frame, model, fit.lambdas, loss, lambdas is None)
        results = run_folds(folds, path, len(fit.lambdas), size_of(frame), thread_pool, call.name, verbose, executor)
    measures, fold_weights, converged = np.moveaxis(np.array(results), -1, 0)  # each is folds x lambdas
    if not converged.all():
        first = fit.lambdas[converged.all(axis=0).argmin()]
        warn(f"some folds did not converge, first at lambda = {first:.4g}", ConvergenceWarning)
    return _conclude(fit, measures, fold_weights[:, 0], loss)


def _folds(rows: Rows, nfolds: int, foldtype: str, seed: int | None) -> list[np.ndarray]:
    """The positions of each fold's held-out rows."""
    given = rows.factor("foldid")
    if given is None:
        return folds_of(rows.y, fingerprints(rows), nfolds, foldtype, codes_of(rows.factor("groups")), seed)
    if len(given.levels) < 2:
        raise InputError("foldid must have at least two different values")
    return members_by_group(given.codes)


def _held_out_path(
    frame: ModelFrame,
    model: NetModel,
    lambdas: np.ndarray,
    loss: str,
    may_saturate: bool,
    held_out: np.ndarray,
    thread_pool: ThreadPool,
) -> Iterator[HeldOut]:
    """One fold's result at each lambda in turn."""
    rows, train, test = divide(frame, held_out)
    yield from Fold(rows, train, test, model, thread_pool).path(lambdas, loss, may_saturate)


def _conclude(fit: CoxnetFit, measures: np.ndarray, weights: np.ndarray, loss: str) -> CoxnetCV:
    """The result, from the `measures` (folds x lambdas) and each fold's weight."""
    usable = ~np.isnan(measures).any(axis=1)
    n_usable = np.count_nonzero(usable)
    if n_usable < 2:
        raise InputError(f"fewer than two folds have rows to measure the {_MEASURES[loss]} on: lower nfolds")
    with np.errstate(invalid="ignore"):
        mean = np.average(measures[usable], 0, weights[usable])
        se = np.sqrt(np.average((measures[usable] - mean) ** 2, 0, weights[usable]) / (n_usable - 1))
    higher_is_better = loss == "concordance"
    best = int(best_candidates(mean, higher_is_better, _TIED)[0])
    simplest = int(best_candidates(mean, higher_is_better, np.fmax(se[best], _TIED))[0])
    _remark_on_ends(fit, best)
    table = pd.DataFrame({"mean": mean, "se": se, "df": fit.table["df"]})
    fold_loss = pd.DataFrame(measures, pd.RangeIndex(len(measures), name="fold"), table.index)
    lambdas = fit.lambdas
    return CoxnetCV(float(lambdas[best]), float(lambdas[simplest]), fit.at(lambdas[best]), table, fold_loss, loss)


def _remark_on_ends(fit: CoxnetFit, best: int) -> None:
    """Warn if a better lambda may lie beyond the path. Past a flat end, or past `lambda_max`, the model is the same."""
    lam = fit.lambdas[best]
    last = len(fit.lambdas) - 1
    if 0 < best == last and lam > 0 and fit.stopped != "flat":
        warn(f"the best lambda, {lam:.4g}, ends the path; a smaller one may be better still", GridWarning)
    elif best == 0 < last and lam < fit.lambda_max:
        warn(f"the best lambda, {lam:.4g}, starts the path; a larger one may be better still", GridWarning)
