"""What raw scores mean: the loss that fits them and the curves that they give, whichever learner makes them.

Importing a head offers its `uses` to the learners, so every module that has some is imported here.
"""

from survstat.learners.heads.base import CurvedHead, Head, Loss, LossHead, Targets
from survstat.learners.heads.binned import BinnedHead
from survstat.learners.heads.hazard import ConcordanceHead, CoxHead, RankHead
from survstat.learners.heads.log_time import BuckleyJamesHead, IPCWHead, LogTimeHead
from survstat.learners.heads.logistic import LogisticHead
from survstat.learners.heads.mixture import MixtureHead
from survstat.learners.heads.parametric import ParametricHead, PiecewiseHead
from survstat.learners.heads.ranked import DeepHitHead, LuckHead
from survstat.learners.heads.scheme import Scheme
from survstat.learners.heads.spline import SplineHead
from survstat.learners.heads.uses import Boosting, Network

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
