"""The left side of a formula."""

from dataclasses import replace

import numpy as np

from survstat._util.errors import FormulaError, InputError
from survstat.data.status import StatusCoding
from survstat.data.surv import Surv
from survstat.data.surv_reading import Argument, code_response
from survstat.formula.call import FunctionCall, match_arguments
from survstat.formula.evaluate import evaluate
from survstat.formula.scope import Scope
from survstat.formula.syntax import Node

_SPELLINGS = ("Surv", "ss.Surv", "survstat.Surv")
_PARAMETERS = "time time2 event type origin entry censored"
_COLUMNS = ("time", "time2", "event")
_OPTIONS = ("type", "censored")


def response_call(node: Node | None) -> Node | None:
    """The call of Surv that this left side is, if it is one."""
    node = _ungrouped(node)
    return node if node is not None and node.kind == "call" and node.value in _SPELLINGS else None


def _ungrouped(node: Node | None) -> Node | None:
    while node is not None and node.kind == "group":
        node = node.args[0]
    return node


def surv_options(node: Node) -> dict[str, Node]:
    """Those of the arguments `type` and `censored` that a call of Surv has."""
    return {name: arg for name, arg in match_arguments(node, _PARAMETERS)[0].items() if name in _OPTIONS}


def time_nodes(node: Node) -> tuple[list[Node], list[Node]]:
    """The arguments of a call of Surv that say when a row starts, and those that say when it ends."""
    nodes = match_arguments(node, _PARAMETERS)[0]
    given = [nodes[role] for role in _COLUMNS if role in nodes]
    starts = [nodes[role] for role in ("origin", "entry") if role in nodes]
    if "type" in nodes and nodes["type"].kind == "string" and nodes["type"].value.startswith("i"):
        return starts, given[:2]
    return ([*starts, given[0]], [given[1]]) if len(given) == 3 else (starts, given[:1])


def read_arguments(
    node: Node, scope: Scope, frozen: bool = False
) -> tuple[dict[str, Argument], str | None, str | None]:
    """The columns of a call of Surv, its type and its censoring level."""
    # Surv does its own checks of kinds: a status that was 1/2 at the fit may now be TRUE/FALSE.
    call = FunctionCall(node, _PARAMETERS, replace(scope, coerce=False), evaluate)
    arguments = {
        role: Argument(arg.text, call.vector(role)) for role, arg in call.nodes.items() if role not in _OPTIONS
    }
    if "time" in arguments and not arguments["time"].vector.per_row:
        if "event" not in arguments or len(arguments["time"].vector.values) != 1:
            raise call.error(f"{arguments['time'].name} is not a column of {scope.table.argument}")
        name, start = arguments["time"]  # as in Surv(0, stop, status)
        arguments["time"] = Argument(name, start._replace(values=start.values.repeat(scope.table.n), per_row=True))
    role = "event" if "event" in arguments else "time2"
    if "censored" in call and role in arguments and not frozen:
        name, status = arguments[role]
        if status.kind not in ("factor", "ordered"):  # a partition of the data may lack some of its values
            arguments[role] = Argument(name, scope.freeze_levels(status, name)._replace(kind="text"))
    kind, censored = (call.string(option) if option in call else None for option in _OPTIONS)
    return arguments, kind, censored


def read_response(
    node: Node | None, scope: Scope, coding: StatusCoding | None = None, unused: np.ndarray | None = None
) -> tuple[Surv, StatusCoding]:
    """The response for every row of the table, and the coding of its status. See `code_response`."""
    node = _ungrouped(node)
    table = scope.table
    response = scope.env.get(node.value) if node is not None and node.kind == "name" else None
    if node is not None and isinstance(response, Surv):
        if len(response) != table.n:
            raise InputError(f"{node.text} in env has {len(response):,} rows, but {table.argument} has {table.n:,}")
        return response, StatusCoding(levels=(response.censored or "0", *response.causes) if response.causes else ())
    call = response_call(node)
    if call is None:
        raise FormulaError(
            "the left side of the formula must be Surv(...), as in 'Surv(time, status) ~ age', or the name of a Surv "
            f"given in env; it is {node.text if node else 'empty'}"
        )
    with np.errstate(all="ignore"):
        arguments, kind, censored = read_arguments(call, scope, frozen=coding is not None)
        fields, coding = code_response(arguments, kind, coding, table.index, unused, scope, censored)
    return Surv._from_fields(**fields), coding
