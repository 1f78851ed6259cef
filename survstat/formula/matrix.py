"""From the variables of a formula to its design matrix."""

from collections.abc import Collection, Iterator
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from survstat._util.errors import InputError
from survstat.data.columns import Vector, from_codes
from survstat.data.rows import Factor
from survstat.data.table import ColumnBlock
from survstat.formula.coding import Coding
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.functions.factors import cross
from survstat.formula.limits import MAX_COLUMNS, check_size
from survstat.formula.scope import Scope
from survstat.formula.syntax import walk
from survstat.formula.term_columns import code_term, has_one_entry, write_term
from survstat.formula.terms import Terms
from survstat.formula.unseen import Unseen
from survstat.linear.blocks import Coded, Dense, Sparse, canonical
from survstat.linear.matrix import DesignMatrix

_LEAST_CODED = 32  # columns of a term from which sums by level cost less than products of dense indicators


class Layout(NamedTuple):
    """The names of a design matrix's columns, and the terms that they belong to."""

    names: tuple[str, ...]
    assign: tuple[int, ...]  # the term of each column
    starts: tuple[int, ...]  # the first column of each term, then the number of columns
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
    if derived > MAX_COLUMNS:  # cells are counted only once it is known which columns are dense
        check_size(rows, derived, max(widths, key=widths.__getitem__))

    names: list[str] = []
    assign: list[int] = []
    starts = [0]
    for position, term in enumerate(terms.terms):
        if term.label in widths:
            parts = [
                codings[label].names(plain.get(label, label), contrasted)
                if label in codings
                else (plain.get(label, label),)
                for label, contrasted in zip(term.variables, term.contrasted, strict=True)
            ]
            names += (":".join(reversed(cell)) for cell in product(*reversed(parts)))
            assign += [position] * widths[term.label]
        else:
            names.append(plain.get(term.label, term.label))
            assign.append(position)
        starts.append(len(names))
    return Layout(_make_unique(names), tuple(assign), tuple(starts), plain)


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

    Numeric columns that are terms by themselves bypass evaluation, and stay in blocks until they are copied.

    Attributes
    ----------
    blocks, sparse_blocks : list of ColumnBlock
        Those columns.
    vectors : dict of str to Vector
        Every other variable, by its label.
    missing : ndarray of bool
        The rows that cannot be used.
    tolerated : dict of str to ndarray of bool
        By variable, the missing values that leave a row usable, with NaN in that variable's columns.
    """

    def __init__(self, terms: Terms, scope: Scope) -> None:
        self.terms = terms
        self.scope = scope
        kinds = scope.memory.columns
        numbers = [name for name in terms.lone if scope.fitting or kinds.get(name) == "number"]
        # Without an intercept, a logical column may be coded as two.
        logical = [name for name in terms.lone if terms.intercept and (scope.fitting or kinds.get(name) == "logical")]
        blocks = scope.table.numeric_blocks(numbers, logical)
        self.blocks: list[ColumnBlock] = [block for block in blocks if not sparse.issparse(block.values)]
        self.sparse_blocks: list[ColumnBlock] = [block for block in blocks if sparse.issparse(block.values)]
        in_blocks = {name: block.kind for block in blocks for name in block.names}
        if scope.fitting:
            kinds.update(in_blocks)
        self.vectors: dict[str, Vector] = {
            label: evaluate_variable(node, scope)
            for label, node in terms.variables.items()
            if node.kind != "name" or node.value not in in_blocks
        }
        self._evaluated_terms = [i for i, term in enumerate(terms.terms) if term.variables[0] in self.vectors]

        self.missing = np.zeros(scope.table.n, dtype=bool)
        self.tolerated: dict[str, np.ndarray] = {}
        self._not_finite = [block for block in self.blocks if not np.isfinite(block.values).all()]
        for block in self._not_finite:
            self.missing |= np.isnan(block.values).any(axis=0)
        for _, absent in self._missing_from_sparse():
            self.missing |= absent
        for x in self.vectors.values():
            self.missing |= x.missing()

    def missing_by_variable(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each label, and the rows that lack that variable. Some that no row lacks are left out."""
        for block in self._not_finite:
            labels = (self.terms.terms[self.terms.lone[name]].label for name in block.names)
            yield from zip(labels, np.isnan(block.values), strict=True)
        yield from self._missing_from_sparse()
        yield from ((label, x.missing()) for label, x in self.vectors.items())

    def _missing_from_sparse(self) -> Iterator[tuple[str, np.ndarray]]:
        """For only those sparse columns that lack a value."""
        for block in self.sparse_blocks:
            entries = sparse.coo_array(block.values)
            unknown = np.isnan(entries.data)
            columns = entries.row[unknown]
            rows = entries.col[unknown]
            for j in np.unique(columns):
                label = self.terms.terms[self.terms.lone[block.names[j]]].label
                yield label, np.bincount(rows[columns == j], minlength=self.scope.table.n) > 0

    def features(self) -> list[str]:
        """The variables that make columns, other than strata and offsets."""
        special = {node.text for nodes in self.terms.specials.values() for node in nodes}
        return [label for label in self.terms.variables if label not in special]

    def tolerate(self, labels: Collection[str], even_all: bool = False) -> None:
        """Let rows lack these variables, whose columns then hold NaN: but not every feature, unless `even_all`."""
        if not labels or not self.missing.any():
            return
        lacking = {label: absent for label, absent in self.missing_by_variable() if absent.any()}
        self.tolerated = {label: absent for label, absent in lacking.items() if label in labels}
        features = self.features()
        self.missing = np.full_like(self.missing, bool(features) and not even_all)
        for label in features:
            self.missing &= lacking.get(label, False)
        for label in lacking.keys() - self.tolerated.keys():
            self.missing |= lacking[label]

    def tolerate_unseen(self, unseen: Unseen, expected: Collection[str]) -> None:
        """Once they `conform`, let rows lack any features, and record those that are not `expected` to be missing.

        A row that was given no feature at all is still `missing`.
        """
        lacking = {label: absent for label, absent in self.missing_by_variable() if absent.any()}
        if not lacking:
            return
        features = self.features()
        self.missing = np.any(list(lacking.values()), axis=0)
        self.tolerate(features, even_all=True)
        not_given = {}
        for label, absent in self.tolerated.items():
            inside = (unseen.levels.get(part.text) for part in walk(self.terms.variables[label]))
            not_given[label] = absent & ~np.any([rows for rows in inside if rows is not None], axis=0)
        if features and len(not_given) == len(features):
            self.missing |= np.all(list(not_given.values()), axis=0)
        for label, absent in not_given.items():
            if label not in expected and (absent & ~self.missing).any():
                unseen.missing[label] = absent & ~self.missing

    def conform(self, codings: dict[str, Coding], ignore: np.ndarray, lenient: Collection[str] = ()) -> None:
        """Put every variable on the levels of the fit. Unseen levels do not matter in the rows to `ignore`.

        In a `lenient` variable they become missing values that are tolerated.
        """
        for label, x in self.vectors.items():
            coding = codings.get(label)
            if coding is None:
                matches = x.kind in ("number", "date", "logical")
            elif coding.kind == "matrix":
                matches = x.kind == "matrix" and len(x.levels) == len(coding.levels)
            elif x.kind == "matrix":
                matches = False
            else:
                matches = True
                excused = np.ones_like(ignore) if label in lenient else ignore
                self.vectors[label] = self.scope.recode(x, coding.levels, label, excused, coding.empty)
                if label in lenient:
                    self.tolerated[label] = self.vectors[label].missing()
                if self.scope.fold is not None:
                    self.missing |= self.vectors[label].missing()
            if not matches:
                raise InputError(f"{label} now gives {x.describe()}, unlike what the model was fitted with")

    def design_matrix(self, codings: dict[str, Coding], layout: Layout, rows: np.ndarray | None) -> DesignMatrix:
        """The columns for `rows` (None for all), which share no memory with the data. Missing rows hold any value."""
        n = self.scope.table.n if rows is None else len(rows)
        chosen = {label: x.values if rows is None else x.values[rows] for label, x in self.vectors.items()}
        compact: list[Coded | Sparse] = []
        for block in self.sparse_blocks:
            values = canonical(block.values.T)
            compact.append(Sparse(self._positions(block, layout), values if rows is None else values[rows]))
        dense_terms = []
        for i in self._evaluated_terms:
            term = self.terms.terms[i]
            positions = np.arange(layout.starts[i], layout.starts[i + 1])
            complete = self.tolerated.keys().isdisjoint(term.variables)
            if complete and len(positions) >= _LEAST_CODED and has_one_entry(term, codings):
                compact.append(Coded(positions, *code_term(term, chosen, codings), term.label))
            elif complete and len(term.variables) == 1 and sparse.issparse(chosen[term.variables[0]]):
                compact.append(Sparse(positions, canonical(chosen[term.variables[0]]), term.label))
            else:
                dense_terms.append(i)

        is_dense = np.ones(len(layout.names), dtype=bool)
        for part in compact:
            is_dense[part.positions] = False
        widths = {self.terms.terms[i].label: layout.starts[i + 1] - layout.starts[i] for i in dense_terms}
        check_size(n, sum(widths.values()), max(widths, key=widths.__getitem__, default=""))
        positions = np.flatnonzero(is_dense)
        columns = np.empty((len(positions), n))
        for block in self.blocks:
            target = positions.searchsorted(self._positions(block, layout))
            columns[target] = block.values if rows is None else block.values.take(rows, axis=1)
        for i in dense_terms:
            term = self.terms.terms[i]
            first = positions.searchsorted(layout.starts[i])
            out = columns[first : first + widths[term.label]]
            write_term(term, chosen, codings, out)
            for absent in (self.tolerated[label] for label in term.variables if label in self.tolerated):
                out[:, absent if rows is None else absent[rows]] = np.nan
        return DesignMatrix([Dense(positions, columns.T), *compact], n)

    def _positions(self, block: ColumnBlock, layout: Layout) -> np.ndarray:
        return np.array([layout.starts[self.terms.lone[name]] for name in block.names], dtype=np.intp)

    def require_finite(
        self, matrix: DesignMatrix, layout: Layout, rows: np.ndarray | None, skip: np.ndarray | None
    ) -> None:
        """Name the first column that has an infinite value, outside the rows to `skip`."""
        doubtful = np.ones(len(layout.names), dtype=bool)
        for block in self.blocks:
            doubtful[self._positions(block, layout)] = any(block is other for other in self._not_finite)
        for part in matrix.blocks:
            doubtful[part.positions] = part.not_finite(doubtful[part.positions])
        for j in np.flatnonzero(doubtful).tolist():
            column = matrix.column(j)
            faulty = np.isinf(column) if self.tolerated else ~np.isfinite(column)
            if skip is not None:
                faulty[skip] = False
            if faulty.any():
                raise self._infinite(layout.names[j], faulty, rows)

    def _infinite(self, name: str, faulty: np.ndarray, rows: np.ndarray | None) -> InputError:
        if rows is not None:
            faulty = np.bincount(rows[faulty]) > 0
        return InputError(f"{name} is infinite in {self.scope.row(faulty)}; correct the value, or make it missing")

    def offset(self, rows: np.ndarray | None, skip: np.ndarray | None) -> np.ndarray | None:
        """The sum of the offsets in `rows`, with NaN in those to `skip`; None if the formula has none."""
        total = None
        for node in self.terms.specials.get("offset", ()):
            values = self.vectors[node.text].values
            values = values.copy() if rows is None else values[rows]
            if skip is not None:
                values[skip] = np.nan
            infinite = np.isinf(values)
            if infinite.any():
                raise self._infinite(node.text, infinite, rows)
            total = values if total is None else total + values
        return total

    def random_groups(self, rows: np.ndarray | None) -> dict[str, Factor | np.ndarray]:
        """Each random term's groups in `rows`, by its label. Once they `conform`, a new group's code is -1."""
        vectors = {node.text: self.vectors[node.text] for node in self.terms.specials.get("frailty", ())}
        return {label: Factor(x.values if rows is None else x.values[rows], x.levels) for label, x in vectors.items()}

    def strata(self) -> Vector | None:
        """The calls of strata() crossed into one factor."""
        labels = self.strata_calls()
        return cross([self._stratum(label) for label in labels], ", ") if labels else None

    def strata_calls(self) -> list[str]:
        return [node.text for node in self.terms.specials.get("strata", ())]

    def lacks_stratum(self) -> np.ndarray:
        """The rows that lack the value of a call of strata(), whether or not that is tolerated."""
        lacking = np.zeros(self.scope.table.n, dtype=bool)
        for label in self.strata_calls():
            lacking |= self.vectors[label].missing()
        return lacking

    def _stratum(self, label: str) -> Vector:
        """One call of strata(). Missing values that are tolerated make a level of their own."""
        x = self.vectors[label]
        if label not in self.tolerated:
            return x
        return from_codes("factor", np.where(x.missing(), len(x.levels), x.values), [*x.levels, f"{label} missing"])
