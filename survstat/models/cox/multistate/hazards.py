"""From the baselines of a multi-state fit to the tables that its curves walk through."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import InputError
from survstat._util.grouping import runs
from survstat._util.ordering import group_order, new_times, order_of
from survstat.curves.deviations import covariance_root
from survstat.curves.transitions import HazardErrors, Subjects, TransitionCurves, TransitionHazards
from survstat.data.rows import Rows
from survstat.linear.matrix import DesignMatrix
from survstat.models.cox.multistate.parts import Parts
from survstat.models.cox.multistate.stacking import as_at_risk, block_matrix
from survstat.models.cox.multistate.structure import NONE, Structure
from survstat.nonparametric.steps import Steps

if TYPE_CHECKING:
    from survstat.models.cox.multistate.fit import MultiStateFit

MOST_JUMPS = 50_000_000  # of all strata and transitions; each takes about 100 bytes while they are put in order
MOST_SLOPES = 200_000_000  # jumps x coefficients: 1.6 GB


class _Baselines:
    """The steps of all the parts' baselines, end to end, in the order of the parts."""

    def __init__(self, parts: Parts, structure: Structure) -> None:
        steps = [part._baseline.steps for part in parts]
        self.offsets = np.cumsum([0, *(len(own.times) for own in steps)])
        self.times = np.concatenate([own.times for own in steps])
        self.hazard = np.concatenate([own.increments() for own in steps])
        # Where the steps of each baseline, by its number, start and stop.
        self.bounds = np.zeros((2, structure.baselines.max() + 1), dtype=np.intp)
        for own, block, offset in zip(steps, structure.blocks, self.offsets, strict=False):
            self.bounds[:, block.baselines] = np.array([own.starts[:-1], own.starts[1:]]) + offset


def transition_hazards(parts: Parts, structure: Structure) -> TransitionHazards:
    """The jumps in each stratum. A transition from a state to itself moves nobody, and is left out."""
    whole = _Baselines(parts, structure)
    jumps = np.flatnonzero(whole.hazard > 0)
    moves = structure.pairs[:, :1] != structure.pairs[:, 1:]
    transition, group = np.nonzero((structure.baselines != NONE) & moves)
    baseline = structure.baselines[transition, group]
    by_baseline = baseline.argsort(kind="stable")
    first, stop = jumps.searchsorted(whole.bounds[:, baseline[by_baseline]])
    counts = stop - first
    if counts.sum() > MOST_JUMPS:
        raise InputError(f"curves need strata x events to be under {MOST_JUMPS:,}: round the times")
    own, within = runs(counts)
    cell = by_baseline[own]
    position = jumps[first[own] + within]

    # Each part has merged the times that differ by rounding among its own rows alone.
    order, ordered = order_of(whole.times[position])
    new = new_times(ordered)
    times = np.empty(len(order))
    times[order] = ordered[new][new.cumsum() - 1]
    order = times.argsort(kind="stable")
    order = order[group_order(order, group[cell])]
    cell = cell[order]
    times = times[order]
    position = position[order]
    opens = np.flatnonzero((np.diff(times, prepend=-np.inf) != 0) | (np.diff(group[cell], prepend=-1) != 0))
    return TransitionHazards(
        pairs=structure.pairs,
        times=times[opens],
        step_starts=group[cell[opens]].searchsorted(np.arange(structure.baselines.shape[1] + 1)),
        jump_starts=np.append(opens, len(cell)),
        transition=transition[cell],
        baseline=baseline[cell],
        hazard=whole.hazard[position],
        position=position,
    )


def last_times(parts: Parts, structure: Structure) -> np.ndarray:
    """The end of follow-up in each stratum."""
    whole = _Baselines(parts, structure)
    return np.append(whole.times[whole.bounds[1] - 1], -np.inf)[structure.baselines].max(axis=0)


def hazard_errors(fit: MultiStateFit) -> HazardErrors:
    """Those of the fit's jumps."""
    parts = fit._parts
    structure = fit._structure
    position = fit._hazards.position
    root = covariance_root(fit._covariance)
    if len(position) * len(root) > MOST_SLOPES:
        raise InputError(f"standard errors need events x coefficients to be under {MOST_SLOPES:,}: round the times")
    offsets = _Baselines(parts, structure).offsets
    variance = np.empty(len(position))
    slopes = np.zeros((len(position), len(root)))
    shares = np.zeros((len(parts),) * 2) if fit._cluster_shares is None else fit._cluster_shares
    cluster_root = covariance_root(shares)
    shared = np.empty((len(position), len(cluster_root)))
    for k, (part, block) in enumerate(zip(parts, structure.blocks, strict=True)):
        own = np.flatnonzero((position >= offsets[k]) & (position < offsets[k + 1]))
        at = position[own] - offsets[k]
        steps = part._baseline.steps
        assert part._baseline.variance is not None
        variance[own] = _increments(part._baseline.variance, steps, at) * (1 - shares[k, k])
        shared[own] = np.outer(_increments(np.sqrt(part._baseline.variance), steps, at), cluster_root[:, k])
        if len(block.coefficients):
            derivative = part._dcumhaz_along(np.eye(len(block.coefficients)))
            slopes[own] = _increments(derivative, steps, at).T @ root[:, block.coefficients].T
    centres = [part._centre for part in parts]
    return HazardErrors(variance, shared, slopes, partial(_directions, structure, centres, root))


def _increments(table: np.ndarray, steps: Steps, at: np.ndarray) -> np.ndarray:
    """How much a cumulative `table`, whose last axis is the steps, rises at some of them."""
    return table[..., at] - np.where(np.isin(at, steps.starts), 0, table[..., at - 1])


def _directions(structure: Structure, centres: list[np.ndarray], root: np.ndarray, matrix: DesignMatrix) -> np.ndarray:
    result = np.zeros((len(matrix), len(structure.pairs), len(root)))
    for block, centre in zip(structure.blocks, centres, strict=True):
        for k in block.transitions if len(centre) else ():
            result[:, k] = (
                block_matrix(matrix, structure, block, k).centred(centre).matmul(root[:, block.coefficients].T)
            )
    return result


def curves_of(fit: MultiStateFit, rows: Rows, p0: np.ndarray, start_time: float | None = None) -> TransitionCurves:
    """The rows' curves, which begin in `p0` at `start_time`."""
    subjects = subjects_of(fit, rows, p0, start_time)
    return TransitionCurves(subjects, rows.index, fit.states, fit._absorbing, fit._last_times)


def subjects_of(fit: MultiStateFit, rows: Rows, p0: np.ndarray, start_time: float | None = None) -> Subjects:
    """The rows with their risks of each transition. `p0` is strata x states."""
    structure = fit._structure
    risks = np.empty((len(rows), len(structure.pairs)))
    for part, block in zip(fit._parts, structure.blocks, strict=True):
        for k in block.transitions:
            own = as_at_risk(rows, structure, block, k, part.design.strata_levels)
            strata = own.stratum_codes()
            risks[:, k] = np.where(strata < 0, 0, part._baseline.risk(part._scores(own), strata))
    group = np.where(np.isnan(risks).any(axis=1), -1, rows.stratum_codes())
    if structure.incomplete is not None:
        group[structure.incomplete[group]] = -1
    risks[group < 0] = 0
    origin, after = (fit._origin, -np.inf) if start_time is None else (start_time, start_time)
    return Subjects(fit._get_hazards, fit._get_hazard_errors, group, risks, p0[group], rows.matrix, origin, after)
