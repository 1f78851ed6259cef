"""The one object through which every model predicts.

Its estimates are in `values.py` and their errors in `intervals.py`. `interface.py` has the methods that all rest on.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.curves.intervals import CurveIntervals

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


class SurvivalCurves(CurveIntervals):
    """One survival curve S(t) = P(T > t) for each row, evaluated on demand. `Fit.curves` returns it.

    Times may be numbers or timedeltas (days). `curves[i]`, `curves[a:b]` and `curves[positions or mask]` pick rows.
    A row with missing data gives NaN.

    Attributes
    ----------
    index : pandas.Index
        The labels of the rows.
    times : ndarray
        The times at which the curves bend or step, or else a grid that spans the data.
    steps : bool
        Whether the curves fall in steps.
    causes : tuple of str
        With competing risks, their names. S is then the chance of having had none of them.
    subdistribution : bool
        Whether the curves know only one of the causes. S is then 1 less its incidence.

    See Also
    --------
    Fit.predict : The same predictions as tables.
    bootstrap_curves : Bands for the curves of any model.

    References
    ----------
    Klein, J. P. and Moeschberger, M. L. (2003). Survival Analysis: Techniques for Censored and Truncated Data,
    2nd edition. Springer.

    Woodruff, R. S. (1952). Confidence intervals for medians and other position measures. Journal of the American
    Statistical Association, 47, 635-646.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> curves = ss.coxph("Surv(time, status) ~ age + sex", lung).curves(lung[:3])
    >>> curves
    <SurvivalCurves: 3 rows, times 0 to 1022>
    >>> curves.index.tolist(), curves.times[:3].tolist(), curves.steps, curves.causes, curves.subdistribution
    ([0, 1, 2], [0.0, 5.0, 11.0], True, (), False)
    >>> curves[1:].survival([180, 365]).shape
    (2, 2)
    """

    def conditional(self, t0: ArrayLike) -> SurvivalCurves:
        """The curves given survival to `t0`, on the same clock.

        Being forecasts, they go on past the estimated curve at the hazard of its last stretch, even if it has steps.

        Parameters
        ----------
        t0 : array-like
            One time, or one for each row.

        Returns
        -------
        SurvivalCurves
            S(t) / S(t0), which is NaN where S(t0) is 0.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.conditional(180).survival(365).round(2).tolist()
        [[0.54], [0.69]]
        """
        from survstat.curves.conditional import ConditionalCurves

        return ConditionalCurves(self._continued(), self._each("t0", t0))

    def to_frame(self, times: ArrayLike | None = None) -> pd.DataFrame:
        """S(t) as a table, in the layout of `Fit.predict`.

        Parameters
        ----------
        times : array-like, optional
            By default, the curves' own `times`.

        Returns
        -------
        DataFrame
            A row for each time, and a column for each curve.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.to_frame([180, 365]).round(2).loc[365].tolist()
        [0.36, 0.55]
        """
        at = self._shared("times", self.times if times is None else times)
        table = pd.DataFrame(self._survival(at), pd.Index(at[:, 0], name="time"), self.index, copy=False)
        table.attrs["steps"] = self.steps  # tells plots and metrics how to join the points
        return table

    def plot(self, ax: Axes | None = None, index: ArrayLike | slice | None = None, **options: Any) -> Axes:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        index : int, array-like or slice, optional
            The curves to draw, by position. By default all, or 500 spread evenly if there are more.
        **options : dict
            Those of `plotcurves`, such as `conf_int`, `color` and `xlim`.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> len(curves.plot(conf_int=True).lines)
        2
        """
        from survstat.plots.curves import plotcurves

        return plotcurves(self, index, ax=ax, **options)

    def plot_incidence(
        self, ax: Axes | None = None, index: int = 0, *, stacked: bool = True, conf_int: bool | float = False
    ) -> Axes:
        """Draw each cause's incidence for one row.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        index : int
            The position of the row.
        stacked : bool
            Whether to stack the causes, so that the top is the incidence of any event.
        conf_int : bool or float
            Whether to draw them apart and shade their 95% bands, or the level of those.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"time": [1, 2, 3, 4, 5], "cause": ["relapse", "death", "none", "relapse", "none"]}
        >>> curves = ss.survfit("Surv(time, factor(cause)) ~ 1", data).curves()[0]
        >>> curves.plot_incidence().get_ylabel()
        'Cumulative incidence'
        """
        from survstat.plots.incidence import plot_incidence

        return plot_incidence(self, ax, index, stacked, conf_int)

    def __getitem__(self, rows: int | slice | ArrayLike) -> SurvivalCurves:
        if isinstance(rows, slice):
            return self._take(rows)
        picked = np.atleast_1d(np.asarray(rows))
        if picked.ndim > 1 or (picked.size and picked.dtype.kind not in "biu"):
            raise InputError("curves are picked by position: with a whole number, a slice, positions or a mask")
        if picked.dtype == bool and len(picked) != len(self):
            raise InputError(f"the mask has {len(picked):,} values, but there are {len(self):,} curves")
        return self._take(picked if picked.size else picked.astype(int))

    def __iter__(self) -> Iterator[SurvivalCurves]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"<SurvivalCurves: {len(self):,} rows, times {self.times[0]:g} to {self.times[-1]:g}>"
