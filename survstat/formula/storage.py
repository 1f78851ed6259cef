"""A design as plain data, and back. docs/saving.md specifies the format."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import CATEGORICAL, LOGICAL_LEVELS, Vector, from_codes
from survstat.data.status import StatusCoding
from survstat.data.table import Table
from survstat.formula.coding import CONTRASTS, SINGLE, Coding, settle_contrasts
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.functions.spline import NAMED
from survstat.formula.matrix import lay_out
from survstat.formula.scope import Memory, MissingFunctionError, Scope, constant
from survstat.formula.syntax import parse, walk
from survstat.formula.terms import Terms, expand

if TYPE_CHECKING:
    from survstat.formula.design import Design

_NOT_FINITE = {None: np.nan, "Inf": np.inf, "-Inf": -np.inf}
_FUNCTION_VERSIONS = dict.fromkeys(
    ("pspline", "ridge", "s", "rcs", "nsk", "rep", "rank", "["), 3
)  # of those that version 1 lacks


def format_version(design: "Design") -> int:
    """The first version of the saved format whose readers know all the functions that a design calls."""
    parts = (part for node in design.expanded.variables.values() if node.kind != "name" for part in walk(node))
    called = {part.value for part in parts if part.kind == "call"} - design.right.functions.keys()
    own = (_FUNCTION_VERSIONS.get(name, 1) for name in called)
    return max([1, *own, *map(format_version, design.extra.values())])


def encode(design: "Design") -> dict[str, Any]:
    return {
        "formula": design.formula,
        "dot": list(design.expanded.dot),
        "names": design.names,
        "codings": {
            label: {**c._asdict(), "levels": list(c.levels), "empty": list(c.empty)}
            for label, c in design.codings.items()
        },
        "strata": list(design.strata_levels),
        "status": _encode_status(design.status_coding),
        "left": _encode_memory(design.left),
        "right": _encode_memory(design.right),
        **({"optional_intercept": True} if design.optional_intercept else {}),
        **({"may_lack": list(design.may_lack)} if design.may_lack else {}),
        **({"cluster_column": design.cluster_column} if design.cluster_column else {}),
        **({"extra": {name: encode(other) for name, other in design.extra.items()}} if design.extra else {}),
    }


def _encode_status(status: StatusCoding) -> dict[str, Any]:
    named = {"values": list(status.values)} if status.values else {}
    return {"censored": status.censored, "levels": list(status.levels), **named}


def _encode_memory(memory: Memory) -> dict[str, Any]:
    return {
        "columns": dict(memory.columns),
        "constants": {name: {"kind": x.kind, "values": _encode_values(x)} for name, x in memory.constants.items()},
        "numbers": {call: {k: v.tolist() for k, v in learnt.items()} for call, learnt in memory.numbers.items()},
        "levels": {key: list(levels) for key, levels in memory.levels.items()},
        "functions": list(memory.functions),
    }


def _encode_values(x: Vector) -> list[Any]:
    if x.kind == "text":
        return x.strings().tolist()
    return [v if np.isfinite(v) else None if np.isnan(v) else "Inf" if v > 0 else "-Inf" for v in x.values.tolist()]


class _Entry:
    """A place in saved data, which names itself when its value is not what is asked for."""

    def __init__(self, value: Any, path: str) -> None:
        self.value = value
        self.path = path

    def require(self, condition: bool, wanted: str) -> None:
        if not condition:
            raise InputError(f"{self.path} must be {wanted}")

    def __getitem__(self, key: str) -> "_Entry":
        self.require(isinstance(self.value, dict) and key in self.value, f"an object with the key {key!r}")
        return _Entry(self.value[key], f"{self.path}.{key}")

    def items(self) -> list[tuple[str, "_Entry"]]:
        self.require(isinstance(self.value, dict) and all(isinstance(key, str) for key in self.value), "an object")
        return [(key, self[key]) for key in self.value]

    def choice(self, allowed: Collection[Any]) -> Any:
        self.require(type(self.value) in (str, int) and self.value in allowed, "one of its known values")
        return self.value

    def text(self) -> str:
        self.require(isinstance(self.value, str), "text")
        return self.value

    def elements(self, types: tuple[type, ...], wanted: str) -> list[Any]:
        self.require(isinstance(self.value, list) and all(type(v) in types for v in self.value), f"a list of {wanted}")
        return self.value

    def strings(self, distinct: bool = True) -> tuple[str, ...]:
        values = tuple(self.elements((str,), "strings"))
        self.require(not distinct or len(set(values)) == len(values), "free of repeats")
        return values

    def numbers(self, finite: bool) -> np.ndarray:
        values = self.elements((int, float) if finite else (int, float, str, type(None)), "numbers")
        self.require(
            all(
                abs(v) <= np.finfo(float).max.item() if isinstance(v, int | float) else v in _NOT_FINITE for v in values
            ),
            "a list of finite numbers",
        )
        return np.array([_NOT_FINITE.get(v, v) for v in values], dtype=np.float64)


def decode(state: object, env: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a Design."""
    try:
        return _decode(_Entry(state, "design"), env)
    except InputError as error:
        raise InputError(f"the saved design is not valid: {error}") from error


