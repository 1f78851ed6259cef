"""Survival analysis in Python with R's formulas."""
