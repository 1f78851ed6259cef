"""How coefficients make each row's parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations_with_replacement

import numpy as np

from survstat.data.rows import Rows, codes_of
from survstat.formula import Design
from survstat.linear.blocks import RowChoice
from survstat.linear.matrix import DesignMatrix
from survstat.models.survreg.families import CURE, Entry


@dataclass(frozen=True, eq=False)
class Component:
    """`size` coefficients that add to one of a family's parameters.

    They are those of the columns `x`, which count with a `sign`. Without columns they are constants: one for each
    stratum if there are the rows' `strata`, and otherwise one for all.
    """

    parameter: int
    size: int
    x: DesignMatrix | None = None
    strata: np.ndarray | None = None
    sign: int = 1

    @property
    def is_single(self) -> bool:
        """Whether it is one constant for all rows."""
        return self.x is None and self.strata is None

    @property
    def matrix(self) -> DesignMatrix:
        """The columns, or the strata's indicators."""
        if self.x is not None:
            return self.x
        assert self.strata is not None
        return DesignMatrix.of_codes(self.strata, self.size)

    def take(self, rows: RowChoice) -> "Component":
        x = None if self.x is None else self.x.take(rows)
        return replace(self, x=x, strata=None if self.strata is None else self.strata[rows])

    def matvec(self, coefficients: np.ndarray) -> np.ndarray:
        """What it adds in each row; a single value if that is the same in all."""
        if self.x is not None:
            return self.x.matvec(self.sign * coefficients)
        return coefficients if self.strata is None else coefficients[self.strata]

    def matmul(self, coefficients: np.ndarray) -> np.ndarray:
        """As `matvec`, for a matrix of coefficients."""
        return self.matvec(coefficients) if self.x is None else self.x.matmul(self.sign * coefficients)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        if self.x is not None:
            return self.sign * self.x.rmatvec(values)
        return values.sum(keepdims=True) if self.strata is None else np.bincount(self.strata, values, self.size)

    def cross(self, other: "Component", weights: np.ndarray) -> np.ndarray:
        """The weighted products of its columns with those of another."""
        if self.is_single:
            return other.rmatvec(weights)[None]
        if other.is_single:
            return self.rmatvec(weights)[:, None]
        if self.x is not None and other.x is not None:
            return self.x.cross(other.x, weights if self.sign == other.sign else -weights)
        if self.strata is None:
            return other.cross(self, weights).T
        if other.x is None:  # both have the model's strata
            return np.diag(self.rmatvec(weights))
        return other.sign * other.x.sums_by(self.strata, self.size, weights).to_dense()

    def covariance(self, other: "Component", covariance: np.ndarray) -> np.ndarray:
        """That of what it and another add in each row, from the `covariance` of their coefficients."""
        if self.is_single:
            return other.matvec(covariance[0])
        if other.is_single:
            return self.matvec(covariance[:, 0])
        if self.x is None and other.x is None:
            return covariance[self.strata, other.strata]
        return self.sign * other.sign * self.matrix.quadratic_forms(covariance, other.matrix)


