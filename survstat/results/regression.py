"""What every fit with coefficients has: standard errors, intervals, tests and their table."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import ndtr

from survstat._util.arguments import flag, numbers
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import Sheet, format_each, format_estimates, format_p, listing
from survstat.curves.bands import normal_quantile
from survstat.data.columns import index_of
from survstat.formula import as_known, by_name
from survstat.optimize.likelihood import Optimum
from survstat.results.codecs import Array, ListOf, Nullable, Number, Text, Whole
from survstat.results.fit import Fit
from survstat.results.hypotheses import ChiSquare, parse_constraints
from survstat.results.saving import Reader, require, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COVARIANCE = Array("parameters", "parameters", nan=True, infinite=True)


def report_trouble(fitter: str, optimum: Optimum, names: Sequence[str]) -> bool:
    """Warn of parameters heading for infinity or a fit that stopped short. Returns whether all is well."""
    if optimum.diverging.any():
        diverging = listing([names[j] for j in np.flatnonzero(optimum.diverging).tolist()])
        warn(
            f"{fitter}: the likelihood keeps rising as {diverging} heads for infinity, so its estimate, standard "
            "error and Wald test mean nothing. This happens when a group has no events, or a column separates them",
            ConvergenceWarning,
        )
    elif not optimum.converged:
        warn(f"{fitter} did not converge in {optimum.iterations} iterations", ConvergenceWarning)
    return optimum.converged and not optimum.diverging.any()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionFit(Fit):
    """A fit with coefficients.

    Attributes:
        loglik: The log-likelihood at the fit, or None for an estimator that has none.
        iterations: The iterations of the optimiser.
    """

    _has_likelihood: ClassVar[bool] = True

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
        """Residuals of the rows used."""

    def _nested_logliks(self) -> list[tuple[float, float]]:
        """The log-likelihood and the degrees of freedom with none of the terms, the first, the first two, ... all."""
        raise InputError(f"anova of a single {self.kind} fit is not supported: give it two or more fits")

    @property
    def _likelihood_name(self) -> str:
        """`anova` compares only fits that have this in common."""
        return self.kind

    @property
    def _ratio_rows(self) -> list[int]:
        """The parameters whose exponential is a `ratio_name`."""
        return [j for j in range(self._n_coefficients) if self._names[j] != "(Intercept)"]

    @property
    def coef(self) -> pd.Series:
        """The coefficients, under R's names. That of an aliased column is NaN."""
        count = self._n_coefficients
        return pd.Series(self._parameters[:count], index_of(self._names[:count]), name="coef", copy=True)

    @property
    def se(self) -> pd.Series:
        """The standard errors of `coef`: the robust ones if the fit has them."""
        count = self._n_coefficients
        return pd.Series(self._errors(self._covariance)[:count], index_of(self._names[:count]), name="se", copy=False)

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of all parameters. As in R, an aliased one has zeros."""
        return pd.DataFrame(self._covariance, index_of(self._names), index_of(self._names), copy=True)

    @property
    def robust(self) -> bool:
        return self._naive_covariance is not None

    @property
    def _inverse_information(self) -> np.ndarray:
        """The model's own covariance, whether or not the fit reports a robust one."""
        return self._covariance if self._naive_covariance is None else self._naive_covariance

    def _wald_against(self, init: np.ndarray) -> ChiSquare:
        """Wald's test that every estimated parameter equals its value in `init`."""
        kept = ~np.isnan(self._parameters)
        return self.wald_test(np.eye(len(kept))[kept], init[kept])

    @property
    def _has_true_likelihood(self) -> bool:
        """False if the rows may be dependent or sampled, which a robust variance usually means."""
        return not self.robust

    @property
    def aliased(self) -> list[str]:
        """The columns that add nothing to those before them."""
        return [self._names[j] for j in np.flatnonzero(np.isnan(self._parameters))]

    @property
    def df(self) -> float:
        """The number of parameters estimated."""
        return int(np.count_nonzero(~np.isnan(self._parameters)))

    @property
    def aic(self) -> float:
        return 2 * (self.df - self._required_loglik("aic"))

    def _required_loglik(self, wanted: str) -> float:
        if self.loglik is None:
            raise InputError(
                f"{wanted} needs a likelihood, and {self.kind} has none: test terms with fit.wald_test, "
                "or compare predictions on new data"
            )
        return self.loglik

    def _errors(self, covariance: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self._parameters), np.nan, np.sqrt(np.maximum(covariance.diagonal(), 0)))

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Wald intervals for `coef`, in the columns `lower` and `upper`."""
        return self._coefficients(level).frame()[["lower", "upper"]][: self._n_coefficients]

    def _coefficients(self, level: float = 0.95) -> Sheet:
        """The tidy table of all parameters, which is `summary().coefficients`."""
        coef = self._parameters
        se = self._errors(self._covariance)
        z = normal_quantile("level", level)
        with np.errstate(all="ignore"):
            table = {"coef": coef, "se": se, "z": coef / se, "p": 2 * ndtr(-np.abs(coef / se))}
            table |= {"lower": coef - z * se, "upper": coef + z * se}
            if self.ratio_name:
                shown = np.zeros(len(coef), bool)
                shown[self._ratio_rows] = True
                for name, source in (("ratio", "coef"), ("ratio_lower", "lower"), ("ratio_upper", "upper")):
                    table[name] = np.where(shown, np.exp(table[source]), np.nan)
        if self._naive_covariance is not None:
            table["naive_se"] = self._errors(self._naive_covariance)
        return Sheet(table, self._names)

    def _coefficient_cells(self, table: Sheet, level: float | None) -> Sheet:
        """`table` under R's headings, as text. With a `level`, it has the ratios' intervals too."""

        def ratios(name: str) -> list[str]:
            return ["" if cell == "NA" else cell.rstrip(".") for cell in format_each(table[name], "%#.4g")]

        cells = {"coef": format_estimates(table["coef"])}
        if self.ratio_name:
            cells["exp(coef)"] = ratios("ratio")
        cells["se(coef)"] = format_estimates(table.columns.get("naive_se", table["se"]))
        if "naive_se" in table.columns:
            cells["robust se"] = format_estimates(table["se"])
        cells["z"] = format_each(table["z"], "%.3f")
        cells["Pr(>|z|)"] = [format_p(p) for p in table["p"].tolist()]
        if level is not None and self.ratio_name:
            cells |= {f"{end} {level:g}".replace(" 0.", " ."): ratios(f"ratio_{end}") for end in ("lower", "upper")}
        return Sheet(cells, table.index)

    def _coefficient_notes(self) -> list[str]:
        references = [f"{name} = {level}" for name, level in self.design.references.items()]
        notes = [f"exp(coef) is a {self.ratio_name}."] if self.ratio_name and self._ratio_rows else []
        notes += [f"Reference levels: {listing(references, 8)}."] if references else []
        return notes + (
            [f"Aliased with other columns, so not estimated: {listing(self.aliased)}."] * bool(self.aliased)
        )

    def wald_test(self, hypothesis: Any = None, value: Any = 0) -> ChiSquare:
        """A Wald test, by default that every coefficient but the intercept is 0.

        Args:
            hypothesis: A term's label, or a list of terms or coefficients, to test together; constraints such as
                "age = 0, celltypelarge = celltypesquamous"; or a matrix with a column for each row of `vcov`.
            value: What the rows of a matrix, or the coefficients named, are tested against.
        """
        kept = ~np.isnan(self._parameters)
        matrix, target = self._constraints(hypothesis, value, kept)
        if matrix[:, ~kept].any():
            raise InputError(f"hypothesis involves an aliased column: {listing(self.aliased)}")
        matrix = matrix[:, kept]
        covariance = self._covariance[np.ix_(kept, kept)]
        gap = matrix @ self._parameters[kept] - target
        spread = matrix @ covariance @ matrix.T
        root = np.sqrt(np.maximum(spread.diagonal(), 1e-300))
        if not np.isfinite(correlation := spread / root / root[:, None]).all():
            return ChiSquare(np.nan, len(gap))
        solution, _, rank, _ = np.linalg.lstsq(correlation, gap / root, rcond=1e-12)
        return ChiSquare(float(gap / root @ solution), int(rank))

    def _parameters_of(self, column: str) -> list[str]:
        """The names of a column's coefficients."""
        return [column]

    def _constraints(self, hypothesis: Any, value: Any, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        position = {name: j for j, name in enumerate(self._names)}
        members: dict[str, list[int]] = {}
        for name, term in zip(self.design.names, np.array(self.design.terms)[self.design.assign], strict=True):
            members.setdefault(str(term), []).extend(position[own] for own in self._parameters_of(name))
        members = {name: [j] for name, j in position.items()} | members
        if hypothesis is None:
            hypothesis = self.design.terms
        labels = [hypothesis] if isinstance(hypothesis, str) else hypothesis
        if isinstance(labels, list | tuple):
            labels = [as_known(name, members) if isinstance(name, str) else name for name in labels]
        try:
            if isinstance(labels, list | tuple) and all(isinstance(name, str) and name in members for name in labels):
                matrix = np.eye(len(kept))[[j for name in labels for j in members[name] if kept[j]]]
            elif isinstance(labels, list | tuple) and isinstance(labels[0], str):
                matrix, value = parse_constraints(", ".join(labels), self._names)
            else:
                matrix = np.asarray(hypothesis, dtype=float).reshape(-1, len(kept))
            return matrix, np.broadcast_to(np.asarray(value, dtype=float).ravel(), len(matrix))
        except (TypeError, ValueError) as error:
            known = listing(self._names, 12)
            raise InputError(f"hypothesis and value must make linear constraints on {known} ({error})") from None

    def plot(self, ax: Axes | None = None, level: float = 0.95) -> Axes:
        """Draw a forest plot: each ratio, or else each coefficient, with its interval."""
        from survstat.plots.regression import plot_forest

        return plot_forest(self, ax, level)

    def _wants_errors(self, se_fit: bool, type: str) -> bool:
        """`se_fit`, which only the fit's own types of prediction can honour."""
        if flag("se_fit", se_fit) and type not in self._own_types:
            raise InputError(f"se_fit is not available for type={type!r}; fit.curves() has std_err and bands")
        return bool(se_fit)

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
        if unknown := [str(name) for name in given if name not in names]:
            raise InputError(f"init names {listing(unknown)}, but the coefficients are {listing(names, 12)}")
        init = pd.Series([given.get(name, 0.0) for name in names]).fillna(0.0)  # another fit's aliased column is NaN
    start = np.atleast_1d(numbers("init", init))
    if start.shape != (len(names),):
        raise InputError(f"init must have a value for each of the {len(names)} coefficients: {listing(names, 12)}")
    return start
