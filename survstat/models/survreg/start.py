"""Where the fit of a family begins."""

import math

import numpy as np

from survstat._util.ordering import middles
from survstat.data.surv import Surv
from survstat.models.survreg.families import Entry, Guess
from survstat.models.survreg.layout import ParameterLayout

_FURTHEST = 8  # scales above the location. No row starts further out, where it would outweigh all the others
_MOSTLY = 0.9  # the share of the censored that a first guess takes to be cured, and a second not
_CONSTANT = 1e-12  # a deviation below this share of the mean is rounding


def typical_times(y: Surv, positive: bool) -> np.ndarray:
    """One time for each row: its own, or the middle of its interval."""
    if y.type not in ("left", "interval"):
        return y.lower
    lower = np.maximum(y.lower, 0) if positive else np.where(y.lower == -np.inf, y.upper, y.lower)
    return middles(lower, np.where(y.upper == np.inf, lower, y.upper))


def crude_constants(entry: Entry, y: Surv, null: ParameterLayout) -> list[np.ndarray]:
    """Coefficients for the null model, from the moments of the times.

    With a cured fraction there are two sets, since the likelihood can have a peak at which the censored are mostly
    cured, and another at which they are mostly still to have the event.
    """
    typical_offset = 0.0 if null.offset is None else float(np.median(null.offset))
    guesses = [_guess(entry, y, null, typical_offset)]
    if entry.uncured is not None:
        events = np.flatnonzero(y.event)
        censored = 1 - len(events) / len(y)
        of_events = _guess(entry, y[events], null.take(events), typical_offset)
        guesses = [of_events._replace(cured=_MOSTLY * censored), guesses[0]._replace(cured=(1 - _MOSTLY) * censored)]
    starts = np.array([entry.start(guess) for guess in guesses], dtype=float)
    starts[:, 0] -= typical_offset
    return [np.concatenate([np.full(each.size, theta[each.parameter]) for each in null.components]) for theta in starts]


def _guess(entry: Entry, y: Surv, null: ParameterLayout, typical_offset: float) -> Guess:
    distribution = entry.distribution
    times = typical_times(y, distribution.positive)
    events = int(np.count_nonzero(y.event))
    exposure = float(times.sum() - (0 if y.entry is None else np.minimum(y.entry, times).sum()))
    rate = events / exposure if exposure > 0 else 1.0

    inner = distribution.inner(times[times > 0] if distribution.kernel.logarithmic and times.min() <= 0 else times)
    if null.offset is not None and entry.direction < 0 and len(inner) == len(times):
        inner = inner - (null.offset - typical_offset)
    centre = float(inner.mean())
    top = float(inner.max())
    sd = max(float(inner.std()), (top - centre) / _FURTHEST)
    if not sd > _CONSTANT * abs(centre):
        sd = 1.0

    is_fixed = entry.classic and all(component.parameter != 1 for component in null.components)
    fixed_scale = float(np.exp(null.base[1])) if is_fixed else None
    if entry.extreme and y.entry is None:
        # At this location the law expects as many events as there were, however many rows are censored.
        scale = fixed_scale or sd * math.sqrt(6) / math.pi
        expected = float(np.exp((inner - top) / scale).sum())
        location = top + scale * math.log(expected / max(events, 1))
        return Guess(location - scale / 2, scale, rate)  # the family's start adds that half back
    if fixed_scale is None:
        return Guess(centre, sd, rate)
    return Guess(max(centre, top - _FURTHEST * fixed_scale), fixed_scale, rate)
