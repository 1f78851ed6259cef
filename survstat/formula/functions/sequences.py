"""Functions that depend on the number of rows or on all their values: rep() and rank()."""

import numpy as np

from survstat.data.columns import Vector
from survstat.formula.call import Function, FunctionCall

_LONGEST_CONSTANT = 1_000_000  # values; a repetition that is longer than the data can only be a constant


def _rep(call: FunctionCall) -> Vector:
    """R's rep(). It is a column if it is as long as the data, and a repeated single value stays one in new data."""
    x = call.constant("x")
    scope = call.scope
    n = scope.table.n
    if not len(x.values):
        raise call.error("there is nothing to repeat")
    if len(x.values) == 1 and call.text in scope.memory.numbers:
        return x._replace(values=x.values.repeat(n), per_row=True, exact=None)
    most = max(n, _LONGEST_CONSTANT)
    values = x.values.repeat(call.whole("each", 1, 1, most // len(x.values)))
    if "length.out" in call:
        values = np.resize(values, call.whole("length.out", 1, 0, most))
    elif "times" in call:
        times = call.finite("times")
        if len(times) not in (1, len(values)) or (times < 0).any() or (times % 1).any():
            raise call.error("times must be a whole number, or one for each value")
        if np.broadcast_to(times, len(values)).sum() > most:
            raise call.error(f"it would have more than {most:,} values")
        values = np.tile(values, int(times[0])) if len(times) == 1 else values.repeat(times.astype(np.intp))
    is_column = len(values) == n and (scope.fitting or scope.fold is not None or call.text in scope.memory.numbers)
    if is_column:
        scope.memory.numbers[call.text] = {"rows": np.array([float(n)])}
    return x._replace(values=values, per_row=is_column, exact=None)


def _rank(call: FunctionCall) -> Vector:
    """Ranks among the training values, which the fit keeps. A new value that lies between two ranks between them."""
    x = call.vector("x")
    if x.kind in ("factor", "ordered"):
        x = Vector("number", np.where(x.values < 0, np.nan, x.values), per_row=x.per_row)
    else:
        x = call.numbers("x")
    method = call.string("ties.method", "average")
    if method not in ("average", "min", "max"):
        raise call.error('ties.method must be "average", "min" or "max", which do not depend on the order of the rows')
    if "na.last" in call and call.string("na.last") != "keep":
        raise call.error('na.last can only be "keep": a missing value has no rank')
    kept = call.scope.memory.numbers.get(call.text, {}).get("values")
    size = len(call.training(x) if kept is None else kept)
    if kept is None and call.total(x, np.ones_like)[1] != size:
        raise call.error("it needs all the rows in memory, so on Dask add the ranks as a column")
    ordered = call.learn("values", x, np.sort, size)
    least = ordered.searchsorted(x.values, "left") + 1.0
    greatest = ordered.searchsorted(x.values, "right")
    ranks = least if method == "min" else greatest if method == "max" else (least + greatest) / 2
    return x._replace(values=np.where(np.isnan(x.values), np.nan, ranks))


FUNCTIONS = {
    "rep": Function("x times each length.out", _rep),
    "rank": Function("x na.last ties.method", _rank),
}
