"""How coefficients make each row's parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survstat.formula import Design
from survstat.models.survreg.families import Entry
from survstat.models.survreg.products import Passes
from survstat.results.rows import Rows


class Part(NamedTuple):
    """Coefficients that add to one parameter: those of the columns `x`, of the groups `codes`, or else one constant."""

    parameter: int
    size: int
    x: np.ndarray | None = None
    codes: np.ndarray | None = None
    sign: int = 1

    def take(self, rows: np.ndarray | slice) -> "Part":
        x, codes = (None if array is None else array[rows] for array in (self.x, self.codes))
        return Part(self.parameter, self.size, x, codes, self.sign)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """The columns times `coefficients`, which may be a matrix."""
        if self.x is not None:
            return self.x @ (self.sign * coefficients)
        return coefficients[:1] if self.codes is None else coefficients[self.codes]


@dataclass(frozen=True)
class Layout:
    """The parts of a model, with their coefficients end to end.

    Attributes:
        parts: The parts.
        base: What each parameter is without them.
        offset: What is added to the first parameter of each row.
        n: The number of rows.
    """

    parts: Sequence[Part]
    base: np.ndarray
    offset: np.ndarray | None
    n: int

    def spans(self) -> list[tuple[Part, slice]]:
        return self._spans

    @cached_property
    def _spans(self) -> list[tuple[Part, slice]]:
        spans = []
        first = 0
        for part in self.parts:
            spans.append((part, slice(first, first + part.size)))
            first += part.size
        return spans

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def take(self, rows: np.ndarray | slice) -> "Layout":
        n = len(range(self.n)[rows] if isinstance(rows, slice) else rows)
        offset = None if self.offset is None else self.offset[rows]
        return Layout([part.take(rows) for part in self.parts], self.base, offset, n)

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Parameters x rows."""
        return Passes(self).scores(np.ascontiguousarray(coefficients), 0, self.n)

    def covariance(self, covariance: np.ndarray) -> np.ndarray:
        """That of each row's parameters (parameters x parameters x rows), from that of the coefficients."""
        result = np.zeros((len(self.base), len(self.base), self.n))
        spans = self.spans()
        for a, down in spans:
            for b, across in spans:
                block = covariance[down, across]
                if a.x is not None or b.x is not None:
                    dense, other, block = (b, a, block) if b.x is not None else (a, b, block.T)
                    value = dense.sign * (other.times(block) * dense.x).sum(axis=1)
                else:
                    value = block[0 if a.codes is None else a.codes, 0 if b.codes is None else b.codes]
                result[a.parameter, b.parameter] += value
        return result


def lay_out(entry: Entry, design: Design, scale: float | None, rows: Rows | None) -> tuple[Layout, list[str]]:
    """The layout for `rows`, and the names of its coefficients.

    The order is R's, with `anc` in the middle: the intercept, the formula's columns, those of `anc`, then the other
    parameters. A fixed `scale` has no coefficient.
    """
    levels = design.strata_levels
    codes = None if rows is None or rows.strata is None else rows.strata.codes
    parts: list[Part] = []
    names: list[str] = []

    def constant(k: int, name: str) -> None:
        if levels and k in entry.stratified:
            parts.append(Part(k, len(levels), codes=codes))
            inside = name.startswith("Log(")
            names.extend(f"{name[:-1]}[{level}])" if inside else f"{name}[{level}]" for level in levels)
        else:
            parts.append(Part(k, 1))
            names.append(name)

    if design.intercept:
        constant(0, "(Intercept)")
    if design.names:
        parts.append(Part(0, len(design.names), None if rows is None else rows.x))
        names += design.names
    for key, other in design.extra.items():
        if other.names:
            k, sign = entry.ancillary[key]
            parts.append(Part(k, len(other.names), None if rows is None else rows.extra[key], sign=sign))
            names += [f"{key}({name})" for name in other.names]
    base = np.zeros(len(entry.names))
    if scale is None:
        for k, name in enumerate(entry.names[1:], 1):
            constant(k, f"{name}.1" if name in names else name)
    else:
        base[1] = np.log(scale)
    return Layout(parts, base, None if rows is None else rows.offset, 0 if rows is None else len(rows.x)), names
