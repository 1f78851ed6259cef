"""What every fit with coefficients has: standard errors, intervals, tests and their table."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, numbers
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import listing
from survstat.formula import by_name
from survstat.formula.splines import SplineTerm, spline_terms
from survstat.optimize.likelihood import Optimum
from survstat.optimize.profile import Likelihood
from survstat.results.codecs import Array, ListOf, Nullable, Number, Text, Whole
from survstat.results.fit import Fit
from survstat.results.hypotheses import ChiSquare
from survstat.results.inference import Hypothesis, Inference
from survstat.results.lazy import Transient
from survstat.results.profile import profile_intervals
from survstat.results.saving import Reader, require, saved
from survstat.results.smooths import SHRINKAGE, Shrinkage, smooth_curve, term_lines
from survstat.results.term_lines import TermLine

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_COVARIANCE = Array("parameters", "parameters", nan=True, infinite=True)
# For a parameter that heads for infinity, by fitter.
_PROFILE = 'confint(method="profile") gives limits that hold'
_CURES = {
    "coxph": f". {_PROFILE}, and for right-censored rows firth=True a finite estimate",
    "survreg": f". {_PROFILE}",
    "propodds": f". {_PROFILE}",
}


class Equation(NamedTuple):
    """One linear predictor of a regression. A multi-state model has one for each transition.

    `columns` has, for each parameter, the design's column that it multiplies. That is -1 for one that is not in this
    equation, and one past the last column for the log ratio of two baselines. If the equation has a `part`,
    its columns are those of that further formula, and it has a `ratio_name` of its own.
    """

    name: str
    columns: np.ndarray
    number: int = 0
    part: str | None = None
    ratio_name: str | None = None


def report_trouble(fitter: str, optimum: Optimum, names: Sequence[str]) -> bool:
    """Warn of parameters heading for infinity or a fit that stopped short. Returns whether all is well."""
    if optimum.diverging.any():
        diverging = listing([names[j] for j in np.flatnonzero(optimum.diverging).tolist()])
        warn(
            f"{fitter}: the likelihood keeps rising as {diverging} heads for infinity, so its estimate, standard "
            "error and Wald test mean nothing. This happens when a group has no events, or a column separates them"
            + _CURES.get(fitter, ""),
            ConvergenceWarning,
        )
    elif not optimum.converged:
        warn(f"{fitter} did not converge in {optimum.iterations} iterations", ConvergenceWarning)
    return optimum.converged and not optimum.diverging.any()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionFit(Fit):
    """A fit with coefficients. Their standard errors, intervals and tests are those of its `inference`.

    Attributes
    ----------
    loglik : float or None
        The log-likelihood at the fit, or None for an estimator that has none.
    iterations : int
        The iterations of the optimiser.

    See Also
    --------
    anova : Likelihood-ratio tests between such fits.

    References
    ----------
    Therneau, T. M. and Grambsch, P. M. (2000). Modeling Survival Data: Extending the Cox Model. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
    >>> fit.coef.round(3).to_dict(), fit.se.round(3).to_dict()
    ({'age': 0.017, 'sex': -0.513}, {'age': 0.009, 'sex': 0.167})
    >>> fit.vcov.shape, fit.df, round(fit.aic, 1), fit.robust, fit.aliased, fit.ratio_name, fit.inference.rank
    ((2, 2), 2, 1489.7, False, [], 'hazard ratio', 2)
    """

    _has_likelihood: ClassVar[bool] = True
    _prefers_profile: ClassVar[bool] = False  # whether it is meant for so few events that Wald's limits are poor
    _equation_heading: ClassVar[str] = ""  # what each of its `_equations` is of, if it may have several

    loglik: float | None = field(metadata=saved(Nullable(Number())))
    iterations: int = field(metadata=saved(Whole()))
    # Of all parameters: the coefficients, then any others, such as Log(scale).
    _names: tuple[str, ...] = field(metadata=saved(ListOf(Text(), "parameters")))
    # NaN where aliased.
    _parameters: np.ndarray = field(metadata=saved(Array("parameters", nan=True, infinite=True)))
    # Zeros where aliased. It is the robust one if the fit has one.
    _covariance: np.ndarray = field(metadata=saved(_COVARIANCE))
    # The model's own, if `_covariance` is robust.
    _naive_covariance: np.ndarray | None = field(metadata=saved(_COVARIANCE, absent=None))
    # What the penalties of its splines and ridges came to, if it has any.
    _shrinkage: Shrinkage | None = field(default=None, metadata=saved(SHRINKAGE, absent=None))

    @property
    def _n_coefficients(self) -> int:
        """How many of the parameters `coef` shows."""
        return len(self._names)

    @property
    @abstractmethod
    def ratio_name(self) -> str | None:
        """What exp(coef) is, such as "hazard ratio", or None if it is no ratio."""

    @abstractmethod
    def residuals(self, type: str) -> pd.Series | pd.DataFrame:
        """Residuals of the rows used.

        Parameters
        ----------
        type : str
            Their kind. Each model lists its own.

        Returns
        -------
        Series or DataFrame
            A value for each row, or a column for each coefficient.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
        >>> len(fit.residuals("martingale"))
        114
        """

    def _nested_logliks(self) -> list[tuple[float, float]]:
        """The log-likelihood and the degrees of freedom with none of the terms, the first, the first two, ... all."""
        raise InputError(f"anova of a single {self.kind} fit is not supported: give it two or more fits")

    def _likelihood(self) -> AbstractContextManager[Likelihood]:
        """For a `with` block: what the fit minimised, as a function of `_parameters`."""
        raise InputError(f'{self.kind} fits have no profile limits: use method="wald"')

    @property
    def _likelihood_name(self) -> str:
        """`anova` compares only fits that have this in common."""
        return self.kind

    @property
    def _ratio_rows(self) -> list[int]:
        """The parameters whose exponential is a `ratio_name`."""
        return [j for j in range(self._n_coefficients) if self._names[j] != "(Intercept)"]

    @property
    def _effective_df(self) -> float | None:
        """The effective number of parameters, if a penalty lowers it."""
        return None

    def _parameters_of(self, column: str) -> list[str]:
        """The names of a column's coefficients."""
        return [column]

    @Transient
    def _equations(self) -> list[Equation]:
        position = {name: j for j, name in enumerate(self._names)}
        columns = np.full(len(position), -1)
        for k, column in enumerate(self.design.names):
            columns[[position[name] for name in self._parameters_of(column)]] = k
        return [Equation("", columns)]

    @property
    def _tabled_equations(self) -> list[Equation]:
        """Those that a table shows: its `_equations`, and those of any further formulas that have ratios."""
        return self._equations

    def _outcomes(self, equation: Equation) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the training rows that are at risk of an equation's event, and whether each had it."""
        rows = self._rows("counts")
        cause = self._own_cause(rows)
        return np.arange(len(rows)), rows.y.event if cause is None else rows.y.status == rows.y.causes.index(cause) + 1

    @property
    def _ratio_times(self) -> np.ndarray:
        """The event times, if its effects change with time; otherwise none."""
        return np.empty(0)

    @property
    def _has_contrasts(self) -> bool:
        """Whether `_ratio_slopes` can be had."""
        return True

    def _ratio_slopes(self, equation: Equation, a: np.ndarray, b: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        """The derivatives in all parameters of the log ratio of each row of columns `a` to that of `b`, at its time."""
        own = (equation.columns >= 0) & (equation.columns < a.shape[1])
        slopes = np.zeros((len(a), len(own)))
        slopes[:, own] = (a - b)[:, equation.columns[own]]
        return slopes

    @property
    def _parameter_settings(self) -> dict[str, object]:
        """Whatever, beside the design, sets the meaning of its parameters. Fits must agree in it to be pooled."""
        return {}

    @property
    def _column_means(self) -> np.ndarray | None:
        """Where each term's share of the linear predictor is 0, if the fit keeps that."""
        return None

    @Transient
    def _splines(self) -> list[SplineTerm]:
        """Those that have one coefficient for each column, and so one curve."""
        names = self.design.layout.names
        terms = spline_terms(self.design)
        return [term for term in terms if all(len(self._parameters_of(names[j])) == 1 for j in term.columns)]

    @property
    def _term_lines(self) -> list[TermLine]:
        """What a summary says of the terms that it reports as a whole."""
        inference = self._plain_inference
        return term_lines(inference, inference.terms or {}, self._splines, self._shrinkage)

    @Transient
    def inference(self) -> Inference:
        """The estimates of all parameters and their covariance, apart from the fit. It has the delta method."""
        lines = self._term_lines
        return replace(self._plain_inference, lines=lines) if lines else self._plain_inference

    @Transient
    def _plain_inference(self) -> Inference:
        """`inference` without its `lines`, which are worked out from this."""
        position = {name: j for j, name in enumerate(self._names)}
        labels = self.design.terms
        terms: dict[str, list[int]] = {label: [] for label in labels}
        for column, term in zip(self.design.names, self.design.assign.tolist(), strict=True):
            terms[labels[term]] += [position[name] for name in self._parameters_of(column)]
        return Inference(
            self._names,
            self._parameters,
            self._covariance,
            self._naive_covariance,
            terms=terms,
            ratio_name=self.ratio_name,
            ratio_rows=self._ratio_rows,
            effective_df=self._effective_df,
        )

    @property
    def coef(self) -> pd.Series:
        """The coefficients, under R's names. That of an aliased column is NaN."""
        return self._by_coefficient(self._parameters, "coef")

    @property
    def se(self) -> pd.Series:
        """The standard errors of `coef`: the robust ones if the fit has them."""
        return self._by_coefficient(self.inference.se, "se")

    def _by_coefficient(self, values: np.ndarray, name: str) -> pd.Series:
        count = self._n_coefficients
        return pd.Series(values[:count], pd.Index(self._names[:count]), name=name, copy=True)

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of all parameters. As in R, an aliased one has zeros."""
        return pd.DataFrame(self._covariance, pd.Index(self._names), pd.Index(self._names), copy=True)

    @property
    def robust(self) -> bool:
        """Whether the standard errors are the sandwich's."""
        return self.inference.robust

    @property
    def _has_true_likelihood(self) -> bool:
        """False if the rows may be dependent or sampled, which a robust variance usually means."""
        return not self.robust

    @property
    def aliased(self) -> list[str]:
        """The columns that add nothing to those before them."""
        return self.inference.aliased

    @property
    def df(self) -> float:
        """The number of parameters estimated, or with a penalty their effective number."""
        return self.inference.df

    @property
    def aic(self) -> float:
        """Akaike's information criterion, 2 (df - loglik)."""
        return 2 * (self.df - self._required_loglik("aic"))

    @property
    def bic(self) -> float:
        """Schwarz's criterion, df log(n) - 2 loglik. As in R, n counts the rows, or for Cox's models the events."""
        return float(self.df * np.log(self._sample_size) - 2 * self._required_loglik("bic"))

    @property
    def _sample_size(self) -> int:
        """The n of `bic`."""
        return self.n

    def _required_loglik(self, wanted: str) -> float:
        if self.loglik is None:
            raise InputError(
                f"{wanted} needs a likelihood, and {self.kind} has none: test terms with fit.wald_test, "
                "or compare predictions on new data"
            )
        return self.loglik

    def _loglik_fact(self) -> dict[str, str]:
        """The line on the log-likelihood and the AIC."""
        aic = f" (AIC {self.aic:,.2f})" if self.df else ""
        return {"Log-likelihood": f"{self.loglik:,.2f}{aic}"}

    def confint(self, level: float = 0.95, method: str = "wald") -> pd.DataFrame:
        """Confidence intervals for `coef`.

        Parameters
        ----------
        level : float
            Their coverage.
        method : {"wald", "profile"}
            "profile" gives the values that a likelihood-ratio test does not reject, for `coxph`, `survreg` and
            `propodds`. They are the better with few events, and hold where a coefficient heads for infinity: one limit
            is then infinite. They need the training rows, and a variance that is not robust.

        Returns
        -------
        DataFrame
            A row for each coefficient, with the columns `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> ss.coxph("Surv(time, status) ~ sex", ss.datasets.load("lung")).confint().round(2)
             lower  upper
        sex  -0.86   -0.2
        """
        if choice("method", method, ("wald", "profile")) == "profile":
            return profile_intervals(self, level)
        return self.inference.confint(level)[: self._n_coefficients]

    def wald_test(self, hypothesis: Hypothesis = None, value: ArrayLike = 0) -> ChiSquare:
        """A Wald test, by default that every coefficient but the intercept is 0.

        Parameters
        ----------
        hypothesis : str, list of str or array_like, optional
            A term's label, or a list of terms or coefficients, to test together; constraints such as
            "age = 0, celltypelarge = celltypesquamous"; or a matrix with a column for each row of `vcov`.
        value : array_like
            What the rows of a matrix, or the coefficients named, are tested against.

        Returns
        -------
        ChiSquare
            With `chisq`, `df` and `pvalue`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ celltype + karno", ss.datasets.load("veteran"))
        >>> fit.wald_test("celltype").df
        3
        >>> fit.wald_test("celltypelarge = celltypesquamous").df
        1
        """
        return self.inference.wald_test(hypothesis, value)

    def plot(self, ax: Axes | None = None, level: float = 0.95, *, term: str | None = None) -> Axes:
        """Draw each spline as a curve with its band, and the other rows of `regression_table` as a forest plot.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure. A model with one spline draws only that on them.
        level : float
            The coverage of the intervals.
        term : str, optional
            A spline to draw alone, by its label or its variable.

        Returns
        -------
        matplotlib.axes.Axes
            The first, if the figure has several.

        Examples
        --------
        >>> import survstat as ss
        >>> ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung")).plot().get_xlabel()
        'Hazard ratio (95% CI)'
        """
        from survstat.plots.smooths import plot_terms

        inference = self.inference
        lines = {line.label: line for line in inference.lines}
        curves = [smooth_curve(inference, each, lines[each.label], self._column_means) for each in self._splines]
        return plot_terms(self, curves, ax, level, term)

    def _loglik_and_df_to_compare(self) -> tuple[float, float]:
        """For `anova`. A smoothness that the data chose counts as one more parameter."""
        penalties = [term.spline.penalty for term in self._splines]
        chosen = sum(penalty is not None and penalty.tuned for penalty in penalties)
        return self._required_loglik("anova"), self.df + chosen

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        columns = {name for column in self.design.names for name in self._parameters_of(column)}
        require(columns <= set(self._names), "its coefficients do not match its formula")
        require((self.loglik is not None) == self._has_likelihood, "its log-likelihood cannot be right")


def read_init(init: Any, names: list[str]) -> np.ndarray:
    """The starting coefficients, given in order or by name."""
    if init is None:
        return np.zeros(len(names))
    if isinstance(init, Mapping) or (isinstance(init, pd.Series) and init.index.inferred_type == "string"):
        given = by_name(init, names)
        unknown = [str(name) for name in given if name not in names]
        if unknown:
            raise InputError(f"init names {listing(unknown)}, but the coefficients are {listing(names, 12)}")
        init = pd.Series([given.get(name, 0.0) for name in names]).fillna(0.0)  # another fit's aliased column is NaN
    start = np.atleast_1d(numbers("init", init))
    if start.shape != (len(names),):
        raise InputError(f"init must have a value for each of the {len(names)} coefficients: {listing(names, 12)}")
    return start
