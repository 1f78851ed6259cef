"""What coxph returns for a categorical status: a Cox model of each cause's hazard."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from survstat._util.arguments import choice, flag, has_fractions, whole
from survstat._util.errors import InputError
from survstat._util.report import Summary, listing
from survstat._util.threads import serial_blas
from survstat.curves.base import cause_position
from survstat.curves.competing import CauseHazards, CauseSpecificCurves
from survstat.formula import Design, ModelFrame, codes_of
from survstat.losses.concordance import Concordance
from survstat.losses.fine_gray import only_cause
from survstat.models.cox import display
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.residuals import TYPES as RESIDUALS
from survstat.results.fit import PREDICTIONS, Env
from survstat.results.hypotheses import ChiSquare, table_of_tests
from survstat.results.regression import RegressionFit
from survstat.results.rows import Counts, Rows, Training, strata_of
from survstat.results.variance import sandwich

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_TITLE = "Cause-specific Cox proportional hazards model"
_BY_CAUSE = ("lp", "terms", "expected")  # the types of prediction that each cause's own model makes


def observed_causes(frame: ModelFrame) -> list[int]:
    """The numbers, from 1, of the causes that have events."""
    assert frame.y.cause is not None
    return (np.flatnonzero(np.bincount(frame.y.cause)[1:]) + 1).tolist()


def coefficient_names(columns: Sequence[str], causes: Sequence[int]) -> list[str]:
    """R's names, in which state 1 is to have had no event."""
    return [f"{name}_1:{k + 1}" for k in causes for name in columns]


def _joined(parts: dict[int, CoxFit], covariance: np.ndarray | None, design: Design) -> dict[str, Any]:
    """The fields of the whole. `covariance` is the robust one, if any."""
    fits = parts.values()
    naive = block_diag(*(fit._inverse_information for fit in fits))
    naive = naive if design.names else np.zeros((0, 0))
    return {
        "loglik": sum(fit.loglik for fit in fits),
        "iterations": max(fit.iterations for fit in fits),
        "_names": tuple(coefficient_names(design.names, list(parts))),
        "_parameters": np.concatenate([fit._parameters for fit in fits]),
        "_covariance": naive if covariance is None else covariance,
        "_naive_covariance": None if covariance is None else naive,
        "_parts": parts,
    }


