"""A fitted parametric model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag
from survstat._util.errors import InputError
from survstat._util.report import Summary
from survstat._util.threads import ThreadPool
from survstat.curves import SurvivalCurves
from survstat.curves.all_cause import AllCauseCurves
from survstat.curves.bands import normal_quantile
from survstat.data.table import collected
from survstat.models.population.life_table import background_of
from survstat.models.survreg import predictions
from survstat.models.survreg.base import ParametricFit
from survstat.models.survreg.display import summarise
from survstat.models.survreg.problem import SurvregProblem
from survstat.models.survreg.reliability import weibull_parameters
from survstat.models.survreg.residuals import RESIDUALS, residuals
from survstat.models.survreg.saved import check_saved
from survstat.results.codecs import Number, Whole
from survstat.results.fit import Env, lazy_on_dask
from survstat.results.hypotheses import ChiSquare
from survstat.results.lazy import Lazy
from survstat.results.saving import Reader, stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from survstat.data.types import Data


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurvregFit(ParametricFit):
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
            A column of `data` whose values make the groups. By default the groups are the distinct rows of
            covariates and strata if there are at most six, or else the strata.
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

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        check_saved(self)
