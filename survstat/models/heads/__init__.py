"""What raw scores mean: the loss that fits them and the curves that they give, whichever learner makes them.

Importing a head offers its `uses` to the learners, so every module that has some is imported here.
"""

from survstat.models.heads.base import CurvedHead, Head, Loss, LossHead, Targets
from survstat.models.heads.binned import BinnedHead
from survstat.models.heads.hazard import ConcordanceHead, CoxHead, RankHead
from survstat.models.heads.log_time import BuckleyJamesHead, IPCWHead, LogTimeHead
from survstat.models.heads.logistic import LogisticHead
from survstat.models.heads.mixture import MixtureHead
from survstat.models.heads.parametric import ParametricHead, PiecewiseHead
from survstat.models.heads.ranked import DeepHitHead, LuckHead
from survstat.models.heads.scheme import Scheme
from survstat.models.heads.spline import SplineHead
from survstat.models.heads.uses import Boosting, Network

__all__ = [
    "BinnedHead",
    "Boosting",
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
    "Network",
    "ParametricHead",
    "PiecewiseHead",
    "RankHead",
    "Scheme",
    "SplineHead",
    "Targets",
]
