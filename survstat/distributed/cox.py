"""Cox's model on Dask. The rows are sorted by stratum and time into partitions: see `sorted_partition.py`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from survstat._util.errors import InputError
from survstat.distributed.clusters import Totals, by_key, cluster_crossproduct
from survstat.distributed.cox_baseline import baseline_of
from survstat.distributed.cuts import Cuts, rounding_in, sorted_partition_count, tie_ranks
from survstat.distributed.frames import DaskFrames
from survstat.distributed.shards import DaskShards, on_dask
from survstat.distributed.sorted_partition import (
    PartitionProblem,
    Pooled,
    SortedPartition,
    SortPlan,
    divide,
    late_entries,
)
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame
from survstat.models.cox.assemble import CoxOptions, fit_partial_likelihood
from survstat.models.cox.base import KeptDerivative
from survstat.models.cox.centres import Centres, centre_sums
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.problem import CoxLikelihood, sampled_information
from survstat.results.regression import read_init
from survstat.results.variance import cluster_effect, score_crossproduct

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import ArrayLike

_OTHER_COLUMNS = 4  # what a sorted row holds besides its covariates, in doubles


def fit_on_dask(frames: Frames, init: ArrayLike | Mapping[str, float] | None, options: CoxOptions) -> CoxFit:
    """The fit, with all that it would otherwise work out from its rows when asked."""
    counts = frames.counts
    design = frames.design
    for name, asked in (
        ("left- or interval-censored rows", counts.left or counts.interval),
        ("competing risks (a categorical status)", design.status_coding.levels),
        ("ties='exact'", options.ties == "exact"),
    ):
        if asked:
            raise InputError(f"coxph does not support {name} with a Dask DataFrame: it needs the data in memory")
    start = read_init(init, design.names)
    with np.errstate(over="ignore", invalid="ignore"):
        likelihood = DaskLikelihood(frames, options.ties, options.robust)
        fit = fit_partial_likelihood(CoxFit, likelihood, design, counts, None, start, options)
        n_strata = max(len(design.strata_levels), 1)
        design_effect = likelihood.design_effect(fit._beta) if options.robust else None
        baseline, dcumhaz_dbeta = baseline_of(likelihood.problems(fit._beta), n_strata, len(start), design_effect)
        kept = baseline.kept_steps(len(start))
        CoxFit._baseline.give(fit, baseline)
        CoxFit._kept_derivative.give(fit, KeptDerivative(kept, dcumhaz_dbeta[:, kept]))
        CoxFit._score_tests.give(fit, likelihood.score_tests(start, fit.inference, fit._penalty))
        CoxFit._centres.give(fit, likelihood.centres)
    return frames.finish(fit)


def _sample_moments(sample: ModelFrame) -> tuple[np.ndarray, np.ndarray, int]:
    """The columns' means, which are exact for a constant column; their centred cross-products; and the rows."""
    centred = sample.matrix.centred()
    return centred.centre, centred.gram(), len(sample)


def _first_sums(frame: ModelFrame, sample_means: np.ndarray) -> tuple[Any, ...]:
    """In one pass: the sums of the columns less `sample_means` and of their squares, the events and `centre_sums`."""
    centred = frame.matrix.centred(sample_means)
    events = np.count_nonzero(frame.y.event) if frame.weights is None else frame.weights @ frame.y.event
    return centred.rmatvec(np.ones(len(frame))), centred.squares(), events, centre_sums(frame)


