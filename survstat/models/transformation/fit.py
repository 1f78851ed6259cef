"""Fitted models of proportional odds, and of proportional hazards under left and interval censoring."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, number
from survstat._util.report import Summary, listing
from survstat._util.threads import serial_blas
from survstat.curves import SurvivalCurves
from survstat.curves.brackets import Brackets
from survstat.formula import ModelFrame, codes_of
from survstat.models.transformation.baseline import Baseline, HazardCurves, OddsCurves
from survstat.models.transformation.problem import TransformationProblem
from survstat.results.fit import Env
from survstat.results.hypotheses import ChiSquare, table_of_tests
from survstat.results.proportional import ProportionalFit
from survstat.results.regression import RegressionFit
from survstat.results.restoring import require_shapes
from survstat.results.rows import Rows, Training, strata_of
from survstat.results.variance import linear_errors

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

RESIDUALS = ("martingale", "score", "dfbeta", "dfbetas")


@contextmanager
def problem_of(rows: Training | ModelFrame, odds: bool) -> Iterator[TransformationProblem]:
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        strata = codes_of(rows.strata)
        yield TransformationProblem(rows.x, rows.y, rows.weights, rows.offset, strata, odds)


def penalty_of(x: np.ndarray, ridge: float) -> np.ndarray:
    return np.array([ridge * column.var(ddof=len(x) > 1) if ridge else 0.0 for column in x.T])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TransformationFit(RegressionFit, ProportionalFit):
    """A fit by nonparametric maximum likelihood, in which the covariates multiply a baseline hazard or odds.

    Attributes:
        ridge: The penalty. `loglik` does not include it.
        null_loglik: The log-likelihood with every coefficient at 0.
    """

    odds: ClassVar[bool]
    _title: ClassVar[str]

    loglik: float
    ridge: float
    null_loglik: float
    _df: float
    _means: np.ndarray
    _centres: np.ndarray  # for each stratum, of the columns and then the offset
    _baseline: Baseline

    @property
    def ratio_name(self) -> str:
        return "failure odds ratio" if self.odds else "hazard ratio"

    @property
    def df(self) -> float:
        """The number of coefficients estimated, or with a ridge penalty their effective number."""
        return self._df if self.ridge else super().df

    @property
    def means(self) -> pd.Series:
        """Where the linear predictor is 0: each column's mean, but 0 for a column of only -1, 0 and 1."""
        return pd.Series(self._means, list(self._names), name="mean", copy=True)

    @property
    def linear_predictors(self) -> pd.Series:
        """(x - means) @ coef + offset, for the rows used."""
        rows = self._rows("linear_predictors")
        return pd.Series(self._scores(rows), rows.index, name="lp")

    @property
    def lr_test(self) -> ChiSquare:
        """The likelihood-ratio test that every coefficient is 0."""
        return ChiSquare(2 * (self.loglik - self.null_loglik), self.df)

    @property
    def _likelihood_name(self) -> str:
        strata = " + ".join(sorted(node.text for node in self.design.expanded.specials.get("strata", ())))
        return ("propodds" if self.odds else "coxph for intervals") + (f" with {strata}" if strata else "")

    @cached_property
    def _beta(self) -> np.ndarray:
        return np.nan_to_num(self._parameters)

    def _nested_logliks(self) -> list[tuple[float, float]]:
        rows = self._rows("anova")
        counts = self.design.assign.searchsorted(np.arange(len(self.terms))).tolist()
        with problem_of(rows, self.odds) as problem:
            penalty = penalty_of(rows.x, self.ridge)
            return [*(problem.fit(np.zeros(k), penalty[:k])[1:] for k in counts), (self.loglik, self.df)]

    def _scores(self, rows: Rows) -> np.ndarray:
        """The linear predictor, a column at a time, so that equal rows get equal scores."""
        scores = np.where(strata_of(rows) < 0, np.nan, 0.0 if rows.offset is None else rows.offset)
        for column, mean, beta in zip(rows.x.T, self._means, self._beta, strict=True):
            scores += (column - mean) * beta
        return scores

    @cached_property
    def _levels(self) -> np.ndarray:
        """For each stratum, the linear predictor that its baseline is for."""
        return (self._centres[:, :-1] - self._means) @ self._beta + self._centres[:, -1]

    @cached_property
    def _brackets(self) -> Brackets:
        return self._baseline.brackets(self._covariance)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        kind = OddsCurves if self.odds else HazardCurves
        strata = strata_of(rows)
        scores = self._scores(rows) - self._levels[strata]
        centres = self._centres[:, :-1]
        return kind(self._baseline, strata, scores, rows.x, centres, self._covariance, self._brackets, rows.index)

    def predict(
        self,
        newdata: Any = None,
        type: str | None = None,
        times: ArrayLike | None = None,
        *,
        se_fit: bool = False,
        cause: object = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """As `Fit.predict`, and "lp" is the linear predictor, of which "risk" is the exponential.

        The default type is "lp" after `coxph`, and "survivalcurve" after `propodds`. With `se_fit`, "lp" gives a frame
        with the columns `fit` and `se_fit`.
        """
        default = "survivalcurve" if self.odds else "lp"
        type = self._checked_type(default if type is None else type, times, cause)
        se_fit = self._wants_errors(se_fit, type)
        if type != "lp":
            return super().predict(newdata, type, times, cause=cause, add_zero=add_zero, env=env)
        rows = self._unstratified_rows_of(newdata, env)
        if not se_fit:
            return self._predict_own(rows, type)
        scores = self._scores(rows)
        errors = linear_errors(rows.x - self._means, self._covariance) + 0 * scores
        return pd.DataFrame({"fit": scores, "se_fit": errors}, rows.index)

    def baseline(self, centered: bool = True) -> pd.DataFrame:
        """The baseline's steps: `time`, `odds` or cumulative `hazard`, `left`, `right` and, if any, `strata`.

        The data say only that it rises somewhere in (left, right]; `time` is the middle. It is for covariates at
        `means`, or with `centered=False` at zero, and for an offset of 0.
        """
        baseline = self._baseline
        shift = -self._levels - (0 if flag("centered", centered) else self._means @ self._beta)
        with np.errstate(divide="ignore", over="ignore"):
            values = np.exp(np.log(baseline.values) + shift[baseline.strata])
        name = "odds" if self.odds else "hazard"
        ends = {"left": baseline.left, "right": baseline.right}
        table = pd.DataFrame({"time": baseline.steps.times, name: values, **ends})
        if self.design.strata_levels:
            table["strata"] = pd.Categorical.from_codes(baseline.strata, pd.Index(self.design.strata_levels))
        return table

    def residuals(self, type: str = "martingale", *, weighted: bool | None = None) -> pd.Series | pd.DataFrame:
        """Residuals of the rows used.

        Args:
            type: "martingale" (a Series), which for a censored event is averaged over its interval; or "score",
                "dfbeta" or "dfbetas" (a column for each coefficient).
            weighted: Whether to multiply by the case weights. By default only "dfbeta" and "dfbetas" are.
        """
        type = choice("type", type, RESIDUALS)
        rows = self._rows("residuals")
        weighted = type.startswith("dfbeta") if weighted is None else flag("weighted", weighted)
        weights = rows.weights if weighted and rows.weights is not None else 1.0
        with problem_of(rows, self.odds) as problem:
            if type == "martingale":
                values = np.empty(self.n)
                values[problem.order] = problem.loss.martingale(problem.at(self._beta))
                return pd.Series(values * weights, rows.index, name=type)
            values = problem.score_residuals(self._beta) * weights
        covariance = self._inverse_information
        if type != "score":
            values = (covariance if type == "dfbeta" else covariance / self._errors(covariance)[:, None]) @ values
        return pd.DataFrame(values.T, rows.index, list(self._names), copy=False)

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        values = self._baseline.values
        before = np.append(0, values[:-1])
        before[self._baseline.starts[:-1]] = 0
        jumps = int(np.count_nonzero(values > before))
        facts["Baseline"] = f"nonparametric, with {jumps:,} jump{'s' * (jumps != 1)}"
        if levels := self.design.strata_levels:
            facts["Strata"] = f"{len(levels):,} ({listing(levels, 4)})"
        if self.ridge:
            facts["Ridge"] = f"{self.ridge:g}, leaving {self.df:.2f} effective degrees of freedom"
        facts["Log-likelihood"] = f"{self.loglik:,.2f}" + (f" (AIC {self.aic:,.2f})" if self.df else "")
        return facts if self.converged else facts | {"Converged": "no"}

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with intervals at `level`, the concordance and the tests of the whole model."""
        table = self._coefficients(level)
        tests = {"Likelihood ratio test": self.lr_test, "Wald test": self.wald_test()} if self.df else {}
        lines = {"Concordance": self.concordance, **tests} if tests else {}
        notes = [f"{name + ':':<23}{value}" for name, value in lines.items()] + self._coefficient_notes()
        if self.robust and tests:
            notes.append("The likelihood ratio test assumes independent rows; the Wald test does not.")
        frame = table_of_tests(tests)
        cells = [self._coefficient_cells(table, level)]
        frames = {"coefficients": table, "tests": frame}
        return Summary(self._title, self._facts(), cells, notes, concordance=self.concordance, **frames)

    def __repr__(self) -> str:
        notes = [f"Likelihood ratio test: {self.lr_test}"] * bool(self.df) + self._coefficient_notes()
        return Summary(
            self._title, self._facts(), [self._coefficient_cells(self._coefficients(), None)], notes
        ).as_text()

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        arrays |= {field.name: getattr(self._baseline, field.name) for field in fields(Baseline)}
        values |= {"ridge": self.ridge, "null_loglik": self.null_loglik, "df": self._df}
        return values, arrays | {"means": self._means, "centres": self._centres}

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Any) -> dict[str, Any]:
        p = len(design.names)
        strata = max(len(design.strata_levels), 1)
        require_shapes(arrays, {"means": (p,), "centres": (strata, p + 1), "covariance": (p, p)})
        return super()._restore(values, arrays, design) | {
            "ridge": number("ridge", values["ridge"], least=0),
            "null_loglik": number("null_loglik", values["null_loglik"]),
            "_df": number("df", values["df"]),
            "_means": arrays["means"],
            "_centres": arrays["centres"],
            "_baseline": Baseline.restored(arrays, strata, p),
        }


class PropOddsFit(TransformationFit):
    """What `propodds` returns."""

    kind = "propodds"
    odds = True
    _title = "Proportional odds model"


class IntervalCoxFit(TransformationFit):
    """What `coxph` returns when some rows are left- or interval-censored."""

    kind = "coxph_interval"
    odds = False
    _title = "Cox proportional hazards model, by full likelihood"
