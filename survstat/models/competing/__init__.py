"""Competing risks: the fits that a categorical status leads to."""
