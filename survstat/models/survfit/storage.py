"""A survfit as plain values and arrays, and back. docs/survfit.md lists them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import choice, flag, number, whole
from survstat.curves.bands import CONF_TYPES, normal_quantile
from survstat.formula import Design
from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.risk import RiskTable
from survstat.nonparametric.steps import Steps
from survstat.nonparametric.turnbull import IntervalEstimate

if TYPE_CHECKING:
    from survstat.models.survfit.fit import SurvFit

_COUNTS = ("n_risk", "n_censor", "n_event", "n_tied")
_CURVES = ("survival", "variance", "cumhaz", "cumhaz_variance")
_INTERVALS = ("left", "right", "knot")


def encode(fit: SurvFit) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    estimate = fit._estimate
    table = fit._estimate.table
    names = ("conf_int", "conf_type", "stype", "ctype", "robust", "origin", "formula", "terms")
    arrays = {name: getattr(table, name) for name in ("times", "starts", *_COUNTS)}
    arrays |= {name: getattr(estimate, name) for name in _CURVES} | {"records": fit._records}
    if fit._subjects is not None:
        arrays["subjects"] = fit._subjects
    if entered := table.entered:
        arrays |= {"entry_times": entered.times, "entry_starts": entered.starts, "entered": entered.cumhaz}
    if isinstance(estimate, IntervalEstimate):
        arrays |= {name: getattr(estimate, name) for name in _INTERVALS}
        arrays["n_knots"] = np.array([len(matrix) for matrix in estimate.covariances])
        arrays["covariances"] = np.concatenate([matrix.ravel() for matrix in estimate.covariances])
    return {name: getattr(fit, name) for name in names + ("thinned",) * fit.thinned}, arrays


def _require(condition: Any, name: str) -> None:
    if not condition:
        raise ValueError(f"its {name} cannot be right")


def decode(values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
    n_groups = len(design.strata_levels) or 1

    def read(name: str, size: int, least: float = 0, most: float = np.inf) -> np.ndarray:
        array = arrays[name]
        _require(array.shape == (size,) and ((array >= least) & (array <= most)).all(), name)
        return array

    def integers(name: str, size: int, least: int = 1) -> np.ndarray:
        _require(not (read(name, size, least, 2**31) % 1).any(), name)
        return arrays[name].astype(np.intp)

    def axis(prefix: str) -> tuple[np.ndarray, np.ndarray]:
        starts = integers(prefix + "starts", n_groups + 1, 0)
        largest = float(np.finfo(float).max)
        _require(starts[0] == 0 and (np.diff(starts) > 0).all(), prefix + "starts")
        times = read(prefix + "times", starts[-1], -largest, largest)
        _require(np.isin(np.flatnonzero(times[1:] <= times[:-1]) + 1, starts).all(), prefix + "times")
        return times, starts

    times, starts = axis("")
    entered = None
    if "entered" in arrays:
        entry_times, entry_starts = axis("entry_")
        entered = Steps(entry_times, read("entered", len(entry_times)), entry_starts)
    m = len(times)
    table = RiskTable(times, starts, **{name: read(name, m, most=1e300) for name in _COUNTS}, entered=entered)
    curves = {name: read(name, m) for name in _CURVES}
    _require(table.n_risk.all(), "n_risk")
    _require((curves["survival"] <= table.before(curves["survival"], 1)).all(), "survival")
    estimate = Estimate(table, **curves)
    if "covariances" in arrays:
        sizes = integers("n_knots", n_groups)
        flat = read("covariances", sum(size**2 for size in sizes.tolist()), -1e300, 1e300)
        matrices = tuple(m.reshape(k, k) for m, k in zip(np.split(flat, (sizes**2).cumsum()[:-1]), sizes, strict=True))
        left = read("left", m, -np.inf)
        right = read("right", m, -np.inf)
        knot = read("knot", m)
        _require((knot <= sizes[table.groups] - 1).all(), "knot")
        estimate = IntervalEstimate(
            table, **curves, left=left, right=right, knot=knot, covariances=matrices, converged=True
        )
    normal_quantile("conf_int", values["conf_int"])
    return {
        "conf_int": float(values["conf_int"]),
        "conf_type": choice("conf_type", values["conf_type"], (*CONF_TYPES, "none")),
        **{name: whole(name, values[name], least=1, most=2) for name in ("stype", "ctype")},
        "robust": flag("robust", values["robust"]),
        "thinned": flag("thinned", values.get("thinned", False)),
        "origin": number("origin", values["origin"]),
        "_formula": str(values["formula"]),
        "_terms": tuple(map(str, values["terms"])),
        "_estimate": estimate,
        "_records": integers("records", n_groups),
        "_subjects": integers("subjects", n_groups) if "subjects" in arrays else None,
    }
