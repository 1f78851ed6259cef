"""What raw scores mean: the loss that fits them and the curves that they give, whichever learner makes them."""

from survstat.models.heads.base import CurvedHead, Head, Loss, LossHead, Targets
from survstat.models.heads.binned import BinnedHead
from survstat.models.heads.hazard import ConcordanceHead, CoxHead, RankHead
from survstat.models.heads.log_time import BuckleyJamesHead, IPCWHead, LogTimeHead
from survstat.models.heads.logistic import LogisticHead
from survstat.models.heads.mixture import MixtureHead
from survstat.models.heads.parametric import ParametricHead, PiecewiseHead
from survstat.models.heads.ranked import DeepHitHead, LuckHead
from survstat.models.heads.spline import SplineHead

__all__ = [
    "BinnedHead",
    "BuckleyJamesHead",
    "ConcordanceHead",
    "CoxHead",
    "CurvedHead",
    "DeepHitHead",
    "Head",
    "IPCWHead",
    "LogTimeHead",
    "LogisticHead",
    "Loss",
    "LossHead",
    "LuckHead",
    "MixtureHead",
    "ParametricHead",
    "PiecewiseHead",
    "RankHead",
    "SplineHead",
    "Targets",
]
