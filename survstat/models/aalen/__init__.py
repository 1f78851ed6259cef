"""Aalen's additive hazards model."""
