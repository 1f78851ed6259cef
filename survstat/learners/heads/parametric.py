"""Heads whose scores are the parameters of a distribution."""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import optimize

from survstat._util.arguments import choice
from survstat._util.errors import InputError
from survstat.curves.parametric import ParametricCurves
from survstat.data.rows import Rows
from survstat.learners.heads.base import LEAST_TIME, Loss, LossHead, mean_incidence
from survstat.learners.heads.boosted_scores import BIN_PRIOR, DEGREE, BoostedScores, polynomials
from survstat.learners.heads.outcomes import case_weights, time_span
from survstat.learners.heads.specs import BoostingLossSpec, LossSpec, NetworkLossSpec
from survstat.learners.heads.time_bins import piecewise_breaks
from survstat.models.survreg.families import ARGUMENTS, FAMILIES, Entry, entry_of
from survstat.models.survreg.problem import fit_constants, loss_of
from survstat.models.survreg.start import typical_times
from survstat.results.codecs import Number
from survstat.results.saving import Reader, require, saved

_GRID = 201  # times at which curves are shown by default
_UNSEEN = 30.0  # off a log hazard, which leaves none to speak of
# A start need only be near the covariate-free fit.
_START_GRADIENT = 1e-3
_START_MAXIT = 30
_SUFFIX = "-distribution"  # on survreg's "logistic", a name that networks use for hazards


def family_spec(dist: str) -> NetworkLossSpec:
    """A family as a network's loss. Its entry has its title."""
    family = FAMILIES[dist]
    name = dist + _SUFFIX if dist == "logistic" else dist
    return NetworkLossSpec(name, "", options=family.settings.arguments, takes=family.takes, regression=True)


