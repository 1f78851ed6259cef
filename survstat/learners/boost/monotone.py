"""Effects that may only rise, or only fall."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from survstat._util.errors import InputError
from survstat._util.report import listing
from survstat.formula import Design, as_known
from survstat.learners.heads import BoostedScores


def read_monotone(monotone: Any, design: Design, forced: np.ndarray) -> np.ndarray:
    """By column: 1 if the risk may never fall as it rises, -1 if it may never rise, and otherwise 0.

    `forced` has the positions of the mandatory columns.
    """
    directions = np.zeros(len(design.names), dtype=int)
    if monotone is None:
        return directions
    if not isinstance(monotone, Mapping) or not all(isinstance(name, str) for name in monotone):
        raise InputError("monotone must be a dict from terms to 1 or -1, such as {'age': 1}")
    terms = design.terms
    for given, direction in monotone.items():
        name = as_known(given, set(terms))
        if name not in terms:
            raise InputError(f"monotone names {given!r}, but the terms are {listing(terms, 12) or 'none'}")
        if not isinstance(direction, int | float | np.number) or direction not in (1, 0, -1):
            raise InputError(f"monotone[{given!r}] must be 1, -1, or 0 for no constraint, not {direction!r}")
        if direction:
            directions[_own_column(design, terms.index(name), forced)] = direction
    if directions.any() and design.status_coding.levels[1:]:
        raise InputError("monotone does not support competing risks, where one cause's rise is another's fall")
    return directions


def _own_column(design: Design, term: int, forced: np.ndarray) -> int:
    """The one column through which a term's variables act."""
    name = design.terms[term]
    column, *others = np.flatnonzero(design.assign == term).tolist()
    if others or len(design.categories.get(column, ())) > 2:
        raise InputError(f"monotone needs a number, two levels or an ordered factor, which {name} is not")
    if column in forced:
        raise InputError(f"{name} cannot be both monotone and mandatory")
    variables = design.expanded.names_in(term).intersection(design.variables)
    for other, label in enumerate(design.terms):
        if other != term and variables & design.expanded.names_in(other):
            raise InputError(f"monotone cannot hold {name} to one direction while {label} is also in the formula")
    return column


def risk_direction(boosted: BoostedScores) -> int:
    """1 if a higher first score means an earlier event, as a log hazard does, or -1, as for a log time."""
    f = np.zeros((len(boosted.orders), 2))
    f[0] = -1, 1
    low, high = boosted.head.risk(boosted.scores(f, boosted.start))
    return 1 if high > low else -1
