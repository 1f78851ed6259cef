"""survreg's arguments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from survstat._util.arguments import choice, number
from survstat._util.errors import InputError
from survstat.models.survreg.families import CURE, FAMILIES, Entry

_SYNONYMS = {"loggaussian": "lognormal", "lnorm": "lognormal", "llogis": "loglogistic", "exp": "exponential"}


class SurvregOptions(NamedTuple):
    """The checked arguments of `survreg`, but for those that choose its rows."""

    dist: str
    family_arguments: dict[str, Any]  # by name, as `Settings.read` takes them
    fixed_scale: float | None
    excess: bool  # whether there is a background hazard
    robust: bool | None
    init: np.ndarray | None
    maxit: int


def read_dist(dist: object) -> str:
    return choice("dist", _SYNONYMS.get(dist, dist) if isinstance(dist, str) else dist, list(FAMILIES))


def check_family_arguments(dist: str, given: Mapping[str, Any]) -> None:
    """Refuse an argument that is for another family. `read_scale` sees to `scale`."""
    for name, value in given.items():
        if name != "scale" and value is not None and name not in FAMILIES[dist].arguments:
            owners = " or ".join(repr(other) for other, family in FAMILIES.items() if name in family.arguments)
            raise InputError(f"{name} is for dist={owners}, not {dist!r}")


def read_scale(dist: str, scale: Any) -> float | None:
    """The fixed scale of one of R's families, if it has one. As in R, 0 means that it is estimated."""
    if "scale" in FAMILIES[dist].settings.arguments:  # it means something else there
        return None
    value = 0 if scale is None else number("scale", scale, least=0)
    fixed = FAMILIES[dist].fixed_scale
    if value and not FAMILIES[dist].scalable:
        raise InputError(f"dist={dist!r} has no scale to fix")
    if value and fixed and value != fixed:
        raise InputError(f"dist={dist!r} has its scale fixed at {fixed:g}; for another, use 'weibull'")
    return fixed or value or None


def read_formulas(anc: Any, cure: Any) -> dict[str, str]:
    """The formulas of the other parameters, by name."""
    if anc is not None and not (isinstance(anc, Mapping) and all(isinstance(v, str) for v in (*anc, *anc.values()))):
        raise InputError("anc must be a dict from parameters to formulas, such as {'shape': '~ sex'}")
    if anc and CURE in anc:
        raise InputError(f"anc is for the family's own parameters: give cure={anc[CURE]!r}")
    if cure is None:
        return dict(anc or {})
    if not isinstance(cure, str):
        raise InputError("cure must be a formula, such as '~ 1' for one cured fraction, or '~ arm' for one in each arm")
    return {**(anc or {}), CURE: cure}


def check_anc(dist: str, entry: Entry, formulas: Mapping[str, Any], scale: float | None) -> None:
    anc = [name for name in formulas if name != CURE]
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
