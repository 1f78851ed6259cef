"""The functions that a formula may call. Each module has a table of them, under R's names."""

from survstat.formula.functions import bases, elementwise, factors, sequences, summaries

FUNCTIONS = elementwise.FUNCTIONS | summaries.FUNCTIONS | factors.FUNCTIONS | bases.FUNCTIONS
FUNCTIONS |= sequences.FUNCTIONS
SPECIAL_FUNCTIONS = factors.SPECIAL_FUNCTIONS
