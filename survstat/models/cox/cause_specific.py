"""What coxph returns for a categorical status: a Cox model of each cause's hazard."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from survstat._util.arguments import choice, flag, has_fractions
from survstat._util.errors import InputError
from survstat._util.report import Summary, listing
from survstat.curves.arguments import cause_position
from survstat.curves.competing import CauseHazards, CauseSpecificCurves
from survstat.data.rows import Rows, codes_of
from survstat.data.types import Data
from survstat.formula import ModelFrame
from survstat.losses.cox import CoxLoss
from survstat.losses.fine_gray import only_cause
from survstat.models.cox import residuals
from survstat.models.cox.assemble import CoxOptions, fit_frame
from survstat.models.cox.display import cox_facts, cox_summary, cox_tests
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.problem import thread_pool_for
from survstat.models.cox.sandwich import score_crossproduct
from survstat.results.codecs import CONCORDANCE, Array, Derived, Flag, Text, Whole
from survstat.results.counts import Counts
from survstat.results.fit import PREDICTIONS, Env, lazy_on_dask
from survstat.results.header import COUNTS
from survstat.results.hypotheses import ChiSquare
from survstat.results.lazy import Lazy
from survstat.results.regression import RegressionFit
from survstat.results.saving import Codec, Reader, Writer, require, saved, stored
from survstat.results.variance import robust_covariance

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

Parts = dict[int, CoxFit]  # each cause's own model, by its number from 1

_TITLE = "Cause-specific Cox proportional hazards model"
_BY_CAUSE = ("lp", "terms", "expected")  # the types of prediction that each cause's own model makes
_RISK_TIMES = 4  # evenly spaced, at which the cumulative hazard is averaged to rank the rows


def observed_causes(frame: ModelFrame) -> list[int]:
    """The numbers, from 1, of the causes that have events."""
    assert frame.y.cause is not None
    return (np.flatnonzero(np.bincount(frame.y.cause)[1:]) + 1).tolist()


def coefficient_names(columns: Sequence[str], causes: Sequence[int]) -> list[str]:
    """R's names, in which state 1 is to have had no event."""
    return [f"{name}_1:{k + 1}" for k in causes for name in columns]


def fit_causes(frame: ModelFrame, start: np.ndarray, options: CoxOptions) -> CauseSpecificFit:
    """The likelihood is a product over the causes, so each is fitted alone. Only the robust variance joins them."""
    causes = observed_causes(frame)
    training = frame.detached().clustered(options.robust)
    parts = Parts()
    for k, own_start in zip(causes, start.reshape(len(causes), frame.matrix.shape[1]), strict=True):
        y = only_cause(frame.y, k)
        loss = CoxLoss(y, codes_of(frame.strata), frame.weights, options.ties)
        own_options = options._replace(label=f"coxph for {frame.y.causes[k - 1]}", robust=False)
        parts[k] = fit_frame(CoxFit, replace(frame, y=y), replace(training, y=y), loss, own_start, own_options)
    sandwich = None
    if options.robust:
        sandwich = _joint_sandwich(parts, training, options.n_jobs)
        parts = _with_robust_blocks(parts, sandwich)
    return CauseSpecificFit(
        call=options.call,
        counts=Counts.of(frame),
        converged=all(part.converged for part in parts.values()),
        design=frame.design,
        _training=training,
        _parts=parts,
        **_joined(parts, sandwich),
    )


def _naive_covariance(parts: Parts) -> np.ndarray:
    blocks = [part.inference.inverse_information for part in parts.values()]
    return block_diag(*blocks) if blocks[0].size else blocks[0]


def _joint_sandwich(parts: Parts, rows: Rows, n_jobs: int | None) -> np.ndarray:
    """The robust covariance of all the causes' coefficients."""
    scores = []
    with np.errstate(over="ignore", invalid="ignore"):
        for part in parts.values():
            with part._problem("the variance") as problem:
                scores.append(problem.scores(part._beta))
        # The causes have the same columns, and so the same centre.
        with thread_pool_for(rows.matrix, n_jobs) as pool:
            return robust_covariance(_naive_covariance(parts), score_crossproduct(scores, problem.matrix, pool))


