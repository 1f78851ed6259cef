"""What a fitter declares of itself, and the record of one call of it.

Selection and Dask read the declaration too, so that they know no fitter or argument by name.
"""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from survstat.data.row_arguments import RowArgument
from survstat.data.table import collected
from survstat.fitting.checks import check_response
from survstat.fitting.frames import Frames, open_frames
from survstat.formula.frame import ModelFrame, read_frame
from survstat.formula.options import FrameOptions, KeepMissing, RightSide
from survstat.formula.syntax import parse, walk
from survstat.results.fit import Fit
from survstat.results.recipe import Recipe

P = ParamSpec("P")
T = TypeVar("T")
Arguments = Mapping[str, Any]
Setting: TypeAlias = T | Callable[[Arguments], T]  # a value, or a function from a call's arguments to it

_UNSHOWN = ("formula", "data", "n_jobs", "executor")  # among the options in a call's text: they change no result
_NOT_IN_RECIPE = (*_UNSHOWN, "verbose")


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What a fitter takes. As a decorator, it hands the function a `Call`, which users do not see, before `formula`.

    A setting that depends on the fitter's options is a function of the call's arguments. The arguments `weights`,
    `subset`, `env` and `n_jobs` mean the same in every fitter that has them, and need no declaring. The fit that comes
    back is given its `Recipe`.

    Attributes
    ----------
    specials, left_side, right_side, cluster_by, extra, optional_intercept, penalties
        As in `FrameOptions`.
    codes, keep_missing, linear, merge_ties, most_columns
        Likewise.
    formula : callable, optional
        For a fitter whose `formula` need not be text: the text to read the rows by, from that argument.
    columns : mapping of str to RowArgument
        The fitter's other arguments that have a value for each row.
    responses : collection of str, optional
        The kinds of `checks.KINDS` that it can fit. Reading refuses the others. If None, the fitter checks for itself.
    cures : mapping of str to str
        Its own advice on a response that is refused, by kind.
    further_data : collection of str
        Its other arguments that are tables. A fit that was given one has no recipe, which would keep it alive.
    dask : bool
        Whether it takes a Dask DataFrame.
    indivisible : str, optional
        Why its data cannot be divided or resampled by rows, if it cannot.
    """

    specials: Setting[Collection[str]] = ()
    formula: Callable[[Any], str] | None = None
    columns: Mapping[str, RowArgument] = field(default_factory=dict)
    responses: Setting[Collection[str] | None] = None
    cures: Mapping[str, str] = field(default_factory=dict)
    left_side: bool = True
    right_side: RightSide = "columns"
    cluster_by: Setting[str | None] = None
    extra: Setting[Mapping[str, str]] = field(default_factory=dict)
    optional_intercept: bool = False
    penalties: bool = False
    codes: Setting[bool] = False
    keep_missing: Setting[KeepMissing] = "none"
    linear: Setting[Collection[str]] = ()
    merge_ties: Setting[bool] = True
    most_columns: Setting[int | None] = None
    further_data: Collection[str] = ()
    dask: bool = False
    indivisible: str | None = None

    def __call__(self, body: Callable[Concatenate["Call", P], T]) -> Callable[P, T]:
        whole = inspect.signature(body)
        hidden, *parameters = whole.parameters.values()
        signature = whole.replace(parameters=parameters)
        defaults = {parameter.name: parameter.default for parameter in parameters}

        @wraps(body)
        def fitter(*positional: P.args, **named: P.kwargs) -> T:
            try:
                given = signature.bind(*positional, **named)
            except TypeError as error:
                raise TypeError(f"{body.__name__}() {error}") from None
            if "data" in given.arguments:
                given.arguments["data"] = collected(given.arguments["data"])
            call = Call(body.__name__, self, defaults, defaults | given.arguments)
            result = body(call, *given.args, **given.kwargs)
            fit = fit_in(result)
            if fit is not None:
                Fit._recipe.give(fit, _recipe_of(call, fitter, fit))
            return result

        fitter.__signature__ = signature  # type: ignore[attr-defined]
        fitter.__annotations__ = {name: hint for name, hint in body.__annotations__.items() if name != hidden.name}
        _DEFAULT_CALLS[fitter] = Call(body.__name__, self, defaults, defaults)
        return fitter


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """One call of a fitter. It refers to the data, so a fit keeps only its `text` and a `Recipe`.

    Attributes
    ----------
    name : str
        The fitter's.
    declaration : Declaration
    defaults : mapping
        The default of each parameter.
    arguments : mapping
        The value of each parameter. If `data` was a query, it has been collected.
    """

    name: str
    declaration: Declaration
    defaults: Arguments
    arguments: Arguments

    @staticmethod
    def of(fitter: Callable[..., Any], /, **arguments: Any) -> "Call | None":
        """The call that a declared fitter, or a partial of one, would get. None for a user's own function."""
        if isinstance(fitter, partial) and not fitter.args:
            return Call.of(fitter.func, **fitter.keywords | arguments)
        if inspect.isfunction(fitter) and fitter in _DEFAULT_CALLS:
            return _DEFAULT_CALLS[fitter].changed(**arguments)
        return None

    def changed(self, **arguments: Any) -> "Call":
        """The call with other values for some arguments."""
        return replace(self, arguments={**self.arguments, **arguments})

    def passed_to(self, fitter: Callable[..., Any], /, **arguments: Any) -> "Call":
        """The call of another declared fitter, with these `arguments` and those that it shares with this one."""
        other = _DEFAULT_CALLS[fitter]
        shared = {name: value for name, value in self.arguments.items() if name in other.defaults}
        return other.changed(**shared | arguments)

    @property
    def text(self) -> str:
        """The call as text, with the arguments that differ from their defaults. No data goes into it."""
        formula = self.arguments["formula"]
        is_list = isinstance(formula, list | tuple)
        parts = [f"[{', '.join(map(_quoted, formula))}]" if is_list else _quoted(formula), "data"]
        for name, default in self.defaults.items():
            value = self.arguments[name]
            if value is default or name in _UNSHOWN:
                continue
            if isinstance(value, np.generic):
                value = value.item()
            if not isinstance(value, str | int | float):
                parts.append(f"{name}=...")
            elif value != default:
                parts.append(f"{name}={value!r}")
        return f"{self.name}({', '.join(parts)})"

    @property
    def formula(self) -> str:
        """The text that the rows are read by."""
        given = self.arguments["formula"]
        return given if self.declaration.formula is None else self.declaration.formula(given)

    def fill(self, record: Callable[..., T], /, **others: Any) -> T:
        """A dataclass or the like, with `others` and with each remaining field from the argument of its name."""
        names = inspect.signature(record).parameters
        return record(**{name: self.arguments[name] for name in names if name in self.arguments} | others)

    @property
    def row_arguments(self) -> dict[str, RowArgument]:
        """Those of the declared `columns` that were given, with their values."""
        declared = self.declaration.columns.items()
        return {name: kind.given(self.arguments[name]) for name, kind in declared if self.arguments[name] is not None}

    @property
    def frame_options(self) -> FrameOptions:
        """How this call reads its rows."""
        declared = self.declaration
        return FrameOptions(
            fitter=self.name,
            specials=self._value(declared.specials),
            weights=self.arguments.get("weights"),
            subset=self.arguments.get("subset"),
            columns=self.row_arguments,
            env=self.arguments.get("env"),
            left_side=declared.left_side,
            right_side=declared.right_side,
            cluster_by=self._value(declared.cluster_by),
            extra=self._value(declared.extra),
            optional_intercept=declared.optional_intercept,
            penalties=declared.penalties,
            codes=self._value(declared.codes),
            keep_missing=self._value(declared.keep_missing),
            linear=self._value(declared.linear),
            merge_ties=self._value(declared.merge_ties),
            most_columns=self._value(declared.most_columns),
        )

    def _value(self, setting: Any) -> Any:
        return setting(self.arguments) if callable(setting) else setting

    def read(self, label: str | None = None) -> ModelFrame:
        """The rows to fit, which must be in memory. `label` is the model's name in messages, if not the fitter's."""
        options = replace(self.frame_options, fitter=label or self.name)
        frame = read_frame(self.formula, self.arguments["data"], options)
        responses = self._value(self.declaration.responses)
        if responses is not None:
            _check_response(frame, options.fitter, responses, self.declaration.cures)
        return frame

    @contextmanager
    def read_frames(self) -> Iterator[Frames]:
        """The rows to fit, in memory or, if the fitter declares `dask`, in partitions."""
        declared = self.declaration
        if not declared.dask:
            yield Frames(self.read())
            return
        n_jobs = self.arguments.get("n_jobs")
        with open_frames(self.formula, self.arguments["data"], self.frame_options, n_jobs) as frames:
            responses = self._value(declared.responses)
            if responses is not None:
                frames.ask(_check_response, self.name, responses, declared.cures, balanced=True)
            yield frames


