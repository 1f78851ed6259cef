"""A fitted MTLR model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, whole
from survstat._util.report import Summary
from survstat._util.shards import Shards
from survstat._util.threads import ThreadPool
from survstat.curves.arguments import check_cells
from survstat.curves.base import SurvivalCurves
from survstat.curves.deviations import NoCovarianceError
from survstat.data.rows import Rows
from survstat.linear.standardise import Moments
from survstat.models.mtlr import display
from survstat.models.mtlr.bins import encode
from survstat.models.mtlr.covariance import saved_cells
from survstat.models.mtlr.inference import Tuning, Uncertainty
from survstat.models.mtlr.predictor import Predictor
from survstat.results.codecs import Array, Derived, Flag, Nullable, Number, Part, Whole
from survstat.results.fit import Fit
from survstat.results.hypotheses import wald_limits
from survstat.results.saving import Reader, require, saved, stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SELF_TUNED_FORMAT = 3
_MOVE_ERRORS_FORMAT = 4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MTLRFit(Fit):
    """What `mtlr` returns.

    Attributes
    ----------
    time_points : ndarray
        The upper ends of the time bins. One more bin is open.
    C1 : float or None
        The strength of the ridge penalty, or None for a fit that tuned itself.
    edf : float or None
        A self-tuned fit's effective degrees of freedom, without the biases.
    loglik : float
        The log-likelihood at the fit, without the penalty, summed with the case weights.
    iterations : int
        The iterations of L-BFGS-B.

    See Also
    --------
    mtlr : Makes one.
    Fit : Its predictions, curves and saving.

    Notes
    -----
    In `weight_matrix`, a positive weight at time t moves probability from after t to before it. A bias at its bound
    marks a bin that has no probability, and is no failure to converge. A self-tuned fit's curves are the same with and
    without `normalize`, unless a bound is reached. "risk" is the expected time lost before the last time point.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.mtlr("Surv(time, status) ~ age + sex", ss.datasets.load("lung"), time_points=[180, 365, 730])
    >>> fit.weight_matrix.columns.tolist()
    ['Bias', 'age', 'sex']
    >>> fit.influence.idxmax()
    'sex'
    >>> fit.scale.loc["age"].round().tolist()
    [62.0, 9.0]
    >>> fit.x.shape, fit.y.shape
    ((228, 2), (4, 228))
    """

    kind: ClassVar[str] = "mtlr"

    time_points: np.ndarray = field(metadata=saved(Array(None, least=0, order="rising")))
    C1: float | None = field(metadata=saved(Nullable(Number())))
    edf: float | None = field(metadata=saved(Number(), absent=None))
    normalize: bool = field(metadata=saved(Flag()))
    r_compatible: bool = field(metadata=saved(Flag()))
    lower: float = field(metadata=saved(Derived(lambda file: float(file["_bounds"][0]))))
    upper: float = field(metadata=saved(Derived(lambda file: float(file["_bounds"][1]))))
    loglik: float = field(metadata=saved(Number()))
    iterations: int = field(metadata=saved(Whole()))
    _weights: np.ndarray = field(metadata=saved(Array("columns + 1", lambda file: saved_cells(file) - 1)))
    _moments: Moments = field(
        metadata=saved(Part(Moments, {"mean": Array("columns"), "sd": Array("columns", least=0)}))
    )
    _tuning: Tuning | None = None
    _n_jobs: int | None = None

    @stored(Part(Uncertainty), absent=None)
    def _uncertainty(self) -> Uncertainty | None:
        if self._tuning is None:
            return None
        rows = Shards(self._rows("inference"))
        with ThreadPool(self._n_jobs) as thread_pool:
            return self._tuning.infer(rows, self.design, self._predictor, self._moments, thread_pool)

    @property
    def _inference(self) -> Uncertainty:
        if self._uncertainty is None:
            raise NoCovarianceError(
                "a fit with a number for C1 has no standard errors, since that penalty's bias is unknown: "
                "leave C1 out, or use bootstrap_curves"
            )
        return self._uncertainty

    def _get_inference(self) -> Uncertainty:
        """`_inference` as a method, which curves can hold and pickle without working it out."""
        return self._inference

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
        return self._predictor.curves(rows.x, self.r_compatible, rows.index, self._get_inference)

    def _risk(self, rows: Rows) -> np.ndarray:
        """The time lost before the last time point. Unlike the mean time, it owes nothing to extrapolation."""
        return self.time_points[-1] - self._curves(rows).rmst(self.time_points[-1])

    def effects(self, level: float = 0.95) -> pd.DataFrame:
        """Each feature's log hazard ratio over time, with its pointwise confidence band. It needs a self-tuned fit.

        The ratio is for a rise of one standard deviation or, in a feature with two values, from the lower to the
        higher. It is that of a row that is typical of those at risk at each time.

        Parameters
        ----------
        level : float
            The confidence level of the band.

        Returns
        -------
        pandas.DataFrame
            A row for each feature, cause (if they compete) and time, with `estimate`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.mtlr("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> bool((fit.effects().loc["sex", "estimate"] < 0).all())
        True
        """
        effects = self._inference.effects
        labels = {"feature": self._features, "cause": self.causes, "time": effects.times}
        if len(self.causes) < 2:
            del labels["cause"]
        estimate = effects.estimates.ravel()
        error = effects.errors.ravel()
        lower, upper, _ = wald_limits(estimate, error, level)
        table = {"estimate": estimate, "se": error, "lower": lower, "upper": upper}
        return pd.DataFrame(table, pd.MultiIndex.from_product(list(labels.values()), names=list(labels)), copy=True)

    def summary(self, numfeatures: int = 20) -> Summary:
        """Describe the fit and its largest terms or, with a number for C1, its most influential features.

        Parameters
        ----------
        numfeatures : int
            How many to show.

        Returns
        -------
        Summary
            Its `features` has all the features as numbers, and for a self-tuned fit its `terms` has all the terms.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.mtlr("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.summary().terms.index.tolist()
        ['sex', 'age']
        """
        return display.summarise(self, whole("numfeatures", numfeatures, least=0))

    def plot(  # type: ignore[override]
        self,
        ax: Axes | None = None,
        numfeatures: int = 5,
        featurenames: str | Sequence[str] | None = None,
        cause: object = None,
        *,
        type: str | None = None,
        conf_int: bool | float = True,
    ) -> Axes:
        """Draw the effects or the weights of some features over time.

        By default each term of `s`, `rcs` or `nsk` has a panel above those, with survival along its variable.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.
        numfeatures : int
            How many of the most influential features to draw.
        featurenames : str or list of str, optional
            The features to draw instead, or the label of one spline.
        cause : str, optional
            With competing risks, the one to draw; by default the first.
        type : {"effects", "weights"}, optional
            The log hazard ratios of `effects`, or the columns of `weight_matrix`. By default it is the effects,
            unless the fit has a number for C1 or `featurenames` has "Bias".
        conf_int : bool or float
            Whether to shade the effects' 95% confidence bands, or their level.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.mtlr("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> ax = fit.plot(featurenames="sex")
        """
        from survstat.plots.mtlr import plot_features

        type = None if type is None else choice("type", type, ("effects", "weights"))
        return plot_features(self, ax, numfeatures, featurenames, cause, type, conf_int)

    def __repr__(self) -> str:
        return display.as_r_prints(self)

    @property
    def _format_version(self) -> int:
        if self.C1 is not None:
            return 1
        return _SELF_TUNED_FORMAT if self._inference.lack_of_fit.move_errors is None else _MOVE_ERRORS_FORMAT

    @stored(Array(2, infinite=True))
    def _bounds(self) -> np.ndarray:
        return np.array([self.lower, self.upper])

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(self.time_points.any(), "it has no time point above 0")
        self_tuned = self.C1 is None
        require(not (self_tuned and self.r_compatible), "it has R's bins without R's penalty")
        require(self_tuned == (self.edf is not None) == (self._uncertainty is not None), "its penalty is unclear")
