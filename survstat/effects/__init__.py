"""Ratios between rows, for any fit: contrasts, the tables of a paper, and their pooling over imputations."""
