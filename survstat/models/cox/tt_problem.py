"""The matrix layer of `tt()`: the partial likelihood, summed over blocks of event times."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows, codes_of
from survstat.losses.concordance import Concordance
from survstat.models.cox.problem import CoxLikelihood
from survstat.models.cox.tt_columns import VaryingColumns
from survstat.models.cox.tt_risk_sets import Block, EventTimes
from survstat.results.variance import score_crossproduct

T = TypeVar("T")

_KEPT_VALUES = 8_000_000  # of the transforms, which are kept between passes up to 64 MB; the rest are made again
_PIECES = 4  # that threads share, each with sums by row of its own
_NEAR = 1e-8  # a squared distance, in standard errors, over which sums change as their slopes say
_NO_INFORMATION = 1e-10  # a share of what a column's variance promises, below which its information is rounding


class SetSums(NamedTuple):
    """For each risk set, the sums over its slots that `losses/cox_varying.pyx` defines."""

    shift: np.ndarray
    hazard: np.ndarray
    event_hazard: np.ndarray
    square: np.ndarray
    cross: np.ndarray
    event_square: np.ndarray


class Moments(NamedTuple):
    """What a full pass gives. Columns are the fixed, then the varying, which are measured from each set's `origin`."""

    sets: SetSums
    others: np.ndarray  # columns x sets: the risk-weighted sum over those at risk who have no event
    dying: np.ndarray  # and over those who have
    origin: np.ndarray  # varying columns x sets
    at_event: np.ndarray  # varying columns x rows: the value at the row's own event
    by_row: np.ndarray  # the weighted expected events, and then those times each varying column
    squares: np.ndarray  # the expected events times each pair of varying columns
    exposed: np.ndarray | None  # columns x rows: the expected events times the risk sets' means


class Pass(NamedTuple):
    """The loss at some coefficients."""

    value: float
    gradient: np.ndarray
    moments: Moments | None


