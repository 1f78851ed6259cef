"""A fitted parametric model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag
from survstat._util.errors import InputError
from survstat._util.report import Summary
from survstat._util.threads import ThreadPool
from survstat.curves import SurvivalCurves
from survstat.curves.all_cause import AllCauseCurves
from survstat.curves.bands import normal_quantile
from survstat.curves.parametric import ParametricCurves
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.table import collected
from survstat.formula import Design
from survstat.formula.syntax import walk
from survstat.linear.blocks import RowChoice
from survstat.losses.parametric.family import Kind
from survstat.models.population.life_table import background_of
from survstat.models.survreg import predictions
from survstat.models.survreg.display import summarise
from survstat.models.survreg.families import CURE, FAMILIES, Entry, entry_of
from survstat.models.survreg.layout import ParameterLayout, lay_out
from survstat.models.survreg.mixed import covariance_with_effects
from survstat.models.survreg.moves import ParameterMoves
from survstat.models.survreg.problem import SurvregProblem
from survstat.models.survreg.reliability import weibull_parameters
from survstat.models.survreg.residuals import RESIDUALS, residuals
from survstat.models.survreg.saved import LEAST_SCALE, check_saved, checked_settings
from survstat.optimize.profile import Likelihood
from survstat.results.codecs import Array, Flag, Json, ListOf, Nullable, Number, Text, Whole
from survstat.results.fit import Env, lazy_on_dask
from survstat.results.hypotheses import ChiSquare
from survstat.results.lazy import Lazy
from survstat.results.random import MixedRegressionFit
from survstat.results.saving import Reader, saved, stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from survstat.data.types import Data

_DEFAULT_TIMES = 201  # at which curves are shown, which is enough for them to look smooth


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurvregFit(MixedRegressionFit):
    """A parametric regression, as `survreg` returns it. It is read-only.

    Attributes
    ----------
    dist : str
        The family.
    coef, se : Series
        The coefficients and their standard errors. For R's families they leave out `Log(scale)`, as R's do.
    vcov : DataFrame
        The covariance of all the parameters.
    scale : float or Series
        The scale of one of R's families.
    loglik, null_loglik, aic, bic : float
        The log-likelihood of the times themselves, so that families compare; that without covariates; AIC and BIC.
    lr_test : ChiSquare
        The likelihood-ratio test of the covariates.
    ratio_name : str or None
        What exp(coef) is.
    breaks, knots : ndarray
        Those of a piecewise exponential, and of a spline.

    See Also
    --------
    survreg : Fits one.

    References
    ----------
    Escobar and Meeker (1992). Assessing influence in regression analysis with censored data. Biometrics 48, 507-528.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.survreg("Surv(time, status) ~ age + sex", lung)
    >>> fit.ratio_name, round(fit.scale, 2), round(fit.loglik - fit.null_loglik, 1), fit.lr_test.df
    ('time ratio', 0.75, 6.8, 2)
    >>> ss.survreg("Surv(time, status) ~ sex", lung, "piecewise", breaks=[365]).breaks
    array([365.])
    >>> ss.survreg("Surv(time, status) ~ sex", lung, "spline", k=1).knots.round(1)
    array([1.6, 5.4, 6.8])
    """

    kind: ClassVar[str] = "survreg"
    _own_types: ClassVar[tuple[str, ...]] = ("response", "lp", "linear", "link", "terms", "quantile", "uquantile")

    dist: str = field(metadata=saved(Text(FAMILIES)))
    loglik: float
    _settings: dict[str, Any] = field(metadata=saved(Json(checked_settings)))
    _fixed_scale: float | None = field(metadata=saved(Nullable(Number(least=LEAST_SCALE)), "scale"))
    # The first and the last time of the default curves.
    _span: tuple[float, float] = field(metadata=saved(ListOf(Number(), 2)))
    # Of the formula's columns.
    _means: np.ndarray = field(metadata=saved(Array("columns")))
    # The effective number of parameters, if a term has a penalty.
    _penalised_df: float | None = field(metadata=saved(Number(least=0), "df", absent=None))
    # Whether the family is that of the excess over a background hazard.
    _excess: bool = field(metadata=saved(Flag(), absent=False))

    @property
    def _format_version(self) -> int:
        is_new = self._excess or CURE in self.design.extra or self.dist == "genf"
        return max(super()._format_version, 4 if is_new else 1)

    @property
    def _likelihood_name(self) -> str:
        return f"{self.kind} with bhazard" if self._excess else self.kind

    @property
    def _column_means(self) -> np.ndarray:
        return self._means

    @property
    def _effective_df(self) -> float | None:
        return self._penalised_df

    @property
    def _entry(self) -> Entry:
        return entry_of(self.dist, self._settings, CURE in self.design.extra)

    @property
    def _anc(self) -> dict[str, Design]:
        """The designs of the family's other parameters."""
        return {name: other for name, other in self.design.extra.items() if name != CURE}

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        if self._excess:
            raise InputError(
                "with bhazard the curves are relative survival, which cannot be set against deaths from all causes: "
                "score fit.all_cause_curves(...), or draw compare_families(..., ratetable=...)"
            )
        return super()._response_of(newdata, env)

    def _layout(self, rows: Rows | None) -> ParameterLayout:
        return lay_out(self._entry, self.design, self._fixed_scale, rows)[0]

    @property
    def _columns(self) -> slice:
        """Where the formula's columns are among the parameters."""
        return self._layout(None).columns_of(self.design)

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
        shared = {name for other in self._anc.values() for name in other.variables}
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
        name = self._entry.ratio
        if name is None:
            return None
        if self._excess:
            name = f"excess {name}" if name == "hazard ratio" else f"{name} of the excess deaths"
        return name if self._entry.uncured is None else f"{name} among the uncured"

    @property
    def scale(self) -> float | pd.Series:
        """The scale of one of R's families, or the generalised gamma's sigma; a Series if there are strata."""
        if self._fixed_scale is not None:
            return self._fixed_scale
        if self._entry.direction > 0:
            return float("nan")
        levels = self.design.strata_levels
        spans = [span for component, span in self._layout(None).spans if component.parameter == 1]
        with np.errstate(over="ignore"):  # it is the scale where the ancillary columns are 0, which may be far away
            values = np.exp(self._parameters[spans[-1]])
        return pd.Series(values, list(levels), name="scale") if levels else float(values[0])

    @property
    def breaks(self) -> np.ndarray:
        """Where the pieces of a piecewise exponential meet. Other families have none."""
        return np.array(self._settings.get("breaks", ()), dtype=float)

    @property
    def knots(self) -> np.ndarray:
        """A spline's knots as log times, the boundary knots included. Other families have none."""
        return np.array(self._settings.get("knots", ()), dtype=float)

    @Lazy
    def _null(self) -> tuple[float, int]:
        """The log-likelihood and the degrees of freedom of the model with no columns."""
        rows = self._rows("null_loglik")
        with ThreadPool(1) as pool:
            return SurvregProblem.of(self._entry, rows, self._layout(rows), pool).null_result()

    @stored(Number())
    def null_loglik(self) -> float:
        """The log-likelihood with an intercept, strata and offsets only."""
        return self._null[0]

    @stored(Whole())
    def _null_df(self) -> int:
        return self._null[1]

    @property
    def lr_test(self) -> ChiSquare:
        """The likelihood-ratio test against the model with an intercept only."""
        return self.inference.lr_test(self.loglik, self.null_loglik, self._null_df)

    def summary(self, level: float = 0.95) -> Summary:
        """R's table of all the parameters, with ratios and their intervals.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX, and `coefficients` has the table as numbers.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.summary().coefficients.loc["sex", ["ratio", "ratio_lower", "ratio_upper"]].round(1).tolist()
        [1.5, 1.2, 1.9]
        """
        normal_quantile("level", level)
        return summarise(self, level)

    def __repr__(self) -> str:
        return summarise(self, None).as_text()

    def plot(self, ax: Axes | None = None, level: float = 0.95, *, term: str | None = None) -> Axes:
        """Draw each spline, and a forest plot of the other ratios. A model with neither is drawn as `plot_fit` does.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        level : float
            The coverage of the intervals.
        term : str, optional
            A spline to draw alone, by its label or its variable.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ax = ss.survreg("Surv(time, status) ~ age + sex", ss.datasets.load("lung")).plot()
        """
        if self._ratio_rows or self._splines or self._random or term is not None:
            return super().plot(ax, level, term=term)
        if self._training is not None:
            return self.plot_fit(ax=ax)
        if self.design.variables:
            raise InputError("the model has no ratios to plot; for its curves, use fit.plot_fit(data=...)")
        return self.curves(pd.DataFrame(index=[self._entry.title])).plot(ax, conf_int=level)

    def plot_fit(
        self, by: str | None = None, data: Data | None = None, *, ax: Axes | None = None, env: Env = None
    ) -> Axes:
        """Draw the mean fitted curve over the Kaplan-Meier curve (Turnbull's for left- or interval-censored rows).

        Parameters
        ----------
        by : str, optional
            A column of `data` whose values make the groups. By default the groups are the fit's strata, or the
            distinct rows of covariates if there are at most six.
        data : DataFrame, optional
            The rows to compare on. By default, those of the fit.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> ax = fit.plot_fit()
        """
        from survstat.plots.parametric import plot_fit

        return plot_fit(self, by, data, ax, env)

    def residuals(self, type: str = "response", *, weighted: bool = False) -> pd.Series | pd.DataFrame:
        """Residuals of the rows used.

        Parameters
        ----------
        type : str
            - "response": the time minus the "response" prediction.
            - "deviance": the signed root of twice the gain in log-likelihood if the row had its own linear predictor.
              It is positive for a late event.
            - "working": Newton's step in the row's linear predictor.
            - "dfbeta", "dfbetas": the row's effect on each parameter, plain or in standard errors.
            - "ldcase", "ldresp", "ldshape": the likelihood's displacement by the row's weight, time or scale.
            - "matrix": the row's log-likelihood and its derivatives, as `g`, `dg`, `ddg`, `ds`, `dds` and `dsg`.
            - "coxsnell": the cumulative hazard from entry to the row's time.

            "ldresp", "ldshape" and "matrix" are for R's families. With `cure`, those three and "response" and
            "deviance" are not defined. With `bhazard`, nor is "coxsnell".
        weighted : bool
            Whether they are multiplied by the case weights.

        Returns
        -------
        Series or DataFrame
            A value for each row, or for "dfbeta", "dfbetas" and "matrix", several.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> round(float(fit.residuals("coxsnell").sum())) == fit.nevent
        True
        """
        return residuals(self, self._rows("residuals"), choice("type", type, RESIDUALS), flag("weighted", weighted))

    def _theta(self, rows: Rows) -> np.ndarray:
        """The family's parameters x rows, all NaN in an incomplete row."""
        theta = self._layout(rows).scores(np.nan_to_num(self._parameters))
        theta[:, ~rows.complete] = np.nan
        return theta

    def _row_covariance(self, rows: Rows) -> Callable[[RowChoice], np.ndarray]:
        """From a choice of the `rows` to the covariance of their parameters."""
        if self._random:
            return partial(covariance_with_effects, self._layout(rows), self._covariance, self._effect_errors(rows))
        return partial(self._layout(rows).covariance, self._covariance)

    def _curves(self, rows: Rows) -> ParametricCurves:
        entry = self._entry
        times = np.union1d(np.linspace(*self._span, _DEFAULT_TIMES), entry.bends[entry.bends < self._span[1]])
        covariance = self._row_covariance(rows)
        slopes = self._effect_errors(rows).slopes if self._random else None
        moves = ParameterMoves(self._layout(rows), self._covariance, slopes, self._group_errors(rows))
        return ParametricCurves(rows.index, times, entry.distribution, self._theta(rows), covariance, moves=moves)

    def _risk(self, rows: Rows) -> np.ndarray:
        entry = self._entry
        theta = self._theta(rows)
        has_anc = any(other.names for other in self.design.extra.values())
        if not has_anc and not (self.design.strata_levels and entry.direction > 0):
            return entry.direction * theta[0]
        # The first parameter no longer orders the curves. The median does, and if it is infinite, the plateau.
        median = entry.distribution.quantile(np.log([[0.5]]), theta)[0]
        if not entry.plateau:
            return -median
        with np.errstate(divide="ignore"):
            soon = 1 / median if entry.distribution.positive else np.arctan2(1, median)  # falls to 0 as it grows
            plateau = entry.distribution.logs(Kind.SURVIVAL, np.array([[np.inf]]), theta)[0]
            return np.where(np.isinf(median), 0.5 - np.exp(plateau), soon)

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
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

        Parameters
        ----------
        newdata : DataFrame, optional
            A frame or a dict of columns.
        type : str
            - "response": for R's families, the linear predictor on the scale of time; for the others, the mean.
              With a cured fraction, it is that of the uncured.
            - "lp", "linear", "link": the linear predictor, with any offset.
            - "terms": each term's share of it, centred.
            - "quantile": the times at the probabilities `p`. "uquantile" gives their logarithms in a family of log T.
            - "survivalcurve", "prob_times", "prob_event", "mean_time", "median_time", "risk": as for every fit.
        times : array-like, optional
            For "survivalcurve" and "prob_times", where to evaluate the curves.
        p : float or array-like, optional
            For quantiles, the probabilities; by default 0.1 and 0.9. Several give a column each.
        se_fit : bool
            Whether to give standard errors too, for any type but "risk".
        cause : None
            It is for models of competing risks.
        add_zero : bool, optional
            Whether curves begin at time 0. By default they do, unless `times` is given.
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.

        Returns
        -------
        Series or DataFrame
            With `se_fit`, a frame with the columns `fit` and `se_fit`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.predict({"sex": [1, 2]}, "lp", se_fit=True).round(2)
            fit  se_fit
        0  5.88    0.07
        1  6.28    0.10
        """
        type = self._checked_type(type, times, cause)
        if p is not None and "quantile" not in type:
            raise InputError(f"p has no meaning for type={type!r}; it is for 'quantile'")
        se_fit = flag("se_fit", se_fit)
        if type not in self._own_types:
            return super().predict(newdata, type, times, cause=cause, se_fit=se_fit, add_zero=add_zero, env=env)
        return predictions.own_prediction(self, self._rows_of(newdata, env), type, p, se_fit)

    def quantile(
        self, newdata: Data | None = None, p: ArrayLike = 0.5, level: float = 0.95, *, env: Env = None
    ) -> pd.DataFrame:
        """Quantiles of the event time, with intervals that are symmetric in log time where times are positive.

        Parameters
        ----------
        newdata : DataFrame, optional
            A frame or a dict of columns. By default, the rows used in the fit.
        p : float or array-like
            The probabilities that the event has happened.
        level : float
            The coverage of the intervals.
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.

        Returns
        -------
        DataFrame
            A line for each row and each `p`, with the columns `p`, `time`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.quantile({"sex": [1, 2]})["time"].round(-1).tolist()
        [270.0, 400.0]
        """
        return predictions.quantile_table(self, self._rows_of(newdata, env), p, level)

    def cured(self, newdata: Data | None = None, *, env: Env = None) -> pd.Series:
        """The chance of never having the event, in a fit with `cure`.

        Parameters
        ----------
        newdata : DataFrame, optional
            A frame or a dict of columns. By default, the rows used in the fit.
        env : mapping, optional
            Outside variables and functions that the formulas name, if they differ from the fit's.

        Returns
        -------
        Series
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survreg("Surv(time, status) ~ 1", ss.datasets.load("colon").query("etype == 1"), cure="~ rx")
        >>> fit.cured({"rx": ["Obs", "Lev+5FU"]}).round(2).tolist()
        [0.42, 0.6]
        """
        return self.cured_interval(newdata, env=env)["estimate"].rename("cured")

    def cured_interval(self, newdata: Data | None = None, level: float = 0.95, *, env: Env = None) -> pd.DataFrame:
        """`cured`, with its standard error and an interval that is symmetric in the log odds.

        Parameters
        ----------
        newdata : DataFrame, optional
            A frame or a dict of columns. By default, the rows used in the fit.
        level : float
            The coverage of the intervals.
        env : mapping, optional
            Outside variables and functions that the formulas name, if they differ from the fit's.

        Returns
        -------
        DataFrame
            A line for each row, with the columns `estimate`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survreg("Surv(time, status) ~ 1", ss.datasets.load("colon").query("etype == 1"), cure="~ rx")
        >>> fit.cured_interval({"rx": ["Obs"]}).round(2)
           estimate    se  lower  upper
        0      0.42  0.03   0.37   0.48
        """
        return predictions.cured_table(self, self._rows_of(newdata, env), level)

    def all_cause_curves(
        self,
        newdata: Data,
        *,
        ratetable: Data,
        unit: str | None = None,
        rmap: Mapping[str, str] | None = None,
        env: Env = None,
    ) -> SurvivalCurves:
        """For a fit with `bhazard`, the curves of death from any cause: relative survival times the population's.

        Parameters
        ----------
        newdata : DataFrame
            A frame or a dict of columns, with those that place each row in the life table at time 0.
        ratetable : DataFrame
            The life table, as in `survexp`. It counts as known, and adds nothing to the standard errors.
        unit : {"days", "weeks", "months", "years"}
            That of the response.
        rmap : mapping, optional
            As in `survexp`.
        env : mapping, optional
            Outside variables and functions that the formulas or `rmap` name.

        Returns
        -------
        SurvivalCurves

        Examples
        --------
        >>> import survstat as ss
        >>> life = {"age": [0, 60, 80], "rate": [0.005, 0.02, 0.12]}
        >>> lung = ss.datasets.load("lung")
        >>> rate = ss.survexp("time ~ 1", lung, ratetable=life, unit="days", method="individual.rate")
        >>> fit = ss.survreg("Surv(time, status) ~ 1", lung, bhazard=rate)
        >>> fit.all_cause_curves({"age": [50, 85]}, ratetable=life, unit="days").survival(365).round(2).tolist()
        [[0.44], [0.39]]
        """
        if not self._excess:
            raise InputError("the curves of a fit without bhazard already count every death: use curves()")
        if not self._entry.distribution.positive:
            raise InputError(f"all-cause curves begin at time 0, but dist={self.dist!r} has negative times")
        newdata = collected(newdata)
        return AllCauseCurves(self.curves(newdata, env=env), background_of(newdata, ratetable, rmap, unit, env))

    def weibull_parameters(self, level: float = 0.95) -> pd.DataFrame:
        """A Weibull fit's shape, and its characteristic life: the time by which 63.2% have failed.

        The life is at the means of the formula's columns. For other rows it is the "response" of `predict`.

        Parameters
        ----------
        level : float
            The coverage of the intervals, which are symmetric in the logarithm.

        Returns
        -------
        DataFrame
            A line for each stratum's shape and one for the life, with `estimate`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> ss.survreg("Surv(time, status) ~ 1", ss.datasets.load("lung")).weibull_parameters().round(1)
                             estimate    se  lower  upper
        shape                     1.3   0.1    1.2    1.5
        characteristic life     417.8  24.7  372.0  469.1
        """
        return weibull_parameters(self, level).frame()

    @contextmanager
    def _likelihood(self) -> Iterator[Likelihood]:
        rows = self._rows("a profile likelihood")
        layout = self._layout(rows)
        with ThreadPool() as pool:
            yield SurvregProblem.of(self._entry, rows, layout, pool).likelihood(layout)

    def _nested_logliks(self) -> list[tuple[float, float]]:
        rows = self._rows("anova")
        layout = self._layout(rows)
        place = int(self.design.intercept)  # of the formula's columns among the components
        results = []
        with ThreadPool() as pool:
            problem = SurvregProblem.of(self._entry, rows, layout, pool)
            for width in self.design.layout.starts[:-1]:
                components = list(layout.components)
                if width:
                    components[place] = replace(components[place], size=width, x=rows.matrix.select(np.arange(width)))
                else:
                    del components[place]
                penalty = self.design.penalty.before(width).shifted(self._columns.start)
                nested = problem.solve(replace(layout, components=components), penalty=penalty).fit
                results.append((nested.loglik, nested.df))
        return [*results, (self.loglik, self.df)]

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        check_saved(self)
