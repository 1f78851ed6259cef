"""The functions that a formula may call. Each module has a table of them, under R's names."""

from survstat.formula.functions import (
    bases,
    elementwise,
    factors,
    natural,
    penalised,
    random,
    sequences,
    summaries,
    time_transform,
)

FUNCTIONS = elementwise.FUNCTIONS | summaries.FUNCTIONS | factors.FUNCTIONS | bases.FUNCTIONS
FUNCTIONS |= sequences.FUNCTIONS | time_transform.FUNCTIONS
SPLINES = penalised.SPLINES | natural.SPLINES
FUNCTIONS |= penalised.FUNCTIONS | {name: spline.function for name, spline in SPLINES.items()}
REPLACEABLE = ("s", "rcs", "nsk")  # a function of the user's own that has such a name comes first
SPECIAL_FUNCTIONS = factors.SPECIAL_FUNCTIONS | random.SPECIAL_FUNCTIONS
