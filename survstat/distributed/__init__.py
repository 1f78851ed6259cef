"""Fits on a Dask DataFrame. The models are those of `models/`; this supplies their sums from partitions."""
