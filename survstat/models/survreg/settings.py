"""The settings that some families take from their arguments and from the data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from survstat._util.arguments import choice, has_fractions, number, numbers, whole
from survstat._util.errors import InputError
from survstat._util.ordering import middles
from survstat._util.report import listing
from survstat.data.surv import Surv

MOST_BREAKS = 100  # each is a parameter, and a row's curvature has the square of their number
MOST_KNOTS = 20  # far more than a smooth hazard needs
_DEFAULT_PIECES = (2, 10)  # the limits on the cube root of the number of events
_NO_RANGE = 1e-9  # times within this share of one another cannot be cut into pieces
_BELOW_LEVEL = 1e-12  # keeps rounding in the weights from moving a quantile that falls exactly on a step
_DEFAULT_FREEDOM = 4  # R's
_MOST_FREEDOM = 1e6  # t is then the normal law


def _event_times(y: Surv) -> tuple[np.ndarray, np.ndarray]:
    """As in flexsurv, the exact times and the middles of intervals, or else the upper bounds; and their rows."""
    bounded = np.isfinite(y.lower) & np.isfinite(y.upper)
    times = middles(y.lower[bounded], y.upper[bounded])
    if len(times) and np.ptp(times) > _NO_RANGE * times.max():
        return times, bounded
    return y.upper[y.event], y.event


def _rising(name: str, values: Any, most: int) -> np.ndarray:
    array = np.atleast_1d(numbers(name, values, durations=name == "breaks"))
    if array.ndim > 1 or len(array) > most or (np.diff(array) <= 0).any():
        raise InputError(f"{name} must be a rising list of at most {most} values")
    return array


def default_breaks(y: Surv, pieces: int | None = None, weights: np.ndarray | None = None) -> np.ndarray:
    """Breaks at weighted quantiles of the event times, between which every piece's hazard can be estimated."""
    times, rows = _event_times(y)
    events = np.count_nonzero(y.event) if weights is None or has_fractions(weights) else weights[y.event].sum()
    pieces = pieces or int(np.clip(round(events ** (1 / 3)), *_DEFAULT_PIECES))
    levels = np.arange(1, pieces) / pieces - _BELOW_LEVEL
    shares = None if weights is None else weights[rows]
    breaks = np.unique(np.quantile(times, levels, weights=shares, method="inverted_cdf"))
    if (y.event & (y.lower < y.upper)).any():
        # Nothing tells apart the hazards of two pieces between the same pair of visits, so breaks move to visits.
        ends = np.unique(np.r_[y.lower, y.upper])
        ends = ends[np.isfinite(ends)]
        breaks = np.unique(ends[np.searchsorted(ends, breaks).clip(max=len(ends) - 1)])
    # The last piece needs an event, and a row that is known to have outlived its start.
    return breaks[(breaks > 0) & (breaks < times.max()) & (breaks < y.lower.max())]


def _knots(given: Mapping[str, Any], y: Surv) -> np.ndarray:
    """A spline's knots as log times, with the boundary knots."""
    times = np.log(_event_times(y)[0])
    ends = [times.min(), times.max()] if given["bknots"] is None else _rising("bknots", given["bknots"], 2)
    if given["knots"] is None:
        k = 0 if given["k"] is None else whole("k", given["k"], least=0, most=MOST_KNOTS)
        knots = np.r_[ends[:1], np.quantile(times, np.arange(1, k + 1) / (k + 1)), ends[1:]]
        cure = f"the event times are too few or too tied for k={k} distinct knots: lower k, or give knots and bknots"
    else:
        inner = _rising("knots", given["knots"], MOST_KNOTS)
        if given["k"] is not None and given["k"] != len(inner):
            raise InputError(f"k is {given['k']!r}, but knots has {len(inner)} values")
        knots = np.r_[ends[:1], inner, ends[1:]]
        cure = f"knots are log times, and must lie between the boundary knots {ends[0]:.4g} and {ends[-1]:.4g}"
    if len(ends) != 2:
        raise InputError("bknots must be two log times")
    if (np.diff(knots) <= 0).any():
        raise InputError(cure)
    return knots


class Settings:
    """How a family gets its settings, which are plain data and are saved. This one has none."""

    arguments: tuple[str, ...] = ()  # of `survreg` and `survnet`; `parms` is for any family that needs one

    def read(self, given: Mapping[str, Any], y: Surv) -> dict[str, Any]:
        """The settings, from the `arguments`, which are None if left out. `survreg` adds its rows' "case_weights"."""
        return {}

    def check(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The clean settings, from those that were read or saved."""
        return {}

    def facts(self, settings: Mapping[str, Any]) -> dict[str, str]:
        """Their lines in a summary."""
        return {}


class Freedom(Settings):
    """The degrees of freedom of Student's t."""

    arguments = ("parms",)

    def read(self, given: Mapping[str, Any], y: Surv) -> dict[str, Any]:
        parms = _DEFAULT_FREEDOM if given["parms"] is None else given["parms"]
        return self.check({"df": parms.get("df") if isinstance(parms, Mapping) else parms})

    def check(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        df = number("parms, the degrees of freedom,", settings["df"])
        if not 2 < df <= _MOST_FREEDOM:
            raise InputError(f"parms, the degrees of freedom, must be above 2 and at most 1e6, not {df:g}")
        return {"df": df}

    def facts(self, settings: Mapping[str, Any]) -> dict[str, str]:
        return {"Degrees of freedom": f"{settings['df']:g}"}


class Breaks(Settings):
    """Where the pieces of a piecewise exponential meet."""

    arguments = ("breaks",)

    def read(self, given: Mapping[str, Any], y: Surv) -> dict[str, Any]:
        breaks = default_breaks(y, weights=given.get("case_weights")) if given["breaks"] is None else given["breaks"]
        return self.check({"breaks": breaks})

    def check(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        breaks = _rising("breaks", settings["breaks"], MOST_BREAKS + 1)
        if len(breaks) and breaks[0] < 0:
            raise InputError(f"breaks must not be negative, but begins with {breaks[0]:g}")
        return {"breaks": _rising("breaks", breaks[breaks > 0], MOST_BREAKS).tolist()}

    def facts(self, settings: Mapping[str, Any]) -> dict[str, str]:
        return {"Breaks": listing([f"{time:.4g}" for time in settings["breaks"]], 12) or "none"}


class Knots(Settings):
    """A spline's knots, and the scale on which it is linear."""

    arguments = ("scale", "k", "knots", "bknots")

    def __init__(self, scales: Sequence[str]) -> None:
        self._scales = scales

    def read(self, given: Mapping[str, Any], y: Surv) -> dict[str, Any]:
        return self.check({"knots": _knots(given, y), "scale": given["scale"] or "hazard"})

    def check(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        knots = _rising("knots", settings["knots"], MOST_KNOTS + 2)
        whole("the number of knots", len(knots), least=2)
        return {"knots": knots.tolist(), "scale": choice("scale", settings["scale"], self._scales)}

    def facts(self, settings: Mapping[str, Any]) -> dict[str, str]:
        times = listing([f"{time:.4g}" for time in np.exp(settings["knots"])], 12)
        return {"Knots": f"at times {times}", "Scale": settings["scale"]}
