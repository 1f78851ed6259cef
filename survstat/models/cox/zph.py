"""The score test of proportional hazards (Grambsch and Therneau, 1994), without the average-variance shortcut."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, numbers
from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, format_column, format_p
from survstat.losses.cox import CoxLoss
from survstat.models.cox.fit import CoxFit, describe_other
from survstat.models.cox.problem import CoxProblem
from survstat.models.cox.residuals import quadratic
from survstat.results.hypotheses import ChiSquare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TRANSFORMS = ("km", "rank", "identity", "log")
_LEAST_EIGENVALUE = 1e-8  # of a correlation matrix that can be inverted


@dataclass(frozen=True, eq=False, repr=False)
class CoxZph(Reported):
    """What `cox_zph` returns.

    Attributes:
        table: `chisq`, `df` and `p` for each term, and for all together in the row GLOBAL.
        time, x: The time of each event, in order of stratum and time, and its transform.
        y: The scaled Schoenfeld residuals, which estimate the coefficient at each of those times. A term with
            several columns has one for the multiplier of its whole effect, which is 1 under proportional hazards.
        var: The covariance of a row of `y`.
        transform: The name of the transform.
        coef: What each column of `y` is under proportional hazards.
    """

    table: pd.DataFrame
    time: np.ndarray
    x: np.ndarray
    y: pd.DataFrame
    var: pd.DataFrame
    transform: str
    coef: pd.Series

    def summary(self) -> Summary:
        table = self.table
        cells = {"chisq": format_column(table["chisq"].to_numpy()), "df": [f"{df:.3g}" for df in table["df"]]}
        shown = Sheet(cells | {"p": [format_p(p) for p in table["p"]]}, table.index.tolist())
        return Summary("Test of proportional hazards", {"Time scale": self.transform}, [shown], table=table)

    def plot(
        self, ax: Any = None, var: Any = None, *, df: int = 4, resid: bool = True, level: float = 0.95
    ) -> Axes | np.ndarray:
        """Draw the residuals against time, with a natural spline and its band, in a panel for each term.

        Args:
            ax: The axes to draw on: one for each panel.
            var: The terms to draw, by name or position. By default all, or the 12 with the smallest p.
            df: The degrees of freedom of the spline; 2 is a straight line.
            resid: Whether to draw the residuals themselves.
            level: Of the band.

        Returns:
            The axes of a single panel, or else an array of them.
        """
        from survstat.plots.cox import plot_zph

        return plot_zph(self, ax, var, df, resid, level)


def cox_zph(fit: CoxFit, transform: str | Callable[[np.ndarray], Any] = "km", terms: bool = True) -> CoxZph:
    """Test whether each coefficient is constant, against its being linear in a transform of time.

    Args:
        fit: From `coxph`.
        transform: "km" (1 - the Kaplan-Meier curve), "rank", "identity", "log", or a function of the times.
        terms: Whether to test each term as a whole, rather than each coefficient.
    """
    if not isinstance(fit, CoxFit):
        raise InputError(f"cox_zph needs a fit from coxph to right-censored data, not {describe_other(fit)}")
    kept = np.flatnonzero(~np.isnan(fit._parameters))
    if not len(kept):
        raise InputError("cox_zph needs a model with coefficients")
    name = (
        getattr(transform, "__name__", "function")
        if callable(transform)
        else choice("transform", transform, TRANSFORMS)
    )
    labels = np.array(fit.terms)[fit.design.assign] if flag("terms", terms) else np.array(fit._names)
    members = {str(label): np.flatnonzero(labels[kept] == label) for label in dict.fromkeys(labels[kept])}

    with fit._problem("cox_zph") as problem:
        loss = problem.loss
        at = problem.at(fit._beta)
        by_cell = _transformed(fit, loss, transform if callable(transform) else name)
        g = by_cell[loss.slot_cell]
        if not np.ptp(g) > 0:
            raise InputError("cox_zph needs events at two or more times that the transform tells apart")
        mean = np.average(by_cell, weights=loss.deaths)
        lowest = g.min()
        means = problem.slot_means(at)
        square = np.ix_(kept, kept)
        plain, rising, squared = (
            problem.weighted_information(at, means, factor)[square]
            for factor in (np.ones(len(g)), g - lowest, (g - mean) ** 2)
        )
        events, residuals = problem.schoenfeld(means)
        del means
        x = by_cell[loss.cell[events]]
        score = (residuals @ ((x - mean) * loss.weights[events]))[kept]
        cross = rising - (mean - lowest) * plain
        # The slopes in time are not penalised, which would make the test depend on the unit of time.
        plain = plain + np.diag(fit.ridge * problem.variances[kept])
        if (empty := ~(plain.diagonal() > 0)).any():
            raise InputError(f"cox_zph cannot test {fit._names[kept[empty.argmax()]]}, whose coefficient is infinite")
        root = np.sqrt(plain.diagonal())
        spread = squared - cross / root @ np.linalg.lstsq(plain / root / root[:, None], cross / root[:, None])[0]

        parts = [*members.values(), np.arange(len(kept))]
        tests = [ChiSquare(quadratic(score[j], spread[np.ix_(j, j)]), len(j)) for j in parts]
        table = pd.DataFrame([[*test, test.pvalue] for test in tests], [*members, "GLOBAL"], ["chisq", "df", "p"])

        # A term with several columns is reduced to its linear predictor.
        combine = np.zeros((len(members), len(fit._names)))
        coef = np.ones(len(members))
        for i, j in enumerate(members.values()):
            combine[i, kept[j]], coef[i] = (fit._beta[kept[j]], 1) if len(j) > 1 else (1, fit._beta[kept[j[0]]])
        information = combine[:, kept] @ plain @ combine[:, kept].T
        y, var = _scaled(combine @ residuals, information, _varies(problem, combine), events, loss)
        y += coef[:, None]
    time = loss.times[loss.cell[events]]
    names = list(members)
    frame = pd.DataFrame(y.T, pd.Index(time, name="time"), names, copy=False)
    return CoxZph(table, time, x, frame, pd.DataFrame(var, names, names), name, pd.Series(coef, names))


def _transformed(fit: CoxFit, loss: CoxLoss, transform: str | Callable[[np.ndarray], Any]) -> np.ndarray:
    """The transform at each cell that has events. As in R, ranks and Kaplan-Meier ignore strata and weights."""
    has_events = loss.deaths > 0
    if transform == "identity":
        values = loss.times
    elif transform == "km":
        pooled = CoxLoss(fit.response, ties="breslow")
        at_risk = np.empty(pooled.sums.n_slots)
        pooled.sums.spread(pooled.weights, 0, pooled.weights, at_risk)
        before = np.append(1, np.cumprod(1 - pooled.slot_events / at_risk))
        values = 1 - before[pooled.times[pooled.slot_cell].searchsorted(loss.times)]
    elif transform == "rank":
        ends = np.sort(loss.times[loss.cell])
        values = (ends.searchsorted(loss.times, "left") + ends.searchsorted(loss.times, "right") + 1) / 2
    else:  # a function sees every row's time, so that one such as a rank means what it does in R
        with np.errstate(all="ignore"):
            given = (transform if callable(transform) else np.log)(loss.times[loss.cell])
        given = numbers("the result of transform", given, finite=False)
        values = np.zeros(len(loss.times))
        if given.shape != loss.cell.shape:
            raise InputError("transform must return one number for each time")
        values[loss.cell] = given
    if (undefined := has_events & ~np.isfinite(values)).any():
        raise InputError(f"transform is not finite at the event time {loss.times[undefined.argmax()]:g}")
    return np.where(has_events, values, 0.0)


def _varies(problem: CoxProblem, combine: np.ndarray) -> np.ndarray:
    """Whether each term varies in each stratum. That of a stratum's own coefficient does not in the others."""
    strata = problem.loss.strata
    count = len(problem.loss.cell_starts) - 1
    if strata is None:
        return np.ones((len(combine), 1), dtype=bool)
    example = np.empty(count, dtype=np.intp)
    example[strata] = np.arange(len(strata))
    columns = [np.bincount(strata, column != column[example][strata], count) for column in problem.columns]
    return (combine != 0) @ np.array(columns) > 0


