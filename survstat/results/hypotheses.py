"""Chi-squared tests, and the text of a linear hypothesis."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from survstat._util.report import Sheet, state_p


class ChiSquare(NamedTuple):
    """A chi-squared test."""

    chisq: float
    df: float

    @property
    def pvalue(self) -> float:
        return float(chdtrc(self.df, max(self.chisq, 0))) if self.df > 0 else float("nan")

    def __repr__(self) -> str:
        return f"{self.chisq:,.2f} on {self.df:.4g} df, {state_p(self.pvalue)}"


def table_of_tests(tests: Mapping[str, ChiSquare]) -> Sheet:
    """The tidy table that is `summary().tests`."""
    fields = {"chisq": "chisq", "df": "df", "p": "pvalue"}
    return Sheet({name: [getattr(test, fields[name]) for test in tests.values()] for name in fields}, list(tests))


def _in_plain_arithmetic(text: str) -> str:
    """`text` without exponents in its numbers or signs before its operands, neither of which formulaic reads."""
    exponential = r"(?<![\w.])(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+"
    text = re.sub(exponential, lambda match: np.format_float_positional(float(match[0]), trim="0"), text)

    def as_factor(match: re.Match[str]) -> str:
        operator = match[1]
        sign = "(0 - 1)" if match[2].count("-") % 2 else "1"
        return f"* {sign} /" if operator == "/" else f"{operator} {sign} *"

    return re.sub(r"(^|[-+*/=,(])((?:\s*[-+])+)", as_factor, text)


def parse_constraints(text: str, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Constraints on R's names, as a matrix and its right side. formulaic parses them, and evaluates nothing."""
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    # R's names are full of operators, so each is swapped for a plain one, the longest first.
    plain = {name: f"p{j}_" for j, name in enumerate(names)}
    spellings = {f"`{name}`": swapped for name, swapped in plain.items()} | plain
    pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    text = re.sub(rf"(?<![\w.])(?:{pattern})(?![\w.])", lambda match: spellings[match[0]], text)
    try:
        parsed = LinearConstraints.from_spec(_in_plain_arithmetic(text), list(plain.values()))
    except (FormulaicError, KeyError, RuntimeError, SyntaxError, ZeroDivisionError) as error:
        raise ValueError(f"cannot read {error}".splitlines()[0]) from None
    return parsed.constraint_matrix, parsed.constraint_values
