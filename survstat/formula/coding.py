"""How a variable other than a plain number becomes columns."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from survstat._util.errors import FormulaError, InputError, warn
from survstat.data.columns import CATEGORICAL, LOGICAL_LEVELS, Vector, drop_unused, list_some
from survstat.data.text import guess_type, respelling
from survstat.formula.call import match_arguments
from survstat.formula.functions import SPECIAL_FUNCTIONS
from survstat.formula.functions.spline import NAMED
from survstat.formula.limits import MAX_BASIS, MAX_DEGREE
from survstat.formula.scope import Scope
from survstat.formula.syntax import Node
from survstat.formula.terms import Terms, special_of, without_reference

CONTRASTS = ("treatment", "sum", "helmert", "poly", "none")  # "none" is a column for every level, as a penalty allows
SINGLE = ("codes", "ranks")  # in place of a contrast: one column of the levels' positions, unordered or ordered
_MANY_LEVELS = 20  # beyond which text is more likely numbers, dates or an identifier than categories


class Coding(NamedTuple):
    kind: str  # factor, logical or matrix
    levels: tuple[str, ...]  # of a matrix, the names of its columns
    contrast: str = "treatment"
    base: int = 0  # the position of the reference level
    empty: tuple[str, ...] = ()  # declared levels that no row of the fit had, and that nothing is known about

    def width(self, contrasted: bool) -> int:
        return 1 if self.contrast in SINGLE else len(self.levels) - (contrasted and self.kind != "matrix")

    def suffixes(self, contrasted: bool) -> tuple[str, ...]:
        """What R appends to the variable's label to name each column."""
        if self.contrast in SINGLE:
            return ("",)
        if self.kind == "matrix" or not contrasted:
            return self.levels
        if self.contrast == "treatment":
            return self.levels[: self.base] + self.levels[self.base + 1 :]
        numbers = range(1, len(self.levels))
        if self.contrast == "poly":
            return tuple((".L", ".Q", ".C")[i - 1] if i <= 3 else f"^{i}" for i in numbers)
        return tuple(map(str, numbers))

    def names(self, label: str, contrasted: bool) -> tuple[str, ...]:
        """R's names for the columns of the variable that is shown as `label`."""
        return self.levels if self.contrast == NAMED else tuple(label + end for end in self.suffixes(contrasted))

    def check(self, node: Node, contrasted: bool) -> None:
        label = node.text
        count = len(self.levels)
        if self.kind == "matrix" or self.contrast in SINGLE:
            return
        if special_of(node) and not contrasted:  # a single stratum can have its own slope
            return
        if count < 2:
            raise InputError(
                f"{label} has only one level in the rows used ({list_some(self.levels)}), so it can have no effect; "
                "remove it from the formula"
            )
        most = {"treatment": count, "poly": MAX_DEGREE + 1}.get(self.contrast, MAX_BASIS)
        if contrasted and count > most:
            raise FormulaError(
                f"{label} has {count:,} levels, and {self.contrast} contrasts allow {most:,}; "
                "use C(..., contr.treatment)"
            )

    def write(self, values: np.ndarray, contrasted: bool, out: np.ndarray) -> None:
        """Fill `out` (columns x rows) from level codes, or from the rows of a matrix. A code of -1 gives any value."""
        if self.kind == "matrix":
            out[:] = values.T
        elif self.contrast in SINGLE:
            out[0] = values
        elif contrasted and self.contrast != "treatment":
            np.take(_contrast_matrix(self.contrast, len(self.levels)).T, values, axis=1, out=out, mode="clip")
        else:
            levels = np.arange(len(out))
            if contrasted:
                levels[self.base :] += 1
            np.equal(levels[:, None], values, out=out)


@lru_cache(maxsize=16)
def _contrast_matrix(contrast: str, count: int) -> np.ndarray:
    from formulaic.transforms.contrasts import HelmertContrasts, PolyContrasts, SumContrasts

    coder = {"sum": SumContrasts, "helmert": HelmertContrasts, "poly": PolyContrasts}[contrast]()
    return np.asarray(coder.get_coding_matrix(list(range(count))), dtype=np.float64)


