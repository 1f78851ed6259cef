"""Survival support vector machines."""