def fit_causes(
    frame: ModelFrame, training: Training, robust: bool, start: np.ndarray, fit_one: Callable[..., CoxFit]
) -> CauseSpecificFit:
    """The likelihood is a product over the causes, so each is fitted alone. Only the robust variance joins them."""
    causes = observed_causes(frame)
    p = frame.x.shape[1]
    parts = dict[int, CoxFit]()
    covariance = None
    for k, init in zip(causes, start.reshape(len(causes), p), strict=True):
        own = replace(frame, y=only_cause(frame.y, k))
        label = f"coxph for {frame.y.causes[k - 1]}"
        parts[k] = fit_one(own, replace(training, y=own.y), robust=False, start=init, label=label)
    if robust:
        cluster = codes_of(frame.cluster)
        scores = np.empty((len(causes), p, len(frame.y) if cluster is None else cluster.max() + 1))
        for out, part in zip(scores, parts.values(), strict=True):
            with part._problem("the variance") as problem, np.errstate(over="ignore", invalid="ignore"):
                out[:] = problem.score_totals(part._beta, cluster)
        with serial_blas():
            naive = _joined(parts, None, frame.design)["_covariance"]
            covariance = sandwich(naive, scores.reshape(len(naive), scores.shape[2]), None)
        for i, (k, part) in enumerate(parts.items()):
            block = covariance[i * p : (i + 1) * p, i * p : (i + 1) * p].copy()
            parts[k] = replace(part, _covariance=block, _naive_covariance=part._covariance)
            vars(parts[k])["_loss"] = part._loss
    return CauseSpecificFit(
        call=parts[causes[0]].call,
        counts=Counts.of(frame),
        converged=all(part.converged for part in parts.values()),
        design=frame.design,
        _training=training,
        **_joined(parts, covariance, frame.design),
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CauseSpecificFit(RegressionFit):
    """The coefficients have R's names: `age_1:2` is for the first cause, `age_1:3` for the second, and so on."""

    kind: ClassVar[str] = "coxph-causes"

    loglik: float
    _parts: dict[int, CoxFit]  # by the cause's number from 1

    @property
    def by_cause(self) -> Mapping[str, CoxFit]:
        """The Cox model of each cause that has events, for `cox_zph`, `basehaz` and residuals.

        Such a model treats the other causes as censoring, so 1 less its survival curve is not an incidence.
        """
        return MappingProxyType({self.causes[k - 1]: part for k, part in self._parts.items()})

    @property
    def _first(self) -> CoxFit:
        return next(iter(self._parts.values()))

    @property
    def ties(self) -> str:
        return self._first.ties

    @property
    def ridge(self) -> float:
        return self._first.ridge

    @property
    def ratio_name(self) -> str:
        return "cause-specific hazard ratio"

    @property
    def df(self) -> float:
        return sum(part.df for part in self._parts.values())

    @property
    def null_loglik(self) -> float:
        return sum(part.null_loglik for part in self._parts.values())

    @property
    def lr_test(self) -> ChiSquare:
        """The likelihood-ratio test against `init`."""
        return ChiSquare(2 * (self.loglik - self.null_loglik), self.df)

    @property
    def score_test(self) -> ChiSquare:
        """The score test at `init`."""
        return ChiSquare(*map(sum, zip(*(part.score_test for part in self._parts.values()), strict=True)))

    @property
    def _likelihood_name(self) -> str:
        return f"{self._first._likelihood_name}, for the causes {listing(self.causes)}"

    @property
    def _has_true_likelihood(self) -> bool:
        """The variance is robust by default, so that alone says nothing."""
        rows = self._training
        return not self.robust or (rows is not None and rows.cluster is None and not has_fractions(rows.weights))

    def _nested_logliks(self) -> list[tuple[float, float]]:
        return [(a, b) for a, b in np.sum([part._nested_logliks() for part in self._parts.values()], axis=0)]

    def _parameters_of(self, column: str) -> list[str]:
        return coefficient_names([column], list(self._parts))

    def _part(self, cause: object) -> CoxFit:
        if (k := cause_position(cause, self.causes) + 1) not in self._parts:
            raise InputError(f"cause {cause!r} had no events, so it has no model")
        return self._parts[k]

    @cached_property
    def _hazards(self) -> CauseHazards:
        return CauseHazards([part._baseline.steps for part in self._parts.values()])

    def _curves(self, rows: Rows) -> CauseSpecificCurves:
        strata = strata_of(rows)
        order = list(self._parts)
        risks = np.column_stack([part._baseline.risk(part._scores(rows), strata) for part in self._parts.values()])
        columns = {name: order.index(k) if k in order else None for k, name in enumerate(self.causes, 1)}
        return CauseSpecificCurves(self._hazards, columns, strata, risks, rows.index)

    def _risk(self, rows: Rows) -> np.ndarray:
        """The cumulative hazard of any event, averaged over the span of the data."""
        times = self._hazards.times
        return self._curves(rows).cumhaz(np.linspace(times.min(), times.max(), 5)[1:]).mean(axis=1)

    def _own_cause(self, rows: Rows) -> None:
        return None

    def predict(
        self,
        newdata: Any = None,
        type: str = "lp",
        times: ArrayLike | None = None,
        *,
        cause: object = None,
        se_fit: bool = False,
        reference: str | None = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row of `newdata`, or else for each row used in the fit. Missing covariates give NaN.

        "lp", "terms" and "expected" are those of `CoxFit.predict`, with columns for each cause unless `cause` picks
        one. The other types are those of `Fit.predict`, such as "incidence".
        """
        if (type := choice("type", type, _BY_CAUSE + PREDICTIONS)) not in _BY_CAUSE:
            if flag("se_fit", se_fit) or reference is not None:
                raise InputError(f"{'se_fit' if se_fit else 'reference'} is not available for type={type!r}")
            return super().predict(newdata, type, times, cause=cause, add_zero=add_zero, env=env)

        def of(part: CoxFit) -> pd.DataFrame | pd.Series:
            return part.predict(newdata, type, times, se_fit=se_fit, reference=reference, env=env)

        return (
            pd.concat({k: of(v) for k, v in self.by_cause.items()}, axis=1) if cause is None else of(self._part(cause))
        )

    def residuals(
        self, type: str = "martingale", *, cause: object = None, weighted: bool | None = None, collapse: Any = None
    ) -> pd.Series | pd.DataFrame:
        """Those of `CoxFit.residuals`, with columns for each cause unless `cause` picks one."""
        if cause is not None:
            return self._part(cause).residuals(type, weighted=weighted, collapse=collapse)
        if (type := choice("type", type, RESIDUALS)) in ("schoenfeld", "scaledsch"):
            raise InputError(f"{type} residuals belong to the events of one cause, so they need cause=")
        parts = {
            name: part.residuals(type, weighted=weighted, collapse=collapse) for name, part in self.by_cause.items()
        }
        table = pd.concat(parts, axis=1)
        return table.set_axis(list(self._names), axis=1) if type in ("score", "dfbeta", "dfbetas") else table

    def plot(self, ax: Axes | None = None, level: float = 0.95) -> Axes:
        """Draw a forest plot of the hazard ratios, under the causes' names."""
        from survstat.plots.regression import plot_forest

        names = tuple(f"{cause}: {column}" for cause in self.by_cause for column in self.design.names)
        return plot_forest(replace(self, _names=names), ax, level)

    def _report(self, level: float | None, lines: dict[str, ChiSquare], notes: list[str], **frames: Any) -> Summary:
        table = self._coefficients(level or 0.95)
        p = len(self.design.names)
        facts = display._facts(self)  # type: ignore[arg-type]
        events = {k: f"{self._parts[k].nevent:,}" if k in self._parts else "no" for k in range(1, len(self.causes) + 1)}
        facts["Causes"] = "; ".join(f"1:{k + 1} is {self.causes[k - 1]} ({n} events)" for k, n in events.items())
        cells = [self._coefficient_cells(table, level)] if p else []
        notes = display._notes(self, lines) + notes  # type: ignore[arg-type]
        return Summary(_TITLE, facts, cells, notes, coefficients=table, **frames)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with intervals at `level`, the tests of the whole model, and each cause's concordance."""
        tests = dict[str, ChiSquare]()
        notes = []
        if self.df:
            init = np.concatenate([part._init for part in self._parts.values()])
            wald = self._wald_against(init)
            tests = {"Likelihood ratio test": self.lr_test, "Wald test": wald, "Score (logrank) test": self.score_test}
            notes = [f"Concordance of the hazard of {name}: {part.concordance}" for name, part in self.by_cause.items()]
            notes += ["The tests of the whole model are against init."] * bool(init.any())
        frame = table_of_tests(tests)
        self._coefficients(level)  # checks the level
        return self._report(level, tests, notes + self._coefficient_notes(), tests=frame)

    def __repr__(self) -> str:
        notes = [f"Aliased with other columns, so not estimated: {listing(self.aliased)}."] * bool(self.aliased)
        return self._report(None, {"Likelihood ratio test": self.lr_test} if self.df else {}, notes).as_text()

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        parts = []
        arrays = {"covariance": self._covariance} if self.robust else {}
        for k, part in self._parts.items():
            values, own = part._state()
            concordance = {name: None if np.isnan(v) else v for name, v in asdict(part.concordance).items()}
            parts.append({"cause": k, "events": part.nevent, "converged": part.converged, "concordance": concordance})
            parts[-1]["fit"] = values
            arrays |= {f"{k}_{name}": array for name, array in own.items()}
        return {"call": self.call, "counts": asdict(self.counts), "parts": parts}, arrays

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Any) -> dict[str, Any]:
        counts = Counts(**values["counts"])
        parts = {}
        for entry in values["parts"]:
            k = whole("cause", entry["cause"], least=1, most=len(design.status_coding.levels) - 1)
            events = entry["events"]
            events = whole("events", events, least=1, most=counts.used)
            own = {name.partition("_")[2]: array for name, array in arrays.items() if name.startswith(f"{k}_")}
            parts[k] = CoxFit(
                call=str(values["call"]),
                counts=replace(counts, exact=events, right=counts.used - events),
                converged=flag("converged", entry["converged"]),
                design=design,
                _training=None,
                **CoxFit._restore(entry["fit"], own, design),
            )
            concordance = {name: np.nan if v is None else float(v) for name, v in dict(entry["concordance"]).items()}
            vars(parts[k])["concordance"] = Concordance(**concordance)
        first, *others = (part._baseline.steps for part in parts.values())
        if not all(np.array_equal(first.times, s.times) and np.array_equal(first.starts, s.starts) for s in others):
            raise ValueError("its causes' baseline hazards have different times")
        covariance = arrays.get("covariance")
        if covariance is not None and covariance.shape != (len(parts) * len(design.names),) * 2:
            raise ValueError("its covariance does not match its coefficients")
        return _joined(parts, covariance, design)
