"""From the variables of a formula to its design matrix."""

from collections.abc import Collection, Iterator
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat.data.column_passes import all_finite
from survstat.data.columns import Vector
from survstat.data.table import Block, as_slice
from survstat.formula.coding import Coding
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.functions.factors import cross
from survstat.formula.limits import check_size
from survstat.formula.scope import Scope
from survstat.formula.terms import Term, Terms


class Layout(NamedTuple):
    names: tuple[str, ...]
    assign: tuple[int, ...]  # the term of each column
    starts: tuple[int, ...]  # the first column of each term, then the number of columns
    derived: int  # the columns that are not just a numeric variable
    widest: str  # the term with most of them
    plain: dict[str, str]  # the names by which results show those variables that a formula has in backticks


def lay_out(terms: Terms, codings: dict[str, Coding], rows: int, backticks: bool = False) -> Layout:
    """R's column names, by default without `backticks`. Within an interaction, the first variable varies fastest."""
    plain = {} if backticks else _plain_names(terms)
    widths: dict[str, int] = {}
    for term in terms.terms:
        if len(term.variables) > 1 or term.label in codings:
            coded = [(v, c) for v, c in zip(term.variables, term.contrasted, strict=True) if v in codings]
            for label, contrasted in coded:
                codings[label].check(terms.variables[label], contrasted)
            widths[term.label] = prod(codings[label].width(contrasted) for label, contrasted in coded)
    derived = sum(widths.values())
    widest = max(widths, key=widths.__getitem__, default="")
    check_size(rows, derived, widest)

    names: list[str] = []
    assign: list[int] = []
    starts = [0]
    for position, term in enumerate(terms.terms):
        if term.label in widths:
            parts = [
                [
                    plain.get(label, label) + end
                    for end in (codings[label].suffixes(contrasted) if label in codings else [""])
                ]
                for label, contrasted in zip(term.variables, term.contrasted, strict=True)
            ]
            names += (":".join(reversed(cell)) for cell in product(*reversed(parts)))
            assign += [position] * widths[term.label]
        else:
            names.append(plain.get(term.label, term.label))
            assign.append(position)
        starts.append(len(names))
    return Layout(_make_unique(names), tuple(assign), tuple(starts), derived, widest, plain)


def _plain_names(terms: Terms) -> dict[str, str]:
    """A column keeps its backticks only if it is spelt like another term, or like a parameter of a model."""
    quoted = {label: node.value for label, node in terms.variables.items() if node.kind == "name" and label[0] == "`"}
    taken = {*terms.variables, *(term.label for term in terms.terms), "(Intercept)", "Log(scale)", ""} if quoted else ()
    return {label: name for label, name in quoted.items() if name not in taken}


def _make_unique(names: list[str]) -> tuple[str, ...]:
    """Level 2 of `stage` and a column `stage2` share a name, but coefficients are looked up by name."""
    taken = set(names)
    if len(taken) < len(names):
        repeats: dict[str, int] = {}
        for i, name in enumerate(names):
            while name in repeats and names[i] in taken:
                repeats[name] += 1
                names[i] = f"{name}.{repeats[name]}"
            repeats.setdefault(name, 0)
            taken.add(names[i])
    return tuple(names)