def _scaled(
    residuals: np.ndarray, information: np.ndarray, varies: np.ndarray, events: np.ndarray, loss: CoxLoss
) -> tuple[np.ndarray, np.ndarray]:
    """Residuals times the inverse of an event's mean information, and that inverse. NaN where a term is constant."""
    strata = np.zeros(len(events), dtype=np.intp) if loss.strata is None else loss.strata[events]
    counts = (varies * np.bincount(strata, minlength=varies.shape[1]).astype(float)) @ varies.T
    mean = information / np.maximum(counts, 1)
    root = np.sqrt(np.maximum(mean.diagonal(), 1e-300))
    unit = mean / root / root[:, None]
    if not varies.all() and np.linalg.eigvalsh(unit)[0] < _LEAST_EIGENVALUE:
        # Means over different events need not make a covariance, as with x * strata(s). That over all events does.
        return _scaled(residuals, information, np.ones_like(varies), events, loss)

    def inverse(used: np.ndarray) -> np.ndarray:
        return np.linalg.pinv(unit[np.ix_(used, used)], hermitian=True) / root[used] / root[used, None]

    var = inverse(np.arange(len(root)))
    if varies.all():
        return var @ residuals, var
    out = np.full(residuals.shape, np.nan)
    patterns, pattern = np.unique(varies.T, axis=0, return_inverse=True)
    pattern = pattern.ravel()[strata]
    order = pattern.argsort(kind="stable")
    for used, rows in zip(
        patterns, np.split(order, pattern[order].searchsorted(np.arange(1, len(patterns)))), strict=True
    ):
        if used.any():
            out[np.ix_(used, rows)] = inverse(np.flatnonzero(used)) @ residuals[np.ix_(used, rows)]
    return out, var
