"""A fitted Cox model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, number
from survstat._util.errors import InputError
from survstat._util.report import Summary
from survstat._util.threads import ThreadPool
from survstat.curves import SurvivalCurves
from survstat.data.table import collected
from survstat.formula import ModelFrame, codes_of
from survstat.linear.products import Scores, indicators
from survstat.losses.cox import TIES, CoxLoss, Evaluation
from survstat.models.cox import display, predictions, residuals
from survstat.models.cox.baseline import Baseline, CoxCurves, Uncertainty, cumhaz_derivative, step_cells
from survstat.models.cox.problem import CoxProblem, thread_pool_for
from survstat.models.transformation.fit import IntervalCoxFit
from survstat.nonparametric.steps import Steps
from survstat.results.fit import Env
from survstat.results.hypotheses import ChiSquare
from survstat.results.proportional import ProportionalFit
from survstat.results.regression import RegressionFit
from survstat.results.restoring import require_shapes, starts_and_knots
from survstat.results.rows import Rows, Training
from survstat.results.variance import cluster_effect

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Centres(NamedTuple):
    """What R's predictions are relative to."""

    sample: np.ndarray  # the columns' means, but 0 for an indicator
    strata: np.ndarray  # the columns' weighted means in each stratum; no rows without strata
    offset: np.ndarray  # the offset's mean, then its weighted mean

    @classmethod
    def of(cls, sums: tuple[np.ndarray, ...], centre: np.ndarray) -> Centres:
        """From the `centre_sums` of rows whose columns have the unweighted means `centre`."""
        totals, strata, offset, weighted, not_indicator = sums
        sample = weighted / totals[1] if len(weighted) else centre
        return cls(np.where(not_indicator, sample, 0.0), (strata[1:] / strata[0]).T, offset / totals)


