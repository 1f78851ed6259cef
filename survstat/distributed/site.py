"""The former names of `scheduler`."""

from survstat.distributed.scheduler import Scheduler as Site

__all__ = ["Site"]
