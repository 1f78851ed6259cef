"""Terms that carry a penalty: `pspline` and `ridge` as in R, and `s`. docs/methods/splines.md has the formulas."""

from functools import partial

import numpy as np
from scipy import sparse

from survstat.data.columns import Vector
from survstat.formula.call import Function, FunctionCall, as_numbers
from survstat.formula.functions.bases import variable_of
from survstat.formula.functions.spline import (
    NAMED,
    Spline,
    SplineFunction,
    distinct_quantiles,
    learn_span,
    natural_splines,
    numbered,
    require_rising,
)
from survstat.formula.limits import MAX_BASIS, MAX_DEGREE, check_size
from survstat.linear.penalty import TermPenalty

_DF = 4.0  # R's default
_PIECES_A_DF = 2.5  # R's default, beyond which more knots hardly change the curve
_AIC_PIECES = 15  # R's, whatever nterm is
_LEAST_PIECES = 3
_KNOTS = 10  # of s(), which leaves room for two or three turns, as in mgcv


def _uniform_bsplines(low: float, high: float, pieces: int, degree: int, x: np.ndarray) -> np.ndarray:
    """At `x`, all the B-splines on equal `pieces` between two boundaries, beyond which they are straight."""
    place = (x - low) * (pieces / (high - low))
    inside = np.clip(place, 0, pieces)
    piece = np.minimum(inside.astype(np.intp), pieces - 1)
    within = inside - piece
    # De Boor's recurrence, for the splines that are not zero in a row's piece.
    heights = lower = np.ones((1, len(x)))
    for order in range(1, degree + 1):
        lower = heights
        heights = np.zeros((order + 1, len(x)))
        for j in range(order):
            rising = (within + (order - 1 - j)) * lower[j] / order
            heights[j + 1] = rising
            heights[j] += lower[j] - rising
    outside = np.flatnonzero(place != inside)
    heights[:, outside] -= (place - inside)[outside] * np.diff(lower[:, outside], axis=0, prepend=0, append=0)
    columns = np.zeros((pieces + degree) * len(x))
    cells = piece * len(x) + np.arange(len(x))
    for j, height in enumerate(heights):
        columns[j * len(x) :][cells] = height
    return columns.reshape(pieces + degree, len(x)).T


def _pspline_method(call: FunctionCall) -> str:
    """How the strength is set: "fixed", "df" or "aic"."""
    method = call.string("method", "df")
    if method not in ("fixed", "df", "aic"):
        raise call.error('method must be "fixed", "df" or "aic"')
    if call.flag("caic", False):
        raise call.error("caic is not supported: use df = 0 for the AIC, or s() for the marginal likelihood")
    if "theta" in call:
        return "fixed"
    if method == "fixed":
        raise call.error('method = "fixed" needs theta')
    return "aic" if call.number("df", _DF) == 0 else method


def _pspline_pieces(call: FunctionCall, method: str) -> int:
    if method == "aic":
        return _AIC_PIECES
    df = call.number("df", _DF)
    if method == "df" and df <= 1:
        raise call.error("df must be above 1, which is a straight line; or 0, to choose it by the AIC")
    pieces = round(min(call.number("nterm", _PIECES_A_DF * df), MAX_BASIS + 1))
    if not _LEAST_PIECES <= pieces <= MAX_BASIS:
        raise call.error(f"nterm, which by default is 2.5 * df, must be from {_LEAST_PIECES} to {MAX_BASIS:,}")
    if method == "df" and df > pieces:
        raise call.error(f"nterm must be at least df, {df:g}")
    return pieces


def _merged_columns(call: FunctionCall, count: int, intercept: bool) -> np.ndarray:
    """For each of `count` B-splines, the first of those that `combine` makes equal to it."""
    if "combine" not in call:
        return np.arange(count)
    groups = call.finite("combine", count - (not intercept))
    if (groups != np.floor(groups)).any() or (np.diff(groups, prepend=0) < 0).any():
        raise call.error("combine must be whole numbers from 0 up, which never fall")
    groups = groups if intercept else np.append(0, groups)
    if len(np.unique(groups)) < _LEAST_PIECES:
        raise call.error(f"combine must leave at least {_LEAST_PIECES} groups of splines")
    return groups.searchsorted(groups)


def _pspline_penalty(call: FunctionCall, method: str, count: int, intercept: bool) -> TermPenalty:
    """On the second differences of `count` coefficients, of which the first is 0 unless there is an `intercept`."""
    differences = np.diff(np.eye(count), 2, axis=0)[:, 1 - intercept :]
    size = differences.shape[1]
    matrix = differences.T @ differences
    penalty = partial(
        TermPenalty, call.text, np.arange(size), matrix, unpenalised=1 + intercept, form="spline", root=differences
    )
    if method == "aic":
        return penalty(tuned=True, criterion="aic")
    if method == "fixed":
        theta = call.number("theta", 0)
        if not 0 < theta < 1:
            raise call.error("theta must lie between 0, which is no penalty, and 1, which is a straight line")
        return penalty(theta / (1 - theta))
    df = call.number("df", _DF)
    if not 1 + intercept < df <= size:
        raise call.error(f"df must be above {1 + intercept}, and at most the number of columns, {size}")
    return penalty(0.0) if df == size else penalty(df=df)