def settle_contrasts(terms: Terms, codings: dict[str, Coding], optional_intercept: bool) -> Terms:
    """`terms`, with a column for every level of a factor that is penalised, or that stands in for the intercept."""
    whole = {label for label, coding in codings.items() if coding.contrast == "none"}
    if whole:
        settled = (term._replace(contrasted=(False,)) if term.label in whole else term for term in terms.terms)
        terms = replace(terms, terms=tuple(settled))
    if terms.intercept or not optional_intercept:
        return terms
    return without_reference(terms, {label for label, coding in codings.items() if coding.kind != "matrix"})


def choose_coding(node: Node, x: Vector, rows: np.ndarray | slice, from_dot: bool, single: bool) -> Coding | None:
    """The coding of a variable, given the rows that the fit uses. Plain numbers need none.

    With `single`, a factor makes one column.
    """
    if x.kind == "logical":
        return Coding("logical", LOGICAL_LEVELS)
    if x.kind == "matrix":
        return Coding("matrix", x.levels, NAMED) if x.contrast == (NAMED, 0) else Coding("matrix", x.levels)
    if x.kind not in CATEGORICAL:
        return None
    # As in R, declared categories keep their unused levels, and text has only those that occur.
    if x.kind == "text" or special_of(node):
        x = drop_unused(x._replace(values=x.values[rows]))
    if from_dot and len(x.levels) >= _MANY_LEVELS:
        _check_identifier(node.text, x, len(drop_unused(x).levels))
    if x.kind == "text" and node.kind == "name":
        _check_text(node.text, x.levels, single)
    if x.penalty is not None:
        return Coding("factor", x.levels, "none")
    contrast, base = x.contrast or ("poly" if x.kind == "ordered" else "treatment", 0)
    if single:
        contrast = "ranks" if x.kind == "ordered" else "codes"
    empty: tuple[str, ...] = ()
    if x.kind != "text" and not special_of(node) and contrast not in ("poly", "ranks"):
        counts = np.bincount(x.values[rows] + 1, minlength=len(x.levels) + 1)[1:]
        empty = tuple(x.levels[i] for i in np.flatnonzero(counts == 0).tolist())
        if contrast == "treatment" and counts.any() and not counts[base]:  # nothing can be compared with no rows
            base = int(np.flatnonzero(counts)[0])
    return Coding("factor", x.levels, contrast, base, empty)


def check_groups(strata: Iterable[Node], scope: Scope, rows: np.ndarray | slice) -> None:
    """Give the columns of text in these calls of strata() the checks of a covariate."""
    for node in strata:
        for _, arg in match_arguments(node, SPECIAL_FUNCTIONS["strata"].parameters)[1]:
            if arg.kind == "name" and (x := scope.lookup(arg.value)).kind == "text":
                _check_text(arg.text, drop_unused(x._replace(values=x.values[rows])).levels, single=True)


def _check_identifier(label: str, x: Vector, used: int) -> None:
    """Refuse a column that `.` reached and that has a level for most rows."""
    if used >= _MANY_LEVELS and used > len(x.values) / 2:
        found = guess_type(x.levels)
        raise FormulaError(
            f"`.` includes {label}, which is {x.describe()} with {used:,} different values in {len(x.values):,} rows. "
            + (f"It {found.advice}. " if found else "")
            + f"If it is an identifier, write `. - {label}`; for categories, `. - {label} + factor({label})`"
        )


def has_blank(levels: Iterable[str]) -> bool:
    return any(not level.strip() for level in levels)


def refuse_blank(label: str, levels: tuple[str, ...]) -> None:
    if has_blank(levels):
        raise InputError(
            f"{label} has blank text in some rows: make that missing (pd.NA), "
            f"or write factor({label}) if these categories are meant"
        )


def _check_text(label: str, levels: tuple[str, ...], single: bool) -> None:
    """Catch text that was hardly meant as these categories. `single` is for a model that makes no dummies."""
    meant = f"or write factor({label}) if these categories are meant"
    found = guess_type(levels) if len(levels) > 1 else None
    if found:
        many = len(levels) > _MANY_LEVELS and not (single and found.kind == "whole")
        if many or found.kind == "numbers":
            raise InputError(f"{label} is text with {len(levels):,} different values, and {found.advice}; {meant}")
        if found.kind == "whole":  # most likely grades or codes, and as categories they lose nothing
            warn(f"{label} is text that {found.advice}; {meant}. It is being used as {len(levels):,} categories")
        return
    refuse_blank(label, levels)
    pair = respelling(levels)
    if pair:
        raise InputError(
            f"{label} has both {pair[0]!a} and {pair[1]!a}: spell them alike, as with .str.strip().str.lower(), {meant}"
        )