def best_near(loss: Loss, guess: np.ndarray, reach: float, rows: Rows) -> np.ndarray:
    """Scores within `reach` of a guess that fit well without covariates."""
    n = len(rows.y)
    total = case_weights(rows).sum()

    def objective(move: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss((guess + move)[:, None].repeat(n, axis=1))
        return value / total, gradient.sum(axis=1) / total

    # The gradient alone ends the search, since the value moves with the unit of time.
    bounds = [(-reach, reach)] * len(guess)
    found = optimize.fmin_l_bfgs_b(
        objective, np.zeros(len(guess)), bounds=bounds, factr=0, pgtol=_START_GRADIENT, maxiter=_START_MAXIT
    )
    return guess + found[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class ParametricHead(LossHead):
    """The scores are the free parameters of one of `survreg`'s families, as `entry.names` lists them."""

    kind: ClassVar[str] = "parametric"
    specs: ClassVar[tuple[LossSpec, ...]] = (
        *map(family_spec, FAMILIES),
        *(
            BoostingLossSpec(dist, f"{title} likelihood", "log time ratios", takes=FAMILIES[dist].takes)
            for dist, title in (("weibull", "Weibull"), ("lognormal", "log-normal"), ("loglogistic", "log-logistic"))
        ),
    )

    dist: str
    settings: dict[str, Any]
    horizon: float = field(metadata=saved(Number(least=LEAST_TIME)))  # up to which risks are judged
    last_time: float = field(metadata=saved(Number(least=LEAST_TIME)))

    @classmethod
    def of(cls, rows: Rows, dist: str, **given: Any) -> Self:
        """`given` has the family's arguments of `survreg`: `parms`, `breaks`, `k`, `knots`, `bknots` or `scale`."""
        given = dict.fromkeys(ARGUMENTS) | given
        horizon, last = time_span(rows)
        return cls(dist=dist, settings=FAMILIES[dist].settings.read(given, rows.y), horizon=horizon, last_time=last)

    @classmethod
    def make(cls, name: str, rows: Rows, **options: Any) -> Self:
        return cls.of(rows, name.removesuffix(_SUFFIX), **options)

    @classmethod
    def boosted_scores(cls, name: str, rows: Rows, **options: Any) -> BoostedScores:
        """For a location and a log scale."""
        y = rows.y
        if y.lower.max() == y.upper.min() and (y.lower == y.upper).any():
            raise InputError(
                f"survboost with loss={name!r} cannot estimate a scale, since the events are all at one time, "
                "which no row outlasts"
            )
        head = cls.make(name, rows, **options)
        start = head.start(rows)
        scale = math.exp(start[1])
        return BoostedScores(head, start, np.array([[scale], [0]]), np.zeros(1, int), np.diag([scale, 1]))

    @cached_property
    def entry(self) -> Entry:
        return entry_of(self.dist, self.settings)

    def __getstate__(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @property
    def _fixed_scale(self) -> float | None:
        return FAMILIES[self.dist].fixed_scale if self.dist in FAMILIES else None  # a mixture is not one of them

    @property
    def size(self) -> int:
        count = len(self.entry.names)
        return count if self._fixed_scale is None else count - 1

    def parameters(self, scores: np.ndarray) -> np.ndarray:
        """The family's own parameters x rows."""
        fixed = self._fixed_scale
        if fixed is None:
            return scores
        return np.array([scores[0], np.full(scores.shape[1], np.log(fixed))])

    def _to_scores(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient in the scores, from that in the parameters."""
        return gradient[: self.size]

    def loss(self, rows: Rows) -> Loss:
        kernel = loss_of(self.entry, rows.y, rows.weights)

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = kernel.evaluate(self.parameters(scores))
            return value, self._to_scores(gradient)

        return evaluate

    def start(self, rows: Rows) -> np.ndarray:
        base = self.parameters(np.zeros((self.size, 1)))[:, 0]
        return fit_constants(self.entry, rows.y, rows.weights, base, self.size)

    def units(self, rows: Rows, start: np.ndarray) -> np.ndarray:
        """1 / the root of the information that an event has about each score."""
        kernel = loss_of(self.entry, rows.y, rows.weights)
        slopes = kernel.rows(self.parameters(start[:, None].repeat(len(rows.y), axis=1)))[1][: self.size]
        information = (slopes**2 / kernel.weights).sum(axis=1) / kernel.weights[rows.y.event].sum()
        return np.where((information > 0) & np.isfinite(information), information, 1) ** -0.5

    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> ParametricCurves:
        times = np.union1d(np.linspace(0, self.last_time, _GRID), self.entry.bends)
        return ParametricCurves(index, times, self.entry.distribution, self.parameters(scores))

    def risk(self, scores: np.ndarray) -> np.ndarray:
        return mean_incidence(self.curves(scores, pd.RangeIndex(scores.shape[1])), self.horizon)

    def _check_saved(self, file: Reader) -> None:
        settings = FAMILIES[choice("dist", self.dist, list(FAMILIES))].settings
        require(settings.check(self.settings) == self.settings, "its family's settings are not valid")
        entry_of(self.dist, self.settings)  # which refuses settings that make no family


@dataclass(frozen=True, eq=False, kw_only=True)
class PiecewiseHead(ParametricHead):
    """The scores are the log hazards of the pieces."""

    kind: ClassVar[str] = "piecewise"
    takes: ClassVar[frozenset[str]] = FAMILIES["piecewise"].takes - {"offset"}
    specs: ClassVar[tuple[LossSpec, ...]] = (
        BoostingLossSpec(
            "piecewise",
            "piecewise exponential likelihood",
            "log hazard ratios",
            options=("breaks", "time_degree"),
            takes=takes | {"offset"},
        ),
        NetworkLossSpec("piecewise", "", options=("breaks",), smoothing=True),
    )

    @classmethod
    def boosted_scores(
        cls, name: str, rows: Rows, breaks: np.ndarray | None = None, time_degree: int = DEGREE, **options: Any
    ) -> BoostedScores:
        y = rows.y
        first = 0.0 if rows.y.entry is None else rows.y.entry.min()
        if breaks is None:
            breaks = piecewise_breaks(y, rows.weights)
        head = cls.make(name, rows, breaks=breaks, **options)
        start = head.start(rows)
        start[: np.count_nonzero(breaks <= first)] -= _UNSEEN  # as in Cox's curves, no hazard before any entry
        times = typical_times(y, positive=True)[y.event]
        events = np.bincount(head.entry.bends.searchsorted(times), case_weights(rows)[y.event], head.size)
        basis = polynomials(events, time_degree)
        return BoostedScores(head, start, basis, np.arange(basis.shape[1]), np.eye(head.size), prior=BIN_PRIOR)

    @property
    def breaks(self) -> np.ndarray:
        return self.entry.bends.copy()

    @property
    def runs(self) -> np.ndarray:
        return np.arange(self.size)[None]

    def parameters(self, scores: np.ndarray) -> np.ndarray:
        theta = scores - scores[0]
        theta[0] = scores[0]
        return theta

    def _to_scores(self, gradient: np.ndarray) -> np.ndarray:
        gradient[0] -= gradient[1:].sum(axis=0)
        return gradient

    def start(self, rows: Rows) -> np.ndarray:
        """Events over exposure, with an interval's event at its middle. A piece with no event is given half of one."""
        y = rows.y
        weights = case_weights(rows)
        breaks = self.entry.bends
        ends = typical_times(y, positive=True)
        entries = np.zeros(1) if y.entry is None else y.entry
        events = np.bincount(breaks.searchsorted(ends), weights * y.event, self.size)
        exposure = np.array(
            [weights @ (ends.clip(a, b) - entries.clip(a, b)).clip(0) for a, b in pairwise([0, *breaks, np.inf])]
        )
        overall = events.sum() / (exposure.sum() or self.last_time)
        half = weights.mean() / 2
        own = (events > 0) & (exposure > 0)
        return np.log(np.where(own, events, events + half) / np.where(own, exposure, exposure + half / overall))

    def units(self, rows: Rows, start: np.ndarray) -> np.ndarray:
        return np.ones(self.size)
