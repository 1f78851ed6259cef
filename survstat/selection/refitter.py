"""Calling any fitter again on some of the rows of its data."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from survstat._util.errors import InputError, UnseenValueWarning, ignoring, warn
from survstat.data.folds import fingerprints, read_groups
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Factor, codes_of
from survstat.data.table import Table, collected, length_of, take_rows
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, fit_in
from survstat.formula.frame import ModelFrame, read_frame
from survstat.formula.options import FrameOptions
from survstat.formula.scope import UnseenLevelError
from survstat.formula.syntax import parse, walk
from survstat.formula.terms import SPECIALS
from survstat.metrics.sample import describe_other
from survstat.results.fit import Env, Fit
from survstat.selection.own_rows import is_fitted_to
from survstat.selection.runner import size_of

T = TypeVar("T")
Fitter = Callable[..., Any]  # of (formula, data, **options)

_NO_RECIPE = (
    "the bootstrap must fit the model again, which it can do only for a fit that comes straight from its fitter, and "
    "not for a saved model, a recalibrated one, one from Dask, or one that was given validation rows or an array "
    "of images"
)


def accepted_options(fitter: Fitter, names: Iterable[str]) -> Mapping[str, inspect.Parameter]:
    """The fitter's parameters, if it is a function that takes all of `names`."""
    if not callable(fitter):
        raise InputError(f"fitter must be a function such as survstat.coxph, not {fitter!r}")
    parameters = inspect.signature(fitter).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in names:
            if name not in list(parameters)[2:]:
                raise InputError(f"{getattr(fitter, '__name__', 'the fitter')} has no option {name!r}")
    return parameters


def refuse_indivisible(fitter: Fitter) -> None:
    """Refuse a fitter which declares that its data cannot be divided or resampled by rows."""
    call = Call.of(fitter)
    if call is not None and call.declaration.indivisible is not None:
        raise InputError(call.declaration.indivisible)


def fit_of(result: Any) -> Fit:
    """A fitter's result, or the fit inside that of a search such as `mtlr_cv`."""
    fit = fit_in(result)
    if fit is None:
        raise InputError(f"the fitter must return a survstat fit, not {describe_other(result)}")
    return fit


def can_refit(fit: Fit) -> bool:
    """Whether the bootstrap can follow the fit's recipe. If not, it warns that the estimates will have no errors."""
    if fit._recipe is not None and fit._training is not None:
        return True
    warn(f"these estimates have no errors, since {_NO_RECIPE}. n_boot=0 gives them without this warning")
    return False


def without_unseen(predict: Callable[[np.ndarray], T], rows: np.ndarray) -> tuple[T, np.ndarray]:
    """predict(rows), less the rows with a level that the fit did not see; and the rows that are left.

    A learner predicts for those too. It is not to warn of them, since it is the resampling that made them new.
    """
    while True:
        try:
            with ignoring(UnseenValueWarning):
                return predict(rows), rows
        except UnseenLevelError as error:
            if error.rows is None or len(error.rows) != len(rows):
                raise
            rows = rows[~error.rows]


def _names_in(formulas: Iterable[str]) -> set[str]:
    """The variables that these formulas name."""
    sides = [side for formula in formulas for side in parse(formula) if side]
    return {node.value for side in sides for node in walk(side) if node.kind == "name"}


def _columns_among(arguments: Iterable[Any]) -> set[str]:
    """Those of some per-row arguments that are a column's name, rather than an array or None."""
    return {value for value in arguments if isinstance(value, str)}


def _guessed_options(options: Mapping[str, Any], table: Table) -> FrameOptions:
    """How a user's own function, which declares nothing, seems to read its rows.

    An option that names a column has a job of its own, and a mapping of one-sided formulas has further formulas.
    """
    columns = {name: value for name, value in options.items() if isinstance(value, str) and value in table}
    texts = [text for value in options.values() if isinstance(value, Mapping) for text in value.values()]
    return FrameOptions(
        fitter="",
        columns={name: RowArgument("unread", value=value) for name, value in columns.items()},
        extra={text: text for text in texts if isinstance(text, str) and text.lstrip().startswith("~")},
    )


def _subjects(rows: ModelFrame, columns: Mapping[str, RowArgument]) -> Factor | None:
    """The column that a fitter declares to name each row's subject, if there is one."""
    return next((rows.factor(name) for name, argument in columns.items() if argument.role == "subject"), None)


def _refuse_lost_states(everything: ModelFrame, used: ModelFrame, subjects: Factor | None) -> None:
    """Refits see only the rows that are `used`, so an event in another must not be what sets the state of one."""
    assert subjects is not None and everything.y.entry is not None
    kept = np.isin(everything.rows, used.rows)
    first_lost = np.full(len(subjects.levels), np.inf)
    np.minimum.at(first_lost, subjects.codes[~kept], everything.y.upper[~kept])
    after = kept & (everything.y.entry >= first_lost[subjects.codes])
    if after.any():
        raise InputError(
            f"subset or weights leave out an event of id {subjects.levels[subjects.codes[after.argmax()]]} but keep a "
            "later row, whose state the refits would not know: name each row's state with istate="
        )


