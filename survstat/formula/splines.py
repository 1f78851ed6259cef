"""The spline terms of a design, as functions of their variables. A design that was loaded has them too."""

from typing import NamedTuple

import numpy as np

from survstat.data.columns import Vector
from survstat.data.table import Table
from survstat.formula.call import FunctionCall, match_arguments
from survstat.formula.design import Design
from survstat.formula.evaluate import evaluate
from survstat.formula.functions import SPLINES
from survstat.formula.functions.spline import Spline
from survstat.formula.scope import Scope
from survstat.formula.syntax import Node

_POINTS = 200  # along a curve, which is then smooth on the page


class SplineTerm(NamedTuple):
    """A term that is one call of `pspline`, `s`, `rcs` or `nsk`."""

    label: str
    variable: str  # the call's first argument, as it is written
    columns: range  # among the design's
    spline: Spline

    def grid(self) -> np.ndarray:
        """The values of the variable at which to draw it."""
        return np.linspace(self.spline.span[0], self.spline.span[1], _POINTS)


def spline_terms(design: Design) -> list[SplineTerm]:
    """Those that are in no interaction, since one that is has no curve of its own."""
    terms = design.expanded
    found = []
    for label in design.codings:
        node = terms.variables[label]
        if node.kind != "call" or node.value not in SPLINES or node.value in design.right.functions:
            continue
        uses = [position for position, term in enumerate(terms.terms) if label in term.variables]
        if len(uses) == 1 and terms.terms[uses[0]].label == label:
            columns = range(*design.layout.starts[uses[0] : uses[0] + 2])
            found.append(_spline_term(design, node, columns))
    return found


def _spline_term(design: Design, node: Node, columns: range) -> SplineTerm:
    variable = match_arguments(node, SPLINES[node.value].parameters)[0]["x"]
    name = variable.value if variable.kind == "name" else variable.text
    return SplineTerm(node.text, name, columns, spline_of(design, node))


def spline_of(design: Design, node: Node) -> Spline:
    """That of a call of one of `SPLINES`, with the knots of the fit."""
    function = SPLINES[node.value]
    variable = match_arguments(node, function.parameters)[0]["x"]

    def settings_only(argument: Node, scope: Scope) -> Vector:
        return Vector("number", np.empty(0)) if argument is variable else evaluate(argument, scope)

    scope = Scope(Table({"x": np.empty(0)}), {}, design.right)
    return function.build(FunctionCall(node, function.parameters, scope, settings_only))
