"""The former names of `shards`."""

from survstat.distributed.shards import DaskShards
from survstat.distributed.shards import on_dask as spread

__all__ = ["DaskShards", "spread"]
