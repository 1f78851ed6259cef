"""A fitted MTLR model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat.arguments import flag, number, numbers, whole
from survstat.curves.base import SurvivalCurves, check_cells
from survstat.formula import Design
from survstat.models.base import Fit
from survstat.models.mtlr import display
from survstat.models.mtlr.bins import encode
from survstat.models.mtlr.predictor import Predictor
from survstat.models.rows import Rows
from survstat.optimize.features import Moments
from survstat.report import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MTLRFit(Fit):
    """What `mtlr` returns.

    Attributes:
        time_points: The upper ends of the time bins. One more bin is open.
        C1: The strength of the ridge penalty.
        loglik: The log-likelihood at the fit, without the penalty, summed with the case weights.
        iterations: The iterations of L-BFGS-B.
    """

    kind: ClassVar[str] = "mtlr"

    time_points: np.ndarray
    C1: float
    normalize: bool
    r_compatible: bool
    lower: float
    upper: float
    loglik: float
    iterations: int
    _weights: np.ndarray  # (1 + features) x time points
    _moments: Moments

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.time_points, self._weights, self._moments, self.normalize, self.causes)

    @property
    def _features(self) -> list[str]:
        return ["`Bias`" if name == "Bias" else name for name in self.design.names]

    def _by_cause(self, times: np.ndarray) -> pd.Index:
        if len(self.causes) < 2:
            return pd.Index(times, name="time")
        return pd.MultiIndex.from_product([self.causes, times], names=["cause", "time"])

    @property
    def weight_matrix(self) -> pd.DataFrame:
        """A row for each time point (of each cause); the column `Bias`, then one for each feature."""
        return pd.DataFrame(self._weights.T, self._by_cause(self.time_points), ["Bias", *self._features], copy=True)

    @property
    def scale(self) -> pd.DataFrame | None:
        """The `center` and `sd` that each feature was normalised by, or None without `normalize`."""
        if not self.normalize:
            return None
        return pd.DataFrame({"center": self._moments.mean, "sd": self._moments.sd}, self._features)

    @property
    def x(self) -> pd.DataFrame:
        """The features of the rows used, as the weights see them: normalised, unless `normalize` is off."""
        rows = self._rows("x")
        return pd.DataFrame(self._moments.features(rows.x, self.normalize), rows.index, self._features, copy=False)

    @property
    def y(self) -> pd.DataFrame:
        """The response as R encodes it: a row for each bin, labelled by its upper end, and a column for each row used.

        An event has 1 from its bin on. A censored row has the share of each bin in which its event may lie. Any
        cause counts as an event.
        """
        rows = self._rows("y")
        check_cells(self.n, len(self.time_points) + 1)
        y = encode(rows.y, self.time_points, self.r_compatible).shares()
        exact = rows.y.lower == rows.y.upper
        y[:, exact] = y[:, exact].cumsum(axis=0)
        return pd.DataFrame(y, pd.Index(np.append(self.time_points, np.inf), name="time"), rows.index, copy=False)

    @property
    def influence(self) -> pd.Series:
        """For each feature, its absolute weights summed over time, per standard deviation of the feature."""
        return pd.Series(self._influence(), self._features, name="influence")

    def _influence(self) -> np.ndarray:
        return np.abs(self._weights[1:]).sum(axis=1) * (1.0 if self.normalize else self._moments.sd)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        return self._predictor.curves(rows.x, rows.index)

    def _risk(self, rows: Rows) -> np.ndarray:
        """The time lost before the last time point. Unlike the mean time, it owes nothing to extrapolation."""
        return self.time_points[-1] - self._curves(rows).rmst(self.time_points[-1])

    def summary(self, numfeatures: int = 20) -> Summary:
        """Describe the fit and its `numfeatures` most influential features. `.features` has them all, as numbers."""
        return display.summarise(self, whole("numfeatures", numfeatures, least=0))

    def plot(  # type: ignore[override]
        self,
        ax: Axes | None = None,
        numfeatures: int = 5,
        featurenames: str | Sequence[str] | None = None,
        cause: object = None,
    ) -> Axes:
        """Draw the weights over time, of `featurenames` or else of the `numfeatures` most influential features.

        With competing risks they are those of one `cause`, by default the first.
        """
        from survstat.plots.mtlr import plot_weights

        return plot_weights(self, ax, numfeatures, featurenames, cause)

    def __repr__(self) -> str:
        return display.as_r_prints(self)

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values = {name: getattr(self, name) for name in ("C1", "normalize", "r_compatible", "loglik", "iterations")}
        arrays = {
            "time_points": self.time_points,
            "weights": self._weights,
            "bounds": np.array([self.lower, self.upper]),
        }
        return values, arrays | {"mean": self._moments.mean, "sd": self._moments.sd}

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        points, sd = (numbers(name, arrays[name], least=0) for name in ("time_points", "sd"))
        weights, mean = (numbers(name, arrays[name]) for name in ("weights", "mean"))
        p, causes = len(design.names), max(len(design.status_coding.levels) - 1, 1)
        if points.ndim != 1 or not points.any() or (np.diff(points) <= 0).any():
            raise ValueError("its time points do not rise")
        if (weights.shape, mean.shape, sd.shape) != ((p + 1, len(points) * causes), (p,), (p,)):
            raise ValueError("its arrays do not match its formula")
        lower, upper = map(float, arrays["bounds"])
        return {
            **{name: number(name, values[name]) for name in ("C1", "loglik")},
            **{name: flag(name, values[name]) for name in ("normalize", "r_compatible")},
            "iterations": whole("iterations", values["iterations"], least=0),
            "time_points": points,
            "lower": lower,
            "upper": upper,
            "_weights": weights,
            "_moments": Moments(mean, sd),
        }
