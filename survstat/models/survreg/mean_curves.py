"""The mean curve of a group under each of several fits. See "Comparing families" in docs/methods/parametric.md."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from survstat.curves.all_cause import Background, quadrature
from survstat.losses.parametric.family import Kind
from survstat.models.survreg.fit import SurvregFit
from survstat.models.survreg.groups import Group

_ROWS = 2000  # taken at once
_AT = (Kind.SURVIVAL, Kind.DENSITY)


class Area(NamedTuple):
    """What a group's mean curve comes to by a horizon, under one fit."""

    rmst: float
    gradient: np.ndarray  # of that, in the fit's coefficients
    median: float  # NaN if it lies past the horizon


class _Block(NamedTuple):
    """Rows that stand for all those with the same parameters in every fit. The arrays are times x those rows."""

    rows: np.ndarray
    shares: np.ndarray  # of the group: their weight, times their chance of escaping the background
    dying: np.ndarray  # the same, times the background's hazard


class MeanCurves:
    """A group's weighted mean curve under each of some `fits` of the same rows, given survival to its first entry."""

    def __init__(self, fits: Sequence[SurvregFit], group: Group, background: Background | None) -> None:
        self.group = group
        self.start = max(group.entry or 0, 0)
        self._fits = fits
        self._background = background
        self._layouts = [fit._layout(fit._rows("comparing")).take(group.members) for fit in fits]
        self._thetas = [
            layout.scores(np.nan_to_num(fit._parameters)) for fit, layout in zip(fits, self._layouts, strict=True)
        ]

    @property
    def is_mixed(self) -> bool:
        """Whether the group's rows have different curves, by their covariates or their background."""
        return self._background is not None or any(np.ptp(theta, axis=1).any() for theta in self._thetas)

    def _blocks(self, times: np.ndarray) -> Iterator[_Block]:
        weights = self.group.weights / self.group.weights.sum()
        for first in range(0, len(weights), _ROWS):
            some = slice(first, first + _ROWS)
            parameters = np.vstack([theta[:, some] for theta in self._thetas])
            order = np.lexsort(parameters)
            firsts = np.flatnonzero(np.r_[True, np.diff(parameters[:, order]).any(axis=0)])
            shares = weights[some][order][None]
            dying = 0 * shares
            if self._background is not None:
                background = self._background.take(self.group.members[some][order])
                spent = background.cumhaz(np.r_[self.start, times][:, None])
                shares = shares * np.exp(spent[0] - spent[1:])
                dying = shares * background.hazard(times[:, None])
            yield _Block(first + order[firsts], *(np.add.reduceat(each, firsts, axis=1) for each in (shares, dying)))

    def _logs(self, k: int, kind: Kind, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Fit k's log survival or density, given survival to the start."""
        distribution = self._fits[k]._entry.distribution
        theta = self._thetas[k][:, rows]
        at_start = distribution.logs(Kind.SURVIVAL, np.full((1, 1), self.start), theta)
        return distribution.logs(kind, times[:, None], theta) - at_start

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The survival and the hazard, each as fits x times."""
        times = times.clip(self.start)
        survival, density = np.zeros((2, len(self._fits), len(times)))
        with np.errstate(all="ignore"):
            for block in self._blocks(times):
                for k in range(len(self._fits)):
                    alive, failing = (np.exp(self._logs(k, kind, times, block.rows)) for kind in _AT)
                    survival[k] += (block.shares * alive).sum(axis=1)
                    density[k] += (block.shares * failing + block.dying * alive).sum(axis=1)
            return survival, density / survival

    def areas(self, horizon: float) -> list[Area]:
        bends = np.concatenate([fit._entry.bends for fit in self._fits])
        bends = bends[bends > self.start]
        nodes, weights = quadrature(np.array([self.start]), np.array([horizon]), bends[:, None])
        times, place = np.unique(np.append(nodes, horizon), return_inverse=True)
        weights = np.bincount(place, np.append(weights, 0))
        survival = np.zeros((len(self._fits), len(times)))
        gradients = [np.zeros(layout.size) for layout in self._layouts]
        for block in self._blocks(times):
            for k, layout in enumerate(self._layouts):
                logs, slopes = self._with_slopes(k, times, block.rows)
                alive = block.shares * np.exp(logs)
                survival[k] += alive.sum(axis=1)
                by_row = weights @ (alive * np.where(alive > 0, slopes, 0))
                gradients[k] += layout.take(block.rows).gradient(by_row)
        return [
            Area(self.start + float(weights @ curve), gradient, _median(times, curve))
            for curve, gradient in zip(survival, gradients, strict=True)
        ]

    def _with_slopes(self, k: int, times: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit k's log survival given the start, and its derivatives, as parameters x times x rows."""
        distribution = self._fits[k]._entry.distribution
        inner = distribution.inner(np.r_[self.start, times][:, None])
        logs = distribution.evaluate(Kind.SURVIVAL, inner, self._thetas[k][:, rows], gradient=True)
        logs = logs[:, 1:] - logs[:, :1] if self.start else logs[:, 1:]
        return logs[0], logs[1:]


def _median(times: np.ndarray, survival: np.ndarray) -> float:
    """Interpolated between times that are a few percent apart."""
    crossings = PchipInterpolator(times, survival, extrapolate=False).solve(0.5)
    return float(crossings[0]) if len(crossings) else np.nan