def centre_sums(rows: Training | ModelFrame) -> tuple[np.ndarray, ...]:
    columns = np.ascontiguousarray(rows.x.T)
    n = len(rows.x)
    weights = np.ones(n) if rows.weights is None else rows.weights
    strata = np.zeros((len(columns) + 1, 0))
    if rows.strata is not None:
        total = partial(np.bincount, rows.strata.codes, minlength=len(rows.strata.levels))
        strata = np.array([total(weights), *(total(column * weights) for column in columns)])
    offset = np.zeros(2) if rows.offset is None else np.array([rows.offset.sum(), rows.offset @ weights])
    # R's start-stop fitter does not weight its means.
    weighted = columns @ weights if rows.weights is not None and rows.y.entry is None else np.zeros(0)
    return np.array([n, weights.sum()]), strata, offset, weighted, 1 - indicators(columns)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoxFit(RegressionFit, ProportionalFit):
    """What `coxph` returns.

    Attributes:
        ties: How tied events were handled.
        ridge: The penalty. `loglik` does not include it.
        null_loglik: The log partial likelihood at `init`, which by default is all zeros.
    """

    kind: ClassVar[str] = "coxph"
    _own_types: ClassVar[tuple[str, ...]] = predictions.TYPES
    _problem_type: ClassVar[type[CoxProblem]] = CoxProblem

    ties: str
    ridge: float
    loglik: float
    null_loglik: float
    _init: np.ndarray
    _centre: np.ndarray  # the scores are of x less this
    _df: float
    _n_jobs: int | None = None
    _loaded: dict[str, Any] | None = None  # the cached properties that a saved model cannot work out from rows

    def __post_init__(self) -> None:
        vars(self).update(self._loaded or {})
        super().__post_init__()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loss"}

    @property
    def ratio_name(self) -> str:
        return "hazard ratio"

    @property
    def df(self) -> float:
        """The number of coefficients estimated, or with a ridge penalty their effective number."""
        return self._df if self.ridge else super().df

    @property
    def means(self) -> pd.Series:
        """Where the linear predictor is 0: each column's mean, but 0 for a column of only -1, 0 and 1."""
        return pd.Series(self._centres.sample, list(self._names), name="mean", copy=True)

    @property
    def linear_predictors(self) -> pd.Series:
        """(x - means) @ coef + offset, for the rows used."""
        rows = self._rows("linear_predictors")
        return pd.Series(self._scores(rows, self._centres.sample) + self._centres.offset[0], rows.index, name="lp")

    @property
    def lr_test(self) -> ChiSquare:
        """The likelihood-ratio test against `init`."""
        return ChiSquare(2 * (self.loglik - self.null_loglik), self.df)

    @property
    def score_test(self) -> ChiSquare:
        """The score test at `init`. For one factor, it is the log-rank test."""
        return ChiSquare(float(self._score_tests[0]), super().df)

    @property
    def robust_score_test(self) -> ChiSquare | None:
        """The score test with the sandwich variance, if the fit is robust."""
        return ChiSquare(float(self._score_tests[1]), super().df) if self.robust else None

    @property
    def _likelihood_name(self) -> str:
        strata = " + ".join(sorted(node.text for node in self.design.expanded.specials.get("strata", ())))
        return f"coxph with {self.ties} ties" + (f" and {strata}" if strata else "")

    @cached_property
    def _beta(self) -> np.ndarray:
        return np.nan_to_num(self._parameters)

    def _loss_for(self, ties: str) -> CoxLoss:
        rows = self._rows("this")
        return CoxLoss(rows.y, codes_of(rows.strata), rows.weights, ties)

    @cached_property
    def _loss(self) -> CoxLoss:
        """The loss behind residuals and curves. As in R, after exact ties that is Breslow's."""
        return self._loss_for("efron" if self.ties == "efron" else "breslow")

    @contextmanager
    def _problem(self, wanted: str, exact: bool = False, columns: int | None = None) -> Iterator[CoxProblem]:
        rows = self._rows(wanted)
        loss = self._loss_for("exact") if exact and self.ties == "exact" else self._loss
        with thread_pool_for(rows.x, self._n_jobs) as thread_pool:
            yield self._problem_type(loss, rows.x[:, :columns], rows.offset, thread_pool, self._centre[:columns])

    @cached_property
    def _score_tests(self) -> np.ndarray:
        kept = ~np.isnan(self._parameters)
        cluster = self._rows("the score test").cluster
        with self._problem("the score test", exact=True) as problem:
            return problem.score_tests(self._init, kept, self.robust, codes_of(cluster))

    def _nested_logliks(self) -> list[tuple[float, float]]:
        results = []
        for count in self.design.assign.searchsorted(np.arange(len(self.terms))).tolist():
            with self._problem("anova", exact=True, columns=count) as problem:
                results.append(problem.fit(np.zeros(count), self.ridge)[1:])
        return [*results, (self.loglik, self.df)]

    @cached_property
    def _centres(self) -> Centres:
        return Centres.of(centre_sums(self._rows("the means")), self._centre)

    @cached_property
    def _baseline(self) -> Baseline:
        with self._problem("the baseline hazard") as problem:
            at = problem.at(self._beta)
            return Baseline.of(problem.loss, at, self._design_effect(problem.loss, at) if self.robust else None)

    def _design_effect(self, loss: CoxLoss, at: Evaluation) -> float:
        """How many times clusters raise the baseline's variance. They do not unless one has several events."""
        cluster = self._rows("the baseline hazard").cluster
        if cluster is None or np.bincount(cluster.codes, loss.event).max() <= 1:
            return 1.0
        totals = np.bincount(cluster.codes, at.gradient)
        return cluster_effect(float(totals @ totals), loss.observed @ loss.observed)

    @cached_property
    def _saved_drift(self) -> tuple[np.ndarray, np.ndarray]:
        knots = self._baseline.knots(len(self._names))
        return knots, self._drift()[:, knots]

    def _drift(self) -> np.ndarray:
        if self._training is None:
            return self._baseline.between(*self._saved_drift)
        with self._problem("standard errors") as problem:
            at = problem.at(self._beta)
            return cumhaz_derivative(problem.loss, at, problem.slot_means(at), step_cells(problem.loss))

    def _uncertainty(self) -> Uncertainty:
        if "_errors_of_curves" not in vars(self):
            vars(self)["_errors_of_curves"] = Uncertainty(self._baseline, self._drift(), self._centre, self._covariance)
        return vars(self)["_errors_of_curves"]

    def _scores(self, rows: Rows, centre: np.ndarray | None = None) -> np.ndarray:
        """The linear predictor with the offset less its mean. Equal rows get equal scores."""
        job = Scores(np.ascontiguousarray(rows.x.T), self._centre if centre is None else centre, self._beta, 1)
        ThreadPool(1).run(job, 1)
        scores = job.result if rows.offset is None else job.result + (rows.offset - self._centres.offset[0])
        return scores if rows.strata is None else np.where(rows.strata.codes < 0, np.nan, scores)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        strata = predictions.strata_of(rows)
        return CoxCurves(self._baseline, strata, self._scores(rows), rows.x, rows.index, self._uncertainty)

    def _risk(self, rows: Rows) -> np.ndarray:
        return predictions.linear(self, rows, "risk", "strata", False)[0]

    def curves(self, newdata: Any = None, *, id: Any = None, env: Env = None) -> SurvivalCurves:
        """A survival curve, with confidence bands, for each row of `newdata`, or else for each row used in the fit.

        With `id`, a column's name or an array, there is a curve for each subject instead. It follows the covariates
        and strata of the subject's rows, which need the response's start and stop times.
        """
        newdata = collected(newdata)
        return super().curves(newdata, env=env) if id is None else predictions.paths(self, newdata, id, env)

    def predict(
        self,
        newdata: Any = None,
        type: str = "lp",
        times: ArrayLike | None = None,
        *,
        se_fit: bool = False,
        reference: str | None = None,
        cause: object = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row of `newdata`, or else for each row used in the fit. Missing covariates give NaN.

        Args:
            newdata: A frame or a dict of columns.
            type: "lp" is the linear predictor, "risk" its exponential, and "terms" its part from each term.
                "expected" is the expected number of events in the row's own follow-up, and "survival" is
                exp(-expected). The types of `Fit.predict` work too.
            times, add_zero: For the types that give curves, as in `Fit.predict`.
            se_fit: Whether to return a frame with the columns `fit` and `se_fit`.
            reference: What "lp", "risk" and "terms" are relative to: the means of the row's stratum ("strata"),
                `fit.means` ("sample") or "zero". The default is "strata", but "sample" for "terms".
            env: Outside variables and functions that the formula names, if they differ from the fit's.
        """
        type = self._checked_type(type, times, cause)
        if reference is not None and type not in ("lp", "risk", "terms"):
            raise InputError(f"reference has no meaning for type={type!r}")
        se_fit = self._wants_errors(se_fit, type)
        if type in self._own_types:
            return predictions.predict(self, newdata, type, se_fit, reference, env)
        return super().predict(newdata, type, times, cause=cause, add_zero=add_zero, env=env)

    def residuals(
        self, type: str = "martingale", *, weighted: bool | None = None, collapse: Any = None
    ) -> pd.Series | pd.DataFrame:
        """Residuals of the rows used.

        Args:
            type: "martingale" or "deviance" (a Series); "score", "dfbeta" or "dfbetas" (a column for each
                coefficient); "partial" (one for each term); "schoenfeld" or "scaledsch" (a row for each event, in
                order of stratum and time, and indexed by time).
            weighted: Whether to multiply by the case weights. By default only "dfbeta" and "dfbetas" are.
            collapse: Sum within groups: a label for each row used, a Series on the data's index, or True for
                the fit's clusters.
        """
        return residuals.residuals(self, type, weighted, collapse)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with intervals at `level`, the concordance and the tests of the whole model."""
        return display.summary(self, level)

    def __repr__(self) -> str:
        return display.brief(self).as_text()

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        values |= {"ties": self.ties, "ridge": self.ridge, "null_loglik": self.null_loglik, "df": self._df}
        baseline = self._baseline
        knots, drift = self._saved_drift
        arrays |= {"init": self._init, "centre": self._centre, "score_tests": self._score_tests}
        arrays |= {f"{name}_means": means for name, means in self._centres._asdict().items()}
        arrays |= {name: getattr(baseline.steps, name) for name in ("times", "cumhaz", "starts")}
        return values, arrays | {
            "variance": baseline.variance,
            "levels": baseline.levels,
            "knots": knots,
            "drift": drift,
        }

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Any) -> dict[str, Any]:
        fields = super()._restore(values, arrays, design)
        p = len(design.names)
        strata = len(design.strata_levels)
        steps = arrays["times"].size
        shapes = dict.fromkeys(("init", "centre", "sample_means"), (p,))
        shapes |= dict.fromkeys(("times", "cumhaz", "variance"), (steps,))
        shapes |= {"starts": (max(strata, 1) + 1,), "levels": (max(strata, 1),), "knots": (arrays["knots"].size,)}
        shapes |= {"offset_means": (2,), "score_tests": (1 + ("naive_covariance" in arrays),)}
        tables = {"strata_means": (strata, p), "drift": (p, arrays["knots"].size), "covariance": (p, p)}
        require_shapes(arrays, {**shapes, **tables})
        starts, knots = starts_and_knots(arrays, steps)
        for name in ("times", "cumhaz", "variance"):
            if (np.delete(np.diff(arrays[name]), starts[1:-1] - 1) < 0).any() or (
                name != "times" and arrays[name].min() < 0
            ):
                raise ValueError("its baseline hazard does not rise")
        baseline = Baseline(Steps(arrays["times"], arrays["cumhaz"], starts), arrays["levels"], arrays["variance"])
        return fields | {
            "ties": choice("ties", values["ties"], TIES),
            "ridge": number("ridge", values["ridge"], least=0),
            "null_loglik": number("null_loglik", values["null_loglik"]),
            "_df": number("df", values["df"]),
            "_init": arrays["init"],
            "_centre": arrays["centre"],
            "_loaded": {
                "_baseline": baseline,
                "_saved_drift": (knots, arrays["drift"]),
                "_score_tests": arrays["score_tests"],
                "_centres": Centres(*(arrays[f"{name}_means"] for name in Centres._fields)),
            },
        }


