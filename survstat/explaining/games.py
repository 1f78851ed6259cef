"""The games whose Shapley values explain a prediction, and the choice between exact values and estimates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from survstat._util.errors import InputError, holding_warnings
from survstat._util.progress import Progress
from survstat.explaining import shapley
from survstat.explaining.hybrids import Hybrids, lacks_a_value

_EXACT_PREMIUM = 3  # exact values are worth this many times the predictions that an estimate takes
_MOST_ENUMERATED = 16  # players, whose coalitions are all held in memory
_BLOCK_ROWS = 20_000  # that are predicted at once
_BLOCK_CELLS = 10_000_000  # the same in values, for wide data


@dataclass(frozen=True)
class Games:
    """The games of each explained row against each row of the background, whose values are averaged by `shares`."""

    predict: Callable[[Any], np.ndarray]
    hybrids: Hybrids
    n_players: int
    shares: np.ndarray
    base: float
    orders: int  # for each row of the background

    @property
    def is_exact(self) -> bool:
        affordable = _EXACT_PREMIUM * self.orders * shapley.permutation_cost(self.n_players)
        return self.n_players <= _MOST_ENUMERATED and 2**self.n_players <= affordable

    def values(self, n_rows: int, seeds: np.ndarray, verbose: bool | None) -> np.ndarray:
        """Rows x players. Every block of rows has the same `seeds`, so no row's values depend on the other rows."""
        coalitions = 2**self.n_players if self.is_exact else shapley.permutation_cost(self.n_players)
        size = max(min(_BLOCK_ROWS, _BLOCK_CELLS // self.hybrids.width) // coalitions, 1)
        values = np.zeros((n_rows, self.n_players))
        # Any warning about the rows was given when they were predicted as they are.
        with Progress(n_rows * len(seeds), "explain", verbose, "pair") as progress, holding_warnings():
            for first in range(0, n_rows, size):
                rows = np.arange(first, min(first + size, n_rows))
                found = self._exact(rows, progress) if self.is_exact else self._sampled(rows, seeds, progress)
                values[rows] = found.T
        return values

    def _exact(self, rows: np.ndarray, progress: Progress) -> np.ndarray:
        def mean_payoffs(masks: np.ndarray) -> np.ndarray:
            total = np.zeros((len(masks), len(rows)))
            for other, share in enumerate(self.shares):
                total += share * self._payoffs(masks, rows, other)
            return total

        values = shapley.from_every_coalition(mean_payoffs, self.n_players)
        progress.advance(len(rows) * len(self.shares))
        return values

    def _sampled(self, rows: np.ndarray, seeds: np.ndarray, progress: Progress) -> np.ndarray:
        values = np.zeros((self.n_players, len(rows)))
        for other, (share, seed) in enumerate(zip(self.shares, seeds.tolist(), strict=True)):
            games = partial(self._payoffs, rows=rows, other=other)
            values += share * shapley.from_permutations(games, self.n_players, self.orders, seed)
            progress.advance(len(rows))
        return values

    def _payoffs(self, masks: np.ndarray, rows: np.ndarray, other: int) -> np.ndarray:
        """Coalitions x rows: the predictions with the players outside the coalition taken from `other`."""
        cure = "give variables= a set of the columns that must stay together"
        columns = self.hybrids.columns(masks, rows, other)
        try:
            predictions = self.predict(columns)
        except InputError as error:
            raise InputError(f"the model refuses a mixture of two rows ({error}): {cure}") from error
        unknown = np.isnan(predictions)
        if unknown.any():
            # A model that takes missing values may decline a row that has nothing else. Knowing nothing gives the base.
            if not lacks_a_value(columns)[unknown].all():
                raise InputError(f"the model has no prediction for a mixture of two rows: {cure}")
            predictions = np.where(unknown, self.base, predictions)
        return predictions.reshape(len(masks), len(rows))
