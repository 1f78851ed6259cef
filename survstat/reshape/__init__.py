"""Functions that turn one table of follow-up into another."""
