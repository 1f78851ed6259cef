"""What a saved parametric fit must satisfy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from survstat.models.survreg.families import CURE, FAMILIES
from survstat.models.survreg.layout import lay_out
from survstat.models.survreg.options import check_anc
from survstat.results.saving import Reader, require

if TYPE_CHECKING:
    from survstat.models.survreg.fit import SurvregFit

LEAST_SCALE = 1e-300  # that a file may have, so that its logarithm is finite


def checked_settings(raw: Any, file: Reader) -> dict[str, Any]:
    return FAMILIES[file["dist"]].settings.check(raw)


def check_saved(fit: SurvregFit) -> None:
    entry = fit._entry
    check_anc(fit.dist, entry.uncured or entry, fit.design.extra, fit._fixed_scale)
    require(fit._fixed_scale is None or entry.classic, "its family has no scale to fix")
    require(CURE not in list(fit.design.extra)[:-1], "its cured fraction is out of place")
    require(fit._span[0] < fit._span[1], "its span of times makes no sense")
    names = lay_out(entry, fit.design, fit._fixed_scale, None)[1]
    require(tuple(names) == fit._names, "its coefficients do not match its family and formula")
