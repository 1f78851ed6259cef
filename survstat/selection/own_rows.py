"""Whether some data are those that a model was fitted to, and which row is which."""

import numpy as np

from survstat._util.errors import InputError, holding_warnings
from survstat.data.folds import fingerprints
from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.fitting.declaration import Call
from survstat.formula.frame import ModelFrame
from survstat.results.fit import Fit

_SAME_SUMS = 1e-6  # sums over the same rows differ by less, even if near ties were merged in only one


def is_fitted_to(fit: Fit, data: Data) -> bool:
    """Whether the fit's recipe would read its own rows from `data`, in whatever order."""
    return _read_again(fit, data) is not None


def places_among_fitted(fit: Fit, data: Data, positions: np.ndarray) -> np.ndarray:
    """Where the rows at these `positions` of `data` are among the fit's own, or -1. All are -1 for other data."""
    read = _read_again(fit, data)
    kept = fit._training
    if read is None or kept is None or len(read) != len(kept):
        return np.full(len(positions), -1)
    sizes = kept.magnitudes()
    found, own = ((fingerprints(rows, sizes), rows.y.time, rows.y.status) for rows in (read, kept))
    places = np.full(max(positions.max(), read.rows.max()) + 1, -1)
    if all(map(np.array_equal, found, own)):
        places[read.rows] = np.arange(len(kept))
    else:
        places[read.rows[np.lexsort(found)]] = np.lexsort(own)
    return places[positions]


def _read_again(fit: Fit, data: Data) -> ModelFrame | None:
    """The rows that the fit's recipe reads from `data`, if they are its own."""
    recipe = fit._recipe
    if recipe is None or fit._training is None:
        return None
    call = Call.of(recipe.fitter, formula=recipe.formula, data=data, **recipe.options)
    assert call is not None
    try:
        with holding_warnings():  # the fit has given them once
            read = call.read()
    except InputError:
        return None
    if read.matrix.shape[1] != fit._training.matrix.shape[1]:
        return None
    are_alike = np.allclose(_moments(read), _moments(fit._training), rtol=_SAME_SUMS, atol=0, equal_nan=True)
    return read if are_alike else None


def _moments(rows: Rows) -> np.ndarray:
    """Sums of the outcomes, and of their products with the columns, which the order of the rows does not change."""
    is_whole = np.isfinite(rows.matrix.matvec(np.ones(rows.matrix.shape[1])))  # a fit may keep only some of the others
    if not is_whole.all():
        rows = rows.take(np.flatnonzero(is_whole))
    outcome = (1 + np.abs(rows.y.time)) * (1 + rows.y.status)
    return np.append(rows.matrix.rmatvec(outcome), outcome.sum())
