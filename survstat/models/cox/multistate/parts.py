"""A multi-state fit as its blocks' Cox models, and what follows from them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat.linear.penalty import Penalty
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.multistate.stacking import block_design, stacked, with_clusters
from survstat.models.cox.multistate.structure import Structure
from survstat.results.smooths import Shrinkage

if TYPE_CHECKING:
    from survstat.models.cox.multistate.fit import MultiStateFit

Parts = tuple[CoxFit, ...]  # one for each of `Structure.blocks`


def counted(parts: Parts) -> Parts:
    """Those in the log-likelihood. As in R, a transition with no coefficients is left out, unless none has any."""
    return tuple(part for part in parts if part._names) or parts


def in_order(values: list[np.ndarray], structure: Structure) -> np.ndarray:
    """A value for each coefficient, from those of each block."""
    result = np.empty(len(structure.names))
    for own, block in zip(values, structure.blocks, strict=True):
        result[block.coefficients] = own
    return result


def naive_covariance(parts: Parts, structure: Structure) -> np.ndarray:
    """The inverse of the information, which is 0 between blocks."""
    result = np.zeros((len(structure.names),) * 2)
    for part, block in zip(parts, structure.blocks, strict=True):
        result[np.ix_(block.coefficients, block.coefficients)] = part.inference.inverse_information
    return result


def joined(parts: Parts, structure: Structure, sandwich: np.ndarray | None) -> dict[str, Any]:
    """The fields of the whole that follow from the parts."""
    naive = naive_covariance(parts, structure)
    return {
        "loglik": sum(part.loglik for part in counted(parts)),
        "iterations": max(part.iterations for part in parts),
        "_names": structure.names,
        "_parameters": in_order([part._parameters for part in parts], structure),
        "_covariance": naive if sandwich is None else sandwich,
        "_naive_covariance": None if sandwich is None else naive,
    }


def shrinkage_of(parts: Parts) -> Shrinkage | None:
    """That of each of `Structure.terms`. Penalised terms need parts that stand alone, whose terms come in turn."""
    found = [part._shrinkage for part in parts if part._shrinkage is not None]
    return Shrinkage(*np.concatenate(found, axis=1)) if found else None


def as_one(fit: MultiStateFit) -> CoxFit:
    """The `counted` parts as one Cox model of their stacked rows, with the same coefficients."""
    structure = fit._structure
    rows = with_clusters(fit._rows("this"))
    pairs = list(zip(fit._parts, structure.blocks, strict=True))
    transitions = [k for part, block in pairs if part in counted(fit._parts) for k in block.transitions]
    whole = structure.block_of(sorted(transitions))
    design = block_design(fit.design, structure, whole)
    training = stacked(rows, structure, whole, fit._members, design.strata_levels)
    penalties = [
        replace(term, positions=block.coefficients[term.positions])
        for part, block in pairs
        for term in part._penalty.terms
    ]
    events = int(np.count_nonzero(training.y.event))
    return replace(
        fit._parts[0],
        counts=replace(fit.counts, exact=events, right=len(training) - events),
        converged=fit.converged,
        design=design,
        null_loglik=fit.null_loglik,
        _training=training,
        _init=fit._init,
        _centre=training.matrix.means(),
        _df=fit.df,
        _penalty=Penalty(tuple(penalties)),
        _shrinkage=None,
        **joined(fit._parts, structure, fit._sandwich),
    )
