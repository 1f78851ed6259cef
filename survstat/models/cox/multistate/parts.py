"""A multi-state fit as its blocks' Cox models: what follows from them, and how they are saved."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat.formula import Design
from survstat.linear.penalty import Penalty
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.multistate.stacking import block_design, stacked, with_clusters
from survstat.models.cox.multistate.structure import Structure
from survstat.results.codecs import Derived, Flag, Whole
from survstat.results.saving import Codec, Reader, Writer, require, saved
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


def from_parts(name: str) -> Any:
    """The metadata of one of the `joined` fields, which a file need not hold."""
    return saved(Derived(lambda file: joined(file["_parts"], file["_structure"], file["_sandwich"])[name]))


def write_part(file: Writer, part: CoxFit, number: int) -> dict[str, Any]:
    """A part's entry in a list. The names of its arrays begin with its `number`."""
    entry: dict[str, Any] = {"events": part.nevent, "converged": part.converged, "fit": {}}
    file.within(entry["fit"], f"{number}_").write(part)
    return entry


def read_part(entry: Reader, design: Design, number: int, rows: int) -> CoxFit:
    """What `write_part` wrote of a model of so many `rows`."""
    events = Whole(least=1, most=rows).read(entry, "events")
    top = Reader.of(entry.values, entry.arrays, design)
    return top.within(entry.values["fit"], f"{number}_").read(
        CoxFit,
        call=entry["call"],
        counts=replace(entry["counts"], exact=events, right=rows - events),
        converged=Flag().read(entry, "converged"),
        design=design,
        _training=None,
    )


class PartsCodec(Codec):
    """A list with an entry for each block, which are numbered from 1."""

    def write(self, file: Writer, key: str, value: Parts) -> None:
        entries = []
        for number, part in enumerate(value, 1):
            entries.append({"rows": part.n, **write_part(file, part, number)})
        file.values[key] = entries

    def read(self, file: Reader, key: str) -> Parts:
        structure = file["_structure"]
        require(len(file.values[key]) == len(structure.blocks), "its parts do not match its transitions")
        parts = []
        for number, (values, block) in enumerate(zip(file.values[key], structure.blocks, strict=True), 1):
            entry = file.within(values)
            design = block_design(file.design, structure, block)
            parts.append(read_part(entry, design, number, Whole(least=1).read(entry, "rows")))
        return tuple(parts)
