"""Inference from estimates and their covariance, apart from any fit: intervals, tests and the delta method."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survstat._util.errors import InputError
from survstat._util.report import Sheet, listing
from survstat.formula import as_known
from survstat.results.hypotheses import ChiSquare, parse_constraints, quadratic_test, wald_limits
from survstat.results.term_lines import TermLine
from survstat.results.variance import linear_errors

Hypothesis = str | Sequence[str] | ArrayLike | None
Smooth = Callable[[np.ndarray], ArrayLike]  # a smooth function of all the parameters

# The step of a central difference, in standard errors. Its truncation error is about the square of this, and its
# rounding error about 1e-16 over this, times the ratio of the function's value to its standard error.
_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class Inference:
    """Estimates with their covariance, and all that follows from those alone.

    A regression has one as `fit.inference`, but it needs no fit: pooled or transformed estimates make one too.

    Parameters
    ----------
    names : tuple of str
        The names of the parameters.
    estimates : ndarray
        Their values, with NaN for one that is aliased.
    covariance : ndarray
        Their covariance, which is the robust one if there is one. An aliased parameter has zeros.
    naive_covariance : ndarray, optional
        The model's own covariance, if `covariance` is robust.
    terms : mapping, optional
        The positions of the parameters of each term. By default each parameter but the intercept is a term.
    ratio_name : str, optional
        What the exponential of a coefficient is, such as "hazard ratio".
    ratio_rows : sequence of int, optional
        The parameters of which that is true. By default it is of all but the intercept.
    effective_df : float, optional
        The effective number of parameters, if a penalty makes that less than their count.
    t_df : float or ndarray, optional
        Degrees of freedom, for all parameters or for each. The table and intervals then use Student's t.
    lines : sequence, optional
        What a summary says of each spline, ridge and random effect as a whole.

    See Also
    --------
    RegressionFit : The fits that have one.

    References
    ----------
    van der Vaart, A. W. (1998). Asymptotic Statistics, chapter 3. Cambridge University Press.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
    >>> fit.inference.names, fit.inference.se.round(3), fit.inference.df
    (('age', 'sex'), array([0.009, 0.167]), 2)

    From published estimates, of which the second is aliased:

    >>> import numpy as np
    >>> made = Inference(("dose", "twice"), np.array([0.4, np.nan]), np.diag([0.01, 0.0]), ratio_name="hazard ratio")
    >>> made.estimated.tolist(), made.aliased, made.rank, made.ratio_positions
    ([True, False], ['twice'], 1, [0, 1])
    >>> made.robust, made.naive_se.round(2).tolist(), made.inverse_information.shape
    (False, [0.1, nan], (2, 2))
    """

    names: tuple[str, ...]
    estimates: np.ndarray
    covariance: np.ndarray
    naive_covariance: np.ndarray | None = None
    _: KW_ONLY
    terms: Mapping[str, Sequence[int]] | None = None
    ratio_name: str | None = None
    ratio_rows: Sequence[int] | None = None
    effective_df: float | None = None
    t_df: float | np.ndarray | None = None
    lines: Sequence[TermLine] = ()

    @property
    def estimated(self) -> np.ndarray:
        """Whether each parameter was estimated, and is not aliased."""
        return ~np.isnan(self.estimates)

    @property
    def aliased(self) -> list[str]:
        """The names of the parameters that were not estimated."""
        return [self.names[j] for j in np.flatnonzero(~self.estimated)]

    @property
    def rank(self) -> int:
        """The number of parameters estimated."""
        return int(np.count_nonzero(self.estimated))

    @property
    def df(self) -> float:
        """The effective number of parameters, which without a penalty is `rank`."""
        return self.rank if self.effective_df is None else self.effective_df

    @property
    def robust(self) -> bool:
        """Whether `covariance` is a sandwich."""
        return self.naive_covariance is not None

    @property
    def inverse_information(self) -> np.ndarray:
        """The model's own covariance, whether or not there is a robust one."""
        return self.covariance if self.naive_covariance is None else self.naive_covariance

    @property
    def se(self) -> np.ndarray:
        """The standard errors, with NaN for an aliased parameter."""
        return self._errors(self.covariance)

    @property
    def naive_se(self) -> np.ndarray:
        """The standard errors from `inverse_information`."""
        return self._errors(self.inverse_information)

    def _errors(self, covariance: np.ndarray) -> np.ndarray:
        return np.where(self.estimated, np.sqrt(np.maximum(covariance.diagonal(), 0)), np.nan)

    @property
    def ratio_positions(self) -> list[int]:
        """The parameters whose exponential is a `ratio_name`."""
        if self.ratio_rows is not None:
            return list(self.ratio_rows)
        return [j for j, name in enumerate(self.names) if name != "(Intercept)"]

    def shown(self, positions: Iterable[int]) -> list[int]:
        """Those of some parameters that mean something singly, as the coefficients of a spline's basis do not.

        Parameters
        ----------
        positions : iterable of int
            Their places in `names`.

        Returns
        -------
        list of int

        Examples
        --------
        >>> import survstat as ss
        >>> ss.coxph("Surv(time, status) ~ rcs(age, 3) + sex", ss.datasets.load("lung")).inference.shown(range(3))
        [2]
        """
        hidden = {j for line in self.lines for j in line.hidden}
        return [j for j in positions if j not in hidden]

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """The table of all parameters. A regression's ``summary().coefficients`` has those that are `shown`.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            The columns `coef`, `se`, `z`, `p`, `lower` and `upper`; with a `ratio_name`, also `ratio`, `ratio_lower`
            and `ratio_upper`; and if the covariance is robust, `naive_se`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.inference.table()[["ratio", "ratio_lower", "ratio_upper"]].round(2)
             ratio  ratio_lower  ratio_upper
        sex   0.59         0.42         0.82
        """
        return self.sheet(level).frame()

    def sheet(self, level: float = 0.95) -> Sheet:
        """`table` as plain columns, which is how a `Summary` takes it.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        Sheet

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.inference.sheet()["coef"].round(2).tolist()
        [-0.53]
        """
        coef = self.estimates
        se = self.se
        lower, upper, p = wald_limits(coef, se, level, self.t_df)
        with np.errstate(all="ignore"):
            table = {"coef": coef, "se": se, "z": coef / se, "p": p, "lower": lower, "upper": upper}
            if self.ratio_name:
                is_ratio = np.zeros(len(coef), bool)
                is_ratio[self.ratio_positions] = True
                for name, source in (("ratio", "coef"), ("ratio_lower", "lower"), ("ratio_upper", "upper")):
                    table[name] = np.where(is_ratio, np.exp(table[source]), np.nan)
        if self.robust:
            table["naive_se"] = self.naive_se
        return Sheet(table, self.names)

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Wald intervals for all parameters.

        Parameters
        ----------
        level : float
            Their coverage.

        Returns
        -------
        DataFrame
            The columns `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung")).inference.confint().round(2)
             lower  upper
        sex  -0.86   -0.2
        """
        return self.table(level)[["lower", "upper"]]

    def wald_test(self, hypothesis: Hypothesis = None, value: ArrayLike = 0) -> ChiSquare:
        """A Wald test, by default that the parameters of every term are 0.

        Parameters
        ----------
        hypothesis : str, list of str or array_like, optional
            A term's label, or a list of terms or parameters, to test together; constraints such as
            "age = 0, celltypelarge = celltypesquamous"; or a matrix with a column for each parameter.
        value : array_like
            What the rows of a matrix, or the parameters named, are tested against.

        Returns
        -------
        ChiSquare
            Its degrees of freedom are the number of independent constraints; but a whole spline has its effective ones.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.inference.wald_test("sex")
        9.39 on 1 df, p = 0.00218
        """
        return self._test_of(*self._read_hypothesis(hypothesis, value))

    def _read_hypothesis(self, hypothesis: Hypothesis, value: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """As `_constraints`, with a value for each, or else an error that says what they must be."""
        try:
            constraints, target = self._constraints(hypothesis, value)
            target = np.broadcast_to(np.asarray(target, dtype=float).ravel(), len(constraints))
        except (TypeError, ValueError) as error:
            known = listing(self.names, 12)
            raise InputError(f"hypothesis and value must make linear constraints on {known} ({error})") from None
        return constraints, target

    def _test_of(self, constraints: np.ndarray, target: np.ndarray) -> ChiSquare:
        """Wald's test of the parameters at some positions, or of a matrix times them all."""
        if constraints.ndim == 1:
            return self._wald_of(constraints, target)
        kept = self.estimated
        if constraints[:, ~kept].any():
            raise InputError(f"hypothesis involves an aliased column: {listing(self.aliased)}")
        matrix = constraints[:, kept]
        covariance = matrix @ self.covariance[np.ix_(kept, kept)] @ matrix.T
        return quadratic_test(matrix @ self.estimates[kept] - target, covariance)

    def wald_against(self, values: np.ndarray) -> ChiSquare:
        """Wald's test of the whole model, against given values of its parameters.

        Parameters
        ----------
        values : ndarray
            One for each parameter. Those of aliased ones are passed over.

        Returns
        -------
        ChiSquare
            With a penalty, it has the effective degrees of freedom.

        Examples
        --------
        >>> import numpy as np
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> round(fit.inference.wald_against(np.zeros(1)).chisq, 2)
        10.09
        """
        positions = np.flatnonzero(self.estimated)
        test = self._wald_of(positions, values[positions])
        return test if self.df == self.rank else ChiSquare(test.chisq, self.df)

    def _wald_of(self, positions: np.ndarray, target: np.ndarray) -> ChiSquare:
        covariance = self.covariance[np.ix_(positions, positions)]
        lost_df = 0.0
        for line in self.lines:
            hidden = np.asarray(line.hidden, dtype=np.intp)
            kept = self.estimated[hidden]
            if line.covariance is not None and np.isin(hidden[kept], positions).all():
                places = np.argmax(hidden[kept, None] == positions, axis=1) if len(positions) else hidden[kept]
                covariance[np.ix_(places, places)] = line.covariance[np.ix_(kept, kept)]
                lost_df += len(places) - line.test.df
        test = quadratic_test(self.estimates[positions] - target, covariance)
        return ChiSquare(test.chisq, test.df - lost_df) if lost_df else test

    def _constraints(self, hypothesis: Hypothesis, value: ArrayLike) -> tuple[np.ndarray, ArrayLike]:
        """The positions of the parameters that are named, or else a matrix; and the values that they should give."""
        members: dict[str, Sequence[int]] = {name: [j] for j, name in enumerate(self.names)}
        if hypothesis is None:
            hypothesis = [name for name in members if name != "(Intercept)"] if self.terms is None else [*self.terms]
        members |= self.terms or {}
        if isinstance(hypothesis, str):
            hypothesis = [hypothesis]
        if not isinstance(hypothesis, list | tuple) or not all(isinstance(label, str) for label in hypothesis):
            return np.asarray(hypothesis, dtype=float).reshape(-1, len(self.names)), value
        labels = [as_known(str(label), members) for label in hypothesis]
        if not all(label in members for label in labels):
            return parse_constraints(", ".join(labels), self.names)
        positions = np.array([j for label in labels for j in members[label]], dtype=np.intp)
        return positions[self.estimated[positions]], value

    def lr_test(self, loglik: float, null_loglik: float, null_df: float = 0) -> ChiSquare:
        """The likelihood-ratio test against a smaller model.

        Parameters
        ----------
        loglik, null_loglik : float
            The log-likelihoods of this model and of the smaller.
        null_df : float
            The number of parameters of the smaller.

        Returns
        -------
        ChiSquare

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> round(fit.inference.lr_test(fit.loglik, fit.null_loglik).chisq, 2)
        10.63
        """
        return ChiSquare(2 * (loglik - null_loglik), self.df - null_df)

    def score_test(self, score: np.ndarray, variance: np.ndarray) -> ChiSquare:
        """The score test of the estimated parameters.

        Parameters
        ----------
        score : ndarray
            The gradient of the log-likelihood in all parameters, under the null.
        variance : ndarray
            Its covariance: the information, or for a robust test the cross-product of the scores.

        Returns
        -------
        ChiSquare

        Examples
        --------
        >>> import numpy as np
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> round(fit.inference.score_test(np.array([-20.0]), np.array([[40.0]])).chisq, 2)
        10.0
        """
        kept = self.estimated
        return ChiSquare(quadratic_test(score[kept], variance[np.ix_(kept, kept)]).chisq, self.rank)

    def delta(
        self, function: Smooth, *, jacobian: ArrayLike | None = None, names: Sequence[str] | None = None
    ) -> Inference:
        """Inference for a smooth function of the parameters, by the delta method.

        Parameters
        ----------
        function : callable
            From an array of all parameters, in which an aliased one is 0, to a number or an array.
        jacobian : array_like, optional
            Its derivatives at the estimates, values x parameters. By default they are found by central differences.
        names : sequence of str, optional
            The names of its values, which by default are "f1", "f2" and so on.

        Returns
        -------
        Inference
            Of the flattened values, with their whole covariance. For many values, `delta_se` takes less memory.

        Examples
        --------
        The years of age that carry the same risk as being a man:

        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.inference.delta(lambda b: -b[1] / b[0], names=["years"]).table()[["coef", "se"]].round(1)
               coef    se
        years  30.1  19.5
        """
        values = np.ravel(function(self._point)).astype(float)
        if jacobian is None:
            found = [slope.ravel() for slope in self._slopes(function)]
            slopes = np.reshape(found, (len(found), len(values)))
            covariance = slopes.T @ slopes
        else:
            matrix = np.asarray(jacobian, dtype=float).reshape(len(values), len(self.names))
            covariance = matrix @ self.covariance @ matrix.T
        labels = tuple(f"f{k + 1}" for k in range(len(values))) if names is None else tuple(names)
        if len(labels) != len(values):
            raise InputError(f"names must have one for each of the function's {len(values)} values")
        return Inference(labels, values, covariance, t_df=None if self.t_df is None else float(np.min(self.t_df)))

    def delta_se(self, function: Smooth, *, jacobian: ArrayLike | None = None) -> np.ndarray:
        """The standard errors of a smooth function of the parameters, such as a table of predictions.

        Parameters
        ----------
        function, jacobian
            As in `delta`.

        Returns
        -------
        ndarray
            It has the shape of the function's value.

        Examples
        --------
        >>> import numpy as np
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.inference.delta_se(np.exp).round(3)
        array([0.009, 0.1  ])
        """
        shape = np.shape(function(self._point))
        if jacobian is not None:
            matrix = np.asarray(jacobian, dtype=float).reshape(math.prod(shape), len(self.names))
            return linear_errors(matrix, self.covariance).reshape(shape)
        return np.sqrt(sum((slope**2 for slope in self._slopes(function)), np.zeros(shape)))

    def _linear(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`slopes` (rows x parameters) times the estimates, and their standard errors."""
        used = np.flatnonzero(slopes.any(axis=0))
        slopes = slopes[:, used]
        return slopes @ self._point[used], linear_errors(slopes, self._smoothed_covariance[np.ix_(used, used)])

    @cached_property
    def _smoothed_covariance(self) -> np.ndarray:
        """`covariance`, but with that of each spline's band, which allows for what its penalty smooths away."""
        covariance = self.covariance.copy()
        for line in self.lines:
            if line.covariance is not None:
                covariance[np.ix_(line.hidden, line.hidden)] = line.covariance
        return covariance

    @property
    def _point(self) -> np.ndarray:
        return np.where(self.estimated, self.estimates, 0.0)

    def _slopes(self, function: Smooth) -> Iterator[np.ndarray]:
        """The derivatives of `function` along uncorrelated directions, each one standard error long.

        docs/methods/likelihood.md, "The delta method", has the formula.
        Steps along single parameters would lose digits where those are highly correlated, as with an intercept.
        """
        if not np.isfinite(self.covariance).all():
            raise InputError("the delta method needs a finite covariance, which this fit lacks")
        se = np.nan_to_num(self.se)
        unit = np.where(se > 0, se, 1.0)
        variances, axes = np.linalg.eigh(self.covariance / unit / unit[:, None])
        for variance, axis in zip(variances, axes.T, strict=True):
            if variance > 0:
                step = _STEP * np.sqrt(variance) * se * axis
                yield np.subtract(function(self._point + step), function(self._point - step)) / (2 * _STEP)
