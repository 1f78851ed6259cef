"""Temporary: `ranks_of` is `cuts.tie_ranks`."""

from survstat.distributed.cuts import tie_ranks

ranks_of = tie_ranks
