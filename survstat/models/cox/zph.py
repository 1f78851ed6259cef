"""The score test of proportional hazards: see "The test of proportional hazards" in docs/methods/cox.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, numbers
from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, format_column, format_p
from survstat.data.rows import codes_of
from survstat.data.surv import Surv
from survstat.losses.cox import CoxLoss
from survstat.models.cox.base import PartialLikelihoodFit
from survstat.models.cox.fit import describe_other
from survstat.models.cox.information import Information
from survstat.models.cox.multistate.fit import MultiStateFit
from survstat.models.cox.problem import CoxProblem
from survstat.models.cox.residuals import event_order
from survstat.models.cox.sandwich import score_crossproduct
from survstat.models.cox.slope_scores import slope_scores
from survstat.models.cox.zph_residuals import combined_residuals, scaled, varies_by_stratum
from survstat.results.hypotheses import shrunken_test

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

Transform = str | Callable[[np.ndarray], "ArrayLike"]

TRANSFORMS = ("km", "rank", "identity", "log")


class RobustSmooths(NamedTuple):
    """What the band of a smooth through the residuals of a robust fit needs."""

    fit: PartialLikelihoodFit
    g: np.ndarray  # the transform, by cell
    directions: np.ndarray  # the combination of columns whose residuals are those of each term
    varies: np.ndarray  # terms x strata

    def covariance(self, term: int, basis: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The covariance of the products of a term's residuals with the columns of basis(transformed times)."""
        with self.fit._problem("cox_zph") as problem:
            cluster = codes_of(self.fit._rows("cox_zph").cluster)
            column = problem.matrix.matvec(self.directions[term])
            used = self.varies[term].repeat(np.diff(problem.loss.cell_starts))
            factors = basis(self.g).T * used
            scores = np.array([slope_scores(problem, self.fit._beta, f, cluster)(column, 0.0) for f in factors])
        return scores @ scores.T


@dataclass(frozen=True, eq=False, repr=False)
class CoxZph(Reported):
    """The test of proportional hazards, and the residuals behind it, which `cox_zph` returns.

    Attributes
    ----------
    table : DataFrame
        `chisq`, `df` and `p` for each term, and for all together in the row GLOBAL.
    time, x : ndarray
        The time of each event, in order of stratum and time, and its transform.
    y : DataFrame
        The scaled Schoenfeld residuals, which estimate the coefficient at each of those times. A term with several
        columns has one for the multiplier of its whole effect, which is 1 under proportional hazards. In a robust
        fit they are weighted.
    var : DataFrame
        The covariance of a row of `y`; in a robust fit, what it would be if independent rows were as informative.
    transform : str
        The name of the transform.
    coef : Series
        What each column of `y` is under proportional hazards.

    See Also
    --------
    cox_zph : Makes it.

    References
    ----------
    Grambsch, P. M. and Therneau, T. M. (1994). Proportional hazards tests and diagnostics based on weighted
    residuals. Biometrika, 81, 515-526.

    Examples
    --------
    >>> import survstat as ss
    >>> zph = ss.cox_zph(ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung")))
    >>> zph.transform, zph.y.shape
    ('km', (165, 2))
    """

    table: pd.DataFrame
    time: np.ndarray
    x: np.ndarray
    y: pd.DataFrame
    var: pd.DataFrame
    transform: str
    coef: pd.Series
    _robust: RobustSmooths | None = None

    def summary(self) -> Summary:
        """The tests, for printing.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> zph = ss.cox_zph(ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung")))
        >>> zph.summary().as_text().splitlines()[0]
        'Test of proportional hazards'
        """
        table = self.table
        cells = {"chisq": format_column(table["chisq"].to_numpy()), "df": [f"{df:.3g}" for df in table["df"]]}
        shown = Sheet(cells | {"p": [format_p(p) for p in table["p"]]}, table.index.tolist())
        facts = {"Time scale": self.transform} | ({} if self._robust is None else {"Variance": "robust"})
        return Summary("Test of proportional hazards", facts, [shown], table=table)

    def plot(
        self,
        ax: Axes | Sequence[Axes] | np.ndarray | None = None,
        var: str | int | Sequence[str | int] | None = None,
        *,
        df: int = 4,
        resid: bool = True,
        level: float = 0.95,
    ) -> Axes | np.ndarray:
        """Draw the residuals against time, with a natural spline and its band, in a panel for each term.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            The axes to draw on: one for each panel.
        var : str, int or a list of them, optional
            The terms to draw, by name or position. By default all, or the 12 with the smallest p.
        df : int
            The degrees of freedom of the spline; 2 is a straight line.
        resid : bool
            Whether to draw the residuals themselves. At most 3,000 are drawn, but the spline uses all.
        level : float
            The coverage of the band.

        Returns
        -------
        Axes or ndarray
            The axes of a single panel, or else an array of them.

        Examples
        --------
        >>> import survstat as ss
        >>> zph = ss.cox_zph(ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung")))
        >>> ax = zph.plot(var="sex")
        """
        from survstat.plots.cox import plot_zph

        return plot_zph(self, ax, var, df, resid, level)