def _cuts(sample: ModelFrame, last_row: int, partitions: int, size: int) -> tuple[Cuts, float]:
    """Where to cut the rows, which take up `size` bytes, and the time of the first event."""
    y = sample.y
    strata = sample.stratum_codes()
    rounding = rounding_in(sample)
    ranks = tie_ranks(sample.rows, last_row)
    first_event = float(y.upper.min())
    late = late_entries(y, first_event, rounding)
    times = y.lower if y.entry is None else np.append(y.lower, y.entry[late])
    count = sorted_partition_count(partitions, size * len(times) // len(y))
    cuts = Cuts.of(np.append(strata, strata[late]), times, np.append(ranks * ~y.event, ranks[late]), count, rounding)
    return cuts, first_event


def _later_risks(risks: list[tuple[np.ndarray, Pooled]], columns: int) -> list[Pooled]:
    """For each partition, the pooled risk of the later rows that are at risk from it or from an earlier one."""
    by_origin = Pooled.nothing(len(risks), columns)
    result = []
    for k in reversed(range(len(risks))):
        result.append(by_origin.take(slice(k + 1)).total())
        origins, own = risks[k]
        by_origin.logs[origins], by_origin.means[origins] = by_origin.take(origins).plus(own)
    return result[::-1]


def _earlier_hazards(hazards: Pooled) -> list[Pooled]:
    """For each partition k, the pooled hazard of the partitions from j to k - 1, for every j up to k."""
    nothing = Pooled.nothing(1, hazards.means.shape[1])
    result = [nothing]
    for k in range(len(hazards.logs) - 1):
        logs, means = result[-1].plus(hazards.take(slice(k, k + 1)))
        result.append(Pooled(np.append(logs, nothing.logs), np.concatenate([means, nothing.means])))
    return result


def _cluster_residuals(problem: PartitionProblem) -> Totals:
    """Each cluster's weighted martingale residual in a partition, and its number of events there."""
    loss = problem.loss
    residuals = loss.observed - loss.weights * problem.at(problem.beta).expected
    return by_key(problem.partition.keys, np.array([residuals, loss.event])[:, :-1])


class _Evaluation(NamedTuple):
    value: float
    gradient: np.ndarray
    later_risks: list[Pooled]
    log_hazards: np.ndarray  # by partition


class DaskLikelihood(CoxLikelihood):
    """An evaluation takes two passes: one for each partition's total risk, and one for its terms of the likelihood."""

    def __init__(self, frames: Frames, ties: str, robust: bool) -> None:
        parts = on_dask(frames.parts)
        counts = frames.counts
        n = counts.used
        sample_means, sample_cross, sample_rows = frames.ask(_sample_moments)
        sums, squares, events, for_centres = parts.sum(_first_sums, sample_means)
        self.centre = sample_means + sums / n
        self.variances = np.maximum(squares - sums**2 / n, 0) / max(n - 1, 1)
        self.mean_weight = (counts.total_weight or n) / n
        self.centres = Centres.of(for_centres, self.centre)
        self._guess = sampled_information(sample_cross, sample_rows, self.variances, events)
        self._bytes = 8 * n * (len(self.centre) + _OTHER_COLUMNS)

        last_row = cast(DaskFrames, frames).last_rows[-1]
        cuts, first_event = frames.ask(_cuts, last_row, parts.count, self._bytes)
        delayed = frames.ask(lambda sample: sample.y.entry is not None)
        self._n_events = counts.exact
        self._clustered = frames.ask(lambda sample: sample.cluster is not None)
        self._keyed = robust and (delayed or self._clustered)
        plan = SortPlan(cuts, first_event, last_row, self.centre, self.centres.offset[0], ties, self._keyed)
        self._partitions = parts.map(divide, plan).exchange(cuts.n_partitions, SortedPartition, plan)
        self._evaluations: dict[bytes, _Evaluation] = {}

    def rough_information(self) -> np.ndarray:
        return self._guess

    def _later_risks_at(self, beta: np.ndarray) -> list[Pooled]:
        known = self._evaluations.get(beta.tobytes())
        if known is not None:
            return known.later_risks
        return _later_risks(self._partitions.gather(SortedPartition.risks, beta), len(beta))

    def _at(self, beta: np.ndarray) -> _Evaluation:
        key = beta.tobytes()
        if key not in self._evaluations:
            later = self._later_risks_at(beta)
            problems = self._partitions.map(PartitionProblem, beta, self._partitions.each(later))
            found = problems.gather(PartitionProblem.objective_and_hazard)
            values, gradients, log_hazards = map(np.array, zip(*found, strict=True))
            self._evaluations[key] = _Evaluation(float(values.sum()), gradients.sum(axis=0), later, log_hazards)
        return self._evaluations[key]

    def problems(self, beta: np.ndarray) -> DaskShards[PartitionProblem]:
        """The partitions at `beta`, each with the later risk."""
        return self._partitions.map(PartitionProblem, beta, self._partitions.each(self._later_risks_at(beta)))

    def _completed(self, beta: np.ndarray, with_means: bool = False) -> DaskShards[PartitionProblem]:
        """As `problems`, but also with the earlier hazards, and if asked the columns' means under them."""
        partitions = self._partitions
        at = self._at(beta)
        means = np.zeros((partitions.count, 0))
        if with_means:
            means = np.array(self.problems(beta).gather(PartitionProblem.hazard_means))
        earlier = _earlier_hazards(Pooled(at.log_hazards, means))
        return partitions.map(PartitionProblem, beta, partitions.each(at.later_risks), partitions.each(earlier))

    def objective(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        return self._at(beta)[:2]

    def information(self, beta: np.ndarray) -> np.ndarray:
        return self._completed(beta).sum(PartitionProblem.information, beta)

    def score_crossproduct(self, beta: np.ndarray) -> np.ndarray:
        problems = self._completed(beta, with_means=True)
        if not self._keyed:
            return problems.sum(lambda own: score_crossproduct(own.row_scores()))
        return cluster_crossproduct(problems.map(lambda own: by_key(own.partition.keys, own.row_scores())), self._bytes)

    def design_effect(self, beta: np.ndarray) -> float:
        """How many times clusters raise the baseline's variance. They do not unless one has several events."""
        if not self._clustered:
            return 1.0
        problems = self._completed(beta)
        totals = problems.map(_cluster_residuals)
        squared_residuals, squared_events = cluster_crossproduct(totals, self._bytes).diagonal()
        if squared_events == self._n_events:
            return 1.0
        return cluster_effect(squared_residuals, problems.sum(lambda own: own.loss.observed @ own.loss.observed))
