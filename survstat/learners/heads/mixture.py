"""The head of a mixture of a Weibull part, a log-logistic part and a cured fraction."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from survstat.curves.mixture import CureMixture
from survstat.data.rows import Rows
from survstat.learners.heads.outcomes import time_span
from survstat.learners.heads.parametric import ParametricHead, best_near
from survstat.learners.heads.specs import LossSpec, NetworkLossSpec
from survstat.models.survreg.families import FAMILIES, Entry, Guess, entry_of
from survstat.models.survreg.start import typical_times
from survstat.results.saving import Reader, require

_NAMES = (
    *(f"{part} {name}" for part in ("Weibull", "log-logistic") for name in ("location", "Log(scale)")),
    *(f"Log({part} share / cured)" for part in ("Weibull", "log-logistic")),
)
_REACH = 3.0  # of the start from its first guess: further off, a part has collapsed and could not learn
_LEAST_SD = 0.1  # of log time in that guess, for events that are all at one time


def log_cured(theta: np.ndarray) -> np.ndarray:
    """The log of the share that never has the event."""
    return _distribution().log_cured(theta)


def _guess(guess: Guess) -> list[float]:
    """Parts that both have about the mean and deviation of the log times, and a cured share of about a sixth."""
    centre = guess.centre
    sd = guess.sd
    return [centre + sd / 2, np.log(0.8 * sd), centre, np.log(0.6 * sd), 1, 1]


@cache
def _distribution() -> CureMixture:
    parts = [entry_of(dist, {}).distribution for dist in ("weibull", "loglogistic")]
    return replace(CureMixture.of(parts, sign=1), recipe=(_distribution, ()))


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureHead(ParametricHead):
    """The scores are each part's location and log scale, as in `survreg`, then the log odds of each against cure."""

    kind: ClassVar[str] = "mixture"
    takes: ClassVar[frozenset[str]] = FAMILIES["weibull"].takes - {"offset"}
    specs: ClassVar[tuple[LossSpec, ...]] = (NetworkLossSpec("mixture", "", shared_shape=False),)

    dist: str = "mixture"
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def make(cls, name: str, rows: Rows, **options: Any) -> Self:
        horizon, last = time_span(rows)
        return cls(horizon=horizon, last_time=last)

    @property
    def entry(self) -> Entry:  # type: ignore[override]
        return Entry("Cure mixture", _distribution(), _NAMES, _guess, {}, None, -1)

    def start(self, rows: Rows) -> np.ndarray:
        logs = np.log(typical_times(rows.y, positive=True)[rows.y.event])
        guess = _guess(Guess(logs.mean(), max(logs.std(), _LEAST_SD), 0))
        return best_near(self.loss(rows), np.array(guess), _REACH, rows)

    def units(self, rows: Rows, start: np.ndarray) -> np.ndarray:
        return np.array([np.exp(start[[1, 3]]).max(), 0.5] * 2 + [1, 1])

    def _check_saved(self, file: Reader) -> None:
        require(self.dist == "mixture" and self.settings == {}, "its family's settings are not valid")