def cox_zph(fit: PartialLikelihoodFit | MultiStateFit, transform: Transform = "km", terms: bool = True) -> CoxZph:
    """Test whether each coefficient is constant, against its being linear in a transform of time.

    If the fit has a robust variance, as with clusters or sampling weights, so have the test and the bands of its
    plot. R's ignore both: for its numbers, fit with ``robust=False``.

    Parameters
    ----------
    fit : CoxFit
        From `coxph`. A multi-state or competing-risks fit has a test for each transition's coefficients.
    transform : {"km", "rank", "identity", "log"} or callable
        Of the times. "km" is 1 less the Kaplan-Meier curve.
    terms : bool
        Whether to test each term as a whole, rather than each coefficient.

    Returns
    -------
    CoxZph
        It has the tests as `table`, and `plot` draws the residuals.

    See Also
    --------
    survsplit : Lets a coefficient differ between periods.

    References
    ----------
    Grambsch, P. M. and Therneau, T. M. (1994). Proportional hazards tests and diagnostics based on weighted
    residuals. Biometrika, 81, 515-526.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
    >>> ss.cox_zph(fit).table["p"].round(2).to_dict()
    {'age': 0.65, 'sex': 0.11, 'GLOBAL': 0.25}
    """
    if isinstance(fit, MultiStateFit):
        fit._rows("cox_zph")
        fit = fit._stacked
    if not isinstance(fit, PartialLikelihoodFit):
        raise InputError(f"cox_zph needs a fit from coxph to right-censored data, not {describe_other(fit)}")
    kept = np.flatnonzero(fit.inference.estimated)
    if not len(kept):
        raise InputError("cox_zph needs a model with coefficients")
    if not callable(transform):
        transform = choice("transform", transform, TRANSFORMS)
    labels = np.array(fit.terms)[fit.design.assign] if flag("terms", terms) else np.array(fit._names)
    members = {str(label): np.flatnonzero(labels[kept] == label) for label in dict.fromkeys(labels[kept])}
    names = list(members)

    with fit._problem("cox_zph") as problem:
        loss = problem.loss
        g = _transformed(fit.response, loss, transform)
        score, variance, information, meat = _score_of_slopes(fit, problem, g, kept)
        tested = [*members.values(), np.arange(len(kept))]
        # At this scale a smooth's penalty shrinks its slopes in time as it does its coefficients, in any unit of time.
        spread = np.average(np.square(_standardised(g, loss)), weights=loss.deaths)
        prior = spread * fit._penalty.smooths().added_to(np.zeros((len(fit._names),) * 2))[np.ix_(kept, kept)]
        tests = [shrunken_test(score[j], variance[np.ix_(j, j)], prior[np.ix_(j, j)]) for j in tested]

        # A term with several columns is reduced to its linear predictor, whose coefficient is 1.
        combinations = np.zeros((len(members), len(fit._names)))
        coef = np.ones(len(members))
        for i, j in enumerate(members.values()):
            if len(j) > 1:
                combinations[i, kept[j]] = fit._beta[kept[j]]
            else:
                combinations[i, kept[j]] = 1
                coef[i] = fit._beta[kept[j[0]]]
        order = event_order(loss)
        events = loss.events[order]
        residuals = combined_residuals(problem, fit._beta, combinations, order)
        information = combinations[:, kept] @ information @ combinations[:, kept].T
        varies = varies_by_stratum(problem, combinations)
        if fit.robust:
            residuals *= loss.weights[events]
        y, var = scaled(residuals, information, varies, events, loss)
        y += coef[:, None]

    robust = None
    if meat is not None:
        robust = RobustSmooths(fit, g, var @ combinations, varies)
        per_event = robust.directions[:, kept] / np.sqrt(np.maximum(np.isfinite(y).sum(axis=1), 1))[:, None]
        var = per_event @ meat @ per_event.T

    time = loss.times[loss.cell[events]]
    return CoxZph(
        table=pd.DataFrame([[*test, test.pvalue] for test in tests], [*names, "GLOBAL"], ["chisq", "df", "p"]),
        time=time,
        x=g[loss.cell[events]],
        y=pd.DataFrame(y.T, pd.Index(time, name="time"), names, copy=False),
        var=pd.DataFrame(var, names, names),
        transform=getattr(transform, "__name__", "function") if callable(transform) else transform,
        coef=pd.Series(coef, names),
        _robust=robust,
    )