def _decode(saved: _Entry, env: Mapping[str, Any], one_sided: bool = False) -> dict[str, Any]:
    formula = saved["formula"].value
    if parse(formula).left is None:
        saved["formula"].require(not saved["left"]["columns"].items(), "a formula with a response")
    else:
        saved["formula"].require(not one_sided, "one-sided")
    terms = expand(formula, saved["dot"].strings())
    codings = {label: _decode_coding(entry) for label, entry in saved["codings"].items()}
    saved["codings"].require(codings.keys() <= terms.variables.keys(), "keyed by the variables of the formula")
    in_interactions = {label for term in terms.terms if len(term.variables) > 1 for label in term.variables}
    saved["codings"].require(
        all(codings[label].contrast != "none" for label in in_interactions & codings.keys()),
        "contrasts in interactions",
    )
    optional = saved.value.get("optional_intercept") is True
    terms = settle_contrasts(terms, codings, optional)
    extra = saved["extra"].items() if "extra" in saved.value and not one_sided else []
    layout = lay_out(terms, codings, rows=0)
    if saved["names"].strings() != layout.names:  # a file may have its names as R writes them
        layout = lay_out(terms, codings, rows=0, backticks=True)
    saved["names"].require(saved["names"].strings() == layout.names, "the columns that the formula makes")
    strata = saved["strata"].strings()
    nodes = terms.specials.get("strata", ())
    saved["strata"].require(bool(strata) == bool(nodes), "given just when the formula has strata")
    saved["codings"].require(all(node.text in codings for node in nodes), "given for the strata")
    status = StatusCoding(saved["status"]["censored"].choice((0, 1)), saved["status"]["levels"].strings())
    if "values" in saved["status"].value:
        status = status._replace(values=saved["status"]["values"].strings())
        saved["status"].require(len(status.values) <= 2 and not status.levels, "of one kind of event")
    left, right = (_decode_memory(saved[side], env) for side in ("left", "right"))
    may_lack = saved["may_lack"].strings() if "may_lack" in saved.value else ()
    saved.require(terms.variables.keys() >= set(may_lack), "limited to the formula's variables in may_lack")
    _rehearse(terms, codings, right)
    return {
        "formula": formula,
        "expanded": terms,
        "codings": codings,
        "layout": layout,
        "strata_levels": strata,
        "status_coding": status,
        "left": left,
        "right": right,
        "optional_intercept": optional,
        "may_lack": may_lack,
        "cluster_column": saved["cluster_column"].text() if "cluster_column" in saved.value else None,
        "extra": {name: _decode(entry, env, one_sided=True) for name, entry in extra},
    }


def _decode_coding(saved: _Entry) -> Coding:
    kind = saved["kind"].choice(("factor", "logical", "matrix"))
    levels = saved["levels"].strings(distinct=kind != "matrix")
    saved["levels"].require(kind != "logical" or levels == LOGICAL_LEVELS, "FALSE and TRUE")
    contrast = saved["contrast"].choice(CONTRASTS + SINGLE + ((NAMED,) if kind == "matrix" else ()))
    base = saved["base"].choice(range(len(levels)))
    return Coding(kind, levels, contrast, base, saved["empty"].strings())


def _decode_constant(saved: _Entry) -> Vector:
    kind = saved["kind"].choice(("number", "logical", "date", "text"))
    if kind != "text":
        x = constant(saved["values"].numbers(finite=False), kind)
        saved["values"].require(kind != "logical" or bool((np.isin(x.values, (0, 1)) | x.missing()).all()), "0 or 1")
        return x
    values = saved["values"].elements((str, type(None)), "strings")
    present = np.array([value is not None for value in values], dtype=bool)
    codes = np.where(present, np.cumsum(present) - 1, -1)
    return from_codes("text", codes, [value for value in values if value is not None], per_row=False)


def _decode_memory(saved: _Entry, env: Mapping[str, Any]) -> Memory:
    kinds = CATEGORICAL | {"number", "logical", "date", "matrix"}
    return Memory(
        columns={name: entry.choice(kinds) for name, entry in saved["columns"].items()},
        constants={name: _decode_constant(entry) for name, entry in saved["constants"].items()},
        numbers={
            call: {name: entry.numbers(finite=True) for name, entry in learnt.items()}
            for call, learnt in saved["numbers"].items()
        },
        levels={key: entry.strings() for key, entry in saved["levels"].items()},
        functions={name: env[name] if callable(env.get(name)) else None for name in saved["functions"].strings()},
    )


def _rehearse(terms: Terms, codings: dict[str, Coding], memory: Memory) -> None:
    """Evaluate the variables on no rows, to find missing knots or levels now rather than at the first prediction."""
    columns = {name: np.empty((0, 2) if kind == "matrix" else 0) for name, kind in memory.columns.items()}
    scope = Scope(Table(columns), {}, replace(memory, functions=dict.fromkeys(memory.functions)))
    for label, node in terms.variables.items():
        with suppress(MissingFunctionError):
            x = evaluate_variable(node, scope)
            kind = "factor" if x.kind in CATEGORICAL else x.kind if x.kind in ("logical", "matrix") else None
            if kind != (codings[label].kind if label in codings else None):
                raise InputError(f"{label} gives {x.describe()}, which does not match its coding")
