"""Temporary: these now live in `survstat.data.row_arguments`."""

from survstat.data.row_arguments import read_column, read_subset, read_weights

__all__ = ["read_column", "read_subset", "read_weights"]
