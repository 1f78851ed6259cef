"""conformal: lower bounds on each row's time that hold at a stated rate. See docs/methods/recalibration.md."""

from __future__ import annotations

import math

import numpy as np

from survstat._util.errors import InputError
from survstat.curves.bands import normal_quantile
from survstat.data.types import Data, PerRow
from survstat.metrics.sample import CensoredBy
from survstat.recalibration.bounds import NOMINAL_LEVELS, ConformalFit, event_shares
from survstat.recalibration.held_out import HeldOut
from survstat.results.fit import Env, Fit

_ROUNDING = 1e-9  # of a sum of shares, so that one which should equal 1 - level does not pass it


def conformal(
    fit: Fit,
    data: Data,
    level: float = 0.9,
    *,
    censoring: CensoredBy = None,
    weights: PerRow | None = None,
    env: Env = None,
) -> ConformalFit:
    """Give each row a time that it will reach with probability `level`, whether or not the model is right.

    The bound is a quantile of the row's predicted curve. Which quantile is chosen on held-out rows, so that the share
    of them whose event came before their bound is at most 1 - `level`. Censoring is allowed for by weights.

    Parameters
    ----------
    fit : Fit
        Any fit that has curves. With competing risks the bound is for any event, or for a model of one cause, that one.
    data : DataFrame
        Right-censored rows that the fit has not seen, from the population to predict for. Rows with missing values are
        dropped.
    level : float
        The share of that population whose event comes no sooner than their bound.
    censoring : str or DataFrame, optional
        What censoring depends on, as in `brier`. By default it is a Cox model of the predicted risk and, if there are
        ten censored rows for each, of the fit's columns. "~ 1" takes it to depend on nothing.
    weights : str or array-like, optional
        Sampling weights, as a column name or an array.
    env : mapping, optional
        Outside variables and functions that the formula names, if they differ from the fit's.

    Returns
    -------
    ConformalFit
        Its `predict` gives the bounds, and `coverage` checks them on further rows. Its curves are the original's.

    See Also
    --------
    recalibrate : Corrects the whole curves.

    Notes
    -----
    The rate holds on average over rows, and not for each kind of row. With no censoring it holds at any sample size.
    With censoring it holds in large samples, if censoring is independent of the event given what its model uses.

    References
    ----------
    Candès, E., Lei, L. and Ren, Z. (2023). Conformalized survival analysis. Journal of the Royal Statistical Society B,
    85, 24-45.

    Gui, Y., Hore, R., Ren, Z. and Barber, R. F. (2024). Conformalized survival analysis with adaptive cut-offs.
    Biometrika, 111, 459-477.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> bounds = ss.conformal(ss.survreg("Surv(time, status) ~ sex", lung[::2]), lung[1::2], 0.8)
    >>> bounds.predict({"sex": [1, 2]}).round().tolist()
    [107.0, 145.0]
    """
    normal_quantile("level", level)
    held_out = HeldOut.read("conformal", fit, data, weights, env, censoring)
    shares, horizon = event_shares(held_out, censoring)
    n = len(shares)
    if (n + 1) * (1 - level) < 1 - _ROUNDING:
        needed = math.ceil(1 / (1 - level) - 1 - _ROUNDING)
        raise InputError(f"a level of {level:g} needs at least {needed:,} held-out rows, but data has {n:,}")
    y = held_out.sample.y
    missed = np.flatnonzero((shares > 0) & (y.lower < horizon))
    scores = held_out.curves[missed]._cumhaz(y.lower[None, missed])[0]
    order = scores.argsort()
    scores = scores[order]
    misses = np.append(0, shares[missed[order]].cumsum())
    return ConformalFit(
        call=f"conformal({fit.call}, data, level={level:g})",
        converged=fit.converged,
        level=float(level),
        horizon=horizon,
        _threshold=_threshold(scores, misses, n, 1 - level),
        _covered=(1 - misses[scores.searchsorted(-np.log([*NOMINAL_LEVELS, level]))]).clip(0, 1),
        **held_out.fields(fit),
    )


def _threshold(scores: np.ndarray, misses: np.ndarray, n: int, allowed: float) -> float:
    """The cumulative hazard at the bound. `misses` is the share of rows with a score below each of `scores`, and all.

    The row to be predicted counts as one more miss. It has the weight of the row whose score it would take.
    """
    with_new_row = np.append(misses[1:], misses[-1] + np.diff(misses).max(initial=1 / n)) * n / (n + 1)
    passed = np.count_nonzero(with_new_row <= allowed + _ROUNDING)
    return float(np.concatenate([[0], scores, [np.inf]])[passed])
