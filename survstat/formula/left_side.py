"""The left side of a formula."""

from dataclasses import replace

import numpy as np

from survstat.errors import FormulaError, InputError
from survstat.formula.call import Call
from survstat.formula.evaluate import evaluate
from survstat.formula.scope import Scope
from survstat.formula.syntax import Node
from survstat.response import Surv
from survstat.response_reading import Argument, StatusCoding, code_response

_SPELLINGS = ("Surv", "ss.Surv", "survstat.Surv")


def read_response(
    node: Node | None, scope: Scope, coding: StatusCoding | None = None, unused: np.ndarray | None = None
) -> tuple[Surv, StatusCoding]:
    """The response for every row of the table, and the coding of its status. See `code_response`."""
    while node is not None and node.kind == "group":
        node = node.args[0]
    table = scope.table
    if node is not None and node.kind == "name" and isinstance(response := scope.env.get(node.value), Surv):
        if len(response) != table.n:
            raise InputError(f"{node.text} in env has {len(response):,} rows, but {table.argument} has {table.n:,}")
        return response, StatusCoding()
    if node is None or node.kind != "call" or node.value not in _SPELLINGS:
        raise FormulaError(
            "the left side of the formula must be Surv(...), as in 'Surv(time, status) ~ age', or the name of a Surv "
            f"given in env; it is {node.text if node else 'empty'}"
        )
    # Surv does its own checks of kinds: a status that was 1/2 at the fit may now be TRUE/FALSE.
    call = Call(node, "time time2 event type origin entry", replace(scope, coerce=False), evaluate)
    with np.errstate(all="ignore"):
        arguments = {role: Argument(arg.text, call.vector(role)) for role, arg in call.nodes.items() if role != "type"}
        if "time" in arguments and not arguments["time"].vector.per_row:
            if "event" not in arguments or len(arguments["time"].vector.values) != 1:
                raise call.error(f"{arguments['time'].name} is not a column of {table.argument}")
            name, start = arguments["time"]  # as in Surv(0, stop, status)
            arguments["time"] = Argument(name, start._replace(values=start.values.repeat(table.n), per_row=True))
        kind = call.string("type") if "type" in call else None
        fields, coding = code_response(arguments, kind, coding, table.index, unused, scope.require_the_censored)
    return Surv._from_fields(**fields), coding
