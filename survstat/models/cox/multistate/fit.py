"""What coxph returns for a multi-state response: a Cox model of each transition's hazard."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, has_fractions, number
from survstat._util.errors import InputError
from survstat._util.report import Summary
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause
from survstat.curves.occupancy import OccupancyCurves
from survstat.curves.transitions import HazardErrors, TransitionHazards
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.types import Data, PerRow
from survstat.fitting.multistate import absorbing_states, transition_table
from survstat.formula.splines import SplineTerm, spline_terms
from survstat.losses.concordance import Concordance, count_pairs
from survstat.models.cox import predictions, residuals
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.multistate import by_transition, display, hazards, scoring, storage
from survstat.models.cox.multistate.by_transition import Transition
from survstat.models.cox.multistate.clusters import cluster_shares
from survstat.models.cox.multistate.parts import Parts, as_one, counted, in_order, shrinkage_of
from survstat.models.cox.multistate.stacking import members_of
from survstat.models.cox.multistate.starting import starting_states
from survstat.models.cox.multistate.storage import MOVES, PartsCodec, from_parts
from survstat.models.cox.multistate.structure import Structure
from survstat.results.codecs import Array, Part, Text
from survstat.results.counts import Counts
from survstat.results.fit import PREDICTIONS, Env, lazy_on_dask
from survstat.results.header import COUNTS
from survstat.results.hypotheses import ChiSquare
from survstat.results.lazy import Lazy, Transient
from survstat.results.regression import Equation, RegressionFit
from survstat.results.saving import Reader, saved, stored
from survstat.results.smooths import term_lines
from survstat.results.term_lines import TermLine

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiStateFit(RegressionFit):
    """A Cox model of each transition's hazard, which `coxph` returns when subjects pass through several states.

    Attributes
    ----------
    coef, se : Series
        The log hazard ratios and their standard errors. They have R's names: `age_1:2` is for the transition from
        state 1 to state 2, and for any that share it. `ph(2:3/1:3)` is the log ratio of two baselines.
    loglik : float
        The log partial likelihood. As in R, it leaves out a transition that has no coefficients.

    See Also
    --------
    coxph : Fits it.
    CauseSpecificFit : Its simplest case, competing risks.
    OccupancyCurves : What `curves` returns.

    Notes
    -----
    Rows that overlap, and an `istate` other than the state last entered, are errors. A gap in follow-up is allowed.

    `concordance` pools the pairs within each baseline's risk sets, as in R. `anova` refuses fits that differ in their
    baselines, or in which transitions have no coefficients. With ``maxit=0``, a coefficient of which the data say
    nothing keeps its `init`; otherwise it is NaN. In a prediction for each transition, new rows count as at risk of
    all.

    There may be 5,000 coefficients. Curves take time in proportion to rows x events, and their errors to that times the
    coefficients. Strata x events may be 50 million, and for errors, that times the coefficients 200 million.

    References
    ----------
    Putter, H., Fiocco, M. and Geskus, R. B. (2007). Tutorial in biostatistics: competing risks and multi-state models.
    Statistics in Medicine, 26, 2389-2430.

    Andersen, P. K., Hansen, L. S. and Keiding, N. (1991). Non- and semi-parametric estimation of transition
    probabilities from censored observation of a non-homogeneous Markov process. Scandinavian Journal of Statistics,
    18, 153-167.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(start, stop, factor(to)) ~ age", ss.datasets.load("mgus_states"), id="id")
    >>> fit.states, fit.ties, fit.ridge, fit.ratio_name
    (('(s0)', 'death', 'pcm'), 'breslow', 0.0, 'hazard ratio')
    >>> fit.coef.round(3).to_dict()
    {'age_1:2': 0.062, 'age_3:2': 0.041, 'age_1:3': 0.013}
    >>> fit.transitions.loc["pcm", "death"].item(), fit.coefficient_map.loc["age", "1:3"]
    (103, 'age_1:3')
    >>> fit.by_transition["1:3"].nevent
    115
    >>> round(fit.null_loglik), round(fit.lr_test.chisq), round(fit.score_test.chisq)
    (-6613, 365, 315)
    """

    kind: ClassVar[str] = "coxph-states"
    _title: ClassVar[str] = "Multi-state Cox proportional hazards model"
    _equation_heading: ClassVar[str] = "transition"

    # A file has these two among the model's own fields too.
    call: str = field(metadata=saved(Text()))
    counts: Counts = field(metadata=saved(COUNTS))

    _structure: Structure = field(metadata=saved(Part(Structure, nested=True, prefix="structure_")))
    _parts: Parts = field(metadata=saved(PartsCodec()))
    _moves: np.ndarray = field(metadata=saved(MOVES))  # as `StateRows.counts`
    # What new data calls these two arguments: "" if one was an array, and None if it was not given.
    _id_column: str | None = field(metadata=saved(Text(), absent=None))
    _istate_column: str | None = field(metadata=saved(Text(), absent=None))
    loglik: float = field(metadata=from_parts("loglik"))
    iterations: int = field(metadata=from_parts("iterations"))
    _names: tuple[str, ...] = field(metadata=from_parts("_names"))
    _parameters: np.ndarray = field(metadata=from_parts("_parameters"))
    _covariance: np.ndarray = field(metadata=from_parts("_covariance"))
    _naive_covariance: np.ndarray | None = field(metadata=from_parts("_naive_covariance"))

    @property
    def _sample_size(self) -> int:
        return self.nevent

    @property
    def states(self) -> tuple[str, ...]:
        """The states, which the names of coefficients and transitions number from 1."""
        return self._structure.states

    @property
    def transitions(self) -> pd.DataFrame:
        """The number of transitions from each state (rows) to each (columns), and of subjects censored there."""
        return transition_table(self.states, self._moves)

    @property
    def coefficient_map(self) -> pd.DataFrame:
        """Columns x transitions: the name of the coefficient that each transition has for each, or "". R's `cmap`."""
        table = np.array([*self._names, ""], dtype=object)[self._structure.coefficients.T]
        frame = pd.DataFrame(table, [*self.design.names, "(baseline ratio)"], self._structure.labels)
        return frame if table[-1].any() else frame[:-1]

    @property
    def by_transition(self) -> Mapping[str, CoxFit]:
        """The Cox model of each transition, if they all have the same terms and share nothing. Its S is no chance."""
        if not all(map(self._structure.stands_alone, self._structure.blocks)):
            raise InputError(
                "by_transition needs transitions that have the same terms and share nothing: "
                "give transition= to predict or residuals instead"
            )
        return MappingProxyType(dict(zip(self._structure.labels, self._parts, strict=True)))

    @property
    def ties(self) -> str:
        """How tied events were handled."""
        return self._parts[0].ties

    @property
    def ridge(self) -> float:
        """The strength of the ridge penalty."""
        return self._parts[0].ridge

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is."""
        return "hazard ratio"

    @property
    def null_loglik(self) -> float:
        """The log partial likelihood at `init`."""
        return sum(part.null_loglik for part in counted(self._parts))

    @property
    def lr_test(self) -> ChiSquare:
        """The likelihood-ratio test against `init`."""
        return self.inference.lr_test(self.loglik, self.null_loglik)

    @property
    def score_test(self) -> ChiSquare:
        """The score test at `init`."""
        tests = [part.score_test for part in counted(self._parts)]
        return ChiSquare(sum(test.chisq for test in tests), sum(test.df for test in tests))

    def curves(
        self,
        newdata: Data | None = None,
        *,
        id: PerRow | None = None,
        p0: object = None,
        start_time: float | None = None,
        env: Env = None,
    ) -> SurvivalCurves:
        """The chance of being in each state, with standard errors and bands, for covariates that stay as they are.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to give curves for; by default, those used in the fit.
        id : str or array-like, optional
            With competing risks alone, each row's subject, whose curve then follows its rows, as in `Fit.curves`.
        p0 : str, mapping or array-like, optional
            The state to start in, or the chance of each. By default it is the state that all subjects start in;
            or else, as in R, the states of those at risk at the first transition; or just after `start_time`.
        start_time : float, optional
            When the curves begin. Only later transitions count.
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.

        Returns
        -------
        OccupancyCurves
            One for each row. Its `survival` is the chance of not yet being in a state that nobody leaves.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(start, stop, factor(to)) ~ age", ss.datasets.load("mgus_states"), id="id")
        >>> fit.curves({"age": [60, 80]}).occupancy(120, "death").round(2).tolist()
        [[0.36], [0.76]]
        >>> fit.curves({"age": [60]}, p0="pcm", start_time=60).time_in_state(120, "pcm").round().tolist()
        [30.0]
        """
        if p0 is None and start_time is None:
            return super().curves(newdata, id=id, env=env)
        if id is not None:
            raise InputError("with id, each curve begins with its subject's first row: leave out p0 and start_time")
        rows = self._rows_of(newdata, env)
        start_time = None if start_time is None else number("start_time", start_time)
        return hazards.curves_of(self, rows, starting_states(self, p0, start_time), start_time)

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str = "lp",
        times: ArrayLike | None = None,
        *,
        transition: Transition | None = None,
        cause: Cause = None,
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
            "lp", "terms" or "expected", as in `CoxFit.predict`, with columns for each transition; "cumhaz", each
            transition's cumulative hazard at `times`; or a type of `Fit.predict`, such as "incidence". `curves` gives
            the chance of each state.
        transition : str or tuple, optional
            The one to give the first four types for: a label such as "1:2", or two states.
        cause : optional
            The state whose "incidence" or "risk" is wanted. For the first four types, the one transition into it.
        times, se_fit, reference, add_zero, env : optional
            As in `CoxFit.predict`.

        Returns
        -------
        Series or DataFrame
            As from `CoxFit.predict`. "cumhaz" has a row for each time, and a column for each row of the data.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2"))
        >>> fit.predict({"age": [60, 80]}, "incidence", times=[240], cause="pcm").to_numpy().round(2)
        array([[0.13, 0.08]])
        """
        type = choice("type", type, by_transition.TYPES + PREDICTIONS)
        se_fit = flag("se_fit", se_fit)
        if type not in by_transition.TYPES:
            by_transition.refuse_unused(type, reference=reference, transition=transition)
            return super().predict(newdata, type, times, cause=cause, se_fit=se_fit, add_zero=add_zero, env=env)
        chosen = by_transition.chosen(self, transition, cause)
        if type == "cumhaz":
            by_transition.refuse_unused(type, reference=reference, add_zero=add_zero or None)
            of = partial(by_transition.cumhaz, self, rows=self._rows_of(newdata, env), times=times, se_fit=se_fit)
        else:
            by_transition.refuse_unused(type, times=times)
            of = partial(self._predicted, newdata=newdata, type=type, se_fit=se_fit, reference=reference, env=env)
        if chosen is not None:
            return of(chosen)
        return pd.concat({key: of(k) for k, key in enumerate(self._keys)}, axis=1)

    def residuals(
        self,
        type: str = "martingale",
        *,
        transition: Transition | None = None,
        cause: Cause = None,
        weighted: bool | None = None,
        collapse: ArrayLike | bool | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Residuals of the rows used. A row has zeros for the transitions that it is not at risk of.

        Parameters
        ----------
        type, weighted, collapse : optional
            As in `CoxFit.residuals`. Given `id`, and no other clusters, ``collapse=True`` sums by subject.
        transition, cause : optional
            The one that they are of, as in `predict`. Schoenfeld residuals need one.

        Returns
        -------
        Series or DataFrame
            Those of one transition, or else of each, side by side. Scores have a column for each coefficient.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2"))
        >>> list(fit.residuals()), list(fit.residuals("dfbeta"))
        (['death', 'pcm'], ['age_1:2', 'age_1:3'])
        """
        type = choice("type", type, residuals.TYPES)
        chosen = by_transition.chosen(self, transition, cause)
        return by_transition.residual_table(self, chosen, type, weighted, collapse)

    def plot(self, ax: Axes | None = None, level: float = 0.95, *, term: str | None = None) -> Axes:
        """Draw a forest plot of the hazard ratios, under the transitions' names, and each spline as a curve.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on.
        level : float
            The coverage of the intervals.
        term : str, optional
            A spline to draw alone, by its label in the summary.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ax = ss.coxph("Surv(etime, factor(cause)) ~ age + sex", ss.datasets.load("mgus2")).plot()
        """
        from survstat.plots.smooths import plot_terms

        return plot_terms(self, display.spline_curves(self), ax, level, term)

    def plot_transitions(self, ax: Axes | None = None) -> Axes:
        """Draw a box for each state and an arrow for each kind of transition, with their numbers.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(start, stop, factor(to)) ~ age", ss.datasets.load("mgus_states"), id="id")
        >>> ax = fit.plot_transitions()
        """
        from survstat.plots.states import plot_transitions

        return plot_transitions(self.states, self._moves, ax)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their intervals, the concordance and the tests of the whole model.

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
        return display.summarise(self, level)

    def __repr__(self) -> str:
        return display.brief(self).as_text()

    # What is printed.

    def _state_facts(self) -> dict[str, str]:
        return display.state_facts(self._structure, self._moves)

    def _notes(self) -> list[str]:
        return display.sharing_notes(self._structure, self.design)

    def _owners(self, coefficient: int) -> str:
        return display.owners(self._structure, coefficient)

    @property
    def _keys(self) -> list[str]:
        """The headings of the transitions in a table."""
        return self._structure.labels

    # Inference.

    @property
    def _init(self) -> np.ndarray:
        return in_order([part._init for part in self._parts], self._structure)

    @property
    def _effective_df(self) -> float:
        return sum(part.df for part in self._parts)

    def _parameters_of(self, column: str) -> list[str]:
        return self._by_column[column]

    @Transient
    def _by_column(self) -> dict[str, list[str]]:
        columns = self.design.names
        table: dict[str, list[str]] = {column: [] for column in columns}
        for name, column in zip(self._names, self._structure.columns.tolist(), strict=True):
            if column < len(columns):
                table[columns[column]].append(name)
        return table

    @Transient
    def _equations(self) -> list[Equation]:
        structure = self._structure
        has = structure.coefficients[:, structure.columns] == np.arange(len(self._names))
        return [Equation(self._describe(k), np.where(own, structure.columns, -1), k) for k, own in enumerate(has)]

    def _describe(self, transition: int) -> str:
        return self._structure.describe(transition)

    def _outcomes(self, equation: Equation) -> tuple[np.ndarray, np.ndarray]:
        y = self._rows("counts").y
        members = self._members[equation.number]
        entered = self.states[self._structure.pairs[equation.number, 1]]
        return members, y.status[members] == y.causes.index(entered) + 1

    @property
    def _parameter_settings(self) -> dict[str, object]:
        return {"transitions": [each.name for each in self._equations], "sharing": self._structure.coefficients}

    @Transient
    def _splines(self) -> list[SplineTerm]:
        """One for each set of coefficients that a spline has."""
        by_term = {self.design.layout.assign[spline.columns.start]: spline for spline in spline_terms(self.design)}
        fitted = self._structure.terms(self.design) if by_term else []
        return [by_term[term]._replace(label=label) for label, term, _ in fitted if term in by_term]

    @property
    def _term_lines(self) -> list[TermLine]:
        shrinkage = shrinkage_of(self._parts)
        if shrinkage is None and not self._splines:
            return []
        terms = {each.label: each.coefficients for each in self._structure.terms(self.design)}
        return term_lines(self._plain_inference, terms, self._splines, shrinkage)

    @property
    def _likelihood_name(self) -> str:
        return display.likelihood_name(self._parts, self._structure)

    @property
    def _has_true_likelihood(self) -> bool:
        """The variance is robust by default, with subjects as clusters, so that alone says nothing."""
        rows = self._training
        if not self.robust or rows is None:
            return not self.robust
        subject = rows.factor("id")
        by_subject = rows.cluster is None or (subject is not None and np.array_equal(rows.cluster.codes, subject.codes))
        return by_subject and not has_fractions(rows.weights)

    def _nested_logliks(self) -> list[tuple[float, float]]:
        if not all(map(self._structure.stands_alone, self._structure.blocks)):
            raise InputError("anova of a single fit needs every transition to have the same terms: give it two fits")
        totals = np.sum([part._nested_logliks() for part in self._parts], axis=0)
        return [(loglik, df) for loglik, df in totals]

    # The transitions' own models.

    @Transient
    def _members(self) -> list[np.ndarray]:
        """The training rows that are at risk of each transition."""
        return members_of(self._rows("this"), self.design, self._structure)

    @Transient
    def _stacked(self) -> CoxFit:
        """The model as one Cox fit, with a stratum for each baseline."""
        return as_one(self)

    def _predicted(
        self, transition: int, newdata: Data | None, type: str, se_fit: bool, reference: str | None, env: Env
    ) -> pd.DataFrame | pd.Series:
        checked = predictions.checked_reference(reference, type)
        return by_transition.predicted(self, transition, newdata, type, se_fit, checked, env)

    # Curves.

    @stored(storage.P0)
    def _p0(self) -> np.ndarray:
        """Strata x states: where the curves start by default. The fitter gives it if all subjects start alike."""
        return starting_states(self)

    @property
    def _absorbing(self) -> np.ndarray:
        return absorbing_states(self._moves)

    @Lazy
    def _origin(self) -> float:
        """Where the curves begin by default: at 0, unless there are earlier times."""
        return min(0.0, *(float(part._baseline.steps.times.min()) for part in self._parts))

    @Lazy
    def _last_times(self) -> np.ndarray:
        return hazards.last_times(self._parts, self._structure)

    @Transient
    def _hazards(self) -> TransitionHazards:
        return hazards.transition_hazards(self._parts, self._structure)

    @Transient
    def _hazard_errors(self) -> HazardErrors:
        return hazards.hazard_errors(self)

    @stored(Array(None, None), absent=None)
    def _cluster_shares(self) -> np.ndarray | None:
        return cluster_shares(self)

    def _get_hazards(self) -> TransitionHazards:
        """`_hazards` as a method, which curves can hold and pickle without working them out."""
        return self._hazards

    def _get_hazard_errors(self) -> HazardErrors:
        return self._hazard_errors

    def _curves(self, rows: Rows) -> OccupancyCurves:
        return hazards.curves_of(self, rows, self._p0)

    # Metrics.

    def _risk(self, rows: Rows) -> np.ndarray:
        """The chance of having been absorbed, averaged over the span of the data."""
        end = np.full((1, 1), self._last_times.max())
        absorbed = tuple(np.flatnonzero(self._absorbing).tolist())
        return self._curves(rows)._time_in(end, absorbed)[0] / ((end.item() - self._origin) or 1)

    def _own_cause(self, rows: Rows) -> None:
        return None

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        histories = scoring.histories_of(self, self._rows_of(newdata, env), newdata, env)
        return histories.outcomes(self._absorbing, self._p0)

    def _tying_columns(self) -> list[str]:
        return [self._id_column] if self._id_column else []

    @property
    def _pools_concordance(self) -> bool:
        """Whether the concordance is R's, of the pairs within each baseline's risk sets."""
        return True

    def _stacked_ranking(self, newdata: Data | None, env: Env) -> scoring.Ranking:
        return scoring.stacked_ranking(self, scoring.with_history(self, newdata, env))

    def _concordance_of(self, rows: Rows) -> Concordance:
        if not self._pools_concordance:
            return super()._concordance_of(rows)
        return count_pairs(*scoring.stacked_ranking(self, rows), rounded=True, n_jobs=self._parts[0]._n_jobs)

    # Saving.

    @stored(Array(None, None, nan=True, infinite=True), "covariance", absent=None)
    def _sandwich(self) -> np.ndarray | None:
        """The robust covariance, which unlike the model's own is not made of the parts'."""
        return self._covariance if self.robust else None

    @property
    def _format_version(self) -> int:
        return 3 if self._structure.incomplete is None and self._cluster_shares is None else 4

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        storage.check_fit(self)
