"""survreg's arguments, and the settings that its families take from them and from the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from survstat.arguments import choice, number, numbers, whole
from survstat.errors import InputError
from survstat.models.parametric.families import ARGUMENTS, FAMILIES, SPLINE_SCALES, Entry
from survstat.response import Surv

MOST_BREAKS = 100
MOST_KNOTS = 20
_SYNONYMS = {"loggaussian": "lognormal", "lnorm": "lognormal", "llogis": "loglogistic", "exp": "exponential"}


def read_dist(given: Mapping[str, Any]) -> str:
    dist = given["dist"]
    dist = choice("dist", _SYNONYMS.get(dist, dist) if isinstance(dist, str) else dist, list(FAMILIES))
    for name in ARGUMENTS:
        if name != "scale" and given[name] is not None and name not in FAMILIES[dist].arguments:
            owners = " or ".join(repr(other) for other, family in FAMILIES.items() if name in family.arguments)
            raise InputError(f"{name} is for dist={owners}, not {dist!r}")
    return dist


def read_scale(dist: str, scale: Any) -> float | None:
    """The fixed scale of one of R's families, if it has one. As in R, 0 means that it is estimated."""
    if dist == "spline":
        return None
    value, fixed = 0 if scale is None else number("scale", scale, least=0), FAMILIES[dist].fixed_scale
    if value and "scale" not in FAMILIES[dist].arguments:
        raise InputError(f"dist={dist!r} has no scale to fix")
    if value and fixed and value != fixed:
        raise InputError(f"dist={dist!r} has its scale fixed at {fixed:g}; for another, use 'weibull'")
    return fixed or value or None


def read_anc(anc: Any) -> dict[str, str]:
    if anc is not None and not (isinstance(anc, Mapping) and all(isinstance(v, str) for v in (*anc, *anc.values()))):
        raise InputError("anc must be a dict from parameters to formulas, such as {'shape': '~ sex'}")
    return dict(anc or {})


def check_anc(dist: str, entry: Entry, anc: Mapping[str, Any], scale: float | None) -> None:
    if anc and scale is not None:
        raise InputError(f"anc needs a parameter to act on, but the scale is fixed at {scale:g}")
    for name in anc:
        if name not in entry.ancillary:
            raise InputError(
                f"anc names {name!r}, but dist={dist!r} takes {', '.join(map(repr, entry.ancillary)) or 'nothing'} "
                f"there; the main formula acts on {entry.names[0]}"
            )
    if len({entry.ancillary[name][0] for name in anc}) < len(anc):
        raise InputError(f"anc has {' and '.join(map(repr, anc))}, which are one parameter of dist={dist!r}")


def _event_times(y: Surv) -> np.ndarray:
    """As flexsurv places knots: the exact times and the middles of intervals, or failing those, the upper bounds."""
    bounded = np.isfinite(y.lower) & np.isfinite(y.upper)
    times = (y.lower[bounded] + y.upper[bounded]) / 2
    return times if len(times) and times.min() < times.max() else y.upper[y.event]


def _rising(name: str, values: Any, most: int) -> np.ndarray:
    array = np.atleast_1d(numbers(name, values, durations=name == "breaks"))
    if array.ndim > 1 or len(array) > most or (np.diff(array) <= 0).any():
        raise InputError(f"{name} must be a rising list of at most {most} values")
    return array


def default_breaks(y: Surv, pieces: int | None = None) -> np.ndarray:
    times = _event_times(y)
    pieces = pieces or int(np.clip(round(np.count_nonzero(y.event) ** (1 / 3)), 2, 10))
    breaks = np.unique(np.quantile(times, np.arange(1, pieces) / pieces, method="inverted_cdf"))
    if (y.event & (y.lower < y.upper)).any():
        # Nothing tells apart the hazards of two pieces between the same pair of visits, so breaks move to visits.
        ends = np.unique(np.r_[y.lower, y.upper])
        ends = ends[np.isfinite(ends)]
        breaks = np.unique(ends[np.searchsorted(ends, breaks).clip(max=len(ends) - 1)])
    # The last piece needs an event, and a row that is known to have outlived its start.
    return breaks[(breaks > 0) & (breaks < times.max()) & (breaks < y.lower.max())]


def _knots(given: Mapping[str, Any], y: Surv) -> np.ndarray:
    times = np.log(_event_times(y))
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


def read_settings(dist: str, given: Mapping[str, Any], y: Surv) -> dict[str, Any]:
    """What `entry_of` needs, as plain data."""
    settings: dict[str, Any] = {}
    if dist == "t":
        parms = 4 if given["parms"] is None else given["parms"]
        settings = {"df": parms.get("df") if isinstance(parms, Mapping) else parms}
    elif dist == "piecewise":
        settings = {"breaks": default_breaks(y) if given["breaks"] is None else given["breaks"]}
    elif dist == "spline":
        settings = {"knots": _knots(given, y), "scale": given["scale"] or "hazard"}
    return check_settings(dist, settings)


def check_settings(dist: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    if dist == "t":
        df = number("parms, the degrees of freedom,", settings["df"])
        if not 2 < df <= 1e6:
            raise InputError(f"parms, the degrees of freedom, must be above 2 and at most 1e6, not {df:g}")
        return {"df": df}
    if dist == "piecewise":
        breaks = _rising("breaks", settings["breaks"], MOST_BREAKS + 1)
        if len(breaks) and breaks[0] < 0:
            raise InputError(f"breaks must not be negative, but begins with {breaks[0]:g}")
        return {"breaks": _rising("breaks", breaks[breaks > 0], MOST_BREAKS).tolist()}
    if dist == "spline":
        knots = _rising("knots", settings["knots"], MOST_KNOTS + 2)
        whole("the number of knots", len(knots), least=2)
        return {"knots": knots.tolist(), "scale": choice("scale", settings["scale"], list(SPLINE_SCALES))}
    return {}
