"""Survival analysis in Python with R's formulas."""

from survstat._util.lazy import attach

__getattr__, __dir__, __all__ = attach(__name__, __file__)