def describe_other(fit: object) -> str:
    """What was given in place of a `CoxFit`."""
    return type(fit).__name__ + "; for one cause, give fit.by_cause[cause]" * hasattr(fit, "by_cause")


def basehaz(fit: CoxFit | IntervalCoxFit, centered: bool = True) -> pd.DataFrame:
    """The cumulative baseline hazard at each distinct time, in the columns `time`, `hazard` and, if any, `strata`.

    It is for covariates at `fit.means`, or with `centered=False` at zero. As in R, the offset is at its mean.
    """
    if isinstance(fit, IntervalCoxFit):
        return fit.baseline(centered)
    if not isinstance(fit, CoxFit):
        raise InputError(f"basehaz needs a fit from coxph, not {describe_other(fit)}")
    baseline = fit._baseline
    centres = fit._centres
    score = ((centres.sample if flag("centered", centered) else 0) - fit._centre) @ fit._beta + np.diff(centres.offset)[
        0
    ]
    strata = np.repeat(np.arange(len(baseline.levels)), np.diff(baseline.steps.starts))
    with np.errstate(divide="ignore", over="ignore"):
        hazard = np.exp(np.log(baseline.steps.cumhaz) + score - baseline.levels[strata])
    table = pd.DataFrame({"time": baseline.steps.times, "hazard": hazard})
    if fit.design.strata_levels:
        table["strata"] = pd.Categorical.from_codes(strata, pd.Index(fit.design.strata_levels))
    return table
