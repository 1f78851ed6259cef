"""A path of penalised Cox models, standing at one lambda."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, ClassVar, Self, cast

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, number
from survstat._util.errors import InputError
from survstat._util.report import Sheet, Summary
from survstat.curves import SurvivalCurves
from survstat.data.rows import Rows
from survstat.data.types import Data, PerRow
from survstat.formula.syntax import walk
from survstat.losses.concordance import Concordance
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.models.cox.baseline import Baseline
from survstat.models.cox.net import display
from survstat.models.cox.net.baselines import SavedBaselines, blend
from survstat.models.cox.net.options import TIES
from survstat.models.cox.net.problem import LEAST_ALPHA
from survstat.models.cox.problem import loss_of
from survstat.models.cox.residuals import tabulate
from survstat.results.codecs import Array, Flag, Number, Part, Text
from survstat.results.fit import Env, Fit, lazy_on_dask
from survstat.results.lazy import Transient
from survstat.results.proportional import ProportionalFit
from survstat.results.saving import saved, stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_SAME_LAMBDA = 1e-9  # a lambda within this share of one of the path's is that one, but for rounding
_NO_CONCORDANCE = Concordance(np.nan, np.nan, np.nan, np.nan, np.nan)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoxnetFit(ProportionalFit):
    """What `coxnet` returns: the whole path, and the model at `lam`, which is what predicts and is scored.

    Penalised coefficients have no standard errors, and the curves have no bands.

    Attributes
    ----------
    lambdas : ndarray
        The path's penalties, from the largest down.
    lam : float
        The penalty of `coef`, curves and predictions. `at` gives the fit at another.
    lambda_max : float
        The least lambda that zeroes every penalised coefficient; for ridge, where glmnet's path starts.
    stopped : str
        Why the path ended early: "saturated", "flat" or "unconverged". It is empty if it did not.
    null_loglik : float
        The log partial likelihood with every coefficient at zero.
    alpha, ties, standardize
        As they were given.

    See Also
    --------
    coxnet, coxnet_cv : Make one.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxnet("Surv(time, status) ~ karno + age + trt", ss.datasets.load("veteran"), lambdas=[0.3, 0.1])
    >>> fit.lam, fit.selected, fit.df, round(fit.loglik)
    (0.1, ['karno'], 1, -485)
    >>> fit.coef.round(2).tolist(), fit.penalty_factor.tolist()
    ([-0.03, 0.0, 0.0], [1.0, 1.0, 1.0])
    >>> fit.path.shape, list(fit.table)
    ((2, 3), ['df', 'dev_ratio', 'loglik'])
    """

    kind: ClassVar[str] = "coxnet"

    alpha: float = field(metadata=saved(Number(least=0)))
    ties: str = field(metadata=saved(Text(TIES)))
    standardize: bool = field(metadata=saved(Flag()))
    lambdas: np.ndarray = field(metadata=saved(Array("lambdas", least=0, order="falling", empty=False)))
    lam: float = field(metadata=saved(Number(least=lambda file: file["lambdas"][-1])))
    lambda_max: float = field(metadata=saved(Number(least=0)))
    stopped: str = field(metadata=saved(Text(("", *display.STOPS))))
    null_loglik: float = field(metadata=saved(Number()))
    # The columns that are ever in the model, and their coefficients at each lambda.
    _columns: np.ndarray = field(
        metadata=saved(Array("used", least=0, most="columns - 1", dtype=np.intp, order="rising"))
    )
    _betas: np.ndarray = field(metadata=saved(Array("lambdas", "used")))
    _logliks: np.ndarray = field(metadata=saved(Array("lambdas")))
    _explained: np.ndarray = field(metadata=saved(Array("lambdas")))
    _centre: np.ndarray = field(metadata=saved(Array("columns")))
    _sd: np.ndarray = field(metadata=saved(Array("columns")))
    _factors: np.ndarray = field(metadata=saved(Array("columns", least=0, infinite=True)))
    _offset_mean: float = field(metadata=saved(Number()))

    def at(self, lam: float) -> Self:
        """The same path, standing at another lambda. Nothing is fitted again.

        Parameters
        ----------
        lam : float
            Between two of `lambdas`, the coefficients, `loglik` and the log cumulative hazard are linear in it. It may
            be above them all only if the path starts with every penalised coefficient at zero.

        Returns
        -------
        CoxnetFit

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.coxnet("Surv(time, status) ~ .", veteran, lambdas=[0.3, 0.1])
        >>> fit.at(0.3).selected
        ['karno']
        """
        lam = number("lam", lam, least=0)
        nearest = float(self.lambdas[np.abs(self.lambdas - lam).argmin()])
        if abs(nearest - lam) <= _SAME_LAMBDA * lam:
            lam = nearest
        starts_empty = self.alpha >= LEAST_ALPHA and self.lambdas[0] >= self.lambda_max
        if lam < self.lambdas[-1] or (lam > self.lambdas[0] and not starts_empty):
            span = f"{self.lambdas[0]:.6g} down to {self.lambdas[-1]:.6g}"
            raise InputError(f"lam is {lam:.6g}, but the path runs from {span}: refit with lambdas= that reach it")
        moved = replace(self, lam=lam)
        if self._recipe is not None:
            CoxnetFit._recipe.give(moved, self._recipe.changed(lambdas=[lam], lambda_min_ratio=None))
        if CoxnetFit._loss.is_known(self):
            CoxnetFit._loss.give(moved, self._loss)
        if self._training is None:
            CoxnetFit._saved_baselines.give(moved, self._saved_baselines)
            # A file has the training concordance of only the lambda that it stood at.
            CoxnetFit.concordance.give(moved, self.concordance if lam == self.lam else _NO_CONCORDANCE)
        return moved

    @cached_property
    def _place(self) -> tuple[int, float]:
        """The last of `lambdas` that is not below `lam`, and the share of the way from it to the next."""
        k = int(np.count_nonzero(self.lambdas >= self.lam)) - 1
        if k < 0 or self.lambdas[k] == self.lam:
            return max(k, 0), 0.0
        return k, float((self.lambdas[k] - self.lam) / (self.lambdas[k] - self.lambdas[k + 1]))

    def _here(self, by_lambda: np.ndarray) -> np.ndarray:
        """The value at `lam` of something that has one for each of `lambdas`."""
        k, share = self._place
        return by_lambda[k] + share * (by_lambda[k + 1] - by_lambda[k]) if share else by_lambda[k]

    def _in_full(self, betas: np.ndarray) -> np.ndarray:
        """Coefficients of all the columns, from those of `_columns`."""
        full = np.zeros((*betas.shape[:-1], len(self._centre)))
        full[..., self._columns] = betas
        return full

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients in the data's units, with a row for each lambda."""
        return pd.DataFrame(self._in_full(self._betas), self._index, self.design.names, copy=False)

    @property
    def table(self) -> pd.DataFrame:
        """For each lambda: `df`, the number of non-zero coefficients; `dev_ratio`, the deviance explained; `loglik`."""
        return self._sheet().frame()

    def _sheet(self) -> Sheet:
        df = np.count_nonzero(self._betas, axis=1)
        return Sheet({"df": df, "dev_ratio": self._explained, "loglik": self._logliks}, self.lambdas.tolist(), "lambda")

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.lambdas, name="lambda")

    @property
    def coef(self) -> pd.Series:
        """The coefficients at `lam`, in the data's units."""
        return pd.Series(self._in_full(self._here(self._betas)), self.design.names, name="coef")

    @property
    def selected(self) -> list[str]:
        """The columns whose coefficients are not zero at `lam`."""
        names = self.design.names
        return [names[j] for j in self._columns[self._here(self._betas) != 0]]

    @property
    def df(self) -> int:
        """The number of coefficients that are not zero at `lam`."""
        return int(np.count_nonzero(self._here(self._betas)))

    @property
    def loglik(self) -> float:
        """The log partial likelihood at `lam`, without the penalty."""
        return float(self._here(self._logliks))

    @property
    def penalty_factor(self) -> pd.Series:
        """Each column's factor, after rescaling."""
        return pd.Series(self._factors, self.design.names, name="penalty_factor", copy=True)

    def _idle_variables(self) -> list[str]:
        design = self.design
        chosen = np.unique(design.assign[self._columns[self._here(self._betas) != 0]])
        used = {name for term in chosen for name in design.expanded.names_in(term)}
        used |= {part.value for node in chain(*design.expanded.specials.values()) for part in walk(node)}
        return [name for name in self.variables if name not in used]

    def _scores(self, rows: Rows, k: int | None = None) -> np.ndarray:
        """The linear predictor at `lam`, or else at the k-th lambda."""
        beta = self._in_full(self._here(self._betas) if k is None else self._betas[k])
        scores = rows.matrix.centred(self._centre).matvec(beta)
        return scores if rows.offset is None else scores + (rows.offset - self._offset_mean)

    @Transient
    def _loss(self) -> CoxLoss:
        rows = self._rows("this")
        return loss_of(rows, self.ties)

    def _evaluate(self, wanted: str, k: int | None = None) -> Evaluation:
        scores = self._scores(self._rows(wanted), k)
        return self._loss.evaluate(scores)

    def _baseline_at(self, k: int) -> Baseline:
        """The baseline at the k-th lambda."""
        if self._training is None:
            return self._saved_baselines[k]
        return Baseline.of(self._loss, self._evaluate("curves", k))

    @cached_property
    def _baseline(self) -> Baseline:
        if self._training is None and self._saved_baselines.lam == self.lam:
            return self._saved_baselines.whole
        k, share = self._place
        return blend(self._baseline_at(k), self._baseline_at(k + 1), share) if share else self._baseline_at(k)

    @stored(Part(SavedBaselines))
    def _saved_baselines(self) -> SavedBaselines:
        count = len(self.lambdas)
        return SavedBaselines.of(self.lam, self._baseline, map(self._baseline_at, range(count)), count)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        return self._baseline.curves(self._scores(rows), rows.stratum_codes(), rows.index)

    def curves(
        self, newdata: Data | None = None, *, id: PerRow | None = None, lam: float | None = None, env: Env = None
    ) -> SurvivalCurves:
        """A survival curve for each row of `newdata`, or else for each row used in the fit.

        Parameters
        ----------
        newdata, id, env
            As in `Fit.curves`.
        lam : float, optional
            The penalty, as in `at`. By default it is the fit's own.

        Returns
        -------
        SurvivalCurves

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.coxnet("Surv(time, status) ~ .", veteran, lambdas=[0.3, 0.1])
        >>> fit.curves(veteran[:1], lam=0.3).survival([100]).round(1)
        array([[0.4]])
        """
        return Fit.curves(self if lam is None else self.at(lam), newdata, id=id, env=env)

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str = "survivalcurve",
        times: ArrayLike | None = None,
        *,
        lam: float | None = None,
        cause: object = None,
        se_fit: bool = False,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row of `newdata`, or else for each row used in the fit.

        Parameters
        ----------
        newdata, times, cause, se_fit, add_zero, env
            As in `Fit.predict`.
        type : str
            One of those of `Fit.predict`, or "lp": the linear predictor, which is 0 at the training means, and of
            which "risk" is the exponential.
        lam : float, optional
            The penalty, as in `at`. By default it is the fit's own.

        Returns
        -------
        DataFrame or Series
            As from `Fit.predict`.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.coxnet("Surv(time, status) ~ .", veteran, lambdas=[0.3, 0.1])
        >>> fit.predict(veteran[:2], "risk", lam=0.3).round(1).tolist()
        [1.0, 0.9]
        """
        if lam is not None:
            return self.at(lam).predict(newdata, type, times, cause=cause, se_fit=se_fit, add_zero=add_zero, env=env)
        return super().predict(newdata, type, times, cause=cause, se_fit=se_fit, add_zero=add_zero, env=env)

    def residuals(self, type: str = "martingale") -> pd.Series:
        """Residuals of the rows used, at `lam`.

        Parameters
        ----------
        type : {"martingale", "deviance"}

        Returns
        -------
        Series

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.coxnet("Surv(time, status) ~ .", veteran, lambdas=[0.3, 0.1])
        >>> bool(abs(fit.residuals().sum()) < 1e-9)
        True
        """
        type = choice("type", type, ("martingale", "deviance"))
        rows = self._rows("residuals")
        events = np.array([rows.y.event, self._evaluate("residuals").expected])
        return cast(pd.Series, tabulate(events, type, rows, groups=None, names=()))

    def summary(self, top: int = 20) -> Summary:
        """The path in brief, and the largest effects per standard deviation at `lam`.

        Parameters
        ----------
        top : int
            How many effects to print.

        Returns
        -------
        Summary
            Its `.coefficients` has all that are not zero, and its `.table` is the fit's.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.coxnet("Surv(time, status) ~ .", veteran, lambdas=[0.3, 0.1])
        >>> fit.summary().coefficients.index[0]
        'karno'
        """
        return display.summary(self, top)

    def __repr__(self) -> str:
        return display.brief(self).as_text()

    def plot(self, ax: Axes | None = None, *, top: int = 7, standardized: bool = True) -> Axes:
        """Draw the coefficients against lambda.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on.
        top : int
            How many columns to name. The others are grey, up to 1,000 in all.
        standardized : bool
            Whether the coefficients are per standard deviation, or else per unit.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.coxnet("Surv(time, status) ~ .", veteran, lambdas=[0.3, 0.1])
        >>> ax = fit.plot(top=3)
        """
        from survstat.plots.coxnet import plot_path

        return plot_path(self, ax, top, standardized)
