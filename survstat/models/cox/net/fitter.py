"""`coxnet`: from a formula and a frame to a path of fits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, number, numbers, whole
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import listing
from survstat._util.threads import ThreadPool
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import KINDS, check_response
from survstat.formula import Design, ModelFrame, by_name, model_frame
from survstat.models.cox.net.fit import TIES, CoxnetFit
from survstat.models.cox.net.problem import SATURATED, NetProblem, Outcomes, Penalty, Step
from survstat.models.cox.net.validation import choose_lambda
from survstat.results.fit import Env
from survstat.results.rows import Counts, Training

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MOST_LAMBDAS = 10_000


@dataclass(frozen=True)
class Options:
    """The arguments that shape a path, checked."""

    penalty: Penalty
    ties: str
    lambdas: np.ndarray | None
    nlambda: int
    ratio: float


def coxnet(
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
    weights: str | ArrayLike | None = None,
    subset: str | ArrayLike | None = None,
    env: Env = None,
    n_jobs: int | None = None,
) -> CoxnetFit:
    """Fit Cox's model with a lasso or elastic-net penalty, at each of a path of lambdas.

    As in glmnet, it minimises -loglik / total weight + lambda * sum(factor * (alpha * |b| + (1 - alpha) * b^2 / 2)).
    The result stands at the lambda that five-fold cross-validation prefers, or at the smallest of any `lambdas` given.
    `fit.at(lam)` moves it, and `coxnet_cv` gives control of the search and its results.

    Args:
        formula: `Surv(time, status)` or `Surv(start, stop, status)` on the left. The right may have `strata()` and
            `offset()`.
        data: A frame, a dict of columns or a list of records.
        alpha: 1 is the lasso, and 0 is ridge.
        lambdas: The penalties, which are taken from the largest down. By default they fall geometrically from the
            least that zeroes every coefficient, and stop early if the fit saturates or no longer improves.
        nlambda: The most default lambdas.
        lambda_min_ratio: The last default lambda over the first: 0.01 with fewer rows than columns, or else 0.0001.
        penalty_factor: A number for each column, or a dict by column or term in which the others have 1. 0 leaves a
            column unpenalised, and infinity excludes it. They are rescaled to sum to the number of columns.
        standardize: Whether the penalty is on the coefficients of standardised columns. Either way they are
            reported in the data's units.
        ties: "efron" or "breslow".
        weights: Case weights: a column's name or an array.
        subset: The rows to use: a column's name, a mask or positions.
        env: Outside variables and functions that the formula names.
        n_jobs: The most threads; by default one for each core.
    """
    given = dict(locals())
    frame, options = prepare("coxnet", given)
    with ThreadPool(n_jobs) as thread_pool:
        fit = fit_frame(frame, options, thread_pool, describe_call(coxnet, given))
        if options.lambdas is not None:
            return fit
        return fit.at(choose_lambda(frame, options.penalty, options.ties, fit.lambdas, thread_pool))


def prepare(fitter: str, given: Mapping[str, Any]) -> tuple[ModelFrame, Options]:
    """The rows and the options of a call."""
    alpha = number("alpha", given["alpha"], least=0, most=1)
    ties = choice("ties", given["ties"], TIES)
    nlambda = whole("nlambda", given["nlambda"], least=1, most=MOST_LAMBDAS)
    lambdas = given["lambdas"]
    ratio = given["lambda_min_ratio"]
    if ratio is not None and not 0 < number("lambda_min_ratio", ratio) < 1:
        raise InputError(f"lambda_min_ratio must be above 0 and below 1, not {ratio:g}")
    if lambdas is not None:
        lambdas = np.unique(numbers("lambdas", lambdas, least=0))[::-1].copy()
        if not 0 < len(lambdas) <= MOST_LAMBDAS:
            raise InputError(f"lambdas must have from 1 to {MOST_LAMBDAS:,} values, not {len(lambdas):,}")
        if ratio is not None:
            raise InputError("give lambdas or lambda_min_ratio, not both")
    rows = {name: given[name] for name in ("weights", "subset", "env")}
    frame = model_frame(given["formula"], given["data"], fitter=fitter, specials=("strata", "offset"), **rows)
    _check(fitter, frame)
    factors = _factors(given["penalty_factor"], frame.design)
    penalty = Penalty(alpha, factors, flag("standardize", given["standardize"]))
    default = 0.01 if frame.x.shape[0] < frame.x.shape[1] else 1e-4
    return frame, Options(penalty, ties, lambdas, nlambda, default if ratio is None else float(ratio))


def _check(fitter: str, frame: ModelFrame) -> None:
    cures = dict.fromkeys(("left", "interval"), "mtlr does, with a ridge penalty")
    check_response(frame.y, fitter, KINDS - {"left", "interval", "causes"}, frame.rows, cures=cures)
    if not frame.x.shape[1]:
        raise InputError(f"{fitter} needs at least one covariate in the formula")


def _factors(given: Any, design: Design) -> np.ndarray:
    names = design.names
    if given is None:
        return np.ones(len(names))
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and given.index.inferred_type == "string"):
        terms = design.terms
        known = {*names, *terms}
        named = by_name(given, known)
        if unknown := [str(name) for name in named if name not in known]:
            raise InputError(f"penalty_factor names {listing(unknown)}, but the columns are {listing(names, 12)}")
        given = [named.get(name, named.get(terms[term], 1)) for name, term in zip(names, design.assign, strict=True)]
    factors = np.atleast_1d(numbers("penalty_factor", given, least=0, finite=False))
    if factors.shape != (len(names),):
        raise InputError(f"penalty_factor must have a value for each of {len(names):,} columns: {listing(names, 12)}")
    if np.isnan(factors).any():
        raise InputError(f"penalty_factor is missing for {names[np.isnan(factors).argmax()]}")
    if not ((factors > 0) & (factors < np.inf)).any():
        raise InputError("penalty_factor leaves no column to penalise; coxph fits a model with no penalty")
    return factors / np.where(factors == np.inf, 1, factors).mean()  # glmnet counts an excluded column as 1


def fit_frame(frame: ModelFrame, options: Options, thread_pool: ThreadPool, call: str) -> CoxnetFit:
    names = frame.design.names
    lambdas = options.lambdas
    problem = NetProblem(
        frame.x, Outcomes.of(frame), np.arange(len(frame.y)), options.penalty, options.ties, thread_pool
    )
    if not (sized := problem.sd < 1e100).all():
        raise InputError(f"{names[sized.argmin()]} is too large to be squared: rescale it")
    if lambdas is None:
        if problem.largest == 0:
            raise InputError("no penalised column varies with the outcome, so there is no path of lambdas to follow")
        lambdas = problem.largest * np.geomspace(1, options.ratio, options.nlambda)

    steps = list[Step]()
    stopped = ""
    for step in problem.path(lambdas):
        steps.append(step)
        if len(steps) < len(lambdas) and (stopped := _reason_to_stop(steps, options.lambdas is None)):
            break
    betas = np.array([step.beta for step in steps])
    lambdas = lambdas[: len(steps)]
    columns = np.flatnonzero(betas.any(axis=0) & (problem.units != 0))
    return CoxnetFit(
        call=call,
        counts=Counts.of(frame),
        converged=_report_trouble(steps, lambdas, names),
        design=frame.design,
        alpha=options.penalty.alpha,
        ties=options.ties,
        standardize=options.penalty.standardize,
        lambdas=lambdas,
        lam=float(lambdas[-1]),
        lambda_max=problem.largest,
        stopped=stopped,
        null_loglik=problem.null_loglik,
        _training=Training.of(frame),
        _columns=columns,
        _betas=betas.take(columns, axis=1) * problem.units[columns] + 0.0,
        _logliks=np.array([step.loglik for step in steps]),
        _explained=np.array([step.explained for step in steps]),
        _centre=problem.centre,
        _sd=problem.sd,
        _factors=options.penalty.factors,
        _offset_mean=0.0 if frame.offset is None else float(frame.offset.mean()),
    )


def _reason_to_stop(steps: list[Step], automatic: bool) -> str:
    last = steps[-1]
    if not last.converged and last.diverging is None:
        return "unconverged"
    if automatic and last.explained > SATURATED:
        return "saturated"
    if automatic and len(steps) > 4 and last.explained - steps[-5].explained < 1e-3 * last.explained:  # as in glmnet
        return "flat"
    return ""


def _report_trouble(steps: list[Step], lambdas: np.ndarray, names: list[str]) -> bool:
    for step, lam in zip(steps, lambdas.tolist(), strict=True):
        if step.diverging is not None:
            warn(
                f"coxnet: at lambda = {lam:.4g} the likelihood keeps rising as "
                f"{listing([names[j] for j in np.sort(step.diverging)])} heads for infinity: it needs a penalty",
                ConvergenceWarning,
            )
            return False
        if not step.converged:
            warn(f"coxnet did not converge at lambda = {lam:.4g}, so the path ends there", ConvergenceWarning)
            return False
    return True
