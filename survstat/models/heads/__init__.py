"""What raw scores mean: the loss that fits them and the curves that they give, whichever learner makes them."""

from survstat.models.heads.base import CurvedHead, Head, Loss, LossHead, Targets
from survstat.models.heads.binned import BinnedHead
from survstat.models.heads.hazard import ConcordanceHead, CoxHead, RankHead
from survstat.models.heads.log_time import BuckleyJamesHead, IPCWHead, LogTimeHead
from survstat.models.heads.parametric import ParametricHead, PiecewiseHead

__all__ = [
    "BinnedHead",
    "BuckleyJamesHead",
    "ConcordanceHead",
    "CoxHead",
    "CurvedHead",
    "Head",
    "IPCWHead",
    "LogTimeHead",
    "Loss",
    "LossHead",
    "ParametricHead",
    "PiecewiseHead",
    "RankHead",
    "Targets",
]
