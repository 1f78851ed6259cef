"""The methods of a fit that ask what its variables do to its predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from survstat._util.arguments import as_list
from survstat.data.table import Table
from survstat.data.types import Data, PerRow
from survstat.formula.parts import refuse_new_levels
from survstat.results.partial_dependence import partial_dependence

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from survstat.results.fit import Env, Fit


class VariableEffects:
    """A part of `Fit`. Its methods set a variable to chosen values, so even a learner refuses a level that is new."""

    @property
    def _fit(self) -> Fit:
        return cast("Fit", self)

    def plot_effect(
        self,
        variable: str,
        data: Data,
        values: ArrayLike | None = None,
        *,
        conf_int: bool | float = False,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the curves as one variable varies, with the others at their median or commonest value.

        Parameters
        ----------
        variable : str
            A column that the formula uses.
        data : DataFrame or dict of columns
            The training data, or one row that sets the other variables.
        values : array-like, optional
            The values to show. By default, up to six levels, or else five quantiles of `data`.
        conf_int : bool or float
            Whether to shade 95% confidence bands, or their level.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> ax = ss.coxph("Surv(time, status) ~ age + sex", lung).plot_effect("age", lung, [50, 70])
        >>> [line.get_label() for line in ax.lines]
        ['50', '70']
        """
        from survstat.plots.effect import plot_effect

        if values is not None:
            refuse_new_levels(self._fit.design, Table({variable: as_list(values)}, "values"))
        return plot_effect(self._fit, variable, data, values, conf_int, ax)

    def contrast(
        self,
        a: Data,
        b: Data,
        data: Data | None = None,
        *,
        times: ArrayLike | None = None,
        level: float = 0.95,
        n_boot: int = 200,
        seed: int | None = 0,
        n_jobs: int | None = None,
        verbose: bool | None = False,
        env: Env = None,
    ) -> pd.DataFrame:
        """The ratio of each row of `a` to that of `b`, with its interval, through any splines and interactions.

        A regression gives its own ratio, such as that of hazards or of times. Any other fit gives the ratio of the
        cumulative hazards at `times`. The errors are the delta method's, or without a covariance, the bootstrap's.

        Parameters
        ----------
        a, b : dict or DataFrame
            The values to compare. Single values and single rows are recycled. A variable that only one gives has that
            value in both. One that neither gives is held equal.
        data : DataFrame, optional
            The rows that the model was fitted to, which the bootstrap needs. If the ratio depends on a variable that is
            left out, they also give its median or commonest level, which the result's ``attrs["held"]`` records.
        times : array-like, optional
            Where to take a ratio that changes with time; by default at the median of the event times. Given these, a
            regression too compares cumulative hazards, as it must across strata; but with `tt()` it compares hazards.
        level : float
            The coverage of the intervals.
        n_boot, seed, n_jobs, verbose : optional
            As in `bootstrap_curves`, for a fit that has no covariance. ``n_boot=0`` gives its estimates alone.
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.

        Returns
        -------
        DataFrame
            A row for each of the longer of `a` and `b`, and within it for any `transition` or `cause`, and `time`.
            `estimate` is the log ratio and `se` its error; `lower` and `upper` are the limits of `ratio`; `p` tests
            that it is 1. ``attrs["ratio_name"]`` says which it is. A model of differences, such as Gaussian
            `survreg`, has no `ratio`, and the limits are those of `estimate`. What the data cannot estimate is NaN.

        See Also
        --------
        plot_ratio : Draws it along a variable.
        standardize : Differences of risk, averaged over a population.

        References
        ----------
        Harrell, F. E. (2015). Regression Modeling Strategies, 2nd edition, chapter 20. Springer.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ sex * ns(age, df = 2)", ss.datasets.load("lung"))
        >>> fit.contrast({"sex": 2, "age": [50, 70]}, {"sex": 1})[["ratio", "lower", "upper"]].round(2)
           ratio  lower  upper
        0   0.61   0.33   1.14
        1   0.55   0.36   0.86
        """
        from survstat.effects.contrast import contrast

        for name, side in {"a": a, "b": b}.items():
            refuse_new_levels(self._fit.design, Table(side, name), env)
        bootstrap = {"n_boot": n_boot, "seed": seed, "n_jobs": n_jobs, "verbose": verbose}
        return contrast(self._fit, a, b, times=times, level=level, data=data, env=env, **bootstrap)

    def plot_ratio(
        self,
        variable: str,
        data: Data,
        reference: Any = None,
        *,
        of: str | None = None,
        by: str | None = None,
        values: ArrayLike | None = None,
        level: float = 0.95,
        ax: Axes | None = None,
        **options: Any,
    ) -> Axes:
        """Draw the `contrast` of each value of a variable against a reference, with its pointwise band.

        Parameters
        ----------
        variable : str
            The column along the horizontal axis. A categorical one gets points with intervals.
        data : DataFrame
            The training data. Other variables that matter are at their median or commonest level, as the title says.
        reference : optional
            The value at which the ratio is 1. By default it is the median, or the reference level.
        of : str, optional
            Draw instead the effect of this column, such as a treatment, as it changes along `variable`: that of each
            level against `reference`, or for a number, of the upper quartile against the lower.
        by : str, optional
            A column with a line for each of its levels, or its quartiles.
        values : array-like, optional
            Those of `variable`. By default, its levels, or from its 1st to its 99th percentile.
        level : float
            The coverage of the band.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        **options
            Those of `contrast`, such as `times`, each of which gets a line.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ sex * rcs(age, 3)", lung)
        >>> fit.plot_ratio("age", lung, reference=60, by="sex").get_title("left")
        'Against age = 60'
        >>> fit.plot_ratio("age", lung, of="sex").get_ylabel()
        'Hazard ratio (95% CI)'
        """
        from survstat.plots.ratio_curves import plot_ratio

        return plot_ratio(
            self._fit,
            self.contrast,
            variable,
            data,
            reference,
            of=of,
            by=by,
            values=values,
            level=level,
            ax=ax,
            **options,
        )

    def partial_dependence(
        self,
        variable: str,
        data: Data | None = None,
        values: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        cause: str | int | None = None,
        weights: PerRow | None = None,
        env: Env = None,
    ) -> pd.DataFrame:
        """The mean prediction over rows, with `variable` set to each of `values` in all of them.

        Parameters
        ----------
        variable : str
            A column that the formula uses.
        data : DataFrame, optional
            The rows to average over. By default they are the training rows, which will do for a variable that is in
            the formula only as itself. Of more than 500, some that span their predictions stand for all.
        values : array-like, optional
            By default the levels, or up to 30 quantiles.
        times : array-like, optional
            Where to evaluate survival.
        cause : str, optional
            With competing risks and `times`, the cause whose incidence to give in place of survival.
        weights : str or array-like, optional
            Those of the rows of `data`. By default, the fit's own column of weights, if `data` has it.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        DataFrame
            A row for each value, and a column for each of `times`. Without those it has one column, the mean risk.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ karno + celltype", ss.datasets.load("veteran"))
        >>> fit.partial_dependence("karno", values=[30, 80], times=[100])[100].round(1).tolist()
        [0.1, 0.6]
        """
        return partial_dependence(self._fit, variable, data, values, times, cause, weights, env)

    def plot_partial(
        self,
        variable: str,
        data: Data | None = None,
        values: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        cause: str | int | None = None,
        weights: PerRow | None = None,
        env: Env = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the partial dependence on a variable.

        Parameters
        ----------
        variable, data, values, times, cause, weights, env
            As for `partial_dependence`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ karno + celltype", ss.datasets.load("veteran"))
        >>> ax = fit.plot_partial("karno", times=[30, 100])
        """
        from survstat.plots.learned import plot_partial

        table = self.partial_dependence(variable, data, values, times=times, cause=cause, weights=weights, env=env)
        return plot_partial(table, ax, cause)