@dataclass(frozen=True)
class ParameterLayout:
    """The components of a model, with their coefficients end to end.

    Attributes
    ----------
    components : sequence of Component
    base : ndarray
        What each parameter is without them.
    offset : ndarray or None
        What is added to the first parameter of each row.
    n : int
        The number of rows.
    """

    components: Sequence[Component]
    base: np.ndarray
    offset: np.ndarray | None
    n: int

    @cached_property
    def spans(self) -> list[tuple[Component, slice]]:
        """Each component, and where its coefficients are."""
        stops = accumulate(component.size for component in self.components)
        return [(each, slice(stop - each.size, stop)) for each, stop in zip(self.components, stops, strict=True)]

    @cached_property
    def size(self) -> int:
        """The number of coefficients."""
        return sum(component.size for component in self.components)

    def take(self, rows: RowChoice) -> "ParameterLayout":
        n = len(range(self.n)[rows] if isinstance(rows, slice) else rows)
        offset = None if self.offset is None else self.offset[rows]
        return ParameterLayout([component.take(rows) for component in self.components], self.base, offset, n)

    def null(self) -> "ParameterLayout":
        """The model with no columns. As in R, it has an intercept even if this one has none."""
        constants = [component for component in self.components if component.x is None]
        if not constants or constants[0].parameter != 0:
            constants.insert(0, Component(0, 1))
        return replace(self, components=constants)

    def columns_of(self, design: Design) -> slice:
        """Where the formula's columns are among the coefficients."""
        first = self.components[0].size if design.intercept else 0
        return slice(first, first + len(design.names))

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Parameters x rows."""
        common = self.base.copy()
        for component, span in self.spans:
            if component.is_single:
                common[component.parameter] += coefficients[span.start]
        scores = np.empty((len(common), self.n))
        scores[:] = common[:, None]
        if self.offset is not None:
            scores[0] += self.offset
        for component, span in self.spans:
            if not component.is_single:
                scores[component.parameter] += component.matvec(coefficients[span])
        return scores

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """The gradient in the coefficients, from each row's `slopes` in the parameters (parameters x rows)."""
        result = np.empty(self.size)
        for component, span in self.spans:
            result[span] = component.rmatvec(slopes[component.parameter])
        return result

    def products(self, weights: Callable[[int, int], np.ndarray]) -> np.ndarray:
        """The products of all the columns, with weights(j, k) between those of parameters j and k."""
        result = np.empty((self.size, self.size))
        for (a, down), (b, across) in combinations_with_replacement(self.spans, 2):
            block = a.cross(b, weights(a.parameter, b.parameter))
            result[down, across] = block
            if a is not b:
                result[across, down] = block.T
        return result

    def cluster_scores(self, slopes: np.ndarray, cluster: np.ndarray) -> DesignMatrix:
        """Each cluster's share of `gradient`, as clusters x coefficients. `cluster` has codes from 0."""
        count = int(cluster.max()) + 1
        totals = []
        for component in self.components:
            values = component.sign * slopes[component.parameter]
            if component.is_single:
                totals.append(DesignMatrix.of(np.bincount(cluster, values)[:, None]))
            else:
                totals.append(component.matrix.sums_by(cluster, count, values))
        return DesignMatrix.beside(totals, count)

    def covariance(self, covariance: np.ndarray, rows: RowChoice) -> np.ndarray:
        """That of the parameters of some `rows` (parameters x parameters x rows), from that of the coefficients."""
        chosen = self.take(rows)
        result = np.zeros((len(self.base), len(self.base), chosen.n))
        for (a, down), (b, across) in combinations_with_replacement(chosen.spans, 2):
            values = a.covariance(b, covariance[down, across])
            result[a.parameter, b.parameter] += values
            if a is not b:
                result[b.parameter, a.parameter] += values
        return result


def lay_out(entry: Entry, design: Design, scale: float | None, rows: Rows | None) -> tuple[ParameterLayout, list[str]]:
    """The layout for `rows`, and the names of its coefficients. Without rows, it gives only sizes and positions.

    The order is R's, with `anc` and `cure` in the middle: the intercept, the formula's columns, those of `anc`, the
    intercept and columns of `cure`, then the other parameters. A fixed `scale` has no coefficient.
    """
    levels = design.strata_levels
    strata = None if rows is None else codes_of(rows.strata)
    components: list[Component] = []
    names: list[str] = []

    def add_constants(parameter: int, name: str) -> None:
        if levels and parameter in entry.stratified:
            components.append(Component(parameter, len(levels), strata=strata))
            inside = name.startswith("Log(")
            names.extend(f"{name[:-1]}[{level}])" if inside else f"{name}[{level}]" for level in levels)
        else:
            components.append(Component(parameter, 1))
            names.append(name)

    if design.intercept:
        add_constants(0, "(Intercept)")
    if design.names:
        components.append(Component(0, len(design.names), None if rows is None else rows.matrix))
        names += design.names
    for key, other in design.extra.items():
        parameter, sign = entry.ancillary[key]
        if key == CURE:
            add_constants(parameter, entry.names[parameter])
        if other.names:
            x = None if rows is None else DesignMatrix.of(rows.extra[key])
            components.append(Component(parameter, len(other.names), x, sign=sign))
            names += [f"{key}({name})" for name in other.names]
    base = np.zeros(len(entry.names))
    if scale is None:
        for parameter, name in enumerate((entry.uncured or entry).names[1:], 1):
            add_constants(parameter, f"{name}.1" if name in names else name)
    else:
        base[1] = np.log(scale)
    if rows is None:
        return ParameterLayout(components, base, None, 0), names
    return ParameterLayout(components, base, rows.offset, len(rows)), names
