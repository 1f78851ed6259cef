"""A fitted Cox model with `tt()`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import methodcaller
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, numbers
from survstat._util.errors import InputError
from survstat._util.ordering import evenly_spaced
from survstat._util.report import Summary, listing
from survstat._util.threads import ThreadPool
from survstat.curves import SurvivalCurves
from survstat.curves.tabled_bands import BandedCurves
from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.losses.concordance import Concordance
from survstat.models.cox import residuals, tt_ratios
from survstat.models.cox.display import cox_facts, cox_summary, cox_tests
from survstat.models.cox.fit import likelihood_name
from survstat.models.cox.regression import CoxRegression
from survstat.models.cox.tt_columns import VaryingColumns, transformed_columns
from survstat.models.cox.tt_curves import ColumnsOverTime, Jumps, VaryingSource
from survstat.models.cox.tt_problem import VaryingProblem
from survstat.models.cox.tt_risk_sets import EventTimes
from survstat.models.cox.tt_transforms import Transform, from_json
from survstat.optimize.profile import Likelihood
from survstat.results.codecs import Array, Json, ListOf, Number, Part, Text
from survstat.results.fit import Env
from survstat.results.lazy import Lazy, Transient
from survstat.results.regression import Equation
from survstat.results.saving import Reader, require, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_TITLE = "Cox model with effects that change with time"
_RESIDUALS = tuple(name for name in residuals.TYPES if name not in ("partial", "scaledsch"))
_SHOWN_TIMES = 200  # of the event times, in a table of hazard ratios: enough for a smooth line
_RISK_TIMES = 10  # over which a score is averaged to give a risk: enough to rank rows whose hazards cross


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TimeVaryingCoxFit(CoxRegression):
    """A Cox model with `tt()` terms, which `coxph` returns.

    Its `concordance` compares each event with those then at risk, by their hazards at that time. The "risk" that it
    predicts is the hazard ratio's geometric mean over ten quantiles of the event times.

    Attributes
    ----------
    coef, se : Series
        The coefficients, and their standard errors. `hazard_ratio` puts those of a variable together.
    ties : str
        How tied events were handled.
    loglik, null_loglik : float
        The log partial likelihood, and that at `init`.

    See Also
    --------
    coxph : Fits it.
    aareg : Effects that change with time in no given way.

    Notes
    -----
    A function in `tt` may return several columns. It is called many times, perhaps from several threads, so it must not
    learn a centre or knots from what it is given: a trial on eight risk sets refuses one that does. One that depends on
    the others at risk, as a rank does, can be fitted and tested, but gives no curves or ratios. For a factor, x is each
    level's indicator in turn.

    The rows must be right-censored or start-stop, with one kind of event, and in memory. There may be 500 columns, and
    10 billion rows at risk summed over the event times. The memory is linear in the rows, plus at most 64 MB.

    ``tt()`` cannot be in an interaction or hold a penalised spline, or be combined with exact ties, `ridge`, `firth` or
    random effects. The fit has no `cox_zph`, `basehaz`, or `anova` of its own terms. Its curves have errors for
    survival and its quantiles; for those of a restricted mean, use `bootstrap_curves`.

    References
    ----------
    Therneau, T. M. and Grambsch, P. M. (2000). Modeling Survival Data: Extending the Cox Model. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ karno + tt(karno)", ss.datasets.load("veteran"), tt="x * log(t)")
    >>> fit.coef.round(3).to_dict()
    {'karno': -0.084, 'tt(karno)': 0.013}
    >>> fit.curves({"karno": [40, 80]}).survival([100]).round(2).ravel().tolist()
    [0.19, 0.65]
    """

    kind: ClassVar[str] = "coxph-tt"
    ridge: ClassVar[float] = 0.0

    ties: str = field(metadata=saved(Text(("efron", "breslow"))))
    loglik: float
    null_loglik: float = field(metadata=saved(Number()))
    _init: np.ndarray = field(metadata=saved(Array("parameters")))
    _centre: np.ndarray = field(metadata=saved(Array("parameters")))  # 0 for a transform
    _offset_mean: float = field(metadata=saved(Number()))
    _df: float = field(metadata=saved(Number()))
    _score_tests: np.ndarray = field(metadata=saved(Array(None)))
    # For each column in tt(): its transform, and the value that `hazard_ratio` starts from.
    _transforms: tuple[Transform, ...] = field(
        metadata=saved(ListOf(Json(from_json, methodcaller("to_json")), "transformed"))
    )
    _references: np.ndarray = field(metadata=saved(Array("transformed")))
    _jumps: Jumps = field(metadata=saved(Part(Jumps)))
    _n_jobs: int | None = None

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is."""
        return "hazard ratio"

    @Lazy
    def concordance(self) -> Concordance:
        """Harrell's concordance on the rows used, by their hazards at each event time: `.c` and `.se`."""
        with self._problem("concordance") as problem:
            return problem.concordance(self._beta)

    def hazard_ratio(
        self,
        times: ArrayLike | None = None,
        *,
        a: Data | None = None,
        b: Data | None = None,
        level: float = 0.95,
        env: Env = None,
    ) -> pd.DataFrame:
        """The hazard ratio over time, with pointwise intervals.

        By default there is one for each column in `tt()`, which takes in the variable's own term. It is of 1 against 0
        for an indicator or a factor's level, and otherwise of the mean plus 1 against the mean.

        Parameters
        ----------
        times : array-like, optional
            By default the event times, or 200 of them.
        a, b : DataFrame or dict of columns, optional
            Compare instead each row of `a` with that of `b`, or with its only one.
        level : float
            The coverage of the intervals.
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.

        Returns
        -------
        DataFrame
            A row for each `term` and `time`, with the log ratio as `estimate`, its `se`, and the `ratio` with its
            `lower` and `upper` limits.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ karno + tt(karno)", ss.datasets.load("veteran"), tt="x * log(t)")
        >>> fit.hazard_ratio([10, 100, 500])["ratio"].round(2).tolist()
        [0.95, 0.98, 1.0]
        """
        self._require_pointwise("a hazard ratio")
        at = self._event_times(_SHOWN_TIMES) if times is None else np.ravel(numbers("times", times, durations=True))
        if not len(at):
            raise InputError("times is empty")
        if a is None and b is None:
            contrasts = tt_ratios.unit_contrasts(self, at)
        elif a is None or b is None:
            raise InputError("give both a and b, or neither")
        else:
            contrasts = tt_ratios.row_contrasts(self, self.design.apply(a, env), self.design.apply(b, env), at)
        return tt_ratios.ratio_table(self, contrasts, at, level)

    def plot(
        self,
        ax: Axes | Sequence[Axes] | np.ndarray | None = None,
        level: float = 0.95,
        *,
        term: str | None = None,
        times: ArrayLike | None = None,
        a: Data | None = None,
        b: Data | None = None,
        env: Env = None,
    ) -> Axes:
        """Draw each `hazard_ratio` against time, with its band. A transform of ranks has none, and gets a forest plot.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            The axes to draw on: one for each panel.
        level, times, a, b, env : optional
            As in `hazard_ratio`.
        term : str, optional
            A spline to draw instead, by its label or its variable.

        Returns
        -------
        matplotlib.axes.Axes
            The first, if there are several panels.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ karno + tt(karno)", ss.datasets.load("veteran"), tt="x * log(t)")
        >>> fit.plot().get_ylabel()
        'Hazard ratio (95% CI)'
        """
        from survstat.plots.time_varying import plot_ratios

        has_no_single_ratio = bool(self._splines) or not self._has_contrasts
        if term is not None or (a is None and times is None and has_no_single_ratio):
            return super().plot(ax, level, term=term)  # type: ignore[arg-type]
        if times is None:  # the last events may be far apart
            times = self._event_times(_SHOWN_TIMES)
            times = np.union1d(times, np.linspace(times[0], times[-1], _SHOWN_TIMES))
        return plot_ratios(self.hazard_ratio(times, a=a, b=b, level=level, env=env), ax, level)

    def residuals(
        self, type: str = "martingale", *, weighted: bool | None = None, collapse: ArrayLike | bool | None = None
    ) -> pd.Series | pd.DataFrame:
        """Residuals of the rows used. R's have a value for each row in each risk set; these are their sums by row.

        Parameters
        ----------
        type : str
            "martingale", "deviance", "score", "dfbeta", "dfbetas" or "schoenfeld".
        weighted, collapse : optional
            As in `CoxFit.residuals`.

        Returns
        -------
        Series or DataFrame
            As from `CoxFit.residuals`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ karno + tt(karno)", ss.datasets.load("veteran"), tt="x * log(t)")
        >>> fit.residuals("dfbeta").shape
        (137, 2)
        """
        type = choice("type", type, _RESIDUALS)
        rows = self._rows("residuals")
        weights, groups = residuals.read_options(rows, type, weighted, collapse)
        with self._problem("residuals", robust=type in residuals.SCORE_TYPES) as problem:
            sets = problem.sets
            if type == "schoenfeld":
                values = problem.schoenfeld(self._beta) * (1 if weights is None else sets.weights[sets.event])
                return pd.DataFrame(values.T, pd.Index(sets.times.repeat(sets.deaths), name="time"), list(self._names))
            if type in residuals.SCORE_TYPES:
                values = residuals.from_scores(problem.score_residuals(self._beta), type, self.inference)
            else:
                values = np.array([rows.y.event, problem.expected(self._beta)])
        return residuals.tabulate(values if weights is None else values * weights, type, rows, groups, self._names)

    def summary(self, level: float = 0.95) -> Summary:
        """The transforms, the coefficients with their intervals, the concordance and the tests of the whole model.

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
        >>> fit = ss.coxph("Surv(time, status) ~ karno + tt(karno)", ss.datasets.load("veteran"), tt="x * log(t)")
        >>> fit.summary().facts["Transforms"]
        'tt(karno) is x * log(t)'
        """
        tests = cox_tests(self, brief=False)
        if tests and self.robust_score_test is not None:
            tests["Robust score test"] = self.robust_score_test
        notes = ["A variable in tt() has no one hazard ratio: hazard_ratio() and plot() give it over time."]
        facts = self._cox_facts()
        return cox_summary(
            self, _TITLE, facts, tests, level, init=self._init, concordance=self.concordance, notes=notes
        )

    def __getstate__(self) -> dict[str, Any]:
        # A pickle leaves out a lambda, without which the concordance could no longer be worked out.
        return super().__getstate__() | {"concordance": self.concordance}

    def __repr__(self) -> str:
        return cox_summary(self, _TITLE, self._cox_facts(), cox_tests(self, brief=True)).as_text()

    def _cox_facts(self) -> dict[str, str]:
        terms = [self.terms[term] for term in self.design.assign[self._columns.transformed]]
        texts = {term: f"{term} is {each.text}" for term, each in zip(terms, self._transforms, strict=True)}
        return cox_facts(self) | {"Transforms": "; ".join(texts.values())}

    @Transient
    def _columns(self) -> VaryingColumns:
        return VaryingColumns(self.design, self._transforms)

    @property
    def _likelihood_name(self) -> str:
        return likelihood_name(self.design, self.ties)

    @property
    def _format_version(self) -> int:
        return 3

    def _parameters_of(self, column: str) -> list[str]:
        own = np.flatnonzero(self._columns.source == self.design.names.index(column))
        return [self._columns.names[j] for j in own.tolist()]

    @property
    def _ratio_times(self) -> np.ndarray:
        return self._jumps.times

    @property
    def _has_contrasts(self) -> bool:
        return all(transform.pointwise for transform in self._transforms)

    def _ratio_slopes(self, equation: Equation, a: np.ndarray, b: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        self._require_pointwise("a hazard ratio")
        slopes = super()._ratio_slopes(equation, a, b, times)
        if times is not None:
            slopes[:, self._columns.varying] = tt_ratios.transformed_differences(self, a, b, times)
        return slopes

    @property
    def _parameter_settings(self) -> dict[str, object]:
        return {"tt": [transform.text for transform in self._transforms]}

    @contextmanager
    def _problem(self, wanted: str, robust: bool = False) -> Iterator[VaryingProblem]:
        rows = self._rows(wanted)
        with ThreadPool(self._n_jobs) as pool, np.errstate(over="ignore", invalid="ignore"):
            yield VaryingProblem(rows, EventTimes(rows), self._columns, self.ties, robust, pool)

    @contextmanager
    def _likelihood(self) -> Iterator[Likelihood]:
        with self._problem("a profile likelihood") as problem:
            yield Likelihood(problem.objective, problem.information, problem.rough_information(), problem.mean_weight)

    def _event_times(self, most: int) -> np.ndarray:
        """The distinct event times, or the `most` of them that are evenly spread by rank."""
        times = np.unique(self._jumps.times)
        return times[evenly_spaced(len(times), most)]

    def _require_pointwise(self, wanted: str) -> None:
        columns = zip(self._columns.transformed, self._transforms, strict=True)
        ranked = [self.design.names[j] for j, transform in columns if not transform.pointwise]
        if ranked:
            raise InputError(
                f"{listing(ranked)} depends on who else is at risk, as a rank does, so it cannot give {wanted}: "
                'fit with a function of x and t alone, such as tt="x * log(t)"'
            )

    def _centred_offset(self, rows: Rows) -> np.ndarray:
        return np.zeros(len(rows)) if rows.offset is None else rows.offset - self._offset_mean

    def _curves(self, rows: Rows) -> SurvivalCurves:
        self._require_pointwise("predictions")
        values = ColumnsOverTime(rows, self._columns, self._centre, self._jumps.times)
        offset = self._centred_offset(rows)
        source = VaryingSource(self._jumps, values, rows.stratum_codes(), offset, self._beta, self._covariance)
        return BandedCurves(source, np.where(rows.complete, np.arange(len(rows)), -1), rows.index, self._n_jobs)

    def _ranking(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        self._require_pointwise("predictions")
        jumps = self._jumps
        middles = (np.arange(_RISK_TIMES) + 0.5) / _RISK_TIMES
        chosen = jumps.times.argsort(kind="stable")[(middles * len(jumps.times)).astype(np.intp)]
        values = ColumnsOverTime(rows, self._columns, self._centre, jumps.times[chosen])
        every = np.arange(len(rows))
        scores = values.scores(every, values.varying(every, np.arange(len(chosen))), self._beta).mean(axis=1)
        scores += self._centred_offset(rows) - (self._beta @ jumps.means[:, chosen]).mean()
        return np.where(rows.complete, scores, np.nan), None if rows.strata is None else rows.strata.codes

    def _risk(self, rows: Rows) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self._ranking(rows)[0])

    def _check_saved(self, file: Reader) -> None:
        require(len(self._transforms) == len(transformed_columns(self.design)) > 0, "its transforms do not match")
        require(tuple(self._columns.names) == self._names, "its coefficients do not match its formula")
        super()._check_saved(file)
