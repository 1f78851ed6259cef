"""A distribution in which some never have the event. See "A cured fraction" in docs/methods/parametric.md."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from survstat.curves.distributions import Distribution, solve
from survstat.losses.parametric.family import Kind
from survstat.losses.parametric.mixture import Mixture


@dataclass(frozen=True, kw_only=True)
class CureMixture(Distribution):
    """S levels off at the cured fraction. The others follow one of the `parts`. `Mixture` lists the parameters."""

    kernel: Mixture
    parts: tuple[Distribution, ...]

    @classmethod
    def of(cls, parts: Sequence[Distribution], sign: int) -> Self:
        return cls(kernel=Mixture([part.kernel for part in parts], sign), positive=parts[0].positive, parts=(*parts,))

    def log_cured(self, theta: np.ndarray) -> np.ndarray:
        """The log of the share that never has the event."""
        with np.errstate(invalid="ignore"):
            return -np.logaddexp.reduce(self._log_odds(theta), initial=0)

    def _log_odds(self, theta: np.ndarray) -> np.ndarray:
        """Of each part against cure."""
        return self.kernel.sign * theta[-len(self.parts) :]

    def _each(self, theta: np.ndarray) -> Iterator[tuple[Distribution, np.ndarray, np.ndarray]]:
        """Each part, with its parameters and its share."""
        first = 0
        for part, share in zip(self.parts, np.exp(self._log_odds(theta) + self.log_cured(theta)), strict=True):
            yield part, theta[first : first + part.kernel.size], share
            first += part.kernel.size

    def logs(self, kind: Kind, times: np.ndarray, theta: np.ndarray) -> np.ndarray:
        values = super().logs(kind, times, theta)
        if kind != Kind.SURVIVAL or not (times == np.inf).any():
            return values
        forever = np.full((1, 1), np.inf)
        left = sum(share * np.exp(part.logs(kind, forever, own)) for part, own, share in self._each(theta))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(times == np.inf, np.logaddexp(self.log_cured(theta), np.log(left)), values)

    def quantile(self, level: np.ndarray, theta: np.ndarray) -> np.ndarray:
        level = np.where(level <= self.log_cured(theta), -np.inf, level) + 0 * theta.sum(axis=0)
        with np.errstate(all="ignore"):
            if len(self.parts) > 1:
                return np.array([solve(self.kernel, row, theta, theta[0]) for row in level]).reshape(level.shape)
            part, own, share = next(self._each(theta))
            return part.quantile(np.log1p(np.maximum(np.expm1(level) / share, -1)), own)

    def area(self, start: np.ndarray, stop: np.ndarray, theta: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            total = sum(share * part.area(start, stop, own) for part, own, share in self._each(theta))
            total += np.exp(self.log_cured(theta)) * (stop - start)
            return np.where(stop > start, np.where(stop == np.inf, np.inf, total), 0 * stop.clip(0, 1)) + 0 * theta[0]

    def restricted_mean(self, tau: np.ndarray, theta: np.ndarray) -> np.ndarray:
        total = sum(share * part.restricted_mean(tau, own) for part, own, share in self._each(theta))
        return total + np.exp(self.log_cured(theta)) * tau
