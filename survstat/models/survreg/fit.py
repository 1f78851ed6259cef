"""A fitted parametric model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, number, numbers, probabilities, whole
from survstat._util.errors import InputError
from survstat._util.report import Summary
from survstat._util.threads import ThreadPool
from survstat.curves.bands import normal_quantile
from survstat.curves.base import check_cells
from survstat.curves.parametric import ParametricCurves
from survstat.formula import Design
from survstat.formula.syntax import walk
from survstat.losses.parametric.family import Kind
from survstat.models.survreg.display import summarise
from survstat.models.survreg.families import FAMILIES, Entry, entry_of
from survstat.models.survreg.layout import Layout, lay_out
from survstat.models.survreg.options import check_anc
from survstat.models.survreg.problem import Problem, null_layout
from survstat.models.survreg.residuals import RESIDUALS, residuals
from survstat.results.fit import Env
from survstat.results.hypotheses import ChiSquare
from survstat.results.regression import RegressionFit
from survstat.results.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurvregFit(RegressionFit):
    """What `survreg` returns.

    Attributes:
        dist: The family.
    """

    kind: ClassVar[str] = "survreg"
    _own_types: ClassVar[tuple[str, ...]] = ("response", "lp", "linear", "link", "terms", "quantile", "uquantile")

    dist: str
    loglik: float
    _settings: dict[str, Any]
    _fixed_scale: float | None
    _known_null: tuple[float, int] | None  # None if it is fitted on first use
    _span: tuple[float, float]
    _means: np.ndarray  # of the formula's columns

    @property
    def _entry(self) -> Entry:
        return entry_of(self.dist, self._settings)

    def _layout(self, rows: Rows | None) -> Layout:
        return lay_out(self._entry, self.design, self._fixed_scale, rows)[0]

    @property
    def _columns(self) -> slice:
        """Where the formula's columns are among the parameters."""
        first = self._layout(None).parts[0].size if self.design.intercept else 0
        return slice(first, first + len(self._means))

    @property
    def _n_coefficients(self) -> int:
        if self._entry.classic and self._fixed_scale is None:
            return len(self._names) - max(len(self.design.strata_levels), 1)
        return len(self._names)

    @property
    def _ratio_rows(self) -> list[int]:
        """A column whose variables also act on another parameter has no constant ratio."""
        design = self.design
        rows = range(len(self._names))[self._columns]
        shared = {name for other in design.extra.values() for name in other.variables}
        if not shared:
            return list(rows)
        nodes = design.expanded.variables
        varying = [
            any(node.kind == "name" and node.value in shared for label in term.variables for node in walk(nodes[label]))
            for term in design.expanded.terms
        ]
        return [j for j, term in zip(rows, design.assign, strict=True) if not varying[term]]

    @property
    def ratio_name(self) -> str | None:
        """What exp(coef) is: a time ratio, a hazard ratio, the gamma's rate ratio, or None if it is no ratio."""
        return self._entry.ratio

    @property
    def scale(self) -> float | pd.Series:
        """The scale of one of R's families, or the generalised gamma's sigma; a Series if there are strata."""
        if self._fixed_scale is not None:
            return self._fixed_scale
        if self._entry.direction > 0:
            return float("nan")
        levels = self.design.strata_levels
        with np.errstate(over="ignore"):  # it is the scale where the ancillary columns are 0, which may be far away
            values = np.exp(self._parameters[[span for p, span in self._layout(None).spans() if p.parameter == 1][-1]])
        return pd.Series(values, list(levels), name="scale") if levels else float(values[0])

    @property
    def breaks(self) -> np.ndarray:
        """Where the pieces of a piecewise exponential meet. Other families have none."""
        return np.array(self._settings.get("breaks", ()), dtype=float)

    @property
    def knots(self) -> np.ndarray:
        """A spline's knots as log times, the boundary knots included. Other families have none."""
        return np.array(self._settings.get("knots", ()), dtype=float)

    @cached_property
    def _null(self) -> tuple[float, int]:
        if self._known_null is not None:
            return self._known_null
        rows = self._rows("null_loglik")
        with ThreadPool(1) as thread_pool:
            return Problem(
                self._entry, rows.y, rows.weights, null_layout(self._layout(rows)), thread_pool
            ).null_result()

    @property
    def null_loglik(self) -> float:
        """The log-likelihood with an intercept, strata and offsets only."""
        return self._null[0]

    @property
    def lr_test(self) -> ChiSquare:
        """The likelihood-ratio test against the model with an intercept only."""
        return ChiSquare(2 * (self.loglik - self.null_loglik), self.df - self._null[1])

    def summary(self, level: float = 0.95) -> Summary:
        """R's table of all parameters, with ratios and their intervals. `.coefficients` has it as numbers."""
        return summarise(self, level)

    def __repr__(self) -> str:
        return summarise(self, 0.95, brief=True).as_text()

    def plot(self, ax: Axes | None = None, level: float = 0.95) -> Axes:
        """Draw a forest plot of the ratios. A model with none is drawn as `plot_fit` does."""
        if self._ratio_rows:
            return super().plot(ax, level)
        if self._training is not None:
            return self.plot_fit(ax=ax)
        if self.design.variables:
            raise InputError("the model has no ratios to plot; for its curves, use fit.plot_fit(data=...)")
        return self.curves(pd.DataFrame(index=[self._entry.title])).plot(ax, conf_int=level)

    def plot_fit(self, by: str | None = None, data: Any = None, *, ax: Axes | None = None, env: Env = None) -> Axes:
        """Draw the mean fitted curve over the Kaplan-Meier curve (Turnbull's for left- or interval-censored rows).

        Args:
            by: A column of `data` whose values make the groups. By default the groups are the fit's strata, or the
                distinct rows of covariates if there are at most six.
            data: The rows to compare on. By default, those of the fit.
            ax: The axes to draw on; by default those of a new figure.
            env: Outside variables and functions that the formula names, if they differ from the fit's.
        """
        from survstat.plots.parametric import plot_fit

        return plot_fit(self, by, data, ax, env)

    def residuals(self, type: str = "response", *, weighted: bool = False) -> pd.Series | pd.DataFrame:
        """Residuals of the rows used.

        Args:
            type: R's "response", "deviance", "working", "dfbeta", "dfbetas", "ldcase", "ldresp", "ldshape" or "matrix";
                or "coxsnell", the cumulative hazard at the row's time.
            weighted: Whether they are multiplied by the case weights.
        """
        return residuals(self, self._rows("residuals"), choice("type", type, RESIDUALS), flag("weighted", weighted))

    def _theta(self, rows: Rows) -> np.ndarray:
        """The family's parameters x rows, all NaN in an incomplete row."""
        theta = self._layout(rows).scores(np.nan_to_num(self._parameters))
        if (complete := getattr(rows, "complete", None)) is not None:
            theta[:, ~complete] = np.nan
        return theta

    def _curves(self, rows: Rows) -> ParametricCurves:
        entry = self._entry
        layout = self._layout(rows)
        times = np.union1d(np.linspace(*self._span, 201), entry.bends[entry.bends < self._span[1]])
        covariance = partial(_covariance_of, layout, self._covariance)
        return ParametricCurves(rows.index, times, entry.distribution, self._theta(rows), covariance)

    def _risk(self, rows: Rows) -> np.ndarray:
        entry = self._entry
        theta = self._theta(rows)
        if not self.design.extra and not (self.design.strata_levels and entry.direction > 0):
            return entry.direction * theta[0]
        # The first parameter no longer orders the curves. The median does, and if it is infinite, the plateau.
        median = entry.distribution.quantile(np.log([[0.5]]), theta)[0]
        if not entry.plateau:
            return -median
        with np.errstate(divide="ignore"):
            plateau = entry.distribution.logs(Kind.SURVIVAL, np.array([[np.inf]]), theta)[0]
            return np.where(np.isinf(median), 0.5 - np.exp(plateau), 1 / median)

    def _response(self, theta: np.ndarray) -> np.ndarray:
        distribution = self._entry.distribution
        if self._entry.classic:
            return distribution.outer(theta[0])
        return distribution.area(np.zeros(theta.shape[1]), np.full(theta.shape[1], np.inf), theta)

    def predict(
        self,
        newdata: Any = None,
        type: str = "response",
        times: ArrayLike | None = None,
        *,
        p: ArrayLike | None = None,
        se_fit: bool = False,
        cause: object = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row of `newdata`, or else for each row used in the fit. Missing covariates give NaN.

        Args:
            newdata: A frame or a dict of columns.
            type: "response" is the linear predictor on the scale of time for R's families, and the mean for the
                others. "lp" is the linear predictor, and "terms" each term's centred share of it. "quantile" gives
                times, and "uquantile" their logarithms in a family of log times. The types of every fit work too.
            times: For "survivalcurve" and "prob_times", where to evaluate the curves.
            p: For quantiles, the probabilities; by default 0.1 and 0.9. Several give a column each.
            se_fit: Whether to return a frame with the columns `fit` and `se_fit`.
            add_zero: Whether curves begin at time 0. By default they do, unless `times` is given.
            env: Outside variables and functions that the formula names, if they differ from the fit's.
        """
        type = self._checked_type(type, times, cause)
        if p is not None and "quantile" not in type:
            raise InputError(f"p has no meaning for type={type!r}; it is for 'quantile'")
        se_fit = self._wants_errors(se_fit, type)
        if type not in self._own_types:
            return super().predict(newdata, type, times, cause=cause, add_zero=add_zero, env=env)
        rows = self._rows_of(newdata, env)
        columns = None
        if type == "terms":
            columns = self.terms
            results = self._terms(rows, se_fit)
        elif "quantile" in type:
            shares = probabilities("p", (0.1, 0.9) if p is None else p)
            results = self._quantiles(rows, shares, se_fit, outer=type == "quantile")
            if p is None or np.ndim(p):
                columns = shares.tolist()
            else:
                results = [array[0] for array in results]
        else:
            results = self._located(rows, type == "response", se_fit)
        shaped = [
            pd.Series(array, rows.index, name=type) if columns is None else pd.DataFrame(array.T, rows.index, columns)
            for array in results
        ]
        return pd.concat(shaped, axis=1, keys=["fit", "se_fit"]) if se_fit else shaped[0]

    def _located(self, rows: Rows, response: bool, errors: bool) -> list[np.ndarray]:
        theta = self._theta(rows)
        entry = self._entry
        values = self._response(theta) if response else theta[0]
        if not errors:
            return [values]
        spread = self._layout(rows).covariance(self._covariance)
        slopes = np.zeros(theta.shape)
        with np.errstate(all="ignore"):
            if response and not entry.classic:
                for k, step in enumerate(1e-3 * np.sqrt(spread.diagonal().T)):
                    shift = np.outer(np.arange(len(theta)) == k, step)
                    change = self._response(theta + shift) - self._response(theta - shift)
                    slopes[k] = np.where(step == 0, 0, change / (2 * step))
            else:
                slopes[0] = values if response and entry.distribution.kernel.logarithmic else 1 + 0 * values
            return [values, np.sqrt(np.einsum("ji,jki,ki->i", slopes, spread, slopes))]

    def _terms(self, rows: Rows, errors: bool) -> list[np.ndarray]:
        columns = self._columns
        assign = self.design.assign
        coefficients = np.nan_to_num(self._parameters[columns])
        covariance = self._covariance[columns, columns]
        results = np.empty((1 + errors, len(self.terms), len(rows.x)))
        for term in range(len(self.terms)):
            own = np.flatnonzero(assign == term)
            x = rows.x[:, own] - self.design.intercept * self._means[own]
            results[0, term] = x @ coefficients[own]
            if errors:
                results[1, term] = np.sqrt((x @ covariance[np.ix_(own, own)] * x).sum(axis=1))
        return list(results)

    def _quantiles(self, rows: Rows, shares: np.ndarray, errors: bool, outer: bool) -> list[np.ndarray]:
        check_cells(len(rows.x), len(shares))
        curves = self._curves(rows)
        distribution = curves._distribution
        with np.errstate(divide="ignore"):
            inner = distribution.quantile(np.log1p(-shares)[:, None], curves._theta)
        results = [inner, curves._quantile_error(inner)] if errors else [inner]
        if outer and distribution.kernel.logarithmic:
            times = distribution.outer(inner)
            return [times, *(times * error for error in results[1:])]
        return results

    def quantile(
        self, newdata: Any = None, p: ArrayLike = 0.5, level: float = 0.95, *, env: Env = None
    ) -> pd.DataFrame:
        """Quantiles of the event time with intervals, in the columns `p`, `time`, `se`, `lower` and `upper`.

        Each row of `newdata`, or else of the fit, has a line for each `p`. Where times are positive, the intervals
        are symmetric in log time.
        """
        rows = self._rows_of(newdata, env)
        shares = probabilities("p", p)
        z = normal_quantile("level", level)
        time, error = (array.T.ravel() for array in self._quantiles(rows, shares, errors=True, outer=True))
        with np.errstate(all="ignore"):
            reach = np.outer([-z, z], error)
            lower, upper = time * np.exp(reach / time) if self._entry.distribution.positive else time + reach
        table = {"p": np.tile(shares, len(rows.x)), "time": time, "se": error, "lower": lower, "upper": upper}
        return pd.DataFrame(table, rows.index.repeat(len(shares)))

    def _nested_logliks(self) -> list[tuple[float, float]]:
        rows = self._rows("anova")
        layout = self._layout(rows)
        results = []
        place = int(self.design.intercept)
        with ThreadPool() as thread_pool:
            problem = Problem(self._entry, rows.y, rows.weights, null_layout(layout), thread_pool)
            for width in self.design.layout.starts[:-1]:
                kept = [layout.parts[place]._replace(size=width, x=rows.x[:, :width])] if width else []
                fewer = replace(layout, parts=[*layout.parts[:place], *kept, *layout.parts[place + 1 :]])
                optimum = problem.solve(fewer).optimum
                results.append((-float(optimum.value), float(np.count_nonzero(~optimum.aliased))))
        return [*results, (self.loglik, self.df)]

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        values |= {"dist": self.dist, "settings": self._settings, "scale": self._fixed_scale, "span": list(self._span)}
        return values | {"null_loglik": self.null_loglik, "null_df": self._null[1]}, arrays | {"means": self._means}

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        fields = super()._restore(values, arrays, design)
        dist = choice("dist", values["dist"], list(FAMILIES))
        settings = FAMILIES[dist].settings.check(values["settings"])
        span = numbers("span", values["span"])
        entry = entry_of(dist, settings)
        scale = None if values["scale"] is None else number("scale", values["scale"], least=1e-300)
        check_anc(dist, entry, design.extra, scale)
        if (scale is not None and not entry.classic) or span.shape != (2,) or span[0] >= span[1]:
            raise ValueError("its scale or its span of times makes no sense")
        names = tuple(lay_out(entry, design, scale, None)[1])
        if names != fields["_names"] or arrays["means"].shape != (len(design.names),):
            raise ValueError("its coefficients do not match its family and formula")
        return fields | {
            "dist": dist,
            "_settings": settings,
            "_fixed_scale": scale,
            "_known_null": (number("null_loglik", values["null_loglik"]), whole("null_df", values["null_df"], least=0)),
            "_span": tuple(span.tolist()),
            "_means": arrays["means"],
        }


def _covariance_of(layout: Layout, covariance: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return layout.take(rows).covariance(covariance)