_DEFAULT_CALLS: dict[Callable[..., Any], Call] = {}  # for each declared fitter, its call with no arguments given


def fit_in(result: object) -> Fit | None:
    """A fitter's result if that is a fit, or the fit inside that of a search such as `mtlr_cv`."""
    fit = result if isinstance(result, Fit) else getattr(result, "fit", None)
    return fit if isinstance(fit, Fit) else None


def _recipe_of(call: Call, fitter: Callable[..., Any], fit: Fit) -> Recipe | None:
    """None if some of the data came as an argument of their own, as images may."""
    if any(each.kind == "unread" and not isinstance(each.value, str) for each in call.row_arguments.values()):
        return None
    given = {name: value for name, value in call.arguments.items() if value is not call.defaults[name]}
    if not given.keys().isdisjoint(call.declaration.further_data):
        return None
    options = {name: _snapshot(value) for name, value in given.items() if name not in _NOT_IN_RECIPE}
    if "env" in options:  # which may be all the caller's variables, the data among them
        formulas = [fit.design.formula, *(design.formula for design in fit.design.extra.values())]
        sides = [side for formula in formulas for side in parse(formula) if side]
        names = {str(node.value).partition("$")[0] for side in sides for node in walk(side)}
        options["env"] = {name: _snapshot(value) for name, value in options["env"].items() if name in names}
    return Recipe(fitter, _snapshot(given["formula"]), options)


def _snapshot(value: Any) -> Any:
    """An argument that later changes to the caller's cannot reach. A copied column does not hold on to its frame."""
    return value.copy() if isinstance(value, np.ndarray | pd.Series | list | dict) else value


def _quoted(formula: object) -> str:
    text = str(formula)
    return repr(text) if '"' in text else f'"{text}"'


def _check_response(frame: ModelFrame, model: str, takes: Collection[str], cures: Mapping[str, str]) -> None:
    check_response(frame.y, model, takes, frame.rows, cures=cures, cluster=frame.cluster)
