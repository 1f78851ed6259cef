"""What is averaged: risks by some times, and restricted means, of any event or of each cause."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from survstat.curves import SurvivalCurves
from survstat.curves.arguments import cause_position
from survstat.curves.deviations import AREA_PARTS, note
from survstat.curves.occupancy import OccupancyCurves

Reader = Callable[[SurvivalCurves], np.ndarray]  # gives quantities x rows

ROUGH_POINTS = 32  # of an integral that only slopes are taken from: a standard error is then right to about 0.2%
_MOST_STEPS = 20_000  # of a curve whose area is exact: that costs the steps times some hundreds for each block of rows


def spread(times: np.ndarray, stop: float, most: int) -> np.ndarray:
    """From 0 to `stop`: all the `times` between, if there are at most so many, or else a grid as dense as they are."""
    inside = times[(times > 0) & (times < stop)]
    if len(inside) > most:
        by_rank = inside[np.linspace(0, len(inside) - 1, most // 2).astype(np.intp)]
        inside = np.append(by_rank, np.linspace(0, stop, most // 2))
    return np.union1d(inside, [0, stop])


@dataclass(frozen=True, eq=False)
class Quantities:
    """For each of the `causes` in turn, the risks by `times`; and then likewise a restricted mean for each of `taus`.

    A cause of None is any event, whose restricted mean is the time without one. A cause's is the time lost to it.
    With `is_state`, the one cause is a state: its risk is the chance of being in it, and its mean the time spent there.
    """

    causes: tuple[str | None, ...]
    times: np.ndarray
    taus: np.ndarray
    is_state: bool = False

    def __len__(self) -> int:
        return len(self.causes) * (len(self.times) + len(self.taus))

    @property
    def n_risks(self) -> int:
        return len(self.causes) * len(self.times)

    def by_cause(self) -> np.ndarray:
        """For each cause, the positions of its risks and then of its restricted means."""
        blocks = np.split(np.arange(len(self)), [self.n_risks])
        return np.hstack([block.reshape(len(self.causes), -1) for block in blocks])

    def as_mixtures(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A grid, for curves that step at these `times`; and each risk and time lost as a sum over the risks there.

        The sums are good enough for slopes. They are rows of weights, in the order of `by_cause`.
        """
        edges = [spread(times, tau, ROUGH_POINTS) for tau in self.taus]
        middles = [(each[1:] + each[:-1]) / 2 for each in edges]
        last = np.append(self.times, self.taus).max()
        # With several causes, the slope in a jump changes with its time.
        between = times[:1] if self.causes == (None,) else np.append(times[:1], spread(times, last, ROUGH_POINTS))
        grid = np.unique(np.concatenate([self.times, between, *middles]))
        mixtures = np.zeros((len(self.times) + len(self.taus), len(grid)))
        mixtures[np.arange(len(self.times)), grid.searchsorted(self.times)] = 1
        for mixture, own, at in zip(mixtures[len(self.times) :], edges, middles, strict=True):
            np.add.at(mixture, grid.searchsorted(at), np.diff(own))
        return grid, mixtures

    def reader(self, like: SurvivalCurves, points: int, rough: bool = False) -> Reader:
        """For curves `like` these. An integral has so many `points`; if `rough`, so has a step curve's area."""
        if self.is_state:
            return self._read_state
        is_costly = like.steps and (rough or len(like.times) > _MOST_STEPS) if len(self.taus) else False
        is_summed = [is_costly or (cause is not None and not like.subdistribution) for cause in self.causes]
        grids = [_grid(like, tau, points) if any(is_summed) else None for tau in self.taus]

        def read(curves: SurvivalCurves) -> np.ndarray:
            parts = [risk_of(curves, self.times, cause) for cause in self.causes]
            for cause, summed in zip(self.causes, is_summed, strict=True):
                for tau, edges in zip(self.taus, grids, strict=True):
                    if summed and edges is not None:
                        whole = curves._continued() if tau > curves._end().min() else curves
                        lost = np.diff(edges) @ risk_of(whole, (edges[1:] + edges[:-1]) / 2, cause)
                    else:
                        lost = tau - curves._rmst(np.full((1, 1), tau))
                    parts.append(tau - lost if cause is None else lost)
            return np.vstack(parts)

        return read

    def _read_state(self, curves: SurvivalCurves) -> np.ndarray:
        assert isinstance(curves, OccupancyCurves)
        members = curves._members(self.causes[0])
        note(self.times, AREA_PARTS)  # of a state that is left again, recent steps bear on the chance far more
        spent = [curves._time_in(np.full((1, 1), tau), members) for tau in self.taus]
        return np.vstack([curves._occupancy(self.times[:, None], members), *spent])


def _grid(curves: SurvivalCurves, tau: float, points: int) -> np.ndarray:
    """The edges for a midpoint rule. With all the curves' times among them it is exact, up to where the curves end."""
    end = min(curves._end().min(), tau)
    return np.union1d(spread(curves.times, tau, points), np.linspace(end, tau, points // 4))


def risk_of(curves: SurvivalCurves, times: np.ndarray, cause: str | None) -> np.ndarray:
    """Times x rows."""
    if cause is None:
        return 1 - curves._survival(times[:, None])
    return curves._incidence(times[:, None], cause_position(cause, curves.causes))