def _standardised(g: np.ndarray, loss: CoxLoss) -> np.ndarray:
    """g (by cell) less its mean over the events, and within 1 of 0 at them."""
    g = g - np.average(g, weights=loss.deaths)
    return g / np.abs(g[loss.slot_cell]).max()


def _score_of_slopes(
    fit: PartialLikelihoodFit, problem: CoxProblem, g: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """The score of the `kept` coefficients' slopes in g (by cell) and its variance.

    Then the coefficients' own information, and in a robust fit the middle of their sandwich.
    """
    loss = problem.loss
    at = problem.at(fit._beta)
    if not np.ptp(g[loss.slot_cell]) > 0:
        raise InputError("cox_zph needs events at two or more times that the transform tells apart")
    g = _standardised(g, loss)
    by_slot = g[loss.slot_cell]
    by_row = loss.observed * g[loss.cell] - loss.weights * loss.exposure(at, by_slot)
    score = problem.matrix.rmatvec(by_row, problem.thread_pool)[kept]

    square = np.ix_(kept, kept)
    weighted = Information(loss, at, problem.matrix, problem.thread_pool).weighted
    plain = weighted(np.ones(len(by_slot)))
    lowest = by_slot.min()  # weights that are not negative halve the work of a cross-product
    cross = (weighted(by_slot - lowest) + lowest * plain)[square]
    plain = fit._penalty.added_to(plain)[square]
    empty = ~(plain.diagonal() > 0)
    if empty.any():
        raise InputError(f"cox_zph cannot test {fit._names[kept[empty.argmax()]]}, whose coefficient is infinite")
    sd = np.sqrt(plain.diagonal())
    regression = np.linalg.lstsq(plain / sd / sd[:, None], cross / sd[:, None])[0] / sd[:, None]
    if not fit.robust:
        return score, weighted(by_slot**2)[square] - cross @ regression, plain, None

    slopes = slope_scores(problem, fit._beta, g, codes_of(fit._rows("cox_zph").cluster))
    both = np.append(kept, kept + len(fit._beta))
    meat = score_crossproduct([problem.scores(fit._beta), slopes], problem.matrix, problem.thread_pool)
    meat = meat[np.ix_(both, both)]
    efficient = np.hstack([-regression.T, np.eye(len(kept))])  # the slopes' score, less its regression on the others
    return score, efficient @ meat @ efficient.T, plain, meat[: len(kept), : len(kept)]


def _transformed(y: Surv, loss: CoxLoss, transform: Transform) -> np.ndarray:
    """The transform at each cell that has events. As in R, ranks and Kaplan-Meier ignore strata and weights."""
    has_events = loss.deaths > 0
    if transform == "identity":
        values = loss.times
    elif transform == "km":
        pooled = CoxLoss(y, ties="breslow")
        at_risk = np.empty(pooled.sums.n_slots)
        pooled.sums.risk_set_sum(pooled.weights, 0, pooled.weights, at_risk)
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
    undefined = has_events & ~np.isfinite(values)
    if undefined.any():
        raise InputError(f"transform is not finite at the event time {loss.times[undefined.argmax()]:g}")
    return np.where(has_events, values, 0.0)
