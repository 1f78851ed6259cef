"""A fitted semiparametric accelerated failure time model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice
from survstat._util.report import Summary
from survstat.curves.accelerated import AcceleratedCurves, check_residual_curve
from survstat.data.rows import Rows
from survstat.losses.buckley_james import Imputation
from survstat.results.codecs import Array, Number, Text, Whole
from survstat.results.regression import RegressionFit
from survstat.results.saving import Reader, require, saved
from survstat.results.summary import regression_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLE = "Semiparametric accelerated failure time model"
_MEANING = "exp(coef) is a time ratio. Above 1, events come later."
METHODS = {"gehan": "Gehan's rank estimator", "buckley-james": "Buckley-James least squares"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AFTRankFit(RegressionFit):
    """What `aftrank` returns. There is no intercept: the residuals' curve holds the level. `loglik` is None.

    `predict` also takes `type="lp"`: x'b plus any offset, which is higher for a later event.

    Attributes
    ----------
    coef, se : Series
        The changes in log time, and their standard errors.
    method : {"gehan", "buckley-james"}
        The estimator.
    cycle : int
        How many Buckley-James iterates were averaged; 1 if they reached a fixed point.

    See Also
    --------
    aftrank : Makes one.

    Notes
    -----
    "risk" is minus "lp", centred. Each row's curve has its own steps, so by default `predict` gives curves at 201 even
    times up to the last training time.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.aftrank("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"))
    >>> fit.method, fit.ratio_name
    ('gehan', 'time ratio')
    >>> fit.curves({"age": [60, 60], "sex": [1, 1], "ph.ecog": [0, 2]}).median().round()
    array([394., 176.])
    """

    kind: ClassVar[str] = "aftrank"
    _own_types: ClassVar[tuple[str, ...]] = ("lp",)
    _has_likelihood: ClassVar[bool] = False

    method: str = field(metadata=saved(Text(METHODS)))
    cycle: int = field(metadata=saved(Whole(least=1)))
    # The mean linear predictor.
    _centre: float = field(metadata=saved(Number()))
    # The log times at which the curve of a row with that predictor falls or ends, and its heights there.
    _residuals: np.ndarray = field(metadata=saved(Array("steps")))
    _survival: np.ndarray = field(metadata=saved(Array("steps")))
    _last_time: float = field(metadata=saved(Number(least=1e-100)))

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is."""
        return "time ratio"

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients, with time ratios and their intervals, the Wald test and the concordance.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX, and `.coefficients` has the table as numbers.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.aftrank("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"))
        >>> fit.summary().coefficients.loc["sex", ["ratio_lower", "ratio_upper"]].round(1).tolist()
        [1.2, 2.1]
        """
        return self._summary(level)

    def __repr__(self) -> str:
        return self._summary(None).as_text()

    def _summary(self, level: float | None) -> Summary:
        facts = self._facts() | {"Method": METHODS[self.method]}
        if self.cycle > 1:
            facts["Method"] += f", averaged over {self.cycle} recurring iterates"
        if not self.converged:
            facts["Converged"] = "no"
        return regression_summary(
            self.inference,
            _TITLE,
            facts,
            level=level,
            tests={"Wald test": self.wald_test()} if self.df else None,
            concordance=self.concordance if self.df and level is not None else None,
            references=self.design.references,
            meaning=[_MEANING] if self._names else [],
        )

    def plot(self, ax: Axes | None = None, level: float = 0.95, *, term: str | None = None) -> Axes:
        """Draw a forest plot of the time ratios, or the curve of a model that has none.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on.
        level : float
            The coverage of the intervals.
        term : str, optional
            A spline to draw alone, by its label or its variable.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ax = ss.aftrank("Surv(time, status) ~ age + sex", ss.datasets.load("lung")).plot()
        """
        if self._names or term is not None:
            return super().plot(ax, level, term=term)
        curve = AcceleratedCurves(self._residuals, self._survival, np.zeros(1), pd.RangeIndex(1), self._last_time)
        return curve.plot(ax, remove_legend=True)

    def _linear(self, rows: Rows) -> np.ndarray:
        scores = rows.matrix.matvec(np.nan_to_num(self._parameters))
        return scores if rows.offset is None else scores + rows.offset

    def _risk(self, rows: Rows) -> np.ndarray:
        return self._centre - self._linear(rows)

    def _curves(self, rows: Rows) -> AcceleratedCurves:
        return AcceleratedCurves(self._residuals, self._survival, -self._risk(rows), rows.index, self._last_time)

    def _predict_own(self, rows: Rows, type: str) -> pd.Series:
        return pd.Series(self._linear(rows), rows.index, name=type)

    def residuals(self, type: str = "log") -> pd.Series:
        """Residuals of the rows used.

        Parameters
        ----------
        type : {"log", "imputed"}
            "log" is log time less the linear predictor, and is censored where the time is. "imputed" replaces the
            censored ones by their expectations, and centres them all.

        Returns
        -------
        Series

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.aftrank("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> bool(abs(fit.residuals("imputed").mean()) < 1e-9)
        True
        """
        type = choice("type", type, ("log", "imputed"))
        rows = self._rows("residuals")
        values = np.log(rows.y.time) - self._linear(rows)
        if type == "imputed":
            values = Imputation(values + self._centre, rows.y.event, rows.weights).residuals
            values -= np.average(values, weights=rows.weights)
        return pd.Series(values, rows.index, name=type)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        matches = self._names == tuple(self.design.names) and not np.isinf(self._parameters).any()
        require(matches, "its coefficients do not match its formula")
        check_residual_curve(self._residuals, self._survival)
