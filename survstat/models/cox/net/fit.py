"""A path of penalised Cox models, standing at one lambda."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, number
from survstat._util.errors import InputError
from survstat._util.report import Sheet, Summary
from survstat.curves import SurvivalCurves
from survstat.curves.step import StepCurves
from survstat.formula import Design, codes_of
from survstat.losses.concordance import Concordance
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.models.cox.baseline import Baseline
from survstat.models.cox.net import display
from survstat.models.cox.net.baselines import SavedBaselines, blend
from survstat.optimize.coordinate_steps import combine
from survstat.results.fit import Env
from survstat.results.proportional import ProportionalFit
from survstat.results.restoring import positions, require_shapes
from survstat.results.rows import Rows, strata_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

TIES = ("efron", "breslow")
_ARRAYS = ("columns", "betas", "logliks", "explained", "centre", "sd", "factors")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoxnetFit(ProportionalFit):
    """What `coxnet` returns: the whole path, and the model at `lam`, which is what predicts and is scored.

    Attributes:
        lambdas: The path's penalties, from the largest down.
        lam: The penalty of `coef`, curves and predictions. `at` gives the fit at another.
        lambda_max: The least lambda that zeroes every penalised coefficient; for ridge, where glmnet's path starts.
        stopped: Why the path ended early: "saturated", "flat" or "unconverged". It is empty if it did not.
        null_loglik: The log partial likelihood with every coefficient at zero.
    """

    kind: ClassVar[str] = "coxnet"

    alpha: float
    ties: str
    standardize: bool
    lambdas: np.ndarray
    lam: float
    lambda_max: float
    stopped: str
    null_loglik: float
    _columns: np.ndarray  # those that are ever in the model
    _betas: np.ndarray  # lambdas x those columns
    _logliks: np.ndarray
    _explained: np.ndarray
    _centre: np.ndarray
    _sd: np.ndarray
    _factors: np.ndarray
    _offset_mean: float
    _saved: SavedBaselines | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loss"}

    def at(self, lam: float) -> Self:
        """The same path, standing at `lam`.

        Between two of `lambdas`, the coefficients, `loglik` and the log cumulative hazard are linear in lambda.
        """
        lam = number("lam", lam, least=0)
        nearest = float(self.lambdas[np.abs(self.lambdas - lam).argmin()])
        lam = nearest if abs(nearest - lam) <= 1e-9 * lam else lam
        empty = self.alpha >= 1e-3 and self.lambdas[0] >= self.lambda_max
        if lam < self.lambdas[-1] or (lam > self.lambdas[0] and not empty):
            span = f"{self.lambdas[0]:.6g} down to {self.lambdas[-1]:.6g}"
            raise InputError(f"lam is {lam:.6g}, but the path runs from {span}: refit with lambdas= that reach it")
        moved = replace(self, lam=lam)
        if "_loss" in vars(self):
            vars(moved)["_loss"] = self._loss
        elif self._training is None:  # a file has the training concordance of only the lambda that it stood at
            vars(moved)["concordance"] = self.concordance if lam == self.lam else Concordance(*[np.nan] * 5)
        return moved

    @cached_property
    def _place(self) -> tuple[int, float]:
        """The last of `lambdas` that is not below `lam`, and the share of the way from it to the next."""
        k = int(np.count_nonzero(self.lambdas >= self.lam)) - 1
        if k < 0 or self.lambdas[k] == self.lam:
            return max(k, 0), 0.0
        return k, float((self.lambdas[k] - self.lam) / (self.lambdas[k] - self.lambdas[k + 1]))

    def _here(self, by_lambda: np.ndarray) -> np.ndarray:
        k, share = self._place
        return by_lambda[k] + share * (by_lambda[k + 1] - by_lambda[k]) if share else by_lambda[k]

    def _in_full(self, betas: np.ndarray) -> np.ndarray:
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

    def _scores(self, rows: Rows, k: int | None = None) -> np.ndarray:
        """The linear predictor at `lam`, or else at the k-th lambda."""
        beta = self._in_full(self._here(self._betas) if k is None else self._betas[k])
        scores = combine(np.ascontiguousarray(rows.x.T), self._centre, beta)
        if rows.offset is not None:
            scores += rows.offset - self._offset_mean
        scores[strata_of(rows) < 0] = np.nan
        return scores

    @cached_property
    def _loss(self) -> CoxLoss:
        rows = self._rows("this")
        return CoxLoss(rows.y, codes_of(rows.strata), rows.weights, self.ties)

    def _evaluate(self, wanted: str, k: int | None = None) -> Evaluation:
        scores = self._scores(self._rows(wanted), k)
        return self._loss.evaluate(scores)

    def _baseline_at(self, k: int) -> Baseline:
        return Baseline.of(self._loss, self._evaluate("curves", k)) if self._saved is None else self._saved[k]

    @cached_property
    def _baseline(self) -> Baseline:
        if self._saved is not None and self._saved.lam == self.lam:
            return self._saved.whole
        k, share = self._place
        return blend(self._baseline_at(k), self._baseline_at(k + 1), share) if share else self._baseline_at(k)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        strata = strata_of(rows)
        baseline = self._baseline
        return StepCurves(baseline.steps, strata, baseline.risk(self._scores(rows), strata), rows.index)

    def curves(self, newdata: Any = None, *, lam: float | None = None, env: Env = None) -> SurvivalCurves:
        """A survival curve for each row of `newdata`, or else for each row used, at `lam` or else at the fit's own."""
        return super().curves(newdata, env=env) if lam is None else self.at(lam).curves(newdata, env=env)

    def predict(
        self,
        newdata: Any = None,
        type: str = "survivalcurve",
        times: ArrayLike | None = None,
        *,
        lam: float | None = None,
        cause: object = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """As `Fit.predict`, at `lam` or else at the fit's own.

        The further type "lp" is the linear predictor, which is 0 at the training means. "risk" is its exponential.
        """
        if lam is not None:
            return self.at(lam).predict(newdata, type, times, cause=cause, add_zero=add_zero, env=env)
        return super().predict(newdata, type, times, cause=cause, add_zero=add_zero, env=env)

    def residuals(self, type: str = "martingale") -> pd.Series:
        """The "martingale" or "deviance" residuals of the rows used, at `lam`."""
        type = choice("type", type, ("martingale", "deviance"))
        rows = self._rows("residuals")
        expected = self._evaluate("residuals").expected
        event = rows.y.event
        values = event - expected
        if type == "deviance":
            values = np.sign(values) * np.sqrt(np.maximum(-2 * (values + np.log(np.where(event, expected, 1))), 0))
        return pd.Series(values, rows.index, name=type)

    def summary(self, top: int = 20) -> Summary:
        """The path in brief, and the `top` largest effects at `lam`. `.coefficients` has all that are not zero."""
        return display.summary(self, top)

    def __repr__(self) -> str:
        return display.brief(self).as_text()

    def plot(self, ax: Axes | None = None, *, top: int = 7, standardized: bool = True) -> Axes:
        """Draw the coefficients against lambda, per standard deviation or else per unit, and name the `top` ones."""
        from survstat.plots.coxnet import plot_path

        return plot_path(self, ax, top, standardized)

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        count = len(self.lambdas)
        saved = self._saved or SavedBaselines.of(self.lam, self._baseline, map(self._baseline_at, range(count)), count)
        plain = ("alpha", "ties", "standardize", "lam", "lambda_max", "stopped", "null_loglik")
        values = {name: getattr(self, name) for name in plain}
        values |= {"offset_mean": self._offset_mean, "baseline_lam": saved.lam}
        arrays = {name: getattr(self, f"_{name}") for name in _ARRAYS}
        return values, arrays | {"lambdas": self.lambdas} | saved.arrays()

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        lambdas = arrays["lambdas"]
        p = len(design.names)
        width = arrays["columns"].size
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("lambdas", "logliks", "explained"), (lambdas.size,))
        require_shapes(
            arrays, shapes | {"centre": (p,), "sd": (p,), "columns": (width,), "betas": (lambdas.size, width)}
        )
        if not lambdas.size or (np.diff(lambdas) >= 0).any() or lambdas[-1] < 0:
            raise ValueError("its lambdas do not fall")
        if arrays["factors"].shape != (p,) or not (arrays["factors"] >= 0).all():
            raise ValueError("its penalty factors do not match its formula")
        lam = number("baseline_lam", values["baseline_lam"])
        strata = max(len(design.strata_levels), 1)
        return {f"_{name}": arrays[name] for name in _ARRAYS} | {
            "alpha": number("alpha", values["alpha"], least=0),
            "ties": choice("ties", values["ties"], TIES),
            "standardize": flag("standardize", values["standardize"]),
            "lambdas": lambdas,
            "lam": number("lam", values["lam"], least=lambdas[-1]),
            "lambda_max": number("lambda_max", values["lambda_max"], least=0),
            "stopped": values["stopped"] and choice("stopped", values["stopped"], tuple(display.STOPS)),
            "null_loglik": number("null_loglik", values["null_loglik"]),
            "_offset_mean": number("offset_mean", values["offset_mean"]),
            "_columns": positions("columns", arrays["columns"], p),
            "_saved": SavedBaselines.restore(lam, arrays, lambdas.size, strata),
        }