def _pspline(call: FunctionCall) -> Spline:
    method = _pspline_method(call)
    pieces = _pspline_pieces(call, method)
    degree = call.whole("degree", 3, 1, MAX_DEGREE)
    intercept = call.flag("intercept", False)
    penalised = call.flag("penalty", True)
    call.number("eps", 0)  # R's accuracy is taken, but the search always runs to its end
    x = variable_of(call, pieces + degree)
    # A term has at most one degree of freedom fewer than its variable has values, and that only with no penalty.
    least_distinct = int(call.number("df", _DF)) + 2 if penalised and method == "df" else 2
    span = learn_span(call, x, least_distinct, "lower df, or ")
    low, high = require_rising(call, call.finite("Boundary.knots", 2)) if "Boundary.knots" in call else span
    firsts = np.unique(_merged_columns(call, pieces + degree, intercept))
    size = len(firsts) - (not intercept)

    def columns(values: np.ndarray) -> np.ndarray:
        splines = _uniform_bsplines(low, high, pieces, degree, values)
        if len(firsts) < pieces + degree:
            splines = np.add.reduceat(splines, firsts, axis=1)
        return splines[:, 1 - intercept :]

    centres = np.add.reduceat(np.arange(pieces + degree), firsts) / np.diff(firsts, append=pieces + degree)
    slope = (centres - centres[0])[1 - intercept :] * (high - low) / pieces
    if not penalised:
        return Spline(columns, numbered(size), span, slope[:, None])
    first = 1 if intercept else 3  # R's numbering
    names = tuple(f"ps({call.node('x').text}){first + j}" for j in range(size))
    line = np.column_stack([np.ones(size), slope])
    return Spline(columns, names, span, line, _pspline_penalty(call, method, len(firsts), intercept), named=True)


def _bends(knots: np.ndarray) -> np.ndarray:
    """Natural splines that are orthogonal at the `knots`, to each other and to straight lines, smoothest first.

    Each is a column: its heights at the knots, and then the integral of its squared second derivative.
    """
    widths = np.diff(knots) / (knots[-1] - knots[0])
    slope_changes = np.diff(np.diff(np.eye(len(knots)), axis=0) / widths[:, None], axis=0)
    overlaps = np.diag((widths[:-1] + widths[1:]) / 3) + np.diag(widths[1:-1] / 6, -1)  # the lower triangle
    # The roughness is this root's cross-product, whose own eigenvalues would lose twice the digits to an outlier.
    root = np.linalg.solve(np.linalg.cholesky(overlaps), slope_changes)
    _, sizes, heights = np.linalg.svd(root, full_matrices=False)
    heights *= np.where(heights[:, :1] < 0, -1, 1)
    return np.vstack([heights.T * np.sqrt(len(knots)), len(knots) * sizes**2])[:, ::-1]


def _smooth(call: FunctionCall) -> Spline:
    count = call.whole("k", _KNOTS, 3, MAX_BASIS)
    x = call.spanning(variable_of(call, count - 1), count - 1)
    span = learn_span(call, x, 3)
    knots = call.learn("knots", x, partial(distinct_quantiles, shares=np.linspace(0, 1, count)), count)
    require_rising(call, knots)
    # These are kept, as the signs that a decomposition gives may differ from one machine to the next.
    bends = call.learn("bends", x, lambda _: _bends(knots).ravel(), (count + 1) * (count - 2)).reshape(count + 1, -1)
    heights = np.column_stack([knots - np.median(knots), bends[:-1]])
    roughness = np.diag(np.append(0, bends[-1]))
    penalty = TermPenalty(call.text, np.arange(count - 1), roughness, tuned=True, unpenalised=1, form="spline")
    columns = partial(natural_splines, knots, heights)
    return Spline(columns, numbered(count - 1, "."), span, np.eye(count - 1, 1), penalty)


def _ridge_columns(call: FunctionCall) -> tuple[np.ndarray, tuple[str, ...]]:
    """The arguments side by side, and their names."""
    blocks = []
    names: list[str] = []
    for (_, node), x in zip(call.rest, call.others(), strict=True):
        if not x.per_row:
            raise call.error(f"{node.text} is not a column; theta, df and scale must be given by name")
        if x.kind == "matrix":
            check_size(x.length, len(names) + len(x.levels), call.text)
            blocks.append(sparse.csr_array(x.values).toarray() if sparse.issparse(x.values) else x.values)
            names += (f"ridge({node.text}){level}" for level in x.levels)
        else:
            blocks.append(as_numbers(x, node.text)[:, None])
            names.append(f"ridge({node.value if node.kind == 'name' else node.text})")
    return np.concatenate([block.T for block in blocks]).T, tuple(names)


def _variance(call: FunctionCall, x: Vector, _: np.ndarray) -> float:
    mean = call.mean(x)
    squares, count = call.total(x, lambda values: np.square(values - mean))
    return squares / max(count - 1, 1)


def _ridge(call: FunctionCall) -> Vector:
    if "theta" in call and "df" in call:
        raise call.error("give theta or df, not both")
    call.number("eps", 0)  # as in pspline
    columns, names = _ridge_columns(call)
    scales = np.ones(len(names))
    if call.flag("scale", True):
        for j, column in enumerate(columns.T):
            x = Vector("number", column)
            scales[j] = call.learn(f"variance {j + 1}", x, partial(_variance, call, x), 1)[0] or 1.0
    penalty = partial(TermPenalty, call.text, np.arange(len(names)), scales, form="ridge")
    df = call.number("df", len(names) / 2)
    theta = call.number("theta", 0)
    if theta < 0:
        raise call.error("theta must not be negative")
    if not 0 < df <= len(names):
        raise call.error(f"df must be above 0, and at most the number of columns, {len(names)}")
    chosen = penalty(theta) if "theta" in call or df == len(names) else penalty(df=df)
    return Vector("matrix", columns, names, contrast=(NAMED, 0), penalty=chosen)


SPLINES = {
    "pspline": SplineFunction(
        "x df theta nterm degree eps method Boundary.knots intercept penalty combine caic", _pspline
    ),
    "s": SplineFunction("x k", _smooth),
}
FUNCTIONS = {"ridge": Function("... theta df eps scale", _ridge)}
