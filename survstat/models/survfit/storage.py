"""How the estimate of a survfit is saved. The manual's page on the saved format lists the arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from survstat.nonparametric.aalen_johansen import StateEstimate
from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.risk import RiskTable
from survstat.nonparametric.steps import Steps
from survstat.nonparametric.turnbull import IntervalEstimate
from survstat.results.codecs import Array, Converted, Derived, Part, require_order_within, require_starts
from survstat.results.saving import Codec, Reader, SavedField, Writer, require

_LARGEST = 1e300  # of a count or a covariance, so that sums of them stay finite
_LARGEST_COUNT = 2**31  # of a group's knots, so that its square is still an integer

GROUP_SIZES = Array("strata", least=1, dtype=np.intp)
_STARTS = Array("strata + 1", least=0, dtype=np.intp)
_COUNT = Array("steps", least=0, most=_LARGEST)
_CURVE = Array("steps", least=0, infinite=True)


def _check_times(steps: Steps | RiskTable, file: Reader) -> None:
    require_starts("starts", steps.starts, len(steps.times))
    require_order_within("times", steps.times, steps.starts, "rising")


def _check_curves(estimate: Estimate, file: Reader) -> None:
    table = estimate.table
    require(table.n_risk.all(), "its n_risk has a step with nobody at risk")
    require((estimate.survival <= table.before(estimate.survival, 1)).all(), "its survival rises")


def _check_intervals(estimate: IntervalEstimate, file: Reader) -> None:
    _check_curves(estimate, file)
    n_knots = np.array([len(matrix) for matrix in estimate.covariances])
    require((estimate.knot <= n_knots[estimate.table.groups] - 1).all(), "its knot is past the last")


def _check_states(estimate: StateEstimate, file: Reader) -> None:
    _check_curves(estimate, file)
    require((estimate.errors[:2] >= 0).all(), "its errors have a negative variance")
    require(np.allclose(estimate.pstate.sum(axis=0), 1), "its states' probabilities do not add up to 1")


class _Flattened(NamedTuple):
    """A square matrix for each group, end to end."""

    n_knots: np.ndarray
    covariances: np.ndarray


def _flatten(matrices: tuple[np.ndarray, ...]) -> _Flattened:
    return _Flattened(np.array([len(matrix) for matrix in matrices]), np.concatenate([m.ravel() for m in matrices]))


def _unflatten(flat: _Flattened, file: Reader) -> tuple[np.ndarray, ...]:
    sizes = flat.n_knots.tolist()
    require(sum(size**2 for size in sizes) == len(flat.covariances), "its covariances do not match its n_knots")
    parts = np.split(flat.covariances, (flat.n_knots**2).cumsum()[:-1])
    return tuple(part.reshape(size, size) for part, size in zip(parts, sizes, strict=True))


_ENTERED = {
    "starts": SavedField(_STARTS, "entry_starts"),
    "times": SavedField(Array("entries"), "entry_times"),
    "cumhaz": SavedField(Array("entries", least=0, infinite=True), "entered"),
}
_TABLE: dict[str, Codec | SavedField] = {
    "times": Array("steps"),
    "starts": _STARTS,
    "n_risk": _COUNT,
    "n_censor": _COUNT,
    "n_event": _COUNT,
    "n_tied": _COUNT,
    "entered": SavedField(Part(Steps, _ENTERED, check=_check_times), absent=None),
}
_CURVES: dict[str, Codec] = {
    "table": Part(RiskTable, _TABLE, check=_check_times),
    "survival": _CURVE,
    "variance": _CURVE,
    "cumhaz": _CURVE,
    "cumhaz_variance": _CURVE,
}
_FLATTENED = {
    "n_knots": Array("strata", least=1, most=_LARGEST_COUNT, dtype=np.intp),
    "covariances": Array(None, least=-_LARGEST, most=_LARGEST),
}
_INTERVALS: dict[str, Codec] = {
    "left": Array("steps", infinite=True),
    "right": Array("steps", infinite=True),
    "knot": Array("steps", least=0),
    "covariances": Converted(Part(_Flattened, _FLATTENED), _flatten, _unflatten),
    "converged": Derived(lambda file: True),  # the fit has its own
}
_STATES: dict[str, Codec] = {
    "causes": Derived(lambda file: file.design.status_coding.levels[1:]),
    "events": Array("causes", "steps", least=0),
    "pstate": Array("causes + 1", "steps", least=0),
    "errors": Array(3, "causes + 1", "steps"),
}
_KAPLAN_MEIER = Part(Estimate, _CURVES, check=_check_curves)
_TURNBULL = Part(IntervalEstimate, _CURVES | _INTERVALS, check=_check_intervals)
AALEN_JOHANSEN = Part(StateEstimate, _CURVES | _STATES, check=_check_states)


class KaplanMeierOrTurnbull(Codec):
    """The estimate of a `SurvFit`. Only Turnbull's has covariances."""

    def write(self, file: Writer, key: str, value: Estimate) -> None:
        part = _TURNBULL if isinstance(value, IntervalEstimate) else _KAPLAN_MEIER
        part.write(file, key, value)

    def read(self, file: Reader, key: str) -> Estimate:
        part = _TURNBULL if file.has_array("covariances") else _KAPLAN_MEIER
        return part.read(file, key)