def _renumbered(subject: Factor, rows: np.ndarray) -> np.ndarray:
    """New ids for resampled `rows`: the k-th copies of a subject's rows make up one subject."""
    order = rows.argsort(kind="stable")
    ordered = rows[order]
    copy = np.empty(len(rows), dtype=np.intp)
    copy[order] = np.arange(len(rows)) - ordered.searchsorted(ordered)
    return copy * len(subject.levels) + subject.codes[rows]


class Refitter:
    """A fitter, formula and data, to be fitted again to some of its `rows`.

    The fitter is handed the chosen rows alone, so that not even its knots or levels can owe anything to the others.
    With `codes` its own reading makes one column of a factor. The `keys` are then not those that other fitters get.

    Attributes
    ----------
    rows : ModelFrame
        The rows that every candidate's fit of all the data would use, without their matrix.
        The methods take positions among these.
    keys : numpy.ndarray
        Their `fingerprints`.
    size : int
        Their `size_of`.
    groups : numpy.ndarray or None
        Codes for the rows that must stay together: the user's `groups`, or else the clusters, or else the subjects.
    wants_counts : bool
        Whether a resample is better given as weights. A fitter that divides its rows at random, to tune itself, would
        otherwise be tested on copies of the rows that it learnt from.
    """

    def __init__(
        self,
        fitter: Fitter,
        formula: str,
        data: Data,
        options: Mapping[str, Any],
        candidates: Sequence[Mapping[str, Any]] = ({},),
        *,
        groups: PerRow | None,
        weights: PerRow | None,
        subset: PerRow | None,
        env: Env,
        n_jobs: int,
        folds: object = None,
        codes: bool = False,
    ) -> None:
        parameters = accepted_options(fitter, options)
        self._threaded = "n_jobs" in parameters
        self.wants_counts = {"seed", "weights"} <= parameters.keys()
        refuse_indivisible(fitter)
        self._fitter = fitter
        self._formula = formula
        self._options = options
        self._weights = weights
        self._env = env
        self._table = Table(collected(data))

        wanted = [self._frame_options(candidate) for candidate in candidates]
        columns = {name: argument for each in wanted for name, argument in each.columns.items()}
        extra = {text: text for each in wanted for text in each.extra.values()}
        call = self._call({})
        self._read_formula = formula if call is None else call.formula  # text, even if the fitter takes a list
        self._in_formulas = _names_in([self._read_formula, *extra])
        in_arguments = _columns_among([weights, *(own.value for each in wanted for own in each.columns.values())])
        # A column that only says which rows are used, or go together, is withheld so that `.` cannot reach it.
        self._withheld = _columns_among([groups, folds, subset]) - self._in_formulas - in_arguments
        for name, column in {"(groups)": groups, "(folds)": folds}.items():
            if isinstance(column, str) and column in self._withheld:
                columns[name] = RowArgument("unread", value=column)
        reading = FrameOptions(
            fitter="",
            specials=(*SPECIALS, "frailty", "tt"),  # the fitter itself refuses what it cannot honour
            penalties=True,
            codes=codes,
            weights=weights,
            subset=subset,
            columns=columns,
            env=env,
            extra=extra,
        )

        # First the rows that any fitter could use, and then, if some lack covariates, those that these candidates can.
        self.rows = self._read(replace(reading, keep_missing="seen"))
        if self.rows.y.causes and self.rows.y.entry is not None and _subjects(self.rows, columns) is not None:
            # A row that lacks a covariate still tells the state of its subject's next one, so the fitter must see it.
            self.rows = self._read(replace(reading, keep_missing="each"))
            if (subset is not None or self.rows.n_zero_weight) and options.get("istate") is None:
                everything = self._read(replace(reading, keep_missing="each", subset=None, weights=None))
                _refuse_lost_states(everything, self.rows, _subjects(everything, columns))
        elif self.rows.design.may_lack:
            allowed = self._may_be_missing(candidates, n_jobs)
            linear = [term.label for term in self.rows.design.expanded.terms if allowed.isdisjoint(term.variables)]
            self.rows = self._read(replace(reading, keep_missing="seen" if allowed else "none", linear=linear))
        self.keys = fingerprints(self.rows)
        self.size = size_of(self.rows)
        self.rows = self.rows.with_x(np.empty((len(self.rows), 0)))  # each fit makes its own columns
        if groups is None:
            self.groups = codes_of(self.rows.cluster or _subjects(self.rows, columns))
        else:
            self.groups = read_groups(groups, self._table.data, self.rows.rows)

    @classmethod
    def of(cls, fit: Fit, data: Data, n_jobs: int = 1, cure: str = "") -> Refitter:
        """The refitter of a fit, whose `data` must be those that it was fitted to. `cure` ends any refusal."""
        recipe = fit._recipe
        if recipe is None or fit._training is None:
            raise InputError(_NO_RECIPE + cure)
        refuse_indivisible(recipe.fitter)
        data = collected(data)
        if not is_fitted_to(fit, data):
            raise InputError(
                f"the bootstrap must fit the model again, so data must be those that it was fitted to{cure}"
            )
        options = dict(recipe.options)
        shared = {name: options.pop(name, None) for name in ("weights", "subset", "env")}
        return cls(recipe.fitter, recipe.formula, data, options, groups=options.get("groups"), n_jobs=n_jobs, **shared)

    def _read(self, options: FrameOptions) -> ModelFrame:
        return replace(read_frame(self._read_formula, self._table.data, options), scope=None)

    def _call(self, candidate: Mapping[str, Any]) -> Call | None:
        """What the fitter declares of its call for a candidate, or None if it is a user's own function."""
        arguments = {**self._options, **candidate, "formula": self._formula, "data": self._table.data}
        return Call.of(self._fitter, **arguments)

    def _frame_options(self, candidate: Mapping[str, Any]) -> FrameOptions:
        call = self._call(candidate)
        return _guessed_options({**self._options, **candidate}, self._table) if call is None else call.frame_options

    def _may_be_missing(self, candidates: Sequence[Mapping[str, Any]], n_jobs: int) -> set[str]:
        """The variables that every candidate lets a row lack. Of a user's own function, only a fit can say so."""
        design = self.rows.design
        allowed = set(design.may_lack)
        for candidate in candidates:
            call = self._call(candidate)
            if call is None:
                allowed &= set(self.fit(np.arange(len(self.rows)), n_jobs, candidate).design.may_lack)
            elif call.frame_options.keep_missing == "none":
                allowed.clear()
            else:
                linear = call.frame_options.linear
                allowed -= {name for term in design.expanded.terms if term.label in linear for name in term.variables}
            if not allowed:
                break
        return allowed

    def data(self, rows: np.ndarray, without: Collection[str] = ()) -> Any:
        """These rows of the user's data, in its own kind of table."""
        withheld = self._withheld.union(without)
        return self._table.take(self.rows.rows[rows], set(self._table.positions) - withheld if withheld else None)

    def env(self, rows: np.ndarray) -> Env:
        """The user's `env`, with these rows of whatever has a value for each."""
        if self._env is None:
            return None
        designs = (self.rows.design, *self.rows.design.extra.values())
        env = dict(self._env)
        for name, value in self._env.items():
            is_constant = any(name in design.right.constants for design in designs)
            if not is_constant and length_of(value) == self._table.n:
                env[name] = take_rows(value, self.rows.rows[rows])
        return env

    def fit(
        self,
        rows: np.ndarray,
        n_jobs: int,
        candidate: Mapping[str, Any] | None = None,
        counts: np.ndarray | None = None,
    ) -> Fit:
        """The fit to these rows, with a candidate's options.

        Rows may repeat, and a subject's copies are then different subjects. Or else `counts`, one for each row,
        multiply their weights.
        """
        candidate = candidate or {}
        if not self.rows.y.event[rows].any():  # a status of all 1s would also be read anew, as all events
            raise InputError("the rows to train on have no events: there are too few")
        declared = self._frame_options(candidate).columns
        given = {name: argument.value for name, argument in declared.items()}
        taken = {name: self._take_argument(name, argument, rows) for name, argument in declared.items()}
        if self._weights is not None or counts is not None:
            given["weights"] = self._weights
            taken["weights"] = self._take_weights(rows, counts)
        # Where an array now stands for a column, `.` must still not reach that column.
        replaced = _columns_among(given.values()) - _columns_among(taken.values()) - self._in_formulas

        arguments: dict[str, Any] = {"n_jobs": n_jobs} if self._threaded else {}
        arguments |= {**self._options, **candidate, **taken}
        if self._env is not None:
            arguments["env"] = self.env(rows)
        return fit_of(self._fitter(self._formula, self.data(rows, replaced), **arguments))

    def _take_argument(self, name: str, argument: RowArgument, rows: np.ndarray) -> Any:
        if argument.role == "subject" and np.bincount(rows).max() > 1:
            subject = self.rows.factor(name)
            assert subject is not None
            return _renumbered(subject, rows)
        return argument.value if isinstance(argument.value, str) else take_rows(argument.value, self.rows.rows[rows])

    def _take_weights(self, rows: np.ndarray, counts: np.ndarray | None) -> Any:
        if self.rows.weights is None:
            return counts
        if counts is not None:
            return counts * self.rows.weights[rows]
        return self._weights if isinstance(self._weights, str) else self.rows.weights[rows]