class VaryingProblem(CoxLikelihood):
    """The loss of rows that have `tt()` columns. If `robust`, each full pass makes ready for the score residuals."""

    def __init__(
        self, rows: Rows, sets: EventTimes, columns: VaryingColumns, ties: str, robust: bool, pool: ThreadPool
    ) -> None:
        self.sets = sets
        self.columns = columns
        self._efron = ties == "efron"
        self._robust = robust
        self._pool = pool
        self._cluster = codes_of(rows.cluster)
        self._layout = np.append(columns.fixed, columns.varying).argsort()  # from the kernel's order to the formula's
        x = rows.matrix.to_dense()[sets.order]
        fixed = np.ascontiguousarray(x[:, columns.source[columns.fixed]].T)
        means = np.where(np.ptp(fixed, axis=1) > 0, fixed.mean(axis=1), fixed[:, 0])
        self._fixed = fixed - means[:, None]
        self.centre = self._in_order(means, np.zeros(len(columns.varying)))
        self.variances = self._in_order((self._fixed**2).mean(axis=1), np.zeros(len(columns.varying)))
        self.mean_weight = float(sets.weights.mean())
        self._observed = sets.event * sets.weights
        self._offset = 0.0 if rows.offset is None else rows.offset[sets.order] - rows.offset.mean()
        self._fill = columns.bound(
            x[:, columns.transformed], sets.times, None if rows.weights is None else sets.weights
        )

        self._blocks = sets.blocks()
        self._edges = np.append(0, sets.sizes.cumsum()) * len(columns.varying)
        self._store = np.empty(min(self._edges[-1], _KEPT_VALUES))
        self._kept: dict[int, tuple[Block, np.ndarray]] = {}
        self._checked = False
        self._passes: dict[bytes, Pass] = {}  # the first, which the score test needs, and the last

    def _in_order(self, fixed: np.ndarray, varying: np.ndarray) -> np.ndarray:
        return np.concatenate([fixed, varying])[self._layout]

    def _laid_out(self, k: int) -> tuple[Block, np.ndarray]:
        """Block k, and the varying columns of its members."""
        if k in self._kept:
            return self._kept[k]
        block = Block(self.sets, self._blocks[k])
        start, stop = self._edges[[block.sets.start, block.sets.stop]]
        keep = stop <= len(self._store)
        values = (self._store[start:stop] if keep else np.empty(stop - start)).reshape(-1, len(block))
        self._fill(block, values)
        if not self._checked and not np.isfinite(np.vdot(values, values)):
            j, member = np.unravel_index(np.abs(np.nan_to_num(values, nan=np.inf)).argmax(), values.shape)
            raise InputError(
                f"{self.columns.names[self.columns.varying[j]]} is {values[j, member]:g} at the event time "
                f"{block.by_time(self.sets.times)[member]:g}: change tt= so that it is finite, and can be squared"
            )
        if keep:
            self._kept[k] = block, values
        return block, values

    def _each_piece(self, work: Callable[[Iterator[tuple[Block, np.ndarray]]], T]) -> list[T]:
        count = min(_PIECES, len(self._blocks))
        results = self._pool.map(lambda i: work(map(self._laid_out, range(i, len(self._blocks), count))), count)
        self._checked = True
        return results

    def _fixed_scores(self, beta: np.ndarray) -> np.ndarray:
        # Unlike BLAS, this gives equal rows equal scores.
        return np.einsum("j,ji->i", beta[self.columns.fixed], self._fixed) + self._offset

    def _at(self, beta: np.ndarray, full: bool) -> Pass:
        key = beta.tobytes()
        if key not in self._passes or (full and self._passes[key].moments is None):
            self._passes = dict(list(self._passes.items())[:1]) | {key: self._evaluate(beta, full)}
        return self._passes[key]

    def _evaluate(self, beta: np.ndarray, full: bool) -> Pass:
        scores = self._fixed_scores(beta)
        slopes = beta[self.columns.varying]
        n = len(scores)
        q = len(slopes)
        n_sets = len(self.sets.times)
        by_set = np.empty((n_sets, len(SetSums._fields)))
        sums = np.empty((n_sets if full else 0, 2, len(beta)))
        origin = np.empty((q, len(sums)))
        at_event = np.zeros((q, n if full else 0))

        def work(blocks: Iterator[tuple[Block, np.ndarray]]) -> tuple[np.ndarray, ...]:
            value = np.zeros(())
            gradient = np.zeros(q)
            by_row = np.zeros((1 + q * full, n))
            squares = np.zeros((q, q))
            exposed = np.zeros((len(beta), n if full and self._robust else 0))
            for block, values in blocks:
                own = block.sets
                more = (self._fixed, sums[own], squares, exposed if exposed.size else None) if full else ()
                value += block.kernel.evaluate(
                    scores, values, slopes, self._efron, by_set[own], by_row, gradient, *more
                )
                if full:
                    origin[:, own] = values[:, block.starts[:-1]]
                    members, rows = block.events()
                    at_event[:, rows] = values[:, members]
            return value, gradient, by_row, squares, exposed

        value, gradient, by_row, squares, exposed = (
            np.sum(each, axis=0) for each in zip(*self._each_piece(work), strict=True)
        )
        gradient = self._in_order(self._fixed @ (by_row[0] - self._observed), gradient)
        if not full:
            return Pass(float(value), gradient, None)
        at_event[:, self.sets.event] -= origin.repeat(self.sets.deaths, axis=1)
        others, dying = sums.transpose(1, 2, 0)
        moments = Moments(
            SetSums(*by_set.T), others, dying, origin, at_event, by_row, squares, exposed if self._robust else None
        )
        return Pass(float(value), gradient, moments)

    def _moments(self, beta: np.ndarray) -> Moments:
        moments = self._at(beta, True).moments
        assert moments is not None
        return moments

    def examined(self, beta: np.ndarray) -> np.ndarray:
        """The optimiser's last point if only its final, tiny step lies between, which saves a pass; or else `beta`."""
        last = np.frombuffer(next(reversed(self._passes)))
        step = beta - last
        return last if step @ self.information(last) @ step < _NEAR * self.mean_weight else beta

    def objective(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        return self._at(beta, False)[:2]

    def information(self, beta: np.ndarray) -> np.ndarray:
        at = self._moments(beta)
        fixed = self._fixed
        mixed = at.by_row[1:] @ fixed.T
        result = np.block([[fixed * at.by_row[0] @ fixed.T, mixed.T], [mixed, at.squares]])
        result -= (at.others * at.sets.square + at.dying * at.sets.cross) @ at.others.T
        result -= (at.others * at.sets.cross + at.dying * at.sets.event_square) @ at.dying.T
        return ((result + result.T) / 2)[np.ix_(self._layout, self._layout)]

    def rough_information(self) -> np.ndarray:
        """The information at 0, since a transform has no variance apart from the risk sets."""
        information = self.information(np.zeros(len(self.centre)))
        promised = self.variances * self._observed.sum()
        return information + np.diag(np.where(information.diagonal() < _NO_INFORMATION * promised, promised, 0))

    def _in_data_order(self, values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        result[..., self.sets.order] = values
        return result

    def expected(self, beta: np.ndarray) -> np.ndarray:
        """Each row's expected number of events."""
        return self._in_data_order(self._moments(beta).by_row[0] / self.sets.weights)

    def _schoenfeld(self, at: Moments) -> np.ndarray:
        sets = self.sets
        means = (at.others * at.sets.hazard + at.dying * at.sets.event_hazard) / self.event_sums(sets.weights)
        return np.vstack([self._fixed, at.at_event])[:, sets.event] - means.repeat(sets.deaths, axis=1)

    def schoenfeld(self, beta: np.ndarray) -> np.ndarray:
        """Each event's columns less the means of those at risk, as columns x the events by stratum and time."""
        return self._schoenfeld(self._moments(beta))[self._layout]

    def event_sums(self, by_row: np.ndarray) -> np.ndarray:
        """For each set, the sum over its events of a value of the sorted rows."""
        deaths = self.sets.deaths
        return np.add.reduceat(by_row[self.sets.event], deaths.cumsum() - deaths)

    def score_residuals(self, beta: np.ndarray) -> np.ndarray:
        """Each row's share of the score, before its weight, as columns x rows. The problem must be `robust`."""
        at = self._moments(beta)
        assert at.exposed is not None
        residuals = (at.exposed - np.vstack([self._fixed * at.by_row[0], at.by_row[1:]])) / self.sets.weights
        residuals[:, self.sets.event] += self._schoenfeld(at)
        return self._in_data_order(residuals[self._layout])

    def score_crossproduct(self, beta: np.ndarray) -> np.ndarray:
        return score_crossproduct(self.score_residuals(beta) * self._in_data_order(self.sets.weights), self._cluster)

    def baseline(self, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each set: the log of the hazard at `centre`, its relative variance, and the columns' means less that."""
        near = self.examined(beta)
        at = self._moments(near)
        sets = at.sets
        means = (at.others * sets.square + at.dying * sets.cross) / sets.hazard
        means[len(self._fixed) :] += at.origin
        means = means[self._layout]
        log_hazard = np.log(sets.hazard) - sets.shift - near[self.columns.varying] @ at.origin - (beta - near) @ means
        return log_hazard, sets.square / sets.hazard**2, means

    def concordance(self, beta: np.ndarray) -> Concordance:
        """Each event against the others at risk, by their scores at that time.

        As in R, the standard error takes each row in each risk set as a unit, unless there are clusters.
        """
        scores = self._fixed_scores(beta)
        slopes = beta[self.columns.varying]
        cluster = None if self._cluster is None else self._cluster[self.sets.order]
        n_clusters = 0 if cluster is None else int(cluster.max()) + 1

        def work(blocks: Iterator[tuple[Block, np.ndarray]]) -> tuple[np.ndarray, ...]:
            counts = np.zeros(3)
            products = np.zeros((2, 2))
            totals = np.zeros((2, n_clusters))
            for block, values in blocks:
                lead, pairs = np.empty((2, len(block)))
                counts += block.kernel.count_pairs(scores, values, slopes, lead, pairs)
                if cluster is None:
                    products += np.array([[lead @ lead, 2 * (lead @ pairs)], [0, pairs @ pairs]])
                else:
                    groups = block.by_row(cluster)
                    totals += [np.bincount(groups, each, n_clusters) for each in (lead, pairs)]
            return counts, products, totals

        counts, products, totals = (np.sum(each, axis=0) for each in zip(*self._each_piece(work), strict=True))
        concordant, discordant, tied = counts.tolist()
        total = concordant + discordant + tied
        if not total:
            return Concordance(np.nan, np.nan, 0.0, 0.0, 0.0)
        somers = (concordant - discordant) / total
        influence = np.array([1, -somers]) / (2 * total)
        variance = influence @ (products + totals @ totals.T) @ influence
        return Concordance((1 + somers) / 2, float(np.sqrt(max(variance, 0))), concordant, discordant, tied)