class Covariates:
    """The right side of a formula, evaluated on every row of a table.

    Numeric columns that are terms by themselves bypass evaluation, and stay in blocks until they are copied to x.
    """

    def __init__(self, terms: Terms, scope: Scope) -> None:
        self.terms = terms
        self.scope = scope
        kinds = scope.memory.columns
        self.blocks: list[Block] = scope.table.numeric_blocks(
            terms.lone if scope.fitting else [name for name in terms.lone if kinds.get(name) == "number"]
        )
        in_blocks = {name: "number" for block in self.blocks for name in block.names}
        if scope.fitting:
            kinds.update(in_blocks)
        self.vectors: dict[str, Vector] = {
            label: evaluate_variable(node, scope)
            for label, node in terms.variables.items()
            if node.kind != "name" or node.value not in in_blocks
        }
        self.built = [i for i, term in enumerate(terms.terms) if term.variables[0] in self.vectors]

        self.missing = np.zeros(scope.table.n, dtype=bool)
        self.gaps: dict[str, np.ndarray] = {}  # the missing values that are tolerated, by variable
        self.suspect = [block for block in self.blocks if not _all_finite(block.values)]
        for block in self.suspect:
            self.missing |= np.isnan(block.values).any(axis=0)
        for x in self.vectors.values():
            self.missing |= x.missing()

    def missing_by_variable(self) -> Iterator[tuple[str, np.ndarray]]:
        for block in self.suspect:
            labels = (self.terms.terms[self.terms.lone[name]].label for name in block.names)
            yield from zip(labels, np.isnan(block.values), strict=True)
        yield from ((label, x.missing()) for label, x in self.vectors.items())

    def features(self) -> list[str]:
        """The variables that make columns, other than strata and offsets."""
        special = {node.text for nodes in self.terms.specials.values() for node in nodes}
        return [label for label in self.terms.variables if label not in special]

    def tolerate(self, labels: Collection[str]) -> None:
        """Let rows lack these variables, whose columns then hold NaN, unless a row lacks every variable."""
        if not labels or not self.missing.any():
            return
        gaps = {label: gap for label, gap in self.missing_by_variable() if gap.any()}
        self.gaps = {label: gap for label, gap in gaps.items() if label in labels}
        self.missing = np.ones_like(self.missing)
        for label in self.features():
            self.missing &= gaps.get(label, False)
        for label in gaps.keys() - self.gaps.keys():
            self.missing |= gaps[label]

    def conform(self, codings: dict[str, Coding], ignore: np.ndarray, lenient: Collection[str] = ()) -> None:
        """Put every variable on the levels of the fit. Unseen levels do not matter in the rows to `ignore`.

        In a `lenient` variable they become gaps.
        """
        for label, x in self.vectors.items():
            coding = codings.get(label)
            if coding is None:
                matches = x.kind in ("number", "date", "logical")
            elif coding.kind == "matrix":
                matches = x.kind == "matrix" and len(x.levels) == len(coding.levels)
            elif matches := x.kind != "matrix":
                excused = np.ones_like(ignore) if label in lenient else ignore
                self.vectors[label] = self.scope.recode(x, coding.levels, label, excused, coding.empty)
                if label in lenient:
                    self.gaps = self.gaps | {label: self.vectors[label].missing()}
                if self.scope.fold is not None:
                    self.missing |= self.vectors[label].missing()
            if not matches:
                raise InputError(f"{label} now gives {x.describe()}, unlike what the model was fitted with")

    def matrix(self, codings: dict[str, Coding], layout: Layout, rows: np.ndarray | None) -> np.ndarray:
        """The design matrix for `rows` (None for all), in one allocation. Missing rows hold any value."""
        n = self.scope.table.n if rows is None else len(rows)
        check_size(n, layout.derived, layout.widest)
        if not self.vectors and len(self.blocks) == 1 and self.blocks[0].copied:  # the block is already the matrix
            values = self.blocks[0].values
            return (values if rows is None else values.take(rows, axis=1)).T
        x = np.empty((n, len(layout.names)), order="F")
        columns = x.T
        starts = layout.starts
        for names, values, _ in self.blocks:
            target = as_slice([starts[self.terms.lone[name]] for name in names])
            columns[target] = values if rows is None else values.take(rows, axis=1)
        if self.built:
            chosen = {label: v.values if rows is None else v.values[rows] for label, v in self.vectors.items()}
            with np.errstate(all="ignore"):
                for i in self.built:
                    _write_term(self.terms.terms[i], chosen, codings, columns[starts[i] : starts[i + 1]])
                    for gap in (self.gaps[label] for label in self.terms.terms[i].variables if label in self.gaps):
                        columns[starts[i] : starts[i + 1], gap if rows is None else gap[rows]] = np.nan
        return x

    def require_finite(self, x: np.ndarray, layout: Layout, rows: np.ndarray | None, skip: np.ndarray | None) -> None:
        """Name the first infinite value in `x`, outside the rows to `skip`."""
        spans = [(layout.starts[i], layout.starts[i + 1]) for i in self.built]
        if self.suspect:
            spans = [(0, x.shape[1])]
        for start, stop in spans:
            if all_finite(x.T[start:stop]):
                continue
            faulty = np.isinf(x[:, start:stop]) if self.gaps else ~np.isfinite(x[:, start:stop])
            if skip is not None:
                faulty[skip] = False
            if faulty.any():
                column = int(faulty.any(axis=0).argmax())
                raise self._infinite(layout.names[start + column], faulty[:, column], rows)

    def _infinite(self, name: str, faulty: np.ndarray, rows: np.ndarray | None) -> InputError:
        if rows is not None:
            faulty = np.bincount(rows[faulty]) > 0
        return InputError(f"{name} is infinite in {self.scope.row(faulty)}; correct the value, or make it missing")

    def offset(self, rows: np.ndarray | None, skip: np.ndarray | None) -> np.ndarray | None:
        total = None
        for node in self.terms.specials.get("offset", ()):
            values = self.vectors[node.text].values
            values = values.copy() if rows is None else values[rows]
            if skip is not None:
                values[skip] = np.nan
            if (infinite := np.isinf(values)).any():
                raise self._infinite(node.text, infinite, rows)
            total = values if total is None else total + values
        return total

    def strata(self) -> Vector | None:
        nodes = self.terms.specials.get("strata")
        return cross([self.vectors[node.text] for node in nodes], ", ") if nodes else None


def _all_finite(columns: np.ndarray) -> bool:
    return all_finite(columns) if columns.dtype == np.float64 else bool(np.isfinite(columns).all())


def _write_term(term: Term, values: dict[str, np.ndarray], codings: dict[str, Coding], out: np.ndarray) -> None:
    """Fill `out` (columns x rows), multiplying the columns so far by those of each further variable."""
    done = 0
    for label, contrasted in zip(term.variables, term.contrasted, strict=True):
        coding = codings.get(label)
        width = coding.width(contrasted) if coding else 1
        part = np.empty((width, out.shape[1])) if done else out[:width]
        if coding:
            coding.write(values[label], contrasted, part)
        else:
            part[0] = values[label]
        if done:
            for j in reversed(range(width)):  # the first columns are an input, so they are overwritten last
                np.multiply(out[:done], part[j], out=out[j * done : (j + 1) * done])
        done = max(done, 1) * width
