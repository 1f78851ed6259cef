"""From a frame whose formula has `tt()` to a fit."""

from dataclasses import dataclass, replace

import numpy as np

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.fitting.subjects import has_recurrent_events
from survstat.formula import ModelFrame
from survstat.linear.penalty import Penalty
from survstat.models.cox.assemble import CoxOptions, fitted_fields
from survstat.models.cox.tt_columns import VaryingColumns, transformed_columns
from survstat.models.cox.tt_curves import Jumps
from survstat.models.cox.tt_fit import TimeVaryingCoxFit
from survstat.models.cox.tt_problem import VaryingProblem
from survstat.models.cox.tt_risk_sets import Block, EventTimes
from survstat.models.cox.tt_transforms import Inputs, learn, read_transforms
from survstat.results.counts import Counts
from survstat.results.inference import Inference
from survstat.results.regression import read_init
from survstat.results.variance import cluster_effect

_MOST_COLUMNS = 500  # they are dense, and each costs a step for every row at every event time
_SAMPLE_SETS = 8  # on which a transform is tried, and from which knots in x and t together are learnt


@dataclass(frozen=True)
class _Sample:
    """The members of a few risk sets from all over the follow-up."""

    blocks: list[Block]

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([block.by_row(values) for block in self.blocks])

    def by_time(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([block.by_time(values) for block in self.blocks])


def fit_time_varying(frame: ModelFrame, tt: object, init: object, options: CoxOptions) -> TimeVaryingCoxFit:
    """Fit a checked frame of right-censored rows, perhaps with delayed entry."""
    design = frame.design
    if len(design.names) > _MOST_COLUMNS:
        raise InputError(f"a formula with tt() may have {_MOST_COLUMNS} columns, but this has {len(design.names):,}")
    sets = EventTimes(frame)
    columns = _learn_columns(frame, sets, tt)
    start = read_init(init, columns.names)
    terms = [replace(term, positions=columns.source.searchsorted(term.positions)) for term in design.penalty.terms]
    with ThreadPool(options.n_jobs) as pool, np.errstate(over="ignore", invalid="ignore"):
        problem = VaryingProblem(frame, sets, columns, options.ties, options.robust, pool)
        if not np.isfinite(problem.information(start)).all():
            raise InputError("the likelihood cannot be evaluated at the start: rescale the columns, init or offset")
        null_loglik = -problem.value(start)
        found = problem.fit(start, Penalty(tuple(terms)), options.maxit)
        beta = found.optimum.parameters
        meat = problem.score_crossproduct(problem.examined(beta)) if options.robust else None
        fields = fitted_fields(found, meat, design, columns.names, start, options)
        inference = Inference(*(fields[name] for name in ("_names", "_parameters", "_covariance", "_naive_covariance")))
        score_tests = problem.score_tests(start, inference, found.penalty)
        jumps = _jumps(problem, frame, beta, options.robust)
    x = frame.matrix.select(columns.transformed).to_dense()
    return TimeVaryingCoxFit(
        **fields,
        counts=Counts.of(frame),
        null_loglik=null_loglik,
        _training=frame.detached().clustered(options.robust),
        _centre=problem.centre,
        _offset_mean=0.0 if frame.offset is None else float(frame.offset.mean()),
        _score_tests=score_tests,
        _transforms=tuple(columns.transforms),
        _references=np.where(((x == 0) | (x == 1)).all(axis=0), 0.0, x.mean(axis=0)),
        _jumps=jumps,
    )


def _learn_columns(frame: ModelFrame, sets: EventTimes, tt: object) -> VaryingColumns:
    design = frame.design
    transformed = transformed_columns(design)
    terms, term_of = np.unique(design.assign[transformed], return_inverse=True)
    given = read_transforms(tt, len(terms))
    chosen = np.unique(np.linspace(0, len(sets.times) - 1, _SAMPLE_SETS).astype(np.intp))
    sample = _Sample([Block(sets, slice(k, k + 1)) for k in chosen.tolist()])
    x = frame.matrix.select(transformed).to_dense()[sets.order]
    inputs = [Inputs(np.ascontiguousarray(column), sets.times, sets.weights) for column in x.T]
    return VaryingColumns(design, [learn(given[k], own, sample) for k, own in zip(term_of, inputs, strict=True)])


def _jumps(problem: VaryingProblem, frame: ModelFrame, beta: np.ndarray, robust: bool) -> Jumps:
    """The baseline hazard. In a robust fit its variance allows for weights and clusters, as without `tt()`."""
    sets = problem.sets
    log_hazard, variance, means = problem.baseline(beta)
    if robust:
        variance *= problem.event_sums(sets.weights**2) / problem.event_sums(sets.weights)
    if robust and frame.cluster is not None and has_recurrent_events(frame.y, frame.cluster):
        weights = 1.0 if frame.weights is None else frame.weights
        totals = np.bincount(frame.cluster.codes, weights * (frame.y.event - problem.expected(problem.examined(beta))))
        variance *= cluster_effect(float(totals @ totals), float(np.sum((weights * frame.y.event) ** 2)))
    return Jumps(
        times=sets.times,
        starts=sets.starts,
        log_hazard=log_hazard,
        relative_variance=variance,
        means=means,
        last_time=sets.last_time,
    )
