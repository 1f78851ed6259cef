"""Estimates that assume no model, on arrays: risk tables, Kaplan-Meier, Turnbull and the log-rank test."""