def _with_robust_blocks(parts: Parts, sandwich: np.ndarray) -> Parts:
    """The parts, each with its own block of the joint `sandwich`."""
    p = len(sandwich) // len(parts)
    result = Parts()
    for i, (k, part) in enumerate(parts.items()):
        own = slice(i * p, (i + 1) * p)
        result[k] = replace(part, _covariance=sandwich[own, own].copy(), _naive_covariance=part._covariance)
        CoxFit._loss.give(result[k], part._loss)
    return result


def _joined(parts: Parts, sandwich: np.ndarray | None) -> dict[str, Any]:
    """The fields of the whole that follow from the parts."""
    fits = list(parts.values())
    naive = _naive_covariance(parts)
    return {
        "loglik": sum(fit.loglik for fit in fits),
        "iterations": max(fit.iterations for fit in fits),
        "_names": tuple(coefficient_names(fits[0].design.names, list(parts))),
        "_parameters": np.concatenate([fit._parameters for fit in fits]),
        "_covariance": naive if sandwich is None else sandwich,
        "_naive_covariance": None if sandwich is None else naive,
    }


def _from_parts(name: str) -> Any:
    """The metadata of one of the `_joined` fields, which a file need not hold."""
    return saved(Derived(lambda file: _joined(file["_parts"], file["_sandwich"])[name]))


