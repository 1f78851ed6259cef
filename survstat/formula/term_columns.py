"""The columns of one term, from the values of its variables: as a code for each row, or written out."""

import numpy as np
from scipy import sparse

from survstat.formula.coding import SINGLE, Coding
from survstat.formula.terms import Term


def has_one_entry(term: Term, codings: dict[str, Coding]) -> bool:
    """Whether no row has more than one non-zero in the term's columns, which are then indicators times numbers."""
    for label, contrasted in zip(term.variables, term.contrasted, strict=True):
        coding = codings.get(label)
        if coding is None:
            continue
        if coding.kind == "matrix" or coding.contrast in SINGLE:
            return False
        if contrasted and coding.contrast != "treatment":
            return False
    return True


@np.errstate(all="ignore")
def code_term(
    term: Term, values: dict[str, np.ndarray], codings: dict[str, Coding]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's column within a term that `has_one_entry`, or -1, and its value there unless that is always 1."""
    codes = np.zeros(len(values[term.variables[0]]), dtype=np.int32)
    zero = np.zeros(len(codes), dtype=bool)
    numbers = None
    width = 1
    for label, contrasted in zip(term.variables, term.contrasted, strict=True):
        coding = codings.get(label)
        if coding is None:
            numbers = values[label].copy() if numbers is None else numbers * values[label]
            continue
        level = values[label].astype(np.int32)
        zero |= level < 0
        if contrasted:
            zero |= level == coding.base
            level -= level > coding.base
        codes += width * level
        width *= coding.width(contrasted)
    # An infinite number stays in sight, even at the reference level, so that it is refused as in a dense term.
    infinite = np.zeros_like(zero) if numbers is None else np.isinf(numbers)
    codes[zero] = np.where(infinite[zero], 0, -1)
    return codes, numbers


@np.errstate(all="ignore")
def write_term(term: Term, values: dict[str, np.ndarray], codings: dict[str, Coding], out: np.ndarray) -> None:
    """Fill `out` (columns x rows), multiplying the columns so far by those of each further variable."""
    done = 0
    for label, contrasted in zip(term.variables, term.contrasted, strict=True):
        coding = codings.get(label)
        width = coding.width(contrasted) if coding else 1
        part = np.empty((width, out.shape[1])) if done else out[:width]
        if coding:
            own = values[label]
            coding.write(sparse.csr_array(own).toarray() if sparse.issparse(own) else own, contrasted, part)
        else:
            part[0] = values[label]
        if done:
            for j in reversed(range(width)):  # the first columns are an input, so they are overwritten last
                np.multiply(out[:done], part[j], out=out[j * done : (j + 1) * done])
        done = max(done, 1) * width
