"""A block of transitions as one ordinary Cox model: a copy of each row for each transition that it is at risk of."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy import sparse

from survstat.data.rows import Factor, Rows
from survstat.formula import Design
from survstat.formula.matrix import Layout
from survstat.formula.terms import Term
from survstat.linear.matrix import DesignMatrix
from survstat.linear.penalty import Penalty
from survstat.losses.fine_gray import only_cause
from survstat.models.cox.multistate.structure import NONE, Block, Structure

R = TypeVar("R", bound=Rows)

SOURCE = "(source)"  # the named column of a fit's rows that has the state which each is in


def at_risk(rows: Rows, design: Design, source: int, coefficients: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """The positions of the rows in the state `source` that have all that a transition needs.

    That is every column which its `coefficients` use, and one of the strata that the mask `strata` allows.
    """
    chosen = rows.numbers(SOURCE) == source
    if design.may_lack:
        too_small_to_overflow = np.finfo(float).eps
        used = np.flatnonzero(coefficients[:-1] != NONE)
        chosen &= ~np.isnan(rows.matrix.select(used).matvec(np.full(len(used), too_small_to_overflow)))
        chosen &= np.append(strata, False)[rows.stratum_codes()]
    return np.flatnonzero(chosen)


def members_of(rows: Rows, design: Design, structure: Structure) -> list[np.ndarray]:
    """`at_risk` for every transition."""
    needs = zip(structure.pairs[:, 0], structure.coefficients, structure.baselines != NONE, strict=True)
    return [at_risk(rows, design, *each) for each in needs]


def with_clusters(rows: R) -> R:
    """The rows with a cluster each, if they have none, so that a row's copies will not pass for independent."""
    if rows.cluster is not None:
        return rows
    return replace(rows, cluster=Factor(np.arange(len(rows)), ("",) * len(rows)))


def block_design(design: Design, structure: Structure, block: Block) -> Design:
    """The names and terms of a block's columns. Unless it stands alone, this cannot be applied to new data."""
    if structure.stands_alone(block):
        present = structure.baselines[block.transitions[0]] != NONE
        if present.all():
            return design
        return replace(design, strata_levels=tuple(np.array(design.strata_levels, dtype=object)[present]))
    names = [structure.names[j] for j in block.coefficients]
    own = [each for each in structure.terms(design) if each.coefficients.start in block.coefficients]
    terms = [
        Term(label, (), ()) if term is None else design.expanded.terms[term]._replace(label=label)
        for label, term, _ in own
    ]
    widths = np.array([len(each.coefficients) for each in own], dtype=np.intp)
    starts = [0, *widths.cumsum().tolist()]
    assign = np.repeat(np.arange(len(own)), widths)
    return replace(
        design,
        expanded=replace(design.expanded, terms=tuple(terms)),
        layout=Layout(tuple(names), tuple(assign.tolist()), tuple(starts), {}),
        strata_levels=tuple(map(str, block.baselines)) if len(block.baselines) > 1 else (),
        penalty=Penalty(),
    )


def block_matrix(matrix: DesignMatrix, structure: Structure, block: Block, transition: int) -> DesignMatrix:
    """Rows x the block's coefficients, for one of its transitions. Those of the others have zeros."""
    row = structure.coefficients[transition]
    columns = structure.columns_of(transition)
    places = block.coefficients.searchsorted(row[columns])
    own = matrix if len(columns) == matrix.shape[1] else matrix.select(columns)
    width = len(block.coefficients)
    if np.array_equal(places, np.arange(width)):
        return own
    constant = [] if row[-1] == NONE else [block.coefficients.searchsorted(row[-1])]
    if own.is_dense:
        values = np.zeros((len(matrix), width), order="F")
        values[:, places] = own.to_dense()
        values[:, constant] = 1
        return DesignMatrix(DesignMatrix.of(values).blocks, len(matrix), matrix.incomplete)
    filled = sparse.hstack([own.to_sparse(), np.ones((len(matrix), len(constant)))], format="csr")
    targets = np.append(places, constant).astype(np.intp)[filled.indices]
    spread = sparse.csr_array((filled.data, targets, filled.indptr), shape=(len(matrix), width))
    return DesignMatrix(DesignMatrix.of(spread).blocks, len(matrix), matrix.incomplete)


def block_strata(rows: Rows, structure: Structure, block: Block, transition: int) -> np.ndarray:
    """Each row's baseline among the block's, or -1 if the row is incomplete or the transition has none for it."""
    baselines = structure.baselines[transition]
    places = np.where(baselines == NONE, -1, block.baselines.searchsorted(baselines))
    return np.append(places, -1)[rows.stratum_codes()]


def as_at_risk(rows: R, structure: Structure, block: Block, transition: int, levels: tuple[str, ...]) -> R:
    """The rows as the block's model sees them, were each at risk of this transition. `levels` are its strata.

    A row in a stratum for which the transition has no baseline is incomplete.
    """
    codes = block_strata(rows, structure, block, transition)
    matrix = block_matrix(rows.matrix, structure, block, transition)
    return replace(rows, matrix=matrix, strata=Factor(codes, levels) if levels else None, complete=codes >= 0)


def stacked(rows: R, structure: Structure, block: Block, members: Sequence[np.ndarray], levels: tuple[str, ...]) -> R:
    """The `members` of each of the block's transitions in turn, with that transition as the event."""
    bare = replace(rows, columns={})
    n_initial = len(structure.states) - len(rows.y.causes)
    parts = []
    for transition in block.transitions:
        own = bare if len(members[transition]) == len(rows) else bare.take(members[transition])
        y = only_cause(own.y, structure.pairs[transition, 1] - n_initial + 1)
        parts.append(replace(as_at_risk(own, structure, block, transition, levels), y=y))
    return parts[0] if len(parts) == 1 else type(rows).concatenate(parts)
