"""How a multi-state fit is saved, and what a file's fields must agree in."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat.formula import Design
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.multistate.parts import Parts, joined
from survstat.models.cox.multistate.stacking import block_design
from survstat.results.codecs import Array, Derived, Flag, Whole
from survstat.results.saving import Codec, Reader, Writer, require, saved

if TYPE_CHECKING:
    from survstat.models.cox.multistate.fit import MultiStateFit


def _n_states(file: Reader) -> int:
    return len(file["_structure"].states)


MOVES = Array(_n_states, lambda file: _n_states(file) + 1, least=0, dtype=np.intp)
P0 = Array("strata", _n_states, least=0, most=1)


def check_fit(fit: MultiStateFit) -> None:
    """Raise ValueError if the fields, as read from a file, do not agree."""
    require(fit._covariance.shape == (len(fit._names),) * 2, "its covariance does not match its coefficients")
    shares = fit._cluster_shares
    if shares is not None:
        require(shares.shape == (len(fit._parts),) * 2 and np.abs(shares).max() <= 1, "its clusters cannot be right")
    causes = fit.causes
    require(causes and fit.states[-len(causes) :] == causes, "its states do not match its formula")
    require(np.allclose(fit._p0.sum(axis=1), 1), "its starting chances do not sum to 1")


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
