"""What raw scores mean: the loss that fits them and the curves that they give, whichever learner makes them.

Importing a head offers its `specs` to the learners, so every module that has some is imported here.
"""

from survstat.learners.heads.base import SAVED_HEAD, CurvedHead, Head, Loss, LossHead
from survstat.learners.heads.binned import BinnedHead
from survstat.learners.heads.boosted_scores import BoostedScores
from survstat.learners.heads.hazard import ConcordanceHead, CoxHead, RankHead
from survstat.learners.heads.log_time import BuckleyJamesHead, IPCWHead, LogTimeHead
from survstat.learners.heads.logistic import LogisticHead
from survstat.learners.heads.mixture import MixtureHead
from survstat.learners.heads.outcomes import case_weights, outcome_rows, outcomes_of, time_span, with_unit_weights
from survstat.learners.heads.parametric import ParametricHead, PiecewiseHead
from survstat.learners.heads.ranked import DeepHitHead, LuckHead
from survstat.learners.heads.specs import BoostingLossSpec, LossSpec, NetworkLossSpec
from survstat.learners.heads.spline import SplineHead

__all__ = [
    "SAVED_HEAD",
    "BinnedHead",
    "BoostedScores",
    "BoostingLossSpec",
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
    "LossSpec",
    "LuckHead",
    "MixtureHead",
    "NetworkLossSpec",
    "ParametricHead",
    "PiecewiseHead",
    "RankHead",
    "SplineHead",
    "case_weights",
    "outcome_rows",
    "outcomes_of",
    "time_span",
    "with_unit_weights",
]
