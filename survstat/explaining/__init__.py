"""Shapley values of any fit's predictions."""
