"""Estimates that assume no model, on arrays: risk tables, Kaplan-Meier, Turnbull, Aalen-Johansen and rank tests."""
