"""From checked rows with a categorical status to a multi-state fit: see docs/methods/multi-state-regression.md."""

from dataclasses import replace

import numpy as np

from survstat._util.errors import FormulaError
from survstat.data.rows import Rows
from survstat.fitting.absorption import column_name
from survstat.fitting.declaration import Call
from survstat.fitting.histories import read_states, some_of
from survstat.fitting.multistate import StateRows
from survstat.formula import ModelFrame
from survstat.formula.limits import check_columns
from survstat.models.cox.assemble import MOST_COLUMNS, CoxOptions, fit_frame
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.multistate.assignment import structure_of
from survstat.models.cox.multistate.cause_specific import CauseSpecificFit
from survstat.models.cox.multistate.fit import MultiStateFit
from survstat.models.cox.multistate.formulas import amendments, first_formula
from survstat.models.cox.multistate.parts import Parts, joined, naive_covariance
from survstat.models.cox.multistate.stacking import SOURCE, block_design, members_of, stacked
from survstat.models.cox.multistate.structure import Block, Structure
from survstat.models.cox.problem import loss_of, thread_pool_for
from survstat.models.cox.sandwich import Scores, score_crossproduct
from survstat.results.counts import Counts
from survstat.results.regression import read_init
from survstat.results.variance import robust_covariance


def fit_states(call: Call, frame: ModelFrame, options: CoxOptions) -> MultiStateFit:
    """The likelihood is a product over the blocks, so each is fitted alone. Only the robust variance joins them."""
    record, first_state = read_states(call, frame)
    frame = frame.with_columns(**{SOURCE: record.source}).clustered(options.robust)
    formula = call.arguments["formula"]
    later = amendments(formula)
    model: type[MultiStateFit] = MultiStateFit
    if _are_causes(call, record) and not later:
        model = CauseSpecificFit
        structure = Structure.of_causes(frame.design, [target for _, target in record.pairs])
    else:
        structure = structure_of(frame, record, first_formula(formula), later)
        _check_structure(frame, structure)
        frame, record = _without_idle_rows(frame, record, structure)

    start = read_init(call.arguments["init"], list(structure.names))
    members = members_of(frame, frame.design, structure)
    parts = tuple(_fit_block(frame, structure, block, members, start, options) for block in structure.blocks)
    if model is MultiStateFit and not options.maxit:
        # A rare transition often says nothing of its coefficient, but the curves must still be those of `init`.
        parts = tuple(replace(part, _parameters=part._init) for part in parts)
    training = frame.detached()
    sandwich = None
    if options.robust:
        sandwich = _joint_sandwich(parts, structure, training, members, options.n_jobs)
        parts = _with_robust_blocks(parts, structure, sandwich)
    fit = model(
        call=options.call,
        counts=Counts.of(frame),
        converged=all(part.converged for part in parts),
        design=frame.design,
        _training=training,
        _structure=structure,
        _parts=parts,
        _moves=record.counts,
        _id_column=column_name(call.arguments["id"]),
        _istate_column=column_name(call.arguments["istate"]),
        **joined(parts, structure, sandwich),
    )
    MultiStateFit._members.give(fit, members)
    if first_state is not None:
        p0 = np.eye(1, len(structure.states), first_state)
        MultiStateFit._p0.give(fit, np.tile(p0, (structure.baselines.shape[1], 1)))
    return fit


def _are_causes(call: Call, record: StateRows) -> bool:
    """Whether these are plain competing risks. Given `id`, R names the coefficients of a lone cause otherwise."""
    lone = call.arguments["id"] is not None and len(record.pairs) == 1
    return record.is_competing and call.arguments["istate"] is None and not lone


def _check_structure(frame: ModelFrame, structure: Structure) -> None:
    check_columns(len(structure.names), "coxph", MOST_COLUMNS)
    for term in frame.design.penalty.terms:
        if not all(map(structure.stands_alone, structure.blocks)):
            raise FormulaError(
                f"{term.name} is penalised, so every transition must have the same terms, and share nothing. "
                "With a list of formulas, use a spline such as ns(x, df = 4)"
            )


def _without_idle_rows(frame: ModelFrame, record: StateRows, structure: Structure) -> tuple[ModelFrame, StateRows]:
    """Drop the rows that lack a variable of each transition out of their state."""
    if not frame.design.may_lack:
        return frame, record
    used = ~np.isin(record.source, structure.pairs[:, 0])
    used[np.concatenate(members_of(frame, frame.design, structure))] = True
    kept = np.flatnonzero(used)
    return replace(frame.take(kept), n_missing=frame.n_missing + len(frame) - len(kept)), some_of(record, kept)


def _fit_block(
    frame: ModelFrame,
    structure: Structure,
    block: Block,
    members: list[np.ndarray],
    start: np.ndarray,
    options: CoxOptions,
) -> CoxFit:
    design = block_design(frame.design, structure, block)
    rows = replace(stacked(frame, structure, block, members, design.strata_levels), design=design)
    loss = loss_of(rows, options.ties)
    first = block.transitions[0]
    from_one_state = not structure.pairs[:, 0].any() and len(block.transitions) == 1
    name = structure.states[structure.pairs[first, 1]] if from_one_state else structure.describe(first)
    own_options = options._replace(label=f"coxph for {name}", robust=False)
    return fit_frame(CoxFit, rows, rows.detached(), loss, start[block.coefficients], own_options)


def _joint_sandwich(
    parts: Parts, structure: Structure, rows: Rows, members: list[np.ndarray], n_jobs: int | None
) -> np.ndarray:
    """The robust covariance of all the coefficients. Without clusters, the copies of one row make one."""
    units = np.arange(len(rows)) if rows.cluster is None else rows.cluster.codes
    count = int(units.max()) + 1
    scores = []
    matrices = []
    with np.errstate(over="ignore", invalid="ignore"):
        for part, block in zip(parts, structure.blocks, strict=True):
            positions = np.concatenate([members[k] for k in block.transitions])
            one_each = rows.cluster is None and len(block.transitions) == 1 and len(positions) == len(rows)
            with part._problem("the variance") as problem:
                residuals = problem.loss.score_residuals(problem.at(part._beta))
            scores.append(Scores(residuals, problem.loss.weights, None if one_each else units[positions], count))
            matrices.append(problem.matrix)
        with thread_pool_for(rows.matrix, n_jobs) as pool:
            by_block = score_crossproduct(scores, matrices, pool)
        order = np.concatenate([block.coefficients for block in structure.blocks]).argsort()
        return robust_covariance(naive_covariance(parts, structure), by_block[np.ix_(order, order)])


def _with_robust_blocks(parts: Parts, structure: Structure, sandwich: np.ndarray) -> Parts:
    """The parts, each with its own block of the joint `sandwich`."""
    result = []
    for part, block in zip(parts, structure.blocks, strict=True):
        own = sandwich[np.ix_(block.coefficients, block.coefficients)]
        result.append(replace(part, _covariance=own, _naive_covariance=part._covariance))
        CoxFit._loss.give(result[-1], part._loss)
    return tuple(result)
