"""Where the fit of a family begins."""

import math

import numpy as np

from survstat._util.ordering import middles
from survstat.data.surv import Surv
from survstat.models.survreg.families import Entry, Guess
from survstat.models.survreg.layout import ParameterLayout

_FURTHEST = 8  # scales above the location. No row starts further out, where it would outweigh all the others
_CURED_OF_CENSORED = 0.7  # a first guess, which leaves some of the censored to have the event later
_CONSTANT = 1e-12  # a deviation below this share of the mean is rounding


def typical_times(y: Surv, positive: bool) -> np.ndarray:
    """One time for each row: its own, or the middle of its interval."""
    if y.type not in ("left", "interval"):
        return y.lower
    lower = np.maximum(y.lower, 0) if positive else np.where(y.lower == -np.inf, y.upper, y.lower)
    return middles(lower, np.where(y.upper == np.inf, lower, y.upper))


def crude_constants(entry: Entry, y: Surv, null: ParameterLayout) -> np.ndarray:
    """Coefficients for the null model, from the moments of the times."""
    typical_offset = 0.0 if null.offset is None else float(np.median(null.offset))
    if entry.uncured is None:
        guess = _guess(entry, y, null, typical_offset)
    else:  # only the events are known to be uncured
        events = np.flatnonzero(y.event)
        guess = _guess(entry, y[events], null.take(events), typical_offset)
        guess = guess._replace(cured=_CURED_OF_CENSORED * (1 - len(events) / len(y)))
    theta = np.array(entry.start(guess), dtype=float)
    theta[0] -= typical_offset
    return np.concatenate([np.full(component.size, theta[component.parameter]) for component in null.components])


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
