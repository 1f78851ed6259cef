"""Regression standardisation: any fit's predictions, averaged over a population in which one variable is set."""
