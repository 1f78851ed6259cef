"""Calling any fitter again on some of the rows of its data."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from survstat._util.errors import InputError
from survstat.data.folds import fingerprints, read_groups
from survstat.data.table import Table, collected, take_rows
from survstat.fitting.calls import gap_rule
from survstat.formula import ModelFrame, codes_of, model_frame
from survstat.formula.scope import UnseenLevelError
from survstat.formula.syntax import parse, walk
from survstat.formula.terms import SPECIALS
from survstat.metrics.sample import describe_other
from survstat.results.fit import Env, Fit
from survstat.selection.runner import size_of

T = TypeVar("T")


def accepted_options(fitter: Any, names: Any) -> Mapping[str, inspect.Parameter]:
    """The fitter's parameters, if it is a function that takes all of `names`."""
    if not callable(fitter):
        raise InputError(f"fitter must be a function such as survstat.coxph, not {fitter!r}")
    parameters = inspect.signature(fitter).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in names:
            if name not in list(parameters)[2:]:
                raise InputError(f"{getattr(fitter, '__name__', 'the fitter')} has no option {name!r}")
    return parameters


def fit_of(result: Any) -> Fit:
    """A fitter's result, or the fit inside that of a search such as `mtlr_cv`."""
    fit = result if isinstance(result, Fit) else getattr(result, "fit", None)
    if not isinstance(fit, Fit):
        raise InputError(f"the fitter must return a survstat fit, not {describe_other(result)}")
    return fit


def without_unseen(predict: Callable[[np.ndarray], T], rows: np.ndarray) -> tuple[T, np.ndarray]:
    """predict(rows), less the rows with a level that the fit did not see; and the rows that are left."""
    while True:
        try:
            return predict(rows), rows
        except UnseenLevelError as error:
            if error.rows is None or len(error.rows) != len(rows):
                raise
            rows = rows[~error.rows]


def further_formulas(*options: Mapping[str, Any]) -> dict[str, str]:
    """The formulas in these sets of options that, like the main one, use columns and drop incomplete rows."""
    given = [each["anc"] for each in options if isinstance(each.get("anc"), Mapping)]
    return {text: text for anc in given for text in anc.values() if isinstance(text, str)}


def without_idle(formula: str, data: Any, column: Any, *needed: Any, extra: Iterable[str] = ()) -> Any:
    """`data` without a column that only says which rows go together or are used, so that `.` cannot reach it."""
    if not isinstance(column, str) or any(column == other for other in needed if isinstance(other, str)):
        return data
    sides = [side for text in (formula, *extra) for side in parse(text) if side]
    if any(node.kind == "name" and node.value == column for side in sides for node in walk(side)):
        return data
    table = Table(data)
    return table.take(np.arange(table.n), set(table.positions) - {column})


class Refitter:
    """A fitter, formula and data. Rows count among those that every candidate's fit of all the data would use.

    The fitter is handed the chosen rows alone, so that not even its knots or levels can owe anything to the others.
    """

    def __init__(
        self,
        fitter: Any,
        formula: str,
        data: Any,
        groups: Any,
        weights: Any,
        subset: Any,
        env: Env,
        options: dict[str, Any],
        n_jobs: int,
        candidates: Sequence[Mapping[str, Any]] = ({},),
    ) -> None:
        data = collected(data)
        parameters = accepted_options(fitter, options)
        if "user" in {*parameters, *options} and parse(formula)[0] is None:
            raise InputError(
                "an event log cannot be divided or resampled by rows, since a row's outcome is the time of the user's "
                "next: compare survrnn's settings with survstat.nn.backtest_returns, or evaluate a fit on other users"
            )
        self._threaded = "n_jobs" in parameters
        self.fitter = fitter
        self.formula = formula
        self.options = options
        self._weights = weights
        self._env = env
        extra = further_formulas(*({**options, **candidate} for candidate in candidates))
        kept = without_idle(formula, data, groups, weights, subset, extra=extra)
        self._table = Table(without_idle(formula, kept, subset, weights, extra=extra))
        for column in {str(each["images"]) for each in (options, *candidates) if "images" in each}:
            kept = without_idle(formula, kept, column)  # the fitter needs it, but `.` does not reach it
        read = partial(
            model_frame,
            formula,
            kept,
            fitter="",
            specials=SPECIALS,
            weights=weights,
            subset=subset,
            env=env,
            extra=extra,
        )
        self._use(frame := read(keep_missing="seen"))
        if frame.design.may_lack:
            allowed = self._allowed_gaps(frame, n_jobs, candidates)
            linear = [term.label for term in frame.design.expanded.terms if allowed.isdisjoint(term.variables)]
            self._use(frame := read(keep_missing="seen" if allowed else "none", linear=linear))
        self.keys = fingerprints(frame)
        self.groups = codes_of(frame.cluster)
        if groups is not None:
            self.groups = read_groups(groups, data, frame.rows)

    def _allowed_gaps(self, frame: ModelFrame, n_jobs: int, candidates: Sequence[Mapping[str, Any]]) -> set[str]:
        """The variables that every candidate lets a row lack. Of a user's own function, only a fit can say so."""
        allowed = set(frame.design.may_lack)
        rule = gap_rule(self.fitter)
        for candidate in candidates:
            if not allowed:
                break
            if rule is None:
                allowed &= set(self.fit(np.arange(len(self.y)), n_jobs, candidate).design.may_lack)
            elif (needed := rule({**self.options, **candidate})) is None:
                allowed.clear()
            else:
                allowed -= {name for t in frame.design.expanded.terms if t.label in needed for name in t.variables}
        return allowed

    def _use(self, frame: ModelFrame) -> None:
        self.y = frame.y
        self.weights = frame.weights
        self.positions = frame.rows
        self.size = size_of(frame)
        self._by_row = {
            name
            for name, value in (self._env or {}).items()
            if not any(name in design.right.constants for design in (frame.design, *frame.design.extra.values()))
            and not isinstance(value, str)
            and hasattr(value, "__len__")
            and len(value) == self._table.n
        }

    def data(self, rows: np.ndarray) -> Any:
        return self._table.take(self.positions[rows])

    def env(self, rows: np.ndarray) -> Env:
        if self._env is None:
            return None
        return {k: take_rows(v, self.positions[rows]) if k in self._by_row else v for k, v in self._env.items()}

    def fit(
        self, rows: np.ndarray, n_jobs: int, options: Mapping[str, Any] | None = None, counts: np.ndarray | None = None
    ) -> Fit:
        """The fit to these rows. `counts`, one for each, multiply their weights."""
        if not self.y.event[rows].any():  # a status of all 1s would also be read anew, as all events
            raise InputError("the rows to train on have no events: there are too few")
        given = {**({"n_jobs": n_jobs} if self._threaded else {}), **self.options, **(options or {})}
        data = self.data(rows)
        if counts is not None:
            data = without_idle(self.formula, data, self._weights)
            given["weights"] = counts if self.weights is None else counts * self.weights[rows]
        elif self.weights is not None:
            given["weights"] = self._weights if isinstance(self._weights, str) else self.weights[rows]
        if self._env is not None:
            given["env"] = self.env(rows)
        return fit_of(self.fitter(self.formula, data, **given))
