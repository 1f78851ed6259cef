"""A validation set of the user's own."""

from dataclasses import replace
from typing import Any

import numpy as np

from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.data.table import Table, collected
from survstat.fitting.checks import check_response
from survstat.fitting.declaration import Call
from survstat.formula import ModelFrame
from survstat.learners.heads import BoostingLossSpec
from survstat.learners.stand_ins import read_leniently, typical_values


def read_validation(call: Call, frame: ModelFrame, spec: BoostingLossSpec) -> Rows:
    """The rows of the argument `validation` that can be scored, read as new data are."""
    data = collected(call.arguments["validation"])
    if isinstance(data, int | float | str):
        raise InputError("validation must be a frame of other rows; to hold out some of data, give nfolds")
    env = call.arguments["env"]
    design = frame.design
    try:
        rows = read_leniently(design, data, env, lambda: typical_values(design, frame.x))
        y = design.response(data, env)
    except InputError as error:
        raise InputError(f"in validation, {error}") from error
    weights = None if frame.weights is None else _weights(data, call.arguments["weights"], frame.weights.mean())
    usable = rows.complete & ~np.isnan(y.time) & (weights is None or weights > 0)
    rows = replace(rows, y=y, weights=weights).take(np.flatnonzero(usable))
    if not rows.y.event.any():
        raise InputError("validation has no complete row with an event")
    check_response(rows.y, f"survboost's validation with loss={spec.name!r}", spec.takes, np.flatnonzero(usable))
    return rows


def _weights(data: Any, given: Any, usual: float) -> np.ndarray:
    """The column that `given` names. An array is for the fitted rows alone, so these then all have the `usual` one."""
    table = Table(data, "validation")
    if not isinstance(given, str):
        return np.full(table.n, usual)
    if given not in table:
        raise table.not_found(given, "weights names")
    column = table.column(given)
    if column.kind != "number" or (column.values < 0).any() or np.isinf(column.values).any():
        raise InputError(f"in validation, the weights in {given} must be finite numbers from 0")
    return column.values
