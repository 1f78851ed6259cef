"""Scores of predictions against held-out outcomes, for any fit and for arrays from other libraries."""
