"""Fitted models of proportional odds, and of proportional hazards under left and interval censoring."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag
from survstat._util.report import Summary
from survstat.curves import SurvivalCurves
from survstat.curves.brackets import Brackets
from survstat.curves.deviations import Move, NoCovarianceError, Query
from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.models.transformation.baseline import IntervalBaseline
from survstat.models.transformation.curves import HazardCurves, OddsCurves
from survstat.models.transformation.problem import problem_of, with_ridge
from survstat.optimize.profile import Likelihood
from survstat.results.codecs import Array, Number, Part
from survstat.results.fit import Env, lazy_on_dask
from survstat.results.hypotheses import ChiSquare
from survstat.results.proportional import ProportionalFit
from survstat.results.random import MixedRegressionFit
from survstat.results.saving import Reader, require, saved
from survstat.results.summary import regression_summary, ridge_fact, strata_fact
from survstat.results.variance import linear_errors

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

RESIDUALS = ("martingale", "score", "dfbeta", "dfbetas")
_ROBUST_NOTE = "The likelihood ratio test assumes independent rows; the Wald test does not."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TransformationFit(MixedRegressionFit, ProportionalFit):
    """A fit by nonparametric maximum likelihood, in which the covariates multiply a baseline hazard or odds."""

    odds: ClassVar[bool]
    _title: ClassVar[str]
    _fitter_name: ClassVar[str]

    loglik: float
    ridge: float = field(metadata=saved(Number(least=0)))
    null_loglik: float = field(metadata=saved(Number()))
    _df: float = field(metadata=saved(Number()))
    _means: np.ndarray = field(metadata=saved(Array("columns")))
    # For each stratum, of the columns and then the offset.
    _centres: np.ndarray = field(metadata=saved(Array("strata", "columns + 1")))
    _baseline: IntervalBaseline = field(metadata=saved(Part(IntervalBaseline)))

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is."""
        return "failure odds ratio" if self.odds else "hazard ratio"

    @property
    def _effective_df(self) -> float | None:
        return self._df if self._df != np.count_nonzero(~np.isnan(self._parameters)) else None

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
        return self.inference.lr_test(self.loglik, self.null_loglik)

    @property
    def _likelihood_name(self) -> str:
        strata = " + ".join(sorted(node.text for node in self.design.expanded.specials.get("strata", ())))
        return ("propodds" if self.odds else "coxph for intervals") + (f" with {strata}" if strata else "")

    @property
    def _column_means(self) -> np.ndarray:
        return self._means

    @cached_property
    def _beta(self) -> np.ndarray:
        return np.nan_to_num(self._parameters)

    @contextmanager
    def _likelihood(self) -> Iterator[Likelihood]:
        rows = self._rows("a profile likelihood")
        with problem_of(rows, self.odds) as problem:
            # The search for the baseline starts from its last result, and may not reach diverging coefficients at once.
            problem.at(self._beta / 2)
            yield problem.likelihood().penalised(with_ridge(self.design.penalty, self.ridge, rows))

    def _nested_logliks(self) -> list[tuple[float, float]]:
        rows = self._rows("anova")
        results = []
        for count in self.design.assign.searchsorted(np.arange(len(self.terms))):
            nested = rows.with_x(rows.matrix.select(np.arange(count)))
            with problem_of(nested, self.odds) as problem:
                penalty = with_ridge(self.design.penalty.before(count), self.ridge, nested)
                result = problem.fit(np.zeros(count), penalty)
            results.append((result.loglik, result.df))
        return [*results, (self.loglik, self.df)]

    def _scores(self, rows: Rows) -> np.ndarray:
        scores = rows.matrix.centred(self._means).matvec(self._beta)
        return scores if rows.offset is None else scores + rows.offset

    @cached_property
    def _stratum_scores(self) -> np.ndarray:
        """For each stratum, the linear predictor that its baseline is for."""
        return (self._centres[:, :-1] - self._means) @ self._beta + self._centres[:, -1]

    @cached_property
    def _brackets(self) -> Brackets:
        return self._baseline.brackets(self._covariance)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        kind = OddsCurves if self.odds else HazardCurves
        strata = rows.stratum_codes()
        scores = self._scores(rows) - self._stratum_scores[strata]
        centres = self._centres[:, :-1]
        x = self._error_columns(rows)[0].to_dense()
        errors = self._group_errors(rows), self._baseline_moves
        return kind(self._baseline, strata, scores, x, centres, self._covariance, self._brackets, rows.index, *errors)

    def _baseline_moves(self, strata: np.ndarray, query: Query) -> Iterator[Move]:
        """A saved model lacks what they need, and a baseline that rises within intervals is not normal."""
        baseline = self._baseline
        if self._training is None or (baseline.left < baseline.right).any():
            raise NoCovarianceError
        with problem_of(self._training, self.odds) as problem:
            return iter(baseline.moves(problem, self._beta, strata, query))

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str | None = None,
        times: ArrayLike | None = None,
        *,
        se_fit: bool = False,
        cause: object = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row of `newdata`, or else for each row used in the fit.

        Parameters
        ----------
        newdata, times, cause, add_zero, env
            As in `Fit.predict`.
        type : str, optional
            One of those of `Fit.predict`, or "lp": the linear predictor, relative to `means`, of which "risk" is the
            exponential. The default is "lp" after `coxph`, and "survivalcurve" after `propodds`.
        se_fit : bool
            Whether to give standard errors too, for any type but "risk".

        Returns
        -------
        Series or DataFrame
            As from `Fit.predict`. With `se_fit`, a frame with the columns `fit` and `se_fit`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.propodds("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.predict({"age": [60], "sex": [2]}, "lp", se_fit=True).round(1)
           fit  se_fit
        0 -0.6     0.2
        """
        default = "survivalcurve" if self.odds else "lp"
        type = self._checked_type(default if type is None else type, times, cause)
        se_fit = flag("se_fit", se_fit)
        if type != "lp":
            return super().predict(newdata, type, times, cause=cause, se_fit=se_fit, add_zero=add_zero, env=env)
        rows = self._unstratified_rows_of(newdata, env)
        if not se_fit:
            return self._predict_own(rows, type)
        scores = self._scores(rows)
        matrix, own = self._error_columns(rows)
        errors = linear_errors(matrix.to_dense() - self._means, self._covariance) + 0 * scores
        if own is not None:
            errors = np.sqrt(errors**2 + own)
        return pd.DataFrame({"fit": scores, "se_fit": errors}, rows.index)

    def baseline(self, centered: bool = True) -> pd.DataFrame:
        """The baseline's steps: `time`, `odds` or cumulative `hazard`, `left`, `right` and, if any, `strata`.

        The data say only that it rises somewhere in (left, right]; `time` is the middle.

        Parameters
        ----------
        centered : bool
            Whether it is for covariates at `means`, or else at zero. The offset is 0.

        Returns
        -------
        DataFrame
            A row for each step.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.propodds("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.baseline()[["time", "odds"]].head(1).round(3)
           time   odds
        0   5.0  0.004
        """
        baseline = self._baseline
        shift = -self._stratum_scores - (0 if flag("centered", centered) else self._means @ self._beta)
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

        Parameters
        ----------
        type : {"martingale", "score", "dfbeta", "dfbetas"}
            The martingale residual of a censored event is averaged over its interval.
        weighted : bool, optional
            Whether to multiply by the case weights. By default only "dfbeta" and "dfbetas" are.

        Returns
        -------
        Series or DataFrame
            A Series for "martingale", and otherwise a column for each coefficient.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.propodds("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.residuals("dfbeta").shape
        (228, 2)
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
        if type != "score":
            values = self.inference.inverse_information @ values
        if type == "dfbetas":
            values /= self.inference.naive_se[:, None]
        return pd.DataFrame(values.T, rows.index, list(self._names), copy=False)

    def _facts(self) -> dict[str, str]:
        jumps = self._baseline.n_jumps
        noun = "jump" if jumps == 1 else "jumps"
        facts = super()._facts() | {"Baseline": f"nonparametric, with {jumps:,} {noun}"}
        facts |= strata_fact(self.design.strata_levels) | ridge_fact(self.ridge, self.df) | self._loglik_fact()
        return facts if self.converged else facts | {"Converged": "no"}

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their intervals, the concordance and the tests of the whole model.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX, and has `.coefficients`, `.tests` and `.concordance`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.propodds("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.summary().coefficients["ratio"].round(1).tolist()
        [1.0, 0.4]
        """
        tests = {"Likelihood ratio test": self.lr_test, "Wald test": self.wald_test()} if self.df else {}
        return regression_summary(
            self.inference,
            self._title,
            self._facts(),
            level=level,
            tests=tests,
            concordance=self.concordance,
            references=self.design.references,
            notes=[_ROBUST_NOTE] if self.robust and tests else [],
        )

    def __repr__(self) -> str:
        tests = {"Likelihood ratio test": self.lr_test} if self.df else {}
        meaning = [f"exp(coef) is a {self.ratio_name}."] if self._names else []
        references = self.design.references
        return regression_summary(
            self.inference, self._title, self._facts(), level=None, tests=tests, references=references, meaning=meaning
        ).as_text()

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(len(self._names) == len(self._means), "its coefficients do not match its formula")
        require(np.isfinite(self._covariance).all(), "its covariance is not finite")


class PropOddsFit(TransformationFit):
    """What `propodds` returns. exp(coef) is a ratio of the odds of having had the event.

    Attributes
    ----------
    coef, se : Series
        The log odds ratios, and their standard errors.
    loglik, null_loglik : float
        The full log-likelihood, without any penalty, at the fit and with every coefficient at 0.
    ridge : float
        The penalty.

    See Also
    --------
    propodds : Makes one.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.propodds("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"))
    >>> fit.ratio_name, round(fit.lr_test.chisq, 1), fit.lr_test.df
    ('failure odds ratio', 35.8, 3)
    >>> fit.means.round(1).tolist(), len(fit.linear_predictors)
    ([62.5, 1.4, 1.0], 227)
    """

    kind = "propodds"
    odds = True
    _title = "Proportional odds model"
    _fitter_name = "propodds"


class IntervalCoxFit(TransformationFit):
    """What `coxph` returns when some rows are left- or interval-censored. exp(coef) is a hazard ratio.

    There are no risk sets, so it has no score test, and no Schoenfeld or deviance residuals.

    Attributes
    ----------
    coef, se : Series
        The log hazard ratios, and their standard errors.
    loglik, null_loglik : float
        The full log-likelihood, without any penalty, at the fit and with every coefficient at 0.
    ridge : float
        The penalty.

    See Also
    --------
    coxph : Makes one.
    propodds : The same likelihood, with proportional odds.

    References
    ----------
    Finkelstein, D. M. (1986). A proportional hazards model for interval-censored failure time data. Biometrics 42,
    845-854.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(t1, t2, type='interval2') ~ x + arm", ss.datasets.load("visits"))
    >>> type(fit).__name__, fit.ratio_name, fit.lr_test.df
    ('IntervalCoxFit', 'hazard ratio', 3)
    """

    kind = "coxph_interval"
    odds = False
    _title = "Cox proportional hazards model, by full likelihood"
    _fitter_name = "coxph"
