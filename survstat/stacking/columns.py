"""A member's columns, from those of its stack. So new data is read once, and the members cannot disagree about it."""

import numpy as np

from survstat.formula import Design
from survstat.formula.coding import SINGLE
from survstat.learners.fit import LearnedFit
from survstat.learners.stand_ins import takes_nan
from survstat.models.mtlr.fit import MTLRFit

Member = MTLRFit | LearnedFit


def _columns_of(design: Design) -> list[tuple[str, str]]:
    """Each column's term and name."""
    return [(design.expanded.terms[k].label, name) for k, name in zip(design.layout.assign, design.names, strict=True)]


class MemberColumns:
    """Copies the columns that both have, and writes each of the stack's columns of level codes as the member would.

    A member that dropped incomplete rows may know fewer levels than the stack. Such a level counts as missing, and what
    the member cannot lack takes its typical value.

    Raises
    ------
    ValueError
        If some of the member's columns do not follow from the stack's.
    """

    def __init__(self, stack: Design, member: Member) -> None:
        design = member.design
        positions = {term.label: k for k, term in enumerate(stack.expanded.terms)}
        if not all(term.label in positions for term in design.expanded.terms):
            raise ValueError("it has terms that the stack lacks")
        self._design = design
        self._stand_ins = member._stand_ins if isinstance(member, LearnedFit) else member._moments.mean
        self._needed = ~takes_nan(design)
        self._factors = []
        coded = set()
        for k, term in enumerate(design.expanded.terms):
            coding = stack.codings.get(term.label)
            if coding is not None and coding.contrast in SINGLE:
                own = design.codings[term.label]
                known = {level: code for code, level in enumerate(own.levels) if level not in own.empty}
                codes = np.array([*(known.get(level, -1) for level in coding.levels), -1])  # the last is for NaN
                self._factors.append((k, stack.layout.starts[positions[term.label]], codes))
                coded.add(term.label)
        for label, coding in design.codings.items():
            if label not in coded and coding.contrast != "treatment" and coding != stack.codings.get(label):
                raise ValueError(f"its rows do not have every level of {label}")
        sources = {column: j for j, column in enumerate(_columns_of(stack))}
        columns = _columns_of(design)
        self._copied = [j for j, (label, _) in enumerate(columns) if label not in coded]
        if not all(columns[j] in sources for j in self._copied):
            raise ValueError("it has columns that the stack lacks")
        self._sources = [sources[columns[j]] for j in self._copied]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The member's rows x columns, from the stack's."""
        design = self._design
        own = np.empty((len(x), len(self._needed)), order="F")
        own[:, self._copied] = x[:, self._sources]
        for k, source, table in self._factors:
            term = design.expanded.terms[k]
            coding = design.codings[term.label]
            codes = table[np.nan_to_num(x[:, source], nan=-1).astype(np.intp)]
            start = design.layout.starts[k]
            block = own[:, start : start + coding.width(term.contrasted[0])]
            coding.write(codes, term.contrasted[0], block.T)
            block[codes < 0] = np.nan
        if self._stand_ins is not None:
            np.copyto(own, self._stand_ins, where=np.isnan(own) & self._needed)
        return own
