"""Parametric families, and the one likelihood that serves them all."""