class _PartsCodec(Codec):
    """A list with an entry for each cause that has events. The names of its arrays begin with its number."""

    def write(self, file: Writer, key: str, value: Parts) -> None:
        file.values[key] = []
        for k, part in value.items():
            entry: dict[str, Any] = {"cause": k, "events": part.nevent, "converged": part.converged, "fit": {}}
            CONCORDANCE.write(file.within(entry), "concordance", part.concordance)
            file.within(entry["fit"], f"{k}_").write(part)
            file.values[key].append(entry)

    def read(self, file: Reader, key: str) -> Parts:
        counts = file["counts"]
        parts = Parts()
        for values in file.values[key]:
            entry = file.within(values)
            k = Whole(least=1, most="causes").read(entry, "cause")
            events = Whole(least=1, most=counts.used).read(entry, "events")
            parts[k] = entry.within(entry.values["fit"], f"{k}_").read(
                CoxFit,
                call=file["call"],
                counts=replace(counts, exact=events, right=counts.used - events),
                converged=Flag().read(entry, "converged"),
                design=file.design,
                _training=None,
            )
            CoxFit.concordance.give(parts[k], CONCORDANCE.read(entry, "concordance"))
        require(parts, "it has no causes")
        return parts


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CauseSpecificFit(RegressionFit):
    """A Cox model of each cause's hazard, which `coxph` returns for a categorical status.

    Attributes
    ----------
    coef, se : Series
        The log hazard ratios and their standard errors. They have R's names: `age_1:2` is for the first cause,
        `age_1:3` for the second, and so on.
    loglik : float
        The sum of the causes' log partial likelihoods.

    See Also
    --------
    coxph : Fits it.
    FineGrayFit : A model of one cause's cumulative incidence.

    References
    ----------
    Prentice, R. L., Kalbfleisch, J. D., Peterson, A. V., Flournoy, N., Farewell, V. T. and Breslow, N. E. (1978). The
    analysis of failure times in the presence of competing risks. Biometrics, 34, 541-554.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2"))
    >>> fit.causes, fit.ties, fit.ridge, fit.ratio_name
    (('death', 'pcm'), 'breslow', 0.0, 'cause-specific hazard ratio')
    >>> fit.by_cause["death"].coef.round(3).to_dict()
    {'age': 0.062}
    >>> round(fit.null_loglik), round(fit.lr_test.chisq), round(fit.score_test.chisq)
    (-6351, 355, 305)
    """

    kind: ClassVar[str] = "coxph-causes"

    # A file has these two among the model's own fields too.
    call: str = field(metadata=saved(Text()))
    counts: Counts = field(metadata=saved(COUNTS))

    _parts: Parts = field(metadata=saved(_PartsCodec()))
    loglik: float = field(metadata=_from_parts("loglik"))
    iterations: int = field(metadata=_from_parts("iterations"))
    _names: tuple[str, ...] = field(metadata=_from_parts("_names"))
    _parameters: np.ndarray = field(metadata=_from_parts("_parameters"))
    _covariance: np.ndarray = field(metadata=_from_parts("_covariance"))
    _naive_covariance: np.ndarray | None = field(metadata=_from_parts("_naive_covariance"))

    @property
    def by_cause(self) -> Mapping[str, CoxFit]:
        """The Cox model of each cause with events, in which the others are censoring: its 1 - S is no incidence."""
        return MappingProxyType({self.causes[k - 1]: part for k, part in self._parts.items()})

    @property
    def ties(self) -> str:
        """How tied events were handled."""
        return self._first.ties

    @property
    def ridge(self) -> float:
        """The strength of the ridge penalty."""
        return self._first.ridge

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is."""
        return "cause-specific hazard ratio"

    @property
    def null_loglik(self) -> float:
        """The log partial likelihood at `init`."""
        return sum(part.null_loglik for part in self._parts.values())

    @property
    def lr_test(self) -> ChiSquare:
        """The likelihood-ratio test against `init`."""
        return self.inference.lr_test(self.loglik, self.null_loglik)

    @property
    def score_test(self) -> ChiSquare:
        """The score test at `init`."""
        return ChiSquare(sum(part.score_test.chisq for part in self._parts.values()), self.inference.rank)

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str = "lp",
        times: ArrayLike | None = None,
        *,
        cause: object = None,
        se_fit: bool = False,
        reference: str | None = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row. Missing covariates give NaN.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default, those used in the fit.
        type : str
            "lp", "terms" or "expected", as in `CoxFit.predict`; or a type of `Fit.predict`, such as "incidence".
        cause : optional
            The cause to predict for. Without one, the first three types have columns for each cause, and "risk" is
            of any event.
        times, se_fit, reference, add_zero, env : optional
            As in `CoxFit.predict`.

        Returns
        -------
        Series or DataFrame
            As from `CoxFit.predict`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2"))
        >>> fit.predict({"age": [60, 80]}, "incidence", times=[240], cause="pcm").to_numpy().round(2)
        array([[0.13, 0.08]])
        """
        type = choice("type", type, _BY_CAUSE + PREDICTIONS)
        if type not in _BY_CAUSE:
            if flag("se_fit", se_fit) or reference is not None:
                raise InputError(f"{'se_fit' if se_fit else 'reference'} is not available for type={type!r}")
            return super().predict(newdata, type, times, cause=cause, add_zero=add_zero, env=env)

        def predicted_by(part: CoxFit) -> pd.DataFrame | pd.Series:
            return part.predict(newdata, type, times, se_fit=se_fit, reference=reference, env=env)

        if cause is not None:
            return predicted_by(self._part(cause))
        return pd.concat({name: predicted_by(part) for name, part in self.by_cause.items()}, axis=1)

    def residuals(
        self,
        type: str = "martingale",
        *,
        cause: object = None,
        weighted: bool | None = None,
        collapse: ArrayLike | bool | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Residuals of the rows used.

        Parameters
        ----------
        type, weighted, collapse : optional
            As in `CoxFit.residuals`.
        cause : optional
            The cause whose model they are of. Schoenfeld residuals need one.

        Returns
        -------
        Series or DataFrame
            Those of the cause's model, or without a `cause` those of each, side by side.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2"))
        >>> list(fit.residuals()), list(fit.residuals("dfbeta"))
        (['death', 'pcm'], ['age_1:2', 'age_1:3'])
        """
        if cause is not None:
            return self._part(cause).residuals(type, weighted=weighted, collapse=collapse)
        type = choice("type", type, residuals.TYPES)
        if type in residuals.SCHOENFELD_TYPES:
            raise InputError(f"{type} residuals belong to the events of one cause, so they need cause=")
        parts = {
            name: part.residuals(type, weighted=weighted, collapse=collapse) for name, part in self.by_cause.items()
        }
        table = pd.concat(parts, axis=1)
        return table.set_axis(list(self._names), axis=1) if type in residuals.SCORE_TYPES else table

    def plot(self, ax: Axes | None = None, level: float = 0.95) -> Axes:
        """Draw a forest plot of the hazard ratios, under the causes' names.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on.
        level : float
            The coverage of the intervals.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ax = ss.coxph("Surv(etime, factor(cause)) ~ age + sex", ss.datasets.load("mgus2")).plot()
        """
        from survstat.plots.regression import plot_forest

        names = tuple(f"{cause}: {column}" for cause in self.by_cause for column in self.design.names)
        return plot_forest(replace(self.inference, names=names), ax, level)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their intervals, the tests of the whole model, and each cause's concordance.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. Its `coefficients` and `tests` are data frames.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2"))
        >>> fit.summary().coefficients["ratio"].round(2).to_dict()
        {'age_1:2': 1.06, 'age_1:3': 1.01}
        """
        tests = cox_tests(self, brief=False)
        notes = [f"Concordance of the hazard of {name}: {part.concordance}" for name, part in self.by_cause.items()]
        return cox_summary(
            self, _TITLE, self._cause_facts(), tests, level, init=self._init, notes=notes if tests else ()
        )

    def __repr__(self) -> str:
        return cox_summary(self, _TITLE, self._cause_facts(), cox_tests(self, brief=True)).as_text()

    def _cause_facts(self) -> dict[str, str]:
        causes = []
        for k, name in enumerate(self.causes, 1):
            events = f"{self._parts[k].nevent:,}" if k in self._parts else "no"
            causes.append(f"1:{k + 1} is {name} ({events} events)")
        return cox_facts(self) | {"Causes": "; ".join(causes)}

    @property
    def _first(self) -> CoxFit:
        return next(iter(self._parts.values()))

    def _part(self, cause: object) -> CoxFit:
        k = cause_position(cause, self.causes) + 1
        if k not in self._parts:
            raise InputError(f"cause {cause!r} had no events, so it has no model")
        return self._parts[k]

    @property
    def _init(self) -> np.ndarray:
        return np.concatenate([part._init for part in self._parts.values()])

    @property
    def _effective_df(self) -> float:
        return sum(part.df for part in self._parts.values())

    @property
    def _likelihood_name(self) -> str:
        return f"{self._first._likelihood_name}, for the causes {listing(self.causes)}"

    @property
    def _has_true_likelihood(self) -> bool:
        """The variance is robust by default, so that alone says nothing."""
        rows = self._training
        return not self.robust or (rows is not None and rows.cluster is None and not has_fractions(rows.weights))

    def _nested_logliks(self) -> list[tuple[float, float]]:
        totals = np.sum([part._nested_logliks() for part in self._parts.values()], axis=0)
        return [(loglik, df) for loglik, df in totals]

    def _parameters_of(self, column: str) -> list[str]:
        return coefficient_names([column], list(self._parts))

    @Lazy
    def _hazards(self) -> CauseHazards:
        return CauseHazards([part._baseline.steps for part in self._parts.values()])

    def _curves(self, rows: Rows) -> CauseSpecificCurves:
        strata = rows.stratum_codes()
        order = list(self._parts)
        risks = np.column_stack([part._baseline.risk(part._scores(rows), strata) for part in self._parts.values()])
        columns = {name: order.index(k) if k in order else None for k, name in enumerate(self.causes, 1)}
        return CauseSpecificCurves(self._hazards, columns, strata, risks, rows.index)

    def _risk(self, rows: Rows) -> np.ndarray:
        """The cumulative hazard of any event, averaged over the span of the data."""
        times = self._hazards.times
        return self._curves(rows).cumhaz(np.linspace(times.min(), times.max(), _RISK_TIMES + 1)[1:]).mean(axis=1)

    def _own_cause(self, rows: Rows) -> None:
        return None

    @stored(Array(None, None, nan=True, infinite=True), "covariance", absent=None)
    def _sandwich(self) -> np.ndarray | None:
        """The robust covariance, which unlike the model's own is not made of the parts'."""
        return self._covariance if self.robust else None

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(self._covariance.shape == (len(self._names),) * 2, "its covariance does not match its coefficients")
        first = self._first._baseline.steps
        for part in self._parts.values():
            steps = part._baseline.steps
            same = np.array_equal(first.times, steps.times) and np.array_equal(first.starts, steps.starts)
            require(same, "its causes' baseline hazards have different times")
