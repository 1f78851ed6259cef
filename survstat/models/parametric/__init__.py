"""Parametric regression: survreg."""
