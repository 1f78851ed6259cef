"""Predicted distributions of event times."""

from survstat.curves.base import SurvivalCurves

__all__ = ["SurvivalCurves"]
