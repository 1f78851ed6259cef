"""A fitted semiparametric accelerated failure time model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, number, whole
from survstat._util.report import Summary
from survstat.curves.accelerated import AcceleratedCurves, check_residual_curve
from survstat.formula import Design
from survstat.losses.buckley_james import Imputation
from survstat.results.regression import RegressionFit
from survstat.results.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METHODS = {"gehan": "Gehan's rank estimator", "buckley-james": "Buckley-James least squares"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AFTRankFit(RegressionFit):
    """What `aftrank` returns. There is no intercept: the residuals' curve holds the level. `loglik` is None.

    `predict` also takes `type="lp"`: x'b plus any offset, which is higher for a later event.

    Attributes:
        method: "gehan" or "buckley-james".
        cycle: How many Buckley-James iterates were averaged; 1 if they reached a fixed point.
    """

    kind: ClassVar[str] = "aftrank"
    _own_types: ClassVar[tuple[str, ...]] = ("lp",)
    _has_likelihood: ClassVar[bool] = False

    method: str
    cycle: int
    _centre: float  # the mean linear predictor
    _residuals: np.ndarray  # the log times at which the curve of a row with that predictor falls or ends
    _survival: np.ndarray
    _last_time: float

    @property
    def ratio_name(self) -> str:
        return "time ratio"

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients, with time ratios and their intervals. `.coefficients` has them as numbers."""
        return self._summary(level)

    def __repr__(self) -> str:
        return self._summary(None).as_text()

    def _summary(self, level: float | None) -> Summary:
        table = self._coefficients() if level is None else self._coefficients(level)
        facts = self._facts() | {"Method": METHODS[self.method]}
        notes = self._coefficient_notes()
        if self.cycle > 1:
            facts["Method"] += f", averaged over {self.cycle} recurring iterates"
        if not self.converged:
            facts["Converged"] = "no"
        if self.df:
            facts["Wald test"] = str(self.wald_test())
            if level is not None:
                facts["Concordance"] = str(self.concordance)
        if self._names:
            notes[0] += " Above 1, events come later."
        else:
            notes.append("Null model: there are no coefficients.")
        cells = [self._coefficient_cells(table, level)]
        return Summary("Semiparametric accelerated failure time model", facts, cells, notes, coefficients=table)

    def plot(self, ax: Axes | None = None, level: float = 0.95) -> Axes:
        """Draw a forest plot of the time ratios, or the curve of a model that has none."""
        if self._names:
            return super().plot(ax, level)
        curve = AcceleratedCurves(self._residuals, self._survival, np.zeros(1), pd.RangeIndex(1), self._last_time)
        return curve.plot(ax, remove_legend=True)

    def _linear(self, rows: Rows) -> np.ndarray:
        scores = rows.x @ np.nan_to_num(self._parameters) + (0.0 if rows.offset is None else rows.offset)
        return np.where(getattr(rows, "complete", True), scores, np.nan)

    def _risk(self, rows: Rows) -> np.ndarray:
        return self._centre - self._linear(rows)

    def _curves(self, rows: Rows) -> AcceleratedCurves:
        return AcceleratedCurves(self._residuals, self._survival, -self._risk(rows), rows.index, self._last_time)

    def _predict_own(self, rows: Rows, type: str) -> pd.Series:
        return pd.Series(self._linear(rows), rows.index, name=type)

    def residuals(self, type: str = "log") -> pd.Series:
        """Residuals of the rows used.

        Args:
            type: "log" is log time less the linear predictor, and is censored where the time is. "imputed" replaces
                the censored ones by their expectations, and centres them all.
        """
        type = choice("type", type, ("log", "imputed"))
        rows = self._rows("residuals")
        values = np.log(rows.y.time) - self._linear(rows)
        if type == "imputed":
            values = Imputation(values + self._centre, rows.y.event, rows.weights).residuals
            values -= np.average(values, weights=rows.weights)
        return pd.Series(values, rows.index, name=type)

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        values |= {"method": self.method, "cycle": self.cycle, "centre": self._centre, "last_time": self._last_time}
        return values, arrays | {"residuals": self._residuals, "survival": self._survival}

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        fields = super()._restore(values, arrays, design)
        residuals = arrays["residuals"]
        survival = arrays["survival"]
        if fields["_names"] != tuple(design.names) or np.isinf(fields["_parameters"]).any():
            raise ValueError("its coefficients do not match its formula")
        check_residual_curve(residuals, survival)
        return fields | {
            "method": choice("method", values["method"], list(METHODS)),
            "cycle": whole("cycle", values["cycle"], least=1),
            "_centre": number("centre", values["centre"]),
            "_residuals": residuals,
            "_survival": survival,
            "_last_time": number("last_time", values["last_time"], least=1e-100),
        }
