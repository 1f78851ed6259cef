"""How the estimate of a survfit or an mcf is saved. The manual's page on the saved format lists the arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from survstat.nonparametric.aalen_johansen import StateEstimate
from survstat.nonparametric.chain import states_of
from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.recurrence import MeanEstimate
from survstat.nonparametric.risk import RiskTable
from survstat.nonparametric.steps import Steps
from survstat.nonparametric.turnbull import IntervalEstimate
from survstat.results.codecs import Array, Converted, Derived, ListOf, Part, Text, require_order_within, require_starts
from survstat.results.saving import Codec, Reader, SavedField, Writer, require

_LARGEST = 1e300  # of a count or a covariance, so that sums of them stay finite
_LARGEST_COUNT = 2**31  # of a group's knots, so that its square is still an integer

GROUP_SIZES = Array("strata", least=1, dtype=np.intp)
ENTERING = Array(None, "entries", least=0, most=_LARGEST, empty=False)
TRANSITIONS = Array(None, None, least=0, dtype=np.intp)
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
    n_states = len(estimate.states)
    causes = file.design.status_coding.levels[1:]
    require(estimate.states[n_states - len(causes) :] == causes, "its states do not end with those of its response")
    require(len(estimate.initial_variance) == n_states + (not estimate.is_competing), "its errors have the wrong shape")
    require((estimate.errors[:2] >= 0).all(), "its errors have a negative variance")
    for probabilities in (estimate.pstate, estimate.initial):
        require(np.allclose(probabilities.sum(axis=0), 1), "its states' probabilities do not add up to 1")
    require(np.isin(estimate.pairs[0], estimate.occupied).all(), "its transitions leave a state that nobody is in")
    require((estimate.entered is None) == (estimate.table.entered is None), "its entries do not match their times")


def _check_means(estimate: MeanEstimate, file: Reader) -> None:
    table = estimate.table
    require(table.n_risk.all(), "its n_risk has a step with nobody at risk")
    require(table.entered is not None, "it has no times of entry")
    require_order_within("means", estimate.mean, table.starts, "not falling")


def _entered(file: Reader) -> np.ndarray | None:
    entered = file["table"].entered
    return None if entered is None else entered.cumhaz[None]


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
# Competing risks need few arrays, since there is one state to start in and to be at risk in.
_COMPETING: dict[str, Codec] = {
    "events": Array("causes", "steps", least=0),
    "pstate": Array("causes + 1", "steps", least=0),
    "errors": Array(3, "causes + 1", "steps"),
    "states": Derived(lambda file: states_of(file.design.status_coding.levels[1:])),
    "absorbing": Derived(lambda file: np.arange(len(file["states"])) > 0),
    "occupied": Derived(lambda file: np.zeros(1, dtype=np.intp)),
    "at_risk": Derived(lambda file: file["table"].n_risk[None]),
    "censored": Derived(lambda file: file["table"].n_censor[None]),
    "entered": Derived(_entered),
    "pairs": Derived(lambda file: np.array([(0, k) for k in range(1, len(file["states"]))]).T),
    "initial": Derived(lambda file: np.outer(~file["absorbing"], np.ones(file["table"].n_groups))),
    "initial_variance": Derived(lambda file: np.zeros(file["initial"].shape)),
}
_STATES: dict[str, Codec | SavedField] = {
    "states": ListOf(Text(), "states"),
    "absorbing": Array("states", dtype=bool),
    "occupied": Array("occupied", least=0, most="states - 1", dtype=np.intp, order="rising", empty=False),
    "at_risk": Array("occupied", "steps", least=0, most=_LARGEST),
    "censored": Array("occupied", "steps", least=0, most=_LARGEST),
    "entered": SavedField(Array("occupied", "entries", least=0, most=_LARGEST), "entered_states", absent=None),
    "pairs": Array(2, "transitions", least=0, most="states - 1", dtype=np.intp),
    "events": Array("transitions", "steps", least=0, most=_LARGEST),
    "initial": Array("states", "strata", least=0, most=1),
    "pstate": Array("states", "steps", least=0),
    "errors": Array(3, "curves", "steps"),
    "initial_variance": Array("curves", "strata", least=0),
}
_MEANS = {"table": _CURVES["table"], **dict.fromkeys(("recurrent", "terminal", "mean", "variance"), _COUNT)}
MEANS = Part(MeanEstimate, _MEANS, check=_check_means)
_KAPLAN_MEIER = Part(Estimate, _CURVES, check=_check_curves)
_TURNBULL = Part(IntervalEstimate, _CURVES | _INTERVALS, check=_check_intervals)
_COMPETING_RISKS = Part(StateEstimate, _CURVES | _COMPETING, check=_check_states)
_MULTI_STATE = Part(StateEstimate, {**_CURVES, **_STATES}, check=_check_states)


class KaplanMeierOrTurnbull(Codec):
    """The estimate of a `SurvFit`. Only Turnbull's has covariances."""

    def write(self, file: Writer, key: str, value: Estimate) -> None:
        part = _TURNBULL if isinstance(value, IntervalEstimate) else _KAPLAN_MEIER
        part.write(file, key, value)

    def read(self, file: Reader, key: str) -> Estimate:
        part = _TURNBULL if file.has_array("covariances") else _KAPLAN_MEIER
        return part.read(file, key)


def is_plain(estimate: StateEstimate) -> bool:
    """Whether these are competing risks whose first state has the usual name, as the first format holds them."""
    return estimate.is_competing and estimate.states == states_of(estimate.states[1:])


class AalenJohansen(Codec):
    """The estimate of an `AalenJohansenFit`. Only that of a multi-state model names its states."""

    def write(self, file: Writer, key: str, value: StateEstimate) -> None:
        part = _COMPETING_RISKS if is_plain(value) else _MULTI_STATE
        part.write(file, key, value)

    def read(self, file: Reader, key: str) -> StateEstimate:
        part = _MULTI_STATE if "states" in file.values else _COMPETING_RISKS
        return part.read(file, key)
